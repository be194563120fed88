"""With no factor: the right slopes, or an error."""

import numpy as np
import pytest
from scipy import sparse

import xpreg
from tests.support import (
    assert_close,
    assert_optimal,
    conditioned,
    exact,
    noisy_plane,
    sparse_plane,
)
from xpreg import CrossValidation, Iterative
from xpreg.errors import ConvergenceError, InferenceError, InputError
from xpreg.solve.iterative import projected, unfactored


def distance(coef, best):
    return np.linalg.norm(coef - best) / np.linalg.norm(best)


@pytest.mark.parametrize("alpha", [0.0, 1e-9, 3.0, 1e30])
def test_on_every_backend(xp, rng, alpha):
    X, y, w = xp.stored(*noisy_plane(rng, 200, 8), rng.random(200))
    fit = xpreg.fit(xp(X), xp(y), sample_weight=xp(w), alpha=alpha, solver=Iterative())
    best = exact(X, y, w, alpha=alpha)
    assert distance(fit.table()["coef"][1:], best.coef) < 1e-10
    assert_close(fit.rss, best.rss, 1e-9)
    assert xp.owns(fit.coef)


@pytest.mark.parametrize("condition", [1e2, 1e3, 1e4, 1e6, 1e8, 1e9])
@pytest.mark.parametrize("alpha", [0.0, 1e-18])
def test_a_weak_direction_is_solved_or_refused(rng, condition, alpha):
    X, y = conditioned(rng, 100, 12, condition, noise=0.1)
    try:
        fit = xpreg.fit(X, y, alpha=alpha, solver=Iterative())
    except ConvergenceError:
        assert condition > 1e3
    else:
        assert distance(fit.coef, exact(X, y, alpha=alpha).coef) < 1e-6


@pytest.mark.parametrize("kind", ["dummies", "copies", "wide", "wide with repeats"])
@pytest.mark.parametrize("intercept", [False, True])
def test_a_singular_design_gets_the_least_norm(rng, kind, intercept):
    X = np.c_[np.eye(9)[rng.zipf(1.5, 300) % 9], np.eye(3)[rng.integers(3, size=300)]]
    if kind == "copies":
        X = rng.normal(size=(300, 4))[:, [0, 1, 2, 3, 0, 1]] * [1, 1, 1e4, 1e-4, 8, -0.25]
    elif kind != "dummies":
        X = rng.normal(size=(8, 20))[np.arange(10 if "repeats" in kind else 8) % 8] * np.arange(20)
    y = rng.normal(size=len(X))
    fit = xpreg.fit(X, y, fit_intercept=intercept, solver=Iterative())
    assert_close(fit.coef, exact(X, y, None, intercept).coef, 1e-8, 1e-11)


@pytest.mark.parametrize("tol", [1e-3, 1e-7])
def test_the_tolerance_bounds_the_error(rng, tol):
    X, y = sparse_plane(rng, 300, 400)
    A = X.toarray() - X.mean(axis=0)
    best = np.linalg.solve(A.T @ A + 0.5 * np.eye(400), y @ A)
    assert 1e-14 < distance(xpreg.fit(X, y, alpha=0.5, solver=Iterative(tol)).coef, best) < tol


@pytest.mark.parametrize(
    "options",
    [
        {"l1": 2.0},
        {"l1": 0.2, "alpha": 0.5, "standardize": True},
        {"bounds": (0, None), "alpha": 0.1},
        {"bounds": (-0.3, 0.5), "l1": 0.1},
    ],
)
@pytest.mark.parametrize("projected", [False, True])
def test_selection_by_factors_and_by_projected_steps(rng, monkeypatch, options, projected):
    monkeypatch.setattr(unfactored, "has_room", lambda *_: not projected)
    X, y = sparse_plane(rng, 500, 400)
    X = sparse.hstack([X, X[:, :9]]).tocsr()
    fit = xpreg.fit(X, y, solver=Iterative(), **options)
    assert_optimal(fit, X.toarray(), y)
    assert_close(fit.coef, xpreg.fit(X, y, **options).coef, 0, 1e-8)


@pytest.mark.filterwarnings("ignore::xpreg.errors.GridEdgeWarning")
@pytest.mark.parametrize("name", ["alpha", "l1"])
def test_folds_without_a_factor_score_the_same(rng, name):
    (X, y), w = sparse_plane(rng, 200, 30), rng.integers(3, size=200)
    options = {name: CrossValidation(3, [0.01, 1, 3, 300]), "standardize": True}
    fits = [xpreg.fit(X, y, sample_weight=w, solver=s, **options) for s in (Iterative(), None)]
    assert_close(fits[0].path.scores, fits[1].path.scores, 1e-8)


