"""Read some columns of one Parquet or CSV file. DuckDB parses it, and detects the dialect."""

from __future__ import annotations

import glob
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from xpreg.backends import blas
from xpreg.data import integers
from xpreg.data.files import paths
from xpreg.data.schema import listing
from xpreg.data.tables import Index
from xpreg.errors import FileError, MissingDependencyError

MISSING = ["", "NA", "N/A", "n/a", "#N/A", "null", "NULL", "None"]
_BATCH_VALUES = 1 << 21
_HEADER_SEARCH_ROWS = 50
_NUMERIC = ("BOOLEAN", "FLOAT", "DOUBLE", "DECIMAL")
#: How many unused columns to search for a word such as "Total".
_CAPTION_COLUMNS = 3
#: A Parquet file up to this long may have come from a spreadsheet.
_SHEET_ROWS = 1 << 16
_UNREAD_PACKING = (".bz2", ".xz", ".zip", ".lz4", ".br", ".7z")


class Piece(NamedTuple):
    """Some rows of one file. `numbering` counts from 1, below the header."""

    file: Path
    table: Any
    numbering: Index
    #: A few columns that were not asked for as numbers. None where the file is no spreadsheet.
    captions: Sequence[Any] | None = None


def connect() -> Any:
    try:
        import duckdb
        import pyarrow  # noqa: F401
    except ImportError as error:
        raise MissingDependencyError.for_extra("Reading files", "DuckDB", "files") from error
    threads = blas.callers_count()
    settings: dict[str, Any] = {"autoinstall_known_extensions": False, "threads": threads}
    connection = duckdb.connect(config=settings)
    connection.execute("SET enable_progress_bar = false; SET enable_external_file_cache = false")
    # The search for repeated expressions takes time quadratic in the number of columns.
    connection.execute("SET disabled_optimizers = 'common_subexpressions'")
    return connection


@contextmanager
def open_file(connection: Any, file: Path, wanted: Sequence[str]) -> Iterator[File]:
    """`wanted` is names that help to find the header."""
    import duckdb
    import pyarrow

    try:
        with open(file, "rb") as stream:
            kind = _Parquet if stream.read(4) == b"PAR1" else _Csv
        if kind is _Csv and file.suffix.lower() in _UNREAD_PACKING:
            raise FileError(f"{file} cannot be read. Unpack it, or pack it as .gz or .zst.")
        # DuckDB would take the special characters of a file's name for a pattern.
        yield kind(connection, file, glob.escape(str(file.absolute())), wanted)
    except (duckdb.Error, pyarrow.ArrowException, OSError) as error:
        raise _unreadable(file, error) from error


def _unreadable(file: Path, error: Exception) -> FileError:
    if "sniffing" in str(error) or "state machine" in str(error):
        # DuckDB's lenient mode would take these, but it drops rows and fields without a word.
        return FileError(
            f"{file} cannot be read as CSV. Look for mixed line ends, a quote that is left open, "
            "or an encoding other than UTF-8, and save it again."
        )
    lines = str(error).split("Possible")[0].split("The search space")[0].splitlines()
    return FileError(f"{file} cannot be read: {' '.join(filter(None, lines))[:400]}")


