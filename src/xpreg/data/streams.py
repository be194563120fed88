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
from xpreg.data.groups import as_one_argument, open_groups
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
HELD_VALUES = 1 << 23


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
    absorb: Any

    def arguments(self, labels: dict[str, Any]) -> list[Any]:
        """One for each role. Any of `labels` take the place of the frame's."""
        own = dict(zip(ROLES, vars(self).values(), strict=True))
        return list((own | {role: v for role, v in labels.items() if v is not None}).values())

    def __iter__(self) -> Iterator[tuple[Any, ...]]:
        values = self.arguments({})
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
        labels: dict[str, Any],
        again: str | None = None,
        progress: Progress = SILENT,
    ) -> None:
        if not (isinstance(batches, Iterable) or callable(batches)) or isinstance(batches, str):
            raise InputTypeError(
                f"batches must be an iterable of (X, y) tuples; got {type(batches).__name__}. "
                "For files and tables use xpreg.read_batches."
            )
        self._batches, self._progress = batches, progress
        self.one_shot = isinstance(batches, Iterator) or getattr(batches, "one_shot", False) is True
        self._refuse_rereading(again)
        labels = {
            role: as_one_argument(role, own) for role, own in labels.items() if own is not None
        }
        self._labels = {
            role: open_groups(role, own) for role, own in dask.in_memory(labels).items()
        }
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
        if first.rows.absorb:
            self._refuse_rereading("Absorbing effects")
        self._reading = self._reading.following(first.rows)
        # A spent iterator, unlike a list, lets go of the first batch.
        self._started = itertools.chain(iter([first]), parts)

    def _refuse_rereading(self, reason: str | None) -> None:
        if reason and isinstance(self._batches, Iterator):
            raise InputTypeError(
                f"{reason} reads the data more than once, and this iterator can be read only "
                "once. Pass a list, or a function that returns a fresh iterator."
            )
        if reason and self.one_shot:
            raise InputTypeError(
                f"{reason} reads the data more than once, and this reader can be read only once. "
                "Give read_batches the table, dataset or files that it comes from."
            )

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
                if self._held is None and rows.absorb and n_rows == rows.X.n_rows:
                    self._held = []
                if self._held is not None and owned and n_rows * rows.row_width <= HELD_VALUES:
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
        for role, own in self._labels.items():
            labels[role] = None if own.row_index is None else own.row_index[span]
        return Mismatches.of_labels(labels)

    def _open(self, batch: Any, first_row: int) -> Rows | None:
        if not isinstance(batch, tuple | list) or not 2 <= len(batch) <= len(ROLES):
            raise InputTypeError(
                "A batch must be (X, y), to which weights, groups and absorb may be added in turn; "
                f"got {type(batch).__name__}."
            )
        given = dask.in_memory(dict(itertools.zip_longest(ROLES, batch)))
        X, y = given["X"], given["y"]
        require_target(y, self._reading)
        if length(X) == 0 == length(y):
            return None
        span = slice(first_row, first_row + (length(X) or 0))
        given |= {role: replace(own[span], row_index=None) for role, own in self._labels.items()}
        numbering = batch.numbering if isinstance(batch, Batch) else None
        rows = open_rows(*given.values(), reading=self._reading, numbering=numbering)
        effects = tuple(column.name for column in rows.absorb.columns) if rows.absorb else ()
        if effects != (expected := rows.schema.effects):
            raise InputError(
                f"absorb has the columns {effects}, and in the first batch {expected}."
            )
        if rows.X.columns and not rows.schema.columns:
            raise InputError("X has column names, and the first batch had none to match them to.")
        own = feature_names(rows.y.columns if rows.y else None)
        first = self._target_names = self._target_names or own
        if own and first and own != first:
            batch = "the first batch" if rows.schema.target_names else "the first with names"
            raise InputError(f"y is {listing(own)}, and in {batch} it was {listing(first)}.")
        return rows

    def _check_length(self, n_rows: int) -> None:
        for role, own in self._labels.items():
            if len(own) != n_rows:
                raise InputError(f"batches has {n_rows} rows but {role} {len(own)}.")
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
