import os
from pathlib import Path

import numpy as np
import pytest

import xpreg
from tests.support import assert_close, assert_same_plane, exact, noisy_plane
from xpreg.errors import InputError

da = pytest.importorskip("dask.array")


@pytest.mark.parametrize("chunks", [(70, 3), (33, 2), ((1, 0, 199), 1)])
@pytest.mark.parametrize("lazy_y", [True, False])
def test_any_chunking(rng, chunks, lazy_y):
    X, y = noisy_plane(rng)
    w = rng.random(200)
    target = da.from_array(y, 45) if lazy_y else y
    fit = xpreg.fit(da.from_array(X, chunks), target, sample_weight=w)
    assert_same_plane(fit, exact(X, y, w))
    assert_close(fit.predict(da.from_array(X, chunks)).compute(), fit.predict(X))


def test_chunks_of_another_library(xp, rng):
    if xp.name not in ("numpy", "cupy"):
        pytest.skip("Dask holds NumPy and CuPy chunks")
    X, y = noisy_plane(rng)
    fit = xpreg.fit(
        da.from_array(xp(X), 64, asarray=False), da.from_array(xp(y), 64, asarray=False)
    )
    assert xp.owns(fit.coef)
    assert_same_plane(fit, exact(X, y))


def test_unknown_chunk_sizes(rng):
    X, y = noisy_plane(rng)
    lazy_X, lazy_y = da.from_array(X, (50, 3)), da.from_array(y, 50)
    keep = lazy_y > np.median(y)
    kept = keep.compute()
    assert_same_plane(xpreg.fit(lazy_X[keep], lazy_y[keep]), exact(X[kept], y[kept]))


