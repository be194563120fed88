"""The `xp` fixture: one test, on every array library."""

import importlib.util
from dataclasses import dataclass
from typing import Any

import numpy as np
import pytest

from tests.support import host
from xpreg.backends import compiled
from xpreg.data.tables import Dense
from xpreg.factor import float32

if importlib.util.find_spec("hypothesis"):
    from hypothesis import HealthCheck, settings

    settings.register_profile(
        "seeded",
        derandomize=True,
        deadline=None,
        database=None,
        max_examples=25,
        suppress_health_check=list(HealthCheck),
    )
    settings.load_profile("seeded")


@dataclass
class Library:
    """Calling it puts a NumPy array on the library's device."""

    name: str
    convert: Any
    float64: bool = True

    def __call__(self, array):
        return None if array is None else self.convert(np.array(array))

    @property
    def backend(self):
        """What `backend=` calls this library and device."""
        on_a_card = self.name == "torch" and self(np.zeros(1)).is_cuda
        return "torch:cuda" if on_a_card else self.name

    def stored(self, *arrays):
        """The values that the library holds, which is float32's for JAX without x64."""
        return [None if array is None else host(self(array)).copy() for array in arrays]

    def tolerance(self, float64, float32=1e-5):
        return float64 if self.float64 else max(float64, float32)

    def need_float64(self):
        if not self.float64:
            pytest.skip("needs float64 arrays")

    def owns(self, array):
        sample = self(np.zeros(1))
        if self.name == "numpy":
            return isinstance(array, np.ndarray | np.generic)
        return type(array) is type(sample) and array.device == sample.device


def _no_gpu(request, reason):
    (pytest.fail if request.config.getoption("--require-gpu") else pytest.skip)(reason)


def _gpu(*names):
    return [pytest.param(name, marks=pytest.mark.gpu) for name in names]


_VIEWED = ["jax32 viewed", "torch viewed"]
_ON_A_GPU = _gpu("cupy", "jaxgpu", "torchgpu")


@pytest.fixture(params=["numpy", "jax", "jax32", "strict", "torch", *_VIEWED, *_ON_A_GPU])
def xp(request, monkeypatch):
    """A library computes for itself, as it would on a GPU, unless it is "viewed" by NumPy."""
    name = request.param.removesuffix(" viewed")
    if request.param not in _VIEWED:
        monkeypatch.setattr(Dense, "on_host", lambda table: table)
    module = {"jaxgpu": "jax", "torchgpu": "torch"}.get(name)
    if module and not importlib.util.find_spec(module):
        _no_gpu(request, f"{module} is not installed")
    if name.startswith("jax"):
        jax = pytest.importorskip("jax")
        try:
            device = jax.devices("gpu" if name == "jaxgpu" else "cpu")[0]
        except RuntimeError:
            _no_gpu(request, "JAX finds no GPU")
        with jax.enable_x64(name != "jax32"), jax.default_device(device):
            yield Library("jax", lambda array: jax.device_put(array, device), name != "jax32")
    elif name == "strict":
        strict = pytest.importorskip("array_api_strict")
        device = strict.Device("device1")
        yield Library(name, lambda array: strict.asarray(array, device=device))
    elif name == "torch":
        yield Library(name, pytest.importorskip("torch").from_numpy)
    elif name == "torchgpu":
        torch = pytest.importorskip("torch")
        if not torch.cuda.is_available():
            _no_gpu(request, "PyTorch finds no GPU")
        yield Library("torch", lambda array: torch.from_numpy(array).cuda())
    elif name == "cupy":
        yield Library(name, request.getfixturevalue("cupy").asarray)
    else:
        yield Library(name, np.asarray)


@pytest.fixture
def cupy(request):
    """CuPy with a device, or its stand-in."""
    if not importlib.util.find_spec("cupy"):
        _no_gpu(request, "cupy is not installed")
    if not (cupy := importlib.import_module("cupy")).is_available():
        _no_gpu(request, "CuPy finds no GPU")
    return cupy


@pytest.fixture(params=compiled.CHOICES)
def each_kernel_set(request, monkeypatch):
    """The host's kernels for each instruction set of this processor, and on the array API."""
    monkeypatch.setattr(compiled, "IN_USE", compiled.named(request.param))


@pytest.fixture(params=compiled.CHOICES[:-1])
def kernels(request, monkeypatch):
    """The compiled ones alone."""
    monkeypatch.setattr(compiled, "IN_USE", compiled.named(request.param))
    return compiled.IN_USE


@pytest.fixture
def float32_products(monkeypatch):
    """Lets narrow data take them, as it does on the array API."""
    monkeypatch.setattr(float32, "_LEAST_COMPILED_FEATURES", 0)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def jax():
    """JAX, with x64."""
    jax = pytest.importorskip("jax")
    with jax.enable_x64(True):
        yield jax


@pytest.fixture
def quick_compiles():
    """For tests of where JAX's arrays lie, or of its derivatives, which mostly wait for XLA."""
    config = pytest.importorskip("jax").config
    config.update("jax_disable_most_optimizations", True)
    yield
    config.update("jax_disable_most_optimizations", False)


@pytest.fixture
def pd():
    return pytest.importorskip("pandas")


@pytest.fixture
def sm():
    return pytest.importorskip("statsmodels.api")
