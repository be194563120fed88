"""CuPy's backend, on a card or on the stand-in."""

import gc
import pickle
import weakref

import numpy as np
import pytest

import xpreg
from tests.standin import ledger
from tests.support import assert_close, assert_same_plane, exact, host, noisy_plane
from xpreg import backends
from xpreg.backends import cuda
from xpreg.errors import InputError, KernelWarning, MissingDependencyError

pytestmark = pytest.mark.gpu


@pytest.fixture
def backend(cupy):
    return backends.named("cupy")


@pytest.mark.parametrize("shape", [(1, 1), (5000, 3), (2048, 128), (4100, 259), (8200, 1201)])
@pytest.mark.parametrize("layout", ["C", "F", "columns", "every other row", "reversed"])
def test_gram(backend, rng, shape, layout):
    Z = rng.integers(-99, 99, shape).astype(float, order="F" if layout == "F" else "C")
    key = {"columns": np.s_[:, 1:], "every other row": np.s_[::2], "reversed": np.s_[::-1]}
    part = key.get(layout, np.s_[:])
    with backend.scope():
        assert_close(backend.gram(backend.from_host(Z)[part]), Z[part].T @ Z[part], 0)


@pytest.mark.parametrize("name", ["sum", "max", "min"])
@pytest.mark.parametrize("shape", [(100_003, 3), (301, 999)])
def test_reductions_down_tall_columns(backend, rng, name, shape):
    values = rng.integers(-(10**6), 10**6, shape).astype(float)
    for settings in ({"axis": 0}, {"axis": -2, "keepdims": True}, {"axis": 1}, {}):
        actual = getattr(backend.xp, name)(backend.from_host(values), **settings)
        assert_close(actual, getattr(np, name)(values, **settings), 0)
    assert_close(backend.xp.sum(backend.from_host(values > 0), axis=0), (values > 0).sum(0), 0)


@pytest.mark.parametrize("part", [np.s_[:], np.s_[::-2, 1:], np.s_[:, 2]], ids=str)
@pytest.mark.parametrize("order", ["C", "F"])
def test_a_large_upload(backend, rng, monkeypatch, part, order):
    monkeypatch.setattr("xpreg.backends.cupy.upload._PIECE_BYTES", 1000)
    values = rng.normal(size=(3001, 7)).astype("f4", order)[part]
    values.flags.writeable = False
    assert_close(backend.from_host(values), values, 0)


@pytest.mark.parametrize("d", [3, 130])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"alpha": xpreg.CrossValidation(2)},
        {"solver": xpreg.PlainGradientDescent(1e-4, 2, 500, sampling="shuffle")},
        {"cov_type": "cluster", "groups": np.arange(3000) % 300},
    ],
    ids=["plain", "folds", "shuffled", "clusters"],
)
def test_rows_that_are_read_as_they_arrive(backend, rng, monkeypatch, d, options):
    monkeypatch.setattr("xpreg.backends.cupy.upload._PIECE_BYTES", 5000)
    monkeypatch.setattr(type(backend), "block_bytes", 20_000)
    X, y = noisy_plane(rng, 3000, d)
    fit, expected = xpreg.fit(X, y, backend="cupy", **options), xpreg.fit(X, y, **options)
    assert_same_plane(fit, expected, 1e-9)


def test_an_upload_that_fails_raises(backend, rng, monkeypatch):
    def no_room(*arguments):
        raise MemoryError("no pinned memory")

    monkeypatch.setattr("xpreg.backends.cupy.upload._PIECE_BYTES", 1000)
    monkeypatch.setattr("cupyx.empty_pinned", no_room)
    with pytest.raises(MemoryError, match="no pinned memory"):
        xpreg.fit(*noisy_plane(rng), backend="cupy")


