"""Whatever `read_batches` takes, as parts of raw columns."""

from __future__ import annotations

import functools
import itertools
import tempfile
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

from xpreg.data import dask, frames, reduce_pairwise
from xpreg.data.combining import T
from xpreg.data.files import labels as file_labels
from xpreg.data.files.batches import as_frame, as_paths, as_table, header_of, lazy_scan, unwrapped
from xpreg.data.files.csv.options import MISSING, CsvOptions
from xpreg.data.files.dataset import Dataset, refusing_totals
from xpreg.data.files.formats import open_file
from xpreg.data.files.header import Header
from xpreg.data.files.scan import Form, Piece, Scan, Wanted
from xpreg.data.streams import HELD_VALUES, Batch
from xpreg.errors import FileError, located
from xpreg.formula import columns as raw
from xpreg.formula.columns import Columns, Stored, Use
from xpreg.formula.text import NEARLY_ALL, first_code, looks_like_number, quoted

_LEVELS = Form.NUMBER_LEVEL, Form.TEXT_LEVEL
#: So many values tell whether a column of CSV is numbers.
_SAMPLE = 4096
_OTHER_NUMBERS = ("true", "false", "inf", "-inf")


class Data(ABC):
    header: Header
    #: Whether all rows are one part.
    in_memory = False

    @abstractmethod
    def select(self, uses: Mapping[str, Use]) -> None:
        """Say which columns the parts are to have."""

    @abstractmethod
    def sample(self) -> Columns:
        """Columns with the types of all parts."""

    @abstractmethod
    def map_parts(self, function: Callable[[Columns], T], combine: Callable[[T, T], T]) -> T: ...


def open_data(source: Any, names: list[str], options: CsvOptions, cleanup: ExitStack) -> Data:
    """`names` help to find a header."""
    if (paths := as_paths(source)) is not None:
        return Files(Dataset.at(paths, options), names)
    options.refuse_for(f"a {type(source).__name__}")
    source = unwrapped(raw.as_table(source))
    if (frame := as_frame(source)) is None:
        return Lazy(lazy_scan("data", source), cleanup)
    return OnDask(frame) if dask.is_collection(frame) else InMemory(frame)


class InMemory(Data):
    in_memory = True

    def __init__(self, frame: Any) -> None:
        self.header, self.frame = header_of(frame), frame

    def select(self, uses: Mapping[str, Use]) -> None:
        self._columns = Columns.of(self.frame, uses)

    def sample(self) -> Columns:
        return self._columns

    def map_parts(self, function: Callable[[Columns], T], combine: Callable[[T, T], T]) -> T:
        return function(self._columns)


class OnDask(Data):
    def __init__(self, frame: Any) -> None:
        self.header, self.frame = header_of(frame), frame

    def select(self, uses: Mapping[str, Use]) -> None:
        self._names, keys = list(uses), list(self.frame.columns)
        self.frame = self.frame[[keys[j] for j in self.header.positions(self._names)]]

    def sample(self) -> Columns:
        return Columns.of(dask.sample(self.frame), self._names)

    def map_parts(self, function: Callable[[Columns], T], combine: Callable[[T, T], T]) -> T:
        apply = dask.opaque(functools.partial(_of_partition, self._names, function))
        tasks = itertools.starmap(apply, enumerate(dask.partitions({"X": self.frame})["X"]))
        result: T = dask.compute(reduce_pairwise(dask.opaque(combine), tasks))
        return result


def _of_partition(names: list[str], function: Callable[[Columns], T], number: int, part: Any) -> T:
    with located(place := f"partition {number}"):
        columns = Columns.of(part, names)
        columns.place = place
        return function(columns)


