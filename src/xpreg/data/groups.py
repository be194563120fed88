"""Cluster labels, which may be of any kind and are kept on the host."""

from __future__ import annotations

from typing import Any, NamedTuple

from xpreg import backends
from xpreg.backends import HOST, Array
from xpreg.backends.host import xp
from xpreg.data import frames
from xpreg.errors import InputError


class Groups(NamedTuple):
    labels: Array
    missing: Array


def open_groups(value: Any) -> Groups:
    if isinstance(value, Groups):
        return value
    if frames.is_frame(value):
        return _from_series(frames.wrap("groups", value))
    labels = xp.array(backends.move(value, HOST))
    if labels.ndim != 1:
        raise InputError(f"groups must have one label for each row; got shape {labels.shape}.")
    missing = labels != labels
    if labels.dtype == object:
        return Groups(labels.astype(str), missing | xp.equal(labels, None))
    return Groups(labels, missing)


def _from_series(series: Any) -> Groups:
    if hasattr(series, "columns"):
        raise InputError("groups must be one column, not a frame.")
    missing = series.is_null().to_numpy().astype(bool)
    present = series.drop_nulls()
    values = open_groups(present.to_numpy() if present.dtype.is_numeric() else present.to_list())
    labels = xp.zeros(len(series), dtype=values.labels.dtype)
    labels[~missing], missing[~missing] = values
    return Groups(labels, missing)
