"""Decide the rank of min ‖A w − c‖. See "The rank" in docs/numerics.md.

There are two row spaces: that of the stored values, above the factor's arithmetic noise, and a
coarser one, above their rounding in storage too. The coarser stands if it passes two tests.
"""

from __future__ import annotations

from typing import NamedTuple

from xpreg.backends import Array, Backend
from xpreg.factor import rounding
from xpreg.factor.noise import StorageNoise
from xpreg.factor.subspace import Subspace, row_space
from xpreg.linalg import nonzero


class RowSpaces(NamedTuple):
    """None stands for full column rank."""

    #: Of the values as stored.
    stored: Subspace | None
    #: Less the directions that are only their rounding.
    resolved: Subspace | None


def row_spaces(
    backend: Backend,
    A: Array,
    c: Array,
    arithmetic: Array,
    storage: StorageNoise,
    df_total: int,
) -> RowSpaces:
    """`arithmetic` is the norm of each column's rounding in the factor."""
    d = A.shape[1]
    tall = df_total > d

    def above(noise: Array) -> Subspace | None:
        return row_space(backend, A, nonzero(backend, noise), df_total)

    # Each row space may cost an SVD, so the one that is likelier to settle it comes first.
    stored = None if tall else above(arithmetic)
    if stored is not None and stored.pivots is None:  # A wide design with independent rows.
        return RowSpaces(stored, stored)
    coarse = above(arithmetic + storage.noise)
    if coarse is None:  # Nothing lies within the rounding.
        return RowSpaces(stored, stored)
    if tall:
        if _holds_exactly(backend, A, coarse, arithmetic):
            return RowSpaces(coarse, coarse)  # The stored values are themselves dependent.
        stored = above(arithmetic)

    keep_all = RowSpaces(stored, stored)
    if coarse.rank >= (d if stored is None else stored.rank):
        return keep_all
    # The first test: a gap parts the directions that would go from those that would stay.
    if not rounding.has_gap(coarse.margin, tall):
        return keep_all
    # The second: no target needs them.
    without, within = (_least_squares(backend, A, c, subspace) for subspace in (coarse, stored))
    storage = storage.with_arithmetic(arithmetic).as_columns()
    needed = rounding.costs_signal(backend.xp, without, within, storage, df_total)
    return keep_all if backend.xp.any(needed) else RowSpaces(stored, coarse)


def _holds_exactly(backend: Backend, A: Array, subspace: Subspace, noise: Array) -> bool:
    """Whether the pivot columns make every column to within `noise`, as dummies do."""
    xp = backend.xp
    if not subspace.pivots:
        return not xp.any(backend.column_norms(A) > noise)
    # ‖aⱼ − Σ aᵢ Tᵢⱼ‖ ≤ noiseⱼ + Σ noiseᵢ |Tᵢⱼ|, over the pivots i.
    pivots, T = backend.indices(subspace.pivots), subspace.basis.T
    defects = backend.column_norms(A - xp.take(A, pivots, axis=1) @ T)
    return bool(xp.all(defects <= noise + xp.take(noise, pivots) @ xp.abs(T)))


def _least_squares(
    backend: Backend, A: Array, c: Array, subspace: Subspace | None
) -> rounding.Candidate:
    """Over w = basis · u, by QR of [A · basis, c]."""
    if subspace is not None and subspace.rank == 0:
        nothing = backend.zeros(A.shape[1], c.shape[1])
        return rounding.Candidate(nothing, backend.column_norms(c), backend.zeros())
    B = A if subspace is None else A @ subspace.basis
    rank, R = B.shape[1], backend.qr_r(backend.xp.concat([B, c], axis=1))
    coef = backend.solve_upper(R[:rank, :rank], R[:rank, rank:])
    residual = backend.column_norms(R[rank:, rank:]) if R.shape[0] > rank else 0 * coef[0, :]
    if subspace is not None:
        coef = subspace.basis @ coef
    return rounding.Candidate(coef, residual, backend.zeros() + rank)
