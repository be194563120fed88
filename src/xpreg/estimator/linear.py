"""Least squares, with all of `xpreg.fit`'s losses and solvers."""

from __future__ import annotations

from typing import Any, Self

import numpy as np
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import validate_data

from xpreg.backends import Floats, to_host
from xpreg.estimator.base import LinearModel, bounds_for
from xpreg.estimator.inputs import Inputs
from xpreg.losses import Loss, Squared
from xpreg.result import Fit, SufficientStats
from xpreg.solve import Problem, Solver


def _has_squared_loss(estimator: LinearRegression) -> bool:
    if not (estimator.loss is None or isinstance(estimator.loss, Squared)):
        raise AttributeError("partial_fit is exact, which only squared loss allows.")
    return True


class LinearRegression(LinearModel):
    """scikit-learn's, with `xpreg.fit`'s `alpha`, `loss`, `solver` and `backend`.

    It also sets `rank_` and `singular_`. `copy_X`, `tol` and `n_jobs` have no effect.
    """

    def __init__(
        self,
        *,
        fit_intercept: bool = True,
        positive: bool = False,
        alpha: Any = 0.0,
        loss: Loss | None = None,
        solver: Solver | None = None,
        backend: str | None = None,
        copy_X: bool = True,
        tol: float = 1e-6,
        n_jobs: int | None = None,
    ) -> None:
        self.fit_intercept, self.positive, self.alpha = fit_intercept, positive, alpha
        self.loss, self.solver, self.backend = loss, solver, backend
        self.copy_X, self.tol, self.n_jobs = copy_X, tol, n_jobs

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit afresh. `y` and `sample_weight` follow X to its device."""
        loss, bounds = Squared() if self.loss is None else self.loss, bounds_for(self.positive)
        # `partial_fit` may follow.
        resumable = isinstance(loss, Squared) and bounds is None
        problem = Problem.of(
            self.fit_intercept, self.alpha, 0.0, bounds, False, loss, needs_exact_factor=resumable
        )
        return self._adopt(self._solve(Inputs.of(self, X, y, sample_weight), problem, self.solver))

    @available_if(_has_squared_loss)  # type: ignore[untyped-decorator]
    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Add rows. The result is the closed form on all rows since, and including, `fit`."""
        first = not hasattr(self, "result_")
        inputs = Inputs.of(self, X if first else self._like_training(X), y, sample_weight)
        if first:
            statistics = SufficientStats.from_data(*inputs, backend=inputs.backend(self.backend))
        else:
            earlier = getattr(self, "_statistics", None) or SufficientStats.from_fit(self.result_)
            statistics = earlier.updated(*inputs)
        bounds = bounds_for(self.positive)
        result = statistics.fit(fit_intercept=self.fit_intercept, alpha=self.alpha, bounds=bounds)
        if first:
            validate_data(self, inputs.X, inputs.y, skip_check_array=True)
        return self._adopt(result, statistics)

    def _adopt(self, result: Fit, statistics: SufficientStats | None = None) -> Self:
        # Unlike the fit, the statistics keep the declared levels that have no rows yet.
        self._statistics, self.rank_ = statistics, result.rank
        return self._set_result(result)

    @property
    def singular_(self) -> Floats:
        """The singular values of the weighted X, centred if there is an intercept."""
        if self.result_.solution.factor is None:
            raise AttributeError("singular_ needs the factor. Fit with solver=xpreg.ClosedForm().")
        values = np.linalg.svdvals(to_host(self.result_.diagnostics.reduced.A))
        size = min(self.result_.solution.counts.n_kept, self.result_.schema.n_features)
        return np.pad(values[:size], (0, size - len(values[:size])))
