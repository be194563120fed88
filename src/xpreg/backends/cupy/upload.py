"""Upload at the link's rate, which needs pinned memory and several cores to fill it."""

from __future__ import annotations

import itertools

import cupy
import cupyx
import numpy as np

from xpreg.backends import threads
from xpreg.backends.arrays import HostArray

#: Each worker has two pinned buffers of this size, and fills one while the other is on its way.
_PIECE_BYTES = 8 << 20
_MOST_WORKERS = 8


def upload(array: HostArray) -> cupy.ndarray:
    """To the current device. `cupy.asarray` would pin a copy of the whole."""
    if array.nbytes <= _PIECE_BYTES:
        return cupy.asarray(array)
    if array.flags.f_contiguous and not array.flags.c_contiguous:
        return upload(array.T).T
    copy = cupy.empty(array.shape, array.dtype)
    # Work that is still queued may be using the memory that the pool has just given out.
    cupy.cuda.get_current_stream().synchronize()
    source, target = (array.reshape(-1), copy.reshape(-1)) if array.flags.forc else (array, copy)
    size = max(1, _PIECE_BYTES * len(source) // source.nbytes)
    starts = range(0, len(source), size)
    n_workers = min(_MOST_WORKERS, len(starts))

    def send(worker: int) -> None:
        with copy.device:
            _send(source, target, starts[worker::n_workers], size)

    threads.map_reduce(send, range(n_workers), lambda *_: None, 2 * _PIECE_BYTES, uses_blas=False)
    return copy


def _send(source: HostArray, target: cupy.ndarray, starts: range, size: int) -> None:
    stream, shape = cupy.cuda.Stream.ptds, (size, *source.shape[1:])
    buffers = [
        (cupyx.empty_pinned(shape, source.dtype), cupy.cuda.Event(disable_timing=True))
        for _ in starts[:2]
    ]
    try:
        for start, (buffer, sent) in zip(starts, itertools.cycle(buffers)):
            piece = source[start : start + size]
            sent.synchronize()
            np.copyto(buffer[: len(piece)], piece)
            target[start : start + size].set(buffer[: len(piece)], stream)
            sent.record(stream)
    finally:
        stream.synchronize()
