"""Exact least squares: source → factor → system → solution."""

from xpreg.closed_form.cross_validation import (
    CrossValidation,
    RidgePath,
    cross_validate,
    summarise_folds,
)
from xpreg.closed_form.solver import ClosedForm
from xpreg.closed_form.stacked import lstsq
from xpreg.closed_form.summary import Summary, pilot, summarise
from xpreg.closed_form.system import System

__all__ = [
    "ClosedForm",
    "CrossValidation",
    "RidgePath",
    "Summary",
    "System",
    "cross_validate",
    "lstsq",
    "pilot",
    "summarise",
    "summarise_folds",
]
