"""Arrays that give their values only when sliced: those of h5py, zarr, xarray and their like."""

from __future__ import annotations

import itertools
import math
from numbers import Integral
from typing import Any

import numpy as np

from xpreg import backends
from xpreg.backends import MEBIBYTE
from xpreg.data import dask, kinds
from xpreg.imports import loaded

#: A slice gathers chunks up to this size, and divides a larger band of them into slices of that.
_SLICE_BYTES, _MOST_BYTES = 8 * MEBIBYTE, 24 * MEBIBYTE
#: How much of a larger slice is decoded at once.
_DECODED_BYTES = 2 * MEBIBYTE
#: A slice of a chunk decodes all of it, so a band is never divided into more than this.
_MOST_DIVISIONS = 8
#: Each slice costs a factor and a merge, which take as long as a few rows for each column.
_ROWS_PER_COLUMN = 4


def is_lazy(value: Any) -> bool:
    if value is None or isinstance(value, np.ndarray | list | tuple | memoryview):
        return False
    if _is_xarray(value):
        return bool(value.ndim) and not getattr(value, "variable", value)._in_memory  # noqa: SLF001
    known = backends.of(value) or kinds.is_frame(value) or kinds.is_sparse(value)
    if known or dask.is_collection(value) or not hasattr(type(value), "__getitem__"):
        return False
    shape = getattr(value, "shape", None)
    sized = isinstance(shape, tuple) and all(isinstance(size, Integral) for size in shape)
    return sized and bool(shape) and not hasattr(value, "columns")


def _is_xarray(value: Any) -> bool:
    xarray = loaded("xarray")
    return xarray is not None and isinstance(value, xarray.DataArray | xarray.Variable)


def is_large(value: Any) -> bool:
    """Whether it is lazy, and takes more than one slice."""
    return is_lazy(value) and value.shape[0] * _row_bytes(value) > _SLICE_BYTES


def load(value: Any, rows: range | None = None) -> Any:
    """Those rows, or all, in memory and with any labels. `value` keeps no copy of them."""
    rows = range(value.shape[0]) if rows is None else rows
    span = slice(rows.start, rows.stop)
    if (width := _columns_at_once(value, len(rows))) is not None:
        values = np.empty((len(rows), value.shape[1]), value.dtype)
        for start in range(0, value.shape[1], width):
            columns = slice(start, min(start + width, value.shape[1]))
            values[:, columns] = np.asarray(value[span, columns])
        return value[span].copy(deep=False, data=values) if _is_xarray(value) else values
    part = value[span]
    if _is_xarray(part):
        return part.compute()
    return np.asanyarray(part) if is_lazy(part) else part


def _columns_at_once(value: Any, n_rows: int) -> int | None:
    """Of a large band. Asked for all, zarr would hold each chunk twice beside the result."""
    if len(value.shape) != 2 or (size := n_rows * _row_bytes(value)) <= _SLICE_BYTES:
        return None
    chunks, dtype = _chunks(value), getattr(value, "dtype", None)
    if chunks is None or isinstance(chunks[1], tuple) or not isinstance(dtype, np.dtype):
        return None
    width = int(chunks[1]) * max(1, int(_DECODED_BYTES * value.shape[1] // (size * chunks[1])))
    return width if width < value.shape[1] else None


def _row_bytes(value: Any) -> int:
    itemsize = getattr(getattr(value, "dtype", None), "itemsize", 8)
    return max(1, int(itemsize) * math.prod(map(int, value.shape[1:])))


def _chunks(value: Any) -> tuple[Any, ...] | None:
    """For each axis: the length of its chunks or, on Dask, that of each one."""
    chunks = getattr(value, "chunks", None)
    if chunks is None and _is_xarray(value):
        stored = value.encoding.get("preferred_chunks", {})
        chunks = tuple(stored.get(axis, size) for axis, size in value.sizes.items())
        chunks = chunks if stored else None
    return chunks if isinstance(chunks, tuple) and len(chunks) == len(value.shape) else None


def slices(value: Any) -> list[range]:
    """Its rows, cut along its chunks. A band is the chunks that hold the same rows."""
    n_rows, row_bytes, chunks = int(value.shape[0]), _row_bytes(value), _chunks(value)
    least = _ROWS_PER_COLUMN * math.prod(map(int, value.shape[1:]))
    wanted = max(_SLICE_BYTES // row_bytes, least, 1)
    if chunks is None:
        return [range(start, min(start + wanted, n_rows)) for start in range(0, n_rows, wanted)]
    if isinstance(heights := chunks[0], tuple):
        ends = list(itertools.accumulate(heights))
    else:
        step = heights * max(1, wanted // heights)
        ends = [*range(step, n_rows, step), n_rows]
    # Dividing a band saves nothing below the size of one chunk.
    across = math.prod(
        -(-size // int(np.max(own))) for size, own in zip(value.shape[1:], chunks[1:], strict=True)
    )
    most, cuts = max(_MOST_BYTES // row_bytes, least, 1), [0]
    for end, following in zip(ends, [*ends[1:], math.inf], strict=True):
        if (start := cuts[-1]) < end and following - start > wanted:
            count = min(-(-(end - start) // most), across, _MOST_DIVISIONS, end - start)
            cuts += [start + (end - start) * (j + 1) // count for j in range(count)]
    return list(itertools.starmap(range, itertools.pairwise(cuts)))
