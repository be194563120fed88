import numpy as np
import pytest
from scipy import stats

import xpreg
from tests.support import assert_close, host, in_batches, noisy_plane, real_data
from xpreg.errors import InferenceError, RankWarning


@pytest.fixture
def health(rng):
    """Real data, with weights and clusters."""
    X, y = (array[::4] for array in real_data("randhie"))
    return X, y, rng.uniform(0.5, 2, len(y)), rng.integers(40, size=len(y))


def peer(sm, X, y, w, intercept=True, cov_type="classical", groups=None):
    model = sm.WLS(
        y.astype(float), sm.add_constant(X) * 1.0 if intercept else X, 1 if w is None else w
    )
    options = {"cov_kwds": {"groups": groups}} if cov_type == "cluster" else {}
    return model.fit(cov_type=cov_type.replace("classical", "nonrobust"), use_t=True, **options)


def assert_same_inference(fit, expected, rtol=1e-8):
    table, test = fit.table(0.9), fit.f_test
    lower, upper = expected.conf_int(0.1).T
    for ours, theirs in [
        (table["coef"], expected.params),
        (table["stderr"], expected.bse),
        (table["t"], expected.tvalues),
        (table["p_value"], expected.pvalues),
        (table["lower"], lower),
        (table["upper"], upper),
        (fit.covariance, expected.cov_params()),
        (fit.noise_variance, expected.scale),
        (fit.noise_variance_ml, expected.ssr / expected.nobs),
        (fit.log_likelihood, expected.llf),
        (fit.aic, expected.aic),
        (fit.bic, expected.bic),
        (fit.r2, expected.rsquared),
        (fit.adjusted_r2, expected.rsquared_adj),
        (test.statistic, expected.fvalue),
        (test.p_value, expected.f_pvalue),
    ]:
        assert_close(ours, theirs, rtol)


COV_TYPES = ["classical", "HC0", "HC1", "HC2", "HC3", "cluster"]


@pytest.mark.parametrize("cov_type", COV_TYPES)
@pytest.mark.parametrize(("weighted", "intercept"), [(False, True), (True, True), (True, False)])
def test_equals_statsmodels(xp, sm, health, cov_type, weighted, intercept):
    xp.need_float64()
    X, y, w, groups = health
    w, groups = w if weighted else None, groups if cov_type == "cluster" else None
    options = {"fit_intercept": intercept, "cov_type": cov_type, "groups": groups}
    fit = xpreg.fit(xp(X), xp(y), sample_weight=xp(w), **options)
    expected = peer(sm, X, y, w, intercept, cov_type, groups)
    assert xp.owns(fit.stderr)
    assert_same_inference(fit, expected)
    new = expected.get_prediction(expected.model.exog[:9], weights=2.0)
    for kind in ("mean", "prediction"):
        ends = fit.predict_interval(xp(X[:9]), 0.9, kind, sample_weight=xp(np.full(9, 2.0)))
        # statsmodels takes G − 1 degrees of freedom for coefficients, but not for predictions.
        new.dist_args = (39 if cov_type == "cluster" else expected.df_resid,)
        assert_close(np.c_[tuple(map(host, ends))], new.conf_int(kind == "prediction", 0.1), 1e-8)
    restrictions = np.eye(2, 9 + intercept) - np.eye(2, 9 + intercept, 3)
    ours, theirs = fit.wald_test(restrictions, [1, 0]), expected.f_test((restrictions, [1, 0]))
    assert_close(ours[:2], [theirs.fvalue, theirs.pvalue], 1e-8)


@pytest.mark.parametrize("cov_type", COV_TYPES)
@pytest.mark.parametrize("route", ["stream", "dask", "descent", "saved"])
def test_every_route_equals_statsmodels(sm, health, cov_type, route, tmp_path):
    X, y, w, groups = health
    options = {"cov_type": cov_type, "groups": groups if cov_type == "cluster" else None}
    if route == "stream":
        fit = xpreg.fit_batches(in_batches(700, X, y, w), **options)
    elif route == "dask":
        lazy = pytest.importorskip("dask.array").from_array
        fit = xpreg.fit(lazy(X, 900), lazy(y, 800), sample_weight=lazy(w, 900), **options)
    elif route == "descent":
        fit = xpreg.fit(X, y, sample_weight=w, solver=xpreg.GradientDescent(tol=1e-14), **options)
    else:
        xpreg.fit(X, y, sample_weight=w, **options).save(tmp_path / "fit.npz")
        fit = xpreg.load(tmp_path / "fit.npz")
    assert_same_inference(fit, peer(sm, X, y, w, **options))


