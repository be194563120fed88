"""Read `groups=` and `absorb=`: one or more columns of labels, which are kept on the host."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from xpreg import backends
from xpreg.backends import HOST, Mask
from xpreg.data import categories, dask, frames, kinds
from xpreg.data.alignment import Mismatches, row_labels
from xpreg.data.labels import Labels
from xpreg.errors import InputError, InputTypeError


@dataclass(frozen=True, eq=False)
class Groups:
    columns: tuple[Labels, ...]
    #: That of the pandas columns that these came from.
    row_index: Any = None

    def __len__(self) -> int:
        return len(self.columns[0])

    def __bool__(self) -> bool:
        return True

    def __getitem__(self, rows: slice) -> Groups:
        index = None if self.row_index is None else self.row_index[rows]
        return Groups(tuple(column.take(rows) for column in self.columns), index)

    @functools.cached_property
    def missing(self) -> Mask:
        return functools.reduce(np.logical_or, (column.codes < 0 for column in self.columns))


def as_one_argument(name: str, value: Any) -> Any:
    """A list or dict of columns as something that has rows. Any other value is left as it is."""
    if isinstance(value, str):
        raise InputTypeError(
            f"{name} must hold a label for each row; got the name {value!r}. Pass that column, or "
            "name it to fit_formula or read_batches."
        )
    if (columns := _listed_columns(value)) is None:
        return value
    if all(dask.is_collection(column) and dask.is_frame(column) for _, column in columns):
        named = {str(key or column.name or j): column for j, (key, column) in enumerate(columns)}
        return columns[0][1].to_frame()[[]].assign(**named)
    given = dask.in_memory({f"{name}[{j}]": column for j, (_, column) in enumerate(columns)})
    Mismatches.of(given).require_one_order()
    opened = [
        labels if key is None else replace(labels, name=str(key))
        for (key, _), column in zip(columns, given.values(), strict=True)
        for labels in open_groups(name, column).columns
    ]
    if len(lengths := {len(labels) for labels in opened}) > 1:
        raise InputError(f"The columns of {name} have different lengths: {sorted(lengths)}.")
    indexes = (index for index in map(row_labels, given.values()) if index is not None)
    return Groups(tuple(opened), next(indexes, None))


def _listed_columns(value: Any) -> list[tuple[Any, Any]] | None:
    """Pairs of a name and a column. A list holds rows, unless they are longer than it."""
    if isinstance(value, Mapping) and value:
        return list(value.items())
    if not (isinstance(value, list | tuple) and value):
        return None
    first = value[0]
    is_series = kinds.is_frame(first) and hasattr(first, "__len__")
    is_list = isinstance(first, list | tuple | range) or getattr(first, "ndim", 0) == 1
    if dask.is_collection(first) or is_series or (is_list and len(first) > len(value)):
        return [(None, column) for column in value]
    return None


def open_groups(name: str, value: Any) -> Groups:
    value = as_one_argument(name, value)
    if isinstance(value, Groups):
        return value
    columns = _of_frame(name, value) if kinds.is_frame(value) else _of_array(name, value)
    if not columns:
        raise InputError(f"{name} is empty: it has no columns.")
    return Groups(tuple(columns), row_labels(value))


def _of_array(name: str, value: Any) -> list[Labels]:
    # Left to itself, NumPy would make text of a NaN among text, and round large integers.
    listed = isinstance(value, list | tuple)
    labels = np.array(value, dtype=object) if listed else np.array(backends.move(value, HOST))
    if labels.ndim not in (1, 2):
        raise InputError(f"{name} must have a label for each row; got shape {labels.shape}.")
    masks = value.mask if kinds.is_masked(value) else np.zeros(labels.shape, dtype=bool)
    return list(map(Labels.of, np.atleast_2d(labels.T), np.atleast_2d(masks.T)))


def _of_frame(name: str, value: Any) -> list[Labels]:
    value = value.to_flat_index() if hasattr(type(value), "to_flat_index") else value
    frame = frames.wrap(name, value)
    if hasattr(frame, "columns"):
        return list(map(of_series, frame.iter_columns()))
    return [of_series(frame)]


def of_series(series: Any) -> Labels:
    """Of a narwhals series."""
    name = None if series.name in (None, "") else str(series.name)
    kind = series.dtype.base_type().__name__
    if kind in ("String", "Categorical", "Enum"):
        codes, labels, _ = categories.encode(series.alias("labels").to_frame(), "labels")
        return Labels.coded(labels, codes, name)
    missing = series.is_null().to_numpy().astype(bool)
    present = series.drop_nulls() if missing.any() else series
    plain = series.dtype.is_numeric() or kind == "Datetime"
    own = Labels.of(
        np.array(present.to_numpy()) if plain else np.fromiter(present.to_list(), object), name=name
    )
    if not missing.any():
        return own
    codes = np.full(len(series), -1)
    codes[~missing] = own.codes
    return replace(own, codes=codes)
