"""Generic kernels: what the array API lacks, or what some library does much faster its own way."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING

from numpy.linalg import LinAlgError

from xpreg.backends.arrays import Array

if TYPE_CHECKING:
    from xpreg.backends.base import Backend

#: A triangle up to this size is solved whole, and a larger one by halves.
_SUBSTITUTION_LEAF = 64
#: Up to this size, a whole SVD is quicker than an estimate.
_CHEAP_SVD = 32
N_PROBES = 4
#: A device's library may add up a product's terms one after another. It gets so many at a time.
ROWS_IN_A_SUM = 8192
_GOLDEN_ANGLE = 2.399963229728653


def slice_rows(backend: Backend, /, array: Array, rows: range) -> Array:
    return array[rows.start : min(rows.stop, array.shape[0]) : rows.step, ...]


def take_rows(backend: Backend, /, array: Array, rows: Array) -> Array:
    return backend.xp.take(array, rows, axis=0)


def rows_worth_keeping(backend: Backend, /, needed: Array) -> Array | None:
    """The positions where `needed` holds, or None where dropping the others would not pay."""
    return None


def augment(backend: Backend, /, X: Array, y: Array, shift: Array) -> Array:
    """[1, X − shift, y − shift], in the dtype of `shift`. The result is the caller's own."""
    xp, d = backend.xp, X.shape[1]
    X, y = backend.cast(X, shift.dtype), backend.cast(y, shift.dtype)
    parts = [xp.ones_like(X[:, :1]), X - shift[:d]]
    if y.shape[1]:
        parts.append(y - shift[d:])
    return xp.concat(parts, axis=1)


def with_last_columns(backend: Backend, /, Z: Array, values: Array) -> Array:
    """Z, which must be the caller's own, with `values` in place of its last columns."""
    return backend.xp.concat([Z[:, : Z.shape[1] - values.shape[1]], values], axis=1)


def inner(backend: Backend, /, A: Array, B: Array) -> Array:
    """AᵀB, a sum over rows. Either may be a vector."""
    if backend.on_host or backend.traced or A.shape[0] <= ROWS_IN_A_SUM:
        return (A.T if A.ndim == 2 else A) @ B
    if A.ndim == B.ndim == 2 and A.shape[1] > B.shape[1]:  # The left one may be copied.
        return backend.inner(B, A).T
    xp, n_parts = backend.xp, A.shape[0] // ROWS_IN_A_SUM
    whole = n_parts * ROWS_IN_A_SUM
    left, right = (xp.reshape(M[:whole, ...], (n_parts, ROWS_IN_A_SUM, -1)) for M in (A, B))
    total = xp.reshape(xp.sum(left.mT @ right, axis=0), (*A.shape[1:], *B.shape[1:]))
    return total if whole == A.shape[0] else total + backend.inner(A[whole:, ...], B[whole:, ...])


def gram(backend: Backend, /, Z: Array) -> Array:
    """ZᵀZ."""
    return backend.inner(Z, Z)


def column_squares(backend: Backend, /, Z: Array) -> Array:
    """The diagonal of ZᵀZ."""
    return backend.inner(backend.zeros(Z.shape[0]) + 1.0, Z * Z)


def round_trip(
    backend: Backend,
    matvec: Callable[[Array], Array],
    rmatvec: Callable[[Array], Array],
    right: Array,
    offsets: Array,
    weights: Array | None,
) -> tuple[Array, Array]:
    """Aᵀ · weights · r and r, for r = A · right + offsets. A row without weight has r = 0."""
    residuals = matvec(right) + offsets
    if weights is None:
        return rmatvec(residuals), residuals
    residuals = backend.xp.where(weights[:, None] == 0, 0.0, residuals)
    return rmatvec(weights[:, None] * residuals), residuals


def column_norms(backend: Backend, /, matrix: Array) -> Array:
    """Euclidean norms that neither overflow nor underflow."""
    xp = backend.xp
    if matrix.shape[0] == 0:
        return backend.zeros(matrix.shape[1])
    peak = xp.maximum(xp.max(matrix, axis=0), -xp.min(matrix, axis=0))
    peak = xp.where(peak == 0, xp.ones_like(peak), peak)
    scaled = matrix / peak
    return peak * xp.sqrt(xp.vecdot(scaled, scaled, axis=-2))


def segment_sum(backend: Backend, /, values: Array, segments: Array, count: int) -> Array:
    """Row i of the result sums the rows of `values` whose segment is i, in a fixed order."""
    xp, n_rows = backend.xp, values.shape[0]
    if n_rows == 0:
        return backend.zeros(count, values.shape[1])
    order = xp.argsort(segments)
    sums, segments = backend.take_rows(values, order), xp.take(segments, order)
    # After each round, a row holds the sum of twice as many: itself, and the next of its segment.
    for step in (1 << power for power in range((n_rows - 1).bit_length())):
        later = xp.where((segments[:-step] == segments[step:])[:, None], sums[step:, :], 0.0)
        sums = xp.concat([sums[:-step, :] + later, sums[-step:, :]])
    labels = xp.arange(count, dtype=segments.dtype, device=backend.device)
    first = xp.searchsorted(segments, labels)
    first = xp.where(first < n_rows, first, 0)
    return xp.where(
        (xp.take(segments, first) == labels)[:, None], backend.take_rows(sums, first), 0.0
    )


