"""Cluster labels from files, which spell one number or date in many ways."""

from __future__ import annotations

import enum
import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime
from decimal import Decimal
from typing import Any

from xpreg.data.files.csv.options import MISSING
from xpreg.data.groups import label_text

_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d{1,3})?", re.IGNORECASE | re.ASCII)
_DATE = re.compile(
    r"\d{4}-\d\d-\d\d([ T]\d\d:\d\d(:\d\d(\.\d{1,6}0*)?)?(Z|[+-][\d:]+)?)?", re.ASCII
)
_WHOLE_FLOAT = re.compile(r"(-?(?:0|[1-9]\d*))\.0+", re.ASCII)
_TRUTH = {"true": "1", "false": "0"}
_MISSING = {*MISSING, "nan", "NaN", "NAN", "<NA>", "NaT", "."}


class Kind(enum.IntEnum):
    """What a column of labels holds. Over several files, the last of these that any one has."""

    #: Numbers or dates.
    VALUES = 0
    #: Digits in which zeros tell one file's labels apart: 1.1 and 1.10, 01 and 1, 1E2 and 10E1.
    CODES = 1
    #: Here NA is a label like any other.
    TEXT = 2


def kind_of(pieces: Iterable[Iterable[str | None]]) -> Kind:
    """Of one file's labels. It reads no further than the first word."""
    spellings: dict[tuple[str, str], str] = {}
    kind = Kind.VALUES
    for text in (text for piece in pieces for text in piece if text and text not in _MISSING):
        if (value := _value(text)) is None:
            return Kind.TEXT
        notation, spelling = text.strip("0123456789."), _spelling(text)
        if (
            notation in ("", "e", "E")
            and spellings.setdefault((value, notation), spelling) != spelling
        ):
            kind = Kind.CODES
    return kind


def by_value(column: Any, kind: Kind) -> Any:
    """An Arrow column of text, with one spelling for each value and null for a missing one."""
    import pyarrow

    def respelled(text: str) -> str | None:
        if kind != Kind.TEXT and text in _MISSING:
            return None
        return (_value(text) or text) if kind == Kind.VALUES else _spelling(text)

    whole = column.combine_chunks() if isinstance(column, pyarrow.ChunkedArray) else column
    coded = whole.dictionary_encode()
    spellings = pyarrow.array(map(respelled, coded.dictionary.to_pylist()), pyarrow.string())
    return pyarrow.chunked_array([spellings.take(coded.indices)])


def _value(text: str) -> str | None:
    """The one spelling of a number, truth value or ISO date, and None for other text."""
    if text.isdigit() and text[0] != "0":
        return text
    if _NUMBER.fullmatch(text):
        return label_text(Decimal(text))
    if _DATE.fullmatch(text):
        with suppress(ValueError):
            return label_text(datetime.fromisoformat(text))
    return _TRUTH.get(text.lower())


def _spelling(text: str) -> str:
    """`text` as it stands, except that 7.0 is only how a float wrote 7."""
    return whole[1] if (whole := _WHOLE_FLOAT.fullmatch(text)) else text
