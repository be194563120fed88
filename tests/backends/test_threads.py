import contextvars
import operator
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import xpreg
from tests.support import assert_close, assert_same_plane, conditioned, noisy_plane
from xpreg.backends import blas, compiled, threads
from xpreg.data import blocks


def blas_threads():
    return [pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"]


def test_global_state_is_restored_after_overlapping_and_failing_fits(rng):
    X, y = noisy_plane(rng, 100_000, 8)
    expected, before = xpreg.fit(X, y), (blas_threads(), np.geterr())
    with ThreadPoolExecutor(4) as pool:
        for fit in pool.map(lambda _: xpreg.fit(X, y), range(12)):
            assert_same_plane(fit, expected)
    X[-1, 0] = np.nan
    with pytest.raises(ValueError, match="NaN"):
        xpreg.fit(X, y)
    assert (blas_threads(), np.geterr()) == before


def test_a_fit_is_repeatable_to_the_bit(rng):
    X, y = noisy_plane(rng, 200_000, 8)
    assert len({xpreg.fit(X, y).coef.tobytes() for _ in range(4)}) == 1


@pytest.mark.filterwarnings("ignore::xpreg.errors.RankWarning")
@pytest.mark.parametrize("d", [40, 80, 120])
@pytest.mark.parametrize("condition", [10, 1e6, 1e20])
@pytest.mark.parametrize(
    "options", [{}, {"alpha": 1.0}, {"alpha": xpreg.CrossValidation()}, {"fit_intercept": False}]
)
def test_the_bits_do_not_depend_on_the_threads_of_blas(rng, d, condition, options):
    X, y = conditioned(rng, 1500, d, condition, 1)
    options = options | {"solver": xpreg.ClosedForm(refine=False)}
    with threadpool_limits(1):
        alone = xpreg.fit(X, y, **options)
    assert np.array_equal(xpreg.fit(X, y, **options).coef, alone.coef)


@pytest.fixture
def allow(monkeypatch):
    """Sets the number of threads that the caller allows, whatever the cores."""
    with ThreadPoolExecutor(16) as pool:
        monkeypatch.setattr(threads._CORES, "pool", pool)
        yield lambda count: monkeypatch.setattr(blas, "callers_count", lambda: count)


@pytest.mark.parametrize("shape", [(60_000, 7), (1500, 300)])
def test_the_bits_do_not_depend_on_the_number_of_threads(kernels, allow, rng, monkeypatch, shape):
    monkeypatch.setattr(blocks, "_HANDOVER", 3000)
    X, y = conditioned(rng, *shape, 100, 1)
    factors = set()
    for count in (1, 2, 3, 16):
        allow(count)
        factors.add(xpreg.fit(X, y).solution.factor.R.tobytes())
    assert len(factors) == 1


def test_threads_without_a_block_share_the_products(allow, rng, monkeypatch):
    if not compiled.IN_USE or not compiled.IN_USE.beats_blas(302**2):
        pytest.skip("BLAS shares them out itself")
    shares, moments = [], compiled.kernels._native.moments
    watched = lambda *arguments: shares.append(arguments[-2:]) or moments(*arguments)  # noqa: E731
    monkeypatch.setattr(compiled.kernels._native, "moments", watched)
    allow(8)
    X, y = noisy_plane(rng, 1500, 300)
    coef = xpreg.fit(X, y, solver=xpreg.ClosedForm(refine=False)).coef
    assert sorted(shares) == [(share, 4) for share in range(4) for _ in range(2)]
    assert_close(coef, np.linalg.lstsq(X - X.mean(0), y - y.mean())[0], 1e-11)


@pytest.mark.parametrize("uses_blas", [True, False])
def test_working_memory_has_room_for_every_thread(allow, uses_blas):
    allow(16)
    together = threading.Barrier(16, timeout=60)
    total = threads.map_reduce(
        lambda _: together.wait(), range(16), operator.add, 20 << 20, uses_blas=uses_blas
    )
    assert total == sum(range(16))


@pytest.fixture
def late_workers(allow, monkeypatch):
    """No worker gets a core before the test ends, as on a busy machine."""
    allow(2)
    ended = threading.Event()
    with ThreadPoolExecutor(1) as pool:
        pool.submit(ended.wait)
        monkeypatch.setattr(threads._CORES, "pool", pool)
        yield
        ended.set()


def test_a_worker_that_never_started_holds_nothing_of_the_pass(late_workers):
    held, variable = [], contextvars.ContextVar("uploaded")

    def one_pass():
        rows, uploaded = np.arange(6.0), np.ones(1)
        variable.set(uploaded)
        total = threads.map_reduce(lambda i: rows[i : i + 2].copy(), [0, 2, 4], operator.add, 1)
        held.extend(map(weakref.ref, (rows, uploaded, total)))
        return total.tolist()

    assert contextvars.copy_context().run(one_pass) == [6, 9]
    assert [reference() is None for reference in held] == [True] * 3


@pytest.mark.parametrize("count", [2, 32, 33, 1024, 1100])
def test_results_are_combined_in_order_and_in_short_runs(count):
    def combine(first, second):
        return first[0] + second[0], 1 + max(first[1], second[1])

    order, depth = threads.map_reduce(lambda item: ([item], 0), range(count), combine, 1)
    assert order == list(range(count))
    assert depth <= 64
