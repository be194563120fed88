"""With no backend named, NumPy computes on the memory of JAX's and PyTorch's CPU arrays."""

import subprocess
import sys

import numpy as np
import pytest

import xpreg
from tests.support import (
    ROOT,
    assert_close,
    assert_same_plane,
    exact,
    host,
    in_batches,
    noisy_plane,
)
from xpreg.backends import HOST
from xpreg.data import Reading, open_rows
from xpreg.factor import parts


@pytest.fixture(params=["jax", "torch"])
def library(request):
    module = pytest.importorskip(request.param)
    if request.param == "torch":
        yield request.param, module.from_numpy, module
        return
    with module.enable_x64(True):
        yield request.param, lambda a: module.device_put(a, module.devices("cpu")[0]), module.numpy


@pytest.fixture
def computed_on(monkeypatch):
    names, factorise = set(), parts._factorise_part
    watched = lambda purpose, rows: names.add(rows.backend.name) or factorise(purpose, rows)  # noqa: E731
    monkeypatch.setattr(parts, "_factorise_part", watched)
    return names


def _estimator(X, y, backend):
    pytest.importorskip("sklearn")
    return xpreg.LinearRegression(backend=backend).fit(X, y).result_


def _statistics(X, y, backend):
    first = xpreg.SufficientStats.from_data(X[:50], y[:50], backend=backend)
    return first.updated(X[50:], y[50:]).fit()


WAYS = {
    "fit": xpreg.fit,
    "batches": lambda X, y, backend: xpreg.fit_batches(in_batches(50, X, y), backend=backend),
    "statistics": _statistics,
    "estimator": _estimator,
}


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("named", [False, True])
def test_only_a_named_backend_computes(library, computed_on, rng, way, named):
    (name, convert, _), (X, y) = library, noisy_plane(rng)
    fit = WAYS[way](convert(X), convert(y), backend=name if named else None)
    assert computed_on == {name if named else "numpy"}
    assert type(fit.coef) is type(fit.stderr) is type(fit.predict(X)) is type(convert(X))
    assert_same_plane(fit, exact(X, y))


def test_nothing_is_copied(library, rng):
    X, y = map(library[1], noisy_plane(rng))
    rows = open_rows(X, y, reading=Reading(views=True))
    assert rows.backend == HOST
    assert np.shares_memory(rows.read().X.values, host(X))


def test_a_custom_loss_gets_the_arrays_it_was_written_for(library, rng):
    (_, convert, module), (X, y) = library, noisy_plane(rng)

    def derivative(prediction, target):
        assert not isinstance(prediction, np.ndarray)
        return module.subtract(prediction, target)

    loss = xpreg.losses.Custom(lambda p, t: module.square(p - t) / 2, derivative)
    assert_close(xpreg.fit(convert(X), convert(y), loss=loss).coef, exact(X, y).coef, 1e-8)


@pytest.mark.parametrize("dtype", ["float64", "float32", "float16", "int32", "int64"])
def test_jax_compiles_nothing(jax, rng, caplog, dtype):
    arrays = *noisy_plane(rng, 211, 13), 1 + rng.random(211)
    X, y, weights = (jax.device_put(a.astype(dtype), jax.devices("cpu")[0]) for a in arrays)
    jax.clear_caches()
    with jax.log_compiles():
        fit = xpreg.fit(X, y, sample_weight=weights, cov_type="HC1")
        results = fit.coef, fit.intercept, fit.stderr
    assert "Compiling" not in caplog.text
    assert {result.dtype.name for result in results} == {dtype if "float" in dtype else "float64"}


def test_float64_arrays_keep_their_digits_after_x64_is_turned_off(jax, rng):
    X, y = noisy_plane(rng)
    arrays = jax.device_put((X, y))
    with jax.enable_x64(False):
        for backend in (None, "numpy", "jax"):
            assert_same_plane(xpreg.fit(*arrays, backend=backend), exact(X, y))


def test_tensors_that_numpy_cannot_view_or_that_record_gradients(rng):
    torch = pytest.importorskip("torch")
    X, y = map(torch.from_numpy, noisy_plane(rng))
    expected = exact(X.bfloat16().double().numpy(), y.numpy())
    assert_same_plane(xpreg.fit(X.bfloat16(), y), expected)
    assert_same_plane(xpreg.fit(X.bfloat16().double().requires_grad_(), y), expected)
    eighth = X.to(torch.float8_e4m3fn)
    assert_same_plane(xpreg.fit(eighth, y), exact(eighth.double().numpy(), y.numpy()))


def test_the_estimator_moves_y_to_the_device_of_x():
    for name in ("jax", "sklearn"):
        pytest.importorskip(name)
    code = """
import jax, xpreg
jax.config.update("jax_num_cpu_devices", 2)
first, second = jax.devices("cpu")
X, y = jax.numpy.arange(4.0, device=second)[:, None], jax.numpy.arange(0.0, 8, 2, device=first)
coef = xpreg.LinearRegression().fit(X, y).coef_
print(coef, coef.device.id)
"""
    assert (
        subprocess.check_output([sys.executable, "-c", code], cwd=ROOT / "src", text=True)
        == "[2.] 1\n"
    )


def test_concrete_arrays_can_be_fitted_inside_jit():
    jax = pytest.importorskip("jax")
    X, y = jax.device_put((np.float32([1, 2, 4]), np.float32([3, 5, 9])), jax.devices("cpu")[0])
    assert_close(jax.jit(lambda unit: unit * xpreg.fit(X, y).coef)(10.0), [20], 1e-6)
