"""Work on the host that the array API has no words for."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Mapping
from typing import IO, Any

import numpy as np

from xpreg.backends.base import Array

#: The host's array-API namespace.
xp: Any = np


def loaded(name: str) -> Any:
    """The module if the program has imported it, and None otherwise.

    `sys.modules` also holds a module that another thread is still importing: this waits for it.
    """
    return None if sys.modules.get(name) is None else importlib.import_module(name)


def is_sparse(value: object) -> bool:
    sparse = loaded("scipy.sparse")
    return sparse is not None and bool(sparse.issparse(value))


def is_masked(value: object) -> bool:
    masked = loaded("numpy.ma")
    return masked is not None and bool(masked.is_masked(value))


def unmask(array: Array) -> Array:
    """A masked array with NaN where it was masked."""
    return np.where(array.mask, np.nan, array.data)


def generator(*seed: int) -> Any:
    """Random numbers come from the host, so one seed means the same on every backend."""
    return np.random.default_rng(seed)


def write_arrays(file: IO[bytes], arrays: Mapping[str, Array]) -> None:
    np.savez(file, **arrays)


def parse_array(file: IO[bytes]) -> Array:
    """A view of an `.npy` file's bytes. Unlike `np.load`, it allocates no size that it is told."""
    if np.lib.format.read_magic(file) != (1, 0):
        raise ValueError("Unknown version of the .npy format.")
    shape, fortran, dtype = np.lib.format.read_array_header_1_0(file)
    return np.frombuffer(file.read(), dtype).reshape(shape, order="F" if fortran else "C")
