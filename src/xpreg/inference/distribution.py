"""The sampling distribution of [intercept, coef], on the host."""

from __future__ import annotations

import functools

import numpy as np

from xpreg.backends import HOST, Floats
from xpreg.errors import InputError
from xpreg.inference.covariance import CovarianceEstimate
from xpreg.inference.diagnostics import Diagnostics
from xpreg.inference.likelihood import Likelihood
from xpreg.linalg import row_norms

#: A robust error this far below the classical one is only rounding: the meat is zero there.
DEGENERATE = 1e-9
#: A function with more than this share in the unmeasured directions has no standard error.
UNMEASURED = 1e-6
#: A difference of two variances under this share of the first is rounding, or is negative.
CANCELLED = 1e-11


class SamplingDistribution:
    """Arrays have a row for each target, over [intercept, coef].

    Covariances are held as roots, about the data's centre, so that no variance cancels.
    """

    def __init__(self, diagnostics: Diagnostics, covariance: CovarianceEstimate) -> None:
        solution, self.diagnostics, self.covariance = diagnostics.solution, diagnostics, covariance
        if solution.loss.is_squared or covariance.roots is None:
            self.sigma = Likelihood(diagnostics).sigma
        else:
            unknown = np.full(len(covariance.roots), np.nan)
            self.sigma = unknown if covariance.noise is None else covariance.noise
        df = diagnostics.factor.degrees_of_freedom(solution.fit_intercept, solution.rank or 0)
        self.df_residual, self.df = df.residual, covariance.degrees_of_freedom(df)
        self.parameters = solution.parameters

    def centred_root(self, target: int) -> Floats:
        """L in the covariance L Lᵀ − N Nᵀ of [the prediction at the centre, coef]."""
        roots = self.covariance.roots
        root: Floats = (
            self.sigma[target] * self.diagnostics.bread_root if roots is None else roots[target]
        )
        return root

    def roots(self) -> Floats:
        """Shape (targets, 1 + d, ·): L over [intercept, coef], with NaN where it says nothing."""
        identification = self.diagnostics.identification
        roots = self._uncentred(np.stack([self.centred_root(j) for j in range(len(self.sigma))]))
        known = identification.identified
        if self.covariance.roots is not None:
            classical = self._uncentred(self.diagnostics.bread_root[None].copy())
            least = DEGENERATE * self.sigma[:, None] * np.max(abs(classical), axis=2)
            known = known & ~(np.max(abs(roots), axis=2) < least)
            unmeasured = _norms(self._part(self.covariance.unmeasured))
            known &= ~(unmeasured > UNMEASURED * _norms(classical))
            subtracted = _norms(self._part(self.covariance.negative_roots))
            known &= ~(subtracted > (1 - CANCELLED) * _norms(roots))
        return np.where(known[..., None], roots, np.nan)

    def _part(self, roots: Floats | None) -> Floats:
        """Another of the estimate's arrays, over [intercept, coef]."""
        if roots is None:
            return np.zeros((*self.parameters.shape, 1))
        return self._uncentred(roots.copy())

    def matrices(self) -> Floats:
        """The covariance of each target."""
        roots, negative = self.roots(), self._part(self.covariance.negative_roots)
        return roots @ roots.mT - negative @ negative.mT

    def _uncentred(self, roots: Floats) -> Floats:
        """In place: intercept = the prediction at the centre − centre · coef."""
        roots[:, 0, :] -= self.diagnostics.identification.centre @ roots[:, 1:, :]
        return roots

    @functools.cached_property
    def stderr(self) -> Floats:
        added, subtracted = _norms(self.roots()), _norms(self._part(self.covariance.negative_roots))
        stderr: Floats = added * np.sqrt(1 - (subtracted / np.where(added == 0, 1.0, added)) ** 2)
        return stderr

    @property
    def t_values(self) -> Floats:
        with HOST.scope():
            return self.parameters / self.stderr

    @property
    def p_values(self) -> Floats:
        from scipy import special

        p_values: Floats = 2 * special.stdtr(self.df, -abs(self.t_values))
        return p_values

    def critical_value(self, level: float) -> float:
        from scipy import special

        if not isinstance(level, float | np.floating) or not 0 < level < 1:
            raise InputError(f"level must lie strictly between 0 and 1, as 0.95; got {level!r}.")
        return -float(special.stdtrit(self.df, (1 - level) / 2))

    def interval(self, level: float) -> tuple[Floats, Floats]:
        half = self.critical_value(level) * self.stderr
        return self.parameters - half, self.parameters + half


def _norms(roots: Floats) -> Floats:
    return np.stack([row_norms(root) for root in roots])
