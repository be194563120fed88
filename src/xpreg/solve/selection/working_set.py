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
#: A unit column's gain under this share of `size_of_terms` is rounding.
_NOISE = 1e-14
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
    #: Whether the last solve made sure that no other slopes on its free columns do as well.
    knows_uniqueness: bool

    def gradient(self, w: Floats) -> Floats: ...

    def minimise_over(
        self, columns: Integers, penalty: Separable, start: Floats, *, is_last: bool
    ) -> Floats:
        """Their slopes, with all others at zero. The last time, those of least norm."""


def minimise(error: Quadratic, penalty: Separable, start: Floats) -> Floats:
    w, d = penalty.clip(start), len(start)
    if d <= _FEW_COLUMNS:
        return error.minimise_over(np.arange(d), penalty, w, is_last=True)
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
            w[columns] = error.minimise_over(
                columns, stage.take(columns), w[columns], is_last=False
            )
        elif boost == 1:
            return _with_least_norm(error, penalty, w, gradient)
        else:  # The gains are within rounding of this stage's l1.
            boost, stage, inside = 1.0, penalty, np.zeros(d, bool)


def _next_set(
    error: Quadratic, penalty: Separable, w: Floats, gradient: Floats, inside: Mask
) -> Mask | None:
    """None where w, which is the optimum on the columns `inside`, is that on all."""
    wanted: Mask = w != 0
    outside = (error.norms > 0) & ~wanted & ~inside
    gains = np.maximum(*penalty.gains(w, gradient)) / error.norms
    size = size_of_terms(error.target_norm, error.norms, w)
    gaining = int(np.count_nonzero(outside & (gains > _NOISE * size)))
    if not gaining and not (wanted & ~inside).any():
        return None
    if not penalty.l1.any() and 4 * np.count_nonzero(wanted) > error.n_rows:
        return wanted | (error.norms > 0)  # Bounds alone will not keep the slopes few.
    joining = max(_LEAST_JOINING, int(np.count_nonzero(wanted)))
    if gaining:  # Those that nearly gain are likely to, once the others have moved.
        rest = np.sort(gains[outside])
        wanted |= (error.norms > 0) & (gains >= rest[-min(joining, len(rest))])
    # With many to join, the cost is sure to fall, and so no set can come twice.
    if gaining <= joining // 8:
        wanted |= inside
    return wanted


def _with_least_norm(error: Quadratic, penalty: Separable, w: Floats, gradient: Floats) -> Floats:
    """A column that neither gains nor loses may take a share of the optimum."""
    tolerance = TIE * size_of_terms(error.target_norm, error.norms, w) * error.norms
    low, high, _ = penalty.ties(w, gradient, tolerance)
    movable = low < high
    others = (movable & ((w == 0) | ~penalty.is_free(w))).any()
    if is_faint := penalty.is_faint(w, tolerance).any():
        movable = penalty.is_undecided(w, gradient, tolerance)
    if is_faint or (not penalty.ridge.any() and (others or not error.knows_uniqueness)):
        columns = np.flatnonzero(movable | (w != 0))
        w[columns] = error.minimise_over(columns, penalty.take(columns), w[columns], is_last=True)
    return w
