"""The functions and operators that a saved formula may use. Each acts on one row at a time.

Truth is 1 or 0, and a missing value stays missing through a comparison.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from xpreg.backends import Floats
from xpreg.errors import InputError


class Function(NamedTuple):
    apply: Callable[..., Floats]
    n_arguments: int
    gives_truth: bool = False


def _truth(test: np.ufunc) -> Function:
    def apply(*values: Floats) -> Floats:
        missing = np.isnan(values[0]) | np.isnan(values[-1])
        return np.where(missing, np.nan, test(*values))

    return Function(apply, test.nin, gives_truth=True)


def _logical(test: np.ufunc) -> Function:
    def apply(*values: Floats) -> Floats:
        if any(np.any(abs(own - 0.5) > 0.5) or np.any(own % 1 > 0) for own in values):
            raise InputError("In a formula, &, | and ~ are for columns that are true or false.")
        return _truth(test).apply(*values)

    return Function(apply, test.nin, gives_truth=True)


def _where(condition: Floats, chosen: Floats, otherwise: Floats) -> Floats:
    return np.where(np.isnan(condition), np.nan, np.where(condition != 0, chosen, otherwise))


def _power(base: Floats, exponent: Any) -> Floats:
    """NumPy's own gives 1 for NaN to the power of 0, and for 1 to the power of NaN."""
    if np.ndim(exponent) == 0 and exponent != 0:
        return np.asarray(base) ** float(exponent)
    return np.where(np.isnan(base) | np.isnan(exponent), np.nan, np.power(base, exponent))


_OF_NUMPY = """
    add subtract multiply divide floor_divide mod negative positive minimum maximum hypot
    abs absolute fabs sign floor ceil rint trunc sqrt cbrt square reciprocal
    log log2 log10 log1p exp exp2 expm1 deg2rad rad2deg
    sin cos tan arcsin arccos arctan arctan2 sinh cosh tanh arcsinh arccosh arctanh
"""
_COMPARISONS = "equal not_equal less less_equal greater greater_equal"

FUNCTIONS = {
    **{name: Function(own := getattr(np, name), own.nin) for name in _OF_NUMPY.split()},
    **{name: _truth(getattr(np, name)) for name in _COMPARISONS.split()},
    **{name: _logical(getattr(np, name)) for name in ("logical_and", "logical_or", "logical_not")},
    "isnan": Function(lambda values: np.isnan(values) * 1.0, 1, gives_truth=True),
    "power": Function(_power, 2),
    "round": Function(lambda values, digits: np.rint(values * 10**digits) / 10**digits, 2),
    "clip": Function(np.clip, 3),
    "where": Function(_where, 3),
}
