"""Least squares with no branch on a value: for jit, vmap and grad, and for stacks of problems."""

from __future__ import annotations

import math
from typing import Any

from xpreg import backends
from xpreg.backends import HOST, Array, Backend, host
from xpreg.data import ROUNDOFF
from xpreg.data.schema import wider
from xpreg.errors import InputError, InputTypeError
from xpreg.linalg import nonzero
from xpreg.problem import require_number


def lstsq(
    X: Any, y: Any, *, sample_weight: Any = None, fit_intercept: bool = True, alpha: Any = 0.0
) -> tuple[Array, Array]:
    """`(coef, intercept)` for X of shape (..., n, d), and y of shape (..., n) or (..., n, k).

    Leading axes are separate problems. Singular designs give the slopes of least norm. Only
    shapes are checked: a problem with NaN, inf or a negative weight has NaN as its answer.
    """
    backend = backends.common(X, y, sample_weight, alpha)
    ridge = backends.of(alpha) is not None or require_number("alpha", alpha) > 0
    with backend.scope():
        xp = backend.xp
        X, y, weights, alpha = (_numeric(backend, v) for v in (X, y, sample_weight, alpha))
        X = X[:, None] if X.ndim == 1 else X
        _check_shapes(X, y, weights, alpha)
        names = [backend.dtype_name(X), backend.dtype_name(y)]
        names = [name if name in ROUNDOFF else backend.integer_result for name in names]
        (*stack, n_rows, width), targets = X.shape, y.shape[X.ndim - 1 :]
        count = math.prod(stack)
        arrays = (
            xp.reshape(X, (count, n_rows, width)),
            xp.reshape(y, (count, n_rows, math.prod(targets))),
            None if weights is None else xp.reshape(weights, (count, n_rows, 1)),
        )
        settings = {"fit_intercept": bool(fit_intercept), "roundoff": ROUNDOFF[names[0]]}
        size, alpha = 16 * n_rows * width, alpha if ridge else None
        coef, intercept = backend.map_stack(_solve_kernel, arrays, size, alpha, **settings)
        dtype = backend.dtype(wider(*names))
        return (
            backend.cast(xp.reshape(coef, (*stack, *targets, width)), dtype),
            backend.cast(xp.reshape(intercept, (*stack, *targets)), dtype),
        )


def _numeric(backend: Backend, value: Any) -> Array:
    if value is None:
        return None
    value = host.unmask(value) if host.is_masked(value) else value
    array = backends.move(
        HOST.xp.asarray(value) if backends.of(value) in (None, HOST) else value, backend
    )
    name = backend.dtype_name(array)
    if "complex" in name or not any(kind in name for kind in ("float", "int", "bool")):
        raise InputTypeError(f"lstsq takes real numbers; got dtype {name}.")
    return array


def _check_shapes(X: Array, y: Array, weights: Array, alpha: Array) -> None:
    rows = tuple(X.shape[:-1])
    if X.ndim < 2 or 0 in X.shape[-2:]:
        raise InputError(f"X must have shape (..., n, d) and not be empty; got {tuple(X.shape)}.")
    if tuple(y.shape[: len(rows)]) != rows or y.ndim > X.ndim:
        raise InputError(f"y must have shape {rows}, or one more axis; got {tuple(y.shape)}.")
    if weights is not None and tuple(weights.shape) != rows:
        raise InputError(f"sample_weight must have shape {rows}; got {tuple(weights.shape)}.")
    if alpha.ndim:
        raise InputError(f"alpha must be one number; got shape {tuple(alpha.shape)}.")


