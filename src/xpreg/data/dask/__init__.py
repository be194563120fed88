"""Dask arrays and frames, without importing Dask until one is given."""

from xpreg.data.dask.cutting import in_memory, partitions
from xpreg.data.dask.mapping import map_rows
from xpreg.data.dask.tasks import (
    compute,
    is_collection,
    is_frame,
    lazily,
    opaque,
    sample,
    slice_rows,
)

__all__ = [
    "compute",
    "in_memory",
    "is_collection",
    "is_frame",
    "lazily",
    "map_rows",
    "opaque",
    "partitions",
    "sample",
    "slice_rows",
]
