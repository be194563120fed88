"""Score a path of penalties, and choose the best. From factors, that takes no further pass."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from xpreg.backends import HOST, Floats, to_host
from xpreg.errors import GridEdgeWarning, warn
from xpreg.solve.cross_validation import Search
from xpreg.solve.factored import Factored
from xpreg.solve.generalised import generalised_errors
from xpreg.solve.path import LassoPath, PenaltyPath, RidgePath
from xpreg.solve.penalty import Penalty
from xpreg.solve.spectrum import Spectrum
from xpreg.solve.squares import Squares

#: The default ridge penalties reach this factor beyond the spectrum, where the fit stands still.
_MARGIN = 1e4
#: Where no range is sure, a path goes further down by this factor, while its score still falls.
_DEPTH, _MOST_DEEPENINGS = 1e-2, 4
#: A score that a tenth of the penalty leaves above this share of itself has stopped falling.
_LEVEL = 0.999
#: Noise alone gives column j a gradient of about σ ‖xⱼ‖. This share of that changes little.
_OF_NOISE = 0.1


class Split(NamedTuple):
    training: Squares
    held_out: Squares


class Chosen(NamedTuple):
    penalty: Penalty
    path: PenaltyPath


def choose(search: Search, penalty: Penalty, whole: Squares, splits: Iterable[Split]) -> Chosen:
    """`splits` must be able to start again. Without folds it is not used."""
    alphas = search.plan.alphas
    if isinstance(alphas, Sequence):
        path = _path(search, penalty, whole, splits, np.asarray(alphas))
    else:
        least, largest, is_known = _range(search, penalty, whole)
        for _ in range(1 + _MOST_DEEPENINGS):
            path = _path(search, penalty, whole, splits, np.geomspace(least, largest, alphas))
            if is_known or not _still_falls(path):
                break
            least *= _DEPTH
    best = getattr(path, search.over)
    if isinstance(alphas, Sequence):
        _warn_at_edge(path, best)
    return Chosen(replace(penalty, **{search.over: best}), path)


def held_out_errors(split: Split, penalties: list[Penalty]) -> Floats:
    """The residual sums of squares, by penalty and target."""
    training, held_out = split
    return np.array([held_out.errors(training, coef) for coef in training.path(penalties)])


def _path(
    search: Search, penalty: Penalty, whole: Squares, splits: Iterable[Split], values: Floats
) -> PenaltyPath:
    falling = [replace(penalty, **{search.over: value}) for value in values[::-1].tolist()]
    coefs, weight = np.array(list(whole.path(falling))), whole.moments.total_weight
    if search.plan.folds is None:
        errors = generalised_errors(whole, falling, coefs, search.plan.per_target)
    else:
        errors = np.zeros((len(values), whole.n_targets))
        for split in splits:
            # The same l1 would press harder on fewer rows.
            share = split.training.moments.total_weight / weight
            own = [each.times(share) for each in falling] if search.over == "l1" else falling
            errors += held_out_errors(split, own)
    scores = (errors if search.plan.per_target else errors.mean(axis=1)) / weight
    intercepts, coefs = whole.intercepts(coefs), coefs.mT
    if whole.moments.counts.schema.single_target:
        coefs, intercepts, scores = coefs[:, 0], intercepts[:, 0], scores.reshape(-1)
    kind = LassoPath if search.over == "l1" else RidgePath
    return kind(values, *(np.ascontiguousarray(part[::-1]) for part in (scores, coefs, intercepts)))


def _range(search: Search, penalty: Penalty, whole: Squares) -> tuple[float, float, bool]:
    """The least and largest penalty to try, and whether no lesser one could matter."""
    if search.over == "alpha" and isinstance(whole, Factored):
        spectrum = whole.spectrum(penalty.standardize)
        reduced, values = spectrum.reduced, spectrum.singular_values
        if reduced.rank < len(values):  # A penalty as small as the rounding would fit it.
            values = Spectrum.within(reduced, reduced.resolved).singular_values
        largest, least = (values[0], values[-1]) if len(values) else (1.0, 1.0)
        if penalty.has_bounds:
            least = _live_norms(penalty, whole).min(initial=least)
        return least**2 / _MARGIN, largest**2 * _MARGIN, True
    if not len(norms := _live_norms(penalty, whole)):
        return 1 / _MARGIN, _MARGIN, True
    if search.over == "l1":
        return _l1_range(penalty, whole, norms)
    least = min(_lightest_needed(penalty, whole, norms), float(np.median(norms)))
    return least**2 * _DEPTH, float(norms.max()) ** 2 * _MARGIN, False


def _norms(penalty: Penalty, whole: Squares) -> Floats:
    return whole.quadratic(0).norms / whole.scale(penalty)


def _live_norms(penalty: Penalty, whole: Squares) -> Floats:
    """Less those of constants. No penalty may be so small as to fit their last bits."""
    norms, flat = _norms(penalty, whole), to_host(whole.moments.flat_features(HOST))
    return norms[(norms > 0) & ~(whole.fit_intercept & flat)]


def _lightest_needed(penalty: Penalty, whole: Squares, norms: Floats) -> float:
    """The least norm that matters. Without bounds, as many columns as rows can fit them all."""
    count = len(norms) if penalty.has_bounds else whole.moments.counts.n_obs
    return float(np.sort(norms)[-count:][0])


def _l1_range(penalty: Penalty, whole: Squares, norms: Floats) -> tuple[float, float, bool]:
    """Down to where noise outweighs l1 in every column, or half as many slopes as rows are free."""
    largest, n_obs = whole.largest_l1(penalty) or 1.0, whole.moments.counts.n_obs
    lightest = float(norms.min())
    rounding = 1e-15 * largest * lightest / norms.max()

    def negligible(rss: Floats, df: int) -> float:
        return max(rounding, _OF_NOISE * math.sqrt(rss.min() / df) * lightest)

    if isinstance(whole, Factored) and n_obs > 2 * whole.n_features + 2:
        rss = to_host(whole.factor.R)[-1, 1 + whole.n_features :] ** 2
        return min(negligible(rss, n_obs), 1e-3 * largest), largest, True
    steps = _DEPTH * largest / 3.0 ** np.arange(1 + math.log(_DEPTH * largest / rounding, 3))
    path = whole.path([replace(penalty, l1=l1) for l1 in steps.tolist()])
    for l1, coef in zip(steps.tolist(), path, strict=True):
        if (n_slopes := int(np.count_nonzero(coef, axis=0).min())) > n_obs / 2:
            # Where those are in large units, lighter columns get their turn as much further down.
            of_free = float(np.median(_norms(penalty, whole)[coef.any(axis=1)]))
            ratio = _lightest_needed(penalty, whole, norms) / of_free
            return l1 * min(1.0, 2 * ratio), largest, False
        if l1 <= negligible(whole.errors(whole, coef), n_obs - n_slopes):
            break
    return l1, largest, True


def _still_falls(path: PenaltyPath) -> bool:
    scores, tenfold = path.scores, np.searchsorted(path.alphas[:-1], 10 * path.alphas[0])
    return bool(((np.argmin(scores, axis=0) == 0) & (scores[0] < _LEVEL * scores[tenfold])).any())


def _warn_at_edge(path: PenaltyPath, best: float | Floats) -> None:
    values = path.alphas
    # No larger l1 changes a fit whose slopes are all zero.
    edges = [values[0], *[values[-1]] * bool(path.coefs[-1].any())]
    at_edge = [value for value in np.atleast_1d(best) if value > 0 and value in edges]
    if at_edge and len(values) > 1:
        warn(
            GridEdgeWarning(
                f"The best penalty, {at_edge[0]:g}, is at the edge of alphas, so a better one "
                "may lie beyond. Leave out alphas to cover all that matter."
            )
        )
