"""The factorisations behind `lstsq`, for a stack of problems and with no branch on a value."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from xpreg.backends import Array, Backend, Operand
from xpreg.factor import rounding
from xpreg.factor.noise import storage_noise
from xpreg.linalg import nonzero


class Constants(NamedTuple):
    """With one row for each column of the data: [X, y] − centre, the weights, and X's centre."""

    columns: Array
    weights: Array
    centre: Array


class Inverse(NamedTuple):
    #: P with P Pᵀ = (AᵀA + alpha I)⁺.
    root: Array
    coef: Array
    #: S with S Sᵀ the projection on the row space of the stored values.
    row_space: Array


class _Solve(NamedTuple):
    """The least squares of least norm, within the directions that stand out of some noise."""

    root: Array
    coef: Array
    row_space: Array
    residual: Array
    rank: Array
    #: The least singular value that was kept, in units of the noise.
    margin: Array


def factor(
    backend: Backend,
    data: Constants,
    alpha: Array | None,
    fit_intercept: bool,
    roundoff: tuple[float, ...],
) -> Inverse:
    """The rank is decided as in `rank.row_spaces`. `roundoff` is for all columns, or for each."""
    xp, d = backend.xp, data.centre.shape[1]
    epsilon = float(xp.finfo(data.columns.dtype).eps)
    df_total = xp.sum(backend.cast(data.weights > 0), axis=2, keepdims=True) - int(fit_intercept)
    columns, basis = data.columns * xp.sqrt(data.weights), None
    if columns.shape[2] < d:
        size = xp.sum(xp.abs(columns[:, :d, :]), axis=2, keepdims=True)
        basis, columns = _onto_row_space(backend, columns, size)
    count = d if basis is None else basis.shape[2]
    R = backend.qr_r(columns.mT)
    # NumPy's SVD raises on NaN, which would lose every other problem in the stack.
    finite = xp.all(xp.isfinite(R), axis=(1, 2), keepdims=True) & (
        df_total + int(fit_intercept) > 0
    )
    if alpha is not None:
        valid = (alpha >= 0) & (alpha < xp.inf)
        finite, alpha = finite & valid, xp.where(valid, alpha, 0.0)
    R = xp.where(finite, R, 0.0)
    A, c = R[:, :, :count], R[:, :, count:]

    # Each column's noise, as it was stored and in the factorisation.
    root_weight = xp.sqrt(xp.sum(data.weights, axis=2, keepdims=True))
    spread, mean = _spread_and_mean(backend, data, A if fit_intercept and basis is None else None)
    units = xp.zeros_like(spread) + backend.from_host(np.asarray(roundoff))[:, None]
    storage = storage_noise(xp, units, spread, mean, root_weight, df_total - d)
    storage = storage.map(lambda part: xp.where(finite, part, 0.0))
    arithmetic = 10 * epsilon * xp.sum(xp.abs(A), axis=1, keepdims=True).mT
    if basis is None:  # Centring twice leaves this much of a constant.
        mean_norm = xp.where(finite, xp.abs(mean) * root_weight, 0.0)
        arithmetic = arithmetic + 10 * epsilon**2 * mean_norm
    else:
        basis = xp.where(finite, basis, 0.0)
        mixing = xp.abs(basis).mT
        arithmetic = arithmetic + 3 * epsilon * mixing @ xp.where(finite, size, 0.0)
        storage = storage.map(lambda part: mixing @ part)
    noise, storage = storage.noise, storage.with_arithmetic(arithmetic)

    stored = _solve(backend, A, c, arithmetic, df_total)

    def without_rounding() -> tuple[Array, Array]:
        coarse = _solve(backend, A, c, arithmetic + noise, df_total)
        without, within = (rounding.Candidate(s.coef, s.residual, s.rank) for s in (coarse, stored))
        needed = rounding.costs_signal(xp, without, within, storage, df_total)
        drop = (coarse.rank < stored.rank) & rounding.has_gap(coarse.margin, df_total > d)
        drop = drop & ~xp.any(needed, axis=2, keepdims=True)
        return xp.where(drop, coarse.root, stored.root), xp.where(drop, coarse.coef, stored.coef)

    # The first solve's margin shows where no direction can lie within the rounding.
    coarsening = xp.max(1 + noise / nonzero(backend, arithmetic), axis=1, keepdims=True)
    doubtful = stored.margin <= coarsening
    doubtful = doubtful if alpha is None else doubtful & (alpha == 0)
    root, coef = backend.if_any(doubtful, without_rounding, (stored.root, stored.coef))
    if alpha is not None:
        # Ridge is the least squares of [A; √alpha I] w = [c; 0].
        penalty = xp.sqrt(alpha) * backend.eye(R.shape[2])[:count, :]
        penalty = xp.broadcast_to(penalty, (R.shape[0], *penalty.shape))
        rows = backend.qr_r(xp.concat([R, penalty], axis=1))
        floor = arithmetic + 10 * epsilon * xp.sqrt(alpha)
        ridge = _solve(backend, rows[:, :, :count], rows[:, :, count:], floor, count)
        # Outside the row space there is only the factor's rounding, which a small penalty fits.
        root = xp.where(alpha > 0, stored.row_space @ ridge.root, root)
        coef = xp.where(alpha > 0, stored.row_space @ ridge.coef, coef)
    inverse = Inverse(root, xp.where(finite, coef, xp.nan), stored.row_space)
    return inverse if basis is None else Inverse(*(basis @ part for part in inverse))


