"""Before a program first runs on a device, hold it to the generic kernels on a small block."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np

from xpreg.backends import kernels as generic
from xpreg.backends.compiled import StoredRows
from xpreg.backends.cuda.kernels import FusedKernels, Runtime
from xpreg.backends.cuda.tiling import Program
from xpreg.backends.numpy import HOST
from xpreg.errors import KernelWarning, MissingDependencyError

_TOLERANCE = 1e-12


@functools.cache
def is_usable(kernels: FusedKernels, program: Program) -> bool:
    return passes(kernels.runtime, program.name, _trials(kernels, program))


def passes(runtime: Runtime, name: str, trials: Iterator[tuple[Any, Any]]) -> bool:
    """Whether each result is near its expected value. It warns where one is not."""
    try:
        with runtime.scope():
            for actual, expected in trials:
                error = np.abs(runtime.to_host(actual) - expected)
                if not np.all(error <= _TOLERANCE * np.max(np.abs(expected))):
                    raise ArithmeticError("its sums differ from the generic kernel's")
    except (MemoryError, MissingDependencyError):
        raise
    except Exception as error:  # A compiler or a driver may raise anything.
        warnings.warn(
            f"The CUDA kernel {name!r} fails on {runtime}: {error}. Another takes its place, "
            "which is as accurate but slower.",
            KernelWarning,
            stacklevel=2,
        )
        return False
    return True


def _trials(kernels: FusedKernels, program: Program) -> Iterator[tuple[Any, Any]]:
    """The rows fill more than two tiles."""
    random, n_rows = np.random.default_rng(0), 2 * program.tile_rows + 3
    weights = random.integers(5, size=n_rows).astype(np.float32)
    if program.name == "count_weights":
        positive = weights[weights > 0].astype(float)
        counts = kernels.count_weights(kernels.runtime.from_host(weights))
        yield counts, [0, len(positive), np.log(positive).sum()]
        return
    if program.name == "widen":
        values = random.normal(size=(n_rows, 3)).astype(np.float32)
        widened = kernels.runtime.zeros(n_rows, 3)
        kernels.widen(kernels.runtime.from_host(values), None, widened)
        yield widened, values
        return

    def block(d: int, dtype: str, order: Any, weighted: bool) -> tuple[StoredRows, Any, Any]:
        X, y = random.normal(size=(n_rows, d)).astype(dtype, order), random.normal(size=(n_rows, 1))
        shift: Any = random.normal(size=d + 1)
        arrays: Any = (X, y, weights)[: 2 + weighted]
        Z: Any = generic.augment(HOST, arrays[0], arrays[1], shift)
        Z = Z * np.sqrt(weights, dtype=float)[:, None] if weighted else Z
        pieces = [(kernels.runtime.from_host(array),) for array in arrays]
        return StoredRows(pieces[0], pieces[1], pieces[2] if weighted else ()), shift, Z

    if program.name == "gradient":
        rows, shift, Z = block(program.pitch - 2, "f4", "C", weighted=True)
        parameters = random.normal(size=(len(shift), 1))
        residuals = Z[:, -1:] - Z[:, :-1] @ parameters
        high, _, rss = kernels.gradient(rows, shift, parameters, 0 * parameters)
        yield from [(high, Z[:, :-1].T @ residuals), (rss, residuals.T @ residuals)]
        return
    for kind in ("f8", "C", False), ("f2", "F", True):
        rows, shift, Z = block(program.pitch - 2, *kind)
        yield kernels.moments(rows, shift)[0], Z[:, :-1].T @ Z
    if (d := program.pitch // 2 - 2) > 0:
        rows, shift, Z = block(d, "f4", "C", weighted=True)
        matrix = random.normal(size=(d + 2, d + 2)) / (30 * d)
        U, residuals = Z @ matrix[:, :-1], Z @ matrix[:, -1]
        scores = U * (residuals / (1 - np.sum(U * U, axis=1)))[:, None]
        yield kernels.scores(rows, shift, matrix, 2, 0.0)[0], scores.T @ scores
