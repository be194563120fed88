"""The C kernels against their array-API defaults and exact arithmetic, in every layout.

The `sanitizers` session runs this folder, so its tests need only NumPy and SciPy.
"""

import math
import sys
import threading
from fractions import Fraction

import numpy as np
import pytest

from tests.support import array_api_kernels, assert_close
from xpreg.backends import HOST, Backend, compiled
from xpreg.backends.compiled import StoredRows
from xpreg.compensated import Pair
from xpreg.design import Block, DenseDesign, Origin, Targets
from xpreg.factor import moments
from xpreg.solve import refine

rational = np.vectorize(Fraction, otypes=[object])


def unaligned(array, order):
    room = np.empty(array.nbytes + 1, np.uint8)
    copy = np.ndarray(array.shape, array.dtype, room, 1, order=order)
    copy[...] = array
    return copy


def strided(array):
    room = np.zeros((2 * len(array), 3 * array.shape[1]), array.dtype)
    room[1::2, 2::3] = array
    return room[1::2, 2::3]


LAYOUTS = {
    "C": lambda a: (np.array(a, order="C"),),
    "Fortran": lambda a: (np.array(a, order="F"),),
    "columns": lambda a: tuple(column.copy() for column in a.T),
    "columns of a C array": lambda a: tuple(np.array(a, order="C").T),
    "part of a wider array": lambda a: (np.hstack([a, a])[:, a.shape[1] :],),
    "side by side": lambda a: (a[:, 0].copy(), a[:, 1:].copy())[: a.shape[1]],
    "unaligned C": lambda a: (unaligned(a, "C"),),
    "unaligned Fortran": lambda a: (unaligned(a, "F"),),
    "strided": lambda a: (strided(a),),
    "reversed rows": lambda a: (a[::-1].copy()[::-1],),
    "reversed columns": lambda a: (a[:, ::-1].copy()[:, ::-1],),
}
#: Rows, features and targets, on each side of the sizes of vectors, cells, tiles and bands.
SHAPES = [(1, 1, 1), (7, 3, 2), (33, 8, 1), (129, 13, 9), (257, 17, 3), (70, 35, 19), (65, 199, 1)]
SHAPES += [(0, 2, 1), (8200, 5, 1)]


class Case:
    def __init__(self, rng, shape, weighted, dtype="f8"):
        n, d, k = shape
        self.X, self.y = (rng.normal(3, 2, (n, size)).astype(dtype) for size in (d, k))
        self.weights = (rng.random(n) * (np.arange(n) % 5 != 1)).astype(dtype) if weighted else None
        self.shift = rng.normal(3, 1, d + k)
        self.block = Block(DenseDesign(self.X), Targets(self.y), self.weights)

    def stored(self, layout="C"):
        arrange = LAYOUTS[layout]
        weights = () if self.weights is None else arrange(self.weights[:, None])
        return StoredRows(arrange(self.X), arrange(self.y), weights)


@pytest.fixture(params=[(s, w) for s in SHAPES for w in (False, True)], ids=str)
def case(request, rng):
    return Case(rng, *request.param)


def flat(result):
    if isinstance(result, tuple):
        return np.concat([flat(part) for part in result])
    return np.zeros(0) if result is None else np.ravel(result)


def assert_same_sums(actual, expected, tolerance=2e-14):
    expected = flat(expected)
    assert_close(flat(actual), expected, 0, tolerance * np.abs(expected).max(initial=0))


def test_gram(kernels, case):
    origin = Origin(case.shift)
    actual = moments._compiled_gram(kernels, case.stored(), origin)
    assert_same_sums(actual, moments._gram_kernel(HOST, case.block, origin))


