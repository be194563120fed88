"""What a factor costs, and whether it has room."""

from __future__ import annotations

import sys

from xpreg.backends import MEBIBYTE, Backend
from xpreg.data import Schema, Source
from xpreg.errors import TooLargeError

_COPIES_AT_PEAK = 8
#: Less than this is not worth asking the system about.
_ALWAYS_FREE = 256 * MEBIBYTE
#: In units of one stored value in a pass: the factor's algebra for each d³, and starting a pass.
_ALGEBRA_COST, _PASS_OVERHEAD = 0.1, 200_000
#: For sparse rows that are not at hand.
_TYPICAL_WIDTH = 100


def factor_bytes(n_rows: int, schema: Schema) -> int:
    """The memory that making and solving a factor takes."""
    return 8 * _COPIES_AT_PEAK * min(n_rows, schema.n_features + 2) * schema.n_augmented


def passes_per_factor(source: Source, n_rows: int) -> float:
    """About how many passes of two products take as long as making and solving the factor."""
    width = d = source.schema.n_features
    if source.is_sparse:
        width = specimen[0].row_width if (specimen := source.specimen()) else _TYPICAL_WIDTH
    algebra = d * min(n_rows, d) ** 2 * _ALGEBRA_COST
    return (algebra + n_rows * width**2 * source.is_sparse) / (n_rows * width + _PASS_OVERHEAD)


def fits_in_memory(backend: Backend, size: int) -> bool:
    return size < _ALWAYS_FREE or size < backend.free_memory()


def has_room(source: Source, n_rows: int = sys.maxsize) -> bool:
    return fits_in_memory(source.algebra, factor_bytes(n_rows, source.schema))


def require_memory(backend: Backend, n_rows: int, schema: Schema) -> None:
    if not fits_in_memory(backend, size := factor_bytes(n_rows, schema)):
        raise TooLargeError(
            f"The closed form on {schema.n_features:,} columns needs about {size / 1e9:,.1f} GB of "
            f"memory for its factor, and {backend.free_memory() / 1e9:,.1f} GB is free. Use fewer "
            "columns, or solver=xpreg.Iterative(), which needs no factor but reads the data many "
            "times."
        )


def require_room_for_levels(backend: Backend, schema: Schema) -> None:
    """A level that is declared may yet get its rows, so each counts as one."""
    categorical = [column for column in schema.columns or () if column.levels]
    if not categorical:
        return
    most = max(categorical, key=lambda column: column.n_features)
    if not fits_in_memory(backend, size := factor_bytes(most.n_features, schema)):
        raise TooLargeError(
            f"X's column {most.name!r} declares {len(most.levels or ()):,} levels, whose factor "
            f"needs about {size / 1e9:,.1f} GB of memory. Remove unused levels from its dtype, "
            "or merge rare ones."
        )
