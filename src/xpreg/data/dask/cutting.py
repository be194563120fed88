"""Cut Dask collections into partitions whose rows line up."""

from __future__ import annotations

import bisect
import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any

from xpreg import backends
from xpreg.data.dask.shuffles import aligned_tasks
from xpreg.data.dask.tasks import (
    compute,
    has_divisions,
    is_collection,
    is_frame,
    lazily,
    opaque,
    slice_rows,
)
from xpreg.errors import InputError


def in_memory(named: Mapping[str, Any]) -> dict[str, Any]:
    """The values, with the collections among them computed together."""
    if not any(map(is_collection, named.values())):
        return dict(named)
    tasks = aligned_tasks({name: value for name, value in named.items() if value is not None})
    joined = {name: lazily(_join, parts) for name, parts in tasks.items()}
    return {**named, **compute(lazily(dict, joined))}


def partitions(named: Mapping[str, Any]) -> dict[str, list[Any]]:
    """Every value cut where the first, a collection, is cut."""
    tasks = aligned_tasks(named)
    lengths = {name: _lengths(value) for name, value in named.items()}
    unknown = [name for name in named if lengths[name] is None]
    known = {value.divisions for value in named.values() if has_divisions(value)}
    if len(unknown) == len(named) and len(set(map(len, tasks.values()))) == 1 and len(known) < 2:
        return tasks  # Cut alike, as far as can be seen; each partition checks its own lengths.
    if unknown:
        counts = {name: [lazily(len, task) for task in tasks[name]] for name in unknown}
        lengths |= compute(lazily(dict, counts))
    edges = {name: [0, *itertools.accumulate(sizes or ())] for name, sizes in lengths.items()}
    wanted, cut = next(iter(edges.values())), {}
    for name, own in edges.items():
        if own[-1] != wanted[-1]:
            raise InputError(f"{name} has {own[-1]} rows, and the other arguments {wanted[-1]}.")
        spans = itertools.pairwise(wanted)
        if name not in tasks:
            cut[name] = [opaque(slice_rows(named[name], *span)) for span in spans]
        elif own == wanted:
            cut[name] = tasks[name]
        else:
            cut[name] = [_span(tasks[name], own, *span) for span in spans]
    return cut


def _lengths(value: Any) -> Sequence[int] | None:
    if not is_collection(value):
        return (value.shape[0] if hasattr(value, "shape") else len(value),)
    if is_frame(value) or math.isnan(value.shape[0]):
        return None
    return tuple(value.chunks[0])


def _span(tasks: Sequence[Any], edges: Sequence[int], start: int, stop: int) -> Any:
    """The rows from `start` to `stop`, of partitions that begin at `edges`."""
    first = min(bisect.bisect_right(edges, start), len(tasks)) - 1
    last = max(bisect.bisect_left(edges, stop), first + 1)
    pieces = [
        lazily(slice_rows, tasks[j], max(0, start - edges[j]), stop - edges[j])
        for j in range(first, last)
    ]
    return lazily(_join, pieces)


def _join(parts: list[Any]) -> Any:
    if len(parts) == 1:
        return parts[0]
    if hasattr(parts[0], "iloc"):
        from dask.dataframe.dispatch import concat

        return concat(parts)
    from dask.array.dispatch import concatenate_lookup

    highest = max(parts, key=lambda part: getattr(part, "__array_priority__", 0))
    with (backends.of(highest) or backends.HOST).scope():
        return concatenate_lookup.dispatch(type(highest))(parts)
