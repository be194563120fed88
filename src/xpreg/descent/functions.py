"""The cost, its gradient and the likelihood at any coefficients, from the solvers' own kernels."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, TypeVar

from xpreg import backends
from xpreg.arguments import require_number
from xpreg.backends import HOST, Array, Backend, UserArray
from xpreg.data import Reading, names, open_source
from xpreg.data.schema import ROUNDOFF, wider
from xpreg.descent.kernels import Point, gradient_kernel, loss_kernel, of_slopes
from xpreg.descent.ridge import Ridge
from xpreg.descent.scale import HUBER_THRESHOLD, robust_scale
from xpreg.design import Block
from xpreg.errors import InputError
from xpreg.losses import Loss, Squared
from xpreg.solve import Penalty, Problem

T = TypeVar("T")

_SQUARED = Squared()


def cost(
    coef: Any,
    intercept: Any,
    X: Any,
    y: Any,
    *,
    sample_weight: Any = None,
    alpha: float = 0.0,
    loss: Loss = _SQUARED,
) -> UserArray:
    """J = Σ weightᵢ · loss(coef · xᵢ + intercept, yᵢ) + ½ alpha ‖coef‖², summed over targets."""
    problem = Problem(True, Penalty(require_number("alpha", alpha)), loss)
    return _evaluate(_cost, problem, X, y, sample_weight, coef, intercept)


def gradient(
    coef: Any,
    intercept: Any,
    X: Any,
    y: Any,
    *,
    sample_weight: Any = None,
    alpha: float = 0.0,
    loss: Loss = _SQUARED,
) -> tuple[UserArray, UserArray]:
    """(dJ/dcoef, dJ/dintercept) for the J of `cost`, derived by hand."""
    problem = Problem(True, Penalty(require_number("alpha", alpha)), loss)
    return _evaluate(_gradient, problem, X, y, sample_weight, coef, intercept)


def log_likelihood(
    coef: Any, intercept: Any, noise_variance: Any, X: Any, y: Any, *, sample_weight: Any = None
) -> UserArray:
    """log L = −(n/2) log(2πσ²) − J/σ² + ½ Σ log weightᵢ, summed over targets."""
    parameters = coef, intercept, noise_variance
    return _evaluate(_log_likelihood, Problem(), X, y, sample_weight, *parameters)


def _evaluate(function: Callable[..., T], problem: Problem, *arguments: Any) -> T:
    """`function` of the `_Arguments`, and of any further ones."""
    home = backends.common(*arguments)

    def on_arrays(X: Any, y: Any, weights: Any, coef: Any, intercept: Any, *more: Any) -> T:
        at = _Arguments(home, problem, X, y, weights, coef, intercept)
        with at.backend.scope():
            return function(at, *more)

    return home.partitioned(on_arrays, *arguments)


def _cost(at: _Arguments) -> UserArray:
    return at.result(at.algebra.xp.sum(at.costs()))


def _gradient(at: _Arguments) -> tuple[UserArray, UserArray]:
    rows = at.gradients()
    rows = rows[0, :] if at.source.schema.single_target else rows
    return at.result(rows[..., 1:]), at.result(rows[..., 0])


def _log_likelihood(at: _Arguments, noise_variance: Any) -> UserArray:
    variances = names.vector_by_name(
        "noise_variance", noise_variance, at.source.schema.target_names
    )
    xp, variance = at.algebra.xp, at.parameter(variances)
    shaped = tuple(variance.shape) in ((), (at.source.schema.n_targets,))
    if not shaped or not (at.backend.traced or xp.all(variance > 0)):
        raise InputError("noise_variance must be positive: one number, or one for each target.")
    n_obs, log_weight = at.source.reduce(_observation_kernel)
    each = 0.5 * (log_weight - n_obs * xp.log(2 * math.pi * variance)) - at.costs() / variance
    return at.result(xp.sum(each))


def _observation_kernel(backend: Backend, block: Block) -> tuple[Array, Array]:
    xp = backend.xp
    weights = block.weights_like(backend, block.y.column(backend, 0))
    return xp.sum(backend.cast(weights > 0)), xp.sum(xp.log(xp.where(weights > 0, weights, 1.0)))


def _n_slopes(coef: Any) -> int:
    shape = tuple(getattr(coef, "shape", None) or names.numbers(coef).shape)
    return int(shape[-1]) if shape else 0


class _Arguments:
    def __init__(
        self,
        home: Backend,
        problem: Problem,
        X: Any,
        y: Any,
        weights: Any,
        coef: Any,
        intercept: Any,
    ) -> None:
        reading = Reading(None if home is HOST else home, differentiable=True, in_library=True)
        source = open_source(X, y, weights, reading=reading).for_model(intercept=True)
        if source.schema.has_levels and _n_slopes(coef) == source.schema.n_features + 1:
            # A fit without an intercept has a coefficient for the reference level too.
            source = source.for_model(intercept=False)
        features, targets = source.schema.feature_names, source.schema.target_names
        coef = names.coefficients_by_name("coef", coef, features, targets)
        intercept = names.vector_by_name("intercept", intercept, targets)
        self.source = source
        self.backend, self.algebra = source.backend, source.algebra
        self._loss, self._penalty = problem.loss, Ridge(float(problem.penalty.alpha))
        if not self.backend.traced:
            source.count().require_observations()
        problem.loss.check_targets(source.schema.n_targets)
        self._dtype, owner = source.schema.dtype, backends.of(coef)
        if owner is not None and owner.dtype_name(coef) in ROUNDOFF:
            self._dtype = wider(self._dtype, owner.dtype_name(coef))
        with self.backend.scope():
            self._points = self._split(self.parameter(coef), self.parameter(intercept))

    def parameter(self, value: Any) -> Array:
        if value is None:
            raise InputError("A parameter is None. For no intercept, pass 0.")
        value = names.numbers(value) if backends.of(value) is None else value
        return self.algebra.cast(backends.move(value, self.algebra))

    def _split(self, coef: Array, intercept: Array) -> list[Point]:
        xp, schema = self.algebra.xp, self.source.schema
        count, d = schema.n_targets, schema.n_features
        shapes = {(count, d)} | ({(d,)} if count == 1 else set())
        if tuple(coef.shape) not in shapes or tuple(intercept.shape) not in ((), (count,)):
            raise InputError(
                f"coef and intercept have shapes {tuple(coef.shape)} and {tuple(intercept.shape)}, "
                f"which do not suit {d} columns and {count} target(s)."
            )
        intercepts = xp.broadcast_to(intercept, (count,))[:, None]
        rows = xp.concat([intercepts, xp.reshape(coef, (count, d))], axis=1)
        return [self._with_smoothing(Point(rows[j, :], j)) for j in range(count)]

    def _with_smoothing(self, point: Point) -> Point:
        """Huber's default threshold follows these residuals, and is a constant to a derivative."""
        if self._loss.for_target(point.target).own_smoothing is not None:
            return point
        xp, frozen = self.algebra.xp, self.algebra.stop_gradient
        mean_square = 2 * self.source.reduce(loss_kernel, point, loss=_SQUARED)
        guess = frozen(xp.sqrt(mean_square / self.source.reduce(_observation_kernel)[0]))
        floor = 1e-15 * guess + xp.finfo(guess.dtype).smallest_normal ** 0.5
        scale = robust_scale(
            self.source, point._replace(parameters=frozen(point.parameters)), guess, floor, 1e-9
        )
        return point._replace(smoothing=frozen(HUBER_THRESHOLD * scale))

    def _sum(self, kernel: Callable[..., Array], point: Point) -> Array:
        return self.source.reduce(kernel, point, loss=self._loss.for_target(point.target))

    def costs(self) -> Array:
        """One for each target."""
        return self.algebra.xp.stack(
            [
                self._sum(loss_kernel, point) + self._penalty.value(self.algebra, point.coef)
                for point in self._points
            ]
        )

    def gradients(self) -> Array:
        """A row over [intercept, coef] for each target."""
        return self.algebra.xp.stack(
            [
                self._sum(gradient_kernel, point)
                + of_slopes(self.algebra, self._penalty.gradient(point.coef))
                for point in self._points
            ]
        )

    def result(self, value: Array) -> UserArray:
        xp = self.algebra.xp
        if not self.backend.traced and not xp.all(xp.isfinite(value)):
            self.source.check_values()
        dtype = self.backend.dtype(wider(self._dtype, "float32"))
        if self.backend.traced and self.backend.wide != xp.float64:
            dtype = self.backend.wide
        return self.backend.cast(backends.move(value, self.backend), dtype)
