"""One table in each kind of source: how to write it, scan it with its own library, and fit it.

`python -m benchmarks.sources KIND TASK FOLDER` prints the memory that a task takes.
"""

import importlib
import json
import sys
from pathlib import Path

import numpy as np
import psutil

import xpreg
from benchmarks import memory

FEATURES = [f"x{j}" for j in range(20)]
_PART_ROWS = 100_000
need = importlib.import_module


def parts(n_rows):
    rng = np.random.default_rng(0)
    for start in range(0, n_rows, _PART_ROWS):
        X = rng.standard_normal((min(_PART_ROWS, n_rows - start), len(FEATURES)))
        yield X, 1 + X @ np.arange(len(FEATURES)) + rng.standard_normal(len(X))


def _write_table(writer, file, n_rows, **options):
    pa = need("pyarrow")
    schema = pa.schema(dict.fromkeys([*FEATURES, "y"], pa.float64()))
    with writer(str(file), schema, **options) as opened:
        for X, y in parts(n_rows):
            opened.write_table(pa.table([*X.T, y], schema=schema))


def _fill(group, create, n_rows):
    """In the chunks that the library chooses."""
    arrays = create(group, "X", (n_rows, len(FEATURES))), create(group, "y", (n_rows,))
    for number, part in enumerate(parts(n_rows)):
        for array, values in zip(arrays, part, strict=True):
            array[number * _PART_ROWS : number * _PART_ROWS + len(values)] = values


def write(file, n_rows):
    if file.suffix == ".csv":
        _write_table(need("pyarrow.csv").CSVWriter, file, n_rows)
    elif file.suffix == ".arrow":
        _write_table(need("pyarrow.ipc").new_file, file, n_rows)
    elif file.suffix == ".parquet":
        plain = {"use_dictionary": False} if file.stem == "plain" else {}
        _write_table(need("pyarrow.parquet").ParquetWriter, file, n_rows, **plain)
    elif file.suffix == ".h5":
        with need("h5py").File(file, "w") as group:
            _fill(
                group,
                lambda g, name, shape: g.create_dataset(name, shape, "f8", chunks=True),
                n_rows,
            )
    else:

        def create(group, name, shape):
            axes = ["row", "column"][: len(shape)]
            return group.create_array(name, shape=shape, dtype="f8", dimension_names=axes)

        _fill(need("zarr").open_group(file, mode="w"), create, n_rows)


def _xarray(file, **options):
    return need("xarray").open_dataset(file, engine="zarr", consolidated=False, **options)


def _duckdb_csv(file):
    kinds = ["DOUBLE"] * (len(FEATURES) + 1)
    return need("duckdb").connect().read_csv(str(file), dtype=kinds).to_arrow_reader(_PART_ROWS)


def _parquet_batches(file):
    return need("pyarrow.parquet").ParquetFile(file).iter_batches()


def _ipc_batches(file):
    reader = need("pyarrow.ipc").open_file(need("pyarrow").OSFile(str(file)))
    return map(reader.get_batch, range(reader.num_record_batches))


def _dataset(file):
    return need("pyarrow.dataset").dataset(file)


def _lazy_frame(file):
    return need("polars").scan_parquet(file)


def _relation(file):
    return need("duckdb").connect().read_parquet(str(file))


#: For each: its file, what `read_batches` is given, and the batches of the scan to compare with.
TABLES = {
    "CSV": ("table.csv", Path, _duckdb_csv),
    "Parquet": ("default.parquet", Path, _parquet_batches),
    "plain Parquet": ("plain.parquet", Path, _parquet_batches),
    "Arrow IPC": ("table.arrow", Path, _ipc_batches),
    "Arrow dataset": ("default.parquet", _dataset, lambda file: _dataset(file).to_batches()),
    "Arrow reader": (
        "default.parquet",
        lambda file: _relation(file).to_arrow_reader(_PART_ROWS),
        lambda file: _relation(file).to_arrow_reader(_PART_ROWS),
    ),
    "LazyFrame": ("default.parquet", _lazy_frame, lambda f: _lazy_frame(f).collect_batches()),
    "DuckDB": ("default.parquet", _relation, lambda f: _relation(f).to_arrow_reader(_PART_ROWS)),
    "Dask frame": (
        "default.parquet",
        lambda file: need("dask.dataframe").read_parquet(file, split_row_groups=True),
        None,
    ),
}
ARRAYS = {
    "HDF5": ("arrays.h5", lambda file: need("h5py").File(file)),
    "zarr": ("arrays.zarr", lambda file: need("zarr").open_group(file, mode="r")),
    "xarray": ("arrays.zarr", _xarray),
    "xarray on Dask": ("arrays.zarr", lambda file: _xarray(file, chunks={})),
}


def file_of(kind, folder):
    return Path(folder) / (TABLES | ARRAYS)[kind][0]


def scan(kind, folder):
    return sum(map(len, TABLES[kind][2](file_of(kind, folder))))


def read(kind, folder):
    batches = xpreg.read_batches(TABLES[kind][1](file_of(kind, folder)), target="y")
    return sum(len(y) for _, y in batches)


def fit(kind, folder):
    opened = (TABLES | ARRAYS)[kind][1](file_of(kind, folder))
    if kind in ARRAYS:
        return xpreg.fit(opened["X"], opened["y"]).n_obs
    return xpreg.fit_batches(xpreg.read_batches(opened, target="y")).n_obs


def predict(kind, folder):
    model, file = xpreg.fit(*next(parts(100))), file_of(kind, folder)
    if kind in ARRAYS:
        return len(model.predict(ARRAYS[kind][1](file)["X"]))
    saved, output = Path(folder) / "model.npz", Path(folder) / "predictions.parquet"
    model.save(saved)
    arguments = ["predict", saved, file, "--features", ",".join(FEATURES), "--output", output]
    need("xpreg.cli").command.main(list(map(str, arguments)), standalone_mode=False)
    return need("pyarrow.parquet").read_metadata(output).num_rows


def footprint(kind, task, folder):
    """Of the whole process and, once its libraries are loaded, what the task adds to that."""
    xpreg.fit(*next(parts(100)))
    if kind in ARRAYS:
        np.asarray(ARRAYS[kind][1](file_of(kind, folder))["X"][:1])
    before = psutil.Process().memory_info().rss
    rows, seconds, growth = memory.watch(
        lambda: {"fit": fit, "predict": predict}[task](kind, folder)
    )
    return {
        "rows": rows,
        "seconds": seconds,
        "megabytes": (before + growth) / 1e6,
        "added": growth / 1e6,
    }


if __name__ == "__main__":
    print(json.dumps(footprint(*sys.argv[1:])))
