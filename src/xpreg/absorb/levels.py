"""The levels of the effects, and the rows that are alone in one."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from xpreg.backends import HOST, HostArray, Integers, Mask
from xpreg.data import Rows, Source
from xpreg.data.files.labels import dtype_names
from xpreg.data.labels import Labels, find_labels, union
from xpreg.data.tally import Tally, merge_each
from xpreg.factor import ColumnMoments


@dataclass(frozen=True)
class Levels:
    """Those that observations have. A vector over the levels holds one effect after another."""

    labels: tuple[HostArray, ...]

    @functools.cached_property
    def starts(self) -> Integers:
        return np.cumsum([0, *map(len, self.labels)])

    def __len__(self) -> int:
        return int(self.starts[-1])

    def span(self, effect: int) -> slice:
        return slice(*self.starts[effect : effect + 2])

    def of(self, rows: Rows) -> list[Labels]:
        """For rows that are all observations. The values are positions among an effect's levels."""
        assert rows.absorb is not None
        pairs = zip(self.labels, rows.labels(rows.absorb), strict=True)
        return [Labels(find_labels(known, own.values), own.codes) for known, own in pairs]

    def codes(self, rows: Rows) -> list[Integers]:
        """Each row's position among each effect's levels."""
        return [own.values.take(own.codes) for own in self.of(rows)]

    def joined(self, tallies: list[Tally]) -> HostArray:
        """From tallies by position to a row for each level."""
        sums = np.zeros((len(self), tallies[0].sums.shape[1]))
        for start, own in zip(self.starts, tallies, strict=False):
            sums[start + own.labels] = own.sums
        return sums


class Census(NamedTuple):
    """What a first pass finds."""

    moments: ColumnMoments
    #: For each effect, the number of observations in each level.
    counts: list[Tally]
    #: For each effect, the labels of all rows.
    present: list[HostArray]
    #: The labels of each kind of cluster.
    clusters: list[HostArray]
    #: For each effect, the kinds of dtype that its labels came in.
    kinds: list[set[str]]

    @classmethod
    def of(cls, source: Source) -> Census:
        return source.map_parts(_census_of_part, cls.merge)

    def merge(self, other: Census) -> Census:
        return Census(
            self.moments.merge(other.moments),
            merge_each(self.counts, other.counts),
            list(map(union, self.present, other.present)),
            list(map(union, self.clusters, other.clusters)),
            list(map(set.union, self.kinds, other.kinds)),
        )


def _census_of_part(rows: Rows) -> Census:
    assert rows.absorb is not None
    moments, observed = ColumnMoments.measure(rows).on(HOST), rows.observations()
    counts = [
        Tally(own.values, np.bincount(own.codes, minlength=len(own.values))[:, None].astype(float))
        for own in observed.labels(rows.absorb)
    ]
    clusters = observed.labels(rows.groups) if rows.groups else []
    present = [own.labels for own in counts]
    if len(observed) < len(rows.absorb):
        present = [own.values for own in rows.absorb[:].columns]
    kinds = [dtype_names(own.labels) for own in counts]
    return Census(moments, counts, present, [own.values for own in clusters], kinds)


def without_singletons(source: Source, levels: Levels, counts: Integers) -> Integers:
    """The counts once each row that is alone in a level has gone, and then each that that leaves.

    A level keeps the sums of its rows' levels. With one row left those are its levels, so no row
    is held.
    """
    if not (counts == 1).any():
        return counts
    tallies = source.map_parts(functools.partial(_partner_sums, levels), merge_each)
    counts, partners = counts.copy(), levels.joined(tallies).astype(np.int64)
    alone = np.flatnonzero(counts == 1)
    while len(alone):
        rows = np.unique(partners[alone], axis=0)  # A row may be alone in two levels.
        for own in rows.T:
            np.subtract.at(counts, own, 1)
            np.subtract.at(partners, own, rows)
        touched = np.unique(rows)
        alone = touched[counts[touched] == 1]
    return counts


def _partner_sums(levels: Levels, rows: Rows) -> list[Tally]:
    columns = levels.of(rows.observations())
    placed = zip(levels.starts, columns, strict=False)
    positions = np.column_stack(
        [(start + own.values * 1.0).take(own.codes) for start, own in placed]
    )
    return [Tally.of(own, positions) for own in columns]


def counted(levels: Levels, kept: Mask, rows: Rows) -> Rows:
    """The observations whose levels are all `kept`."""
    rows = rows.observations()
    if kept.all():
        return rows
    each = (kept[levels.span(j)].take(codes) for j, codes in enumerate(levels.codes(rows)))
    return rows.select(np.flatnonzero(functools.reduce(np.logical_and, each)))


def nested_effects(source: Source, levels: Levels, clusters: list[HostArray]) -> list[bool]:
    """For each effect, whether each of its levels lies within one cluster, of either kind."""
    if not clusters:
        return [False] * len(levels.labels)
    homes = source.map_parts(functools.partial(_homes, levels, clusters), _merge_homes)
    count = len(levels.labels)
    return [any(own is not None for own in homes[j::count]) for j in range(count)]


def _homes(levels: Levels, clusters: list[HostArray], rows: Rows) -> list[Integers | None]:
    """For each kind of cluster and each effect: each level's cluster, unless some has two."""
    assert rows.groups is not None
    homes: list[Integers | None] = []
    of_effects = levels.codes(rows)
    for known, own in zip(clusters, rows.labels(rows.groups), strict=True):
        cluster = find_labels(known, own.values).take(own.codes)
        for labels, codes in zip(levels.labels, of_effects, strict=True):
            home = np.full(len(labels), -1)
            home[codes] = cluster
            homes.append(home if np.array_equal(home.take(codes), cluster) else None)
    return homes


def _merge_homes(
    first: list[Integers | None], second: list[Integers | None]
) -> list[Integers | None]:
    def merged(a: Integers | None, b: Integers | None) -> Integers | None:
        if a is None or b is None or ((a != b) & (a >= 0) & (b >= 0)).any():
            return None
        return np.maximum(a, b)

    return list(map(merged, first, second))