def cholesky(backend: Backend, /, matrix: Array) -> Array | None:
    """The upper factor, or None where `matrix` is not positive definite."""
    xp = backend.xp
    try:
        lower = xp.linalg.cholesky(matrix)
    except LinAlgError:
        return None
    return lower.T if xp.all(xp.linalg.diagonal(lower) > 0) else None


def qr_r(backend: Backend, /, matrix: Array) -> Array:
    """R of the Householder QR factorisation."""
    return backend.xp.linalg.qr(matrix)[1]


def stacked_qr_r(backend: Backend, /, stack: Array) -> Array:
    """`qr_r` of every matrix at once, one Householder reflection at a time."""
    xp, (count, n_rows, n_columns) = backend.xp, stack.shape
    # Each column lies along the last axis, with a largest entry near 1.
    peaks = xp.max(xp.abs(stack), axis=1, keepdims=True)
    units = 2.0 ** xp.clip(xp.floor(xp.log2(xp.where(peaks > 0, peaks, 1.0))), None, 1023.0)
    rest, rows = (stack / units).mT, []
    for j in range(min(n_rows, n_columns)):
        x, others = rest[:, :1, :], rest[:, 1:, :]
        peak = xp.max(xp.abs(x), axis=2, keepdims=True)
        x = x / xp.where(peak > 0, peak, 1.0)
        # H = I − v vᵀ / (norm · v₀) takes x to −norm · e₀, for v = x + norm · e₀.
        norm = xp.sqrt(xp.sum(x * x, axis=2, keepdims=True))
        norm = xp.where(x[:, :, :1] < 0, -norm, norm)
        v = xp.concat([x[:, :, :1] + norm, x[:, :, 1:]], axis=2)
        divisor = xp.where(peak > 0, norm * v[:, :, :1], 1.0)
        others = others - xp.sum(others * v, axis=2, keepdims=True) / divisor * v
        row = backend.zeros(count, j), -(norm * peak)[:, :, 0], others[:, :, 0]
        rows.append(xp.concat(row, axis=1))
        rest = others[:, :, 1:]
    return xp.stack(rows, axis=1) * units


def leading_r(backend: Backend, /, matrix: Array, leading: int) -> Array:
    """The first `leading` rows of `qr_r`, and one for the rest that has their columns' norms."""
    R = backend.qr_r(_with_pivots_first(backend, matrix, leading))
    if R.shape[0] <= leading + 1:
        return R
    return backend.xp.concat([R[:leading, :], backend.column_norms(R[leading:, :])[None, :]])


def _with_pivots_first(backend: Backend, matrix: Array, leading: int) -> Array:
    """Row j is the one with the most of column j. A heavy pivot would bury far lighter rows."""
    xp, n_rows = backend.xp, matrix.shape[0]
    rows = xp.arange(n_rows, device=backend.device)
    places = n_rows + rows
    for j in range(min(leading, *matrix.shape)):
        pivot = xp.argmax(xp.where(places < j, -1.0, xp.abs(matrix[:, j])))
        places = xp.where(rows == pivot, j, places)
    return backend.take_rows(matrix, xp.argsort(places))


def solve_upper(backend: Backend, /, R: Array, right: Array, *, transpose: bool = False) -> Array:
    """R⁻¹ right, or R⁻ᵀ right, in O(d²) for each column."""
    xp = backend.xp
    if R.shape[0] <= _SUBSTITUTION_LEAF:
        # LU swaps no rows of an upper triangle, so `solve` is plain back-substitution.
        if not transpose:
            return xp.linalg.solve(R, right)
        return xp.flip(xp.linalg.solve(xp.flip(R.T), xp.flip(right, axis=0)), axis=0)
    # R = [[head, corner], [0, tail]].
    half = R.shape[0] // 2
    head, corner, tail = R[:half, :half], R[:half, half:], R[half:, half:]
    if transpose:
        top = backend.solve_upper(head, right[:half, :], transpose=True)
        bottom = backend.solve_upper(tail, right[half:, :] - corner.T @ top, transpose=True)
    else:
        bottom = backend.solve_upper(tail, right[half:, :])
        top = backend.solve_upper(head, right[:half, :] - corner @ bottom)
    return xp.concat([top, bottom])


def probes(backend: Backend, rows: int, columns: int) -> Array:
    """Fixed vectors that follow no pattern a design is likely to have."""
    xp = backend.xp
    steps = xp.arange(1, rows * columns + 1, dtype=backend.wide, device=backend.device)
    return xp.reshape(xp.cos(_GOLDEN_ANGLE * steps * steps), (rows, columns))


def inverse_norm(backend: Backend, /, R: Array, scale: Array) -> float:
    """An O(d²) estimate of ‖T⁻¹‖, from below, for the upper triangle T = R · diag(1 / scale)."""
    xp, size = backend.xp, R.shape[0]
    if size <= _CHEAP_SVD:
        least = float(xp.min(xp.linalg.svdvals(R / scale)))
        return 1 / least if least > 0 else math.inf
    # Inverse iteration: v = T⁻¹ T⁻ᵀ probe leans to the weakest direction, and ‖T⁻ᵀ v‖ ≤ ‖v‖ ‖T⁻¹‖.
    scale = scale[:, None]
    vectors = backend.solve_upper(R, scale * probes(backend, size, N_PROBES), transpose=True)
    vectors = scale * backend.solve_upper(R, vectors)
    vectors = scale * vectors / backend.column_norms(vectors)
    return float(xp.max(backend.column_norms(backend.solve_upper(R, vectors, transpose=True))))
