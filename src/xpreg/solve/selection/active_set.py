"""min ½ ‖A w − c‖² + a separable penalty, exactly, by an active-set method.

It is Lawson and Hanson's method for non-negative least squares, with the kinks of |w| as further
bounds. Slopes enter in blocks and leave by a projected search, so it takes few steps. Every step
lowers the cost, and each slope that is not free lies exactly on its kink. See "L1 and bounds" in
docs/numerics.md.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from xpreg.backends import Floats, Integers, Mask
from xpreg.data import EPSILON
from xpreg.errors import ConvergenceError
from xpreg.solve.selection import dual
from xpreg.solve.selection.faces import Step
from xpreg.solve.selection.separable import Segments, Separable

if TYPE_CHECKING:
    from xpreg.solve.selection.equations import Equations

#: So many slopes may enter at once, or as many as are free.
_LEAST_ENTERING = 64
#: In units of ε: the noise of a unit column's gradient over ‖r‖, and of the fitted values.
_GRADIENT_NOISE, _FITTED_NOISE = 8, 64
#: A slope this near a kink, beside `size_of_terms`, is tried on it.
NEAR = 1e-8
#: A gain this near zero, beside `size_of_terms`, may be a tie.
TIE = 1e-11
_MOST_POLISHES = 8


def size_of_terms(target_norm: float, norms: Floats, w: Floats) -> float:
    """Of those that make up the residual, and so set its rounding."""
    return target_norm + math.sqrt(np.sum((norms * w) ** 2))


class Search:
    def __init__(self, equations: Equations, penalty: Separable, w: Floats) -> None:
        self._equations, self._penalty, self.w = equations, penalty, w
        # Updated with each step, r stays orthogonal to the free columns however w is rounded.
        self._residual = equations.c - equations.A @ w
        self._live = equations.norms > 0
        self._norms = np.where(self._live, equations.norms, 1.0)
        #: Slopes off their kinks that are held still, to keep the free columns independent.
        self._held = np.zeros(len(w), bool)
        #: An estimate of how far the fitted values are from the best with these slopes free.
        self._error = math.inf
        self._polishes = 0

    def run(self) -> None:
        equations, penalty = self._equations, self._penalty
        may_use_dual = bool(penalty.ridge.all())
        for _ in range(1000 + 50 * len(self.w)):
            free = penalty.is_free(self.w) & self._live & ~self._held
            if may_use_dual and np.count_nonzero(free) > equations.n_rows:
                may_use_dual = False
                self._try(dual.with_ridge(equations.A, equations.c, penalty, self._residual))
            elif not self._advance(free):
                return
        raise ConvergenceError("The active set did not settle. Add a ridge penalty with alpha=.")

    @property
    def is_singular(self) -> bool:
        return bool(self._held.any())

    def _gradient(self) -> Floats:
        return self._penalty.ridge * self.w - self._residual @ self._equations.A

    def _size(self) -> float:
        return size_of_terms(self._equations.target_norm, self._equations.norms, self.w)

    def _fitted_noise(self) -> float:
        return _FITTED_NOISE * EPSILON * self._size()

    def _advance(self, free: Mask) -> bool:
        """One step, or False at the optimum."""
        gradient = self._gradient()
        rising, falling = self._penalty.gains(self.w, gradient)
        segments = self._penalty.segments(self.w, rising > falling)
        if self._error < math.inf or not free.any():
            entering = self._entering(free, np.maximum(rising, falling) / self._norms)
            if entering.any() and self._step(free, entering, gradient, segments, rising > falling):
                return True
            is_exact = self._error <= self._fitted_noise() / _FITTED_NOISE
            if is_exact or self._polishes >= _MOST_POLISHES or not free.any():
                return False
            self._polishes += 1
        return self._step(free, np.zeros_like(free), gradient, segments, free)

    def _entering(self, free: Mask, gains: Floats) -> Mask:
        """The slopes at kinks with the greatest gains, above what is left on the free ones."""
        residual_norm = math.sqrt(self._residual @ self._residual)
        noise = _GRADIENT_NOISE * EPSILON * residual_norm + 2 * gains[free].max(initial=0.0)
        entering: Mask = ~free & self._live & (gains > noise)
        n_free = int(np.count_nonzero(free))
        most = max(_LEAST_ENTERING, n_free)
        if not self._penalty.ridge.any():  # More columns than rows would be dependent.
            most = max(1, min(most, (self._equations.n_rows - n_free + 1) // 2))
        if np.count_nonzero(entering) > most:
            entering &= gains >= np.partition(gains[entering], -most)[-most]
        return entering

    def _step(
        self, free: Mask, entering: Mask, gradient: Floats, segments: Segments, rises: Mask
    ) -> bool:
        """False where the entering slopes would change nothing but rounding."""
        equations, ridge, w = self._equations, self._penalty.ridge, self.w
        gradient, is_new = gradient + segments.pull, entering.any()
        noise = (
            4
            * equations.rounding
            * (equations.target_norm + math.sqrt(self._residual @ self._residual))
        )
        while True:
            columns = np.flatnonzero(free | entering)
            face = equations.face(columns, ridge[columns])
            pull = segments.pull[columns] + ridge[columns] * w[columns]
            step = face.step(gradient[columns], self._residual, pull, noise)
            idle = columns[step.idle]
            entering[idle] = False
            # Some would move against their gain. At least one does not, but for rounding.
            against = entering[columns] & (np.where(rises[columns], 1, -1) * step.direction < 0)
            entering[columns[against]] = False
            if is_new and not entering.any():
                return False
            if not against.any():
                break
        length = math.sqrt(max(0.0, -float(gradient[columns] @ step.direction)))
        if is_new and not step.is_ray:
            norms = self._norms[entering]
            share = (norms / np.sqrt(norms**2 + ridge[entering])).min()
            if length <= share * self._fitted_noise():
                return False
        # Only the last face counts: a column that left may have been needed to span an idle one.
        self._held[idle[free[idle]]] = True
        self._held &= ~entering
        whole = self._move(columns, step, gradient[columns], segments.take(columns))
        self._error = face.contraction * length if whole else math.inf
        self._polishes *= whole and not is_new
        return True

    def _move(self, columns: Integers, step: Step, gradient: Floats, segments: Segments) -> bool:
        """Whether the whole step was taken."""
        A, ridge, start = self._equations.A, self._penalty.ridge[columns], self.w[columns]

        def fitted(change: Floats) -> Floats:
            if 4 * len(columns) < A.shape[1]:
                return A[:, columns] @ change
            whole = np.zeros(A.shape[1])
            whole[columns] = change
            return A @ whole

        def curvature(change: Floats) -> float:
            return float((moved := fitted(change)) @ moved + (ridge * change) @ change)

        end, change = start + step.direction, step.direction
        whole = not step.is_ray and bool(((segments.low <= end) & (end <= segments.high)).all())
        if not whole:
            end = _projected_search(start, step, gradient, segments, curvature)
            change = end - start
        self.w[columns], self._residual = end, self._residual - fitted(change)
        return whole

    def _try(self, w: Floats) -> None:
        residual, value = self._equations.c - self._equations.A @ w, self._penalty.value
        if residual @ residual / 2 + value(w) < self._residual @ self._residual / 2 + value(self.w):
            self.w, self._residual, self._error = w, residual, math.inf

    # At the optimum

    def _tolerance(self, tie: float = TIE) -> Floats:
        return tie * self._size() * self._equations.norms

    def faint(self) -> Mask:
        return self._penalty.is_faint(self.w, self._tolerance())

    def undecided(self) -> Mask:
        return self._penalty.is_undecided(self.w, self._gradient(), self._tolerance())

    def ties(self, tie: float) -> Segments | None:
        """The intervals that hold every optimum. None where this is plainly the only one."""
        ties = self._penalty.ties(self.w, self._gradient(), self._tolerance(tie))
        at_kinks = (ties.low < ties.high) & ~self._penalty.is_free(self.w)
        return ties if self.is_singular or at_kinks.any() else None

    def with_exact_kinks(self, most_change: float = math.inf) -> Floats:
        """A slope that only rounding keeps off a kink, as in an exact fit, is put on it."""
        equations, penalty, w = self._equations, self._penalty, self.w
        kinks = penalty.nearest_kinks(w)
        distances = abs(w - kinks) * self._norms
        for reach in (NEAR * self._size(), self._fitted_noise()):
            if not (near := (distances > 0) & (distances <= reach)).any():
                break
            lower, upper = (np.where(near, kinks, end) for end in (penalty.lower, penalty.upper))
            pinned = penalty._replace(lower=lower, upper=upper)
            (other := Search(equations, pinned, np.where(near, kinks, w))).run()
            moved, change = equations.A @ (other.w - w), other.w - w
            # Under a huge ridge penalty every slope is small, and none is rounding.
            shrunk = (penalty.ridge * change) @ (change * (1 + penalty.ridge / self._norms**2))
            is_rounding = math.sqrt(moved @ moved + shrunk) <= self._fitted_noise()
            if is_rounding and abs(penalty.scale * change).max() <= most_change:
                return other.w
        return w


def _projected_search(
    start: Floats,
    step: Step,
    gradient: Floats,
    segments: Segments,
    curvature: Callable[[Floats], float],
) -> Floats:
    """The step as far as the first kink or, where that is better, further with slopes clipped."""
    direction = step.direction
    ends = np.where(direction > 0, segments.high, segments.low)
    reach = np.where(direction == 0, math.inf, (ends - start) / direction)
    first = float(reach.min())
    best = np.where(reach <= first, ends, segments.clip(start + first * direction))
    if step.is_ray:
        return best
    # Along Newton's step the cost changes by (t − t²/2) · gradient · step.
    to_beat, length = (first - first**2 / 2) * (gradient @ direction), 1.0
    while length > max(first, 1e-3):
        end = segments.clip(start + length * direction)
        if gradient @ (end - start) + 0.5 * curvature(end - start) < to_beat:
            return end
        length /= 2
    return best
