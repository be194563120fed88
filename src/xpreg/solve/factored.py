"""The squared error, from the factor: a problem of d rows that has the data's own optimum."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator

import numpy as np

from xpreg.backends import HOST, Floats, Mask, to_host
from xpreg.data import EPSILON
from xpreg.factor import ColumnMoments, Factor, ReducedProblem
from xpreg.factor.noise import arithmetic_noise
from xpreg.solve.penalty import Penalty
from xpreg.solve.selection import Equations
from xpreg.solve.spectrum import Spectrum
from xpreg.solve.squares import Squares, require_moderate_columns
from xpreg.solve.system import System


class Factored(Squares):
    def __init__(self, factor: Factor, fit_intercept: bool) -> None:
        self.factor, self.fit_intercept = factor, fit_intercept
        self._spectra: dict[bool, Spectrum] = {}

    @functools.cached_property
    def reduced(self) -> ReducedProblem:
        return ReducedProblem(self.factor, self.fit_intercept)

    @functools.cached_property
    def _on_host(self) -> Factor:
        return self.factor.on(HOST)

    @functools.cached_property
    def moments(self) -> ColumnMoments:
        return ColumnMoments.from_factor(self._on_host)

    # Ridge

    def spectrum(self, standardize: bool) -> Spectrum:
        """Of the columns in the penalty's units."""
        if standardize not in self._spectra:
            scaled = self.reduced.in_units(self.standard_units) if standardize else self.reduced
            self._spectra[standardize] = Spectrum.of(scaled)
        return self._spectra[standardize]

    def ridge_path(self, penalties: Iterable[Penalty]) -> Iterator[Floats]:
        for penalty in penalties:
            if penalty.is_zero:  # Least squares leaves out the directions that are only rounding.
                yield to_host(System(self.reduced).coef)
            else:
                coef = self.spectrum(penalty.standardize).coef(penalty.alpha)
                yield coef / self.standard_units[:, None] if penalty.standardize else coef

    # L1 and bounds

    @functools.cached_property
    def _rows(self) -> Floats:
        """[A, c]. A column that is only the factor's rounding is zero."""
        factor, d = self._on_host, self.n_features
        rows = to_host(
            factor.R[1:, 1:] if self.fit_intercept else factor.rows_about(0 * factor.shift)[:, 1:]
        )
        norms = to_host(HOST.column_norms(HOST.from_host(rows)))
        require_moderate_columns(norms, d)
        constant_parts = abs(to_host(factor.R)[0, 1:])
        return np.where(norms > self.rounding * constant_parts * self.fit_intercept, rows, 0.0)

    @property
    def rounding(self) -> float:
        """The relative error of a column in the factor."""
        return 4 * arithmetic_noise(self.n_features) * EPSILON

    @functools.cached_property
    def _stored(self) -> Equations:
        A = self._rows[:, : self.n_features]
        return Equations(A, np.zeros(len(A)), self.rounding)

    @functools.cached_property
    def _resolved(self) -> Equations:
        """With no direction that least squares drops as the rounding of the stored values."""
        subspace = self.reduced.resolved
        if subspace is None or subspace is self.reduced.stored:
            return self._stored
        A = self._stored.A[:, list(subspace.pivots or ())] @ to_host(subspace.basis).T
        return Equations(A, self._stored.c, self.rounding)

    def quadratic(self, target: int, *, penalised: bool = True) -> Equations:
        equations = self._stored if penalised else self._resolved
        return equations.for_target(self._rows[:, self.n_features + target].copy())

    def hat_trace(self, free: Mask, ridge: Floats) -> float:
        """Of ridge on these columns. Without a ridge term, it is their rank."""
        equations = self._stored
        if not ridge.any() and not equations.face(np.flatnonzero(free), ridge).is_singular:
            return len(ridge)
        units = np.sqrt(ridge) if ridge.any() else self.rounding * equations.norms[free]
        values = np.linalg.svdvals(equations.A[:, free] / units)
        return float(np.sum(values**2 / (values**2 + 1) if ridge.any() else values > 1))

    # Errors

    def errors(self, fitted: Squares, coef: Floats) -> Floats:
        # The fit passes through shift + offset, which are taken off one at a time.
        theirs, d = fitted.moments, self.n_features
        factor, R = self._on_host, to_host(self._on_host.R)
        shift, offset = (
            self.fit_intercept * to_host(part) for part in (theirs.shift, theirs.offset)
        )
        first = R[0, 1:] + R[0, 0] * ((to_host(factor.shift) - shift) - offset)
        residuals = R[1:, 1 + d :] - R[1:, 1 : 1 + d] @ coef
        rss: Floats = np.sum(residuals**2, axis=0) + (first[d:] - first[:d] @ coef) ** 2
        return rss
