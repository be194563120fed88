"""Find a backend by name or from an array, and move arrays between backends."""

from __future__ import annotations

import importlib
import re
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from typing import Any, TypeVar, cast, overload

import array_api_compat as compat
import numpy as np

from xpreg.backends.arrays import Array, HostArray
from xpreg.backends.base import Backend, Shard
from xpreg.backends.numpy import HOST
from xpreg.errors import InputError, InputTypeError, MissingDependencyError
from xpreg.imports import loaded

T = TypeVar("T")

_INSTALL = {
    "cupy": 'pip install "xpreg[cuda12]" or pip install "xpreg[cuda13]", to match the driver',
    "jax": 'pip install "xpreg[jax]"',
    "torch": "pip install torch",
}
_DETECT = {"jax": compat.is_jax_array, "cupy": compat.is_cupy_array, "torch": compat.is_torch_array}
NAMES = ("numpy", *_INSTALL)
_NAME = re.compile(rf"({'|'.join(NAMES)})(?::([a-z]+))?(?::([0-9]{{1,4}}))?")


def _module(name: str) -> Any:
    try:
        return importlib.import_module(f"xpreg.backends.{name}")
    except ImportError as error:
        raise MissingDependencyError(
            f"backend={name!r} cannot be imported ({error}). Install it with: {_INSTALL[name]}"
        ) from error


def named(name: str) -> Backend:
    """A library on its default device or, as in "torch:cuda:1", on another."""
    if not isinstance(name, str) or (parts := _NAME.fullmatch(name)) is None:
        raise InputError(
            f"backend must be None or one of {', '.join(NAMES)}, which a device may follow as in "
            f"'torch:cuda:1'; got {name!r}."
        )
    library, kind, number = parts[1], parts[2], None if parts[3] is None else int(parts[3])
    backend: Backend | None
    if library == "numpy":
        backend = HOST if name in ("numpy", "numpy:cpu") else None
    elif name == library:
        backend = _module(library).default()
    else:
        backend = _module(library).named(kind or "cuda", number)
    if backend is None:
        raise MissingDependencyError(
            f"backend={name!r} names a device that {library} does not find. "
            f"It finds: {', '.join(devices(library))}."
        )
    return backend


def chosen(name: str | None, natural: Backend) -> Backend:
    """The backend that `backend=name` means for data that lives on `natural`."""
    return natural if name is None or name == natural.name else named(name)


def devices(name: str) -> list[str]:
    """The devices that a library finds. Raises where it is not installed."""
    return ["cpu"] if name == "numpy" else list(_module(name).devices())


def of(array: object) -> Backend | None:
    """Where an array lives, or None for anything that is not an array."""
    if isinstance(array, (np.ndarray, np.generic)):
        return HOST
    for name, detect in _DETECT.items():
        if loaded(name) and detect(array):
            backend: Backend = _module(name).of(array)
            return backend
    if (sparse := loaded("cupyx.scipy.sparse")) and sparse.issparse(array):
        return of(array.data)  # type: ignore[attr-defined]
    if not hasattr(array, "__array_namespace__"):
        return None
    xp, device = compat.array_namespace(array), compat.device(array)
    if "float64" not in xp.__array_namespace_info__().dtypes(device=device):
        raise InputTypeError(f"xpreg computes in float64, which {device} lacks. Move the arrays.")
    return Backend(xp.__name__, device)


def shards(value: object) -> list[Shard]:
    """Those of an array that lies on several devices. Anything else has none."""
    home = None if type(value) is np.ndarray or "jax" not in sys.modules else of(value)
    return [] if home is None else home.shards(value)


def gathered(array: Any) -> Array:
    """An array that has shards, on one of their devices."""
    home = of(array) or HOST
    with home.scope():
        return home.slice_rows(array, range(array.shape[0]))


