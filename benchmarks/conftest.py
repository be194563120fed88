import statistics
import time
import timeit
from functools import partial

import pytest

from benchmarks import memory

_SECONDS_FOR_ROUNDS = 3.0
#: BLAS threads spin this long after a product, and would slow the next contender.
_SETTLE_SECONDS = 0.15
#: A contender this slow gets one turn.
_SLOW_SECONDS = 1.0


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="tiny sizes, to check that it all runs")


@pytest.fixture(scope="session")
def quick(request):
    return request.config.getoption("--quick")


@pytest.fixture(scope="session")
def shrink(quick):
    """The shape to use in place of (n, d)."""
    return lambda n, d: (min(n, 2000), min(d, 20)) if quick else (n, d)


@pytest.fixture
def measure(benchmark, quick):
    """Time `function`, which must wait for its device, and record its memory and `describe`.

    With `once`, a single run gives both the time and the memory.
    """

    def measure(group, name, function, describe=None, backend="numpy", rounds=None, once=False):
        time.sleep(0 if quick else _SETTLE_SECONDS)
        benchmark.group, watched = group, partial(memory.watch, function, backend)
        if once:
            result, first, peak = benchmark.pedantic(watched)
            benchmark.extra_info["seconds"] = first
        else:
            first = watched()[1]  # This run also imports and compiles.
            peak = watched()[2]
            rounds = 1 if quick else rounds or max(3, min(21, int(_SECONDS_FOR_ROUNDS / first)))
            result = benchmark.pedantic(function, rounds=rounds)
        facts = describe(result) if describe else {}
        benchmark.extra_info.update(contender=name, first_seconds=first, megabytes=peak / 1e6)
        benchmark.extra_info.update(facts)
        return result

    return measure


@pytest.fixture
def race(benchmark, quick):
    """Time contenders in turns, so that a machine's slow spells hit them alike."""

    def turn(function, last_seconds):
        """The median of some runs. Work too short to wake BLAS's threads needs no pause."""
        time.sleep(0 if quick or last_seconds < 2e-4 else _SETTLE_SECONDS)
        runs = 1 if quick else max(1, min(15, int(0.03 / last_seconds)))
        if not quick and last_seconds < 0.1:
            function()  # The pause has let the cores and their caches go cold.
        return statistics.median(timeit.repeat(function, number=1, repeat=runs))

    def race(group, contenders, rounds=7, **facts):
        for function in contenders.values():
            function()  # This run imports and compiles.
        times = {name: [timeit.timeit(function, number=1)] for name, function in contenders.items()}

        def round_of_turns():
            for name, function in contenders.items():
                if len(times[name]) < 2 or times[name][-1] < _SLOW_SECONDS:
                    times[name].append(turn(function, times[name][-1]))

        benchmark.group = group
        benchmark.pedantic(round_of_turns, rounds=1 if quick else rounds)
        medians = {name: statistics.median(seconds[1:]) for name, seconds in times.items()}
        benchmark.extra_info.update(facts, race=medians)

    return race
