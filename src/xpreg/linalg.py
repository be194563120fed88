"""Small dense algebra that the array API lacks, on any backend."""

from __future__ import annotations

from xpreg.backends import HOST, Array, Backend, Floats, to_host

#: Substitution could overflow below this.
_ZERO_PIVOT = 1e-30


def nonzero(backend: Backend, values: Array) -> Array:
    """`values` with ones in place of zeros, to divide by."""
    return backend.xp.where(values == 0, 1.0, values)


def row_norms(matrix: Floats) -> Floats:
    """`column_norms` for the rows of a host array."""
    return to_host(HOST.column_norms(HOST.from_host(matrix.T)))


def norm(backend: Backend, vector: Array) -> float:
    return float(backend.xp.sqrt(backend.xp.sum(vector * vector)))


def power_of_two(backend: Backend, values: Array) -> Array:
    """The least power of two above each of `values`, so that scaling by it is exact."""
    xp, values = backend.xp, nonzero(backend, values)
    # The gap to the next float is 2⁻⁵³ of that power.
    return (xp.nextafter(values, xp.full_like(values, xp.inf)) - values) * 2.0**53


def diagonal_matrix(backend: Backend, values: Array) -> Array:
    return backend.eye(values.shape[0]) * values


def least_singular_value(backend: Backend, R: Array, scale: Array | None = None) -> float:
    """An O(d²) estimate, from above, for the upper triangle T = R · diag(1 / scale)."""
    xp = backend.xp
    if R.shape[1] == 0:
        return xp.inf
    scale = backend.zeros(R.shape[1]) + 1.0 if scale is None else scale
    least_pivot = float(xp.min(xp.abs(xp.linalg.diagonal(R)) / scale))
    if not least_pivot > _ZERO_PIVOT:
        return 0.0
    growth = backend.inverse_norm(R, scale)
    return min(least_pivot, 1 / growth) if growth > 0 else 0.0
