"""L1 and bounds against exact arithmetic, SciPy and scikit-learn."""

import numpy as np
import pytest
from scipy import optimize

import xpreg
from tests.support import (
    assert_close,
    assert_optimal,
    conditioned,
    eliminate,
    exact,
    fit_and_passes,
    in_batches,
    noisy_plane,
    rational,
)
from xpreg.errors import InferenceError, InputError


def correlated(rng, n, d):
    X = (
        rng.normal(size=(n, d))
        + (2 if n > d else 0.2) * rng.normal(size=(n, 1))
        + rng.uniform(-3, 3, d)
    )
    return X, 5 + X[:, :8] @ rng.normal(size=8) + rng.normal(size=n)


@pytest.mark.parametrize("order", [[0, 1], [1, 0]])
def test_the_better_of_two_near_copies_takes_it_all(order):
    X = np.c_[[1, 2, 3], [1, 2, 3.01]]
    fit = xpreg.fit(X[:, order], X[:, 1], l1=0.003, fit_intercept=False)
    assert_close(fit.coef[order], [0, 1 - 0.003 / (X[:, 1] @ X[:, 1])], 1e-15)


def test_a_bounded_optimum_is_not_the_clipped_one():
    fit = xpreg.fit([[1, 1], [0, 1]], [1, 3], bounds=(0, None), fit_intercept=False)
    assert fit.coef.tolist() == [0, 2]


@pytest.mark.parametrize(("n", "d"), [(300, 20), (40, 60), (30, 1200)])
@pytest.mark.parametrize("l1_ratio", [1, 0.5, 0.05])
@pytest.mark.parametrize("positive", [False, True])
def test_against_scikit_learn(rng, n, d, l1_ratio, positive):
    (X, y), w = correlated(rng, n, d), rng.uniform(0, 2, n)
    models = pytest.importorskip("sklearn.linear_model")
    peer = models.ElasticNet(0.3, l1_ratio=l1_ratio, positive=positive, tol=1e-13, max_iter=10**6)
    alpha, l1 = 0.3 * w.sum() * np.array([1 - l1_ratio, l1_ratio])
    bounds = (0, None) if positive else None
    fit, peer = (
        xpreg.fit(X, y, sample_weight=w, alpha=alpha, l1=l1, bounds=bounds),
        peer.fit(X, y, w),
    )
    assert_close(fit.coef, peer.coef_, 0, 1e-8)
    assert (fit.coef == 0).tolist() == (peer.coef_ == 0).tolist()
    assert_close(fit.rss, w @ (y - peer.predict(X)) ** 2, 1e-7)


def test_against_bounded_least_squares(xp, rng):
    X, y = xp.stored(*correlated(rng, 100, 12))
    lower, upper = rng.choice([-np.inf, -0.2, 0, 0.1], 12), rng.choice([np.inf, 0.15, 1], 12)
    ends = np.r_[-np.inf, lower], np.r_[np.inf, upper]
    peer = optimize.lsq_linear(np.c_[np.ones(100), X], y, ends, "bvls", tol=1e-15).x
    fit = xpreg.fit(xp(X), xp(y), bounds=(lower, upper))
    assert_close(fit.table()["coef"], peer, 1e-10, 1e-12)
    assert xp.owns(fit.coef)


@pytest.mark.parametrize("condition", [1e2, 1e5, 1e8])
def test_the_free_slopes_have_every_digit(rng, condition):
    """With the signs known, XᵀX w = Xᵀy − l1 · sign(w) can be solved in fractions."""
    X, y = conditioned(rng, 60, 6, condition, noise=1 / condition)
    l1 = 1e-3 / condition**2
    fit = xpreg.fit(X, y, l1=l1, bounds=(None, 1.5), fit_intercept=False)
    free = (fit.coef != 0) & (fit.coef < 1.5)
    A, c = rational(X[:, free]), rational(y) - rational(X[:, ~free]) @ rational(fit.coef[~free])
    expected = eliminate(A.T @ A, A.T @ c - rational(l1 * np.sign(fit.coef[free])))[0]
    assert free.any()
    assert_close(fit.coef[free], expected.astype(float), 1e-15)
    assert_optimal(fit, X, y)