def test_what_needs_the_factor_says_how_to_get_it(rng):
    X, y = noisy_plane(rng)
    fit = xpreg.fit(X, y, solver=Iterative())
    assert (fit.solver, fit.rank, fit.condition_number) == ("Iterative", None, None)
    assert "ClosedForm()" in fit.why_no_inference
    for name in ("stderr", "vif"):
        with pytest.raises(InferenceError, match=r"makes no factor. solver=xpreg.ClosedForm\(\)"):
            getattr(fit, name)
    for options in ({"cov_type": "HC1"}, {"alpha": CrossValidation()}):
        with pytest.raises(InputError, match="the factor"):
            xpreg.fit_batches(lambda: 1 / 0, solver=Iterative(), **options)
    with pytest.raises(InputError, match="only once"):
        xpreg.fit_batches(iter([(X, y)]), solver=Iterative())


@pytest.mark.parametrize("unit", [1e-200, 1e200])
def test_extreme_columns_are_refused(rng, unit):
    X, y = noisy_plane(rng)
    with pytest.raises(InputError, match="Rescale"):
        xpreg.fit(X * [1, unit, 1], y, solver=Iterative())


@pytest.mark.parametrize("options", [{}, {"bounds": (-1e30, 1e30)}])
def test_a_column_that_is_constant_but_for_its_last_bit(rng, options):
    X, y = noisy_plane(rng, 12)
    noise = np.where(np.arange(12) % 2, 0.1 + 0.2, 0.3)
    fit = xpreg.fit(np.c_[X, noise], y, solver=Iterative(), **options)
    assert_close(fit.coef, [*exact(X, y).coef, 0], 1e-9)


def test_a_rounded_copy_is_refused(rng):
    X, y = noisy_plane(rng)
    with pytest.raises(ConvergenceError, match="nearly dependent"):
        xpreg.fit(np.c_[X, 1.8 * X[:, 0] + 9].astype("f2"), y, solver=Iterative())


@pytest.mark.parametrize("alpha", [0.0, 1e-12, 1e-7, 1e-3, 1.0])
@pytest.mark.parametrize("unit", [1, 1e5, 1e12])
def test_a_wide_design_at_any_penalty(rng, alpha, unit):
    X, y = sparse_plane(rng, 40, 900, 12)
    X = sparse.hstack([X, unit * rng.lognormal(size=(40, 1))])
    try:
        fit = xpreg.fit(X, y, alpha=alpha, solver=Iterative())
    except ConvergenceError:
        assert unit > 1
        assert alpha < 1e-3
    else:
        best = xpreg.fit(X, y, alpha=alpha, solver=xpreg.ClosedForm(refine=True))
        assert distance(fit.coef, best.coef) < 1e-7


@pytest.mark.parametrize("options", [{"l1": 0.05}, {"bounds": (0, None)}])
def test_ties_go_to_the_least_norm_with_no_factor(rng, monkeypatch, options):
    X, y = sparse_plane(rng, 100, 500, 4)
    X = (X != 0).astype(float)
    expected = xpreg.fit(X.toarray(), y, **options).coef
    monkeypatch.setattr(unfactored, "has_room", lambda *_: False)
    for order in (np.arange(500), rng.permutation(500)):
        coef = xpreg.fit(X[:, order], y, solver=Iterative(), **options).coef
        assert_close(coef, expected[order], 0, 1e-7)
        assert (coef == 0).tolist() == (expected[order] == 0).tolist()


def test_a_least_norm_that_is_not_found_is_left_to_the_factor_or_refused(rng, monkeypatch):
    X, y = sparse_plane(rng, 100, 500, 4)
    X, options = (X != 0).astype(float), {"bounds": (0, None), "solver": Iterative()}
    expected = xpreg.fit(X.toarray(), y, bounds=(0, None)).coef
    monkeypatch.setattr(projected, "_TIE_PASSES", 3)
    monkeypatch.setattr(unfactored, "_PROJECTED_PASSES", 0)
    monkeypatch.setattr(unfactored, "_FACTORS_IN_A_SOLVE", 1e9)
    assert_close(xpreg.fit(X, y, **options).coef, expected, 0, 1e-7)
    monkeypatch.setattr(unfactored, "has_room", lambda *_: False)
    with pytest.raises(ConvergenceError):
        xpreg.fit(X, y, **options)


@pytest.mark.parametrize("unit", [1e3, 1e6, 1e9, 1e12])
def test_a_column_that_explains_nearly_all_hides_no_error_in_the_others(rng, unit):
    X, y = noisy_plane(rng, 200, 30)
    X = np.c_[X, np.round(unit * rng.lognormal(size=200))]
    y = y + X[:, -1]
    try:
        coef = xpreg.fit(X, y, alpha=1.0, solver=Iterative()).coef
    except ConvergenceError:
        if unit <= 1e6:
            raise
        coef = xpreg.fit(X, y, alpha=1.0).coef
    assert_close(coef, exact(X, y, alpha=1).coef, 1e-6)
