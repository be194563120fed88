import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import xpreg
from tests.support import noisy_plane
from xpreg.backends import blas, threads


def counts():
    return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}


class Library:
    """Four threads: for the process or, as MKL counts them, for each thread."""

    def __init__(self, per_thread):
        self.internal_api = "mkl" if per_thread else "blis"
        self.state = threading.local() if per_thread else type("State", (), {})()

    @property
    def num_threads(self):
        return getattr(self.state, "count", 4)

    def set_num_threads(self, count):
        self.state.count = count


@pytest.fixture(params=[False, True], ids=["for the process", "for each thread"])
def library(request, monkeypatch):
    library = Library(request.param)
    monkeypatch.setattr(blas, "_libraries", lambda: [library])
    monkeypatch.setattr(threads, "_CORES", threads._Cores())
    return library


def test_the_last_of_two_fits_gives_the_count_back():
    before, first, second = counts(), blas.one_thread(), blas.one_thread()
    with ThreadPoolExecutor(1) as one, ThreadPoolExecutor(1) as other:
        one.submit(first.__enter__).result()
        other.submit(second.__enter__).result()
        one.submit(first.__exit__, None, None, None).result()
        assert blas._libraries()[0].num_threads == 1
        other.submit(second.__exit__, None, None, None).result()
        assert counts() == before
        with threadpool_limits(1):
            assert counts() == {1}


def test_other_threads_can_set_the_count_after_a_fit(rng):
    def limited():
        with threadpool_limits(1):
            return counts()

    xpreg.fit(*noisy_plane(rng), cov_type="HC1")
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(limited).result() == {1}


def test_every_worker_is_limited(library):
    meeting = threading.Barrier(2, timeout=30)

    def count(_):
        meeting.wait()
        return {library.num_threads}

    if threads._CORES.pool._max_workers < 2:
        pytest.skip("needs two cores")
    assert threads.map_reduce(count, range(4), set.union, 1) == {1}
    assert library.num_threads == 4


@pytest.mark.parametrize("call", [1, 2])
@pytest.mark.parametrize("done", [False, True])
def test_an_interrupt_while_the_count_is_set(library, rng, call, done):
    calls, set_count = [], library.set_num_threads

    def interrupted(count):
        calls.append(count)
        if done or len(calls) != call:
            set_count(count)
        if len(calls) == call:
            raise KeyboardInterrupt

    library.set_num_threads = interrupted
    with pytest.raises(KeyboardInterrupt):
        xpreg.fit(*noisy_plane(rng), cov_type="HC1")
    assert library.num_threads == 4
    with blas.one_thread():
        assert library.num_threads == 1


@pytest.mark.parametrize("count", [1, 3])
def test_a_count_that_the_caller_sets_during_a_fit_stays(library, rng, count):
    solver = xpreg.GradientDescent(callback=lambda epoch: library.set_num_threads(count))
    xpreg.fit(*noisy_plane(rng), solver=solver)
    assert library.num_threads == count


def test_a_limit_opened_during_a_fit_does_not_keep_our_one_thread(rng):
    before, hold = counts(), blas.one_thread()
    with ThreadPoolExecutor(1) as pool:
        pool.submit(hold.__enter__).result()
        with threadpool_limits(1):
            pool.submit(hold.__exit__, None, None, None).result()
            assert counts() == {1}
    xpreg.fit(*noisy_plane(rng))
    assert counts() == before
