"""Arrays, frames, files, streams and Dask collections, checked and read as one kind of source."""

from __future__ import annotations

from typing import Any

from xpreg import backends
from xpreg.data import dask
from xpreg.data.blocks import Fused, Override
from xpreg.data.combining import reduce_pairwise
from xpreg.data.counts import Counts
from xpreg.data.groups import as_one_argument
from xpreg.data.levels import Column
from xpreg.data.memory import LABELLED, ROLES, Reading, open_rows, require_target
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
    absorb: Any = None,
    *,
    reading: Reading,
    progress: Progress = SILENT,
) -> Source:
    """Arguments in memory, on disk, on several devices or on Dask, as a source."""
    require_target(y, reading)
    labels = map(as_one_argument, LABELLED, (groups, absorb))
    given = dict(zip(ROLES, (X, y, weights, *labels), strict=True))
    if dask.is_collection(X):
        return Partitions.of(given, reading)
    if backends.shards(X) and not reading.trace:
        return Shards(given, reading, progress)
    if needs_slicing(X, y) and not reading.trace:
        return Slices(given, reading, progress)
    return open_rows(*given.values(), reading=reading, progress=progress)


def open_batches(
    batches: Any, reading: Reading, labels: dict[str, Any], again: str | None, progress: Progress
) -> Source:
    """`labels` are for all rows, by role. `again` is why more than one pass is needed, if it is."""
    if not isinstance(batches, FrameColumns):
        return Stream(batches, reading, labels, again, progress)
    return open_source(*batches.arguments(labels), reading=reading, progress=progress)