def _spread_and_mean(backend: Backend, data: Constants, A: Array | None) -> tuple[Array, Array]:
    """The norm of each feature about its mean, and that mean. `A` is their centred factor."""
    xp, centre = backend.xp, data.centre
    total = xp.sum(data.weights, axis=2, keepdims=True)
    if A is None:
        features = data.columns[:, : centre.shape[1], :]
        mean = features @ data.weights.mT / total
        A, centre = ((features - mean) * xp.sqrt(data.weights)).mT, centre + mean
    return _column_norms(backend, A).mT, centre


def _column_norms(backend: Backend, A: Array) -> Array:
    xp = backend.xp
    peak = nonzero(backend, xp.max(xp.abs(A), axis=1, keepdims=True))
    return peak * xp.sqrt(xp.sum((A / peak) ** 2, axis=1, keepdims=True))


def _onto_row_space(backend: Backend, columns: Array, size: Array) -> tuple[Array, Array]:
    """An orthonormal basis of a wide design's rows, and the square problem that it leaves."""
    xp, d = backend.xp, size.shape[1]
    A = columns[:, :d, :]
    # With its largest rows first, Householder QR keeps the digits of the small ones.
    order = xp.broadcast_to(xp.argsort(-size, axis=1), A.shape)
    Q, R = xp.linalg.qr(xp.take_along_axis(A, order, axis=1))
    basis = xp.take_along_axis(Q, xp.argsort(order, axis=1), axis=1)
    return basis, xp.concat([R, columns[:, d:, :]], axis=1)


def _solve(backend: Backend, A: Array, c: Array, noise: Array, most_rank: Operand) -> _Solve:
    """For an upper triangular A, with the norm of each column's `noise` down a column."""
    xp, d, noise = backend.xp, A.shape[2], nonzero(backend, noise)
    epsilon = float(xp.finfo(A.dtype).eps)
    U, values, right = xp.linalg.svd(A[:, :d, :] / noise.mT, full_matrices=False)
    values, V = values[:, None, :], right.mT
    # Each column is in units of its noise. What centring leaves of the constant may exceed that.
    kept = (values > 1) & (xp.arange(d, dtype=A.dtype, device=backend.device) < most_rank)
    inverse = xp.where(kept, 1 / nonzero(backend, values), 0.0)
    # Entries that rounding explains must go: in the user's units they could be huge.
    uncertainty = xp.sqrt(xp.sum((V * inverse) ** 2, axis=2, keepdims=True))
    null = xp.where(kept, 0.0, V)
    null = xp.where(xp.max(xp.abs(null), axis=2, keepdims=True) > uncertainty, null, 0.0) / noise
    null = null / nonzero(backend, xp.max(xp.abs(null), axis=1, keepdims=True))
    # The projection off the null vectors N is I − N (NᵀN)⁻¹ Nᵀ. A kept direction has a zero in N.
    damping = xp.where(kept, 1.0, backend.zeros(1) + 4 * d * epsilon)
    overlap = null.mT @ null + damping * backend.eye(d)
    row_space = backend.eye(d) - null @ xp.linalg.solve(overlap, null.mT)
    root = row_space @ (V * inverse / noise)
    coef = root @ (U.mT @ c[:, :d, :])
    return _Solve(
        root,
        coef,
        row_space,
        _column_norms(backend, c - A @ coef),
        xp.sum(backend.cast(kept), axis=2, keepdims=True),
        xp.min(xp.where(kept, values, math.inf), axis=2, keepdims=True),
    )
