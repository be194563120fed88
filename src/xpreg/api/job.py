"""The options of a fit as objects: choose the solver, run it, build the result."""

from __future__ import annotations

from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from typing import Any

from xpreg.data import Reading, Source, dask, open_batches, open_source
from xpreg.data.memory import length
from xpreg.descent import GradientDescent
from xpreg.errors import ConvergenceError, InputError, InputTypeError, renamed
from xpreg.formula import Model
from xpreg.inference import Covariance, as_covariance
from xpreg.losses import Squared
from xpreg.progress import Progress
from xpreg.result.fit import Fit
from xpreg.solve import Automatic, ClosedForm, Problem, Solver

SQUARED = Squared()


@dataclass(frozen=True)
class Job:
    """The options of a fit, checked before any data is read."""

    problem: Problem
    solver: Solver
    covariance: Covariance
    progress: bool | None

    @classmethod
    def plan(
        cls,
        problem: Problem,
        solver: Solver | None,
        cov_type: str | Covariance = "classical",
        groups: Any = None,
        progress: bool | None = None,
    ) -> Job:
        covariance = as_covariance(cov_type)
        covariance.check(problem)
        if covariance.is_robust:
            problem = replace(problem, needs_factor=True, needs_exact_factor=True)
        if solver is None:
            solver = Automatic() if problem.loss.is_squared else GradientDescent()
        if not isinstance(solver, Solver):
            raise InputTypeError(
                f"solver must be an object such as xpreg.ClosedForm(); got {solver!r}."
            )
        solver.check(problem)
        plan = problem.search and problem.search.plan
        in_folds = plan and (plan.by_groups or plan.has_splitter)
        if groups is not None and not (covariance.uses_groups or in_folds):
            raise InputError(
                "groups is used only with cov_type='cluster', with CrossValidation(folds='groups') "
                "and with a splitter."
            )
        return cls(problem, solver, covariance, progress)

    def reading(self, backend: str | None, missing: str) -> Reading:
        built_in = self.problem.loss.is_built_in  # Any other may be written for one library.
        return Reading(
            backend,
            missing,
            reference_level=self.problem.fit_intercept,
            views=backend is None and built_in,
            in_library=not built_in,
        )

    def labels(self, X: Any, y: Any, groups: Any) -> Any:
        """What the rows carry as their groups: the labels of their clusters, or of their folds."""
        if self.problem.search is None:
            return groups
        plan = self.problem.search.plan
        if not plan.has_splitter:
            return plan.folds if plan.has_labels else groups
        if X is None or dask.is_collection(X):
            raise InputError(
                "A splitter needs the rows in memory. Give folds as a number, as a label for each "
                "row, or as 'groups'."
            )
        return plan.labels_from_splitter(X, y, groups, length(X) or 0)

    def naming_labels(self) -> AbstractContextManager[object]:
        """Fold labels travel as the rows' groups, but a message must call them what they are."""
        search = self.problem.search
        return (
            renamed("groups", "the list of fold labels")
            if search and search.plan.has_labels
            else nullcontext()
        )

    def row_progress(self) -> Progress:
        return Progress(False if self.solver.shows_progress else self.progress, "rows")

    @property
    def rereads(self) -> str | None:
        """What to call the reason why the data is read more than once, if it is."""
        robust = f"cov_type={self.covariance.name!r}" if self.covariance.is_robust else None
        return self.solver.rereads or robust

    def require_groups(self, groups: Any) -> None:
        if self.covariance.uses_groups and groups is None:
            raise InputError(
                f"cov_type={self.covariance.name!r} needs groups=, a label for each row."
            )

    def check_absorbing(self) -> None:
        from xpreg import absorb

        absorb.check(self.problem, self.solver)
        self.covariance.check(self.problem, absorbs=True)

    def run_on_data(
        self,
        X: Any,
        y: Any,
        weights: Any,
        groups: Any,
        absorb: Any,
        reading: Reading,
        formula: Model | None = None,
    ) -> Fit:
        with self.row_progress() as bar, self.naming_labels():
            source = open_source(X, y, weights, groups, absorb, reading=reading, progress=bar)
            return self._run(source, reading.missing, formula)

    def run_on_batches(
        self, batches: Any, labels: dict[str, Any], reading: Reading, formula: Model | None = None
    ) -> Fit:
        with self.row_progress() as bar, self.naming_labels():
            source = open_batches(batches, reading, labels, self.rereads, bar)
            return self._run(source, reading.missing, formula)

    def _run(self, source: Source, missing: str, formula: Model | None) -> Fit:
        schema, problem = source.schema, self.problem
        if not schema.has_levels:  # Otherwise only the rows can tell what the features are.
            problem.penalty.for_schema(schema)
        plain = isinstance(self.solver, ClosedForm | Automatic) and not self.covariance.is_robust
        plain = plain and problem.search is None and not schema.effects
        with source.brief_scope() if plain else source.scope():
            if schema.effects:
                from xpreg import absorb  # It loads SciPy.

                self.check_absorbing()
                solution, source = absorb.solve(source, problem, self.solver)
            else:
                solution = self.solver.solve(source, problem, self.progress)
            covariance = self.covariance.estimate(source, solution)
        solution.warn_of_dependent_columns()
        result = Fit(solution, source.home, missing, covariance, formula)
        if solution.failure:
            raise ConvergenceError(solution.failure, result)
        return result
