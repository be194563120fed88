"""Dask arrays and frames as a source: each partition is reduced where it lives."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from xpreg.backends import dask
from xpreg.data import frames
from xpreg.data.groups import open_groups
from xpreg.data.memory import Reading, open_rows
from xpreg.data.source import Rows, Source, T, located, reduce_pairwise
from xpreg.data.tables import open_array
from xpreg.errors import InputError

_UNKNOWN_LEVELS = "__UNKNOWN_CATEGORIES__"


class Partitions(Source):
    def __init__(self, X: Any, y: Any, weights: Any, groups: Any, reading: Reading) -> None:
        if groups is not None and not dask.is_collection(groups):
            groups = _plain_labels(groups)
        given = {"X": X, "y": y, "sample_weight": weights, "groups": groups}
        named = {
            name: _sliceable(name, value) for name, value in given.items() if value is not None
        }
        samples = [dask.sample(named[name]) if name in named else None for name in given]
        empty = open_rows(*samples, reading=replace(reading, declared_levels=True))
        self.backend, self.schema = empty.backend, empty.schema
        for column in self.schema.columns or ():
            if column.levels is not None and column.levels[:1] in ((), (_UNKNOWN_LEVELS,)):
                raise InputError(
                    f"The levels of X's column {column.name!r} are unknown. "
                    "Call categorize() on the Dask frame first."
                )
        self._reading = replace(reading, backend=self.backend, like=self.schema)
        tasks = dask.partitions(named)
        absent = [None] * len(tasks["X"])
        self._parts = list(zip(*(tasks.get(name, absent) for name in given), strict=True))

    def map_parts(self, function: Callable[[Rows], T], combine: Callable[[T, T], T]) -> T:
        apply = dask.opaque(functools.partial(_apply, self._reading, function))
        tasks = (apply(number, part) for number, part in enumerate(self._parts))
        result: T = dask.compute(reduce_pairwise(dask.opaque(combine), tasks))
        return result

    def fold_parts(self, function: Callable[[T, Rows], T], state: T) -> T:
        apply = dask.opaque(functools.partial(_apply, self._reading, function))
        task = dask.opaque(state)
        for number, part in enumerate(self._parts):
            task = apply(number, part, task)
        result: T = dask.compute(task)
        return result


def _apply(reading: Reading, function: Callable[..., T], number: int, part: Any, *state: T) -> T:
    with located(f"partition {number}"):
        rows = open_rows(*part, reading=reading)
        with rows.scope():
            return function(*state, rows)


def _plain_labels(groups: Any) -> Any:
    labels, missing = open_groups(groups)
    if missing.any():
        labels = labels.astype(object)
        labels[missing] = None
    return labels


def _sliceable(name: str, value: Any) -> Any:
    """`value` as a Dask collection, or as an array that Dask can cut."""
    if dask.is_collection(value) or name == "groups":
        return value
    table = frames.Frame(name, value) if frames.is_frame(value) else open_array(name, value)
    return table.read(range(table.n_rows))
