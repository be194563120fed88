"""Which text is categories, and which is numbers with a fault."""

import numpy as np
import pytest

import xpreg
from tests.support import assert_same_plane, exact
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
