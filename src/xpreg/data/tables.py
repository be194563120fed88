"""What is asked of one argument's rows, and how arrays answer."""

from __future__ import annotations

import functools
import sys
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from xpreg import backends
from xpreg.backends import HOST, Array, Backend, Floats, HostArray, Integers, Mask, to_host
from xpreg.backends.compiled import is_readable
from xpreg.data import integers, kinds
from xpreg.data.levels import Column, LevelSet
from xpreg.data.schema import EPSILON, ROUNDOFF
from xpreg.design import Design
from xpreg.errors import InputError

#: Row numbers: a range, or an integer array on the host.
Index: TypeAlias = range | Integers
#: Dense products are quicker, unless a row has so many features, and so many for each stored value.
_LEAST_SPARSE_FEATURES, _FEATURES_PER_STORED = 24, 6


def as_key(rows: Index) -> slice | Integers:
    return slice(rows.start, rows.stop, rows.step) if isinstance(rows, range) else rows


def as_columns(array: Array) -> Array:
    return array if array.ndim == 2 else array[:, None]


def sparse_pays(n_features: int, stored_per_row: float) -> bool:
    least = max(_LEAST_SPARSE_FEATURES, _FEATURES_PER_STORED * stored_per_row)
    return n_features >= least and stored_per_row < n_features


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
    #: Whether having no columns is no mistake, as in a formula with only an intercept.
    may_be_empty = False

    def __init__(self, shape: tuple[int, ...], dtype: str | None) -> None:
        self.n_rows = int(shape[0])
        self.n_columns = int(shape[1]) if len(shape) > 1 else 1
        self.flat = len(shape) == 1
        self.dtype = dtype
        #: On devices, or None for one that has no room.
        self.copies: dict[Backend, Table | None] = {}

    def __len__(self) -> int:
        return self.n_rows

    def __bool__(self) -> bool:
        return True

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

    @property
    def stored_per_row(self) -> float:
        return self.n_columns

    @property
    def is_sparse(self) -> bool:
        """Whether its designs keep only the stored values, on a backend that can."""
        return sparse_pays(self.n_columns, self.stored_per_row)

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
        return (readable(to_host(self.read(rows))),) if self.n_columns else ()

    def numbers_and_slots(self, rows: Index) -> tuple[tuple[HostArray, ...], tuple[Integers, ...]]:
        """`pieces` of the numeric columns, and each row's slot in each categorical one."""
        raise NotImplementedError

    def sparse_design(self, rows: Index, backend: Backend) -> Design:
        """The rows as a block's features, where the table `is_sparse`."""
        raise NotImplementedError

    def take_columns(self, columns: Integers) -> Table:
        return Reordered(self, columns)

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
        super().__init__(array.shape, float_name(home.dtype_name(array)))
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


class Reordered(Table):
    """The columns of another table that are at `order`."""

    def __init__(self, table: Table, order: Sequence[int] | Integers) -> None:
        super().__init__((table.n_rows, len(order)), table.dtype)
        self.home, self.gap = table.home, table.gap
        self._table, self._order = table, np.asarray(order)

    def read(self, rows: Index) -> Array:
        home = self.home
        with home.scope():
            if self.is_sparse:
                return self.sparse_design(rows, home).to_dense()
            return home.take_rows(
                as_columns(self._table.read(rows)).T, home.from_host(self._order)
            ).T

    @property
    def stored_per_row(self) -> float:
        return self._table.stored_per_row if self.is_sparse else self.n_columns

    @property
    def is_sparse(self) -> bool:
        return self._table.is_sparse

    def sparse_design(self, rows: Index, backend: Backend) -> Design:
        return self._table.sparse_design(rows, backend).take_columns(backend, self._order)

    @property
    def long_columns(self) -> Sequence[int]:
        return [int(j) for j in np.flatnonzero(np.isin(self._order, self._table.long_columns))]

    def remainder(self, rows: Index) -> Floats:
        return self._table.remainder(rows)[:, self._order]


def float_name(dtype: str) -> str | None:
    if dtype in ROUNDOFF:
        return dtype
    return "float64" if "float" in dtype else None
