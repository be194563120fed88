"""A column of labels, of clusters or of an effect's levels. They are compared by value."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import UTC, date
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np

from xpreg.backends import HostArray, Integers, Mask
from xpreg.data import integers

#: Counting beats sorting where there are at most so many possible values for each row.
_COUNTABLE = 4
_PART = re.compile(r"((?:\\.|[^:\\])*):", re.DOTALL)


@dataclass(frozen=True, eq=False)
class Labels:
    """Row i has the label `values[codes[i]]`, or none where its code is −1."""

    #: Sorted and distinct. No row need have them all.
    values: HostArray
    codes: Integers
    name: str | None = None

    @classmethod
    def of(cls, labels: HostArray, missing: Mask | None = None, name: str | None = None) -> Labels:
        absent = _missing(labels) if missing is None else missing | _missing(labels)
        if not absent.any():
            return cls(*distinct(_typed(labels)), name)
        codes = np.full(len(labels), -1)
        values, codes[~absent] = distinct(_typed(labels[~absent]))
        return cls(values, codes, name)

    @classmethod
    def coded(cls, labels: Sequence[Any], codes: Integers, name: str | None = None) -> Labels:
        """From codes into any labels."""
        own = cls.of(np.fromiter(labels, object, len(labels)))
        return cls(own.values, np.append(own.codes, -1).take(codes), name)

    def __len__(self) -> int:
        return len(self.codes)

    def take(self, rows: slice | Integers) -> Labels:
        """Those rows, with only the values that they have."""
        codes = self.codes[rows]
        present, codes = distinct(codes)
        if len(present) and present[0] < 0:
            present, codes = present[1:], codes - 1
        return replace(self, values=self.values[present], codes=codes)


def distinct(labels: HostArray) -> tuple[HostArray, Integers]:
    """The distinct labels, sorted, and each one's position among those."""
    if labels.dtype.kind == "i" and len(labels):
        least = int(labels.min())
        if (span := int(labels.max()) - least) < _COUNTABLE * len(labels):
            steps = labels.astype(np.intp, copy=False)
            steps, found = steps - least if least else steps, np.zeros(span + 1, dtype=bool)
            found[steps] = True
            codes = steps if found.all() else (np.cumsum(found) - 1).take(steps)
            return np.flatnonzero(found) + least, codes
    values, codes = np.unique_inverse(labels)
    return values, codes


def join_labels(parts: Sequence[HostArray]) -> HostArray:
    """The labels of several parts in one array, in which equal values are equal."""
    return np.concat(_comparable([part for part in parts if len(part)] or parts[:1]))


def union(first: HostArray, second: HostArray) -> HostArray:
    return distinct(join_labels([first, second]))[0]


def find_labels(known: HostArray, wanted: HostArray) -> Integers:
    """Where each of `wanted` is among `known`, which is sorted, or −1."""
    if not (len(known) and len(wanted)):
        return np.full(len(wanted), -1)
    among, wanted = _comparable([known, wanted])
    order = None if (among.dtype.kind == "U") == (known.dtype.kind == "U") else np.argsort(among)
    places = np.minimum(np.searchsorted(among, wanted, sorter=order), len(among) - 1)
    places = places if order is None else order[places]
    return np.where(among[places] == wanted, places, -1)


def crossed(columns: Sequence[Labels], name: str) -> Labels:
    """A label for each combination, such as "7:2001"."""
    first, *others = columns
    texts, codes = _escaped(first.values), first.codes
    for column in others:
        width, absent = len(column.values), (codes < 0) | (column.codes < 0)
        pairs = Labels.of(codes * width + column.codes, absent)
        left, right = np.divmod(pairs.values, max(1, width))
        texts, codes = texts[left] + ":" + _escaped(column.values)[right], pairs.codes
    values, order = distinct(texts)
    return Labels(values, np.append(order, -1).take(codes), name)


def uncrossed(labels: HostArray) -> list[HostArray]:
    """From `crossed` labels to each column's own, as text."""
    parts = (_PART.findall(f"{label}:") for label in labels.tolist())
    columns = zip(*parts, strict=True)
    return [np.array([re.sub(r"\\(.)", r"\1", text) for text in set(own)]) for own in columns]


def _escaped(values: HostArray) -> HostArray:
    texts = (text.replace("\\", "\\\\").replace(":", "\\:") for text in _as_text(values).tolist())
    return np.array(list(texts), dtype=str)


def label_text(value: Any) -> str:
    """One spelling for each number: 7, 7.0 and Decimal("7.00") are all "7". So for instants."""
    if type(value) is str:
        return value
    if isinstance(value, date | np.datetime64):
        return str(np.datetime_as_string(_instant(value), unit="auto"))
    if isinstance(value, Real | Decimal | np.bool_):
        number: Any = value
        whole = type(number) is int or (abs(float(number)) < 1e300 and number == int(number))
        return str(int(number)) if whole else repr(float(number))
    return value.decode("latin-1") if isinstance(value, bytes) else str(value)


def _instant(value: Any) -> Any:
    if getattr(value, "tzinfo", None) is not None:
        value = value.astimezone(UTC).replace(tzinfo=None)
    if hasattr(value, "to_datetime64"):
        return value.to_datetime64()
    return np.datetime64(value, "us") if isinstance(value, date) else value


def _comparable(parts: Sequence[HostArray]) -> Sequence[HostArray]:
    if len({part.dtype.kind for part in parts}) == 1:
        return parts
    if all(part.dtype.kind == "f" or _is_small_integer(part) for part in parts):
        return [part.astype(float, copy=False) for part in parts]
    return list(map(_as_text, parts))


def _is_small_integer(values: HostArray) -> bool:
    return values.dtype.kind in "biu" and not integers.is_beyond_float(values.min(), values.max())


def _typed(labels: HostArray) -> HostArray:
    """Objects as numbers, if all are numbers that 64 bits hold, and otherwise as text."""
    if labels.dtype.kind not in "OT":
        is_plain = labels.dtype.kind in "biuUMm" or (
            labels.dtype.kind == "f" and labels.itemsize <= 8
        )
        return labels if is_plain else _as_text(labels)
    listed = labels.tolist()
    if all(isinstance(label, int | float | np.integer | np.floating) for label in listed):
        numbers = np.array(listed)
        if numbers.dtype.kind in "biu" or (numbers.dtype.kind == "f" and all(abs(numbers) < 1e15)):
            return numbers
    return _as_text(labels)


def _as_text(labels: HostArray) -> HostArray:
    if labels.dtype.kind in "Uiu":
        return labels.astype(str, copy=False)
    return np.array([label_text(label) for label in labels], dtype=str)


def _missing(labels: HostArray) -> Mask:
    if labels.dtype.kind in "OT":
        return np.fromiter(map(_is_missing, labels), bool, len(labels))
    absent: Mask = labels != labels
    return absent


def _is_missing(value: Any) -> bool:
    """None, and whatever does not plainly equal itself: NaN, NaT, pandas' NA and a masked value."""
    same = value == value
    return value is None or not (same is True or same is np.True_)
