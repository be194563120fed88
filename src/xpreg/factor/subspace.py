"""The numerical row space of a triangle A, whose columns each carry noise of a known norm.

With each column divided by its noise, a singular value under 1 could be noise alone.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from xpreg.backends import Array, Backend, Floats, to_host
from xpreg.linalg import least_singular_value, nonzero

#: How far above the noise an estimate must be for a design to pass without an SVD.
CLEAR_MARGIN = 100.0


@dataclass(frozen=True)
class Subspace:
    """The row space of a singular design, as the columns of `basis`, in the user's units.

    `basis` is the identity on the rows `pivots`. Every other row holds the multipliers that make
    that column out of the pivot columns. A wide design of full row rank needs no pivots.
    """

    basis: Array
    pivots: tuple[int, ...] | None
    #: The columns that take part in a dependency.
    dependent: tuple[int, ...]
    #: The least singular value within it, in units of the noise.
    margin: float = math.inf

    @classmethod
    def zero(cls, backend: Backend, d: int) -> Subspace:
        return cls(backend.zeros(d, 0), (), tuple(range(d)))

    @property
    def rank(self) -> int:
        return self.basis.shape[1]


def _has_clear_rank(backend: Backend, A: Array, noise: Array, df_total: int) -> bool:
    """Whether A has full column rank, by an O(d²) estimate with room to spare."""
    height, d = A.shape
    if min(height, df_total) < d:
        return False
    return least_singular_value(backend, A[:d, :], nonzero(backend, noise)) > CLEAR_MARGIN


def row_space(backend: Backend, A: Array, noise: Array, df_total: int) -> Subspace | None:
    """None where A has full column rank. The rank is at most `df_total`."""
    xp, (height, d) = backend.xp, A.shape
    if _has_clear_rank(backend, A, noise, df_total):
        return None
    if 0 < height == df_total < d and (basis := _independent_rows(backend, A, noise)) is not None:
        return Subspace(basis, None, tuple(range(d)))
    # A column that is all noise counts as zero.
    scaled = A / noise
    scaled = scaled * backend.cast(backend.column_norms(scaled) > 1)
    if df_total == 0 or not xp.any(scaled != 0):
        return Subspace.zero(backend, d)
    _, singular_values, Vt = xp.linalg.svd(scaled, full_matrices=False)
    # d unit columns of noise in n < d dimensions have singular values near √(d / n).
    floor = math.sqrt(max(1, d / df_total))
    rank = min(df_total, int(xp.count_nonzero(singular_values > floor)))
    if rank == d:
        return None
    if rank == 0:
        return Subspace.zero(backend, d)
    pivots = _choose_pivots(to_host(Vt.T), to_host(singular_values[:rank]), to_host(noise))
    margin = float(singular_values[rank - 1]) / floor
    return replace(_echelon_basis(backend, scaled, noise, pivots), margin=margin)


def _independent_rows(backend: Backend, A: Array, noise: Array) -> Array | None:
    """An orthonormal basis of A's rows, where they are independent in any column's units."""
    xp = backend.xp
    Q, R = xp.linalg.qr(A.T)
    floor = max(CLEAR_MARGIN * float(xp.max(noise)), 1e-5 * float(xp.max(xp.abs(R))))
    return Q if least_singular_value(backend, R) > floor else None


def _choose_pivots(V: Floats, singular_values: Floats, noise: Floats) -> list[int]:
    """Columns that span the rest. Large ones are preferred, so their multipliers stay small."""
    rank, d = len(singular_values), V.shape[0]
    if V.shape[1] < d or 2 * rank < d:
        # Independent rows of the leading singular vectors mark independent columns.
        return sorted(_pivot_rows(V[:, :rank], noise / noise.max(), 10 / singular_values[-1]))
    # It is less work to mark the others, by the null vectors. Noise moves those by about V Σ⁻¹.
    uncertainty = np.linalg.vector_norm(V[:, :rank] / singular_values, axis=1)
    others = _pivot_rows(V[:, rank:], noise.min() / noise, 10 * uncertainty)
    return sorted(set(range(d)) - set(others))


def _pivot_rows(orthonormal: Floats, preference: Floats, uncertainty: Floats) -> list[int]:
    """Independent rows, one for each column, by Gram–Schmidt with weighted pivoting."""
    count, orthonormal = orthonormal.shape[1], np.ascontiguousarray(orthonormal)
    remaining_squares = np.sum(orthonormal**2, axis=1)
    directions, chosen = np.zeros((count, count)), []
    for step in range(count):
        sizes = np.sqrt(np.maximum(remaining_squares, 0))
        eligible = sizes >= np.minimum(0.1 * sizes.max(), np.maximum(uncertainty, 1e-6))
        chosen.append(int(np.argmax(np.where(eligible, sizes * preference, -1))))
        direction = orthonormal[chosen[-1]]
        for _ in range(2):  # The second round removes the first's rounding.
            direction = direction - (directions[:step] @ direction) @ directions[:step]
        directions[step] = direction / np.linalg.vector_norm(direction)
        remaining_squares -= (orthonormal @ directions[step]) ** 2
    return chosen


def _echelon_basis(backend: Backend, scaled: Array, noise: Array, pivots: list[int]) -> Subspace:
    """[I, T]ᵀ, for the multipliers T with A[:, others] = A[:, pivots] · T."""
    xp, rank, d = backend.xp, len(pivots), scaled.shape[1]
    others = sorted(set(range(d)) - set(pivots))
    order = backend.indices(pivots + others)
    R, noise = backend.qr_r(xp.take(scaled, order, axis=1)), xp.take(noise, order)
    T = backend.solve_upper(R[:rank, :rank], R[:rank, rank:])  # R₁₁⁻¹ R₁₂

    # Unit noise in every column moves Tᵢⱼ by up to ‖row i of R₁₁⁻¹‖ · √(1 + ‖column j of T‖²).
    inverse = backend.solve_upper(R[:rank, :rank], backend.eye(rank))
    sensitivity = backend.column_norms(inverse.T)[:, None]
    uncertainty = sensitivity * xp.sqrt(1 + xp.sum(T**2, axis=0))
    # A multiplier within that must go: in the user's units it could be huge. But each column
    # keeps its most significant ones.
    most_significant = xp.max(xp.abs(T) / sensitivity, axis=0) * sensitivity
    T = xp.where(xp.abs(T) > xp.minimum(uncertainty, 0.5 * most_significant), T, 0.0)

    involved = to_host(xp.any(T != 0, axis=1))
    dependent = others + [pivot for pivot, used in zip(pivots, involved, strict=True) if used]
    basis = xp.concat([backend.eye(rank), (T * noise[rank:] / noise[:rank, None]).T])
    basis = xp.take(basis, xp.argsort(order), axis=0)
    return Subspace(basis, tuple(pivots), tuple(sorted(dependent)))
