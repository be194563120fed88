"""Least squares or ridge as a triangular system."""

from __future__ import annotations

import functools
import math

from xpreg.backends import Array, threads
from xpreg.data import EPSILON
from xpreg.factor import ReducedProblem
from xpreg.linalg import least_singular_value


class System:
    """min ‖A w − c‖² + alpha ‖w‖² over w = basis · u, reduced to `triangle` · u = `right`.

    The basis spans A's row space, which holds the solution of least norm, and that of ridge.
    """

    def __init__(self, reduced: ReducedProblem, alpha: float = 0.0) -> None:
        self.reduced, self.alpha = reduced, alpha
        self.backend = backend = reduced.backend
        xp, A, c = backend.xp, reduced.A, reduced.c
        # A penalty gives the stored values one solution, so none of them counts as rounding.
        self.subspace = reduced.stored if alpha else reduced.resolved
        self.basis = basis = None if self.subspace is None else self.subspace.basis
        self._size = size = A.shape[1] if basis is None else basis.shape[1]

        self._is_plain = basis is None and not alpha
        if self._is_plain:
            self.triangle, self.right = A[:size, :], c[:size, :]
            return
        if basis is not None:
            with threads.for_algebra(reduced.n_features):
                A = A @ basis
        rows = xp.concat([A, c], axis=1)
        if alpha and size:
            # ‖w‖ = ‖L u‖, so the penalty is the squared residual of more rows, [√alpha · L, 0].
            L = backend.eye(size) if basis is None else backend.qr_r(basis)
            penalty_rows = xp.concat([L, backend.zeros(size, c.shape[1])], axis=1)
            rows = xp.concat([math.sqrt(alpha) * penalty_rows, rows])
        if size:
            rows = backend.qr_r(rows)
        self.triangle, self.right = rows[:size, :size], rows[:size, size:]

    def _solve(self, right: Array) -> Array:
        """basis · triangle⁻¹ · right."""
        if self._size == 0:
            return self.backend.zeros(self.reduced.n_features, right.shape[1])
        solved = self.backend.solve_upper(self.triangle, right)
        return solved if self.basis is None else self.basis @ solved

    @functools.cached_property
    def coef(self) -> Array:
        return self._solve(self.right)

    @property
    def residual(self) -> Array:
        """c − A · coef."""
        A, c = self.reduced.A, self.reduced.c
        if not self._is_plain:
            return c - A @ self.coef
        # Least squares meets the triangle's rows exactly. Subtracting would leave their rounding.
        below = self.backend.xp.arange(c.shape[0], device=self.backend.device) >= self._size
        return self.backend.xp.where(below[:, None], c, 0.0)

    def apply_inverse(self, gradient: Array) -> Array:
        """(AᵀA + alpha I)⁺ · gradient."""
        right = gradient if self.basis is None else self.basis.T @ gradient
        if self._size:
            right = self.backend.solve_upper(self.triangle, right, transpose=True)
        return self._solve(right)

    @functools.cached_property
    def whitener(self) -> Array:
        """P with P Pᵀ = (AᵀA + alpha I)⁺. Without a penalty, A P has orthonormal columns."""
        return self._solve(self.backend.eye(self._size))

    @functools.cached_property
    def amplification(self) -> float:
        """About how much the solve magnifies rounding: 1/σ of the system with unit columns."""
        if self._size == 0:
            return 1.0
        if self._is_plain:
            return 1 / max(EPSILON, self.reduced.least_singular_value)
        norms = self.backend.column_norms(self.triangle)
        return 1 / max(EPSILON, least_singular_value(self.backend, self.triangle, norms))

    def require_resolved(self) -> None:
        """Under a penalty, a direction that offsets have drowned has no slope to lose."""
        if not self.alpha:
            self.reduced.require_resolved()
