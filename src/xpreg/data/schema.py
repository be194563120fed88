"""What the columns are, and how many rows were seen."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

from xpreg.errors import InputError

Level: TypeAlias = str | int | float | bool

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


@dataclass(frozen=True)
class Column:
    """A named column. A categorical one has a feature for each level from `first_coded` on."""

    name: str
    levels: tuple[Level, ...] | None = None
    first_coded: int = 1
    #: Declared levels that no observation had.
    unseen: tuple[Level, ...] = ()

    @property
    def features(self) -> tuple[str, ...]:
        if self.levels is None:
            return (self.name,)
        return tuple(f"{self.name}[{level}]" for level in self.levels[self.first_coded :])

    def observed(self, shares: Sequence[float]) -> Column:
        """This column, knowing the mean of each of its features."""
        if self.levels is None:
            return self
        shares = [1 - sum(shares)] * self.first_coded + list(shares)
        pairs = zip(self.levels, shares, strict=True)
        return replace(self, unseen=tuple(level for level, share in pairs if share < 1e-13))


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

    @property
    def width(self) -> int:
        """The number of columns in [1, X, y]."""
        return 1 + self.n_features + self.n_targets

    @property
    def feature_names(self) -> tuple[str, ...] | None:
        return feature_names(self.columns)

    def observed(self, means: Sequence[float]) -> Schema:
        """This schema, with the levels marked that the features' means show to be absent."""
        shares = iter(means)
        columns = [c.observed([next(shares) for _ in c.features]) for c in self.columns or ()]
        return replace(self, columns=tuple(columns) or None)

    def merge(self, other: Schema) -> Schema:
        if self == other:
            return self
        if (self.n_features, self.columns) != (other.n_features, other.columns):
            raise InputError(
                f"Cannot merge statistics over different columns: {self._features()} against "
                f"{other._features()}. Give both the same columns and levels, in the same order."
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

    def __add__(self, other: Tally) -> Tally:
        return Tally(
            self.schema.merge(other.schema),
            self.n_rows + other.n_rows,
            self.n_obs + other.n_obs,
            self.n_dropped + other.n_dropped,
            self.log_weight + other.log_weight,
        )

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
