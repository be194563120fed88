"""The least-squares system that a factor stands for, given an intercept and a penalty."""

from __future__ import annotations

import functools
import math

from xpreg import backends
from xpreg.backends import HOST, Array
from xpreg.closed_form.rank import row_space
from xpreg.closed_form.summary import Summary
from xpreg.data import EPSILON
from xpreg.linalg import column_norms, least_singular_value, nonzero
from xpreg.problem import Problem, Solution

#: A column's noise, in units of its dtype's rounding and of the factorisation's own.
_STORAGE_NOISE = 1.5
_ARITHMETIC_NOISE = 16.0


class System:
    """min ‖A w − c‖² + alpha ‖w‖² over w = basis · u, reduced to `triangle` · u = `projected`."""

    def __init__(self, summary: Summary, problem: Problem) -> None:
        summary.tally.require_observations()
        self.summary, self.problem = summary, problem
        self.backend = backend = summary.factor.backend
        xp, width = backend.xp, summary.factor.n_features
        self.A, self.c = summary.factor.compressed(problem.fit_intercept)
        self.norms = column_norms(backend, self.A)
        n_free = summary.tally.n_obs - problem.fit_intercept
        self.subspace = row_space(backend, self.A, self._noise(), n_free)
        self.basis = None if self.subspace is None else self.subspace.basis
        self.dependent = () if self.subspace is None else self.subspace.dependent
        self.rank = rank = width if self.basis is None else int(self.basis.shape[1])
        rows = xp.concat([self.A if self.basis is None else self.A @ self.basis, self.c], axis=1)
        if problem.alpha and rank:
            penalty = backend.eye(width) if self.basis is None else backend.qr_r(self.basis)
            penalty = xp.concat([penalty, backend.zeros(rank, self.c.shape[1])], axis=1)
            rows = xp.concat([math.sqrt(problem.alpha) * penalty, rows])
        if rank and (problem.alpha or self.basis is not None):
            rows = backend.qr_r(rows)
        self.triangle, self.projected = rows[:rank, :rank], rows[:rank, rank:]

    def _noise(self) -> Array:
        """Rounding is relative to the values as stored, however small their spread."""
        factor, xp = self.summary.factor, self.backend.xp
        width = factor.n_features
        stored = xp.hypot(self.norms, factor.root_weight * self.centre[:width])
        factorised = xp.hypot(self.norms, factor.R[0, 1 : width + 1])
        roundoff = self.backend.from_host(HOST.xp.asarray(self.summary.tally.schema.roundoff))
        growth = math.sqrt(1 + width / 16)
        noise = (
            _STORAGE_NOISE * roundoff * stored + _ARITHMETIC_NOISE * growth * EPSILON * factorised
        )
        return nonzero(self.backend, noise)

    @functools.cached_property
    def centre(self) -> Array:
        """The point of [X, y] that the fitted plane passes through."""
        means = self.summary.factor.means
        return means if self.problem.fit_intercept else self.backend.xp.zeros_like(means)

    def _expand(self, reduced: Array) -> Array:
        if self.rank == 0:
            return self.backend.zeros(self.A.shape[1], reduced.shape[1])
        solved = self.backend.solve_upper(self.triangle, reduced)
        return solved if self.basis is None else self.basis @ solved

    @functools.cached_property
    def coef(self) -> Array:
        return self._expand(self.projected)

    def apply_inverse(self, gradient: Array) -> Array:
        """(AᵀA + alpha I)⁺ · gradient."""
        reduced = gradient if self.basis is None else self.basis.T @ gradient
        if self.rank:
            reduced = self.backend.solve_upper(self.triangle, reduced, transpose=True)
        return self._expand(reduced)

    @functools.cached_property
    def whitener(self) -> Array:
        """P with P Pᵀ = (AᵀA + alpha I)⁺. Without a penalty, A P has orthonormal columns."""
        return self._expand(self.backend.eye(self.rank))

    @functools.cached_property
    def amplification(self) -> float:
        """About how much the solve magnifies rounding: 1/σ of the system with unit columns."""
        if self.rank == 0:
            return 1.0
        norms = column_norms(self.backend, self.triangle)
        return 1 / max(EPSILON, least_singular_value(self.backend, self.triangle, norms))

    def condition_number(self) -> float:
        if self.basis is not None:
            return math.inf
        values = self.backend.xp.linalg.svdvals(self.A / self.norms)
        return float(values[0] / values[-1])

    def intercept(self, coef: Array) -> Array:
        width = coef.shape[0]
        return self.centre[width:] - self.centre[:width] @ coef

    def solution(self, refined: tuple[Array, Array, Array] | None = None) -> Solution:
        """`refined` is a better (coef, intercept, residual norm) than the factor alone gives."""
        backend, tally = self.backend, self.summary.tally
        coef, intercept, residual = refined or (
            self.coef,
            self.intercept(self.coef),
            column_norms(backend, self.c - self.A @ self.coef),
        )
        if self.problem.alpha == 0 and tally.n_obs == self.rank + self.problem.fit_intercept:
            residual = backend.xp.zeros_like(residual)
        arrays = backends.move((coef, intercept, residual, column_norms(backend, self.c)), HOST)
        coef, intercept, residual, total = arrays
        factor, rank, dependent = self.summary.factor, self.rank, self.dependent
        return Solution(
            self.problem, tally, coef, intercept, residual, total, factor, rank, dependent
        )
