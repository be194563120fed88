"""What a backend is: a library on a device, with its precision, its sizes and its transfers."""

from __future__ import annotations

import functools
import importlib
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, cast

import numpy as np

from xpreg.backends import execution, kernels
from xpreg.backends.arrays import Array, HostArray, Namespace
from xpreg.backends.compiled import Kernels
from xpreg.backends.execution import T

if TYPE_CHECKING:
    from xpreg.backends.cuda import FusedKernels

MEBIBYTE = 1 << 20
#: Columns of Z: 512 features, the constant and a few targets.
_MOST_ON_HOST = 520


@functools.cache
def _namespace(module: str) -> Namespace:
    return cast(Namespace, importlib.import_module(module))


class Shard(NamedTuple):
    """Some rows of an array that lies on several devices, and where to compute on them."""

    rows: range
    backend: Backend


@dataclass(frozen=True)
class Backend:
    """An array library on one device. Hashable and picklable, so it can cross jit and processes."""

    module: str
    place: Any = None

    #: Whether a first Gram matrix of float32 data is worth taking in float32.
    quick_float32: ClassVar[bool] = False
    #: Whether the library can take derivatives through a computation.
    differentiable: ClassVar[bool] = False
    #: Whether it has `sparse_rows`.
    has_sparse: ClassVar[bool] = False

    @property
    def name(self) -> str:
        return self.module.rpartition(".")[2]

    @property
    def xp(self) -> Namespace:
        return _namespace(self.module)

    @property
    def device(self) -> Any:
        return self.place

    @property
    def on_host(self) -> bool:
        """Whether the arrays lie in the host's memory."""
        return False

    @property
    def traced(self) -> bool:
        """Whether the arrays are symbolic, so that no code may branch on their values."""
        return False

    @property
    def compiled(self) -> Kernels | None:
        """The compiled kernels that take these arrays."""
        return None

    @property
    def fused(self) -> FusedKernels | None:
        """The CUDA kernels that take these arrays."""
        return None

    @property
    def wide(self) -> object:
        """The dtype of all arithmetic."""
        return self.xp.float64

    @property
    def integer_result(self) -> str:
        """The float dtype that integers and booleans count as."""
        return "float64"

    @property
    def block_bytes(self) -> int:
        return 4 * MEBIBYTE if self.on_host else 256 * MEBIBYTE

    def __str__(self) -> str:
        return f"{self.name} ({self.device})"

    def small_on_host(self, size: int) -> bool:
        """Whether `size` × `size` algebra is quicker on the host."""
        return False

    def scope(self) -> AbstractContextManager[object]:
        """Settings under which arithmetic keeps full precision, for this thread."""
        return nullcontext()

    def callers_scope(self) -> AbstractContextManager[object]:
        """Undo `scope` while the caller's own code runs."""
        return nullcontext()

    def free_memory(self) -> int:
        import psutil

        return int(psutil.virtual_memory().available)

    def from_host(self, array: HostArray) -> Array:
        return self.xp.asarray(array, device=self.device)

    def start_upload(self, array: HostArray) -> tuple[Array, Callable[[int], None]] | None:
        """A copy that is still arriving, and a wait for its first rows. None where it cannot."""
        return None

    def to_host(self, array: Any) -> HostArray:
        return np.from_dlpack(array, device="cpu")

    def all_to_host(self, arrays: Sequence[Any]) -> list[HostArray]:
        """With as few waits for the device as the library allows."""
        return [self.to_host(array) for array in arrays]

    def host_view(self, array: Any) -> HostArray | None:
        """The array's own memory as NumPy's, where that takes no copy."""
        return None

    def sparse_rows(self, values: Any, columns: Any, starts: Any, shape: tuple[int, int]) -> Any:
        """The library's own CSR matrix on these arrays."""
        raise NotImplementedError

    def shards(self, array: Any) -> list[Shard]:
        """All rows in order, if the array lies on several devices. `slice_rows` gives each."""
        return []

    def join_shards(self, like: Any, results: Sequence[tuple[range, Any]]) -> Any:
        """The results for each of `shards(like)`, as one array that is sharded as its rows are."""
        raise NotImplementedError

    def is_on_mesh(self, array: Any) -> bool:
        """Whether it lies on several devices, or is traced as if it did."""
        return False

    def partitioned(
        self, function: Callable[..., execution.T], *arrays: Any, by_rows: bool = False
    ) -> execution.T:
        """`function(*arrays)`, in a trace that may span several devices."""
        return function(*arrays)

    def synchronize(self, array: Array | None = None) -> None:
        """Wait until `array` has been computed, and any thread can see all work so far."""

    def dtype_name(self, array: Array) -> str:
        return str(array.dtype).rpartition(".")[2]

    def cast(self, array: Array, dtype: object = None) -> Array:
        dtype = self.wide if dtype is None else dtype
        return array if array.dtype == dtype else self.xp.astype(array, dtype)

    def in_float64(self, function: Callable[..., T], *arrays: Any) -> T:
        """`function(*arrays)`, where it has float64 even in a trace that does not."""
        return function(*arrays)

    @property
    def flushes_float64(self) -> bool:
        """Whether arithmetic here may read a subnormal float64 as zero."""
        return False

    def nan_if_flushed(self, columns: Array) -> Array:
        """NaN for each vector along the last axis that arithmetic here would mistake for zeros."""
        return columns

    def dtype(self, name: str) -> object:
        """The float dtype called `name`, or float32 where the library lacks that one."""
        return getattr(self.xp, name, self.xp.float32)

    def zeros(self, *shape: int) -> Array:
        return self.xp.zeros(shape, dtype=self.wide, device=self.device)

    def eye(self, size: int) -> Array:
        return self.xp.eye(size, dtype=self.wide, device=self.device)

    def indices(self, positions: Sequence[int]) -> Array:
        return self.xp.asarray(positions, device=self.device)

    # A library may override any of these defaults. A test holds each override to its default.
    run = execution.run
    loop = execution.loop
    if_any = execution.if_any
    map_reduce = execution.map_reduce
    map_stack = execution.map_stack
    stop_gradient = execution.stop_gradient
    slice_rows = kernels.slice_rows
    take_rows = kernels.take_rows
    rows_worth_keeping = kernels.rows_worth_keeping
    augment = kernels.augment
    with_last_columns = kernels.with_last_columns
    inner = kernels.inner
    gram = kernels.gram
    column_squares = kernels.column_squares
    column_norms = kernels.column_norms
    segment_sum = kernels.segment_sum
    cholesky = kernels.cholesky
    qr_r = kernels.qr_r
    leading_r = kernels.leading_r
    solve_upper = kernels.solve_upper
    inverse_norm = kernels.inverse_norm


@dataclass(frozen=True)
class NativeBackend(Backend):
    """A library that xpreg knows: the host takes its small algebra."""

    def small_on_host(self, size: int) -> bool:
        return self.on_host or size <= _MOST_ON_HOST
