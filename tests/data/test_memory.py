import numpy as np
import pytest

import xpreg
from tests.support import assert_close, assert_same_plane, exact, host, noisy_plane
from xpreg.errors import InputError, MissingDependencyError


def read_only(array):
    array = array.copy()
    array.flags.writeable = False
    return array


FORMS = {
    "list": np.ndarray.tolist,
    "fortran": np.asfortranarray,
    "strided": lambda a: np.repeat(a[::-1], 2, axis=0)[::-2],
    "read-only": read_only,
    "big-endian": lambda a: a.astype(">f8"),
    "long double": lambda a: a.astype(np.longdouble),
    "object": lambda a: a.astype(object),
    "unmasked": np.ma.masked_invalid,
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("n", [30, 25_000])
@pytest.mark.parametrize("backend", [None, "jax"])
def test_forms_of_array(rng, form, n, backend):
    pytest.importorskip(backend or "numpy")
    arrays = (*noisy_plane(rng, n), rng.random(n))
    X, y, w = map(FORMS[form], arrays)
    fit = xpreg.fit(X, y, sample_weight=w, backend=backend)
    assert_same_plane(fit, xpreg.fit(*arrays[:2], sample_weight=arrays[2]))
    for given, original in zip((X, y, w), arrays, strict=True):
        assert np.array_equal(given, original)


@pytest.mark.parametrize("dtype", ["float16", "float32", "int8", "uint8", "int32", "bool"])
@pytest.mark.parametrize("n", [50, 25_000])
def test_dtypes(xp, rng, dtype, n):
    if xp.name == "strict" and dtype == "float16":
        pytest.skip("the array API has no float16")
    values = rng.integers(0, 2 if dtype == "bool" else 128, (n, 4)).astype(dtype)
    fit = xpreg.fit(xp(values[:, :3]), xp(values[:, 3]))
    expected = dtype if "float" in dtype else "float64" if xp.float64 else "float32"
    assert host(fit.coef).dtype == expected
    assert_same_plane(fit, exact(values[:, :3], values[:, 3]), 1e-2 if dtype == "float16" else 1e-6)


def test_one_dimensional_x_is_one_feature(xp):
    fit = xpreg.fit(xp([0.0, 1, 2]), xp([1.0, 3, 5]))
    assert_close(fit.coef, [2.0])
    assert_close(fit.predict(xp([10.0, 20])), [21.0, 41])


@pytest.mark.parametrize("kind", ["csr_matrix", "csc_array", "coo_array", "lil_matrix"])
def test_sparse(rng, kind):
    import scipy.sparse

    X, y = noisy_plane(rng, 9000, 20)
    X[rng.random(X.shape) < 0.9] = 0
    matrix = getattr(scipy.sparse, kind)(X)
    fit = xpreg.fit(matrix, y)
    assert_same_plane(fit, xpreg.fit(X, y), 1e-10)
    assert_close(fit.predict(matrix), X @ fit.coef + fit.intercept)


@pytest.mark.parametrize("solver", [None, xpreg.GradientDescent()])
@pytest.mark.parametrize("n", [30, 40_000])
@pytest.mark.parametrize(
    ("name", "value", "words"),
    [
        ("X", np.nan, "X has NaN at row {row}, column 2"),
        ("X", -np.inf, "X has -inf at row {row}, column 2"),
        ("y", np.inf, "y has inf at row {row}"),
        ("sample_weight", np.nan, "sample_weight has NaN at row {row}"),
        ("sample_weight", -1, "negative value -1 at row {row}"),
    ],
)
def test_a_bad_value_is_found(xp, rng, n, name, value, words, solver):
    X, y = noisy_plane(rng, n)
    given = {"X": X, "y": y, "sample_weight": np.ones(n)}
    given[name][(n - 3, 2) if name == "X" else n - 3] = value
    with pytest.raises(InputError, match=words.format(row=n - 3)):
        xpreg.fit(**{key: xp(array) for key, array in given.items()}, solver=solver)


ONES = np.ones((4, 2))
Y = np.arange(4.0)


@pytest.mark.parametrize(
    ("X", "y", "options", "words"),
    [
        (ONES, np.ma.masked_equal(Y, 2), {}, "masked value .* at row 2"),
        (ONES, Y, {"sample_weight": np.zeros(4)}, "all zero"),
        (ONES + 1j, Y, {}, "complex"),
        (ONES.astype(str), Y, {}, "text"),
        ([[1, 2], [3, "4"]], [1, 2], {}, "text"),
        (np.array([[1, 2], [3, "4"]], object), [1, 2], {}, "'4' at row 1"),
        (Y.astype("datetime64[D]"), Y, {}, "datetime64"),
        (ONES[:0], Y[:0], {}, "no rows"),
        (ONES[:, :0], Y, {}, "no columns"),
        (ONES, Y[:3], {}, "4 rows but y has 3"),
        ([[1, 2], [3]], [1, 2], {}, "different lengths"),
        (ONES[None], Y, {}, "1 or 2 dimensions"),
        (ONES, None, {}, "y is None"),
        (None, Y, {}, "X must be an array"),
        (ONES, Y, {"alpha": -1}, "alpha"),
        (ONES, Y, {"alpha": np.nan}, "alpha"),
        (ONES, Y, {"backend": "gpu"}, "backend must be"),
        (ONES, Y, {"loss": "huber"}, "loss must be"),
        (ONES, Y, {"solver": "sgd"}, "solver must be"),
        (ONES, Y, {"missing": "skip"}, "missing must be"),
        (ONES, Y, {"cov_type": "HC9"}, "cov_type must be"),
        (ONES, Y, {"cov_type": "cluster"}, "needs groups"),
    ],
)
def test_refusals_name_the_cause(X, y, options, words):
    with pytest.raises(InputError, match=words):
        xpreg.fit(X, y, **options)


def test_different_devices_are_refused():
    strict = pytest.importorskip("array_api_strict")
    with pytest.raises(InputError, match="one device"):
        xpreg.fit(strict.asarray(ONES, device=strict.Device("device1")), strict.asarray(Y))


def test_a_missing_backend_is_no_fall_back(monkeypatch):
    monkeypatch.setitem(__import__("sys").modules, "xpreg.backends.cupy", None)
    with pytest.raises(MissingDependencyError, match=r"pip install .*cuda12"):
        xpreg.fit(ONES, Y, backend="cupy")


@pytest.mark.parametrize("n", [60, 30_000])
def test_missing_rows_are_dropped_together(xp, rng, n):
    X, y, w = xp.stored(*noisy_plane(rng, n), rng.random(n))
    X[3, 1] = y[[3, 9]] = w[20] = np.nan
    keep, groups = ~np.isin(np.arange(n), [3, 9, 20]), np.arange(n) % 7
    options = {"cov_type": "cluster", "missing": "drop"}
    fit = xpreg.fit(xp(X), xp(y), sample_weight=xp(w), groups=groups, **options)
    expected = xpreg.fit(X[keep], y[keep], sample_weight=w[keep], groups=groups[keep], **options)
    assert (fit.n_dropped, fit.n_obs) == (3, n - 3)
    assert_close(fit.stderr, expected.stderr, xp.tolerance(1e-10))
    assert np.flatnonzero(np.isnan(host(fit.predict(xp(X))))).tolist() == [3]


def test_a_memory_map_is_not_copied(rng, tmp_path):
    import tracemalloc

    X = np.lib.format.open_memmap(tmp_path / "X.npy", "w+", float, (400_000, 20))
    X[:], y = noisy_plane(rng, *X.shape)
    tracemalloc.start()
    fit = xpreg.fit(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.9 * X.nbytes
    assert_close(fit.coef, np.linalg.lstsq(X - X.mean(0), y - y.mean())[0], 1e-11)
