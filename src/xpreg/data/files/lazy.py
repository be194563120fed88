"""Lazy tables, through the Arrow stream interface. That has no way to ask for fewer columns."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import pyarrow

from xpreg.data.files.typed import TypedScan
from xpreg.errors import InputError


def is_lazy_table(source: Any) -> bool:
    openers = "__arrow_c_stream__", "collect_batches", "scanner", "to_reader"
    return any(hasattr(type(source), name) for name in openers)


class LazyScan(TypedScan):
    def __init__(self, source: Any) -> None:
        self._source, self._was_read = source, False
        self.one_shot = hasattr(type(source), "__next__")
        #: A stream that was opened for its schema, which the first pass goes on with.
        self._unread = None
        if (empty := _without_rows(source)) is None:
            self._unread = _stream(source)
        schema = (self._unread or _stream(empty)).schema
        super().__init__(f"the {type(source).__name__}", schema)

    def batches(self, positions: list[int], n_rows: int) -> Iterable[Any]:
        if self.one_shot and self._was_read:
            raise InputError(
                f"This {type(self._source).__name__} has been read, and cannot start again. "
                "Give read_batches a fresh one."
            )
        stream, self._unread, self._was_read = self._unread, None, True
        names = [self.header.names[position] for position in positions]
        batches: Iterable[Any] = stream or _stream(
            _narrowed(self._source, positions, names, n_rows)
        )
        return batches


def _stream(source: Any) -> Any:
    source = source.to_reader() if hasattr(type(source), "to_reader") else source
    is_reader = isinstance(source, pyarrow.RecordBatchReader)
    return source if is_reader else pyarrow.RecordBatchReader.from_stream(source)


def _offers(source: Any, *methods: str) -> bool:
    return all(hasattr(type(source), method) for method in methods)


def _without_rows(source: Any) -> Any:
    """Something with its schema, where that takes no run of its query."""
    if _offers(source, "collect_batches"):
        return source.collect_schema().to_frame()
    if _offers(source, "scanner"):
        return source.schema.empty_table()
    return source.limit(0) if _offers(source, "limit", "select") else None


def _narrowed(source: Any, positions: list[int], names: list[str], n_rows: int) -> Any:
    """Positions, where a library would read a name as a pattern or as SQL."""
    if _offers(source, "collect_batches"):  # Polars
        import polars

        frames = source.select(polars.nth(positions)).collect_batches(chunk_size=n_rows)
        schema = _stream(_without_rows(source)).schema
        batches = (batch for frame in frames for batch in _stream(frame))
        return pyarrow.RecordBatchReader.from_batches(
            pyarrow.schema(map(schema.field, positions)), batches
        )
    if _offers(source, "scanner"):  # An Arrow dataset, which would otherwise read far ahead.
        return source.scanner(
            columns=names, batch_size=n_rows, batch_readahead=2, fragment_readahead=1
        )
    if _offers(source, "project", "to_arrow_reader"):  # DuckDB
        return source.project(", ".join(f"#{j + 1}" for j in positions)).to_arrow_reader(n_rows)
    import narwhals as nw

    frame = nw.from_native(source, pass_through=True)
    return frame.select(nw.nth(positions)).to_native() if frame is not source else source
