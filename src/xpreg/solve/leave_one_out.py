"""Each row's residual under ridge fitted to all the others: its own, over 1 − its leverage.

With the centred X = U diag(σ) Vᵀ, a penalty leaves the share alpha / (σ² + alpha) of each
direction unfitted. Both the residual and 1 − leverage are least squares' own, plus those shares.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from xpreg.backends import HOST, Array, Backend, Floats, to_host
from xpreg.data import EPSILON, Rows
from xpreg.data.tables import Dense
from xpreg.design import Block
from xpreg.errors import TooLargeError
from xpreg.factor import ColumnMoments, factorise
from xpreg.factor.footprint import fits_in_memory, has_room
from xpreg.linalg import row_floor
from xpreg.solve.factored import Factored

#: A leverage this near to 1 is 1, and least squares passes through its row.
_SATURATED = 1e-10
#: A column whose square is so far above the rows' least eigenvalue would cost that its digits.
_HEAVY = 1e5
#: The most residuals that are held at once.
_MOST_VALUES = 1 << 24


class _Shares(NamedTuple):
    #: Uᵀ y, and the share of each direction that each penalty leaves.
    Utc: Array
    shrinkage: Array
    #: The intercept's part of a leverage, for each unit of weight.
    of_intercept: float


def residuals(rows: Rows, fit_intercept: bool, alphas: Floats) -> Iterator[Floats]:
    """An array of rows by targets for each of `alphas`, which must be positive."""
    n_rows, d = len(rows), rows.schema.n_features
    by_rows = rows.is_sparse and n_rows < d
    with rows.scope():
        rows.counts.require_observations()
        room = fits_in_memory(HOST, 48 * n_rows**2) if by_rows else has_room(rows, n_rows)
        if not room:
            raise TooLargeError(
                f"Leave-one-out on {n_rows:,} rows by {d:,} columns needs a dense matrix that does "
                "not fit in memory. Choose the penalty by folds, as with cv=5."
            )
        if by_rows and (narrower := _with_light_columns_merged(rows)) is not None:
            rows, by_rows = narrower, False
        decomposition = (_OfRows if by_rows else _OfColumns)(rows, fit_intercept)
    size = max(1, _MOST_VALUES // (n_rows * rows.schema.n_targets))
    for start in range(0, len(alphas), size):
        some = alphas[start : start + size]
        with rows.scope():
            shrinkage = some / (decomposition.squares[:, None] + some)
            errors = decomposition.errors(HOST.from_host(shrinkage))
        yield from np.moveaxis(errors, 2, 0)


def _with_light_columns_merged(rows: Rows) -> Rows | None:
    """Where heavy columns would drown the others in X Xᵀ, dense rows with the same X Xᵀ.

    Ridge predicts alike from those. They hold the heavy columns, and a root of the others' part.
    """
    backend, X = rows.backend, rows.read().X.shifted(rows.backend, None)
    squares = to_host(X.column_sums(backend, None)[1])
    heavy = squares > _HEAVY * row_floor(squares, len(rows))
    if not heavy.any() or not np.isfinite(squares).all():
        return None
    values, U = _eigenpairs(to_host(X.take_columns(backend, np.flatnonzero(~heavy)).row_gram()))
    kept = to_host(X.take_columns(backend, np.flatnonzero(heavy)).to_dense())
    table = Dense(HOST.from_host(np.c_[kept, U * np.sqrt(values)]), HOST)
    return replace(
        rows, X=table, schema=replace(rows.schema, roundoff=table.roundoff, columns=None)
    )


def _eigenpairs(K: Floats) -> tuple[Floats, Floats]:
    """Those above its rounding."""
    values, U = np.linalg.eigh(K)
    kept = values > len(K) * EPSILON * values[-1]
    return values[kept], U[:, kept]


class _OfColumns:
    """From the factor's SVD."""

    def __init__(self, rows: Rows, fit_intercept: bool) -> None:
        whole = Factored(factorise(rows), fit_intercept)
        spectrum, moments = whole.spectrum(standardize=False), whole.moments
        self.squares = spectrum.singular_values**2
        self._rows, self._Utc = rows, HOST.from_host(spectrum.Utc)
        self._plane = fit_intercept * moments.shift, fit_intercept * moments.offset
        self._to_U = spectrum.V / spectrum.singular_values
        self._of_intercept = fit_intercept / moments.total_weight

    def errors(self, shrinkage: Array) -> Floats:
        shares = _Shares(self._Utc, shrinkage, self._of_intercept)
        return to_host(self._rows.densified().map_rows(_kernel, *self._plane, self._to_U, shares))


class _OfRows:
    """From the eigenvalues of X Xᵀ, for sparse rows that are fewer than the columns."""

    def __init__(self, rows: Rows, fit_intercept: bool) -> None:
        backend, d = rows.backend, rows.schema.n_features
        moments, block = ColumnMoments.measure(rows).on(backend), rows.read()
        shift, offset = fit_intercept * moments.shift, fit_intercept * moments.offset
        X = block.X.shifted(backend, shift[:d])
        # (X − offset)(X − offset)ᵀ, with no subtraction from X.
        along = to_host(X.matvec(offset[:d]))
        K = to_host(X.row_gram()) - along - along[:, None]
        K += float(backend.xp.vecdot(offset[:d], offset[:d]))
        self._y = to_host(block.y.shifted(backend, shift[d:]) - offset[d:])
        self._weights = to_host(block.weights_like(backend, backend.from_host(along)))
        roots = np.sqrt(self._weights)[:, None]
        self.squares, U = _eigenpairs(roots * K * roots.T)
        self._Utc, self._U = U.T @ (roots * self._y), U / roots
        weightless = self._weights == 0
        self._U[weightless] = K[weightless] @ (roots * U) / self.squares
        self._of_intercept = fit_intercept / moments.total_weight

    def errors(self, shrinkage: Array) -> Floats:
        U, y, weights, Utc = map(HOST.from_host, (self._U, self._y, self._weights, self._Utc))
        return to_host(_errors(HOST, U, y, weights, _Shares(Utc, shrinkage, self._of_intercept)))


def _kernel(
    backend: Backend, block: Block, shift: Array, offset: Array, to_U: Array, shares: _Shares
) -> Array:
    d = to_U.shape[0]
    U = block.X.shifted(backend, shift[:d]).matvec(to_U) - offset[:d] @ to_U
    y = block.y.shifted(backend, shift[d:]) - offset[d:]
    return _errors(backend, U, y, block.weights_like(backend, y[:, 0]), shares)


def _errors(backend: Backend, U: Array, y: Array, weights: Array, shares: _Shares) -> Array:
    """By row, target and penalty. U's rows and y are centred, and not weighted."""
    xp, (Utc, shrinkage, of_intercept), weights = backend.xp, shares, weights[:, None]
    leverages = weights * U * U
    complement = 1 - weights * of_intercept - xp.sum(leverages, axis=1, keepdims=True)
    spare = backend.cast(xp.abs(complement) > _SATURATED)
    complement, unfitted = spare * complement + leverages @ shrinkage, spare * (y - U @ Utc)
    targets = range(y.shape[1])
    each = [unfitted[:, j : j + 1] + U @ (Utc[:, j : j + 1] * shrinkage) for j in targets]
    return xp.stack(each, axis=1) / complement[:, None, :]
