"""Cluster labels are compared by value, in memory and across files."""

from decimal import Decimal

import numpy as np
import pytest

import xpreg
from tests.support import assert_close, noisy_plane
from xpreg.errors import InputError

CODES = np.arange(120) % 6


@pytest.fixture
def data(rng):
    return noisy_plane(rng, 120, 1)


def stderr(sm, X, y, codes, keep=slice(None)):
    model = sm.OLS(y[keep], sm.add_constant(X[keep]))
    return model.fit(cov_type="cluster", cov_kwds={"groups": codes[keep]}).bse[1:]


SPELLINGS = {
    "floats": lambda codes: codes.astype(float),
    "objects": lambda codes: np.array([float(code) for code in codes], dtype=object),
    "decimals": lambda codes: [Decimal(f"{code}.00") for code in codes],
    "text": lambda codes: codes.astype(str),
    "unsigned": lambda codes: codes.astype("u8"),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_batches_spell_a_label_differently(sm, data, spelling):
    X, y = data
    second = SPELLINGS[spelling](CODES[60:])
    batches = [(X[:60], y[:60], None, CODES[:60]), (X[60:], y[60:], None, second)]
    assert_close(xpreg.fit_batches(batches, cov_type="cluster").stderr, stderr(sm, X, y, CODES))


def test_batches_hold_a_date_in_different_types(sm, pd, data):
    (X, y), days = data, pd.Series(pd.Timestamp("2020-01-01") + pd.to_timedelta(CODES, "D"))
    forms = (
        days,
        days.to_numpy(),
        days.dt.date,
        days.dt.tz_localize("UTC").dt.tz_convert("Etc/GMT-9"),
    )
    spans = (slice(start, start + 30) for start in range(0, 120, 30))
    batches = [(X[at], y[at], None, form[at]) for at, form in zip(spans, forms, strict=True)]
    assert_close(xpreg.fit_batches(batches, cov_type="cluster").stderr, stderr(sm, X, y, CODES))


@pytest.mark.parametrize("gap", ["NaN", "None", "NA", "masked", "masked item", "NaT"])
def test_a_missing_label_is_missing(sm, pd, data, gap):
    absent = CODES == 2
    if gap == "masked":
        labels = np.ma.masked_array(CODES, absent)
    elif gap == "NaT":
        labels = np.where(absent, np.datetime64("NaT", "D"), CODES.astype("M8[D]"))
    else:
        value = {"NaN": np.nan, "None": None, "NA": pd.NA, "masked item": np.ma.masked}[gap]
        labels = [value if code == 2 else f"firm {code}" for code in CODES]
    with pytest.raises(InputError, match="missing label at row 2"):
        xpreg.fit(*data, cov_type="cluster", groups=labels)
    fit = xpreg.fit(*data, cov_type="cluster", groups=labels, missing="drop")
    assert_close(fit.stderr, stderr(sm, *data, CODES, ~absent))


BIG = [str(2**60 + code) for code in range(6)]
DAYS = [f"2020-01-0{day}" for day in range(1, 6)]
FILES = {
    "numbers": ("0 1 2 3 4 10", "-0.0 1.0 +2 03 4.00 1e1", 6),
    "NA among numbers": ("0 1 2 3 4 NA", "0.0 1.0 2.0 3.0 4.0 nan", 5),
    "NA among text": ("DE FR NA 007 7 1.10", "DE FR NA 007 7.0 1.10", 6),
    "codes": ("1.1 1.10 01 1 2 NA", "1.1 1.10 01 1.0 2 <NA>", 5),
    "codes like exponents": ("1E2 10E1 2E2 20E1 3E1 4", "1E2 10E1 2E2 20E1 3E1 4.0", 6),
    "dates": (" ".join([*DAYS, "NA"]), [*np.array([*DAYS, "NaT"], "M8[ns]")], 5),
    "long": (" ".join(BIG), " ".join(f"{label}.0" for label in BIG), 6),
    "Parquet floats": ("0 1 2 3 4 NA", [0.0, 1.0, 2.0, 3.0, 4.0, np.nan], 5),
    "Parquet text": ("1 01 001 NA 2 3", ["1", "01", "001", "NA", "2", "3"], 6),
}


@pytest.mark.parametrize("kind", FILES)
def test_files_spell_a_label_differently(sm, pd, data, tmp_path, kind):
    pytest.importorskip("pyarrow")
    (X, y), (*spellings, count) = data, FILES[kind]
    for half, labels in enumerate(spellings):
        rows = pd.DataFrame({"x": X[:, 0], "y": y})[60 * half : 60 * half + 60]
        if isinstance(labels, str):
            rows.assign(g=labels.split() * 10).to_csv(tmp_path / f"{half}.csv", index=False)
        else:
            rows.assign(g=labels * 10).to_parquet(tmp_path / f"{half}.parquet")
    batches = xpreg.read_batches(tmp_path, target="y", groups="g")
    fit = xpreg.fit_batches(batches, cov_type="cluster", missing="drop")
    assert_close(fit.stderr, stderr(sm, X, y, CODES, count > CODES))


@pytest.mark.parametrize("kind", ["periods", "durations"])
def test_counted_labels_must_be_stored_alike(sm, pd, data, tmp_path, kind):
    pytest.importorskip("pyarrow")
    X, y = data
    months, days = pd.period_range("2020-01", periods=6, freq="M"), pd.to_timedelta(range(6), "D")
    rows = pd.DataFrame({"x": X[:, 0], "y": y, "g": (months if kind == "periods" else days)[CODES]})
    rows[:60].to_parquet(tmp_path / "a.parquet")
    rows[60:].to_parquet(tmp_path / "b.parquet")
    rows[60:].to_csv(tmp_path / "b.csv", index=False)

    def fit(second):
        files = [tmp_path / "a.parquet", tmp_path / second]
        batches = xpreg.read_batches(files, target="y", groups="g")
        return xpreg.fit_batches(batches, cov_type="cluster")

    assert_close(fit("b.parquet").stderr, stderr(sm, X, y, CODES, CODES >= 0))
    with pytest.raises(xpreg.errors.FileError, match="periods or durations"):
        fit("b.csv")


def test_labels_with_decimal_commas(sm, pd, data, tmp_path):
    pytest.importorskip("pyarrow")
    X, y = data
    rows = pd.DataFrame({"x": X[:, 0], "y": y, "g": CODES})
    rows[:60].to_csv(tmp_path / "a.csv", sep=";", decimal=",")
    rows[60:].astype(float).to_csv(tmp_path / "b.csv", sep=";", decimal=",")
    fit = xpreg.fit_batches(
        xpreg.read_batches(tmp_path, target="y", groups="g"), cov_type="cluster"
    )
    assert_close(fit.stderr, stderr(sm, X, y, CODES))
