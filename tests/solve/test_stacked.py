import numpy as np
import pytest

import xpreg
from tests.support import assert_close, exact, host, noisy_plane
from xpreg.errors import InputError


@pytest.mark.parametrize(("intercept", "alpha"), [(True, 0), (False, 0), (True, 0.7)])
def test_each_problem_of_a_stack_equals_exact_arithmetic(xp, rng, intercept, alpha):
    X, y, w = xp.stored(
        rng.normal(size=(2, 3, 20, 4)), rng.normal(size=(2, 3, 20)), rng.random((2, 3, 20))
    )
    coef, level = xpreg.lstsq(
        xp(X), xp(y), sample_weight=xp(w), fit_intercept=intercept, alpha=alpha
    )
    assert xp.owns(coef)
    for at in np.ndindex(2, 3):
        expected = exact(X[at], y[at], w[at], intercept, alpha)
        assert_close(host(coef)[at], expected.coef, 0, xp.tolerance(1e-13))
        assert_close(host(level)[at], expected.intercept, 0, xp.tolerance(1e-13))


def test_many_groups_and_targets(xp, rng):
    X, Y = xp.stored(rng.normal(size=(1500, 60, 4)), rng.normal(size=(1500, 60, 2)))
    coef, _ = xpreg.lstsq(xp(X), xp(Y), fit_intercept=False)
    assert_close(coef, (np.linalg.pinv(X.astype(float)) @ Y).mT, 0, xp.tolerance(1e-13))


def test_column_scale_and_offset(xp, rng):
    X, y = noisy_plane(rng)
    X, y = xp.stored(X * [1e-9, 1, 1e9] + [0, 1e9 if xp.float64 else 1e3, 0], y)
    assert_close(xpreg.lstsq(xp(X), xp(y))[0], exact(X, y).coef, xp.tolerance(1e-11))


@pytest.mark.parametrize("kind", ["dummies", "constant", "wide", "units"])
def test_least_norm(xp, rng, kind):
    X = {
        "dummies": np.c_[np.eye(3)[np.arange(30) % 3], rng.normal(size=30)],
        "constant": np.c_[np.full(30, 0.1), rng.normal(size=(30, 2))],
        "wide": rng.normal(size=(4, 7)),
        "units": rng.normal(size=(30, 2))[:, [0, 0, 1]] * [1, 1024, 1e-6],
    }[kind]
    X, y = xp.stored(X, rng.normal(size=len(X)))
    assert_close(xpreg.lstsq(xp(X), xp(y))[0], exact(X, y).coef, xp.tolerance(1e-9), 1e-12)


def test_a_bad_problem_spoils_only_itself(xp, rng):
    X, y = rng.normal(size=(3, 20, 2)), rng.normal(size=(3, 20))
    X[1, 4, 0] = np.inf
    finite = np.isfinite(host(xpreg.lstsq(xp(X), xp(y))[0]))
    assert finite.tolist() == [[True, True], [False, False], [True, True]]


@pytest.mark.parametrize("x64", [True, False])
def test_jit_and_vmap(jax, rng, x64):
    X, y = rng.normal(size=(5, 40, 3)) + 100, rng.normal(size=(5, 40))
    with jax.enable_x64(x64):
        X, y = jax.numpy.asarray(X), jax.numpy.asarray(y)
        coef, _ = jax.jit(jax.vmap(xpreg.lstsq))(X, y)
    expected = [exact(host(X)[i], host(y)[i]).coef for i in range(5)]
    assert coef.dtype == X.dtype
    assert_close(coef, expected, 0, 1e-13 if x64 else 2e-6)


@pytest.mark.parametrize(("n", "alpha"), [(25, None), (25, 0.3), (3, None), (3, 0.3)])
def test_gradients_match_finite_differences(jax, quick_compiles, rng, n, alpha):
    from jax.test_util import check_grads

    def solve(X, y, w, *penalty):
        return xpreg.lstsq(X, y, sample_weight=w, alpha=penalty[0] if penalty else 0)

    arguments = (*noisy_plane(rng, n, 4), rng.uniform(1, 2, n), *([alpha] if alpha else []))
    check_grads(jax.jit(solve), arguments, order=1, eps=1e-6, rtol=1e-6, atol=1e-6)


