"""`fit`, `fit_batches` and `fit_formula`: turn the options into a `Job`, and run it."""

from xpreg.api.fitting import fit, fit_batches
from xpreg.api.formulas import fit_formula
from xpreg.api.job import Job

__all__ = ["Job", "fit", "fit_batches", "fit_formula"]
