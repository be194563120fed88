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


@pytest.mark.parametrize("name", ["float32", "bfloat16"])
def test_subnormal_values_are_converted_exactly(name):
    info, backend = jax.numpy.finfo(name), backends.named("jax:cpu")
    counts = np.array([0, 1, -1, 5, 2**info.nmant - 1, -(2**info.nmant), 2**60])
    wide = counts * 2.0 ** (info.minexp - info.nmant)
    with backend.scope():
        narrow = backend.cast(backend.from_host(wide), info.dtype)
        assert np.asarray(narrow).astype(float).tolist() == wide.tolist()
        assert np.asarray(backend.cast(narrow)).tolist() == wide.tolist()


@pytest.mark.parametrize("scale", [1, 1e20])
def test_subnormal_float32_data(rng, scale):
    X = (1e-39 * rng.normal(size=(200, 3))).astype("f4")
    y = (scale * (X.astype(float) @ [1, 2, 3])).astype("f4")
    with jax.enable_x64(False):
        fit, on_jax = xpreg.fit(X, y, backend="jax"), jax.device_put((X, y))
        slopes = [fit.coef, xpreg.lstsq(*on_jax)[0], jax.jit(xpreg.lstsq)(*on_jax)[0]]
        predictions = [fit.predict(on_jax[0]), jax.jit(fit.predict)(on_jax[0])]
    np.testing.assert_allclose(np.array(slopes, float) / scale, [[1, 2, 3]] * 3, 1e-5)
    np.testing.assert_allclose(np.array(predictions, float), [y, y], 0, 1e-5 * float(y.max()))


def test_lstsq_gives_nan_for_a_subnormal_float64_column(rng):
    X = rng.normal(size=(2, 50, 3))
    X[0, :, 0] *= 1e-310
    X[1, 0, 0] = 1e-310
    with jax.enable_x64(True):
        coef = np.asarray(jax.jit(xpreg.lstsq)(X, X @ [1.0, 2.0, 3.0])[0])
    assert np.isnan(coef[0]).all()
    np.testing.assert_allclose(coef[1], [1, 2, 3], 1e-12)


@pytest.mark.parametrize("n_vmaps", [0, 1, 2])
def test_a_float32_trace_keeps_float64s_digits(rng, n_vmaps):
    X = rng.normal(size=(2, 2, 30, 3)).astype("f4")
    X[..., 1] = X[..., 0] + 1e-3 * X[..., 1]
    y, solve = rng.normal(size=(2, 2, 30)).astype("f4"), jax.jit(xpreg.lstsq)
    for _ in range(n_vmaps):
        solve = jax.vmap(solve)
    with jax.enable_x64(False):
        coef = solve(X, y)[0]
    assert coef.dtype == np.float32
    for at in np.ndindex(2, 2):
        expected = np.linalg.lstsq(np.c_[X[at], np.ones(30)], y[at].astype(float))[0]
        np.testing.assert_allclose(coef[at], expected[:3], 2e-7)


@pytest.mark.parametrize("sizes", [(1e-310, 1e-310), (1e-310, 1e-5), (1e-305, 1e-305)], ids=str)
def test_data_that_a_cpu_would_flush_is_refused(jax, rng, sizes):
    X = rng.normal(size=(50, 2))
    X, y = X * sizes[0], (X @ [1, 2] + 3) * sizes[1]
    fit = xpreg.fit(X, y)
    with jax.enable_x64(True), jax.default_device(jax.devices("cpu")[0]):
        rows = jax.numpy.asarray(X)
        calls = [lambda: xpreg.fit(rows, y, backend="jax"), lambda: fit.predict(rows)]
        for call in [*calls, lambda: jax.jit(fit.predict)(rows)]:
            with pytest.raises(xpreg.errors.InputError, match="as zero"):
                call()


def test_a_harmless_underflow_is_taken(jax, rng):
    X = rng.normal(size=(50, 2))
    X[:30, 0] = 1e-310
    fit = xpreg.fit(X, X @ [1, 2] + 3, backend="jax")
    np.testing.assert_allclose(fit.coef, [1, 2], 1e-12)
    np.testing.assert_allclose(fit.predict(X[:1]), 2 * X[:1, 1] + 3, 1e-12)
