"""Formulas against statsmodels and formulaic, by every route."""

import numpy as np
import pytest

import xpreg
from tests import tables
from tests.support import assert_close, assert_same_plane, exact, host
from tests.tables import ROUTES, fit_by, reloaded
from xpreg.errors import InputError

formulaic = pytest.importorskip("formulaic")
pytest.importorskip("pandas")

FORMULAS = [
    "np.log(wage) ~ educ * race + I(exper**2) + region",
    "wage ~ 0 + region + race:educ + C(year)",
    "wage ~ region:race + union:married",
    "wage ~ (educ + union + race)**2 - union:race",
    "wage ~ race / exper + np.sqrt(hours) + I(educ / 2 + 1):union",
    "wage ~ center(educ) * scale(hours) + poly(exper, 3)",
    "wage ~ bs(hours, df=6) + cr(exper, df=4, constraints='center') + union",
    "wage ~ bs(exper, knots=[4, 8], degree=2):race",
    "wage ~ C(region, contr.treatment('west')) + C(job, contr.sum) + C(year, contr.poly)",
    "wage ~ C(race, levels=['other', 'black', 'hispanic']) * C(region, contr.helmert)",
    "wage ~ I(educ >= 12) + I(region == 'south') + np.maximum(exper - 5, 0) + C(exper > 9)",
    "wage ~ np.round(hours / 700) + np.round(np.log(hours), 1) + np.round(hours, -2)",
    "wage ~ 1",
]


@pytest.fixture
def wages():
    return tables.wages()[::3].reset_index(drop=True)


@pytest.mark.parametrize("formula", FORMULAS)
def test_as_in_statsmodels(sm, wages, tmp_path, formula):
    y, X = formulaic.model_matrix(formula, wages, context={"np": np})
    peer = sm.WLS(y, X.astype(float), wages.hours).fit(cov_type="HC1", use_t=True)
    new = wages[5:40:3].drop(columns="wage")
    predictions = (
        np.asarray(X.model_spec.get_model_matrix(new, context={"np": np}), float) @ peer.params
    )
    for route in ROUTES:
        fit = fit_by(route, formula, wages, tmp_path, sample_weight="hours", cov_type="HC1")
        table = fit.table()
        assert table["term"] == [name.replace("Intercept", "intercept") for name in X.columns]
        assert_close(table["coef"], peer.params, 1e-8)
        assert_close(table["stderr"], peer.bse, 1e-6)
        assert_close(fit.predict(new), predictions, 1e-9)


def test_intervals_residuals_and_scores_take_the_raw_columns(sm, wages, tmp_path):
    formula = "np.log(wage) ~ educ * race + I(exper**2)"
    peer = pytest.importorskip("statsmodels.formula.api").ols(formula, wages).fit()
    fit, expected = fit_by("loaded", formula, wages, tmp_path), peer.get_prediction(wages[:9])
    assert_close(np.c_[fit.predict_interval(wages[:9])], expected.conf_int(obs=True), 1e-9)
    assert_close(fit.residuals(wages), peer.resid, 0, 1e-10)
    assert_close(fit.score(wages), peer.rsquared)
    weighted = fit.score(wages, sample_weight=wages.hours)
    assert_close(fit.score(wages, sample_weight="hours"), weighted)
    assert_close(fit.leverage(wages), peer.get_influence().hat_matrix_diag, 1e-8)
    lazy = tables.as_source("Dask", wages, tmp_path)
    assert_close(fit.predict(lazy).compute(), peer.fittedvalues, 1e-10)
    assert_close(fit.residuals(lazy).compute(), peer.resid, 0, 1e-10)
    assert_close(fit.predict(wages.iloc[4].to_dict()), peer.fittedvalues[4:5], 1e-10)


def test_a_transform_keeps_its_state(tmp_path):
    fit = xpreg.fit_formula("y ~ center(x)", {"x": [1, 2, 3], "y": [-1, 0, 1]})
    assert_close(reloaded(fit, tmp_path).predict({"x": [10]}), [8])


@pytest.mark.parametrize("route", ["pandas", "CSV", "Dask"])
def test_only_observations_give_states_and_levels(wages, tmp_path, route):
    formula, gaps = "wage ~ scale(hours) + poly(exper, 2) + region", wages.copy()
    gaps.loc[::7, "wage"] = np.nan
    gaps.loc[::14, "region"] = "abroad"
    gaps.loc[3::11, "region"] = None
    gaps["w"] = np.arange(len(gaps)) % 5
    fit = fit_by(route, formula, gaps, tmp_path, missing="drop", sample_weight="w")
    kept = gaps.dropna().query("w > 0")
    y, X = formulaic.model_matrix(formula, kept)
    assert_same_plane(fit, exact(X.to_numpy()[:, 1:], y.wage, kept.w), 1e-9)
    assert np.isnan(fit.predict(gaps[:4])).tolist() == [True, False, False, True]


@pytest.mark.parametrize(
    "options",
    [
        {"alpha": 50.0, "standardize": True},
        {"l1": 300.0},
        {"l1": xpreg.CrossValidation(3, 5)},
        {"bounds": (0, None)},
        {"loss": xpreg.losses.Huber(), "cov_type": "HC1"},
        {"loss": xpreg.losses.LogCosh()},
        {"solver": xpreg.Iterative(), "alpha": 1.0},
        {"solver": xpreg.GradientDescent(64)},
        {"backend": "jax"},
    ],
    ids=str,
)
@pytest.mark.parametrize("route", ["pandas", "Parquet", "Dask"])
def test_every_option_means_what_it_does_in_fit(wages, tmp_path, route, options):
    formula = "wage ~ educ * race + np.log(hours)"
    y, X = formulaic.model_matrix(formula, wages)
    expected = xpreg.fit(X.to_numpy(float)[:, 1:], y.wage.to_numpy(), **options)
    fit = fit_by(route, formula, wages, tmp_path, **options)
    assert_close(fit.coef, expected.coef, 1e-6, 1e-9)
    assert_close(fit.predict(wages), expected.predict(X.to_numpy(float)[:, 1:]), 1e-5)


