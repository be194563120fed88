"""A design whose values are all stored."""

from __future__ import annotations

import functools
from typing import NamedTuple

from xpreg import compensated
from xpreg.backends import Array, Backend, Integers, kernels
from xpreg.compensated import Pair, SlicedMatrix
from xpreg.design.base import Origin, Targets, subtract_shift


class DenseDesign(NamedTuple):
    """A `Design`, which says what each method gives."""

    values: Array
    #: What float64 leaves out of integers past 2⁵³.
    remainder: Array | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        return self.values.shape

    def shifted(self, backend: Backend, shift: Array | None) -> DenseDesign:
        return DenseDesign(subtract_shift(backend, self.values, self.remainder, shift))

    def augmented(
        self, backend: Backend, y: Targets, weights: Array | None, origin: Origin
    ) -> DenseDesign:
        xp, Z = backend.xp, backend.augment(self.values, y.values, origin.shift)
        if self.remainder is not None or y.remainder is not None:
            remainder = xp.concat([_or_zeros(backend, *self), _or_zeros(backend, *y)], axis=1)
            Z = backend.with_last_columns(Z, Z[:, 1:] + backend.cast(remainder, Z.dtype))
        if origin.shift_remainder is not None:
            Z = backend.with_last_columns(Z, Z[:, 1:] - origin.shift_remainder)
        if weights is not None:
            Z *= xp.sqrt(backend.cast(weights, Z.dtype))[:, None]
        if origin.scale is not None:
            Z /= origin.scale
        if origin.to_residuals is not None:
            Z = backend.with_last_columns(Z, Z @ origin.to_residuals)
        return DenseDesign(Z)

    def sliced(self, backend: Backend, shift: Array, used: Array | None, bits: int) -> SlicedMatrix:
        xp, zero = backend.xp, backend.xp.zeros_like(shift)
        values = backend.augment(self.values, self.values[:, :0], zero)
        remainder = self.remainder
        if remainder is not None:
            remainder = xp.concat([xp.zeros_like(values[:, :1]), remainder], axis=1)
        exact = compensated.shifted(
            backend, values, remainder, xp.concat([backend.zeros(1), shift]), used
        )
        return sliced_matrix(backend, exact, bits)

    def columns(self, start: int, stop: int) -> DenseDesign:
        remainder = None if self.remainder is None else self.remainder[:, start:stop]
        return DenseDesign(self.values[:, start:stop], remainder)

    def take_columns(self, backend: Backend, columns: Integers) -> DenseDesign:
        own = backend.from_host(columns)
        remainder = None if self.remainder is None else backend.take_rows(self.remainder.T, own).T
        return DenseDesign(backend.take_rows(self.values.T, own).T, remainder)

    def beside(self, backend: Backend, columns: Array) -> DenseDesign:
        """With more columns, in float64."""
        xp, remainder = backend.xp, self.remainder
        if remainder is not None:
            remainder = xp.concat([remainder, xp.zeros_like(columns)], axis=1)
        return DenseDesign(xp.concat([backend.cast(self.values), columns], axis=1), remainder)

    def take_rows(self, backend: Backend, rows: Array) -> DenseDesign:
        remainder = None if self.remainder is None else backend.take_rows(self.remainder, rows)
        return DenseDesign(backend.take_rows(self.values, rows), remainder)

    def scaled_rows(self, scale: Array) -> DenseDesign:
        return DenseDesign(self.values * scale[:, None])

    def matvec(self, right: Array) -> Array:
        return self.values @ right

    def rmatvec(self, backend: Backend, left: Array) -> Array:
        if left.ndim == 1:
            return backend.inner(left, self.values)
        return backend.inner(self.values, left)

    def gram(self, backend: Backend, leading: int | None = None) -> Array:
        if leading is None:
            return backend.gram(self.values)
        return backend.inner(self.values[:, :leading], self.values)

    def round_trip(
        self, backend: Backend, right: Array, offsets: Array, weights: Array | None
    ) -> tuple[Array, Array]:
        rmatvec = functools.partial(self.rmatvec, backend)
        return kernels.round_trip(backend, self.matvec, rmatvec, right, offsets, weights)

    def column_sums(self, backend: Backend, weights: Array | None) -> tuple[Array, Array]:
        if weights is None:
            ones = backend.zeros(self.shape[0]) + 1.0
            return backend.inner(ones, self.values), backend.column_squares(self.values)
        weighted = self.scaled_rows(backend.xp.sqrt(weights)).values
        return backend.inner(weights, self.values), backend.column_squares(weighted)

    def row_gram(self) -> Array:
        return self.values @ self.values.T

    def row_squares(self, backend: Backend) -> Array:
        return backend.xp.vecdot(self.values, self.values)

    def segment_sums(self, backend: Backend, segments: Array, count: int) -> Array:
        return backend.segment_sum(self.values, segments, count)

    def column_peaks(self, backend: Backend) -> Array:
        return backend.xp.max(backend.xp.abs(self.values), axis=0)

    def incomplete_rows(self, backend: Backend) -> Array:
        return backend.xp.any(backend.xp.isnan(backend.cast(self.values)), axis=1)

    def to_dense(self) -> Array:
        return self.values


def sliced_matrix(backend: Backend, matrix: Pair, bits: int) -> SlicedMatrix:
    units = compensated.column_units(backend, matrix.high)
    slices = compensated.cut(backend, Pair(matrix.high / units, matrix.low / units), bits, 1.0)
    return SlicedMatrix(tuple(map(DenseDesign, slices)), units[:, None], bits)


def _or_zeros(backend: Backend, values: Array, remainder: Array | None) -> Array:
    return backend.zeros(*values.shape) if remainder is None else remainder
