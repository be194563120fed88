"""The factors of the folds, from one pass."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from xpreg.backends import Integers
from xpreg.data import Counts, Rows, Source, reduce_pairwise
from xpreg.data.labels import label_text
from xpreg.errors import InputError
from xpreg.factor.parts import factorise
from xpreg.factor.triangular import Factor


class _Folds(NamedTuple):
    """The counts of all rows, and the folds that have an observation so far."""

    counts: Counts
    factors: dict[int | str, Factor]


def factorise_folds(source: Source, n_folds: int | None) -> tuple[Factor, list[Factor]]:
    """The factor of all rows, and that of each of `fold_positions`."""
    if source.in_memory and n_folds:
        require_enough(n_folds, source.count())
    split, merge = functools.partial(_split, n_folds), functools.partial(_merge, n_folds)
    counts, by_label = source.map_parts(split, merge)
    folds = list(by_label.values())
    require_enough(n_folds or len(folds), counts)
    merged = reduce_pairwise(Factor.merge, folds).recoded(counts.schema.columns)
    return replace(merged, counts=counts), folds


def fold_positions(rows: Rows, n_folds: int | None) -> dict[int | str, Integers]:
    """Observation i is in fold i mod `n_folds` or, without a number, in that of its group."""
    if rows.groups is None and n_folds is None:
        raise InputError("folds='groups' needs groups=, or a label in each batch.")
    observed = rows.observed_positions()
    if n_folds is not None or rows.groups is None:
        return {fold: observed[fold::n_folds] for fold in range(min(n_folds or 0, len(observed)))}
    if len(rows.groups.columns) > 1:
        raise InputError("Folds go by one column of labels, and groups has more.")
    (own,) = rows.select(observed).labels(rows.groups)
    labels, codes = own.values, own.codes
    members = np.split(observed[np.argsort(codes, stable=True)], np.cumsum(np.bincount(codes)))
    return dict(zip(map(label_text, labels), members, strict=False))


def complements(folds: Sequence[Factor]) -> Iterator[Factor]:
    """For each fold, all the others: those before it and those after, in three merges a fold."""
    later = list(itertools.accumulate(folds[:0:-1], Factor.merge))
    yield later.pop()
    for earlier in itertools.accumulate(folds[:-1], Factor.merge):
        yield earlier.merge(later.pop()) if later else earlier


def require_enough(n_folds: int, counts: Counts) -> None:
    counts.require_observations()
    if n_folds < 2:
        raise InputError("All observations have one fold label. Cross-validation needs two.")
    if counts.n_obs < n_folds:
        raise InputError(
            f"There are {n_folds} folds of {counts.n_obs} observations. Use fewer folds."
        )


def _split(n_folds: int | None, rows: Rows) -> _Folds:
    counts = rows.counts
    if counts.n_obs < len(rows):
        rows.check_values()  # No fold reads the rows without weight.
    folds = fold_positions(rows, n_folds).items()
    return _Folds(counts, {label: factorise(rows.select(as_slice(own))) for label, own in folds})


def as_slice(positions: Integers) -> slice | Integers:
    """Evenly spaced rows can be read where they lie."""
    steps = np.diff(positions)
    if len(steps) == 0 or steps[0] <= 0 or (steps != steps[0]).any():
        return positions
    return slice(int(positions[0]), int(positions[-1]) + 1, int(steps[0]))


def _merge(n_folds: int | None, first: _Folds, second: _Folds) -> _Folds:
    folds = dict(first.factors)
    for label, factor in second.factors.items():
        if n_folds is not None:  # These were numbered from the second part's first observation.
            label = (int(label) + first.counts.n_obs) % n_folds
        folds[label] = folds[label].merge(factor) if label in folds else factor
    return _Folds(first.counts + second.counts, folds)
