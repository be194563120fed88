"""Files of each version open with their right values, and are still written with the same keys."""

import json
from pathlib import Path

import numpy as np
import pytest
from scipy import optimize

import xpreg
from tests.support import assert_close, assert_optimal, assert_same_plane, exact
from xpreg.errors import InferenceError, InputError
from xpreg.losses import LogCosh, Quantile

pytest.importorskip("pandas")
from tests.result import kinds_of_fit as data
from tests.result.kinds_of_fit import KINDS, MODELS, PENALISED, X, Y, y

FIXTURES = Path(__file__).parent / "fixtures"
A = np.c_[np.ones(len(y)), X]
DUMMIES = np.c_[X[:, 0], data.KIND == "a", data.KIND == "b"]


def fixture(kind):
    return FIXTURES / f"{kind}-v{1 + (kind in PENALISED) + 2 * (kind in MODELS)}.npz"


def stored(kind):
    return xpreg.load(fixture(kind))


def contents(path):
    with np.load(path) as file:
        arrays = dict(file)
    return json.loads(arrays.pop("header").item()), arrays


@pytest.mark.parametrize("kind", KINDS | PENALISED | MODELS)
def test_saving_a_loaded_file_changes_nothing(tmp_path, kind):
    stored(kind).save(tmp_path / "again.npz")
    header, arrays = contents(tmp_path / "again.npz")
    expected_header, expected_arrays = contents(fixture(kind))
    assert header == expected_header
    np.testing.assert_equal(arrays, expected_arrays)


@pytest.mark.filterwarnings("ignore::xpreg.errors.RankWarning")
@pytest.mark.parametrize("kind", KINDS | PENALISED | MODELS)
def test_a_new_fit_is_written_with_the_same_keys(tmp_path, kind):
    (KINDS | PENALISED | MODELS)[kind]().save(tmp_path / "new.npz")
    header, arrays = contents(tmp_path / "new.npz")
    expected_header, expected_arrays = contents(fixture(kind))
    assert header.keys() - {"solver"} == expected_header.keys() - {"solver"}
    measured = {"roundoff": None} if "effects" in header else {}  # Of what the effects leave.
    assert header["tally"]["schema"] | measured == expected_header["tally"]["schema"] | measured
    assert arrays.keys() == expected_arrays.keys()
    assert arrays["xpreg_version"] == expected_arrays["xpreg_version"]
    for name in arrays.keys() - {"history"}:
        assert arrays[name].shape == expected_arrays[name].shape


def test_categories():
    fit, expected = stored("categories"), exact(DUMMIES[:-1], y[:-1])
    assert (fit.feature_names, fit.n_obs, fit.n_dropped) == (("x", "kind[a]", "kind[b]"), 23, 1)
    predictions = np.r_[DUMMIES[:-1] @ expected.coef + expected.intercept, np.nan]
    assert_close(fit.predict(data.FRAME), predictions)


def test_weights(sm):
    fit, used = stored("weights"), data.WEIGHTS > 0
    peer = sm.WLS(y[used], A[used], data.WEIGHTS[used]).fit(cov_type="HC3", use_t=True)
    assert fit.cov_type == "HC3"
    assert_close(fit.covariance, peer.cov_params(), 1e-10)
    assert_close(fit.log_likelihood, peer.llf)


def test_clusters(sm):
    peer = sm.OLS(y, A).fit(cov_type="cluster", cov_kwds={"groups": data.GROUPS}, use_t=True)
    assert_close(stored("clusters").table()["p_value"], peer.pvalues, 1e-9)
    assert "from 5 clusters" in stored("clusters").summary()


def test_many_targets(sm):
    fit, peers = stored("targets"), [sm.OLS(target, X).fit() for target in Y.T]
    assert fit.target_names == ("u", "v")
    assert_close(fit.coef, [peer.params for peer in peers])
    assert_close(fit.stderr, [peer.bse for peer in peers])
    assert_close(fit.r2, [peer.rsquared for peer in peers])


def test_ridge_and_its_path():
    assert_same_plane(stored("ridge"), exact(X, y, alpha=5))
    fit, fold, scores = stored("ridge-path"), np.arange(len(y)) % 3, []
    for alpha, coefs in zip(data.ALPHAS, fit.path.coefs, strict=True):
        assert_close(coefs, [exact(X, target, alpha=alpha).coef for target in Y.T])
        errors = [
            target[fold == k] - X[fold == k] @ plane.coef - plane.intercept
            for target in Y.T
            for k in range(3)
            for plane in [exact(X[fold != k], target[fold != k], alpha=alpha)]
        ]
        scores.append(np.mean(np.square(errors)))
    assert_close(fit.path.scores, scores)
    assert fit.alpha == data.ALPHAS[np.argmin(scores)]


