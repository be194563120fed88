"""Test data, and least squares in exact arithmetic."""

import os
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

import xpreg
from xpreg.backends import compiled
from xpreg.data.reads import count_rows_read

ROOT = Path(__file__).parents[1]


def host(array):
    if hasattr(array, "__cuda_array_interface__") and hasattr(array, "get"):
        return array.get()
    if type(array).__module__.startswith("array_api_strict"):
        return np.from_dlpack(array)
    return np.asarray(array.cpu() if getattr(array, "is_cuda", False) else array)


def assert_close(actual, expected, rtol=1e-12, atol=0.0):
    actual, expected = host(actual), host(expected)
    assert actual.shape == expected.shape
    np.testing.assert_allclose(actual.astype(float), expected, rtol=rtol, atol=atol)


def assert_same_plane(fit, expected, rtol=1e-12):
    floor = rtol * 1e-3 * np.max(np.abs(host(expected.coef)))
    assert_close(fit.coef, expected.coef, rtol, floor)
    assert_close(fit.intercept, expected.intercept, rtol, floor)


def noisy_plane(rng, n=200, d=3, noise=0.5):
    X = rng.normal(size=(n, d)) + rng.uniform(-3, 3, d)
    return X, 7 + X @ np.linspace(1, 2, d) + noise * rng.normal(size=n)


def sparse_plane(rng, n, d, per_row=3):
    from scipy import sparse

    columns = np.sort(rng.integers(d - per_row + 1, size=(n, per_row))) + np.arange(per_row)
    starts = per_row * np.arange(n + 1, dtype="i4")
    parts = rng.normal(size=n * per_row), columns.ravel().astype("i4"), starts
    X = sparse.csr_array(parts, (n, d))
    return X, 2 + X @ rng.normal(size=d) + 0.5 * rng.normal(size=n)


def conditioned(rng, n, d, condition, noise=0.0):
    """Columns of about unit length whose singular values span `condition`."""
    U = np.linalg.qr(rng.normal(size=(n, d)))[0]
    V = np.linalg.qr(rng.normal(size=(d, d)))[0]
    X = (U * np.geomspace(1, 1 / condition, d)) @ V.T * np.sqrt(n)
    return X, 1 + X @ rng.uniform(1, 2, d) + noise * rng.normal(size=n)


@contextmanager
def array_api_kernels():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(compiled, "IN_USE", None)
        yield


def in_batches(size, *arrays):
    return [tuple(a[i : i + size] for a in arrays) for i in range(0, len(arrays[0]), size)]


def fit_and_passes(X, y, **options):
    """The fit, and how many times it read the rows. Samples count as their share."""
    with count_rows_read() as sizes:
        fit = xpreg.fit(X, y, **options)
    return fit, sum(sizes) / len(y)


def outside(name, variable):
    """A folder of test material that the repository does not hold."""
    folder = Path(os.environ.get(variable, ROOT.parent / "shared" / name))
    if not folder.is_dir():
        pytest.skip(f"neither ../shared/{name} nor ${variable} exists")
    return folder


class Exact(NamedTuple):
    coef: np.ndarray
    intercept: float
    rank: int
    rss: float


def _whole_numbers(values):
    """Integers and one denominator that give `values` exactly."""
    values = np.asarray(values)
    values = values if values.dtype == object else values.astype(float)
    ratios = [value.as_integer_ratio() for value in values.ravel().tolist()]
    common = max(denominator for _, denominator in ratios)
    numbers = [numerator * (common // denominator) for numerator, denominator in ratios]
    return np.array(numbers, dtype=object).reshape(np.shape(values)), common


rational = np.vectorize(Fraction, otypes=[object])


def eliminate(matrix, right):
    """A solution of a consistent positive semidefinite system, and its rank."""
    table = np.column_stack([matrix, right])
    pivots = []
    for j in range(len(right)):
        if table[j, j]:
            row = table[j] / table[j, j]
            table = table - np.outer(table[:, j], row)
            table[j] = row
            pivots.append(j)
    return np.array([table[j, -1] * (j in pivots) for j in range(len(right))]), len(pivots)


def exact(X, y, weights=None, fit_intercept=True, alpha=0):
    """The solution of least norm for the values as stored, in rational arithmetic.

    Pass integers past 2⁵³ as Python objects.
    """
    Z, unit = _whole_numbers(np.column_stack([np.ones(len(y)), X, y]))
    w, weight_unit = _whole_numbers(np.ones(len(y)) if weights is None else weights)
    sums = (Z.T * w) @ Z * Fraction(1, unit * unit * weight_unit)
    means = sums[0, 1:] / sums[0, 0] * fit_intercept
    S = sums[1:, 1:] - np.outer(means, means) * sums[0, 0]
    A, b = S[:-1, :-1], S[:-1, -1]
    coef, rank = eliminate(A, b)
    if alpha:
        coef = eliminate(A + np.diag([Fraction(alpha)] * len(b)), b)[0]
    elif rank < len(b):
        coef = A @ eliminate(A @ A, b)[0]
    rss = S[-1, -1] - 2 * coef @ b + coef @ A @ coef
    return Exact(coef.astype(float), float(means[-1] - means[:-1] @ coef), rank, float(rss))


def worst_gains(coef, gradient, l1=0.0, lower=-np.inf, upper=np.inf):
    """How fast the cost falls as each slope moves the better way. At an optimum it does not."""
    rising = np.where(coef >= upper, -np.inf, np.where(coef < 0, l1, -l1) - gradient)
    falling = np.where(coef <= lower, -np.inf, np.where(coef > 0, l1, -l1) + gradient)
    return np.maximum(rising, falling)


def assert_optimal(fit, X, y, tolerance=1e-12):
    """The optimality conditions of a fit without weights, for unit columns and targets."""
    centred = fit.solution.fit_intercept
    A, Y = X - centred * X.mean(axis=0), (y - centred * y.mean(axis=0)).reshape(len(y), -1)
    scale, (lower, upper) = X.std(axis=0) ** fit.standardize, fit.bounds or (-np.inf, np.inf)
    norms, alphas = np.linalg.norm(A, axis=0), np.resize(fit.alpha, Y.shape[1])
    for w, c, alpha in zip(np.atleast_2d(fit.coef), Y.T, alphas, strict=True):
        assert ((lower <= w) & (w <= upper)).all()
        gradient = (A @ w - c) @ A + alpha * scale**2 * w
        gains = worst_gains(w, gradient, fit.l1 * scale, lower, upper)
        assert (gains <= tolerance * norms * (np.linalg.norm(c) + np.linalg.norm(norms * w))).all()


def householder_error(X, y, coef):
    """The error of LAPACK's QR, the worst of three row orders since any one may be lucky."""
    errors = []
    for seed in range(3):
        Z = np.random.default_rng(seed).permutation(np.c_[np.ones(len(y)), X, y])
        Q, R = np.linalg.qr(Z[:, :-1])
        errors.append(np.linalg.norm(np.linalg.solve(R, Q.T @ Z[:, -1])[1:] - coef))
    return max(errors)


def real_data(name):
    """A regression data set that statsmodels or scikit-learn ships."""
    if name == "diabetes":
        return pytest.importorskip("sklearn.datasets").load_diabetes(return_X_y=True, scaled=False)
    if name == "linnerud":
        return pytest.importorskip("sklearn.datasets").load_linnerud(return_X_y=True)
    data = getattr(pytest.importorskip("statsmodels.api").datasets, name).load_pandas()
    return data.exog.select_dtypes("number").to_numpy(float), data.endog.to_numpy(float)
