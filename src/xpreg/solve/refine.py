"""Iterative refinement: win back lost digits with a gradient in compensated arithmetic.

Each step is w ← w + (AᵀA + alpha I)⁺ (Xᵀ · weights · (y − X w) − alpha w). The factor's errors
only slow the steps: where they end depends on the gradient alone. See docs/numerics.md.
"""

from __future__ import annotations

import math
from typing import cast

from xpreg import compensated
from xpreg.backends import Array, Backend, Operand
from xpreg.backends.compiled import Kernels, StoredRows
from xpreg.backends.cuda import FusedKernels
from xpreg.compensated import Pair
from xpreg.data import EPSILON, ROUNDOFF, Fused, Override, Source
from xpreg.design import Block
from xpreg.design.dense import sliced_matrix
from xpreg.factor.gram import FLOAT64
from xpreg.linalg import nonzero
from xpreg.solve.optimum import Estimate, Optimum

#: Up to this many values, refining costs too little to ask whether it is needed.
_FREE = 5_000
#: Up to this many, it takes some milliseconds: on the array API, and compiled.
_AFFORDABLE, _AFFORDABLE_COMPILED = 2_000_000, 10_000_000
#: Factors on the error that are worth those milliseconds, and that are worth a pass at any size.
_NOTABLE_LOSS, _GREAT_LOSS = 100, 1e7
#: For more targets, a compiled pass costs many times what the Gram pass does.
_FEW_TARGETS = 8
#: A stored value of sparse rows costs as much as so many in the compiled pass.
_SPARSE_COST = 8
_MOST_STEPS = 8
#: What the compiled kernel spends on each value, for each target.
_OPERATIONS = 24
#: A relative error that not even a cancelling intercept shows.
_NEGLIGIBLE = 1e-22
#: Under this contraction, each step is sure to be smaller than the last.
_RELIABLE = 1e-2
#: A parameter's relative error that hardly ever changes its rounding.
_INVISIBLE = EPSILON / 16
#: Columns within this factor of 1 have slices whose products stay in range.
_SAFE_SPAN = 1e100


def is_cheap(source: Source) -> bool:
    """Whether a pass takes no longer than a few Gram passes, or than some milliseconds."""
    if (specimen := source.specimen()) is None:
        return False
    (rows, n_rows), schema = specimen, source.schema
    if rows.compiled is None and not rows.suits_fusion(schema.n_features + 2):
        return False
    n_values = n_rows * (1 + schema.n_features) * schema.n_targets
    return schema.n_targets <= _FEW_TARGETS or n_values <= _AFFORDABLE_COMPILED


def is_worthwhile(source: Source, optimum: Optimum) -> bool:
    backend, xp, reduced = optimum.backend, optimum.backend.xp, optimum.reduced
    factor, schema = reduced.factor, reduced.factor.schema
    n_values = factor.counts.n_rows * (schema.n_augmented + 4 * schema.n_targets)
    cheap = is_cheap(source)
    if source.is_sparse and (specimen := source.specimen()):
        n_values = factor.counts.n_rows * _SPARSE_COST * specimen[0].row_width * schema.n_targets
    elif n_values > _AFFORDABLE and not cheap:
        return False
    if n_values <= _FREE and schema.dtype == "float64":
        return True
    if cheap and 0 < factor.error < ROUNDOFF["float32"]:
        return True  # The factor may have left its residual pass to this one.
    # The slopes are good to κ² ε. The intercept, mean(y) − mean(X) · coef, may cancel besides.
    loss = optimum.amplification**2
    affordable = n_values <= _AFFORDABLE_COMPILED or loss * FLOAT64.one_pass > 1
    visible = ROUNDOFF[schema.dtype] / (8 * EPSILON)
    least = max(visible, _NOTABLE_LOSS if affordable else _GREAT_LOSS)
    if loss > least:
        return True
    terms = xp.abs(reduced.centre[: schema.n_features]) @ xp.abs(optimum.coef)
    cancellation = xp.max(terms / nonzero(backend, xp.abs(reduced.intercept(optimum.coef))))
    return loss * float(cancellation) > least


