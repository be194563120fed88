"""Small dense algebra that the array API lacks, on any backend."""

from __future__ import annotations

from xpreg.backends import Array, Backend

_GOLDEN_ANGLE = 2.399963229728653


def nonzero(backend: Backend, values: Array) -> Array:
    """`values` with ones in place of zeros, to divide by."""
    return backend.xp.where(values == 0, backend.xp.ones_like(values), values)


def column_norms(backend: Backend, matrix: Array) -> Array:
    """Euclidean norms that neither overflow nor underflow."""
    xp = backend.xp
    if matrix.shape[0] == 0:
        return backend.zeros(matrix.shape[1])
    peak = nonzero(backend, xp.maximum(xp.max(matrix, axis=0), -xp.min(matrix, axis=0)))
    scaled = matrix / peak
    return peak * xp.sqrt(xp.vecdot(scaled, scaled, axis=-2))


def norm(backend: Backend, vector: Array) -> float:
    return float(backend.xp.sqrt(backend.xp.sum(vector * vector)))


def power_of_two(backend: Backend, values: Array) -> Array:
    """The least power of two above each of `values`, so that scaling by it is exact."""
    xp, values = backend.xp, nonzero(backend, values)
    return (xp.nextafter(values, xp.full_like(values, xp.inf)) - values) * 2.0**53


def diagonal_matrix(backend: Backend, values: Array) -> Array:
    return backend.eye(values.shape[0]) * values


def probes(backend: Backend, rows: int, columns: int) -> Array:
    """Fixed vectors that follow no pattern a design is likely to have."""
    xp = backend.xp
    steps = xp.arange(1, rows * columns + 1, dtype=backend.wide, device=backend.device)
    return xp.reshape(xp.cos(_GOLDEN_ANGLE * steps * steps), (rows, columns))


def least_singular_value(backend: Backend, R: Array, scale: Array = None) -> float:
    """An O(d²) estimate, from above, for the upper triangle R with its columns over `scale`."""
    xp = backend.xp
    scale = xp.ones_like(R[0, :]) if scale is None else scale
    pivots = xp.abs(xp.linalg.diagonal(R)) / scale
    if not (least_pivot := float(xp.min(pivots))) > 1e-30:
        return 0.0
    if R.shape[0] <= 32:
        return float(xp.min(xp.linalg.svdvals(R / scale)))
    scale = scale[:, None]
    vectors = backend.solve_upper(R, scale * probes(backend, R.shape[0], 4), transpose=True)
    vectors = scale * backend.solve_upper(R, vectors)
    vectors = backend.solve_upper(
        R, scale * vectors / column_norms(backend, vectors), transpose=True
    )
    growth = float(xp.max(column_norms(backend, vectors)))
    return min(least_pivot, 1 / growth) if growth > 0 else 0.0
