"""How many rows were seen, and which levels they had."""

from __future__ import annotations

from dataclasses import dataclass, field

from xpreg.data import levels
from xpreg.data.levels import Column, LevelSet
from xpreg.data.schema import Schema
from xpreg.errors import InputError


@dataclass(frozen=True)
class Counts:
    """Counts over some rows. Observations are the rows that were kept and have weight."""

    schema: Schema
    n_rows: int
    n_obs: int
    n_dropped: int
    log_weight: float
    #: The levels that observations had, and those that dropped or weightless rows had.
    observed: LevelSet = frozenset()
    excluded: LevelSet = frozenset()
    #: Rows that were alone in a level of an absorbed effect. They are no observations.
    n_singletons: int = 0
    #: Whether any rows came with weights. It is not saved.
    has_weights: bool = field(default=False, compare=False)

    def __add__(self, other: Counts) -> Counts:
        return Counts(
            self.schema.merge(other.schema),
            self.n_rows + other.n_rows,
            self.n_obs + other.n_obs,
            self.n_dropped + other.n_dropped,
            self.log_weight + other.log_weight,
            self.observed | other.observed,
            self.excluded | other.excluded,
            self.n_singletons + other.n_singletons,
            self.has_weights or other.has_weights,
        )

    def model_columns(self, intercept: bool) -> tuple[Column, ...] | None:
        """The columns as a model of these rows codes them."""
        columns = self.schema.columns
        return columns and levels.code(columns, self.observed, self.excluded, intercept=intercept)

    @property
    def n_kept(self) -> int:
        return self.n_rows - self.n_dropped

    @property
    def weighted(self) -> bool:
        return self.log_weight != 0 or self.n_obs + self.n_singletons != self.n_kept

    def require_observations(self) -> None:
        if self.n_rows == 0:
            raise InputError("X is empty: it has no rows.")
        if self.n_kept == 0:
            raise InputError(f"All {self.n_rows} rows have a missing value, so none is left.")
        if self.n_obs == 0:
            raise InputError("sample_weight is all zero. At least one weight must be positive.")
