"""Frames are read where they lie, however their columns are stored."""

import numpy as np
import pytest

import xpreg
from tests.support import assert_close, assert_same_plane, exact, noisy_plane
from xpreg.data import Reading, open_rows
from xpreg.data.column_views import Chunks

pd, pl, pa = map(pytest.importorskip, ["pandas", "polars", "pyarrow"])

NAMES = list("abcdefghij")
FRAMES = {
    "one block": lambda X: pd.DataFrame(X, columns=NAMES),
    "one block by rows": lambda X: pd.DataFrame(X, columns=NAMES, copy=False),
    "a block each": lambda X: pd.DataFrame(dict(zip(NAMES, X.T, strict=True)), copy=False),
    "Polars": lambda X: pl.DataFrame(X, NAMES, orient="row"),
    "Arrow": lambda X: pa.table(list(X.T.copy()), NAMES),
}


@pytest.mark.parametrize("kind", FRAMES)
def test_a_frame_of_floats_is_not_copied(rng, kind):
    X, y = noisy_plane(rng, 50, 10)
    frame = FRAMES[kind](X)
    rows = open_rows(frame, y, reading=Reading())
    assert rows.in_place
    assert np.shares_memory(rows.stored(range(50)).X[3], frame["d"].to_numpy())
    assert_same_plane(xpreg.fit(frame, y), exact(X, y), 1e-15)
    assert_close(xpreg.fit(frame, y).predict(frame), xpreg.fit(X, y).predict(X))


@pytest.mark.parametrize("join", [pl.concat, pa.concat_tables])
@pytest.mark.parametrize("first", [0, 1_800_000_000_000_000_000])
def test_chunked_columns(rng, join, first):
    X, y = rng.integers(1000, size=(60, 10)), rng.normal(size=60)
    make = FRAMES["Polars" if join is pl.concat else "Arrow"]
    frame = join([make(first + X[a:b]) for a, b in [(0, 1), (1, 1), (1, 40), (40, 60)]])
    y[7] = np.nan
    fit, kept = xpreg.fit(frame, y, missing="drop"), ~np.isnan(y)
    assert_close(fit.coef, exact(X[kept], y[kept]).coef)


def test_chunks_are_sliced_as_their_concatenation(rng):
    values = rng.normal(size=12)
    chunks = Chunks(np.split(values, [1, 5, 6]))
    keys = [slice(a, b, step) for a in range(13) for b in range(14) for step in (1, 5)]
    for key in [*keys, rng.integers(12, size=30), np.arange(0)]:
        assert np.array_equal(chunks[key], values[key])
    assert np.shares_memory(chunks[6:12], values)
    assert (chunks.min(), chunks.max()) == (values.min(), values.max())


def test_columns_labelled_by_functions(pd):
    x = np.arange(9)
    frame = pd.DataFrame({np.sin: np.sin(x), np.cos: np.cos(x)})
    assert_close(xpreg.fit(frame, 2 * np.sin(x) + 3 * np.cos(x)).coef, [2, 3])


def test_an_arrow_extension_type_is_read_as_its_numbers():
    pa = pytest.importorskip("pyarrow")

    class Metres(pa.ExtensionType):
        def __arrow_ext_serialize__(self):
            return b""

        @classmethod
        def __arrow_ext_deserialize__(cls, storage, _):
            return cls(storage, "metres")

    lengths = pa.ExtensionArray.from_storage(Metres(pa.float64(), "metres"), pa.array([1.0, 2, 4]))
    assert_close(xpreg.fit(pa.table({"x": lengths}), [2, 4, 8]).coef, [2])