def refine(source: Source, optimum: Optimum) -> Estimate | None:
    """The solution to its last digits, or None where products would leave float64's range."""
    backend, xp, factor = optimum.backend, optimum.backend.xp, optimum.reduced.factor
    sizes = nonzero(backend, optimum.reduced.sizes)
    largest, least = float(xp.max(sizes)), float(xp.min(sizes))
    if max(largest, 1 / least, factor.root_weight, 1 / factor.root_weight) >= _SAFE_SPAN:
        return None
    # The parameters are [b; w] in y − shift ≈ b + (X − shift) w. Without an intercept, the shift,
    # the offset and b are all zero.
    d, has_intercept = factor.n_features, float(optimum.reduced.fit_intercept)
    shift, offset = has_intercept * factor.shift, has_intercept * factor.offset[None, :]
    start = xp.concat([offset[:, d:] - offset[:, :d] @ optimum.coef, optimum.coef])
    parameters = Pair(start, xp.zeros_like(start))
    # One step leaves at most this share of the error.
    contraction = min(1.0, 16 * EPSILON * optimum.amplification**2)
    n_sums = math.prod(start.shape)
    override = Override(_compiled_gradient, _OPERATIONS * n_sums, n_sums)
    fused = Fused(_compiled_gradient, "gradient", d + 2)  # It takes one target at a time.
    previous = previous_move = math.inf
    for _ in range(_MOST_STEPS):
        arrays = shift, parameters
        exact, rss = source.reduce(
            _gradient_kernel, *arrays, combine=_add, override=override, fused=fused
        )
        # At the solution the penalty's terms cancel the rows'.
        if optimum.curvature is not None:
            of_ridge = _ridge_gradient(backend, optimum.curvature, parameters)
            exact = compensated.subtract(exact, of_ridge)
        if optimum.pull is not None:
            exact = compensated.subtract(exact, Pair(xp.concat([0 * start[:1, :], optimum.pull])))
        downhill, coef = exact.high + exact.low, parameters.high[1:, :]
        # Eliminate b from the normal equations, which centres the slopes' gradient.
        centred = downhill[1:, :] - offset[:, :d].T * downhill[:1, :]
        w_step = optimum.apply_inverse(centred)
        b_step = has_intercept * downhill[:1, :] / factor.root_weight**2 - offset[:, :d] @ w_step
        size = _relative_size(optimum, w_step, coef)
        # At a huge condition number one step may undo another in w, while the fit itself settles.
        move = math.inf if contraction < _RELIABLE else _relative_move(optimum, w_step)
        settling = move < previous_move / 4
        if not (size < previous or settling):
            break
        step = xp.concat([b_step, w_step])
        parameters = compensated.add(parameters, Pair(step))
        # A Newton step lowers rss + twice the penalty by gradient · step.
        fall = xp.sum(downhill * step, axis=0)
        if optimum.curvature is not None:
            fall = fall + xp.sum(optimum.curvature * (2 * coef + w_step) * w_step, axis=0)
        if optimum.pull is not None:
            fall = fall + 2 * xp.sum(optimum.pull * w_step, axis=0)
        rss = xp.maximum(rss - fall, xp.zeros_like(rss))
        left = size * contraction
        if left < _NEGLIGIBLE or (size > previous / 4 and not settling):
            break
        if xp.all(contraction * xp.abs(fall) <= EPSILON * rss) and _cannot_show(
            optimum, left, coef
        ):
            break
        previous, previous_move = size, move
    intercept = _intercept(backend, shift, parameters)
    coef, shifted_intercept = parameters.high[1:, :], parameters.high[0, :]
    return Estimate(coef, intercept, shifted_intercept, xp.sqrt(rss), is_refined=True)


