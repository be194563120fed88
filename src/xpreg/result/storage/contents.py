"""What a file holds."""

from __future__ import annotations

from typing import NamedTuple

from xpreg.factor import Factor
from xpreg.inference import CovarianceEstimate
from xpreg.solve import Solution

#: The newest. A file gets the oldest version that holds it, so that older releases can read it.
VERSION = 2
#: The settings of a penalty that version 2 holds, each as an array.
PENALTY_ARRAYS = ("alpha", "l1", "lower", "upper")


class StoredFit(NamedTuple):
    solution: Solution
    missing: str
    covariance: CovarianceEstimate


class StoredStatistics(NamedTuple):
    factor: Factor
    missing: str
