"""Leave-one-out for rows whose leverage is nearly 1, from one fit without any of them.

Under that fit their residuals r have the covariance K = diag(1 / weight) + X H⁻¹ Xᵀ, for its
Hessian H. Given all the others, row i's is (K⁻¹ r)ᵢ / (K⁻¹)ᵢᵢ, in which nothing cancels.
"""

from __future__ import annotations

import math

import numpy as np

from xpreg.backends import HOST, Floats, Integers, to_host
from xpreg.data import Rows
from xpreg.factor import ReducedProblem, factorise
from xpreg.solve.system import System


class HeldOut:
    def __init__(self, rows: Rows, positions: Integers, fit_intercept: bool) -> None:
        backend, d = rows.backend, rows.schema.n_features
        factor = factorise(rows.select(np.delete(np.arange(len(rows)), positions))).on(HOST)
        self._others = ReducedProblem(factor, fit_intercept)
        self._of_intercept = np.full((len(positions), 1), fit_intercept / factor.root_weight)

        block = rows.select(positions).densified().read()
        shift = backend.from_host(fit_intercept * to_host(factor.shift))
        offset = fit_intercept * to_host(factor.offset)
        self._X = to_host(block.X.shifted(backend, shift[:d]).to_dense()) - offset[:d]
        y = block.y.shifted(backend, shift[d:])
        self._y = to_host(y) - offset[d:]
        self._noise = np.diag(to_host(block.weights_like(backend, y[:, 0])) ** -0.5)
        self._unseen = self._outside_row_space()

    def _outside_row_space(self) -> Floats:
        """The part of each row that no other has. There H is alpha alone."""
        X, subspace = self._X, self._others.stored
        if subspace is None:
            return np.zeros((len(X), 0))
        basis = to_host(subspace.basis)
        if subspace.pivots is not None:  # This keeps large columns' rounding out of small ones.
            X = X - X[:, list(subspace.pivots)] @ basis.T
        Q = np.linalg.qr(basis)[0]
        return np.asarray(X - X @ Q @ Q.T)

    def errors(self, alpha: float) -> Floats:
        """By row and target."""
        from scipy.linalg import qr

        system = System(self._others, alpha)
        seen = self._X @ to_host(system.whitener)
        # K = MᵀM. With its largest rows first and pivots, QR is accurate in every row of M.
        M = np.hstack([seen, self._unseen / math.sqrt(alpha), self._of_intercept, self._noise]).T
        R, order = qr(M[np.argsort(-abs(M).max(axis=1))], mode="raw", pivoting=True)[1:]
        inverse = HOST.solve_upper(HOST.from_host(R), HOST.eye(len(R)))
        G = to_host(inverse)[np.argsort(order)]  # K⁻¹ = G Gᵀ
        residuals = self._y - self._X @ to_host(system.coef)
        return np.asarray(G @ (G.T @ residuals) / np.sum(G * G, axis=1, keepdims=True))
