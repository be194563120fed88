import numpy as np
import pytest

import xpreg
from tests.support import assert_close
from xpreg.backends import HOST, compiled
from xpreg.data import Reading, open_rows
from xpreg.data.reads import count_rows_read
from xpreg.design import Origin
from xpreg.errors import InputError
from xpreg.factor import level_gram, moments

pytestmark = pytest.mark.skipif(compiled.IN_USE is None, reason="it needs the compiled kernels")


@pytest.fixture
def frame(pd, rng):
    """Of the second column's levels, one has most rows."""
    a, b = rng.integers(40, size=900), rng.choice(3, 900, p=[0.1, 0.8, 0.1])
    columns = {"a": pd.Categorical(a), "x": 1e6 + rng.normal(size=900), "b": pd.Categorical(b)}
    return pd.DataFrame(columns).assign(z=rng.integers(9, size=900))


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("columns", [["a", "x", "b", "z"], ["a"]])
def test_it_is_the_gram_matrix_of_the_dummies(frame, rng, intercept, weighted, columns):
    weights = rng.random(900) * (frame.a != 3).to_numpy() if weighted else None
    reading = Reading(reference_level=intercept)
    rows = open_rows(frame[columns], rng.normal(size=(900, 2)), weights, reading=reading)
    shift = rng.choice([0, 1, 0.3], rows.schema.n_augmented - 1)
    assert level_gram.pays(rows)
    expected = moments._gram_kernel(HOST, rows.read(), Origin(shift))
    for actual, own in zip(level_gram.measure(rows, shift), expected, strict=True):
        assert_close(actual, own, 1e-12, 1e-9)


@pytest.mark.parametrize("library", ["pandas", "Polars", "Polars Enum", "Arrow"])
def test_a_fit_and_a_null(pd, frame, rng, library):
    pl, pa = pytest.importorskip("polars"), pytest.importorskip("pyarrow")
    labels = [f"{level:02}" for level in range(40)]
    frame = frame.assign(a=frame.a.cat.rename_categories(labels))[["a", "x"]]
    convert = {
        "pandas": lambda own: own,
        "Polars": pl.from_pandas,
        "Polars Enum": lambda own: pl.from_pandas(own).cast({"a": pl.Enum(labels)}),
        "Arrow": lambda own: pa.table(
            {"a": pa.array(own.a.astype(object), from_pandas=True).dictionary_encode(), "x": own.x}
        ),
    }[library]
    y, dummies = rng.normal(size=900), np.c_[np.eye(40)[frame.a.cat.codes][:, 1:], frame.x - 1e6]
    expected = np.linalg.lstsq(np.c_[np.ones(900), dummies], y)[0][1:]
    assert_close(xpreg.fit(convert(frame), y).coef, expected, 1e-10)
    frame.loc[700, "a"] = None
    with pytest.raises(InputError, match=r"missing value .* at row 700, column 'a"):
        xpreg.fit(convert(frame), y)
    kept = np.arange(900) != 700
    expected = np.linalg.lstsq(np.c_[np.ones(900), dummies][kept], y[kept])[0][1:]
    assert_close(xpreg.fit(convert(frame), y, missing="drop").coef, expected, 1e-10)


def test_a_batch_without_the_reference_level_takes_one_pass(pd, rng):
    codes = np.r_[rng.integers(1, 8, 9000), rng.integers(8, size=300)]
    X, y = pd.DataFrame({"k": pd.Categorical(codes)}), rng.normal(size=9300)
    with count_rows_read() as sizes:
        first = xpreg.SufficientStats.from_data(X[:9000], y[:9000])
    assert sum(sizes) < 9100
    fit = first.updated(X[9000:], y[9000:]).fit()
    means = np.array([y[codes == level].mean() for level in range(8)])
    assert_close(fit.coef, means[1:] - means[0], 1e-11)
