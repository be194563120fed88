"""Lazy tables, through the Arrow stream interface. That has no way to ask for fewer columns."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import IO, Any

import narwhals as nw
import pyarrow

from xpreg.data.files.ahead import map_ahead
from xpreg.data.files.columnar import BUFFER_BYTES
from xpreg.data.files.typed import TypedScan
from xpreg.errors import InputError

_COPIED_ROWS = 1 << 16


def is_lazy_table(source: Any) -> bool:
    if _offers(source, "to_numpy", "value_counts"):  # One column has the stream interface too.
        return False
    openers = "__arrow_c_stream__", "collect_batches", "to_reader"
    return any(_offers(source, name) for name in openers) or _offers(source, "scanner", "schema")


class LazyScan(TypedScan):
    def __init__(self, source: Any) -> None:
        place, source = f"the {type(source).__name__}", _in_arrow_types(source)
        self._source, self._was_read = source, False
        self.one_shot = hasattr(type(source), "__next__")
        #: A stream that was opened for its schema, which the first pass goes on with.
        self._unread = None
        if (schema := _planned_schema(source)) is None:
            self._unread = _stream(source)
            schema = self._unread.schema
        super().__init__(place, schema)

    def batches(self, positions: list[int], n_rows: int) -> Iterable[Any]:
        if self.one_shot and self._was_read:
            raise InputError(
                f"This {type(self._source).__name__} has been read, and cannot start again. "
                "Give read_batches a fresh one."
            )
        stream, self._unread, self._was_read = self._unread, None, True
        names = [self.header.names[position] for position in positions]
        return stream or _scan(self._source, positions, names, n_rows)

    def copy_to(self, file: IO[bytes], positions: list[int]) -> None:
        """Write those columns as an Arrow stream."""
        names = [self.header.names[position] for position in positions]
        schema = self._schema.empty_table().select(names).schema
        with pyarrow.ipc.new_stream(file, schema) as writer:
            for batch in self.batches(positions, _COPIED_ROWS):
                writer.write_batch(batch.select(names))


def _stream(source: Any) -> Any:
    source = source.to_reader() if hasattr(type(source), "to_reader") else source
    is_reader = isinstance(source, pyarrow.RecordBatchReader)
    return source if is_reader else pyarrow.RecordBatchReader.from_stream(source)


def _offers(source: Any, *methods: str) -> bool:
    return all(hasattr(type(source), method) for method in methods)


def _in_arrow_types(source: Any) -> Any:
    if not _offers(source, "collect_batches"):
        return source
    import polars

    return source.cast({polars.Int128: polars.Decimal(38, 0)})


def _planned_schema(source: Any) -> Any:
    """Where that takes no run of its query."""
    if _offers(source, "collect_batches"):
        return _stream(source.collect_schema().to_frame()).schema
    if _offers(source, "scanner"):
        return _with_pandas_categories(source.schema)
    return _stream(source.limit(0)).schema if _offers(source, "limit", "select") else None


def _with_pandas_categories(schema: Any) -> Any:
    """A Parquet dataset gives a categorical column its dictionary only where that holds text."""
    columns = (schema.pandas_metadata or {}).get("columns", ())
    names = {column["name"] for column in columns if column["pandas_type"] == "categorical"}
    for position, field in enumerate(schema):
        if field.name in names and not pyarrow.types.is_dictionary(field.type):
            schema = schema.set(position, field.with_type(pyarrow.dictionary("int32", field.type)))
    return schema


def _scan(source: Any, positions: list[int], names: list[str], n_rows: int) -> Iterable[Any]:
    """Columns go by position where a library would read a name as a pattern or as SQL."""
    parts: Iterable[Any]
    if _offers(source, "collect_batches"):  # Polars
        import polars

        parts = source.select(polars.nth(positions)).collect_batches()
    elif _offers(source, "scanner"):
        parts = _parts_of_dataset(source, names, n_rows)
    elif _offers(source, "project", "to_arrow_reader"):  # DuckDB
        # Without the first projection, positions would count both of a join's keys.
        chosen = source.project("*").project(", ".join(f"#{j + 1}" for j in positions))
        parts = [chosen.to_arrow_reader(n_rows)]
    else:
        frame = nw.from_native(source, pass_through=True)
        parts = [source if frame is source else frame.select(nw.nth(positions)).to_native()]
    return (batch for part in parts for batch in _stream(part))


def _parts_of_dataset(dataset: Any, names: list[str], n_rows: int) -> Iterator[Any]:
    """One scanner with threads would read gigabytes ahead of a fit that is slower than the disk."""
    from pyarrow.dataset import ParquetFileFormat, Scanner

    options = {"columns": names, "batch_size": n_rows}
    if isinstance(getattr(dataset, "format", None), ParquetFileFormat):
        fragments = None
        with suppress(ValueError):  # It has a filter.
            fragments = dataset.get_fragments()
        # Fetching whole columns first pays only from a store, and only for a few row groups.
        if fragments is None or getattr(dataset.filesystem, "type_name", "") == "local":
            options["fragment_scan_options"] = _page_by_page(dataset.format)
        if fragments is not None:
            parts = (part for whole in fragments for part in _row_groups(whole, n_rows))
            scanners = (Scanner.from_fragment(p, schema=dataset.schema, **options) for p in parts)
            yield from map_ahead(Scanner.to_table, scanners, threads=2, ahead=1)
            return
    yield dataset.scanner(use_threads=False, batch_readahead=0, fragment_readahead=1, **options)


def _page_by_page(format: Any) -> Any:
    """None where the caller has chosen how to scan."""
    from pyarrow.dataset import ParquetFragmentScanOptions as Options

    own = format.default_fragment_scan_options
    if own != Options() or getattr(own, "parquet_decryption_config", None):
        return None
    return Options(pre_buffer=False, use_buffered_stream=True, buffer_size=BUFFER_BYTES)


def _row_groups(fragment: Any, n_rows: int) -> Iterator[Any]:
    """A Parquet file in parts of at least about `n_rows`."""
    groups = fragment.row_groups
    count = 1 + n_rows // max([1, *(group.num_rows for group in groups)])
    for start in range(0, len(groups), count):
        yield fragment.subset(row_group_ids=[group.id for group in groups[start : start + count]])