def test_huber_and_logcosh():
    huber, logcosh = stored("huber"), stored("logcosh")
    residuals, delta = np.c_[data.OUTLYING, Y[:, 1]] - huber.predict(X), np.array(huber.loss.delta)
    assert_close(A.T @ np.clip(residuals, -delta, delta), np.zeros((3, 2)), 0, 1e-7)
    assert_close(A.T @ np.tanh(data.OUTLYING - logcosh.predict(X)), np.zeros(3), 0, 1e-7)
    assert logcosh.loss == LogCosh()
    assert huber.converged
    assert huber.history


def test_a_quantile():
    fit, target = stored("quantile"), data.OUTLYING

    def least(columns):
        dual = optimize.linprog(-target, A_eq=columns.T, b_eq=0 * columns[0], bounds=(-0.7, 0.3))
        return -dual.fun

    assert fit.loss == Quantile(0.3)
    assert_close(fit.loss.value(fit.predict(X), target).sum(), least(A), 1e-7)
    assert_close(fit.share_explained, 1 - least(A) / least(A[:, :1]), 1e-7)


def test_a_custom_loss():
    assert_same_plane(stored("custom"), exact(X, y), 1e-9)
    with pytest.raises(InputError, match="Pass the original"):
        stored("custom").loss.value(y, y)


def test_a_singular_design_in_float32():
    fit = stored("singular-float32")
    assert (fit.rank, fit.coef.dtype) == (2, np.float32)
    assert_same_plane(fit, exact(np.c_[X, 2 * X[:, 0]], y), 1e-6)
    assert np.isnan(fit.stderr).tolist() == [True, False, True]


def test_a_clock():
    ticks = data.CLOCK - data.CLOCK[0]
    assert_close(stored("clock").predict(data.CLOCK), np.polyval(np.polyfit(ticks, y, 1), ticks))


def test_descent_without_a_factor():
    fit = stored("no-factor")
    assert fit.rank is None
    assert_close(fit.predict(data.WIDE), data.WIDE[:, 0] + 1, 0, 1e-9)
    with pytest.raises(InferenceError, match="no factor"):
        _ = fit.stderr


def test_statistics_with_levels():
    statistics = stored("statistics-of-levels")
    assert (statistics.n_rows, statistics.n_obs) == (24, 17)
    assert_same_plane(statistics.fit(), exact(DUMMIES[:-1], y[:-1], data.WEIGHTS[:-1]))


def test_version_2_penalties():
    bounded, chosen, each = map(stored, PENALISED)
    assert (bounded.l1.tolist(), bounded.bounds, bounded.standardize) == (
        [3, 0],
        (-0.5, np.inf),
        True,
    )
    assert (type(chosen.path), chosen.l1, chosen.alpha) == (xpreg.LassoPath, chosen.path.l1, 1)
    assert each.alpha.tolist() == each.path.alpha.tolist()
    for fit, target in (bounded, y), (chosen, y), (each, Y):
        assert_optimal(fit, X, target)


def test_version_3_formula_and_effects():
    smf = pytest.importorskip("statsmodels.formula.api")
    rows = data.TABLE[:-1].astype({"kind": str})
    peer = smf.ols(data.FORMULA.replace("log", "np.log"), rows).fit()
    assert stored("formula").formula == data.FORMULA
    assert_close(stored("formula").predict(rows[:5]), peer.fittedvalues[:5], 1e-9)
    peer = smf.ols("y ~ x + z + C(firm) + C(day)", data.TABLE).fit()
    assert_close(stored("effects").predict(data.TABLE), peer.fittedvalues, 1e-9)
    assert_close(stored("effects").stderr, peer.bse[["x", "z"]], 1e-9)


def test_version_3_errors(sm):
    peer = sm.OLS(y, A).fit(cov_type="cluster", cov_kwds={"groups": data.TWO_WAY["groups"]})
    assert_close(stored("two-way").covariance, peer.cov_params(), 1e-9)
    peer = sm.OLS(y[1:], A[1:]).fit(cov_type="HC3")
    assert_close(stored("leverage-one").table()["stderr"], np.r_[peer.bse, np.nan], 1e-9)
    residuals = stored("huber-errors").residuals(X, data.OUTLYING)
    scores = np.linalg.solve(A.T * (abs(residuals) <= 2) @ A, A.T * np.clip(residuals, -2, 2))
    assert_close(stored("huber-errors").covariance, scores @ scores.T, 1e-9)


def test_the_solver_is_kept(tmp_path):
    assert (stored("ridge").solver, stored("huber").solver) == ("ClosedForm", None)
    for solver in (xpreg.Iterative(), xpreg.GradientDescent()):
        xpreg.fit(X, y, solver=solver).save(tmp_path / "fit.npz")
        assert xpreg.load(tmp_path / "fit.npz").solver == type(solver).__name__
