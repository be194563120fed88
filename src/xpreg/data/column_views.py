"""A frame's columns as NumPy views. Slicing one costs a hundredth of what slicing a series does."""

from __future__ import annotations

import functools
import re
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from xpreg.backends import HostArray, Integers

#: Taking so many columns one by one is quicker than asking whether they are one block.
_FEW_COLUMNS = 3


class Chunks:
    """A column that lies in several runs of memory. A read copies only if it spans two."""

    def __init__(self, arrays: Sequence[HostArray]) -> None:
        self._arrays, self.dtype = arrays, arrays[0].dtype
        self._starts = np.cumsum([0, *map(len, arrays)])

    def __getitem__(self, key: slice | Integers) -> HostArray:
        if isinstance(key, slice):
            start, stop, step = key.indices(int(self._starts[-1]))
            if step == 1 and start < stop:
                return self._span(start, stop)
            key = np.arange(start, stop, step)
        values, chunks = np.empty(len(key), self.dtype), self._starts.searchsorted(key, "right") - 1
        for chunk in np.flatnonzero(np.bincount(chunks)).tolist():
            inside = chunks == chunk
            values[inside] = self._arrays[chunk][key[inside] - self._starts[chunk]]
        return values

    def _span(self, start: int, stop: int) -> HostArray:
        first, last = (self._starts.searchsorted((start, stop - 1), "right") - 1).tolist()
        parts = [
            self._arrays[chunk][max(0, start - self._starts[chunk]) : stop - self._starts[chunk]]
            for chunk in range(first, last + 1)
        ]
        return parts[0] if len(parts) == 1 else np.concat(parts)

    def min(self) -> Any:
        return min(array.min() for array in self._arrays)

    def max(self) -> Any:
        return max(array.max() for array in self._arrays)


View: TypeAlias = HostArray | Chunks


def column_views(frame: Any, positions: Sequence[int]) -> list[View | None]:
    """Of a narwhals frame. None for a column that is not plain numbers, or that has a null."""
    native, library = frame.to_native(), frame.implementation
    if library.is_pandas():
        return _of_pandas(native, positions)
    if library.is_polars():
        return [_of_polars(native.to_series(position)) for position in positions]
    if library.is_pyarrow():
        return [_of_arrow(native.column(position)) for position in positions]
    return [None] * len(positions)


def _of_pandas(frame: Any, positions: Sequence[int]) -> list[View | None]:
    dtypes = frame.dtypes.tolist()
    plain = [isinstance(dtype, np.dtype) and dtype.kind in "biuf" for dtype in dtypes]
    if len(positions) > _FEW_COLUMNS and plain[0] and len(set(dtypes)) == 1:
        # Only a frame that is one block gives the same memory twice.
        head = frame.iloc[:1]
        if np.may_share_memory(head.to_numpy(), head.to_numpy()):
            columns = frame.to_numpy().T
            return [columns[position] for position in positions]
    series = [column for _, column in frame.items()]
    return [series[j].to_numpy() if plain[j] else None for j in positions]


def _of_polars(column: Any) -> View | None:
    if not _is_plain(str(column.dtype)) or column.null_count():
        return None
    return _joined([column] if column.n_chunks() == 1 else column.get_chunks())


def _of_arrow(column: Any) -> View | None:
    if not _is_plain(str(column.type)) or column.null_count:
        return None
    return _joined(column.chunks)


def _joined(chunks: Sequence[Any]) -> View | None:
    if len(chunks) == 1:
        return np.asarray(chunks[0].to_numpy())
    arrays = [chunk.to_numpy() for chunk in chunks if len(chunk)]
    return Chunks(arrays) if arrays else None


@functools.lru_cache(64)
def _is_plain(dtype: str) -> bool:
    return re.fullmatch(r"u?int(8|16|32|64)|float(32|64)?|double", dtype.lower()) is not None
