import numpy as np
import pytest

import xpreg
from tests.support import assert_close, exact, noisy_plane
from xpreg.errors import InputError


@pytest.fixture
def data(pd, rng):
    X, y = noisy_plane(rng)
    return pd.DataFrame(X, columns=list("abc")), y


class Labelled:
    """An array with column names, from no library that xpreg knows."""

    def __init__(self, frame):
        self.columns, self.shape, self._values = list(frame), frame.shape, frame.to_numpy()

    def __array__(self, dtype=None, copy=None):
        return self._values


def wrapped(kind, frame):
    formula = "0 + " + " + ".join(frame)
    if kind == "patsy":
        return pytest.importorskip("patsy").dmatrix(formula, frame)
    if kind == "subclass":
        return type("Sheet", (type(frame),), {})(frame)
    if kind == "own":
        return Labelled(frame)
    return pytest.importorskip("formulaic").model_matrix(formula, frame, output=kind)


@pytest.mark.parametrize("kind", ["pandas", "numpy", "sparse", "patsy", "subclass", "own"])
def test_wrappers_are_matched_by_name(data, kind):
    X, y = data
    expected, reordered = exact(X, y), wrapped(kind, X[["c", "a", "b"]])
    predictions = X.to_numpy() @ expected.coef + expected.intercept
    assert_close(xpreg.fit(X, y).predict(reordered), predictions)
    assert_close(xpreg.fit(reordered, y).predict(X), predictions)
    with pytest.raises(InputError, match="lacks the column 'c'"):
        xpreg.fit(X, y).predict(wrapped(kind, X.rename(columns={"c": "d"})))


def test_labelled_coefficients(pd, data):
    X, y = data
    coef = {"c": 3.0, "a": 1.0, "b": 2.0}
    expected = 0.5 * np.sum((X.to_numpy() @ [1, 2, 3] + 4 - y) ** 2)
    for labelled in (coef, pd.Series(coef), pd.DataFrame([coef]), pd.Series(coef).to_frame()):
        assert_close(xpreg.cost(labelled, 4.0, X, y), expected)
    assert_close(xpreg.cost(pd.Series([1.0, 2, 3]), 4.0, X, y), expected)
    with pytest.raises(InputError, match="does not match"):
        xpreg.cost({"a": 1.0, "b": 2.0, "d": 3.0}, 4.0, X, y)


def test_numbered_columns_in_another_order(pd, data):
    X, y = data[0].set_axis([2, 0, 1], axis=1), data[1]
    assert_close(xpreg.cost(pd.Series([2.0, 3, 1]), 0, X, y), xpreg.cost([1, 2, 3], 0, X, y))
    fit = xpreg.fit(X, y)
    assert_close(fit.wald_test(pd.Series([1, 0, 0])).statistic, fit.t_values[1] ** 2)


def test_targets_that_change_places_after_an_unnamed_batch(pd, data):
    X, Y = data[0], pd.DataFrame({"u": data[1], "v": -data[1]})
    with pytest.raises(InputError, match="first with names"):
        xpreg.fit_batches([(X, Y.to_numpy()), (X, Y), (X, Y[["v", "u"]])])


def test_labelled_targets(pd, data):
    X, y = data
    Y = pd.DataFrame({"u": y, "v": -y})
    coef = pd.DataFrame([[6, 5, 4.0], [3, 2, 1]], ["v", "u"], list("cba"))
    labelled = coef, pd.Series({"v": 8.0, "u": 7.0}), pd.Series({"v": 2.0, "u": 1.0})
    plain = [[1, 2, 3], [4, 5, 6]], [7, 8], [1, 2]
    assert_close(xpreg.log_likelihood(*labelled, X, Y), xpreg.log_likelihood(*plain, X, Y))


def test_labelled_restrictions_and_values(pd, data):
    fit = xpreg.fit(*data)
    expected = fit.wald_test([[0, 0, 1], [1, 0, 0]], [2, 1]).statistic
    values = pd.Series({"a": 1, "c": 2})
    for restrictions, given in [
        ([{"c": 1}, pd.Series({"b": 0, "a": 1})], [2, 1]),
        (["c", "a"], values),
        ([{"c": 1}, {"a": 1}], values),
        (pd.DataFrame({"c": [1, 0], "a": [0, 1]}, ["c", "a"]), values),
    ]:
        assert_close(fit.wald_test(restrictions, given).statistic, expected)
    assert_close(fit.wald_test({"b": 1}).statistic, fit.t_values[1] ** 2)


def test_a_warm_start_goes_by_name(pd, data):
    X, y = data
    fit = xpreg.fit(X[["c", "a", "b"]], y)
    for start in (fit, (pd.Series(fit.coef, fit.feature_names), fit.intercept)):
        solver = xpreg.PlainGradientDescent(1e-9, 1, None, warm_start=start)
        assert_close(xpreg.fit(X, y, solver=solver).coef, exact(X, y).coef, 1e-10)
    with pytest.raises(InputError, match="does not match"):
        xpreg.fit(X.rename(columns={"a": "d"}), y, solver=xpreg.GradientDescent(warm_start=fit))
