"""CuPy's backend, and the devices that it finds."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, ClassVar

import cupy
import cupyx
import numpy as np

from xpreg.backends import kernels
from xpreg.backends.arrays import HostArray, Namespace
from xpreg.backends.base import MEBIBYTE, NativeBackend
from xpreg.backends.cuda import FusedKernels, Program, is_usable
from xpreg.backends.cuda.self_check import passes
from xpreg.backends.cupy import gram
from xpreg.backends.cupy.namespace import NAMESPACE
from xpreg.backends.cupy.upload import Upload, upload
from xpreg.errors import MissingDependencyError

_INSTALL = 'pip install "xpreg[cuda12]" or "xpreg[cuda13]"'
#: How CuPy's errors name a CUDA library, or the headers, that it could not find.
_CUDA_LIBRARY = re.compile(
    r"(?:lib)?(cublas|cusolver|cusparse|cudart|nvrtc|nvJitLink)[\w-]*\.(?:so|dll)|(CUDA headers)"
)


@dataclass(frozen=True)
class CupyBackend(NativeBackend):
    """`place` is the device's number."""

    module: str = "array_api_compat.cupy"

    has_sparse: ClassVar[bool] = True
    xp: ClassVar[Namespace] = NAMESPACE

    @property
    def device(self) -> Any:
        return cupy.cuda.Device(self.place)

    @property
    def fused(self) -> FusedKernels:
        return FusedKernels(self)

    @property
    def block_bytes(self) -> int:
        return _block_bytes(self.place)

    @contextmanager
    def scope(self) -> Iterator[None]:
        try:
            with self.device:  # Kernels start on the current device, whichever has their operands.
                yield
        except MissingDependencyError:
            raise
        except (ImportError, OSError, RuntimeError) as error:
            # CuPy loads each library when it is first needed.
            if (found := _CUDA_LIBRARY.search(str(error))) is None:
                raise
            raise MissingDependencyError(
                f"CuPy cannot load {found[1] or found[2]}, a part of the CUDA toolkit. Install "
                f"the toolkit with {_INSTALL}, to match the driver."
            ) from error

    def free_memory(self) -> int:
        with self.scope():
            return int(self.device.mem_info[0] + cupy.get_default_memory_pool().free_bytes())

    def from_host(self, array: HostArray) -> cupy.ndarray:
        with self.device:
            return upload(np.asarray(array))

    def start_upload(self, array: HostArray) -> tuple[cupy.ndarray, Callable[[int], None]] | None:
        if not array.flags.c_contiguous:
            return None
        with self.device:
            under_way = Upload(array)
        return under_way.copy, under_way.wait

    def to_host(self, array: cupy.ndarray) -> HostArray:
        with self.device:
            return np.asarray(cupy.asnumpy(array, order="A"))

    def all_to_host(self, arrays: Sequence[cupy.ndarray]) -> list[HostArray]:
        if len(arrays) < 2 or any(a.dtype != np.float64 or a.nbytes > 4 * MEBIBYTE for a in arrays):
            return super().all_to_host(arrays)
        with self.scope():
            joined = self.to_host(cupy.concatenate([array.ravel() for array in arrays]))
        pieces = np.split(joined, np.cumsum([array.size for array in arrays[:-1]]))
        return [piece.reshape(array.shape) for piece, array in zip(pieces, arrays, strict=True)]

    def synchronize(self, array: cupy.ndarray | None = None) -> None:
        self.device.synchronize()

    def launch(self, program: Program, function: str, n_blocks: int, *arguments: Any) -> None:
        with self.scope():
            _kernel(program, function)((n_blocks,), (program.threads,), arguments)

    def sparse_rows(self, values: Any, columns: Any, starts: Any, shape: tuple[int, int]) -> Any:
        from cupyx.scipy.sparse import csr_matrix

        with self.scope():
            return csr_matrix((values, columns, starts), shape)

    def take_rows(self, array: cupy.ndarray, rows: cupy.ndarray) -> cupy.ndarray:
        with self.device:  # It may be read for another backend.
            return array[rows]

    def augment(self, X: cupy.ndarray, y: cupy.ndarray, shift: cupy.ndarray) -> cupy.ndarray:
        # Writing in place crosses the device's memory once, where the default does so twice.
        d = X.shape[1]
        Z = gram.aligned(X.shape[0], 1 + d + y.shape[1], shift.dtype)
        Z[:, 0] = 1
        self._subtract(X, shift[:d], Z[:, 1 : 1 + d])
        self._subtract(y, shift[d:], Z[:, 1 + d :])
        return Z

    def _subtract(self, values: cupy.ndarray, shift: cupy.ndarray, out: cupy.ndarray) -> None:
        if self._widens(values, out.dtype):
            self.fused.widen(values, cupy.ascontiguousarray(shift), out)
        else:
            cupy.subtract(values, shift, out=out)

    def cast(self, array: cupy.ndarray, dtype: object = None) -> cupy.ndarray:
        if not self._widens(array, self.wide if dtype is None else dtype):
            return super().cast(array, dtype)
        wide, width = cupy.empty(array.shape, np.float64), array.shape[-1] if array.ndim > 1 else 1
        self.fused.widen(array.reshape(-1, width), None, wide.reshape(-1, width))
        return wide

    def _widens(self, array: cupy.ndarray, dtype: object) -> bool:
        """Whether the kernel that keeps float32's subnormal values is to convert these."""
        widened = array.size and (array.dtype, dtype) == (np.float32, np.float64)
        return bool(widened) and is_usable(self.fused, Program.for_columns("widen", 1))

    def with_last_columns(self, Z: cupy.ndarray, values: cupy.ndarray) -> cupy.ndarray:
        Z[:, Z.shape[1] - values.shape[1] :] = values
        return Z

    def gram(self, Z: cupy.ndarray) -> cupy.ndarray:
        if Z.size == 0 or Z.dtype != np.float64:
            return super().gram(Z)
        panelled = Z.shape[1] <= gram.MOST_PANELLED and _panels_work(self)
        return gram.by_panels(Z) if panelled else gram.by_syrk(Z)

    def cholesky(self, matrix: cupy.ndarray) -> cupy.ndarray | None:
        # Without this, a failed factorisation comes back as if it were valid.
        with cupyx.errstate(linalg="raise"):
            return super().cholesky(matrix)

    def qr_r(self, matrix: cupy.ndarray) -> cupy.ndarray:
        # CuPy would call cuSOLVER once for each matrix of a stack.
        if matrix.ndim == 3 and len(matrix) > 4 * min(matrix.shape[1:]):
            return kernels.stacked_qr_r(self, matrix)
        return cupy.linalg.qr(matrix, mode="r")

    def solve_upper(
        self, R: cupy.ndarray, right: cupy.ndarray, *, transpose: bool = False
    ) -> cupy.ndarray:
        from cupyx.scipy.linalg import solve_triangular

        if np.prod(right.shape) == 0:
            return right
        return solve_triangular(R, right, trans="T" if transpose else "N")


