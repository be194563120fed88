"""The scikit-learn faces: its parameters, scales, shapes and fitted attributes, on `xpreg.fit`."""

from xpreg.errors import MissingDependencyError

try:
    import sklearn  # noqa: F401
except ImportError as error:
    raise MissingDependencyError.for_extra(
        "An xpreg estimator", "scikit-learn", "sklearn"
    ) from error

from xpreg.estimator.lasso import ElasticNet, ElasticNetCV, Lasso, LassoCV
from xpreg.estimator.linear import LinearRegression
from xpreg.estimator.ridge import Ridge, RidgeCV

__all__ = ["ElasticNet", "ElasticNetCV", "Lasso", "LassoCV", "LinearRegression", "Ridge", "RidgeCV"]
