"""A penalty of 1 beside sums of money fits as least squares does, and still decides among ties."""

import numpy as np
import pytest
from scipy import linalg, optimize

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
    assert_close(xpreg.fit(np.c_[X, X.sum(axis=1)], y, **options).coef, [p - t, q - t, t], 1e-10)


@UNITS
@pytest.mark.parametrize("d", [20, 400])
def test_a_wide_lasso_is_the_exact_fit_of_least_l1(rng, unit, d):
    X, y = money(rng, unit, 10, d)
    A = (X - X.mean(axis=0)) / unit
    peer = optimize.linprog(np.ones(2 * d), A_eq=np.c_[A, -A], b_eq=(y - y.mean()) / unit).x
    assert_close(xpreg.fit(X, y, l1=10.0).coef, peer[:d] - peer[d:], 1e-7)


@pytest.mark.parametrize("unit", [1e5, 1e7, 1e9])
@pytest.mark.parametrize("seed", range(3))
def test_large_slopes_of_dummies_hide_no_small_loss(unit, seed):
    """For p > 0 > q, the parts cost 1% less than the total and a larger slope on cents."""
    rng = np.random.default_rng(seed)
    (X, y), dummies = money(rng, unit), np.eye(3)[np.arange(60) % 3]
    y += dummies @ [-9 * unit, 0, 9 * unit] - 5 * X[:, 1]
    p, q, low, high = exact(np.c_[X, dummies[:, ::2]], y).coef
    fit = xpreg.fit(np.c_[X, X.sum(axis=1), 100 * X[:, 1], dummies], y, l1=1e-3)
    assert_close(fit.coef, [p, 0, 0, q / 100, low, 0, high], 1e-8)


@pytest.mark.parametrize("seed", range(4))
def test_a_duration_beside_its_timestamps_and_dummies(seed):
    rng = np.random.default_rng(seed)
    start, duration = 1.7e9 + rng.integers(3e7, size=200), rng.integers(5000, size=200)
    X = np.c_[start, start + duration, duration, np.eye(4)[np.arange(200) % 4]]
    y = np.round(duration / 2 + 1000 * (X[:, 3:] @ rng.normal(size=4) + rng.normal(size=200)))
    fit = xpreg.fit(X, y, alpha=1.0, bounds=(-1e9, 1e9))
    assert_close(fit.coef, exact(X, y, alpha=1).coef, 1e-8)


@pytest.mark.parametrize("seed", [9, 14, 16, 29])
def test_a_wide_lasso_on_dummies_and_money(seed):
    """Money's slopes cost next to nothing, so the dummies fit the rest with the least L1."""
    rng = np.random.default_rng(seed)
    M, dummies = np.round(1e9 * rng.lognormal(size=(10, 3))), rng.integers(2, size=(10, 12))
    y = np.round(M @ rng.normal(size=3) + 1e9 * rng.normal(size=10))
    rest = linalg.null_space(np.c_[np.ones(10), M / 1e9].T).T
    A = rest @ dummies
    peer = optimize.linprog(np.ones(24), A_eq=np.c_[A, -A], b_eq=rest @ y / 1e9)
    fit = xpreg.fit(np.c_[M, M[:, 0] + M[:, 1], dummies], y, l1=10.0)
    assert_close(abs(fit.coef).sum(), 1e9 * peer.fun, 1e-7)


def test_copies_share_where_light_columns_could_fit_in_their_place():
    for rng in map(np.random.default_rng, range(30)):
        X, y = money(rng, 1e10, 6, 6)
        fit = xpreg.fit(np.c_[X, X[:, 0], rng.integers(30, size=(6, 6))], y, l1=6.0)
        assert_close(fit.coef[6], fit.coef[0], 1e-7)
        assert not fit.coef[7:].any()


@pytest.mark.parametrize("unit", [1e6, 1e7])
def test_a_faint_ridge_term_shares_out_copies_beside_a_plain_l1(unit):
    for rng in map(np.random.default_rng, range(20)):
        X, y = money(rng, unit)
        batches = [(X[:, [0, 0, 1]], y / unit)]
        coef = xpreg.fit_batches(iter(batches), alpha=30.0, l1=30.0).coef
        assert_close(coef[1], coef[0], 1e-7)


@pytest.mark.parametrize("alpha", [1e-6, 1e-12, 1e-15, 1e-30])
def test_copies_share_under_next_to_no_ridge(alpha):
    for rng in map(np.random.default_rng, range(10)):
        X = rng.normal(size=(50, 3))
        y = X @ [2, 3, 1] + rng.normal(size=50)
        coef = xpreg.fit(X[:, [0, 0, 1, 2]], y, alpha=alpha, l1=5.0).coef
        assert_close(coef[1], coef[0], 1e-7)


def test_with_no_factor_it_is_refused(rng, monkeypatch):
    monkeypatch.setattr(unfactored, "has_room", lambda *_: False)
    X, y = money(rng, 1e8)
    with pytest.raises(ConvergenceError, match="penalty is so small"):
        xpreg.fit(np.c_[X, X.sum(axis=1)], y, l1=60.0, solver=xpreg.Iterative())
