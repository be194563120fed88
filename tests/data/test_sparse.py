"""Sparse matrices and categories give the dense answer, in memory that follows what they store."""

import tracemalloc

import numpy as np
import pytest
from scipy import sparse

import xpreg
from tests.support import assert_close, assert_same_plane, exact, host, sparse_plane
from xpreg.errors import InputError

FORMATS = ["csr", "csc", "coo", "lil", "dok", "bsr"]


@pytest.mark.parametrize("kind", ["array", "matrix"])
@pytest.mark.parametrize("layout", FORMATS)
@pytest.mark.parametrize("dtype", ["f8", "f4", "i1", "?"])
def test_every_format(rng, kind, layout, dtype):
    X, y = sparse_plane(rng, 700, 30)
    X = getattr(sparse, f"{layout}_{kind}")(X > 0 if dtype == "?" else (10 * X).astype(dtype))
    fit, dense = xpreg.fit(X, y), np.c_[np.ones(700), X.toarray()]
    parameters = np.linalg.lstsq(dense, y)[0]
    assert_close(fit.coef, parameters[1:], 1e-10, 1e-13)
    assert_close(fit.predict(X), dense @ parameters, 1e-10, 1e-12)


def test_repeated_and_unsorted_entries_are_summed_in_a_copy(rng):
    columns, values = rng.integers(30, size=2100), rng.normal(size=2100)
    X = sparse.csr_array((values.copy(), columns.copy(), np.arange(0, 2101, 3)), (700, 30))
    A, y = X.toarray() - X.toarray().mean(axis=0), rng.normal(size=700)
    for solver in (xpreg.ClosedForm(), xpreg.Iterative()):
        fit = xpreg.fit(X, y, alpha=2.0, standardize=True, solver=solver)
        expected = np.linalg.solve(A.T @ A + 2 * np.diag(A.var(axis=0)), y @ A)
        assert_close(fit.coef, expected, 1e-8)
    np.testing.assert_equal((X.data, X.indices), (values, columns))


@pytest.mark.parametrize(
    "solver", [None, xpreg.ClosedForm(True), xpreg.Iterative(), xpreg.GradientDescent()]
)
@pytest.mark.parametrize("start", [1.7e9, 2**60])
def test_offsets_and_weights_cost_no_digits(rng, solver, start):
    """The clock is stored in a third of the rows, which have nearly all the weight."""
    X, y = sparse_plane(rng, 900, 26)
    X, heavy = np.round(100 * X.toarray()).astype(int), np.arange(900) % 3 == 0
    X[:, 4] = heavy * (int(start) + rng.integers(100, size=900))
    X[:, 9] = 10**12 + rng.integers(100, size=900)
    w = heavy * np.exp(rng.normal(size=900))
    fit = xpreg.fit(sparse.csr_array(X), y, sample_weight=w, solver=solver)
    expected = exact(X.astype(object), y, w).coef
    assert_close(fit.coef, expected, {None: 1e-13, xpreg.ClosedForm(True): 3e-16}.get(solver, 1e-8))


@pytest.mark.parametrize("cov_type", ["HC1", "HC3", "cluster"])
def test_robust_errors(rng, sm, cov_type):
    X, y = sparse_plane(rng, 900, 30)
    X, groups = sparse.hstack([X, 50 + rng.random((900, 1))]), np.arange(900) % 40
    own = {"groups": groups} if cov_type == "cluster" else {}
    fit = xpreg.fit(X, y, cov_type=cov_type, **own)
    peer = sm.OLS(y, np.c_[np.ones(900), X.toarray()]).fit(cov_type=cov_type, cov_kwds=own)
    assert_close(fit.table()["stderr"], peer.bse, 1e-9)
    assert_close(fit.leverage(X), peer.get_influence().hat_matrix_diag, 1e-9)


@pytest.mark.parametrize("solver", [None, xpreg.Iterative()])
@pytest.mark.parametrize(("value", "word"), [(np.nan, "NaN"), (np.inf, "inf")])
def test_a_bad_value_is_placed(rng, solver, value, word):
    X, y = sparse_plane(rng, 700, 30)
    X = X.tolil()
    X[611, 17] = value
    with pytest.raises(InputError, match=f"{word} at row 611, column 17"):
        xpreg.fit(X, y, solver=solver)
    if np.isnan(value):
        fit, kept = xpreg.fit(X, y, solver=solver, missing="drop"), np.arange(700) != 611
        assert_same_plane(fit, exact(X.toarray()[kept], y[kept]), 1e-7)
        assert np.isnan(fit.predict(X)).tolist() == (~kept).tolist()


