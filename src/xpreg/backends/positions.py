"""Lists of column numbers. They are short, and stay on the host whatever holds the columns."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from xpreg.backends.arrays import Array, Integers
from xpreg.backends.registry import to_host

NONE: Integers = np.zeros(0, np.intp)


def join(*parts: Integers | Sequence[int]) -> Integers:
    return np.concat([np.asarray(part, np.intp) for part in parts])


def of_nonzeros(vector: Array, but: Integers) -> Integers:
    return np.setdiff1d(np.flatnonzero(to_host(vector)), but, assume_unique=True)


def among(positions: Integers, chosen: Integers) -> tuple[Integers, Integers]:
    """Which of `positions` are chosen, and their places in `chosen`."""
    _, kept, places = np.intersect1d(positions, chosen, assume_unique=True, return_indices=True)
    return kept, places
