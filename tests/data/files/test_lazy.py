import numpy as np
import pytest

import xpreg
from tests.support import assert_close, assert_same_plane, exact, noisy_plane
from xpreg.errors import InputError, InputTypeError

pa = pytest.importorskip("pyarrow")
pq, ds = pytest.importorskip("pyarrow.parquet"), pytest.importorskip("pyarrow.dataset")
pl, duckdb = pytest.importorskip("polars"), pytest.importorskip("duckdb")
dd = pytest.importorskip("dask.dataframe")

#: Each is a pattern, a path or SQL to some library.
NAMES = ["*", "^a.*$", 'x"; DROP TABLE t; --', "a.b"]


class OnlyAStream:
    def __init__(self, table):
        self.table, self.n_opened = table, 0

    def __arrow_c_stream__(self, requested_schema=None):
        self.n_opened += 1
        return self.table.__arrow_c_stream__(requested_schema)


SOURCES = {
    "table": pq.read_table,
    "pandas": lambda file: pq.read_table(file).to_pandas(),
    "Polars": pl.read_parquet,
    "Dask": lambda file: dd.from_pandas(pq.read_table(file).to_pandas(), 3),
    "LazyFrame": pl.scan_parquet,
    "dataset": ds.dataset,
    "filtered dataset": lambda file: ds.dataset(file).filter(ds.field("w") >= 0),
    "dataset in memory": lambda file: ds.dataset(pq.read_table(file)),
    "scanner": lambda file: ds.dataset(file).scanner(),
    "DuckDB": lambda file: duckdb.connect().read_parquet(str(file)),
    "stream interface": lambda file: OnlyAStream(pq.read_table(file)),
}


@pytest.fixture
def data(rng, tmp_path):
    (X, y), w, groups = noisy_plane(rng, 300, 4), rng.random(300), np.arange(300) % 7
    labels = [f"firm {g}" for g in groups]
    table = pa.table([["-"] * 300, y, *X.T[::-1], w, labels], ["note", "y", *NAMES[::-1], "w", "g"])
    pq.write_table(table, tmp_path / "a.parquet", row_group_size=70)
    return tmp_path / "a.parquet", X, y, w, groups


@pytest.mark.parametrize("kind", SOURCES)
def test_two_passes_over_chosen_columns(data, sm, kind):
    file, X, y, w, groups = data
    batches = xpreg.read_batches(
        SOURCES[kind](file), target="Y", features=NAMES, weight="w", groups="g"
    )
    peer = sm.WLS(y, sm.add_constant(X), w).fit(cov_type="cluster", cov_kwds={"groups": groups})
    for source in (batches, list(batches)):
        fit = xpreg.fit_batches(source, cov_type="cluster")
        assert fit.feature_names == tuple(NAMES)
        assert_same_plane(fit, exact(X, y, w))
        assert_close(fit.stderr, peer.bse[1:], 1e-10)
    assert_same_plane(xpreg.SufficientStats.from_batches(batches).fit(), exact(X, y, w))


@pytest.mark.parametrize("kind", SOURCES)
def test_a_mistake_names_its_column(data, kind):
    with pytest.raises(InputError, match="no column 'z'"):
        xpreg.read_batches(SOURCES[kind](data[0]), target="z")
    with pytest.raises(InputError, match="'note' holds text"):
        xpreg.fit_batches(xpreg.read_batches(SOURCES[kind](data[0]), target="y"))


def test_an_unused_column_is_never_computed(data):
    file, X, y, *_ = data
    failing = [
        pl.scan_parquet(file).with_columns(bad=pl.col("note").cast(pl.Int64)),
        SOURCES["DuckDB"](file).project("*, note::INTEGER AS bad"),
    ]
    for source in failing:
        batches = xpreg.read_batches(source, target="y", features=NAMES)
        assert_same_plane(xpreg.fit_batches(batches), exact(X, y))


def test_a_filter_holds(data):
    file, X, y, w, _ = data
    source = ds.dataset(file).filter(ds.field("w") > 0.5)
    fit = xpreg.fit_batches(xpreg.read_batches(source, target="y", features=NAMES))
    assert_same_plane(fit, exact(X[w > 0.5], y[w > 0.5]))


@pytest.mark.parametrize(
    "options",
    [
        {"cov_type": "HC1"},
        {"loss": xpreg.losses.Huber()},
        {"solver": xpreg.ClosedForm(refine=True)},
    ],
)
def test_a_one_shot_reader_is_refused_unread(data, options):
    file, X, y, *_ = data
    batches = xpreg.read_batches(pq.read_table(file).to_reader(50), target="y", features=NAMES)
    with pytest.raises(InputTypeError, match="only once"):
        xpreg.fit_batches(batches, **options)
    assert_same_plane(xpreg.fit_batches(batches), exact(X, y))
    with pytest.raises(InputError, match="has been read"):
        xpreg.fit_batches(batches)


def test_the_stream_that_gave_the_schema_serves_the_first_pass(data):
    source = OnlyAStream(pq.read_table(data[0]))
    assert xpreg.fit_batches(xpreg.read_batches(source, target="y", features=NAMES)).n_obs == 300
    assert source.n_opened == 1


def test_a_dask_frame_stays_on_dask(data, monkeypatch):
    file, X, y, *_ = data
    monkeypatch.setattr("xpreg.data.streams.FrameColumns.__iter__", None)
    batches = xpreg.read_batches(SOURCES["Dask"](file), target="y", features=NAMES)
    assert_same_plane(xpreg.fit_batches(batches), exact(X, y))


def test_an_empty_table(data):
    for source in (pl.scan_parquet(data[0]).head(0), SOURCES["DuckDB"](data[0]).limit(0)):
        with pytest.raises(InputError, match="no rows"):
            xpreg.fit_batches(xpreg.read_batches(source, target="y", features=NAMES))


def test_a_join_and_a_retry_after_an_error():
    connection = duckdb.connect()
    left = connection.sql("select range id, range * 2.0 y from range(3000000)")
    right = connection.sql("select range id, nullif(range, 5) x from range(3000000)")
    batches = xpreg.read_batches(left.join(right, "id"), target="y", features="x")
    with pytest.raises(InputError, match="missing value") as caught:
        xpreg.fit_batches(batches)
    assert connection.sql("select 1").fetchall() == [(1,)]
    assert_close(xpreg.fit_batches(batches, missing="drop").coef, [2.0])
    assert caught.traceback


def test_types_beyond_plain_arrow(rng):
    X, y = noisy_plane(rng, 30, 2)
    table = pa.table({"e": pa.FixedShapeTensorArray.from_numpy_ndarray(X), "y": y})
    frame = pl.DataFrame(
        {"a": X[:, 0], "b": X[:, 1], "y": y, "id": pl.Series(range(30), dtype=pl.Int128)}
    )
    for source, features in [(table, "e"), (ds.dataset(table), "e"), (frame.lazy(), ["a", "b"])]:
        batches = xpreg.read_batches(source, target="y", features=features)
        assert_same_plane(xpreg.fit_batches(batches), exact(X, y))
    for column in (table["y"], frame["y"]):
        with pytest.raises(InputTypeError, match="source must be"):
            xpreg.read_batches(column, target="y")
