"""Several files as one table. Their columns are matched by name, and folders may add some."""

from __future__ import annotations

import itertools
import math
from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from xpreg.data import vectors
from xpreg.data.files import labels as file_labels
from xpreg.data.files.csv.options import CsvOptions
from xpreg.data.files.formats import is_text, open_file
from xpreg.data.files.header import Header
from xpreg.data.files.paths import PathLike, find_files, partition_values, varying_partitions
from xpreg.data.files.scan import Form, Piece, Scan, Wanted
from xpreg.data.schema import listing
from xpreg.data.totals import Totals
from xpreg.errors import FileError

_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"
_FREELY_SPELLED = "bool", "timestamp"


@dataclass(frozen=True)
class Dataset:
    files: tuple[Path, ...]
    options: CsvOptions

    @classmethod
    def at(cls, path: PathLike | Sequence[PathLike], options: CsvOptions) -> Dataset:
        files = find_files(path)
        if options != CsvOptions() and not any(map(is_text, files)):
            options.refuse_for("Parquet or Arrow files")
        return cls(tuple(files), options)

    @property
    def place(self) -> str:
        return listing([str(file) for file in self.files])

    @property
    def has_text(self) -> bool:
        """Whether any file is CSV."""
        return any(map(is_text, self.files))

    def header(self, wanted: Sequence[str]) -> Header:
        """The first file's, with the columns that folders add. `wanted` help to find it."""
        with open_file(self.files[0], wanted, self.options) as scan:
            own, folders = scan.header, varying_partitions(self.files)
        names = [*own.names, *(name for name in partition_values(self.files[0]) if name not in own)]
        return Header(own.place, names, set(names).difference(own.data, folders))

    def features(self, chosen: Sequence[str] | None, others: Sequence[str]) -> list[Wanted]:
        """As the first file has them. By default they are all its columns but the `others`."""
        with open_file(self.files[0], [*others, *(chosen or ())], self.options) as scan:
            chosen = chosen or scan.header.default_features(others, varying_partitions(self.files))
            return [Wanted(name, self._form(scan, name)) for name in chosen]

    def _form(self, first: Scan, name: str) -> Form:
        if name not in first.header:
            return self._folder_form(name)
        form, files = first.feature_form(name), iter(self.files[1:])
        while form is None and (file := next(files, None)):
            with open_file(file, [name], self.options) as scan:
                form = scan.feature_form(name)
        return form or Form.TEXT_LEVEL

    def _folder_form(self, name: str) -> Form:
        """Folders are categories if none is a number, so a mistyped one is still an error."""
        texts = {_folder_text(file, name) for file in self.files} - {None}
        numbers = (_folder_number(text or "") for text in texts)
        is_number = any(number is not None and math.isfinite(number) for number in numbers)
        return Form.TEXT_LEVEL if texts and not is_number else Form.NUMBER

    def stored_names(self, features: Sequence[str]) -> list[str]:
        """The name of the first file's column for each, which may be a column of lists."""
        with open_file(self.files[0], features, self.options) as scan:
            return [vectors.stored_name(feature, scan.header) for feature in features]

    def read(self, wanted: Sequence[Wanted], *, blanks: bool = False) -> Generator[Piece]:
        for file in self.files:
            with open_file(file, [name for name, _ in wanted], self.options) as scan:
                outer = {name for name in partition_values(file) if name not in scan.header}
                inner = [own for own in wanted if own.name not in outer]
                _refuse_periods(scan, [name for name, form in inner if form is Form.STORED])
                pieces = scan.read(inner, blanks=blanks)
                if any(name in outer for name, _ in wanted):
                    values = [_constant(file, own) if own.name in outer else None for own in wanted]
                    pieces = map(_with_constants, pieces, itertools.repeat(values))
                yield from pieces

    def holds_integers(self, name: str) -> bool:
        """Whether every file types the column so. Then its labels have only one spelling."""
        import pyarrow

        for file in self.files:
            if is_text(file):
                return False
            with open_file(file, [name], self.options) as scan:
                if not (name in scan.header and pyarrow.types.is_integer(scan.stored_type(name))):
                    return False
        return True

    def kind_of_labels(self, name: str, others: Sequence[str]) -> file_labels.Kind:
        """A CSV file has no types, so this reads its labels."""
        kind, units = file_labels.Kind.VALUES, dict[str | None, Path]()
        spelled_freely = None  # A file whose values have many spellings as text.
        for file in self.files:
            with open_file(file, [name, *others], self.options) as scan:
                units.setdefault(scan.counted_unit(name) if name in scan.header else None, file)
                if name in scan.header and str(scan.stored_type(name)).startswith(_FREELY_SPELLED):
                    spelled_freely = file
                if kind != file_labels.Kind.TEXT:
                    kind = max(kind, _kind_of_labels(file, scan, name))
        if len(units) > 1:
            raise FileError(
                f"The labels in {name!r} are periods or durations, which "
                f"{listing([str(file) for file in units.values()])} store in different ways. "
                "Save them as text or dates in every file."
            )
        if spelled_freely and kind == file_labels.Kind.TEXT:
            raise FileError(
                f"The labels in {name!r} are truth values or times in {spelled_freely}, and text "
                "in another file. Give that column one type."
            )
        return kind


