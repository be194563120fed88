"""Arrays, masked arrays and sparse matrices, read a few rows at a time."""

from __future__ import annotations

import functools
import sys
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from xpreg import backends
from xpreg.backends import HOST, Array, Backend, Floats, HostArray, Integers, Mask, to_host
from xpreg.backends.compiled import is_readable
from xpreg.data import integers, kinds, lazy_arrays, names
from xpreg.data.levels import Column, LevelSet
from xpreg.data.schema import EPSILON, ROUNDOFF, feature_names, listing
from xpreg.design import DenseDesign, Design
from xpreg.errors import InputError, InputTypeError

#: Row numbers: a range, or an integer array on the host.
Index: TypeAlias = range | Integers


def as_key(rows: Index) -> slice | Integers:
    return slice(rows.start, rows.stop, rows.step) if isinstance(rows, range) else rows


def as_columns(array: Array) -> Array:
    return array if array.ndim == 2 else array[:, None]


class Table(ABC):
    """One argument's rows. `dtype` names its float dtype, and is None for whole numbers."""

    home: Backend = HOST
    columns: tuple[Column, ...] | None = None
    #: How much to read at once, where a read has a high fixed cost.
    read_bytes = 0
    #: Whether `pieces` of a range of rows copies nothing.
    in_place = False
    #: Whether it has `numbers_and_slots`.
    has_codes = False
    #: What a NaN in a read stands for.
    gap = "NaN"

    def __init__(self, shape: tuple[int, ...], dtype: str | None) -> None:
        self.n_rows = int(shape[0])
        self.n_columns = int(shape[1]) if len(shape) > 1 else 1
        self.flat = len(shape) == 1
        self.dtype = dtype
        #: On devices, or None for one that has no room.
        self.copies: dict[Backend, Table | None] = {}

    @property
    def roundoff(self) -> tuple[float, ...]:
        plain = ROUNDOFF.get(self.dtype or "", EPSILON)
        if not self.long_columns:
            return (plain,) * self.n_columns
        long = set(self.long_columns)
        return tuple(integers.ROUNDOFF if j in long else plain for j in range(self.n_columns))

    @property
    def long_columns(self) -> Sequence[int]:
        """The positions of the features that hold integers past 2⁵³."""
        return ()

    def remainder(self, rows: Index) -> Floats:
        """What float64 leaves out of these rows, as a 2-D host array."""
        return np.zeros((len(rows), self.n_columns))

    def levels_in(self, rows: Index) -> LevelSet | None:
        """The categorical levels that these rows have, or None where the table cannot tell."""
        return None

    def unseen_rows(self) -> Mask | None:
        """A mask of the rows that have one of the columns' `unseen` levels, if any may."""
        return None

    def recoded(self, columns: tuple[Column, ...]) -> Table:
        """This table, with other levels in its categorical columns."""
        raise InputError("X must be a frame, as in the other batches, to be coded like them.")

    def on_host(self) -> Table:
        """This table as NumPy's, where that takes no copy, and otherwise as it is."""
        return self

    @abstractmethod
    def read(self, rows: Index) -> Array:
        """The rows as a numeric array on `home`, 1-D where the table is flat."""

    def dense(self, rows: Index, backend: Backend) -> tuple[Array, Array | None]:
        """The rows as a matrix on `backend`, and their `remainder` if they may have one."""
        values = as_columns(backends.move(self.read(rows), backend))
        return values, backend.from_host(self.remainder(rows)) if self.long_columns else None

    def pieces(self, rows: Index) -> tuple[HostArray, ...]:
        """The rows as vectors and matrices side by side, for the compiled kernels."""
        return (readable(to_host(self.read(rows))),)

    def numbers_and_slots(self, rows: Index) -> tuple[tuple[HostArray, ...], tuple[Integers, ...]]:
        """`pieces` of the numeric columns, and each row's slot in each categorical one."""
        raise NotImplementedError

    def design(self, rows: Index, backend: Backend) -> Design:
        """The rows as a block's features. Here a table chooses its kind of design."""
        return DenseDesign(*self.dense(rows, backend))

    def snapshot(self) -> Table:
        """A copy that stays valid when the owner writes to the original."""
        with self.home.scope():
            values = self.read(range(self.n_rows))
            copy = Dense(self.home.xp.asarray(values, copy=True), self.home)
        # Timing decides whether a copy is made, so it must be cut into the same blocks.
        copy.read_bytes, copy.in_place = self.read_bytes, self.in_place
        return copy


def readable(array: HostArray) -> HostArray:
    return array if is_readable(array) else array.astype(np.float64)


