"""Copy small batches into one part, since each part costs a factor and a merge."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from xpreg.backends import HOST, MEBIBYTE, Floats, to_host
from xpreg.data.rows import Rows
from xpreg.data.tables import Dense, as_columns

#: A merge costs as much as the Gram pass over a few rows for each feature.
_ROWS_PER_FEATURE = 16
#: The bounds on the copy's size.
_LEAST_BYTES, _MOST_BYTES = MEBIBYTE, 64 * MEBIBYTE
#: A batch with more than this share of those rows is not worth copying.
_SMALL_SHARE = 0.25


def _capacity(rows: Rows) -> int:
    row_bytes = 8 * rows.schema.n_augmented
    wanted = _ROWS_PER_FEATURE * rows.schema.n_features * row_bytes
    return min(max(wanted, _LEAST_BYTES), _MOST_BYTES) // row_bytes


def is_worth_gathering(rows: Rows) -> bool:
    """Whether the rows are few, on the host, and all there is to them is their float64 values."""
    tables = [table for table in (rows.X, rows.y, rows.weights) if table is not None]
    if not 0 < len(rows) <= _SMALL_SHARE * _capacity(rows) or rows.groups is not None:
        return False
    on_host = all(table.home is HOST for table in tables)
    return on_host and not rows.schema.has_levels and not rows.is_long


class Gathering:
    """Batches of one schema, all with weights or all without."""

    def __init__(self, first: Rows) -> None:
        schema, self._capacity = first.schema, _capacity(first)
        widths = [schema.n_features, schema.n_targets, *[1] * (first.weights is not None)]
        self._arrays: list[Floats] = [np.empty((self._capacity, width)) for width in widths]
        self._first, self._n_rows, self._n_dropped = first, 0, 0

    def has_room_for(self, rows: Rows) -> bool:
        first = self._first
        alike = rows.schema == first.schema and (rows.weights is None) == (first.weights is None)
        return alike and self._n_rows + len(rows) <= self._capacity

    def add(self, rows: Rows) -> None:
        """Values are checked now, while a message can still name their batch and row."""
        span = slice(self._n_rows, self._n_rows + len(rows))
        copies = [array[span] for array in self._arrays]
        with HOST.scope():
            for copy, table in zip(copies, (rows.X, rows.y, rows.weights), strict=False):
                assert table is not None
                copy[...] = to_host(as_columns(table.read(rows.index)))
            finite = all(np.isfinite(copy).all() for copy in copies)
        if not finite or (rows.weights is not None and copies[2].min() < 0):
            rows.check_values()
        self._n_rows, self._n_dropped = span.stop, self._n_dropped + rows.n_dropped

    def rows(self) -> Rows:
        X, y, *weights = (Dense(HOST.from_host(a[: self._n_rows]), HOST) for a in self._arrays)
        everything = range(self._n_rows)
        return replace(
            self._first,
            X=X,
            y=y,
            weights=weights[0] if weights else None,
            index=everything,
            numbering=everything,
            n_dropped=self._n_dropped,
        )
