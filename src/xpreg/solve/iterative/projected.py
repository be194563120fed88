"""L1 and bounds on more free slopes than a factor suits, by projected Newton steps.

As in Moré and Toraldo's method, a proximal gradient step moves many slopes on to their kinks or
off them, and conjugate gradients then descend on the face. It ends on the optimality conditions.
"""

from __future__ import annotations

import numpy as np

from xpreg.backends import Floats
from xpreg.solve.iterative.conjugate_gradients import conjugate_gradients
from xpreg.solve.iterative.products import Products
from xpreg.solve.selection import Separable
from xpreg.solve.selection.active_set import size_of_terms

#: The largest gain of a unit column, beside the target, at which it stops. Rounding is far less.
_OPTIMAL = 1e-13
#: While the face changes, conjugate gradients only cut the gradient by so much.
_ROUGH = 0.1


def minimise(products: Products, target: int, penalty: Separable, start: Floats) -> Floats:
    return _Descent(products, target, penalty, start).run()


class _Descent:
    def __init__(self, products: Products, target: int, penalty: Separable, start: Floats) -> None:
        self._products, self._penalty, self._targets = products, penalty, np.array([target])
        self._live = products.norms > 0
        self._diagonal = np.where(self._live, products.norms**2 + penalty.ridge, 1.0)
        self._w = np.where(self._live, penalty.clip(start), penalty.rest)
        self._gradient = self._exact_gradient()
        #: The proximal step's length, and what is added to H, each in units of H's diagonal.
        self._length, self._damping = 1.0, 1e-3

    def _exact_gradient(self) -> Floats:
        gradient = self._products.gradient(self._w[:, None], self._targets)[0][:, 0]
        return self._live * (gradient + self._penalty.ridge * self._w)

    def _times_hessian(self, vector: Floats) -> Floats:
        product = self._products.times_hessian(vector[:, None])[:, 0]
        return self._live * (product + self._penalty.ridge * vector)

    def _is_optimal(self) -> bool:
        norms = self._products.norms
        size = size_of_terms(self._products.target_norms[self._targets[0]], norms, self._w)
        gains = np.maximum(*self._penalty.gains(self._w, self._gradient))
        return bool((gains <= _OPTIMAL * size * norms)[self._live].all())

    def run(self) -> Floats:
        """The budget of passes ends a run that would not."""
        forcing = _ROUGH
        while True:
            if self._is_optimal():
                self._gradient = self._exact_gradient()
                if self._is_optimal():
                    return self._w
            before = self._penalty.is_free(self._w)
            self._proximal_step()
            self._newton_step(forcing)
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

    def _newton_step(self, forcing: float) -> None:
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
