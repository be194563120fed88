"""Refuse pandas arguments whose indexes hold the same labels in another order."""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from xpreg.errors import InputError
from xpreg.imports import loaded

_MODULUS = 2**64


def row_labels(value: Any) -> Any:
    """The index of a pandas frame or series, or xarray's first one; None for anything else."""
    if value is None or type(value) is np.ndarray:
        return None
    if hasattr(type(value), "row_index"):  # It is opened already.
        return value.row_index
    pandas = loaded("pandas")
    if (narwhals := loaded("narwhals")) is not None:
        value = narwhals.to_native(value, pass_through=True)
    if pandas is not None and isinstance(value, pandas.Series | pandas.DataFrame):
        return value.index
    return coordinates(value, 0)


def coordinates(value: Any, axis: int) -> Any:
    """An xarray's labels along an axis, if it has any."""
    if not hasattr(type(value), "indexes") or not isinstance(value.dims, tuple):
        return None
    return value.indexes.get(value.dims[axis]) if axis < len(value.dims) else None


def by_position(*values: Any) -> tuple[Any, ...]:
    """`values`, with the first pandas index in place of the others."""
    labels = list(map(row_labels, values))
    first = next((index for index in labels if index is not None), None)
    return tuple(
        value if first is None or index is None or index is first else _relabelled(value, first)
        for value, index in zip(values, labels, strict=True)
    )


def _relabelled(value: Any, index: Any) -> Any:
    value = value.to_native() if hasattr(type(value), "to_native") else value
    if not hasattr(type(value), "set_axis"):
        return value.drop_indexes(value.dims[0])
    return value.set_axis(index) if len(value) == len(index) else value


def _comparable(index: Any) -> Any:
    if index.nlevels > 1 and None not in index.names and len(set(index.names)) == index.nlevels:
        index = index.reorder_levels(sorted(index.names, key=str))
    return index.to_flat_index() if getattr(index, "tz", None) is None else index.tz_convert("UTC")


@dataclass(frozen=True)
class Mismatches:
    """For each pair of arguments whose indexes differ, the difference of their sums of hashes.

    A sum does not depend on order, so parts of the rows can be compared where they lie.
    """

    differences: Mapping[tuple[str, str], int] = field(default_factory=dict)

    @classmethod
    def of(cls, values: Mapping[str, Any]) -> Mismatches:
        return cls.of_labels({name: row_labels(value) for name, value in values.items()})

    @classmethod
    def of_labels(cls, labels: Mapping[str, Any]) -> Mismatches:
        indexes = {name: index for name, index in labels.items() if index is not None}
        differences = {}
        for (name, ours), (other, theirs) in itertools.combinations(indexes.items(), 2):
            if len(ours) == len(theirs) and not ours.equals(theirs):
                # Joined, they have one dtype, so 7 and 7.0 hash alike.
                both = _comparable(ours).append(_comparable(theirs))
                both = both.map(str) if both.dtype == object else both
                hashes = loaded("pandas").util.hash_pandas_object(both).to_numpy()
                first, second = hashes.reshape(2, -1)
                if (first != second).any():
                    differences[name, other] = int(first.sum()) - int(second.sum())
        return cls(differences)

    def __add__(self, other: Mismatches) -> Mismatches:
        ours, theirs = self.differences, other.differences
        return Mismatches({p: ours.get(p, 0) + theirs.get(p, 0) for p in {**ours, **theirs}})

    def require_one_order(self) -> None:
        for (name, other), difference in self.differences.items():
            if difference % _MODULUS == 0:
                raise InputError(
                    f"The indexes of {name} and {other} hold the same labels in another order. To "
                    f"match rows by their unique labels, pass {other}.loc[{name}.index]; to match "
                    f"them by position, pass {other}.to_numpy()."
                )
