"""Cluster labels from files, which spell one number in many ways."""

from __future__ import annotations

import re
from collections.abc import Iterable
from decimal import Decimal
from typing import Any

from xpreg.data.formats import MISSING
from xpreg.data.groups import label_text

_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d{1,3})?", re.IGNORECASE | re.ASCII)
_WHOLE_FLOAT = re.compile(r"(-?(?:0|[1-9]\d*))\.0+", re.ASCII)
_TRUTH = {"true": "1", "false": "0"}


def are_numbers(texts: Iterable[str | None]) -> bool:
    return all(
        text is None or _NUMBER.fullmatch(text) or _is_missing(text) or text.lower() in _TRUTH
        for text in texts
    )


def by_value(column: Any, *, numeric: bool) -> Any:
    """An Arrow column of text, with one spelling for each value and null for a missing one."""
    import pyarrow

    coded = column.combine_chunks().dictionary_encode()
    spellings = map(_as_number if numeric else _as_text, coded.dictionary.to_pylist())
    return pyarrow.chunked_array([pyarrow.array(spellings, pyarrow.string()).take(coded.indices)])


def _is_missing(text: str) -> bool:
    return text in MISSING or text.lower() == "nan"


def _as_number(text: str) -> str | None:
    if text.isdigit() and text[0] != "0":
        return text
    if _NUMBER.fullmatch(text):
        return label_text(Decimal(text))
    return None if _is_missing(text) else _TRUTH.get(text.lower(), text)


def _as_text(text: str) -> str:
    """Among text, 007 and NA are labels of their own, but 7.0 is only how a float wrote 7."""
    return whole[1] if (whole := _WHOLE_FLOAT.fullmatch(text)) else text
