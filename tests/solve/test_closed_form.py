from contextlib import nullcontext

import numpy as np
import pytest

import xpreg
from tests.support import (
    assert_close,
    assert_same_plane,
    conditioned,
    exact,
    host,
    householder_error,
    noisy_plane,
)
from xpreg.errors import InputError, RankWarning, TooLargeError

UNREFINED = xpreg.ClosedForm(refine=False)


@pytest.mark.parametrize("alpha", [0, 2.5])
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize(("n", "weighted"), [(50, False), (50, True), (9000, True)])
def test_equals_exact_arithmetic(xp, rng, n, weighted, intercept, alpha):
    X, y, w = xp.stored(*noisy_plane(rng, n, 6), rng.uniform(0, 3, n) if weighted else None)
    fit = xpreg.fit(xp(X), xp(y), sample_weight=xp(w), fit_intercept=intercept, alpha=alpha)
    expected = exact(X, y, w, intercept, alpha)
    assert_same_plane(fit, expected, xp.tolerance(1e-12, 2e-7))
    assert_close(fit.rss, expected.rss, 1e-11)
    assert (fit.rank, fit.n_obs) == (6, n)
    assert xp.owns(fit.coef)
    assert xp.owns(fit.intercept)


@pytest.mark.parametrize("k", [1, 2, 40])
@pytest.mark.parametrize("n", [30, 4000])
def test_many_targets(xp, rng, n, k):
    X, Y = xp.stored(rng.normal(size=(n, 12)) + 2, rng.normal(size=(n, k)))
    fit = xpreg.fit(xp(X), xp(Y))
    solution, rss, *_ = np.linalg.lstsq(np.c_[np.ones(n), X], Y.astype(float))
    assert_close(fit.coef, solution[1:].T, 0, xp.tolerance(1e-13))
    assert_close(fit.intercept, solution[0], 0, xp.tolerance(1e-12))
    assert_close(fit.rss, rss, xp.tolerance(1e-12))


@pytest.mark.parametrize("condition", [1e2, 1e5, 1e8, 1e10, 1e12])
@pytest.mark.parametrize("noise", [0, 1e-3])
def test_gram_route_is_within_a_digit_of_householder(xp, rng, condition, noise):
    xp.need_float64()
    X, y = conditioned(rng, 4000, 12, condition, noise)
    expected = exact(X, y)
    householder = householder_error(X, y, expected.coef)
    fit = xpreg.fit(xp(X), xp(y), solver=UNREFINED)
    assert fit.rank == 12
    assert np.linalg.norm(host(fit.coef) - expected.coef) <= 10 * householder + 1e-14
    assert_same_plane(xpreg.fit(xp(X), xp(y)), expected, 1e-13 if condition < 1e12 else 1e-9)


@pytest.mark.parametrize("noise", [1e-5, 1e-9, 1e-12])
def test_residual_sum_of_a_near_perfect_fit(rng, noise):
    X, y = noisy_plane(rng, 5000, 12, noise)
    assert_close(xpreg.fit(X, y, solver=UNREFINED).rss, exact(X, y).rss, 1e-15 / noise)


@pytest.mark.parametrize("condition", [1, 3, 100, 1e4])
@pytest.mark.parametrize("noise", [1e-3, 1, 30])
def test_float32_keeps_its_digits(xp, rng, condition, noise):
    X, y = conditioned(rng, 30_000, 40, condition, noise)
    X, y = (X + 3).astype(np.float32), y.astype(np.float32)
    expected, rss, *_ = np.linalg.lstsq(np.c_[np.ones(len(y)), X], y.astype(float))
    fit = xpreg.fit(xp(X), xp(y))
    assert host(fit.coef).dtype == np.float32
    assert np.linalg.norm(host(fit.coef) - expected[1:]) < 1e-6 * np.linalg.norm(expected[1:])
    assert_close(fit.rss, rss[0], 1e-5)


def test_float32_trend_over_many_rows(xp, rng):
    step = np.arange(300_000, dtype=np.float32)
    y = (40 + 0.125 * step + rng.normal(size=len(step))).astype(np.float32)
    assert_same_plane(xpreg.fit(xp(step), xp(y)), exact(step, y), 2e-7)


@pytest.mark.parametrize("n", [100, 60_000])
def test_timestamps_beside_small_units(rng, n):
    X = np.c_[1.8e12 + 250 * np.arange(n), 1e-9 * rng.normal(size=n), 1e7 * rng.normal(size=n)]
    y = (X - X[0]) @ [1e-5, 3e9, 2e-7] + rng.normal(size=n)
    assert_same_plane(xpreg.fit(X, y), exact(X, y), 1e-12)


@pytest.mark.parametrize("scale", [1e-250, 1e-160, 1e160, 1e250])
@pytest.mark.parametrize("n", [50, 30_000])
def test_squares_may_leave_the_range_of_float64(rng, n, scale):
    X, y = noisy_plane(rng, n)
    plain, scaled = xpreg.fit(X, y), xpreg.fit(X * [scale, 1, 1], y)
    assert_close(scaled.coef * [scale, 1, 1], plain.coef, 1e-11)
    assert_close(scaled.stderr * [scale, 1, 1], plain.stderr, 1e-11)
    assert_close(xpreg.fit(X, y * scale).r2, plain.r2)


@pytest.mark.parametrize("n", [40, 30_000])
def test_rows_without_weight_count_for_nothing(rng, n):
    X, y = noisy_plane(rng, n)
    w = (np.arange(n) % 4 == 1) * rng.uniform(1, 2, n)
    X[w == 0], y[w == 0] = 1e15, -1e12
    fit = xpreg.fit(X, y, sample_weight=w)
    assert_same_plane(fit, exact(X[w > 0], y[w > 0], w[w > 0]))
    assert fit.n_obs == n // 4


