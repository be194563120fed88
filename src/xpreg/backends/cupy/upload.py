"""Upload at the link's rate, which needs pinned memory and more than one core to fill it."""

from __future__ import annotations

import cupy
import cupyx
import numpy as np

from xpreg.backends import threads
from xpreg.backends.arrays import HostArray

#: Each worker fills a pinned buffer of this size while the others' are on their way.
_PIECE_BYTES = 8 << 20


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

    def send(start: int) -> None:
        piece, stream = source[start : start + size], cupy.cuda.Stream.ptds
        with copy.device:
            pinned = cupyx.empty_pinned(piece.shape, piece.dtype)
            np.copyto(pinned, piece)
            target[start : start + size].set(pinned, stream)
            stream.synchronize()

    starts = range(0, len(source), size)
    threads.map_reduce(send, starts, lambda *_: None, _PIECE_BYTES, uses_blas=False)
    return copy
