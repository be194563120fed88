"""Parquet and CSV files as batches. DuckDB does the parsing and detects the dialect."""

from __future__ import annotations

import glob
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from xpreg.backends.host import xp
from xpreg.data.schema import Column, listing
from xpreg.data.streams import Batch
from xpreg.data.tables import Index
from xpreg.errors import FileError, InputError, MissingDependencyError

PathLike: TypeAlias = str | os.PathLike[str]

_PARQUET = (".parquet", ".parq", ".pq")
_TEXT = (".csv", ".tsv")
_COMPRESSED = (".gz", ".zst")
_MISSING = ["", "NA", "N/A", "n/a", "#N/A", "null", "NULL", "None"]
_BATCH_VALUES = 1 << 21
_HEADER_SEARCH_ROWS = 50
_NUMERIC = ("BOOLEAN", "FLOAT", "DOUBLE", "DECIMAL")


def read_batches(
    path: PathLike | Sequence[PathLike],
    *,
    target: str | Sequence[str],
    features: str | Sequence[str] | None = None,
    weight: str | None = None,
    groups: str | None = None,
) -> FileBatches:
    """Batches for `fit_batches` from Parquet or CSV files. They can be iterated again.

    `path` is a file, a folder, a glob or a list of those. Columns are matched by name in every
    file. `features` defaults to every named column of the first file that has no other role.
    """
    files = find_files(path)
    targets = _names(target)
    roles = [*targets, *_names(weight), *_names(groups)]
    chosen = _names(features)
    if features is None:
        with _connect() as connection:
            names = dict.fromkeys(_open(connection, files[0], roles).names)
        chosen = [name for name in names if name not in roles]
    if not chosen or not targets:
        raise FileError(f"{files[0]}: a fit needs at least one feature and one target column.")
    if repeated := {name for name in chosen if name in targets or chosen.count(name) > 1}:
        raise InputError(f"{listing(sorted(repeated))} is named twice in features and target.")
    single = target if isinstance(target, str) else tuple(target)
    return FileBatches(tuple(files), tuple(chosen), single, weight, groups)


@dataclass(frozen=True)
class FileBatches:
    """Yields (X, y), then weights and groups where named. X is a PyArrow table."""

    files: tuple[Path, ...]
    features: tuple[str, ...]
    target: str | tuple[str, ...]
    weight: str | None = None
    groups: str | None = None

    def __iter__(self) -> Iterator[Batch]:
        numbers = [*self.features, *_names(self.target), *_names(self.weight)]
        empty = True
        for piece in read_columns(self.files, numbers, _names(self.groups)):
            empty = empty and len(piece.table) == 0
            table, target = piece.table, self.target
            y = table.select([target] if isinstance(target, str) else list(target))
            parts = [
                table.select(list(self.features)),
                _series(y) if isinstance(target, str) else y,
            ]
            if self.weight or self.groups:
                parts.append(_series(table.select([self.weight])) if self.weight else None)
            if self.groups:
                parts.append(table.column(table.num_columns - 1))
            batch = Batch(parts)
            batch.place, batch.numbering = str(piece.file), piece.numbering
            yield batch
        if empty:
            raise FileError(f"There are no rows in {listing([str(file) for file in self.files])}.")


class Piece(NamedTuple):
    """Some rows of one file. `numbering` counts from 1, below the header."""

    file: Path
    table: Any
    numbering: Index


def read_columns(
    files: Sequence[Path], numbers: Sequence[str], labels: Sequence[str] = ()
) -> Iterator[Piece]:
    """Tables with the columns `numbers`, which must be numeric, followed by `labels` as text."""
    numbers = list(dict.fromkeys(numbers))
    with _connect() as connection:
        import duckdb

        for file in files:
            try:
                yield from _open(connection, file, [*numbers, *labels]).read(numbers, labels)
            except (duckdb.Error, OSError) as error:
                raise _unreadable(file, error) from error


def read_features(files: Sequence[Path], columns: Sequence[Column]) -> Iterator[Piece]:
    """Tables of a fit's columns. Those whose levels are text are read as text."""
    labels = [c.name for c in columns if any(isinstance(level, str) for level in c.levels or ())]
    numbers = [column.name for column in columns if column.name not in labels]
    for piece in read_columns(files, numbers, labels):
        yield piece._replace(table=piece.table.rename_columns([*numbers, *labels]))


