"""Descent with nothing to tune."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

from xpreg.backends import Array
from xpreg.descent import stopping
from xpreg.descent.continuation import Continuation
from xpreg.descent.driver import Descent
from xpreg.descent.kernels import Point
from xpreg.descent.line_search import line_search
from xpreg.descent.objective import Objective
from xpreg.descent.outcome import Iterate
from xpreg.descent.quasi_newton import InverseHessian
from xpreg.descent.svrg import Sweeps
from xpreg.errors import InputError
from xpreg.linalg import norm

#: Derivatives that fade this far, with no exact fit, are those of a minimum at infinity.
_FADED = 1e-100
#: In units of a prediction's rounding, a Newton step that is too short to matter.
_SHORT_STEP = 1e9
_OVERSHOOT = 1e3
#: The smoothing shrinks by this much between two projections on the row space.
_SHRINK_PER_PROJECTION = 1e-3
#: After this many steps in a row that got nowhere, no further one will.
_MOST_STALLS = 2


@dataclass(frozen=True)
class GradientDescent(Descent):
    """Preconditioned descent that finds its own scaling and steps.

    Each epoch takes an L-BFGS or Newton step from all rows or, given a `batch_size`, a sweep of
    variance-reduced mini-batches (SVRG). It stops when the fitted values are within `tol` of the
    optimum's, relative to the target's spread. Unless `max_epochs` is set, failing to get there
    raises `ConvergenceError`.
    """

    batch_size: int | None = None
    max_epochs: int | None = None
    seed: int = 0

    shifts_data: ClassVar[bool] = True

    def epochs(self, objective: Objective, start: Point) -> Iterator[Iterate]:
        search = _Search(self, objective, objective.within_row_space(start))
        while True:
            yield search.epoch()


class _Search:
    """Each epoch proposes a step, from all rows or from a sweep, and a line search checks it."""

    def __init__(self, solver: GradientDescent, objective: Objective, start: Point) -> None:
        self._objective, self._tolerance = objective, solver.tol
        self._continuation = None
        if objective.loss.bends:
            self._continuation = Continuation.start(objective, start, solver.tol)
            self._tolerance = self._continuation.tolerance
        self._here = objective.evaluate(self._smoothed(start))
        if not objective.loss.convex and solver.warm_start is None:
            self._try_least_squares()
        if not self._here.finite:
            raise InputError(
                "The loss or its derivative is not finite where descent starts. Check its "
                "formula at a prediction of zero, rescale y, or pass a warm_start."
            )
        self._first_derivative_rms = self._here.derivative_rms
        self._inverse_hessian = InverseHessian(objective, self._here)
        self._sweeps = None
        if solver.batch_size is not None:
            self._sweeps = Sweeps(objective, solver.batch_size, solver.seed)
        self._epochs = self._stalls = 0
        self._minimum_at_infinity = False
        self._smoothing_when_projected = self._here.point.smoothing_or(0.0)

    def epoch(self) -> Iterate:
        if self._has_converged():
            return Iterate(self._here, converged=True)
        self._epochs += 1
        self._whiten_if_due()
        if not self._step_from_mini_batches():
            self._step_from_all_rows()

        stuck = self._stalls >= _MOST_STALLS and self._is_last_stage
        converged = self._has_converged()
        if stuck and not converged:
            first = self._first_derivative_rms
            converged = stopping.is_within_rounding(self._objective, self._here, first)
        if self._minimum_at_infinity or self._has_faded():
            return Iterate(self._here, converged=False, stuck=True)
        stuck = stuck and not converged and not self._restart_continuation()
        if stuck and stopping.is_blurred_by_heavy_rows(self._objective, self._here):
            return Iterate(self._here, converged=True)
        return Iterate(self._here, converged, stuck)

    # Steps

    def _step_from_all_rows(self) -> None:
        inverse_hessian, continuation = self._inverse_hessian, self._continuation
        if inverse_hessian.due or (self._stalls and inverse_hessian.measurable):
            inverse_hessian.measure(self._here)
        direction = inverse_hessian.direction(self._here.gradient)
        if continuation and self._stage_is_over(direction):
            self._shed_rounding()
            continuation.advance(self._here)
            self._stalls = 0
            if continuation.smoothing != self._here.point.smoothing:
                self._here = self._objective.evaluate(self._smoothed(self._here.point))
                direction = inverse_hessian.direction(self._here.gradient)
        if self._move(direction):
            self._stalls = 0
        else:
            self._stalls += 1
            inverse_hessian.forget()

    def _step_from_mini_batches(self) -> bool:
        if self._sweeps is None or not self._sweeps.active:
            return False
        before = self._here
        direction = self._inverse_hessian.direction(before.gradient)
        length = norm(self._objective.backend, direction)
        if not length > 0 or self._stage_is_over(direction):
            return False
        moved = self._move(self._sweeps.propose(before, length))
        self._sweeps.record(before, self._here)
        return moved

    def _move(self, direction: Array) -> bool:
        """Whether the step went further than rounding."""
        objective, before = self._objective, self._here
        if (found := line_search(objective, before, direction)) is None:
            return False
        step, self._here = found
        self._inverse_hessian.update(step, self._here.gradient - before.gradient)
        return norm(objective.backend, step) > objective.rounding(before.point)

    def _restart_at(self, point: Point) -> None:
        self._here = self._objective.evaluate(point)
        self._inverse_hessian, self._stalls = InverseHessian(self._objective, self._here), 0

    def _whiten_if_due(self) -> None:
        """Whiten wide data after all, once the epochs have cost as much as that would."""
        objective, shared = self._objective, self._objective.shared
        if (self._epochs > shared.passes_per_factor or self._stalls) and shared.can_whiten:
            shared.whiten()
        if objective.adopt_factor():
            self._restart_at(objective.within_row_space(self._here.point))

    # Stages of a loss that bends

    def _smoothed(self, point: Point) -> Point:
        smoothing = None if self._continuation is None else self._continuation.smoothing
        return point._replace(smoothing=smoothing)

    @property
    def _is_last_stage(self) -> bool:
        return self._continuation is None or self._continuation.final

    def _stage_is_over(self, direction: Array) -> bool:
        if self._continuation is None or self._continuation.final:
            return False
        near = norm(self._objective.backend, direction) <= self._continuation.stage_tolerance
        return near or self._stalls >= _MOST_STALLS

    def _restart_continuation(self) -> bool:
        if self._continuation is None or (again := self._continuation.restarted()) is None:
            return False
        self._continuation = again
        self._restart_at(self._smoothed(self._here.point))
        return True

    def _shed_rounding(self) -> None:
        """Smooth stages leave rounding of their own size in the shift, and in any null space."""
        objective, point = self._objective, self._here.point
        smoothing = point.smoothing_or(0.0)
        if smoothing < _SHRINK_PER_PROJECTION * self._smoothing_when_projected:
            point, self._smoothing_when_projected = objective.within_row_space(point), smoothing
        if (point := objective.reshifted(point)) is not self._here.point:
            self._here = objective.evaluate(point)

    # The end, and what a custom loss may do to hide it

    def _has_converged(self) -> bool:
        objective, final = self._objective, self._is_last_stage
        if not stopping.is_optimum(objective, self._here, self._tolerance, final=final):
            return False
        return (
            objective.loss.convex or not self._inverse_hessian.measurable or self._newton_agrees()
        )

    def _try_least_squares(self) -> None:
        """A bounded loss may be flat at zero, with nothing there to show the way."""
        here, there = self._here, self._objective.evaluate(self._objective.least_squares())
        if there.finite and not (here.finite and here.cost <= there.cost):
            self._here = there

    def _newton_agrees(self) -> bool:
        """A custom loss may curve far less in one direction, and hide a long way there."""
        objective, here = self._objective, self._here
        self._inverse_hessian.measure(here)
        step = self._inverse_hessian.direction(here.gradient)
        if norm(objective.backend, step) <= _SHORT_STEP * objective.rounding(here.point):
            return True
        # Far beyond a minimum, the cost would have risen by _OVERSHOOT² / 2 times the decrement.
        newton_decrement = -float(objective.backend.xp.vecdot(step, here.gradient))
        beyond = objective.evaluate(objective.moved(here.point, _OVERSHOOT * step))
        rise = beyond.value - here.value + 1e-14 * abs(here.value)
        self._minimum_at_infinity = rise < _OVERSHOOT * newton_decrement
        return False

    def _has_faded(self) -> bool:
        here, objective = self._here, self._objective
        faded = 0 < here.derivative_rms < _FADED * self._first_derivative_rms
        if objective.loss.convex or not faded:
            return False
        return here.residual_rms > stopping.NEAR_ROUNDING * objective.rounding(here.point)
