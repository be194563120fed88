"""What the caller says about a CSV file."""

from __future__ import annotations

import os
from collections.abc import Iterable
from dataclasses import dataclass
from numbers import Real
from pathlib import Path
from typing import Any

from xpreg.errors import InputError, InputTypeError

MISSING = ("", "NA", "N/A", "n/a", "#N/A", "null", "NULL", "None")
_COMPRESSIONS = {".gz": "gzip", ".gzip": "gzip", ".zst": "zstd"}


@dataclass(frozen=True)
class CsvOptions:
    decimal: str | None = None
    #: Those beyond `MISSING`.
    na_values: tuple[str, ...] = ()
    encoding: str = "utf-8"

    @classmethod
    def of(cls, decimal: str | None, na_values: Any, encoding: str) -> CsvOptions:
        if decimal not in (None, ".", ","):
            raise InputError(f"decimal must be '.' or ','; got {decimal!r}.")
        try:
            "a".encode(encoding)
        except (LookupError, TypeError, UnicodeError):
            raise InputError(f"encoding must name a text encoding; got {encoding!r}.") from None
        single = isinstance(na_values, str | dict) or not isinstance(na_values, Iterable)
        words = [] if na_values is None else [na_values] if single else list(na_values)
        if not all(isinstance(word, str | Real) for word in words):
            raise InputTypeError(f"na_values must be words or numbers; got {na_values!r}.")
        return cls(decimal, tuple(str(word).strip() for word in words), encoding)

    def refuse_for(self, source: str) -> None:
        """For a source that has no CSV file, where they would have no effect."""
        given = [
            name for name, default in vars(CsvOptions()).items() if vars(self)[name] != default
        ]
        if given:
            raise InputError(f"{given[0]}= is for CSV files, and has no effect on {source}.")

    def open(self, file: Path) -> Any:
        """Its bytes, unpacked and in UTF-8."""
        import pyarrow

        stream = pyarrow.input_stream(os.fspath(file), compression=compression(file))
        return pyarrow.transcoding_input_stream(stream, self.encoding, "utf-8")


def compression(file: Path) -> str | None:
    return _COMPRESSIONS.get(file.suffix.lower())
