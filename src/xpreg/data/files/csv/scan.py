"""A CSV file's blocks, parsed on all cores and given back in order."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from xpreg.backends import MEBIBYTE, blas
from xpreg.data.files.ahead import map_ahead
from xpreg.data.files.csv import cells
from xpreg.data.files.csv.blocks import blocks
from xpreg.data.files.csv.cells import RowError
from xpreg.data.files.csv.layout import find_layout
from xpreg.data.files.csv.options import CsvOptions
from xpreg.data.files.csv.parser import NUMERIC, Parser
from xpreg.data.files.header import Header
from xpreg.data.files.scan import Piece, Scan, Wanted
from xpreg.data.tables import Index
from xpreg.errors import FileError

#: Each column of a block has a fixed cost, so wide files get larger blocks.
_LEAST_BYTES, _BYTES_PER_COLUMN, _MOST_BYTES = 4 * MEBIBYTE, 16 << 10, 32 * MEBIBYTE
#: The text that is being parsed at once.
_BYTES_UNDER_WAY = 96 * MEBIBYTE


class CsvScan(Scan):
    def __init__(self, file: Path, wanted: Sequence[str], options: CsvOptions) -> None:
        self._file, self._options = file, options
        self._layout = layout = find_layout(file, wanted, options)
        self._size = min(max(_LEAST_BYTES, _BYTES_PER_COLUMN * len(layout.names)), _MOST_BYTES)
        self.header = Header(str(file), layout.names)

    def read(self, wanted: Sequence[Wanted], *, blanks: bool = False) -> Iterator[Piece]:
        found = list(zip(wanted, self.header.positions([w.name for w in wanted]), strict=True))
        decimal = self._options.decimal or self._decimal_mark(found)
        parser = Parser(self._layout, found, self._options, decimal, blanks)
        first, threads = 1, min(blas.callers_count(), _BYTES_UNDER_WAY // self._size)
        try:
            for parsed in map_ahead(parser.parse, self._blocks(), threads, threads + 1):
                numbering: Index = range(first, first + parsed.n_rows)
                numbering = (
                    numbering if parsed.kept is None else first + np.flatnonzero(parsed.kept)
                )
                first += parsed.n_rows
                yield Piece(str(self._file), parsed.columns, numbering, parsed.captions)
        except RowError as error:
            message = f"{self._file}: {error.before}{first + error.row}{error.after}"
            raise FileError(message) from None

    def _blocks(self) -> Iterator[bytes | None]:
        with self._options.open(self._file) as stream:
            stream.read(self._layout.offset)
            yield from blocks(stream, self._size, self._layout)

    def _decimal_mark(self, wanted: Sequence[tuple[Wanted, int]]) -> str:
        """That of the first cells to show one. Those that then disagree are errors.

        Where a mark may only group thousands, it is the other one, so that those cells are errors.
        """
        positions = [position for (_, form), position in wanted if form in NUMERIC]
        if self._layout.separator == "," or not positions:
            return "."
        parser = Parser(self._layout, [], self._options, ".", blanks=True)
        has_points = False
        with suppress(RowError):  # The real pass will meet it, and knows its row.
            for block in filter(None, self._blocks()):
                if b"," in block or b"." in block:
                    columns = parser.split(block).columns
                    marks = cells.marks([columns[j] for j in positions])
                    if marks.get(","):
                        return ","
                    # Semicolons are the separator of the countries that group with points.
                    has_points = has_points or "." in marks
                    if marks.get(".") or (has_points and self._layout.separator != ";"):
                        return "."
        return "," if has_points else "."
