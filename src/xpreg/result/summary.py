"""What a fit says of itself: one line, a table, and a report."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from xpreg.backends import Mask
from xpreg.data import listing
from xpreg.data.schema import brief
from xpreg.result.report import Report

if TYPE_CHECKING:
    from xpreg.result.fit import Fit


def one_line(fit: Fit) -> str:
    solution, share = fit.solution, "r2" if fit.loss.is_squared else "share_explained"
    facts: dict[str, object] = {"n_obs": fit.n_obs, "features": fit.schema.n_features}
    facts |= {"rank": fit.rank, share: brief(fit.diagnostics.share_explained())}
    penalty = solution.penalty
    if not (fit.loss.is_squared and penalty.is_zero):
        facts |= {"loss": fit.loss, "alpha": brief(penalty.alpha)}
    if penalty.has_l1:
        facts["l1"] = brief(penalty.l1)
    if penalty.has_bounds:
        facts["bounds"] = f"({brief(penalty.lower)}, {brief(penalty.upper)})"
    if fit.solver == "Iterative":
        facts["solver"] = fit.solver
    if fit.n_dropped:
        facts["n_dropped"] = fit.n_dropped
    if not fit.converged:
        facts["converged"] = False
    facts["intercept"] = brief(solution.intercept)
    if fit.schema.single_target:
        facts["coef"] = brief(solution.coef[:, 0], brackets=True)
    return f"Fit({', '.join(f'{name}={value}' for name, value in facts.items())})"


def table(fit: Fit, level: float) -> dict[str, Any]:
    schema, shown = fit.schema, _fitted_parameters(fit)
    numbers = {"coef": fit.solution.parameters}
    if not fit.why_no_inference:
        distribution = fit.distribution
        lower, upper = distribution.interval(level)
        numbers |= {"stderr": distribution.stderr, "t": distribution.t_values}
        numbers |= {"p_value": distribution.p_values, "lower": lower, "upper": upper}
    terms = ["intercept", *fit.terms][shown]
    targets = schema.target_names or [f"y{j}" for j in range(schema.n_targets)]
    labels = {} if schema.single_target else {"target": [y for y in targets for _ in terms]}
    columns = {name: values[:, shown].flatten() for name, values in numbers.items()}
    return {**labels, "term": terms * schema.n_targets, **columns}


def report(fit: Fit, level: float) -> Report:
    columns, identified = table(fit, level), fit.diagnostics.identified()
    known = np.tile(identified[_fitted_parameters(fit)], fit.schema.n_targets)
    columns["coef"] = np.where(known, columns["coef"], np.nan)
    heading = [_first_line(fit)]
    if not fit.why_no_inference:
        heading += _inference_lines(fit, level)
    return Report.of(heading, columns, _notes(fit, identified))


def _fitted_parameters(fit: Fit) -> slice:
    """Among [intercept, coef]."""
    return slice(0 if fit.solution.fit_intercept else 1, None)


def _first_line(fit: Fit) -> str:
    squared, penalty = fit.loss.is_squared, fit.solution.penalty
    line = "Least squares" if squared else f"{fit.loss!r} regression"
    if fit.target_names:
        line += f" for {', '.join(fit.target_names)}"
    if not penalty.is_zero:
        line += f", {penalty}"
    line += f": {fit.n_obs} observations"
    if fit.rank is not None:
        line += f", rank {fit.rank}"
    if not np.isnan(share := fit.diagnostics.share_explained()).all():
        line += f", {'R2' if squared else 'share of loss explained'} {brief(share)}"
    return line


def _inference_lines(fit: Fit, level: float) -> list[str]:
    test = fit.f_test
    overall = {
        "adjusted R2": fit.adjusted_r2,
        "residual sd": fit.likelihood.sigma,
        f"F({test.df_numerator}, {test.df_denominator})": test.statistic,
        "p": test.p_value,
    }
    criteria = {"log-likelihood": fit.log_likelihood, "AIC": fit.aic, "BIC": fit.bic}
    lines = [
        ", ".join(f"{name} {brief(value)}" for name, value in facts.items())
        for facts in (overall, criteria)
    ]
    return [*lines, f"{fit.covariance_estimate}, {100 * level:g}% intervals"]


def _notes(fit: Fit, identified: Mask) -> list[str]:
    notes = []
    if fit.n_dropped:
        notes.append(f"Rows dropped for missing values: {fit.n_dropped}.")
    terms = zip(["intercept", *fit.terms], identified, strict=True)
    if dependent := [term for term, known in terms if not known]:
        notes.append(f"Not identified by the design, so no standard error: {listing(dependent)}.")
    if reason := fit.why_no_inference:
        notes.append(f"No standard errors: {reason}.")
    elif fit.df_resid == 0:
        notes.append("No residual degrees of freedom, so no standard errors.")
    return notes
