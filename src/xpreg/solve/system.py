"""Least squares or ridge as a triangular system."""

from __future__ import annotations

import functools
import math

import numpy as np

from xpreg.backends import Array, Floats, Integers, threads
from xpreg.data import EPSILON
from xpreg.errors import InputError
from xpreg.factor import ReducedProblem
from xpreg.linalg import least_singular_value, nonzero

#: The spread of the columns' norms that is safe, and the factor's relative error. Weights can
#: leave a column to light rows, and the residual of the heavy ones then costs the spread twice.
_UNWEIGHTED, _WEIGHTED = (1e8, EPSILON), (1e5, 16 * EPSILON)
#: The most that the factor's rounding may move the slopes, beside the largest of them.
_MOST_MOVE = 1e-4
#: A `weight_skew` at which many rows are far lighter than the rest.
_FADING = math.log(1e4)


class System:
    """min ‖A w − c‖² + alpha ‖scale · w‖² over w = basis · u, reduced to `triangle` · u = Qᵀc.

    The basis spans A's row space, which holds the solution of least norm, and that of ridge. Given
    `free` columns, it spans those instead. `targets` chooses among the columns of c.
    """

    def __init__(
        self,
        reduced: ReducedProblem,
        alpha: float = 0.0,
        scale: Floats | None = None,
        targets: Integers | None = None,
        free: Integers | None = None,
    ) -> None:
        self.reduced, self.alpha, self.targets = reduced, alpha, targets
        self.backend = backend = reduced.backend
        xp, A, c = backend.xp, reduced.A, self.of_targets(reduced.c)
        # A penalty gives the stored values one solution, so none of them counts as rounding.
        self.subspace = reduced.stored if alpha else reduced.resolved
        self._scale = scale = scale if alpha else None
        self._units = units = 1.0 if scale is None else backend.from_host(scale[:, None])
        basis = None if self.subspace is None else self.subspace.basis
        if free is not None:
            basis = backend.cast(backend.from_host(np.arange(A.shape[1])[:, None] == free))
        elif basis is not None and scale is not None:  # The solution lies in the scaled row space.
            subspace = reduced.in_units(scale).stored
            basis = None if subspace is None else subspace.basis / units
        self.basis = basis
        self._size = size = A.shape[1] if basis is None else basis.shape[1]

        self._is_plain = basis is None and not alpha
        if self._is_plain:
            self.triangle, self._targets = A[:size, :], c
            return
        if basis is not None:
            with threads.for_algebra(reduced.n_features):
                A = A @ basis
        rows = xp.concat([A, c], axis=1)
        if alpha and size:
            # ‖scale · w‖ = ‖L u‖, so the penalty is the residual of more rows, [√alpha · L, 0].
            L = units * backend.eye(size) if basis is None else backend.qr_r(units * basis)
            penalty_rows = xp.concat([L, backend.zeros(size, c.shape[1])], axis=1)
            rows = xp.concat([math.sqrt(alpha) * penalty_rows, rows])
        if size:
            rows = backend.leading_r(rows, size)
        self.triangle, self._targets = rows[:size, :size], rows[:, size:]

    def of_targets(self, columns: Array) -> Array:
        if self.targets is None:
            return columns
        return self.backend.xp.take(columns, self.backend.from_host(self.targets), axis=1)

    def _solve(self, right: Array) -> Array:
        """basis · triangle⁻¹ · right."""
        if self._size == 0:
            return self.backend.zeros(self.reduced.n_features, right.shape[1])
        solved = self.backend.solve_upper(self.triangle, right)
        return solved if self.basis is None else self.basis @ solved

    @functools.cached_property
    def coef(self) -> Array:
        return self._solve(self._targets[: self._size, :])

    @property
    def residual_norm(self) -> Array:
        """‖c − A · coef‖, without the rounding of the fitted values, which may be far larger."""
        backend, xp, A = self.backend, self.backend.xp, self.reduced.A
        if not self.alpha:  # Least squares meets the triangle's rows exactly.
            below = xp.arange(self._targets.shape[0], device=backend.device) >= self._size
            return backend.column_norms(xp.where(below[:, None], self._targets, 0.0))
        # Aᵀ r = alpha w at the optimum, so a Newton step takes the rounding out of r.
        # In units of the targets' norms, no product overflows.
        unit, root = nonzero(backend, self._target_norms), math.sqrt(self.alpha) * self._units
        residual = self.of_targets(self.reduced.c) - A @ self.coef
        downhill = A.T @ (residual / unit) - root * (root * self.coef / unit)
        return backend.column_norms(residual - A @ self.apply_inverse(downhill) * unit)

    @property
    def _target_norms(self) -> Array:
        return self.of_targets(self.reduced.target_norms[None, :])[0, :]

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
        if self.basis is not None and self._rounding_decides():
            raise InputError(
                "X is wide or singular, and its weighted columns differ so much in size that "
                "rounding would decide the slopes. Rescale the columns, or drop dependent ones."
            )

    def _rounding_decides(self) -> bool:
        """Solves again, from a factor that was rounded otherwise."""
        backend, xp, reduced = self.backend, self.backend.xp, self.reduced
        safe_spread, error = _WEIGHTED if reduced.factor.counts.weighted else _UNWEIGHTED
        norms = reduced.norms[:, None] / self._units
        least = xp.min(xp.where(norms > 0, norms, xp.inf))
        if not xp.max(norms) > safe_spread * least:
            return False
        # A basis that ties light columns to heavy ones also keeps refinement from converging.
        if reduced.factor.weight_skew > _FADING and EPSILON * self.amplification**2 > _MOST_MOVE:
            return True
        perturbed = ReducedProblem(reduced.factor.perturbed(error), reduced.fit_intercept)
        other = System(perturbed, self.alpha, self._scale, self.targets)
        move, largest = (xp.max(xp.abs(w), axis=0) for w in (other.coef - self.coef, self.coef))
        # Slopes that explain nothing are rounding in any case.
        explains = backend.column_norms(reduced.A @ self.coef) > EPSILON**0.5 * self._target_norms
        return bool(xp.any(explains & (move > _MOST_MOVE * largest)))
