"""Every backend's kernels against the generic defaults, and against NumPy."""

import numpy as np
import pytest

import xpreg
from tests.support import assert_close, assert_same_plane, conditioned, host, noisy_plane
from xpreg import backends
from xpreg.backends import Backend, base, kernels


@pytest.fixture(params=["override", "default"])
def call(request, xp):
    backend = backends.of(xp(np.zeros(1)))
    kind = type(backend) if request.param == "override" else Backend

    def call(name, *arguments, **settings):
        with backend.scope():
            moved = backends.move(arguments, backend)
            return backends.move(getattr(kind, name)(backend, *moved, **settings), backends.HOST)

    return call


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("d", [1, 3, 150])
def test_augment_and_products(call, rng, order, d):
    X, y = np.array(rng.normal(size=(700, d)), "f4", order=order), rng.normal(size=(700, 2))
    shift = rng.normal(size=d + 2)
    Z = np.c_[np.ones(700), np.c_[X, y] - shift]
    assert_close(call("augment", X, y, shift), Z, 0)
    assert_close(call("gram", Z), Z.T @ Z, 1e-13, 1e-11)
    assert_close(call("augment", X, y[:, :0], shift[:d]), Z[:, :-2], 0)
    assert_close(call("column_squares", Z), (Z**2).sum(0), 1e-13)
    assert_close(call("inner", Z[:, 1], y), Z[:, 1] @ y, 0, 1e-11)
    assert_close(call("with_last_columns", Z.copy(), y), np.c_[Z[:, :-2], y], 0)


@pytest.mark.parametrize("size", [1, 5, 150])
def test_factorisations_and_solves(call, rng, size):
    A, right = rng.normal(size=(2 * size, size)), rng.normal(size=(size, 3))
    R = np.linalg.cholesky(A.T @ A).T
    assert_close(call("cholesky", A.T @ A), R, 0, 1e-12)
    assert_close(np.abs(call("qr_r", A)), np.abs(R), 0, 1e-12)
    assert_close(R @ call("solve_upper", R, right), right, 0, 1e-12)
    assert_close(R.T @ call("solve_upper", R, right, transpose=True), right, 0, 1e-12)


def test_norms_and_leading_rows(call, rng):
    A = rng.normal(size=(30, 9))
    sizes = np.geomspace(1e-300, 1e300, 9)
    assert_close(call("column_norms", A * sizes), np.linalg.norm(A, axis=0) * sizes, 1e-14)
    R = np.abs(np.linalg.qr(A, mode="r"))
    expected = np.r_[R[:4], [np.linalg.norm(R[4:], axis=0)]]
    assert_close(np.abs(call("leading_r", A, 4)), expected, 0, 1e-13)


@pytest.mark.parametrize("size", [1, 2, 7, 40])
def test_inverse_norm_is_a_close_estimate_from_below(call, rng, size):
    R = np.linalg.qr(conditioned(rng, 100, size, 1e4)[0], mode="r")
    scale = rng.uniform(1, 9, size)
    share = call("inverse_norm", R * scale, scale) * np.linalg.svdvals(R)[-1]
    assert 0.8 < share < 1 + 1e-9


def test_cholesky_reports_failure(xp):
    backend = backends.of(xp(np.zeros(1)))
    with backend.scope():
        assert backend.cholesky(backend.from_host(np.array([[1.0, 2], [2, 1]]))) is None


def test_rows_and_segments(call, rng):
    values, segments = rng.normal(size=(40, 3)), rng.integers(5, size=40)
    assert_close(call("segment_sum", values, segments, 6), np.eye(6)[segments].T @ values, 1e-12)
    assert_close(call("take_rows", values, segments), values[segments], 0)
    assert_close(call("slice_rows", values, range(3, 40, 7)), values[3::7], 0)
    kept = call("rows_worth_keeping", segments > 1)
    assert kept is None or np.array_equal(kept, np.flatnonzero(segments > 1))


@pytest.mark.parametrize("n", [0, 1, 2, 65])
def test_segments_without_rows_sum_to_zero(call, rng, n):
    values, segments = rng.integers(99, size=(n, 2)).astype(float), 2 * rng.integers(1, 3, size=n)
    assert_close(call("segment_sum", values, segments, 6), np.eye(6)[segments].T @ values, 0)


