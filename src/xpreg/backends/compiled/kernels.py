"""The C kernels as functions of arrays. The files in `c/` have the equations."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from xpreg.backends import threads
from xpreg.backends.arrays import Floats, HostArray, Integers

#: Best first, or None without the extension.
INSTRUCTION_SETS: tuple[str, ...] | None
try:
    from xpreg.backends.compiled import _native
except ImportError:
    INSTRUCTION_SETS = None
else:
    INSTRUCTION_SETS = _native.instruction_sets()

#: An ndarray that stands for a backend's array.
Native: TypeAlias = Any

#: NumPy's codes for the dtypes that the kernels read.
_DTYPES = "dfbhilqBHILQ?"

# These follow the enumerations in `c/kernels.h`.
_PRODUCTS = ("all", "cross", "own")
_LOSSES = ("Squared", "Huber", "LogCosh", "Quantile")

#: Past this many products BLAS takes over, whose threads share one matrix of sums. With NEON,
#: BLAS may have a matrix unit, and the kernel has not been timed.
_MOST_PRODUCTS = {"avx512": 1_500_000, "avx2": 1_500_000, "neon": 5_000}
#: LAPACK's blocks win once the reflections hold more values than this, and so leave the cache.
_MOST_REFLECTED = 400_000
#: Each share of the products reads all the rows, which fewer products would not repay.
_PRODUCTS_IN_A_SHARE = 20_000
#: So many targets' sums stay in the cache.
_TARGETS_AT_ONCE = 8


class StoredRows(NamedTuple):
    """The arguments as they lie in memory, each as vectors and matrices side by side."""

    X: tuple[HostArray, ...]
    y: tuple[HostArray, ...]
    weights: tuple[HostArray, ...]


class SparseRows(NamedTuple):
    """Compressed rows, in float64 and int32."""

    values: HostArray
    columns: HostArray
    starts: HostArray
    n_columns: int


def is_readable(array: object) -> bool:
    return type(array) is np.ndarray and array.dtype.char in _DTYPES and array.dtype.isnative


def _packed(array: Native) -> Floats:
    packed = np.ascontiguousarray(array, dtype=np.float64)
    return packed if packed.flags.aligned else packed.copy()


def _by_rows(R: Native) -> Native:
    return R if R.strides[1] == 8 and R.itemsize == 8 and R.flags.aligned else _packed(R)


def _columns(pieces: tuple[HostArray, ...]) -> list[HostArray]:
    return [column for piece in pieces for column in np.atleast_2d(piece.T)]


@dataclass(frozen=True)
class Kernels:
    """For one instruction set."""

    number: int
    name: str

    def beats_blas(self, n_products: int) -> bool:
        """For a pass that sums so many products of columns."""
        return n_products <= _MOST_PRODUCTS[self.name]

    def beats_lapack(self, n_rows: int, n_reflections: int) -> bool:
        """At Householder QR."""
        return n_rows * min(n_rows, n_reflections) <= _MOST_REFLECTED

    def moments(
        self,
        rows: StoredRows,
        shift: Native,
        matrix: Native | None = None,
        which: Literal["all", "cross", "own"] = "all",
    ) -> tuple[Native, Native]:
        """Of Z = [F, Y] or, given a matrix, of [F, W] for W = [U, E] = [0, Y] + F · matrix.

        The products are [F, U]ᵀ[F, W] for "all", [F, U]ᵀW for "cross" and UᵀW for "own". With
        them comes the diagonal of EᵀE. Under a float32 shift, "all" multiplies in float32.
        """
        n_targets = sum(1 if piece.ndim == 1 else piece.shape[1] for piece in rows.y)
        split = 1 + len(shift) - n_targets
        n_directions = 0 if matrix is None else matrix.shape[1] - n_targets
        height = split * (which != "own") + n_directions
        width = split * (which == "all") + n_directions + n_targets
        sums = np.zeros((height, width)), np.zeros(n_targets)
        in_float32 = which == "all" and shift.itemsize == 4
        shift, matrix = _packed(shift), None if matrix is None else _packed(matrix)
        number = _PRODUCTS.index(which)
        add_share = functools.partial(
            _native.moments, self.number, rows, shift, matrix, n_directions, number, in_float32
        )
        # No sum is split between shares, so their number does not change the bits.
        most = height * width // _PRODUCTS_IN_A_SHARE if matrix is None else 1
        threads.with_spare_threads(functools.partial(add_share, *sums), most)
        return sums

    def level_sums(
        self, rows: StoredRows, slots: tuple[Integers, ...], sizes: Sequence[int], shift: Native
    ) -> tuple[Floats, Floats]:
        """For each slot, the weighted sum of its rows of [1, X − shift, y − shift].

        With them comes the weight that it shares with each slot of the earlier columns, flattened.
        A row whose slot is out of range makes the first sum NaN.
        """
        starts = np.cumsum([0, *sizes])
        sums = np.zeros((starts[-1], 1 + len(shift))), np.zeros(int(starts[:-1] @ sizes))
        of_rows, counts = np.array(slots, np.int32), np.array(sizes, np.int64)
        _native.level_sums(self.number, rows, of_rows, counts, _packed(shift), *sums)
        return sums

    def gradient(
        self, rows: StoredRows, shift: Native, high: Native, low: Native
    ) -> tuple[Native, Native, Native]:
        """Fᵀ · weights · residual at the parameters high + low, as two parts, and the rss."""
        d, n_targets = high.shape[0] - 1, high.shape[1]
        if n_targets <= _TARGETS_AT_ONCE:
            sums = np.zeros(high.shape), np.zeros(high.shape), np.zeros(n_targets)
            _native.gradient(self.number, rows, _packed(shift), _packed(high), _packed(low), *sums)
            return sums
        columns, parts = _columns(rows.y), []
        for start in range(0, n_targets, _TARGETS_AT_ONCE):
            some = slice(start, start + _TARGETS_AT_ONCE)
            own_rows = rows._replace(y=tuple(columns[some]))
            own_shift = np.concat([shift[:d], shift[d:][some]])
            parts.append(self.gradient(own_rows, own_shift, high[:, some], low[:, some]))
        highs, lows, squares = zip(*parts, strict=True)
        return np.hstack(highs), np.hstack(lows), np.concat(squares)

    def prediction_at_zero(self, shift: Native, high: Native, low: Native) -> Native:
        """Of y, at X = 0: minus the residual of a row of zeros, which is that row's gradient."""
        row, d = np.zeros((1, len(shift))), high.shape[0] - 1
        rows = StoredRows((row[:, :d],), (row[:, d:],), ())
        return 0.0 - self.gradient(rows, shift, high, low)[0][0]

    def sparse_round_trip(
        self, A: SparseRows, right: Native, offsets: Native, weights: Native | None
    ) -> tuple[Native, Native]:
        """Aᵀ · weights · r and r, for r = A · right + offsets. A row without weight has r = 0."""
        weights = None if weights is None else _packed(weights)
        products = np.zeros((right.shape[1], A.n_columns))
        residuals = np.empty((right.shape[1], len(A.starts) - 1))
        residuals.T[...] = offsets
        for column, *results in zip(_packed(right.T), residuals, products, strict=True):
            _native.sparse_round_trip(self.number, A, column, weights, *results)
        return products.T, residuals.T

    def sparse_column_sums(self, A: SparseRows, weights: Native | None) -> tuple[Native, Native]:
        sums = np.zeros((A.n_columns, 2))
        _native.sparse_column_sums(
            self.number, A, None if weights is None else _packed(weights), sums
        )
        return sums[:, 0], sums[:, 1]

    def sparse_gram(self, A: SparseRows) -> Native:
        gram = np.zeros((A.n_columns, A.n_columns))
        _native.sparse_gram(self.number, A, gram)
        return gram

    def sweep(
        self,
        rows: StoredRows,
        theta: Native,
        order: Integers,
        batch_size: int,
        rates: Floats,
        *,
        target: int,
        loss: str,
        setting: float,
        alpha: float,
        has_intercept: bool,
    ) -> Native:
        """θ after one step of plain descent for each `batch_size` positions of `order`."""
        rows, theta = rows._replace(y=(_columns(rows.y)[target],)), np.array(theta, np.float64)
        order, rates, kind = np.asarray(order, np.int64, "C"), _packed(rates), _LOSSES.index(loss)
        _native.sweep(
            self.number, rows, order, batch_size, rates, kind, setting, alpha, has_intercept, theta
        )
        return theta

    def count_weights(self, weights: HostArray) -> Native:
        """How many are invalid, how many are positive, and the sum of the logarithms of those."""
        counts = np.zeros(3)
        _native.count_weights(self.number, weights, counts)
        return counts

    def column_norms(self, matrix: Native) -> Native:
        norms = np.zeros(matrix.shape[1])
        _native.column_norms(self.number, matrix, norms)
        return norms

    def qr_r(self, matrix: Native, leading: int) -> Native:
        """R's first `leading` rows and, if it has more, a row of their columns' norms."""
        n_reflections, n_rows = min(leading, *matrix.shape), min(leading + 1, *matrix.shape)
        R = np.zeros((n_rows, matrix.shape[1]))
        _native.qr(self.number, matrix, n_reflections, n_rows, R)
        return R

    def augmented_qr(self, rows: StoredRows, shift: Native, n_features: int) -> Native:
        """`qr_r` of √weights · [1, X − shift, y − shift], whose leading columns end with X's."""
        R = np.zeros((min(len(rows.y[0]), n_features + 2), 1 + len(shift)))
        _native.augmented_qr(self.number, rows, _packed(shift), R)
        return R

    def cholesky(self, matrix: Native) -> Native | None:
        R = np.zeros(matrix.shape)
        _native.cholesky(self.number, matrix, R)
        return R if R[-1, -1] > 0 else None

    def inverse_norm(self, R: Native, scale: Native, probes: Native) -> float:
        norm = np.zeros(1)
        _native.inverse_norm(self.number, _by_rows(R), _packed(scale), probes, norm)
        return norm.item()

    def solve_upper(self, R: Native, right: Native, transpose: bool) -> Native:
        solution = np.zeros(right.shape)
        _native.solve_upper(self.number, _by_rows(R), right, transpose, solution)
        return solution
