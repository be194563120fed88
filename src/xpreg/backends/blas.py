"""Hold BLAS to one thread for a while, and give the caller's setting back."""

from __future__ import annotations

import functools
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

_lock = threading.RLock()
#: The threads that want the limit.
_holders: set[int] = set()
#: The count to give back, by library and by thread. The thread is None for a process-wide count.
_owed: dict[tuple[Any, int | None], int] = {}
#: Counts that could not be given back, since the caller had meanwhile opened a limit on ours.
_overdue: dict[Any, int] = {}


@functools.cache
def _libraries() -> list[Any]:
    from threadpoolctl import ThreadpoolController

    return list(ThreadpoolController().select(user_api="blas").lib_controllers)


def _key(library: Any) -> tuple[Any, int | None]:
    build = library.internal_api, getattr(library, "threading_layer", None)
    per_thread = build[0] == "mkl" or build == ("openblas", "openmp")
    return library, threading.get_ident() if per_thread else None


def _set_count(library: Any, count: int) -> None:
    try:
        library.set_num_threads(count)
    finally:
        # threadpoolctl would from now on ignore every other thread, the caller's included.
        if library.internal_api == "openblas":
            library.clear_controlling_thread()


def _give_back(library: Any, count: int) -> None:
    if library.num_threads == 1:  # Any other count is the caller's, set meanwhile.
        _set_count(library, count)
        if library.num_threads < count:
            _overdue[library] = count


def _settle_overdue() -> None:
    """The caller's limit ends by restoring our 1. Until then, a new thread's setting is ignored."""
    for library in list(_overdue):
        attempt = threading.Thread(target=_give_back, args=(library, _overdue.pop(library)))
        attempt.start()
        attempt.join()


def _hold(wanted: bool) -> None:
    """Take or drop this thread's hold. Each step can be repeated, after an interrupt."""
    with _lock:
        if wanted and not _holders:
            _settle_overdue()
        (_holders.add if wanted else _holders.discard)(threading.get_ident())
        for library in _libraries():
            key = _key(library)
            limited = bool(_holders) if key[1] is None else wanted
            if limited and key not in _owed:
                _owed[key] = library.num_threads
                _set_count(library, 1)
            elif not limited and key in _owed:
                _give_back(library, _owed[key])
                del _owed[key]


def limit_worker() -> None:
    """For good, on a thread of xpreg's own, in the libraries that count for each thread."""
    for library in _libraries():
        if _key(library)[1] is not None:
            _set_count(library, 1)


@contextmanager
def _holding(wanted: bool) -> Iterator[None]:
    before = threading.get_ident() in _holders
    if before == wanted:
        yield
        return
    try:
        _hold(wanted)
        yield
    finally:
        try:
            _hold(before)
        except KeyboardInterrupt:
            _hold(before)
            raise


one_thread = functools.partial(_holding, True)
#: For the caller's own code, in the middle of a fit.
callers_threads = functools.partial(_holding, False)


def is_overdue() -> bool:
    """Whether the next hold has a count of the caller's to put right."""
    return bool(_overdue)


def callers_count() -> int:
    """How many threads the caller allows BLAS."""
    with _lock:
        counts = [_owed.get(_key(library)) or library.num_threads for library in _libraries()]
    return min(counts, default=os.cpu_count() or 1)


def _after_fork() -> None:
    """Only the thread that forked lives on in the child."""
    global _lock
    _lock = threading.RLock()
    _holders.intersection_update({threading.get_ident()})
    if _owed:
        _hold(bool(_holders))


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
