import tracemalloc

import numpy as np
import pytest

import xpreg
from tests.support import assert_close, assert_same_plane, conditioned, exact, noisy_plane
from xpreg.data import lazy_arrays
from xpreg.errors import InputError


class OnDisk:
    """It has a shape, can be sliced, and records the rows that were asked for."""

    def __init__(self, values, chunks=None):
        self._values, self.shape, self.chunks, self.reads = values, values.shape, chunks, []

    def __getitem__(self, rows):
        self.reads += [(rows.start, rows.stop)] * (rows.stop > rows.start)
        return self._values[rows].copy()


@pytest.fixture
def small_slices(monkeypatch):
    monkeypatch.setattr(lazy_arrays, "_SLICE_BYTES", 2400)
    monkeypatch.setattr(lazy_arrays, "_MOST_BYTES", 4800)
    monkeypatch.setattr(lazy_arrays, "_DECODED_BYTES", 100)


@pytest.mark.parametrize(
    ("chunks", "stops"),
    [
        (None, [100, 200, 300, 400, 450]),
        ((40, 3), [80, 160, 240, 320, 400, 450]),
        ((150, 1), [150, 300, 450]),
        ((450, 1), [150, 300, 450]),
        ((300, 3), [300, 450]),
        (((10, 20, 200, 220), (3,)), [30, 230, 450]),
    ],
)
def test_slices_follow_the_chunks(small_slices, rng, chunks, stops):
    X, y = noisy_plane(rng, 450)
    stored, targets = OnDisk(X, chunks), OnDisk(y, (450,))
    fit = xpreg.fit(stored, targets, solver=xpreg.ClosedForm(refine=False))
    assert_same_plane(fit, exact(X, y))
    assert stored.reads == list(zip([0, *stops], stops, strict=False))
    assert targets.reads == [(0, 450)]


@pytest.fixture(params=["HDF5", "zarr", "xarray", "xarray on Dask", "any"])
def store(request, tmp_path, small_slices):
    if request.param == "any":
        return lambda *arrays: list(map(OnDisk, arrays))
    for library in ("h5py", "zarr", "xarray", "dask.dataframe", "duckdb"):
        pytest.importorskip(library)
    from tests.routes import stored

    return lambda *arrays: stored.arrays(request.param, tmp_path, *arrays)


def test_everything_for_given_rows(store, rng, sm):
    (X, y), w, groups = noisy_plane(rng, 400), rng.random(400), np.arange(400) % 9
    A, b, weights, labels = store(X, y, w, groups)
    fit = xpreg.fit(A, b, sample_weight=weights, cov_type="cluster", groups=labels)
    peer = sm.WLS(y, sm.add_constant(X), w).fit(cov_type="cluster", cov_kwds={"groups": groups})
    assert_same_plane(fit, exact(X, y, w))
    assert_close(fit.stderr, peer.bse[1:], 1e-10)
    assert_close(fit.predict(A), peer.fittedvalues)
    assert_close(fit.score(A, b, sample_weight=weights), peer.rsquared)
    assert_close(fit.predict_interval(A)[0], fit.predict_interval(X)[0])
    assert_close(fit.leverage(A, sample_weight=weights), fit.leverage(X, sample_weight=w))
    assert all(lazy_arrays.is_lazy(array) for array in (A, b))


def test_ill_conditioned_data_is_refined(store, rng):
    X, y = conditioned(rng, 400, 3, 1e9, noise=0.1)
    assert_close(xpreg.fit(*store(X, y)).coef, exact(X, y).coef, 1e-13)


def test_mistakes_are_placed(store, rng):
    X, y = noisy_plane(rng, 400)
    fit, X[333, 1] = xpreg.fit(X, y), np.nan
    A, b, short = store(X, y, y[1:])
    for call in (lambda: xpreg.fit(A, b), lambda: fit.predict(A)):
        with pytest.raises(InputError, match="NaN at row 333, column 1"):
            call()
    with pytest.raises(InputError, match="400 rows but y has 399"):
        xpreg.fit(A, short)
    used = np.arange(400) != 333
    assert_same_plane(xpreg.fit(A, b, missing="drop"), exact(X[used], y[used]))


def test_an_xarray_keeps_its_labels(small_slices, rng):
    xarray, da = pytest.importorskip("xarray"), pytest.importorskip("dask.array")
    X, y = noisy_plane(rng, 400)
    A = xarray.DataArray(da.from_array(X, (90, 2)), {"row": range(400), "name": list("abc")})
    fit = xpreg.fit(A, y)
    assert fit.feature_names == ("a", "b", "c")
    assert_close(fit.predict(A[:, ::-1]), fit.predict(X))
    with pytest.raises(InputError, match="another order"):
        xpreg.fit(A, xarray.DataArray(y, {"row": range(400)})[::-1])


def test_a_small_one_and_one_of_three_axes(rng):
    X, y = noisy_plane(rng)
    assert_same_plane(xpreg.fit(OnDisk(X), OnDisk(y)), exact(X, y))
    cube = OnDisk(np.broadcast_to(0.0, (10**6, 100, 100)))
    with pytest.raises(InputError, match=r"shape \(1000000, 100, 100\)"):
        xpreg.fit(cube, np.zeros(10**6))
    assert not cube.reads


@pytest.mark.parametrize("estimator", [False, True])
def test_no_more_than_a_slice_is_held(rng, estimator):
    X = rng.normal(size=(400_000, 25))
    y, fit = X.sum(axis=1) + 5, xpreg.fit
    if estimator:
        pytest.importorskip("sklearn")
        fit = xpreg.LinearRegression().fit
    tracemalloc.start()
    try:
        predictions = fit(OnDisk(X), y).predict(OnDisk(X))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert_close(predictions, y, 0, 1e-12)
    assert peak < X.nbytes / 2
