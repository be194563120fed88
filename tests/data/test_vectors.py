import numpy as np
import pytest

import xpreg
from tests.support import assert_close, assert_same_plane, exact, noisy_plane
from xpreg.errors import InputError

pa, pl = pytest.importorskip("pyarrow"), pytest.importorskip("polars")

FRAMES = {
    "Arrow": lambda table: table,
    "Arrow chunks": lambda table: pa.concat_tables([table[:7], table[7:]]),
    "Polars": pl.from_arrow,
    "pandas": lambda table: table.to_pandas(),
    "series": lambda table: table["e"],
}


def table_of(X):
    return pa.table({"e": pa.FixedSizeListArray.from_arrays(X.ravel(), X.shape[1])})


@pytest.mark.parametrize("kind", FRAMES)
def test_each_position_is_a_feature(rng, kind):
    X, y = noisy_plane(rng, 30, 3)
    frame, expected = FRAMES[kind](table_of(X)), exact(X, y)
    fit = xpreg.fit(frame, y)
    assert_same_plane(fit, expected)
    for rows in (frame, X):
        assert_close(fit.predict(rows), X @ expected.coef + expected.intercept)
    with pytest.raises(InputError, match=r"list of 4 values, where 3|4 columns, where 3"):
        fit.predict(FRAMES[kind](table_of(np.c_[X, y])))


def test_lists_as_targets_and_under_their_elements_names(rng):
    X, Y = rng.normal(size=(2, 30, 2))
    fit = xpreg.fit(table_of(X), table_of(Y))
    assert (fit.feature_names, fit.target_names) == (("e[0]", "e[1]"),) * 2
    assert_close(fit.coef[1], exact(X, Y[:, 1]).coef)
    assert_close(fit.predict(pa.table({"e[1]": X[:, 1], "e[0]": X[:, 0]})), fit.predict(X))


@pytest.mark.parametrize(
    ("columns", "words"),
    [({"e": [["a"], ["b"]]}, "lists of"), ({"e": [[1], [2]], "e[0]": [1, 2]}, "two columns")],
)
def test_unusable_lists(columns, words):
    with pytest.raises(InputError, match=words):
        xpreg.fit(pa.table(columns), [1, 2])
