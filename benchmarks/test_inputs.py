"""What dtypes, weights, frames and other libraries' arrays cost beside a plain array."""

import importlib.util
from contextlib import nullcontext
from functools import partial

import numpy as np
import pytest

import xpreg
from benchmarks.peers import bare, need
from benchmarks.problems import problem
from benchmarks.report import AGAINST_BARE, BARE, NARROW_SHAPES, label


@pytest.mark.parametrize(("shape", "form"), AGAINST_BARE, ids=str)
def test_against_the_bare_equations(race, shrink, shape, form):
    description = {
        "float64": ("mixed",),
        "Fortran": ("mixed", "float64", "F"),
        "float32": ("mixed", "float32"),
        "float32, independent": ("offset", "float32"),
        "condition 100": ("correlated",),
    }
    data = problem(*shrink(*shape), *description.get(form, (form,)))
    with pytest.warns() if form == "dummy trap" else nullcontext():
        ours = partial(xpreg.fit, data.X, data.y)
        race(
            f"{label(shape)}, {form}, in turns",
            {BARE: partial(bare, data.X, data.y), "xpreg": ours},
        )
        assert data.error(ours().coef) < (1e-5 if "float32" in form else 1e-12)


@pytest.mark.parametrize("shape", NARROW_SHAPES, ids=str)
def test_other_inputs(race, shrink, shape):
    data, jax = problem(*shrink(*shape), "mixed"), need("jax")
    X, y, polars = data.X, data.y, need("polars").DataFrame(data.X)
    with jax.enable_x64(True):
        inputs = {
            "array": (X, y),
            "pandas": (need("pandas").DataFrame(X), y),
            "Polars": (polars, y),
            "JAX": jax.block_until_ready(jax.device_put((X, y), jax.devices("cpu")[0])),
        }
    if importlib.util.find_spec("torch"):
        inputs["PyTorch"] = tuple(map(need("torch").from_numpy, (X, y)))
    contenders = {name: partial(_slopes, *arrays) for name, arrays in inputs.items()}
    weights = np.random.default_rng(0).uniform(0.5, 2, len(y))
    contenders["weights"] = partial(_slopes, X, y, sample_weight=weights)
    race(f"inputs, {label(shape)}", contenders, 11)


def _slopes(X, y, **options):
    return xpreg.fit(X, y, **options).coef
