"""The types of arrays: a backend's, which follow the array API, and NumPy's on the host.

Neither kind passes for the other. So mypy refuses a NumPy function on a backend's array, and any
method that the standard lacks. `Backend.from_host` and `to_host` lead from one to the other.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from types import EllipsisType
from typing import Any, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.float64]
Integers: TypeAlias = NDArray[np.intp]
Mask: TypeAlias = NDArray[np.bool_]
#: Of any dtype.
HostArray: TypeAlias = NDArray[Any]
#: What the caller gets: an array of their own library, with all of its methods.
UserArray: TypeAlias = Any

_Key: TypeAlias = int | slice | EllipsisType | None


class Array(Protocol):
    """An array on a backend. It cannot be written to, nor indexed by another array."""

    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def ndim(self) -> int: ...
    @property
    def dtype(self) -> object: ...
    @property
    def T(self) -> Array: ...
    @property
    def mT(self) -> Array: ...

    def __getitem__(self, key: _Key | tuple[_Key, ...], /) -> Array: ...
    def __bool__(self) -> bool: ...
    def __int__(self) -> int: ...
    def __float__(self) -> float: ...
    def __neg__(self) -> Array: ...
    def __invert__(self) -> Array: ...
    def __matmul__(self, other: Array, /) -> Array: ...
    def __add__(self, other: Operand, /) -> Array: ...
    def __radd__(self, other: Operand, /) -> Array: ...
    def __sub__(self, other: Operand, /) -> Array: ...
    def __rsub__(self, other: Operand, /) -> Array: ...
    def __mul__(self, other: Operand, /) -> Array: ...
    def __rmul__(self, other: Operand, /) -> Array: ...
    def __truediv__(self, other: Operand, /) -> Array: ...
    def __rtruediv__(self, other: Operand, /) -> Array: ...
    def __pow__(self, other: Operand, /) -> Array: ...
    def __rpow__(self, other: Operand, /) -> Array: ...
    def __mod__(self, other: Operand, /) -> Array: ...
    def __lt__(self, other: Operand, /) -> Array: ...
    def __le__(self, other: Operand, /) -> Array: ...
    def __gt__(self, other: Operand, /) -> Array: ...
    def __ge__(self, other: Operand, /) -> Array: ...
    def __eq__(self, other: Operand, /) -> Array: ...  # type: ignore[override]
    def __ne__(self, other: Operand, /) -> Array: ...  # type: ignore[override]
    def __and__(self, other: Array | bool, /) -> Array: ...
    def __rand__(self, other: Array | bool, /) -> Array: ...
    def __or__(self, other: Array | bool, /) -> Array: ...
    def __ror__(self, other: Array | bool, /) -> Array: ...


Operand: TypeAlias = Array | float
_Unary: TypeAlias = Callable[[Array], Array]
_Binary: TypeAlias = Callable[[Array, Array], Array]
_Axis: TypeAlias = int | tuple[int, ...] | None


class _Reduction(Protocol):
    def __call__(self, x: Array, /, *, axis: _Axis = None, keepdims: bool = False) -> Array: ...


class _Join(Protocol):
    def __call__(self, arrays: Sequence[Array], /, *, axis: int = 0) -> Array: ...


class _Sort(Protocol):
    def __call__(self, x: Array, /, *, axis: int = -1, stable: bool = True) -> Array: ...


class _Take(Protocol):
    def __call__(self, x: Array, indices: Array, /, *, axis: int | None = None) -> Array: ...


class _Limits(Protocol):
    bits: int
    eps: float
    smallest_normal: float


class _Linalg(Protocol):
    cholesky: _Unary
    diagonal: _Unary
    svdvals: _Unary
    solve: _Binary
    eigh: Callable[[Array], tuple[Array, Array]]
    qr: Callable[[Array], tuple[Array, Array]]

    def svd(self, x: Array, /, *, full_matrices: bool) -> tuple[Array, Array, Array]: ...


class Namespace(Protocol):
    """The part of the array API that xpreg uses."""

    float32: object
    float64: object
    int64: object
    inf: float
    nan: float
    linalg: _Linalg

    abs: _Unary
    cos: _Unary
    exp: _Unary
    floor: _Unary
    isfinite: _Unary
    isinf: _Unary
    isnan: _Unary
    log: _Unary
    log1p: _Unary
    log2: _Unary
    ones_like: _Unary
    round: _Unary
    sign: _Unary
    sinh: _Unary
    sqrt: _Unary
    tanh: _Unary
    zeros_like: _Unary
    add: _Binary
    hypot: _Binary
    matmul: _Binary
    maximum: _Binary
    minimum: _Binary
    multiply: _Binary
    nextafter: _Binary
    searchsorted: _Binary
    all: _Reduction
    any: _Reduction
    argmax: _Reduction
    count_nonzero: _Reduction
    cumulative_sum: _Reduction
    max: _Reduction
    min: _Reduction
    sum: _Reduction
    concat: _Join
    stack: _Join
    argsort: _Sort
    sort: _Sort
    take: _Take
    take_along_axis: _Take
    astype: Callable[[Array, object], Array]
    broadcast_to: Callable[[Array, tuple[int, ...]], Array]
    reshape: Callable[[Array, tuple[int, ...]], Array]
    clip: Callable[[Array, Operand | None, Operand | None], Array]
    full_like: Callable[[Array, float], Array]
    where: Callable[[Array, Operand, Operand], Array]
    finfo: Callable[[object], _Limits]

    def arange(self, *ends: int, dtype: object = None, device: object) -> Array: ...
    def asarray(
        self, x: object, /, *, device: object = None, copy: bool | None = None
    ) -> Array: ...
    def eye(self, size: int, /, *, dtype: object, device: object) -> Array: ...
    def zeros(self, shape: tuple[int, ...], *, dtype: object, device: object) -> Array: ...
    def flip(self, x: Array, /, *, axis: _Axis = None) -> Array: ...
    def vecdot(self, a: Array, b: Array, /, *, axis: int = -1) -> Array: ...
