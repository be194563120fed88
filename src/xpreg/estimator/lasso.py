"""The elastic net and the lasso, on scikit-learn's scale: the squared error is a weighted mean."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn.model_selection import check_cv
from sklearn.utils.validation import column_or_1d

from xpreg.arguments import require_count, require_number
from xpreg.backends import Floats, threads, to_host
from xpreg.descent import gradient as gradient_of_cost
from xpreg.errors import InputError
from xpreg.estimator.base import PenalisedModel, bounds_for
from xpreg.estimator.inputs import Inputs, on_host
from xpreg.estimator.routing import routed, router
from xpreg.losses import Squared
from xpreg.solve import CrossValidation, Penalty, Problem
from xpreg.solve.cross_validation import as_positions
from xpreg.solve.factored import Factored
from xpreg.solve.search import held_out_errors
from xpreg.solve.splits import split_rows
from xpreg.solve.squares import Squares

#: scikit-learn's whole grid, where no slope would leave zero even without a penalty.
_LEAST_ALPHA = 1e-15


class _ElasticNetModel(PenalisedModel):
    positive: bool

    def _fit_mixed(self, inputs: Inputs, alpha: float, l1_ratio: float) -> Self:
        weight = inputs.total_weight()
        penalty = _mixed(require_number("alpha", alpha), _ratio(l1_ratio)).times(weight)
        self._fit(inputs, penalty.alpha, penalty.l1, self.positive)
        gaps = self._duality_gaps(inputs) / weight
        single = len(gaps) == 1
        self.dual_gap_: Any = gaps[0] if single else gaps
        self.n_iter_: Any = 1 if single else [1] * len(gaps)
        return self

    def _duality_gaps(self, inputs: Inputs) -> Floats:
        """For each target, how far the cost can be above the least. It is rounding."""
        solution = self.result_.solution
        w, (ridge, l1) = solution.coef, (solution.penalty.alpha, solution.penalty.l1)
        if solution.factor is None:
            options = {"sample_weight": inputs.weights}
            slopes = w.T[0] if solution.schema.single_target else w.T
            level = solution.intercept[0] if solution.schema.single_target else solution.intercept
            y = on_host("y", inputs.y).reshape(-1, *slopes.shape[:-1])
            gradient = to_host(
                gradient_of_cost(slopes, level, inputs.X, y, **options)[0]
            ).T.reshape(w.shape)
        else:
            whole = Factored(solution.factor, solution.fit_intercept)
            gradient = np.column_stack(
                [whole.quadratic(j).gradient(own) for j, own in enumerate(w.T)]
            )
        pull = -gradient - ridge * w
        excess = np.max(pull if self.positive else abs(pull), axis=0, initial=0.0)
        if not l1:
            return np.asarray(
                np.sum(np.where((w != 0) | (pull > 0), pull, 0) ** 2, axis=0) / (2 * ridge or 1)
            )
        # The dual point is the residual, scaled down until no column pulls harder than l1.
        scale = l1 / np.maximum(excess, l1)
        squares = solution.residual_norm**2 + ridge * np.sum(w**2, axis=0)
        gaps = (1 - scale) ** 2 * squares / 2 + np.sum(l1 * abs(w) - scale * pull * w, axis=0)
        return np.asarray(np.maximum(gaps, 0.0))


class ElasticNet(_ElasticNetModel):
    """scikit-learn's: ½ mean(r²) + `alpha` · (`l1_ratio` ‖w‖₁ + ½ (1 − `l1_ratio`) ‖w‖²).

    It finds the optimum itself, so `precompute`, `max_iter`, `copy_X`, `tol`, `warm_start`,
    `random_state` and `selection` have no effect, and `n_iter_` is 1.
    """

    def __init__(
        self,
        alpha: float = 1.0,
        *,
        l1_ratio: float = 0.5,
        fit_intercept: bool = True,
        precompute: Any = False,
        max_iter: int = 1000,
        copy_X: bool = True,
        tol: float = 1e-4,
        warm_start: bool = False,
        positive: bool = False,
        random_state: Any = None,
        selection: str = "cyclic",
        backend: str | None = None,
    ) -> None:
        self.alpha, self.l1_ratio, self.fit_intercept = alpha, l1_ratio, fit_intercept
        self.positive, self.backend = positive, backend
        self.precompute, self.max_iter, self.copy_X, self.tol = precompute, max_iter, copy_X, tol
        self.warm_start, self.random_state, self.selection = warm_start, random_state, selection

    def fit(self, X: Any, y: Any, sample_weight: Any = None, check_input: bool = True) -> Self:
        """Fit. The input is checked whatever `check_input` says."""
        return self._fit_mixed(Inputs.of(self, X, y, sample_weight), self.alpha, self.l1_ratio)

    @property
    def sparse_coef_(self) -> Any:
        """`coef_` as a SciPy matrix, with a row for each target."""
        from scipy.sparse import csr_matrix

        return csr_matrix(np.atleast_2d(to_host(self.coef_)))


class Lasso(ElasticNet):
    """scikit-learn's: `ElasticNet` with an `l1_ratio` of 1."""

    def __init__(
        self,
        alpha: float = 1.0,
        *,
        fit_intercept: bool = True,
        precompute: Any = False,
        copy_X: bool = True,
        max_iter: int = 1000,
        tol: float = 1e-4,
        warm_start: bool = False,
        positive: bool = False,
        random_state: Any = None,
        selection: str = "cyclic",
        backend: str | None = None,
    ) -> None:
        super().__init__(l1_ratio=1.0, **_arguments(locals()))


