"""The pull and the curvature of Huber's loss and of a quantile's, as functions of the residual.

A quantile's curvature is the density of the noise at zero, which a kernel estimates (Powell 1991).
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from xpreg.backends import HOST, Array, Backend, Floats, Namespace
from xpreg.losses import Huber, Loss, Quantile
from xpreg.solve import Solution

#: The histogram's bins for each doubling, and its span in doublings below and above the unit.
_BINS_PER_OCTAVE, _OCTAVES_BELOW, _OCTAVES_ABOVE = 32, 40, 20
_N_BINS = _BINS_PER_OCTAVE * (_OCTAVES_BELOW + _OCTAVES_ABOVE)
#: A residual that only descent's tolerance keeps from zero: as a share of the large residuals or,
#: where nearly all are such, of their root mean square.
_LARGE, _TIE, _TIE_OF_ALL = 0.95, 1e-6, 1e-10
#: The rounds that fit log |residual| to the features, and the most that a row may ask of one.
_SCALE_ROUNDS, _MOST_LOG = 2, 5.0
#: The width at which that kernel has the variance of a plain window.
_EPANECHNIKOV = math.sqrt(5 / 3)


class Window(NamedTuple):
    """Huber's threshold, or a quantile's bandwidth, with a column or entry for each target."""

    #: Of log(width), over [1, X − shift].
    parameters: Array
    #: The plane passes through a row whose residual is no larger.
    ties: Array


class Residuals(NamedTuple):
    """Of a block, with a column for each target."""

    values: Array
    widths: Array
    is_tie: Array


def has_sandwich(loss: Loss) -> bool:
    return type(loss) in (Huber, Quantile)


def pull(xp: Namespace, loss: Loss, residuals: Residuals) -> Array:
    """The loss's derivative in the residual. A row that the plane passes through has none."""
    values, widths, is_tie = residuals
    if isinstance(loss, Quantile):
        return xp.where(is_tie, 0.0, loss.q - 0.5 + 0.5 * xp.sign(values))
    return xp.maximum(xp.minimum(values, widths), -widths)


def curvature(backend: Backend, loss: Loss, residuals: Residuals) -> Array:
    xp, (values, widths, is_tie) = backend.xp, residuals
    sizes = xp.abs(values) / widths
    if not isinstance(loss, Quantile):
        return backend.cast(sizes <= 1)
    # Epanechnikov's kernel. The rows that the plane passes through would inflate the density.
    return xp.where(is_tie, 0.0, 0.75 * (1 - xp.clip(sizes, None, 1.0) ** 2) / widths)


def log_sizes(xp: Namespace, residuals: Residuals) -> Array:
    """log(|residual| / width), bounded, and zero for a tie."""
    sizes = xp.where(residuals.is_tie, 1.0, xp.abs(residuals.values) / residuals.widths)
    return xp.log(xp.clip(sizes, math.exp(-_MOST_LOG), math.exp(_MOST_LOG)))


def histogram(backend: Backend, residuals: Residuals, counted: Array) -> Array:
    """A column for each target, with bins of log(|residual| / width). Ties are left out."""
    xp, (values, widths, is_tie) = backend.xp, residuals
    octaves = xp.log2(xp.abs(values) / widths + 2.0 ** (-2 * _OCTAVES_BELOW)) + _OCTAVES_BELOW
    bins = xp.clip(xp.floor(_BINS_PER_OCTAVE * octaves), 0.0, _N_BINS - 1.0)
    bins, counted = backend.cast(bins, xp.int64), xp.where(is_tie, 0.0, counted)
    targets = range(bins.shape[1])
    counts = [backend.segment_sum(counted[:, j : j + 1], bins[:, j], _N_BINS) for j in targets]
    return xp.concat(counts, axis=1)


def window(
    solution: Solution, count: Callable[[Window], Floats], regress: Callable[[Window], Floats]
) -> tuple[Window, Floats]:
    """With a size of the noise. `count` sums `histogram`, and `regress` fits `log_sizes`.

    A bandwidth follows the scale of the noise from row to row, so that a noisy group has as many
    rows in its window as a quiet one.
    """
    loss, targets = solution.loss, range(solution.schema.n_targets)
    constant, no_ties = np.eye(1 + solution.schema.n_features, 1), np.full(len(targets), -1.0)

    def of(parameters: Floats, ties: Floats) -> Window:
        return Window(HOST.from_host(parameters), HOST.from_host(ties))

    if not isinstance(loss, Quantile):
        noise = np.array([loss.for_target(target).own_smoothing for target in targets], float)
        return of(constant * np.log(np.maximum(noise, np.finfo(float).tiny)), no_ties), noise
    assert solution.factor is not None
    rms = solution.residual_norm / solution.factor.root_weight
    rms = np.where(rms > 0, rms, 1.0)
    large = _quantiles(count(of(constant * np.log(rms), no_ties)), _LARGE)
    noise = rms * np.where(large > _TIE_OF_ALL, large, 1.0)
    parameters, ties = constant * np.log(noise), _TIE * noise
    for _ in range(_SCALE_ROUNDS):
        parameters = parameters + regress(of(parameters, ties))
    share = _share_in_window(loss.q, solution.counts.n_obs)
    widths = _EPANECHNIKOV * _quantiles(count(of(parameters, ties)), share)
    return of(parameters + constant * np.log(widths), ties), noise


def _share_in_window(q: float, n_obs: int) -> float:
    """Twice the bandwidth of Hall and Sheather (1988), for 95% intervals."""
    from scipy.special import ndtri

    z = float(ndtri(q))
    density = math.exp(-z * z / 2) / math.sqrt(2 * math.pi)
    half = (1.96**2 * 1.5 * density**2 / (2 * z * z + 1) / n_obs) ** (1 / 3)
    return 2 * min(float(half), q, 1 - q)


def _quantiles(counts: Floats, share: float) -> Floats:
    """Of the sizes in each column's histogram."""
    below = np.pad(np.cumsum(counts, axis=0), [(1, 0), (0, 0)])
    places = [np.interp(share * own[-1], own, np.arange(len(own))) for own in below.T]
    sizes: Floats = np.exp2(np.array(places) / _BINS_PER_OCTAVE - _OCTAVES_BELOW)
    return sizes
