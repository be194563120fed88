"""What kernels may ask of a block's features and targets."""

from __future__ import annotations

from typing import NamedTuple, Protocol

from xpreg.backends import Array, Backend, Integers
from xpreg.compensated import SlicedMatrix


class Origin(NamedTuple):
    """What the augmented matrix Z = √weights · [1, X − shift, y − shift] is measured from."""

    #: Its dtype is that of Z.
    shift: Array
    #: Divides Z, for columns of extreme size.
    scale: Array | None = None
    #: Z · `to_residuals` takes the targets' place: their residuals from a provisional fit.
    to_residuals: Array | None = None
    #: The part of the shift that float64 could not hold.
    shift_remainder: Array | None = None

    @property
    def only_shifts(self) -> bool:
        """Whether `shift` alone says what becomes of X."""
        return self.scale is None and self.shift_remainder is None


class Targets(NamedTuple):
    """A column for each target, as stored."""

    values: Array
    #: What float64 leaves out of integers past 2⁵³.
    remainder: Array | None = None

    def shifted(self, backend: Backend, shift: Array | None) -> Array:
        """y − shift in float64, which rounds a large integer only after the subtraction."""
        return subtract_shift(backend, self.values, self.remainder, shift)

    def column(self, backend: Backend, target: int, shift: float | None = None) -> Array:
        """One column of `shifted`."""
        remainder = None if self.remainder is None else self.remainder[:, target]
        return subtract_shift(backend, self.values[:, target], remainder, shift)

    def take_rows(self, backend: Backend, rows: Array) -> Targets:
        remainder = None if self.remainder is None else backend.take_rows(self.remainder, rows)
        return Targets(backend.take_rows(self.values, rows), remainder)


def subtract_shift(
    backend: Backend, values: Array, remainder: Array | None, shift: Array | float | None
) -> Array:
    """(values − shift) + remainder. Without a shift, the remainder would be rounded away."""
    values = backend.cast(values)
    if shift is None:
        return values
    return values - shift if remainder is None else values - shift + remainder


class Design(Protocol):
    """A matrix A with one row for each row of a block.

    A kind of design is a named tuple of arrays, so that it can be moved and compiled. A block's X
    has its stored dtype: take products of what `shifted` or `augmented` returns.
    """

    @property
    def shape(self) -> tuple[int, ...]: ...

    # Other designs

    def shifted(self, backend: Backend, shift: Array | None) -> Design:
        """A − shift, in float64."""

    def augmented(
        self, backend: Backend, y: Targets, weights: Array | None, origin: Origin
    ) -> Design:
        """Z = √weights · [1, A − shift, y − shift]."""

    def sliced(self, backend: Backend, shift: Array, used: Array | None, bits: int) -> SlicedMatrix:
        """[1, A − shift] with no rounding, for compensated products. Rows not `used` are zero."""

    def columns(self, start: int, stop: int) -> Design: ...

    def take_columns(self, backend: Backend, columns: Integers) -> Design: ...

    def take_rows(self, backend: Backend, rows: Array) -> Design: ...

    def scaled_rows(self, scale: Array) -> Design:
        """diag(scale) · A."""

    # Products

    def matvec(self, right: Array) -> Array:
        """A · right, for a vector or a matrix."""

    def rmatvec(self, backend: Backend, left: Array) -> Array:
        """Aᵀ · left, for a vector or a matrix."""

    def gram(self, backend: Backend, leading: int | None = None) -> Array:
        """AᵀA, or only its `leading` rows."""

    def round_trip(
        self, backend: Backend, right: Array, offsets: Array, weights: Array | None
    ) -> tuple[Array, Array]:
        """Aᵀ · weights · r and r, for the matrix r = A · right + offsets, or 0 without weight."""

    def column_sums(self, backend: Backend, weights: Array | None) -> tuple[Array, Array]:
        """Of the values and of their squares, weighted by row."""

    def row_gram(self) -> Array:
        """A Aᵀ, as a dense matrix."""

    def row_squares(self, backend: Backend) -> Array:
        """The diagonal of A Aᵀ."""

    def segment_sums(self, backend: Backend, segments: Array, count: int) -> Array:
        """Row i sums the rows of A whose segment is i."""

    # Values

    def column_peaks(self, backend: Backend) -> Array:
        """The largest magnitude in each column."""

    def incomplete_rows(self, backend: Backend) -> Array:
        """Whether each row has a NaN."""

    def to_dense(self) -> Array:
        """Every value. It is for few rows, few columns, or work that no product can do."""
