"""Ridge, at a given penalty or at the best of several."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.metrics import check_scoring
from sklearn.model_selection import GridSearchCV

from xpreg import backends
from xpreg.arguments import require_flag, require_number
from xpreg.backends import Floats
from xpreg.errors import InputError
from xpreg.estimator.base import PenalisedModel, dtype_of_features
from xpreg.estimator.inputs import Inputs, on_host
from xpreg.estimator.routing import is_routing, routed, router
from xpreg.solve import Solver, leave_one_out

_SOLVERS = ("auto", "svd", "cholesky", "lsqr", "sparse_cg", "sag", "saga", "lbfgs")


class Ridge(PenalisedModel):
    """scikit-learn's: ‖y − X w‖² + `alpha` ‖w‖², with one `alpha` or one for each target.

    `copy_X`, `max_iter`, `tol`, `random_state` and a name as `solver` have no effect. One of
    xpreg's own solvers does. `solver_` names the one that ran.
    """

    def __init__(
        self,
        alpha: Any = 1.0,
        *,
        fit_intercept: bool = True,
        copy_X: bool = True,
        max_iter: int | None = None,
        tol: float = 1e-4,
        solver: str | Solver = "auto",
        positive: bool = False,
        random_state: Any = None,
        backend: str | None = None,
    ) -> None:
        self.alpha, self.fit_intercept, self.positive = alpha, fit_intercept, positive
        self.solver, self.backend = solver, backend
        self.copy_X, self.max_iter, self.tol = copy_X, max_iter, tol
        self.random_state = random_state

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit. `y` and `sample_weight` follow X to its device."""
        alpha = self.alpha[0] if _is_one(self.alpha) else self.alpha
        if isinstance(self.solver, str) and self.solver not in _SOLVERS:
            raise InputError(f"solver must be one of {_SOLVERS}, or xpreg's; got {self.solver!r}.")
        solver = None if isinstance(self.solver, str) else self.solver
        self._fit(Inputs.of(self, X, y, sample_weight), alpha, 0.0, self.positive, solver)
        self.solver_ = self.result_.solver
        self.n_iter_ = backends.move(
            np.ones(self.result_.schema.n_targets, int), self.result_.backend
        )
        return self


class RidgeCV(PenalisedModel):
    """scikit-learn's: the best of `alphas` by exact leave-one-out or, given `cv`, by a grid search.

    `gcv_mode` has no effect.
    """

    def __init__(
        self,
        alphas: Any = (0.1, 1.0, 10.0),
        *,
        fit_intercept: bool = True,
        scoring: Any = None,
        cv: Any = None,
        gcv_mode: str | None = None,
        store_cv_results: bool = False,
        alpha_per_target: bool = False,
        backend: str | None = None,
    ) -> None:
        self.alphas, self.fit_intercept, self.scoring, self.cv = alphas, fit_intercept, scoring, cv
        self.store_cv_results, self.alpha_per_target = store_cv_results, alpha_per_target
        self.gcv_mode, self.backend = gcv_mode, backend

    def fit(self, X: Any, y: Any, sample_weight: Any = None, **params: Any) -> Self:
        """Choose `alpha_`, and fit with it. `params`, such as `groups`, go to `cv` or `scoring`."""
        inputs, given = Inputs.of(self, X, y, sample_weight), self.alphas
        given = given if isinstance(given, list | tuple) or np.ndim(given) else [given]
        alphas = np.array(
            [require_number("Each of alphas", a, positive=self.cv is None) for a in given]
        )
        if not len(alphas):
            raise InputError("alphas is empty.")
        for name in ("store_cv_results", "alpha_per_target"):
            if require_flag(name, getattr(self, name)) and self.cv is not None:
                raise InputError(
                    f"cv!=None and {name}=True are incompatible: it needs leave-one-out."
                )
        if inputs.weights is not None:
            params["sample_weight"] = inputs.weights
        self.__dict__.pop("cv_results_", None)
        if self.cv is None:
            scores = np.array(list(self._leave_one_out(inputs, alphas, params)))
            best = np.argmax(np.nan_to_num(scores, nan=-np.inf), axis=0)
            self.alpha_, self.best_score_ = alphas[best], np.fmax.reduce(scores)
        else:
            self.alpha_, self.best_score_ = self._search_grid(inputs, alphas, params)
        return self._fit(inputs, self.alpha_, 0.0, positive=False)

    def get_metadata_routing(self) -> Any:
        return router(self, splitter=self.cv, scorer=self._scorer())

    def _scorer(self) -> Any:
        if self.scoring is None and is_routing():
            return check_scoring(self, "r2").set_score_request(sample_weight=True)
        return check_scoring(self, self.scoring or "r2")

    def _search_grid(self, inputs: Inputs, alphas: Floats, params: dict[str, Any]) -> Any:
        model = Ridge(fit_intercept=self.fit_intercept, backend=self.backend)
        if is_routing():
            model.set_fit_request(sample_weight=True)
        options = {"cv": self.cv, "scoring": self._scorer(), "refit": False, "error_score": "raise"}
        search = GridSearchCV(model, {"alpha": alphas}, **options).fit(inputs.X, inputs.y, **params)
        return search.best_params_["alpha"], search.best_score_

    def _leave_one_out(
        self, inputs: Inputs, alphas: Floats, params: dict[str, Any]
    ) -> Iterator[Any]:
        """Each penalty's score, or one for each target."""
        rows, of_scorer = self._open(inputs), routed(self, params, "scorer")
        y, results = on_host("y", inputs.y), []
        weights = 1.0 if inputs.weights is None else on_host("sample_weight", inputs.weights)
        apart = self.alpha_per_target and rows.schema.n_targets > 1
        for errors in leave_one_out.residuals(rows, self.fit_intercept, alphas):
            if self.scoring is None:
                result = np.reshape(weights, (-1, 1)) * errors**2
                yield -result.mean(axis=0 if apart else None)
            else:
                result, scorer = y - errors.reshape(y.shape), self._scorer()
                pairs = zip(result.T, y.T, strict=True) if apart else [(result, y)]
                scores = [scorer(_Given(), *pair, **of_scorer) for pair in pairs]
                yield scores if apart else scores[0]
            results += [result.reshape(y.shape)] * self.store_cv_results
        if results:
            self.cv_results_ = np.stack(results, axis=-1).astype(dtype_of_features(rows.schema))


def _is_one(alpha: Any) -> bool:
    listed = isinstance(alpha, list | tuple) and len(alpha) == 1
    return listed or (getattr(alpha, "shape", None) == (1,) and not hasattr(alpha, "index"))


class _Given(RegressorMixin, BaseEstimator):  # type: ignore[misc]
    """A scorer asks an estimator for predictions. This one is given them in place of X."""

    def predict(self, predictions: Floats) -> Floats:
        return predictions
