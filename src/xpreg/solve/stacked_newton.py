"""Least squares with no branch on a value: for jit, vmap and grad, and for stacks of problems."""

from __future__ import annotations

from xpreg.backends import Array, Backend
from xpreg.linalg import nonzero
from xpreg.solve.stacked_factor import Constants, Inverse, factor

#: Each gains up to 15 digits, and the roots of weights span 150.
_SETTLING_STEPS = 10


def solve_kernel(
    backend: Backend,
    X: Array,
    y: Array,
    weights: Array | None,
    X_remainder: Array | None,
    y_remainder: Array | None,
    alpha: Array | None,
    *,
    fit_intercept: bool,
    roundoff: tuple[float, ...],
) -> tuple[Array, Array]:
    """Factor constants, then take Newton steps on the real inputs.

    The steps refine the answer and carry its derivatives, so no factorisation is differentiated
    and repeated or zero singular values do no harm.
    """
    xp, frozen, d = backend.xp, backend.stop_gradient, X.shape[-1]
    # From here on, each column of the data lies along the last axis.
    Zt = backend.nan_if_flushed(xp.concat([backend.cast(X).mT, backend.cast(y).mT], axis=1))
    if weights is None:
        weights = xp.ones_like(Zt[:, :1, :])
    else:
        weights = backend.cast(weights).mT
        # Huge values in a row without weight would overflow. An infinite one must still show.
        huge = xp.finfo(Zt.dtype).smallest_normal ** -0.5
        filler = (weights == 0) & (xp.abs(Zt) > huge) & xp.isfinite(Zt)
        Zt = xp.where(filler, 0.0, Zt)
    total, centre = xp.sum(weights, axis=2, keepdims=True), xp.zeros_like(Zt[:, :, :1])
    if fit_intercept:
        centre = Zt @ weights.mT / total
        Zt = Zt - centre
    if X_remainder is not None or y_remainder is not None:
        X_remainder = backend.zeros(*X.shape) if X_remainder is None else X_remainder
        y_remainder = backend.zeros(*y.shape) if y_remainder is None else y_remainder
        Zt = Zt + xp.concat([X_remainder.mT, y_remainder.mT], axis=1)
    if fit_intercept:  # The second round removes the first's rounding.
        mean = Zt @ weights.mT / total
        Zt, centre = Zt - mean, centre + mean
    alpha = None if alpha is None else backend.cast(alpha)
    constants = Constants(frozen(Zt), frozen(weights), frozen(centre[:, :d, :]))
    penalty = None if alpha is None else frozen(alpha)
    inverse = factor(backend, constants, penalty, fit_intercept, roundoff)
    inverse = inverse._replace(coef=_settled(backend, inverse, constants, penalty, max(roundoff)))
    coef = _newton_steps(backend, inverse, Zt[:, :d, :], Zt[:, d:, :], weights, alpha)
    return coef.mT, centre[:, d:, :] - coef.mT @ centre[:, :d, :]


def _settled(
    backend: Backend, inverse: Inverse, data: Constants, alpha: Array | None, roundoff: float
) -> Array:
    """The slopes, after more steps where columns differ greatly in size. NaN if those fail."""
    xp, (P, start, _), weights = backend.xp, inverse, data.weights
    epsilon, d = float(xp.finfo(P.dtype).eps), data.centre.shape[1]
    Xt, Yt = data.columns[:, :d, :], data.columns[:, d:, :]
    squares = (Xt * Xt) @ weights.mT
    # What centring leaves of a constant is no column.
    varies = squares > (epsilon * data.centre) ** 2 * xp.sum(weights, axis=2, keepdims=True)
    least = xp.min(xp.where(varies, squares, xp.inf), axis=1, keepdims=True)
    uneven = xp.max(squares, axis=1, keepdims=True) * epsilon > least
    # A wide design can lose a real direction in its change of basis, which leaves little trace.
    tolerance = 64 * max(epsilon, roundoff) if Xt.shape[2] < d else epsilon**0.25

    def settle() -> Array:
        coef = step = start
        for _ in range(_SETTLING_STEPS):
            step = P @ (P.mT @ _downhill(coef, Xt, Yt, weights, alpha))
            coef = coef + step
        move, largest = (xp.max(xp.abs(w), axis=1, keepdims=True) for w in (step, coef))
        # Slopes that explain nothing are rounding in any case.
        fitted, total = (weights @ values.mT**2 for values in (coef.mT @ Xt, Yt))
        moving = (move > epsilon**0.25 * largest) & (fitted > epsilon * total)
        # Each column's gradient must vanish beside its own terms, however light its rows.
        terms = xp.abs(Xt) @ (weights * (xp.abs(Yt) + xp.abs(coef.mT) @ xp.abs(Xt))).mT
        left = xp.abs(_downhill(coef, Xt, Yt, weights, alpha))
        stuck = xp.any(varies & (left > tolerance * terms), axis=1, keepdims=True)
        return xp.where(uneven, xp.where(moving | stuck, xp.nan, coef), start)

    return backend.if_any(uneven, settle, start)


def _downhill(coef: Array, Xt: Array, Yt: Array, weights: Array, alpha: Array | None) -> Array:
    downhill = Xt @ (weights * (Yt - coef.mT @ Xt)).mT
    return downhill if alpha is None else downhill - alpha * coef


def _newton_steps(
    backend: Backend, inverse: Inverse, Xt: Array, Yt: Array, weights: Array, alpha: Array | None
) -> Array:
    """w ← w + P Pᵀ (Xᵀ · weights · (Y − X w) − alpha w)."""
    xp, frozen = backend.xp, backend.stop_gradient
    P, coef, row_space = inverse
    if backend.differentiable:
        # A wide design's row space turns as X does: w = Xᵀm, so dw gains dXᵀm. This term is zero,
        # but not its derivative.
        multipliers = frozen(weights * ((P @ (P.mT @ coef)).mT @ Xt))
        coef = coef + (Xt - frozen(Xt)) @ multipliers.mT
    for _ in range(2 if backend.differentiable else 1):
        downhill = _downhill(coef, Xt, Yt, weights, alpha)
        coef = coef + P @ (P.mT @ downhill)
        if backend.differentiable and alpha is not None:
            # Outside the row space only the penalty curves the cost. This too is only a derivative.
            step = (downhill - frozen(downhill)) * frozen(xp.sign(alpha) / nonzero(backend, alpha))
            coef = coef + step - row_space @ (row_space.mT @ step)
    return coef
