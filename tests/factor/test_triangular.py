import pickle

import numpy as np
import pytest

import xpreg
from tests.support import assert_close, conditioned, noisy_plane
from xpreg import SufficientStats
from xpreg.errors import InputError

pytestmark = pytest.mark.usefixtures("float32_products")


def quick_problem(rng, dtype):
    """Data whose default factor is exact only at the solution."""
    X, y = conditioned(rng, 30_000, 40, 200 if dtype == "f8" else 2, 0.5)
    return X.astype(dtype), y.astype(dtype)


@pytest.mark.parametrize("constant", [True, False])
def test_degrees_of_freedom_count_observations_and_rank(sm, rng, constant):
    (X, y), w = noisy_plane(rng, 50), np.arange(50) % 5
    peer = sm.WLS(y[w > 0], (sm.add_constant(X) if constant else X)[w > 0], w[w > 0]).fit()
    merged = SufficientStats.from_data(X[:20], y[:20], w[:20]).updated(X[20:], y[20:], w[20:])
    df = merged.factor.degrees_of_freedom(constant, 3)
    assert (df.model, df.residual, df.parameters) == (peer.df_model, peer.df_resid, 3 + constant)
    assert df.total == peer.df_model + peer.df_resid


@pytest.mark.parametrize(("dtype", "most"), [("f8", 1e-9), ("f4", 1e-4)])
def test_the_error_covers_what_the_factor_gives_away_from_the_solution(rng, dtype, most):
    X, y = quick_problem(rng, dtype)
    fit = xpreg.fit(X, y, solver=xpreg.ClosedForm(refine=False))
    assert 0 < fit.factor_error < most
    centred = X - X.mean(0, dtype=float)
    Q, R = np.linalg.qr(centred)
    relative = fit.solution.factor.R[1:41, 1:41] @ np.linalg.inv(R)
    assert_close(np.linalg.svdvals(relative) ** 2, np.ones(40), fit.factor_error)
    assert_close(fit.leverage(X), 1 / len(y) + np.sum(Q**2, axis=1), fit.factor_error)


@pytest.mark.parametrize("solver", [None, xpreg.GradientDescent()])
def test_a_factor_from_float32_products_is_marked_and_never_continued(rng, tmp_path, solver):
    X, y = quick_problem(rng, "f4")
    fit = xpreg.fit(X, y, solver=solver)
    fit.save(tmp_path / "fit.npz")
    for holder in (fit, xpreg.load(tmp_path / "fit.npz"), pickle.loads(pickle.dumps(fit))):
        assert holder.factor_error == fit.factor_error != 0
        with pytest.raises(InputError, match=r"float32 products.*from_data"):
            SufficientStats.from_fit(holder)
    exact = SufficientStats.from_data(X, y)
    assert exact.factor_error == SufficientStats.from_fit(exact.fit()).factor_error == 0


@pytest.mark.parametrize("solver", [None, xpreg.GradientDescent()])
def test_the_error_follows_the_factor_everywhere(rng, tmp_path, solver):
    X, y = quick_problem(rng, "f8")
    fit = xpreg.fit(X, y, solver=solver)
    exact, inherited = SufficientStats.from_data(X, y), SufficientStats.from_fit(fit)
    fit.save(tmp_path / "fit.npz")
    (exact + inherited).save(tmp_path / "merged.npz")
    holders = [xpreg.load(file) for file in tmp_path.iterdir()]
    holders += [pickle.loads(pickle.dumps(fit)), inherited.updated(X, y).fit(alpha=1)]
    assert {holder.factor_error for holder in holders} == {fit.factor_error} != {0}
    assert exact.factor_error == exact.fit().factor_error == 0


@pytest.mark.parametrize("dtype", ["f8", "f4"])
@pytest.mark.parametrize("solver", [None, xpreg.GradientDescent()])
def test_robust_errors_get_an_exact_factor(rng, dtype, solver):
    assert xpreg.fit(*quick_problem(rng, dtype), cov_type="HC1", solver=solver).factor_error == 0


@pytest.mark.parametrize("solver", [None, xpreg.GradientDescent()])
def test_partial_fit_after_fit_keeps_every_digit_of_float32(rng, solver):
    pytest.importorskip("sklearn")
    X = np.float32(0.1) * (rng.random((120_000, 20)) < 0.3)  # Every rounding of 0.1 points one way.
    slopes, first = rng.normal(size=20), np.arange(len(X)) < 100_000
    y = (np.where(first, 1, -9) * (X @ slopes) + 0.01 * rng.normal(size=len(X))).astype("f4")
    assert xpreg.fit(X[first], y[first], solver=solver).factor_error > 0
    model = xpreg.LinearRegression(solver=solver).fit(X[first], y[first])
    expected = np.linalg.lstsq(X - X.mean(0, dtype=float), y - y.mean(dtype=float))[0]
    assert_close(model.partial_fit(X[~first], y[~first]).coef_, expected, 2e-7)
    assert model.result_.factor_error == 0


@pytest.mark.parametrize("value", [0.1, 0.2, 0.6, 2.3])
def test_a_leverage_of_one_is_seen_through_float32_products(rng, value):
    X = rng.normal(size=(15_000, 80)).astype("f4")
    X[:, 0] = value * (np.arange(len(X)) == 77)
    y = (X.sum(1) + rng.normal(size=len(X))).astype("f4")
    fit = xpreg.fit(X, y)
    assert fit.factor_error > 0
    assert np.flatnonzero(np.isnan(fit.studentized_residuals(X, y))).tolist() == [77]
    assert np.flatnonzero(np.isnan(xpreg.fit(X, y, cov_type="HC3").stderr)).tolist() == [0]


def test_a_robust_variance_of_zero_is_seen_in_large_float32_data(rng):
    group = rng.integers(4, size=400_000)
    X = 0.3 * np.eye(4, dtype="f4")[group][:, 1:]
    never_in_the_first = (rng.random(len(X)) < group / 4).astype("f4")
    fit = xpreg.fit(X, never_in_the_first, cov_type="HC1")
    assert np.isnan(fit.table()["p_value"]).tolist() == [True, False, False, False]
    y = (3 * group + rng.normal(size=len(X))).astype("f4")
    assert np.isnan(xpreg.fit(X, y, cov_type="cluster", groups=group).stderr).all()
