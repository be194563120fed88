"""Absorbed fits against the regression on every dummy, and against pyfixest."""

import gc
import tracemalloc

import numpy as np
import pytest

import xpreg
from tests import tables
from tests.support import assert_close, exact, in_batches
from tests.tables import ROUTES, dummies, fit_by
from xpreg.errors import InferenceError, InputError, RankWarning

pytestmark = pytest.mark.filterwarnings("ignore:.*singleton")


def panel(rng, kind="unbalanced", n=90, n_effects=2):
    """X, y, weights and a column for each effect."""
    labels = rng.integers([14, 5, 3, 4][:n_effects], size=(n, n_effects))
    if kind == "disconnected":
        labels += 20 * (np.arange(n) % 2)[:, None]
    if kind == "nested":
        labels[:, -1] = labels[:, 0] // 3
    if kind == "singletons":  # Each of the first rows is alone once the one before has gone.
        labels[:3, 0], labels[:2, -1] = [50, 51, 51], 60
    X = rng.normal(size=(n, 2)) + labels[:, :1] / 3
    y = X @ [1, -2] + np.sin(labels).sum(axis=1) + rng.normal(size=n)
    weights = np.exp(2 * rng.normal(size=n)) * (np.arange(n) % 9 != 5)
    return X, y, weights if kind == "weighted" else None, labels


KINDS = ["unbalanced", "disconnected", "nested", "singletons", "weighted"]


@pytest.mark.parametrize("n_effects", [1, 2, 3, 4])
@pytest.mark.parametrize("kind", KINDS)
def test_it_is_the_dummy_regression(rng, kind, n_effects):
    X, y, w, labels = panel(rng, kind, n_effects=n_effects)
    weights = np.ones(len(y)) if w is None else w
    batches = [(a, b, c, None, d) for a, b, c, d in in_batches(25, X, y, weights, labels)]
    lazy = pytest.importorskip("dask.array").from_array(X, 25)
    fits = [xpreg.fit(own, y, sample_weight=w, absorb=labels) for own in (X, lazy)]
    X, y, weights, labels = (own[weights > 0] for own in (X, y, weights, labels))
    A = np.c_[X, dummies(*labels.T)]
    best, inverse = exact(A, y, weights), np.linalg.pinv(A * np.sqrt(weights)[:, None], 1e-11)
    df, fitted = len(y) - 1 - best.rank, A @ best.coef + best.intercept
    for fit in (*fits, xpreg.fit_batches(batches)):
        assert_close(fit.coef, best.coef[:2], 1e-12)
        assert_close(fit.stderr, np.sqrt(best.rss / df * np.sum(inverse[:2] ** 2, axis=1)), 1e-9)
        assert (fit.df_resid, fit.n_obs + fit.n_singletons) == (df, len(y))
        assert_close(fit.predict(X, absorb=labels), fitted, 0, 1e-10)
        assert_close(fit.residuals(X, y, absorb=labels), y - fitted, 0, 1e-10)
        pairs = zip(fit.effects.values(), labels.T, strict=True)
        effects = sum(np.array([own[label] for label in column]) for own, column in pairs)
        assert_close(X @ fit.coef + fit.intercept + effects, fitted, 0, 1e-10)


def test_every_library(xp, rng):
    X, y, w, labels = panel(rng, "weighted")
    X, y, w = xp.stored(X, y, w)
    options = {"absorb": labels, "cov_type": "cluster", "groups": labels}
    fit, tolerance = xpreg.fit(xp(X), xp(y), sample_weight=xp(w), **options), xp.tolerance(1e-10)
    plain = xpreg.fit(X, y, sample_weight=w, **options)
    assert xp.owns(fit.coef)
    assert_close(fit.coef, exact(np.c_[X, dummies(*labels.T)], y, w).coef[:2], tolerance)
    assert_close(fit.stderr, plain.stderr, tolerance)
    assert_close(
        fit.predict(xp(X), absorb=labels), plain.predict(X, absorb=labels), 0, 20 * tolerance
    )


def test_rows_become_singletons_in_turn(rng):
    X, y, _, labels = panel(rng, "singletons", 400)
    fit = xpreg.fit(X, y, absorb=labels, cov_type="HC1")
    assert (fit.n_singletons, fit.n_obs) == (3, 397)
    assert_close(fit.stderr, xpreg.fit(X[3:], y[3:], absorb=labels[3:], cov_type="HC1").stderr)
    assert_close(fit.predict(X[:3], absorb=labels[:3]), y[:3], 1e-10)
    assert "alone in their level, which do not count: 3" in fit.summary()


