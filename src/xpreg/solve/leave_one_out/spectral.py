"""A row's held-out residual is its own, over 1 − its leverage: its complement.

With the centred X = U diag(σ) Vᵀ, a penalty leaves the share alpha / (σ² + alpha) of each
direction unfitted. Both the residual and the complement are least squares' own, plus those shares.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from xpreg.backends import HOST, Array, Backend, Floats, Mask, to_host
from xpreg.data import Rows
from xpreg.design import Block
from xpreg.factor import ColumnMoments, factorise
from xpreg.solve.factored import Factored
from xpreg.solve.leave_one_out.roots import eigenpairs

#: The greatest condition number of X Xᵀ + alpha that leaves its eigenvalues enough digits.
_MOST_CONDITION = 1e8
#: The least error of a complement, beside its largest term, and the most beside itself.
_ROUNDING, _MOST_ERROR = 1e-13, 1e-7
#: What least squares leaves of a standard normal target, in a row that it passes through.
_VANISHED = 1e-12


class _Shares(NamedTuple):
    #: Uᵀ y, and the share of each direction that each penalty leaves.
    Utc: Array
    shrinkage: Array
    #: The intercept's part of a leverage, for each unit of weight.
    of_intercept: float
    #: By row, or for all, and by penalty: 0 where least squares' own terms vanish, and otherwise 1.
    spare: Array


class Spectral(ABC):
    def __init__(
        self, moments: ColumnMoments, fit_intercept: bool, squares: Floats, Utc: Floats
    ) -> None:
        self._squares, self._Utc = squares, Utc
        self._of_intercept = fit_intercept / moments.total_weight
        #: For all rows or for each, whether least squares may miss it.
        self._is_spare = np.array([[len(squares) + fit_intercept < moments.counts.n_obs]])

    @abstractmethod
    def _terms(self, shares: _Shares) -> Floats:
        """`_terms` for all rows."""

    def errors(self, alphas: Floats) -> tuple[Floats, Mask]:
        """By row, target and penalty. With them, by row and penalty, whether rounding may show."""
        shrinkage = alphas / (self._squares[:, None] + alphas)
        largest = np.maximum(shrinkage.max(axis=0, initial=0), self._is_spare)
        # U is inexact in a weak direction. That cancels only if least squares' terms are kept.
        Utc, shares, spare = map(HOST.from_host, (self._Utc, shrinkage, 1.0 * (largest > 0.5)))
        terms = self._terms(_Shares(Utc, shares, self._of_intercept, spare))
        # A leverage over 1 shows how far U is off.
        complements, error = terms[:, 1], max(_ROUNDING, -float(terms[:, 0].min()))
        return terms[:, 2:] / complements[:, None], complements * _MOST_ERROR < error * largest


class OfColumns(Spectral):
    """From the factor's SVD."""

    def __init__(self, rows: Rows, fit_intercept: bool) -> None:
        whole = Factored(factorise(rows), fit_intercept)
        spectrum, moments = whole.spectrum(standardize=False), whole.moments
        super().__init__(moments, fit_intercept, spectrum.singular_values**2, spectrum.Utc)
        self._rows, self._to_U = rows, spectrum.V / spectrum.singular_values
        self._plane = fit_intercept * moments.shift, fit_intercept * moments.offset

    def _terms(self, shares: _Shares) -> Floats:
        return to_host(self._rows.densified().map_rows(_kernel, *self._plane, self._to_U, shares))


class OfRows(Spectral):
    """From the eigenvalues of X Xᵀ, for sparse rows that are fewer than the columns."""

    def __init__(self, rows: Rows, fit_intercept: bool) -> None:
        backend, d = rows.backend, rows.schema.n_features
        moments, block = ColumnMoments.measure(rows).on(backend), rows.read()
        shift, offset = fit_intercept * moments.shift, fit_intercept * moments.offset
        X = block.X.shifted(backend, shift[:d])
        # (X − offset)(X − offset)ᵀ, with no subtraction from X.
        along = to_host(X.matvec(offset[:d]))
        K, of_offset = to_host(X.row_gram()), float(backend.xp.vecdot(offset[:d], offset[:d]))
        terms, K = K.diagonal() + of_offset, K - along - along[:, None] + of_offset
        self._y = to_host(block.y.shifted(backend, shift[d:]) - offset[d:])
        self._weights = to_host(block.weights_like(backend, backend.from_host(along)))
        roots = np.sqrt(self._weights)[:, None]
        #: That of the terms of the weighted K, which sets its rounding.
        self._size = float(max((self._weights * terms).max(), moments.total_weight * of_offset))
        squares, U = eigenpairs(roots * K * roots.T, self._size)
        super().__init__(moments, fit_intercept, squares, U.T @ (roots * self._y))
        self._U, weightless = U / roots, self._weights == 0
        self._U[weightless] = K[weightless] @ (roots * U) / squares

        # Least squares' residuals on random targets lie in the directions that were left out.
        probes = np.random.default_rng(0).normal(size=(len(K), 3)) * (roots > 0)
        fitted = np.c_[U, roots * math.sqrt(self._of_intercept)]
        for _ in range(2):  # The second round removes the first's rounding.
            probes -= fitted @ (fitted.T @ probes)
        self._is_spare = abs(probes).max(axis=1, keepdims=True) > _VANISHED
        #: About the sum of those directions' eigenvalues.
        self._left_out = np.sum(to_host(X.rmatvec(backend, backend.from_host(roots * probes))) ** 2)

    def resolves(self, alpha: float) -> bool:
        """Whether the rounding of X Xᵀ shows in no row, at this penalty or any greater."""
        largest = self._squares.max(initial=self._size)
        least = self._squares.min(initial=largest)
        if largest > _MOST_CONDITION * (least + alpha) or self._left_out > _MOST_ERROR * alpha:
            return False
        return not self.errors(np.array([alpha]))[1].any()

    def _terms(self, shares: _Shares) -> Floats:
        U, y, weights = map(HOST.from_host, (self._U, self._y, self._weights))
        return to_host(_terms(HOST, U, y, weights, shares))


def _kernel(
    backend: Backend, block: Block, shift: Array, offset: Array, to_U: Array, shares: _Shares
) -> Array:
    d = to_U.shape[0]
    U = block.X.shifted(backend, shift[:d]).matvec(to_U) - offset[:d] @ to_U
    y = block.y.shifted(backend, shift[d:]) - offset[d:]
    return _terms(backend, U, y, block.weights_like(backend, y[:, 0]), shares)


def _terms(backend: Backend, U: Array, y: Array, weights: Array, shares: _Shares) -> Array:
    """By row and penalty: the complement without it and with it, and each target's residual.

    U's rows and y are centred, and not weighted.
    """
    xp, (Utc, shrinkage, of_intercept, spare), weights = backend.xp, shares, weights[:, None]
    leverages, kept = weights * U * U, xp.maximum(backend.cast(weights == 0), spare)
    plain = 1 - weights * of_intercept - xp.sum(leverages, axis=1, keepdims=True)
    complement, unfitted = kept * plain + leverages @ shrinkage, y - U @ Utc
    targets = range(y.shape[1])
    each = [kept * unfitted[:, j : j + 1] + U @ (Utc[:, j : j + 1] * shrinkage) for j in targets]
    return xp.stack([xp.broadcast_to(plain, complement.shape), complement, *each], axis=1)
