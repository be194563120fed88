"""What a file holds."""

from __future__ import annotations

from typing import NamedTuple

from xpreg.factor import Factor
from xpreg.formula import Model
from xpreg.inference import CovarianceEstimate
from xpreg.solve import Solution

#: The newest. A file gets the oldest version that holds it, so that older releases can read it.
VERSION = 3
#: The settings of a penalty that version 2 holds, each as an array.
PENALTY_ARRAYS = ("alpha", "l1", "lower", "upper")
#: The arrays of a covariance that version 3 adds.
COVARIANCE_ARRAYS = ("negative_roots", "unmeasured", "noise")


class StoredFit(NamedTuple):
    solution: Solution
    missing: str
    covariance: CovarianceEstimate
    formula: Model | None = None


class StoredStatistics(NamedTuple):
    factor: Factor
    missing: str


def require(*conditions: object) -> None:
    if not all(conditions):
        raise ValueError("The header and the arrays do not make a result.")
