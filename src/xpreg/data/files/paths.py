"""Which files a path stands for, and what their folders' names say."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import TypeAlias
from urllib.parse import unquote

from xpreg.errors import FileError

PathLike: TypeAlias = str | os.PathLike[str]

PARQUET = {".parquet", ".parq", ".pq"}
ARROW = {".arrow", ".arrows", ".feather", ".ipc"}
_DATA = PARQUET | ARROW | {".csv", ".tsv"}
#: A folder's file that is packed in any of these is data: to be read, or else refused.
_PACKED = {".gz", ".gzip", ".zst", ".snappy", ".bz2", ".xz", ".zip", ".lz4", ".br", ".7z"}


def find_files(path: PathLike | Sequence[PathLike]) -> list[Path]:
    if not isinstance(path, str | os.PathLike):
        if not path:
            raise FileError("The list of paths is empty.")
        return list(dict.fromkeys(file for item in path for file in find_files(item)))
    if isinstance(path, str) and re.match(r"\w\w+://", path):
        raise FileError("Only local paths are read. For a store, pass a pyarrow.dataset of it.")
    place = Path(os.path.expanduser(path))
    if place.is_file():
        return [place]
    if place.is_dir():
        found = [file for file in place.rglob("*") if _is_data(file.relative_to(place))]
    else:
        matches = map(Path, glob.glob(str(place), recursive=True))
        found = [file for file in matches if file.suffix or not file.name.startswith("_")]
    if not (files := sorted(filter(Path.is_file, found), key=_natural_order)):
        raise FileError(f"{path}: no such file, and no CSV, Parquet or Arrow file is there.")
    return files


def _natural_order(file: Path) -> tuple[list[list[str | int]], Path]:
    """part.2 comes before part.10."""
    runs = (enumerate(re.split("([0-9]+)", part)) for part in file.parts)
    return [[int(run) if j % 2 else run for j, run in own] for own in runs], file


def extension(file: Path) -> str:
    return (file.with_suffix("") if file.suffix.lower() in _PACKED else file).suffix.lower()


def partition_values(file: Path) -> dict[str, str]:
    """The columns that folders such as year=2020 stand for."""
    pairs = (folder.split("=", 1) for folder in file.parent.parts if "=" in folder)
    return {unquote(name): unquote(value) for name, value in pairs}


def varying_partitions(files: Sequence[Path]) -> list[str]:
    values = [partition_values(file) for file in files]
    return [name for name in values[0] if len({each.get(name) for each in values}) > 1]


def _is_data(file: Path) -> bool:
    hidden = any(part.startswith((".", "_")) for part in file.parts)
    return not hidden and extension(file) in _DATA
