"""Open a file as the format that its first bytes show."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from xpreg.data.files.csv.options import CsvOptions
from xpreg.data.files.scan import Scan, require_arrow
from xpreg.errors import FileError

_PARQUET, _IPC_FILE, _IPC_STREAM = b"PAR1", b"ARROW1", b"\xff\xff\xff\xff"
_UNREAD_PACKING = (".bz2", ".xz", ".zip", ".lz4", ".br", ".7z")
#: How other formats begin. These only explain why a file could not be read as CSV.
_OTHER_FORMATS = {
    rb"PK\x03\x04.*(\[Content_Types\]|_rels/|xl/|docProps/)": "an Excel workbook (.xlsx)",
    rb"PK\x03\x04.*opendocument": "an OpenDocument spreadsheet",
    rb"PK\x03\x04.*\.npy": "a NumPy archive (.npz)",
    rb"PK\x03\x04": "a zip archive",
    rb"\xd0\xcf\x11\xe0": "an Excel workbook (.xls)",
    rb"\x89HDF": "an HDF5 file",
    rb"CDF[\x01\x02\x05]": "a NetCDF file",
    rb"\x93NUMPY": "a NumPy array (.npy)",
    rb"\x80[\x02-\x05]": "a Python pickle",
    rb"SQLite format": "an SQLite database",
    rb".{8}DUCK": "a DuckDB database",
    rb"FEA1": "a Feather file of version 1",
    rb"ORC[^\w,; ]": "an ORC file",
    rb"Obj\x01": "an Avro file",
    rb"<stata_dta>|[\x71-\x73][\x01\x02]\x01\x00": "a Stata file",
    rb"\$FL[23]": "an SPSS file",
    rb"\x00{12}\xc2\xea\x81\x60": "a SAS file",
    rb"MATLAB \d": "a MATLAB file",
    rb"%PDF": "a PDF document",
    rb".{257}ustar": "a tar archive",
    rb"(\xef\xbb\xbf)?\s*(\{\s*\"|\[\s*[\[{])": "JSON",
    rb"(\xef\xbb\xbf)?\s*<(?i:\?xml|!doctype|html|table)": "XML or HTML",
}
_PACKINGS = {
    rb"\x1f\x8b": ".gz",
    rb"\x28\xb5\x2f\xfd": ".zst",
    rb"BZh\d1AY": ".bz2",
    rb"\xfd7zXZ": ".xz",
}


def _start(file: Path) -> bytes:
    try:
        with open(file, "rb") as stream:
            return stream.read(1024)
    except OSError as error:
        raise FileError(f"{file} cannot be read: {error.strerror or error}.") from error


def is_text(file: Path) -> bool:
    return not _start(file).startswith((_PARQUET, _IPC_FILE, _IPC_STREAM))


@contextmanager
def open_file(file: Path, wanted: Sequence[str], options: CsvOptions) -> Iterator[Scan]:
    """`wanted` is names that help to find the header."""
    require_arrow()
    import pyarrow

    from xpreg.data.files.columnar import IpcFileScan, IpcStreamScan, ParquetScan
    from xpreg.data.files.csv.scan import CsvScan

    start = _start(file)
    typed: dict[bytes, Callable[..., Scan]]
    typed = {_PARQUET: ParquetScan, _IPC_FILE: IpcFileScan, _IPC_STREAM: IpcStreamScan}
    kind = next((kind for magic, kind in typed.items() if start.startswith(magic)), None)
    try:
        if kind is not None:
            with pyarrow.OSFile(str(file)) as stream:
                yield kind(file, stream)
        elif file.suffix.lower() in _UNREAD_PACKING:
            raise FileError(f"{file} cannot be read. Unpack it, or pack it as .gz or .zst.")
        else:
            yield CsvScan(file, wanted, options)
    except (pyarrow.ArrowException, OSError, UnicodeError, FileError) as error:
        if message := _other_format(file, start) or _cause(file, error, options, kind is None):
            raise FileError(message) from error
        raise


def _other_format(file: Path, start: bytes) -> str | None:
    if file.suffix.lower() in _UNREAD_PACKING:
        return None
    for signature, name in _OTHER_FORMATS.items():
        if re.match(signature, start, re.DOTALL):
            return f"{file} is {name}. Save its table as CSV, Parquet or Arrow IPC."
    for signature, suffix in _PACKINGS.items():
        if re.match(signature, start) and not file.suffix.lower().startswith(suffix):
            return f"{file} is compressed, as a {suffix} file is. Unpack it, or name it so."
    return None


def _cause(file: Path, error: Exception, options: CsvOptions, is_csv: bool) -> str | None:
    if isinstance(error, FileError):
        return None
    if isinstance(error, UnicodeError) and is_csv:
        return (
            f"{file} is not text in {options.encoding.upper()}. Give its encoding, such as "
            "encoding='cp1252' for Western Windows or encoding='utf-16' for Excel's Unicode text."
        )
    return f"{file} cannot be read: {' '.join(str(error).split())[:400]}"
