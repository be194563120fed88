import numpy as np
import pytest

import xpreg
from tests.support import assert_close, assert_same_plane, exact, in_batches
from xpreg import SufficientStats
from xpreg.errors import InputError, TooLargeError


@pytest.fixture
def rows(pd, rng):
    """Levels that are only declared, only without weight, and only in an incomplete row."""
    kind = ["light", "gap", *rng.choice(list("abc"), 58)]
    kind = pd.Categorical(kind, ["unused", "light", "gap", *"abc"])
    X, y, w = pd.DataFrame({"x": rng.normal(size=60), "kind": kind}), rng.random(60), rng.random(60)
    w[0], y[1] = 0, np.nan
    return X, y, w


def by_route(route, X, y, w, **options):
    if route == "stream":
        return xpreg.fit_batches(in_batches(25, X, y, w), missing="drop", **options)
    if route == "statistics":
        parts = (SufficientStats.from_data(*b, missing="drop") for b in in_batches(25, X, y, w))
        return sum(parts).fit(**options)
    if route == "dask":
        X = pytest.importorskip("dask.dataframe").from_pandas(X, npartitions=3)
    return xpreg.fit(X, y, sample_weight=w, missing="drop", **options)


@pytest.mark.parametrize("route", ["memory", "stream", "statistics", "dask"])
@pytest.mark.parametrize(("intercept", "alpha"), [(True, 0), (True, 10), (False, 10)])
def test_the_reference_is_the_first_level_with_observations(rows, route, intercept, alpha):
    X, y, w = rows
    fit = by_route(route, X, y, w, fit_intercept=intercept, alpha=alpha)
    levels = "abc"[intercept:]
    assert fit.feature_names == ("x", *(f"kind[{level}]" for level in levels))
    design = np.column_stack([X.x, *(X.kind == level for level in levels)])
    expected = exact(design[2:], y[2:], w[2:], intercept, alpha)
    assert_same_plane(fit, expected, 1e-10)
    predictions = np.r_[np.nan, np.nan, design[2:] @ expected.coef + expected.intercept]
    assert_close(fit.predict(X), predictions, 1e-10)
    assert_close(fit.score(X, y, sample_weight=w), fit.score(X[2:], y[2:], sample_weight=w[2:]))
    with pytest.raises(InputError, match="unseen level 'unused'"):
        fit.predict(X.assign(kind="unused"))


@pytest.mark.parametrize("plot", ["line", "residuals", "qq"])
def test_the_plots_take_the_training_rows(rows, plot, tmp_path):
    pytest.importorskip("matplotlib")
    X, y, w = rows
    X.loc[1, "x"], w[1] = np.inf, -1  # A row that is dropped may hold anything.
    by_route("memory", X, y, w).save(tmp_path / "fit.npz")
    fit, options = xpreg.load(tmp_path / "fit.npz"), {"feature": "x"} if plot == "line" else {}
    ax = getattr(xpreg.plot, plot)(fit, X, y, sample_weight=w, **options)
    assert len(ax.collections[0].get_offsets()) == 58
    assert np.isnan(fit.predict(X)).sum() == 2


@pytest.mark.parametrize("options", [{}, {"loss": xpreg.losses.LogCosh()}, {"cov_type": "HC1"}])
def test_batches_may_declare_different_levels(pd, rng, options):
    frame = pd.DataFrame({"x": rng.normal(size=60), "kind": list("c" * 20 + "bd" * 10 + "a" * 20)})
    y, coded = rng.normal(size=60), {"kind": "category"}
    batches = [(X.astype(coded), part) for X, part in in_batches(20, frame, y)]
    fit, whole = xpreg.fit_batches(batches, **options), xpreg.fit(frame.astype(coded), y, **options)
    assert fit.feature_names == ("x", "kind[b]", "kind[c]", "kind[d]")
    for name in whole.table().keys() - {"term"}:
        assert_close(fit.table()[name], whole.table()[name], 1e-7)


def test_statistics_of_a_fit_take_its_unused_levels_later(pd, rng):
    X, y = (
        pd.DataFrame({"kind": pd.Categorical(list("ab" * 5 + "zz"), list("zab"))}),
        rng.random(12),
    )
    merged = SufficientStats.from_fit(xpreg.fit(X[:10], y[:10])).updated(X[10:], y[10:]).fit()
    assert_same_plane(merged, exact(np.c_[X.kind == "a", X.kind == "b"], y))


@pytest.mark.parametrize("n", [3, 3000])
def test_too_many_declared_levels(pd, n):
    kind = pd.Categorical.from_codes(np.arange(n) % 3, np.arange(500_000))
    X, y = pd.DataFrame({"kind": kind}), np.arange(n) % 3 * 1.0
    for call in (
        lambda: xpreg.fit_batches(iter([(X, y)])),
        lambda: SufficientStats.from_data(X, y),
    ):
        with pytest.raises(TooLargeError, match="'kind' declares 500,000 levels"):
            call()
    with pytest.raises(TooLargeError, match="500,000 levels"):
        xpreg.fit_batches(iter([(X, y)]), missing="drop")
    assert_close(xpreg.fit_batches([(X, y)]).coef, [1, 2])
    assert_close(xpreg.fit(X, y, missing="drop").coef, [1, 2])


def test_unseen_levels_can_be_predicted_as_nan(pd, rng):
    X = pd.DataFrame({"x": rng.normal(size=9), "kind": pd.Categorical(list("abc" * 3))})
    fit = xpreg.fit(X, X.x + 3 * (X.kind == "b") + 0.01 * rng.normal(size=9))
    new, kept = X.assign(kind=list("abz" * 3)), (X.kind != "c").to_numpy()
    expected = np.where(kept, fit.predict(X), np.nan)
    dd, pl = pytest.importorskip("dask.dataframe"), pytest.importorskip("polars")
    for frame in (
        new,
        new.astype({"kind": "category"}),
        pl.from_pandas(new),
        dd.from_pandas(new, 2),
    ):
        assert_close(np.asarray(fit.predict(frame, unseen="nan")), expected)
        lower = np.asarray(fit.predict_interval(frame, unseen="nan")[0])
        assert_close(lower, np.where(kept, fit.predict_interval(X)[0], np.nan))
    with pytest.raises(InputError, match="unseen level 'z'"):
        fit.predict(new)
    with pytest.raises(InputError, match="row 0, column 'x'"):
        fit.predict(new.assign(x=np.nan), unseen="nan")
    with pytest.raises(InputError, match="unseen must be"):
        fit.predict(new, unseen="zero")
