"""Upload at the link's rate, which needs pinned memory and several cores to fill it."""

from __future__ import annotations

import bisect
import itertools
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

import cupy
import cupyx
import numpy as np

from xpreg.backends import blas
from xpreg.backends.arrays import HostArray

#: Each worker has two pinned buffers of this size, and fills one while the other is on its way.
_PIECE_BYTES = 8 << 20
_PIECES_IN_A_RUN, _MOST_WORKERS = 4, 16


def upload(array: HostArray) -> cupy.ndarray:
    """To the current device. `cupy.asarray` would pin a copy of the whole."""
    if array.nbytes <= _PIECE_BYTES:
        return cupy.asarray(array)
    if array.ndim == 2 and array.shape[1] > 1 and abs(array.strides[0]) < abs(array.strides[1]):
        return upload(array.T).T
    copy, wait = start_upload(array)
    wait(len(array))
    return copy


def start_upload(array: HostArray) -> tuple[cupy.ndarray, Callable[[int], None]]:
    """A copy in C order that fills in the background, and a wait for so many of its rows."""
    copy = cupy.empty(array.shape, array.dtype)
    # Work that is still queued may be using the memory that the pool has just given out.
    cupy.cuda.get_current_stream().synchronize()
    pieces = list(_pieces(array, copy))
    runs = [pieces[at : at + _PIECES_IN_A_RUN] for at in range(0, len(pieces), _PIECES_IN_A_RUN)]
    ends = list(itertools.accumulate(sum(source.size for source, _ in run) for run in runs))
    pool = ThreadPoolExecutor(min(_MOST_WORKERS, blas.callers_count()), "xpreg-upload")
    sent = [pool.submit(_send, run) for run in runs]
    pool.shutdown(wait=False)

    def wait(n_rows: int) -> None:
        for run in sent[: 1 + bisect.bisect_left(ends, n_rows * array[0].size)]:
            run.result()

    return copy, wait


def _pieces(source: HostArray, target: cupy.ndarray) -> Iterator[tuple[HostArray, cupy.ndarray]]:
    """The same parts of each, of at most a buffer's size."""
    if size := _PIECE_BYTES * len(source) // source.nbytes:
        for start in range(0, len(source), size):
            yield source[start : start + size], target[start : start + size]
    else:
        for position, row in enumerate(source):
            yield from _pieces(row, target[position])


def _send(pieces: list[tuple[HostArray, cupy.ndarray]]) -> None:
    with pieces[0][1].device:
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
