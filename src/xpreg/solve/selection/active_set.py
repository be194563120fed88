"""min ½ ‖A w − c‖² + a separable penalty, exactly, by an active-set method.

It is Lawson and Hanson's method for non-negative least squares, with the kinks of |w| as further
bounds. Slopes enter in blocks and leave by a projected search, so it takes few steps. Every step
lowers the cost, and each slope that is not free lies exactly on its kink. See "L1 and bounds" in
docs/numerics.md.
"""

from __future__ import annotations

import copy
import functools
import math
from collections.abc import Callable

import numpy as np

from xpreg.backends import Floats, Integers, Mask
from xpreg.data import EPSILON
from xpreg.errors import ConvergenceError, InputError
from xpreg.solve.selection import dual
from xpreg.solve.selection.faces import Cholesky, Face, Overfull, PivotedQR, Step, Woodbury
from xpreg.solve.selection.separable import Segments, Separable

#: So many slopes may enter at once, or as many as are free.
_LEAST_ENTERING = 64
#: In units of ε: the noise of a unit column's gradient over ‖r‖, and of the fitted values.
_GRADIENT_NOISE, _FITTED_NOISE = 8, 64
#: A slope this near a kink, beside `size_of_terms`, is tried on it.
_NEAR = 1e-8
#: A gain this near zero, beside `size_of_terms`, may be a tie.
TIE = 1e-11
#: Beside the largest of tied slopes: the most that one moves to reach a kink, and their error.
_TIED_NEAR, _MOST_TIED_ERROR = 1e-10, 1e-6
_MOST_POLISHES = 8


def size_of_terms(target_norm: float, norms: Floats, w: Floats) -> float:
    """Of those that make up the residual, and so set its rounding."""
    return target_norm + math.sqrt(np.sum((norms * w) ** 2))


class Equations:
    """A's columns are known to a relative `rounding`. It keeps what one solve can give the next."""

    knows_uniqueness = True

    def __init__(self, A: Floats, c: Floats, rounding: float) -> None:
        A = np.asfortranarray(A)  # Steps take columns.
        self.A, self.c, self.rounding = A, c, rounding
        self.norms: Floats = np.sqrt(np.einsum("ij,ij->j", A, A))
        self.target_norm = math.sqrt(c @ c)
        self.n_rows = len(A)
        self._gram = functools.cache(lambda: A.T @ A)
        self._last: tuple[Integers, Floats, Face] | None = None

    def for_target(self, c: Floats) -> Equations:
        """It shares A's Gram matrix."""
        other = copy.copy(self)
        other.c, other.target_norm = c, math.sqrt(c @ c)
        return other

    def face(self, columns: Integers, ridge: Floats) -> Face:
        last = self._last
        if last is None or not (np.array_equal(last[0], columns) and (last[1] == ridge).all()):
            last = self._last = columns, ridge, self._factor(columns, ridge)
        return last[2]

    def _factor(self, columns: Integers, ridge: Floats) -> Face:
        if len(columns) == self.n_rows + 1 and not ridge.any() and self._last is not None:
            # Near an exact fit, each slope that enters must push out another.
            others, of_others, cholesky = self._last
            new = np.flatnonzero(~np.isin(columns, others, kind="table"))
            spans = len(others) == self.n_rows and not of_others.any()
            if spans and len(new) == 1 and isinstance(cholesky, Cholesky):
                return Overfull(cholesky, self.A[:, columns], int(new[0]))
        face: Face | None = None
        if len(columns) > self.n_rows and ridge.all():
            face = Woodbury.of(self.A[:, columns], ridge)
        elif len(columns) <= self.n_rows:
            if self.A.shape[1] > 4 * self.n_rows:
                hessian = (B := self.A[:, columns]).T @ B
            else:
                hessian = self._gram().take(columns, axis=0).take(columns, axis=1)
            hessian.flat[:: len(columns) + 1] += ridge
            face = Cholesky.of(hessian)
        return face or PivotedQR(self.A[:, columns], ridge, self.rounding)

    # As a `Quadratic`

    def gradient(self, w: Floats) -> Floats:
        support = np.flatnonzero(w)
        fitted = self.A[:, support] @ w[support] if 8 * len(support) < len(w) else self.A @ w
        return (fitted - self.c) @ self.A

    def minimise_over(
        self, columns: Integers, penalty: Separable, start: Floats, *, is_last: bool
    ) -> Floats:
        own = self
        if len(columns) < len(self.norms):
            own = Equations(self.A[:, columns], self.c, self.rounding)
        search = _Search(own, penalty, np.where(own.norms > 0, penalty.clip(start), penalty.rest))
        search.run()
        wanted = (is_last or search.is_singular) and not penalty.ridge.any()
        ties, self.knows_uniqueness = search.ties() if wanted else None, True
        found = ties and dual.least_norm(own.A, own.rounding, ties, penalty.scale, search.w)
        if not found:
            return search.with_exact_kinks()
        least, error = found
        largest = float(abs(penalty.scale * least).max())
        (search := _Search(own, penalty, least.copy())).run()
        # Under the least norm, a column in small units has a small slope that is no rounding.
        w = search.with_exact_kinks(most_change=_TIED_NEAR * largest)
        # Where the penalty has fallen, the tie was only near, and w has left it for the optimum.
        if penalty.value(w) >= (1 - TIE) * penalty.value(least):
            error = max(error, float(abs(penalty.scale * (w - least)).max()))
        # Slopes that explain nothing are rounding in any case.
        explains = abs(own.norms * w).max() > _NEAR * own.target_norm
        self.knows_uniqueness = not explains or error <= _MOST_TIED_ERROR * largest
        if is_last and not self.knows_uniqueness:
            raise InputError(
                "Many slopes fit equally well, and their columns differ so much in size that "
                "rounding would decide among them. Rescale the columns, or add a ridge penalty."
            )
        return w


class _Search:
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
        free, held = free.copy(), self._held.copy()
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
            held[idle[free[idle]]] = True
            free[idle] = entering[idle] = False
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
        self._held = held & ~entering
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

    def ties(self) -> Segments | None:
        """The intervals that hold every optimum. None where this is plainly the only one."""
        tolerance = TIE * self._size() * self._equations.norms
        ties = self._penalty.ties(self.w, self._gradient(), tolerance)
        at_kinks = (ties.low < ties.high) & ~self._penalty.is_free(self.w)
        return ties if self.is_singular or at_kinks.any() else None

    def with_exact_kinks(self, most_change: float = math.inf) -> Floats:
        """A slope that only rounding keeps off a kink, as in an exact fit, is put on it."""
        equations, penalty, w = self._equations, self._penalty, self.w
        kinks = penalty.nearest_kinks(w)
        distances = abs(w - kinks) * self._norms
        for reach in (_NEAR * self._size(), self._fitted_noise()):
            if not (near := (distances > 0) & (distances <= reach)).any():
                break
            lower, upper = (np.where(near, kinks, end) for end in (penalty.lower, penalty.upper))
            pinned = penalty._replace(lower=lower, upper=upper)
            (other := _Search(equations, pinned, np.where(near, kinks, w))).run()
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
