import numpy as np
import pytest
from scipy import optimize, special

import xpreg
from tests.support import (
    assert_close,
    assert_same_plane,
    conditioned,
    exact,
    fit_and_passes,
    host,
    noisy_plane,
    real_data,
)
from xpreg import GradientDescent
from xpreg.descent import preconditioning
from xpreg.errors import ConvergenceError, TooLargeError
from xpreg.losses import Custom, Huber, LogCosh, Quantile, Squared

pytestmark = pytest.mark.filterwarnings("ignore::xpreg.errors.RankWarning")

REAL = [
    "diabetes", "linnerud", "longley", "stackloss", "randhie", "fair", "statecrime", "ccard",
    "committee", "copper", "cpunish", "engel", "grunfeld", "scotland", "spector", "anes96",
    "strikes", "cancer",
]  # fmt: skip


def distance(fitted, expected, y, weights=None):
    """What `tol` bounds: the root mean square difference, over each target's spread."""
    spread = np.average((y - np.average(y, 0, weights)) ** 2, 0, weights)
    return np.sqrt(np.average((fitted - expected) ** 2, 0, weights) / spread).max()


def assert_same_fitted_values(fit, X, y, tol=1e-10, sample_weight=None):
    expected = xpreg.fit(X, y, sample_weight=sample_weight, solver=xpreg.ClosedForm(refine=True))
    assert fit.converged
    assert distance(host(fit.predict(X)), expected.predict(X), y, sample_weight) <= tol


@pytest.mark.parametrize("name", REAL)
def test_real_data_without_scaling(name):
    X, y = real_data(name)
    assert_same_fitted_values(xpreg.fit(X, y, solver=GradientDescent()), X, y)


