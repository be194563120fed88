"""Linear regression on any array library: every digit the data allows, at Gram speed."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from xpreg import errors as errors
    from xpreg import losses as losses
    from xpreg import plot as plot
    from xpreg.api import fit as fit
    from xpreg.api import fit_batches as fit_batches
    from xpreg.api import fit_formula as fit_formula
    from xpreg.comparison import Comparison as Comparison
    from xpreg.comparison import compare as compare
    from xpreg.data.files.batches import read_batches as read_batches
    from xpreg.descent import Epoch as Epoch
    from xpreg.descent import GradientDescent as GradientDescent
    from xpreg.descent import PlainGradientDescent as PlainGradientDescent
    from xpreg.descent import cost as cost
    from xpreg.descent import gradient as gradient
    from xpreg.descent import log_likelihood as log_likelihood
    from xpreg.estimator import ElasticNet as ElasticNet
    from xpreg.estimator import ElasticNetCV as ElasticNetCV
    from xpreg.estimator import Lasso as Lasso
    from xpreg.estimator import LassoCV as LassoCV
    from xpreg.estimator import LinearRegression as LinearRegression
    from xpreg.estimator import Ridge as Ridge
    from xpreg.estimator import RidgeCV as RidgeCV
    from xpreg.inference.covariance import NeweyWest as NeweyWest
    from xpreg.inference.wald import WaldTest as WaldTest
    from xpreg.result import Fit as Fit
    from xpreg.result import SufficientStats as SufficientStats
    from xpreg.result import load as load
    from xpreg.solve import ClosedForm as ClosedForm
    from xpreg.solve import CrossValidation as CrossValidation
    from xpreg.solve import Iterative as Iterative
    from xpreg.solve import LassoPath as LassoPath
    from xpreg.solve import RidgePath as RidgePath
    from xpreg.solve import lstsq as lstsq

__version__ = "0.1.0"

# Each name is loaded when it is first used, which keeps the import quick and free of extras.
_MODULES = ("errors", "losses", "plot")
_EXPORTS = {
    "api": "fit fit_batches fit_formula",
    "solve": "ClosedForm CrossValidation Iterative LassoPath RidgePath lstsq",
    "comparison": "Comparison compare",
    "data.files.batches": "read_batches",
    "descent": "Epoch GradientDescent PlainGradientDescent cost gradient log_likelihood",
    "estimator": "ElasticNet ElasticNetCV Lasso LassoCV LinearRegression Ridge RidgeCV",
    "inference.covariance": "NeweyWest",
    "inference.wald": "WaldTest",
    "result": "Fit SufficientStats load",
}
_HOMES = {name: module for module, names in _EXPORTS.items() for name in names.split()}

if not TYPE_CHECKING:
    # These need extras, so `import *` and `help` leave them out.
    __all__ = sorted({*_HOMES, *_MODULES} - {*_EXPORTS["estimator"].split(), "plot"})


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return importlib.import_module(f"xpreg.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'xpreg' has no attribute {name!r}")
    value = globals()[name] = getattr(importlib.import_module(f"xpreg.{_HOMES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return sorted({*globals(), *globals()["__all__"]})
