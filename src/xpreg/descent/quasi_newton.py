"""Directions from all rows: L-BFGS, which starts from a measured Hessian wherever that pays."""

from __future__ import annotations

import math
from collections import deque
from typing import NamedTuple

from xpreg.backends import Array, Backend
from xpreg.descent.kernels import Point, predict
from xpreg.descent.objective import Evaluation, Objective
from xpreg.descent.preconditioning import Preconditioner
from xpreg.design import Block
from xpreg.losses import Loss

_MEMORY = 20
#: Rows with less than this share of the mean curvature enter the Hessian only through their sum.
_FLAT = 1e-2
#: Up to this many operations, no row is left out.
_CHEAP_HESSIAN = 1e8
_DAMPING = 1e-10
#: A Hessian of this many columns costs about one gradient pass.
_COLUMNS_PER_PASS = 12


class _SecantPair(NamedTuple):
    """A step s, the change y in the gradient along it, and sᵀy."""

    s: Array
    y: Array
    sy: float


class InverseHessian:
    """An estimate, in the preconditioned coordinates."""

    def __init__(self, objective: Objective, here: Evaluation) -> None:
        self._objective, self._backend = objective, objective.backend
        self._pairs: deque[_SecantPair] = deque(maxlen=_MEMORY)
        #: The pairs update H₀ = `_gamma` · (RᵀR)⁻¹. Until it is measured, R is the identity.
        self._R: Array | None = None
        typical = min(here.residual_rms, here.point.smoothing_or(math.inf))
        self._gamma = typical / here.derivative_rms if typical and here.derivative_rms else 1.0
        self._steps_since_measured, self._curved_share = 0, 1.0

    def direction(self, gradient: Array) -> Array:
        """−H · gradient, by the two-loop recursion."""
        vecdot, q, alphas = self._backend.xp.vecdot, gradient, []
        for s, y, sy in reversed(self._pairs):
            alphas.append(vecdot(s, q) / sy)
            q = q - alphas[-1] * y
        r = self._gamma * self._solve_measured(q)
        for (s, y, sy), alpha in zip(self._pairs, reversed(alphas), strict=True):
            r = r + (alpha - vecdot(y, r) / sy) * s
        return -r

    def _solve_measured(self, vector: Array) -> Array:
        if self._R is None:
            return vector
        half = self._backend.solve_upper(self._R, vector[:, None], transpose=True)
        return self._backend.solve_upper(self._R, half)[:, 0]

    def update(self, s: Array, y: Array) -> None:
        vecdot = self._backend.xp.vecdot
        self._steps_since_measured += 1
        if (sy := float(vecdot(s, y))) > 0:  # Any other pair would make H indefinite.
            self._pairs.append(_SecantPair(s, y, sy))
            self._gamma = sy / float(vecdot(y, self._solve_measured(y)))

    def forget(self) -> None:
        self._pairs.clear()

    @property
    def measurable(self) -> bool:
        """The squared loss needs no measuring: whitened, its Hessian is the identity."""
        return self._objective.preconditioner.whitens and not self._objective.loss.is_squared

    @property
    def due(self) -> bool:
        """Whether the passes since the last measurement have cost as much as a new one would."""
        if not self.measurable:
            return False
        size = self._objective.preconditioner.matrix.shape[1]
        share = self._curved_share + size / self._objective.counts.n_obs
        return self._steps_since_measured >= 1 + int(share * size / _COLUMNS_PER_PASS)

    def measure(self, here: Evaluation) -> None:
        """One pass, after which the next direction is Newton's."""
        objective, backend, xp = self._objective, self._backend, self._backend.xp
        preconditioner, n_obs = objective.preconditioner, objective.counts.n_obs
        costly = n_obs * preconditioner.matrix.shape[1] ** 2 > _CHEAP_HESSIAN
        arrays = here.point, preconditioner, self._difference_step(here), _FLAT * costly
        hessian, total, left_out, n_curved = objective.source.reduce(
            _hessian_kernel,
            *arrays,
            loss=objective.loss,
            least_rows=256,
            made=here.gradient.shape[0],
        )
        if not objective.penalty.is_zero:
            to_coef = xp.concat([0 * preconditioner.means[:, None], preconditioner.matrix], axis=1)
            if (scale := objective.penalty.scale) is not None:
                to_coef = scale[:, None] * to_coef
            hessian = hessian + objective.penalty.alpha * backend.gram(to_coef)
        # Whitened, a row adds the identity on average.
        hessian = hessian + (left_out + _DAMPING * total) * backend.eye(hessian.shape[0])
        self._steps_since_measured, self._curved_share = 0, int(n_curved) / n_obs
        if (R := backend.cholesky(hessian / objective.total_weight)) is not None:
            self._R, self._gamma = R, 1.0
            self.forget()

    def _difference_step(self, here: Evaluation) -> float:
        """Small beside the loss's bend, or else the residuals, and large beside rounding."""
        if here.point.smoothing:
            return 0.1 * float(here.point.smoothing)
        rounding = self._objective.rounding(here.point)
        return 1e-4 * min(here.residual_rms, rounding * 1e15) + 1e3 * rounding


def _hessian_kernel(
    backend: Backend,
    block: Block,
    point: Point,
    preconditioner: Preconditioner,
    h: float,
    least_share: float,
    *,
    loss: Loss,
) -> tuple[Array, Array, Array, Array]:
    """Σ weightᵢ · |loss″ᵢ| · uᵢuᵢᵀ, for the whitened rows uᵢ that are curved enough to count.

    Also the sum of those factors over all rows and over the others, and how many rows counted.
    """
    xp = backend.xp
    X, prediction, target = predict(backend, block, point)
    # A central difference of the derivative, so that any loss will do.
    above, below = (loss.derivative(prediction + by, target, point.smoothing) for by in (h, -h))
    second_derivative = xp.abs(above - below) / (2 * h)
    curvature = block.weighted(backend, second_derivative)
    total, weight = xp.sum(curvature), xp.sum(block.weights_like(backend, curvature))
    curved = second_derivative * weight > least_share * total
    left_out = xp.sum(xp.where(curved, 0.0, curvature))
    curvature = xp.where(curved, curvature, 0.0)
    if (rows := backend.rows_worth_keeping(curved)) is not None:
        X, curvature = X.take_rows(backend, rows), backend.take_rows(curvature, rows)

    matrix, means, has_intercept = preconditioner
    roots = xp.sqrt(curvature)[:, None]
    whitened = X.shifted(backend, has_intercept * means).matvec(matrix)
    whitened *= roots
    hessian = backend.gram(xp.concat([has_intercept * roots, whitened], axis=1))
    return hessian, total, left_out, xp.count_nonzero(curved)