def test_a_fit_lets_go_of_its_upload(backend, rng, monkeypatch):
    def watched(self, array):
        copies.append(weakref.ref((upload := start_upload(self, array))[0]))
        return upload

    copies, start_upload = [], type(backend).start_upload
    monkeypatch.setattr(type(backend), "start_upload", watched)
    monkeypatch.setattr(type(backend), "block_bytes", 20_000)
    gc.disable()
    try:
        fit = xpreg.fit(*noisy_plane(rng, 3000), backend="cupy", cov_type="HC1")
        assert (fit.n_obs, [copy() for copy in copies]) == (3000, [None, None])
    finally:
        gc.enable()


@pytest.mark.parametrize("shape", [(50, 2), (30_000, 3), (2000, 130)])
def test_subnormal_float32_values(cupy, rng, shape):
    X = (1e-39 * rng.normal(size=shape)).astype("f4")
    y = (1e20 * (X.sum(axis=1, dtype=float) + 1e-39 * rng.normal(size=len(X)))).astype("f4")
    expected, (X_there, y_there) = xpreg.fit(X, y), map(cupy.asarray, (X, y))
    fit = xpreg.fit(X_there, y_there)
    assert_close(fit.coef, expected.coef, 1e-6)
    assert_close(fit.predict(X_there), expected.predict(X), 0, 1e-6 * abs(y).max())
    assert_close(xpreg.lstsq(X_there, y_there)[0], expected.coef, 1e-6)


def test_every_program_passes_its_check(backend):
    programs = {
        cuda.Program.for_columns(name, n_columns)
        for name in ("products", "gradient", "count_weights", "widen")
        for n_columns in range(1, cuda.MOST_COLUMNS + 1)
    }
    assert all(cuda.is_usable(backend.fused, program) for program in programs)


@pytest.fixture
def fresh_checks(backend):
    from xpreg.backends.cupy.backend import _panels_work

    def forget():
        cuda.is_usable.cache_clear()
        _panels_work.cache_clear()

    forget()
    yield
    forget()


@pytest.mark.parametrize("fault", ["wrong sums", "no compiler"])
def test_a_kernel_that_fails_gives_way(backend, rng, monkeypatch, fresh_checks, fault):
    def launch(self, program, function, n_blocks, *arguments):
        if fault == "no compiler":
            raise RuntimeError("NVRTC_ERROR_COMPILATION")
        arguments[-1][...] = 1

    monkeypatch.setattr(type(backend), "launch", launch)
    (X, y), w = noisy_plane(rng, 20_000, 4), rng.random(20_000)
    options = {"sample_weight": w, "backend": "cupy", "solver": xpreg.ClosedForm(refine=True)}
    with pytest.warns(KernelWarning, match="Another takes its place") as warned:
        assert_same_plane(xpreg.fit(X, y, **options), exact(X, y, w), 1e-15)
    assert len(warned) == 3
    xpreg.fit(X, y, **options)  # Another warning would be an error.


def test_syrk_takes_over_from_a_binding_that_has_changed(backend, rng, monkeypatch, fresh_checks):
    monkeypatch.setattr("xpreg.backends.cupy.gram.by_panels", lambda Z: Z.changed)
    X, y = noisy_plane(rng, 1000, 130)
    with pytest.warns(KernelWarning, match="'panels'"):
        assert_same_plane(xpreg.fit(X, y, backend="cupy"), xpreg.fit(X, y), 1e-11)


@pytest.mark.parametrize(
    ("error", "name"),
    [
        (ImportError('Failure finding "libcublasLt.so.13": No such file'), "cublas"),
        (RuntimeError('Failure finding "libnvrtc.so.13 or libnvrtc.so.12"'), "nvrtc"),
        (OSError("Could not find module 'cusolver64_12.dll'"), "cusolver"),
        (RuntimeError("Failed to find CUDA headers. Please install"), "CUDA headers"),
    ],
)
def test_a_missing_library_is_named(backend, rng, monkeypatch, fresh_checks, error, name):
    def launch(*arguments):
        raise error

    monkeypatch.setattr(type(backend), "launch", launch)
    with pytest.raises(MissingDependencyError, match=rf'{name}.*pip install "xpreg\[cuda12\]"'):
        xpreg.fit(*noisy_plane(rng, 30_000), backend="cupy")


