"""What every estimator shares: fitting, predicting from its attributes, and nested parameters."""

from __future__ import annotations

import copy
import dataclasses
import math
import warnings
from dataclasses import replace
from typing import Any, Self

import numpy as np
import sklearn
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.exceptions import UndefinedMetricWarning
from sklearn.utils.validation import check_is_fitted, validate_data

from xpreg import api, backends
from xpreg.arguments import require_flag
from xpreg.backends import HOST, Floats, UserArray
from xpreg.data import EPSILON, ROUNDOFF, Column, Counts, Rows, Schema, dask, names, open_rows
from xpreg.data.alignment import by_position
from xpreg.errors import InputError
from xpreg.estimator.inputs import Inputs, as_matrix
from xpreg.losses import Squared
from xpreg.result import Fit
from xpreg.solve import Penalty, Problem, Solution, Solver


class LinearModel(RegressorMixin, BaseEstimator):  # type: ignore[misc]
    """Fitting sets `coef_`, `intercept_`, `n_features_in_`, `feature_names_in_` where X has them,
    and `result_`, the whole `Fit`. Predictions follow `coef_` and `intercept_`, and rows are
    matched by position, as in scikit-learn.
    """

    fit_intercept: bool
    backend: str | None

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
        score = self._current_fit().score(X, y, sample_weight=sample_weight)
        if not dask.is_collection(X) and X.shape[0] == 1:
            warnings.warn("R² is not defined for one row.", UndefinedMetricWarning, stacklevel=2)
            return math.nan
        return score

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.array_api_support = tags.input_tags.sparse = tags.target_tags.multi_output = True
        return tags

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """With the settings of a loss, solver or cross-validation, as in `loss__delta`."""
        parameters: dict[str, Any] = super().get_params(deep)
        for name, value in list(parameters.items()) if deep else ():
            parameters |= {f"{name}__{own}": getattr(value, own) for own in _settings(value)}
        return parameters

    def set_params(self, **parameters: Any) -> Self:
        """A loss, solver or cross-validation cannot change, so a nested setting replaces it."""
        super().set_params(**{key: own for key, own in parameters.items() if "__" not in key})
        changes: dict[str, dict[str, Any]] = {}
        for key, value in parameters.items():
            name, nested, own = key.partition("__")
            if own in _settings(getattr(self, name, None)):
                changes.setdefault(name, {})[own] = value
            elif nested and hasattr(getattr(self, name, None), "set_params"):
                super().set_params(**{key: value})
            elif nested:
                raise InputError(
                    f"Invalid parameter {key!r} for {self!r}, whose {name} has no such setting. "
                    f"Valid parameters are: {sorted(self.get_params())}."
                )
        for name, settings in changes.items():
            setattr(self, name, replace(getattr(self, name), **settings))
        return self

    def _solve(self, inputs: Inputs, problem: Problem, solver: Solver | None) -> Fit:
        job = api.Job.plan(problem, solver)
        reading = job.reading(inputs.backend(self.backend), "raise")
        result = job.run_on_data(*inputs, job.labels(*inputs[:2], None), None, reading)
        validate_data(self, inputs.X, inputs.y, skip_check_array=True)
        return result

    def _set_result(self, result: Fit) -> Self:
        fresh = copy.copy(result)  # It shares no cached array, which the user may write to.
        self.result_, self.coef_, self.intercept_ = result, fresh.coef, fresh.intercept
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
            same = np.array_equal(given[0], fitted[0]) and np.array_equiv(given[1], fitted[1])
            if same and features == result.feature_names:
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
        X, known = as_matrix(X), getattr(self, "feature_names_in_", None)
        given = names.column_names(X) or ()
        # scikit-learn would refuse columns in another order, which the fit can match by name.
        if known is None or not set(known) <= set(given):
            validate_data(self, X, reset=False, skip_check_array=True)
        return X


class PenalisedModel(LinearModel):
    """As scikit-learn's, its results have X's dtype, and one column of y gives flat slopes."""

    def _fit(
        self, inputs: Inputs, alpha: Any, l1: Any, positive: bool, solver: Solver | None = None
    ) -> Self:
        problem = Problem.of(self.fit_intercept, alpha, l1, bounds_for(positive), False, Squared())
        result = self._solve(inputs, problem, solver)
        solution, given = result.solution, result.schema
        schema = replace(given, dtype=dtype_of_features(given), single_target=given.n_targets == 1)
        counts = replace(solution.counts, schema=schema)
        self._set_result(replace(result, solution=replace(solution, counts=counts)))
        if not self.fit_intercept:
            self.intercept_ = 0.0
        elif schema.single_target and not given.single_target:
            self.intercept_ = self.intercept_[None]
        return self

    def _open(self, inputs: Inputs) -> Rows:
        problem = Problem(self.fit_intercept)
        reading = api.Job.plan(problem, None).reading(inputs.backend(self.backend), "raise")
        return open_rows(*inputs, reading=reading)


def dtype_of_features(schema: Schema) -> str:
    """float32 where X has nothing finer, whatever y has."""
    return "float32" if min(schema.roundoff) >= ROUNDOFF["float32"] else schema.dtype


def bounds_for(positive: bool) -> tuple[float, None] | None:
    return (0.0, None) if require_flag("positive", positive) else None


def _settings(value: Any) -> list[str]:
    is_ours = dataclasses.is_dataclass(value) and not hasattr(value, "get_params")
    return [field.name for field in dataclasses.fields(value) if field.init] if is_ours else []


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
