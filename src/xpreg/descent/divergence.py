"""Tell plain descent's divergence from the noise of a stable run."""

from __future__ import annotations

import functools
import math
from typing import TYPE_CHECKING

from xpreg.backends import Array, Backend
from xpreg.descent.objective import Evaluation, Objective
from xpreg.design import Block
from xpreg.errors import DivergenceError

if TYPE_CHECKING:
    from xpreg.descent.plain import PlainGradientDescent


class DivergenceCheck:
    def __init__(
        self, solver: PlainGradientDescent, objective: Objective, start: Evaluation
    ) -> None:
        self._solver, self._objective = solver, objective
        # A warm start may lie far below the noise that a stable rate leaves.
        zero = start.point._replace(parameters=0 * start.point.parameters)
        at_zero = start if solver.warm_start is None else objective.evaluate(zero)
        self._first_cost = max(start.cost, at_zero.cost)

    def check(self, before: Evaluation, here: Evaluation, epoch: int) -> None:
        if here.finite and not self._rose(before, here) and not self._grew(here, epoch):
            return
        rate, stable = self._solver.learning_rate, self._stable_rate
        if not stable > 0:
            self._objective.source.explain_overflow()
        if here.finite and not callable(rate) and rate <= stable:
            return
        raise DivergenceError(
            f"Descent diverged: the cost went from {self._first_cost:.3g} to {here.cost:.3g} by "
            f"epoch {epoch}. On this data a stable learning_rate is {stable:.2g} or less, for a "
            "loss no more curved than the squared one. GradientDescent() chooses its own.",
            stable,
        )

    def _rose(self, before: Evaluation, here: Evaluation) -> bool:
        """With all rows in each step, a stable constant rate lowers the squared cost every time."""
        solver, size = self._solver, self._solver.batch_size
        all_rows = size is None or (
            size >= self._objective.counts.n_rows and solver.sampling != "random"
        )
        monotone = (
            all_rows and not callable(solver.learning_rate) and self._objective.loss.is_squared
        )
        return monotone and here.cost - before.cost > 1e-9 * abs(self._first_cost)

    def _grew(self, here: Evaluation, epoch: int) -> bool:
        """A schedule may yet recover from any cost, but the last epoch is the result."""
        if epoch == self._solver.max_epochs:
            most = 1.0
        else:
            most = math.inf if callable(self._solver.learning_rate) else 1e3
        return here.cost - self._first_cost > abs(self._first_cost) * most

    @functools.cached_property
    def _stable_rate(self) -> float:
        """1/L, for a bound L on the curvature that a batch sees: its mean of ‖[1, x]‖²."""
        objective, size = self._objective, self._solver.batch_size
        has_intercept = objective.preconditioner.has_intercept
        total, peak = objective.source.reduce(_length_kernel, has_intercept, combine=_sum_and_max)
        n_rows = objective.counts.n_kept
        mean = float(total) / n_rows
        # The longest row may fall in the short last batch.
        smallest = math.inf if size is None else (n_rows % size or size)
        of_penalty = float(
            objective.backend.xp.max(objective.backend.zeros(1) + objective.penalty.curvature)
        )
        return 1 / (mean + (float(peak) - mean) / smallest + of_penalty / n_rows)


def _length_kernel(backend: Backend, block: Block, has_intercept: float) -> tuple[Array, Array]:
    xp, squares = backend.xp, block.X.shifted(backend, None).row_squares(backend)
    squares = block.weighted(backend, squares + has_intercept)
    return xp.sum(squares), xp.max(xp.concat([squares, backend.zeros(1)]))


def _sum_and_max(a: tuple[Array, Array], b: tuple[Array, Array]) -> tuple[Array, Array]:
    return a[0] + b[0], b[1] if b[1] > a[1] else a[1]
