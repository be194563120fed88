"""Data on the device. In quick mode NumPy stands in for CuPy, so that this code cannot rot."""

import functools

import numpy as np
import pytest

import xpreg
from benchmarks.peers import BARE, bare, need

SHAPES = [(100_000_000, 10), (10_000_000, 100), (1_000_000, 1000)]


@pytest.fixture(scope="module")
def library(quick):
    if quick:
        return np
    if not (cupy := need("cupy")).is_available():
        pytest.skip("CuPy finds no GPU")
    return cupy


@functools.lru_cache(maxsize=1)
def make_problem(library, n, d):
    """Each row comes twice, with opposite noise. In whole numbers, the slopes are then exact."""
    random, half = library.random.default_rng(0), n // 2
    X = random.random((n, d))
    X *= 1024
    library.floor(X, out=X)
    X[half:] = X[:half]
    slopes, noise = library.arange(1.0, d + 1), library.floor(1024 * d * random.random(half))
    return X, X @ slopes + library.concatenate([noise, -noise]), slopes


def on_jax(library, X, y):
    jax = need("jax")
    with jax.enable_x64(True):
        arrays = jax.device_put((X, y)) if library is np else map(jax.dlpack.from_dlpack, (X, y))
        return library.from_dlpack(xpreg.fit(*arrays).coef.block_until_ready())


CONTENDERS = {
    "xpreg": lambda library, X, y: xpreg.fit(X, y).coef,
    BARE: lambda library, X, y: bare(X, y, library),
    "xpreg on JAX": on_jax,
    "cuML": lambda library, X, y: need("cuml").LinearRegression().fit(X, y).coef_,
    "cupy.linalg.lstsq": lambda library, X, y: library.linalg.lstsq(X, y, rcond=None)[0],
}


@pytest.mark.parametrize("name", CONTENDERS)
@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_on_the_device(measure, shrink, library, shape, name):
    X, y, slopes = make_problem(library, *shrink(*shape))

    def solve():
        # Reading a number back waits for the device.
        coef = CONTENDERS[name](library, X, y)
        return float(library.linalg.norm(coef - slopes) / library.linalg.norm(slopes))

    group = f"{shape[0]:,} × {shape[1]:,}, GPU"
    try:
        measure(group, name, solve, lambda error: {"error": error}, library.__name__)
    except (MemoryError, RuntimeError, OverflowError) as error:
        if name.startswith("xpreg"):
            raise
        pytest.skip(f"{name} does not run at this size: {error}")
