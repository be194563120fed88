"""Ridge at any number of penalties, from one SVD."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from xpreg.arguments import require_moderate
from xpreg.backends import Floats, to_host
from xpreg.factor import ReducedProblem
from xpreg.factor.subspace import Subspace


class Spectrum(NamedTuple):
    """A = U diag(σ) Vᵀ within a subspace, on the host."""

    reduced: ReducedProblem
    singular_values: Floats
    V: Floats
    Utc: Floats
    #: ‖c‖² − ‖Uᵀc‖², for each target.
    unexplained: Floats

    @classmethod
    def of(cls, reduced: ReducedProblem) -> Spectrum:
        """Of the stored values, as a ridge solution is: no direction counts as rounding."""
        return cls.within(reduced, reduced.stored)

    @classmethod
    def within(cls, reduced: ReducedProblem, subspace: Subspace | None) -> Spectrum:
        backend, xp, A, c = reduced.backend, reduced.backend.xp, reduced.A, reduced.c
        if subspace is not None and subspace.rank == 0:
            nothing = np.zeros(0), to_host(subspace.basis), to_host(c[:0, :])
            return cls(reduced, *nothing, to_host(xp.sum(c**2, axis=0)))
        orthonormal = None
        if subspace is not None:
            triangle = backend.qr_r(subspace.basis)
            orthonormal = backend.solve_upper(triangle, subspace.basis.T, transpose=True).T
            A = A @ orthonormal
        # With its largest columns first, an SVD resolves those in small units too.
        order, rank = xp.argsort(-xp.max(xp.abs(A), axis=0)), A.shape[1]
        R = backend.qr_r(xp.concat([xp.take(A, order, axis=1), c], axis=1))
        U, values, Vt = xp.linalg.svd(R[:rank, :rank], full_matrices=False)
        V = xp.take(Vt.T, xp.argsort(order), axis=0)
        if orthonormal is not None:
            V = orthonormal @ V
        below = backend.cast(xp.arange(R.shape[0], device=backend.device) >= rank)
        unexplained = to_host(xp.sum(below[:, None] * R[:, rank:] ** 2, axis=0))
        singular_values = to_host(values)
        for value in singular_values[[0, -1]]:
            require_moderate("X", float(value))
        return cls(
            reduced, singular_values, to_host(V), to_host(U.T @ R[:rank, rank:]), unexplained
        )

    def coef(self, alpha: float | Floats) -> Floats:
        """w = V diag(σ / (σ² + alpha)) Uᵀc."""
        sigma = self.singular_values[:, None]
        return self.V @ (sigma / (sigma**2 + alpha) * self.Utc)

    def shrinkage(self, alphas: Floats) -> Floats:
        """The share of each direction that each penalty leaves unfitted: alpha / (σ² + alpha)."""
        return alphas[:, None] / (self.singular_values**2 + alphas[:, None])
