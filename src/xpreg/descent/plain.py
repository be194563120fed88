"""The textbook rule, exactly, on the raw data."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from xpreg.arguments import require_count, require_number
from xpreg.backends import Array, Backend, Floats, Integers, Operand
from xpreg.backends.compiled import Kernels
from xpreg.data import Rows
from xpreg.descent.divergence import DivergenceCheck
from xpreg.descent.driver import Descent
from xpreg.descent.kernels import Point, gradient_kernel, of_slopes
from xpreg.descent.objective import Evaluation, Objective
from xpreg.descent.outcome import Iterate
from xpreg.descent.scale import HUBER_THRESHOLD
from xpreg.descent.stopping import is_optimum
from xpreg.descent.sweep import CompiledSteps, compiled_sweep, for_batches, most_rows, sweep
from xpreg.design import Block
from xpreg.errors import InputError
from xpreg.losses import Loss, Quantile

_SAMPLINGS = ("sequential", "shuffle", "random")


class _Fixed(NamedTuple):
    point: Point
    #: The penalty's curvature, shared among the rows.
    alpha: Operand
    #: Ones, with a zero for the intercept where none is fitted.
    free: Array


class _State(NamedTuple):
    parameters: Array
    steps_taken: int
    parts_swept: int


@dataclass(frozen=True)
class _Rule:
    loss: Loss

    def gradient(self, backend: Backend, block: Block, theta: Array, fixed: _Fixed) -> Array:
        point = fixed.point._replace(parameters=theta)
        return gradient_kernel(backend, block, point, loss=self.loss)

    def step(
        self, backend: Backend, theta: Array, mean: Array, rate: Array | float, fixed: _Fixed
    ) -> Array:
        return theta - rate * fixed.free * (mean + of_slopes(backend, fixed.alpha * theta[1:]))

    def compiled(self, kernels: Kernels, fixed: _Fixed) -> CompiledSteps:
        """The same steps, for a built-in loss."""
        loss, point = self.loss, fixed.point
        threshold = point.smoothing_or(loss.own_smoothing or 0.0)
        return functools.partial(
            kernels.sweep,
            target=point.target,
            loss=type(loss).__name__,
            setting=loss.q if isinstance(loss, Quantile) else threshold,
            alpha=float(fixed.alpha),
            has_intercept=bool(fixed.free[0]),
        )


@dataclass(frozen=True)
class PlainGradientDescent(Descent):
    """w ← w − learning_rate · (batch mean of (h(x) − y) x), from zero, with no scaling.

    `learning_rate` is a number, or a function of the number of steps taken so far. `batch_size`
    may be None, for all rows. `sampling` is "sequential" or "shuffle", which give disjoint
    batches and a short last one, or "random", which draws rows with replacement.
    """

    learning_rate: float | Callable[[int], float]
    max_epochs: int
    batch_size: int | None = 1
    sampling: str = "shuffle"
    seed: int = 0

    shifts_data: ClassVar[bool] = False

    def __post_init__(self) -> None:
        super().__post_init__()
        require_count("max_epochs", self.max_epochs)
        if not callable(self.learning_rate):
            require_number("learning_rate", self.learning_rate, positive=True)
        if self.sampling not in _SAMPLINGS:
            raise InputError(f"sampling must be one of {_SAMPLINGS}; got {self.sampling!r}.")

    def epochs(self, objective: Objective, start: Point) -> Iterator[Iterate]:
        backend, n_rows = objective.backend, objective.counts.n_kept
        ones = backend.xp.ones_like(start.parameters)
        free = backend.xp.concat([objective.preconditioner.has_intercept * ones[:1], ones[1:]])
        here = _evaluate(objective, start)
        divergence = DivergenceCheck(self, objective, here)
        state = _State(start.parameters, 0, 0)
        for epoch in itertools.count(1):
            if self.batch_size is None:
                mean = here.raw_gradient * (objective.total_weight / n_rows)
                rate = float(self._rates(epoch - 1, 1)[0])
                state = state._replace(parameters=state.parameters - rate * free * mean)
            else:
                fixed = _Fixed(here.point, objective.penalty.curvature / n_rows, free)
                advance = functools.partial(
                    self._sweep, _Rule(objective.loss), fixed, self.batch_size
                )
                state = objective.source.fold_parts(advance, state)
            objective.adopt_factor()
            before = here
            here = _evaluate(objective, here.point._replace(parameters=state.parameters))
            divergence.check(before, here, epoch)
            yield Iterate(here, is_optimum(objective, here, self.tol))

    def _rates(self, first: int, count: int) -> Floats:
        if not callable(rate := self.learning_rate):
            return np.full(count, float(rate))
        rates = list(map(rate, range(first, first + count)))
        if set(map(type, rates)) == {float}:  # One check of them all is far quicker.
            checked = np.asarray(rates)
            if checked.min() >= 0 and checked.max() < np.inf:
                return checked
        return np.asarray([require_number("learning_rate(step)", value) for value in rates])

    def _sweep(self, rule: _Rule, fixed: _Fixed, size: int, state: _State, rows: Rows) -> _State:
        if (n_rows := len(rows)) == 0:
            return state
        size = min(size, n_rows)
        rows, count = for_batches(rows, size), -(-n_rows // size)
        order = self._order(n_rows, count * size, state.parts_swept)
        rates = self._rates(state.steps_taken, count)
        known = rule.loss.is_built_in and isinstance(fixed.alpha, float)
        if rows.compiled is not None and known and size <= most_rows(rows):
            steps = rule.compiled(rows.compiled, fixed)
            parameters = compiled_sweep(rows, steps, state.parameters, order, size, rates)
        else:
            parameters = sweep(rows, rule, state.parameters, fixed, order, size, rates)
        return _State(parameters, state.steps_taken + count, state.parts_swept + 1)

    def _order(self, n_rows: int, n_draws: int, part: int) -> Integers:
        """Random numbers come from the host, so one seed means the same on every backend."""
        if self.sampling == "sequential":
            return np.arange(n_rows)
        random = np.random.default_rng((self.seed, part))
        if self.sampling == "shuffle":
            return random.permutation(n_rows)
        return random.integers(n_rows, size=n_draws)


def _evaluate(objective: Objective, point: Point) -> Evaluation:
    """Huber's default threshold is taken afresh from each epoch's residuals."""
    if objective.loss.own_smoothing is None:
        guess = point.smoothing_or(objective.target_size) / HUBER_THRESHOLD
        scale = objective.residual_scale(point, guess, 1e-6)
        point = point._replace(smoothing=HUBER_THRESHOLD * scale)
    return objective.evaluate(point)
