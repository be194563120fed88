"""Each way to solve the effects' equations gives the dummy regression."""

import numpy as np
import pytest

import xpreg
from tests.support import assert_close, in_batches
from tests.tables import dummies
from xpreg.absorb import elimination, normal
from xpreg.errors import ConvergenceError

WAYS = {
    "factored": [],
    "rounds": [(elimination, "_FEW", 2)],
    "rounds, then iterated": [(elimination, "_FEW", 30), (elimination, "_MOST_DENSE", 0)],
    "no complement": [(elimination, "_FREE_PRODUCTS", 0), (elimination, "_PRODUCTS_PER_PAIR", 0)],
    "by passes": [(normal, "_MOST_PAIRS", 0), (normal, "_PAIRS_PER_LEVEL", 0)],
}


def movers(rng, n_effects, n_workers=200, n_firms=50):
    """Workers stay at their firm or move to the next, which leaves chains of firms."""
    worker = np.repeat(np.arange(n_workers), 4)
    firm = rng.integers(n_firms, size=n_workers)[worker] + (rng.random(len(worker)) < 0.15)
    year = np.arange(len(worker)) % 4
    # Age is year less cohort, a dependency that no two of the effects show.
    labels = np.c_[worker, firm, year, year + worker % 5][:, :n_effects]
    X = rng.normal(size=(len(worker), 2)) + firm[:, None] / 10
    return X, X @ [1, 2] + firm + rng.normal(size=len(worker)), labels


@pytest.mark.parametrize("n_effects", [2, 4])
@pytest.mark.parametrize("way", WAYS)
def test_each_way(rng, monkeypatch, way, n_effects):
    for setting in WAYS[way]:
        monkeypatch.setattr(*setting)
    X, y, labels = movers(rng, n_effects, *[60, 15] * (way == "by passes"))
    w = rng.uniform(0.5, 2, len(y))
    fit = xpreg.fit_batches([(a, b, c, None, d) for a, b, c, d in in_batches(130, X, y, w, labels)])
    A = np.c_[X, dummies(*labels.T)]
    best, _, rank, _ = np.linalg.lstsq(A * w[:, None] ** 0.5, y * w**0.5, 1e-10)
    assert_close(fit.coef, best[:2], 1e-10)
    assert_close(fit.predict(X, absorb=labels), A @ best, 0, 1e-8)
    assert fit.df_resid == len(y) - rank


def test_an_unconverged_fit_is_never_returned(rng, monkeypatch):
    for setting in [*WAYS["no complement"], (elimination, "_MOST_STEPS", 3)]:
        monkeypatch.setattr(*setting)
    X, y, labels = movers(rng, 2)
    with pytest.raises(ConvergenceError, match="did not converge") as caught:
        xpreg.fit(X, y, absorb=labels)
    assert caught.value.fit is None


def test_a_chain_of_many_levels(rng):
    """Iterations would take a step for each link. X is made to have nothing in common with it."""
    links = np.repeat(np.arange(20_000), 2)
    labels = np.c_[links // 2, (links + 1) // 2]
    x = np.repeat(rng.normal(size=20_000), 2) * np.resize([1, -1], len(links))
    fit = xpreg.fit(x + links, 3 * x + np.sqrt(links), absorb=labels)
    assert_close(fit.coef, [3], 1e-10)