def peak_bytes(function):
    tracemalloc.start()
    try:
        return function(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def assert_ridge_optimum(X, y, fit, alpha):
    residuals = y - X @ host(fit.coef) - float(fit.intercept)
    assert_close(residuals @ X, alpha * host(fit.coef), 0, 1e-8)
    assert abs(residuals.mean()) < 1e-10


@pytest.mark.parametrize("source", ["memory", "stream", "Dask", "descent", "jax"])
def test_memory_follows_the_stored_values(rng, source):
    """Dense, these rows would take 40 GB."""
    X, y = sparse_plane(rng, 10_000, 500_000, 5)
    if source == "stream":
        batches = [(X[i : i + 999], y[i : i + 999]) for i in range(0, 10_000, 999)]
        fit, peak = peak_bytes(lambda: xpreg.fit_batches(batches, alpha=30.0))
    else:
        options = {"solver": xpreg.GradientDescent()} if source == "descent" else {}
        options |= {"backend": pytest.importorskip("jax").__name__} if source == "jax" else {}
        given = X
        if source == "Dask":
            given = pytest.importorskip("dask.array").from_array(X, (4000, -1), asarray=False)
        fit, peak = peak_bytes(lambda: xpreg.fit(given, y, alpha=30.0, **options))
    assert_ridge_optimum(X, y, fit, 30.0)
    predictions, predicting = peak_bytes(lambda: fit.predict(X))
    assert_close(predictions, X @ host(fit.coef) + float(fit.intercept), 1e-9, 1e-9)
    assert type(predictions) is type(fit.coef)
    assert max(peak, predicting) < 400e6


def test_levels_are_never_expanded(rng, pd):
    """With an intercept, least squares gives each level its mean."""
    codes = rng.permutation(np.arange(150_000) % 50_000)
    X, y = pd.DataFrame({"kind": pd.Categorical(codes)}), rng.normal(size=150_000)
    fit, peak = peak_bytes(lambda: xpreg.fit(X, y))
    assert_close(fit.predict(X), (np.bincount(codes, y) / 3)[codes], 0, 1e-8)
    assert peak < 200e6


def test_nulls_and_unseen_levels_among_many(rng, pd):
    codes, x, y = np.arange(3000) % 60, rng.normal(size=3000), rng.normal(size=3000)
    X = pd.DataFrame({"kind": pd.Categorical(np.where(x > 2, None, codes)), "x": x})
    with pytest.raises(InputError, match=rf"missing value .* row {np.argmax(x > 2)}, column 'kind"):
        xpreg.fit(X, y, solver=xpreg.Iterative())
    fit, dense = xpreg.fit(X, y, missing="drop"), np.c_[np.eye(60)[codes, 1:], x]
    assert_same_plane(fit, exact(dense[x <= 2], y[x <= 2]))
    new = pd.DataFrame({"x": [1.0, 1, 1], "kind": pd.Categorical([7, 99, None])})
    expected = [fit.intercept + fit.coef[6] + fit.coef[-1], np.nan, np.nan]
    assert_close(fit.predict(new, unseen="nan"), expected)


def test_a_fit_to_shifted_dense_rows_predicts_sparse_ones(rng):
    X, y = sparse_plane(rng, 700, 40)
    fit = xpreg.fit(X.toarray() + 1e6, y)
    assert_close(fit.predict(X), fit.predict(X.toarray()))
    assert_close(fit.score(X, y), fit.score(X.toarray(), y))


def test_small_batches_are_gathered_as_they_are_stored(rng):
    X, y = sparse_plane(rng, 2000, 40)
    buffer = X[:50].copy()

    def batches():
        for start in range(0, 2000, 50):
            own = X[start : start + 50]
            buffer.data[:], buffer.indices[:], buffer.indptr[:] = own.data, own.indices, own.indptr
            yield buffer, y[start : start + 50]

    assert_same_plane(xpreg.fit_batches(batches()), exact(X.toarray(), y), 1e-11)


@pytest.mark.gpu
@pytest.mark.parametrize("given", ["cupy", "scipy"])
@pytest.mark.parametrize("d", [40, 3000])
def test_on_cupy(cupy, rng, given, d):
    from cupyx.scipy.sparse import csr_matrix

    X, y = sparse_plane(rng, 3000, d)
    own = csr_matrix(X).tocsc() if given == "cupy" else X
    fit = xpreg.fit(own, cupy.asarray(y), alpha=3.0, backend=None if given == "cupy" else "cupy")
    assert isinstance(fit.coef, cupy.ndarray)
    assert fit.solver == ("ClosedForm" if d == 40 else "Iterative")
    assert_ridge_optimum(X, y, fit, 3.0)
    assert_close(fit.predict(own), X @ host(fit.coef) + float(fit.intercept), 1e-10, 1e-12)
