"""Keep host data on a device that has room for it, so that a fit uploads it once."""

from __future__ import annotations

from collections.abc import Callable

from xpreg import backends
from xpreg.backends import Array, Backend, to_host
from xpreg.data.sparse import Sparse
from xpreg.data.tables import Dense, Index, Table

#: Of a device's free memory. The rest is left for the passes' blocks.
_MOST_SHARE = 0.7
#: A sample of so few rows is taken from the host, rather than wait for all of them.
_FEW_ROWS = 64


class Uploaded(Dense):
    """A copy whose first rows can be read while the later ones are on their way."""

    def __init__(
        self, original: Table, backend: Backend, array: Array, wait: Callable[[int], None]
    ) -> None:
        super().__init__(array, backend)
        self._original, self._wait, self._n_arrived = original, wait, 0

    def read(self, rows: Index) -> Array:
        leading = isinstance(rows, range) and rows.step == 1
        stop = int(rows[-1]) + 1 if leading and len(rows) else self.n_rows
        if self._n_arrived < stop:
            if len(rows) <= _FEW_ROWS and not leading:
                return backends.move(self._original.read(rows), self.home)
            self._wait(stop)
            self._n_arrived = stop
        return super().read(rows)


def nearest(table: Table, backend: Backend) -> Table:
    """Its copy on the backend's device, where it has or can get one. Otherwise itself."""
    if backend.on_host or backend.traced or not table.home.on_host or table.long_columns:
        return table
    if backend not in table.copies:
        table.copies[backend] = _copy(table, backend) if table.n_rows * table.n_columns else None
    return table.copies[backend] or table


def _copy(table: Table, backend: Backend) -> Table | None:
    if table.is_sparse and backend.has_sparse:
        size = 12 * table.n_rows * table.stored_per_row
        if not isinstance(table, Sparse) or size > _MOST_SHARE * backend.free_memory():
            return None  # Each block is uploaded when it is read.
        return Sparse(table.matrix.on(backend))
    everything = range(table.n_rows)
    row_bytes = table.n_columns * (4 if table.dtype == "float32" else 8)
    # A read of any other table makes a copy, so it goes in blocks, which are then joined.
    whole = type(table) is Dense and table.in_place
    size = table.n_rows if whole else backend.block_bytes // row_bytes + 1
    peak = table.n_rows * row_bytes * (1 if size >= table.n_rows else 2)
    if peak > backend.block_bytes and peak > _MOST_SHARE * backend.free_memory():
        return None
    with table.home.scope(), backend.scope():
        if whole and peak > backend.block_bytes:
            values = table.read(everything)
            if (upload := backend.start_upload(to_host(values))) is not None:
                # A table of its own: this one would form a cycle, and keep the device's memory.
                return Uploaded(Dense(values, table.home), backend, *upload)
        spans = (everything[start : start + size] for start in everything[::size])
        blocks = [backends.move(table.read(span), backend) for span in spans]
        return Dense(blocks[0] if len(blocks) == 1 else backend.xp.concat(blocks), backend)
