"""One fit in a process of its own, so that its whole memory can be seen.

`python -m benchmarks.streamed generated ROWS`, or `fit PATH`, or `read PATH`.
"""

import json
import sys

import numpy as np
import psutil

import xpreg
from benchmarks import memory

SLOPES = np.arange(1.0, 11)


def generated(n_rows, size=100_000):
    """Fresh arrays, each a shifted copy of one sample, so that making them takes little time."""
    rng = np.random.default_rng(0)
    X, noise = rng.standard_normal((size, 10)), rng.standard_normal(size)
    y = X @ SLOPES + noise
    for start in range(0, n_rows, size):
        offset = rng.standard_normal()
        yield X[: n_rows - start] + offset, y[: n_rows - start] + offset * SLOPES.sum()


def run(task, argument):
    if task == "generated":
        return xpreg.fit_batches(generated(int(argument))).n_obs
    batches = xpreg.read_batches(argument, target="y")
    return xpreg.fit_batches(batches).n_obs if task == "fit" else sum(len(y) for _, y in batches)


if __name__ == "__main__":
    if sys.argv[1] != "generated":  # Imports are no part of reading.
        xpreg.fit_batches([next(iter(xpreg.read_batches(sys.argv[2], target="y")))])
    before = psutil.Process().memory_info().rss
    rows, seconds, growth = memory.watch(lambda: run(*sys.argv[1:]))
    print(json.dumps({"rows": rows, "seconds": seconds, "megabytes": (before + growth) / 1e6}))
