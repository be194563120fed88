"""One target's cost over a whole source, in preconditioned coordinates."""

from __future__ import annotations

import functools
import math
from typing import NamedTuple

from xpreg.arguments import require_moderate
from xpreg.backends import Array, Backend
from xpreg.data import EPSILON
from xpreg.descent.baseline import Baseline
from xpreg.descent.kernels import Point, of_slopes, sums_kernel
from xpreg.descent.preconditioning import Preconditioning
from xpreg.descent.scale import robust_scale
from xpreg.design import Block

#: Its square is still a normal float.
_TINY = 1e-140
#: In units of the loss's smoothing.
_FAR_INTERCEPT = 1e3


class Evaluation(NamedTuple):
    """What one full pass gives. Only `cost` and `rss` are sums; the rest are per unit weight."""

    point: Point
    cost: float
    rss: float
    #: What descent minimises: the cost with the point's smoothing.
    value: float
    #: Of `value`: in [intercept, coef], and in the preconditioned coordinates.
    raw_gradient: Array
    gradient: Array
    #: That of the loss's derivative bounds the gradient.
    derivative_rms: float
    residual_rms: float
    #: For a loss that is linear on each side, at a stationary point.
    duality_gap: float

    @property
    def finite(self) -> bool:
        return math.isfinite(self.value + self.derivative_rms)


