"""A penalty of 1 beside sums of money fits as least squares does, and still decides among ties."""

import numpy as np
import pytest
from scipy import optimize

import xpreg
from tests.support import assert_close, exact
from xpreg.errors import ConvergenceError
from xpreg.solve.iterative import unfactored

UNITS = pytest.mark.parametrize("unit", [1e6, 1e8, 1e10])
SOLVERS = pytest.mark.parametrize("solver", [None, xpreg.Iterative()])


def money(rng, unit, n=60, d=2):
    X = np.round(unit * rng.lognormal(size=(n, d)))
    return X, np.round(X[:, :2] @ [2, 3] + 0.1 * unit * rng.normal(size=n))


@UNITS
@SOLVERS
@pytest.mark.parametrize("bounds", [None, (0, None)])
def test_the_larger_of_two_multiples_takes_it_all(rng, unit, solver, bounds):
    X, y = money(rng, unit)
    p, q = exact(X, y).coef
    fit = xpreg.fit(X[:, [0, 0, 0, 1]] * [1, 2, 2, 1], y, l1=60.0, bounds=bounds, solver=solver)
    assert_close(fit.coef, [0, p / 4, p / 4, q], 1e-9)


@UNITS
@SOLVERS
@pytest.mark.parametrize(("alpha", "l1"), [(1, 0), (30, 3), (30, 90), (0, 60)])
@pytest.mark.parametrize("seed", range(3))
def test_a_total_beside_its_parts(unit, solver, alpha, l1, seed):
    """Slopes p − t, q − t and t fit alike. The penalty rises at alpha (3t − p − q) − l1."""
    X, y = money(np.random.default_rng(seed), unit)
    p, q = exact(X, y).coef
    t = min(p, q, (p + q + l1 / alpha) / 3 if alpha else np.inf)
    options = {"alpha": alpha, "l1": l1, "bounds": None if l1 else (0, None), "solver": solver}
    assert_close(xpreg.fit(np.c_[X, X.sum(axis=1)], y, **options).coef, [p - t, q - t, t], 1e-9)


@UNITS
@pytest.mark.parametrize("d", [20, 400])
def test_a_wide_lasso_is_the_exact_fit_of_least_l1(rng, unit, d):
    X, y = money(rng, unit, 10, d)
    A = (X - X.mean(axis=0)) / unit
    peer = optimize.linprog(np.ones(2 * d), A_eq=np.c_[A, -A], b_eq=(y - y.mean()) / unit).x
    assert_close(xpreg.fit(X, y, l1=10.0).coef, peer[:d] - peer[d:], 1e-7)


def test_with_no_factor_it_is_refused(rng, monkeypatch):
    monkeypatch.setattr(unfactored, "has_room", lambda *_: False)
    X, y = money(rng, 1e8)
    with pytest.raises(ConvergenceError, match="penalty is so small"):
        xpreg.fit(np.c_[X, X.sum(axis=1)], y, l1=60.0, solver=xpreg.Iterative())
