"""Linear regression on any array library: every digit the data allows, at Gram speed."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from xpreg import errors, losses
from xpreg.api import fit, fit_batches
from xpreg.closed_form import ClosedForm, CrossValidation, RidgePath, lstsq
from xpreg.comparison import Comparison, compare
from xpreg.data.files import read_batches
from xpreg.descent import (
    Epoch,
    GradientDescent,
    PlainGradientDescent,
    cost,
    gradient,
    log_likelihood,
)
from xpreg.model import Fit, SufficientStats, WaldTest, load

if TYPE_CHECKING:
    from xpreg import plot as plot
    from xpreg.estimator import LinearRegression as LinearRegression

__version__ = "0.1.0"

# `LinearRegression` and `plot` need extras, so `import *` leaves them out.
__all__ = [
    "ClosedForm",
    "Comparison",
    "CrossValidation",
    "Epoch",
    "Fit",
    "GradientDescent",
    "PlainGradientDescent",
    "RidgePath",
    "SufficientStats",
    "WaldTest",
    "compare",
    "cost",
    "errors",
    "fit",
    "fit_batches",
    "gradient",
    "load",
    "log_likelihood",
    "losses",
    "lstsq",
    "read_batches",
]


def __getattr__(name: str) -> Any:
    if name == "LinearRegression":
        return importlib.import_module("xpreg.estimator").LinearRegression
    if name == "plot":
        return importlib.import_module("xpreg.plot")
    raise AttributeError(f"module 'xpreg' has no attribute {name!r}")