class Objective:
    """With `shifted`, large offsets are taken out of X and y, so that they cost no digits."""

    def __init__(self, shared: Preconditioning, target: int, *, shifted: bool) -> None:
        self.shared, self.target = shared, target
        self.source, self.backend, self.penalty = shared.source, shared.backend, shared.penalty
        self.loss = shared.loss.for_target(target)
        self.counts, self.total_weight = shared.moments.counts, shared.moments.total_weight
        moments, d = shared.moments, shared.n_features
        shifted = shifted and shared.fit_intercept
        self.shift = shared.shift if shifted else None
        # A custom loss may depend on more than the residual.
        self._shifts_target = shifted and self.loss.convex
        self.target_shift = float(moments.shift[d + target]) if self._shifts_target else 0.0
        self.target_size = float(shared.sizes[d + target])
        require_moderate("y", self.target_size)
        self.target_std = float(moments.std[d + target]) or self.target_size
        self.preconditioner = shared.preconditioner(self.shift)
        self._feature_sizes = self.backend.xp.hypot(moments.std[:d], self.preconditioner.means)

    def evaluate(self, point: Point) -> Evaluation:
        """One pass."""
        backend, weight, own = self.backend, self.total_weight, self.loss.own_smoothing
        smoothed = point.smoothing is not None and own is not None and point.smoothing != own
        sums = self.source.reduce(sums_kernel, point, loss=self.loss, smoothed=smoothed)
        penalty = float(self.penalty.value(backend, point.coef))
        raw_gradient = (sums.gradient + self.penalty_gradient(point)) / weight
        return Evaluation(
            point,
            cost=float(sums.loss) + penalty,
            rss=float(sums.residual_squares),
            value=(float(sums.smoothed_loss) + penalty) / weight,
            raw_gradient=raw_gradient,
            gradient=self.preconditioner.apply_transpose(backend, raw_gradient),
            derivative_rms=math.sqrt(float(sums.derivative_squares) / weight),
            residual_rms=math.sqrt(float(sums.residual_squares) / weight),
            duality_gap=float(sums.duality_gap) / weight,
        )

    def penalty_gradient(self, point: Point) -> Array:
        return of_slopes(self.backend, self.penalty.gradient(point.coef))

    def adopt_factor(self) -> bool:
        """Change to whitened coordinates, if a factor has been made meanwhile."""
        if due := self.shared.system is not None and not self.preconditioner.whitens:
            self.preconditioner = self.shared.preconditioner(self.shift)
        return due

    # Points

    def point(self, coef: Array, intercept: Array) -> Point:
        xp = self.backend.xp
        shifted = intercept - self.target_shift + self._at_shift(coef)
        parameters = xp.concat([xp.reshape(shifted, (1,)), coef])
        return Point(parameters, self.target, self.shift, self.target_shift)

    def coef_and_intercept(self, point: Point) -> tuple[Array, Array]:
        """The inverse of `point`."""
        intercept = (point.target_shift - self._at_shift(point.coef)) + point.parameters[0]
        if (constant := self.shared.own_constant) is None:
            return point.coef, intercept
        return point.coef + constant * intercept, 0 * intercept

    def _at_shift(self, coef: Array) -> Array | float:
        return 0.0 if self.shift is None else self.backend.xp.vecdot(self.shift, coef)

    def least_squares(self) -> Point:
        """The least-squares plane or, where there is no factor, the target's mean."""
        system, d = self.shared.system, self.shared.n_features
        if system is not None:
            intercepts = system.reduced.intercept(system.coef)
            return self.point(system.coef[:, self.target], intercepts[self.target])
        mean = self.shared.moments.means[d + self.target]
        return self.point(self.backend.zeros(d), self.preconditioner.has_intercept * mean)

    def moved(self, point: Point, step: Array) -> Point:
        change = self.preconditioner.apply(self.backend, step)
        return point._replace(parameters=point.parameters + change)

    def reshifted(self, point: Point) -> Point:
        """The same plane, with y measured from the plane's own height, if that is far from it.

        A shift among outliers would round away the other targets.
        """
        height = float(point.parameters[0])
        far = abs(height) > _FAR_INTERCEPT * point.smoothing_or(math.inf)
        if not (self._shifts_target and far):
            return point
        target_shift = point.target_shift + height
        intercept = point.parameters[:1] - (target_shift - point.target_shift)
        parameters = self.backend.xp.concat([intercept, point.coef])
        return point._replace(parameters=parameters, target_shift=target_shift)

    def within_row_space(self, point: Point) -> Point:
        """`point` without the part of its slopes that a singular design cannot see: H⁺ H coef."""
        system, xp = self.shared.system, self.backend.xp
        if system is None or system.basis is None:
            return point
        A, coef = system.reduced.A, point.coef[:, None]
        coef = system.apply_inverse(A.T @ (A @ coef) + self.penalty.gradient(point.coef)[:, None])[
            :, 0
        ]
        means = self.preconditioner.has_intercept * self.preconditioner.means
        intercept = point.parameters[:1] + xp.vecdot(means, point.coef - coef)
        return point._replace(parameters=xp.concat([intercept, coef]))

    # Scales, in the target's units

    def rounding(self, point: Point) -> float:
        """How far rounding moves a prediction: a few ε of its terms' typical magnitudes."""
        xp = self.backend.xp
        terms = xp.vecdot(xp.abs(point.coef), self._feature_sizes) + xp.abs(point.parameters[0])
        return 4 * EPSILON * float(terms) + _TINY

    def residual_scale(
        self, point: Point, guess: float, tolerance: float, quantile: float = 0.5
    ) -> float:
        """A robust standard deviation of the residuals."""
        floor = 256 * self.rounding(point)
        return float(robust_scale(self.source, point, guess, floor, tolerance, quantile))

    def least_target(self) -> float:
        """The least magnitude of a target that is not zero."""
        source = self.source.without_features()
        return float(source.reduce(_least_target_kernel, combine=min, target=self.target))

    @functools.cached_property
    def baseline(self) -> Baseline:
        return Baseline(self.source, self.loss, self.target, self.target_shift)


def _least_target_kernel(backend: Backend, block: Block, *, target: int) -> Array:
    xp = backend.xp
    sizes = xp.concat([xp.abs(block.y.column(backend, target)), backend.zeros(1)])
    return xp.min(xp.where(sizes > 0, sizes, xp.inf))
