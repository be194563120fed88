"""`fit` and `fit_batches`: choose the solver, run it, build the result."""

from __future__ import annotations

from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from typing import Any

from xpreg.data import Reading, Source, dask, open_batches, open_source
from xpreg.data.memory import length
from xpreg.data.streams import FrameColumns
from xpreg.descent import GradientDescent
from xpreg.errors import ConvergenceError, InferenceError, InputError, InputTypeError, renamed
from xpreg.inference import Covariance, as_covariance, why_not_least_squares
from xpreg.losses import Loss, Squared
from xpreg.progress import Progress
from xpreg.result.fit import Fit
from xpreg.solve import Automatic, ClosedForm, Problem, Solver

_SQUARED = Squared()


def fit(
    X: Any,
    y: Any,
    *,
    sample_weight: Any = None,
    fit_intercept: bool = True,
    alpha: Any = 0.0,
    l1: Any = 0.0,
    bounds: Any = None,
    standardize: bool = False,
    loss: Loss = _SQUARED,
    solver: Solver | None = None,
    backend: str | None = None,
    cov_type: str = "classical",
    groups: Any = None,
    missing: str = "raise",
    progress: bool | None = None,
) -> Fit:
    """Fit y ≈ X · coef + intercept: minimise Σ weight · loss + ½ alpha ‖coef‖² + l1 ‖coef‖₁.

    :param X: n rows by d columns, or one feature: an array of any backend, a list, a frame, a
        sparse matrix, or a Dask array or frame. It is never changed, and is copied whole only to
        a device that has room.
    :param y: n values, or n rows by k targets.
    :param sample_weight: n weights, none negative. A row of weight zero is no observation.
    :param fit_intercept: whether to fit an intercept.
    :param alpha: the ridge penalty, on the scale of scikit-learn's ``Ridge`` and never on the
        intercept; one for each target; or a `CrossValidation` to choose it.
    :param l1: the L1 penalty; one for each feature; or a `CrossValidation`. scikit-learn's
        ``Lasso(a)`` is ``l1 = a · Σ weight``.
    :param bounds: (lower, upper) on the slopes. An end is None, a number, or one for each feature.
    :param standardize: whether to penalise slopes in units of each column's standard deviation.
        Bounds and results stay in X's own units.
    :param loss: one of `xpreg.losses`.
    :param solver: by default `GradientDescent` or, for squared loss, `ClosedForm`. `Iterative`
        takes its place where the factor would not fit, or would cost far more.
    :param backend: "numpy", "cupy", "jax" or "torch" sends X there, and results live there. A
        device may follow, as in "torch:cuda:1". None computes where X lives, and on a CPU with
        NumPy's kernels.
    :param cov_type: "classical", "HC0" to "HC3", or "cluster".
    :param groups: a label for each row, for ``cov_type="cluster"`` or for folds.
    :param missing: "raise", or "drop" to leave out each row with a missing value.
    :param progress: whether to show a progress bar. None shows one on long runs in a terminal
        or notebook.
    """
    problem = Problem.of(fit_intercept, alpha, l1, bounds, standardize, loss)
    job = Job.plan(problem, solver, cov_type, groups, progress)
    return job.run_on_data(X, y, sample_weight, groups, backend, missing)


def fit_batches(
    batches: Any,
    *,
    fit_intercept: bool = True,
    alpha: Any = 0.0,
    l1: Any = 0.0,
    bounds: Any = None,
    standardize: bool = False,
    loss: Loss = _SQUARED,
    solver: Solver | None = None,
    backend: str | None = None,
    cov_type: str = "classical",
    groups: Any = None,
    missing: str = "raise",
    progress: bool | None = None,
) -> Fit:
    """Fit data of any length in constant memory. The keywords are those of `fit`.

    :param batches: an iterable of (X, y), (X, y, weights) or (X, y, weights, groups), or a
        function that returns one. The closed form reads it once. The other solvers and robust
        standard errors read it again, so they refuse a one-shot iterator.
    """
    problem = Problem.of(fit_intercept, alpha, l1, bounds, standardize, loss)
    job = Job.plan(problem, solver, cov_type, groups, progress)
    reading = job.reading(backend, missing)
    again = job.solver.rereads or (f"cov_type={cov_type!r}" if job.covariance.is_robust else None)
    if isinstance(batches, FrameColumns):
        groups = batches.groups if groups is None else groups
        return job.run_on_data(batches.X, batches.y, batches.weights, groups, backend, missing)
    groups = job.labels(None, None, groups)
    with job.row_progress() as bar, job.naming_labels():
        return job.run(open_batches(batches, reading, groups, again, bar), missing)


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
        cov_type: str = "classical",
        groups: Any = None,
        progress: bool | None = None,
    ) -> Job:
        covariance = as_covariance(cov_type)
        if covariance.is_robust:
            if reason := why_not_least_squares(
                problem.loss, problem.is_smooth, problem.is_unpenalised
            ):
                raise InferenceError(
                    f"No {covariance.name} standard errors for this fit: {reason}."
                )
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

    def run_on_data(
        self, X: Any, y: Any, weights: Any, groups: Any, backend: str | None, missing: str
    ) -> Fit:
        if self.covariance.uses_groups and groups is None:
            raise InputError(
                f"cov_type={self.covariance.name!r} needs groups=, a label for each row."
            )
        reading, groups = self.reading(backend, missing), self.labels(X, y, groups)
        with self.row_progress() as bar, self.naming_labels():
            source = open_source(X, y, weights, groups, reading=reading, progress=bar)
            return self.run(source, missing)

    def run(self, source: Source, missing: str) -> Fit:
        if not source.schema.has_levels:  # Otherwise only the rows can tell what the features are.
            self.problem.penalty.for_schema(source.schema)
        plain = isinstance(self.solver, ClosedForm | Automatic) and not self.covariance.is_robust
        plain = plain and self.problem.search is None
        with source.brief_scope() if plain else source.scope():
            solution = self.solver.solve(source, self.problem, self.progress)
            covariance = self.covariance.estimate(source, solution)
        solution.warn_of_dependent_columns()
        result = Fit(solution, source.home, missing, covariance)
        if solution.failure:
            raise ConvergenceError(solution.failure, result)
        return result
