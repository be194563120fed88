"""Rows in memory: a source of their own, and each part of any other."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import numpy as np

from xpreg import backends
from xpreg.backends import HOST, MEBIBYTE, Array, Backend, Integers, blas, cuda, threads, to_host
from xpreg.backends.compiled import Kernels, StoredRows
from xpreg.data import levels, uploads, weight_kernels
from xpreg.data.blocks import Fused, Override, even_size
from xpreg.data.checks import check_values
from xpreg.data.combining import T, add_into
from xpreg.data.counts import Counts
from xpreg.data.groups import Groups
from xpreg.data.labels import Labels
from xpreg.data.levels import Column, LevelSet
from xpreg.data.reads import record_read
from xpreg.data.schema import Schema
from xpreg.data.source import LEAST_BLOCK_ROWS, Source
from xpreg.data.tables import Dense, Index, Table, as_key
from xpreg.data.uploads import Uploaded
from xpreg.design import Block, DenseDesign, Targets
from xpreg.progress import SILENT, Progress

#: The most that a compiled pass copies at once, where it cannot read in place.
_COPIED_BYTES = 8 * MEBIBYTE
#: Up to so many columns, BLAS starts no thread for a product of matrices, or one with a vector.
_NARROW, _NARROW_FOR_VECTORS = 48, 128
#: A sparse block is read where it lies and has a higher fixed cost, so it is this much larger.
_SPARSE_BLOCKS = 4


@dataclass(frozen=True)
class Rows(Source):
    """The rows at `index` of some tables in memory. Messages call row i `numbering[i]`."""

    backend: Backend
    home: Backend
    schema: Schema
    X: Table
    y: Table | None
    weights: Table | None
    groups: Groups | None
    index: Index
    numbering: Index
    n_dropped: int = 0
    progress: Progress = field(default=SILENT)
    #: Whether blocks are to be dense, however X is stored.
    dense_blocks: bool = False
    #: The levels of the effects to absorb.
    absorb: Groups | None = None

    at_hand: ClassVar[bool] = True
    in_memory: ClassVar[bool] = True

    def __len__(self) -> int:
        return len(self.index)

    @property
    def is_sparse(self) -> bool:  # type: ignore[override]
        return self.X.is_sparse and self.backend.has_sparse and not self.dense_blocks

    def densified(self) -> Rows:
        return replace(self, dense_blocks=True) if self.is_sparse else self

    @property
    def row_width(self) -> int:
        """The floats that a row of Z takes in a block."""
        if not self.is_sparse:
            return self.schema.n_augmented
        return 1 + math.ceil(1.5 * self.X.stored_per_row) + self.schema.n_targets

    def brief_scope(self) -> AbstractContextManager[object]:
        # Compiled passes leave BLAS next to nothing, and holding it back would add a tenth.
        most = _NARROW_FOR_VECTORS if self.schema.n_targets == 1 else _NARROW
        narrow = self.schema.n_augmented <= most
        unheld = narrow and self.compiled is not None and not blas.is_overdue()
        return HOST.scope() if unheld else self.scope()

    @contextmanager
    def scope(self) -> Iterator[None]:
        # With the compiled passes, BLAS has only the algebra, to which targets add little.
        size, split = self.schema.n_augmented, 1 + self.schema.n_features
        if self.backend.compiled is not None and self.backend.compiled.beats_blas(split * size):
            size = split
        with super().scope(), threads.for_algebra(size):
            yield

    def map_parts(self, function: Callable[[Rows], T], combine: Callable[[T, T], T]) -> T:
        return function(self)

    def fold_parts(self, function: Callable[[T, Rows], T], state: T) -> T:
        return function(state, self)

    def specimen(self) -> tuple[Rows, int]:
        return self, len(self)

    def select(self, positions: slice | Integers) -> Rows:
        """Some of these rows, with nothing copied."""
        index = self.index
        if isinstance(positions, slice):
            index = index[positions]
        elif isinstance(index, range):
            index = index.start + index.step * positions
        else:
            index = index[positions]
        return replace(self, index=index, n_dropped=0)

    def by_position(self) -> Rows:
        """For `map_blocks` to give each block's positions among these rows, and not its index."""
        return replace(self, index=range(len(self)))

    def labels(self, groups: Groups) -> list[Labels]:
        """The columns of `groups` at these rows, with only the values that those have."""
        return [column.take(as_key(self.index)) for column in groups.columns]

    def recoded(self, columns: tuple[Column, ...] | None) -> Rows:
        if columns is None or self.schema.columns in (None, columns):
            return self
        return replace(self, X=self.X.recoded(columns), schema=self.schema.recoded(columns))

    def mapped(self, change: Callable[[Rows], Rows], schema: Schema) -> Source:
        return change(self)

    def for_model(self, intercept: bool) -> Rows:
        if not self.schema.has_levels:
            return self
        columns = self.schema.columns or ()
        return self.recoded(levels.code(columns, *self.level_sets(), intercept=intercept))

    def without_features(self) -> Rows:
        schema = replace(self.schema, roundoff=(), columns=None)
        return replace(self, X=Dense(HOST.zeros(self.X.n_rows, 0), HOST), schema=schema)

    def take_features(self, columns: Integers) -> Rows:
        return replace(
            self, X=self.X.take_columns(columns), schema=self.schema.of_features(columns)
        )

    def observations(self) -> Rows:
        """The rows that have a positive weight."""
        if self.weights is None or self.weights.home.traced or self.backend.traced:
            return self
        positions = self.observed_positions()
        return self if len(positions) == len(self) else self.select(positions)

    def observed_positions(self) -> Integers:
        if self.weights is None:
            return np.arange(len(self))
        return np.flatnonzero(to_host(self._weights_alone().map_rows(weight_kernels.is_positive)))

    def repeated(self, counts: Integers) -> Rows:
        """With each row's weight times its count."""
        weights = np.zeros(self.X.n_rows)
        weights[as_key(self.index)] = counts
        if self.weights is not None:
            with self.weights.home.scope():
                weights[as_key(self.index)] *= to_host(self.weights.read(self.index)).reshape(-1)
        return replace(self, weights=Dense(HOST.from_host(weights), HOST))

    def predictable(self) -> Rows:
        """The rows that have none of the columns' `unseen` levels."""
        if (unseen := self.X.unseen_rows()) is None:
            return self
        return self.select(np.flatnonzero(~unseen[as_key(self.index)]))

    def _weights_alone(self) -> Rows:
        rows = self.without_features()
        return replace(rows, schema=replace(rows.schema, n_targets=0), y=None, progress=SILENT)

    @property
    def is_long(self) -> bool:
        """Whether X or y holds integers past 2⁵³."""
        return bool(self.X.long_columns or (self.y is not None and self.y.long_columns))

    @functools.cached_property
    def compiled(self) -> Kernels | None:
        """The compiled kernels, which know nothing of remainders or sparse rows."""
        return None if self.is_long or self.is_sparse else self.backend.compiled

    @property
    def in_place(self) -> bool:
        """Whether `stored` copies nothing."""
        tables = self.X, self.y, self.weights
        return isinstance(self.index, range) and all(t is None or t.in_place for t in tables)

    def snapshot(self) -> Rows:
        """A copy of the numbers, which knows neither levels nor remainders."""
        X, y, weights = (t and t.snapshot() for t in (self.X, self.y, self.weights))
        return replace(self, X=X or self.X, y=y, weights=weights)

    @property
    def resident(self) -> bool:
        """Whether reading all rows at once copies nothing."""
        return self._sliced_in_place and len(self) == self.X.n_rows

    @property
    def _sliced_in_place(self) -> bool:
        tables = filter(None, self._nearest_tables())
        in_place = all(
            type(table) in (Dense, Uploaded) and table.home == self.backend for table in tables
        )
        return in_place and isinstance(self.index, range)

    def _nearest_tables(self) -> tuple[Table, Table | None, Table | None]:
        """X, y and the weights. A fit may read them often, so it uploads them once."""
        y, weights = (
            table and uploads.nearest(table, self.backend) for table in (self.y, self.weights)
        )
        return self.X if y is None else uploads.nearest(self.X, self.backend), y, weights

    def read(self, index: Index | None = None, *, visited: int | None = None) -> Block:
        """`visited` is how many of the rows will be used, where that is not all of them."""
        index = self.index if index is None else index
        if self.y is not None and self.X.n_columns:
            record_read(len(index) if visited is None else visited)
        (X, y, of_weights), weights = self._nearest_tables(), None
        targets = None if y is None else Targets(*y.dense(index, self.backend))
        if of_weights is not None:
            weights = backends.move(of_weights.read(index), self.backend)
            weights = weights[:, 0] if weights.ndim > 1 else weights
        if self.is_sparse:
            return Block(X.sparse_design(index, self.backend), targets, weights)
        return Block(DenseDesign(*X.dense(index, self.backend)), targets, weights)

    def stored(self, index: Index, *, visited: int | None = None) -> StoredRows:
        """`read`, for a compiled kernel."""
        assert self.y is not None
        record_read(len(index) if visited is None else visited)
        weights = () if self.weights is None else self.weights.pieces(index)
        return StoredRows(self.X.pieces(index), self.y.pieces(index), weights)

    def block_rows(self, least: int = LEAST_BLOCK_ROWS, made: int = 0) -> int:
        """`made` is how many dense columns a kernel makes of sparse rows."""
        size = max(self.backend.block_bytes, self.X.read_bytes)
        if not self.is_sparse:
            return max(size // (8 * self.row_width), least)
        # A block's result has an entry for each feature, which its rows must repay.
        size = max(_SPARSE_BLOCKS * self.backend.block_bytes, 64 * self.schema.n_features)
        return max(size // (8 * (self.row_width + made)), least)

    def map_blocks(
        self,
        function: Callable[[Index], T],
        combine: Callable[[T, T], T],
        least_rows: int = LEAST_BLOCK_ROWS,
        made: int = 0,
    ) -> T:
        """Combine `function(index)` over blocks of nearly one size, in order."""
        n_columns = self.schema.n_augmented
        size = even_size(len(self), self.block_rows(least_rows, made))
        footprint = 8 * n_columns * (size + min(size, n_columns))
        if self.is_sparse:
            footprint = 8 * (size * (self.row_width + made) + n_columns * max(1, made))
        with self.scope():
            over_span, starts = self._spans(function, size)
            return self.backend.map_reduce(over_span, starts, combine, footprint)

    def reduce_compiled(
        self, override: Override, arrays: tuple[Any, ...], combine: Callable[[T, T], T]
    ) -> T:
        """`reduce`, by a kernel that reads the rows where they lie."""
        n_columns, kernels = self.schema.n_augmented, self.compiled
        most, footprint = override.block_rows(len(self), n_columns), 16 * override.n_sums
        if not self.in_place:
            most = min(most, _COPIED_BYTES // (8 * n_columns) + 1)
            footprint += 8 * n_columns * most

        def over_block(index: Index) -> T:
            result: T = override.kernel(kernels, self.stored(index), *arrays)
            return result

        over_span, starts = self._spans(over_block, even_size(len(self), most))
        return threads.map_reduce(over_span, starts, combine, footprint, uses_blas=False)

    def reduce_coded(self, override: Override, arrays: tuple[Any, ...]) -> Any:
        """`reduce_compiled`, for a kernel that takes the numeric columns and then the slots."""
        y, weights, n_columns = self.y, self.weights, len(self.schema.columns or ())
        assert y is not None
        n_columns += 1 + self.schema.n_targets
        most = min(override.block_rows(len(self), n_columns), _COPIED_BYTES // (8 * n_columns) + 1)

        def over_block(index: Index) -> Any:
            record_read(len(index))
            numbers, slots = self.X.numbers_and_slots(index)
            stored = StoredRows(numbers, y.pieces(index), weights.pieces(index) if weights else ())
            return override.kernel(self.backend.compiled, stored, slots, *arrays)

        over_span, starts = self._spans(over_block, even_size(len(self), most))
        footprint = 32 * override.n_sums + 8 * n_columns * most
        return threads.map_reduce(over_span, starts, add_into, footprint, uses_blas=False)

    def suits_fusion(self, n_columns: int) -> bool:
        """Whether the backend has CUDA kernels for these rows, in tiles of so many columns."""
        if self.backend.fused is None or n_columns > cuda.MOST_COLUMNS:
            return False
        return not (self.is_long or self.is_sparse) and self.algebra is HOST

    def can_fuse(self, name: cuda.Name, n_columns: int) -> bool:
        """`suits_fusion`, and that kernel has passed its check."""
        return self.suits_fusion(n_columns) and cuda.is_usable(
            self.backend.fused, cuda.Program.for_columns(name, n_columns)
        )

    def reduce_fused(
        self, fused: Fused, arrays: tuple[Any, ...], combine: Callable[[T, T], T]
    ) -> T:
        """`reduce`, with the result on the device. Floats that lie there are one block."""

        def over_block(index: Index) -> T:
            block = self.read(index)
            pieces: Any = block.X.to_dense(), block.targets and block.y.values, block.weights
            stored = StoredRows(*(() if piece is None else (piece,) for piece in pieces))
            result: T = fused.kernel(self.backend.fused, stored, *arrays)
            return result

        with self.scope():
            whole = self._sliced_in_place and self.X.dtype is not None
            return self.map_blocks(over_block, combine, len(self) if whole else LEAST_BLOCK_ROWS)

    def _spans(self, function: Callable[[Index], T], size: int) -> tuple[Callable[[int], T], range]:
        """`function` of a block's first position, and those positions."""

        def over_span(start: int) -> T:
            index = self.index[start : start + size]
            result = function(index)
            self.progress.advance(len(index))
            return result

        return over_span, range(0, max(1, len(self)), size)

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
    def counts(self) -> Counts:
        """The counts. Taking them checks the weights."""
        n_obs, log_weight = len(self), 0.0
        if self.weights is not None and len(self):
            invalid, positive, logs = to_host(self._count_weights())
            if invalid:
                self.check_values()
            n_obs, log_weight = int(positive), float(logs)
        n_rows = len(self) + self.n_dropped
        counts = self.schema, n_rows, n_obs, self.n_dropped, log_weight, *self.level_sets()
        return Counts(*counts, has_weights=self.weights is not None)

    def _count_weights(self) -> Any:
        weights, kernels = self.weights, self.backend.compiled
        if kernels is None or weights is None:
            return self._weights_alone().reduce(
                weight_kernels.count, fused=weight_kernels.FUSED_COUNT
            )

        def over_span(start: int) -> Any:
            return kernels.count_weights(*weights.pieces(self.index[start : start + size]))

        size = even_size(len(self), _COPIED_BYTES // 8)
        starts = range(0, len(self), size)
        return threads.map_reduce(over_span, starts, operator.add, 8 * size, uses_blas=False)

    def weight_span(self) -> float:
        """The greatest weight over the least positive one."""
        if self.weights is None:
            return 1.0
        extremes = self._weights_alone().reduce(
            weight_kernels.extremes, combine=self.backend.xp.maximum
        )
        return float(extremes[0]) / -float(extremes[1])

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
                    check_values(name, table, columns, index, self.numbering, allow_missing)
