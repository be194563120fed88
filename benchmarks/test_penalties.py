"""Sparse ridge, the lasso and bounds, beside scikit-learn and skglm at no better accuracy."""

import importlib.util
import warnings
from functools import partial

import numpy as np
import pytest

import xpreg
from benchmarks.peers import need
from benchmarks.problems import problem, words
from benchmarks.report import SPARSE_SHAPES, WIDE_SHARES, label
from tests.support import worst_gains

#: How near the slopes of the ridge fits must come to the optimum's.
ACCURACY = 1e-8


def distance(coef, best):
    return np.linalg.norm(coef - best) / np.linalg.norm(best)


@pytest.mark.parametrize(("shape", "per_row", "zipf"), SPARSE_SHAPES, ids=str)
def test_sparse_ridge(race, quick, shape, per_row, zipf):
    """`Ridge` gets the loosest of its tolerances, by powers of ten, that is accurate enough."""
    Ridge = need("sklearn.linear_model").Ridge
    X, y = words(*((3000, 1500) if quick else shape), per_row, zipf)
    best = Ridge(solver="lsqr", tol=1e-15).fit(X, y).coef_
    peers = (Ridge(tol=10.0**-power) for power in range(4, 15))
    peer = next(model for model in peers if distance(model.fit(X, y).coef_, best) < ACCURACY)
    group, ours = f"sparse ridge, {label(shape)}", partial(xpreg.fit, X, y, alpha=1.0)
    assert distance(ours().coef, best) < ACCURACY
    contenders = {"xpreg": ours, "Ridge": partial(peer.fit, X, y)}
    race(group, contenders | {"Ridge by default": partial(Ridge().fit, X, y)})


def test_sparse_memory(measure, benchmark, quick):
    shape, per_row, zipf = SPARSE_SHAPES[0]
    X, y = words(*((3000, 1500) if quick else shape), per_row, zipf)
    size = X.data.nbytes + X.indices.nbytes + X.indptr.nbytes
    measure("sparse memory", "xpreg", partial(xpreg.fit, X, y, alpha=1.0))
    benchmark.extra_info["sizes of X"] = 1e6 * benchmark.extra_info["megabytes"] / size


def gains(X, y, coef, l1, lower=-np.inf):
    """The worst violation of the optimality conditions, for unit columns and a unit target."""
    A, c = X - X.mean(axis=0), y - y.mean()
    gradient = (A @ coef - c) @ A
    return (
        worst_gains(coef, gradient, l1, lower) / np.linalg.norm(A, axis=0)
    ).max() / np.linalg.norm(c)


@pytest.fixture(scope="module")
def tall(shrink):
    """Half of the true slopes are zero, and half of the rest negative."""
    X = problem(*shrink(500_000, 100), "mixed").X
    rng = np.random.default_rng(1)
    return X, X @ (rng.normal(size=X.shape[1]) * (np.arange(X.shape[1]) % 2)) + rng.normal(
        size=len(X)
    )


def test_tall(race, tall):
    (X, y), models = tall, need("sklearn.linear_model")
    l1 = 0.01 * len(y)
    contenders = {
        "plain fit": partial(xpreg.fit, X, y),
        "lasso": partial(xpreg.fit, X, y, l1=l1),
        "non-negative": partial(xpreg.fit, X, y, bounds=(0, None)),
        "Lasso": partial(models.Lasso(0.01).fit, X, y),
        "positive=True": partial(models.LinearRegression(positive=True).fit, X, y),
    }
    assert gains(X, y, contenders["lasso"]().coef, l1) < 1e-12
    assert gains(X, y, contenders["non-negative"]().coef, 0.0, 0.0) < 1e-12
    race("tall selection", contenders, 15)


def test_tall_path(race, tall):
    (X, y), peer = tall, need("sklearn.linear_model").LassoCV(cv=5)
    contenders = {
        "xpreg": partial(xpreg.fit, X, y, l1=xpreg.CrossValidation(5, 100)),
        "xpreg.LassoCV": partial(xpreg.LassoCV(cv=5).fit, X, y),
        "LassoCV": partial(peer.fit, X, y),
    }
    race("lasso path", contenders)


@pytest.mark.parametrize("share", WIDE_SHARES)
def test_wide(race, quick, share):
    """The peers keep their default tolerances, at which they are far less accurate."""
    rng, (n, d) = np.random.default_rng(0), (50, 1200) if quick else (500, 20_000)
    X = rng.normal(size=(n, d))
    y = X[:, :20] @ rng.normal(size=20) + rng.normal(size=n)
    l1 = share * abs((y - y.mean()) @ X).max()
    contenders = {
        "xpreg": partial(xpreg.fit, X, y, l1=l1),
        "scikit-learn": partial(need("sklearn.linear_model").Lasso(l1 / n).fit, X, y),
    }
    if importlib.util.find_spec("skglm"):
        contenders["skglm"] = partial(need("skglm").Lasso(l1 / n).fit, X, y)
    assert gains(X, y, contenders["xpreg"]().coef, l1) < 1e-12
    with warnings.catch_warnings(action="ignore"):
        race(f"wide lasso, {share} of the largest penalty", contenders)
