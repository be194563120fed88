"""NumPy, which is also the host that the other backends talk to."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from xpreg.backends import threads
from xpreg.backends.base import Array, Item, NativeBackend, T

_SHORT_ROW = 128
_TILE_ROWS = 64
#: A ufunc copies runs shorter than its buffer, which for runs this long only costs time.
_UNBUFFERED_RUN = 128


@dataclass(frozen=True)
class NumpyBackend(NativeBackend):
    module: str = "numpy"
    place: Any = "cpu"

    quick_float32: ClassVar[bool] = True

    @property
    def on_host(self) -> bool:
        return True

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
        by_column = abs(X.strides[0]) < abs(X.strides[1]) or width == 1
        Z = np.empty((rows, 1 + width + y.shape[1]), shift.dtype, order="F" if by_column else "C")
        Z[:, 0] = 1
        np.subtract(y, shift[width:], out=Z[:, 1 + width :])
        if not by_column and Z.shape[1] <= _SHORT_ROW and rows >= 8 * _TILE_ROWS:
            _shift_short_rows(X, shift[:width], Z)
            return Z
        with np.errstate():  # It restores the buffer's size too.
            np.setbufsize(_UNBUFFERED_RUN)
            np.subtract(X, shift[:width], out=Z[:, 1 : 1 + width])
        return Z

    def with_last_columns(self, Z: Array, values: Array) -> Array:
        Z[:, Z.shape[1] - values.shape[1] :] = values
        return Z

    def inner(self, A: Array, B: Array) -> Array:
        # `matmul` keeps the GIL where its result is small. `dot` does not, but copies slices.
        return np.dot(A.T, B) if A.flags.forc and B.flags.forc else A.T @ B

    def rows_that_matter(self, keep: Array, *arrays: Array) -> tuple[Array, ...]:
        return arrays if keep.all() else tuple(array[keep] for array in arrays)

    def segment_sum(self, values: Array, segments: Array, count: int) -> Array:
        from scipy.sparse import csc_array

        rows = len(segments)
        return csc_array((np.ones(rows), segments, np.arange(rows + 1)), (count, rows)) @ values

    def qr_r(self, matrix: Array) -> Array:
        return np.linalg.qr(matrix, mode="r")


def _shift_short_rows(X: Array, shift: Array, Z: Array) -> None:
    """A ufunc pays for each row. So copy rows as single items, and subtract many at once."""
    X, width = np.ascontiguousarray(X, Z.dtype), X.shape[1]
    row = np.dtype((np.void, width * Z.itemsize))
    Z[:, 1 : 1 + width].view(row)[...] = X.view(row)
    tile = np.zeros((_TILE_ROWS, Z.shape[1]), Z.dtype)
    tile[:, 1 : 1 + width] = shift
    whole = len(Z) - len(Z) % _TILE_ROWS
    Z[:whole].reshape(-1, tile.size)[...] -= tile.ravel()
    Z[whole:] -= tile[0]


HOST = NumpyBackend()
