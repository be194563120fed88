"""The scaling study: the closed form against full-batch and mini-batch descent, as n and d grow."""

import itertools
import time

import psutil
import pytest

import xpreg
from benchmarks.problems import problem
from benchmarks.report import ACCURACY, CLOSED, FULL_BATCH, KINDS, PLAIN, SOLVERS, SVRG
from xpreg import backends
from xpreg.data.reads import count_rows_read

PLAIN_EPOCHS, LEAST_BATCH = 10, 256
SHAPES = [
    *((10**power, d) for d in (10, 100, 1000) for power in range(3, 8) if 10**power >= 10 * d),
    *((32_000, d) for d in (10, 100, 1000, 2000, 4000, 8000)),
]
QUICK_SHAPES = [(1000, 10), (10_000, 10), (32_000, 10), (32_000, 100)]
CASES = itertools.product(SHAPES, KINDS, ["float64", "float32"], backends.NAMES, SOLVERS)


def affordable(n, d, kind, backend):
    """Memory limits n × d. On a CPU, patience limits n × d² too."""
    work = n * d * d * (64 if backend != backends.HOST else 1 if kind == KINDS[0] else 16)
    values = n * d * (1 if backend == backends.HOST else 4)
    fits = 32 * n * d < min(psutil.virtual_memory().total, 4 * backend.free_memory())
    return fits and (not backend.on_host or (work < 2.1e12 and values < 3e8))


def batch_size(n):
    return max(LEAST_BATCH, n // 1000)


def plain(data, callback):
    """A rate that starts at the stable limit, and falls as 1/t."""
    size = batch_size(len(data.y))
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
def test_scaling(measure, quick, monkeypatch, shape, kind, dtype, library, name):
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
        return curve[-1][1] <= ACCURACY or bool(gave_up)

    gave_up, reads = [], []
    if name == SVRG:  # This line ends where the solver would go on with all rows.
        step = "xpreg.descent.tuned._Search._step_from_all_rows"
        monkeypatch.setattr(step, lambda search: gave_up.append(True))

    solver = {
        CLOSED: xpreg.ClosedForm(),
        FULL_BATCH: xpreg.GradientDescent(callback=until_accurate),
        SVRG: xpreg.GradientDescent(batch_size(shape[0]), callback=until_accurate),
        PLAIN: plain(data, until_accurate),
    }[name]

    def solve():
        curve.clear()
        gave_up.clear()
        clock[0] = time.perf_counter()
        with count_rows_read() as sizes:
            fit = xpreg.fit(X, y, solver=solver, backend=library, progress=False)
        backend.synchronize(fit.coef)
        reads[:] = sizes
        return fit

    def describe(fit):
        error = data.excess(*backends.move((fit.coef, fit.intercept), backends.HOST))
        facts = {"n": shape[0], "d": shape[1], "kind": kind, "dtype": dtype, "backend": library}
        facts["passes"] = sum(reads) / shape[0]
        return facts | {"error": error, "transfer_seconds": transfer, "curve": list(curve)}

    group = f"study: {shape[0]:,} × {shape[1]:,}, {kind}, {dtype}, {library}"
    once = data.X.size > 5e6 and library == "numpy"
    measure(group, name, solve, describe, library, 3 if data.X.size <= 1e6 else 1, once)