@pytest.mark.parametrize("part", [np.s_[:], np.s_[::-1, 1:]], ids=str)
@pytest.mark.parametrize("writeable", [True, False])
def test_an_upload_of_many_blocks(xp, rng, monkeypatch, part, writeable):
    backend, values = backends.of(xp(np.zeros(1))), rng.normal(size=(101, 3))[part]
    values.flags.writeable = writeable
    monkeypatch.setattr(type(backend), "block_bytes", 200)
    assert_close(backend.from_host(values), values, 0)


def test_cluster_sums_are_repeatable(xp, rng):
    (X, y), groups = noisy_plane(rng, 30_000), rng.integers(5, size=30_000)
    fits = [xpreg.fit(xp(X), xp(y), cov_type="cluster", groups=groups) for _ in range(3)]
    assert len({fit.covariance_estimate.roots.tobytes() for fit in fits}) == 1


@pytest.mark.parametrize("n", [21, 60, 67])
def test_a_long_product_in_parts(call, rng, monkeypatch, n):
    monkeypatch.setattr(kernels, "ROWS_IN_A_SUM", 20)
    A, B = (rng.integers(99, size=(n, width)).astype(float) for width in (5, 2))
    for left, right in (A, B), (B, A), (A[:, 0], B), (A, B[:, 0]), (A[:, :0], B):
        assert_close(call("inner", left, right), left.T @ right, 0)


@pytest.mark.parametrize("shape", [(40, 9, 4), (40, 4, 9), (40, 1, 1)])
def test_a_stack_at_once(xp, rng, shape):
    backend, stack = backends.of(xp(np.zeros(1))), rng.normal(size=shape)
    stack[0], stack[1, :, 0], units = 0, 0, np.geomspace(1e-250, 1e250, shape[2])
    stack[2, :, -1] = stack[2, :, 0]
    with backend.scope():
        R = host(kernels.stacked_qr_r(backend, backend.from_host(stack * units))) / units
    assert not np.tril(R, -1).any()
    assert_close(R.mT @ R, stack.mT @ stack, 0, 1e-13)
    assert_close(abs(R[3:]), abs(np.linalg.qr(stack[3:], mode="r")), 0, 1e-13)


def _scaled_sums(backend, stack, nothing, factor):
    return (factor * backend.xp.sum(stack, axis=1),)


def test_map_stack(call, rng):
    stack = rng.normal(size=(11, 3))
    assert_close(call("map_stack", _scaled_sums, (stack, None), 500_000, 2.0)[0], 2 * stack.sum(1))


def test_loop_and_map_reduce(call):
    assert call("loop", lambda total, item: 2 * total + item, 0.0, np.arange(4.0)) == 11
    assert call("map_reduce", str, range(7), str.__add__, 1) == "0123456"


@pytest.mark.filterwarnings("ignore::xpreg.errors.RankWarning")
@pytest.mark.parametrize(
    "options",
    [{"cov_type": "HC3"}, {"alpha": xpreg.CrossValidation(2)}, {"loss": xpreg.losses.Huber()}],
)
def test_the_small_stage_may_stay_on_the_device(xp, rng, monkeypatch, options):
    """As it does on a GPU past 512 columns."""
    X, y = conditioned(rng, 1000, 24, 1e3, 0.1)
    X, y = xp.stored(np.c_[X, X[:, 0]], y)
    expected = xpreg.fit(X, y, **options)
    monkeypatch.setattr(base.NativeBackend, "small_on_host", lambda *_: False)
    fit = xpreg.fit(xp(X), xp(y), **options)
    assert_same_plane(fit, expected, xp.tolerance(1e-6))
    assert "rank 24" in fit.summary()


def test_inputs_are_left_as_they_were(xp, rng):
    arrays = xp.stored(*noisy_plane(rng, 25_000), rng.random(25_000))
    X, y, w = given = [xp(array) for array in arrays]
    for options in (
        {"cov_type": "HC1"},
        {"solver": xpreg.GradientDescent(), "fit_intercept": False},
    ):
        xpreg.fit(X, y, sample_weight=w, **options)
    assert all(map(np.array_equal, map(host, given), arrays))