class File:
    """An open file. Queries name columns by position, so no name ever becomes SQL."""

    header: list[str]
    #: The columns that hold a saved pandas index.
    index: Sequence[Any] = ()

    def __init__(self, connection: Any, file: Path, pattern: str, needed: Sequence[str]) -> None:
        self.file = file

    @property
    def names(self) -> list[str]:
        """The columns that hold data."""
        return [name for name in self.header if name and name not in self.index]

    def position(self, name: str) -> str:
        if name not in self.header:
            unsplit = any(name in field.split(";") for field in self.header)
            cause = " Decimal commas make the rows split at commas. Write decimal points."
            has = f"It has {listing(self.names)}.{cause * unsplit}"
            raise FileError(f"{self.file} has no column {name!r}. {has}")
        if self.header.count(name) > 1:
            raise FileError(f"{self.file} has more than one column called {name!r}. Rename one.")
        return f"#{self.header.index(name) + 1}"

    def read(self, numbers: Sequence[str], labels: Sequence[str], blanks: bool) -> Iterator[Piece]:
        """`numbers` as numbers, then `labels` as text. `blanks` keeps rows with no value at all."""
        raise NotImplementedError

    def holds_text(self, name: str) -> bool | None:
        """Whether the column is typed as text, or None where the format has no types."""
        return None

    def counted_unit(self, name: str) -> str | None:
        """The type of a column of periods or durations, which are stored as counts of a unit."""
        return None

    def pieces(self, relation: Any, expressions: Sequence[str]) -> Iterator[Piece]:
        import pyarrow

        columns = ", ".join(f"{sql} AS c{number}" for number, sql in enumerate(expressions))
        row = 1
        size = max(2048, _BATCH_VALUES // len(expressions))
        for batch in relation.project(columns).to_arrow_reader(size):
            yield Piece(self.file, pyarrow.table(batch), range(row, row + batch.num_rows))
            row += batch.num_rows


class _Parquet(File):
    def __init__(self, connection: Any, file: Path, pattern: str, needed: Sequence[str]) -> None:
        super().__init__(connection, file, pattern, needed)
        self._relation = connection.read_parquet(pattern, hive_partitioning=False)
        from pyarrow import parquet

        # DuckDB renames columns that differ only in case.
        metadata = parquet.read_metadata(file)
        schema, self._small = metadata.schema.to_arrow_schema(), metadata.num_rows <= _SHEET_ROWS
        self.header, self._types, self._schema = schema.names, self._relation.types, schema
        self.index = (schema.pandas_metadata or {}).get("index_columns", ())

    def read(self, numbers: Sequence[str], labels: Sequence[str], blanks: bool) -> Iterator[Piece]:
        expressions = [self._number(name) for name in numbers]
        expressions += [self._label(name) for name in labels]
        pieces = self.pieces(self._relation, expressions or ["NULL"])
        return (piece._replace(captions=()) for piece in pieces) if self._small else pieces

    def holds_text(self, name: str) -> bool:
        return not (_is_numeric(kind := self._kind(name)) or kind.startswith(("DATE", "TIMESTAMP")))

    def counted_unit(self, name: str) -> str | None:
        for column in (self._schema.pandas_metadata or {}).get("columns", ()):
            if column["name"] == name and column["numpy_type"].startswith("period"):
                return str(column["numpy_type"])
        kind = str(self._schema.field(self.header.index(name)).type) if name in self.header else ""
        return kind if kind.startswith("duration") else None

    def _kind(self, name: str) -> str:
        self.position(name)
        return str(self._types[self.header.index(name)])

    def _label(self, name: str) -> str:
        text = f"CAST({self.position(name)} AS VARCHAR)"
        return text if self.holds_text(name) else f"nullif(nullif({text}, 'nan'), '-nan')"

    def _number(self, name: str) -> str:
        position, kind = self.position(name), self._kind(name)
        if not _is_numeric(kind):
            raise FileError(
                f"{self.file}: column {name!r} holds {'text' if kind == 'VARCHAR' else kind}, "
                "not numbers. Convert it, or choose the features without it."
            )
        if kind.startswith("DECIMAL") and kind.endswith(",0)") and int(kind[8:-3]) > 15:
            return position
        return position if kind in ("FLOAT", "BIGINT", "UBIGINT") else f"CAST({position} AS DOUBLE)"


def _is_numeric(kind: str) -> bool:
    return "[" not in kind and (kind.startswith(_NUMERIC) or kind.endswith(("INT", "INTEGER")))


class _Csv(File):
    """Every field is read as text and cast here, so nothing is rounded, skipped or guessed."""

    def __init__(self, connection: Any, file: Path, pattern: str, needed: Sequence[str]) -> None:
        super().__init__(connection, file, pattern, needed)
        self._relation = connection.read_csv(
            pattern,
            header=False,
            sep="\t" if paths.extension(file) == ".tsv" else None,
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

    def read(self, numbers: Sequence[str], labels: Sequence[str], blanks: bool) -> Iterator[Piece]:
        import pyarrow

        fields = [f"nullif(trim(#{number + 1}), '')" for number in range(len(self.header))]
        named = max(number for number, name in enumerate(self.header) if name) + 1
        texts = [f"trim({self.position(name)})" for name in numbers]
        checks = [
            f"coalesce({', '.join(fields)}) IS NULL",
            f"coalesce({', '.join([*fields[named:], 'NULL'])}) IS NOT NULL",
        ]
        unused = [f for f, name in zip(fields, self.header, strict=True) if name not in numbers]
        expressions = [
            *map(_as_number, texts),
            *(f"nullif(trim({self.position(name)}), '')" for name in labels),
            *checks,
            *map(_if_no_float_holds, texts),
            *unused[:_CAPTION_COLUMNS],
        ]
        kept = len(numbers) + len(labels)
        read = 0
        for file, table, *_ in self.pieces(self._relation, expressions):
            rows = np.arange(len(table)) + (read - self._above + 1)
            read += len(table)
            keep = (rows > 0) & (blanks | ~table.column(kept).to_numpy())
            if not keep.all():
                table, rows = table.filter(keep), rows[keep]
            overlong, *rest = table.columns[kept + 1 :]
            columns, odd = table.columns[:kept], rest[: len(numbers)]
            self._check(overlong, columns, odd, numbers, rows)
            columns[: len(numbers)] = map(_with_long_integers, columns, odd)
            table = pyarrow.table(columns, table.column_names[:kept])
            yield Piece(file, table, rows, rest[len(numbers) :])

    def _check(
        self, overlong: Any, columns: Any, texts: Any, numbers: Sequence[str], rows: Index
    ) -> None:
        if (overlong := overlong.to_numpy()).any():
            raise FileError(
                f"{self.file}: row {rows[overlong.argmax()]} has more fields than the header. "
                "Look for a decimal comma or a separator inside a value."
            )
        for name, column, text in zip(numbers, columns, texts, strict=False):
            if text.null_count == len(text):
                continue
            if (wrong := text.is_valid().to_numpy() & column.is_null().to_numpy()).any():
                row = wrong.argmax()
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


def _words(row: Sequence[str]) -> int:
    return sum(any(map(str.isalpha, field)) for field in row)


def _as_number(text: str) -> str:
    truth = f"CASE lower({text}) WHEN 'true' THEN 1.0 WHEN 'false' THEN 0.0 END"
    return f"coalesce(TRY_CAST({text} AS DOUBLE), {truth})"


def _if_no_float_holds(text: str) -> str:
    """The text, where it is no number or may be an integer that a float would round."""
    missing = ", ".join(f"'{word}'" for word in MISSING)
    large = f"abs({_as_number(text)}) BETWEEN {integers.LIMIT}::DOUBLE AND 2e19"
    return f"CASE WHEN coalesce({large}, {text} NOT IN ({missing})) THEN {text} END"


def _with_long_integers(floats: Any, large: Any) -> Any:
    """The column with every digit, if it is one of integers. `large` is the text of its largest."""
    import pyarrow
    from pyarrow import compute

    if large.null_count == len(large):
        return floats
    small = compute.if_else(
        compute.or_kleene(large.is_valid(), compute.is_nan(floats)), None, floats
    )
    for kind in (pyarrow.int64(), pyarrow.uint64()):
        with suppress(pyarrow.ArrowInvalid):
            return compute.coalesce(large.cast(kind), small.cast(kind))
    return floats
