"""L1 and bounds on more free slopes than a factor suits, by projected Newton steps.

As in Moré and Toraldo's method, a proximal gradient step moves many slopes on to their kinks or
off them, and conjugate gradients then descend on the face. It ends on the optimality conditions.
"""

from __future__ import annotations

import functools
from collections.abc import Callable

import numpy as np

from xpreg.backends import Floats
from xpreg.errors import ConvergenceError
from xpreg.solve.iterative.conjugate_gradients import conjugate_gradients
from xpreg.solve.iterative.products import Budget, Products
from xpreg.solve.iterative.ridge import dependent_columns
from xpreg.solve.selection import Separable
from xpreg.solve.selection.active_set import TIE, size_of_terms

#: The largest gain of a unit column, beside the target, at which it stops. Rounding is far less.
_OPTIMAL = 1e-13
#: While the face changes, conjugate gradients only cut the gradient by so much.
_ROUGH = 0.1
#: Newton steps go on over so many shrinking faces before any slope is let off its kink.
_MOST_FACES = 4
#: The weight of the norm beside a typical column's square, and the passes for finding the least.
_SLACK, _TIE_PASSES = 1e-3, 20_000


def minimise(
    products: Products, target: int, penalty: Separable, start: Floats, most_gain: float = _OPTIMAL
) -> Floats:
    gradient = functools.partial(products.target_gradient, target)
    descent = _Descent(products, gradient, products.target_norms[target], penalty, start)
    return descent.run(most_gain)


def least_norm(products: Products, target: int, penalty: Separable, w: Floats) -> Floats:
    """Of the optima that tie with w, by the method of multipliers on the columns that can trade."""
    gradient = products.target_gradient(target, w)
    size = size_of_terms(products.target_norms[target], products.norms, w)
    tolerance, budget = TIE * size * products.norms, Budget(_TIE_PASSES)
    faint = np.flatnonzero(
        penalty.is_faint(w, tolerance) & penalty.is_undecided(w, gradient, tolerance)
    )
    if len(faint) > 1 and dependent_columns(products.over(faint, budget)).any():
        raise ConvergenceError(
            "The penalty is so small beside some dependent columns that without a factor rounding "
            "would decide their slopes. Rescale or drop them, or use a larger penalty."
        )
    ties = penalty.ties(w, gradient, tolerance)
    columns, least = np.flatnonzero(ties.low < ties.high), w.copy()
    if penalty.ridge.any() or len(columns) < 2:
        return w
    columns = columns[dependent_columns(products.over(columns, budget))]
    if len(columns) < 2:
        return w
    own, scale = products.over(columns, budget), penalty.scale[columns]
    ridge = _SLACK * np.median(own.norms / scale) ** 2 * scale**2
    norm = Separable(ridge, 0 * ridge, ties.low[columns], ties.high[columns], scale)
    # min ½ ‖X (v − aim)‖² + norm(v), with `aim` moved until X v = X w.
    aim = w[columns]
    while True:
        pull = functools.partial(_times_hessian, own, aim)
        least[columns] = _Descent(own, pull, size, norm, least[columns]).run(_OPTIMAL)
        defect = (w - least)[columns]
        if own.gradient(defect[:, None], None)[1][0] <= (TIE * size) ** 2:
            break
        aim = aim + defect
    # The multipliers bring a slope to its kink only in the limit.
    kinks = penalty.nearest_kinks(least)
    least = np.where(abs(least - kinks) * products.norms <= 100 * TIE * size, kinks, least)
    lower, upper = (np.where(least == kinks, kinks, end) for end in (penalty.lower, penalty.upper))
    least = minimise(products, target, penalty._replace(lower=lower, upper=upper), least)
    return minimise(products, target, penalty, least, TIE)


def _times_hessian(products: Products, origin: Floats | float, w: Floats) -> Floats:
    return products.times_hessian((w - origin)[:, None])[:, 0]