def test_frames_with_categories(pd, rng):
    dd = pytest.importorskip("dask.dataframe")
    X, y = noisy_plane(rng)
    frame = pd.DataFrame(X, columns=list("abc")).assign(k=pd.Categorical(np.arange(200) // 70), y=y)
    lazy = dd.from_pandas(frame, npartitions=5)
    fit = xpreg.fit(lazy.drop(columns="y"), lazy["y"])
    assert fit.feature_names == ("a", "b", "c", "k[1]", "k[2]")
    assert_same_plane(fit, xpreg.fit(frame.drop(columns="y"), y), 1e-10)
    assert_close(fit.predict(lazy).compute(), fit.predict(frame))


@pytest.mark.parametrize("solver", [None, xpreg.GradientDescent(16)])
def test_descent(rng, solver):
    X, y = noisy_plane(rng)
    options = {"loss": xpreg.losses.Huber(0.5), "solver": solver}
    fit = xpreg.fit(da.from_array(X, (70, 3)), da.from_array(y, 70), **options)
    assert_same_plane(fit, xpreg.fit(X, y, **options), 1e-7)


def test_errors_name_the_partition(rng):
    X, y = noisy_plane(rng)
    with pytest.raises(InputError, match="rows"):
        xpreg.fit(da.from_array(X, 50), da.from_array(y[:-1], 50))
    X[157, 1] = np.inf
    with pytest.raises(InputError, match="partition 3: X has inf at row 7"):
        xpreg.fit(da.from_array(X, 50), y)


def test_a_worker_may_die_during_a_fit(rng, tmp_path, monkeypatch):
    distributed = pytest.importorskip("distributed")
    monkeypatch.setenv("PYTHONPATH", str(Path(xpreg.__file__).parents[1]), prepend=os.pathsep)
    X, y = noisy_plane(rng, 4000)
    X, y, marker = da.from_array(X, (250, 3)), da.from_array(y, 250), tmp_path / "died"

    def die_once(block, block_id):
        if block_id[0] == 9 and not marker.exists():
            marker.touch()
            os._exit(1)
        return block

    cluster = distributed.LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
    )  # fmt: skip
    local = xpreg.fit(X, y)
    with cluster, distributed.Client(cluster):
        fit = xpreg.fit(X.map_blocks(die_once, meta=X._meta), y)
        descended = xpreg.fit(X, y, solver=xpreg.GradientDescent())
    assert marker.exists()
    assert np.array_equal(fit.coef, local.coef)
    assert_same_plane(descended, local, 1e-8)


@pytest.fixture(params=["set_index", "shuffle", "sort_values", "merge"])
def shuffled(request, pd, rng):
    """A frame, and a lazy one with its rows in no fixed order."""
    dd = pytest.importorskip("dask.dataframe")
    X, y = noisy_plane(rng, 3000)
    frame = pd.DataFrame(X, columns=list("abc"))
    frame = frame.assign(y=y, w=rng.random(3000), key=rng.integers(20, size=3000))
    lazy, keys = (
        dd.from_pandas(f, npartitions=4) for f in (frame, frame[["key"]].drop_duplicates())
    )
    step = request.param
    return frame, lazy.merge(keys, on="key") if step == "merge" else getattr(lazy, step)("key")


def test_rows_stay_together_after_a_shuffle(shuffled):
    frame, lazy = shuffled
    expected, held = exact(frame[["a"]], frame.y, frame.w), lazy.persist()
    for X, y, w in [
        (lazy[["a"]], lazy.y, lazy.w),
        (lazy[["a"]], lazy.y.repartition(npartitions=3), lazy.w.repartition(npartitions=1)),
        (held[["a"]].values, held.y.values, held.w.compute().to_numpy()),
    ]:
        assert_same_plane(xpreg.fit(X, y, sample_weight=w), expected)
        assert_close(xpreg.lstsq(X, y, sample_weight=w)[0], expected.coef)


def test_rows_of_different_shuffles_are_refused(shuffled):
    frame, lazy = shuffled
    for X, y in [
        (lazy[["a"]], lazy.y.values),
        (lazy[["a"]].values, lazy.y.values),
        (lazy[["a"]], frame.y.to_numpy()),
        (frame[["a"]], lazy.y),
    ]:
        with pytest.raises(InputError, match="same Dask shuffle"):
            xpreg.fit(X, y)


@pytest.mark.parametrize("shuffled", ["set_index", "merge"], indirect=True)
def test_columns_persisted_from_separate_shuffles_are_refused(shuffled):
    with pytest.raises(InputError, match="same Dask shuffle"):
        xpreg.fit(shuffled[1][["a"]].persist(), shuffled[1].y.persist())


def test_predictions_join_their_frame(shuffled):
    frame, lazy = shuffled
    fit = xpreg.fit(frame[["a", "b"]], frame.y)
    both = xpreg.fit(frame[["a", "b"]], frame[["y", "w"]]).predict(lazy)
    assert list(both.columns) == ["y", "w"]
    lower = fit.predict_interval(lazy)[0]
    joined = lazy.assign(p=fit.predict(lazy[["b", "a"]]), lower=lower, q=both.y).compute()
    assert_close(joined[["p", "q"]], np.c_[fit.predict(joined), fit.predict(joined)], 0, 1e-12)
    assert_close(joined.lower, fit.predict_interval(joined)[0], 0, 1e-12)


def test_an_index_in_another_order_across_partitions(pd, rng):
    dd = pytest.importorskip("dask.dataframe")
    X, y = noisy_plane(rng, d=1)
    frame = pd.DataFrame({"a": X[:, 0], "y": y}, rng.permutation(200))
    with pytest.raises(InputError, match="same labels in another order"):
        xpreg.fit(dd.from_pandas(frame[["a"]], npartitions=4), frame.y)  # Dask sorts the index.
    apart = (dd.from_pandas(frame[[n]].reset_index(), 4).set_index("index") for n in ("a", "y"))
    assert_close(xpreg.fit(*apart).coef[0], exact(X, y).coef)


@pytest.mark.parametrize("shuffle", [False, True])
def test_only_the_columns_in_use_are_read(pd, rng, shuffle):
    dd = pytest.importorskip("dask.dataframe")
    frame, asked = pd.DataFrame(rng.random((50, 3)), columns=["a", "y", "unused"]), set()

    def read(part, columns=None):
        asked.update(columns or frame.columns)
        return frame[columns or frame.columns]

    lazy = dd.from_map(read, [0, 1], meta=frame[:0])
    lazy = lazy.shuffle("a") if shuffle else lazy
    fit = xpreg.fit(lazy[["a"]], lazy.y)
    fit.predict(lazy).compute()
    fit.score(lazy, lazy.y)
    assert asked == {"a", "y"}


def test_a_frame_in_memory_keeps_its_names_beside_a_lazy_target(pd, rng):
    X, y = noisy_plane(rng, d=2)
    fit = xpreg.fit(pd.DataFrame(X, columns=["a", "b"]), da.from_array(y, 50))
    assert fit.feature_names == ("a", "b")


def test_a_categorised_frame_with_an_unused_column(pd, rng):
    dd = pytest.importorskip("dask.dataframe")
    x, site, y = rng.normal(size=60), np.tile(["a", "b"], 30), rng.normal(size=60)
    frame = pd.DataFrame({"x": x, "site": site, "y": y, "unused": 1})
    frame = dd.from_pandas(frame, 3).categorize("site")
    assert_same_plane(xpreg.fit(frame[["x", "site"]], frame.y), exact(np.c_[x, site == "b"], y))
