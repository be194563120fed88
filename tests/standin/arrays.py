"""Arrays on two pretended devices. Like CuPy's, they refuse NumPy operands and other devices."""

import operator
import sys
import threading
from types import SimpleNamespace

import numpy as np

from tests.standin import ledger

N_DEVICES = 2
_thread = threading.local()


def current_device():
    return (getattr(_thread, "entered", None) or [0])[-1]


class Device:
    mem_info = (8 << 30, 8 << 30)

    def __init__(self, device=None):
        self.id = current_device() if device is None else int(device)

    def __int__(self):
        return self.id

    def __eq__(self, other):
        return isinstance(other, Device) and other.id == self.id

    def __repr__(self):
        return f"<CUDA Device {self.id}>"

    def __enter__(self):
        if not 0 <= self.id < N_DEVICES:
            raise RuntimeError("cudaErrorInvalidDevice: invalid device ordinal")
        vars(_thread).setdefault("entered", []).append(self.id)
        return self

    def __exit__(self, *error):
        _thread.entered.pop()

    def synchronize(self):
        ledger.waited()


def unwrap(value, *, from_host=False):
    """The NumPy arrays behind a kernel's operands, which must be on the current device."""
    if isinstance(value, ndarray):
        if value.device != Device():
            raise ValueError(f"An array on {value.device} was used on {Device()}.")
        return value.values
    if type(value) in (list, tuple):
        return type(value)(unwrap(item, from_host=from_host) for item in value)
    foreign = hasattr(value, "__array__") or hasattr(value, "__dlpack__")
    if foreign and not from_host and not isinstance(value, np.generic | type):
        raise TypeError(f"Unsupported type {type(value)}")
    return value


def wrap(value):
    if isinstance(value, tuple | list):
        return tuple(wrap(item) for item in value)
    if not isinstance(value, np.ndarray | np.generic):
        return value
    if value.dtype.char not in "?bhilqBHILQefdFD" or not value.dtype.isnative:
        raise ValueError(f"Unsupported dtype {value.dtype}")
    return ndarray(np.asarray(value), Device())


def _flushed(values):
    """CuPy compiles its kernels to read subnormal float32 values as zero."""
    if not isinstance(values, np.ndarray) or values.dtype != np.float32:
        return values
    subnormal = (values != 0) & (abs(values) < np.finfo(np.float32).smallest_normal)
    return np.where(subnormal, 0, values) if subnormal.any() else values


def run(name, function, *operands, **settings):
    """One launch."""
    given, operands = settings.get("out"), tuple(map(_flushed, unwrap(operands)))
    with np.errstate(all="ignore"):
        result = function(*operands, **{key: unwrap(value) for key, value in settings.items()})
    result = np.asarray(result) if isinstance(result, int | float | np.generic) else result
    ledger.launched(name, () if name.endswith("_like") else operands, result)
    return wrap(result) if given is None else given


def elementwise(function):
    def call(*operands, **settings):
        if any(isinstance(operand, list | tuple | None) for operand in operands):
            raise TypeError("Unsupported type")
        return run(function.__name__, function, *operands, **settings)

    return call


def matmul(first, second):
    if not (isinstance(first, ndarray) and isinstance(second, ndarray)):
        raise TypeError(f"Unsupported type {type(first)}, {type(second)}")
    batched = max(first.ndim, second.ndim) > 2
    for operand in unwrap((first, second)):
        if not (operand.flags.c_contiguous or (operand.flags.f_contiguous and not batched)):
            ledger.launched("copy", operand, operand)
    if first.ndim > 1 or second.ndim > 1:  # A product of vectors is a reduction, by a tree.
        ledger.launched("gemm", summed_rows=first.shape[-1])
    return run("batched matmul" if batched else "matmul", np.matmul, first, second)


def array(value, dtype=None, copy=True, order="K"):
    if isinstance(value, ndarray):
        if not copy and value.device == Device() and dtype in (None, value.dtype):
            return value
        ledger.launched("copy", value.values, value.values)
        return wrap(np.array(value.values, dtype, order=order))
    values = np.array(unwrap(value, from_host=True), dtype, order=order)
    ledger.uploaded(values)
    return wrap(values.astype(values.dtype.newbyteorder("="), copy=False))


def _of_values(name):
    return property(operator.attrgetter(f"values.{name}"))


def _namesake(name):
    return lambda *arguments, **settings: getattr(sys.modules["cupy"], name)(*arguments, **settings)


