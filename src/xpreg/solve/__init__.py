"""What a solver is asked and answers, the penalties, and the solvers of squared loss."""

from xpreg.solve.automatic import Automatic
from xpreg.solve.closed_form import ClosedForm
from xpreg.solve.cross_validation import CrossValidation
from xpreg.solve.iterative import Iterative
from xpreg.solve.path import LassoPath, PenaltyPath, RidgePath
from xpreg.solve.penalty import Penalty
from xpreg.solve.problem import Problem, Solver
from xpreg.solve.solution import ShiftedIntercept, Solution
from xpreg.solve.stacked import lstsq
from xpreg.solve.system import System

__all__ = [
    "Automatic",
    "ClosedForm",
    "CrossValidation",
    "Iterative",
    "LassoPath",
    "Penalty",
    "PenaltyPath",
    "Problem",
    "RidgePath",
    "ShiftedIntercept",
    "Solution",
    "Solver",
    "System",
    "lstsq",
]
