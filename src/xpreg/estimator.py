"""The scikit-learn face."""

from __future__ import annotations

import copy
from typing import Any, Self

import numpy as np

from xpreg import api, backends
from xpreg.backends import HOST, Floats, UserArray
from xpreg.data import (
    EPSILON,
    Column,
    Counts,
    Schema,
    dask,
    frames,
    integers,
    kinds,
    lazy_arrays,
    names,
)
from xpreg.data.alignment import by_position
from xpreg.errors import InputError, MissingDependencyError
from xpreg.losses import Loss, Squared
from xpreg.result import Fit, SufficientStats
from xpreg.solve import CrossValidation, Penalty, Problem, Solution, Solver

try:
    import sklearn
    from sklearn.base import BaseEstimator, RegressorMixin
    from sklearn.utils.metaestimators import available_if
    from sklearn.utils.validation import check_array, check_is_fitted, validate_data
except ImportError as error:
    raise MissingDependencyError.for_extra(
        "xpreg.LinearRegression", "scikit-learn", "sklearn"
    ) from error


def _has_squared_loss(estimator: LinearRegression) -> bool:
    if not (estimator.loss is None or isinstance(estimator.loss, Squared)):
        raise AttributeError("partial_fit is exact, which only squared loss allows.")
    return True


class LinearRegression(RegressorMixin, BaseEstimator):  # type: ignore[misc]
    """`xpreg.fit` as a scikit-learn estimator, with the same parameters.

    Fitting sets `coef_`, `intercept_`, `rank_`, `n_features_in_`, `feature_names_in_` where X
    has them, and `result_`, the whole `Fit`. Predictions follow `coef_` and `intercept_`, and rows
    are matched by position, as in scikit-learn.
    """

    def __init__(
        self,
        *,
        fit_intercept: bool = True,
        alpha: float | CrossValidation = 0.0,
        loss: Loss | None = None,
        solver: Solver | None = None,
        backend: str | None = None,
    ) -> None:
        self.fit_intercept = fit_intercept
        self.alpha = alpha
        self.loss = loss
        self.solver = solver
        self.backend = backend

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit afresh. `y` and `sample_weight` follow X to its device."""
        X = _as_matrix(X)
        _require_target(y)
        X, y, sample_weight = by_position(X, y, sample_weight)
        weights = _as_weights(sample_weight, X)
        loss = Squared() if self.loss is None else self.loss
        problem = Problem.of(
            self.fit_intercept,
            self.alpha,
            0.0,
            None,
            False,
            loss,
            needs_exact_factor=loss.is_squared,
        )
        job = api.Job.plan(problem, self.solver)
        result = job.run_on_data(
            X, y, weights, groups=None, backend=self._backend_for(X, y, weights), missing="raise"
        )
        validate_data(self, X, y, skip_check_array=True)
        return self._adopt(result)

    @available_if(_has_squared_loss)  # type: ignore[untyped-decorator]
    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Add rows. The result is the closed form on all rows since, and including, `fit`."""
        first = not hasattr(self, "result_")
        X = _as_matrix(X) if first else self._like_training(X)
        _require_target(y)
        X, y, weights = by_position(X, y, _as_weights(sample_weight, X))
        if first:
            statistics = SufficientStats.from_data(
                X, y, weights, backend=self._backend_for(X, y, weights)
            )
        else:
            earlier = getattr(self, "_statistics", None) or SufficientStats.from_fit(self.result_)
            statistics = earlier.updated(X, y, weights)
        result = statistics.fit(fit_intercept=self.fit_intercept, alpha=self.alpha)
        if first:
            validate_data(self, X, y, skip_check_array=True)
        return self._adopt(result, statistics)

    def predict(self, X: Any) -> UserArray:
        """One prediction for each row. A frame's columns are matched by name."""
        X = self._like_training(X)
        fitted, given = backends.of(self.coef_), backends.of(X) or HOST
        if sklearn.get_config()["array_api_dispatch"] and not self.backend and given != fitted:
            raise InputError(
                f"Inputs passed to {type(self).__name__}.predict() must use the same namespace "
                f"and device as those passed to fit(): got {given}, not {fitted}."
            )
        return self._current_fit().predict(X)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The centred R², computed where X lives."""
        X, y, sample_weight = by_position(self._like_training(X), y, sample_weight)
        return self._current_fit().score(X, y, sample_weight=sample_weight)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.array_api_support = tags.input_tags.sparse = tags.target_tags.multi_output = True
        return tags

    def _backend_for(self, X: Any, *others: Any) -> str | None:
        """In scikit-learn everything follows X. Naming its library moves the others there."""
        if self.backend is not None or (home := backends.of(X)) is None:
            return self.backend
        places = [place for place in map(backends.of, others) if place not in (None, home, HOST)]
        return None if home.on_host and not places else home.name

    def _adopt(self, result: Fit, statistics: SufficientStats | None = None) -> Self:
        # Unlike the fit, the statistics keep the declared levels that have no rows yet.
        self.result_, self._statistics = result, statistics
        fresh = copy.copy(result)  # It shares no cached array, which the user may write to.
        self.coef_, self.intercept_, self.rank_ = fresh.coef, fresh.intercept, result.rank
        return self

    def _current_fit(self) -> Fit:
        """`result_`, with its unrounded coefficients, unless the user has set others."""
        result = getattr(self, "result_", None)
        own = getattr(self, "feature_names_in_", None)
        features = None if own is None else tuple(own)
        if result is not None and (features is None or result.schema.has_levels):
            features = result.feature_names
        targets = result and result.target_names
        coef = names.coefficients_by_name("coef_", self.coef_, features, targets)
        intercept = names.vector_by_name("intercept_", self.intercept_, targets)
        given = [names.numbers(backends.move(part, HOST)) for part in (coef, intercept)]
        if result is not None:
            fitted = backends.move((result.coef, result.intercept), HOST)
            if features == result.feature_names and all(map(np.array_equal, given, fitted)):
                return result  # type: ignore[no-any-return]
        coef, intercept = np.atleast_2d(given[0]), given[1].reshape(-1)
        (count, d), single = coef.shape[-2:], given[0].ndim < 2
        columns = None if features is None else tuple(map(Column, features))
        if result is not None and result.schema.has_levels:
            columns = result.schema.columns
        d = d if features is None else len(features)
        targets = targets if targets and len(targets) == count else None
        dtype = "float64" if result is None else result.schema.dtype
        schema = Schema((EPSILON,) * d, columns, count, single, targets, dtype)
        if coef.shape != (count, schema.n_features) or len(intercept) not in (1, count):
            raise InputError(
                f"coef_ and intercept_ have shapes {given[0].shape} and {given[1].shape}, which do "
                f"not suit {schema.n_features} features."
            )
        return _with_coefficients(result, schema, coef.T, np.broadcast_to(intercept, count))

    def _like_training(self, X: Any) -> Any:
        check_is_fitted(self)
        X, known = _as_matrix(X), getattr(self, "feature_names_in_", None)
        given = names.column_names(X) or ()
        # scikit-learn would refuse columns in another order, which the fit can match by name.
        if known is None or not set(known) <= set(given):
            validate_data(self, X, reset=False, skip_check_array=True)
        return X


def _with_coefficients(like: Fit | None, schema: Schema, coef: Floats, intercept: Floats) -> Fit:
    """A fit that only predicts and scores, from arrays of shapes (d, k) and (k,)."""
    unknown = np.full_like(intercept, np.nan)
    solution = Solution(
        fit_intercept=True,
        solver=None,
        penalty=Penalty(),
        loss=Squared(),
        counts=Counts(schema, 0, 0, 0, 0.0),
        coef=coef,
        intercept=intercept,
        residual_norm=unknown,
        total_norm=unknown,
    )
    return Fit(solution, HOST if like is None else like.backend)


def _as_matrix(X: Any) -> Any:
    """X as it is, unless scikit-learn has its own way to convert or refuse it."""
    if kinds.is_frame(X):
        frames.wrap("X", X)  # This refuses a lazy one.
    known = kinds.is_frame(X) or dask.is_collection(X) or kinds.is_sparse(X) or backends.of(X)
    if known or lazy_arrays.is_large(X) or names.column_names(X):
        usable = len(X.shape) == 2 and X.shape[1] > 0
        if usable and not (backends.of(X) is HOST and X.dtype.kind in "cO"):
            return X
    array = check_array(backends.move(X, HOST), ensure_all_finite=False, input_name="X")
    if isinstance(X, list | tuple) or getattr(X, "dtype", None) == "O":
        # The conversion would have rounded Python's integers.
        return np.asarray(X, dtype=object) if (abs(array) >= integers.LIMIT).any() else array
    return array


def _as_weights(weights: Any, X: Any) -> Any:
    """scikit-learn takes one number as the weight of every row."""
    return (
        np.full(len(X) if dask.is_collection(X) else X.shape[0], weights)
        if isinstance(weights, int | float)
        else weights
    )


def _require_target(y: Any) -> None:
    if y is None:
        raise InputError("LinearRegression requires y to be passed, but the target y is None.")
