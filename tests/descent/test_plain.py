import numpy as np
import pytest

import xpreg
from tests.support import assert_close, assert_same_plane, exact, in_batches, noisy_plane
from xpreg import PlainGradientDescent as Plain
from xpreg.errors import DivergenceError, InputError


def reference(X, y, rate, epochs, size):
    A, w, step = np.c_[np.ones(len(y)), X], np.zeros(X.shape[1] + 1), 0
    for _ in range(epochs):
        for rows, targets in in_batches(size, A, y):
            w = w - rate(step) * (rows @ w - targets) @ rows / len(targets)
            step += 1
    return w


@pytest.mark.parametrize("size", [1, 8, 1000, None])
@pytest.mark.parametrize("schedule", [False, True])
def test_iterates_equal_the_reference_loop(xp, rng, size, schedule):
    X, y = xp.stored(*noisy_plane(rng, 30))
    rate, seen = lambda step: 0.01 / (1 + schedule * 0.1 * step), []
    solver = Plain(rate if schedule else 0.01, 4, size, "sequential", callback=seen.append)
    fit = xpreg.fit(xp(X), xp(y), solver=solver)
    assert not fit.converged
    assert [epoch.cost for epoch in seen] == list(fit.history)
    for epoch in seen:
        w = reference(X, y, rate, epoch.number, size or 30)
        assert_close(np.r_[epoch.intercept, epoch.coef], w)
        assert_close(epoch.cost, 0.5 * np.sum((X @ w[1:] + w[0] - y) ** 2))


@pytest.mark.parametrize("size", [64, 250_000])
def test_rows_that_are_read_in_blocks(rng, size):
    X, y = noisy_plane(rng, 300_001)
    masked = np.ma.masked_invalid(np.r_[X, [[np.nan] * 3]])
    solver = Plain(0.01, 1, size, "sequential")
    fit = xpreg.fit(masked, np.r_[y, 0], solver=solver, missing="drop")
    assert_close(np.r_[fit.intercept, fit.coef], reference(X, y, lambda _: 0.01, 1, size), 1e-10)


@pytest.mark.parametrize("sampling", ["shuffle", "random"])
def test_one_seed_gives_the_same_batches_everywhere(xp, rng, sampling):
    X, y = xp.stored(*noisy_plane(rng, 50))
    fit, same, other = (
        xpreg.fit(*data, solver=Plain(0.01, 3, 8, sampling, seed))
        for data, seed in (((xp(X), xp(y)), 5), ((X, y), 5), ((X, y), 6))
    )
    assert_same_plane(fit, same, xp.tolerance(1e-12))
    assert not np.allclose(same.coef, other.coef)


def test_a_shuffled_epoch_visits_each_row_once():
    fit = xpreg.fit(np.eye(10), np.ones(10), fit_intercept=False, solver=Plain(0.5, 1, 4))
    assert sorted(fit.coef) == [0.125] * 8 + [0.25] * 2


@pytest.mark.parametrize("alpha", [0, 20])
def test_all_rows_converge_to_the_closed_form(rng, alpha):
    X, y = noisy_plane(rng)
    X, w = X - X.mean(0), rng.random(200)
    fit = xpreg.fit(X, y, sample_weight=w, alpha=alpha, solver=Plain(0.8, 5000, None))
    assert fit.converged
    assert len(fit.history) < 5000
    assert_same_plane(fit, exact(X, y, w, alpha=alpha), 1e-8)


@pytest.mark.parametrize("size", [1, 16, None])
@pytest.mark.parametrize("epochs", [1, 50])
def test_divergence_names_a_rate_that_is_stable(xp, rng, size, epochs):
    X, y = noisy_plane(rng, 50)
    with pytest.raises(DivergenceError, match="stable learning_rate") as caught:
        xpreg.fit(xp(100 * X), xp(y), solver=Plain(0.1, epochs, size))
    stable = Plain(caught.value.stable_learning_rate, 5, size)
    assert xpreg.fit(100 * X, y, solver=stable).history[-1] < 0.5 * y @ y


@pytest.mark.parametrize(
    "arguments", [(0, 5), (-1, 5), (0.1, None), (0.1, 0), (0.1, 5, 0), (0.1, 5, 1, "sorted")]
)
def test_settings_are_checked(arguments):
    with pytest.raises(InputError, match="must be"):
        Plain(*arguments)


def test_rows_too_long_for_any_rate_are_named_as_the_cause(rng):
    X, y = noisy_plane(rng)
    X[3, 1] = 1e200
    with pytest.raises(xpreg.errors.InputError, match="Rescale"):
        xpreg.fit(X, y, solver=xpreg.PlainGradientDescent(1e-3, 2))