def test_every_backend(xp, wages):
    if xp.name == "strict":
        pytest.skip("it has no name for backend=")
    formula = "wage ~ educ * race + C(job):exper"
    y, X = formulaic.model_matrix(formula, wages)
    fit = xpreg.fit_formula(formula, wages, backend=xp.backend)
    best = np.linalg.lstsq(X.to_numpy(float), y.wage)[0]
    assert xp.owns(fit.coef)
    assert_close(fit.coef, best[1:], xp.tolerance(1e-9))
    assert_close(host(fit.predict(wages)), X.to_numpy(float) @ best, xp.tolerance(1e-9))


@pytest.mark.parametrize("route", ["pandas", "CSV", "Dask", "loaded"])
def test_a_constant_alone(wages, tmp_path, route):
    median = fit_by(
        route, "wage ~ 1", wages[1:], tmp_path, loss=xpreg.losses.Quantile(), cov_type="HC1"
    )
    assert_close(median.intercept, wages.wage[1:].median(), 1e-6)
    assert "intercept" in median.summary()
    means = fit_by(route, "wage ~ 1 | race", wages, tmp_path)
    assert means.effects["race"] == pytest.approx(wages.groupby("race").wage.mean().to_dict())
    assert_close(means.predict(wages), wages.groupby("race").wage.transform("mean"))
    assert "absorbed race: 3 levels" in means.summary()
    for solver in (None, xpreg.Iterative(), xpreg.GradientDescent(64)):
        mean = fit_by(route, "wage ~ 1", wages, tmp_path, solver=solver)
        assert_close(mean.predict(wages[:2]), [wages.wage.mean()] * 2, 1e-9)
    with pytest.raises(InputError, match="no slope to penalise"):
        fit_by(route, "wage ~ 1", wages, tmp_path, l1=1.0)


def test_many_levels_stay_sparse(sm, wages):
    formula = "wage ~ C(nr) + union + exper:region"
    y, X = formulaic.model_matrix(formula, wages)
    fit, peer = xpreg.fit_formula(formula, wages), sm.OLS(y, X.astype(float)).fit()
    assert_close(fit.table()["coef"], peer.params, 1e-8, 1e-9)
    assert_close(fit.table()["stderr"], peer.bse, 1e-8)


def test_a_dot_several_targets_and_combined_effects(wages):
    few = wages[["wage", "hours", "educ", "race", "nr"]]
    fit = xpreg.fit_formula("wage + hours ~ .", few, cov_type="cluster", groups="nr")
    assert fit.feature_names == ("educ", "race[T.hispanic]", "race[T.other]")
    X = np.c_[wages.educ, wages.race == "hispanic", wages.race == "other"]
    assert_close(fit.coef, [exact(X, wages[name]).coef for name in ("wage", "hours")])
    assert xpreg.fit_formula("wage ~ . - RACE - nr", few).terms == ("hours", "educ")
    cells = tables.dummies(wages.race + wages.year.astype(str))
    for effect in ("race:year", "race^year"):
        fit = xpreg.fit_formula(f"wage ~ educ | {effect}", wages)
        assert_close(fit.coef, np.linalg.lstsq(np.c_[wages.educ, cells], wages.wage)[0][:1], 1e-10)


def test_an_unseen_level(wages):
    fit, new = xpreg.fit_formula("wage ~ educ:race", wages), wages[:2].assign(race=["other", "?"])
    with pytest.raises(InputError, match=r"race.*'\?'"):
        fit.predict(new)
    assert np.isnan(fit.predict(new, unseen="nan")).tolist() == [False, True]


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("wage ~ educc", "educc"),
        ("wage ~ log(educc)", "educc"),
        ("wage ~ . - educc", "educc"),
        ("wage ~ educ * exper - Educ:exper", "spell them alike"),
        ("wage ~ C(race, 'other')", r"contr.treatment\('other'\)"),
        ("wage ~ scale(educ, ddof=None)", "must be numbers"),
        ("wage ~ C(union, contr.poly, levels=[0, 0.5, 1])", "level 0.5"),
        ("educ + exper", "target ~ terms"),
        ("wage ~ educ +", "cannot be parsed"),
        ("wage ~ 0", "nothing right of ~"),
        ("wage ~ log(exper)", r"log\(exper\)"),
        ("wage ~ log(region)", "'region' holds text"),
        ("region ~ educ", "'region' holds text"),
        ("wage ~ educ | log(nr)", r"After \| stand columns"),
        ("wage ~ poly(union, 2)", "more distinct values"),
    ],
)
def test_refusals(wages, formula, message):
    with pytest.raises(InputError, match=message):
        xpreg.fit_formula(formula, wages.assign(exper=wages.exper - 1))


@pytest.mark.parametrize(
    "term", ["poly(log(x), 2)", "bs(log(x), df=4)", "I(log(x) * (x > 0))", "log(x):C(x > 0)"]
)
def test_an_infinite_value_is_never_dropped(wages, term):
    with pytest.raises(InputError, match="inf at row 0"):
        xpreg.fit_formula(f"wage ~ {term}", wages.assign(x=wages.index * 1.0), missing="drop")
