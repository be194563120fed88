"""The penalty on one target's slopes, as a function of each slope alone."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from xpreg.backends import Floats, Integers, Mask
from xpreg.solve.penalty import Penalty

#: A penalty within this factor of the tolerance cannot tell a tie from a small loss.
_FAINT = 100.0


class Segments(NamedTuple):
    """For each slope, an interval on which |w| is linear, and the L1 term's derivative there."""

    low: Floats
    high: Floats
    pull: Floats

    def take(self, columns: Integers | Mask) -> Segments:
        return Segments(*(part[columns] for part in self))

    def clip(self, w: Floats) -> Floats:
        return np.minimum(np.maximum(w, self.low), self.high)


class Separable(NamedTuple):
    """Σ ½ ridge · w² + l1 · |w|, where lower ≤ w ≤ upper. A kink is a bound or, with l1, zero."""

    ridge: Floats
    l1: Floats
    lower: Floats
    upper: Floats
    #: Of several optima, the one with the least ‖scale · w‖ stands.
    scale: Floats

    @classmethod
    def of(cls, penalty: Penalty, scale: Floats, target: int) -> Separable:
        alpha = penalty.alpha if isinstance(penalty.alpha, float) else penalty.alpha[target]
        lower, upper = (np.full(len(scale), end) for end in (penalty.lower, penalty.upper))
        return cls(alpha * scale**2, penalty.l1 * scale, lower, upper, scale)

    def take(self, columns: Integers) -> Separable:
        return Separable(*(part[columns] for part in self))

    def times(self, factor: float) -> Separable:
        return self._replace(ridge=factor * self.ridge, l1=factor * self.l1)

    def in_own_units(self) -> Separable:
        """As a function of scale · w."""
        ridge, l1, lower, upper, scale = self
        return Separable(ridge / scale**2, l1 / scale, lower * scale, upper * scale, scale**0)

    def clip(self, w: Floats) -> Floats:
        return np.minimum(np.maximum(w, self.lower), self.upper)

    @property
    def rest(self) -> Floats:
        """Where it is least."""
        return self.clip(np.zeros(len(self.l1)))

    def value(self, w: Floats) -> float:
        return float((0.5 * self.ridge * w) @ w + self.l1 @ abs(w))

    def is_free(self, w: Floats) -> Mask:
        """Whether each slope is at no kink."""
        free: Mask = (self.lower < w) & (w < self.upper) & ((w != 0) | (self.l1 == 0))
        return free

    def gains(self, w: Floats, gradient: Floats) -> tuple[Floats, Floats]:
        """How fast the cost falls as each slope rises, and as it falls. No optimum has a gain.

        `gradient` is that of the squared error and the ridge term.
        """
        rising = np.where(w < 0, self.l1, -self.l1) - gradient
        falling = np.where(w > 0, self.l1, -self.l1) + gradient
        rising[w >= self.upper] = falling[w <= self.lower] = -math.inf
        return rising, falling

    def segments(self, w: Floats, rises: Mask) -> Segments:
        """Those that hold w. At zero, `rises` chooses the side."""
        positive, kinked = np.where(w == 0, rises, w > 0), self.l1 > 0
        low = np.where(positive & kinked, np.maximum(self.lower, 0.0), self.lower)
        high = np.where(~positive & kinked, np.minimum(self.upper, 0.0), self.upper)
        return Segments(low, high, np.where(positive, self.l1, -self.l1))

    def ties(self, w: Floats, gradient: Floats, tolerance: Floats) -> Segments:
        """Given one optimum, the intervals that hold all. A column of zeros has no tolerance."""
        live, free = tolerance > 0, self.is_free(w)
        tolerance = np.where(self.l1 > 0, np.minimum(tolerance, self.l1 / 2), tolerance)
        rises, falls = (live & (free | (gain >= -tolerance)) for gain in self.gains(w, gradient))
        low, high, pull = self.segments(w, rises)
        return Segments(np.where(falls, low, w), np.where(rises, high, w), pull)

    def is_faint(self, w: Floats, tolerance: Floats) -> Mask:
        """Whether a term of each slope's penalty has a gradient, but hardly over `tolerance`."""
        pulls = np.array([self.l1, self.ridge / self.scale * abs(self.scale * w).max(initial=0)])
        faint: Mask = np.asarray(((pulls > 0) & (pulls < _FAINT * tolerance)).any(axis=0))
        return faint

    def is_undecided(self, w: Floats, gradient: Floats, tolerance: Floats) -> Mask:
        """Whether each slope could move one way, at a loss of no more than `tolerance`."""
        gains = np.maximum(*self.gains(w, gradient))
        return (tolerance > 0) & (self.is_free(w) | (gains >= -tolerance))

    def nearest_kinks(self, w: Floats) -> Floats:
        kinks = np.array([self.lower, self.upper, np.where(self.l1 > 0, self.rest, math.inf)])
        nearest: Floats = kinks[abs(kinks - w).argmin(axis=0), np.arange(len(w))]
        return nearest

    def best_against(self, correlations: Floats) -> Floats:
        """The w that minimises it less correlations · w, which needs a ridge term."""
        shrunk = correlations - np.minimum(np.maximum(correlations, -self.l1), self.l1)
        return self.clip(shrunk / self.ridge)
