"""Integers past 2⁵³ are shifted before they are rounded."""

import numpy as np
import pytest
from scipy import sparse

import xpreg
from tests.support import assert_close, exact, in_batches

START = 1_800_000_000_000_000_000


@pytest.fixture
def clock(rng):
    """Ticks finer than float64's, another column, and a target."""
    ticks, z = np.cumsum(rng.integers(1, 9, 200)), rng.integers(9, size=200)
    return np.c_[ticks, z], 0.5 * ticks + z + rng.normal(size=200)


def polars(X, dtype):
    pl = pytest.importorskip("polars")
    return pl.DataFrame(X, {"t": getattr(pl, dtype), "z": pl.Int64}).cast({"z": pl.Float32})


FORMS = {
    "int64": lambda X, pd: X,
    "negative": lambda X, pd: X - [2 * START, 0],
    "uint64": lambda X, pd: X.astype("u8") + np.array([2**63, 0], "u8"),
    "list with floats": lambda X, pd: [[a, float(b)] for a, b in X.tolist()],
    "past 64 bits": lambda X, pd: X.astype(object) + np.array([2**66, 0]),
    "masked": lambda X, pd: np.ma.masked_array(X, X < 0),
    "sparse": lambda X, pd: sparse.csr_array(X),
    "pandas": lambda X, pd: pd.DataFrame(X).astype({1: "f4"}),
    "big-endian": lambda X, pd: pd.DataFrame(X.astype(">i8")),
    "nullable": lambda X, pd: pd.DataFrame(X).astype("Int64"),
    "Polars": lambda X, pd: polars(X, "Int64"),
    "Int128": lambda X, pd: polars(X, "Int128"),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("options", [{}, {"cov_type": "HC3"}, {"loss": xpreg.losses.Huber(1.0)}])
def test_a_clock_gives_the_fit_of_its_ticks(pd, clock, form, options):
    small, y = clock
    X = FORMS[form](small + np.array([START, 0]), pd)
    fit, expected = xpreg.fit(X, y, **options), xpreg.fit(small, y, **options)
    assert_close(fit.coef, expected.coef, 1e-8)
    assert_close(fit.predict(X), expected.predict(small), 0, 1e-7)
    assert_close(fit.score(X, y), expected.r2, 1e-9)
    if "loss" not in options:
        assert_close(fit.coef, exact(small, y).coef, 1e-12)
        assert_close(fit.stderr, expected.stderr, 1e-9)
        assert_close(fit.leverage(X), expected.leverage(small), 1e-9)


def test_a_clock_as_the_target(xp, clock):
    xp.need_float64()
    X, y = clock[0], np.round(clock[1]).astype(int)
    expected = exact(X, y)
    fit = xpreg.fit(xp(X + START), xp(y + START))
    assert_close(fit.coef, expected.coef)
    assert_close(fit.rss, expected.rss, 1e-10)
    assert_close(fit.score(xp(X + START), xp(y + START)), fit.r2)
    assert_close(xpreg.lstsq(xp(X + START), xp(y + START))[0], expected.coef)


@pytest.mark.parametrize("form", ["list with floats", "pandas", "Polars"])
def test_mixed_columns_in_lstsq_and_the_estimator(pd, clock, form):
    X = FORMS[form](clock[0] + np.array([START, 0]), pd)
    assert_close(xpreg.lstsq(X, clock[1])[0], exact(*clock).coef)
    pytest.importorskip("sklearn")
    assert_close(xpreg.LinearRegression().fit(X, clock[1]).coef_, exact(*clock).coef)


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_files_with_a_gap(pd, clock, tmp_path, suffix):
    pytest.importorskip("pyarrow")
    X, y = clock
    frame = pd.DataFrame({"t": pd.array(X[:, 0] + START, "Int64"), "z": X[:, 1], "y": y})
    frame.loc[0, "t"] = pd.NA
    getattr(frame, f"to_{suffix}")(tmp_path / f"data.{suffix}", index=False)
    fit = xpreg.fit_batches(xpreg.read_batches(tmp_path, target="y"), missing="drop")
    assert_close(fit.coef, exact(X[1:], y[1:]).coef)


def test_a_saved_stream_predicts_to_the_tick(clock, tmp_path):
    X, y = clock
    xpreg.fit_batches(in_batches(30, X + START, y)).save(tmp_path / "fit.npz")
    expected = exact(X, y)
    predictions = xpreg.load(tmp_path / "fit.npz").predict(X + START)
    assert_close(predictions, X @ expected.coef + expected.intercept, 0, 1e-10)
