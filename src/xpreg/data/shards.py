"""An array on several devices as a source: each shard is reduced where it lives."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, ClassVar

from xpreg import backends
from xpreg.backends import HOST, Backend, Shard, threads
from xpreg.data import dask
from xpreg.data.arrays import open_array
from xpreg.data.combining import T, reduce_pairwise
from xpreg.data.memory import Reading, open_rows, ready_to_cut
from xpreg.data.rows import Rows
from xpreg.data.source import Source
from xpreg.progress import Progress


class Cuts:
    """X's shards, with the same rows of some other arguments."""

    def __init__(self, X: Any, **others: Any) -> None:
        self._values, self.shards = ready_to_cut(X, **others), backends.shards(X)

    def of(self, shard: Shard) -> list[Any]:
        """Each argument's rows. Those of X's library are on the shard's device."""
        with shard.backend.scope():
            return [_rows_of(value, shard) for value in self._values]

    def map_rows(self, function: Callable[..., Sequence[Any]]) -> list[Any]:
        """Each result of `function(rows, *arguments)`, joined so that it is sharded as X is."""
        spans, home = [shard.rows for shard in self.shards], self.shards[0].backend
        results = [function(shard.rows, *self.of(shard)) for shard in self.shards]
        return [
            home.join_shards(self._values[0], list(zip(spans, parts, strict=True)))
            for parts in zip(*results, strict=True)
        ]


def _rows_of(value: Any, shard: Shard) -> Any:
    home = backends.of(value)
    if home is not None and home.name == shard.backend.name:
        return shard.backend.slice_rows(value, shard.rows)
    return None if value is None else dask.slice_rows(value, shard.rows.start, shard.rows.stop)


class Shards(Source):
    at_hand: ClassVar[bool] = True

    def __init__(self, given: dict[str, Any], reading: Reading, progress: Progress) -> None:
        open_array("X", X := given["X"])  # It checks the whole array's shape.
        self._cuts = Cuts(**given)
        self._progress, natural = progress, backends.common(X)
        choice = reading.backend
        choice = choice if isinstance(choice, Backend) else backends.chosen(choice, natural)
        #: The one backend that the caller wants, if it is not X's own.
        self._elsewhere = None if choice == natural else choice
        self._reading = reading
        empty = self._open(self._cuts.shards[0]._replace(rows=range(0)))
        self.backend, self.home, self.schema = empty.backend, empty.home, empty.schema
        self._reading = reading.following(empty)

    def _open(self, shard: Shard) -> Rows:
        reading = replace(self._reading, backend=self._elsewhere or shard.backend)
        arguments = self._cuts.of(shard)
        return open_rows(*arguments, reading=reading, numbering=shard.rows, progress=self._progress)

    def _apply(self, function: Callable[..., T], shard: Shard, *state: T) -> T:
        rows = self._open(shard)
        with rows.scope():
            return function(*state, rows)

    def map_parts(self, function: Callable[[Rows], T], combine: Callable[[T, T], T]) -> T:
        def over_shard(shard: Shard) -> T:
            return self._apply(function, shard)

        shards = self._cuts.shards
        one_on_each_device = len({shard.backend for shard in shards}) == len(shards)
        if self._elsewhere or self.backend is HOST or not one_on_each_device:
            return reduce_pairwise(combine, map(over_shard, shards))
        # A pass waits for its device, so each device gets a thread.
        return threads.map_reduce(over_shard, shards, combine, footprint=1, uses_blas=False)

    def fold_parts(self, function: Callable[[T, Rows], T], state: T) -> T:
        for shard in self._cuts.shards:
            state = self._apply(function, shard, state)
        return state