class Dense(Table):
    def __init__(self, array: Array, home: Backend) -> None:
        super().__init__(array.shape, _float_name(home.dtype_name(array)))
        self.array, self.home = array, home
        self.in_place = is_readable(array)
        if home.is_on_mesh(array):  # A compiler would gather it whole for each slice.
            self.read_bytes = sys.maxsize

    def on_host(self) -> Table:
        if (view := self.home.host_view(self.array)) is None:
            return self
        table = Dense(HOST.from_host(view), HOST)
        table.columns = self.columns
        return table

    def read(self, rows: Index) -> Array:
        if isinstance(rows, range):
            return self.home.slice_rows(self.array, rows)
        return self.home.take_rows(self.array, self.home.from_host(rows))

    @functools.cached_property
    def long_columns(self) -> Sequence[int]:
        home = self.home
        if self.dtype or home.traced or not (kind := home.dtype_name(self.array)).endswith("int64"):
            return ()
        if kind == "uint64" and home != HOST:  # Not every library can compare these.
            return range(self.n_columns)
        with home.scope():
            return _long_columns(self.array, home)

    def remainder(self, rows: Index) -> Floats:
        if not self.long_columns:
            return super().remainder(rows)
        values = to_host(Dense.read(self, rows))
        return integers.remainder(values).reshape(len(rows), self.n_columns)


def _long_columns(array: Array, home: Backend) -> list[int]:
    xp = home.xp
    if 0 in array.shape or not integers.is_beyond_float(xp.min(array), xp.max(array)):
        return []
    ends = xp.min(array, axis=0), xp.max(array, axis=0)
    pairs = zip(*(to_host(end).reshape(-1) for end in ends), strict=True)
    return [j for j, pair in enumerate(pairs) if integers.is_beyond_float(*pair)]


class Objects(Dense):
    """Python numbers as floats. Some are integers that the floats have rounded."""

    def __init__(self, array: Floats, remainders: Floats) -> None:
        super().__init__(HOST.from_host(array), HOST)
        self._remainders = remainders.reshape(self.n_rows, self.n_columns)

    @functools.cached_property
    def long_columns(self) -> Sequence[int]:
        return [int(j) for j in np.flatnonzero(self._remainders.any(axis=0))]

    def remainder(self, rows: Index) -> Floats:
        return self._remainders[as_key(rows)]


class Masked(Dense):
    gap = "a masked value (or NaN)"

    def read(self, rows: Index) -> Array:
        return HOST.from_host(kinds.unmask(super().read(rows)))


class Sparse(Table):
    def __init__(self, matrix: Any) -> None:
        super().__init__(matrix.shape, _float_name(matrix.dtype.name))
        self._matrix = (matrix.reshape((-1, 1)) if self.flat else matrix).tocsr()

    def read(self, rows: Index) -> Array:
        return HOST.from_host(self._matrix[as_key(rows)].toarray())

    @functools.cached_property
    def long_columns(self) -> Sequence[int]:
        values, limit = self._matrix.data, integers.LIMIT
        if not values.dtype.name.endswith("int64"):
            return ()
        return sorted(set(self._matrix.indices[(values > limit) | (values < -limit)]))

    def remainder(self, rows: Index) -> Floats:
        if not self.long_columns:
            return super().remainder(rows)
        return integers.remainder(to_host(self.read(rows)))

    def snapshot(self) -> Table:
        return Sparse(self._matrix.copy())


class Reordered(Table):
    """The columns of another table that are at `order`."""

    def __init__(self, table: Table, order: Sequence[int]) -> None:
        super().__init__((table.n_rows, len(order)), table.dtype)
        self.home, self.gap = table.home, table.gap
        self._table, self._order = table, np.asarray(order)

    def read(self, rows: Index) -> Array:
        with self.home.scope():
            return self.home.xp.take(
                self._table.read(rows), self.home.from_host(self._order), axis=1
            )

    @property
    def long_columns(self) -> Sequence[int]:
        return [int(j) for j in np.flatnonzero(np.isin(self._order, self._table.long_columns))]

    def remainder(self, rows: Index) -> Floats:
        return self._table.remainder(rows)[:, self._order]


def _float_name(dtype: str) -> str | None:
    if dtype in ROUNDOFF:
        return dtype
    return "float64" if "float" in dtype else None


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
        table = Reordered(table, order)
    table.columns = columns or tuple(map(Column, own))
    return table


def _open_values(name: str, value: Any) -> Table:
    if kinds.is_sparse(value):
        _check_kind(name, value.shape, value.dtype.name)
        return Sparse(value)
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
