"""Put the stand-in in CuPy's place."""

import inspect
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType, SimpleNamespace

import numpy as np

from tests.standin import arrays, libraries, sparse
from tests.standin.arrays import Device, elementwise, ndarray, run, unwrap, wrap

_VIEWS = {"broadcast_to", "diagonal", "expand_dims", "flip", "moveaxis", "squeeze", "swapaxes"}
_VIEWS |= {"transpose"}
_CREATORS = {"arange", "empty", "eye", "full", "linspace", "ones", "zeros"}
_OF_DTYPES = {"can_cast", "finfo", "iinfo", "isdtype", "issubdtype", "promote_types", "result_type"}
_OF_DTYPES |= {"broadcast_shapes"}


def _function(name, real, model):
    """`model`, for the arguments that CuPy's `real` takes."""

    def call(*arguments, **settings):
        if inspect.isfunction(real):
            inspect.signature(real).bind(*arguments, **settings)
        first = arguments[0] if isinstance(arguments[0], list | tuple) else arguments[:1]
        if name not in _CREATORS and not all(isinstance(each, ndarray) for each in first):
            raise TypeError(f"cupy.{name} needs a cupy.ndarray; got {type(arguments[0])}.")
        if name in _VIEWS:
            return ndarray(model(first[0].values, *arguments[1:], **settings), first[0].device)
        if name.startswith("empty"):  # Whatever relies on its contents should show.
            values = model(*unwrap(arguments), **settings)
            values.fill(np.nan if values.dtype.kind == "f" else 1)
            return wrap(values)
        return run(name, model, *arguments, **settings)

    call.__name__ = name
    return call


def _mirror(real, model, kinds, replacements):
    """The names that `real` shares with NumPy's `model`."""
    members = {}
    for name in dir(real):
        theirs, ours = getattr(real, name), replacements.get(name, getattr(model, name, None))
        if name.startswith("_") or ours is None or inspect.ismodule(theirs):
            continue
        if name in _OF_DTYPES or isinstance(theirs, type) or not callable(theirs):
            members[name] = theirs
        elif isinstance(theirs, kinds.ufunc):
            members[name] = elementwise(ours)
        else:
            members[name] = _function(name, theirs, ours)
    return members


def _add_module(name, /, **members):
    sys.modules[name] = module = ModuleType(name)
    vars(module).update(members, __path__=[], __spec__=ModuleSpec(name, None), __all__=[*members])
    parent, _, own = name.rpartition(".")
    if parent:
        setattr(sys.modules[parent], own, module)


def install():
    import cupy as real
    from cupyx.scipy.sparse import csr_matrix

    assert all(hasattr(csr_matrix, name) for name in sparse.METHODS.split())
    top = _mirror(real, np, real, {}) | {
        "__version__": real.__version__,
        "ndarray": ndarray,
        "array": arrays.array,
        "asarray": lambda a, dtype=None, order="K", copy=None: arrays.array(a, dtype, copy, order),
        "asnumpy": lambda a, order="C": a.get(order) if isinstance(a, ndarray) else np.asarray(a),
        "matmul": arrays.matmul,
        "reshape": lambda a, shape, **settings: a.reshape(shape, **settings),
        "RawKernel": libraries.RawKernel,
        "is_available": lambda: True,
        "get_default_memory_pool": lambda: SimpleNamespace(free_bytes=lambda: 0),
    }
    own = {name: getattr(libraries, name) for name in ("cholesky", "qr", "solve")}
    linalg, fft = _mirror(real.linalg, np.linalg, real, own), _mirror(real.fft, np.fft, real, {})
    for name in [name for name in sys.modules if name.split(".")[0] in ("cupy", "cupyx")]:
        del sys.modules[name]

    stream = SimpleNamespace(synchronize=lambda: None)
    _add_module("cupy", **top)
    _add_module("cupy.linalg", **linalg)
    _add_module("cupy.fft", **fft)
    _add_module("cupy.cublas", syrk=libraries.syrk)
    _add_module(
        "cupy.cuda",
        Device=Device,
        Stream=lambda non_blocking: stream,
        get_current_stream=lambda: stream,
    )
    _add_module("cupy.cuda.device", Device=Device, get_cublas_handle=arrays.current_device)
    _add_module(
        "cupy.cuda.cublas",
        CUBLAS_OP_N=0,
        CUBLAS_OP_T=1,
        dgemmStridedBatched=libraries.dgemm_strided_batched,
    )
    _add_module(
        "cupy.cuda.runtime",
        getDevice=arrays.current_device,
        getDeviceCount=lambda: arrays.N_DEVICES,
        getDeviceProperties=lambda number: {"name": b"stand-in on the CPU"},
        CUDARuntimeError=RuntimeError,
    )
    _add_module("cupyx", errstate=libraries.errstate, empty_pinned=np.empty)
    _add_module("cupyx.scipy")
    _add_module("cupyx.scipy.linalg", solve_triangular=libraries.solve_triangular)
    _add_module("cupyx.scipy.sparse", csr_matrix=sparse.csr_matrix, issparse=sparse.issparse)
