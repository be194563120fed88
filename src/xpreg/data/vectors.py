"""A frame's column of lists of one length, such as embeddings, as that many features."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Container, Sequence
from typing import Any

import numpy as np

from xpreg.backends import HostArray
from xpreg.data.column_views import Chunks, View
from xpreg.errors import InputError, InputTypeError, MissingDependencyError

_ELEMENT = re.compile(r"(.*)\[\d+\]", re.DOTALL)


def element_names(name: str, width: int) -> list[str]:
    return [f"{name}[{j}]" for j in range(width)]


def list_name(feature: str) -> str | None:
    """The column of lists that would give a feature this name."""
    return element[1] if (element := _ELEMENT.fullmatch(feature)) else None


def stored_name(feature: str, stored: Container[str]) -> str:
    """That of a column of lists, for a feature that is one of its elements. Otherwise its own."""
    own = None if feature in stored else list_name(feature)
    return own if own is not None and own in stored else feature


def stored_widths(features: Sequence[str], stored: Container[str]) -> dict[str, int]:
    """The names under which `features` are stored, and how many of them each holds."""
    return Counter(stored_name(feature, stored) for feature in features)


def is_list(series: Any) -> bool:
    kind = series.dtype.base_type().__name__
    if kind == "Object" and series.implementation.is_pandas():
        return any(isinstance(v, list | np.ndarray) for v in series.drop_nulls().head(1).to_list())
    if kind == "Unknown" and series.implementation.is_pyarrow():  # Perhaps a tensor
        return hasattr(getattr(series.to_native().type, "storage_type", None), "list_size")
    return kind in ("List", "Array")


def elements(argument: str, series: Any, width: int | None) -> list[View]:
    """A view for each position in the lists, with NaN for a null. None takes the first's width."""
    place = f"{argument}'s column {series.name!r}"
    try:
        import pyarrow
    except ImportError as error:
        raise MissingDependencyError.for_extra("A column of lists", "PyArrow", "files") from error
    try:
        column = series.to_native() if series.implementation.is_pyarrow() else series.to_arrow()
    except pyarrow.ArrowException as error:
        raise InputTypeError(f"{place} must hold a list of numbers in each row. {error}") from error
    column = column.cast(getattr(column.type, "storage_type", column.type))
    kind, types = column.type.value_type, pyarrow.types
    if not (types.is_floating(kind) or types.is_integer(kind) or types.is_boolean(kind)):
        raise InputTypeError(f"{place} holds lists of {kind}, not of floats or integers.")
    width = _width(place, column, width)
    chunks = [chunk for chunk in getattr(column, "chunks", [column]) if len(chunk)]
    matrices = [_matrix(chunk, width) for chunk in chunks or [pyarrow.array([], column.type)]]
    if len(matrices) == 1:
        return list(matrices[0].T)
    dtype = np.result_type(*{matrix.dtype for matrix in matrices})
    transposed = (matrix.astype(dtype, copy=False).T for matrix in matrices)
    return [Chunks(parts) for parts in zip(*transposed, strict=True)]


def _width(place: str, column: Any, expected: int | None) -> int:
    from pyarrow import compute

    lengths = compute.list_value_length(column).unique().drop_null().to_pylist()
    width: int | None = expected or next(iter(lengths), getattr(column.type, "list_size", None))
    if not width:
        raise InputError(f"{place} starts with no values to show how long its lists are.")
    if others := [length for length in lengths if length != width]:
        raise InputError(
            f"{place} has a list of {others[0]} values, where {width} are expected. Its lists must "
            "have one length. Write a missing one as null."
        )
    return width


def _matrix(chunk: Any, width: int) -> HostArray:
    values: HostArray = chunk.flatten().to_numpy(zero_copy_only=False)
    values = (values.astype(float) if values.dtype == object else values).reshape(-1, width)
    if not chunk.null_count:
        return values
    matrix = np.full((len(chunk), width), np.nan, values.dtype if values.dtype.kind == "f" else "d")
    matrix[chunk.is_valid().to_numpy(zero_copy_only=False)] = values
    return matrix
