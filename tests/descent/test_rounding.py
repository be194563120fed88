"""Outliers hide a direction from least squares, but not from a loss that withstands them."""

import numpy as np
import pytest

import xpreg
from tests.support import assert_close
from xpreg.errors import RankWarning
from xpreg.losses import Huber, Quantile

LOSSES = [Huber(), Huber(1.0), Quantile(), Quantile(0.8)]


def durations(rng, dtype="f2", first=1990, unit=1):
    start, duration = first + unit * rng.integers(30, size=600), rng.integers(4, size=600)
    y = 10 * duration + rng.normal(size=600)
    y[:12] += 3000
    return np.c_[start, start + unit * duration].astype(dtype), y


@pytest.mark.parametrize("loss", LOSSES, ids=str)
@pytest.mark.parametrize(("dtype", "first", "unit"), [("f2", 1990, 1), ("f4", 1.7e9, 128)])
def test_a_duration_behind_outliers(rng, loss, dtype, first, unit):
    X, y = durations(rng, dtype, first, unit)
    fit = xpreg.fit(X, y, loss=loss)
    assert fit.converged
    assert fit.rank == 2
    assert_close(unit * fit.coef, [-10, 10], 0.02)
    assert_close(fit.coef, xpreg.fit(X.astype(float), y, loss=loss).coef, 1e-5)


def test_one_target_that_needs_it_is_enough(rng):
    peer = pytest.importorskip("sklearn.linear_model").QuantileRegressor(alpha=0)
    X, y = durations(rng)
    targets = np.c_[rng.normal(size=600), y]
    batches = [(X[:250], targets[:250]), (X[250:], targets[250:])]
    expected = [peer.fit(X.astype(float), target).coef_ for target in targets.T]
    assert_close(xpreg.fit_batches(batches, loss=Quantile()).coef, expected, 1e-5, 1e-6)


@pytest.mark.parametrize("loss", LOSSES, ids=str)
@pytest.mark.parametrize("noise", [0, 1])
@pytest.mark.parametrize("dtype", ["f2", "f4"])
def test_a_rounded_copy_stays_dependent(rng, loss, noise, dtype):
    celsius = 10 + 9 * rng.normal(size=600)
    y = celsius + noise * rng.normal(size=600)
    y[:12] += 3000
    with pytest.warns(RankWarning):
        fit = xpreg.fit(np.c_[celsius, 1.8 * celsius + 32].astype(dtype), y, loss=loss)
    assert_close(fit.coef, np.array([1, 1.8]) / (1 + 1.8**2), 0.03)
