import logging

import numpy as np
import pytest

import xpreg
from tests.support import assert_same_plane, exact, noisy_plane
from xpreg import backends

jax = pytest.importorskip("jax")


def test_float64_data_is_computed_in_float64_without_x64(rng):
    X, y = noisy_plane(rng, 25_000)
    X[:, 0] += 1e9
    with jax.enable_x64(False):
        fit = xpreg.fit(X, y, backend="jax")
        assert not jax.config.jax_enable_x64
    assert isinstance(fit.coef, jax.Array)
    assert_same_plane(fit, exact(X, y))


def test_products_ask_for_full_precision():
    with backends.named("jax").scope():
        traced = jax.jit(lambda Z: Z.T @ Z).trace(np.ones((4, 4), "f4"))
        assert "HIGHEST" in traced.lower(lowering_platforms=("cuda",)).as_text()


@pytest.mark.parametrize(
    "solver", [None, xpreg.GradientDescent(), xpreg.PlainGradientDescent(0.01, 2, 64)]
)
@pytest.mark.parametrize("n", [100, 100_001])
def test_a_second_fit_compiles_nothing(rng, caplog, solver, n):
    first, second = (tuple(map(jax.device_put, noisy_plane(rng, n))) for _ in range(2))
    xpreg.fit(*first, solver=solver).coef.block_until_ready()
    with jax.log_compiles(), caplog.at_level(logging.WARNING):
        xpreg.fit(*second, solver=solver).coef.block_until_ready()
    assert "Compiling" not in caplog.text


def test_a_prediction_can_be_traced(rng):
    X, y = noisy_plane(rng)
    fit = xpreg.fit(X, y)
    np.testing.assert_allclose(jax.jit(fit.predict)(X), fit.predict(X), atol=1e-5)


@pytest.mark.parametrize("x64", [True, False])
def test_a_result_may_first_be_read_inside_jit(jax, rng, x64):
    X, y = noisy_plane(rng)
    with jax.enable_x64(x64):
        fit = xpreg.fit(jax.numpy.asarray(X), jax.numpy.asarray(y))
        inside = jax.jit(lambda scale: scale * fit.coef)(1.0)
        for coef in (inside, fit.coef + 0):
            np.testing.assert_allclose(coef, xpreg.fit(X, y).coef, 1e-5)


def test_a_trace_in_float32_leaves_a_fit_its_digits(rng):
    (X, y), on_device = noisy_plane(rng), jax.numpy.asarray
    fit = xpreg.fit(X, y)
    with jax.enable_x64(False):
        kept = jax.jit(fit.predict), jax.jit(lambda X: X[:, 0] + y)
        for function in kept:
            function(on_device(X))
        np.testing.assert_allclose(fit.predict(on_device(X)), fit.predict(X), atol=1e-5)
        assert_same_plane(xpreg.fit(X, y, backend="jax"), exact(X, y))