@pytest.mark.parametrize("sizes", [[1], [3, 2], [2, 300, 5]], ids=str)
def test_level_sums(kernels, case, rng, sizes):
    n = len(case.X)
    slots = tuple(rng.integers(size, size=n) for size in sizes)
    D = [np.eye(size)[own] for size, own in zip(sizes, slots, strict=True)]
    weighted = [own if case.weights is None else own * case.weights[:, None] for own in D]
    sums = np.hstack(weighted).T @ np.c_[np.ones(n), np.c_[case.X, case.y] - case.shift]
    pairs = tuple(weighted[a].T @ np.hstack(D[:a]) for a in range(1, len(sizes)))
    actual = kernels.level_sums(case.stored(), slots, sizes, case.shift)
    assert_same_sums(actual, (sums, np.zeros(0), *pairs))
    for outside in (-1, sizes[-1]) if n else ():
        slots[-1][-1] = outside
        assert np.isnan(kernels.level_sums(case.stored(), slots, sizes, case.shift)[0][0, 0])


def test_level_sums_do_not_drift(kernels):
    n = 1_000_000
    rows, slots = StoredRows((), (np.full(n, 0.3),), (np.full(n, 0.1),)), np.zeros(n, int)
    sums, pairs = kernels.level_sums(rows, (slots, slots), [2, 2], np.zeros(1))
    assert_close(np.r_[sums[0], pairs[0]], [n * 0.1, n * 0.03, n * 0.1], 1e-14)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_booleans(kernels, rng, layout):
    X, y = rng.choice([0, 1, 2, 255], (77, 19)).astype("u1").view(bool), (rng.random(77),)
    shift, numbers = rng.random(20), (X.view("u1") != 0).astype(float)
    actual = kernels.moments(StoredRows(LAYOUTS[layout](X), y, ()), shift)
    assert_same_sums(actual, kernels.moments(StoredRows((numbers,), y, ()), shift), 0)


@pytest.mark.parametrize("sampled", [False, True])
def test_gram_of_float32_products(kernels, case, rng, sampled):
    d, k = case.X.shape[1], case.y.shape[1]
    to_residuals = np.r_[rng.normal(size=(1 + d, k)) / d, np.eye(k)].astype("f4")
    origin = Origin(case.shift.astype("f4"), to_residuals=to_residuals if sampled else None)
    actual = moments._compiled_gram(kernels, case.stored(), origin)
    wide = origin._replace(shift=origin.shift.astype(float))
    assert_same_sums(actual, moments._gram_kernel(HOST, case.block, wide), 3e-7)


@pytest.mark.parametrize(("share", "cross"), [(0, True), (0.4, True), (1, False)])
def test_projection(kernels, case, rng, share, cross):
    split, k = 1 + case.X.shape[1], case.y.shape[1]
    arrays = Origin(case.shift), *(rng.normal(size=(split, q)) for q in (int(share * split), k))
    actual = moments._compiled_projection(kernels, case.stored(), *arrays, cross=cross)
    assert_same_sums(actual, moments._project_kernel(HOST, case.block, *arrays, cross=cross))


def test_augmented_qr(kernels, case):
    Z, d = case.block.augmented(HOST, Origin(case.shift)).values, case.X.shape[1]
    R = kernels.augmented_qr(case.stored(), case.shift, d)
    assert R.shape == (min(len(Z), d + 2), Z.shape[1])
    assert not np.tril(R, -1).any()
    assert_same_sums((R[:, : d + 1].T @ R, (R * R).sum(0)), (Z[:, : d + 1].T @ Z, (Z * Z).sum(0)))


def parameters_for(case, rng):
    high = rng.normal(size=(1 + case.X.shape[1], case.y.shape[1]))
    return Pair(high, 1e-17 * high * rng.normal(size=high.shape))


def test_gradient(kernels, case, rng):
    parameters = parameters_for(case, rng)
    ours, rss = refine._compiled_gradient(kernels, case.stored(), case.shift, parameters)
    default, default_rss = refine._gradient_kernel(HOST, case.block, case.shift, parameters)
    difference = (ours.high - default.high) + (ours.low - default.low)
    assert np.abs(difference).max() <= 1e-24 * np.abs(default.high).max()
    assert_close(rss, default_rss, 1e-14)
    with array_api_kernels():
        intercept = refine._intercept(HOST, case.shift, parameters)
    assert_close(kernels.prediction_at_zero(case.shift, *parameters), intercept, 3e-16)


