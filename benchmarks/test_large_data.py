"""Streams and files: constant memory, and time in proportion to the rows."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import xpreg
from benchmarks import streamed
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
    assert in_a_process("generated, 10 columns", f"1e{power} rows", "generated", rows) == rows


@pytest.fixture(scope="module")
def folder(tmp_path_factory, quick):
    """Ten files of 4,000,000 rows: 3.5 GB."""
    pytest.importorskip("duckdb")
    pa, pq = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    folder, names = tmp_path_factory.mktemp("parquet"), [*"abcdefghij", "y"]
    schema = pa.schema(dict.fromkeys(names, pa.float64()))
    with pq.ParquetWriter(folder / "0.parquet", schema) as writer:
        for X, y in streamed.generated(1000 if quick else 4_000_000):
            writer.write_table(pa.table([*X.T, y], names))
    for number in range(1, 10):
        shutil.copy(folder / "0.parquet", folder / f"{number}.parquet")
    yield folder
    shutil.rmtree(folder)


@pytest.mark.parametrize("name", ["read alone", "fit", "fit of a tenth"])
def test_parquet(in_a_process, folder, name):
    path = folder / "0.parquet" if "tenth" in name else folder
    assert in_a_process("Parquet", name, name.split()[0], path) > 0


@pytest.mark.parametrize("name", ["in memory", "stream"])
@pytest.mark.parametrize("shape", [(4_000_000, 10), (1_000_000, 100)], ids=str)
def test_batches(measure, shrink, shape, name):
    data, size = problem(*shrink(*shape)), 100_000
    X, y = data.X, data.y

    def stream():
        return xpreg.fit_batches((X[i : i + size], y[i : i + size]) for i in range(0, len(y), size))

    measure(
        f"batches, {shape[1]} columns",
        name,
        stream if name == "stream" else lambda: xpreg.fit(X, y),
    )
