"""One fit in a process of its own, so that its whole memory can be seen.

`python -m benchmarks.streamed ROWS`.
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


if __name__ == "__main__":
    before = psutil.Process().memory_info().rss
    rows, seconds, growth = memory.watch(
        lambda: xpreg.fit_batches(generated(int(sys.argv[1]))).n_obs
    )
    print(json.dumps({"rows": rows, "seconds": seconds, "megabytes": (before + growth) / 1e6}))