def test_diagnostics_equal_statsmodels(xp, sm):
    from statsmodels.stats.outliers_influence import variance_inflation_factor

    X, y = xp.stored(*real_data("stackloss"))
    fit, A = xpreg.fit(xp(X), xp(y)), sm.add_constant(X.astype(float))
    influence, rtol = sm.OLS(y.astype(float), A).fit().get_influence(), xp.tolerance(1e-10)
    assert_close(fit.vif, [variance_inflation_factor(A, j) for j in (1, 2, 3)], rtol)
    assert_close(fit.leverage(xp(X)), influence.hat_matrix_diag, rtol)
    internal, external = (fit.studentized_residuals(xp(X), xp(y), external=e) for e in (0, 1))
    assert_close(internal, influence.resid_studentized_internal, rtol)
    assert_close(external, influence.resid_studentized_external, rtol)


@pytest.mark.parametrize("cov_type", ["classical", "HC3", "cluster"])
def test_many_targets_equal_one_at_a_time(rng, cov_type):
    X, y = noisy_plane(rng)
    Y = np.c_[y, rng.normal(size=200)]
    options = {
        "cov_type": cov_type,
        "groups": np.arange(200) % 20 if cov_type == "cluster" else None,
    }
    both, second = xpreg.fit(X, Y, **options), xpreg.fit(X, Y[:, 1], **options)
    for name in ("stderr", "intercept_stderr", "p_values", "covariance", "aic", "adjusted_r2"):
        assert_close(getattr(both, name)[1], getattr(second, name), 1e-10)
    assert_close(both.predict_interval(X)[0][:, 1], second.predict_interval(X)[0], 1e-10)
    assert_close(both.wald_test(["x0"]).statistic[1], second.t_values[0] ** 2, 1e-10)


def test_intervals_cover_95_percent(rng):
    X, truth, trials = rng.normal(size=(12, 2)), np.array([1.0, -2]), 20_000
    fit = xpreg.fit(X, (X @ truth)[:, None] + rng.normal(size=(12, trials)))
    row = np.array([[2.0, 1]])
    for (lower, upper), value in [
        (fit.confidence_interval(), truth),
        (fit.predict_interval(row, kind="mean"), row @ truth),
        (fit.predict_interval(row), row @ truth + rng.normal(size=trials)),
    ]:
        assert_close(np.mean((lower < value) & (value < upper)), 0.95, 0, 0.005)


@pytest.mark.parametrize("cov_type", ["classical", "HC1", "cluster"])
def test_rows_without_weight_add_no_freedom(sm, rng, cov_type):
    X, y = noisy_plane(rng)
    w, groups = rng.random(200) * (np.arange(200) < 60), np.arange(200) // 6
    fit = xpreg.fit(
        X, y, sample_weight=w, cov_type=cov_type, groups=groups if cov_type == "cluster" else None
    )
    assert_same_inference(fit, peer(sm, X[:60], y[:60], w[:60], True, cov_type, groups[:60]))


@pytest.mark.parametrize("cov_type", ["classical", "HC2"])
def test_unidentified_coefficients_have_no_standard_error(sm, rng, cov_type):
    X, y = noisy_plane(rng)
    with pytest.warns(RankWarning):
        fit = xpreg.fit(np.c_[X, 2 * X[:, 0]], y, cov_type=cov_type)
    expected = peer(sm, X, y, None, cov_type=cov_type)
    assert_close(fit.stderr, [np.nan, *expected.bse[2:], np.nan], 1e-9)
    assert_close([fit.aic, fit.f_test.statistic], [expected.aic, expected.fvalue], 1e-9)
    assert "Not identified by the design, so no standard error: 'x0', 'x3'" in fit.summary()
    assert np.isnan(fit.predict_interval([[1, 0, 0, 2], [1, 0, 0, 3]])[0]).tolist() == [0, 1]
    with pytest.raises(InferenceError, match="does not identify"):
        fit.wald_test(["x0"])


@pytest.mark.parametrize(
    ("options", "reason"), [({"alpha": 1.0}, "ridge"), ({"loss": xpreg.losses.Huber()}, "Huber")]
)
def test_other_fits_refuse_with_the_reason(rng, options, reason):
    fit = xpreg.fit(*noisy_plane(rng), **options)
    for name in ("stderr", "aic", "noise_variance", "f_test"):
        with pytest.raises(InferenceError, match=reason):
            getattr(fit, name)
    assert list(fit.table()) == ["term", "coef"]
    assert "No standard errors" in fit.summary()


@pytest.mark.parametrize("cov_type", ["classical", "HC1"])
def test_no_residual_freedom(rng, cov_type):
    X, y = noisy_plane(rng, 4)
    fit = xpreg.fit(X, y, cov_type=cov_type)
    assert (fit.df_resid, fit.log_likelihood) == (0, np.inf)
    assert np.isnan([fit.noise_variance, *fit.stderr, *fit.predict_interval(X)[0]]).all()
    assert "No residual degrees of freedom" in fit.summary()


@pytest.mark.parametrize("cov_type", ["classical", "HC1"])
def test_constant_target(rng, cov_type):
    fit = xpreg.fit(rng.normal(size=(20, 2)), np.full(20, 0.3), cov_type=cov_type)
    assert (fit.noise_variance, *fit.stderr) == (0, 0, 0)
    assert np.isnan([*fit.p_values, fit.f_test.statistic]).all()
    assert "R2 1" in fit.summary()


