"""A factor from float32 products, which take half the time, where the float32 result allows it.

Such products put an error of ε₃₂ ‖Y‖ into FᵀY. So they are taken of residuals from a provisional
fit, and the error follows the residual. See "Float32 products" in docs/numerics.md.
"""

from __future__ import annotations

import math
from dataclasses import replace

from xpreg.backends import Array
from xpreg.data import Rows
from xpreg.design import Origin
from xpreg.factor import level_gram, moments
from xpreg.factor.cholesky import Cholesky, by_cholesky
from xpreg.factor.gram import FLOAT32, FLOAT64, ScaledGram
from xpreg.factor.triangular import Factor, Purpose

#: With fewer values than this, float64 products cost too little to save on.
_LEAST_VALUES = 1_000_000
#: With fewer features, the compiled kernel's float64 products take little longer than the read.
_LEAST_COMPILED_FEATURES = 256
#: A sample takes this many rows for each feature, and at most one row in as many.
_SAMPLE = 16
#: It counts at least this many features.
_LEAST_SAMPLE_FEATURES = 64
#: With a smaller share of y's sum of squares, a residual would feel float32's rounding of y.
_LEAST_RESIDUAL = 1e-5
#: The most that all rows' sums of squares may exceed what the sample predicted, as a factor.
_MOST_EXCESS = 4.0
#: The pass rounds the correction to the sample's fit, whose square may be this share of the fit's.
_MOST_CORRECTION = 0.01


def float32_pays(rows: Rows) -> bool:
    d, kernels = rows.schema.n_features, rows.compiled
    if kernels is not None and d < _LEAST_COMPILED_FEATURES and kernels.beats_blas(d * d):
        return False
    large = len(rows) * d >= _LEAST_VALUES and not (rows.is_sparse or level_gram.pays(rows))
    return rows.backend.quick_float32 and rows.schema.dtype == "float32" and large


def by_float32_products(rows: Rows, shift: Array) -> Factor | None:
    """Exact only at the least-squares solution. None where that would lose digits of float32."""
    backend, xp, schema = rows.algebra, rows.algebra.xp, rows.schema
    origin = Origin(backend.cast(shift, xp.float32))
    if not xp.all(origin.shift == shift):
        return None
    step = len(rows) // (_SAMPLE * max(schema.n_features, _LEAST_SAMPLE_FEATURES))
    if step < _SAMPLE or schema.n_targets > moments.FEW_TARGETS:
        factor = _in_two_passes(rows, origin)
    else:
        factor = _from_a_sample(rows, origin, step)
    if factor is None:
        return None
    targets = factor.R[:, 1 + schema.n_features :]
    residual_share = (targets[-1, :] / backend.column_norms(targets)) ** 2
    return factor if xp.all(residual_share > _LEAST_RESIDUAL) else None


def _in_two_passes(rows: Rows, origin: Origin) -> Factor | None:
    """The first pass gives the provisional fit, and the second always measures its residuals."""
    gram = ScaledGram.measure(rows, origin, replace(FLOAT32, one_pass=math.inf))
    return None if gram is None else by_cholesky(gram, Purpose.LEAST_SQUARES)


def _from_a_sample(rows: Rows, origin: Origin, step: int) -> Factor | None:
    """One row in `step` gives the provisional fit B, and one pass factors [F, Y − F B]."""
    backend, xp, schema = rows.algebra, rows.algebra.xp, rows.schema
    sample_rows = rows.select(slice(None, None, step))
    sample = ScaledGram.measure(sample_rows, Origin(backend.cast(origin.shift)), FLOAT64)
    first = None if sample is None else Cholesky.of(sample)
    if sample is None or first is None or first.least_eigenvalue < FLOAT32.residual_pass / 2:
        return None
    # A fit to m rows misses by about rss · d / m in its fitted values' sum of squares.
    expected_correction = first.rss * schema.n_features / len(rows) * step
    too_noisy = expected_correction > _MOST_CORRECTION * (1 - first.rss)
    if xp.any(too_noisy | (first.rss < _LEAST_RESIDUAL)):
        return None

    provisional = sample.in_data_units(backend.solve_upper(first.R, first.QtY))
    to_residuals = xp.concat([-provisional, backend.eye(schema.n_targets)])
    to_residuals = backend.cast(to_residuals, xp.float32)
    gram = ScaledGram.measure(rows, origin._replace(to_residuals=to_residuals), FLOAT32)
    if gram is None or (factor := by_cholesky(gram, Purpose.LEAST_SQUARES)) is None:
        return None
    # Y = E + F B, and so it is with their columns of R.
    R, split = factor.R, gram.split
    of_E = R[:, split:]
    of_Y = of_E - R[:, :split] @ backend.cast(to_residuals[:split, :])

    # The sample only said whether to try. All rows decide.
    predicted = xp.concat([sample.norms[:split] ** 2, sample.norms[split:] ** 2 * first.rss]) * step
    if xp.any(gram.norms**2 > _MOST_EXCESS * predicted):
        return None
    correction, fit = (xp.sum(part[1:split, :] ** 2, axis=0) for part in (of_E, of_Y))
    if xp.any(correction > _MOST_EXCESS * _MOST_CORRECTION * fit):
        return None
    return replace(factor, R=backend.with_last_columns(R, of_Y))
