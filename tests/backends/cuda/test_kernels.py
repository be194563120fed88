"""The CUDA kernels against their array-API defaults and exact arithmetic, on threads or a card.

The `sanitizers` session runs this file, so its tests need only NumPy and SciPy.
"""

import math
from fractions import Fraction

import numpy as np
import pytest

from tests.backends.compiled.test_kernels import Case, assert_same_sums, parameters_for, rational
from tests.support import assert_close
from xpreg import backends
from xpreg.backends import HOST
from xpreg.backends.compiled import StoredRows
from xpreg.backends.cuda import MOST_COLUMNS, tiling
from xpreg.design import Origin
from xpreg.factor import moments
from xpreg.inference import scores
from xpreg.losses import Squared
from xpreg.solve import refine

#: Rows, features and targets: for each width of tile, and on each side of a cell's edge.
SHAPES = [(0, 2, 1), (1, 1, 1), (1100, 2, 1), (700, 10, 1), (200, 14, 1), (200, 13, 3)]
SHAPES += [(150, 25, 2), (113, 32, 1), (70, 40, 19), (50, 79, 1), (70, 100, 1), (33, 122, 1)]

#: Each takes a function that puts an array on the device, and gives a view of what it put there.
LAYOUTS = {
    "C": lambda put, a: put(np.ascontiguousarray(a)),
    "Fortran": lambda put, a: put(np.ascontiguousarray(a.T)).T,
    "part of a wider array": lambda put, a: put(np.hstack([a + 1, a]))[:, a.shape[1] :],
    "strided": lambda put, a: put(np.kron(a, [[0, 0, 0], [0, 0, 1]]).astype(a.dtype))[1::2, 2::3],
    "reversed rows": lambda put, a: put(a[::-1].copy())[::-1],
    "reversed columns": lambda put, a: put(a[:, ::-1].copy())[:, ::-1],
}


def stored(fused, case, layout="C"):
    def arranged(array):
        return (LAYOUTS[layout](fused.runtime.from_host, array),)

    weights = () if case.weights is None else (arranged(case.weights[:, None])[0][:, 0],)
    return StoredRows(arranged(case.X), arranged(case.y), weights)


def on_host(result):
    return backends.move(result, HOST)


def gram(fused, case, layout="C"):
    return on_host(moments._compiled_gram(fused, stored(fused, case, layout), Origin(case.shift)))


def generic_gram(case):
    return moments._gram_kernel(HOST, case.block, Origin(case.shift))


def shapes(fits):
    cases = [(shape, weighted) for shape in SHAPES if fits(*shape) for weighted in (False, True)]
    return pytest.mark.parametrize(("shape", "weighted"), cases, ids=str)


@shapes(lambda n, d, k: True)
def test_gram(fused, rng, shape, weighted):
    case = Case(rng, shape, weighted)
    assert_same_sums(gram(fused, case), generic_gram(case))


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "i4"])
def test_every_layout_and_dtype_gives_the_same_bits(fused, rng, layout, dtype):
    case = Case(rng, (400, 7, 2), weighted=dtype != "i4", dtype=dtype)
    actual = gram(fused, case, layout)
    assert_same_sums(actual, generic_gram(case))
    case.X, case.y = case.X.astype(float), case.y.astype(float)
    assert_same_sums(actual, gram(fused, case), 0)