class ElasticNetCV(_ElasticNetModel):
    """scikit-learn's: the best `alpha_` and `l1_ratio_`. All folds together take one pass.

    `precompute`, `max_iter`, `tol`, `copy_X`, `verbose`, `n_jobs`, `random_state` and `selection`
    have no effect.
    """

    def __init__(
        self,
        *,
        l1_ratio: Any = 0.5,
        eps: float = 1e-3,
        alphas: Any = 100,
        fit_intercept: bool = True,
        precompute: Any = "auto",
        max_iter: int = 1000,
        tol: float = 1e-4,
        cv: Any = None,
        copy_X: bool = True,
        verbose: Any = 0,
        n_jobs: int | None = None,
        positive: bool = False,
        random_state: Any = None,
        selection: str = "cyclic",
        backend: str | None = None,
    ) -> None:
        self.l1_ratio, self.eps, self.alphas, self.cv = l1_ratio, eps, alphas, cv
        self.fit_intercept, self.positive, self.backend = fit_intercept, positive, backend
        self.precompute, self.max_iter, self.tol, self.copy_X = precompute, max_iter, tol, copy_X
        self.verbose, self.n_jobs = verbose, n_jobs
        self.random_state, self.selection = random_state, selection

    def fit(self, X: Any, y: Any, sample_weight: Any = None, **params: Any) -> Self:
        """Choose the penalty, and fit with it. `params`, such as `groups`, go to `cv`."""
        inputs = Inputs.of(self, X, y, sample_weight)
        if len(np.shape(y := on_host("y", inputs.y))) > 1:
            if y.shape[1] > 1:
                raise InputError(f"For multi-task outputs, use MultiTask{type(self).__name__}.")
            inputs = inputs._replace(y=column_or_1d(y, warn=True))
        ratios = [_ratio(ratio) for ratio in np.atleast_1d(self.l1_ratio)]
        bounds, rows = bounds_for(self.positive), self._open(inputs)
        problem = Problem.of(self.fit_intercept, 0.0, CrossValidation(2), bounds, False, Squared())
        pairs = check_cv(self.cv).split(inputs.X, y, **routed(self, params, "splitter"))
        pairs = as_positions(pairs, len(rows))
        with rows.scope(), threads.for_algebra(min(len(rows), rows.schema.n_features)):
            whole, splits = split_rows(rows, pairs, problem)
            grids = np.array([self._grid(whole, problem.penalty, ratio) for ratio in ratios])
            errors = []
            for split in splits:
                weight, held_out = (side.moments.total_weight for side in split)
                for ratio, grid in zip(ratios, grids, strict=True):
                    path = [
                        _mixed(alpha * weight, ratio, problem.penalty) for alpha in grid.tolist()
                    ]
                    errors.append(held_out_errors(split, path)[:, 0] / held_out)
        mse = np.moveaxis(np.reshape(errors, (len(pairs), *grids.shape)), 0, 2)
        best = np.unravel_index(np.argmin(mse.mean(axis=2)), grids.shape)
        self.alpha_, self.l1_ratio_ = grids[best], ratios[best[0]]
        self.alphas_ = grids if len(ratios) > 1 and not np.ndim(self.alphas) else grids[0]
        self.mse_path_ = np.squeeze(mse)
        return self._fit_mixed(inputs, self.alpha_, self.l1_ratio_)

    def _grid(self, whole: Squares, bounded: Penalty, l1_ratio: float) -> Floats:
        """By falling penalty."""
        if np.ndim(self.alphas):
            if not len(self.alphas):
                raise InputError("alphas is empty.")
            return np.sort([require_number("Each of alphas", alpha) for alpha in self.alphas])[::-1]
        count = 100 if self.alphas is None else self.alphas
        require_count("alphas", count)
        if l1_ratio == 0:
            raise InputError("With l1_ratio=0 no alpha makes every slope zero. Give alphas to try.")
        largest = whole.largest_l1(bounded) / whole.moments.total_weight / l1_ratio
        if largest <= _LEAST_ALPHA:
            return np.full(count, _LEAST_ALPHA)
        return np.geomspace(
            largest, largest * require_number("eps", self.eps, positive=True), count
        )

    def get_metadata_routing(self) -> Any:
        return router(self, splitter=check_cv(self.cv))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = tags.array_api_support = False
        return tags


class LassoCV(ElasticNetCV):
    """scikit-learn's: `ElasticNetCV` with an `l1_ratio` of 1."""

    def __init__(
        self,
        *,
        eps: float = 1e-3,
        alphas: Any = 100,
        fit_intercept: bool = True,
        precompute: Any = "auto",
        max_iter: int = 1000,
        tol: float = 1e-4,
        copy_X: bool = True,
        cv: Any = None,
        verbose: Any = False,
        n_jobs: int | None = None,
        positive: bool = False,
        random_state: Any = None,
        selection: str = "cyclic",
        backend: str | None = None,
    ) -> None:
        super().__init__(l1_ratio=1.0, **_arguments(locals()))


def _arguments(names: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in names.items() if name not in ("self", "__class__")}


def _ratio(l1_ratio: Any) -> float:
    if (ratio := require_number("l1_ratio", l1_ratio)) > 1:
        raise InputError(f"l1_ratio must lie from 0 to 1; got {ratio:g}.")
    return ratio


def _mixed(alpha: float, l1_ratio: float, bounded: Penalty | None = None) -> Penalty:
    return replace(bounded or Penalty(), alpha=alpha * (1 - l1_ratio), l1=alpha * l1_ratio)
