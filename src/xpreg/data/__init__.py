"""Arrays, frames, files, streams and Dask collections, checked and read as one kind of source."""

from __future__ import annotations

from typing import Any

from xpreg import backends
from xpreg.data import dask
from xpreg.data.blocks import Fused, Override
from xpreg.data.combining import reduce_pairwise
from xpreg.data.counts import Counts
from xpreg.data.levels import Column
from xpreg.data.memory import Reading, open_rows, require_target
from xpreg.data.partitions import Partitions
from xpreg.data.rows import Rows
from xpreg.data.schema import EPSILON, ROUNDOFF, Schema, listing
from xpreg.data.shards import Cuts, Shards
from xpreg.data.slices import Slices, Slicing, needs_slicing
from xpreg.data.source import Mapped, Source
from xpreg.data.streams import FrameColumns, Stream
from xpreg.progress import SILENT, Progress

__all__ = [
    "EPSILON",
    "ROUNDOFF",
    "Column",
    "Counts",
    "Cuts",
    "Fused",
    "Mapped",
    "Override",
    "Reading",
    "Rows",
    "Schema",
    "Slicing",
    "Source",
    "listing",
    "needs_slicing",
    "open_batches",
    "open_rows",
    "open_source",
    "reduce_pairwise",
]


def open_source(
    X: Any,
    y: Any,
    weights: Any = None,
    groups: Any = None,
    *,
    reading: Reading,
    progress: Progress = SILENT,
) -> Source:
    """Arguments in memory, on disk, on several devices or on Dask, as a source."""
    require_target(y)
    if dask.is_collection(X):
        return Partitions(X, y, weights, groups, reading)
    if backends.shards(X) and not reading.trace:
        return Shards(X, y, weights, groups, reading, progress)
    if needs_slicing(X, y) and not reading.trace:
        return Slices(X, y, weights, groups, reading, progress)
    return open_rows(X, y, weights, groups, reading=reading, progress=progress)


def open_batches(
    batches: Any, reading: Reading, groups: Any, again: str | None, progress: Progress
) -> Source:
    """`again` is the reason why more than one pass is needed, if any."""
    if not isinstance(batches, FrameColumns):
        return Stream(batches, reading, groups, again, progress)
    X, y, weights = batches.X, batches.y, batches.weights
    return open_source(X, y, weights, batches.groups, reading=reading, progress=progress)
