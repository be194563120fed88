"""Write a table a piece at a time, in the format that the file's name asks for."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import pyarrow
from pyarrow import compute, ipc, parquet, types

from xpreg.data.files import paths
from xpreg.data.files.csv.options import compression
from xpreg.data.files.replacing import replacing
from xpreg.errors import FileError

_UNWRITTEN = re.compile(r"\.(xlsx?|ods|jsonl?|np[yz]|h5|hdf5?|pkl|orc|zip|bz2|xz|lz4|br|7z|snappy)")
#: A cell that a spreadsheet would run. A sign before a plain word or number starts nothing.
_FORMULA = r"^\s*([=@]|[+-].*[^\w\s.,:/+-])"


def check_format(path: Path) -> None:
    packed_columns = compression(path) and paths.extension(path) in paths.PARQUET | paths.ARROW
    if _UNWRITTEN.fullmatch(path.suffix.lower()) or packed_columns:
        raise FileError(f"{path} cannot be written. Name a .csv, .tsv, .parquet or .arrow file.")


def is_text(path: Path) -> bool:
    return paths.extension(path) not in paths.PARQUET | paths.ARROW


def write(path: Path, tables: Iterator[Any]) -> None:
    """Atomically. There is at least one table, and all have its schema."""
    with replacing(path) as file:
        if is_text(path):
            separator = "\t" if paths.extension(path) == ".tsv" else ","
            packing = compression(path)
            for text in as_csv(tables, separator):
                # Compressed streams may follow one another in a file.
                file.write(pyarrow.compress(text, packing) if packing else text)
            return
        first, extension = next(tables), paths.extension(path)
        kind = ipc.new_stream if extension == ".arrows" else ipc.new_file
        kind = parquet.ParquetWriter if extension in paths.PARQUET else kind
        with kind(file, first.schema) as writer:
            writer.write_table(first)
            for table in tables:
                writer.write_table(table)


def as_csv(tables: Iterable[Any], separator: str = ",") -> Iterator[bytes]:
    """In UTF-8, with quotes only where they are needed. PyArrow's writer quotes all text."""
    for number, table in enumerate(tables):
        if number == 0:
            yield _lines([pyarrow.array([name]) for name in table.column_names], separator)
        if len(table):
            yield _lines(table.columns, separator)


def _lines(columns: list[Any], separator: str) -> bytes:
    rows = compute.binary_join_element_wise(*(_cells(c, separator) for c in columns), separator)
    rows = rows.combine_chunks() if isinstance(rows, pyarrow.ChunkedArray) else rows
    text = compute.binary_join(pyarrow.ListArray.from_arrays([0, len(rows)], rows), "\n")[0]
    return bytes(text.as_buffer()) + b"\n"


def _cells(column: Any, separator: str) -> Any:
    kind = column.type
    is_time = types.is_temporal(kind) and not types.is_duration(kind)
    if types.is_floating(kind) or types.is_integer(kind) or is_time:
        return column.cast(pyarrow.string()).fill_null("")
    if types.is_string(kind) or types.is_large_string(kind) or types.is_decimal(kind):
        text = column.cast(pyarrow.string()).fill_null("")
    else:
        text = pyarrow.array(["" if v is None else str(v) for v in column.to_pylist()], "string")
    join = compute.binary_join_element_wise
    is_formula = compute.match_substring_regex(text, f"(?s){_FORMULA}")
    text = compute.if_else(is_formula, join("'", text, ""), text)
    quoted = join('"', compute.replace_substring(text, '"', '""'), '"', "")
    return compute.if_else(
        compute.match_substring_regex(text, f'[{separator};"\r\n]'), quoted, text
    )
