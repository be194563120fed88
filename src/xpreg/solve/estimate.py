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
    def at(cls, reduced: ReducedProblem, coef: Array, residual_norm: Array) -> Estimate:
        """With the intercepts that go with these slopes, as well as the factor alone gives them."""
        offset, d = reduced.factor.offset, reduced.n_features
        return cls(coef, reduced.intercept(coef), offset[d:] - offset[:d] @ coef, residual_norm)