@pytest.mark.parametrize("dtype", ["f8", "f4"])
@pytest.mark.parametrize("both", [False, True])
def test_a_column_that_the_effects_explain_is_named(rng, pd, dtype, both):
    X, y, _, labels = panel(rng)
    size = labels[:, 0] / 10 + both * np.sqrt(labels[:, 1])
    frame = pd.DataFrame({"a": X[:, 0], "size": size}).astype(dtype)
    with pytest.warns(RankWarning, match="size"):
        fit = xpreg.fit(frame, y, absorb=labels)
    assert_close(fit.coef, [exact(np.c_[frame.a, dummies(*labels.T)], y).coef[0], 0], 1e-6)
    assert np.isnan(fit.stderr).tolist() == [False, True]
    assert "as the effects explain it: 'size'" in fit.summary()


def test_a_small_spread_within_huge_effects_keeps_its_slope(rng):
    X, y, _, labels = panel(rng)
    X[:, 0] += 1e7 * labels[:, 0]  # Its last digit is now 1e-8 of the spread.
    fit = xpreg.fit(X, y, absorb=labels)
    assert_close(fit.coef, exact(np.c_[X, dummies(*labels.T)], y).coef[:2], 2e-9)


def test_a_target_that_the_effects_explain_is_constant(rng):
    X, _, _, labels = panel(rng)
    y = np.sin(labels).sum(axis=1)
    fit = xpreg.fit(X, y, absorb=labels, cov_type="cluster", groups=labels[:, 0])
    assert fit.coef.tolist() == [0, 0]
    assert np.isnan(fit.p_values).all()
    assert_close(fit.predict(X, absorb=labels), y, 0, 1e-13)


@pytest.mark.parametrize(("dtype", "huge"), [("f4", 1e8), ("f8", 1e17)])
def test_a_singleton_may_be_of_any_size(rng, dtype, huge):
    X, y, _, labels = panel(rng)
    X, labels[0, 0] = X.astype(dtype), 99
    X[0] = huge
    best = exact(np.c_[X, dummies(*labels.T)][1:], y[1:])
    assert_close(
        xpreg.fit(X, y, absorb=labels).coef, best.coef[:2], 1e-6 if dtype == "f4" else 1e-12
    )


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ([1, 2], ["01", "02"]),
        ([False, True], ["False", "True"]),
        (np.array([0.1, 0.2]), np.float32([0.1, 0.2])),
        (np.array(["2020-01-01T10", "2021"], "M8[s]"), ["2020-01-01 10:00:00", "2021-01-01"]),
    ],
)
def test_a_level_in_another_dtype(rng, ours, theirs):
    x, y = rng.normal(size=(2, 20))
    ours, theirs = np.resize(ours, 20), np.resize(theirs, 20)
    fit = xpreg.fit(x, y, absorb=ours)
    assert_close(fit.predict(x, absorb=theirs), fit.predict(x, absorb=ours))
    with pytest.raises(InputError, match="may be one level"):
        xpreg.fit_batches([(x, y, None, None, own) for own in (ours, theirs)])
    with pytest.raises(InputError, match="may be one level"):
        xpreg.fit_batches([(x, y, None, own) for own in (ours, theirs)], cov_type="cluster")


@pytest.mark.parametrize("dtype", ["bool", "M8[s]"])
def test_labels_that_one_file_has_as_text(rng, pd, tmp_path, dtype):
    data = pd.DataFrame({"y": rng.normal(size=20), "k": (np.arange(20) % 2).astype(dtype)})
    data.to_parquet(tmp_path / "0.parquet")
    data.astype({"k": str}).to_parquet(tmp_path / "1.parquet")
    with pytest.raises(InputError, match="one type"):
        xpreg.fit_formula("y ~ 1 | k", tmp_path)


def test_a_stream_leaves_nothing_for_the_garbage_collector(rng):
    """It runs too seldom to keep memory flat."""
    X, y, _, labels = panel(rng, n=50_000)

    def peak(n_batches):
        gc.disable()
        tracemalloc.start()
        try:
            xpreg.fit_batches([(X, y, None, labels, labels)] * n_batches, cov_type="cluster")
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
            gc.enable()

    few = max(peak(3), peak(3))
    assert peak(30) < 1.5 * few


def test_penalties_leave_the_effects_free(rng):
    X, y, _, labels = panel(rng)
    D = dummies(*labels.T)
    left = np.c_[X, y] - D @ np.linalg.lstsq(D, np.c_[X, y])[0]
    for penalty in ({"alpha": 30.0}, {"l1": 70.0}, {"bounds": (0, None)}):
        expected = xpreg.fit(left[:, :2], left[:, 2], fit_intercept=False, **penalty)
        assert_close(xpreg.fit(X, y, absorb=labels, **penalty).coef, expected.coef, 1e-10)


