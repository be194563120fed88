"""Statistics of given rows, on their backend and with a column for each target."""

from __future__ import annotations

import math

from xpreg import backends
from xpreg.backends import Array, Backend, Floats, Operand
from xpreg.data import Rows
from xpreg.design import Block
from xpreg.inference.diagnostics import Diagnostics
from xpreg.inference.distribution import CANCELLED, UNMEASURED, SamplingDistribution
from xpreg.inference.identification import Dependencies


def prediction_stderr(distribution: SamplingDistribution, rows: Rows, *, with_noise: bool) -> Array:
    """√(xᵀ V x), with σ² / weight added for a new observation."""
    xp, diagnostics = rows.backend.xp, distribution.diagnostics
    sigma = backends.move(distribution.sigma, rows.backend)
    noise = 1 / weights_of(rows) if with_noise else 0.0
    if (roots := distribution.covariance.roots) is None:
        return sigma * xp.sqrt(_unit_variance(diagnostics, rows) + noise)  # σ² may be out of range.
    variance, estimate = _variance(diagnostics, rows, roots), distribution.covariance
    if estimate.negative_roots is not None:
        left = variance - _variance(diagnostics, rows, estimate.negative_roots)
        variance = xp.where(left > CANCELLED * variance, left, xp.nan)
    if estimate.unmeasured is not None:
        share = _variance(diagnostics, rows, estimate.unmeasured) / _unit_variance(
            diagnostics, rows
        )
        variance = xp.where(share > UNMEASURED**2, xp.nan, variance)
    return xp.sqrt(variance + sigma**2 * noise)


def leverage(distribution: SamplingDistribution, rows: Rows) -> Array:
    """weight · xᵀ (XᵀX)⁺ x, in one column."""
    weights = weights_of(rows)
    return _masked(rows, weights, _unit_variance(distribution.diagnostics, rows) * weights)


def studentized(
    distribution: SamplingDistribution, rows: Rows, residuals: Array, *, external: bool
) -> Array:
    """t = residual · √(weight / (1 − leverage)) / σ."""
    xp, weights, df = rows.backend.xp, weights_of(rows), distribution.df_residual
    complement = 1 - _unit_variance(distribution.diagnostics, rows) * weights
    complement = xp.where(complement > distribution.diagnostics.leverage_noise, complement, xp.nan)
    t = residuals * xp.sqrt(weights / complement) / backends.move(distribution.sigma, rows.backend)
    t = _masked(rows, weights, t)
    if not external:
        return t
    # Without its own row, σ² is (df − t²) / (df − 1) times as large.
    return t * xp.sqrt((df - 1 if df > 1 else math.nan) / xp.abs(df - t**2))


def _unit_variance(diagnostics: Diagnostics, rows: Rows) -> Array:
    return _variance(diagnostics, rows, diagnostics.bread_root[None])


def _variance(diagnostics: Diagnostics, rows: Rows, roots: Floats) -> Array:
    identification = diagnostics.identification
    arrays = identification.centre, identification.centre_remainder, roots
    return rows.densified().map_rows(_variance_kernel, *arrays, identification.dependencies)


def _variance_kernel(
    backend: Backend,
    block: Block,
    centre: Array,
    centre_remainder: Array | None,
    roots: Array,
    dependencies: Dependencies | None,
) -> Array:
    """‖[1, x − centre] · root‖² for each root, or NaN where the row breaks a dependency."""
    xp, columns = backend.xp, []
    X = block.X.shifted(backend, centre).shifted(backend, centre_remainder)
    for target in range(roots.shape[0]):
        projected = X.matvec(roots[target, 1:, :]) + roots[target, 0, :]
        columns.append(xp.vecdot(projected, projected))
    variances = xp.stack(columns, axis=1)
    if dependencies is None:
        return variances
    values = block.X.shifted(backend, None).to_dense()
    return xp.where(dependencies.hold_in(backend, values, 1.0, centre)[:, None], variances, xp.nan)


def _masked(rows: Rows, weights: Operand, values: Array) -> Array:
    """Zero in a row without weight, whose filler may have overflowed."""
    if isinstance(weights, float):
        return values
    return rows.backend.xp.where(weights == 0, 0.0, values)


def weights_of(rows: Rows) -> Operand:
    return 1.0 if rows.weights is None else rows.map_rows(_weight_kernel)


def _weight_kernel(backend: Backend, block: Block) -> Array:
    assert block.weights is not None
    return backend.cast(block.weights)[:, None]
