"""Spread blocks over the cores, with one BLAS thread in each worker."""

from __future__ import annotations

import contextvars
import functools
import itertools
import os
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, contextmanager
from typing import Any, TypeVar

from xpreg.backends.base import MEBIBYTE

T = TypeVar("T")
Item = TypeVar("Item")

_WORKING_MEMORY = 52 * MEBIBYTE


class _Cores:
    """The BLAS thread limit is process-wide, so one pass at a time borrows the cores."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._lock = threading.Lock()
        self.pool = ThreadPoolExecutor(os.cpu_count(), thread_name_prefix="xpreg")

    @functools.cached_property
    def _blas(self) -> Any:
        from threadpoolctl import ThreadpoolController

        return ThreadpoolController().select(user_api="blas")

    @contextmanager
    def borrow(self, most: int) -> Iterator[int]:
        """Yield how many workers to use: as many as BLAS has threads, up to `most`."""
        if not self._lock.acquire(blocking=False):
            yield 1
            return
        try:
            counts = [library.num_threads for library in self._blas.lib_controllers]
            threads = min(counts, default=os.cpu_count() or 1)
            workers = min(threads, most)
            if 2 * workers <= min(threads, 8):
                yield 1  # Too few workers fit in memory: threaded BLAS does better.
            else:
                with self._blas.limit(limits=1):
                    yield workers
        finally:
            self._lock.release()


_CORES = _Cores()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_CORES.reset)


def leave_cores_to_caller() -> AbstractContextManager[object]:
    """One BLAS thread and no workers, while a scheduler of the caller's fills the cores."""
    return _CORES.borrow(sys.maxsize)


def map_reduce(
    function: Callable[[Item], T],
    items: Sequence[Item],
    combine: Callable[[T, T], T],
    footprint: int,
) -> T:
    """Each worker takes a fixed run of items, so the sum's bits do not depend on timing."""
    if len(items) == 1:
        return function(items[0])
    abandoned = threading.Event()

    def reduce_run(run: Sequence[Item]) -> T:
        total = function(run[0])
        for item in run[1:]:
            if abandoned.is_set():
                break
            total = combine(total, function(item))
        return total

    with _CORES.borrow(min(len(items), _WORKING_MEMORY // footprint)) as workers:
        edges = [len(items) * worker // workers for worker in range(workers + 1)]
        own, *others = (items[start:stop] for start, stop in itertools.pairwise(edges))
        futures = [
            _CORES.pool.submit(contextvars.copy_context().run, reduce_run, run) for run in others
        ]
        try:
            totals = [reduce_run(own), *(future.result() for future in futures)]
        finally:
            abandoned.set()
            wait(futures)
    return functools.reduce(combine, totals)
