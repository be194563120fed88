"""Wide sparse rows as dense ones with the same X Xᵀ, from which ridge predicts alike."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from xpreg.backends import HOST, Floats, to_host
from xpreg.data import EPSILON, Rows
from xpreg.data.tables import Dense

#: The sums of squares of the columns in one band lie within this factor.
_BAND = 1e4


def with_same_row_gram(rows: Rows) -> Rows:
    """Heavy columns would drown light ones in X Xᵀ, so each band of sizes gets its own root."""
    backend, X = rows.backend, rows.read().X.shifted(rows.backend, None)
    squares = to_host(X.column_sums(backend, None)[1])
    filled = np.flatnonzero(squares)
    bands = np.floor(np.log(squares[filled] / squares[filled].min(initial=np.inf)) / np.log(_BAND))
    roots = [np.zeros((len(rows), 1))]
    for band in np.unique(bands):
        own = X.take_columns(backend, filled[bands == band])
        few = own.shape[1] <= len(rows)
        roots.append(to_host(own.to_dense()) if few else _root(to_host(own.row_gram())))
    table = Dense(HOST.from_host(np.hstack(roots)), HOST)
    schema = replace(rows.schema, roundoff=table.roundoff, columns=None)
    return replace(rows, X=table, schema=schema)


def _root(K: Floats) -> Floats:
    """L with L Lᵀ = K. With K's diagonal scaled to ones, no row drowns another."""
    units = np.sqrt(K.diagonal())[:, None]
    K = np.nan_to_num(K / units.T)
    values, U = eigenpairs(np.nan_to_num(K / units))
    # Unlike units · U · √values, this keeps copies of a row alike.
    return np.asarray(K @ U / np.sqrt(values))


def eigenpairs(K: Floats, size: float = 0.0) -> tuple[Floats, Floats]:
    """Those above its rounding, which is more if its terms had a greater `size`."""
    values, U = np.linalg.eigh(K)
    kept = values > len(K) * EPSILON * max(size, values[-1])
    return values[kept], U[:, kept]
