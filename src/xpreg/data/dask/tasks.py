"""Recognise Dask collections, and make and run tasks."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from xpreg.backends import threads
from xpreg.errors import InputError
from xpreg.imports import loaded


def is_collection(value: object) -> bool:
    shaped = hasattr(type(value), "shape") and hasattr(type(value), "dask")
    return shaped and (dask := loaded("dask")) is not None and bool(dask.is_dask_collection(value))


def is_frame(collection: Any) -> bool:
    return not hasattr(type(collection), "chunks")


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


def sample(value: Any) -> Any:
    """Zero rows with the columns, library and dtype of `value`'s partitions."""
    if not is_collection(value):
        return slice_rows(value, 0, 0)
    empty = value._meta  # noqa: SLF001 (Dask has no public name for it)
    if is_frame(value):
        return empty
    if any(math.isnan(size) for size in value.shape[1:]):
        raise InputError(
            "A Dask array has an unknown number of columns. Call compute_chunk_sizes() first."
        )
    return empty.reshape((0, *value.shape[1:]))


def has_divisions(value: Any) -> bool:
    return is_collection(value) and is_frame(value) and bool(value.known_divisions)


def array_tasks(array: Any) -> list[Any]:
    whole_rows = array.rechunk(dict.fromkeys(range(1, array.ndim), -1))
    # Fusion would rename the shuffles. `compute` optimises the whole graph.
    return list(whole_rows.to_delayed(optimize_graph=False).ravel())


def slice_rows(value: Any, start: int, stop: int) -> Any:
    return getattr(value, "iloc", value)[start:stop]
