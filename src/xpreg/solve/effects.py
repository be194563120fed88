"""The absorbed effects of a solution."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from xpreg.backends import Floats, HostArray, Integers, Mask

#: Of the tag of a row whose levels the data connect, at most.
_LINKED = 1e-5


@dataclass(frozen=True)
class Effect:
    """One absorbed column."""

    name: str | None
    #: Sorted.
    labels: HostArray
    #: Those that only dropped or weightless rows had. A fit cannot predict for them.
    excluded: HostArray
    #: A row for each label, and a column for each target. They add to the shifted plane.
    values: Floats
    #: Its part of a null vector of all the dummies. A row's sum of effects is determined if its
    #: levels' tags add up to zero.
    tags: Floats


@dataclass(frozen=True)
class Effects:
    each: tuple[Effect, ...]
    #: The norm of each target once the effects are taken out.
    within_norm: Floats
    #: The features that the effects explain.
    explained: tuple[int, ...]
    #: As fixest counts the parameters: one, and all but one level of each effect that is not
    #: nested in the clusters.
    n_counted_in_clusters: int = 0

    @property
    def names(self) -> list[str]:
        names = [effect.name for effect in self.each]
        return [
            name if name and names.count(name) == 1 else f"effect{j}"
            for j, name in enumerate(names)
        ]

    def sums(self, levels: Sequence[Integers]) -> tuple[Floats, Mask]:
        """For rows at these positions among the labels: the sum, and whether it is determined."""
        pairs = list(zip(self.each, levels, strict=True))
        sums = sum(effect.values.take(own, axis=0) for effect, own in pairs)
        tags = sum(effect.tags.take(own) for effect, own in pairs)
        return np.asarray(sums), np.abs(tags) < _LINKED
