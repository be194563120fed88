"""A scan of anything that has an Arrow schema and yields record batches."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any

import pyarrow
from pyarrow import compute, types

from xpreg.data.categories import is_declared
from xpreg.data.files.header import Header
from xpreg.data.files.scan import Form, Piece, Scan, Wanted
from xpreg.errors import FileError

_PIECE_VALUES = 3 << 20
_LEAST_ROWS = 256
#: A guess, for lists whose type does not say.
_LIST_LENGTH = 512


class TypedScan(Scan):
    def __init__(self, place: str, schema: Any) -> None:
        self._schema, self._pandas = schema, schema.pandas_metadata or {}
        self._types = schema.types
        self.header = Header(place, schema.names, self._pandas.get("index_columns", ()))

    @abstractmethod
    def batches(self, positions: list[int], n_rows: int) -> Iterable[Any]:
        """Record batches with at least the columns at `positions`, of about `n_rows` if it can."""

    def declares_levels(self, position: int) -> bool:
        return is_declared(self._schema.field(position), self._schema)

    def feature_form(self, name: str) -> Form | None:
        field = self._schema.field(self.header.position(name))
        if types.is_null(_value_type(kind := field.type)):
            return None
        if not types.is_dictionary(kind):
            return Form.NUMBER
        if (self._in_pandas(field).get("metadata") or {}).get("num_categories") == 0:
            return None  # pandas gives no levels the type of floats.
        return Form.NUMBER_LEVEL if _is_number(kind.value_type) else Form.TEXT_LEVEL

    def holds_text(self, name: str) -> bool:
        kind = _value_type(self._types[self.header.position(name)])
        dated = types.is_date(kind) or types.is_timestamp(kind) or types.is_duration(kind)
        return not (_is_number(kind) or dated)

    def stored_type(self, name: str) -> Any:
        return self._types[self.header.position(name)]

    def counted_unit(self, name: str) -> str | None:
        field = self._schema.field(self.header.position(name))
        if (unit := str(self._in_pandas(field).get("numpy_type"))).startswith("period"):
            return unit
        return str(field.type) if types.is_duration(field.type) else None

    def _in_pandas(self, field: Any) -> dict[str, Any]:
        """What pandas recorded of a column that it wrote."""
        return next((c for c in self._pandas.get("columns", ()) if c["name"] == field.name), {})

    def read(self, wanted: Sequence[Wanted], *, blanks: bool = False) -> Iterator[Piece]:
        positions = self.header.positions([name for name, _ in wanted])
        for (name, form), position in zip(wanted, positions, strict=True):
            if form in (Form.NUMBER, Form.NUMBER_LEVEL):
                self._require_numbers(name, self._types[position])
        # Without a column, there would be no rows to count.
        distinct = sorted(set(positions)) or [0]
        n_rows = max(_LEAST_ROWS, _PIECE_VALUES // sum(_width(self._types[j]) for j in distinct))
        declared = {
            position
            for position, (_, form) in zip(positions, wanted, strict=True)
            if form in (Form.NUMBER_LEVEL, Form.TEXT_LEVEL) and self.declares_levels(position)
        }
        row, names = 1, self.header.names
        for batch in _regrouped(self.batches(distinct, n_rows), n_rows):
            columns = [
                _converted(batch.column(names[position]), form, position in declared)
                for position, (_, form) in zip(positions, wanted, strict=True)
            ]
            yield Piece(self.header.place, columns, range(row, row + batch.num_rows))
            row += batch.num_rows

    def _require_numbers(self, name: str, kind: Any) -> None:
        values = _value_type(kind)
        values = values.value_type if _is_list(values) else values
        if not (_is_number(values) or types.is_null(values)):
            what, remedy = kind, "Convert it"
            if _is_text(kind):
                what, remedy = "text", "Convert it, to a dictionary type if it holds labels"
            raise FileError(
                f"{self.header.place}: column {name!r} holds {what}, not numbers. {remedy}, or "
                "choose the features without it."
            )


def _regrouped(batches: Iterable[Any], n_rows: int) -> Iterator[Any]:
    """Large batches cut and small ones joined, since a piece has a fixed cost."""
    small: list[Any] = []
    count = 0
    for batch in batches:
        if batch.num_rows < n_rows // 8:
            small.append(batch)
            if (count := count + batch.num_rows) < n_rows // 2:
                continue
            batch = None
        if count:
            yield _joined(small)
        small, count = [], 0
        if batch is not None:
            size = -(-batch.num_rows // -(-batch.num_rows // (2 * n_rows)))
            yield from (batch.slice(start, size) for start in range(0, batch.num_rows, size))
    if count:
        yield _joined(small)


def _joined(batches: list[Any]) -> Any:
    if len(batches) == 1:
        return batches[0]
    table = pyarrow.Table.from_batches(batches)
    # The dictionaries may differ, and their union may not fit the type of the indices.
    columns = [c if types.is_dictionary(c.type) else c.combine_chunks() for c in table.columns]
    return pyarrow.table(columns, table.column_names)


def _converted(column: Any, form: Form, declared: bool) -> Any:
    if form is Form.NUMBER:
        return _numbers(column)
    if form is Form.STORED:
        return _decoded(column)
    if form is Form.TEXT or (form is Form.TEXT_LEVEL and _is_number(_value_type(column.type))):
        return _text(_decoded(column))
    if types.is_null(_value_type(kind := column.type)):
        return pyarrow.nulls(len(column), pyarrow.string())
    if not types.is_dictionary(kind):
        return _decoded(column)
    values = pyarrow.large_string() if _is_text(kind.value_type) else kind.value_type
    chunks = (
        pyarrow.DictionaryArray.from_arrays(
            chunk.indices, chunk.dictionary.cast(values), ordered=declared, safe=False
        )
        for chunk in getattr(column, "chunks", [column])
    )
    return pyarrow.chunked_array(chunks)


def _decoded(column: Any) -> Any:
    """Without a dictionary, and in a type that Arrow can compute on."""
    if isinstance(column, pyarrow.ChunkedArray):
        return pyarrow.chunked_array([_decoded(chunk) for chunk in column.chunks])
    if types.is_dictionary(column.type):
        return _decoded(column.dictionary).take(column.indices)
    return column.cast(pyarrow.large_string()) if types.is_string_view(column.type) else column


def _numbers(column: Any) -> Any:
    """In a type that a frame reads in place, wherever that rounds nothing."""
    if types.is_floating(kind := column.type):
        gaps = column.null_count and not types.is_float16(kind)
        return column.fill_null(pyarrow.scalar(float("nan"), kind)) if gaps else column
    if kind != (values := _value_type(kind)):
        return _numbers(_decoded(column).cast(values))
    if types.is_decimal(kind):
        # Arrow's direct cast to a float is not always to the nearest one.
        text = column.cast(pyarrow.string())
        if kind.scale or kind.precision <= 15:
            return _numbers(text.cast(pyarrow.float64()))
        with suppress(pyarrow.ArrowInvalid):
            return _numbers(text.cast(pyarrow.int64()))
    elif not _is_list(kind) and (column.null_count or not types.is_integer(kind)):
        with suppress(pyarrow.ArrowInvalid):  # It refuses integers past 2⁵³.
            return _numbers(column.cast(pyarrow.float64()))
    return column


def _text(column: Any) -> Any:
    kind = _value_type(column.type)
    column = column.cast(kind)
    if types.is_timestamp(kind):
        column = column.cast(pyarrow.timestamp(kind.unit))  # In UTC
    elif types.is_floating(kind):
        column = column.cast(pyarrow.float32()) if types.is_float16(kind) else column
        column = compute.if_else(compute.is_nan(column), None, column)
    if _is_number(kind) or _is_text(kind) or types.is_temporal(kind):
        return column.cast(pyarrow.large_string())
    labels = (label if label is None else str(label) for label in column.to_pylist())
    return pyarrow.array(labels, pyarrow.large_string())


def _value_type(kind: Any) -> Any:
    kind = kind.value_type if types.is_dictionary(kind) else kind
    return getattr(kind, "storage_type", kind)


def _is_number(kind: Any) -> bool:
    tests = types.is_floating, types.is_integer, types.is_boolean, types.is_decimal
    return any(test(kind) for test in tests)


def _is_text(kind: Any) -> bool:
    return bool(types.is_string(kind) or types.is_large_string(kind) or types.is_string_view(kind))


def _is_list(kind: Any) -> bool:
    return bool(types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind))


def _width(kind: Any) -> int:
    kind = _value_type(kind)
    return max(1, getattr(kind, "list_size", _LIST_LENGTH)) if _is_list(kind) else 1
