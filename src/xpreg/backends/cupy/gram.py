"""ZᵀZ by cuBLAS, in half the operations of a general product and in sums of bounded length.

On few columns syrk fills a small share of a card. There each panel of the triangle is one batched
product over the parts of the rows.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import cupy
import numpy as np

from xpreg.backends import kernels
from xpreg.backends.cupy.namespace import NAMESPACE

#: Past this width syrk is the quicker.
MOST_PANELLED = 1200
_PANEL, _ROWS_IN_A_PART = 128, 2048
#: Rows that start on a line of the cache, of so many doubles, are multiplied a sixth sooner.
_LINE = 16
_ONE, _ZERO = np.ones(1), np.zeros(1)


def aligned(n_rows: int, n_columns: int, dtype: Any) -> cupy.ndarray:
    """An empty matrix that suits `by_panels`."""
    padding = -n_columns % _LINE if _PANEL - _LINE < n_columns <= MOST_PANELLED else 0
    return cupy.empty((n_rows, n_columns + padding), dtype)[:, :n_columns]


def by_syrk(Z: cupy.ndarray) -> cupy.ndarray:
    from cupy.cublas import syrk

    # With a C-ordered result, CuPy copies a strided operand. With its default it would misread it.
    upper = cupy.zeros((Z.shape[1], Z.shape[1]), Z.dtype)
    for start in range(0, len(Z), kernels.ROWS_IN_A_SUM):
        syrk("T", Z[start : start + kernels.ROWS_IN_A_SUM], out=upper, beta=1.0)
    return _mirrored(upper)


def by_panels(Z: cupy.ndarray) -> cupy.ndarray:
    """For float64. CuPy's `matmul` would first copy each operand, so this calls its binding."""
    from cupy.cuda import cublas

    if Z.strides[1] != 8 or not 8 * Z.shape[1] <= Z.strides[0] < 1 << 31:
        Z = Z.copy(order="C")
    (n_rows, size), pitch = Z.shape, Z.strides[0] // 8
    n_whole, n_left = divmod(n_rows, _ROWS_IN_A_PART)
    parts = cupy.empty((n_whole + (n_left > 0), size, size + -size % _LINE), np.float64)
    handle = cupy.cuda.device.get_cublas_handle()
    for first, count, length in (0, n_whole, _ROWS_IN_A_PART), (n_whole, n_left > 0, n_left):
        for start in range(0, size * bool(count), _PANEL):
            # To cuBLAS, which counts by columns, these rows of Z are A = Zᵀ, and it takes A Aᵀ.
            A = Z[first * _ROWS_IN_A_PART :, start:].data.ptr, pitch, length * pitch
            C = parts[first:, start:, start:].data.ptr, parts.shape[2], parts[0].size
            sizes = size - start, min(_PANEL, size - start), length
            flags = cublas.CUBLAS_OP_N, cublas.CUBLAS_OP_T
            one, zero = _ONE.ctypes.data, _ZERO.ctypes.data
            cublas.dgemmStridedBatched(handle, *flags, *sizes, one, *A, *A, zero, *C, int(count))
    total = NAMESPACE.sum(parts.reshape(len(parts), -1), axis=0)
    return _mirrored(total.reshape(size, -1)[:, :size])


def panel_trials() -> Iterator[tuple[cupy.ndarray, Any]]:
    """That binding is no public part of CuPy, so it is tried before it is trusted."""
    Z = np.random.default_rng(0).normal(size=(_ROWS_IN_A_PART + 3, _PANEL + 3))
    yield by_panels(cupy.asarray(Z)[:, 1:]), Z[:, 1:].T @ Z[:, 1:]


def _mirrored(upper: cupy.ndarray) -> cupy.ndarray:
    positions = cupy.arange(len(upper))
    return cupy.where(positions[:, None] <= positions, upper, upper.T)
