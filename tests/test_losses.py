import numpy as np
import pytest
from scipy import special

import xpreg
from tests.support import assert_close, noisy_plane
from xpreg.errors import InputError
from xpreg.losses import Custom, Huber, LogCosh, Quantile, Squared

R = np.array([-900, -3, -0.5, 0.25, 2, 40.0])


@pytest.mark.parametrize(
    ("loss", "value", "derivative"),
    [
        (Squared(), R**2 / 2, R),
        (Huber(1.5), special.huber(1.5, R), np.clip(R, -1.5, 1.5)),
        (LogCosh(), np.logaddexp(R, -R) - np.log(2), np.tanh(R)),
        (Quantile(0.9), np.where(R < 0, -0.9 * R, 0.1 * R), np.where(R < 0, -0.9, 0.1)),
    ],
)
def test_values_and_derivatives(xp, loss, value, derivative):
    assert_close(loss.value(xp(R + 1), xp(np.ones(6))), value, xp.tolerance(1e-13))
    assert_close(loss.derivative(xp(R + 1), xp(np.ones(6))), derivative, xp.tolerance(1e-13))


def test_log_cosh_keeps_its_digits_near_zero():
    assert_close(LogCosh().value(np.array([1e-10]), np.zeros(1)), [5e-21])


@pytest.mark.parametrize(
    ("kind", "setting"), [(Huber, 0), (Huber, np.nan), (Quantile, 1), (Custom, 3)]
)
def test_settings_are_checked(kind, setting):
    with pytest.raises(InputError, match=kind.__name__):
        kind(setting)


def test_a_custom_loss_must_be_elementwise(rng):
    loss = Custom(lambda p, t: np.sum((p - t) ** 2), lambda p, t: 2 * (p - t))
    with pytest.raises(InputError, match="one number for each prediction"):
        xpreg.fit(*noisy_plane(rng), loss=loss)
