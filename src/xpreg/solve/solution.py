"""What a solver answers."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from xpreg.backends import Floats
from xpreg.data import Counts, Schema, listing
from xpreg.errors import RankWarning, warn
from xpreg.factor import Factor
from xpreg.losses import Loss
from xpreg.solve.effects import Effects
from xpreg.solve.path import PenaltyPath
from xpreg.solve.penalty import Penalty

#: A prediction may lose four digits before it is measured from a shift.
_MOST_CANCELLATION = 1e4


class ShiftedIntercept(NamedTuple):
    """The plane in point-slope form: y − shift[d:] = intercept + (x − shift[:d]) · coef."""

    shift: Floats
    intercept: Floats

    def if_needed(self, coef: Floats, spread: Floats) -> ShiftedIntercept | None:
        """Itself, where the unshifted form would lose digits of the targets' `spread`."""
        sizes, d = abs(self.shift), coef.shape[0]
        terms = sizes[:d] @ abs(coef) + sizes[d:]
        return self if (terms > _MOST_CANCELLATION * spread).any() else None


@dataclass(frozen=True, kw_only=True)
class Solution:
    """In float64 on the host, with one column or entry for each target."""

    #: The name of its class. Files of format version 1 do not say which descent it was.
    solver: str | None
    fit_intercept: bool
    #: These two are as they were applied, with whatever the data chose filled in.
    penalty: Penalty
    loss: Loss
    counts: Counts
    coef: Floats
    intercept: Floats
    residual_norm: Floats
    #: The norm of the targets about their mean or, without an intercept, about zero.
    total_norm: Floats
    shifted: ShiftedIntercept | None = None
    #: Iterative solvers may have neither.
    factor: Factor | None = None
    rank: int | None = None
    #: The features that take part in an exact dependency.
    dependent: tuple[int, ...] = ()
    path: PenaltyPath | None = None
    history: tuple[float, ...] = ()
    converged: bool = True
    #: Why descent gave up, where the user had set no limit on it.
    failure: str | None = None
    #: For a loss other than the squared one, the share of it that the features explain.
    share_explained: Floats | None = None
    #: They carry the constant, so there is no intercept beside them.
    effects: Effects | None = None

    @property
    def schema(self) -> Schema:
        return self.counts.schema

    @property
    def parameters(self) -> Floats:
        """A row over [intercept, coef] for each target."""
        return np.concat([self.intercept[:, None], self.coef.T], axis=1)

    def exact_if_saturated(self) -> Solution:
        """With no residual degrees of freedom, least squares passes through every row."""
        least_squares = self.converged and self.loss.is_squared and self.penalty.is_zero
        if not least_squares or self.factor is None or self.rank is None:
            return self
        if self.factor.degrees_of_freedom(self.fit_intercept, self.rank).residual != 0:
            return self
        return replace(self, residual_norm=np.zeros_like(self.residual_norm))

    def warn_of_dependent_columns(self) -> None:
        """For a solution that has just been found. In a wide design they are no news."""
        schema, factor = self.schema, self.factor
        if factor is None or not self.dependent or not self.penalty.is_zero:
            return
        is_wide = factor.degrees_of_freedom(self.fit_intercept, schema.n_features).residual < 0
        if is_wide and self.effects is None:
            return
        names = schema.feature_names or range(schema.n_features)
        explained = self.effects.explained if self.effects else ()
        if explained:
            listed = listing([names[j] for j in explained])
            warn(RankWarning(f"Columns that the absorbed effects explain get no slope: {listed}."))
        if not (dependent := [names[j] for j in self.dependent if j not in explained]):
            return
        warn(
            RankWarning(
                f"X has rank {self.rank} with {schema.n_features} columns"
                f"{', beside the absorbed effects' * bool(self.effects)}. Dependent or "
                f"constant columns: {listing(dependent)}. Their "
                "coefficients are those of least norm; drop redundant ones to identify the rest."
            )
        )
