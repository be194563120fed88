"""Store a drawn case's data, and give back what a user would open."""

import dask.dataframe as dd
import duckdb
import h5py
import pandas as pd
import pyarrow as pa
import pyarrow.dataset as ds
import pytest
import xarray
import zarr


def arrays(source, folder, *values):
    def store(name, array):
        chunks = (len(array) // (3 if name == "a0" else 2) + 1, 2)[: array.ndim]
        if source == "HDF5":
            return file.create_dataset(name, data=array, chunks=chunks)
        axes = [f"{name} {axis}" for axis in range(array.ndim)]
        stored = file.create_array(name, data=array, chunks=chunks, dimension_names=axes)
        if source == "zarr":
            return stored
        options = {"chunks": {} if "Dask" in source else None, "consolidated": False}
        return xarray.open_dataset(folder / "arrays", engine="zarr", **options)[name]

    file = (h5py.File if source == "HDF5" else zarr.open_group)(folder / "arrays", mode="w")
    return [None if array is None else store(f"a{j}", array) for j, array in enumerate(values)]


def table(source, folder, parts):
    whole = pd.concat(parts)
    if source.startswith("named"):
        return dd.from_pandas(whole, 3) if "Dask" in source else whole
    if source == "reader":
        return pa.Table.from_pandas(whole).to_reader(len(whole) // 3)
    if source == "DuckDB":
        return duckdb.connect().from_df(whole)
    if source == "LazyFrame":
        pl = pytest.importorskip("polars")
        frame = pl.from_pandas(whole).lazy()
        return (
            frame.cast({"kind": pl.Enum(whole.kind.cat.categories)}) if "kind" in whole else frame
        )
    folder.mkdir()
    for number, part in enumerate(parts):
        if number == 1 and source != "dataset":
            part = part.astype({name: float for name in ("g0", "e0") if name in part})
        if source == "CSV":
            part.to_csv(folder / f"{number}.csv", index=False)
        elif source == "European CSV":
            part.to_csv(folder / f"{number}.csv", sep=";", decimal=",", lineterminator="\r\n")
        elif source == "Arrow IPC":
            part.to_feather(folder / f"{number}.arrow")
        else:
            part.to_parquet(folder / f"{number}.parquet")
    return ds.dataset(folder) if source == "dataset" else folder
