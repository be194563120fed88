"""Spread blocks over the cores, with one BLAS thread in each worker."""

from __future__ import annotations

import contextvars
import functools
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Generic, TypeVar

from xpreg.backends import blas

T = TypeVar("T")
Item = TypeVar("Item")

#: The working memory for each thread that the caller allows, and for at least two.
_WORKER_MEMORY = 26 << 20
#: Results are added up in runs of this many, and so are those sums: rounding grows with log n.
_RUN = 32
_SMALL_MATRIX = 520
#: The threads that each worker of the present pass may use, its own included.
_THREADS_EACH = contextvars.ContextVar("threads_each", default=1)


class _Cores:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        #: The passes under way, oldest first.
        self._passes: list[object] = []
        self.pool = ThreadPoolExecutor(os.cpu_count(), "xpreg", blas.limit_worker)

    @contextmanager
    def borrow(self, workers: int) -> Iterator[int]:
        """Yield how many workers to use. One pass at a time gets more than one."""
        passes, ticket = self._passes, object()
        try:
            passes.append(ticket)
            yield workers if passes[0] is ticket else 1
        finally:
            if ticket in passes:
                passes.remove(ticket)


_CORES = _Cores()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_CORES.reset)


def for_algebra(size: int) -> AbstractContextManager[object]:
    """Small matrices gain nothing from BLAS threads, which then spin on the workers' cores."""
    return blas.one_thread() if size <= _SMALL_MATRIX else nullcontext()


@contextmanager
def leave_cores_to_caller() -> Iterator[None]:
    """One BLAS thread and no workers, while a scheduler of the caller's fills the cores."""
    with _CORES.borrow(1), blas.one_thread():
        yield


class _Relay(Generic[Item, T]):
    """Workers take items as they come free, and results are combined in the items' order.

    So a worker that shares its core holds no one up, and the bits do not depend on timing.
    """

    def __init__(
        self,
        function: Callable[[Item], T],
        items: Sequence[Item],
        combine: Callable[[T, T], T],
        window: int,
    ) -> None:
        self._function, self._items, self._combine, self._window = function, items, combine, window
        self._turn = threading.Condition()
        self._ready: dict[int, T] = {}
        #: Sums of ever fewer, and ever later, results.
        self._sums: list[T] = []
        self._taken = self._combined = 0

    def work(self) -> None:
        try:
            while (number := self._take()) is not None:
                self._ready[number] = self._function(self._items[number])
                self._fold()
        finally:
            self.stop()

    def stop(self) -> None:
        """After a failure, this stops the other workers."""
        with self._turn:
            self._taken = len(self._items)
            self._turn.notify_all()

    def _take(self) -> int | None:
        with self._turn:
            while self._combined + self._window <= self._taken < len(self._items):
                self._turn.wait()
            if self._taken == len(self._items):
                return None
            self._taken += 1
            return self._taken - 1

    def _fold(self) -> None:
        with self._turn:
            while self._combined in self._ready:
                self._add(self._ready.pop(self._combined), self._combined)
                self._combined += 1
            self._turn.notify_all()

    def _add(self, result: T, number: int) -> None:
        """`number` counts the results of its size that came before."""
        if number % _RUN:
            result = self._combine(self._sums.pop(), result)
        if number % _RUN == _RUN - 1:
            self._add(result, number // _RUN)
        else:
            self._sums.append(result)

    def total(self) -> T:
        return functools.reduce(self._combine, self._sums)


def map_reduce(
    function: Callable[[Item], T],
    items: Sequence[Item],
    combine: Callable[[T, T], T],
    footprint: int,
    *,
    uses_blas: bool = True,
) -> T:
    """One call of `function` takes `footprint` bytes."""
    if len(items) == 1:
        return function(items[0])
    threads = blas.callers_count()
    affordable = max(2, threads) * _WORKER_MEMORY // footprint
    workers = max(1, min(threads, len(items), affordable))
    relay = _Relay(function, items, combine, window=min(affordable, 4 * workers) + 1)
    if uses_blas and 2 * workers <= min(threads, 8):
        # Too few workers fit in memory, or have work: threaded BLAS does better.
        return _share_out(relay, 1)
    with _CORES.borrow(workers) as granted, blas.one_thread() if uses_blas else nullcontext():
        context = contextvars.copy_context()
        context.run(_THREADS_EACH.set, threads // workers if granted == workers > 1 else 1)
        return context.run(_share_out, relay, granted)


def with_spare_threads(function: Callable[[int, int], None], most: int) -> None:
    """Call `function(share, count)` for each share, where a pass has more threads than blocks."""
    if (count := min(most, _THREADS_EACH.get())) <= 1:
        function(0, 1)
        return
    relay = _Relay(lambda share: function(share, count), range(count), lambda *_: None, count)
    _share_out(relay, count)


def _share_out(relay: _Relay[Item, T], workers: int) -> T:
    # A cancelled task stays in the pool's queue until a worker wakes. So tasks reach the pass,
    # and with it the rows, only through this list, which is emptied at the end.
    jobs = [(contextvars.copy_context(), relay.work) for _ in range(workers - 1)]

    def take_job() -> None:
        context, work = jobs.pop()
        context.run(work)

    futures = []
    try:
        for _ in range(workers - 1):
            futures.append(_CORES.pool.submit(take_job))
        relay.work()
    finally:
        relay.stop()
        # A worker that has not started by now has nothing left to do.
        failures = [future.exception() for future in futures if not future.cancel()]
        jobs.clear()
    for failure in filter(None, failures):
        raise failure
    return relay.total()
