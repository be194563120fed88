"""CuPy's array API, without the forms that wait for the device or leave most of it idle."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import array_api_compat.cupy as compat
import cupy

from xpreg.backends.overlay import Overlay

#: CuPy gives each 32 columns one block of threads, so tall matrices are folded to this width.
_FOLDED_COLUMNS = 1 << 15


def _clip(values: cupy.ndarray, low: Any, high: Any) -> cupy.ndarray:
    """The standard's wrapper assigns through masks, each of which waits."""
    values = values if low is None else cupy.maximum(values, low)
    return values if high is None else cupy.minimum(values, high)


def _folded(reduce: Callable[..., cupy.ndarray]) -> Callable[..., cupy.ndarray]:
    def reduction(array: cupy.ndarray, axis: Any = None, keepdims: bool = False) -> cupy.ndarray:
        down_columns = array.ndim == 2 and axis in (0, -2) and array.flags.c_contiguous
        if down_columns and array.size > 8 * _FOLDED_COLUMNS >= 16 * array.shape[1]:
            n_rows, width = array.shape
            fold = _FOLDED_COLUMNS // width
            whole = n_rows - n_rows % fold
            head = reduce(array[:whole].reshape(-1, fold * width), axis=0)
            array = cupy.concatenate([head.reshape(fold, width), array[whole:]], dtype=head.dtype)
        return reduce(array, axis=axis, keepdims=keepdims)

    return reduction


_sum = _folded(cupy.sum)


def _vecdot(first: cupy.ndarray, second: cupy.ndarray, axis: int = -1) -> cupy.ndarray:
    """The standard's wrapper makes a product of 1 × 1 matrices for each result."""
    return _sum(first * second, axis)


NAMESPACE: Any = Overlay(
    compat, clip=_clip, vecdot=_vecdot, sum=_sum, max=_folded(cupy.max), min=_folded(cupy.min)
)