def _ridge_gradient(backend: Backend, curvature: Operand, parameters: Pair) -> Pair:
    """[0; curvature · w]. In a single row, each entry gets a grid of its own."""
    xp, shape = backend.xp, parameters.high.shape
    factors = xp.concat(
        [backend.zeros(1, shape[1]), backend.zeros(shape[0] - 1, shape[1]) + curvature]
    )
    row = Pair(*(xp.reshape(backend.zeros(*shape) + part, (1, -1)) for part in parameters))
    factor = Pair(xp.reshape(factors, (1, -1)))
    high, low = compensated.multiply(backend, factor, row, compensated.slice_bits(1))
    return Pair(xp.reshape(high, shape), xp.reshape(backend.zeros() + low, shape))


def _relative_size(optimum: Optimum, step: Array, coef: Array) -> float:
    """In the largest entry, for columns of unit length."""
    xp, norms = optimum.backend.xp, optimum.reduced.norms[:, None]
    scale = nonzero(optimum.backend, xp.max(norms * xp.abs(coef), axis=0))
    return float(xp.max(norms * xp.abs(step) / scale))


def _relative_move(optimum: Optimum, step: Array) -> float:
    """How far a step moves the fitted values, beside the targets."""
    backend, reduced = optimum.backend, optimum.reduced
    moves = backend.column_norms(reduced.A @ step)
    return float(backend.xp.max(moves / nonzero(backend, reduced.target_norms)))


def _cannot_show(optimum: Optimum, error: float, coef: Array) -> bool:
    """Whether an error of this `_relative_size` is far below the last digit of every parameter."""
    xp, reduced = optimum.backend.xp, optimum.reduced
    sizes = reduced.norms[:, None] * xp.abs(coef)
    bound = error / _INVISIBLE * xp.max(sizes, axis=0)
    reach = xp.sum(
        xp.abs(reduced.centre[: coef.shape[0]]) / nonzero(optimum.backend, reduced.norms)
    )
    return bool(xp.all(bound <= sizes) and xp.all(bound * reach <= xp.abs(reduced.intercept(coef))))


def _intercept(backend: Backend, shift: Array, parameters: Pair) -> Array:
    """The prediction at X = 0: [1, −shift[:d]] · parameters + shift[d:]."""
    if backend.compiled is not None:
        return cast(Array, backend.compiled.prediction_at_zero(shift, *parameters))
    xp, d = backend.xp, parameters.high.shape[0] - 1
    row = xp.concat([xp.ones_like(shift[:1]), -shift[:d]])[None, :]
    sliced = sliced_matrix(backend, Pair(row), compensated.slice_bits(d + 1))
    # A zero in the row must not set the grid of its coefficient's slices.
    sliced = sliced._replace(units=sliced.units * backend.cast(row != 0).T)
    return compensated.add(sliced.matvec(backend, parameters), Pair(shift[None, d:])).high[0, :]


def _add(a: tuple[Pair, Array], b: tuple[Pair, Array]) -> tuple[Pair, Array]:
    return compensated.add(a[0], b[0]), a[1] + b[1]


def _gradient_kernel(
    backend: Backend, block: Block, shift: Array, parameters: Pair
) -> tuple[Pair, Array]:
    """Fᵀ · weights · residual, for F = [1, X − shift], and the residual sum of squares."""
    xp, (n_rows, d) = backend.xp, block.X.shape
    if n_rows == 0:
        zero = xp.zeros_like(parameters.high)
        return Pair(zero, zero), zero[0, :]
    weights = None if block.weights is None else backend.cast(block.weights)[:, None]
    used = None if weights is None else weights > 0
    bits = compensated.slice_bits(max(n_rows, 1 + shift.shape[0]))
    F = block.X.sliced(backend, shift[:d], used, bits)
    y = compensated.shifted(
        backend, backend.cast(block.y.values), block.y.remainder, shift[d:], used
    )
    weighted = residual = compensated.subtract(y, F.matvec(backend, parameters))
    if weights is not None:
        weighted = compensated.multiply(backend, Pair(weights), residual, bits)
    return F.rmatvec(backend, weighted), xp.sum(weighted.high * residual.high, axis=0)


def _compiled_gradient(
    kernels: Kernels | FusedKernels, rows: StoredRows, shift: Array, parameters: Pair
) -> tuple[Pair, Array]:
    high, low, rss = kernels.gradient(rows, shift, *parameters)
    return Pair(high, low), rss