def find_files(path: PathLike | Sequence[PathLike]) -> list[Path]:
    if not isinstance(path, str | os.PathLike):
        if not path:
            raise FileError("The list of paths is empty.")
        return list(dict.fromkeys(file for item in path for file in find_files(item)))
    place = Path(path).expanduser()
    if place.is_file():
        return [place]
    if place.is_dir():
        found = [file for file in place.rglob("*") if _is_data(file.relative_to(place))]
    else:
        found = [Path(match) for match in glob.glob(str(place), recursive=True)]
    if not (files := sorted(file for file in found if file.is_file())):
        raise FileError(f"{path}: no such file, and no Parquet or CSV file is there.")
    return files


def _is_data(file: Path) -> bool:
    hidden = any(part.startswith((".", "_")) for part in file.parts)
    return not hidden and _extension(file) in _PARQUET + _TEXT


def _extension(file: Path) -> str:
    return (file.with_suffix("") if file.suffix.lower() in _COMPRESSED else file).suffix.lower()


def _names(value: str | Sequence[str] | None) -> list[str]:
    return [] if value is None else [value] if isinstance(value, str) else list(value)


def _series(table: Any) -> Any:
    """The table's one column, under its name."""
    import narwhals as nw

    return nw.from_native(table).get_column(table.column_names[0])


def _connect() -> Any:
    try:
        import duckdb
        import pyarrow  # noqa: F401
    except ImportError as error:
        raise MissingDependencyError.for_extra("Reading files", "DuckDB", "files") from error
    # Its threads would only buffer more rows: one consumer takes them in order.
    settings: dict[str, Any] = {"autoinstall_known_extensions": False, "threads": 2}
    connection = duckdb.connect(config=settings)
    connection.execute("SET enable_progress_bar = false; SET enable_external_file_cache = false")
    return connection


def _unreadable(file: Path, error: Exception) -> FileError:
    if "sniffing" in str(error) or "state machine" in str(error):
        # DuckDB's lenient mode would take these, but it drops rows and fields without a word.
        return FileError(
            f"{file} cannot be read as CSV. Look for mixed line ends, a quote that is left open, "
            "or an encoding other than UTF-8, and save it again."
        )
    lines = str(error).split("Possible")[0].split("The search space")[0].splitlines()
    return FileError(f"{file} cannot be read: {' '.join(filter(None, lines))[:400]}")


def _open(connection: Any, file: Path, needed: Sequence[str]) -> _File:
    import duckdb

    kind = _Parquet if _extension(file) in _PARQUET else _Csv
    try:
        # DuckDB would take the special characters of a file's name for a pattern.
        opened = kind(connection, file, glob.escape(str(file.absolute())), needed)
    except duckdb.Error as error:
        raise _unreadable(file, error) from error
    for name in needed:
        if name not in opened.header:
            unsplit = any(name in field.split(";") for field in opened.header)
            cause = " Decimal commas make the rows split at commas. Write decimal points."
            raise FileError(
                f"{file} has no column {name!r}. It has {listing(opened.names)}.{cause * unsplit}"
            )
        if opened.header.count(name) > 1:
            raise FileError(f"{file} has more than one column called {name!r}. Rename one.")
    return opened


