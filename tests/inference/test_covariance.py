import numpy as np
import pytest

import xpreg
from tests.support import assert_close, in_batches, noisy_plane
from xpreg.errors import InputError
from xpreg.inference.covariance import Meat, Sandwich


class Doubled(Sandwich):
    name = "doubled"

    def meat(self, scores):
        return Meat(4 * scores.outer_products(0)[0])


def test_a_new_kind_needs_only_its_meat(sm, rng):
    X, y = noisy_plane(rng)
    fit = xpreg.fit_batches(in_batches(70, X, y), cov_type=Doubled())
    assert_close(fit.stderr, 2 * sm.OLS(y, sm.add_constant(X)).fit(cov_type="HC0").bse[1:], 1e-10)
    assert "doubled standard errors" in fit.summary()


@pytest.mark.parametrize("cov_type", ["HC9", None, ["HC1"]])
def test_an_unknown_kind_is_refused(rng, cov_type):
    with pytest.raises(InputError, match="must be one of"):
        xpreg.fit(*noisy_plane(rng), cov_type=cov_type)


def test_wide_descent_makes_the_factor_that_robust_errors_need(sm, rng):
    X, y = noisy_plane(rng, 1500, 260)
    fit = xpreg.fit(X, y, cov_type="HC1", solver=xpreg.GradientDescent())
    peer = sm.OLS(y, np.c_[np.ones(len(y)), X]).fit(cov_type="HC1")
    assert fit.rank == 260
    assert_close(fit.stderr, peer.bse[1:], 1e-8)
