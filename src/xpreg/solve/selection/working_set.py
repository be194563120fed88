"""Solve a wide problem on a few of its columns, and take in others until none would gain."""

from __future__ import annotations

from typing import Protocol

import numpy as np

from xpreg.backends import Floats, Integers
from xpreg.solve.selection.active_set import TIE, size_of_terms
from xpreg.solve.selection.separable import Separable

#: A working set takes in so many columns at once, or as many as have a slope.
_LEAST_JOINING = 64
#: So few columns are all taken from the start.
_FEW_COLUMNS = 256


class Quadratic(Protocol):
    """Half of one target's squared error, as a function of the slopes."""

    norms: Floats
    target_norm: float
    n_rows: int

    def gradient(self, w: Floats) -> Floats: ...

    def minimise_over(self, columns: Integers, penalty: Separable, start: Floats) -> Floats:
        """Their slopes, with all others at zero."""


def minimise(error: Quadratic, penalty: Separable, start: Floats) -> Floats:
    w, d = penalty.clip(start), len(start)
    if d <= _FEW_COLUMNS:
        return error.minimise_over(np.arange(d), penalty, w)
    live, inside = error.norms > 0, np.zeros(d, bool)
    while True:
        tolerance = TIE * size_of_terms(error.target_norm, error.norms, w)
        gains = np.maximum(*penalty.gains(w, error.gradient(w) + penalty.ridge * w))
        gains = np.where(live, gains / error.norms, -np.inf)
        support = w != 0
        # A column that neither gains nor loses may share in the optimum of least norm.
        wanted = (support | (gains >= -tolerance * (not penalty.ridge.any()))) & ~inside
        if not wanted.any():
            return w
        gaining = np.count_nonzero(~support & (gains > tolerance))
        joining = max(_LEAST_JOINING, int(np.count_nonzero(support)))
        if gaining > joining:  # The cost is sure to fall, so no set can come twice.
            inside = support.copy()
        if gaining:  # Those that nearly gain are likely to, once the others have moved.
            rest = np.sort(gains[~support])
            wanted = support | (live & (gains >= rest[-min(joining, len(rest))]))
        inside |= wanted
        columns = np.flatnonzero(inside)
        w[columns] = error.minimise_over(columns, penalty.take(columns), w[columns])
