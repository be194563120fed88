"""Compressed sparse rows, through the methods that SciPy's and CuPy's matrices share."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from xpreg.backends import kernels
from xpreg.backends.arrays import Array, Integers
from xpreg.backends.compiled.kernels import Kernels, SparseRows

if TYPE_CHECKING:
    from xpreg.backends.base import Backend

#: For more, SciPy's products of all at once beat a compiled pass for each.
_FEW_VECTORS = 4


@dataclass(frozen=True)
class SparseMatrix:
    """No position is stored twice. The arrays may be the caller's, so nothing writes to them."""

    backend: Backend
    native: Any

    @classmethod
    def of(
        cls, backend: Backend, values: Array, columns: Array, starts: Array, n_columns: int
    ) -> SparseMatrix:
        """Row i has the `values` and `columns` from `starts[i]` to `starts[i + 1]`."""
        shape = starts.shape[0] - 1, n_columns
        return cls(backend, backend.sparse_rows(values, columns, starts, shape))

    @classmethod
    def from_native(cls, backend: Backend, matrix: Any) -> SparseMatrix:
        """From any format. It copies only what is not yet in sorted rows."""
        with backend.scope():
            rows = matrix.tocsr()
            columns, starts = rows.indices, rows.indptr
            if max(*rows.shape, len(rows.data)) < 2**31 - 1024:
                columns, starts = (a.astype(np.int32, copy=False) for a in (columns, starts))
            own = cls.of(backend, rows.data, columns, starts, rows.shape[1]).native
            if not own.has_canonical_format:
                own = own.copy() if rows is matrix else own
                own.sum_duplicates()
        return cls(backend, own)

    @classmethod
    def stacked(cls, parts: Sequence[SparseMatrix]) -> SparseMatrix:
        """A copy of their rows."""
        backend, xp = parts[0].backend, parts[0].backend.xp
        ends = itertools.accumulate((part.values.shape[0] for part in parts), initial=0)
        starts = [part.native.indptr[1:] + end for part, end in zip(parts, ends, strict=False)]
        return cls.of(
            backend,
            xp.concat([part.values for part in parts]),
            xp.concat([part.columns for part in parts]),
            xp.concat([parts[0].native.indptr[:1], *starts]),
            parts[0].shape[1],
        )

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.native.shape)

    @property
    def values(self) -> Array:
        return cast(Array, self.native.data)

    @property
    def columns(self) -> Array:
        return cast(Array, self.native.indices)

    def with_values(self, values: Array) -> SparseMatrix:
        return self.of(self.backend, values, self.columns, self.native.indptr, self.shape[1])

    def on(self, backend: Backend) -> SparseMatrix:
        if backend == self.backend:
            return self
        arrays = self.backend.all_to_host([self.values, self.columns, self.native.indptr])
        if backend.name != "numpy" and arrays[0].dtype.char not in "fd":
            arrays[0] = arrays[0].astype(float)
        values, columns, starts = map(backend.from_host, arrays)
        return self.of(backend, values, columns, starts, self.shape[1])

    # Parts

    def slice_rows(self, rows: range) -> SparseMatrix:
        """Consecutive rows, with no copy of their values."""
        if len(rows) == self.shape[0]:
            return self
        first = min(rows.start, self.shape[0])
        starts = self.native.indptr[first : first + len(rows) + 1]
        span = slice(int(starts[0]), int(starts[-1]))
        parts = self.values[span], self.columns[span], starts - span.start
        return self.of(self.backend, *parts, self.shape[1])

    def take_rows(self, rows: Array) -> SparseMatrix:
        return SparseMatrix(self.backend, self.native[rows])

    def take_columns(self, columns: Integers) -> SparseMatrix:
        return SparseMatrix(self.backend, self.native[:, self.backend.from_host(columns)])

    def padded(self, before: int, after: int) -> SparseMatrix:
        """With columns of zeros on either side."""
        width = before + self.shape[1] + after
        return self.of(self.backend, self.values, self.columns + before, self.native.indptr, width)

    def plus_columns(self, columns: Array, positions: Integers) -> SparseMatrix:
        """With dense `columns` added at `positions`."""
        if not len(positions):
            return self
        backend, n_rows = self.backend, self.shape[0]
        places = backend.from_host(np.tile(positions, n_rows))
        starts = backend.from_host(len(positions) * np.arange(n_rows + 1))
        values = backend.xp.reshape(backend.cast(columns), (-1,))
        other = self.of(backend, values, places, starts, self.shape[1])
        return SparseMatrix(backend, self.native + other.native)

    def transposed(self) -> SparseMatrix:
        return self.from_native(self.backend, self.native.T)

    def to_dense(self) -> Array:
        return cast(Array, self.native.toarray())

    # Arithmetic

    def scaled_rows(self, scale: Array) -> SparseMatrix:
        rows = self.native.tocoo(copy=False).row
        return self.with_values(self.values * self.backend.take_rows(scale, rows))

    def at_columns(self, vector: Array) -> Array:
        """For each stored value, its column's entry of `vector`."""
        return self.backend.take_rows(vector, self.columns)

    def matvec(self, right: Array) -> Array:
        return cast(Array, self.native @ right)

    def rmatvec(self, left: Array) -> Array:
        return cast(Array, self.native.T @ left)

    def gram(self) -> Array:
        if (compiled := self._compiled()) is not None:
            return cast(Array, compiled[0].sparse_gram(compiled[1]))
        return cast(Array, (self.native.T @ self.native).toarray())

    def round_trip(
        self, right: Array, offsets: Array, weights: Array | None
    ) -> tuple[Array, Array]:
        if right.shape[1] <= _FEW_VECTORS and (compiled := self._compiled()) is not None:
            return compiled[0].sparse_round_trip(compiled[1], right, offsets, weights)
        return kernels.round_trip(self.backend, self.matvec, self.rmatvec, right, offsets, weights)

    def column_sums(self, weights: Array | None) -> tuple[Array, Array]:
        """Of the values and of their squares, weighted by row."""
        if (compiled := self._compiled()) is not None:
            return compiled[0].sparse_column_sums(compiled[1], weights)
        weighted = self if weights is None else self.scaled_rows(weights)
        ones = self.backend.zeros(self.shape[0]) + 1.0
        return weighted.rmatvec(ones), self.with_values(weighted.values * self.values).rmatvec(ones)

    def _compiled(self) -> tuple[Kernels, SparseRows] | None:
        """The compiled kernels and their argument, where they can read this matrix."""
        own, n_columns = self.native, self.shape[1]
        if self.backend.compiled is None or not n_columns or own.indices.itemsize != 4:
            return None
        values, columns, starts = (
            np.require(a, None, ["C", "A"]) for a in (own.data, own.indices, own.indptr)
        )
        return self.backend.compiled, SparseRows(values, columns, starts, n_columns)

    def segment_sums(self, segments: Array, count: int) -> Array:
        backend, n_rows = self.backend, self.shape[0]
        starts = backend.xp.arange(n_rows + 1, device=backend.device)
        members = self.of(backend, backend.zeros(n_rows) + 1.0, segments, starts, count)
        return cast(Array, (members.native.T @ self.native).toarray())

    def column_peaks(self) -> Array:
        if self.values.shape[0] == 0:
            return self.backend.zeros(self.shape[1])
        sizes = self.with_values(self.backend.xp.abs(self.values))
        return cast(Array, sizes.native.max(axis=0).toarray().ravel())

    def add_to(self, array: Any, index: tuple[Integers | slice, ...], values: Array) -> Array:
        """`array`, which must be the caller's own, with `values` added at `index`."""
        on_device = (self.backend.from_host(i) if isinstance(i, np.ndarray) else i for i in index)
        array[tuple(on_device)] += values
        return cast(Array, array)