class Scanned(Data):
    """Pieces of Arrow columns. It iterates as batches that have the raw columns in X's place."""

    place: str

    def __init__(self) -> None:
        self._numbers, self._labels = list[Wanted](), list[Wanted]()
        self._held: list[Columns] | None = None

    @abstractmethod
    def _forms(self, names: list[str]) -> list[Form]:
        """Of columns as they are: numbers, text, levels or, for dates and lists, as stored."""

    @abstractmethod
    def _pieces(self, wanted: list[Wanted]) -> Iterable[Piece]: ...

    def _respelled(self, wanted: Wanted, column: Any) -> Any:
        return column

    def select(self, uses: Mapping[str, Use]) -> None:
        names = [name for name, use in uses.items() if use != Use.NUMBERS]
        forms = dict(zip(names, self._forms(names), strict=True))
        for name, use in uses.items():
            form = forms.get(name, Form.NUMBER)
            is_value = form in (Form.NUMBER, Form.STORED)
            if use & Use.NUMBERS or (use & Use.EITHER and is_value):
                self._numbers.append(Wanted(name, Form.NUMBER if use & Use.NUMBERS else form))
            if use & (Use.LABELS | Use.TEXT) or (use & Use.EITHER and not is_value):
                self._labels.append(Wanted(name, form if form in _LEVELS else self._label_form))

    _label_form = Form.STORED

    def sample(self) -> Columns:
        import pyarrow

        numbers = [pyarrow.nulls(0, pyarrow.float64()) for _ in self._numbers]
        labels = [pyarrow.nulls(0, pyarrow.string()) for _ in self._labels]
        return columns_of(Piece("", numbers + labels, range(0)), self._numbers, self._labels)

    def parts(self, *, holding: bool) -> Generator[Columns]:
        """With `holding`, few rows are parsed only once."""
        if self._held is not None:
            yield from self._held
            return
        held, n_rows, split = list[Columns](), 0, len(self._numbers)
        for piece in self._pieces(wanted := [*self._numbers, *self._labels]):
            if len(piece.numbering):
                labels = map(self._respelled, self._labels, piece.columns[split:])
                piece = piece._replace(columns=[*piece.columns[:split], *labels])
                n_rows += len(columns := columns_of(piece, self._numbers, self._labels))
                holding = holding and n_rows * len(wanted) <= HELD_VALUES
                held = [*held, columns] if holding else []
                yield columns
        if n_rows == 0:
            raise FileError(f"There are no rows in {self.place}.")
        self._held = held or None

    def map_parts(self, function: Callable[[Columns], T], combine: Callable[[T, T], T]) -> T:
        def apply(columns: Columns) -> T:
            with located(columns.place or self.place):
                return function(columns)

        self.allow_rereading()
        with closing(self.parts(holding=True)) as parts:
            return reduce_pairwise(combine, map(apply, parts))

    def allow_rereading(self) -> None:
        """Call it before the first of several passes."""

    def __iter__(self) -> Iterator[Batch]:
        for columns in self.parts(holding=False):
            batch = Batch((columns, None))
            batch.place, batch.numbering = columns.place or self.place, columns.numbering
            yield batch


def columns_of(piece: Piece, numbers: list[Wanted], labels: list[Wanted]) -> Columns:
    def stored(arrays: list[Any], wanted: list[Wanted]) -> dict[str, Stored]:
        frame = frames.wrap("data", as_table(arrays, wanted))
        return {name: Stored(frame, name) for name, _ in wanted}

    split = len(numbers)
    both = stored(piece.columns[:split], numbers), stored(piece.columns[split:], labels)
    return Columns(*both, piece.numbering, piece.place)


def _typed_form(scan: Scan, name: str) -> Form:
    """Of a typed column that has no dictionary."""
    from pyarrow import types

    if types.is_temporal(kind := scan.stored_type(name)) or types.is_nested(kind):
        return Form.STORED
    return Form.TEXT if scan.holds_text(name) else Form.NUMBER


class Lazy(Scanned):
    def __init__(self, scan: Any, cleanup: ExitStack) -> None:
        super().__init__()
        self._scan, self._cleanup = scan, cleanup
        self.header, self.place, self.one_shot = scan.header, scan.header.place, scan.one_shot

    def _forms(self, names: list[str]) -> list[Form]:
        forms = {name: self._scan.feature_form(name) or Form.TEXT_LEVEL for name in names}
        return [
            _typed_form(self._scan, name) if form is Form.NUMBER else form
            for name, form in forms.items()
        ]

    def _pieces(self, wanted: list[Wanted]) -> Iterable[Piece]:
        pieces: Iterable[Piece] = self._scan.read(wanted)
        return pieces

    def allow_rereading(self) -> None:
        """A reader that cannot start again is copied to a temporary file, which has no name."""
        if not self.one_shot:
            return
        import pyarrow

        from xpreg.data.files.columnar import IpcStreamScan

        file = self._cleanup.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        names = [name for name, _ in (*self._numbers, *self._labels)]
        self._scan.copy_to(file, sorted(set(self.header.positions(names))))
        file.seek(0)
        self._scan, self.one_shot = (
            IpcStreamScan(Path(self.place), pyarrow.PythonFile(file, "r")),
            False,
        )


