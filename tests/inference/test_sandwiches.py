"""Two-way clusters, Newey–West and the errors of other losses: against peers, and by coverage."""

import numpy as np
import pytest

import xpreg
from tests import tables
from tests.support import assert_close, in_batches, noisy_plane
from tests.tables import ROUTES, fit_by
from xpreg.errors import InferenceError, InputError
from xpreg.inference import clusters
from xpreg.losses import Huber, LogCosh, Quantile


@pytest.fixture
def smf():
    return pytest.importorskip("statsmodels.formula.api")


@pytest.mark.parametrize("route", ROUTES)
def test_two_way_clusters_as_in_statsmodels(smf, tmp_path, monkeypatch, route):
    monkeypatch.setattr(clusters, "_CELL_BYTES", 50_000)
    data, formula = tables.wages(), "np.log(wage) ~ educ + exper + union"
    groups = {"groups": data[["nr", "job"]].to_numpy()}
    peer = smf.wls(formula, data, weights=data.hours).fit(
        cov_type="cluster", cov_kwds=groups, use_t=True
    )
    options = {"sample_weight": "hours", "cov_type": "cluster", "groups": ["nr", "job"]}
    fit = fit_by(route, formula, data, tmp_path, **options)
    assert_close(fit.covariance, peer.cov_params(), 1e-8)
    assert_close(fit.table()["p_value"], peer.pvalues, 1e-7)
    assert_close(fit.wald_test("educ = exper").statistic, peer.f_test("educ = exper").fvalue, 1e-7)


def test_a_negative_variance_has_no_root(pd):
    grid = pd.DataFrame({"y": [1, -1, -1, 1], "a": [0, 0, 1, 1], "b": [0, 1, 0, 1]})
    fit = xpreg.fit_formula("y ~ 1", grid, cov_type="cluster", groups=["a", "b"])
    assert np.isnan(fit.intercept_stderr)
    assert "No positive variance" in fit.summary()


@pytest.mark.parametrize("lags", [0, 4, 150])
@pytest.mark.parametrize("route", ROUTES)
def test_newey_west_as_in_statsmodels(sm, smf, tmp_path, route, lags):
    data, formula = sm.datasets.macrodata.load_pandas().data, "infl ~ unemp + np.log(m1)"
    peer = smf.ols(formula, data).fit(cov_type="HAC", cov_kwds={"maxlags": lags}, use_t=True)
    fit = fit_by(route, formula, data, tmp_path, cov_type=xpreg.NeweyWest(lags))
    assert_close(fit.covariance, peer.cov_params(), 1e-9)
    assert_close(fit.table()["p_value"], peer.pvalues, 1e-7)


def test_newey_west_on_short_batches_with_weights_and_targets(sm, rng):
    X, y = noisy_plane(rng)
    Y, w = np.c_[y, y**2], rng.integers(3, size=len(y))
    fit = xpreg.fit_batches(in_batches(3, X, Y, w), cov_type=xpreg.NeweyWest(7))
    for stderr, y in zip(fit.stderr, Y[w > 0].T, strict=True):
        peer = sm.WLS(y, sm.add_constant(X[w > 0]), w[w > 0])
        assert_close(stderr, peer.fit(cov_type="HAC", cov_kwds={"maxlags": 7}).bse[1:], 1e-10)


@pytest.mark.parametrize("loss", [xpreg.losses.Squared(), Huber(0.4), Quantile(0.3)], ids=repr)
def test_every_library(xp, rng, loss):
    X, y = xp.stored(*noisy_plane(rng))
    two_way = {"cov_type": "cluster", "groups": rng.integers(30, size=(len(y), 2))}
    for options in {"cov_type": xpreg.NeweyWest(5)}, two_way:
        expected = xpreg.fit(X, y, loss=loss, **options).stderr
        assert_close(xpreg.fit(xp(X), xp(y), loss=loss, **options).stderr, expected, 1e-4)


@pytest.mark.parametrize("route", ["pandas", "CSV", "Dask", "loaded"])
def test_hubers_sandwich(tmp_path, route):
    data, delta = tables.wages(), 2.0
    options = {"loss": Huber(delta), "sample_weight": "hours", "cov_type": "HC0"}
    fit = fit_by(route, "wage ~ educ + exper", data, tmp_path, **options)
    A, w = np.c_[np.ones(len(data)), data.educ, data.exper], data.hours.to_numpy()
    residuals = data.wage.to_numpy() - A @ fit.table()["coef"]
    bread = np.linalg.inv(A.T * (w * (abs(residuals) <= delta)) @ A)
    scores = A * (w * np.clip(residuals, -delta, delta))[:, None]
    assert_close(fit.covariance, bread @ scores.T @ scores @ bread, 1e-8)


def test_a_quantiles_errors_approach_the_true_ones(rng):
    """For noise of scale s(x), the sandwich is known: q (1 − q) H⁻¹ XᵀX H⁻¹."""
    from scipy.stats import norm

    A, q = np.c_[np.ones(100_000), rng.uniform(0, 4, 100_000)], 0.8
    scale = 1 + A[:, 1]
    fit = xpreg.fit(A[:, 1], scale * rng.normal(size=len(A)), loss=Quantile(q), cov_type="HC0")
    bread = np.linalg.inv(A.T * (norm.pdf(norm.ppf(q)) / scale) @ A)
    expected = np.sqrt(np.diag(q * (1 - q) * bread @ A.T @ A @ bread))
    assert_close(fit.table()["stderr"], expected, 0.05)