def test_levels_that_the_data_do_not_connect_have_no_prediction(rng):
    X, y, _, labels = panel(rng, "disconnected")
    fit, apart = xpreg.fit(X, y, absorb=labels), [[labels[0, 0], labels[1, 1]]]
    for new, message in (apart, "do not connect"), ([[99, labels[0, 1]]], "unseen level 99"):
        with pytest.raises(InputError, match=message):
            fit.predict(X[:1], absorb=np.array(new))
        assert np.isnan(fit.predict(X[:1], "nan", absorb=np.array(new))).all()


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"loss": xpreg.losses.Huber()}, InputError, "only under squared loss"),
        ({"alpha": xpreg.CrossValidation()}, InputError, "cross-validation"),
        ({"alpha": 1.0, "standardize": True}, InputError, "standardize"),
        ({"solver": xpreg.GradientDescent()}, InputError, "closed form"),
        ({"cov_type": "HC3"}, InferenceError, "leverages"),
        ({"absorb": np.arange(90)}, InputError, "Every row is alone"),
        ({"absorb": np.r_[np.nan, np.arange(89) % 4]}, InputError, "absorb.*row 0"),
        ({"absorb": np.arange(80) % 4}, InputError, "80"),
        ({"absorb": "firm"}, TypeError, "a label for each row"),
    ],
)
def test_refusals(rng, options, error, message):
    X, y, _, labels = panel(rng)
    with pytest.raises(error, match=message):
        xpreg.fit(X, y, **{"absorb": labels} | options)


def assert_like_pyfixest(fit, peer):
    assert fit.n_obs == peer._N
    assert_close(fit.coef, peer.coef(), 1e-8)
    assert_close(fit.stderr, peer.se(), 1e-6)
    assert_close(fit.p_values, peer.pvalue(), 1e-5, 1e-12)
    assert_close([fit.r2, fit.within_r2], [peer._r2, peer._r2_within], 1e-8)


def by_pyfixest(formula, data, vcov, weights=None):
    pf = pytest.importorskip("pyfixest")
    tight = pf.LsmrDemeaner(fixef_atol=1e-13, fixef_btol=1e-13)
    return pf.feols(formula, data, vcov, weights=weights, demeaner=tight)


ERRORS = [
    ("iid", {}),
    ("hetero", {"cov_type": "HC1"}),
    ({"CRV1": "nr"}, {"cov_type": "cluster", "groups": "nr"}),
    ({"CRV1": "job"}, {"cov_type": "cluster", "groups": "job"}),
    ({"CRV1": "nr+year"}, {"cov_type": "cluster", "groups": ["nr", "year"]}),
]


@pytest.mark.parametrize("weight", [None, "hours"])
@pytest.mark.parametrize(("vcov", "options"), ERRORS, ids=str)
def test_wages_as_in_pyfixest(tmp_path, vcov, options, weight):
    data = tables.wages().sample(2500, random_state=0).reset_index(drop=True)
    formula = "np.log(wage) ~ union + married + I(exper**2) | nr + year + region"
    peer = by_pyfixest(formula, data, vcov, weight)
    for route in ROUTES if weight else ["pandas"]:
        fit = fit_by(route, formula, data, tmp_path, sample_weight=weight, **options)
        assert_like_pyfixest(fit, peer)
    assert fit.n_singletons > 0


@pytest.mark.parametrize("route", ["pandas", "CSV", "Dask", "loaded"])
def test_flights_as_in_pyfixest(tmp_path, route):
    data = tables.flights()[::40].reset_index(drop=True)
    formula = "arr_delay ~ dep_delay + air_time | carrier + origin + dest + tailnum"
    options = {"cov_type": "cluster", "groups": "tailnum", "missing": "drop"}
    fit = fit_by(route, formula, data, tmp_path, **options)
    assert_like_pyfixest(fit, by_pyfixest(formula, data.dropna(), {"CRV1": "tailnum"}))


def test_units_nested_in_clusters_do_not_inflate_the_errors(sm, rng):
    """With two periods, it is the regression of one period's differences on the other's."""
    x, y = rng.normal(size=(2, 2, 500))
    unit = np.tile(np.arange(500), 2)
    fit = xpreg.fit(x.ravel(), y.ravel(), absorb=unit, cov_type="cluster", groups=unit)
    assert_close(fit.stderr, sm.OLS(y[1] - y[0], x[1] - x[0]).fit(cov_type="HC1").bse, 1e-3)
