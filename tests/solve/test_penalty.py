import pytest

import xpreg
from tests.support import assert_close, exact, noisy_plane
from xpreg.errors import InputError
from xpreg.solve import Penalty, RidgePenalty, System
from xpreg.solve.estimate import Estimate
from xpreg.solve.penalty import Solved


class Halving(Penalty):
    """½ ‖X w‖², which no ridge penalty equals."""

    def solve(self, reduced, folds, refine):
        coef = System(reduced).coef / 2
        residual_norm = reduced.backend.column_norms(reduced.c - reduced.A @ coef)
        return Solved(Estimate.at(reduced, coef, residual_norm), RidgePenalty(1))


def test_rows_and_statistics_take_any_penalty_by_one_path(rng):
    X, y = noisy_plane(rng, 100)
    coef, statistics = exact(X, y).coef / 2, xpreg.SufficientStats.from_data(X, y)
    for fit in (xpreg.fit(X, y, alpha=Halving()), statistics.fit(alpha=Halving())):
        assert_close(fit.predict(X), y.mean() + (X - X.mean(0)) @ coef)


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
