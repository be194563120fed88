import pytest

import xpreg
from tests.support import assert_close, exact, noisy_plane
from xpreg.errors import InputError


@pytest.mark.parametrize("alpha", [1e-300, 1e-3, 30.0, 1e9, 1e300])
def test_refined_ridge_keeps_the_digits_of_an_intercept_that_cancels(xp, rng, alpha):
    xp.need_float64()
    X, y = noisy_plane(rng, 100)
    X = X * [1, 1e-3, 1e3] + 1e8
    y += 1 - exact(X, y, alpha=alpha).intercept
    expected, fit = exact(X, y, alpha=alpha), xpreg.fit(xp(X), xp(y), alpha=alpha)
    assert_close(fit.intercept, expected.intercept, 1e-14)


@pytest.mark.parametrize("solver", [xpreg.GradientDescent(), xpreg.PlainGradientDescent(0.1, 1)])
def test_descent_refuses_a_penalty_without_a_gradient_before_reading(solver):
    with pytest.raises(InputError, match="needs ClosedForm"):
        xpreg.fit_batches(lambda: 1 / 0, alpha=xpreg.CrossValidation(), solver=solver)
