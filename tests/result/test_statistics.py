import numpy as np
import pytest

import xpreg
from tests.support import assert_close, assert_same_plane, exact, in_batches, noisy_plane
from xpreg import SufficientStats
from xpreg.errors import InputError


@pytest.mark.parametrize(("intercept", "alpha"), [(True, 0), (False, 0), (True, 4)])
def test_merging_in_either_order(xp, rng, intercept, alpha):
    X, y, w = xp.stored(*noisy_plane(rng), rng.random(200))
    a, b = (SufficientStats.from_data(*map(xp, part)) for part in in_batches(130, X, y, w))
    for merged in (a + b, b + a):
        fit = merged.fit(fit_intercept=intercept, alpha=alpha)
        assert xp.owns(fit.coef)
        assert_same_plane(fit, exact(X, y, w, intercept, alpha), xp.tolerance(1e-12))
    assert (a.n_obs, b.n_obs) == (130, 70)


def test_different_columns_refuse_to_merge(pd, rng):
    X, y = noisy_plane(rng)
    named = SufficientStats.from_data(pd.DataFrame(X, columns=list("abc")), y)
    for other in [
        (pd.DataFrame(X, columns=list("abd")), y),
        (X[:, :2], y),
        (pd.DataFrame(X, columns=list("abc")), np.c_[y, y]),
    ]:
        with pytest.raises(InputError, match="different"):
            named + SufficientStats.from_data(*other)


def test_resuming_from_a_file(xp, rng, tmp_path):
    X, y = noisy_plane(rng)
    SufficientStats.from_batches(in_batches(40, X[:120], y[:120])).save(tmp_path / "part.npz")
    saved = xpreg.load(tmp_path / "part.npz", backend=None if xp.name == "strict" else xp.backend)
    fit = saved.updated(X[saved.n_rows :], y[saved.n_rows :]).fit()
    assert_same_plane(fit, exact(X, y))
    assert_close(fit.stderr, xpreg.fit(X, y).stderr)
