"""Which route a fit takes, and in how many passes. Its speed follows from these."""

import numpy as np
import pytest

import xpreg
from tests.support import assert_close, conditioned, fit_and_passes, noisy_plane, real_data
from xpreg.backends import compiled
from xpreg.factor import moments, route, subspace
from xpreg.solve import refine

pytestmark = [
    pytest.mark.filterwarnings("ignore::xpreg.errors.RankWarning"),
    pytest.mark.usefixtures("each_kernel_set"),
]

UNREFINED = xpreg.ClosedForm(refine=False)


@pytest.fixture
def taken(monkeypatch):
    """Fits, and gives the routes that made a factor and the whole passes."""

    def watch(name):
        def watched(*arguments, **keywords):
            if (factor := original(*arguments, **keywords)) is not None:
                routes.append(name)
            return factor

        original = getattr(route, f"by_{name}")
        monkeypatch.setattr(route, f"by_{name}", watched)

    def taken(X, y, solver=UNREFINED, **options):
        routes.clear()
        passes = fit_and_passes(X, y, solver=solver, **options)[1]
        return *routes, int(passes)

    routes = []
    for name in ("householder", "cholesky", "second_pass", "float32_products"):
        watch(name)
    return taken


@pytest.mark.parametrize(
    ("condition", "noise", "options", "expected"),
    [
        (1, 1, {}, ("cholesky", 1)),
        (1, 1, {"alpha": 2.0}, ("cholesky", 1)),
        (1, 1, {"alpha": xpreg.CrossValidation()}, ("cholesky", 1)),
        (1, 1, {"cov_type": "HC3"}, ("cholesky", 2)),
        (1, 0, {}, ("cholesky", 2)),
        (200, 1, {}, ("cholesky", 2)),
        (200, 1, {"alpha": 2.0}, ("second_pass", 2)),
        (200, 1, {"fit_intercept": False}, ("second_pass", 2)),
        (200, 1, {"cov_type": "HC1"}, ("second_pass", 3)),
        (1e10, 1, {}, ("second_pass", 2)),
    ],
)
def test_float64(taken, rng, condition, noise, options, expected):
    assert taken(*conditioned(rng, 20_000, 12, condition, noise), **options) == expected


@pytest.mark.parametrize("shape", [(1000, 5), (300, 200), (100, 400)])
def test_small_or_wide_data_takes_householder(taken, rng, shape):
    assert taken(*noisy_plane(rng, *shape)) == ("householder", 1)


def test_large_nearly_square_data_tries_the_compiled_gram_pass(taken, rng):
    tried = compiled.IN_USE is not None
    assert taken(*noisy_plane(rng, 500, 250)) == ("cholesky" if tried else "householder", 1)
    assert taken(*conditioned(rng, 500, 250, 1e6, 1)) == ("householder", 1 + tried)


def test_folds_share_one_pass(taken, rng):
    X, y = noisy_plane(rng, 30_000, 12)
    assert taken(X, y, alpha=xpreg.CrossValidation(3)) == (*["cholesky"] * 3, 1)


@pytest.mark.parametrize(
    ("shape", "condition", "options", "expected"),
    [
        ((300_000, 5), 1, {}, ("float32_products", 1)),
        ((30_000, 40), 1, {}, ("float32_products", 1)),
        ((12_000, 100), 1, {}, ("float32_products", 2)),
        ((20_000, 40), 1, {}, ("cholesky", 1)),
        ((30_000, 40), 30, {}, ("cholesky", 1)),
        ((30_000, 40), 1, {"alpha": 1.0}, ("cholesky", 1)),
        ((30_000, 40), 1, {"cov_type": "HC1"}, ("cholesky", 2)),
    ],
)
def test_float32(taken, rng, monkeypatch, float32_products, shape, condition, options, expected):
    X, y = (array.astype("f4") for array in conditioned(rng, *shape, condition, 0.5))
    rows, gram = {"float32": 0, "float64": 0}, moments.gram

    def counting(some, origin):
        rows[origin.shift.dtype.name] += len(some)
        return gram(some, origin)

    monkeypatch.setattr(moments, "gram", counting)
    assert taken(X, y, **options) == expected
    assert (rows["float64"] < len(y) / 10) == (expected[0] == "float32_products")


def test_compiled_float64_products_serve_float32_data_until_it_is_wide(taken, rng):
    narrow, wide = ([a.astype("f4") for a in noisy_plane(rng, 6000, d, 10)] for d in (200, 260))
    quick = compiled.IN_USE and compiled.IN_USE.beats_blas(200**2)
    assert taken(*narrow)[0] == ("cholesky" if quick else "float32_products")
    assert taken(*wide)[0] == "float32_products"


def test_refinement_runs_where_it_gains_digits_and_is_affordable(taken, rng):
    default, cheap = xpreg.ClosedForm(), compiled.IN_USE is not None
    assert taken(*noisy_plane(rng, 20_000, 12), solver=default) == ("cholesky", 1)
    assert taken(*conditioned(rng, 20_000, 12, 1e4, 1), solver=default) == ("second_pass", 3)
    assert taken(*conditioned(rng, 200_000, 12, 1e4, 1), solver=default)[1] == 2 + cheap
    # Compiled, it takes the residual pass's place.
    assert taken(*conditioned(rng, 20_000, 12, 200, 1), solver=default) == ("cholesky", 3 - cheap)


def test_large_data_is_refined_only_for_a_great_loss(taken, rng, monkeypatch):
    monkeypatch.setattr(refine, "_AFFORDABLE_COMPILED", 0)
    monkeypatch.setattr(refine, "_AFFORDABLE", 0)
    X, y = noisy_plane(rng, 20_000, 12)
    default, cheap = xpreg.ClosedForm(), compiled.IN_USE is not None
    assert taken(X + 1000, y + 18_000, solver=default) == ("cholesky", 1)
    X += 1e6
    assert taken(X, X.sum(1) + 1e-3, solver=default)[1] >= 2 + cheap
    assert taken(*conditioned(rng, 20_000, 12, 1e4, 1), solver=default)[1] == 2 + cheap


def test_the_readme_example_takes_one_gram_pass_and_no_svd(taken, sm, monkeypatch):
    X, y = real_data("randhie")
    monkeypatch.delattr(subspace, "_choose_pivots")
    assert taken(X, y, solver=None) == ("cholesky", 1)
    assert_close(xpreg.fit(X, y).coef, sm.OLS(y, sm.add_constant(X)).fit().params[1:], 1e-11)


@pytest.mark.parametrize("condition", [1e3, 1e7, 1e11])
@pytest.mark.parametrize("n_weak", [2, 10])
def test_the_second_pass_finds_singular_values_to_epsilon(taken, rng, condition, n_weak):
    """A Gram matrix alone would give them to √ε."""
    values = np.r_[np.ones(12 - n_weak), np.geomspace(1e-2, 1 / condition, n_weak)]
    U, V = np.linalg.qr(rng.normal(size=(5000, 13)))[0], np.linalg.qr(rng.normal(size=(12, 12)))[0]
    X, y = U[:, 1:] * values @ V, U[:, 0]
    assert taken(X, y) == ("second_pass", 2)
    R = xpreg.fit(X, y, solver=UNREFINED).solution.factor.R[1:13, 1:13]
    assert_close(np.linalg.svdvals(R), np.linalg.svdvals(X - X.mean(0)), 0, 2e-14)
