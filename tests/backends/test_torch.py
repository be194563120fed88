import contextlib

import numpy as np
import pytest

import xpreg
from tests.support import assert_close, assert_same_plane, noisy_plane
from xpreg.errors import InputTypeError
from xpreg.losses import Custom, Huber

torch = pytest.importorskip("torch")


def huber(prediction, target):
    return torch.nn.functional.huber_loss(prediction, target, reduction="none", delta=0.3)


@pytest.mark.parametrize("mode", [contextlib.nullcontext, torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("backend", ["torch", pytest.param("torch:cuda", marks=pytest.mark.gpu)])
def test_autograd_differentiates_a_custom_loss(rng, mode, backend):
    if backend != "torch" and not torch.cuda.is_available():
        pytest.skip("PyTorch finds no GPU")
    X, y = noisy_plane(rng)
    with mode():
        fit = xpreg.fit(X, y, loss=Custom(huber), backend=backend)
    assert_same_plane(fit, xpreg.fit(X, y, loss=Huber(0.3)), 1e-7)


def test_its_derivative_can_be_differentiated_again(rng):
    X, y = map(torch.from_numpy, noisy_plane(rng))
    loss, coef = Custom(lambda p, t: torch.square(p - t) / 2), torch.zeros(3, dtype=X.dtype)
    prediction = (X @ coef).requires_grad_()
    loss.derivative(prediction, y).sum().backward()
    assert_close(prediction.grad, np.ones(200))


@pytest.mark.parametrize(
    "residual",
    [
        lambda p, t: p.detach() - t,
        lambda p, t: torch.as_tensor(np.asarray(p - t)),
        lambda p, t: p.sub_(t),
    ],
)
def test_a_loss_that_leaves_the_graph_is_refused(rng, residual):
    loss = Custom(lambda prediction, target: residual(prediction, target) ** 2)
    with pytest.raises(InputTypeError, match="PyTorch cannot differentiate"):
        xpreg.fit(*noisy_plane(rng), loss=loss, backend="torch")
