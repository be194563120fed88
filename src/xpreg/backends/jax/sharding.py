"""Arrays on several devices: take their rows out, put results back, and trace through them."""

from __future__ import annotations

import contextvars
import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import AxisType, NamedSharding, SingleDeviceSharding

from xpreg.errors import InputError

#: One of JAX's arrays, or a tracer.
Native: TypeAlias = Any
#: Values on one device, and the positions that they have along each axis of a larger array.
_Piece: TypeAlias = tuple[Native, tuple[range, ...]]

_Spec: Any = jax.sharding.PartitionSpec
_CALLERS_MESH: contextvars.ContextVar[Any] = contextvars.ContextVar("mesh", default=None)


def _has_values(array: Native) -> bool:
    return isinstance(array, jax.Array) and not isinstance(array, jax.core.Tracer)


def is_sharded(array: Native) -> bool:
    return _has_values(array) and (len(array.devices()) > 1 or mesh_of(array) is not None)


def lies_beyond(array: Native, device: Any) -> bool:
    return is_sharded(array) or (_has_values(array) and array.devices() != {device})


def require_addressable(array: Native) -> None:
    if not array.is_fully_addressable:
        raise InputError(
            "This JAX array has shards in other processes. Take SufficientStats.from_data of each "
            "process's own rows, and add those up."
        )


def _spans(index: Any, shape: tuple[int, ...]) -> tuple[range, ...]:
    return tuple(range(length)[part] for part, length in zip(index, shape, strict=True))


def _pieces(array: Native) -> list[_Piece]:
    return [(shard.data, _spans(shard.index, array.shape)) for shard in array.addressable_shards]


def row_owners(array: Native) -> list[tuple[range, Any, bool]]:
    """Each span of rows in order, a device that has it, and whether that has the whole rows."""
    owners: dict[range, tuple[Any, bool]] = {}
    for values, spans in _pieces(array):
        owners.setdefault(spans[0], (values.device, values.shape[1:] == array.shape[1:]))
    return [(rows, *owners[rows]) for rows in sorted(owners, key=lambda rows: rows.start)]


def rows_on(device: Any, array: Native, rows: range) -> Native:
    """Consecutive rows, of which only those move that the device does not have."""
    return _assemble(device, _pieces(array), (rows, *map(range, array.shape[1:])))


def _assemble(
    device: Any, pieces: list[_Piece], wanted: tuple[range, ...], axis: int = 0
) -> Native:
    """Join the pieces along each axis in turn."""
    if not all(wanted):
        return jnp.zeros(tuple(map(len, wanted)), pieces[0][0].dtype, device=device)
    if axis == len(wanted):  # What is left are replicas.
        return _cut(device, min(pieces, key=lambda piece: piece[0].device != device), wanted)

    def start(piece: _Piece) -> int:
        return piece[1][axis].start

    want = wanted[axis]
    needed = [p for p in pieces if start(p) < want.stop and want.start < p[1][axis].stop]
    groups = itertools.groupby(sorted(needed, key=start), start)
    parts = [_assemble(device, list(group), wanted, axis + 1) for _, group in groups]
    return parts[0] if len(parts) == 1 else jnp.concatenate(parts, axis)


def _cut(device: Any, piece: _Piece, wanted: tuple[range, ...]) -> Native:
    values, spans = piece
    both = list(zip(wanted, spans, strict=True))
    starts = [max(0, want.start - own.start) for want, own in both]
    stops = [min(len(own), want.stop - own.start) for want, own in both]
    if any(starts) or tuple(stops) != values.shape:
        values = jax.lax.slice(values, starts, stops)
    memory = device.default_memory().kind
    return jax.device_put(values, SingleDeviceSharding(device, memory_kind=memory))


def joined_like(array: Native, results: Sequence[tuple[range, Native]]) -> Native:
    """A result for each of the array's rows, as one array that is sharded as those rows are."""
    dtype = jnp.result_type(*(values for _, values in results))
    shape = array.shape[0], *results[0][1].shape[1:]
    pieces = [(values.astype(dtype), (rows, *map(range, shape[1:]))) for rows, values in results]
    sharding = NamedSharding(array.sharding.mesh, _Spec(*array.sharding.spec[:1]))
    indices = sharding.addressable_devices_indices_map(shape)
    parts = [_assemble(device, pieces, _spans(at, shape)) for device, at in indices.items()]
    return jax.make_array_from_single_device_arrays(shape, sharding, parts)


@contextmanager
def without_mesh() -> Iterator[None]:
    """Under the caller's `set_mesh`, JAX would refuse to compute on one device."""
    with ExitStack() as stack:
        if not jax.sharding.get_abstract_mesh().empty:
            stack.callback(_CALLERS_MESH.reset, _CALLERS_MESH.set(jax.sharding.get_mesh()))
            stack.enter_context(jax.set_mesh(jax.sharding.Mesh(np.empty((), object), ())))
        yield


@contextmanager
def callers_mesh() -> Iterator[None]:
    with ExitStack() as stack:
        if (mesh := _CALLERS_MESH.get()) is not None:
            stack.enter_context(jax.set_mesh(mesh))
        yield


def mesh_of(array: Native) -> Any:
    """That of its type, which a tracer has too. An Explicit axis counts even on one device."""
    mesh = jax.typeof(array).sharding.mesh if isinstance(array, jax.Array) else None
    return mesh if mesh and (mesh.size > 1 or AxisType.Explicit in mesh.axis_types) else None


def partitioned(function: Callable[..., Any], arrays: Sequence[Any], by_rows: bool) -> Any:
    """Trace `function`, and leave its sharding to the compiler, whatever the axes' types.

    Its results are replicated or, with `by_rows`, sharded as the first array's rows are.
    """
    if jax.sharding.get_abstract_mesh().empty and not any(map(_is_traced_on_mesh, arrays)):
        # With no mesh in force, a derivative could not start from a result on Explicit axes.
        return function(*(_on_auto_axes(array) if is_sharded(array) else array for array in arrays))
    meshes = [
        mesh for mesh in map(mesh_of, arrays) if mesh and AxisType.Explicit in mesh.axis_types
    ]
    if not meshes:
        return function(*arrays)
    own = {j: array for j, array in enumerate(arrays) if isinstance(array, jax.Array)}
    rows = jax.typeof(arrays[0]).sharding.spec[:1] if by_rows and 0 in own else ()

    def of_own(given: dict[int, Native]) -> Any:
        return function(*(given.get(j, array) for j, array in enumerate(arrays)))

    with jax.sharding.use_abstract_mesh(meshes[0]):
        return jax.sharding.auto_axes(of_own, out_sharding=_Spec(*rows))(own)


def _is_traced_on_mesh(array: Native) -> bool:
    return isinstance(array, jax.core.Tracer) and mesh_of(array) is not None


def _on_auto_axes(array: Native) -> Native:
    mesh = array.sharding.mesh
    mesh = jax.sharding.Mesh(mesh.devices, mesh.axis_names)
    with jax.ensure_compile_time_eval():
        return jax.device_put(array, NamedSharding(mesh, array.sharding.spec))
