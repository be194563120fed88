"""The one loop over epochs: stopping, history, warm starts, callbacks and progress."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, NamedTuple

import numpy as np

from xpreg.arguments import require_count, require_number
from xpreg.backends import Floats, blas
from xpreg.data import Source
from xpreg.descent.kernels import Point
from xpreg.descent.objective import Objective
from xpreg.descent.outcome import Iterate, coef_and_intercept, explain_failure, solution_at
from xpreg.descent.preconditioning import Preconditioning
from xpreg.descent.rounding import restore_needed_directions
from xpreg.descent.warm_start import starting_points
from xpreg.errors import InputError, InputTypeError
from xpreg.progress import Progress
from xpreg.solve import Problem, Solution, Solver

_MOST_EPOCHS = 2000


class Epoch(NamedTuple):
    """What a callback is given. `number` counts from 1; the arrays are float64 on the host."""

    number: int
    cost: float
    coef: Floats
    intercept: Floats


@dataclass(frozen=True)
class Descent(Solver):
    """What both descent solvers share. A subclass yields one target's epochs."""

    tol: float = field(default=1e-10, kw_only=True)
    warm_start: Any = field(default=None, kw_only=True, repr=False)
    callback: Callable[[Epoch], object] | None = field(default=None, kw_only=True, repr=False)

    shows_progress: ClassVar[bool] = True
    #: Whether it may take offsets out of the data, which the textbook rule does not.
    shifts_data: ClassVar[bool]

    def __post_init__(self) -> None:
        require_number("tol", self.tol)
        require_count("seed", getattr(self, "seed", 0), 0)
        for name in ("batch_size", "max_epochs"):
            if getattr(self, name) is not None:
                require_count(name, getattr(self, name))
        if self.callback is not None and not callable(self.callback):
            raise InputTypeError(f"callback must be a function; got {self.callback!r}.")

    @property
    def rereads(self) -> str:
        return "Gradient descent"

    def check(self, problem: Problem) -> None:
        if problem.search:
            raise InputError(
                "CrossValidation needs ClosedForm(), or Iterative(), and squared loss."
            )
        if not problem.penalty.is_smooth:
            raise InputError(
                "Descent needs a smooth cost, and would reach no exact zero or bound. With l1 or "
                "bounds, leave out solver=."
            )
        if len(np.unique(problem.penalty.alpha)) > 1:
            raise InputError(
                "Descent has one preconditioner, and so one alpha, for all targets. Fit them one "
                "by one."
            )

    @abstractmethod
    def epochs(self, objective: Objective, start: Point) -> Iterator[Iterate]:
        """Yield after each epoch, without end."""

    def solve(self, source: Source, problem: Problem, progress: bool | None) -> Solution:
        problem.loss.check_targets(source.schema.n_targets)
        source = source.for_model(problem.fit_intercept)
        starts = starting_points(self.warm_start, source.schema)
        shared = Preconditioning(source, problem)
        # Standard errors need the model as given.
        if self.shifts_data and not problem.loss.is_squared:
            shared.use_own_constant()
        if shared.system is not None:
            shared.system.require_resolved()
        objectives = self._objectives(shared)
        runs = list(map(self.epochs, objectives, map(_first_point, objectives, starts)))

        limit, history = getattr(self, "max_epochs", None), []
        iterates: list[Iterate] = []
        interrupted = False
        with Progress(progress, "epochs") as bar:
            for number in range(1, (limit or _MOST_EPOCHS) + 1):
                iterates = [
                    iterates[j] if iterates and iterates[j].is_last else next(run)
                    for j, run in enumerate(runs)
                ]
                history.append(sum(iterate.evaluation.cost for iterate in iterates))
                bar.advance(1, f"cost {history[-1]:.6g}")
                if self.shifts_data and restore_needed_directions(objectives, iterates):
                    objectives = self._objectives(shared)
                    points = [at.evaluation.point._replace(smoothing=None) for at in iterates]
                    runs = list(map(self.epochs, objectives, points))
                    iterates = [at._replace(converged=False) for at in iterates]
                interrupted = self._call_back(number, history[-1], objectives, iterates)
                if interrupted or all(iterate.is_last for iterate in iterates):
                    break
        solution = solution_at(type(self).__name__, objectives, iterates, history)
        if solution.converged or limit is not None or interrupted:
            return solution
        return replace(solution, failure=explain_failure(shared, iterates, len(history)))

    def _objectives(self, shared: Preconditioning) -> list[Objective]:
        targets = range(shared.source.schema.n_targets)
        return [Objective(shared, target, shifted=self.shifts_data) for target in targets]

    def _call_back(
        self, number: int, cost: float, objectives: list[Objective], iterates: list[Iterate]
    ) -> bool:
        """Whether the callback asks to stop."""
        if self.callback is None:
            return False
        source, (coef, intercept) = objectives[0].source, coef_and_intercept(objectives, iterates)
        pick = 0 if source.schema.single_target else slice(None)
        with source.backend.callers_scope(), blas.callers_threads():
            answer = self.callback(Epoch(number, cost, coef.T[pick], intercept[pick]))
        return answer is True or answer is np.True_


def _first_point(objective: Objective, start: tuple[Floats, Floats] | None) -> Point:
    backend = objective.backend
    if start is None:
        zero = backend.zeros(objective.shared.n_features)
        return objective.point(zero, backend.zeros() + objective.target_shift)
    coef, intercept = map(backend.from_host, start)
    return objective.point(coef, intercept * objective.preconditioner.has_intercept)
