"""What a fit says of itself: one line, a table, and a report."""

from __future__ import annotations

from collections.abc import Sequence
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
    if solution.effects:
        facts["absorbed"] = solution.effects.names
    else:
        facts["intercept"] = brief(solution.intercept)
    if fit.schema.single_target:
        facts["coef"] = brief(solution.coef[:, 0], brackets=True)
    return f"Fit({', '.join(f'{name}={value}' for name, value in facts.items())})"


def table(fit: Fit, level: float, chosen: str | Sequence[str] | None = None) -> dict[str, Any]:
    schema = fit.schema
    shown = _fitted_parameters(fit) if chosen is None else fit.named.positions(chosen)
    numbers = {"coef": fit.solution.parameters}
    if not fit.why_no_inference:
        distribution = fit.distribution
        lower, upper = distribution.interval(level)
        numbers |= {"stderr": distribution.stderr, "t": distribution.t_values}
        numbers |= {"p_value": distribution.p_values, "lower": lower, "upper": upper}
    names = ["intercept", *fit.terms]
    terms = [names[j] for j in shown]
    targets = schema.target_names or [f"y{j}" for j in range(schema.n_targets)]
    labels = {} if schema.single_target else {"target": [y for y in targets for _ in terms]}
    columns = {name: values[:, shown].flatten() for name, values in numbers.items()}
    return {**labels, "term": terms * schema.n_targets, **columns}


def report(fit: Fit, level: float) -> Report:
    columns, identified = table(fit, level), fit.diagnostics.identified()
    known = np.tile(identified[_fitted_parameters(fit)], fit.schema.n_targets)
    columns["coef"] = np.where(known, columns["coef"], np.nan)
    heading = [_first_line(fit), *_effect_lines(fit)]
    if not fit.why_no_inference:
        heading += _inference_lines(fit, level)
    return Report.of(heading, columns, _notes(fit, identified))


def _fitted_parameters(fit: Fit) -> list[int]:
    """Among [intercept, coef]."""
    return list(range(0 if fit.solution.fit_intercept else 1, 1 + fit.schema.n_features))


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
    return line + f", within R2 {brief(fit.within_r2)}" if fit.solution.effects else line


def _effect_lines(fit: Fit) -> list[str]:
    if (effects := fit.solution.effects) is None:
        return []
    sizes = (len(effect.labels) for effect in effects.each)
    return [
        f"absorbed {name}: {size} levels" for name, size in zip(effects.names, sizes, strict=True)
    ]


def _inference_lines(fit: Fit, level: float) -> list[str]:
    test = fit.f_test
    overall = {f"F({test.df_numerator}, {test.df_denominator})": test.statistic, "p": test.p_value}
    each = [overall if test.df_numerator else {}]
    if fit.loss.is_squared:
        each[0] = {"adjusted R2": fit.adjusted_r2, "residual sd": fit.likelihood.sigma} | each[0]
        each.append({"log-likelihood": fit.log_likelihood, "AIC": fit.aic, "BIC": fit.bic})
    lines = [
        ", ".join(f"{name} {brief(value)}" for name, value in facts.items())
        for facts in each
        if facts
    ]
    return [*lines, f"{fit.covariance_estimate}, {100 * level:g}% intervals"]


def _notes(fit: Fit, identified: Mask) -> list[str]:
    notes = []
    if fit.n_dropped:
        notes.append(f"Rows dropped for missing values: {fit.n_dropped}.")
    if fit.n_singletons:
        notes.append(f"Rows alone in their level, which do not count: {fit.n_singletons}.")
    terms, effects = np.array(["intercept", *fit.terms], object), fit.solution.effects
    explained = np.isin(np.arange(-1, len(fit.terms)), effects.explained if effects else ())
    if explained.any():
        notes.append(
            f"Not identified, as the effects explain it: {listing(list(terms[explained]))}."
        )
    if dependent := list(terms[~identified & ~explained]):
        notes.append(f"Not identified by the design, so no standard error: {listing(dependent)}.")
    if reason := fit.why_no_inference:
        notes.append(f"No standard errors: {reason}.")
    elif fit.df_resid == 0:
        notes.append("No residual degrees of freedom, so no standard errors.")
    elif unknown := list(terms[identified & np.isnan(fit.distribution.stderr).any(axis=0)]):
        notes.append(f"No positive variance could be estimated for {listing(unknown)}.")
    return notes
