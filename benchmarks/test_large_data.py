"""Streams: constant memory, and time in proportion to the rows."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import xpreg
from benchmarks.problems import problem


@pytest.fixture
def in_a_process(benchmark):
    def measure(group, name, *arguments):
        command = [sys.executable, "-m", "benchmarks.streamed", *map(str, arguments)]
        benchmark.group = group
        output = benchmark.pedantic(
            subprocess.check_output, (command,), {"cwd": Path(__file__).parents[1]}
        )
        benchmark.extra_info.update(json.loads(output), contender=name)
        return benchmark.extra_info["rows"]

    return measure


@pytest.mark.parametrize("power", [8, 9])
def test_generated(in_a_process, quick, power):
    rows = 10 ** (power - 3 * quick)
    assert in_a_process("generated, 10 columns", f"1e{power} rows", rows) == rows


def batches(X, y, size):
    return ((X[i : i + size], y[i : i + size]) for i in range(0, len(y), size))


@pytest.mark.parametrize("shape", [(4_000_000, 10), (1_000_000, 100)], ids=str)
def test_batches(race, shrink, shape):
    data = problem(*shrink(*shape), "mixed")
    contenders = {
        "in memory": lambda: xpreg.fit(data.X, data.y),
        "stream": lambda: xpreg.fit_batches(batches(data.X, data.y, 100_000)),
    }
    race(f"batches, {shape[1]} columns", contenders)


def test_small_batches_of_many_targets(race, shrink):
    X, rng = problem(*shrink(51_200, 384), "mixed").X, np.random.default_rng(0)
    Y = X @ rng.normal(size=(X.shape[1], 1000)) / 1000 + rng.normal(size=(len(X), 1000))

    def by_hand():
        gram, moments = np.zeros((X.shape[1], X.shape[1])), np.zeros((X.shape[1], 1000))
        for features, targets in batches(X, Y, 256):
            gram += features.T @ features
            moments += features.T @ targets
        return np.linalg.solve(gram, moments)

    contenders = {"by hand": by_hand, "stream": lambda: xpreg.fit_batches(batches(X, Y, 256))}
    race("256-row batches, 1,000 targets", contenders)
