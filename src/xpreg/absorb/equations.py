"""The effects' equations, made regular: which levels are redundant, and how to present them."""

from __future__ import annotations

import numpy as np

from xpreg.absorb.elimination import Elimination
from xpreg.absorb.levels import Levels
from xpreg.absorb.normal import NormalMatrix
from xpreg.backends import Floats, Integers, Mask
from xpreg.data import Source
from xpreg.errors import ConvergenceError

#: Pivots under these shares of a level's weight are zero: without the rows' weights, and with them.
_STRUCTURAL, _NUMERICAL = 1e-9, 1e-14


class Equations:
    def __init__(self, source: Source, levels: Levels, *, weighted: bool) -> None:
        self._levels = levels
        self._normal = normal = NormalMatrix.measure(source, levels, weighted=weighted)
        self._free = free = _free_levels(normal)
        if len(levels.labels) > 2:
            # Connected sets do not show every dependency of three effects. Weights change none.
            plain = NormalMatrix.measure(source, levels, weighted=False) if weighted else normal
            self._solver = Elimination(plain, free, _STRUCTURAL)
            dependent = self._solver.dependent(probing=True)
            free[dependent] = False
            if not (weighted or len(dependent)):
                return
        self._solver = Elimination(normal, free, _NUMERICAL)
        if len(self._solver.dependent(probing=False)):
            raise ConvergenceError(
                "The rows that link some of the absorbed levels to the rest have too little weight "
                "for float64 to determine the effects. Drop those rows, or even out the weights."
            )

    @property
    def rank(self) -> int:
        """Of all the dummies."""
        return int(self._free.sum())

    @property
    def weights(self) -> Floats:
        """Of each level."""
        return self._normal.diagonal

    def solve(self, sums: Floats, floor: Floats) -> Floats:
        return self._solver.solve(sums, floor)

    def null_vector(self) -> Floats:
        """One that no sum of dummies is orthogonal to, unless the rows determine that sum."""
        levels, n_effects = self._levels, len(self._levels.labels)
        if len(levels) - self.rank < n_effects:  # The only redundancy is each effect's constant.
            return np.zeros(len(levels))
        if n_effects == 2:
            first, second = self._normal.components[0, 1]
            return np.concat([first, -second], dtype=float)
        null = np.random.default_rng(0).uniform(1, 1000, (len(levels), 1)) * ~self._free[:, None]
        for _ in range(2):
            null = null - self._solver.solve(self._normal.times(null))
        return null[:, 0]

    def normalised(self, effects: Floats) -> Floats:
        """With the same sums. In each set of levels that is connected to the first effect's, a
        later effect is zero at its first level."""
        effects, span = effects.copy(), self._levels.span
        for j in range(1, len(self._levels.labels)):
            of_first, own = self._normal.components[0, j]
            moved = effects[span(j)][np.unique_all(own).indices]
            effects[span(j)] -= moved[own]
            effects[span(0)] += moved[of_first]
        return effects


def _free_levels(normal: NormalMatrix) -> Mask:
    """In a connected set, two effects' dummies have the same sum, so one level is redundant."""
    levels, free = normal.levels, np.ones(len(normal.diagonal), dtype=bool)
    order = sorted(range(len(levels.labels)), key=lambda j: -len(levels.labels[j]))
    for place, j in enumerate(order[1:], start=1):
        sets = max((normal.components[i, j][1] for i in order[:place]), key=np.max)
        free[levels.starts[j] + _heaviest(sets, normal.diagonal[levels.span(j)])] = False
    return free


def _heaviest(sets: Integers, weights: Floats) -> Integers:
    order = np.argsort(-weights, stable=True)
    return order[np.unique_all(sets[order]).indices]
