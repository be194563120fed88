"""Whether a point is the optimum.

For the squared cost with Hessian H, the fitted values lie √(gᵀH⁻¹g) ≤ ‖g‖ / √λ from the optimum's,
where g is the gradient and λ the least eigenvalue of H. In whitened coordinates λ is 1.
"""

from __future__ import annotations

import math

from xpreg.descent.objective import Evaluation, Objective
from xpreg.linalg import norm

#: Where rounding stops all progress, a gradient this small beside the derivatives is the optimum.
_ROUNDED_GRADIENT = 1e-5
#: In units of a prediction's rounding, a residual that no step can be trusted to lower.
NEAR_ROUNDING = 1e4


def is_optimum(
    objective: Objective, here: Evaluation, tolerance: float, *, final: bool = True
) -> bool:
    """Until the loss's smoothing is `final`, only an exact fit counts."""
    size, exact = norm(objective.backend, here.gradient), fits_exactly(objective, here)
    if not (exact or (final and size <= _largest_gradient(objective, here, tolerance))):
        return False
    flat = not objective.loss.convex and here.derivative_rms == 0
    if flat and objective.baseline.perfect() < here.cost:
        return False  # Far from every target, a bounded loss is flat.
    # Only now is λ worth its passes.
    curvature = _least_curvature(objective)
    tolerance *= math.sqrt(min(1.0, curvature))
    return curvature > 0 and (exact or size <= _largest_gradient(objective, here, tolerance))


def fits_exactly(objective: Objective, here: Evaluation) -> bool:
    exact = here.residual_rms <= objective.rounding(here.point)
    return exact and objective.loss.convex and objective.penalty.is_zero


def is_within_rounding(objective: Objective, here: Evaluation, first_derivative_rms: float) -> bool:
    """For a point that no step improves: whether rounding explains the gradient that is left."""
    rounding = objective.rounding(here.point)
    # Within a narrow bend, the rounding of a prediction moves the derivative a long way.
    derivative_noise = rounding / here.point.smoothing_or(math.inf)
    share = max(_ROUNDED_GRADIENT, 100 * objective.shared.gradient_noise, 4 * derivative_noise)
    vanished = 0 < here.derivative_rms <= 1e-6 * first_derivative_rms
    vanished = vanished or here.residual_rms <= NEAR_ROUNDING * rounding
    curvature = _least_curvature(objective)
    allowed = share * here.derivative_rms * math.sqrt(min(1.0, curvature))
    return curvature > 0 and (vanished or norm(objective.backend, here.gradient) < allowed)


def is_blurred_by_heavy_rows(objective: Objective, here: Evaluation) -> bool:
    """For a quantile, where no stage is left to try: whether rounding explains the gradient.

    A row on the plane has a derivative near 0, but a noise of ½ · rounding / smoothing. Where such
    rows hold nearly all the weight, the derivatives' own size says nothing of that noise.
    """
    if objective.loss.own_smoothing != 0 or not objective.preconditioner.whitens:
        return False
    noise = 0.5 * objective.rounding(here.point) / here.point.smoothing_or(math.inf)
    return norm(objective.backend, here.gradient) < noise


def _largest_gradient(objective: Objective, here: Evaluation, tolerance: float) -> float:
    """At a point within `tolerance` of the optimum, or within rounding, if λ is 1."""
    allowed = max(tolerance, objective.shared.gradient_noise) * here.derivative_rms
    if not objective.loss.is_squared:
        return allowed
    # One far row may swell the target's spread, so the cost too must be within the tolerance.
    distance = min(tolerance * objective.target_std, math.sqrt(tolerance) * here.residual_rms)
    return max(allowed, distance, objective.rounding(here.point))


def _least_curvature(objective: Objective) -> float:
    """λ, or zero where no bound is known in the objective's present coordinates."""
    shared = objective.shared
    if objective.preconditioner.whitens:
        return 1.0
    if shared.system is not None:
        return 0.0
    bound = shared.least_curvature
    return bound if shared.system is None else 0.0  # Looking for it may have made a factor.