def test_an_outliers_size_does_not_move_a_quantiles_errors(rng):
    X, y = noisy_plane(rng, 400)
    mild, gross = (
        xpreg.fit(X, np.r_[outlier, y[1:]], loss=Quantile(), cov_type="HC1")
        for outlier in (1e4, 1e10)
    )
    assert_close(gross.stderr, mild.stderr, 0.02)


@pytest.mark.parametrize("share", [0.4, 0.98])
def test_ties_give_no_false_precision(rng, share):
    y = rng.integers(-2, 3, 2000) * (rng.random(2000) > share)
    fit = xpreg.fit(rng.normal(size=(2000, 3)), y, loss=Quantile(), cov_type="HC1")
    assert not (fit.p_values < 0.5).any()


def test_more_restrictions_than_the_fewer_clusters_allow(rng):
    groups = rng.integers([3, 20], size=(200, 2))
    fit = xpreg.fit(*noisy_plane(rng, d=4), cov_type="cluster", groups=groups)
    assert np.isnan(fit.f_test.statistic)


def test_newey_west_takes_numbered_files_in_order(sm, tmp_path):
    data = sm.datasets.macrodata.load_pandas().data
    for number in range(12):
        data[17 * number :][:17].to_csv(tmp_path / f"part.{number}.csv", index=False)
    fit = xpreg.fit_formula("infl ~ unemp", tmp_path, cov_type=xpreg.NeweyWest(8))
    peer = sm.OLS(data.infl, sm.add_constant(data.unemp))
    assert_close(fit.stderr, peer.fit(cov_type="HAC", cov_kwds={"maxlags": 8}).bse[1:], 1e-10)


@pytest.mark.parametrize("cov_type", ["HC2", "HC3"])
def test_a_row_of_leverage_one_leaves_the_other_errors(sm, rng, each_kernel_set, cov_type):
    X, y = noisy_plane(rng)
    fit = xpreg.fit(np.c_[X, np.arange(len(y)) == 0], y, cov_type=cov_type)
    peer = sm.OLS(y[1:], sm.add_constant(X[1:])).fit(cov_type=cov_type)
    assert_close(fit.table()["stderr"], np.r_[peer.bse, np.nan], 1e-9)


def test_refusals(rng):
    X, y = noisy_plane(rng)
    for error, message, options in [
        (InputError, "fewer than the 200", {"cov_type": xpreg.NeweyWest(200)}),
        (InputError, "one-way or two-way", {"cov_type": "cluster", "groups": X.round()}),
        (InferenceError, "squared, Huber and quantile", {"cov_type": "HC1", "loss": LogCosh()}),
        (InferenceError, "leverages", {"cov_type": "HC3", "loss": Huber()}),
    ]:
        with pytest.raises(error, match=message):
            xpreg.fit(X, y, **options)
    with pytest.raises(InputError, match="lags"):
        xpreg.NeweyWest(-1)


def _two_way(rng, n_draws):
    groups = rng.integers(40, size=(1500, 2))
    shocks = rng.normal(size=(2, 40, 1 + n_draws))
    values = (
        shocks[0, groups[:, 0]] + shocks[1, groups[:, 1]] + rng.normal(size=(1500, 1 + n_draws))
    )
    return values[:, 0], values[:, 1:], {"cov_type": "cluster", "groups": groups}


def _serial(rng, n_draws):
    from scipy.signal import lfilter

    values = lfilter([1], [1, -0.6], rng.normal(size=(2000, 1 + n_draws)), axis=0)
    return values[:, 0], values[:, 1:], {"cov_type": xpreg.NeweyWest(20)}


def _absorbed(rng, n_draws):
    unit, year = np.divmod(np.arange(600), 6)
    values = rng.normal(size=(100, 6, 1 + n_draws)).cumsum(axis=1).reshape(600, -1)
    options = {"absorb": [unit, year], "cov_type": "cluster", "groups": unit}
    return values[:, 0], values[:, 1:], options


def _uneven(loss):
    def draw(rng, n_draws):
        from scipy.stats import t

        x = rng.normal(size=500)
        noise = rng.standard_t(3, (500, n_draws)) - t.ppf(getattr(loss, "q", 0.5), 3)
        return x, (0.3 + abs(x))[:, None] * noise, {"loss": loss, "cov_type": "HC1"}

    return draw


def _noisy_group(rng, n_draws):
    group = np.arange(600) < 100
    noise = np.where(group, 20, 1)[:, None] * rng.normal(size=(600, n_draws))
    return group, noise, {"loss": Quantile(), "cov_type": "HC1"}


@pytest.mark.parametrize(
    "draw",
    [_two_way, _serial, _absorbed, _uneven(Huber()), _noisy_group, _uneven(Quantile(0.8))],
    ids=["two-way", "Newey-West", "absorbed", "Huber", "median", "quantile"],
)
def test_intervals_cover_95_percent(rng, draw):
    """Each of the targets is one draw of the noise, about a slope of zero."""
    covered = []
    for _ in range(10):
        x, Y, options = draw(rng, 40)
        lower, upper = xpreg.fit(x, Y, **options).confidence_interval()
        covered.append((lower < 0) & (upper > 0))
    print(f"They cover {np.mean(covered):.1%}.")
    assert 0.92 < np.mean(covered) < 0.98  # Nearly three standard deviations of 400 draws.
