"""Parse one block of CSV rows: as typed columns or, after a failure, as text."""

from __future__ import annotations

import itertools
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import pyarrow
from pyarrow import compute, csv

from xpreg.backends import Mask
from xpreg.data import integers
from xpreg.data.files.csv import cells
from xpreg.data.files.csv.cells import RowError
from xpreg.data.files.csv.layout import Layout
from xpreg.data.files.csv.options import MISSING, CsvOptions
from xpreg.data.files.scan import Form, Wanted

#: How many unused columns to search for a word such as "Total".
_CAPTION_COLUMNS = 3
#: Cells that the typed parse would refuse or round.
_NEEDS_TEXT = re.compile(r"true|false|[+-]?\d{16,}", re.IGNORECASE)
NUMERIC = (Form.NUMBER, Form.NUMBER_LEVEL)


class Parsed(NamedTuple):
    columns: list[Any]
    captions: list[Any]
    n_rows: int
    #: Which of those rows the columns hold, where it is not all of them.
    kept: Mask | None = None


class Parser:
    def __init__(
        self,
        layout: Layout,
        wanted: Sequence[tuple[Wanted, int]],
        options: CsvOptions,
        decimal: str,
        blanks: bool,
    ) -> None:
        """Each column that is wanted comes with its position."""
        self._layout, self._wanted, self._decimal, self._blanks = layout, wanted, decimal, blanks
        self._missing = [*MISSING, *options.na_values]
        self._no_label = pyarrow.array(["", *options.na_values])
        self._may_have_commas = options.decimal == "," or layout.separator != ","
        self._no_number = pyarrow.array(self._missing)
        self._sentinels = _numbers_among(options.na_values)
        numeric = {position for (_, form), position in wanted if form in NUMERIC}
        unused = (j for j in range(len(layout.names)) if j not in numeric)
        self._captions = list(itertools.islice(unused, _CAPTION_COLUMNS))
        as_text = {position for (_, form), position in wanted if form not in NUMERIC}
        as_text |= {*self._captions, *range(len(layout.names), layout.n_fields)}
        for row in layout.sample[:2]:
            as_text |= {j for j in numeric if j < len(row) and _NEEDS_TEXT.fullmatch(row[j])}
        self._as_floats, self._as_text = sorted(numeric - as_text), sorted(as_text)

    def parse(self, block: bytes | None) -> Parsed:
        if block is None:
            raise RowError(
                0,
                "row ",
                " has a quote that is left open, or text after a closing one. Write a quote "
                'inside a quoted value as "".',
            )
        return self._parse_typed(block) or self._parse_text(block)

    def _parse_typed(self, block: bytes) -> Parsed | None:
        """None where some row needs a closer look."""
        try:
            table = self._read(block, self._layout.n_fields, self._as_floats, self._as_text)
        except pyarrow.ArrowInvalid:
            return None
        fields = dict(zip([*self._as_floats, *self._as_text], table.columns, strict=False))
        if long := [self._as_floats[j] for j in _long_columns(table, len(self._as_floats))]:
            again = self._read(block, self._layout.n_fields, [], long)
            fields |= zip(long, again.columns, strict=True)
        self._refuse_extra_fields(fields)
        columns = self._convert(fields)
        if not self._blanks and _has_no_value(columns, len(table)).any():
            return None
        return Parsed(columns, [fields[j] for j in self._captions], len(table))

    def _parse_text(self, block: bytes) -> Parsed:
        table = self.split(block)
        fields = dict(enumerate(table.columns))
        self._refuse_extra_fields(fields)
        columns, captions = self._convert(fields), [fields[j] for j in self._captions]
        if self._blanks or not (blank := _has_no_value(columns, len(table))).any():
            return Parsed(columns, captions, len(table))
        kept = ~blank
        kept[blank] = _filled_rows(table.filter(blank))
        columns, captions = ([own.filter(kept) for own in part] for part in (columns, captions))
        return Parsed(columns, captions, len(table), kept)

    def split(self, block: bytes) -> Any:
        """Every field as text. A short row gets nulls, and a long one may end in separators."""
        block.decode()  # This raises for another encoding.
        width, n_names = self._layout.n_fields, len(self._layout.names)
        ragged: dict[int, list[Any]] = {}

        def set_aside(row: Any) -> str:
            ragged.setdefault(row.actual_columns, []).append(row)
            return "skip"

        tables = [self._read(block, width, [], range(width), set_aside)]
        numbers = []
        for count, rows in ragged.items():
            text = "".join(f"{row.text}\n" for row in rows).encode()
            table = self._read(text, count, [], range(count))
            own = np.array([row.number - 1 for row in rows])
            if count < n_names and self._layout.exact and (filled := _filled_rows(table)).any():
                raise RowError(own[filled][0], "row ", " has fewer fields than the others.")
            self._refuse_extra_fields(dict(enumerate(table.columns)), own)
            tables.append(table.select(range(min(count, width))))
            numbers.append(own)
        if not ragged:
            return tables[0]
        table, aside = pyarrow.concat_tables(tables, promote_options="default"), np.concat(numbers)
        numbering = np.concat([np.delete(np.arange(len(table)), aside), aside])
        return table.take(np.argsort(numbering))

    def _read(
        self,
        block: bytes,
        n_fields: int,
        as_floats: Sequence[int],
        as_text: Sequence[int],
        on_ragged_row: Any = None,
    ) -> Any:
        kinds = dict.fromkeys(map(str, as_floats), pyarrow.float64())
        kinds |= dict.fromkeys(map(str, as_text), pyarrow.string())
        names = list(map(str, range(n_fields)))
        return csv.read_csv(
            pyarrow.py_buffer(block),
            csv.ReadOptions(use_threads=False, block_size=len(block) + 1, column_names=names),
            csv.ParseOptions(
                delimiter=self._layout.separator,
                newlines_in_values=True,
                # With one column, an empty line is a missing value.
                ignore_empty_lines=self._layout.n_fields > 1,
                invalid_row_handler=on_ragged_row,
            ),
            csv.ConvertOptions(
                column_types=kinds,
                include_columns=list(kinds),
                null_values=self._missing,
                decimal_point=self._decimal,
            ),
        )

    def _refuse_extra_fields(self, fields: dict[int, Any], numbering: Any = None) -> None:
        extra = [_is_filled(own) for j, own in fields.items() if j >= len(self._layout.names)]
        if (overlong := np.any(extra, axis=0)).any():
            row = int(overlong.argmax())
            raise RowError(
                row if numbering is None else numbering[row],
                "row ",
                " has more fields than the header. Look for a decimal comma or a separator inside "
                "a value that has no quotes, or for a column that has no name. If that is R's "
                "row names, write the file with quote=TRUE or row.names=FALSE.",
            )

    def _convert(self, fields: dict[int, Any]) -> list[Any]:
        columns = []
        for (name, form), position in self._wanted:
            column = fields[position]
            if form in NUMERIC:
                column = self._numbers(name, column)
            elif form is not Form.STORED:
                column = cells.labels(column, self._no_label)
            if form is Form.TEXT and self._may_have_commas:
                column = cells.with_points(column)
            columns.append(column)
        return columns

    def _numbers(self, name: str, column: Any) -> Any:
        if not pyarrow.types.is_floating(column.type):
            column = cells.numbers(name, column, self._no_number, self._decimal)
        if self._sentinels:
            floats = column.cast(pyarrow.float64(), safe=False)
            is_sentinel = compute.is_in(floats, pyarrow.array(self._sentinels))
            column = compute.if_else(is_sentinel, None, column)
        return column