def awkward(kind, rng, n, d):
    X, y = noisy_plane(rng, n, d)
    w = None
    if kind == "sorted":
        X, y = X[np.argsort(y)], np.sort(y)
    elif kind == "rare dummy":
        X[:, 0] = np.arange(n) == n // 3
    elif kind == "outlying row":
        X[n // 2] *= 1e5
    elif kind == "huge weights":
        w = np.exp(rng.normal(20, 4, n))
    elif kind == "singular":
        X[:, 1], X[:, 2] = 3 * X[:, 0], 0.1
    elif kind == "units":
        X = X * np.geomspace(1e-6, 1e6, d) + np.r_[np.zeros(d - 1), 1e12]
    elif kind == "correlated":
        X, y = conditioned(rng, n, d, 1e5, 0.1)
    elif kind == "exact":
        y = X @ np.arange(d)
    return X, y, w


KINDS = ["sorted", "rare dummy", "outlying row", "huge weights", "singular", "units"]


@pytest.mark.parametrize("kind", [*KINDS, "correlated", "exact"])
@pytest.mark.parametrize(("d", "size"), [(5, None), (5, 64), (300, None)])
def test_awkward_data(rng, kind, d, size):
    X, y, w = awkward(kind, rng, 4000, d)
    fit = xpreg.fit(X, y, sample_weight=w, solver=GradientDescent(size))
    assert_same_fitted_values(fit, X, y, sample_weight=w)
    assert_close(fit.coef, xpreg.fit(X, y, sample_weight=w).coef, 1e-4, 1e-6)


@pytest.mark.parametrize("d", [4, 270])
@pytest.mark.parametrize("options", [{}, {"alpha": 30.0}, {"fit_intercept": False}])
def test_every_backend_with_weights_and_targets(xp, rng, d, options):
    X, y = noisy_plane(rng, 1500, d)
    X, Y, w = xp.stored(X, np.c_[y, 1e3 * rng.normal(size=len(y))], rng.random(len(y)))
    fit = xpreg.fit(xp(X), xp(Y), sample_weight=xp(w), solver=GradientDescent(), **options)
    expected = xpreg.fit(X, Y, sample_weight=w, **options)
    assert xp.owns(fit.coef)
    if xp.float64:
        assert distance(host(fit.predict(xp(X))), expected.predict(X), Y, w) <= 1e-10
    assert_same_plane(fit, expected, 1e-5)
    assert_close(fit.r2, expected.r2, xp.tolerance(1e-7))


@pytest.mark.parametrize(("d", "size"), [(5, 64), (300, None), (300, 500)])
def test_tol_sets_how_far_descent_goes(rng, d, size):
    X, y = noisy_plane(rng, 4000, d)
    epochs = []
    for tol in (1e-4, 1e-7, 1e-10):
        fit = xpreg.fit(X, y, solver=GradientDescent(size, tol=tol))
        assert_same_fitted_values(fit, X, y, tol)
        epochs.append(len(fit.history))
    assert epochs[0] < epochs[1] < epochs[2]


@pytest.mark.parametrize("loss", [Huber(), Huber(0.01), LogCosh()], ids=repr)
@pytest.mark.parametrize("d", [3, 260])
@pytest.mark.parametrize("tol", [1e-5, 1e-10])
def test_smooth_losses_end_within_tol_of_newtons_method(rng, loss, d, tol):
    X, y = noisy_plane(rng, 3000, d)
    y += rng.standard_t(3, len(y))
    fit = xpreg.fit(X, y, loss=loss, solver=GradientDescent(tol=tol))
    A, optimum = np.c_[np.ones(len(y)), X - X.mean(0)], fit.predict(X)
    for _ in range(5):
        r = optimum - y
        if isinstance(loss, LogCosh):
            first, second = np.tanh(r), 1 - np.tanh(r) ** 2
        else:
            first, second = np.clip(r, -fit.loss.delta, fit.loss.delta), abs(r) < fit.loss.delta
        optimum -= A @ np.linalg.solve(A.T * second @ A, A.T @ first)
    assert distance(fit.predict(X), optimum, y) <= tol


@pytest.mark.parametrize(
    ("d", "loss", "most"),
    [(10, Squared(), 3), (10, Huber(), 30), (10, LogCosh(), 22), (300, Squared(), 25)],
    ids=repr,
)
def test_the_passes_that_descent_takes(rng, d, loss, most):
    """Narrow least squares takes the factor, a gradient, and the check of one step."""
    fit, passes = fit_and_passes(*noisy_plane(rng, 20_000, d), loss=loss, solver=GradientDescent())
    assert fit.converged
    assert passes <= most + 0.01


def test_wide_data_gives_least_norm(rng):
    X, y = noisy_plane(rng, 20, 400)
    fit = xpreg.fit(X, y, solver=GradientDescent())
    assert_close(fit.coef, np.linalg.pinv(X - X.mean(0), 1e-10) @ (y - y.mean()), 0, 1e-8)


def contaminated(rng, n, scale=1.0):
    X, y = noisy_plane(rng, n)
    y = y + 30 * rng.standard_cauchy(n) * (rng.random(n) < 0.1)
    return X * [1, 100, 0.01], scale * y


def least_pinball(X, y, q, w):
    """By the dual linear program."""
    A, unit = np.c_[np.ones(len(y)), X], np.median(np.abs(y[np.abs(y) > 1e-12]))
    bounds = np.c_[(q - 1) * w, q * w]
    solver = {"method": "highs-ipm", "options": {"presolve": False}} if len(y) > 50_000 else {}
    return -unit * optimize.linprog(-y / unit, A_eq=A.T, b_eq=0 * A[0], bounds=bounds, **solver).fun


@pytest.mark.parametrize("q", [0.02, 0.5, 0.9])
@pytest.mark.parametrize(("n", "scale"), [(50, 1e-5), (50, 1), (100_000, 1e6)])
def test_quantile_equals_a_linear_program(rng, n, scale, q):
    (X, y), w = contaminated(rng, n, scale), rng.random(n)
    fit = xpreg.fit(X, y, sample_weight=w, loss=Quantile(q))
    residuals = y - fit.predict(X)
    cost = w @ np.maximum(q * residuals, (q - 1) * residuals)
    assert_close(cost, least_pinball(X, y, q, w), 1e-7)
    assert_close(fit.history[-1], cost, 1e-9)


@pytest.mark.parametrize("name", ["engel", "stackloss", "randhie"])
def test_median_of_real_data_with_ties(name):
    X, y = real_data(name)
    cost = xpreg.fit(X, y, loss=Quantile()).history[-1]
    assert_close(cost, least_pinball(X, y, 0.5, np.ones(len(y))), 1e-7)


@pytest.mark.parametrize("delta", [None, 0.01, 1.0])
@pytest.mark.parametrize(("n", "alpha"), [(50, 0), (50, 2), (100_000, 0)])
def test_huber_equals_scipy(rng, n, alpha, delta):
    X, y = contaminated(rng, n)
    fit = xpreg.fit(X, y, loss=Huber(delta), alpha=alpha)
    A, delta, sizes = np.c_[np.ones(n), (X - X.mean(0)) / X.std(0)], fit.loss.delta, X.std(0)

    def cost(w):
        r, coef = A @ w - y, w[1:] / sizes
        value = special.huber(delta, r).sum() + 0.5 * alpha * coef @ coef
        return value, np.clip(r, -delta, delta) @ A + np.r_[0, alpha * coef / sizes]

    best = optimize.minimize(cost, np.zeros(4), jac=True, method="BFGS").fun
    assert_close(xpreg.cost(fit.coef, fit.intercept, X, y, loss=fit.loss, alpha=alpha), best, 1e-8)


@pytest.mark.parametrize("loss", [Huber(), LogCosh(), Quantile(0.7)], ids=repr)
def test_robust_losses_on_every_backend(xp, rng, loss):
    X, y = xp.stored(*contaminated(rng, 300))
    fit = xpreg.fit(xp(X), xp(y), loss=loss)
    assert_same_plane(fit, xpreg.fit(X, y, loss=loss), 1e-5)


def test_the_default_threshold_follows_the_noise(rng):
    X, y = noisy_plane(rng, 20_000, noise=2)
    plain, scaled = xpreg.fit(X, y, loss=Huber()), xpreg.fit(X, 1e-7 * y, loss=Huber())
    assert_close(plain.loss.delta, 1.345 * 2, 0.03)
    assert_close(scaled.coef, 1e-7 * plain.coef, 1e-7)


@pytest.mark.parametrize("loss", [Huber(), Huber(1.0), LogCosh(), Quantile(0.3)], ids=repr)
@pytest.mark.parametrize("constant", [False, True])
def test_an_exact_fit_under_any_loss(rng, loss, constant):
    X, slopes = rng.normal(size=(100, 2)), np.array([2.0, -1]) * (not constant)
    assert_close(xpreg.fit(X, 5 + X @ slopes, loss=loss).coef, slopes, 0, 1e-8)


@pytest.mark.parametrize("by_hand", [True, False])
def test_a_custom_loss_gives_poisson_regression(sm, rng, by_hand):
    library = np if by_hand else pytest.importorskip("jax.numpy")
    X = rng.normal(size=(500, 2)) * [1, 50] + [0, 2000]
    y = rng.poisson(np.exp(1 + (X - [0, 2000]) @ [0.5, 0.01]))
    loss = Custom(
        lambda p, t: library.exp(p) - t * p, (lambda p, t: np.exp(p) - t) if by_hand else None
    )
    expected = sm.GLM(y, sm.add_constant(X), sm.families.Poisson()).fit().params
    fit = xpreg.fit(X, y, loss=loss)
    assert_close(np.r_[fit.intercept, fit.coef], expected, 1e-7)


def test_a_custom_loss_on_every_backend(xp, rng):
    pytest.importorskip("jax")
    X, y = xp.stored(*noisy_plane(rng))
    fit = xpreg.fit(xp(X), xp(y), loss=Custom(lambda p, t: 3 * (p - t) ** 2))
    assert_same_plane(fit, exact(X, y), xp.tolerance(1e-8))


@pytest.mark.parametrize(
    "loss",
    [
        Custom(lambda p, t: t - p, lambda p, t: 0 * p - 1),
        Custom(lambda p, t: (p - t) ** 2, lambda p, t: p - t - 1),
    ],
    ids=["no minimum", "wrong derivative"],
)
def test_failure_raises_with_the_last_iterate(rng, loss):
    with pytest.raises(ConvergenceError) as caught:
        xpreg.fit(*noisy_plane(rng), loss=loss)
    assert not caught.value.fit.converged


def test_a_limit_a_callback_and_a_warm_start(rng):
    X, y = contaminated(rng, 500)
    full = xpreg.fit(X, y, loss=LogCosh())
    for solver in GradientDescent(max_epochs=2), GradientDescent(callback=lambda e: e.number == 2):
        short = xpreg.fit(X, y, loss=LogCosh(), solver=solver)
        assert (short.converged, short.history) == (False, full.history[:2])
    warm = xpreg.fit(X, y, loss=LogCosh(), solver=GradientDescent(warm_start=full))
    assert len(warm.history) < len(full.history)
    assert_same_plane(warm, full, 1e-8)


@pytest.mark.parametrize(("progress", "shown"), [(True, True), (None, False), (False, False)])
def test_progress_bar(rng, capsys, progress, shown):
    xpreg.fit(*noisy_plane(rng), loss=Squared(), solver=GradientDescent(), progress=progress)
    assert ("epochs" in capsys.readouterr().err) == shown


def tied(kind, rng):
    X = rng.normal(size=(600, 3))
    if kind == "mostly zero":
        return X, np.maximum(0, X[:, 0] - 1 + 0.5 * rng.normal(size=600))
    if kind == "nearly zero":
        return X, np.maximum(1e-13 * rng.random(600), X[:, 0] - 1 + 0.5 * rng.normal(size=600))
    if kind == "counts":
        return X, rng.poisson(0.5 * np.exp(0.3 * X[:, 0])) * 1.0
    return (np.arange(3.0)[:, None], np.array([1.0, 1, 2])) if kind == "tiny" else real_data(kind)


@pytest.mark.parametrize("q", [0.1, 0.5, 0.9])
@pytest.mark.parametrize(
    "kind", ["mostly zero", "nearly zero", "counts", "tiny", "cpunish", "longley"]
)
def test_quantile_with_ties_or_cancellation(rng, kind, q):
    X, y = tied(kind, rng)
    cost = xpreg.fit(X, y, loss=Quantile(q)).history[-1]
    assert_close(cost, least_pinball((X - X.mean(0)) / X.std(0), y, q, np.ones(len(y))), 1e-6)


def test_huber_where_most_residuals_start_at_zero(rng):
    assert_close(xpreg.fit([0, 0, 0, 1, 2], [0, 0, 0, 2, 4], loss=Huber()).coef, [2.0], 1e-9)
    treated = np.arange(1000) < 300
    y = treated * (10 + rng.normal(size=1000))
    for intercept in (True, False):
        assert_close(
            xpreg.fit(treated, y, loss=Huber(), fit_intercept=intercept).coef, [10.0], 0.02
        )


def test_huber_withstands_a_quarter_of_outliers(rng):
    X, y = noisy_plane(rng, 1000)
    fit = xpreg.fit(X, y + 1000 * (np.arange(1000) < 250), loss=Huber())
    assert np.abs(np.mean(fit.predict(X) - y)) < 1.5


def test_fill_values_do_not_move_a_quantile(rng):
    X, y = noisy_plane(rng, 1000)
    far, farther = (np.r_[[fill] * 3, y[3:]] for fill in (1e3, 1e20))
    fit = xpreg.fit(X, farther, loss=Quantile(0.9))
    assert_same_plane(fit, xpreg.fit(X, far, loss=Quantile(0.9)), 1e-5)


@pytest.mark.parametrize("level", [10, 40])
def test_a_bounded_loss_far_from_zero(rng, level):
    X, y = noisy_plane(rng, 1000, noise=0.1)
    bell = lambda r: np.exp(-(r**2) / 2)  # noqa: E731
    loss = Custom(lambda p, t: 1 - bell(p - t), lambda p, t: (p - t) * bell(p - t))
    assert_close(xpreg.fit(X, y + level, loss=loss).coef, [1, 1.5, 2], 0.02)


@pytest.mark.parametrize("scale", [1e-150, 1e200])
def test_a_target_too_extreme_to_square_is_refused(rng, scale):
    X, y = noisy_plane(rng)
    for options in ({"loss": Quantile()}, {"cov_type": "HC1"}):
        with pytest.raises(xpreg.errors.InputError, match="Rescale"):
            xpreg.fit(X, scale * y, **options)


@pytest.mark.parametrize("q", [0.1, 0.5, 0.999])
def test_quantile_with_weights_of_any_size(rng, q):
    for n, d in [(5, 1), (10, 8), (30, 20), (100, 20)] * 3:
        X, w = 1.0 * (rng.random((n, d)) < 0.3), np.exp(3 * rng.normal(size=n))
        y = np.round(X.sum(1) + rng.normal(size=n)) + 0.5
        cost = xpreg.fit(X, y, sample_weight=w, loss=Quantile(q)).history[-1]
        assert_close(cost, least_pinball(X, y, q, w), 1e-4, 1e-9 * w.sum())


def test_quantile_where_the_rows_on_the_plane_hold_nearly_all_the_weight(rng):
    for _ in range(40):
        X, w = 1.0 * (rng.random((10, 8)) < 0.3), np.exp(4 * rng.normal(size=10))
        y = np.round(X.sum(1) + rng.normal(size=10)) + 0.5
        cost = xpreg.fit(X, y, sample_weight=w, loss=Quantile()).history[-1]
        assert_close(cost, least_pinball(X, y, 0.5, w), 1e-8, 1e-11 * w.sum())


def test_huber_with_ridge_on_an_exact_fit(rng):
    X = np.exp(2 * rng.normal(size=(2000, 20)))
    slopes = 1000 * rng.normal(size=20) / X.std(0)
    fit = xpreg.fit(X, X @ slopes, loss=Huber(), alpha=1e-3)
    assert_close(fit.coef, slopes, 1e-5)
    assert len(fit.history) < 200


@pytest.mark.parametrize("loss", [Huber(), Huber(1.0), LogCosh(), Quantile()], ids=repr)
@pytest.mark.parametrize("fill", [1e20, -9.97e36])
@pytest.mark.parametrize("places", [slice(400), slice(None, None, 133)], ids=["a fifth", "pilot"])
def test_sentinels_count_as_any_outliers_do(rng, loss, fill, places):
    X, y = noisy_plane(rng, 2000)
    far, farther = y.copy(), y.copy()
    far[places], farther[places] = np.sign(fill) * 1e4, fill
    assert_same_plane(xpreg.fit(X, farther, loss=loss), xpreg.fit(X, far, loss=loss), 1e-4)


def test_an_outer_quantile_with_sentinels_in_most_rows(rng):
    X, y = noisy_plane(rng, 2000)
    y[:1400] = 1e4
    fit = xpreg.fit(X, np.where(y == 1e4, 1e20, y), loss=Quantile(0.1))
    cost = xpreg.cost(fit.coef, fit.intercept, X, y, loss=Quantile(0.1))
    assert_close(cost, least_pinball(X, y, 0.1, np.ones(2000)), 0, 1e-3)


@pytest.mark.parametrize("kind", ["clock", "near copy", "copy", "dummies"])
@pytest.mark.parametrize("intercept", [True, False])
def test_many_columns_hide_no_weak_direction(rng, kind, intercept):
    X, z = rng.normal(size=(2000, 260)), rng.normal(size=2000)
    y = X[:, 3:].sum(1) + z + 0.1 * rng.normal(size=2000)
    X[:, :2] = {
        "clock": np.c_[z + 1.7e9, np.ones(2000)],
        "near copy": X[:, [0, 0]] + np.c_[0 * z, 1e-11 * z],
        "copy": X[:, [0, 0]] * [1, 1024],
        "dummies": np.c_[z > 0, z <= 0],
    }[kind]
    fit = xpreg.fit(X, y, fit_intercept=intercept, solver=GradientDescent())
    expected = xpreg.fit(X, y, fit_intercept=intercept)
    assert (fit.converged, fit.rank) == (True, expected.rank)
    assert_close(fit.coef[:2], expected.coef[:2], 1e-4)
    assert_close(fit.r2, expected.r2, 1e-6)


@pytest.mark.parametrize("seed", range(2))
def test_many_columns_do_not_fit_a_copys_rounding(seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(8000, 260)).astype(pytest.importorskip("ml_dtypes").bfloat16)
    X[:, 1] = 1.8 * X[:, 0].astype(float) + 3
    y = X[:, 2:].astype(float).sum(1) + X[:, 0] + rng.normal(size=8000)
    fit = xpreg.fit(X, y, solver=GradientDescent())
    assert fit.rank == 259
    assert_close(fit.coef[:2], np.array([1, 1.8]) / (1 + 1.8**2), 0.05)


def test_well_conditioned_columns_need_no_factor(rng):
    X, y = noisy_plane(rng, 4000, 260)
    fit = xpreg.fit(X, y, solver=GradientDescent())
    assert fit.rank is None
    assert_same_fitted_values(fit, X, y)


def test_without_room_for_a_factor_a_singular_design_is_no_success(rng, monkeypatch):
    monkeypatch.setattr(preconditioning, "has_room", lambda *_: False)
    monkeypatch.setattr(preconditioning, "_NARROW", 0)
    X, y = noisy_plane(rng, 100, 4)
    X[:, 0] = 2 * X[:, 1]
    with pytest.raises(ConvergenceError, match="depend on others"):
        xpreg.fit(X, y, solver=GradientDescent())
    with pytest.raises(TooLargeError, match="alpha"):
        xpreg.fit(X[:3], y[:3], solver=GradientDescent())
    fit = xpreg.fit(X, y, alpha=0.1, solver=GradientDescent())
    assert_same_plane(fit, exact(X, y, alpha=0.1), 1e-7)


def test_a_plateau_or_a_minimum_at_infinity_is_no_optimum(rng):
    X = rng.normal(size=(200, 2))
    capped = Custom(
        lambda p, t: np.minimum((p - t) ** 2, 1), lambda p, t: 2 * (p - t) * (abs(p - t) < 1)
    )
    fading = Custom(lambda p, t: np.exp(-t * p), lambda p, t: -t * np.exp(-t * p))
    for y, loss in [(1e7 * rng.normal(size=200), capped), (np.sign(X[:, 0]), fading)]:
        with pytest.raises(ConvergenceError):
            xpreg.fit(X, y, loss=loss)


@pytest.mark.parametrize("loss", [Huber(), LogCosh(), Quantile(0.8)], ids=repr)
@pytest.mark.parametrize("constant", ["intercept", "own", "none"])
def test_the_share_of_the_loss_that_is_explained(rng, loss, constant, tmp_path):
    (X, y), w = contaminated(rng, 300), rng.random(300)
    X = np.c_[X, np.ones(300)] if constant == "own" else X
    fit = xpreg.fit(X, y, sample_weight=w, loss=loss, fit_intercept=constant == "intercept")
    cost = lambda predictions: w @ fit.loss.value(predictions + 0 * y, y)  # noqa: E731
    whole = cost(0) if constant == "none" else optimize.minimize_scalar(cost, tol=1e-12).fun
    fit.save(tmp_path / "fit.npz")
    fit = xpreg.load(tmp_path / "fit.npz")
    assert_close(fit.share_explained, 1 - cost(fit.predict(X)) / whole, 1e-7)
    assert f"share of loss explained {fit.share_explained:.6g}" in fit.summary()
    assert "R2" not in fit.summary()


@pytest.mark.parametrize("loss", [Huber(), LogCosh(), Quantile()], ids=repr)
@pytest.mark.parametrize("extra", ["copy", "dummies"])
def test_sentinels_with_a_singular_design(rng, loss, extra):
    X, y = noisy_plane(rng, 401)
    X = np.c_[X, X[:, 0] if extra == "copy" else np.eye(3)[np.arange(401) % 3]]
    far, farther = (np.where(np.arange(401) % 10, y, fill) for fill in (1e4, 9.97e36))
    assert_close(xpreg.fit(X, farther, loss=loss).coef, xpreg.fit(X, far, loss=loss).coef, 0, 1e-3)


def test_one_far_row_does_not_loosen_the_tolerance(rng):
    X, y = noisy_plane(rng, 400)
    X[0, 0] = y[0] = 999_999_999_999
    assert_close(xpreg.fit(X, y, solver=GradientDescent()).coef, exact(X, y).coef, 1e-3)


@pytest.mark.parametrize("loss", [Huber(), Quantile()], ids=repr)
@pytest.mark.parametrize("offset", [0, 2.0**47])
def test_an_own_constant_beside_a_clock(rng, loss, offset):
    X, y = noisy_plane(rng, 401)
    X = np.round(X * 16) / 16
    own, expected = np.c_[X + np.array([offset, 0, 0]), np.full(401, 2)], xpreg.fit(X, y, loss=loss)
    fit = xpreg.fit(own, y, loss=loss, fit_intercept=False)
    constant = (expected.intercept - offset * expected.coef[0]) / 2
    assert (fit.rank, fit.intercept) == (4, 0)
    assert_close(fit.coef, np.r_[expected.coef, constant], 1e-6)
    assert_close(fit.predict(own), expected.predict(X), 0, 1e-5)
    assert_close([fit.r2, fit.share_explained], [expected.r2, expected.share_explained], 1e-6)


@pytest.mark.parametrize("others", [3, 1e12])
def test_a_small_poisson_group(rng, others):
    loss = Custom(lambda p, t: np.exp(p) - t * p, lambda p, t: np.exp(p) - t)
    group, counts = np.arange(500) < 5, rng.poisson(others, 500)
    fit = xpreg.fit(group, np.where(group, 2, counts), loss=loss)
    assert_close(fit.coef, [np.log(2 / counts[5:].mean())], 1e-5)
    with pytest.raises(ConvergenceError):
        xpreg.fit(group, np.where(group, 0, counts), loss=loss)


def test_no_pair_of_copies_escapes_the_eigenvalue_bound(rng):
    """The pairs on which a single seeded vector has nearly equal entries."""
    first = np.random.default_rng(0).normal(size=300)
    order = np.argsort(first)
    for place in np.argsort(np.diff(first[order]))[:3]:
        (i, j), X, z = order[place : place + 2], rng.normal(size=(6000, 300)), rng.normal(size=6000)
        X[:, i] = X[:, j] + 1e-10 * z
        y = X.sum(1) + z + 0.1 * rng.normal(size=6000)
        assert_close(xpreg.fit(X, y, solver=GradientDescent()).rss, xpreg.fit(X, y).rss, 1e-4)


@pytest.mark.parametrize("shape", [(4, 3), (20, 300)])
def test_an_interpolating_fit_has_an_infinite_likelihood(rng, shape):
    fit = xpreg.fit(*noisy_plane(rng, *shape), solver=GradientDescent())
    assert (fit.df_resid, fit.rss, fit.log_likelihood) == (0, 0, np.inf)
