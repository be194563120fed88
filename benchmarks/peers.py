"""Least squares by other libraries. Each function gives the slopes; an absent library skips."""

import numpy as np
import pytest

import xpreg
from benchmarks.report import BARE

need = pytest.importorskip


def bare(X, y, xp=np):
    return xp.linalg.solve(X.T @ X, X.T @ y)


def scaled_sgd(X, y):
    """(slopes, intercept) from standardising, then 30 epochs."""
    scaler = need("sklearn.preprocessing").StandardScaler()
    model = need("sklearn.linear_model").SGDRegressor(penalty=None)
    model.set_params(max_iter=30, tol=None, random_state=0).fit(scaler.fit_transform(X), y)
    slopes = model.coef_ / scaler.scale_
    return slopes, model.intercept_[0] - slopes @ scaler.mean_


def _estimator(module, name, **settings):
    return lambda X, y: getattr(need(module), name)(**settings).fit(X, y).coef_


def _statsmodels(X, y):
    return need("statsmodels.api").OLS(y, np.c_[np.ones(len(y)), X]).fit().params[1:]


def _jax_lstsq(X, y):
    jax = need("jax")
    with jax.enable_x64(True):
        return np.asarray(jax.numpy.linalg.lstsq(X, y)[0])


#: These fit no intercept.
THROUGH_ORIGIN = {
    BARE: bare,
    "numpy.linalg.lstsq": lambda X, y: np.linalg.lstsq(X, y)[0],
    "jax.numpy.linalg.lstsq": _jax_lstsq,
}
#: The rest take seconds, and run once.
QUICK = ("xpreg", BARE, "scikit-learn-intelex", "scikit-learn Ridge")
CONTENDERS = {
    "xpreg": lambda X, y: xpreg.fit(X, y).coef,
    **THROUGH_ORIGIN,
    "scikit-learn-intelex": _estimator("sklearnex.linear_model", "LinearRegression"),
    "scikit-learn Ridge": _estimator("sklearn.linear_model", "Ridge", alpha=0, solver="cholesky"),
    "scikit-learn": _estimator("sklearn.linear_model", "LinearRegression"),
    "scikit-learn SGDRegressor": lambda X, y: scaled_sgd(X, y)[0],
    "glum": _estimator("glum", "GeneralizedLinearRegressor", family="normal", alpha=0),
    "statsmodels": _statsmodels,
}
