"""The pull and the curvature of Huber's loss and of a quantile's, as functions of the residual.

A quantile's curvature is the density of the noise at zero, which a kernel estimates (Powell 1991).
"""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from xpreg.backends import Array, Backend, Floats, Namespace
from xpreg.losses import Huber, Loss, Quantile
from xpreg.solve import Solution

#: The histogram's bins for each doubling, and its span in doublings below and above the unit.
_BINS_PER_OCTAVE, _OCTAVES_BELOW, _OCTAVES_ABOVE = 32, 30, 20
_N_BINS = _BINS_PER_OCTAVE * (_OCTAVES_BELOW + _OCTAVES_ABOVE)
#: In bandwidths, a residual that only descent's tolerance keeps from zero.
_TIE = 1e-4
#: The width at which that kernel has the variance of a plain window.
_EPANECHNIKOV = math.sqrt(5 / 3)


def has_sandwich(loss: Loss) -> bool:
    return type(loss) in (Huber, Quantile)


def pull(xp: Namespace, loss: Loss, residuals: Array, widths: Array) -> Array:
    """The loss's derivative in the residual. A row that the plane passes through has none."""
    if isinstance(loss, Quantile):
        sides = loss.q - 0.5 + 0.5 * xp.sign(residuals)
        return xp.where(xp.abs(residuals) > _TIE * widths, sides, 0.0)
    return xp.maximum(xp.minimum(residuals, widths), -widths)


def curvature(backend: Backend, loss: Loss, residuals: Array, widths: Array) -> Array:
    sizes = backend.xp.abs(residuals) / widths
    if not isinstance(loss, Quantile):
        return backend.cast(sizes <= 1)
    # Epanechnikov's kernel. The rows that the plane passes through would inflate the density.
    return backend.xp.where((sizes > _TIE) & (sizes < 1), 0.75 * (1 - sizes**2) / widths, 0.0)


def histogram(backend: Backend, residuals: Array, counted: Array) -> Array:
    """A column for each target, with bins of log |residual|. The first takes the zeros."""
    xp = backend.xp
    octaves = xp.log2(xp.abs(residuals) + 2.0 ** (-2 * _OCTAVES_BELOW)) + _OCTAVES_BELOW
    bins = xp.clip(xp.floor(_BINS_PER_OCTAVE * octaves), 0.0, _N_BINS - 1.0)
    bins = backend.cast(bins, xp.int64)
    counts = [backend.segment_sum(counted, bins[:, j], _N_BINS) for j in range(bins.shape[1])]
    return xp.concat(counts, axis=1)


def widths(solution: Solution, n_parameters: int, measure: Callable[[Floats], Floats]) -> Floats:
    """Huber's threshold, or a bandwidth, for each target. `measure(units)` gives `histogram`."""
    loss, targets = solution.loss, range(solution.schema.n_targets)
    if not isinstance(loss, Quantile):
        return np.array([loss.for_target(target).own_smoothing for target in targets], float)
    assert solution.factor is not None
    units = solution.residual_norm / solution.factor.root_weight
    units = np.where(units > 0, units, 1.0)
    share = _share_in_window(loss.q, solution.counts.n_obs)
    windows = [_quantile(counts, share, n_parameters) for counts in measure(units).T]
    return _EPANECHNIKOV * units * windows


def _share_in_window(q: float, n_obs: int) -> float:
    """Twice the bandwidth of Hall and Sheather (1988), for 95% intervals."""
    from scipy.special import ndtri

    z = float(ndtri(q))
    density = math.exp(-z * z / 2) / math.sqrt(2 * math.pi)
    half = (1.96**2 * 1.5 * density**2 / (2 * z * z + 1) / n_obs) ** (1 / 3)
    return 2 * min(float(half), q, 1 - q)


def _quantile(counts: Floats, share: float, n_parameters: int) -> float:
    """Of the residuals' sizes, without the zeros: there is at least one for each parameter."""
    below = np.cumsum(counts)
    zeros = max(counts[0], n_parameters)
    wanted = zeros + share * (below[-1] - zeros)
    place = int(np.searchsorted(below, wanted))
    within = 1 - (below[place] - wanted) / counts[place]
    return float(2 ** ((place + within) / _BINS_PER_OCTAVE - _OCTAVES_BELOW))
