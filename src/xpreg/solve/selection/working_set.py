"""Solve a wide problem on a few of its columns, and take in others until none would gain."""

from __future__ import annotations

import math
from typing import Protocol

import numpy as np

from xpreg.backends import Floats, Integers, Mask
from xpreg.solve.selection.active_set import TIE, size_of_terms
from xpreg.solve.selection.separable import Separable

#: A working set takes in so many columns at once, or as many as have a slope.
_LEAST_JOINING = 64
#: So few columns are all taken from the start.
_FEW_COLUMNS = 256
#: Each stage's l1, over the least at which no further column would enter. It falls gently
#: where the slopes are many beside the rows, as each that enters then pushes out others.
_STEEP, _GENTLE = 0.1, 0.5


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
    inside, boost = np.zeros(d, bool), math.inf
    while True:
        gradient = error.gradient(w) + penalty.ridge * w
        # Continuation: from far above, a small l1 would let in many columns only to drop them.
        gains, at_zero = np.maximum(*penalty.gains(w, gradient)), (w == 0) & (penalty.l1 > 0)
        pulls = 1 + gains[at_zero] / penalty.l1[at_zero]
        fall = _GENTLE if 16 * np.count_nonzero(w) > error.n_rows else _STEEP
        if (lower := max(1.0, fall * float(pulls.max(initial=0)))) < boost:
            boost, stage, inside = lower, penalty._replace(l1=lower * penalty.l1), np.zeros(d, bool)
        if (wider := _next_set(error, stage, w, gradient, inside)) is not None:
            columns = np.flatnonzero(inside := wider)
            w[columns] = error.minimise_over(columns, stage.take(columns), w[columns])
        elif boost == 1:
            return w
        else:  # The gains are within rounding of this stage's l1.
            boost, stage, inside = 1.0, penalty, np.zeros(d, bool)


def _next_set(
    error: Quadratic, penalty: Separable, w: Floats, gradient: Floats, inside: Mask
) -> Mask | None:
    """None where w, which is the optimum on the columns `inside`, is that on all."""
    live: Mask = error.norms > 0
    support: Mask = w != 0
    tolerance = TIE * size_of_terms(error.target_norm, error.norms, w)
    gains = np.where(live, np.maximum(*penalty.gains(w, gradient)) / error.norms, -math.inf)
    # A column that neither gains nor loses may share in the optimum of least norm.
    wanted: Mask = support | (gains >= -tolerance * (not penalty.ridge.any()))
    if not (wanted & ~inside).any():
        return None
    gaining = int(np.count_nonzero(~support & ~inside & (gains > tolerance)))
    joining = max(_LEAST_JOINING, int(np.count_nonzero(support)))
    if gaining:  # Those that nearly gain are likely to, once the others have moved.
        rest = np.sort(gains[~support & ~inside])
        wanted = support | (live & (gains >= rest[-min(joining, len(rest))]))
    # With many to join, the cost is sure to fall, and so no set can come twice.
    if gaining <= joining // 8:
        wanted |= inside
    return wanted
