"""Cluster labels, which may be of any kind and are kept on the host."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import UTC, date
from decimal import Decimal
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from xpreg import backends
from xpreg.backends import HOST, HostArray, Mask
from xpreg.data import frames, kinds
from xpreg.errors import InputError


class Groups(NamedTuple):
    labels: HostArray
    missing: Mask

    def select(self, rows: slice) -> Groups:
        return Groups(self.labels[rows], self.missing[rows])


def open_groups(value: Any) -> Groups:
    if isinstance(value, Groups):
        return value
    if kinds.is_frame(value):
        value = value.to_flat_index() if hasattr(type(value), "to_flat_index") else value
        return _from_series(frames.wrap("groups", value))
    # Left to itself, NumPy would make text of a NaN among text, and round large integers.
    listed = isinstance(value, list | tuple)
    labels = np.array(value, dtype=object) if listed else np.array(backends.move(value, HOST))
    if labels.ndim != 1:
        raise InputError(f"groups must have one label for each row; got shape {labels.shape}.")
    if labels.dtype.kind in "OT":
        missing = np.fromiter(map(_is_missing, labels), bool, len(labels))
        labels[missing] = ""
        labels = _as_text(labels)
    else:
        missing = labels != labels
    return Groups(labels, missing | value.mask if kinds.is_masked(value) else missing)


def join_labels(parts: Sequence[HostArray]) -> HostArray:
    """The labels of several parts in one array, in which equal values are equal."""
    kinds = {part.dtype.kind for part in parts if len(part)}
    parts = [part for part in parts if len(part)] or parts
    return np.concat([_as_text(part) for part in parts] if len(kinds) > 1 else parts)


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


def _as_text(labels: HostArray) -> HostArray:
    if labels.dtype.kind == "U":
        return labels
    return np.array([label_text(label) for label in labels], dtype=str)


def _is_missing(value: Any) -> bool:
    """None, and whatever does not plainly equal itself: NaN, NaT, pandas' NA and a masked value."""
    same = value == value
    return value is None or not (same is True or same is np.True_)


def _from_series(series: Any) -> Groups:
    if hasattr(series, "columns"):
        raise InputError("groups must be one column, not a frame.")
    missing = series.is_null().to_numpy().astype(bool)
    present = series.drop_nulls()
    plain = present.dtype.is_numeric() or present.dtype.base_type().__name__ == "Datetime"
    values = open_groups(present.to_numpy() if plain else np.fromiter(present.to_list(), object))
    labels = np.zeros(len(series), dtype=values.labels.dtype)
    labels[~missing], missing[~missing] = values
    return Groups(labels, missing)
