"""The result, with prediction, inference, report and storage."""

from xpreg.model.inference import WaldTest
from xpreg.model.result import Fit, build_fit
from xpreg.model.statistics import SufficientStats, load

__all__ = ["Fit", "SufficientStats", "WaldTest", "build_fit", "load"]