class _File:
    """An open file. Queries name columns by position, so no name ever becomes SQL."""

    header: list[str]

    def __init__(self, connection: Any, file: Path, pattern: str, needed: Sequence[str]) -> None:
        self.file = file

    @property
    def names(self) -> list[str]:
        """The columns that hold data: not those without a name, nor pandas' saved index."""
        return [name for name in self.header if name and not name.startswith("__index_level_")]

    def position(self, name: str) -> str:
        return f"#{self.header.index(name) + 1}"

    def read(self, numbers: Sequence[str], labels: Sequence[str]) -> Iterator[Piece]:
        raise NotImplementedError

    def pieces(self, relation: Any, expressions: Sequence[str]) -> Iterator[Piece]:
        import pyarrow

        columns = ", ".join(f"{sql} AS c{number}" for number, sql in enumerate(expressions))
        row = 1
        size = max(2048, _BATCH_VALUES // len(expressions))
        for batch in relation.project(columns).to_arrow_reader(size):
            yield Piece(self.file, pyarrow.table(batch), range(row, row + batch.num_rows))
            row += batch.num_rows


class _Parquet(_File):
    def __init__(self, connection: Any, file: Path, pattern: str, needed: Sequence[str]) -> None:
        super().__init__(connection, file, pattern, needed)
        self._relation = connection.read_parquet(pattern, hive_partitioning=False)
        self.header = list(self._relation.columns)

    def read(self, numbers: Sequence[str], labels: Sequence[str]) -> Iterator[Piece]:
        expressions = [self._number(name) for name in numbers]
        expressions += [f"CAST({self.position(name)} AS VARCHAR)" for name in labels]
        for piece in self.pieces(self._relation, expressions):
            yield piece._replace(table=piece.table.rename_columns([*numbers, *_tags(labels)]))

    def _number(self, name: str) -> str:
        kind = str(self._relation.types[self.header.index(name)])
        if "[" in kind or not (kind.startswith(_NUMERIC) or kind.endswith(("INT", "INTEGER"))):
            raise FileError(
                f"{self.file}: column {name!r} holds {'text' if kind == 'VARCHAR' else kind}, "
                "not numbers. Convert it, or choose the features without it."
            )
        return self.position(name) if kind == "FLOAT" else f"CAST({self.position(name)} AS DOUBLE)"


class _Csv(_File):
    """Every field is read as text and cast here, so nothing is rounded, skipped or guessed."""

    def __init__(self, connection: Any, file: Path, pattern: str, needed: Sequence[str]) -> None:
        super().__init__(connection, file, pattern, needed)
        self._relation = connection.read_csv(
            pattern,
            header=False,
            all_varchar=True,
            comment="",
            quotechar='"',  # Its sample may hold none of these, and later rows do.
            escapechar='"',
            null_padding=True,
            parallel=False,
            hive_partitioning=False,
        )
        top = self._relation.limit(_HEADER_SEARCH_ROWS).fetchall()
        rows = [[(field or "").strip() for field in row] for row in top]
        if not any(map(any, rows)):
            raise FileError(f"{file} is empty.")
        # Titles may stand above the header, which is the row with most of the names wanted.
        self.header = max(rows, key=lambda row: (len(set(needed) & set(row)), _words(row)))
        self._above = rows.index(self.header) + 1

    def read(self, numbers: Sequence[str], labels: Sequence[str]) -> Iterator[Piece]:
        fields = [f"nullif(trim(#{number + 1}), '')" for number in range(len(self.header))]
        named = max(number for number, name in enumerate(self.header) if name) + 1
        texts = [f"trim({self.position(name)})" for name in numbers]
        checks = [
            f"coalesce({', '.join(fields)}) IS NULL",
            f"coalesce({', '.join([*fields[named:], 'NULL'])}) IS NOT NULL",
        ]
        expressions = [
            *map(_as_number, texts),
            *(f"nullif(trim({self.position(name)}), '')" for name in labels),
            *checks,
            *map(_if_not_a_number, texts),
        ]
        kept = len(numbers) + len(labels)
        for file, table, numbering in self.pieces(self._relation, expressions):
            rows = xp.arange(numbering.start, numbering.stop) - self._above
            keep = (rows > 0) & ~table.column(kept).to_numpy()
            if not keep.all():
                table, rows = table.filter(keep), rows[keep]
            self._check(table.columns[kept + 1], table.columns[kept + 2 :], numbers, rows)
            table = table.select(range(kept)).rename_columns([*numbers, *_tags(labels)])
            yield Piece(file, table, rows)

    def _check(self, overlong: Any, texts: Any, numbers: Sequence[str], rows: Index) -> None:
        if (overlong := overlong.to_numpy()).any():
            raise FileError(
                f"{self.file}: row {rows[overlong.argmax()]} has more fields than the header. "
                "Look for a decimal comma or a separator inside a value."
            )
        for name, text in zip(numbers, texts, strict=True):
            if text.null_count < len(text):
                row = text.is_valid().to_numpy().argmax()
                value = text[row].as_py()
                commas = "," in value and value.strip("+-0123456789,. ") == ""
                remedy = (
                    "Write a decimal point, with no decimal comma or thousands separator."
                    if commas
                    else "Correct the text, or choose the features without this column."
                )
                raise FileError(
                    f"{self.file}: column {name!r} has {value!r} at row {rows[row]}, "
                    f"which is not a number. {remedy}"
                )


def _tags(labels: Sequence[str]) -> list[str]:
    """A column may serve both as a number and as a label, so labels get names of their own."""
    return [f"{name} (label)" for name in labels]


def _words(row: Sequence[str]) -> int:
    return sum(any(map(str.isalpha, field)) for field in row)


def _as_number(text: str) -> str:
    truth = f"CASE lower({text}) WHEN 'true' THEN 1.0 WHEN 'false' THEN 0.0 END"
    return f"coalesce(TRY_CAST({text} AS DOUBLE), {truth})"


def _if_not_a_number(text: str) -> str:
    missing = ", ".join(f"'{word}'" for word in _MISSING)
    return f"CASE WHEN {_as_number(text)} IS NULL AND {text} NOT IN ({missing}) THEN {text} END"