def common(*values: object) -> Backend:
    """Where a pure function of `values` runs: in the trace if any is traced, else off the host."""
    homes = [home for home in map(of, values) if home not in (None, HOST)]
    if traced := [home for home in homes if home and home.traced]:
        return traced[0]
    # A sharded array takes others of its library from wherever they lie.
    one_mesh = len({home.name for home in filter(None, homes)}) == 1 and any(map(shards, values))
    if len(set(homes)) > 1 and not one_mesh:
        places = " and ".join(sorted(set(map(str, homes))))
        raise InputError(f"The arrays are on {places}. Put them on one device.")
    return next(filter(None, homes), HOST)


def algebra(backend: Backend, size: int) -> Backend:
    """Where the `size` × `size` stage runs for data on `backend`."""
    return HOST if backend.small_on_host(size) else backend


@overload
def move(value: HostArray, backend: Backend) -> Array: ...
@overload
def move(value: T, backend: Backend) -> T: ...
def move(value: Any, backend: Backend) -> Any:
    """An array, or nested tuples of arrays, on `backend`. Anything else is left as it is."""
    if value is None or (type(value) is np.ndarray and backend is HOST):
        return value
    if isinstance(value, tuple):
        return _like(value, [move(item, backend) for item in value])
    home = None if type(value) in (float, int) else of(value)
    if home is None or home == backend or (backend.traced and home.name == backend.name):
        return value
    return backend.from_host(_portable(home.to_host(value)))


def fetch(value: T, home: Backend, backend: Backend) -> T:
    """`move`, for results that all lie on `home`. They take one transfer."""
    if backend is not HOST or home is HOST or not isinstance(value, tuple):
        return move(value, backend)
    leaves = list(_leaves(value))
    arrays = iter(home.all_to_host(list(filter(of, leaves))))
    return cast(T, _rebuilt(value, (next(arrays) if of(leaf) else leaf for leaf in leaves)))


def _leaves(value: tuple[Any, ...]) -> Iterator[Any]:
    for item in value:
        yield from _leaves(item) if isinstance(item, tuple) else (item,)


def _rebuilt(like: tuple[Any, ...], leaves: Iterator[Any]) -> Any:
    items = [_rebuilt(item, leaves) if isinstance(item, tuple) else next(leaves) for item in like]
    return _like(like, items)


def _like(kind: tuple[Any, ...], items: list[Any]) -> Any:
    return kind._make(items) if hasattr(kind, "_make") else tuple(items)


def to_host(array: Array) -> HostArray:
    """Any backend's array, as NumPy's."""
    return np.asarray(move(array, HOST))


def _portable(array: HostArray) -> HostArray:
    """`array` in a dtype that every library has."""
    if array.dtype.itemsize > 8:
        return array.astype(np.float64)
    if array.dtype.kind == "V":  # bfloat16 and other extension floats
        return array.astype(np.float32)
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))


def foreign_scope(home: Backend) -> AbstractContextManager[object]:
    """Keep float64 where a user's function calls jax.numpy on another library's arrays."""
    if home.name == "jax" or "jax" not in sys.modules:
        return nullcontext()
    scope: AbstractContextManager[object] = _module("jax").float64_scope()
    return scope


def differentiate(value: Any, prediction: Array, target: Array) -> Array:
    """The derivative of an elementwise `value(prediction, target)`: PyTorch's own, or JAX's."""
    home = of(prediction) or HOST
    if home.name == "torch":
        return cast(Array, _module("torch").differentiate(value, prediction, target))
    try:
        jax = _module("jax")
    except MissingDependencyError as error:
        raise MissingDependencyError.for_extra(
            "A Custom loss without `derivative`", "JAX", "jax"
        ) from error
    if home.name == "jax":
        return cast(Array, jax.differentiate(value, prediction, target))
    backend = jax.default()
    with backend.scope():
        slopes: Array = jax.differentiate(value, *move((prediction, target), backend))
        return move(slopes, home)
