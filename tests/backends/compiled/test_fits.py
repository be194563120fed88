"""Whole fits through the compiled kernels, and how those are chosen."""

import _thread
import os
import signal
import subprocess
import sys

import numpy as np
import pytest

import xpreg
from tests.support import (
    ROOT,
    array_api_kernels,
    assert_close,
    assert_same_plane,
    conditioned,
    exact,
    in_batches,
    noisy_plane,
)
from xpreg.backends import compiled
from xpreg.data import Rows
from xpreg.descent import plain, sweep
from xpreg.losses import Huber, LogCosh, Quantile, Squared


@pytest.mark.parametrize(
    "loss", [Squared(), Huber(), Huber(0.5), LogCosh(), Quantile(0.3)], ids=repr
)
@pytest.mark.parametrize(
    ("batch_size", "sampling", "options"),
    [
        (1, "shuffle", {}),
        (1, "sequential", {"fit_intercept": False, "alpha": 3.0}),
        (7, "shuffle", {"alpha": 3.0, "missing": "drop"}),
        (40, "random", {}),
    ],
)
def test_plain_descent_takes_the_same_steps(
    kernels, rng, monkeypatch, loss, batch_size, sampling, options
):
    X, y = noisy_plane(rng, 101, 9)
    y, weights = np.c_[y, -2 * y], rng.random(101) * (np.arange(101) % 9 > 0)
    X[5, 2] = np.nan if "missing" in options else 0
    solver = xpreg.PlainGradientDescent(lambda t: 3e-3 / (1 + t / 99), 3, batch_size, sampling)
    options = options | {"loss": loss, "solver": solver}

    def fits():
        stream = xpreg.fit_batches(in_batches(45, X, y, weights), **options)
        return xpreg.fit(X, y, sample_weight=weights, **options), stream

    with array_api_kernels():
        expected = fits()
    monkeypatch.delattr(plain, "sweep")
    for module in (plain, sweep):
        monkeypatch.setattr(module, "most_rows", lambda rows: 45)
    for fit, default in zip(fits(), expected, strict=True):
        assert_same_plane(fit, default, 1e-11)
        assert_close(fit.history, default.history)


def test_a_subclass_of_a_built_in_loss_keeps_its_own_derivative(kernels, rng):
    class Doubled(Squared):
        def derivative(self, prediction, target, smoothing=None):
            return 2 * (prediction - target)

    X, y = noisy_plane(rng)
    doubled = xpreg.fit(X, y, loss=Doubled(), solver=xpreg.PlainGradientDescent(1e-3, 2))
    assert_same_plane(doubled, xpreg.fit(X, y, solver=xpreg.PlainGradientDescent(2e-3, 2)))


@pytest.mark.parametrize("condition", [200, 1e4, 1e7])
def test_ill_conditioned_data_gets_its_last_digits_at_any_size(kernels, rng, condition):
    """Copies of the same rows have the same solution, which exact arithmetic can afford."""
    X, y = conditioned(rng, 200, 6, condition, 1.0)
    X = X * np.geomspace(1e-2, 1e3, 6) + 10
    expected = exact(X, y)
    fit = xpreg.fit(np.tile(X, (6000, 1)), np.tile(y, 6000))
    assert_close(fit.coef, expected.coef, 3e-16)
    assert_close(fit.intercept, expected.intercept, 3e-16)


@pytest.mark.parametrize("size", [1.0, 1e-110, 1e110])
def test_a_factor_that_skips_its_residual_pass_still_holds_the_solution(kernels, rng, size):
    X, y = conditioned(rng, 20_000, 6, 400, 1e-2)
    fit, expected = xpreg.fit(size * X, y), exact(size * X, y)
    assert fit.factor_error > 0
    assert_close(fit.coef, expected.coef, 2e-13)
    assert_close(xpreg.SufficientStats.from_fit(fit).fit().coef, expected.coef, 2e-13)


@pytest.fixture
def interruptible():
    """A process that was started in the background ignores the signal."""
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, handler)


def test_an_interrupt_ends_a_pass_within_a_few_blocks(kernels, monkeypatch, interruptible):
    X, stored, sizes = np.broadcast_to(np.arange(10.0), (10**10, 10)), Rows.stored, []

    def interrupting(rows, index):
        sizes.append(len(index))
        if index.start == 0:
            _thread.interrupt_main()
        return stored(rows, index)

    monkeypatch.setattr(Rows, "stored", interrupting)
    with pytest.raises(KeyboardInterrupt):
        xpreg.fit(X, X[:, 0])
    assert max(sizes) < 10**6
    assert sum(sizes) < len(X) / 10


def describe(setting, *lines):
    code = "\n".join([*lines, "from xpreg.backends import compiled; print(compiled.describe())"])
    environment = os.environ | {"XPREG_KERNELS": setting}
    done = subprocess.run(
        [sys.executable, "-c", code],
        cwd=ROOT / "src",
        env=environment,
        capture_output=True,
        text=True,
    )
    return done.stdout + done.stderr


def test_the_environment_chooses_the_kernels(kernels):
    assert describe(kernels.name) == f"compiled ({kernels.name})\n"
    assert describe("") == f"compiled ({compiled.CHOICES[0]})\n"
    assert "as XPREG_KERNELS asks" in describe("array-api")
    assert "XPREG_KERNELS is 'fast'. Here it can be: " in describe("fast")


def test_without_the_extension_the_array_api_serves():
    absent = "import sys; sys.modules['xpreg.backends.compiled._native'] = None"
    fit = "import xpreg; print(xpreg.fit([0, 1, 2, 3], [1, 3, 4, 8]).coef)"
    assert describe("", absent, fit).startswith(
        "[2.2]\narray API, as the C extension was not built"
    )
