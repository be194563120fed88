"""Open an array, list or sparse matrix as the kind of table that reads it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from xpreg import backends
from xpreg.backends import HOST, HostArray
from xpreg.backends.sparse import SparseMatrix
from xpreg.data import integers, kinds, lazy_arrays, names
from xpreg.data.levels import Column
from xpreg.data.schema import feature_names, listing
from xpreg.data.sparse import Sparse
from xpreg.data.tables import Dense, Masked, Objects, Table
from xpreg.errors import InputError, InputTypeError


def find_columns(name: str, own: Sequence[str], wanted: Sequence[str]) -> list[int]:
    """Where each of `wanted` is among the columns `own`."""
    places = {label: place for place, label in enumerate(own)}
    if len(places) < len(own):
        raise InputError(f"{name} has two columns of one name. Rename one.")
    if absent := [label for label in wanted if label not in places]:
        raise InputError(f"{name} lacks the column {listing(absent)}. It has {listing(own)}.")
    return [places[label] for label in wanted]


def open_array(name: str, value: Any, columns: tuple[Column, ...] | None = None) -> Table:
    """`value`, which is anything but a frame, as a table. Named columns are found by name."""
    if type(value) is np.ndarray and value.dtype.kind == "f" and 0 < value.ndim <= 2:
        return Dense(HOST.from_host(value), HOST)  # Nothing below applies to it.
    own = names.column_names(value)
    if lazy_arrays.is_lazy(value):
        check_shape(name, value.shape)
        value = lazy_arrays.load(value)
    table = _open_values(name, getattr(value, "__wrapped__", value))
    if own is None or len(own) != table.n_columns:
        return table
    order = find_columns(name, own, feature_names(columns) or own)
    if order != list(range(table.n_columns)):
        table = table.take_columns(np.asarray(order))
    table.columns = columns or tuple(map(Column, own))
    return table


def _open_values(name: str, value: Any) -> Table:
    if kinds.is_sparse(value):
        _check_kind(name, value.shape, value.dtype.name)
        flat = len(value.shape) == 1
        matrix = value.reshape((-1, 1)) if flat else value
        return Sparse(SparseMatrix.from_native(backends.of(value) or HOST, matrix), flat)
    masked = kinds.is_masked(value)
    home = backends.of(value) or HOST
    array: Any = _host_array(name, value) if home is HOST and not masked else value
    _check_kind(name, array.shape, home.dtype_name(array))
    if masked:
        return Masked(array, home)
    listed = isinstance(value, list | tuple) or (home is HOST and getattr(value, "dtype", 0) == "O")
    if listed and array.dtype == float and (abs(array) >= integers.LIMIT).any():
        return Objects(array, integers.remainder(np.asarray(value, dtype=object)))
    return Dense(array, home)


def _host_array(name: str, value: Any) -> HostArray:
    try:
        array = np.asarray(value)
    except ValueError as error:
        raise InputError(f"{name} has rows of different lengths.") from error
    if array.dtype != object or array.ndim == 0:
        return array
    for position, item in enumerate(array.flat):
        if item is not None and (isinstance(item, complex) or not hasattr(item, "__float__")):
            row = position // (array.size // len(array))
            raise InputTypeError(
                f"{name} has {item!r} at row {row}. Convert text and other objects to numbers."
            )
    return array.astype(float)


def check_shape(name: str, shape: tuple[int, ...]) -> None:
    if len(shape) == 0:
        raise InputTypeError(f"{name} must be an array, list or frame with one row for each case.")
    if len(shape) > 2:
        raise InputError(
            f"{name} must have 1 or 2 dimensions; got shape {tuple(shape)}. "
            "xpreg.lstsq solves stacks of problems."
        )


def _check_kind(name: str, shape: tuple[int, ...], dtype: str) -> None:
    check_shape(name, shape)
    if "complex" in dtype:
        raise InputTypeError(f"{name} is complex. Pass real and imaginary parts as columns.")
    if not any(kind in dtype for kind in ("float", "int", "bool")):
        what = "text" if dtype.startswith(("str", "bytes", "String")) else "values"
        raise InputTypeError(f"{name} holds {what} of dtype {dtype}. Convert them to numbers.")
