"""Work on the host that the array API has no words for."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from typing import IO, Any

import numpy as np

from xpreg.backends.base import Array

#: The host's array-API namespace.
xp: Any = np


def is_sparse(value: object) -> bool:
    sparse = sys.modules.get("scipy.sparse")
    return sparse is not None and bool(sparse.issparse(value))


def is_masked(value: object) -> bool:
    masked = sys.modules.get("numpy.ma")
    return masked is not None and bool(masked.is_masked(value))


def unmask(array: Array) -> Array:
    """A masked array with NaN where it was masked."""
    return np.where(array.mask, np.nan, array.data)


def generator(*seed: int) -> Any:
    """Random numbers come from the host, so one seed means the same on every backend."""
    return np.random.default_rng(seed)


def write_arrays(file: IO[bytes], arrays: Mapping[str, Array]) -> None:
    np.savez(file, **arrays)


def read_arrays(file: IO[bytes]) -> dict[str, Array]:
    with np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
        return dict(archive)
