"""`fit` and `fit_batches`: choose the solver, run it, build the result."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from xpreg.data import Reading, Source, open_batches, open_source
from xpreg.descent import GradientDescent
from xpreg.errors import ConvergenceError, InferenceError, InputError, InputTypeError
from xpreg.inference import Covariance, as_covariance, why_not_least_squares
from xpreg.losses import Loss, Squared
from xpreg.progress import Progress
from xpreg.result.fit import Fit
from xpreg.solve import ClosedForm, CrossValidation, Problem, Solver, as_penalty
from xpreg.solve.penalty import RidgePenalty

_SQUARED = Squared()


def fit(
    X: Any,
    y: Any,
    *,
    sample_weight: Any = None,
    fit_intercept: bool = True,
    alpha: float | CrossValidation = 0.0,
    loss: Loss = _SQUARED,
    solver: Solver | None = None,
    backend: str | None = None,
    cov_type: str = "classical",
    groups: Any = None,
    missing: str = "raise",
    progress: bool | None = None,
) -> Fit:
    """Fit y ≈ X · coef + intercept.

    :param X: n rows by d columns, or one feature: an array of any backend, a list, a frame, a
        sparse matrix, or a Dask array or frame. It is never changed, and is copied whole only to
        a device that has room.
    :param y: n values, or n rows by k targets.
    :param sample_weight: n weights, none negative. A row of weight zero is no observation.
    :param fit_intercept: whether to fit an intercept.
    :param alpha: the ridge penalty, on the scale of scikit-learn's ``Ridge`` and never on the
        intercept; or a `CrossValidation` to choose it.
    :param loss: one of `xpreg.losses`.
    :param solver: by default `ClosedForm` for squared loss, else `GradientDescent`.
    :param backend: "numpy", "cupy", "jax" or "torch" sends X there, and results live there. A
        device may follow, as in "torch:cuda:1". None computes where X lives, and on a CPU with
        NumPy's kernels.
    :param cov_type: "classical", "HC0" to "HC3", or "cluster".
    :param groups: a label for each row, for ``cov_type="cluster"``.
    :param missing: "raise", or "drop" to leave out each row with a missing value.
    :param progress: whether to show a progress bar. None shows one on long runs in a terminal
        or notebook.
    """
    job = Job.plan(fit_intercept, alpha, loss, solver, cov_type, groups, progress)
    return job.run_on_data(X, y, sample_weight, groups, backend, missing)


def fit_batches(
    batches: Any,
    *,
    fit_intercept: bool = True,
    alpha: float | CrossValidation = 0.0,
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
        function that returns one. The closed form reads it once. Descent and robust standard
        errors read it again, so they refuse a one-shot iterator.
    """
    job = Job.plan(fit_intercept, alpha, loss, solver, cov_type, groups, progress)
    reading = job.reading(backend, missing)
    again = job.solver.rereads or (f"cov_type={cov_type!r}" if job.covariance.is_robust else None)
    with job.row_progress() as bar:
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
        fit_intercept: bool,
        alpha: float | CrossValidation,
        loss: Loss,
        solver: Solver | None,
        cov_type: str,
        groups: Any,
        progress: bool | None,
        *,
        resumable: bool = False,
    ) -> Job:
        """A `resumable` fit may take more rows later, which move the solution."""
        penalty, covariance = as_penalty(alpha), as_covariance(cov_type)
        robust = covariance.is_robust
        problem = Problem(
            fit_intercept,
            penalty,
            loss,
            needs_factor=robust,
            needs_exact_factor=robust or resumable,
        )
        if solver is None:
            solver = ClosedForm() if loss.is_squared else GradientDescent()
        if not isinstance(solver, Solver):
            raise InputTypeError(
                f"solver must be an object such as xpreg.ClosedForm(); got {solver!r}."
            )
        solver.check(problem)
        if groups is not None and not covariance.uses_groups:
            raise InputError("groups is used only with cov_type='cluster'.")
        if robust and (reason := why_not_least_squares(loss, penalty)):
            raise InferenceError(f"No {covariance.name} standard errors for this fit: {reason}.")
        return cls(problem, solver, covariance, progress)

    def reading(self, backend: str | None, missing: str) -> Reading:
        views = backend is None and self.problem.loss.is_built_in
        return Reading(backend, missing, reference_level=self.problem.fit_intercept, views=views)

    def row_progress(self) -> Progress:
        return Progress(False if self.solver.shows_progress else self.progress, "rows")

    def run_on_data(
        self, X: Any, y: Any, weights: Any, groups: Any, backend: str | None, missing: str
    ) -> Fit:
        if self.covariance.uses_groups and groups is None:
            raise InputError(
                f"cov_type={self.covariance.name!r} needs groups=, a label for each row."
            )
        reading = self.reading(backend, missing)
        with self.row_progress() as bar:
            source = open_source(X, y, weights, groups, reading=reading, progress=bar)
            return self.run(source, missing)

    def run(self, source: Source, missing: str) -> Fit:
        plain = isinstance(self.solver, ClosedForm) and not self.covariance.is_robust
        plain = plain and isinstance(self.problem.penalty, RidgePenalty)
        with source.brief_scope() if plain else source.scope():
            solution = self.solver.solve(source, self.problem, self.progress)
            covariance = self.covariance.estimate(source, solution)
        solution.warn_of_dependent_columns()
        result = Fit(solution, source.home, missing, covariance)
        if solution.failure:
            raise ConvergenceError(solution.failure, result)
        return result
