"""The closed form's answer, on the factor's backend."""

from __future__ import annotations

from typing import NamedTuple

from xpreg.backends import Array
from xpreg.factor import ReducedProblem


class Estimate(NamedTuple):
    """A column or entry for each target."""

    coef: Array
    intercept: Array
    #: The intercept of y − shift on X − shift, for the factor's shift.
    shifted_intercept: Array
    residual_norm: Array
    is_refined: bool = False

    @classmethod
    def at(cls, reduced: ReducedProblem, coef: Array, residual: Array | None = None) -> Estimate:
        """What goes with these slopes, as well as the factor alone gives it.

        `residual` is c − A · coef, where the caller knows it better than a subtraction would.
        """
        offset, d = reduced.factor.offset, reduced.n_features
        if residual is None:
            residual = reduced.c - reduced.A @ coef
        residual_norm = reduced.backend.column_norms(residual)
        return cls(coef, reduced.intercept(coef), offset[d:] - offset[:d] @ coef, residual_norm)
