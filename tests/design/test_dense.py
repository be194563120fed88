"""Each product of a design, against NumPy's on the values."""

from fractions import Fraction

import numpy as np
import pytest

from tests.support import assert_close, host
from xpreg import backends
from xpreg.compensated import Pair, slice_bits
from xpreg.design import DenseDesign, Origin, Targets


@pytest.fixture
def backend(xp):
    backend = backends.of(xp(np.zeros(1)))
    with backend.scope():
        yield backend


def test_products(backend, rng):
    X, shift = rng.normal(size=(30, 4)).astype("f4"), rng.normal(size=4)
    left, right, rows = rng.normal(size=(30, 2)), rng.normal(size=(4, 2)), rng.integers(5, size=30)
    A, on = X - shift, backend.from_host
    design = DenseDesign(on(X)).shifted(backend, on(shift))
    for actual, expected in [
        (design.matvec(on(right)), A @ right),
        (design.rmatvec(backend, on(left)), A.T @ left),
        (design.rmatvec(backend, on(left[:, 0])), A.T @ left[:, 0]),
        (design.gram(backend), A.T @ A),
        (design.gram(backend, 2), A.T[:2] @ A),
        (design.column_sums(backend, None)[1], np.sum(A**2, axis=0)),
        (design.row_gram(), A @ A.T),
        (design.row_squares(backend), np.sum(A**2, axis=1)),
        (design.column_peaks(backend), abs(A).max(axis=0)),
        (design.segment_sums(backend, on(rows), 5), np.eye(5)[rows].T @ A),
        (design.scaled_rows(on(left[:, 0])).columns(1, 3).to_dense(), left[:, :1] * A[:, 1:3]),
        (design.take_rows(backend, on(rows)).to_dense(), A[rows]),
    ]:
        assert_close(backends.to_host(actual), expected, 1e-13, 1e-13)
    X[7, 2] = np.nan
    assert np.flatnonzero(host(DenseDesign(on(X)).incomplete_rows(backend))).tolist() == [7]


@pytest.mark.parametrize("long", ["X", "y"])
def test_the_augmented_matrix(backend, rng, long):
    X, y, w, shift, scale = (rng.random(shape) for shape in [(9, 2), (9, 1), 9, 3, 4])
    remainders = {long: rng.normal(size=(9, 2 if long == "X" else 1))}
    arguments = Targets(y, remainders.get("y")), w, Origin(shift, scale)
    design, *arguments = backends.move((DenseDesign(X, remainders.get("X")), *arguments), backend)
    values = np.c_[X + remainders.get("X", 0), y + remainders.get("y", 0)]
    expected = np.sqrt(w)[:, None] * np.c_[np.ones(9), values - shift] / scale
    assert_close(backends.to_host(design.augmented(backend, *arguments).to_dense()), expected)


@pytest.mark.parametrize("n", [7, 3000])
def test_sliced_products_have_ninety_bits(backend, rng, n):
    exact = np.vectorize(Fraction, otypes=[object])
    X, shift = rng.normal(size=(n, 3)) * [1e-9, 1, 1e9], rng.normal(size=3) * [1e-9, 1, 1e9]
    A = np.c_[np.ones(n, int), exact(X) - exact(shift)]
    sliced = DenseDesign(backend.from_host(X)).sliced(
        backend, backend.from_host(shift), None, slice_bits(n)
    )
    right, left = rng.normal(size=(4, 1)) / [[1], [1e-9], [1], [1e9]], rng.normal(size=(n, 1))
    for product, matrix, vector in [(sliced.matvec, A, right), (sliced.rmatvec, A.T, left)]:
        high, low = map(backends.to_host, product(backend, Pair(backend.from_host(vector))))
        error = exact(high) + exact(low) - matrix @ exact(vector)
        terms = abs(matrix) @ abs(exact(vector))
        assert (abs(error) <= 2.0**-88 * (terms if len(terms) == 4 else terms.max())).all()
