"""The closed form beside the bare normal equations, the peers and the floor."""

import timeit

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
    *((shape, form, name) for shape in SHAPES for form in ("float32", "Fortran") for name in PAIR),
    *((SHAPES[1], form, name) for form in ("dummy trap", "exact fit") for name in PAIR),
    *((SHAPES[1], "condition 1e10", name) for name in (*PAIR, "scikit-learn")),
    *(((100, 5), "float64", name) for name in ("xpreg", "scikit-learn")),
    ((1_000_000, 100), "float64", "xpreg"),
    ((100_000, 1000), "float64", "xpreg"),
    ((400_000, 10), "float64", "xpreg"),
]
FORMS = {"float64": (), "float32": ("offset", "float32"), "Fortran": ("offset", "float64", "F")}


@pytest.fixture(scope="session")
def matrix_rate(quick):
    """Floating-point operations a second."""
    A = np.ones((200, 200) if quick else (2000, 2000))
    return 2 * len(A) ** 3 / min(timeit.repeat(lambda: A @ A, number=1, repeat=5))


@pytest.mark.parametrize(("shape", "form", "name"), CASES, ids=str)
def test_numpy(measure, benchmark, shrink, matrix_rate, shape, form, name):
    data = problem(*shrink(*shape), *FORMS.get(form, (form,)))
    X, y, group = data.X, data.y, f"{shape[0]:,} × {shape[1]:,}, {form}"
    if name == "floor":
        measure(group, name, lambda: X @ X[0])
        least = max(benchmark.stats["median"], X.size * X.shape[1] / matrix_rate)
        benchmark.extra_info["seconds"] = least
        return
    # The bare equations have no answer to a singular design.
    scored = form != "dummy trap" or name != BARE
    solve, small = CONTENDERS[name], len(y) < 1000
    solve(X[:500, -5:], y[:500])  # For its imports.
    once = not (small or name in QUICK)
    coef = measure(group, name, lambda: solve(X, y), rounds=201 if small else None, once=once)
    if scored:
        benchmark.extra_info["error"] = data.error(coef, name not in THROUGH_ORIGIN)
    if name == "xpreg":
        assert benchmark.extra_info["error"] < (1e-9 if form in ("float64", "Fortran") else 1e-5)


@pytest.mark.parametrize("name", ["xpreg", "jax.numpy.linalg.lstsq"])
def test_jax(measure, shrink, name):
    jax, data = pytest.importorskip("jax"), problem(*shrink(500_000, 100))
    solve = (lambda X, y: xpreg.fit(X, y).coef) if name == "xpreg" else CONTENDERS[name]
    with jax.enable_x64(True):
        X, y = jax.block_until_ready(jax.device_put((data.X, data.y)))
        measure(
            "500,000 × 100, JAX",
            name,
            lambda: jax.block_until_ready(solve(X, y)),
            lambda coef: {"error": data.error(coef, name == "xpreg")},
            backend="jax",
        )
