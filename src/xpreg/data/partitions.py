"""Dask arrays and frames as a source: each partition is reduced where it lives."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from xpreg.data import dask
from xpreg.data.alignment import Mismatches
from xpreg.data.combining import T, reduce_pairwise
from xpreg.data.memory import ROLES, Reading, open_rows, sliceable
from xpreg.data.rows import Rows
from xpreg.data.schema import Schema
from xpreg.data.source import Source
from xpreg.errors import located


class Partitions(Source):
    """Each of `parts` is, or computes, the arguments of `open_rows`. `sample` has no rows."""

    def __init__(self, parts: Sequence[Any], sample: Sequence[Any], reading: Reading) -> None:
        reading = replace(reading, declared_levels=reading.declared_levels or reading.like is None)
        empty = open_rows(*sample, reading=reading)
        self.backend, self.home, self.schema = empty.backend, empty.home, empty.schema
        self.is_sparse, self._reading, self._parts = (
            empty.is_sparse,
            reading.following(empty),
            parts,
        )

    @classmethod
    def of(cls, given: dict[str, Any], reading: Reading) -> Partitions:
        if reading.like is not None and reading.convert is None:
            given = given | {"X": needed_columns(given["X"], reading.like)}
        named = {name: sliceable(name, value) for name, value in given.items() if value is not None}
        sample = [dask.sample(named[name]) if name in named else None for name in given]
        source = cls([], sample, reading)  # It checks the columns before any is computed.
        tasks = dask.partitions(named)
        absent = [None] * len(tasks["X"])
        source._parts = list(zip(*(tasks.get(name, absent) for name in given), strict=True))
        return source

    def map_parts(self, function: Callable[[Rows], T], combine: Callable[[T, T], T]) -> T:
        apply = dask.opaque(functools.partial(_apply_and_compare, self._reading, function))
        tasks = (apply(number, part) for number, part in enumerate(self._parts))
        both = dask.opaque(functools.partial(_combine_both, combine))
        result: T
        result, mismatches = dask.compute(reduce_pairwise(both, tasks))
        mismatches.require_one_order()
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


def _apply_and_compare(
    reading: Reading, function: Callable[[Rows], T], number: int, part: Any
) -> tuple[T, Mismatches]:
    mismatches = Mismatches.of(dict(zip(ROLES, part, strict=True)))
    return _apply(reading, function, number, part), mismatches


def _combine_both(
    combine: Callable[[T, T], T], first: tuple[T, Mismatches], second: tuple[T, Mismatches]
) -> tuple[T, Mismatches]:
    return combine(first[0], second[0]), first[1] + second[1]


def needed_columns(X: Any, schema: Schema) -> Any:
    """A Dask frame with only the schema's columns, so that Dask reads no others."""
    if schema.columns is None or not dask.is_frame(X) or X.ndim == 1:
        return X
    wanted = {column.name for column in schema.columns}
    kept = [name for name in X.columns if str(name) in wanted]
    return X[kept] if len(kept) == len(wanted) < len(X.columns) else X
