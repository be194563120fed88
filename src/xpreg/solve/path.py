"""What cross-validation tried."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from xpreg.backends import Floats
from xpreg.solve.penalty import Setting


@dataclass(frozen=True)
class PenaltyPath:
    """The fit to all rows at each penalty in `alphas`, and its score, by rising penalty.

    A score is the weighted mean squared error on held-out rows. It is averaged over the targets,
    unless each has its own penalty. All are NumPy arrays.
    """

    alphas: Floats
    scores: Floats
    coefs: Floats
    intercepts: Floats


@dataclass(frozen=True)
class RidgePath(PenaltyPath):
    """A `PenaltyPath` over the ridge penalty."""

    @property
    def alpha(self) -> Setting:
        """The penalty with the least score, or that of each target."""
        best = self.alphas[np.argmin(self.scores, axis=0)]
        return best if best.ndim else float(best)


@dataclass(frozen=True)
class LassoPath(PenaltyPath):
    """A `PenaltyPath` whose `alphas` are values of `l1`."""

    @property
    def l1(self) -> float:
        """The penalty with the least score. Of equal ones, it is the largest."""
        return float(self.alphas[::-1][np.argmin(self.scores[::-1])])
