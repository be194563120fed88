"""What the columns are, and how many rows were seen."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from xpreg.backends import HOST, Array, Backend
from xpreg.data import levels
from xpreg.data.levels import Column, LevelSet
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

    @property
    def n_features(self) -> int:
        return len(self.roundoff)

    def roundoff_on(self, backend: Backend) -> Array:
        return backend.from_host(HOST.xp.asarray(self.roundoff))

    @property
    def width(self) -> int:
        """The number of columns in [1, X, y]."""
        return 1 + self.n_features + self.n_targets

    @property
    def feature_names(self) -> tuple[str, ...] | None:
        return feature_names(self.columns)

    @property
    def has_levels(self) -> bool:
        return any(column.levels is not None for column in self.columns or ())

    def recoded(self, columns: tuple[Column, ...] | None) -> Schema:
        """This schema, with other levels in its categorical columns."""
        if columns is None or self.columns is None or columns == self.columns:
            return self
        start, roundoff = 0, []
        for old, new in zip(self.columns, columns, strict=True):
            roundoff += [self.roundoff[start] if old.levels is None else EPSILON] * new.n_features
            start += old.n_features
        return replace(self, columns=columns, roundoff=tuple(roundoff))

    def merge(self, other: Schema) -> Schema:
        if self == other:
            return self
        if self.has_levels and self._kinds() == other._kinds():
            columns = tuple(map(Column.merge, self.columns or (), other.columns or ()))
            return self.recoded(columns)._merge_alike(other.recoded(columns))
        return self._merge_alike(other)

    def _kinds(self) -> list[tuple[str, bool]]:
        return [(column.name, column.levels is None) for column in self.columns or ()]

    def _merge_alike(self, other: Schema) -> Schema:
        if (self.n_features, self.columns) != (other.n_features, other.columns):
            raise InputError(
                f"Cannot merge statistics over different columns: {self._features()} against "
                f"{other._features()}. Give both the same columns, in the same order."
            )
        names = self.target_names and other.target_names and self.target_names != other.target_names
        if self.n_targets != other.n_targets or names:
            raise InputError(
                f"Cannot merge statistics over different target columns: "
                f"{self.target_names or self.n_targets} against "
                f"{other.target_names or other.n_targets}."
            )
        return replace(
            self,
            roundoff=tuple(map(max, self.roundoff, other.roundoff)),
            single_target=self.single_target and other.single_target,
            target_names=self.target_names or other.target_names,
            dtype=wider(self.dtype, other.dtype),
        )

    def _features(self) -> str:
        return listing(self.feature_names) if self.feature_names else f"{self.n_features} unnamed"


@dataclass(frozen=True)
class Tally:
    """Counts over some rows. Observations are the rows that were kept and have weight."""

    schema: Schema
    n_rows: int
    n_obs: int
    n_dropped: int
    log_weight: float
    #: The levels that observations had, and those that dropped or weightless rows had.
    observed: LevelSet = frozenset()
    excluded: LevelSet = frozenset()

    def __add__(self, other: Tally) -> Tally:
        return Tally(
            self.schema.merge(other.schema),
            self.n_rows + other.n_rows,
            self.n_obs + other.n_obs,
            self.n_dropped + other.n_dropped,
            self.log_weight + other.log_weight,
            self.observed | other.observed,
            self.excluded | other.excluded,
        )

    def model_columns(self, intercept: bool) -> tuple[Column, ...] | None:
        """The columns as a model of these rows codes them."""
        columns = self.schema.columns
        return columns and levels.code(columns, self.observed, self.excluded, intercept=intercept)

    @property
    def weighted(self) -> bool:
        return self.log_weight != 0 or self.n_obs != self.n_rows - self.n_dropped

    def require_observations(self) -> None:
        if self.n_rows == 0:
            raise InputError("X is empty: it has no rows.")
        if self.n_rows == self.n_dropped:
            raise InputError(f"All {self.n_rows} rows have a missing value, so none is left.")
        if self.n_obs == 0:
            raise InputError("sample_weight is all zero. At least one weight must be positive.")