def test_one_row_may_outweigh_all_others(rng):
    X, y = noisy_plane(rng, 30_000)
    w = np.ones(len(y))
    w[[7, 12_345]] = 1e14
    assert_same_plane(xpreg.fit(X, y, sample_weight=w), exact(X, y, w), 1e-9)


@pytest.mark.parametrize("n", [20, 30_000])
def test_constant_target(xp, rng, n):
    fit = xpreg.fit(xp(rng.normal(size=(n, 3))), xp(np.full(n, 0.1)))
    assert not host(fit.coef).any()
    assert host(fit.intercept) == host(xp([0.1]))[0]
    assert (fit.rss, fit.r2) == (0, 1)


def test_r2_is_uncentred_without_an_intercept_and_score_never_is(rng):
    X, y = noisy_plane(rng)
    fit, rss = xpreg.fit(X, y, fit_intercept=False), exact(X, y, fit_intercept=False).rss
    assert_close(fit.r2, 1 - rss / (y @ y))
    assert_close(fit.score(X, y), 1 - rss / (len(y) * y.var()))


def test_condition_number(rng):
    X, y = conditioned(rng, 3000, 15, 1e6)
    centred = X - X.mean(0)
    expected = np.linalg.cond(centred / np.linalg.norm(centred, axis=0))
    assert_close(xpreg.fit(X, y).condition_number, expected, 1e-8)


def test_more_than_two_to_the_31_elements():
    n, row = 2**31 // 64 + 3, np.arange(1, 65, dtype=np.float32)
    X, y = np.broadcast_to(row, (n, 64)), np.broadcast_to(np.float32(5), n)
    with pytest.warns(xpreg.errors.RankWarning):
        fit = xpreg.fit(X, y, fit_intercept=False)
    assert fit.n_obs == n
    assert_close(fit.coef, 5 * row / (row @ row), 1e-6)


def test_a_factor_too_large_for_memory_is_refused_at_once():
    with pytest.raises(TooLargeError, match="GB of memory"):
        xpreg.fit(np.broadcast_to(1.0, (10**6, 10**6)), np.zeros(10**6), solver=xpreg.ClosedForm())


def test_other_losses_have_no_closed_form(rng):
    with pytest.raises(InputError, match="only for squared loss"):
        xpreg.fit(*noisy_plane(rng), loss=xpreg.losses.Huber(), solver=xpreg.ClosedForm())


@pytest.mark.parametrize("n", [4000, 300_000])
def test_float32_with_a_residual_near_its_rounding(rng, n):
    d = 1_200_000 // n
    X = (rng.normal(size=(n, d)) * np.r_[1e-6, 1e6, np.ones(d - 2)]).astype("f4")
    y = (5 + X.astype(float).sum(1) + rng.normal(size=n)).astype("f4")
    A = np.c_[np.ones(n), X] / np.r_[1, X[:100].std(0)]
    expected = np.linalg.lstsq(A, y.astype(float))[0] / np.r_[1, X[:100].std(0)]
    fit = xpreg.fit(X, y)
    assert_close(np.r_[fit.intercept, fit.coef], expected, 1e-5)


def test_refinement_goes_on_where_its_second_step_undoes_the_first(each_kernel_set, rng):
    for _ in range(20):
        X = 1.8e9 + 0.01 * rng.normal(size=(30, 3))
        y = X @ [1, 2, 3] + 0.01 * rng.normal(size=30)
        assert_close(
            xpreg.fit(X, y, fit_intercept=False).coef, exact(X, y, None, False).coef, 1e-15
        )


def test_refined_ridge_has_the_rss_of_its_last_step(each_kernel_set, rng):
    X, weights = np.round(1000 * rng.normal(size=(10, 9))), np.r_[np.ones(9), 1e14]
    y = X @ rng.normal(size=9) + 1e4 * rng.normal(size=10)
    fit = xpreg.fit(X, y, sample_weight=weights, alpha=1e-6)
    assert_close(fit.rss, exact(X, y, weights, alpha=1e-6).rss, 1e-13)


@pytest.mark.parametrize("alpha", [0, 1e-12, 1e-6])
@pytest.mark.parametrize("copies", [0, 1])
@pytest.mark.parametrize(("noise", "tolerance"), [(1e-4, 1e-9), (1e-6, 1e-7)])
def test_an_unrefined_rss_is_not_swamped_by_the_rounding_of_large_fitted_values(
    rng, copies, alpha, noise, tolerance
):
    for _ in range(10):
        X = 1e9 * rng.normal(size=3) + rng.normal(size=(33, 3))
        y = X @ [1, 2, 3] + noise * rng.normal(size=33)
        given = np.hstack([X, X[:, :copies]])
        with pytest.warns(RankWarning) if copies and not alpha else nullcontext():
            fit = xpreg.fit_batches([(given, y)], fit_intercept=False, alpha=alpha)
        expected = exact(given if alpha else X, y, None, False, alpha=alpha)
        assert_close(fit.rss, expected.rss, tolerance)


@pytest.mark.parametrize(("of_X", "of_y"), [(500, 0), (500, 500), (-500, -500), (-500, 500)])
def test_an_unrefined_ridge_rss_follows_the_units(rng, of_X, of_y):
    X, y = rng.normal(size=(20, 3)), rng.normal(size=20)
    fit = xpreg.fit_batches([(X * 2.0**of_X, y * 2.0**of_y)], alpha=4.0**of_X)
    assert_close(fit.rss / 4.0**of_y, exact(X, y, alpha=1).rss, 1e-13)
