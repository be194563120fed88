"""Files, lazy tables and arrays on disk: time beside their own scan, and memory beside a tenth."""

import json
import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import xpreg
from benchmarks import sources
from benchmarks.peers import need
from benchmarks.report import CATEGORIES, FOOTPRINTS, SCANNED

#: As CSV, these take 0.2, 0.5 and 2 GB.
FEW, SOME, MANY = 500_000, 1_200_000, 5_000_000


@pytest.fixture(scope="module")
def folder_with(tmp_path_factory, quick):
    for library in ("pyarrow", "duckdb", "polars", "dask.dataframe", "h5py", "zarr", "xarray"):
        need(library)
    root = tmp_path_factory.mktemp("sources")

    def folder_with(kind, n_rows):
        n_rows //= 1000 if quick else 1
        (folder := root / str(n_rows)).mkdir(exist_ok=True)
        if not (file := sources.file_of(kind, folder)).exists():
            sources.write(file, n_rows)
        return folder, n_rows

    yield folder_with
    shutil.rmtree(root)


@pytest.mark.parametrize("kind", SCANNED)
def test_time(race, folder_with, kind):
    folder, n_rows = folder_with(kind, SOME if kind == "CSV" else MANY)
    tasks = {"its scan": sources.scan, "read alone": sources.read, "fit": sources.fit}
    race(f"time, {kind}", {name: partial(task, kind, folder) for name, task in tasks.items()})
    assert sources.fit(kind, folder) == n_rows


@pytest.mark.parametrize("size", ["a tenth", "all"])
@pytest.mark.parametrize(("kind", "task"), FOOTPRINTS)
def test_memory(benchmark, folder_with, quick, kind, task, size):
    folder, n_rows = folder_with(kind, MANY if size == "all" else FEW)

    def in_a_process():
        command = [sys.executable, "-m", "benchmarks.sources", kind, task, folder]
        return json.loads(subprocess.check_output(command, cwd=Path(__file__).parents[1]))

    benchmark.group = f"memory, {kind}, {task}"
    facts = benchmark.pedantic(
        partial(sources.footprint, kind, task, folder) if quick else in_a_process
    )
    benchmark.extra_info.update(facts, contender=size)
    assert facts["rows"] == n_rows


def test_wide_csv(race, tmp_path, quick):
    pd, file = need("pandas"), tmp_path / "wide.csv"
    values = np.random.default_rng(0).standard_normal((20, 1 + (200 if quick else 20_000)))
    pd.DataFrame(values).add_prefix("x").to_csv(file, index=False)

    def through_pandas():
        frame = pd.read_csv(file)
        return xpreg.fit(frame.drop(columns="x0"), frame["x0"])

    contenders = {
        "pandas and a fit": through_pandas,
        "fit": lambda: xpreg.fit_batches(xpreg.read_batches(file, target="x0")),
    }
    race("20 × 20,000 CSV", contenders)


@pytest.mark.parametrize("levels", CATEGORIES, ids=str)
def test_categories(race, shrink, levels):
    pd, rng, (n_rows, _) = need("pandas"), np.random.default_rng(0), shrink(1_000_000, 5)
    frame = pd.DataFrame(rng.standard_normal((n_rows, 5))).add_prefix("x")
    for j, count in enumerate(levels):
        frame[f"kind{j}"] = pd.Categorical(rng.integers(count, size=n_rows))
    dummies = np.ascontiguousarray(pd.get_dummies(frame, drop_first=True, dtype=float))
    y = 5 + dummies @ rng.standard_normal(dummies.shape[1]) + rng.standard_normal(n_rows)
    contenders = {"dummies": partial(xpreg.fit, dummies, y), "codes": partial(xpreg.fit, frame, y)}
    race(f"categories of {levels} levels", contenders)
