"""Rows in memory: a source of their own, and each part of any other."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import Any

from xpreg import backends
from xpreg.backends import HOST, Array, Backend, threads
from xpreg.data import levels
from xpreg.data.block import Block
from xpreg.data.groups import Groups
from xpreg.data.levels import Column, LevelSet
from xpreg.data.schema import Schema, Tally
from xpreg.data.source import LEAST_BLOCK_ROWS, Source, T
from xpreg.data.tables import Dense, Index, Table, as_key
from xpreg.errors import InputError
from xpreg.progress import SILENT, Progress

_READS: ContextVar[list[int] | None] = ContextVar("reads", default=None)


@contextmanager
def count_rows_read() -> Iterator[list[int]]:
    """Collect the length of every block that is read meanwhile, by this thread or for it."""
    sizes: list[int] = []
    token = _READS.set(sizes)
    try:
        yield sizes
    finally:
        _READS.reset(token)


@dataclass(frozen=True)
class Rows(Source):
    """The rows at `index` of some tables in memory. Messages call row i `numbering[i]`."""

    backend: Backend
    schema: Schema
    X: Table
    y: Table | None
    weights: Table | None
    groups: Groups | None
    index: Index
    numbering: Index
    n_dropped: int = 0
    progress: Progress = field(default=SILENT)

    def __len__(self) -> int:
        return len(self.index)

    @contextmanager
    def scope(self) -> Iterator[None]:
        with super().scope(), threads.for_algebra(self.schema.width):
            yield

    def map_parts(self, function: Callable[[Rows], T], combine: Callable[[T, T], T]) -> T:
        return function(self)

    def fold_parts(self, function: Callable[[T, Rows], T], state: T) -> T:
        return function(state, self)

    def select(self, positions: slice | Array) -> Rows:
        """Some of these rows, with nothing copied."""
        index = self.index
        if isinstance(index, range) and not isinstance(positions, slice):
            return replace(self, index=index.start + index.step * positions, n_dropped=0)
        return replace(self, index=index[positions], n_dropped=0)

    def recoded(self, columns: tuple[Column, ...] | None) -> Rows:
        if columns is None or columns == self.schema.columns:
            return self
        return replace(self, X=self.X.recoded(columns), schema=self.schema.recoded(columns))

    def for_model(self, intercept: bool) -> Rows:
        if not self.schema.has_levels:
            return self
        columns = self.schema.columns or ()
        return self.recoded(levels.code(columns, *self.level_sets(), intercept=intercept))

    def without_features(self) -> Rows:
        schema = replace(self.schema, roundoff=(), columns=None)
        return replace(self, X=Dense(HOST.zeros(self.X.n_rows, 0), HOST), schema=schema)

    def observations(self) -> Rows:
        """The rows that have a positive weight."""
        if self.weights is None or self.weights.home.traced or self.backend.traced:
            return self
        positive = backends.move(self._weights_alone().map_rows(_is_positive), HOST)
        return self if positive.all() else self.select(HOST.xp.flatnonzero(positive))

    def predictable(self) -> Rows:
        """The rows that have none of the columns' `unseen` levels."""
        if (unseen := self.X.unseen_rows()) is None:
            return self
        return self.select(HOST.xp.flatnonzero(~unseen[as_key(self.index)]))

    def _weights_alone(self) -> Rows:
        assert self.weights is not None
        schema = replace(self.schema, roundoff=(), columns=None, n_targets=0)
        return replace(self, schema=schema, X=self.weights, y=None, weights=None, progress=SILENT)

    @property
    def is_long(self) -> bool:
        """Whether X or y holds integers past 2⁵³."""
        return bool(self.X.long_columns or (self.y is not None and self.y.long_columns))

    def snapshot(self) -> Rows:
        """A copy of the numbers, which knows neither levels nor remainders."""
        X, y, weights = (t and t.snapshot() for t in (self.X, self.y, self.weights))
        return replace(self, X=X or self.X, y=y, weights=weights)

    @property
    def resident(self) -> bool:
        """Whether reading all rows at once copies nothing."""
        tables = [table for table in (self.X, self.y, self.weights) if table is not None]
        in_place = all(type(table) is Dense and table.home == self.backend for table in tables)
        return in_place and isinstance(self.index, range) and len(self) == self.X.n_rows

    def read(self, index: Index | None = None, *, visited: int | None = None) -> Block:
        """`visited` is how many of the rows will be used, where that is not all of them."""
        index = self.index if index is None else index
        if (sizes := _READS.get()) is not None and self.y is not None and self.X.width:
            sizes.append(len(index) if visited is None else visited)
        X, y, weights = (
            None if table is None else backends.move(table.read(index), self.backend)
            for table in (self.X, self.y, self.weights)
        )
        if weights is not None and weights.ndim > 1:
            weights = weights[:, 0]
        remainder = None
        if self.is_long:
            parts = [table.remainder(index) for table in (self.X, self.y) if table is not None]
            remainder = backends.move(HOST.xp.concat(parts, axis=1), self.backend)
        return Block(_as_columns(X), _as_columns(y), weights, remainder)

    def block_rows(self, least: int = LEAST_BLOCK_ROWS) -> int:
        size = max(self.backend.block_bytes, self.X.read_bytes)
        return max(size // (8 * self.schema.width), least)

    def map_blocks(
        self,
        function: Callable[[Index], T],
        combine: Callable[[T, T], T],
        least_rows: int = LEAST_BLOCK_ROWS,
    ) -> T:
        """Combine `function(index)` over blocks of nearly one size, in order."""
        count = -(-len(self) // self.block_rows(least_rows))
        count = max(1, count + count % 2 * (count > 1))  # An even count shares out better.
        size = max(1, -(-len(self) // count))

        def over_block(start: int) -> T:
            index = self.index[start : start + size]
            result = function(index)
            self.progress.advance(len(index))
            return result

        width = self.schema.width
        footprint = 8 * width * (size + min(size, width))
        with self.backend.scope():
            starts = range(0, max(1, len(self)), size)
            return self.backend.map_reduce(over_block, starts, combine, footprint)

    def map_rows(self, kernel: Callable[..., Array], *arrays: Any, **settings: Any) -> Array:
        """`kernel(backend, block, *arrays, **settings)` for every block, joined on `backend`."""
        moved = backends.move(arrays, self.backend)
        pieces = self.map_blocks(
            lambda index: [self.backend.run(kernel, self.read(index), *moved, **settings)],
            operator.iadd,
        )
        with self.backend.scope():
            return pieces[0] if len(pieces) == 1 else self.backend.xp.concat(pieces)

    @functools.cached_property
    def tally(self) -> Tally:
        """The counts. Taking them checks the weights."""
        n_obs, log_weight = len(self), 0.0
        if self.weights is not None and len(self):
            counts = self._weights_alone().reduce(_count_weights)
            invalid, positive, logs = backends.move(counts, HOST)
            if invalid:
                self.check_values()
            n_obs, log_weight = int(positive), float(logs)
        n_rows = len(self) + self.n_dropped
        return Tally(self.schema, n_rows, n_obs, self.n_dropped, log_weight, *self.level_sets())

    def level_sets(self) -> tuple[LevelSet, LevelSet]:
        """The levels that the observations have, and those that only the other rows have."""
        if not self.schema.has_levels:
            return frozenset(), frozenset()
        index = self.observations().index
        if (observed := self.X.levels_in(index)) is None:
            return levels.declared(self.schema.columns), frozenset()
        if len(index) == len(self) + self.n_dropped:
            return observed, frozenset()
        return observed, (self.X.levels_in(range(self.X.n_rows)) or observed) - observed

    def check_values(self, *, allow_missing: bool = False) -> None:
        """`allow_missing` lets through whatever is not finite."""
        size = self.block_rows()
        named = [
            ("sample_weight", self.weights, None),
            ("X", self.X, self.schema.feature_names),
            ("y", self.y, self.schema.target_names),
        ]
        for start in range(0, len(self), size):
            index = self.index[start : start + size]
            for name, table, columns in named:
                if table is not None:
                    self._check_block(name, table, columns, index, allow_missing)

    def _check_block(
        self, name: str, table: Table, columns: Any, index: Index, allow_missing: bool
    ) -> None:
        xp = HOST.xp
        with table.home.scope():
            values = _as_columns(backends.move(table.read(index), HOST))
        bad = ~xp.isfinite(values) & (not allow_missing)
        if name == "sample_weight":
            bad |= values < 0
        if not xp.any(bad):
            return
        row, column = divmod(int(xp.argmax(bad)), values.shape[1])
        value, place = float(values[row, column]), f"row {self.numbering[index[row]]}"
        if columns or not table.flat:
            place += f", column {columns[column]!r}" if columns else f", column {column}"
        if xp.isnan(value):
            raise InputError(
                f"{name} has {table.gap} at {place}. Fill it in, or leave out such rows with "
                "missing='drop'."
            )
        if xp.isinf(value):
            raise InputError(f"{name} has {value} at {place}. Values must be finite.")
        raise InputError(f"{name} has the negative value {value:g} at {place}. It must be ≥ 0.")


def _as_columns(array: Array) -> Array:
    return array if array is None or array.ndim == 2 else array[:, None]


def _is_positive(backend: Backend, block: Block) -> Array:
    return backend.cast(block.X)[:, 0] > 0


def _count_weights(backend: Backend, block: Block) -> tuple[Array, Array, Array]:
    xp, weights = backend.xp, backend.cast(block.X)
    positive = weights > 0
    logs = xp.log(xp.where(positive, weights, xp.ones_like(weights)))
    invalid = (weights < 0) | ~xp.isfinite(weights)
    return xp.count_nonzero(invalid), xp.count_nonzero(positive), xp.sum(logs)
