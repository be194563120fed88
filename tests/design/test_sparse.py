"""Each product of a sparse design, against NumPy's on the values."""

from fractions import Fraction

import numpy as np
import pytest
from scipy import sparse

from tests.support import assert_close
from xpreg import backends
from xpreg.backends import HOST, compiled, to_host
from xpreg.backends.sparse import SparseMatrix
from xpreg.compensated import Pair, slice_bits
from xpreg.design import Origin, SparseDesign, Targets


@pytest.fixture(params=[*compiled.CHOICES, pytest.param("cupy", marks=pytest.mark.gpu)])
def backend(request, monkeypatch):
    if request.param == "cupy":
        request.getfixturevalue("cupy")
    else:
        monkeypatch.setattr(compiled, "IN_USE", compiled.named(request.param))
    backend = backends.named("cupy") if request.param == "cupy" else HOST
    with backend.scope():
        yield backend


def draw(backend, rng, n=30, density=0.3):
    X = rng.normal(size=(n, 7)) * (rng.random((n, 7)) < density)
    return X, SparseDesign.of(SparseMatrix.from_native(HOST, sparse.csr_array(X)).on(backend))


@pytest.mark.parametrize("density", [0, 0.3, 1])
@pytest.mark.parametrize("shifted", [[], [5, 1]])
def test_products(backend, rng, density, shifted):
    (X, design), shift, on = draw(backend, rng, 30, density), np.zeros(7), backend.from_host
    shift[shifted] = 2.5
    left, right, rows = rng.normal(size=(30, 2)), rng.normal(size=(7, 2)), rng.integers(5, size=30)
    A, design, w = X - shift, design.shifted(backend, on(shift)), rng.integers(3, size=30) / 2
    residuals = (A @ right + left) * (w > 0)[:, None]
    trip = design.round_trip(backend, on(right), on(left), on(w))
    sums, order = design.column_sums(backend, on(w)), np.array([5, 0, 3])
    for actual, expected in [
        (design.matvec(on(right)), A @ right),
        (design.rmatvec(backend, on(left)), A.T @ left),
        (design.rmatvec(backend, on(left[:, 0])), A.T @ left[:, 0]),
        (design.gram(backend), A.T @ A),
        (design.gram(backend, 2), A.T[:2] @ A),
        (trip[0], (A.T * w) @ residuals),
        (trip[1], residuals),
        (sums[0], w @ A),
        (sums[1], w @ A**2),
        (design.row_gram(), A @ A.T),
        (design.row_squares(backend), np.sum(A**2, axis=1)),
        (design.column_peaks(backend), abs(A).max(axis=0)),
        (design.segment_sums(backend, on(rows), 5), np.eye(5)[rows].T @ A),
        (design.scaled_rows(on(left[:, 0])).columns(1, 3).to_dense(), left[:, :1] * A[:, 1:3]),
        (design.take_rows(backend, on(rows)).to_dense(), A[rows]),
        (design.take_columns(backend, order).gram(backend), A[:, order].T @ A[:, order]),
        (design.to_sparse().transposed().to_dense(), A.T),
    ]:
        assert_close(to_host(actual), expected, 1e-13, 1e-13)
    assert design.positions.tolist() == sorted(shifted)


def test_the_augmented_matrix(backend, rng):
    (X, design), y, w, scale = draw(backend, rng), *map(rng.random, [(30, 2), 30, 10])
    shift = rng.normal(size=9) * [0, 1, 0, 0, 1, 0, 0, 1, 1]
    arguments = backends.move((Targets(y), w, Origin(shift, scale)), backend)
    expected = np.sqrt(w)[:, None] * np.c_[np.ones(30), np.c_[X, y] - shift] / scale
    assert_close(to_host(design.augmented(backend, *arguments).to_dense()), expected)


def test_sliced_products_have_ninety_bits(backend, rng):
    exact, (X, design) = np.vectorize(Fraction, otypes=[object]), draw(backend, rng, 200)
    shift = rng.normal(size=7) * (np.arange(7) % 3 == 1)
    A = np.c_[np.ones(200, int), exact(X) - exact(shift)]
    sliced = design.sliced(backend, backend.from_host(shift), None, slice_bits(200))
    right, left = rng.normal(size=(8, 1)), rng.normal(size=(200, 1))
    for product, matrix, vector in [(sliced.matvec, A, right), (sliced.rmatvec, A.T, left)]:
        high, low = map(to_host, product(backend, Pair(backend.from_host(vector))))
        error = exact(high) + exact(low) - matrix @ exact(vector)
        assert (abs(error) <= 2.0**-88 * (abs(matrix) @ abs(exact(vector))).max()).all()
