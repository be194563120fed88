"""The caller's own Python runs in a fit. A saved formula, and any name, is only data."""

import json
import pickle

import numpy as np
import pytest

import xpreg
from tests.support import assert_close, assert_same_plane, exact
from tests.tables import fit_by, reloaded
from xpreg.errors import FileError, InputError

pd = pytest.importorskip("pandas")
pytest.importorskip("formulaic")


@pytest.fixture
def data(rng):
    return pd.DataFrame({"y": rng.normal(size=40), "x": rng.uniform(1, 9, 40)})


def test_the_callers_names(data, tmp_path):
    def log(values):
        return np.log10(values)

    power = 3
    fit = xpreg.fit_formula("y ~ log(x) + I(x**power)", data)
    assert_same_plane(fit, exact(np.c_[log(data.x), data.x**power], data.y), 1e-10)
    streamed = fit_by("CSV", "y ~ log(x) + I(x**3)", data, tmp_path, context={"log": log})
    assert_close(streamed.predict(data[:3]), fit.predict(data[:3]), 1e-10)
    with pytest.raises(InputError, match=r"cannot be saved: log\(x\)"):
        fit.save(tmp_path / "fit.npz")
    assert not (tmp_path / "fit.npz").exists()
    constant = xpreg.fit_formula("y ~ I(x**power)", data)
    assert_close(reloaded(constant, tmp_path).predict(data), constant.predict(data))


@pytest.mark.parametrize(
    "code",
    [
        "I(x - x.mean())",
        "x.rank()",
        "np.cumsum(x)",
        "I(x / x.max())",
        "x.fillna(x.mean())",
        "x.clip(upper=x.mean() + 4 * x.std())",
    ],
)
def test_code_that_looks_at_other_rows_holds_only_for_the_fits_own(data, tmp_path, code):
    fit = xpreg.fit_formula(f"y ~ {code}", data)
    assert_same_plane(fit, exact(eval(code, {"np": np, "I": np.asarray, "x": data.x}), data.y))
    with pytest.raises(InputError, match="depends on other rows"):
        fit.predict(data[:3])
    for route in ("CSV", "Dask"):
        with pytest.raises(InputError, match="depends on other rows"):
            fit_by(route, f"y ~ {code}", data, tmp_path)


def test_without_a_context_nothing_runs(data, tmp_path):
    code = f"open({str(tmp_path / 'ran')!r}, 'w')"
    with pytest.raises(InputError, match="needs Python code"):
        xpreg.fit_formula(f"y ~ I(x + {code}.write('1'))", data, context=False)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    "name", ["a b", "1/0", "x + y", "print('x')", "class", "p.value", "log", "o", "1", "µ", "a|b^c"]
)
def test_a_name_stays_text(data, tmp_path, name):
    named = data.rename(columns={"x": name})
    logarithm = f"y ~ . + log(`{name}`) - `{name}`"
    for formula, x in ("y ~ .", data.x), (logarithm, np.log(data.x)):
        fit, best = fit_by("loaded", formula, named, tmp_path), exact(x, data.y)
        assert_close(fit.predict(named), best.intercept + best.coef * x.to_numpy())


@pytest.mark.parametrize(
    "value",
    [
        ["call", "load", [["column", "x"]]],
        ["call", "log", []],
        ["code", "1 / 0"],
        ["transform", "eval", {}, {}, ["column", "x"]],
        ["transform", "center", {}, {"centre": "x", "unit": 1}, ["column", "x"]],
        "log(x)",
    ],
)
def test_a_file_may_hold_only_the_fixed_functions(data, tmp_path, value):
    xpreg.fit_formula("y ~ log(x)", data).save(path := tmp_path / "fit.npz")
    with np.load(path) as file:
        arrays = dict(file)
    header = json.loads(arrays["header"].item())
    header["formula"]["factors"][0]["value"] = value
    np.savez(path, **arrays | {"header": json.dumps(header)})
    with pytest.raises(FileError):
        xpreg.load(path)


def test_the_callers_series_keep_their_rows(data):
    other, ordered = data.x**2, data.sort_values("x")[5:]
    fit = xpreg.fit_formula("y ~ np.log(ordered.x) + I(x * ordered.x)", ordered)
    assert_same_plane(fit, exact(np.c_[np.log(ordered.x), ordered.x**2], ordered.y), 1e-10)
    for formula in ("y ~ I(other)", "y ~ I(x * other)"):
        with pytest.raises(InputError, match="another order"):
            xpreg.fit_formula(formula, data.sort_values("x"), context={"other": other})


def test_bound_names_are_no_columns_and_modules_are_pickled(data):
    formula = "y ~ I(x.map(lambda y: y**2)) + I([np.sqrt(y) for y in x]) + pd.to_numeric(x)"
    fit = pickle.loads(pickle.dumps(xpreg.fit_formula(formula, data)))
    X = np.c_[data.x**2, np.sqrt(data.x), data.x]
    best = exact(X, data.y)
    assert_close(fit.predict(data), X @ best.coef + best.intercept, 1e-9)
