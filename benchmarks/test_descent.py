"""The default descent beside scikit-learn's and statsmodels' iterative fits."""

import numpy as np
import pytest

import xpreg
from benchmarks.peers import need, scaled_sgd
from benchmarks.problems import problem

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture
def data(shrink):
    return problem(*shrink(500_000, 100), "correlated")


def plane(fit):
    return fit.coef, fit.intercept


@pytest.mark.parametrize("name", ["xpreg", "scikit-learn SGDRegressor"])
def test_squared(measure, data, name):
    def ours(X, y):
        return plane(xpreg.fit(X, y, solver=xpreg.GradientDescent()))

    solve = ours if name == "xpreg" else scaled_sgd
    answer = measure(
        "descent",
        name,
        lambda: solve(data.X, data.y),
        lambda at: {"error": data.excess(*at)},
        once=name != "xpreg",
    )
    assert name != "xpreg" or data.excess(*answer) < 1e-8


def test_per_sample(race, shrink):
    """The same rule, rate and epochs. It needs columns of one size."""
    data, rate, epochs = problem(*shrink(200_000, 20), "standard"), 1e-3, 5
    ours = xpreg.PlainGradientDescent(rate, epochs)
    theirs = need("sklearn.linear_model").SGDRegressor(
        penalty=None, learning_rate="constant", eta0=rate, max_iter=epochs, tol=None
    )
    contenders = {
        "xpreg": lambda: xpreg.fit(data.X, data.y, solver=ours),
        "scikit-learn SGDRegressor": lambda: theirs.fit(data.X, data.y),
    }
    race("per-sample descent", contenders)
    assert data.excess(*plane(contenders["xpreg"]())) < 0.05


def huber_regressor(X, y):
    model = need("sklearn.linear_model").HuberRegressor(alpha=0).fit(X, y)
    return model.coef_, model.intercept_


def quant_reg(X, y):
    model = need("statsmodels.api").QuantReg(y, np.c_[np.ones(len(y)), X])
    parameters = model.fit(0.5).params
    return parameters[1:], parameters[0]


ROBUST = {
    "Huber": (xpreg.losses.Huber(), "scikit-learn HuberRegressor", huber_regressor),
    "quantile": (xpreg.losses.Quantile(), "statsmodels QuantReg", quant_reg),
}


@pytest.mark.parametrize("ours", [True, False])
@pytest.mark.parametrize("kind", ROBUST)
def test_robust(measure, data, kind, ours):
    """The error is the cost over that of descent at a tighter tolerance, less 1."""
    rows = 50_000 if kind == "quantile" else None  # QuantReg takes ten minutes on them all.
    (loss, peer, solve), X, y = ROBUST[kind], data.X[:rows], data.y[:rows]
    best = xpreg.fit(X, y, loss=loss, solver=xpreg.GradientDescent(tol=1e-12))
    measure(
        kind,
        "xpreg" if ours else peer,
        lambda: plane(xpreg.fit(X, y, loss=loss)) if ours else solve(X, y),
        lambda at: {"error": abs(xpreg.cost(*at, X, y, loss=best.loss) / best.history[-1] - 1)},
        once=not ours,
    )
