import numpy as np
import pytest

import xpreg
from tests.support import assert_close, exact, noisy_plane
from xpreg.errors import InputError


@pytest.mark.parametrize("alpha", [1e-300, 1e-3, 30.0, 1e9, 1e300])
def test_refined_ridge_keeps_the_digits_of_an_intercept_that_cancels(xp, rng, alpha):
    xp.need_float64()
    X, y = noisy_plane(rng, 100)
    X = X * [1, 1e-3, 1e3] + 1e8
    y += 1 - exact(X, y, alpha=alpha).intercept
    expected, fit = exact(X, y, alpha=alpha), xpreg.fit(xp(X), xp(y), alpha=alpha)
    assert_close(fit.intercept, expected.intercept, 1e-14)


@pytest.mark.parametrize("solver", [xpreg.GradientDescent(), xpreg.PlainGradientDescent(0.1, 1)])
def test_descent_refuses_a_penalty_without_a_gradient_before_reading(solver):
    with pytest.raises(InputError, match="needs ClosedForm"):
        xpreg.fit_batches(lambda: 1 / 0, alpha=xpreg.CrossValidation(), solver=solver)


def test_each_target_has_its_own_alpha(xp, rng):
    X, y = xp.stored(*noisy_plane(rng, 60))
    Y, alphas = np.c_[y, -y, y[::-1]], [7.0, 0.0, 7.0]
    fit = xpreg.fit(xp(X), xp(Y), alpha=alphas)
    best = [exact(X, target, alpha=alpha) for target, alpha in zip(Y.T, alphas, strict=True)]
    assert_close(fit.coef, [own.coef for own in best], xp.tolerance(1e-14))
    assert_close(fit.rss, [own.rss for own in best], xp.tolerance(1e-12))


@pytest.mark.parametrize("solver", [None, xpreg.Iterative(), xpreg.GradientDescent()])
@pytest.mark.parametrize(("n", "d"), [(60, 4), (6, 11)])
@pytest.mark.parametrize("intercept", [False, True])
def test_standardize_is_ridge_on_scaled_columns(rng, solver, n, d, intercept):
    (X, y), w = noisy_plane(rng, n, d), rng.random(n)
    X *= 10.0 ** rng.integers(-6, 6, d)
    std = np.sqrt(np.cov(X.T, aweights=w, ddof=0).diagonal())
    options = {"sample_weight": w, "fit_intercept": intercept, "solver": solver}
    fit = xpreg.fit(X, y, alpha=3.0, standardize=True, **options)
    assert_close(
        fit.coef * std, exact(X / std, y, w, intercept, 3).coef, 0, 1e-8 if solver else 1e-13
    )


def test_standardize_leaves_a_constant_without_a_slope(rng):
    X, y = noisy_plane(rng, 40)
    noise = np.where(rng.random(40) < 0.5, 0.1 + 0.2, 0.3)
    fit = xpreg.fit(np.c_[X, np.full(40, 7.0), noise], y, alpha=2.0, standardize=True)
    assert_close(fit.coef, [*xpreg.fit(X, y, alpha=2.0, standardize=True).coef, 0, 0], 1e-12, 1e-12)


def test_settings_with_labels_go_by_name(rng, pd):
    X, y = noisy_plane(rng)
    X, Y = pd.DataFrame(X, columns=list("abc")), pd.DataFrame({"u": y, "v": -y})
    named = xpreg.fit(
        X,
        Y,
        alpha={"v": 1.0, "u": 90.0},
        l1=pd.Series({"c": 300.0, "a": 0.0, "b": 1.0}),
        bounds=({"b": -1, "a": None}, pd.Series({"c": 9, "b": 0.5, "a": 9})),
    )
    plain = xpreg.fit(X, Y, alpha=[90, 1], l1=[0, 1, 300], bounds=([None, -1, None], [9, 0.5, 9]))
    assert_close(named.coef, plain.coef)
    assert (named.l1.tolist(), named.coef[:, 1].tolist()) == ([0, 1, 300], [0.5, -1])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"l1": -1}, "l1 must be finite"),
        ({"l1": [1, np.nan, 1]}, "Each value of l1 must be finite"),
        ({"l1": [1, 2]}, "l1 has 2 values"),
        ({"l1": {"a": 1, "b": 1, "c": 1}}, "goes by name"),
        ({"alpha": [1, 2, 3]}, "one for each target"),
        ({"bounds": 0}, "must be a pair"),
        ({"bounds": [(0, 1)] * 3}, "must be a pair"),
        ({"bounds": [(-1, 1), (-1, 1)]}, "not a list of pairs"),
        ({"bounds": ("0", None)}, "must be a number"),
        ({"bounds": (np.nan, 1)}, "has a NaN"),
        ({"bounds": (1, 0)}, "No slope lies within"),
        ({"bounds": (np.inf, None)}, "No slope lies within"),
        ({"bounds": ([0, 2, 0], 1)}, "for feature 1"),
        ({"bounds": ([0, 0], [1, 1, 1])}, "lower bound has 2 values"),
        ({"standardize": "yes"}, "must be a bool"),
    ],
)
def test_bad_settings_are_refused_by_name(rng, options, message):
    with pytest.raises(InputError, match=message):
        xpreg.fit(*noisy_plane(rng), **options)


def test_a_fit_keeps_its_own_copy_of_the_settings(rng):
    l1 = np.ones(3)
    fit = xpreg.fit(*noisy_plane(rng), l1=l1)
    l1[0] = fit.l1[1] = 5
    assert fit.l1.tolist() == [1, 1, 1]
