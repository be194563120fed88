"""Arrays, masked arrays and sparse matrices, read a few rows at a time."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Any, TypeAlias

from xpreg import backends
from xpreg.backends import HOST, Array, Backend, host
from xpreg.data.schema import EPSILON, ROUNDOFF, Column
from xpreg.errors import InputError, InputTypeError

#: Row numbers: a range, or an integer array on the host.
Index: TypeAlias = range | Array


def as_key(rows: Index) -> slice | Array:
    return slice(rows.start, rows.stop, rows.step) if isinstance(rows, range) else rows


class Table(ABC):
    """One argument's rows. `dtype` names its float dtype, and is None for whole numbers."""

    home: Backend = HOST
    columns: tuple[Column, ...] | None = None
    #: How much to read at once, where a read has a high fixed cost.
    read_bytes = 0
    #: What a NaN in a read stands for.
    gap = "NaN"

    def __init__(self, shape: tuple[int, ...], dtype: str | None) -> None:
        self.n_rows = int(shape[0])
        self.width = int(shape[1]) if len(shape) > 1 else 1
        self.flat = len(shape) == 1
        self.dtype = dtype

    @property
    def roundoff(self) -> tuple[float, ...]:
        return (ROUNDOFF.get(self.dtype or "", EPSILON),) * self.width

    @abstractmethod
    def read(self, rows: Index) -> Array:
        """The rows as a numeric array on `home`, 1-D where the table is flat."""

    def snapshot(self) -> Table:
        """A copy that stays valid when the owner writes to the original."""
        with self.home.scope():
            values = self.read(range(self.n_rows))
            return Dense(self.home.xp.asarray(values, copy=True), self.home)


class Dense(Table):
    def __init__(self, array: Array, home: Backend) -> None:
        super().__init__(array.shape, _float_name(home.dtype_name(array)))
        self.array, self.home = array, home

    def read(self, rows: Index) -> Array:
        if isinstance(rows, range):
            return self.home.slice_rows(self.array, rows)
        return self.home.take_rows(self.array, self.home.from_host(rows))


class Masked(Dense):
    gap = "a masked value (or NaN)"

    def read(self, rows: Index) -> Array:
        return host.unmask(super().read(rows))


class Sparse(Table):
    def __init__(self, matrix: Any) -> None:
        super().__init__(matrix.shape, _float_name(matrix.dtype.name))
        self._matrix = (matrix.reshape((-1, 1)) if self.flat else matrix).tocsr()

    def read(self, rows: Index) -> Array:
        return self._matrix[as_key(rows)].toarray()

    def snapshot(self) -> Table:
        return Sparse(self._matrix.copy())


def _float_name(dtype: str) -> str | None:
    if dtype in ROUNDOFF:
        return dtype
    return "float64" if "float" in dtype else None


def open_array(name: str, value: Any) -> Table:
    """`value`, which is anything but a frame, as a table."""
    if host.is_sparse(value):
        _check_kind(name, value.shape, value.dtype.name)
        return Sparse(value)
    masked = host.is_masked(value)
    home = backends.of(value) or HOST
    array = _host_array(name, value) if home is HOST and not masked else value
    _check_kind(name, array.shape, home.dtype_name(array))
    return Masked(array, home) if masked else Dense(array, home)


def _host_array(name: str, value: Any) -> Array:
    try:
        array = host.xp.asarray(value)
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


def _check_kind(name: str, shape: tuple[int, ...], dtype: str) -> None:
    if len(shape) == 0:
        raise InputTypeError(f"{name} must be an array, list or frame with one row for each case.")
    if len(shape) > 2:
        raise InputError(
            f"{name} must have 1 or 2 dimensions; got shape {tuple(shape)}. "
            "xpreg.lstsq solves stacks of problems."
        )
    if "complex" in dtype:
        raise InputTypeError(f"{name} is complex. Pass real and imaginary parts as columns.")
    if not any(kind in dtype for kind in ("float", "int", "bool")):
        what = "text" if dtype.startswith(("str", "bytes", "String")) else "values"
        raise InputTypeError(f"{name} holds {what} of dtype {dtype}. Convert them to numbers.")
