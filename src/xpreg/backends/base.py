"""The backend record, with a generic array-API default for every kernel."""

from __future__ import annotations

import functools
import importlib
import operator
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any, ClassVar, TypeAlias, TypeVar

import numpy as np

Array: TypeAlias = Any
T = TypeVar("T")
Item = TypeVar("Item")

MEBIBYTE = 1 << 20
_SUBSTITUTION_LEAF = 64

_import = functools.cache(importlib.import_module)


@dataclass(frozen=True)
class Backend:
    """An array library on one device. Hashable and picklable, so it can cross jit and processes."""

    module: str
    place: Any = None

    #: Whether a first Gram matrix of float32 data is worth taking in float32.
    quick_float32: ClassVar[bool] = False
    #: Whether the library can take derivatives through a computation.
    differentiable: ClassVar[bool] = False

    @property
    def name(self) -> str:
        return self.module.rpartition(".")[2]

    @property
    def xp(self) -> Any:
        return _import(self.module)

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
    def wide(self) -> Any:
        """The dtype of all arithmetic."""
        return self.xp.float64

    @property
    def integer_result(self) -> str:
        """The float dtype that integers and booleans count as."""
        return "float64"

    @property
    def block_bytes(self) -> int:
        return 4 * MEBIBYTE if self.on_host else 256 * MEBIBYTE

    @property
    def least_batch(self) -> int:
        """The smallest mini-batch that hides the cost of starting a kernel."""
        return 32

    def __str__(self) -> str:
        return f"{self.name} ({self.device})"

    def small_on_host(self, width: int) -> bool:
        """Whether `width` × `width` algebra is quicker on the host."""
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

    # Transfer

    def from_host(self, array: Array) -> Array:
        return self.xp.asarray(array, device=self.device)

    def to_host(self, array: Array) -> Array:
        return np.from_dlpack(array, device="cpu")

    def synchronize(self, array: Array) -> None:
        """Wait until `array` has been computed."""

    def dtype_name(self, array: Array) -> str:
        return str(array.dtype).rpartition(".")[2]

    def cast(self, array: Array, dtype: Any = None) -> Array:
        dtype = self.wide if dtype is None else dtype
        return array if array.dtype == dtype else self.xp.astype(array, dtype)

    def dtype(self, name: str) -> Any:
        """The float dtype called `name`, or float32 where the library lacks that one."""
        return getattr(self.xp, name, self.xp.float32)

    def zeros(self, *shape: int) -> Array:
        return self.xp.zeros(shape, dtype=self.wide, device=self.device)

    def eye(self, size: int) -> Array:
        return self.xp.eye(size, dtype=self.wide, device=self.device)

    def slice_rows(self, array: Array, rows: range) -> Array:
        return array[rows.start : min(rows.stop, array.shape[0]) : rows.step, ...]

    def take_rows(self, array: Array, rows: Array) -> Array:
        return self.xp.take(array, rows, axis=0)

    # Execution

    def run(self, kernel: Callable[..., T], *arrays: Any, **settings: Any) -> T:
        """Call `kernel(backend, *arrays, **settings)`, compiled once for each `settings`."""
        return kernel(self, *arrays, **settings)

    def loop(self, step: Callable[..., T], state: T, *sequences: Array) -> T:
        """Fold `step(state, *items)` over the leading axis of `sequences`."""
        for index in range(sequences[0].shape[0]):
            state = step(state, *(sequence[index, ...] for sequence in sequences))
        return state

    def if_any(self, condition: Array, compute: Callable[[], T], otherwise: T) -> T:
        """`compute()`, or `otherwise` if `condition` holds nowhere. It works under a trace too."""
        return compute() if self.xp.any(condition) else otherwise

    def map_reduce(
        self,
        function: Callable[[Item], T],
        items: Sequence[Item],
        combine: Callable[[T, T], T],
        footprint: int,
    ) -> T:
        """Combine the results in order. One call of `function` takes `footprint` bytes."""
        return functools.reduce(combine, map(function, items))

    def map_stack(
        self,
        kernel: Callable[..., tuple[Array, ...]],
        stacks: tuple[Array, ...],
        item_bytes: int,
        *shared: Any,
        **settings: Any,
    ) -> tuple[Array, ...]:
        """`run` a kernel on stacks of items, in groups that stay in the cache."""
        count, size = stacks[0].shape[0], max(1, self.block_bytes // item_bytes)

        def over_group(start: int) -> list[tuple[Array, ...]]:
            span = range(start, min(start + size, count))
            group = (None if stack is None else self.slice_rows(stack, span) for stack in stacks)
            return [self.run(kernel, *group, *shared, **settings)]

        starts = range(0, max(1, count), size)
        groups = self.map_reduce(over_group, starts, operator.iadd, size * item_bytes)
        return tuple(map(self.xp.concat, zip(*groups, strict=True)))

    def stop_gradient(self, array: Array) -> Array:
        return array

    # Kernels

    def design(self, X: Array, y: Array, shift: Array) -> Array:
        """[1, X − shift, y − shift], in the dtype of `shift`. The result is the caller's own."""
        xp = self.xp
        X, y = self.cast(X, shift.dtype), self.cast(y, shift.dtype)
        width = X.shape[1]
        return xp.concat([xp.ones_like(y[:, :1]), X - shift[:width], y - shift[width:]], axis=1)

    def with_last_columns(self, Z: Array, values: Array) -> Array:
        """Z, which must be the caller's own, with `values` in place of its last columns."""
        return self.xp.concat([Z[:, : Z.shape[1] - values.shape[1]], values], axis=1)

    def inner(self, A: Array, B: Array) -> Array:
        """AᵀB, a sum over rows. Either may be a vector."""
        return (A.T if A.ndim == 2 else A) @ B

    def gram(self, Z: Array) -> Array:
        return self.inner(Z, Z)

    def rows_that_matter(self, keep: Array, *arrays: Array) -> tuple[Array, ...]:
        """The rows where `keep` holds, and any others: dropping rows is only an economy."""
        return arrays

    def segment_sum(self, values: Array, segments: Array, count: int) -> Array:
        """Row i of the result sums the rows of `values` whose segment is i."""
        labels = self.xp.arange(count, dtype=segments.dtype, device=self.device)
        return self.cast(labels[:, None] == segments[None, :], values.dtype) @ values

    def cholesky(self, matrix: Array) -> Array | None:
        """The upper factor, or None where `matrix` is not positive definite."""
        try:
            lower = self.xp.linalg.cholesky(matrix)
        except np.linalg.LinAlgError:
            return None
        return lower.T if self.xp.all(self.xp.linalg.diagonal(lower) > 0) else None

    def qr_r(self, matrix: Array) -> Array:
        return self.xp.linalg.qr(matrix)[1]

    def solve_upper(self, R: Array, right: Array, *, transpose: bool = False) -> Array:
        """R⁻¹ right, or R⁻ᵀ right, in O(d²) for each column."""
        xp = self.xp
        if R.shape[0] <= _SUBSTITUTION_LEAF:
            # LU swaps no rows of an upper triangle, so `solve` is plain back-substitution.
            if not transpose:
                return xp.linalg.solve(R, right)
            return xp.flip(xp.linalg.solve(xp.flip(R.T), xp.flip(right, axis=0)), axis=0)
        half = R.shape[0] // 2
        head, corner, tail = R[:half, :half], R[:half, half:], R[half:, half:]
        if transpose:
            top = self.solve_upper(head, right[:half, :], transpose=True)
            bottom = self.solve_upper(tail, right[half:, :] - corner.T @ top, transpose=True)
        else:
            bottom = self.solve_upper(tail, right[half:, :])
            top = self.solve_upper(head, right[:half, :] - corner @ bottom)
        return xp.concat([top, bottom])


@dataclass(frozen=True)
class NativeBackend(Backend):
    """A library that xpreg knows: the host takes its small algebra, and GPUs get large batches."""

    def small_on_host(self, width: int) -> bool:
        return self.on_host or width <= 512

    @property
    def least_batch(self) -> int:
        return 32 if self.on_host else 16_384
