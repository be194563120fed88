"""Leave-one-out where a leverage is nearly 1, against a refit in fractions for each row."""

from fractions import Fraction

import numpy as np
import pytest
from scipy import sparse

import xpreg
from tests.support import eliminate, rational
from xpreg.solve.leave_one_out import driver

pytest.importorskip("sklearn")

ALPHAS = [1e-5, 0.1, 10.0]


def refit_errors(X, y, weights, intercept, alpha):
    """By ridge in its dual form. The intercept is a constant column with next to no penalty."""
    X, y, errors = rational(X), rational(y), []
    K = X @ X.T + intercept * 10**80
    for row in range(len(y)):
        others = np.flatnonzero((weights > 0) & (np.arange(len(y)) != row))
        noise = np.diag(Fraction(alpha) / rational(weights[others]))
        dual = eliminate(K[np.ix_(others, others)] + noise, y[others])[0]
        errors.append(weights[row] * float(y[row] - K[row, others] @ dual) ** 2)
    return errors


def outlier(X, weights):
    X[0, 2] = 1e7


def one_off_column(X, weights):
    X[:, 2], X[0, 2] = 0, 1e9


def heavy_weight(X, weights):
    weights[0], weights[3] = 1e10, 0


def huge_row(X, weights):
    X[:, 1] += 2.0**30
    X[0] *= 2.0**20


def most_columns_large(X, weights):
    X[:, :5] = 1e7 * (np.arange(len(X))[:, None] ** np.arange(1, 6) % 11)[:, : X.shape[1]]


def large_with_a_copied_row(X, weights):
    X *= 1e6
    X[1] = X[0]


@pytest.mark.parametrize("intercept", [False, True])
@pytest.mark.parametrize("d", [3, 80])
@pytest.mark.parametrize(
    "change",
    [outlier, one_off_column, heavy_weight, huge_row, most_columns_large, large_with_a_copied_row],
)
def test_each_error_is_that_of_a_refit(rng, change, d, intercept):
    X = rng.integers(1, 9, (7, d)) * (rng.random((7, d)) < (0.08 if d > 7 else 1)) * 1.0
    Y, weights = rng.integers(-50, 50, (7, 2)) * 1.0, np.ones(7)
    change(X, weights)
    expected = np.array([refit_errors(X, Y[:, 1], weights, intercept, a) for a in ALPHAS]).T
    for given in (X, sparse.csr_array(X)):
        model = xpreg.RidgeCV(ALPHAS, fit_intercept=intercept, store_cv_results=True)
        errors = model.fit(given, Y, weights).cv_results_[:, 1]
        np.testing.assert_allclose(errors, expected, rtol=1e-5, atol=1e-8)


@pytest.mark.parametrize("intercept", [False, True])
def test_copied_and_empty_sparse_rows_take_no_second_decomposition(rng, monkeypatch, intercept):
    monkeypatch.delattr(driver, "with_same_row_gram")
    X, y = rng.poisson(0.1, (9, 90)) * 1.0, rng.normal(size=9)
    X[1], X[2] = X[0], 0
    model = xpreg.RidgeCV([1e-10], fit_intercept=intercept, store_cv_results=True)
    expected = refit_errors(X, y, np.ones(9), intercept, 1e-10)
    np.testing.assert_allclose(model.fit(sparse.csr_array(X), y).cv_results_[:, 0], expected, 1e-9)
