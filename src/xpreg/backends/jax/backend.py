"""JAX's backend, and the devices that it finds."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from xpreg.backends.arrays import HostArray
from xpreg.backends.base import MEBIBYTE, NativeBackend, Shard
from xpreg.backends.execution import T
from xpreg.backends.jax import precision, sharding
from xpreg.backends.jax.sharding import Native
from xpreg.errors import InputTypeError

_CPU_BLOCK_BYTES = 2 * MEBIBYTE
#: Rows whose columns lie on several devices are brought together so many bytes at a time.
_GATHERED_BYTES = 256 * MEBIBYTE


@contextmanager
def _configured(x64: bool, products: str | None) -> Iterator[None]:
    with jax.enable_x64(x64), jax.default_matmul_precision(products):
        yield


def float64_scope() -> AbstractContextManager[object]:
    return _configured(True, "highest")


def _setting(name: str) -> Any:
    return field(default_factory=lambda: getattr(jax.config, name), compare=False)


@dataclass(frozen=True)
class JaxBackend(NativeBackend):
    """`place` is (platform, device id), or None for traced arrays."""

    module: str = "jax.numpy"
    callers_x64: bool = _setting("jax_enable_x64")
    callers_precision: str | None = _setting("jax_default_matmul_precision")
    #: Whether the device is one of several that an array lies on. Then the host merges their
    #: results, and what it gives back is bound to no device, so that it can meet that array.
    in_mesh: bool = field(default=False, compare=False)

    differentiable: ClassVar[bool] = True

    @property
    def name(self) -> str:
        return "jax"

    @property
    def device(self) -> Any:
        return None if self.traced else _device(*self.place)

    @property
    def traced(self) -> bool:
        return self.place is None

    @property
    def on_host(self) -> bool:
        return not self.traced and self.place[0] == "cpu"

    @property
    def wide(self) -> Any:
        return jax.dtypes.canonicalize_dtype(jnp.float64)

    @property
    def integer_result(self) -> str:
        return "float64" if self.callers_x64 else "float32"

    @property
    def block_bytes(self) -> int:
        return _CPU_BLOCK_BYTES if self.on_host else super().block_bytes

    def small_on_host(self, size: int) -> bool:
        return not self.traced and (self.in_mesh or super().small_on_host(size))

    @contextmanager
    def scope(self) -> Iterator[None]:
        if self.traced:
            # A trace outlives this scope (its backward pass runs later), so it keeps their x64.
            with _configured(self.callers_x64, "highest"):
                yield
            return
        device = jax.default_device(self.device) if self.in_mesh else nullcontext()
        # Scalars and small results go up all the time, and are not what a caller's guard is for.
        uploads = jax.transfer_guard_host_to_device("allow")
        # Arrays made here from values are concrete, even while the caller traces a function.
        with float64_scope(), jax.core.eval_context(), sharding.without_mesh(), device, uploads:
            yield

    @contextmanager
    def callers_scope(self) -> Iterator[None]:
        with _configured(self.callers_x64, self.callers_precision), sharding.callers_mesh():
            yield

    def free_memory(self) -> int:
        if self.on_host or not (stats := self.device.memory_stats()):
            return super().free_memory()
        return int(stats["bytes_limit"] - stats["bytes_in_use"])

    def cast(self, array: Native, dtype: object = None) -> Native:
        dtype = self.wide if dtype is None else dtype
        if (self.on_host or self.traced) and precision.flushes(array.dtype, dtype):
            return precision.converted(array, dtype)
        return super().cast(array, dtype)

    def in_float64(self, function: Callable[..., T], *arrays: Any) -> T:
        if not self.traced or self.callers_x64:
            return function(*arrays)
        result: T = precision.in_float64(function, arrays)
        return result

    @property
    def flushes_float64(self) -> bool:
        return self.on_host or self.traced

    def nan_if_flushed(self, columns: Native) -> Native:
        return precision.nan_if_subnormal(columns) if self.flushes_float64 else columns

    def from_host(self, array: HostArray) -> Native:
        # JAX remembers an ndarray that a trace has rounded to float32, but not a new view of it.
        with self.scope():
            return jax.device_put(np.asarray(array).view(), None if self.in_mesh else self.device)

    def to_host(self, array: Native) -> HostArray:
        return np.asarray(jax.device_get(array))

    def all_to_host(self, arrays: Sequence[Native]) -> list[HostArray]:
        return list(map(np.asarray, jax.device_get(arrays)))

    def host_view(self, array: Native) -> HostArray | None:
        whole = self.on_host and len(array.devices()) == 1
        return self.to_host(array) if whole and array.dtype.kind != "V" else None

    def synchronize(self, array: Native = None) -> None:
        if array is not None:
            array.block_until_ready()

    def shards(self, array: Native) -> list[Shard]:
        if not sharding.is_sharded(array) or array.ndim == 0:
            return []
        shards, most = [], 1 + _GATHERED_BYTES * len(array) // max(1, array.nbytes)
        for rows, device, whole in sharding.row_owners(array):
            backend = replace(self, place=(device.platform, device.id))
            if whole or not rows:
                shards.append(Shard(rows, backend))
            else:
                shards += [Shard(rows[at : at + most], backend) for at in range(0, len(rows), most)]
        return shards

    def join_shards(self, like: Native, results: Sequence[tuple[range, Native]]) -> Native:
        with self.scope():
            return sharding.joined_like(like, results)

    def is_on_mesh(self, array: Native) -> bool:
        return sharding.mesh_of(array) is not None

    def partitioned(self, function: Callable[..., T], *arrays: Any, by_rows: bool = False) -> T:
        if not self.traced:
            return function(*arrays)
        result: T = sharding.partitioned(function, arrays, by_rows)
        return result

    def slice_rows(self, array: Native, rows: range) -> Native:
        if rows.step != 1:
            return self.take_rows(array, np.arange(rows.start, rows.stop, rows.step))
        if self.in_mesh and sharding.lies_beyond(array, self.device):
            return sharding.rows_on(self.device, array, rows)
        if len(rows) == array.shape[0]:
            return array
        return _slice(array, rows.start, len(rows))

    def take_rows(self, array: Native, rows: Native) -> Native:
        return jnp.take(array, rows, axis=0, mode="clip")

    def run(self, kernel: Callable[..., T], *arrays: Any, **settings: Any) -> T:
        result: T = _compiled(kernel, tuple(settings))(self, *arrays, **settings)
        return result

    def loop(self, step: Callable[..., T], state: T, *sequences: Native) -> T:
        return jax.lax.scan(lambda carry, items: (step(carry, *items), None), state, sequences)[0]

    def if_any(self, condition: Native, compute: Callable[[], T], otherwise: T) -> T:
        result: T = jax.lax.cond(jnp.any(condition), compute, lambda: otherwise)
        return result

    def map_stack(
        self,
        kernel: Callable[..., tuple[Native, ...]],
        stacks: tuple[Native, *tuple[Native, ...]],
        item_bytes: int,
        *shared: Any,
        **settings: Any,
    ) -> tuple[Native, ...]:
        on_cpu = self.on_host or (self.traced and jax.default_backend() == "cpu")
        size = max(1, (_CPU_BLOCK_BYTES if on_cpu else self.block_bytes) // item_bytes)
        return self.run(_map_kernel, stacks, shared, function=kernel, size=size, **settings)

    def stop_gradient(self, array: Native) -> Native:
        # Inside a trace, this would make a tracer of a concrete array.
        return jax.lax.stop_gradient(array) if isinstance(array, jax.core.Tracer) else array

    def segment_sum(self, values: Native, segments: Native, count: int) -> Native:
        if not self.on_host:  # There a scatter adds in the order in which threads arrive.
            return super().segment_sum(values, segments, count)
        return jax.ops.segment_sum(values, segments, num_segments=count)

    def qr_r(self, matrix: Native) -> Native:
        return jnp.linalg.qr(matrix, mode="r")

    def solve_upper(self, R: Native, right: Native, *, transpose: bool = False) -> Native:
        return jax.lax.linalg.triangular_solve(R, right, left_side=True, transpose_a=transpose)


@functools.cache
def _device(platform: str, number: int) -> Any:
    return next(device for device in jax.devices(platform) if device.id == number)


@functools.cache
def _compiled(kernel: Callable[..., Any], settings: tuple[str, ...]) -> Any:
    return jax.jit(kernel, static_argnums=0, static_argnames=settings)


@functools.partial(jax.jit, static_argnums=2)
def _slice(array: Native, start: int, size: int) -> Native:
    return jax.lax.dynamic_slice_in_dim(array, start, size)


def _map_kernel(
    backend: JaxBackend, stacks: Any, shared: Any, *, function: Any, size: int, **settings: Any
) -> tuple[Native, ...]:
    def over_group(group: Any) -> tuple[Native, ...]:
        return tuple(function(backend, *group, *shared, **settings))

    if (count := stacks[0].shape[0]) <= size:
        return over_group(stacks)
    # Groups of one shape compile once. Unlike `vmap`, a loop over them can skip a branch.
    n_groups = -(-count // size)
    size = -(-count // n_groups)
    members = jnp.minimum(jnp.arange(n_groups * size), count - 1).reshape(n_groups, size)
    results = jax.lax.map(lambda at: over_group(jax.tree.map(lambda a: a[at], stacks)), members)
    return tuple(part.reshape(-1, *part.shape[2:])[:count] for part in results)


def _on(device: Any) -> JaxBackend:
    if device.platform not in ("cpu", "gpu", "cuda", "rocm"):
        raise InputTypeError(
            f"xpreg computes in float64, which a {device.platform} device lacks or only emulates. "
            "Pass numpy.asarray(X), or put it on a CPU or GPU with jax.device_put."
        )
    return JaxBackend(place=(device.platform, device.id))


def of(array: Native) -> JaxBackend:
    if isinstance(array, jax.core.Tracer):
        return JaxBackend()
    first = _on(min(array.devices(), key=lambda device: device.id))
    if not sharding.is_sharded(array):
        return first
    sharding.require_addressable(array)
    return replace(first, in_mesh=True)


def default() -> JaxBackend:
    return of(jax.device_put(np.float32(0)))


def named(kind: str, number: int | None) -> JaxBackend | None:
    try:
        found = [
            device for device in jax.local_devices(backend=kind) if number in (None, device.id)
        ]
    except RuntimeError:  # JAX has no such platform here.
        return None
    return _on(found[0]) if found else None


def devices() -> list[str]:
    return [f"{device.platform}:{device.id} {device.device_kind}" for device in jax.devices()]


def differentiate(
    value: Callable[[Native, Native], Native], prediction: Native, target: Native
) -> Native:
    """The derivative of an elementwise function in its first argument."""
    try:
        return jax.grad(lambda point: jnp.sum(value(point, target)))(prediction)
    except jax.errors.JAXTypeError as error:
        raise InputTypeError(
            "JAX cannot differentiate this Custom loss. Write `value` with operators or "
            "jax.numpy, or pass `derivative`."
        ) from error
