"""`fit` and `fit_batches`."""

from __future__ import annotations

from typing import Any

from xpreg.api.job import SQUARED, Job
from xpreg.data.streams import FrameColumns
from xpreg.inference import Covariance
from xpreg.losses import Loss
from xpreg.result.fit import Fit
from xpreg.solve import Problem, Solver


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
    loss: Loss = SQUARED,
    solver: Solver | None = None,
    backend: str | None = None,
    cov_type: str | Covariance = "classical",
    groups: Any = None,
    absorb: Any = None,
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
    :param cov_type: "classical", "HC0" to "HC3", "cluster", or a `NeweyWest`.
    :param groups: a label for each row, for ``cov_type="cluster"`` or for folds. Two columns
        give two-way clusters.
    :param absorb: a column of labels for each fixed effect: a vector, a matrix, a frame, or a list
        or dict of columns. The effects take the intercept's place, and are in `Fit.effects`.
    :param missing: "raise", or "drop" to leave out each row with a missing value.
    :param progress: whether to show a progress bar. None shows one on long runs in a terminal
        or notebook.
    """
    problem = Problem.of(fit_intercept, alpha, l1, bounds, standardize, loss)
    job = Job.plan(problem, solver, cov_type, groups, progress)
    if absorb is not None:
        job.check_absorbing()
    job.require_groups(groups)
    groups, reading = job.labels(X, y, groups), job.reading(backend, missing)
    return job.run_on_data(X, y, sample_weight, groups, absorb, reading)


def fit_batches(
    batches: Any,
    *,
    fit_intercept: bool = True,
    alpha: Any = 0.0,
    l1: Any = 0.0,
    bounds: Any = None,
    standardize: bool = False,
    loss: Loss = SQUARED,
    solver: Solver | None = None,
    backend: str | None = None,
    cov_type: str | Covariance = "classical",
    groups: Any = None,
    absorb: Any = None,
    missing: str = "raise",
    progress: bool | None = None,
) -> Fit:
    """Fit data of any length in constant memory. The keywords are those of `fit`.

    :param batches: an iterable of (X, y), to which weights, groups and absorb may be added in
        turn, or a function that returns one. The closed form reads it once. The other solvers,
        absorbed effects and robust errors read it again, so they refuse a one-shot iterator.
    """
    problem = Problem.of(fit_intercept, alpha, l1, bounds, standardize, loss)
    job = Job.plan(problem, solver, cov_type, groups, progress)
    reading = job.reading(backend, missing)
    if absorb is not None:
        job.check_absorbing()
    if not isinstance(batches, FrameColumns):
        labels = {"groups": job.labels(None, None, groups), "absorb": absorb}
        return job.run_on_batches(batches, labels, reading)
    X, y, weights, groups, absorb = batches.arguments({"groups": groups, "absorb": absorb})
    job.require_groups(groups)
    return job.run_on_data(X, y, weights, job.labels(X, y, groups), absorb, reading)