@pytest.mark.parametrize("options", [{"l1": 5.0}, {"bounds": (0, None)}, {"bounds": (-1, 0.6)}])
def test_copies_share_alike_in_any_order(rng, options):
    X, y = noisy_plane(rng, 50, 4)
    X = X[:, [0, 1, 2, 3, 0, 0, 2]]
    fit, order = xpreg.fit(X, y, **options), rng.permutation(7)
    assert_close(fit.coef[[4, 5, 6]], fit.coef[[0, 0, 2]])
    assert_close(xpreg.fit(X[:, order], y, **options).coef, fit.coef[order])
    assert_optimal(fit, X, y)


def test_of_many_exact_fits_it_is_that_of_least_norm(rng):
    X = rng.normal(size=(6, 25))
    y = X @ rng.random(25)
    peer = optimize.minimize(
        lambda w: (w @ w / 2, w),
        np.ones(25),
        method="SLSQP",
        jac=True,
        bounds=[(0, None)] * 25,
        constraints=optimize.LinearConstraint(X, y, y),
        tol=1e-15,
    )
    assert_close(xpreg.fit(X, y, bounds=(0, None), fit_intercept=False).coef, peer.x, 0, 1e-7)


def test_wide_bounds_that_do_not_bind_leave_the_least_norm(rng):
    X, y = correlated(rng, 20, 400)
    expected = np.linalg.pinv(X - X.mean(axis=0), 1e-10) @ y
    assert_close(xpreg.fit(X, y, bounds=(-1e6, 1e6)).coef, expected, 0, 1e-12)


def least_norm_in_fractions(X, y):
    """Xᵀ (X Xᵀ)⁻¹ y, by elimination."""
    A = rational(X)
    return (eliminate(A @ A.T, rational(y))[0] @ A).astype(float)


@pytest.mark.parametrize("decades", [4, 6, 9, 12])
@pytest.mark.parametrize("seed", range(4))
def test_ties_in_mixed_units_get_the_least_norm_or_a_refusal(decades, seed):
    rng = np.random.default_rng(seed)
    X, y = rng.normal(size=(6, 300)) * np.logspace(0, decades, 300), rng.normal(size=6)
    expected = least_norm_in_fractions(X, y)
    for order in (np.arange(300), rng.permutation(300)):
        try:
            coef = xpreg.fit(X[:, order], y, bounds=(-1, 1), fit_intercept=False).coef
        except InputError as error:
            if decades <= 6 or "rounding would decide" not in str(error):
                raise
        else:
            most = min(1e-6, 1e-14 * 10**decades) * abs(expected).max()
            assert abs(coef - expected[order]).max() <= most


def test_dependent_counts_do_not_take_turns_without_end():
    """In these rows, a free column is spanned only with one that then does not enter."""
    rows = """
    000030000000000000002000006 000030000000000000002000000 000000000000001200000000003
    300000000000000000000000000 001000000000000000000000033 000000000001000000000002001
    200033103002030200020123008 000000000000000000000000001 003000020000000000003000235
    000030000000000000200000003 000000000212001000000000005 130010000000020010000100003
    003200000000000030220000005 000100000220100000300002036 000000000000000000000000000
    000000000000000000000000000 020300003000000002002000004 330000030000001012000000006
    000000010000000000000010002 000000000100100032000300206
    """
    counts = np.array([list(row) for row in rows.split()]).astype(float)
    first = [75, 75, 2, 78, 71, 1, 2, 15, 50, 95, 5, 13, 49, 48, 36, 66, 52, 92, 41, 31]
    X, y = np.c_[first, counts[:, :-1]], counts[:, -1]
    fit = xpreg.fit(X, y, bounds=(0, None), fit_intercept=False, solver=xpreg.Iterative())
    assert_close(fit.rss, optimize.nnls(X, y)[1] ** 2, 1e-10)