@pytest.mark.filterwarnings("ignore::xpreg.errors.RankWarning")
@pytest.mark.parametrize("d", [3, 530])
def test_data_on_a_device_that_is_not_the_current_one(standin, rng, d):
    X, y = noisy_plane(rng, 1500, d)
    X[:, -1], X[5, 0], w = X[:, 0], np.nan, rng.random(1500)

    def results(X, y, w):
        fit = xpreg.fit(X, y, sample_weight=w, missing="drop", cov_type="HC3")
        X, y, w = X[6:], y[6:], w[6:]
        stats = xpreg.SufficientStats.from_data(X, y).updated(X, y)
        huber = xpreg.fit(X[:, :2], y, loss=xpreg.losses.Huber())
        return [
            fit.coef,
            fit.intercept_stderr,
            *fit.predict_interval(X),
            fit.studentized_residuals(X, y, sample_weight=w),
            stats.fit(alpha=xpreg.CrossValidation()).coef,
            huber.coef,
            xpreg.gradient(huber.coef, 0.0, X[:, :2], y)[0],
            xpreg.lstsq(X[:, :2], y)[0],
            pickle.loads(pickle.dumps(fit)).coef,
        ]

    with standin.cuda.Device(1):
        arrays = [standin.asarray(array) for array in (X, y, w)]
    for actual, expected in zip(results(*arrays), results(X, y, w), strict=True):
        assert actual.device.id == 1
        assert_close(actual, expected, 1e-6, 1e-9)
    assert standin.cuda.Device().id == 0


@pytest.mark.parametrize("backend_name", ["numpy", "cupy:0"])
def test_another_backend_reads_a_device_that_is_not_the_current_one(standin, rng, backend_name):
    (X, y), w = noisy_plane(rng), np.arange(200.0) % 3 * (np.arange(200) % 15 > 0)
    X[4, 1], groups = np.nan, np.arange(200) % 9
    options = {"missing": "drop", "cov_type": "cluster", "groups": groups}
    there = backends.move((X, y, w), backends.named("cupy:1"))
    fit = xpreg.fit(*there[:2], sample_weight=there[2], backend=backend_name, **options)
    assert_close(fit.stderr, xpreg.fit(X, y, sample_weight=w, **options).stderr)


def test_a_named_device(standin, rng):
    X, y = noisy_plane(rng)
    for name, number in ("cupy", 0), ("cupy:cuda", 0), ("cupy:1", 1), ("cupy:cuda:1", 1):
        assert xpreg.fit(X, y, backend=name).coef.device.id == number
    with pytest.raises(MissingDependencyError, match=r"It finds: cuda:0 .*, cuda:1"):
        xpreg.fit(X, y, backend="cupy:2")
    X, y = backends.move(X, backends.named("cupy:0")), backends.move(y, backends.named("cupy:1"))
    with pytest.raises(InputError, match="Put them on one device"):
        xpreg.fit(X, y)
    assert_same_plane(xpreg.fit(X, y, backend="cupy:1"), exact(host(X), host(y)))


def test_dask_reduces_chunks_on_their_device(standin, rng):
    da, (X, y) = pytest.importorskip("dask.array"), noisy_plane(rng, 60_000, 4)
    lazy_X, lazy_y = (
        da.from_array(array, rows).map_blocks(standin.asarray)
        for array, rows in ((X, (30_000, 4)), (y, 25_000))
    )
    with ledger.recording() as counts:
        fit = xpreg.fit(lazy_X, lazy_y, cov_type="HC1")
        predictions = fit.predict(lazy_X).compute()
    assert "products" in counts.names
    assert counts.downloaded_bytes < X.nbytes / 20
    assert isinstance(predictions, standin.ndarray)
    assert_close(fit.stderr, xpreg.fit(X, y, cov_type="HC1").stderr)
    assert_close(predictions, xpreg.fit(X, y).predict(X), 0, 1e-13)
