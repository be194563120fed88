from types import SimpleNamespace

import pytest

import xpreg
from tests.support import assert_same_plane, exact, noisy_plane
from xpreg import backends
from xpreg.errors import InputError, InputTypeError, MissingDependencyError


def test_a_name_may_choose_a_device(jax, rng):
    X, y = noisy_plane(rng)
    fit = xpreg.fit(X, y, backend="jax:cpu:2")
    assert fit.coef.device == fit.predict(X).device == jax.devices("cpu")[2]
    assert_same_plane(fit, exact(X, y))
    assert backends.named("numpy:cpu") is backends.HOST


def test_a_device_of_pytorch():
    torch = pytest.importorskip("torch")
    assert backends.named("torch:cpu") == backends.of(torch.zeros(1))
    for name in ("torch:cuda:99", "torch:99", "torch:nothing", "torch:zeros"):
        with pytest.raises(MissingDependencyError, match="It finds: cpu"):
            backends.named(name)
    with pytest.raises(InputTypeError, match="float64, which 'meta' lacks"):
        xpreg.fit(torch.zeros(3, device="meta"), [1, 2, 3])


@pytest.mark.parametrize("name", ["jax:cpu:99", "jax:nothing", "numpy:cuda:0", "numpy:1"])
def test_a_device_that_is_absent(jax, name):
    with pytest.raises(MissingDependencyError, match=r"does not find\. It finds: \w+"):
        backends.named(name)


@pytest.mark.parametrize("name", ["cuda:0", "torch:", "torch:cuda:-1", "jax:cpu:0:0", "", 3])
def test_a_name_that_means_nothing(name):
    with pytest.raises(InputError, match=r"one of numpy.*'torch:cuda:1'"):
        xpreg.fit([0, 1, 2], [1, 2, 4], backend=name)


def test_a_tpu_is_refused(jax, monkeypatch):
    array = jax.numpy.ones(3)
    monkeypatch.setattr(type(array), "devices", lambda _: [SimpleNamespace(platform="tpu", id=0)])
    with pytest.raises(InputTypeError, match="float64, which a tpu device lacks"):
        xpreg.fit(array, array)