class ndarray:
    __array_priority__, __hash__, __cuda_array_interface__ = 100, None, None

    shape, dtype, ndim, size, nbytes, itemsize, flags, strides = map(
        _of_values, ["shape", "dtype", "ndim", "size", "nbytes", "itemsize", "flags", "strides"]
    )
    all, any, argmax, max, mean, min, sum = map(
        _namesake, ["all", "any", "argmax", "max", "mean", "min", "sum"]
    )
    __matmul__ = matmul

    def __init__(self, values, device):
        self.values, self.device = values, device

    @property
    def data(self):
        return SimpleNamespace(ptr=self.values.ctypes.data)

    # Views

    @property
    def T(self):
        return ndarray(self.values.T, self.device)

    @property
    def mT(self):
        return ndarray(self.values.mT, self.device)

    def reshape(self, *shape, **settings):
        values = self.values.reshape(*shape, **settings)
        if values.size and not np.may_share_memory(values, self.values):
            ledger.launched("copy", unwrap(self), values)
        return ndarray(values, self.device)

    def ravel(self):
        return (self if self.flags.c_contiguous else self.copy()).reshape(-1)

    def __len__(self):
        return len(self.values)

    def __iter__(self):
        return (self[i] for i in range(len(self)))

    # Kernels

    def copy(self, order="C"):
        with self.device:
            return array(self, order=order)

    def astype(self, dtype, copy=True):
        if not copy and dtype == self.dtype:
            return self
        return run("astype", lambda values: values.astype(dtype), self)

    def _index(self, key):
        """The key, and whether it gathers."""
        key = key if isinstance(key, tuple) else (key,)
        arrays = [part for part in key if isinstance(part, ndarray | np.ndarray | list)]
        if not arrays:  # With an ellipsis, NumPy gives a view of a single value too.
            return (key if any(part is ... for part in key) else (*key, ...)), False
        if any(getattr(part, "dtype", None) == np.bool_ for part in arrays):
            ledger.waited()
        return unwrap(key, from_host=True), True

    def __getitem__(self, key):
        key, gathers = self._index(key)
        if not gathers:
            return ndarray(self.values[key], self.device)
        result = np.asarray(unwrap(self)[key])
        ledger.launched("take", key, result, result)
        return wrap(result)

    def __setitem__(self, key, value):
        key, _ = self._index(key)
        unwrap(self)[key] = unwrap(value)
        ledger.launched("assign", unwrap(value), np.asarray(self.values[key]))

    def __rmatmul__(self, other):
        return matmul(other, self)

    def __array_ufunc__(self, function, method, *operands, **settings):
        return _namesake(function.__name__)(*operands, **settings)

    def __array_function__(self, function, types, arguments, settings):
        module = sys.modules["cupy.linalg" if "linalg" in function.__module__ else "cupy"]
        own = getattr(module, function.__name__, None)
        return NotImplemented if own is None else own(*arguments, **settings)

    # Transfers

    def set(self, values, stream=None):
        if (values.shape, values.dtype) != (self.shape, self.dtype) or not self.flags.forc:
            raise ValueError("set needs a contiguous array of the same shape and dtype.")
        unwrap(self)[...] = values
        ledger.uploaded(values)

    def get(self, order="C"):
        ledger.waited(self.values)
        return np.array(self.values, order=order)

    def __array__(self, *arguments, **settings):
        raise TypeError("Implicit conversion to a NumPy array is not allowed.")

    def __bool__(self):
        return bool(self.get())

    def __float__(self):
        return float(self.get())

    def __int__(self):
        return int(self.get())

    def __format__(self, specification):
        return format(self.get(), specification)

    def __repr__(self):
        return repr(self.get())

    def __reduce__(self):
        return array, (self.get(),)

    def item(self):
        return self.get().item()

    def tolist(self):
        return self.get().tolist()


def _add_operators(name, function):
    apply = elementwise(function)
    setattr(ndarray, f"__{name}__", lambda *operands: apply(*operands))
    setattr(ndarray, f"__r{name}__", lambda right, left: apply(left, right))
    setattr(ndarray, f"__i{name}__", lambda left, right: apply(left, right, out=left))


for _name, _function in {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "truediv": np.divide,
    "floordiv": np.floor_divide,
    "mod": np.remainder,
    "pow": np.power,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
    "eq": np.equal,
    "ne": np.not_equal,
    "neg": np.negative,
    "abs": np.absolute,
    "invert": np.invert,
}.items():
    _add_operators(_name, _function)