def test_a_weighted_fit_needs_weights_for_its_diagnostics(rng):
    (X, y), w = noisy_plane(rng), rng.uniform(1, 9, 200)
    fit = xpreg.fit(X, y, sample_weight=w)
    assert_close(fit.leverage(X, sample_weight=w).sum(), 4)
    with pytest.raises(ValueError, match="weighted"):
        fit.leverage(X)


def test_restrictions_go_by_name(pd, rng):
    X, y = noisy_plane(rng)
    frame = pd.DataFrame(X, columns=list("abc"))
    fit = xpreg.fit(frame, y)
    for restrictions in ("c", frame.columns[2:], pd.DataFrame([[1, 0]], columns=["c", "a"])):
        assert_close(fit.wald_test(restrictions).statistic, fit.t_values[2] ** 2)


def test_a_shifted_copy_of_a_timestamp_leaves_the_intercept_unidentified(rng):
    seconds = 1.7e9 + np.arange(1000)
    with pytest.warns(RankWarning):
        fit = xpreg.fit(np.c_[seconds, seconds + 5], rng.normal(size=1000))
    assert np.isnan(fit.intercept_stderr)


def test_one_cluster_for_each_treatment_gives_no_standard_error(rng):
    arm = np.arange(100) % 2
    fit = xpreg.fit(arm, rng.normal(size=100), cov_type="cluster", groups=arm)
    assert np.isnan([*fit.stderr, fit.f_test.statistic]).all()


def test_few_clusters(rng):
    (X, y), groups = noisy_plane(rng), np.arange(200) % 8
    fit = xpreg.fit(X, y - X[:, 0], cov_type="cluster", groups=groups)
    assert_close(fit.p_values, 2 * stats.t.sf(abs(fit.t_values), 7), 1e-9)
    assert_close(fit.wald_test("x0").p_value, fit.p_values[0], 1e-9)
    assert "from 8 clusters" in fit.summary()


@pytest.mark.parametrize("cov_type", ["classical", "HC1"])
@pytest.mark.parametrize("constant", ["ones", "fives", "dummies"])
def test_a_constant_among_the_columns(sm, rng, cov_type, constant):
    (X, y), w = noisy_plane(rng), rng.uniform(1, 2, 200)
    dummies = np.eye(3)[np.arange(200) % 3]
    own = {"ones": np.ones(200), "fives": np.full(200, 5.0), "dummies": dummies}[constant]
    fit = xpreg.fit(np.c_[own, X], y, sample_weight=w, fit_intercept=False, cov_type=cov_type)
    same_model = np.c_[dummies[:, 1:], X] if constant == "dummies" else X
    expected = peer(sm, same_model, y, w, cov_type=cov_type)
    assert_close([fit.r2, fit.adjusted_r2], [expected.rsquared, expected.rsquared_adj], 1e-10)
    assert_close(fit.f_test[:3], [expected.fvalue, expected.f_pvalue, expected.df_model], 1e-8)


@pytest.mark.parametrize("cov_type", ["classical", "HC1"])
def test_the_intercept_keeps_its_error_beside_a_constant_column(sm, rng, cov_type):
    X, y = noisy_plane(rng)
    with pytest.warns(RankWarning):
        fit = xpreg.fit(sm.add_constant(X), y, cov_type=cov_type)
    expected = peer(sm, X, y, None, cov_type=cov_type)
    assert_close(fit.table()["stderr"], np.insert(expected.bse, 1, np.nan), 1e-9)
    assert_close(fit.wald_test("intercept").p_value, expected.pvalues[0], 1e-8)


@pytest.mark.filterwarnings("ignore::xpreg.errors.RankWarning")
@pytest.mark.parametrize("options", [{}, {"loss": xpreg.losses.LogCosh()}, {"alpha": 1.0}])
def test_the_summary_gives_no_number_for_what_is_not_identified(rng, options):
    X, y = noisy_plane(rng, d=2)
    lines = xpreg.fit(np.c_[X, X[:, 0] + 1], y, **options).summary().splitlines()
    blank = [line.split()[0] for line in lines if set(line.split()[1:]) == {"-"}]
    assert blank == ([] if "alpha" in options else ["intercept", "x0", "x2"])


@pytest.mark.parametrize("scale", [1e-170, 1e160])
def test_intervals_where_the_variance_is_out_of_range(sm, rng, scale):
    X, y = noisy_plane(rng)
    expected = sm.OLS(y, sm.add_constant(X)).fit().get_prediction().conf_int(obs=True)
    assert_close(np.transpose(xpreg.fit(X, y * scale).predict_interval(X)) / scale, expected, 1e-9)


def test_studentized_residuals_need_targets(rng):
    X, y = noisy_plane(rng)
    with pytest.raises(xpreg.errors.InputTypeError, match="y is None"):
        xpreg.fit(X, y).studentized_residuals(X, None)
