"""A design that stores only what is not zero, beside a few columns that are mostly filled."""

from __future__ import annotations

from typing import NamedTuple, cast

from xpreg import compensated
from xpreg.backends import Array, Backend, Integers
from xpreg.backends import positions as places
from xpreg.backends.sparse import SparseMatrix
from xpreg.compensated import Pair, SlicedMatrix
from xpreg.design.base import Origin, Targets
from xpreg.design.dense import DenseDesign
from xpreg.linalg import power_of_two

_ALL = slice(None)


class SparseDesign(NamedTuple):
    """A `Design`: the sum of `sparse`, in float64, and of the columns `dense` at `positions`.

    `sparse` is zero in those columns. A shift would fill a column, so it first becomes dense.
    """

    sparse: SparseMatrix
    dense: DenseDesign
    positions: Integers

    @classmethod
    def of(cls, sparse: SparseMatrix) -> SparseDesign:
        return cls(sparse, DenseDesign(sparse.backend.zeros(sparse.shape[0], 0)), places.NONE)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.sparse.shape

    def _joined(self, of_sparse: Array, of_dense: Array) -> Array:
        """A result with a row for each column."""
        return self.sparse.add_to(of_sparse, (self.positions,), of_dense)

    def with_dense_columns(self, backend: Backend, shift: Array) -> SparseDesign:
        """With each column dense that `shift` moves."""
        moved = places.of_nonzeros(shift, but=self.positions)
        if not len(moved):
            return self
        sparse, columns = self.sparse, self.sparse.take_columns(moved).to_dense()
        stays = backend.xp.where(sparse.at_columns(shift) == 0, sparse.values, 0.0)
        dense = self.dense.beside(backend, columns)
        return SparseDesign(sparse.with_values(stays), dense, places.join(self.positions, moved))

    def shifted(self, backend: Backend, shift: Array | None) -> SparseDesign:
        if shift is None:
            return self._replace(dense=self.dense.shifted(backend, None))
        ready = self.with_dense_columns(backend, shift)
        own = backend.take_rows(shift, backend.from_host(ready.positions))
        return ready._replace(dense=ready.dense.shifted(backend, own))

    def augmented(
        self, backend: Backend, y: Targets, weights: Array | None, origin: Origin
    ) -> SparseDesign:
        """Not for `to_residuals` or `shift_remainder`, whose passes read dense rows."""
        d, n_targets = self.shape[1], y.values.shape[1]
        sparse, dense, positions = self.with_dense_columns(backend, origin.shift[:d])
        sparse = sparse.padded(1, n_targets)
        positions = places.join([0], positions + 1, range(1 + d, 1 + d + n_targets))
        in_Z, scale = backend.from_host(positions), None
        if weights is not None:
            sparse = sparse.scaled_rows(backend.xp.sqrt(backend.cast(weights)))
        if origin.scale is not None:
            sparse = sparse.with_values(sparse.values / sparse.at_columns(origin.scale))
            scale = backend.take_rows(origin.scale, in_Z)
        own = Origin(backend.take_rows(origin.shift, in_Z[1:] - 1), scale)
        return SparseDesign(sparse, dense.augmented(backend, y, weights, own), positions)

    def sliced(self, backend: Backend, shift: Array, used: Array | None, bits: int) -> SlicedMatrix:
        sparse, dense, positions = self.with_dense_columns(backend, shift)
        own_shift = backend.take_rows(shift, backend.from_host(positions))
        of_dense = dense.sliced(backend, own_shift, used, bits)
        sparse, positions = sparse.padded(1, 0), places.join([0], positions + 1)
        if used is not None:
            sparse = sparse.scaled_rows(backend.cast(used[:, 0]))
        units = power_of_two(backend, sparse.column_peaks())
        values = compensated.cut(backend, Pair(sparse.values / sparse.at_columns(units)), bits, 1.0)
        slices = (
            SparseDesign(sparse.with_values(own), cast(DenseDesign, part), positions)
            for own, part in zip(values, of_dense.slices, strict=True)
        )
        dense_units = sparse.add_to(
            backend.xp.zeros_like(units), (positions,), of_dense.units[:, 0]
        )
        units = backend.xp.where(dense_units > 0, dense_units, units)
        return SlicedMatrix(tuple(slices), units[:, None], bits)

    def columns(self, start: int, stop: int) -> SparseDesign:
        return self.take_columns(self.sparse.backend, places.join(range(start, stop)))

    def take_columns(self, backend: Backend, columns: Integers) -> SparseDesign:
        kept, positions = places.among(self.positions, columns)
        dense = self.dense.take_columns(backend, kept)
        return SparseDesign(self.sparse.take_columns(columns), dense, positions)

    def take_rows(self, backend: Backend, rows: Array) -> SparseDesign:
        dense = self.dense.take_rows(backend, rows)
        return SparseDesign(self.sparse.take_rows(rows), dense, self.positions)

    def scaled_rows(self, scale: Array) -> SparseDesign:
        dense = self.dense.scaled_rows(scale)
        return SparseDesign(self.sparse.scaled_rows(scale), dense, self.positions)

    def matvec(self, right: Array) -> Array:
        product = self.sparse.matvec(right)
        if not len(self.positions):
            return product
        backend = self.sparse.backend
        own = backend.take_rows(right, backend.from_host(self.positions))
        return product + self.dense.matvec(own)

    def rmatvec(self, backend: Backend, left: Array) -> Array:
        product = self.sparse.rmatvec(left)
        if not len(self.positions):
            return product
        return self._joined(product, self.dense.rmatvec(backend, left))

    def gram(self, backend: Backend, leading: int | None = None) -> Array:
        """SᵀS + SᵀD + DᵀS + DᵀD, for the sparse part S and the dense part D."""
        if leading is not None:
            # The later columns are targets, whose products with each other are not wanted.
            first, later = self.columns(0, leading), self.columns(leading, self.shape[1])
            parts = first.gram(backend), first.rmatvec(backend, later.to_dense())
            return backend.xp.concat(parts, axis=1)
        sparse, positions, products = self.sparse, self.positions, self.sparse.gram()
        if not len(positions):
            return products
        crossed = sparse.rmatvec(self.dense.to_dense())
        products = sparse.add_to(products, (positions,), crossed.T)
        return sparse.add_to(
            products, (_ALL, positions), self._joined(crossed, self.dense.gram(backend))
        )

    def round_trip(
        self, backend: Backend, right: Array, offsets: Array, weights: Array | None
    ) -> tuple[Array, Array]:
        if not len(self.positions):
            return self.sparse.round_trip(right, offsets, weights)
        own = backend.take_rows(right, backend.from_host(self.positions))
        products, residuals = self.sparse.round_trip(
            right, offsets + self.dense.matvec(own), weights
        )
        weighted = residuals if weights is None else weights[:, None] * residuals
        return self._joined(products, self.dense.rmatvec(backend, weighted)), residuals

    def column_sums(self, backend: Backend, weights: Array | None) -> tuple[Array, Array]:
        parts = self.sparse.column_sums(weights), self.dense.column_sums(backend, weights)
        sums, squares = map(self._joined, *parts)
        return sums, squares

    def row_gram(self) -> Array:
        return self.to_sparse().transposed().gram()

    def row_squares(self, backend: Backend) -> Array:
        ones = backend.zeros(self.shape[1]) + 1.0
        squares = self.sparse.with_values(self.sparse.values**2).matvec(ones)
        return squares + self.dense.row_squares(backend)

    def segment_sums(self, backend: Backend, segments: Array, count: int) -> Array:
        sums = self.sparse.segment_sums(segments, count)
        of_dense = self.dense.segment_sums(backend, segments, count)
        return self.sparse.add_to(sums, (_ALL, self.positions), of_dense)

    def column_peaks(self, backend: Backend) -> Array:
        return self._joined(self.sparse.column_peaks(), self.dense.column_peaks(backend))

    def incomplete_rows(self, backend: Backend) -> Array:
        gaps = self.sparse.with_values(backend.cast(backend.xp.isnan(self.sparse.values)))
        counts = gaps.matvec(backend.zeros(self.shape[1]) + 1.0)
        return (counts > 0) | self.dense.incomplete_rows(backend)

    def to_dense(self) -> Array:
        return self.sparse.add_to(
            self.sparse.to_dense(), (_ALL, self.positions), self.dense.to_dense()
        )

    def to_sparse(self) -> SparseMatrix:
        return self.sparse.plus_columns(self.dense.to_dense(), self.positions)
