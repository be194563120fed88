"""What standard errors, cross-validation, stacks of problems and the import cost."""

import subprocess
import sys

import numpy as np
import pytest

import xpreg
from benchmarks.peers import need
from benchmarks.problems import problem


def statsmodels_hc1(X, y):
    return need("statsmodels.api").OLS(y, np.c_[np.ones(len(y)), X]).fit(cov_type="HC1").bse


EXTRAS = {
    "fit alone": xpreg.fit,
    "classical errors": lambda X, y: xpreg.fit(X, y).stderr,
    "HC1": lambda X, y: xpreg.fit(X, y, cov_type="HC1").stderr,
    "100 penalties, 5 folds": lambda X, y: xpreg.fit(X, y, alpha=xpreg.CrossValidation(5, 100)),
    "statsmodels HC1": statsmodels_hc1,
}


@pytest.mark.parametrize("name", EXTRAS)
def test_beyond_the_fit(measure, shrink, name):
    data = problem(*shrink(500_000, 100))
    measure(
        "beyond the fit", name, lambda: EXTRAS[name](data.X, data.y), once="statsmodels" in name
    )


@pytest.mark.parametrize("folds", [30, 300])
def test_folds(measure, folds):
    data, search = problem(3_000, 10), xpreg.CrossValidation(folds)
    measure("folds", f"{folds} folds", lambda: xpreg.fit(data.X, data.y, alpha=search))


@pytest.mark.parametrize("name", ["loop of numpy.linalg.lstsq", "NumPy", "JAX", "JAX under jit"])
def test_stack(measure, shrink, name):
    rng, (count, _) = np.random.default_rng(0), shrink(10_000, 5)
    X, y = rng.normal(size=(count, 100, 5)), rng.normal(size=(count, 100))
    if name.startswith("loop"):
        measure("stack", name, lambda: list(map(np.linalg.lstsq, X, y)))
    elif name == "NumPy":
        measure("stack", name, lambda: xpreg.lstsq(X, y))
    else:
        jax = need("jax")
        solve = xpreg.lstsq if name == "JAX" else jax.jit(xpreg.lstsq)
        with jax.enable_x64(True):
            X, y = jax.device_put((X, y))
            measure("stack", name, lambda: jax.block_until_ready(solve(X, y)), None, "jax", 15)


@pytest.mark.parametrize("module", ["numpy", "xpreg"])
def test_import(measure, module):
    command = [sys.executable, "-c", f"import {module}"]
    measure("import", module, lambda: subprocess.run(command, check=True))