def test_gradient_on_balanced_one_hot_columns(jax, rng):
    X, y = np.eye(3)[np.arange(30) % 3], rng.normal(size=30)
    by_X, by_y = jax.grad(lambda X, y: xpreg.lstsq(X, y)[0][0], (0, 1))(X, y)
    assert np.isfinite(by_X).all()
    assert_close(by_y, np.linalg.pinv(X - X.mean(0), 1e-10)[0], 0, 1e-14)


def test_torch_gradients(rng):
    torch = pytest.importorskip("torch")
    arguments = [torch.tensor(array, requires_grad=True) for array in noisy_plane(rng, 12)]
    assert torch.autograd.gradcheck(xpreg.lstsq, arguments)


def test_fit_under_a_trace_points_to_lstsq(jax, rng):
    with pytest.raises(TypeError, match=r"xpreg\.lstsq"):
        jax.jit(lambda X, y: xpreg.fit(X, y).coef)(*noisy_plane(rng))


def test_shapes_are_checked():
    with pytest.raises(InputError, match="y must have shape"):
        xpreg.lstsq(np.ones((2, 5, 3)), np.ones(5))


@pytest.mark.parametrize("alpha", [0, 0.1])
def test_wide_with_mixed_units(xp, rng, alpha):
    X, y = xp.stored(rng.normal(size=(5, 14)) * 10.0 ** rng.integers(-5, 6, 14), rng.normal(size=5))
    assert_close(
        xpreg.lstsq(xp(X), xp(y), alpha=alpha)[0], exact(X, y, alpha=alpha).coef, xp.tolerance(1e-8)
    )


def test_very_wide(rng):
    X, y = rng.normal(size=(10, 100_000)), rng.normal(size=10)
    assert_close(xpreg.lstsq(X, y)[0], np.linalg.pinv(X - X.mean(0), 1e-10) @ y, 0, 1e-15)


def test_a_frame_goes_by_position_and_holds_only_numbers(pd, rng):
    X, y = noisy_plane(rng)
    assert_close(xpreg.lstsq(pd.DataFrame(X, columns=list("aab")), y)[0], exact(X, y).coef)
    coded = pd.DataFrame({"x": X[:, 0], "site": pd.Categorical(np.arange(len(y)) % 3)})
    with pytest.raises(xpreg.errors.InputTypeError, match="'site' is categorical"):
        xpreg.lstsq(coded, y)


def test_a_wide_design_with_offsets_traced_in_float32(jax, rng):
    """The rounding of its means is no direction of the data."""
    with jax.enable_x64(False):
        solve = jax.jit(xpreg.lstsq)
        for _ in range(30):
            X = (rng.normal(1000, 1, (40, 60)) * 10 ** rng.uniform(-2, 4, 60)).astype("f4")
            y, centred = rng.normal(size=40).astype("f4"), X - X.mean(axis=0, dtype=float)
            expected = np.linalg.lstsq(centred[1:], y[1:] - y.mean(dtype=float))[0]
            assert_close(solve(X, y)[0], expected, 0, 0.01 * abs(expected).max())


@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("n", [2, 12])
def test_a_problem_without_weight_spoils_no_other(rng, fit_intercept, n):
    X, y, w = rng.normal(size=(2, n, 3)), rng.normal(size=(2, n)), np.arange(2.0).repeat(n)
    coef, _ = xpreg.lstsq(X, y, sample_weight=w.reshape(2, n), fit_intercept=fit_intercept)
    assert np.isnan(coef[0]).all()
    assert_close(coef[1], exact(X[1], y[1], fit_intercept=fit_intercept).coef)


@pytest.mark.parametrize("alpha", [-1.0, np.nan, np.inf])
def test_a_bad_penalty_in_an_array_gives_nan(rng, alpha):
    assert np.isnan(xpreg.lstsq(*noisy_plane(rng), alpha=np.array(alpha))[0]).all()