def _refuse_periods(scan: Scan, names: Sequence[str]) -> None:
    """A copy would hold only their counts."""
    for name in names:
        if (scan.counted_unit(name) or "").startswith("period"):
            place = scan.header.place
            raise FileError(f"{place}: column {name!r} holds periods. Save them as text or dates.")


def _kind_of_labels(file: Path, scan: Scan, name: str) -> file_labels.Kind:
    if name not in scan.header:
        return file_labels.kind_of([[_folder_text(file, name)]])
    if (text := scan.holds_text(name)) is not None:
        return file_labels.Kind.TEXT if text else file_labels.Kind.VALUES
    pieces = scan.read([Wanted(name, Form.TEXT)], blanks=True)
    return file_labels.kind_of(piece.columns[0].unique().to_pylist() for piece in pieces)


def refusing_totals(pieces: Iterator[Piece], wanted: Sequence[Wanted]) -> Iterator[Piece]:
    import pyarrow

    numeric = list(
        {name: j for j, (name, form) in enumerate(wanted) if form is Form.NUMBER}.values()
    )
    for place, own in itertools.groupby(pieces, key=lambda piece: piece.place):
        totals = None
        for piece in own:
            if piece.captions is not None:
                columns = map(piece.columns.__getitem__, numeric)
                flat = (column for column in columns if not pyarrow.types.is_nested(column.type))
                if len(values := np.array(list(map(_on_host, flat)), dtype=float)):
                    totals = totals or Totals(len(values))
                    totals.add(values.T, piece.numbering, piece.captions)
            yield piece
        if totals is not None and (row := totals.find()) is not None:
            raise FileError(
                f"{place}: row {row} holds the totals or means of other rows, and would be fitted "
                "as one of them. Delete it or, if it is an observation, move it to the middle."
            )


def _on_host(column: Any) -> Any:
    return column.to_numpy(zero_copy_only=False)


def _with_constants(piece: Piece, constants: Sequence[Any]) -> Piece:
    import pyarrow

    own, size = iter(piece.columns), len(piece.numbering)
    columns = [next(own) if value is None else pyarrow.repeat(value, size) for value in constants]
    return piece._replace(columns=columns)


def _constant(file: Path, wanted: Wanted) -> Any:
    import pyarrow

    text = _folder_text(file, wanted.name)
    if wanted.form not in (Form.NUMBER, Form.NUMBER_LEVEL):
        return pyarrow.scalar(text, pyarrow.string())
    if (number := math.nan if text is None else _folder_number(text)) is None:
        raise FileError(
            f"{file}: its folder gives column {wanted.name!r} the text {text!r}, not a number. "
            "Choose the features without it."
        )
    return number


def _folder_text(file: Path, name: str) -> str | None:
    text = partition_values(file).get(name)
    return None if text == _NULL_PARTITION else text


def _folder_number(text: str) -> float | None:
    if text.removeprefix("-").isdecimal() and abs(int(text)) < 2**63:
        return int(text)
    try:
        return None if "_" in text else float(text)
    except ValueError:
        return None
