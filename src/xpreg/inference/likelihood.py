"""The Gaussian view of a least-squares fit: row i has noise of variance σ² / weightᵢ."""

from __future__ import annotations

import math

import numpy as np

from xpreg.backends import HOST, Floats
from xpreg.errors import InferenceError
from xpreg.inference import influence
from xpreg.inference.diagnostics import Diagnostics, why_no_factor
from xpreg.solve import Solution


def why_not_unpenalised(is_smooth: bool, is_unpenalised: bool) -> str | None:
    if not is_smooth:
        return (
            "l1 and bounds choose the slopes that are free from the same data, so least-squares "
            "statistics do not apply"
        )
    if not is_unpenalised:
        return (
            "ridge biases the coefficients, so least-squares statistics do not hold for alpha > 0"
        )
    return None


def why_no_inference(solution: Solution, *, has_sandwich: bool = False) -> str | None:
    """Without a sandwich estimate, only least squares has standard errors."""
    penalty, loss = solution.penalty, solution.loss
    if not (loss.is_squared or has_sandwich):
        reason = f"these statistics follow from least squares, and the loss is {loss!r}"
        could = influence.has_sandwich(loss) and penalty.is_zero and solution.converged
        return reason + ". For standard errors alone, fit with cov_type='HC1'" * could
    if penalised := why_not_unpenalised(penalty.is_smooth, penalty.is_zero):
        return penalised
    if not solution.converged:
        return "descent stopped before it reached the optimum"
    return why_no_factor(solution) if solution.factor is None else None


class Likelihood:
    """Each result has an entry for each target."""

    def __init__(self, diagnostics: Diagnostics) -> None:
        self._diagnostics, self._solution = diagnostics, diagnostics.solution
        solution = diagnostics.solution
        if reason := why_no_inference(solution):
            raise InferenceError(f"No likelihood or standard errors for this fit: {reason}.")
        self._n_obs = solution.counts.n_obs
        self.df = diagnostics.factor.degrees_of_freedom(solution.fit_intercept, solution.rank or 0)

    @property
    def sigma(self) -> Floats:
        """√(rss / residual degrees of freedom)."""
        return self._solution.residual_norm / math.sqrt(self.df.residual or math.nan)

    @property
    def variance_ml(self) -> Floats:
        return self._solution.residual_norm**2 / self._n_obs

    @property
    def maximum(self) -> Floats:
        """log L = ½ Σ log weightᵢ − (n / 2) (log(2π rss / n) + 1)."""
        with HOST.scope():
            log_variance = 2 * np.log(self._solution.residual_norm) - math.log(self._n_obs)
        each_row: Floats = math.log(2 * math.pi) + log_variance + 1
        return 0.5 * (self._solution.counts.log_weight - self._n_obs * each_row)

    @property
    def aic(self) -> Floats:
        return 2 * self.df.parameters - 2 * self.maximum

    @property
    def bic(self) -> Floats:
        return math.log(self._n_obs) * self.df.parameters - 2 * self.maximum

    @property
    def adjusted_r2(self) -> Floats:
        diagnostics = self._diagnostics
        # The user's own constant takes a degree of freedom from the total, as an intercept does.
        total = self._n_obs - (diagnostics.centred is not None or bool(self._solution.effects))
        return 1 - diagnostics.unexplained() * total / (self.df.residual or math.nan)
