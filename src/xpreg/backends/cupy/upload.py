"""Upload at the link's rate, which needs pinned memory and several cores to fill it."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator

import cupy
import cupyx
import numpy as np

from xpreg.backends import threads
from xpreg.backends.arrays import HostArray

#: Each worker has two pinned buffers of this size, and fills one while the other is on its way.
_PIECE_BYTES = 8 << 20
_MOST_WORKERS = 12


def upload(array: HostArray) -> cupy.ndarray:
    """To the current device. `cupy.asarray` would pin a copy of the whole."""
    if array.nbytes <= _PIECE_BYTES:
        return cupy.asarray(array)
    if array.ndim == 2 and array.shape[1] > 1 and abs(array.strides[0]) < abs(array.strides[1]):
        return upload(array.T).T
    copy, fill = reserve(array)
    fill(range(len(array)))
    return copy


def reserve(array: HostArray) -> tuple[cupy.ndarray, Callable[[range], None]]:
    """Room in C order, and a function that uploads some rows beside the device's other work."""
    copy = cupy.empty(array.shape, array.dtype)
    # Work that is still queued may be using the memory that the pool has just given out.
    cupy.cuda.get_current_stream().synchronize()

    def fill(rows: range) -> None:
        span = slice(rows.start, rows.stop)
        pieces = list(_pieces(array[span], copy[span]))
        waiting = iter(pieces)

        def work(_: int) -> None:
            with copy.device:
                _send(waiting)

        workers = range(min(_MOST_WORKERS, len(pieces)))
        threads.map_reduce(work, workers, lambda *_: None, 2 * _PIECE_BYTES, uses_blas=False)

    return copy, fill


def _pieces(source: HostArray, target: cupy.ndarray) -> Iterator[tuple[HostArray, cupy.ndarray]]:
    """The same parts of each, of at most a buffer's size."""
    if size := _PIECE_BYTES * len(source) // source.nbytes:
        for start in range(0, len(source), size):
            yield source[start : start + size], target[start : start + size]
    else:
        for position, row in enumerate(source):
            yield from _pieces(row, target[position])


def _send(pieces: Iterator[tuple[HostArray, cupy.ndarray]]) -> None:
    stream = cupy.cuda.Stream(non_blocking=True)
    buffers = itertools.cycle(
        (cupyx.empty_pinned(_PIECE_BYTES, np.uint8), cupy.cuda.Event(disable_timing=True))
        for _ in range(2)
    )
    try:
        for (source, target), (buffer, sent) in zip(pieces, buffers, strict=False):
            staged = np.ndarray(source.shape, source.dtype, buffer)
            sent.synchronize()
            np.copyto(staged, source)
            target.set(staged, stream)
            sent.record(stream)
    finally:
        stream.synchronize()
