"""What the columns are."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from xpreg.backends import Array, Backend, Integers, to_host
from xpreg.data.levels import Column
from xpreg.errors import InputError

ROUNDOFF = {"bfloat16": 2.0**-7, "float16": 2.0**-10, "float32": 2.0**-23, "float64": 2.0**-52}
EPSILON = ROUNDOFF["float64"]


def wider(first: str, second: str) -> str:
    """The narrowest float dtype that holds both."""
    if first == second:
        return first
    return "float64" if "float64" in (first, second) else "float32"


def listing(names: Sequence[object], most: int = 12) -> str:
    shown = ", ".join(repr(name) for name in names[:most])
    return shown if len(names) <= most else f"{shown} and {len(names) - most} more"


def brief(numbers: Any, *, brackets: bool = False, most: int = 6) -> str:
    values = np.atleast_1d(to_host(numbers))
    shown = [f"{value:.6g}" for value in values[:most]] + ["..."] * (len(values) > most)
    return f"[{', '.join(shown)}]" if brackets or len(values) != 1 else shown[0]


def feature_names(columns: Sequence[Column] | None) -> tuple[str, ...] | None:
    return None if columns is None else tuple(name for c in columns for name in c.features)


@dataclass(frozen=True)
class Schema:
    """The columns of X and y. `roundoff` is each feature's relative rounding as it was stored."""

    roundoff: tuple[float, ...]
    columns: tuple[Column, ...] | None
    n_targets: int
    single_target: bool
    target_names: tuple[str, ...] | None
    dtype: str
    #: A name for each effect that the rows have labels for, or None for one without a name.
    effects: tuple[str | None, ...] = ()
    #: The degrees of freedom that went into absorbing them, once that is done.
    n_absorbed: int = 0

    @property
    def n_features(self) -> int:
        return len(self.roundoff)

    def roundoff_on(self, backend: Backend) -> Array:
        return backend.from_host(np.asarray(self.roundoff))

    @property
    def n_augmented(self) -> int:
        """The number of columns in the augmented matrix [1, X, y]."""
        return 1 + len(self.roundoff) + self.n_targets

    @property
    def feature_names(self) -> tuple[str, ...] | None:
        return feature_names(self.columns)

    @property
    def has_levels(self) -> bool:
        return self.columns is not None and any(c.levels is not None for c in self.columns)

    def recoded(self, columns: tuple[Column, ...] | None) -> Schema:
        """This schema, with other levels in its categorical columns."""
        if columns is None or self.columns is None or columns == self.columns:
            return self
        start, roundoff = 0, []
        for old, new in zip(self.columns, columns, strict=True):
            roundoff += [self.roundoff[start] if old.levels is None else EPSILON] * new.n_features
            start += old.n_features
        return replace(self, columns=columns, roundoff=tuple(roundoff))

    def of_features(self, positions: Integers) -> Schema:
        """With only these features, and no names."""
        roundoff = tuple(self.roundoff[j] for j in positions.tolist())
        return replace(self, roundoff=roundoff, columns=None)

    def merge(self, other: Schema) -> Schema:
        if self == other:
            return self
        if self.has_levels and _kinds(self) == _kinds(other):
            columns = tuple(map(Column.merge, self.columns or (), other.columns or ()))
            return _merge_alike(self.recoded(columns), other.recoded(columns))
        return _merge_alike(self, other)


def _kinds(schema: Schema) -> list[tuple[str, bool]]:
    return [(column.name, column.levels is None) for column in schema.columns or ()]


def _merge_alike(first: Schema, second: Schema) -> Schema:
    if (first.n_features, first.columns) != (second.n_features, second.columns):
        raise InputError(
            f"Cannot merge statistics over different columns: {_features(first)} against "
            f"{_features(second)}. Give both the same columns, in the same order."
        )
    names = first.target_names and second.target_names and first.target_names != second.target_names
    if first.n_targets != second.n_targets or names:
        raise InputError(
            f"Cannot merge statistics over different target columns: "
            f"{first.target_names or first.n_targets} against "
            f"{second.target_names or second.n_targets}."
        )
    return replace(
        first,
        roundoff=tuple(map(max, first.roundoff, second.roundoff)),
        single_target=first.single_target and second.single_target,
        target_names=first.target_names or second.target_names,
        dtype=wider(first.dtype, second.dtype),
    )


def _features(schema: Schema) -> str:
    return listing(schema.feature_names) if schema.feature_names else f"{schema.n_features} unnamed"
