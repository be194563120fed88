"""Find the first value that a fit cannot use, and say where it is."""

from __future__ import annotations

import sys
from collections.abc import Sequence

import numpy as np

from xpreg.backends import HOST, to_host
from xpreg.data.tables import Index, Table, as_columns
from xpreg.errors import InputError

#: Beside a value of this size or more, a subnormal one is under its rounding.
LEAST_UNFLUSHED = sys.float_info.min / sys.float_info.epsilon
FLUSHED = "JAX on a CPU reads float64 values below 2.2e-308 as zero. Rescale, or use NumPy."
_FIRST_ROWS, _MOST_VALUES = 16, 1 << 20


def refuse_flushed(name: str, table: Table) -> None:
    """A column whose values are all so small. The first rows settle most columns."""
    if table.dtype != "float64" or table.home.traced:
        return
    peaks, rows = np.zeros(table.n_columns), range(min(_FIRST_ROWS, table.n_rows))
    while rows and (peaks < LEAST_UNFLUSHED).any():
        with table.home.scope():
            values = to_host(as_columns(table.read(rows)))
        peaks = np.fmax(peaks, np.fmax.reduce(np.abs(values)))
        size = min(8 * len(rows), 1 + _MOST_VALUES // table.n_columns)
        rows = range(rows.stop, min(rows.stop + size, table.n_rows))
    if ((peaks > 0) & (peaks < LEAST_UNFLUSHED)).any():
        raise InputError(f"{name} has a column whose values are all under 1e-292. {FLUSHED}")


def check_values(
    name: str,
    table: Table,
    columns: Sequence[str] | None,
    index: Index,
    numbering: Index,
    allow_missing: bool,
) -> None:
    """Of the argument `name`, in the rows at `index`. A message calls row i `numbering[i]`."""
    with table.home.scope(), HOST.scope():
        if table.is_sparse:
            index = _first_suspect(table, index)
        values = to_host(as_columns(table.read(index)))
    bad = ~np.isfinite(values) & (not allow_missing)
    if name == "sample_weight":
        bad |= values < 0
    if not np.any(bad):
        return
    row, column = divmod(int(np.argmax(bad)), values.shape[1])
    value, place = float(values[row, column]), f"row {numbering[index[row]]}"
    if columns:
        place += f", column {columns[column]!r}"
    elif not table.flat:
        place += f", column {column}"
    if np.isnan(value):
        raise InputError(
            f"{name} has {table.gap} at {place}. Fill it in, or leave out such rows with "
            "missing='drop'."
        )
    if np.isinf(value):
        raise InputError(f"{name} has {value} at {place}. Values must be finite.")
    raise InputError(f"{name} has the negative value {value:g} at {place}. It must be ≥ 0.")


def _first_suspect(table: Table, index: Index) -> Index:
    """The first row that has a value which is not finite, or else none."""
    home = table.home
    X = table.sparse_design(index, home).shifted(home, None)
    rows = np.flatnonzero(np.isnan(to_host(X.matvec(home.zeros(table.n_columns)))))
    return index[rows[0] : rows[0] + 1] if len(rows) else index[:0]
