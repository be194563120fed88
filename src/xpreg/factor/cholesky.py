"""The factor of well-conditioned data, by Cholesky QR: RᵀR = FᵀF, and Q = F R⁻¹ is never formed."""

from __future__ import annotations

from typing import NamedTuple

from xpreg.backends import Array
from xpreg.data import EPSILON
from xpreg.factor.gram import ScaledGram
from xpreg.factor.noise import arithmetic_noise
from xpreg.factor.triangular import Factor, Purpose
from xpreg.linalg import least_singular_value


class Cholesky(NamedTuple):
    """Least squares from the Gram matrix alone, in its scaled units."""

    R: Array
    QtY: Array
    #: Each target's residual sum of squares, as a share of its own.
    rss: Array
    #: Of the centred features' Gram matrix.
    least_eigenvalue: float

    @classmethod
    def of(cls, gram: ScaledGram) -> Cholesky | None:
        backend, xp = gram.backend, gram.backend.xp
        if (R := backend.cholesky(gram.FtF)) is None:
            return None
        QtY = backend.solve_upper(R, gram.FtY, transpose=True)  # R⁻ᵀ FᵀY
        rss = backend.cast(gram.norms[gram.split :] > 0) - xp.sum(QtY**2, axis=0)  # ‖Y‖² − ‖QᵀY‖²
        return cls(R, QtY, rss, least_singular_value(backend, R[1:, 1:]) ** 2)


def by_cholesky(gram: ScaledGram, purpose: Purpose) -> Factor | None:
    """None where the features are too nearly dependent."""
    xp, precision = gram.backend.xp, gram.precision
    limit = precision.one_pass if purpose is Purpose.ANY_SOLUTION else precision.residual_pass
    first = Cholesky.of(gram)
    if first is None or first.least_eigenvalue < limit:
        return None
    rough = first.least_eigenvalue < precision.one_pass
    nearly_exact = (first.rss < precision.least_residual) & (gram.norms[gram.split :] > 0)
    QtY, rss = first.QtY, first.rss
    mended_later = rough and purpose is Purpose.REFINEMENT and gram.is_moderate
    if (rough and not mended_later) or xp.any(nearly_exact):
        QtY, rss = _from_residuals(gram, first)
    # The residuals mend the solution, but not R itself.
    error = 0.0
    if rough or precision.roundoff > EPSILON:
        error = arithmetic_noise(gram.split - 1) * precision.roundoff / first.least_eigenvalue
    return gram.factor(xp.concat([first.R, QtY], axis=1), rss, error)


def _from_residuals(gram: ScaledGram, first: Cholesky) -> tuple[Array, Array]:
    """QᵀY and the rss again, by one step of refinement on the semi-normal equations."""
    backend, R = gram.backend, first.R
    no_directions = backend.zeros(gram.split, 0)
    # E = Y − F B, for the provisional B = R⁻¹ QᵀY.
    measured = gram.project(no_directions, backend.solve_upper(R, first.QtY))
    # QᵀE = R⁻ᵀ FᵀE is small, and so is what R's error does to it.
    QtE = backend.solve_upper(R, measured.crossed, transpose=True)
    # QᵀY = R B + QᵀE, and the residual of Y is that of E.
    rss = measured.residual_squares - backend.xp.sum(QtE**2, axis=0)
    return R @ measured.provisional + QtE, rss