@functools.cache
def _kernel(program: Program, function: str) -> cupy.RawKernel:
    """CuPy compiles it for each device, and keeps the result on disk."""
    return cupy.RawKernel(program.source, function, program.options)


@functools.cache
def _panels_work(backend: CupyBackend) -> bool:
    return passes(backend, "panels", gram.panel_trials())


@functools.cache
def _block_bytes(device: int) -> int:
    """A product over more rows leaves less of a large card idle at its end."""
    return min(int(cupy.cuda.Device(device).mem_info[1]) // 64, 1024 * MEBIBYTE)


def of(array: cupy.ndarray) -> CupyBackend:
    return CupyBackend(place=array.device.id)


def default() -> CupyBackend:
    if not _count():
        raise MissingDependencyError(
            "backend='cupy' needs a CUDA device, and CuPy finds none. Check the driver with "
            f"nvidia-smi, and that the install matches it: {_INSTALL}"
        )
    return CupyBackend(place=cupy.cuda.runtime.getDevice())


def named(kind: str, number: int | None) -> CupyBackend | None:
    current = default()
    if kind not in ("cuda", "gpu") or (number or 0) >= _count():
        return None
    return current if number is None else CupyBackend(place=number)


def devices() -> list[str]:
    properties = cupy.cuda.runtime.getDeviceProperties
    return [f"cuda:{i} {properties(i)['name'].decode()}" for i in range(_count())]


def _count() -> int:
    try:
        return int(cupy.cuda.runtime.getDeviceCount())
    except cupy.cuda.runtime.CUDARuntimeError:
        return 0
