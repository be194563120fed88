"""Which levels a categorical column is coded with."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

Level: TypeAlias = str | int | float | bool
#: Pairs of a column's name and one of its levels.
LevelSet: TypeAlias = frozenset[tuple[str, Level]]
#: Stands in until rows bring a column its first level. Dask marks unknown categories with it too.
NONE_YET: tuple[Level, ...] = ("__UNKNOWN_CATEGORIES__",)


@dataclass(frozen=True)
class Column:
    """A named column. A categorical one has a feature for each level from `first_coded` on."""

    name: str
    levels: tuple[Level, ...] | None = None
    first_coded: int = 1
    #: Levels that only dropped or weightless rows had. A fit cannot predict for them.
    unseen: tuple[Level, ...] = ()

    @property
    def coded(self) -> tuple[Level, ...]:
        """The levels that have a feature."""
        return (self.levels or ())[self.first_coded :]

    @property
    def n_features(self) -> int:
        return 1 if self.levels is None else max(0, len(self.levels) - self.first_coded)

    @property
    def features(self) -> tuple[str, ...]:
        if self.levels is None:
            return (self.name,)
        return tuple(f"{self.name}[{level}]" for level in self.coded)

    def merge(self, other: Column) -> Column:
        """This column with the levels of both, in an order that both keep if there is one."""
        if self.levels is None or other.levels is None:
            return self
        ours, theirs = self.levels, other.levels
        if set(theirs) <= set(ours) or theirs == NONE_YET:
            return self
        if set(ours) <= set(theirs) or ours == NONE_YET:
            levels = theirs
        elif ours == in_order(ours) and theirs == in_order(theirs):
            levels = in_order({*ours, *theirs})
        else:
            levels = tuple(dict.fromkeys(ours + theirs))
        # A lone level keeps its dummy, which shows the nulls.
        return Column(self.name, levels, int(len(levels) > 1))


def in_order(levels: Iterable[Level]) -> tuple[Level, ...]:
    return tuple(sorted(levels, key=lambda level: (isinstance(level, str), level)))


def declared(columns: Sequence[Column] | None) -> LevelSet:
    return frozenset((c.name, level) for c in columns or () for level in c.levels or ())


def code(
    columns: Sequence[Column],
    observed: LevelSet | None,
    excluded: LevelSet = frozenset(),
    *,
    intercept: bool,
) -> tuple[Column, ...]:
    """The columns with only their `observed` levels, of which the first is the reference.

    None keeps every level. Without an intercept the first categorical has no reference level.
    """
    coded, reference = [], intercept
    for column in columns:
        if column.levels is not None:
            name, levels = column.name, column.levels
            if observed is not None:
                levels = tuple(level for level in levels if (name, level) in observed) or levels
            unseen = {level for owner, level in excluded if owner == name}.difference(levels)
            column = Column(name, levels, int(reference and len(levels) > 1), in_order(unseen))
            reference = True
        coded.append(column)
    return tuple(coded)
