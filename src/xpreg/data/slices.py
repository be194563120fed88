"""Arrays on disk as a source: each slice of rows is read, reduced and let go."""

from __future__ import annotations

import bisect
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, ClassVar

import numpy as np

from xpreg import backends
from xpreg.data import dask, lazy_arrays
from xpreg.data.combining import T, reduce_pairwise
from xpreg.data.memory import Reading, open_rows, ready_to_cut
from xpreg.data.rows import Rows
from xpreg.data.source import Source
from xpreg.progress import Progress


def needs_slicing(X: Any, y: Any) -> bool:
    return lazy_arrays.is_large(X) or (isinstance(X, np.ndarray) and lazy_arrays.is_large(y))


class _Cursor:
    """Gives ever later rows of a lazy array. It reads whole slices, so each of them once."""

    def __init__(self, value: Any) -> None:
        self._value, self._slices = value, lazy_arrays.slices(value)
        self._held, self._values = range(0), None

    def take(self, rows: range) -> Any:
        if not rows:
            return lazy_arrays.load(self._value, rows)
        if rows.start < self._held.start or rows.stop > self._held.stop:
            last = bisect.bisect_left(self._slices, rows.stop, key=lambda own: own.stop)
            self._held, self._values = range(rows.start, self._slices[last].stop), None
            self._values = lazy_arrays.load(self._value, self._held)
        return dask.slice_rows(
            self._values, *(j - self._held.start for j in (rows.start, rows.stop))
        )


class Slicing:
    """Some arguments, cut where the widest lazy one is best cut."""

    def __init__(self, X: Any, **others: Any) -> None:
        self._values = ready_to_cut(X, **others)
        lazy = filter(lazy_arrays.is_lazy, self._values)
        self.slices = lazy_arrays.slices(max(lazy, key=lambda value: tuple(value.shape[1:])))

    def each(
        self, function: Callable[..., T], slices: Sequence[range] | None = None
    ) -> Iterator[T]:
        """`function(rows, *arguments)` for each slice."""
        readers = [
            _Cursor(value).take if lazy_arrays.is_lazy(value) else functools.partial(_rows, value)
            for value in self._values
        ]
        for rows in self.slices if slices is None else slices:
            yield function(rows, *(read(rows) for read in readers))

    def map_rows(self, function: Callable[..., Sequence[Any]]) -> list[Any]:
        """Each result of `function`, joined."""
        joined = []
        for parts in zip(*self.each(function), strict=True):
            with (backend := backends.common(parts[0])).scope():
                joined.append(backend.xp.concat(parts))
        return joined


def _rows(value: Any, rows: range) -> Any:
    return None if value is None else dask.slice_rows(value, rows.start, rows.stop)


class Slices(Source):
    at_hand: ClassVar[bool] = True

    def __init__(self, given: dict[str, Any], reading: Reading, progress: Progress) -> None:
        self._slicing = Slicing(**given)
        self._reading, self._progress = reading, progress
        (self._empty,) = self._slicing.each(self._open, [range(0)])
        empty = self._empty
        self.backend, self.home, self.schema = empty.backend, empty.home, empty.schema
        self._reading = reading.following(empty)

    def specimen(self) -> tuple[Rows, int]:
        return self._empty, self._slicing.slices[-1].stop

    def _open(self, rows: range, *arguments: Any) -> Rows:
        return open_rows(*arguments, reading=self._reading, numbering=rows, progress=self._progress)

    def _results(self, function: Callable[[Rows], T]) -> Iterator[T]:
        def over_slice(*arguments: Any) -> T:
            with (rows := self._open(*arguments)).scope():
                return function(rows)

        return self._slicing.each(over_slice)

    def map_parts(self, function: Callable[[Rows], T], combine: Callable[[T, T], T]) -> T:
        return reduce_pairwise(combine, self._results(function))

    def fold_parts(self, function: Callable[[T, Rows], T], state: T) -> T:
        def advance(rows: Rows) -> None:
            nonlocal state
            state = function(state, rows)

        for _ in self._results(advance):
            pass
        return state