class Files(Scanned):
    _label_form = Form.TEXT

    def __init__(self, dataset: Dataset, names: list[str]) -> None:
        super().__init__()
        self._dataset, self.place, self.header = dataset, dataset.place, dataset.header(names)
        #: Whether the word NA in a column of text is to be refused, since it could be either.
        self.doubts_missing_words = False

    def select(self, uses: Mapping[str, Use]) -> None:
        self._names, self._uses = list(uses), uses
        super().select(uses)
        self._labels = [
            Wanted(own.name, Form.STORED) if self._dataset.holds_integers(own.name) else own
            for own in self._labels
        ]
        self._kinds = {
            name: file_labels.Kind.TEXT
            if uses[name] & Use.TEXT
            else self._dataset.kind_of_labels(name, self._names)
            for name, form in self._labels
            if form is Form.TEXT
        }
        self.doubts_missing_words &= self._dataset.has_text

    def _forms(self, names: list[str]) -> list[Form]:
        if not names:
            return []
        forms = dict(self._dataset.features(names, self._names))
        with open_file(self._dataset.files[0], self._names, self._dataset.options) as scan:
            inner = [name for name in names if name in scan.header and forms[name] is Form.NUMBER]
            untyped = [name for name in inner if scan.stored_type(name) is None]
            forms |= {name: _typed_form(scan, name) for name in inner if name not in untyped}
        forms |= self._csv_forms(untyped)
        return [forms[name] for name in names]

    def _csv_forms(self, names: list[str]) -> dict[str, Form]:
        """By the first rows that have a value. Where those are nearly all numbers, the parser
        names any cell that is not."""
        if not names:
            return {}
        counts = {name: Counter[str]() for name in names}
        with closing(self._dataset.read([Wanted(name, Form.TEXT) for name in names])) as pieces:
            for piece in pieces:
                for own, column in zip(counts.values(), piece.columns, strict=True):
                    _count_first_values(own, column)
                if all(own.total() >= _SAMPLE for own in counts.values()):
                    break
        for name, own in counts.items():
            is_plain = self._uses[name] & (Use.EITHER | Use.NUMBERS) == Use.EITHER
            if is_plain and _are_numbers(own) and (code := first_code(own)):
                raise FileError(
                    f"The column {name!r} has {code!r}, which may be a code or a number. For "
                    f"categories write C({quoted(name)}), and for a slope I(1 * {quoted(name)})."
                )
        return {
            name: Form.NUMBER if _are_numbers(own) else Form.TEXT for name, own in counts.items()
        }

    def _pieces(self, wanted: list[Wanted]) -> Iterable[Piece]:
        return refusing_totals(self._dataset.read(wanted), wanted)

    def _respelled(self, wanted: Wanted, column: Any) -> Any:
        if wanted.form is not Form.TEXT:
            return column
        kind = self._kinds[wanted.name]
        if self.doubts_missing_words and kind is file_labels.Kind.TEXT:
            _refuse_missing_words(wanted.name, column)
        return file_labels.by_value(column, kind)


def _count_first_values(counts: Counter[str], column: Any) -> None:
    column, start = column.drop_null(), 0
    while counts.total() < _SAMPLE and start < len(column):
        texts = column.slice(start, _SAMPLE).to_pylist()
        counts.update(itertools.filterfalse(file_labels.is_missing, texts))
        start += _SAMPLE


def _are_numbers(counts: Counter[str]) -> bool:
    numbers = [text for text in counts if looks_like_number(text) or text.lower() in _OTHER_NUMBERS]
    n_cells = sum(counts[text] for text in numbers)
    return n_cells >= NEARLY_ALL * counts.total() or len(numbers) >= NEARLY_ALL * len(counts)


def _refuse_missing_words(name: str, column: Any) -> None:
    if words := set(column.unique().to_pylist()).intersection(MISSING):
        word = min(words)
        raise FileError(
            f"The column {name!r} has {word!r} among its labels. If that marks a missing value, "
            f"pass na_values={word!r}; if it is a label, pass na_values=''."
        )
