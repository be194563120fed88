"""Values at the ends of a dtype's range give the right answer, or a refusal."""

import warnings

import numpy as np
import pytest

import xpreg
from tests.support import assert_close, exact, host, in_batches, noisy_plane
from xpreg.errors import InputError, RankWarning

OPTIONS = {
    "least squares": {},
    "no intercept": {"fit_intercept": False},
    "ridge": {"alpha": 1.0},
    "HC3": {"cov_type": "HC3"},
    "descent": {"solver": xpreg.GradientDescent()},
    "Huber": {"loss": xpreg.losses.Huber()},
    "quantile": {"loss": xpreg.losses.Quantile(0.31)},
}


def with_filler(rng, n, column):
    """Most rows have no weight, and there one column holds the most negative float."""
    X, y = noisy_plane(rng, n)
    filled, weights = np.c_[X, y], np.ones(n)
    weights[: 3 * n // 5] = 0
    filled[weights == 0, column] = -np.finfo(float).max
    return (filled[:, :-1], filled[:, -1], weights), (X[weights > 0], y[weights > 0])


@pytest.mark.parametrize("options", OPTIONS.values(), ids=OPTIONS)
@pytest.mark.parametrize("column", [slice(0, -1), -1], ids=["X", "y"])
@pytest.mark.parametrize("n", [303, 30_003])
def test_filler_in_rows_without_weight_changes_nothing(rng, n, column, options):
    (X, y, weights), kept = with_filler(rng, n, column)
    expected = xpreg.fit(*kept, **options)
    for fit in (
        xpreg.fit(X, y, sample_weight=weights, **options),
        xpreg.fit_batches(in_batches(n // 30, X, y, weights), **options),
    ):
        assert_close(fit.coef, expected.coef, 1e-5)
        assert_close(fit.rss, expected.rss, 1e-5)
        assert_close(fit.score(X, y, sample_weight=weights), expected.score(*kept), 1e-5)


def test_lstsq_takes_filler_too(xp, rng):
    xp.need_float64()
    (X, y, weights), kept = with_filler(rng, 100, slice(None))
    coef, _ = xpreg.lstsq(xp(X), xp(y), sample_weight=xp(weights))
    assert_close(host(coef), exact(*kept).coef)


def test_a_row_of_filler_has_no_leverage(rng):
    (X, y, weights), kept = with_filler(rng, 100, slice(None))
    fit = xpreg.fit(X, y, sample_weight=weights)
    assert not fit.studentized_residuals(X, y, sample_weight=weights)[:60].any()
    leverage = fit.leverage(X, sample_weight=weights)
    Q = np.linalg.qr(np.c_[np.ones(40), kept[0]]).Q
    assert_close(leverage, np.r_[np.zeros(60), (Q**2).sum(axis=1)])


def test_filler_does_not_reach_an_automatic_derivative():
    jax = pytest.importorskip("jax")
    X, y, weights = np.float32([[1, 2, 3, -3.4e38], [2, 4, 7, 3.4e38], [1, 1, 1, 0]])
    derivative = jax.grad(lambda coef: xpreg.cost(coef, 0.0, X, y, sample_weight=weights))
    assert_close(derivative(np.float32([2])), [-3], 1e-6)


def test_a_negligible_batch_may_underflow():
    t = np.linspace(0, 100, 2000)
    X, weights = np.exp(-((t[:, None] - [2, 4, 6]) ** 2) / 8), np.exp(-((t - 4) ** 2) / 18)
    fit = xpreg.fit_batches(in_batches(100, X, np.sin(t), weights))
    assert_close(fit.coef, exact(X[:800], np.sin(t[:800]), weights[:800]).coef, 1e-10)


def test_filler_in_every_row_that_a_sample_would_take(xp, rng):
    xp.need_float64()
    X, y = noisy_plane(rng, 1200)
    weights = np.arange(1200) % 2.0
    filled = np.where(weights > 0, y, np.finfo(float).max)
    fit = xpreg.fit(xp(X), xp(filled), sample_weight=xp(weights))
    assert_close(host(fit.coef), exact(X, y, weights).coef)


def test_score_still_refuses_nan_in_a_row_without_weight(rng):
    X, y = noisy_plane(rng, 10)
    fit, weights = xpreg.fit(X, y), np.arange(10.0)
    X[0, 1] = np.nan
    with pytest.raises(InputError, match="row 0"):
        fit.score(X, y, sample_weight=weights)


@pytest.mark.parametrize(("of_X", "of_y"), [(0, -560), (-560, 0), (-560, -560)])
@pytest.mark.parametrize("weight", [None, 1e-170])
def test_tiny_values_are_not_taken_for_zeros(rng, of_X, of_y, weight):
    # In a balanced design, the columns' sums are exactly zero too.
    X = np.tile(np.mgrid[-1:2, -1:2].reshape(2, -1).T, (4000, 1)).astype(float)
    weights = weight and np.full(len(X), weight)
    fit = xpreg.fit(X * 2.0**of_X, X @ [2, 3] * 2.0**of_y, sample_weight=weights)
    assert_close(fit.coef / 2.0 ** (of_y - of_X), [2, 3])


@pytest.mark.parametrize("n", [50, 30_000])
@pytest.mark.parametrize(
    ("of_X", "of_y", "weight"),
    [(1, 1e306, 9), (1e306, 1, 9), (1e-170, 1e170, 1), (1e170, 1e-170, 1), (1, 1e-200, 1e-300)],
)
def test_what_float64_cannot_hold_is_refused(rng, n, of_X, of_y, weight):
    X, y = rng.normal(size=(n, 3)) * of_X, rng.normal(size=n) * of_y
    weights = np.full(n, weight)
    with pytest.raises(InputError, match="Rescale"):
        xpreg.fit(X, y, sample_weight=weights)
    with pytest.raises(InputError, match="Rescale"):
        xpreg.fit_batches(in_batches(n // 2, X, y, weights))


def test_float32_squares_do_not_underflow(rng):
    X, y = (values.astype("f4") for values in noisy_plane(rng, 100))
    usual, tiny = (xpreg.fit(X, np.c_[y, -y] * np.float32(unit)) for unit in (1, 2.0**-90))
    for name in ("rss", "noise_variance", "covariance"):
        assert getattr(usual, name).dtype == np.float32
        assert_close(getattr(tiny, name) * 4.0**90, getattr(usual, name), 1e-5)


def forgetting(rng, decay):
    """A feature and the dummies of three eras, with weights that fade into the past."""
    X = np.c_[rng.normal(size=600), np.eye(3)[np.arange(600) // 200]]
    return X, X @ [1, 2, 3, 0] + rng.normal(size=600), decay ** np.arange(600)[::-1]


@pytest.mark.parametrize("options", [{}, {"alpha": 1e-200}, {"fit_intercept": False}], ids=str)
@pytest.mark.parametrize("decay", [0.8, 0.5])
def test_a_group_that_only_light_rows_hold_keeps_its_slope(each_kernel_set, rng, decay, options):
    X, y, weights = forgetting(rng, decay)
    X = X if "fit_intercept" in options else X[:, :3]
    expected = exact(X, y, weights, "fit_intercept" not in options)
    assert_close(xpreg.fit(X, y, sample_weight=weights, **options).coef, expected.coef)
    assert_close(xpreg.fit_batches(in_batches(50, X, y, weights), **options).coef, expected.coef)
    X, y, weights = (np.repeat(values, 100, axis=0) for values in (X, y, weights))
    assert_close(xpreg.fit(X, y, sample_weight=weights, **options).coef, expected.coef)


@pytest.mark.parametrize("decay", [0.8, 0.5])
def test_light_rows_keep_their_slope_on_every_backend(xp, rng, decay):
    xp.need_float64()
    X, y, weights = forgetting(rng, decay)
    expected = exact(X, y, weights, False).coef
    X, y, weights = (xp(np.repeat(values, 100, axis=0)) for values in (X, y, weights))
    assert_close(host(xpreg.fit(X, y, sample_weight=weights, fit_intercept=False).coef), expected)


def test_lstsq_gives_light_rows_their_slope_or_nan(rng):
    answered = 0
    for decay in np.linspace(0.3, 0.9, 20):
        X, y, weights = forgetting(rng, decay)
        coef, _ = xpreg.lstsq(X[:, :3], y, sample_weight=weights)
        if not np.isnan(coef).all():
            answered += 1
            assert_close(coef, exact(X[:, :3], y, weights).coef, 1e-3)
    assert answered >= 15


def test_a_dummy_trap_among_light_rows_is_right_or_refused(each_kernel_set, rng):
    refusals = []
    for decay in [*np.linspace(0.5, 0.9, 20), *np.linspace(0.825, 0.845, 10)]:
        X, y, weights = forgetting(rng, decay)
        try:
            with warnings.catch_warnings(action="ignore", category=RankWarning):
                coef = xpreg.fit(X, y, sample_weight=weights).coef
        except InputError as error:
            refusals.append(str(error))
        else:
            assert_close(coef[1:3] - coef[3], exact(X[:, :3], y, weights).coef[1:], 1e-3)
    assert 0 < len(refusals) < 25
    assert all("rounding would decide" in refusal for refusal in refusals)


@pytest.mark.parametrize("degree", [12, 14, 19, 20, 24])
def test_ridge_on_raw_powers_is_right_or_refused(rng, degree):
    X, y = np.linspace(1, 9, 8)[:, None] ** np.arange(1, degree + 1), rng.normal(size=8)
    options = {"alpha": 1.0, "fit_intercept": False}
    coef, _ = xpreg.lstsq(X, y, **options)
    if degree > 14:
        assert np.isnan(coef).all()
        with pytest.raises(InputError, match="rounding would decide"):
            xpreg.fit(X, y, **options)
        return
    expected = exact(X, y, None, False, alpha=1.0).coef
    for slopes in (coef, xpreg.fit(X, y, **options).coef):
        assert_close(slopes, expected, 0, 1e-5 * abs(expected).max())


@pytest.mark.parametrize("n", [50, 30_000])
def test_a_sparse_column_that_underflows_is_refused_and_one_of_zeros_is_not(rng, n):
    X, weights = np.c_[rng.normal(size=n), (np.arange(n) == 1) * 1e-200], np.full(n, 1e-300)
    y = X @ [2, 1e200]
    with pytest.raises(InputError, match="Rescale"):
        xpreg.fit(X, y, sample_weight=weights)
    with pytest.raises(InputError, match="Rescale"):
        xpreg.fit_batches(in_batches(n // 2, X, y, weights))
    with pytest.warns(RankWarning):
        assert_close(xpreg.fit(X * [1, 0], 2 * X[:, 0], sample_weight=weights).coef, [2, 0])


def test_lstsq_takes_a_constant_column_in_a_wide_design_of_mixed_units(rng):
    for _ in range(20):
        X = np.c_[rng.normal(size=(7, 11)) * np.geomspace(1e-5, 1e5, 11), np.full(7, 0.3)]
        y, weights = rng.normal(size=7), rng.uniform(0.1, 3, 7)
        expected = exact(X, y, weights, alpha=1e-3).coef
        coef, _ = xpreg.lstsq(X, y, sample_weight=weights, alpha=1e-3)
        assert_close(coef, expected, 0, 1e-6 * abs(expected).max())
