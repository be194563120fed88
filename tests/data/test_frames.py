import numpy as np
import pytest

import xpreg
from tests.support import assert_close, assert_same_plane, exact, noisy_plane
from xpreg.errors import InputError


@pytest.fixture(params=["pandas", "polars", "pyarrow"])
def convert(request, pd):
    """From a pandas frame to each library's."""
    library = pytest.importorskip(request.param)
    if request.param == "pandas":
        return lambda frame: frame
    pyarrow = pytest.importorskip("pyarrow")
    to_arrow = lambda frame: pyarrow.Table.from_pandas(frame, preserve_index=False)  # noqa: E731
    return to_arrow if library is pyarrow else lambda frame: library.from_arrow(to_arrow(frame))


@pytest.fixture
def survey(sm, pd, rng):
    """Real data, with two categoricals and gaps."""
    frame = sm.datasets.fair.load_pandas().data[
        ["affairs", "age", "educ", "religious", "occupation"]
    ]
    frame = frame.copy()
    frame["religious"] = frame["religious"].map({1: "no", 2: "a bit", 3: "fairly", 4: "very"})
    frame = frame.astype({"religious": "category", "educ": "Int64"})
    frame["occupation"] = frame["occupation"].map("job {:.0f}".format).astype("category")
    return frame.mask(rng.random(frame.shape) < 0.01)


@pytest.mark.parametrize("intercept", [True, False])
def test_equals_the_formula_interface(survey, convert, intercept):
    from statsmodels.formula.api import ols

    complete = survey.dropna().astype({"educ": float})
    peer = ols("affairs ~ age + educ + religious + occupation" + " - 1" * (not intercept), complete)
    X, y = survey.drop(columns="affairs"), convert(survey)["affairs"]
    fit = xpreg.fit(convert(X), y, missing="drop", fit_intercept=intercept)
    assert fit.n_dropped == len(survey) - len(complete)
    expected = peer.fit().predict(X.dropna().astype({"educ": float})).reindex(X.index)
    assert_close(fit.predict(convert(survey[survey.columns[::-1]])), expected, 1e-8)


def test_statistics_code_categories_as_fit_does(survey):
    complete = survey.dropna()
    X, y = complete.drop(columns="affairs"), complete["affairs"]
    merged = xpreg.SufficientStats.from_data(X, y).fit(fit_intercept=False)
    direct = xpreg.fit(X, y, fit_intercept=False)
    assert merged.feature_names == direct.feature_names
    assert_same_plane(merged, direct, 1e-10)


def test_levels_are_saved_and_an_unseen_one_is_refused(pd, convert, tmp_path):
    X = pd.DataFrame({"kind": pd.Categorical(list("aabbcc"), list("abcd"))})
    xpreg.fit(convert(X), [1, 1, 3, 3, 7, 7]).save(tmp_path / "fit.npz")
    fit = xpreg.load(tmp_path / "fit.npz")
    assert fit.feature_names == ("kind[b]", "kind[c]")
    assert_close(fit.predict(convert(pd.DataFrame({"kind": pd.Categorical(list("ca"))}))), [7, 1])
    with pytest.raises(InputError, match="unseen level 'd'"):
        fit.predict(convert(pd.DataFrame({"kind": pd.Categorical(list("ad"))})))


@pytest.mark.parametrize("n", [40, 300_000])
def test_mixed_and_nullable_columns(pd, convert, rng, n):
    X, y = noisy_plane(rng, n, 4)
    X[:, 1], X[:, 2], X[:, 3] = X[:, 1].round(), X[:, 2] > X[:, 2].mean(), np.float32(X[:, 3])
    dtypes = {"a": "Float64", "b": "Int64", "c": "boolean", "d": "float32"}
    fit = xpreg.fit(convert(pd.DataFrame(X, columns=list(dtypes)).astype(dtypes)), y)
    assert fit.feature_names == tuple(dtypes)
    assert_same_plane(fit, xpreg.fit(X, y), 1e-10)


def test_names_reach_the_errors(pd, convert, rng):
    X, y = noisy_plane(rng)
    frame = pd.DataFrame(X, columns=["area", "age", "rooms"])
    with pytest.raises(InputError, match="lacks the column 'age'"):
        xpreg.fit(convert(frame), y).predict(convert(frame.drop(columns="age")))
    with pytest.warns(xpreg.errors.RankWarning, match="'age', 'twin'"):
        xpreg.fit(convert(frame.assign(twin=frame["age"])), y)
    frame.loc[5, "rooms"] = np.nan
    with pytest.raises(InputError, match="row 5, column 'rooms'"):
        xpreg.fit(convert(frame), y)


@pytest.mark.parametrize(
    ("values", "remedy"),
    [(["1", "2", "x"], "categorical dtype"), (np.arange(3).astype("M8[s]"), "days since")],
)
def test_text_and_dates_are_refused(pd, convert, values, remedy):
    with pytest.raises(InputError, match=f"'odd'.*{remedy}"):
        xpreg.fit(convert(pd.DataFrame({"odd": values})), [1, 2, 3])


def test_intervals_in_an_arrow_table_are_refused(pd):
    frame, y = pd.DataFrame({"band": pd.cut([1, 2, 3, 4], 2)}), [1, 2, 4, 8]
    table = pytest.importorskip("pyarrow").Table.from_pandas(frame)
    for call in (lambda: xpreg.fit(table, y), lambda: xpreg.fit(frame, y).predict(table)):
        with pytest.raises(InputError, match=r"'band'.*to text"):
            call()


def test_a_series_and_numbered_columns(pd, rng):
    X, y = noisy_plane(rng)
    assert xpreg.fit(pd.Series(X[:, 0], name="x"), pd.Series(y)).feature_names == ("x",)
    fit = xpreg.fit(pd.DataFrame(X), pd.DataFrame({"u": y, "v": -y}))
    assert fit.target_names == ("u", "v")
    assert_close(fit.coef[1], -exact(X, y).coef)


def test_nulls_in_any_kind_of_numeric_column(pd, convert):
    big = pd.array([2**60, None, 2**61, 3 * 2**60], "Int64")
    fit = xpreg.fit(convert(pd.DataFrame({"x": big})), [1, 9, 2, 3], missing="drop")
    assert_close(fit.coef, [2.0**-60])
    assert_close(fit.predict(pd.DataFrame({"x": [pd.NA, 2.0**60]})), [np.nan, 1])
    assert_close(fit.predict(convert(pd.DataFrame({"x": [None]}))), [np.nan])
