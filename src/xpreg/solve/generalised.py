"""Generalised cross-validation: rss · (n / ν)², for ν = n − the trace of the hat matrix.

With an L1 penalty or bounds, the hat matrix is that of the free slopes.
"""

from __future__ import annotations

import math

import numpy as np

from xpreg.backends import Floats
from xpreg.solve.factored import Factored
from xpreg.solve.penalty import Penalty
from xpreg.solve.selection import Separable
from xpreg.solve.spectrum import Spectrum
from xpreg.solve.squares import Squares

#: GCV is taken at its word with this many residual degrees of freedom, or this share of the rows.
_AMPLE_DF, _AMPLE_SHARE = 30.0, 1 / 3
#: It rules out a penalty that leaves fewer than these.
_LEAST_DF, _LEAST_SHARE = 3.0, 1 / 5
_CONFIDENCE = 0.99
#: A residual sum of squares under this share of the total is rounding.
_EXACT = 1e-24


def generalised_errors(
    whole: Squares, falling: list[Penalty], coefs: Floats, per_target: bool
) -> Floats:
    """By penalty and target. It needs the factor, where there is a ridge term."""
    if isinstance(whole, Factored) and all(penalty.is_smooth for penalty in falling):
        spectrum = whole.spectrum(falling[0].standardize)
        shrinkage = spectrum.shrinkage(np.array([penalty.alpha for penalty in falling]))
        rss = spectrum.unexplained + shrinkage**2 @ spectrum.Utc**2
        n, unpenalised_df = _distinct_rows(spectrum)
        df = unpenalised_df + np.sum(shrinkage, axis=1, keepdims=True)
        if not per_target:  # One guard serves all targets.
            rss = rss.mean(axis=1, keepdims=True)
    else:
        rss, n = np.array([whole.errors(whole, coef) for coef in coefs]), whole.moments.counts.n_obs
        traces = [_traces(whole, *pair) for pair in zip(falling, coefs, strict=True)]
        df = n - whole.fit_intercept - np.array(traces)
    return _guarded(rss, df, n)


def _guarded(rss: Floats, df: Floats, n: int) -> Floats:
    """The rss is about a χ²(ν), which for small ν is often near zero by luck.

    Where ν is small, and the penalty is below the one with the least upper confidence bound, that
    bound counts.
    """
    from scipy.special import chdtri

    # Where every penalty leaves too little freedom, the largest stands.
    allowed = (df >= np.minimum(min(_LEAST_DF, _LEAST_SHARE * n), df[0])) & (df > 0)
    errors = np.where(allowed, rss * (n / df) ** 2, math.inf)
    upper_bounds = np.where(allowed, errors * df / chdtri(df, _CONFIDENCE), math.inf)
    scant = df < min(_AMPLE_DF, _AMPLE_SHARE * n)
    below = np.arange(len(rss))[:, None] > np.argmin(upper_bounds, axis=0)
    return np.where(scant & below, upper_bounds, errors)


def _traces(whole: Squares, penalty: Penalty, coef: Floats) -> list[float]:
    traces = []
    for target in range(whole.n_targets):
        separable = Separable.of(penalty, whole.scale(penalty), target)
        free = separable.is_free(coef[:, target]) & (whole.quadratic(target).norms > 0)
        trace = float(np.count_nonzero(free))
        if trace and isinstance(whole, Factored):
            trace = whole.hat_trace(free, separable.ridge[free])
        traces.append(trace)
    return traces


def _distinct_rows(spectrum: Spectrum) -> tuple[int, int]:
    """How many observations count, and the residual degrees of freedom that they leave.

    Repeated rows of a wide design are fitted for free, and are no evidence of a good fit.
    """
    reduced, rank = spectrum.reduced, len(spectrum.singular_values)
    n_obs = reduced.factor.counts.n_obs
    df = reduced.factor.degrees_of_freedom(reduced.fit_intercept, rank)
    exact = spectrum.unexplained.sum() <= _EXACT * np.sum(spectrum.Utc**2)
    share = _AMPLE_SHARE if rank < reduced.n_features else 1 - _LEAST_SHARE
    if exact and df.parameters > share * n_obs:
        return df.parameters, 0
    return n_obs, df.residual
