"""The one result type. It puts together what `inference` and `Predictor` work out."""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, fields
from typing import Any

from xpreg.backends import HOST, Array, Backend, UserArray
from xpreg.data import Rows, Schema, dask
from xpreg.data.files.paths import PathLike
from xpreg.errors import InferenceError, InputError
from xpreg.formula import Model
from xpreg.inference import (
    CovarianceEstimate,
    Diagnostics,
    Likelihood,
    SamplingDistribution,
    row_statistics,
    wald,
    why_no_inference,
)
from xpreg.inference.diagnostics import share_of
from xpreg.inference.restrictions import read_restrictions
from xpreg.inference.terms import Terms
from xpreg.inference.wald import WaldTest
from xpreg.losses import Loss
from xpreg.result import storage, summary
from xpreg.result.effects import by_label
from xpreg.result.output import Output, holding_squares
from xpreg.result.predictor import Predictor
from xpreg.result.report import Report
from xpreg.result.terms import terms_of
from xpreg.solve import PenaltyPath, Solution


@dataclass(frozen=True, eq=False, repr=False)
class Fit:
    """A fitted linear model.

    Arrays come back in the input's library, device and float dtype. A statistic such as `r2` is
    a float, or an array with one value for each target.
    """

    solution: Solution
    backend: Backend
    missing: str = "raise"
    covariance_estimate: CovarianceEstimate = field(default_factory=CovarianceEstimate)
    model: Model | None = None

    #: `fit[name]` makes it no sequence.
    __iter__ = None

    def __getstate__(self) -> dict[str, Any]:
        # Cached results may be device arrays, which do not all survive pickling.
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def __repr__(self) -> str:
        return summary.one_line(self)

    # The parts, in float64 on the host. Plots, the command and the estimator build on these.

    @property
    def schema(self) -> Schema:
        return self.solution.schema

    @functools.cached_property
    def predictor(self) -> Predictor:
        return Predictor.of(self.solution, self.backend, self.missing, self.model)

    @functools.cached_property
    def diagnostics(self) -> Diagnostics:
        return Diagnostics(self.solution)

    @functools.cached_property
    def likelihood(self) -> Likelihood:
        return Likelihood(self.diagnostics)

    @functools.cached_property
    def distribution(self) -> SamplingDistribution:
        return SamplingDistribution(self.diagnostics, self.covariance_estimate)

    @functools.cached_property
    def named(self) -> Terms:
        return terms_of(self.terms, self.schema, self.model)

    @functools.cached_property
    def _output(self) -> Output:
        return Output(self.backend, self.schema)

    # The estimate

    @functools.cached_property
    def coef(self) -> UserArray:
        """The slopes: shape (d,), or (k, d) for k targets."""
        return self._output.per_target(self.solution.coef.T)

    @functools.cached_property
    def intercept(self) -> UserArray:
        """Shape (), or (k,) for k targets. Zero where none was fitted."""
        return self._output.per_target(self.solution.intercept)

    def __getitem__(self, name: str) -> Any:
        """The coefficient called `name`, or a dict of those of a term with several."""
        names, parameters = ["intercept", *self.terms], self.solution.parameters
        found = {
            names[j]: self._output.statistic(parameters[:, j]) for j in self.named.positions([name])
        }
        return found if len(found) > 1 else found.popitem()[1]

    @functools.cached_property
    def effects(self) -> dict[str, dict[Any, Any]]:
        """For each absorbed column, its labels' effects: floats, or NumPy arrays by target.

        The first column's hold the constant. Any other's are zero at its first label, in each
        connected set.
        """
        return by_label(self.solution)

    @property
    def formula(self) -> str | None:
        """The text that `fit_formula` was given."""
        return None if self.model is None else self.model.text

    @property
    def feature_names(self) -> tuple[str, ...] | None:
        """A name for each coefficient, where X had named columns."""
        return self.schema.feature_names

    @functools.cached_property
    def terms(self) -> tuple[str, ...]:
        """`feature_names`, or else "x0", "x1" and so on, as in the summary and `wald_test`."""
        return self.feature_names or tuple(f"x{j}" for j in range(self.schema.n_features))

    @property
    def target_names(self) -> tuple[str, ...] | None:
        """A name for each target, where y had them."""
        return self.schema.target_names

    @property
    def n_obs(self) -> int:
        """The number of rows that were used, have a positive weight and are no singletons."""
        return self.solution.counts.n_obs

    @property
    def n_singletons(self) -> int:
        """The number of rows that an absorbed effect fits exactly, being alone in their level."""
        return self.solution.counts.n_singletons

    @property
    def n_dropped(self) -> int:
        """The number of rows that ``missing="drop"`` left out."""
        return self.solution.counts.n_dropped

    @property
    def alpha(self) -> Any:
        """The ridge penalty, as given or chosen: a float, or a NumPy array by target."""
        return copy.copy(self.solution.penalty.alpha)

    @property
    def l1(self) -> Any:
        """The L1 penalty, as given or chosen: a float, or a NumPy array by feature."""
        return copy.copy(self.solution.penalty.l1)

    @property
    def bounds(self) -> tuple[Any, Any] | None:
        """(lower, upper), each a float or a NumPy array by feature. An open end is infinite."""
        penalty = self.solution.penalty
        return copy.deepcopy((penalty.lower, penalty.upper)) if penalty.has_bounds else None

    @property
    def standardize(self) -> bool:
        """Whether the penalties are in units of each column's standard deviation."""
        return self.solution.penalty.standardize

    @property
    def path(self) -> PenaltyPath | None:
        """What cross-validation tried: a `RidgePath` or a `LassoPath`."""
        return self.solution.path

    @property
    def solver(self) -> str | None:
        """The name of the solver that ran. A descent saved by release 0.1.0 has none."""
        return self.solution.solver

    @property
    def loss(self) -> Loss:
        """The loss, with Huber's default threshold filled in."""
        return self.solution.loss

    @property
    def converged(self) -> bool:
        """Whether the optimum was reached. Only descent stops short of it."""
        return self.solution.converged

    @property
    def history(self) -> tuple[float, ...]:
        """The cost after each epoch of descent."""
        return self.solution.history

    # The design

    @property
    def rank(self) -> int | None:
        """The rank of the features, centred where there is an intercept."""
        return self.solution.rank

    @property
    def condition_number(self) -> float | None:
        """Of the features, centred and scaled to unit length. Infinite for a singular design."""
        return self.diagnostics.condition_number

    @property
    def vif(self) -> UserArray:
        """Each feature's variance inflation factor. Infinite for one that others determine."""
        return self._output.array(self.diagnostics.variance_inflation(), "float32")

    @property
    def factor_error(self) -> float | None:
        """Zero, unless the fit took a quicker factor that is exact only at its own solution.

        Then it estimates the relative error of variances and leverages. None without a factor.
        """
        return None if self.solution.factor is None else self.solution.factor.error

    # Goodness of fit

    @property
    def rss(self) -> Any:
        """The weighted residual sum of squares."""
        with HOST.scope():
            return self._output.squares(self.solution.residual_norm**2)

    @property
    def r2(self) -> Any:
        """R², uncentred where the model has no constant. A constant target, fitted, gives 1."""
        return self._output.statistic(1 - self.diagnostics.unexplained())

    @property
    def within_r2(self) -> Any:
        """The share that the features explain of what the absorbed effects leave."""
        if (effects := self.solution.effects) is None:
            raise InferenceError("The within R² is for a fit with absorbed effects.")
        unexplained = share_of(self.solution.residual_norm, effects.within_norm) ** 2
        return self._output.statistic(1 - unexplained)

    @property
    def share_explained(self) -> Any:
        """1 − the loss over that of the best constant: `r2`, for the squared loss.

        It is NaN for a `Custom` loss that is not zero where prediction and target agree.
        """
        return self._output.statistic(self.diagnostics.share_explained())

    # The likelihood

    @property
    def why_no_inference(self) -> str | None:
        """Why this fit has no standard errors or tests. None if it has them."""
        has_sandwich = self.covariance_estimate.roots is not None
        return why_no_inference(self.solution, has_sandwich=has_sandwich)

    @property
    def df_resid(self) -> int:
        """The residual degrees of freedom."""
        return self.distribution.df_residual

    @property
    def noise_variance(self) -> Any:
        """The unbiased estimate, rss / df_resid, for a row of weight 1."""
        return self._output.squares(self.likelihood.sigma**2)

    @property
    def noise_variance_ml(self) -> Any:
        """The maximum-likelihood estimate, rss / n_obs."""
        return self._output.squares(self.likelihood.variance_ml)

    @property
    def log_likelihood(self) -> Any:
        """At its maximum, which is infinite for an exact fit."""
        return self._output.statistic(self.likelihood.maximum)

    @property
    def aic(self) -> Any:
        """Akaike's criterion. The noise variance is not counted as a parameter."""
        return self._output.statistic(self.likelihood.aic)

    @property
    def bic(self) -> Any:
        """The Bayesian criterion. The noise variance is not counted as a parameter."""
        return self._output.statistic(self.likelihood.bic)

    @property
    def adjusted_r2(self) -> Any:
        """R² with each sum of squares over its degrees of freedom."""
        return self._output.statistic(self.likelihood.adjusted_r2)

    # Standard errors and tests

    @property
    def cov_type(self) -> str:
        """The kind of covariance behind the standard errors."""
        return self.covariance_estimate.name

    @property
    def covariance(self) -> UserArray:
        """Of [intercept, coef], or of coef alone where no intercept was fitted."""
        first = 0 if self.solution.fit_intercept else 1
        covariance = self.distribution.matrices()[:, first:, first:]
        return self._output.per_target(covariance, holding_squares(covariance.diagonal(0, -2, -1)))

    @property
    def stderr(self) -> UserArray:
        """The standard errors of `coef`. NaN for one that the design does not identify."""
        return self._output.per_target(self.distribution.stderr[:, 1:])

    @property
    def intercept_stderr(self) -> UserArray:
        """The standard error of `intercept`. Zero where none was fitted."""
        return self._output.per_target(self.distribution.stderr[:, 0])

    @property
    def t_values(self) -> UserArray:
        """`coef` over `stderr`. The intercept's is in `table()`."""
        return self._output.per_target(self.distribution.t_values[:, 1:], "float32")

    @property
    def p_values(self) -> UserArray:
        """Two-sided, for `coef`. The intercept's is in `table()`."""
        return self._output.per_target(self.distribution.p_values[:, 1:], "float32")

    def confidence_interval(self, level: float = 0.95) -> tuple[UserArray, UserArray]:
        """(lower, upper) for `coef`. The intercept's is in `table()`."""
        lower, upper = self.distribution.interval(level)
        return self._output.per_target(lower[:, 1:]), self._output.per_target(upper[:, 1:])

    @property
    def f_test(self) -> WaldTest:
        """That the fitted values are constant or, where the model has no constant, zero."""
        return self._test_output(wald.overall_test(self.distribution))

    def wald_test(self, restrictions: Any, values: Any = 0.0) -> WaldTest:
        """That `restrictions` · parameters = `values`.

        `restrictions` is names of features or of whole terms; equations such as ``"a = 0.1"`` or
        ``"a + b = 1, c = d"``; a frame, series or dict labelled with features or "intercept"; or a
        matrix with a column for each of `coef`, or with one more in front for the intercept.
        """
        distribution = self.distribution
        matrix, values = read_restrictions(restrictions, values, self.named)
        return self._test_output(wald.restrictions_test(distribution, matrix, values))

    def _test_output(self, test: WaldTest) -> WaldTest:
        statistic, p_value = map(self._output.statistic, (test.statistic, test.p_value))
        return test._replace(statistic=statistic, p_value=p_value)

    # Given rows

    def predict(self, X: Any, unseen: str = "raise", *, absorb: Any = None) -> UserArray:
        """One prediction for each row of X. A frame's columns are matched by name.

        A Dask array gives a lazy array, and a Dask frame a lazy series or frame on its own index.
        With ``unseen="nan"``, a row with a level that the fit never saw is predicted as NaN.

        After `fit_formula`, X holds the raw columns, here and below, and y may be left out. After
        ``fit(absorb=)``, the rows' labels are `absorb`, or else X's columns of the effects' names.
        """
        return self.predictor.taking(unseen).predict(X, absorb)

    def residuals(
        self, X: Any, y: Any = None, *, unseen: str = "raise", absorb: Any = None
    ) -> UserArray:
        """y − prediction, for each row."""
        return self.predictor.taking(unseen).residuals(X, y, absorb)

    def score(
        self, X: Any, y: Any = None, *, sample_weight: Any = None, absorb: Any = None
    ) -> float:
        """The centred R² on these rows, averaged over the targets."""
        return self.predictor.score(X, y, sample_weight, absorb)

    def predict_interval(
        self,
        X: Any,
        level: float = 0.95,
        kind: str = "prediction",
        *,
        sample_weight: Any = None,
        unseen: str = "raise",
    ) -> tuple[UserArray, UserArray]:
        """(lower, upper) for a new observation or, with ``kind="mean"``, for its expectation.

        A new observation's noise variance is `noise_variance` over its weight. `unseen` is as in
        `predict`.
        """
        if kind not in ("prediction", "mean"):
            raise InputError(f"kind must be 'prediction' or 'mean'; got {kind!r}.")
        self._require_row_variances(of_noise=kind == "prediction")
        predictor, critical = self.predictor.taking(unseen), self.distribution.critical_value(level)
        if dask.is_collection(X) and sample_weight is None:
            lower, upper = (
                functools.partial(self._one_end, end, level, kind, unseen) for end in (0, 1)
            )
            return predictor.lazily(lower, X, "lower"), predictor.lazily(upper, X, "upper")

        def ends(rows: Rows) -> list[Array]:
            half = critical * row_statistics.prediction_stderr(
                self.distribution, rows, with_noise=kind == "prediction"
            )
            middle = predictor.fitted(rows)
            return [middle - half, middle + half]

        low, high = predictor.each_row(ends, X, weights=sample_weight)
        return low, high

    def _require_row_variances(self, *, of_noise: bool = True) -> None:
        if self.solution.effects is not None:
            raise InferenceError(
                "Intervals and leverages need the effects' own variances, which absorbing does not "
                "give. Fit the effects as categorical columns."
            )
        if of_noise and not (self.loss.is_squared or self.why_no_inference):
            raise InferenceError(
                f"{self.loss!r} has no model of the noise, so only kind='mean' intervals exist."
            )

    def _one_end(self, end: int, level: float, kind: str, unseen: str, X: Any) -> UserArray:
        return self.predict_interval(X, level, kind, unseen=unseen)[end]

    def leverage(self, X: Any, *, sample_weight: Any = None) -> UserArray:
        """The hat matrix's diagonal, for rows of the training data."""
        self._require_row_variances()
        if dask.is_collection(X) and sample_weight is None:
            return self.predictor.lazily(self.leverage, X, "leverage")

        def leverages(rows: Rows) -> Array:
            return row_statistics.leverage(self.distribution, rows)[:, 0]

        return self._of_training_rows(leverages, X, None, sample_weight, with_targets=False)

    def studentized_residuals(
        self, X: Any, y: Any = None, *, sample_weight: Any = None, external: bool = False
    ) -> UserArray:
        """y − prediction over its standard deviation, for rows of the training data.

        With `external`, each row's noise variance is estimated without that row.
        """
        self.predictor.require_target(y)
        self._require_row_variances()

        def studentized(rows: Rows) -> Array:
            residuals = self.predictor.unexplained(rows)
            return row_statistics.studentized(self.distribution, rows, residuals, external=external)

        return self._of_training_rows(studentized, X, y, sample_weight, with_targets=True)

    def _of_training_rows(
        self, compute: Callable[[Rows], Array], X: Any, y: Any, weights: Any, *, with_targets: bool
    ) -> UserArray:
        if weights is None and self.solution.counts.weighted:
            raise InputError("This fit is weighted. Pass these rows' weights as sample_weight.")
        return self.predictor.each_row(
            lambda rows: [compute(rows)], X, y, weights, with_targets=with_targets
        )[0]

    # Tables and files

    def table(
        self, level: float = 0.95, *, terms: str | Sequence[str] | None = None
    ) -> dict[str, Any]:
        """Columns for pandas or Polars: term, coef, stderr, t, p_value, lower and upper.

        Several targets add the column `target`. A fit without standard errors ends at `coef`.
        `terms` chooses the rows, by the names of features or of whole terms.
        """
        return summary.table(self, level, terms)

    def summary(self, level: float = 0.95) -> Report:
        """A compact table: a string in a terminal, and HTML in a notebook."""
        return summary.report(self, level)

    def save(self, path: PathLike) -> None:
        """Write one `.npz` file, atomically, for `xpreg.load`."""
        storage.write(
            path,
            storage.StoredFit(self.solution, self.missing, self.covariance_estimate, self.model),
        )
