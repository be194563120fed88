"""Recognise frames, and sparse and masked arrays, without importing their modules."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from xpreg.backends import HostArray
from xpreg.imports import loaded

_FRAME_LIBRARIES = ("pandas", "polars", "pyarrow", "narwhals")


def is_frame(value: object) -> bool:
    """Whether `value` is a frame or series."""
    own: Any = value.__class__  # Unlike `type`, this sees through a proxy.
    return _is_frame_class(own)


@functools.lru_cache(64)
def _is_frame_class(own: type) -> bool:
    return any(kind.__module__.partition(".")[0] in _FRAME_LIBRARIES for kind in own.__mro__)


def is_sparse(value: object) -> bool:
    modules = map(loaded, ("scipy.sparse", "cupyx.scipy.sparse"))
    return any(module is not None and module.issparse(value) for module in modules)


def is_masked(value: object) -> bool:
    masked = loaded("numpy.ma")
    return masked is not None and bool(masked.is_masked(value))


def unmask(array: Any) -> HostArray:
    """A masked array with NaN where it was masked."""
    return np.where(array.mask, np.nan, array.data)
