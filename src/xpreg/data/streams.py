"""An iterable of batches as a source, in constant memory."""

from __future__ import annotations

import itertools
import time
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from xpreg.data import dask
from xpreg.data.alignment import Mismatches, row_labels
from xpreg.data.combining import T, reduce_pairwise
from xpreg.data.gathering import Gathering, is_worth_gathering
from xpreg.data.groups import open_groups
from xpreg.data.memory import ROLES, Reading, length, open_rows, require_target
from xpreg.data.rows import Rows
from xpreg.data.schema import feature_names, listing
from xpreg.data.source import Source
from xpreg.data.tables import Index
from xpreg.errors import InputError, InputTypeError, located
from xpreg.progress import SILENT, Progress

_COPY_BYTES_PER_SECOND = 2e9
_HANDOVER_SECONDS = 5e-4
#: Files with up to this many values are parsed once, however many passes are made.
_HELD_VALUES = 1 << 23


class Batch(tuple[Any, ...]):
    """A batch that knows where it came from, and that nothing will write to again."""

    place: str
    numbering: Index


@dataclass(frozen=True, eq=False)
class FrameColumns:
    """Columns of a frame in memory or on Dask, which a fit reads where they lie."""

    X: Any
    y: Any
    weights: Any
    groups: Any

    def __iter__(self) -> Iterator[tuple[Any, ...]]:
        values = [self.X, self.y, self.weights, self.groups]
        while values[-1] is None:
            values.pop()
        if not dask.is_collection(self.X):
            yield tuple(values)
            return
        named = {role: own for role, own in zip(ROLES, values, strict=False) if own is not None}
        tasks = dask.partitions(named)
        for part in zip(*tasks.values(), strict=True):
            computed = dask.compute(dask.lazily(dict, dict(zip(tasks, part, strict=True))))
            yield tuple(map(computed.get, ROLES[: len(values)]))


class _Part(NamedTuple):
    place: str
    rows: Rows
    #: The seconds that reading it took.
    waited: float = 0.0
    #: Whether nothing will write to its arrays.
    owned: bool = False