def _numbers_among(words: Sequence[str]) -> list[float]:
    """A file may spell the missing value -999 as -999.0."""
    numbers = []
    for word in words:
        with suppress(pyarrow.ArrowInvalid):
            numbers.append(pyarrow.scalar(word.replace(",", ".")).cast(pyarrow.float64()).as_py())
    return [number for number in numbers if not integers.LIMIT <= abs(number) <= cells.LONGEST]


def _long_columns(table: Any, count: int) -> list[int]:
    """Those of the first `count` columns where a float may have rounded an integer."""
    found = np.zeros(count, dtype=bool)
    for batch in table.select(range(count)).to_batches() if count and len(table) else ():
        values = batch.to_tensor(null_to_nan=True, row_major=False).to_numpy()
        peaks = np.fmax(np.fmax.reduce(values), -np.fmin.reduce(values))
        found |= (peaks >= integers.LIMIT) & (peaks <= cells.LONGEST)
    return [int(j) for j in np.flatnonzero(found)]


def _is_filled(text: Any) -> Mask:
    return np.asarray(compute.not_equal(cells.trimmed(text), "").fill_null(False))


def _filled_rows(table: Any) -> Mask:
    return np.asarray(np.any([_is_filled(column) for column in table.columns], axis=0))


def _has_no_value(columns: list[Any], n_rows: int) -> Mask:
    empty = np.ones(n_rows, dtype=bool)
    for column in columns:
        is_text = pyarrow.types.is_string(column.type)
        empty &= ~_is_filled(column) if is_text else np.asarray(column.is_null())
        if not empty.any():
            break
    return empty
