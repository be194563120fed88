"""The scaling study: the closed form against both descents, as n and d grow."""

import itertools
import time

import psutil
import pytest

import xpreg
from benchmarks.problems import problem
from benchmarks.report import ACCURACY, KINDS
from xpreg import backends

PLAIN_EPOCHS, PLAIN_BATCH = 10, 256
SHAPES = [
    *((10**power, d) for d in (10, 100, 1000) for power in range(3, 8) if 10**power >= 10 * d),
    *((32_000, d) for d in (10, 100, 1000, 2000, 4000, 8000)),
]
QUICK_SHAPES = [(1000, 10), (10_000, 10), (32_000, 10), (32_000, 100)]
SOLVERS = ["closed form", "self-tuning descent", "plain descent"]
CASES = itertools.product(SHAPES, KINDS, ["float64", "float32"], backends.NAMES, SOLVERS)


def affordable(n, d, kind, backend):
    """Memory limits n × d. On a CPU, patience limits n × d² too."""
    work = n * d * d * (64 if backend != backends.HOST else 1 if kind == KINDS[0] else 16)
    values = n * d * (1 if backend == backends.HOST else 4)
    fits = 32 * n * d < min(psutil.virtual_memory().total, 4 * backend.free_memory())
    return fits and (not backend.on_host or (work < 2.1e12 and values < 3e8))


def plain(data, callback):
    """A rate that starts at the stable limit, and falls as 1/t."""
    size = max(PLAIN_BATCH, len(data.y) // 1000)
    sample = data.X[:size].astype(float)
    direction = sample[0]
    for _ in range(20):
        direction = sample.T @ (sample @ direction) / len(sample)
        curvature = (direction @ direction) ** 0.5
        direction /= curvature
    rate = 1 / max(curvature, 1)
    return xpreg.PlainGradientDescent(
        lambda step: rate / (1 + rate * step), PLAIN_EPOCHS, size, callback=callback
    )


@pytest.mark.parametrize(("shape", "kind", "dtype", "library", "name"), list(CASES), ids=str)
def test_scaling(measure, quick, shape, kind, dtype, library, name):
    if quick and (shape not in QUICK_SHAPES or (library != "numpy" and shape != QUICK_SHAPES[0])):
        pytest.skip("not in quick mode")
    try:
        backend = backends.named(library)
    except ImportError as error:
        pytest.skip(str(error))
    if not affordable(*shape, kind, backend):
        pytest.skip("too large for this machine")
    data, curve, clock = problem(*shape, kind, dtype), [], [time.perf_counter()]
    X, y = backends.move((data.X, data.y), backend)
    backend.synchronize(X)
    transfer, least = time.perf_counter() - clock[0], data.optimum.rss / 2

    def until_accurate(epoch):
        curve.append((time.perf_counter() - clock[0], epoch.cost / least - 1))
        return curve[-1][1] <= ACCURACY

    solver = {
        "closed form": xpreg.ClosedForm(),
        "self-tuning descent": xpreg.GradientDescent(callback=until_accurate),
        "plain descent": plain(data, until_accurate),
    }[name]

    def solve():
        curve.clear()
        clock[0] = time.perf_counter()
        fit = xpreg.fit(X, y, solver=solver, progress=False)
        backend.synchronize(fit.coef)
        return fit

    def describe(fit):
        error = data.excess(*backends.move((fit.coef, fit.intercept), backends.HOST))
        facts = {"n": shape[0], "d": shape[1], "kind": kind, "dtype": dtype, "backend": library}
        return facts | {"error": error, "transfer_seconds": transfer, "curve": list(curve)}

    group = f"study: {shape[0]:,} × {shape[1]:,}, {kind}, {dtype}, {library}"
    once = data.X.size > 5e6 and library == "numpy"
    measure(group, name, solve, describe, library, 3 if data.X.size <= 1e6 else 1, once)
