"""Turn the last iterates into a solution, or into the reason why there is none."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from xpreg.backends import Floats, to_host
from xpreg.descent.baseline import Baseline
from xpreg.descent.objective import Evaluation, Objective
from xpreg.descent.preconditioning import Preconditioning
from xpreg.descent.stopping import fits_exactly
from xpreg.losses import Huber, Loss
from xpreg.solve import ShiftedIntercept, Solution


class Iterate(NamedTuple):
    """Where one target stands after an epoch. `stuck` means that no further epoch can help."""

    evaluation: Evaluation
    converged: bool
    stuck: bool = False

    @property
    def is_last(self) -> bool:
        return self.converged or self.stuck


def coef_and_intercept(
    objectives: list[Objective], iterates: list[Iterate]
) -> tuple[Floats, Floats]:
    """Of shapes (d, k) and (k,)."""
    coefs, intercepts = [], []
    for objective, iterate in zip(objectives, iterates, strict=True):
        coef, intercept = objective.coef_and_intercept(iterate.evaluation.point)
        coefs.append(to_host(coef))
        intercepts.append(to_host(intercept))
    return np.stack(coefs, axis=1), np.stack(intercepts)


def solution_at(
    solver: str, objectives: list[Objective], iterates: list[Iterate], history: list[float]
) -> Solution:
    shared, evaluations = objectives[0].shared, [iterate.evaluation for iterate in iterates]
    reduced = None if shared.system is None else shared.system.reduced
    rank, dependent = (None, ()) if reduced is None else (reduced.rank, reduced.dependent)
    if shared.own_constant is not None:
        rank, dependent = shared.n_features, ()
    loss, shares = shared.loss, None
    if objectives[0].loss.own_smoothing is None:
        deltas = tuple(each.point.smoothing_or(0.0) for each in evaluations)
        loss = Huber(deltas if len(deltas) > 1 else deltas[0])
    if not loss.is_squared:
        pairs = zip(objectives, evaluations, strict=True)
        shares = np.asarray([_share_explained(loss, *pair) for pair in pairs])
    coef, intercept = coef_and_intercept(objectives, iterates)
    sizes = np.asarray([objective.target_size for objective in objectives])
    stds = np.asarray([objective.target_std for objective in objectives])
    return Solution(
        solver=solver,
        fit_intercept=shared.fit_intercept and shared.own_constant is None,
        penalty=shared.asked,
        loss=loss,
        counts=shared.moments.counts,
        coef=coef,
        intercept=intercept,
        residual_norm=np.sqrt([each.rss for each in evaluations]),
        total_norm=np.sqrt(shared.moments.total_weight) * sizes,
        shifted=_shifted_intercept(shared, evaluations).if_needed(coef, stds),
        factor=None if reduced is None else reduced.factor,
        rank=rank,
        dependent=dependent,
        history=tuple(history),
        converged=all(iterate.converged for iterate in iterates),
        share_explained=shares,
    ).exact_if_saturated()


def _shifted_intercept(shared: Preconditioning, evaluations: list[Evaluation]) -> ShiftedIntercept:
    points, d = [each.point for each in evaluations], shared.n_features
    shift = np.zeros(d) if points[0].shift is None else to_host(points[0].shift)
    if shared.own_constant is not None:  # The intercept stands for that column's part.
        shift = np.where(
            to_host(shared.own_constant) != 0, to_host(shared.moments.shift)[:d], shift
        )
    shift = np.concat([shift, [point.target_shift for point in points]])
    return ShiftedIntercept(shift, np.asarray([float(point.parameters[0]) for point in points]))


def _share_explained(loss: Loss, objective: Objective, optimum: Evaluation) -> float:
    """`loss` has Huber's default threshold filled in."""
    shared, target = objective.shared, objective.target
    baseline = Baseline(objective.source, loss.for_target(target), target, objective.target_shift)
    if not loss.convex and baseline.perfect() != 0:
        return math.nan
    if shared.fit_intercept or (shared.system is not None and shared.system.reduced.centred()):
        moments, column = shared.moments, shared.n_features + target
        mean = float(moments.shift[column]) - objective.target_shift + float(moments.offset[column])
        whole = baseline.least(mean, float(moments.std[column]))
    else:
        whole = baseline.at(0.0).cost
    left = optimum.cost - float(shared.penalty.value(shared.backend, optimum.point.coef))
    if whole > 0:
        return 1 - left / whole
    return float(fits_exactly(objective, optimum) or left <= 0)  # As R² of a constant target.


def explain_failure(shared: Preconditioning, iterates: list[Iterate], epochs: int) -> str:
    if shared.system is None and not shared.can_whiten and not shared.least_curvature:
        return (
            "Some columns depend on others, or nearly so, and the factor that would resolve them "
            "does not fit in memory. Drop redundant columns, or add a ridge penalty with alpha=. "
            "The last iterate is this error's `fit`."
        )
    if any(iterate.stuck for iterate in iterates):
        return (
            f"Descent stopped after {epochs} epochs at a point that is no minimum, and from which "
            "no step leads to one. Check that the loss has one, is smooth and not flat there, and "
            "has a derivative that matches its value. The last iterate is this error's `fit`."
        )
    return (
        f"Descent did not converge in {epochs} epochs. The cost may have no minimum. The last "
        "iterate is this error's `fit`: pass it as warm_start, or set max_epochs."
    )