class Stream(Source):
    """Batches from an iterable, or from a function that returns a fresh iterable each time.

    `again` is the reason why more than one pass is needed, if any.
    """

    def __init__(
        self,
        batches: Any,
        reading: Reading,
        groups: Any = None,
        again: str | None = None,
        progress: Progress = SILENT,
    ) -> None:
        if not (isinstance(batches, Iterable) or callable(batches)) or isinstance(batches, str):
            raise InputTypeError(
                f"batches must be an iterable of (X, y) tuples; got {type(batches).__name__}. "
                "For files and tables use xpreg.read_batches."
            )
        if again and getattr(batches, "one_shot", False) is True:
            raise InputTypeError(
                f"{again} reads the data more than once, and this reader can be read only once. "
                "Give read_batches the table, dataset or files that it comes from."
            )
        if again and isinstance(batches, Iterator):
            raise InputTypeError(
                f"{again} reads the data more than once, and this iterator can be read only "
                "once. Pass a list, or a function that returns a fresh iterator."
            )
        self._batches, self._progress = batches, progress
        groups = dask.in_memory({"groups": groups})["groups"]
        self._groups = None if groups is None else open_groups(groups)
        self._group_index = row_labels(groups)
        self._reading = replace(reading, declared_levels=True)
        self._target_names: tuple[str, ...] | None = None
        self._n_rows: int | None = None
        self._started: Iterator[_Part] | None = None
        self._held: list[_Part] | None = [] if again else None
        self._reader = parts = self._read()
        first = next(parts, None)
        if first is None:
            raise InputError("batches is empty: it has no rows.")
        self.backend, self.home = first.rows.backend, first.rows.home
        self.schema, self.is_sparse = first.rows.schema, first.rows.is_sparse
        self.one_shot = isinstance(batches, Iterator) or getattr(batches, "one_shot", False) is True
        self._reading = self._reading.following(first.rows)
        # A spent iterator, unlike a list, lets go of the first batch.
        self._started = itertools.chain(iter([first]), parts)

    def map_parts(self, function: Callable[[Rows], T], combine: Callable[[T, T], T]) -> T:
        return reduce_pairwise(combine, self._results(function, _gathered(self._parts())))

    def fold_parts(self, function: Callable[[T, Rows], T], state: T) -> T:
        def advance(rows: Rows) -> None:
            nonlocal state
            with rows.scope():
                state = function(state, rows)

        for _ in self._results(advance, self._parts()):
            pass
        return state

    def _parts(self) -> Iterator[_Part]:
        if self._started is None:
            self._started = self._reader = self._read()
        parts, self._started = self._started, None
        return parts

    def _results(self, function: Callable[[Rows], T], parts: Iterator[_Part]) -> Iterator[T]:
        """Reading stays on the caller's thread, as database cursors need; computing may leave."""

        def compute(part: _Part) -> T:
            with located(part.place), part.rows.brief_scope():
                result = function(part.rows)
            self._progress.advance(len(part.rows))
            return result

        def compute_aside(part: _Part) -> T:
            result = compute(part)
            self.backend.synchronize()
            return result

        running: Future[T] | None = None
        worker = ThreadPoolExecutor(1, thread_name_prefix="xpreg-stream")
        # After an error, a reader that stayed open would keep its database's connection busy.
        with closing(self._reader), worker:
            while True:
                with self.backend.callers_scope():
                    part = next(parts, None)
                    kept = None if part is None else _for_overlap(part)
                if running is not None:
                    yield running.result()
                    running = None
                if part is None:
                    return
                if kept is not None:
                    self.backend.synchronize()  # Each thread has its own queue on a device.
                    running = worker.submit(compute_aside, kept)
                else:
                    yield compute(part)
                part = kept = None  # It may be a large copy, and the next is about to be made.

    def _read(self) -> Generator[_Part, None, None]:
        if self._held and self._n_rows is not None:
            yield from self._held
            return
        batches = self._batches if isinstance(self._batches, Iterable) else self._batches()
        n_rows, mismatches, clock = 0, Mismatches(), time.perf_counter()
        for number, batch in enumerate(batches):
            waited = time.perf_counter() - clock
            place = batch.place if isinstance(batch, Batch) else f"batch {number}"
            with located(place):
                rows = self._open(batch, n_rows)
            if rows is not None:
                mismatches += self._compare_indexes(batch, slice(n_rows, n_rows + rows.X.n_rows))
                n_rows += rows.X.n_rows
                owned = isinstance(batch, Batch)
                if self._held is not None and owned and n_rows * rows.row_width <= _HELD_VALUES:
                    self._held.append(_Part(place, rows))
                else:
                    self._held = None
                yield _Part(place, rows, waited, owned)
            clock = time.perf_counter()
        self._check_length(n_rows)
        mismatches.require_one_order()

    def _compare_indexes(self, batch: Any, span: slice) -> Mismatches:
        roles = zip(ROLES, batch, strict=False)
        labels = {name: row_labels(value) for name, value in roles}
        if self._group_index is not None:
            labels["groups"] = self._group_index[span]
        return Mismatches.of_labels(labels)

    def _open(self, batch: Any, first_row: int) -> Rows | None:
        if not isinstance(batch, tuple | list) or not 2 <= len(batch) <= 4:
            raise InputTypeError(
                "A batch must be (X, y), (X, y, weights) or (X, y, weights, groups); "
                f"got {type(batch).__name__}."
            )
        given = dict(zip(ROLES, (*batch, None, None), strict=False))
        X, y, weights, groups = dask.in_memory(given).values()
        require_target(y)
        if length(X) == 0 == length(y):
            return None
        if self._groups is not None:
            groups = self._groups.select(slice(first_row, first_row + (length(X) or 0)))
        numbering = batch.numbering if isinstance(batch, Batch) else None
        rows = open_rows(X, y, weights, groups, reading=self._reading, numbering=numbering)
        if rows.X.columns and not rows.schema.columns:
            raise InputError("X has column names, and the first batch had none to match them to.")
        own = feature_names(rows.y.columns if rows.y else None)
        first = self._target_names = self._target_names or own
        if own and first and own != first:
            batch = "the first batch" if rows.schema.target_names else "the first with names"
            raise InputError(f"y is {listing(own)}, and in {batch} it was {listing(first)}.")
        return rows

    def _check_length(self, n_rows: int) -> None:
        if self._groups is not None and len(self._groups.labels) != n_rows:
            raise InputError(f"batches has {n_rows} rows but groups {len(self._groups.labels)}.")
        if self._n_rows not in (None, n_rows):
            raise InputError(
                f"batches gave {self._n_rows} rows on one pass and {n_rows} on the next. "
                "It must give the same rows each time it is iterated."
            )
        self._n_rows = n_rows


def _gathered(parts: Iterator[_Part]) -> Iterator[_Part]:
    """Runs of small parts as one. Timing has no say in where a run ends."""
    gathering, first_place, place, waited = None, "", "", 0.0
    for part in parts:
        small = is_worth_gathering(part.rows)
        if gathering is not None and not (small and _add(gathering, part)):
            yield _Part(place, gathering.rows(), owned=waited > _HANDOVER_SECONDS)
            gathering = None
        if gathering is None:
            if not (small and _add(gathering := Gathering(part.rows), part)):
                gathering = None
                yield part
                continue
            first_place, waited = part.place, 0.0
        place = first_place if part.place == first_place else f"{first_place} to {part.place}"
        waited += part.waited
    if gathering is not None:
        yield _Part(place, gathering.rows())


def _add(gathering: Gathering, part: _Part) -> bool:
    with located(part.place):
        return gathering.add(part.rows)


def _for_overlap(part: _Part) -> _Part | None:
    """The part, to compute on while the next is read, or None where that would not pay.

    A reader may refill its buffer, so this takes a copy, unless the part is owned.
    """
    if part.owned:
        return part
    rows = part.rows
    copy_seconds = 8 * rows.X.n_rows * rows.row_width / _COPY_BYTES_PER_SECOND
    if part.waited < copy_seconds + _HANDOVER_SECONDS or rows.schema.has_levels or rows.is_long:
        return None
    with located(part.place):
        return part._replace(rows=rows.snapshot())
