"""Parquet and Arrow IPC files."""

from __future__ import annotations

import base64
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import pyarrow
from pyarrow import ipc, parquet

from xpreg.backends import MEBIBYTE, blas
from xpreg.data.files.scan import Piece, Wanted
from xpreg.data.files.typed import TypedScan

#: A Parquet file up to this long may have come from a spreadsheet.
_SHEET_ROWS = 1 << 16
#: With a buffer, a column is read a page at a time, and not a row group at a time.
BUFFER_BYTES = 1 << 16
#: An IPC file whose record batches are larger is mapped into memory.
_LARGE_BATCH = 256 * MEBIBYTE


class ParquetScan(TypedScan):
    def __init__(self, file: Path, stream: Any) -> None:
        self._file = parquet.ParquetFile(stream, buffer_size=BUFFER_BYTES, pre_buffer=False)
        super().__init__(str(file), self._written_schema())

    def _written_schema(self) -> Any:
        """PyArrow restores a dictionary type only where its values are text."""
        schema = self._file.schema_arrow
        if stored := (self._file.metadata.metadata or {}).get(b"ARROW:schema"):
            written = ipc.read_schema(pyarrow.py_buffer(base64.b64decode(stored)))
            if written.names == schema.names:
                for position, kind in enumerate(written.types):
                    if pyarrow.types.is_dictionary(kind):
                        schema = schema.set(position, written.field(position))
        return schema

    def declares_levels(self, position: int) -> bool:
        """Without a stored dictionary, the reader makes one in order of appearance."""
        if not super().declares_levels(position) or not self._file.num_row_groups:
            return False
        group, name = self._file.metadata.row_group(0), self.header.names[position]
        chunks = map(group.column, range(group.num_columns))
        own = (chunk for chunk in chunks if chunk.path_in_schema == name)
        return any("DICTIONARY" in encoding for chunk in own for encoding in chunk.encodings)

    def batches(self, positions: list[int], n_rows: int) -> Iterable[Any]:
        names = [self.header.names[position] for position in positions]
        batches: Iterable[Any] = self._file.iter_batches(
            n_rows, columns=names, use_threads=blas.callers_count() > 1
        )
        return batches

    def read(self, wanted: Sequence[Wanted], *, blanks: bool = False) -> Iterator[Piece]:
        captions = () if self._file.metadata.num_rows <= _SHEET_ROWS else None
        return (piece._replace(captions=captions) for piece in super().read(wanted))


class IpcFileScan(TypedScan):
    def __init__(self, file: Path, stream: Any) -> None:
        reader = ipc.open_file(stream)
        large = stream.size() > _LARGE_BATCH * reader.num_record_batches
        self._stream = pyarrow.memory_map(str(file)) if large else stream
        super().__init__(str(file), reader.schema)

    def batches(self, positions: list[int], n_rows: int) -> Iterable[Any]:
        reader = ipc.open_file(self._stream, options=ipc.IpcReadOptions(included_fields=positions))
        return map(reader.get_batch, range(reader.num_record_batches))


class IpcStreamScan(TypedScan):
    def __init__(self, file: Path, stream: Any) -> None:
        self._stream = stream
        super().__init__(str(file), ipc.open_stream(stream).schema)

    def batches(self, positions: list[int], n_rows: int) -> Iterable[Any]:
        self._stream.seek(0)
        options = ipc.IpcReadOptions(included_fields=positions)
        batches: Iterable[Any] = ipc.open_stream(self._stream, options=options)
        return batches
