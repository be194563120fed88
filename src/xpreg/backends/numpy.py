"""NumPy, which is also the host that the other backends talk to."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, ClassVar, TypeAlias

import numpy as np

from xpreg.backends import compiled, kernels, threads
from xpreg.backends.arrays import HostArray, Namespace
from xpreg.backends.base import Backend, NativeBackend
from xpreg.backends.compiled import Kernels
from xpreg.backends.execution import Item, T
from xpreg.backends.numpy_namespace import NAMESPACE

#: An ndarray that stands for a backend's array. This file alone sees it as both.
Native: TypeAlias = Any

_SHORT_ROW = 128
_TILE_ROWS = 64
#: A ufunc copies runs shorter than its buffer, which for runs this long only costs time.
_UNBUFFERED_RUN = 128
#: BLAS wins on a triangle past this size, with as many columns on the right.
_MOST_SUBSTITUTED = 64
#: LAPACK's Cholesky wins past this size.
_MOST_FACTORED = 320


@dataclass(frozen=True)
class NumpyBackend(NativeBackend):
    module: str = "numpy"
    place: Any = "cpu"

    quick_float32: ClassVar[bool] = True
    has_sparse: ClassVar[bool] = True
    xp: ClassVar[Namespace] = NAMESPACE

    @property
    def on_host(self) -> bool:
        return True

    @property
    def compiled(self) -> Kernels | None:
        return compiled.IN_USE

    def scope(self) -> AbstractContextManager[object]:
        # Overflow and NaN are looked for in the results, where they can be explained.
        return np.errstate(all="ignore")

    def from_host(self, array: HostArray) -> Native:
        return np.asarray(array)

    def to_host(self, array: Native) -> HostArray:
        return np.asarray(array)

    def cast(self, array: Native, dtype: Any = None) -> Native:
        return array.astype(np.float64 if dtype is None else dtype, copy=False)

    def zeros(self, *shape: int) -> Native:
        return np.zeros(shape)

    def dtype_name(self, array: Native) -> str:
        return _dtype_name(array.dtype)

    def sparse_rows(self, values: Any, columns: Any, starts: Any, shape: tuple[int, int]) -> Any:
        from scipy.sparse import csr_array

        # SciPy copies an array that it can see to be a small part of another.
        values, columns = (np.asarray(memoryview(array)) for array in (values, columns))
        return csr_array((values, columns, starts), shape)

    def take_rows(self, array: Native, rows: Native) -> Native:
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

    def augment(self, X: Native, y: Native, shift: Native) -> Native:
        rows, d = X.shape
        by_column = abs(X.strides[0]) < abs(X.strides[1]) or d == 1
        Z = np.empty((rows, 1 + d + y.shape[1]), shift.dtype, order="F" if by_column else "C")
        Z[:, 0] = 1
        np.subtract(y, shift[d:], out=Z[:, 1 + d :])
        if d and not by_column and Z.shape[1] <= _SHORT_ROW and rows >= 8 * _TILE_ROWS:
            _shift_short_rows(X, shift[:d], Z)
            return Z
        with np.errstate():  # It restores the buffer's size too.
            np.setbufsize(_UNBUFFERED_RUN)
            np.subtract(X, shift[:d], out=Z[:, 1 : 1 + d])
        return Z

    def with_last_columns(self, Z: Native, values: Native) -> Native:
        Z[:, Z.shape[1] - values.shape[1] :] = values
        return Z

    def inner(self, A: Native, B: Native) -> Native:
        # `matmul` keeps the GIL where its result is small. `dot` does not, but copies slices.
        return np.dot(A.T, B) if A.flags.forc and B.flags.forc else A.T @ B

    def column_squares(self, Z: Native) -> Native:
        return np.einsum("ij,ij->j", Z, Z)

    def rows_worth_keeping(self, needed: Native) -> Native | None:
        return None if needed.all() else np.flatnonzero(needed)

    def segment_sum(self, values: Native, segments: Native, count: int) -> Native:
        from scipy.sparse import csc_array

        rows = len(segments)
        return csc_array((np.ones(rows), segments, np.arange(rows + 1)), (count, rows)) @ values

    def qr_r(self, matrix: Native) -> Native:
        if compiled.IN_USE and matrix.ndim == 2 and compiled.IN_USE.beats_lapack(*matrix.shape):
            return compiled.IN_USE.qr_r(matrix, matrix.shape[1])
        return NAMESPACE.linalg.qr(matrix, mode="r")

    def leading_r(self, matrix: Native, leading: int) -> Native:
        if compiled.IN_USE and compiled.IN_USE.beats_lapack(len(matrix), leading):
            return compiled.IN_USE.qr_r(matrix, leading)
        return kernels.leading_r(self, matrix, leading)

    def column_norms(self, matrix: Native) -> Native:
        if compiled.IN_USE and matrix.ndim == 2:
            return compiled.IN_USE.column_norms(matrix)
        return kernels.column_norms(self, matrix)

    def solve_upper(self, R: Native, right: Native, *, transpose: bool = False) -> Native:
        if compiled.IN_USE and right.ndim == 2 and min(right.shape) <= _MOST_SUBSTITUTED:
            return compiled.IN_USE.solve_upper(R, right, transpose)
        return kernels.solve_upper(self, R, right, transpose=transpose)

    def cholesky(self, matrix: Native) -> Native | None:
        if compiled.IN_USE and len(matrix) <= _MOST_FACTORED:
            return compiled.IN_USE.cholesky(matrix)
        try:
            R = np.linalg.cholesky(matrix, upper=True)
        except np.linalg.LinAlgError:
            return None
        return R if R[-1, -1] > 0 else None  # A NaN anywhere reaches the last pivot.

    def inverse_norm(self, R: Native, scale: Native) -> float:
        if compiled.IN_USE:
            return compiled.IN_USE.inverse_norm(R, scale, _probes(len(R)))
        return kernels.inverse_norm(self, R, scale)


@functools.lru_cache(8)
def _probes(size: int) -> Native:
    return kernels.probes(HOST, size, kernels.N_PROBES)


@functools.cache
def _dtype_name(dtype: np.dtype[Any]) -> str:
    return dtype.name  # NumPy takes microseconds to work it out.


def _shift_short_rows(X: HostArray, shift: HostArray, Z: HostArray) -> None:
    """A ufunc pays for each row. So copy rows as single items, and subtract many at once."""
    X, d = np.ascontiguousarray(X, Z.dtype), X.shape[1]
    row = np.dtype((np.void, d * Z.itemsize))
    Z[:, 1 : 1 + d].view(row)[...] = X.view(row)
    tile = np.zeros((_TILE_ROWS, Z.shape[1]), Z.dtype)
    tile[:, 1 : 1 + d] = shift
    whole = len(Z) - len(Z) % _TILE_ROWS
    Z[:whole].reshape(-1, tile.size)[...] -= tile.ravel()
    Z[whole:] -= tile[0]


HOST: Backend = NumpyBackend()
