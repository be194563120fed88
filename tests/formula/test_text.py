"""Which text is categories, and which is numbers with a fault."""

import numpy as np
import pytest

import xpreg
from tests.support import assert_close, assert_same_plane, exact
from tests.tables import dummies, fit_by
from xpreg.errors import InputError

pd = pytest.importorskip("pandas")
ROUTES = ["pandas", "Polars", "CSV", "Parquet", "Dask", "DuckDB"]


@pytest.fixture
def data(rng):
    return pd.DataFrame({"y": rng.normal(size=60), "x": rng.integers(100, size=60).astype(str)})


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("row", [0, 47])
@pytest.mark.parametrize("odd", ["1O", "?", "12 kg"])
def test_an_odd_cell_is_named(data, tmp_path, route, row, odd):
    data.loc[row, "x"] = odd
    with pytest.raises(InputError) as caught:
        fit_by(route, "y ~ x", data, tmp_path)
    assert repr(odd) in str(caught.value)
    assert "'x'" in str(caught.value)


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize(
    ("term", "levels"), [("x", ["1", "2", "many", "none"]), ("C(x)", ["1", "2", "3", "4+"])]
)
def test_categories_with_digits(data, tmp_path, route, term, levels):
    data["x"] = np.resize(levels, len(data))
    fit = fit_by(route, f"y ~ {term}", data, tmp_path)
    assert_same_plane(fit, exact(dummies(data.x)[:, 1:], data.y))


def test_the_word_na_in_a_file_is_asked_about(data, tmp_path):
    data["x"] = np.resize(["EU", "NA", "SA"], len(data))
    with pytest.raises(InputError, match="na_values"):
        fit_by("CSV", "y ~ x", data, tmp_path, missing="drop")
    assert fit_by("CSV", "y ~ x", data, tmp_path, missing="drop", na_values="").n_obs == 60
    assert fit_by("CSV", "y ~ x", data, tmp_path, missing="drop", na_values="NA").n_obs == 40


def test_a_european_file(data, tmp_path):
    data = data.assign(größe=np.arange(60) / 8, x=np.resize(["süd", "ost; west"], 60))
    data.to_csv(tmp_path / "a.csv", sep=";", decimal=",", encoding="cp1252", index=False)
    fit = xpreg.fit_formula("y ~ größe + x", tmp_path / "a.csv", encoding="cp1252")
    assert_same_plane(fit, exact(np.c_[data.größe, data.x == "süd"], data.y))


def test_padded_digits_in_a_file_are_asked_about(data, tmp_path):
    data["x"] = np.resize(["01001", "02134", "10001"], len(data))
    with pytest.raises(InputError, match=r"'01001'.*C\(x\)"):
        fit_by("CSV", "y ~ x", data, tmp_path)
    for route, term in ("pandas", "x"), ("CSV", "C(x)"):
        fit = fit_by(route, f"y ~ {term}", data, tmp_path)
        assert_close(fit.predict(data), data.groupby("x").y.transform("mean"))
    assert_same_plane(fit_by("CSV", "y ~ I(1 * x)", data, tmp_path), exact(data.x.map(int), data.y))


@pytest.mark.parametrize("twin", ["süd\xa0ost", "su\u0308d ost", "süd  ost"])
def test_labels_that_read_alike(data, tmp_path, twin):
    data["x"] = np.resize(["süd ost", "west", twin], len(data))
    with pytest.raises(InputError, match="read alike"):
        fit_by("CSV", "y ~ x", data, tmp_path)
    assert fit_by("CSV", "y ~ C(x)", data, tmp_path).rank == 2


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize(
    ("values", "terms"),
    [
        (pd.to_datetime(["2020-01-01", "2020-02-01"]), ["C(x)", "I(x == '2020-01-01')"]),
        (np.float32([0.1, 0.2]), ["C(x)", "I(x > 0.1)", "I(0.2 == x)", "I(x in [0.1])"]),
        ([True, False], ["C(x)", "I(x == 'True')"]),
        ([1, 2], ["I(x == '2')", "I(x in [2.0, 3])"]),
    ],
)
def test_labels_are_compared_by_value(data, tmp_path, route, values, terms):
    data["x"] = pd.Series(values).take(np.arange(len(data)) % 2).array
    for term in terms:
        fit = fit_by(route, f"y ~ {term}", data, tmp_path)
        assert_close(fit.predict(data), data.groupby("x").y.transform("mean"))


@pytest.mark.parametrize("route", ["pandas", "Parquet", "DuckDB"])
def test_dates_reach_code_and_lists_are_refused(data, tmp_path, route):
    data["day"] = pd.date_range("2020-01-01", periods=len(data))
    fit = fit_by(route, "y ~ C(day.dt.month)", data, tmp_path)
    assert_same_plane(fit, exact(data.day.dt.month == 2, data.y))
    with pytest.raises(InputError, match="'x' holds lists"):
        fit_by(route, "y ~ x", data.assign(x=list(np.eye(60)[:, :2])), tmp_path)