class _Descent:
    def __init__(
        self,
        products: Products,
        gradient: Callable[[Floats], Floats],
        target_norm: float,
        penalty: Separable,
        start: Floats,
    ) -> None:
        """`gradient` is that of the squared error."""
        self._products, self._penalty = products, penalty
        self._of_squares, self._target_norm = gradient, target_norm
        self._live = products.norms > 0
        self._diagonal = np.where(self._live, products.norms**2 + penalty.ridge, 1.0)
        self._w = np.where(self._live, penalty.clip(start), penalty.rest)
        self._gradient = self._exact_gradient()
        #: The proximal step's length, and what is added to H, each in units of H's diagonal.
        self._length, self._damping = 1.0, 1e-3

    def _exact_gradient(self) -> Floats:
        return self._live * (self._of_squares(self._w) + self._penalty.ridge * self._w)

    def _times_hessian(self, vector: Floats) -> Floats:
        product = _times_hessian(self._products, 0.0, vector)
        return self._live * (product + self._penalty.ridge * vector)

    def _is_optimal(self, most_gain: float) -> bool:
        norms = self._products.norms
        size = size_of_terms(self._target_norm, norms, self._w)
        gains = np.maximum(*self._penalty.gains(self._w, self._gradient))
        return bool((gains <= most_gain * size * norms)[self._live].all())

    def run(self, most_gain: float) -> Floats:
        """The budget of passes ends a run that would not."""
        forcing = _ROUGH
        while True:
            if self._is_optimal(most_gain):
                self._gradient = self._exact_gradient()
                if self._is_optimal(most_gain):
                    return self._w
            before = self._penalty.is_free(self._w)
            self._proximal_step()
            for _ in range(_MOST_FACES):
                if not self._newton_step(forcing):
                    break
            settled = (self._penalty.is_free(self._w) == before).all()
            forcing = max(forcing**2, 1e-6) if settled else _ROUGH

    def _take(self, end: Floats, most_change: float) -> bool:
        """Move there, if the cost changes by no more than `most_change`."""
        w, l1, step = self._w, self._penalty.l1, end - self._w
        product = self._times_hessian(step)
        # Term by term, as the gradient and the L1 term cancel near the optimum.
        of_l1 = np.where(w * end > 0, np.sign(w) * step, abs(end) - abs(w))
        if np.sum((self._gradient + 0.5 * product) * step + l1 * of_l1) > most_change:
            return False
        self._w, self._gradient = end, self._gradient + product
        return True

    def _proximal_step(self) -> None:
        self._length = min(1.0, 2 * self._length)
        while True:
            curvature = self._diagonal / self._length
            model = self._penalty._replace(ridge=curvature)
            end = np.where(
                self._live, model.best_against(curvature * self._w - self._gradient), self._w
            )
            if self._take(end, -1e-4 * np.sum(curvature * (end - self._w) ** 2)):
                return
            if self._length < 1 / len(end):  # Any such step descends, but for rounding.
                return
            self._length /= 2

    def _newton_step(self, forcing: float) -> bool:
        """Whether it put a slope on a kink."""
        w, damping = self._w, self._damping * self._diagonal
        free = self._penalty.is_free(w) & self._live
        segments = self._penalty.segments(w, w > 0)
        downhill, inverse = -(self._gradient + segments.pull) * free, free / self._diagonal
        enough = forcing * np.sqrt(np.sum(inverse * downhill**2))
        direction = conjugate_gradients(
            lambda v: (self._times_hessian(v[:, 0]) + damping * v[:, 0])[:, None],
            downhill[:, None],
            inverse[:, None],
            lambda step, residual, norm: norm <= enough,
        ).solution[:, 0]
        for length in 0.5 ** np.arange(8):
            end = segments.clip(w + length * direction)
            if self._take(end, min(0.0, -1e-4 * np.sum(downhill * (end - w)))):
                break
        # Along a direction that H lacks, only the damping limits a step.
        self._damping = np.clip(self._damping * (0.2 if length == 1 else 1 / length), 1e-12, 1.0)
        return bool((free & ~self._penalty.is_free(self._w)).any())
