"""The closed form beside the bare normal equations, the peers and the floor."""

import os
import timeit
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import xpreg
from benchmarks.peers import BARE, CONTENDERS, QUICK, THROUGH_ORIGIN
from benchmarks.problems import problem

pytestmark = pytest.mark.filterwarnings("ignore")

SHAPES = [(4_000_000, 10), (500_000, 100), (50_000, 1000)]
PAIR = ["xpreg", BARE]
CASES = [
    *((shape, "float64", name) for shape in SHAPES for name in [*CONTENDERS, "floor"]),
    *((SHAPES[1], "condition 1e10", name) for name in (*PAIR, "scikit-learn")),
    ((1_000_000, 100), "float64", "xpreg"),
    ((100_000, 1000), "float64", "xpreg"),
    ((400_000, 10), "float64", "xpreg"),
]


@pytest.fixture(scope="session")
def matrix_rate(quick):
    """Floating-point operations a second."""
    A = np.ones((200, 200) if quick else (2000, 2000))
    return 2 * len(A) ** 3 / min(timeit.repeat(lambda: A @ A, number=1, repeat=5))


@pytest.mark.parametrize(("shape", "form", "name"), CASES, ids=str)
def test_numpy(measure, benchmark, shrink, matrix_rate, shape, form, name):
    data = problem(*shrink(*shape), "mixed" if form == "float64" else form)
    X, y, group = data.X, data.y, f"{shape[0]:,} × {shape[1]:,}, {form}"
    if name == "floor":
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            measure(group, name, lambda: list(pool.map(np.max, np.array_split(X, os.cpu_count()))))
        least = max(benchmark.stats["median"], X.size * X.shape[1] / matrix_rate)
        benchmark.extra_info["seconds"] = least
        return
    solve = CONTENDERS[name]
    solve(X[:500, -5:], y[:500])  # For its imports.
    coef = measure(group, name, lambda: solve(X, y), once=name not in QUICK)
    benchmark.extra_info["error"] = data.error(coef, name not in THROUGH_ORIGIN)
    if name == "xpreg":
        assert benchmark.extra_info["error"] < (1e-9 if form == "float64" else 1e-5)


@pytest.mark.parametrize("name", ["xpreg", "jax.numpy.linalg.lstsq"])
def test_jax(measure, shrink, name):
    jax, data = pytest.importorskip("jax"), problem(*shrink(500_000, 100))
    solve = (
        (lambda X, y: xpreg.fit(X, y, backend="jax").coef) if name == "xpreg" else CONTENDERS[name]
    )
    with jax.enable_x64(True):
        X, y = jax.block_until_ready(jax.device_put((data.X, data.y)))
        measure(
            "500,000 × 100, JAX",
            name,
            lambda: jax.block_until_ready(solve(X, y)),
            lambda coef: {"error": data.error(coef, name == "xpreg")},
            backend="jax",
        )
