"""Cut Dask collections into partitions whose rows line up."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Mapping
from typing import Any

from xpreg.backends import threads
from xpreg.backends.base import Array
from xpreg.errors import InputError


def is_collection(value: object) -> bool:
    dask = sys.modules.get("dask")
    return (
        dask is not None and bool(dask.is_dask_collection(value)) and hasattr(type(value), "shape")
    )


def is_frame(collection: Any) -> bool:
    return not hasattr(collection, "chunks")


def lazily(function: Callable[..., Any], *arguments: Any) -> Any:
    """A task. Only arguments that are tasks themselves are computed first."""
    import dask

    return dask.delayed(function, pure=False)(*arguments)


def opaque(value: object) -> Any:
    """`value` as a task, so that Dask does not look inside it."""
    import dask

    return dask.delayed(value, traverse=False)


def compute(task: Any) -> Any:
    with threads.leave_cores_to_caller():
        return task.compute()


def in_memory(*values: Any) -> tuple[Any, ...]:
    """`values`, with the collections among them computed together."""
    import dask

    return tuple(dask.compute(*values, traverse=False))


def sample(value: Any) -> Any:
    """Zero rows with the columns, library and dtype of `value`'s partitions."""
    if not is_collection(value):
        return value[:0]
    if is_frame(value):
        return value._meta
    if any(math.isnan(size) for size in value.shape[1:]):
        raise InputError("A Dask array has an unknown width. Call compute_chunk_sizes() first.")
    return value._meta.reshape((0, *value.shape[1:]))


def partitions(named: Mapping[str, Any]) -> dict[str, list[Any]]:
    """Every value cut where the first, a collection, is cut."""
    leader = next(iter(named.values()))
    unknown = [value for value in named.values() if _lengths(value) is None]
    if len(unknown) == len(named) and len({_count(value) for value in unknown}) == 1:
        # Cut alike, as far as can be seen; each partition checks its own lengths.
        return {name: _tasks(value) for name, value in named.items()}
    lengths = _measured_lengths(leader)
    return {name: _cut(name, value, lengths) for name, value in named.items()}


def map_rows(function: Callable[[Any], Array], collection: Any, like: Array) -> Any:
    """The lazy array of `function` on each partition. `like` is its result on no rows."""
    import dask.array as da

    lengths = _lengths(collection) or (math.nan,) * _count(collection)
    function = opaque(function)
    return da.concatenate(
        [
            da.from_delayed(function(task), (length, *like.shape[1:]), meta=like)
            for task, length in zip(_tasks(collection), lengths, strict=True)
        ]
    )


def _count(collection: Any) -> int:
    return int(collection.npartitions if is_frame(collection) else collection.numblocks[0])


def _lengths(value: Any) -> tuple[int, ...] | None:
    if not is_collection(value):
        return (len(value),)
    if is_frame(value) or math.isnan(value.shape[0]):
        return None
    return tuple(value.chunks[0])


def _measured_lengths(collection: Any) -> tuple[int, ...]:
    import dask

    return _lengths(collection) or dask.compute(*(lazily(len, t) for t in _tasks(collection)))


def _tasks(collection: Any) -> list[Any]:
    if is_frame(collection):
        # Optimised apart, X and y would each get their own shuffle, and their rows would part.
        return list(collection.to_delayed(optimize_graph=False))
    whole_rows = collection.rechunk(dict.fromkeys(range(1, collection.ndim), -1))
    return list(whole_rows.to_delayed().ravel())


def _cut(name: str, value: Any, lengths: tuple[int, ...]) -> list[Any]:
    import dask.array as da

    own = _measured_lengths(value)
    if sum(own) != sum(lengths):
        raise InputError(f"{name} has {sum(own)} rows, and the other arguments {sum(lengths)}.")
    if not is_collection(value):
        value = da.from_array(value, chunks=-1, name=False)
    elif own != lengths:
        value = value.to_dask_array(lengths=own) if is_frame(value) else value.copy()
        if math.isnan(value.shape[0]):
            value.compute_chunk_sizes()
    return _tasks(value if own == lengths else value.rechunk({0: lengths}))