def test_a_full_set_of_dummies_is_centred_between_its_medians():
    """Any shift between the two middle means costs the same, and the least norm decides."""
    X, y = np.eye(4)[np.arange(40) % 4], np.array([0.0, 2, 6, 8])[np.arange(40) % 4]
    assert_close(xpreg.fit(X, y, l1=5.0).coef, [-3.5, -1.5, 1.5, 3.5])


@pytest.mark.parametrize("n", [30, 3000])
def test_an_exact_fit_has_exact_zeros(rng, n):
    X = rng.random((n, 12)) + rng.random((n, 1))
    coef = np.where(np.arange(12) % 4, 0.0, 0.7)
    assert (xpreg.fit(X, X @ coef, bounds=(0, None)).coef == 0).tolist() == (coef == 0).tolist()


@pytest.mark.parametrize("options", [{"bounds": (0, None)}, {"l1": 9.0, "standardize": True}])
def test_units_change_nothing(rng, options):
    (X, y), units = correlated(rng, 80, 10), 10.0 ** rng.integers(-30, 30, 10)
    assert_close(xpreg.fit(X * units, y, **options).coef * units, xpreg.fit(X, y, **options).coef)


@pytest.mark.parametrize("share", [1e-2, 1e-6])
@pytest.mark.parametrize("d", [200, 1500])
def test_a_wide_lasso_near_an_exact_fit(rng, share, d):
    X, y = correlated(rng, 40, d)
    fit = xpreg.fit(X, y, l1=share * abs((y - y.mean()) @ X).max())
    assert_optimal(fit, X, y)
    assert np.count_nonzero(fit.coef) < 40


@pytest.mark.filterwarnings("ignore::xpreg.errors.RankWarning")
def test_bounds_that_do_not_bind_leave_least_squares(rng):
    X, y = noisy_plane(rng, 300)
    X = np.c_[X, 1.8 * X[:, 0] + 32].astype("f4")
    assert_close(xpreg.fit(X, y, bounds=(-1e9, 1e9)).coef, xpreg.fit(X, y).coef, 1e-4)


def test_tall_data_takes_one_pass_by_any_route(rng):
    X, y = correlated(rng, 30_000, 10)
    Y, options = np.c_[y, -y], {"l1": 9e3, "alpha": [0, 50.0], "bounds": (-0.3, None)}
    fit, passes = fit_and_passes(X, Y, solver=xpreg.ClosedForm(refine=False), **options)
    assert passes < 1.01
    assert_optimal(fit, X, Y)
    streamed = xpreg.fit_batches(iter(in_batches(999, X, Y)), **options)
    for other in (streamed, xpreg.SufficientStats.from_data(X, Y).fit(**options)):
        assert_close(other.coef, fit.coef, 1e-11)


def test_a_huge_ridge_term_leaves_tiny_slopes(rng):
    X, y = noisy_plane(rng, 50)
    assert_close(xpreg.fit(X, y, alpha=1e40, bounds=(0, 1)).coef, exact(X, y, alpha=1e40).coef)


@pytest.mark.parametrize("options", [{"l1": 1.0}, {"bounds": (0, None)}])
def test_what_does_not_apply_says_why(rng, options):
    with pytest.raises(InputError, match="need squared loss"):
        xpreg.fit_batches(lambda: 1 / 0, loss=xpreg.losses.Huber(), **options)
    with pytest.raises(InputError, match="smooth cost"):
        xpreg.fit_batches(lambda: 1 / 0, solver=xpreg.GradientDescent(), **options)
    with pytest.raises(InferenceError, match="do not apply"):
        xpreg.fit_batches(lambda: 1 / 0, cov_type="HC1", **options)
    fit = xpreg.fit(*noisy_plane(rng), **options)
    assert "do not apply" in fit.summary()
    with pytest.raises(InferenceError, match="do not apply"):
        _ = fit.stderr
