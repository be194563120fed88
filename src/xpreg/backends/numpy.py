"""NumPy, which is also the host that the other backends talk to."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from xpreg.backends import threads
from xpreg.backends.base import MEBIBYTE, Array, Item, NativeBackend, T


@dataclass(frozen=True)
class NumpyBackend(NativeBackend):
    module: str = "numpy"
    place: Any = "cpu"

    quick_float32: ClassVar[bool] = True

    @property
    def on_host(self) -> bool:
        return True

    @property
    def block_bytes(self) -> int:
        return MEBIBYTE

    def scope(self) -> AbstractContextManager[object]:
        # Overflow and NaN are looked for in the results, where they can be explained.
        return np.errstate(all="ignore")

    def from_host(self, array: Array) -> Array:
        return np.asarray(array)

    def to_host(self, array: Array) -> Array:
        return np.asarray(array)

    def dtype_name(self, array: Array) -> str:
        return str(array.dtype.name)

    def take_rows(self, array: Array, rows: Array) -> Array:
        # `take` is quicker, but first copies the whole of an array that is not C-contiguous.
        return array.take(rows, axis=0) if array.flags.c_contiguous else array[rows]

    def map_reduce(
        self,
        function: Callable[[Item], T],
        items: Sequence[Item],
        combine: Callable[[T, T], T],
        footprint: int,
    ) -> T:
        return threads.map_reduce(function, items, combine, footprint)

    def design(self, X: Array, y: Array, shift: Array) -> Array:
        rows, width = X.shape
        by_column = abs(X.strides[0]) < abs(X.strides[1])
        Z = np.empty((rows, 1 + width + y.shape[1]), shift.dtype, order="F" if by_column else "C")
        Z[:, 0] = 1
        np.subtract(X, shift[:width], out=Z[:, 1 : 1 + width])
        np.subtract(y, shift[width:], out=Z[:, 1 + width :])
        return Z

    def rows_that_matter(self, keep: Array, *arrays: Array) -> tuple[Array, ...]:
        return arrays if keep.all() else tuple(array[keep] for array in arrays)

    def segment_sum(self, values: Array, segments: Array, count: int) -> Array:
        from scipy.sparse import csc_array

        rows = len(segments)
        return csc_array((np.ones(rows), segments, np.arange(rows + 1)), (count, rows)) @ values

    def qr_r(self, matrix: Array) -> Array:
        return np.linalg.qr(matrix, mode="r")


HOST = NumpyBackend()