def test_every_finite_float16_is_read_exactly(fused, rng):
    values = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    values = values[np.isfinite(values)]
    for sign in (-1, 1):
        case = Case(rng, (len(values) // 4, 2, 1), weighted=False)
        case.X, case.shift = values[np.signbit(values) == (sign < 0)].reshape(-1, 2), np.zeros(3)
        expected = [math.fsum(column.tolist()) for column in case.X.T]
        assert_close(gram(fused, case).products[0, 1:3], np.array(expected), 0)


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_a_bad_value_shows_even_without_weight(fused, rng, dtype, value):
    case = Case(rng, (50, 3, 1), weighted=True, dtype=dtype)
    case.X[6, 1], case.weights[6] = value, 0
    finite = np.isfinite(np.diag(gram(fused, case).products))
    assert finite.tolist() == [True, True, False, True]


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
def test_subnormal_values_are_not_zeros(fused, rng, dtype):
    case, least = Case(rng, (50, 1, 1), weighted=False), np.finfo(dtype).smallest_subnormal
    case.X, case.shift = np.full((50, 1), least), np.zeros(2)
    assert gram(fused, case).products[0, 1] == 50 * float(least)


@pytest.mark.gpu
def test_positions_past_32_bits(cupy, pytestconfig):
    if pytestconfig.getoption("--standin") or cupy.cuda.Device().mem_info[0] < 12e9:
        pytest.skip("needs a card with 12 GB free")
    n, fused = 2**32 + 5, backends.named("cupy").fused
    values = cupy.ones(n, "f2")
    values[-3:] = 3
    products, squares = on_host(fused.moments(StoredRows((values,), (values[::-1],), ()), [0, 0]))
    assert products.tolist() == [[n, n + 6, n + 6], [n + 6, n + 24, n + 12]]
    assert squares.tolist() == [n + 24]
    del values
    cupy.get_default_memory_pool().free_all_blocks()


@pytest.mark.parametrize("most_blocks", [1, 70])
def test_long_sums_and_many_parts(fused, rng, monkeypatch, most_blocks):
    """One block starts its sums afresh on the way, and 70 take two rounds to add up."""
    monkeypatch.setattr(tiling, "_MOST_BLOCKS", most_blocks)
    monkeypatch.setattr(tiling, "_NARROW_BLOCK", tiling._NARROW_BLOCK._replace(values_per_sum=1))
    case = Case(rng, (34_000, 2, 1), weighted=False)
    assert_same_sums(gram(fused, case), generic_gram(case))


@pytest.mark.parametrize(("share", "cross"), [(0, True), (0.4, True), (1, False)])
@shapes(lambda n, d, k: 2 * (1 + d + k) <= MOST_COLUMNS)
def test_projection(fused, rng, shape, weighted, share, cross):
    case, split, k = Case(rng, shape, weighted), 1 + shape[1], shape[2]
    arrays = Origin(case.shift), *(rng.normal(size=(split, q)) for q in (int(share * split), k))
    actual = moments._compiled_projection(fused, stored(fused, case), *arrays, cross=cross)
    expected = moments._project_kernel(HOST, case.block, *arrays, cross=cross)
    assert_same_sums(on_host(actual), expected)


@pytest.mark.parametrize("power", [0, 1, 2])
@shapes(lambda n, d, k: d in (2, 10, 25))
def test_outer_products_of_scores(fused, rng, shape, weighted, power):
    case, (_, d, k) = Case(rng, shape, weighted), shape
    plane = scores._Plane(Origin(case.shift), rng.normal(size=(1 + d, k)))
    P = rng.normal(size=(1 + d, d)) / (20 * d) if power else None
    settings = {"scaling": scores._pulls, "loss": Squared(), "leverage_power": power}

    def both(noise):
        rows = stored(fused, case)
        actual = scores._fused_outer_products(fused, rows, plane, P, noise, leverage_power=power)
        return actual, scores._outer_product_kernel(HOST, case.block, plane, P, noise, **settings)

    (actual, _), (sums, _) = both(1e-9)
    assert_same_sums(on_host(actual), sums)
    # So much noise counts some of the rows as saturated. Then only the count is used.
    (_, actual), (_, count) = both(0.99)
    assert on_host(actual) == count


@shapes(lambda n, d, k: k < 9)
def test_gradient(fused, rng, shape, weighted):
    case = Case(rng, shape, weighted)
    arrays = case.shift, parameters_for(case, rng)
    ours, rss = on_host(refine._compiled_gradient(fused, stored(fused, case), *arrays))
    default, default_rss = refine._gradient_kernel(HOST, case.block, *arrays)
    difference = (ours.high - default.high) + (ours.low - default.low)
    assert np.abs(difference).max() <= 1e-24 * np.abs(default.high).max()
    assert_close(rss, default_rss, 1e-14)


def test_the_gradient_keeps_a_hundred_bits_beside_fillers(fused, rng):
    case = Case(rng, (400, 4, 1), weighted=True)
    case.X *= np.exp(3 * rng.normal(size=case.X.shape))
    case.X[case.weights == 0] = -np.finfo(float).max
    high, low = parameters_for(case, rng)
    F = np.c_[np.full(400, Fraction(1)), rational(case.X) - rational(case.shift[:4])]
    Y, w = rational(case.y) - Fraction(case.shift[4]), rational(case.weights)[:, None]
    parameters = rational(high) + rational(low)
    ours = on_host(fused.gradient(stored(fused, case), case.shift, high, low))
    error = rational(ours[0]) + rational(ours[1]) - F.T @ (w * (Y - F @ parameters))
    assert (abs(error) < abs(F).T @ (w * (abs(Y) + abs(F) @ abs(parameters))) / 2**97).all()


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
@pytest.mark.parametrize("n", [1, 60_000])
def test_count_weights(fused, rng, dtype, n):
    weights = rng.integers(1, 5, n).astype(dtype)
    weights[1::7], weights[2:5] = 0, [-1, np.nan, -np.inf][: len(weights[2:5])]
    positive = weights[weights > 0].astype(float)
    counts = on_host(fused.count_weights(fused.runtime.from_host(weights)))
    assert_close(counts, np.array([3 * (n > 1), len(positive), math.fsum(np.log(positive))]))
    weights[0] = np.inf
    assert on_host(fused.count_weights(fused.runtime.from_host(weights)))[0] == counts[0] + 1


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("shape", [(1, 1), (5000, 1), (700, 7), (40, 131), (3, 5000)], ids=str)
def test_widen(fused, rng, layout, shape):
    X = (rng.normal(size=shape) * 10 ** rng.uniform(-46, 37, shape)).astype("f4")
    put, shift = fused.runtime.from_host, rng.normal(size=shape[1]) * (np.arange(shape[1]) % 2)
    Z = put(np.full((shape[0], shape[1] + 2), 7.0))
    fused.widen(LAYOUTS[layout](put, X), put(shift), Z[:, 1:-1])
    assert_close(Z, np.pad(X - shift, [(0, 0), (1, 1)], constant_values=7), 0)
