"""From rows to their triangular factor, and from that to the rank."""

from xpreg.factor.column_moments import ColumnMoments
from xpreg.factor.folds import factorise_folds
from xpreg.factor.parts import factorise
from xpreg.factor.reduced import ReducedProblem
from xpreg.factor.triangular import DegreesOfFreedom, Factor, Purpose

__all__ = [
    "ColumnMoments",
    "DegreesOfFreedom",
    "Factor",
    "Purpose",
    "ReducedProblem",
    "factorise",
    "factorise_folds",
]
