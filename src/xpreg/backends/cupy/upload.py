"""Upload at the link's rate, which needs pinned memory and several cores to fill it."""

from __future__ import annotations

import bisect
import itertools
import threading
from collections.abc import Iterator

import cupy
import cupyx
import numpy as np

from xpreg.backends import blas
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
    under_way = Upload(array)
    under_way.wait(len(array))
    return under_way.copy


class Upload:
    """A copy in C order, which fills in the background beside the device's other work."""

    def __init__(self, array: HostArray) -> None:
        self.copy = cupy.empty(array.shape, array.dtype)
        # Work that is still queued may be using the memory that the pool has just given out.
        cupy.cuda.get_current_stream().synchronize()
        pieces = list(_pieces(array, self.copy))
        self._ends = list(itertools.accumulate(source.size for source, _ in pieces))
        self._arrived = [threading.Event() for _ in pieces]
        self._waiting = iter(list(zip(pieces, self._arrived, strict=True)))
        self._errors: list[Exception] = []
        n_workers = min(_MOST_WORKERS, blas.callers_count(), len(pieces))
        self._workers = [threading.Thread(target=self._work) for _ in range(n_workers)]
        for worker in self._workers:
            worker.start()

    def wait(self, n_rows: int) -> None:
        """Until so many leading rows have arrived."""
        last = bisect.bisect_left(self._ends, n_rows * self.copy.size // len(self.copy))
        for arrived in self._arrived[: last + 1]:
            arrived.wait()
        if self._errors or n_rows == len(self.copy):
            for worker in self._workers:
                worker.join()
        if self._errors:
            raise self._errors[0]

    def _work(self) -> None:
        try:
            with self.copy.device:
                self._send(cupy.cuda.Stream(non_blocking=True))
        except Exception as error:
            self._errors.append(error)
            for arrived in self._arrived:
                arrived.set()

    def _send(self, stream: cupy.cuda.Stream) -> None:
        buffers = itertools.cycle(cupyx.empty_pinned(_PIECE_BYTES, np.uint8) for _ in range(2))
        on_its_way = threading.Event()
        try:
            for ((source, target), arrived), buffer in zip(self._waiting, buffers, strict=False):
                staged = np.ndarray(source.shape, source.dtype, buffer)
                np.copyto(staged, source)
                stream.synchronize()
                on_its_way.set()
                target.set(staged, stream)
                on_its_way = arrived
        finally:
            stream.synchronize()
        on_its_way.set()


def _pieces(source: HostArray, target: cupy.ndarray) -> Iterator[tuple[HostArray, cupy.ndarray]]:
    """The same parts of each, of at most a buffer's size."""
    if size := _PIECE_BYTES * len(source) // source.nbytes:
        for start in range(0, len(source), size):
            yield source[start : start + size], target[start : start + size]
    else:
        for position, row in enumerate(source):
            yield from _pieces(row, target[position])