def _solve_kernel(
    backend: Backend,
    X: Array,
    y: Array,
    weights: Array,
    alpha: Array,
    *,
    fit_intercept: bool,
    roundoff: float,
) -> tuple[Array, Array]:
    """Factor constants, then take Newton steps on the real inputs.

    The steps refine the answer and carry its derivatives, so no factorisation is differentiated
    and repeated or zero singular values do no harm.
    """
    xp, frozen, width = backend.xp, backend.stop_gradient, X.shape[-1]
    Z = xp.concat([backend.cast(X).mT, backend.cast(y).mT], axis=1)
    shares = xp.ones_like(Z[:, :1, :]) if weights is None else backend.cast(weights).mT
    total, centre = xp.sum(shares, axis=2, keepdims=True), xp.zeros_like(Z[:, :, :1])
    for _ in range(2 if fit_intercept else 0):  # The second round removes the first's rounding.
        mean = Z @ shares.mT / total
        Z, centre = Z - mean, centre + mean
    constants = frozen(Z if weights is None else Z * xp.sqrt(shares))
    stored, basis = frozen(xp.abs(centre[:, :width, :]) * xp.sqrt(total)), None
    if X.shape[1] < width:
        basis, constants, stored = _onto_row_space(backend, constants, stored)
    if alpha is not None:
        alpha = backend.cast(alpha)
        penalty = xp.sqrt(frozen(alpha)) * backend.eye(constants.shape[1])[:, : stored.shape[1]]
        penalty = xp.broadcast_to(penalty, (Z.shape[0], *penalty.shape))
        constants = xp.concat([constants, penalty], axis=2)
    root, coef = _factor(backend, backend.qr_r(constants.mT), stored, roundoff)
    if basis is not None:
        root, coef = basis @ root, basis @ coef
    A, c = Z[:, :width, :], Z[:, width:, :]
    if backend.differentiable:
        # A wide design's row space turns as A does. This term is zero, but not its derivative.
        multipliers = frozen(shares * ((root @ (root.mT @ coef)).mT @ A))
        coef = coef + (A - frozen(A)) @ multipliers.mT
    for _ in range(2 if backend.differentiable else 1):
        gradient = A @ (shares * (c - coef.mT @ A)).mT
        gradient = gradient if alpha is None else gradient - alpha * coef
        coef = coef + root @ (root.mT @ gradient)
        if backend.differentiable and basis is not None and alpha is not None:
            # Outside the row space only the penalty curves the cost. This too is only a derivative.
            pull = (gradient - frozen(gradient)) * frozen(xp.sign(alpha) / nonzero(backend, alpha))
            coef = coef + pull - basis @ (basis.mT @ pull)
    return coef.mT, centre[:, width:, :] - coef.mT @ centre[:, :width, :]


def _onto_row_space(backend: Backend, columns: Array, stored: Array) -> tuple[Array, Array, Array]:
    """An orthonormal basis of a wide design's rows, and the square problem that it leaves."""
    xp, width = backend.xp, stored.shape[1]
    A = columns[:, :width, :]
    size = xp.sum(xp.abs(A), axis=2, keepdims=True)
    # With its largest rows first, Householder QR keeps the digits of the small ones.
    order = xp.broadcast_to(xp.argsort(-size, axis=1), A.shape)
    Q, R = xp.linalg.qr(xp.take_along_axis(A, order, axis=1))
    basis = xp.take_along_axis(Q, xp.argsort(order, axis=1), axis=1)
    stored = xp.abs(basis).mT @ (size + stored)
    return basis, xp.concat([R, columns[:, width:, :]], axis=1), 2 * stored


def _factor(backend: Backend, R: Array, stored: Array, roundoff: float) -> tuple[Array, Array]:
    """P with P Pᵀ = (AᵀA)⁺, and the solution of least norm, from the triangle of [A, c]."""
    xp, width = backend.xp, stored.shape[1]
    epsilon = float(xp.finfo(R.dtype).eps)
    # NumPy's SVD raises on NaN, which would lose every other problem in the stack.
    finite = xp.all(xp.isfinite(R), axis=(1, 2), keepdims=True)
    R, stored = xp.where(finite, R, 0.0), xp.where(finite, stored, 0.0)
    A, c = R[:, :width, :width], R[:, :width, width:]
    size = xp.sum(xp.abs(A), axis=1, keepdims=True)
    noise = nonzero(backend, 1.5 * roundoff * (size + stored.mT) + 8 * epsilon * size)
    U, values, right = xp.linalg.svd(A / noise, full_matrices=False)
    kept, V, noise = (values > 1)[:, None, :], right.mT, noise.mT
    inverse = xp.where(kept, 1 / nonzero(backend, values)[:, None, :], 0.0)
    # Entries that rounding explains must go: in the user's units they could be huge.
    rounding = xp.sum(xp.abs(V) * inverse, axis=2, keepdims=True)
    null = xp.where(kept, 0.0, V)
    null = xp.where(xp.max(xp.abs(null), axis=2, keepdims=True) > rounding, null, 0.0) / noise
    null = null / nonzero(backend, xp.max(xp.abs(null), axis=1, keepdims=True))
    damping = xp.where(kept, 1.0, backend.zeros(1) + 4 * width * epsilon)
    overlap = null.mT @ null + damping * backend.eye(width)
    root = V * inverse / noise
    root = root - null @ xp.linalg.solve(overlap, null.mT @ root)
    return root, xp.where(finite, root @ (U.mT @ c), xp.nan)
