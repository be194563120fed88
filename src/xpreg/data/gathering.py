"""Copy small batches into one part, since each part costs a factor and a merge."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from xpreg.backends import HOST, MEBIBYTE, Floats, to_host
from xpreg.backends.sparse import SparseMatrix
from xpreg.data.rows import Rows
from xpreg.data.sparse import Sparse
from xpreg.data.tables import Dense, as_columns

#: A merge costs as much as the Gram pass over a few rows for each feature.
_ROWS_PER_FEATURE = 16
#: The bounds on the copy's size.
_LEAST_BYTES, _MOST_BYTES = MEBIBYTE, 64 * MEBIBYTE
#: A batch with more than this share of those rows is not worth copying.
_SMALL_SHARE = 0.25
#: Batches whose weights differ by more stay apart: a merge keeps more of the light rows' digits.
_WEIGHT_SPAN = 1e4


def _capacity(rows: Rows) -> int:
    row_bytes = 8 * rows.row_width
    wanted = _ROWS_PER_FEATURE * rows.schema.n_features * 8 * rows.schema.n_augmented
    return min(max(wanted, _LEAST_BYTES), _MOST_BYTES) // row_bytes


def is_worth_gathering(rows: Rows) -> bool:
    """Whether the rows are few, on the host, and all there is to them is their float64 values."""
    tables = [table for table in (rows.X, rows.y, rows.weights) if table is not None]
    if not 0 < len(rows) <= _SMALL_SHARE * _capacity(rows) or rows.groups or rows.absorb:
        return False
    on_host = all(table.home is HOST for table in tables)
    plain = isinstance(rows.X, Sparse) or not rows.is_sparse
    return on_host and plain and not rows.schema.has_levels and not rows.is_long


class Gathering:
    """Batches of one schema, all with weights or all without."""

    def __init__(self, first: Rows) -> None:
        schema, self._capacity = first.schema, _capacity(first)
        #: X's parts where they are sparse. Otherwise X is the first of the arrays.
        self._sparse: list[SparseMatrix] = []
        n_dense = 0 if first.is_sparse else schema.n_features
        widths = [n_dense, schema.n_targets, *[1] * (first.weights is not None)]
        self._arrays: list[Floats] = [np.empty((self._capacity, width)) for width in widths]
        self._first, self._n_rows, self._n_dropped = first, 0, 0
        #: Of the first batch that has weight.
        self._peak_weight = 0.0

    def add(self, rows: Rows) -> bool:
        """False where the rows do not belong here, or have a value that a message must place."""
        first, span = self._first, slice(self._n_rows, self._n_rows + len(rows))
        alike = rows.schema == first.schema and (rows.weights is None) == (first.weights is None)
        if not alike or rows.is_sparse != first.is_sparse or span.stop > self._capacity:
            return False
        copies = [array[span] for array in self._arrays]
        with HOST.scope():
            for copy, table in zip(copies, (rows.X, rows.y, rows.weights), strict=False):
                if table is not None and copy.size:
                    copy[...] = to_host(as_columns(table.read(rows.index)))
        sparse = []
        if rows.is_sparse and isinstance(rows.X, Sparse):
            sparse = [SparseMatrix.stacked([rows.X.rows(rows.index)])]
        values = [*copies, *(to_host(matrix.values) for matrix in sparse)]
        if not all(np.isfinite(part).all() for part in values):
            return False
        if rows.weights is not None and not self._takes_weights(copies[2]):
            return False
        self._sparse += sparse
        self._n_rows, self._n_dropped = span.stop, self._n_dropped + rows.n_dropped
        return True

    def _takes_weights(self, weights: Floats) -> bool:
        peak = float(weights.max())
        self._peak_weight = usual = self._peak_weight or peak
        similar = peak == 0 or usual / _WEIGHT_SPAN <= peak <= usual * _WEIGHT_SPAN
        return similar and bool(weights.min() >= 0)

    def rows(self) -> Rows:
        X, y, *weights = (Dense(HOST.from_host(a[: self._n_rows]), HOST) for a in self._arrays)
        everything = range(self._n_rows)
        return replace(
            self._first,
            X=Sparse(SparseMatrix.stacked(self._sparse)) if self._sparse else X,
            y=y,
            weights=weights[0] if weights else None,
            index=everything,
            numbering=everything,
            n_dropped=self._n_dropped,
        )