def test_the_gradient_keeps_a_hundred_bits(kernels, rng):
    case = Case(rng, (300, 5, 2), weighted=True)
    case.X *= np.exp(3 * rng.normal(size=case.X.shape))
    high, low = parameters_for(case, rng)
    F = np.c_[np.full(300, Fraction(1)), rational(case.X) - rational(case.shift[:5])]
    Y = rational(case.y) - rational(case.shift[5:])
    weighted = rational(case.weights)[:, None] * (Y - F @ (rational(high) + rational(low)))
    ours = kernels.gradient(case.stored(), case.shift, high, low)
    error = rational(ours[0]) + rational(ours[1]) - F.T @ weighted
    assert (abs(error) < abs(F).T @ abs(weighted) * Fraction(1, 2**100)).all()


def test_a_row_without_weight_cannot_spoil_the_gradient(kernels, rng):
    case = Case(rng, (40, 3, 1), weighted=True)
    parameters = Pair(*(1e20 * part for part in parameters_for(case, rng)))
    expected = kernels.gradient(case.stored(), case.shift, *parameters)
    case.X[case.weights == 0] = 1.7e308
    assert_same_sums(kernels.gradient(case.stored(), case.shift, *parameters), expected, 0)


@pytest.mark.parametrize("dtype", ["f8", "f4", "i2"])
@pytest.mark.parametrize("shape", SHAPES[:-2], ids=str)
def test_no_layout_changes_a_bit(kernels, rng, shape, dtype):
    case = Case(rng, shape, weighted=True, dtype=dtype)
    (high, low), order = parameters_for(case, rng), rng.permutation(shape[0])
    rule = {"loss": "Huber", "setting": 2.0, "alpha": 0.1, "has_intercept": True}
    rates = np.full(-(-shape[0] // 3), 1e-3)

    def results(rows):
        return flat(
            (
                kernels.moments(rows, case.shift),
                kernels.moments(rows, case.shift, high, "cross"),
                kernels.gradient(rows, case.shift, high, low),
                kernels.augmented_qr(rows, case.shift, shape[1]),
                kernels.sweep(rows, high[:, 0], order, 3, rates, target=shape[2] - 1, **rule),
                kernels.count_weights(*rows.weights),
            )
        )

    widened = StoredRows(*(tuple(a.astype(float) for a in table) for table in case.stored()))
    for layout in LAYOUTS:
        assert np.array_equal(results(case.stored(layout)), results(widened)), layout


@pytest.mark.parametrize("dtype", "bhilqBHILQ?")
def test_whole_numbers_are_read_over_their_whole_range(kernels, dtype):
    least, most = (0, 1) if dtype == "?" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    values = np.array([[least, most, 1]], dtype)
    products = kernels.moments(StoredRows((values,), (np.zeros(1),), ()), np.zeros(4))[0]
    assert products[0].tolist() == [1, float(least), float(most), 1, 0]


@pytest.mark.parametrize("bad", [np.nan, np.inf])
@pytest.mark.parametrize("row", [0, 1, 290, 299])
def test_a_value_that_is_not_finite_shows_even_without_weight(kernels, rng, row, bad):
    for column in range(11):
        case = Case(rng, (300, 11, 1), weighted=True)
        case.X[row, column] = bad
        assert not np.isfinite(flat(kernels.moments(case.stored(), case.shift))).all()
        assert not np.isfinite(kernels.augmented_qr(case.stored(), case.shift, 11)).all()


def test_rounding_does_not_grow_with_the_rows(kernels):
    """Equal terms all round one way. Added in order, these would be off by 1e-11."""
    n = 700_000
    tenths = np.broadcast_to(0.1, (n, 1))
    products = kernels.moments(StoredRows((tenths,), (tenths,), ()), np.zeros(2))[0]
    assert_close(products[:, 1], [n * 0.1, float(n * Fraction(0.1) ** 2)], 4e-15)


@pytest.mark.parametrize("spread", [0, 1, 6, 200])
@pytest.mark.parametrize("n", [1, 9, 1000])
def test_count_weights(kernels, rng, n, spread):
    weights = np.exp(spread * rng.uniform(-3.6, 3.5, n)) * (np.arange(n) % 7 != 3)
    positive = weights[weights > 0]
    expected = [0, len(positive), math.fsum(np.log(positive))]
    assert_close(kernels.count_weights(weights), expected, 1e-13, 1e-14 * n * spread)
    for bad in (-1.0, np.nan, np.inf, -np.inf):
        assert kernels.count_weights(np.r_[weights, bad, weights])[0] == 1


@pytest.mark.parametrize("layout", ["C", "Fortran", "unaligned C", "strided", "reversed rows"])
@pytest.mark.parametrize("size", [1, 2, 5, 9, 33, 70])
def test_small_algebra(kernels, rng, size, layout):
    def arranged(matrix):
        return LAYOUTS[layout](matrix)[0]

    A, right = rng.normal(size=(2 * size + 3, size)), rng.normal(size=(size, 11))
    with array_api_kernels():
        R = Backend.cholesky(HOST, A.T @ A)
        solutions = [Backend.solve_upper(HOST, R, right, transpose=t) for t in (False, True)]
        assert_same_sums(kernels.column_norms(arranged(A)), Backend.column_norms(HOST, A))
        estimate = Backend.inverse_norm(HOST, R, A[0] ** 2)
    assert_same_sums(kernels.cholesky(arranged(A.T @ A)), R)
    assert_same_sums(abs(kernels.qr_r(arranged(A), size)), abs(R))
    for transpose, solution in enumerate(solutions):
        assert_same_sums(kernels.solve_upper(arranged(R), arranged(right), transpose), solution)
    assert_close(HOST.inverse_norm(arranged(R), A[0] ** 2), estimate, 1e-9 if size > 32 else 0.2)


@pytest.mark.parametrize("size", [1e-310, 1e-200, 1e200, 1e307])
def test_qr_and_norms_take_the_whole_range(kernels, rng, size):
    A = np.c_[rng.normal(size=(20, 3)), np.zeros(20)] / 8
    assert_close(kernels.column_norms(A * size) / size, np.linalg.norm(A, axis=0), 1e-11)
    both = kernels.qr_r(A * size, 4) / size, np.linalg.qr(A, mode="r")
    assert_close(*(R * np.copysign(1, R.diagonal())[:, None] for R in both), 0, 1e-11)


@pytest.mark.parametrize("last", [-1.0, 0.0, np.nan])
def test_cholesky_reports_failure(kernels, last):
    assert kernels.cholesky(np.diag([1.0, last, 1.0])) is None


def test_the_binding_refuses_arrays_that_do_not_fit(kernels):
    X, y, shift = np.ones((5, 2)), np.ones(5), np.zeros(3)
    for rows in [((X,), (y[:4],), ()), ((X,), (y,), (X,)), ((X.astype("f2"),), (y,), ())]:
        with pytest.raises(ValueError, match=r"length|columns|dtype"):
            kernels.moments(StoredRows(*rows), shift)
    rows = StoredRows((X,), (y,), ())
    with pytest.raises(ValueError, match="size"):
        kernels.moments(rows, np.zeros(4))
    rule = {"target": 0, "loss": "Squared", "setting": 0.0, "alpha": 0.0, "has_intercept": True}
    with pytest.raises(ValueError, match="no such row"):
        kernels.sweep(rows, shift, np.array([5]), 1, np.ones(1), **rule)


def test_a_kernel_lets_go_of_the_gil(kernels):
    """With so long an interval, nothing else lets the main thread run before the loop ends."""
    matrix, norms, seen, turns = np.ones((5000, 8)), np.zeros(8), [], []

    def work():
        while not seen and len(turns) < 200_000:
            turns.append(compiled.kernels._native.column_norms(kernels.number, matrix, norms))

    worker, interval = threading.Thread(target=work), sys.getswitchinterval()
    sys.setswitchinterval(1000)
    try:
        worker.start()
        seen.append(len(turns))
        worker.join()
    finally:
        sys.setswitchinterval(interval)
    assert seen[0] < 200_000
