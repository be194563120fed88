"""Time one contender, and append each result as it comes: `NAME FILE [--quick]`."""

import json
import statistics
import sys
import time
from functools import partial

import numpy as np

import xpreg
from benchmarks.report import BARE

SHAPES = [(100_000_000, 10), (10_000_000, 100), (1_000_000, 1000)]
#: CuPy's own least squares fails on those, and runs on a tenth of the wider ones' rows.
TENTHS = [(n // 10, d) for n, d in SHAPES]
MORE_SHAPES = [*TENTHS, (30_000_000, 32), (4_000_000, 250), (2_000_000, 500), (100_000, 10)]
PEAKS, FROM_HOST, LSTSQ = "the card's peaks", "xpreg, from the host", "cupy.linalg.lstsq"
_SECONDS_FOR_ROUNDS = 1.0
#: For the contenders that fit one. An intercept of exactly zero would always be refined.
_INTERCEPT = 1000


def make_problem(library, n, d):
    """Each row comes twice, with opposite noise. In whole numbers, the slopes are then exact."""
    random, half = library.random.default_rng(0), n // 2
    X = random.random((n, d))
    X *= 1024
    library.floor(X, out=X)
    X[half:] = X[:half]
    slopes, noise = 1.0 + library.arange(d) % 10, library.floor(1024 * random.random(half))
    return X, X @ slopes + library.concatenate([noise, -noise]), slopes


def _to_host(array):
    return array if isinstance(array, np.ndarray) else array.get()


# Each of these gives a function that returns the slopes, and the arrays that it reads.


def _xpreg(library, X, y, **options):
    y = y + _INTERCEPT
    return lambda: xpreg.fit(X, y, **options).coef, (X, y)


def _bare(library, X, y):
    return lambda: library.linalg.solve(X.T @ X, X.T @ y), (X, y)


def _in_float32(contender, library, X, y):
    return contender(library, X.astype("f4"), y.astype("f4"))


def _weighted(library, X, y):
    weights = 1 + X[:, 0] % 4
    return _xpreg(library, X, y, sample_weight=weights)[0], (X, y, weights)


def _from_host(library, X, y):
    return _xpreg(library, _to_host(X), _to_host(y), backend=library.__name__)


def _on_jax(library, X, y):
    import jax

    jax.config.update("jax_enable_x64", True)
    put = jax.device_put if library is np else jax.dlpack.from_dlpack
    return _xpreg(library, put(X), put(y))


def _on_torch(library, X, y):
    import torch

    return _xpreg(library, torch.from_dlpack(X), torch.from_dlpack(y))


def _cuml(library, X, y):
    import cuml

    return lambda: cuml.LinearRegression().fit(X, y).coef_, (X, y)


def _lstsq(library, X, y):
    return lambda: library.linalg.lstsq(X, y, rcond=None)[0], (X, y)


#: With the shapes that each takes.
CONTENDERS = {
    "xpreg": (_xpreg, SHAPES + MORE_SHAPES),
    BARE: (_bare, SHAPES + MORE_SHAPES),
    "xpreg, float32": (partial(_in_float32, _xpreg), SHAPES),
    f"{BARE}, float32": (partial(_in_float32, _bare), SHAPES),
    "xpreg, weights": (_weighted, SHAPES),
    "xpreg, refined": (partial(_xpreg, solver=xpreg.ClosedForm(refine=True)), SHAPES[:2]),
    "xpreg, HC3": (partial(_xpreg, cov_type="HC3"), SHAPES[:2]),
    FROM_HOST: (_from_host, SHAPES),
    "xpreg on JAX": (_on_jax, SHAPES),
    "xpreg on PyTorch": (_on_torch, SHAPES),
    "cuML": (_cuml, SHAPES),
    LSTSQ: (_lstsq, TENTHS + SHAPES),
}


def _seconds(library, function):
    """The result, the first run's time, and the median of some more."""

    def run():
        start, result = time.perf_counter(), function()
        if library is not np:
            library.cuda.Device().synchronize()
        return time.perf_counter() - start, result

    first, result = run()
    times = [run()[0]]
    while len(times) < 21 and sum(times) < _SECONDS_FOR_ROUNDS * (library is not np):
        times.append(run()[0])
    return result, first, statistics.median(times)


def measure(library, name, shape):
    X, y, slopes = make_problem(library, *(shape if library is not np else (2000, 10)))
    solve, arrays = CONTENDERS[name][0](library, X, y)
    coef, first, seconds = _seconds(library, solve)
    error = library.linalg.norm(library.from_dlpack(coef) - slopes) / library.linalg.norm(slopes)
    return {
        "seconds": seconds,
        "first_seconds": first,
        "error": float(error),
        "bytes": sum(array.nbytes for array in arrays),
        "operations": X.size * (X.shape[1] + 1),  # Those of a symmetric product.
    }


def peaks(library):
    """Bytes a second of a copy and of an upload from pinned memory, and a product's operations."""
    side, card, host = 100, "no card", np.ones((100, 100))
    if library is not np:
        import cupyx

        side, host = 8192, cupyx.zeros_pinned((8192, 8192))
        card = library.cuda.runtime.getDeviceProperties(library.cuda.Device().id)["name"].decode()
    A = library.random.default_rng(0).random((side, side))
    B = library.empty_like(A)
    upload = partial(np.copyto, B) if library is np else B.set
    return {
        "card": card,
        "memory": 2 * A.nbytes / _seconds(library, lambda: library.copyto(B, A))[2],
        "arithmetic": 2 * side**3 / _seconds(library, lambda: A @ A)[2],
        "link": A.nbytes / _seconds(library, lambda: upload(host))[2],
    }


def append(file, **record):
    with open(file, "a", encoding="utf-8") as lines:
        print(json.dumps(record), file=lines)


def main(name, file, *flags):
    library = np if "--quick" in flags else __import__("cupy")
    if name == PEAKS:
        append(file, contender=name, **peaks(library))
        return
    for shape in CONTENDERS[name][1]:
        try:
            result = measure(library, name, shape)
        except Exception as error:
            if name.startswith("xpreg") and not isinstance(error, ModuleNotFoundError):
                raise
            result = {"failure": f"{type(error).__name__}: {error}"[:200]}
        append(file, contender=name, shape=shape, **result)


if __name__ == "__main__":
    main(*sys.argv[1:])
