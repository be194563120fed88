"""The kernels of compressed rows against NumPy, and on rows that are not well formed."""

import numpy as np
import pytest
from scipy import sparse

from tests.support import assert_close
from xpreg.backends.compiled.kernels import SparseRows


def rows_of(X):
    own = sparse.csr_array(X)
    return SparseRows(own.data, own.indices, own.indptr, X.shape[1])


@pytest.mark.parametrize(("n", "d"), [(0, 3), (1, 1), (9, 5), (50, 33), (70, 100)])
@pytest.mark.parametrize("weighted", [False, True])
def test_products(kernels, rng, n, d, weighted):
    X = rng.normal(size=(n, d)) * (rng.random((n, d)) < rng.random((n, 1)))
    right, offsets = rng.normal(size=(d, 2)), rng.normal(size=(n, 2))
    w = rng.integers(3, size=n) / 2 if weighted else np.ones(n)
    A, given, residuals = rows_of(X), w if weighted else None, (X @ right + offsets).T * (w > 0)
    results = *kernels.sparse_round_trip(A, right, offsets, given), kernels.sparse_gram(A)
    results += kernels.sparse_column_sums(A, given)
    expected = X.T @ (w * residuals).T, residuals.T, X.T @ X, w @ X, w @ X**2
    for pair in zip(results, expected, strict=True):
        assert_close(*pair, 1e-12, 1e-12)


@pytest.mark.parametrize("column", [-1, 3, 2**31 - 1])
def test_a_column_out_of_range_gives_nan(kernels, column):
    A = rows_of(np.ones((4, 3)))
    A.columns[7] = column
    assert np.isnan(kernels.sparse_gram(A)).any()
    assert np.isnan(kernels.sparse_column_sums(A, None)).any()
    assert np.isnan(kernels.sparse_round_trip(A, np.ones((3, 1)), 0.0, None)[0]).any()


@pytest.mark.parametrize(("row", "start"), [(0, -1), (2, 1), (4, 13)])
def test_starts_out_of_order_are_refused(kernels, row, start):
    A = rows_of(np.ones((4, 3)))
    A.starts[row] = start
    with pytest.raises(ValueError, match="out of order"):
        kernels.sparse_gram(A)
