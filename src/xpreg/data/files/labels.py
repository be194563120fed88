"""Labels from files, which spell one number or date in many ways."""

from __future__ import annotations

import enum
import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from datetime import datetime
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np

from xpreg.backends import HostArray
from xpreg.data.files.csv.options import MISSING
from xpreg.data.labels import label_text
from xpreg.data.levels import Level
from xpreg.errors import InputError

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


def is_missing(text: str) -> bool:
    """Whether it would be, among numbers."""
    return text in _MISSING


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
    """An Arrow column of text, with one spelling for each value and null for a missing one.

    Where all are numbers, it holds numbers.
    """
    import pyarrow

    def respelled(text: str) -> str | None:
        if kind != Kind.TEXT and text in _MISSING:
            return None
        return (_value(text) or text) if kind == Kind.VALUES else _spelling(text)

    whole = column.combine_chunks() if isinstance(column, pyarrow.ChunkedArray) else column
    if kind == Kind.VALUES:
        with suppress(pyarrow.ArrowInvalid):  # Whole numbers need no look at each label.
            return pyarrow.chunked_array([whole.cast(pyarrow.int64())])
    coded = whole.dictionary_encode()
    spellings = pyarrow.array(map(respelled, coded.dictionary.to_pylist()), pyarrow.string())
    values = _as_numbers(spellings) if kind == Kind.VALUES else spellings
    return pyarrow.chunked_array([values.take(coded.indices)])


def _as_numbers(spellings: Any) -> Any:
    """Unless that would round one, or some are dates."""
    import pyarrow

    with suppress(pyarrow.ArrowInvalid):
        return spellings.cast(pyarrow.int64())
    with suppress(pyarrow.ArrowInvalid):
        floats = spellings.cast(pyarrow.float64())
        if (abs(floats.drop_null().to_numpy()) < 1e15).all():
            return floats
    return spellings


def kind_of_known(labels: HostArray) -> Kind:
    """How to read the labels of a file, to compare them with these."""
    if labels.dtype.kind != "U" or all(_value(label) == label for label in labels.tolist()):
        return Kind.VALUES
    return Kind.TEXT


def as_levels(column: Any, levels: Sequence[Level]) -> Any:
    """A dictionary-typed column, with each label that spells one of `levels` as that level."""
    import pyarrow

    known, chunks = set(levels), getattr(column, "chunks", [column])
    each = [chunk.dictionary.to_pylist() for chunk in chunks]
    if all(label in known for labels in each for label in labels):
        return column
    level_of = level_finder(levels)
    found: dict[Any, int] = {}
    codes = [
        pyarrow.array([found.setdefault(level_of(v), len(found)) for v in labels], "int32").take(
            chunk.indices
        )
        for labels, chunk in zip(each, chunks, strict=True)
    ]
    # Levels may be both numbers and text, which only a union can hold.
    is_text = pyarrow.array([isinstance(level, str) for level in found]).cast("int8")
    numbers = pyarrow.array([None if isinstance(level, str) else level for level in found])
    texts = pyarrow.array([level if isinstance(level, str) else None for level in found])
    dictionary = pyarrow.UnionArray.from_sparse(is_text, [numbers, texts])
    return pyarrow.DictionaryArray.from_arrays(pyarrow.concat_arrays(codes), dictionary)


def level_finder(levels: Sequence[Level]) -> Callable[[Any], Any]:
    """It gives the level that a label spells, and any other label as it is."""
    known, places = set(levels), dict[str, list[Level]]()
    for level in levels:
        for spelling in _spellings(level):
            places.setdefault(spelling, []).append(level)

    def level_of(label: Any) -> Any:
        if label is None or label in known:
            return label
        text = str(label).strip()
        keys = [text, f"={_value(text)}", *(_spellings(label) if isinstance(label, float) else ())]
        matches = next(filter(None, map(places.get, keys)), [])
        return matches[0] if len(matches) == 1 else label if isinstance(label, Real) else str(label)

    return level_of


def as_known(labels: HostArray, known: HostArray) -> HostArray | None:
    """`labels` as `known` has those that they spell, or None where no other spelling can occur."""
    kinds = {labels.dtype.kind, known.dtype.kind}
    if not len(labels) or kinds <= set("biu") or (kinds == {"U"} and not _DATE.match(labels[0])):
        return None
    if kinds == {"f"} and labels.dtype == known.dtype:
        return None

    def levels(values: HostArray) -> list[Any]:
        return list(map(label_text, values)) if values.dtype.kind in "Mm" else list(values.tolist())

    return np.array([label_text(own) for own in map(level_finder(levels(known)), levels(labels))])


def dtype_names(labels: HostArray) -> set[str]:
    """For `require_one_spelling`. Text of any length is one dtype, and no labels have none."""
    return {"U" if labels.dtype.kind == "U" else labels.dtype.name} if len(labels) else set()


def require_one_spelling(role: str, labels: HostArray, dtypes: set[str]) -> None:
    """Parts that gave `labels` in different `dtypes` may spell one number or date in two ways."""
    if len(dtypes) < 2 or not dtypes & {"U", "float32"}:
        return
    seen: dict[str, Level] = {}
    for label in labels.tolist():
        values = {f"={_value(label)}"} - {"=None"} if isinstance(label, str) else _spellings(label)
        for value in values:
            if (other := seen.setdefault(value, label)) != label:
                raise InputError(
                    f"The labels {other!r} and {label!r} of {role} may be one level, as the "
                    "batches give them in different dtypes. Give that column one dtype."
                )


def label_test(wanted: Sequence[Level]) -> Callable[[Level], bool]:
    """Whether a label is among these. A number equals any text that spells it."""
    texts = [level.strip() for level in wanted if isinstance(level, str)]
    of_numbers = {
        own for level in wanted if not isinstance(level, str) for own in _spellings(level)
    }
    of_texts = {own for text in texts for own in _spellings(text)}
    values = of_numbers | {f"={value}" for value in map(_value, texts) if value}

    def is_among(label: Level) -> bool:
        if not isinstance(label, str):
            return label in wanted or not values.isdisjoint(_spellings(label))
        if label.lower() in _TRUTH:  # Each format has its own letter case for these.
            return f"={_value(label)}" in values
        return not of_texts.isdisjoint(_spellings(label)) or f"={_value(label)}" in of_numbers

    return is_among


def _spellings(level: Level) -> set[str]:
    """A value has an = in front. Text that looks like a number, as 007 does, is not that number."""
    if isinstance(level, str):
        text = level.strip()
        return {text, f"={_value(text)}"} if _DATE.fullmatch(text) and _value(text) else {text}
    with np.errstate(over="ignore"):
        single = np.float32(level)
    texts = [str(level), *[str(single)] * (float(single) == level and isinstance(level, float))]
    return {f"={value}" for value in map(_value, texts) if value}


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
