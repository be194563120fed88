"""Seeded data, with the answers that errors are measured from."""

import functools
import warnings

import numpy as np
from scipy import sparse

import xpreg

_CONDITION = {"mixed": 10, "correlated": 100, "ill-conditioned": 1e3, "condition 1e10": 1e10}


class Problem:
    def __init__(self, n, d, kind="offset", dtype="float64", order="C"):
        rng = np.random.default_rng(0)
        X = rng.standard_normal((n, d))
        if kind in _CONDITION:
            X *= np.geomspace(1, 1 / _CONDITION[kind], d)
            X = X @ np.linalg.qr(rng.standard_normal((d, d)))[0]
            X /= X[:10_000].std(axis=0)
        if kind == "dummy trap":
            X[:, :4] = np.eye(4)[rng.integers(4, size=n)]
        y = X @ rng.standard_normal(d) + (kind != "exact fit") * rng.standard_normal(n)
        if kind in ("mixed", "correlated"):
            X *= np.geomspace(1, 1000, d)
            X += 100
        elif kind in ("offset", "exact fit"):
            X += rng.uniform(1, 5, d)
        self.X, self.y = np.asarray(X, dtype, order=order), y.astype(dtype)

    @functools.cached_property
    def optimum(self):
        return self._reference(refine=False)

    @functools.cached_property
    def _refined(self):
        return functools.cache(lambda intercept: self._reference(True, intercept).coef)

    def _reference(self, refine, intercept=True):
        with warnings.catch_warnings(action="ignore", category=xpreg.errors.RankWarning):
            solver = xpreg.ClosedForm(refine)
            return xpreg.fit(self.X, self.y.astype(float), fit_intercept=intercept, solver=solver)

    def error(self, coef, intercept=True):
        """Relative, in the slopes, from the refined fit that the tests hold to exact arithmetic."""
        expected = self._refined(intercept)
        return float(np.linalg.norm(np.asarray(coef, float) - expected) / np.linalg.norm(expected))

    def excess(self, coef, intercept):
        """How far the squared cost is above its least, relative to that."""
        best = self.optimum
        coef, intercept = np.asarray(coef, float) - best.coef, float(intercept) - best.intercept
        return float(2 * xpreg.cost(coef, intercept, self.X, np.zeros(len(self.y))) / best.rss)


_LAST = {}


def problem(*description):
    """Only the latest problem is kept, and it is let go before the next is made."""
    if description not in _LAST:
        _LAST.clear()
        _LAST[description] = Problem(*description)
    return _LAST[description]


def words(n, d, per_row, zipf):
    """Sparse rows of so many values. With `zipf` they are TF-IDF rows, of unit length."""
    rng = np.random.default_rng(0)
    shares = 1 / np.arange(1, d + 1) if zipf else np.ones(d)
    # Each row takes its first distinct draws.
    drawn = rng.choice(d, (n, 3 * per_row), p=shares / shares.sum())
    order = np.argsort(drawn, axis=1, stable=True)
    ordered, fresh = np.take_along_axis(drawn, order, axis=1), np.ones(drawn.shape, bool)
    np.put_along_axis(fresh, order[:, 1:], ordered[:, 1:] != ordered[:, :-1], axis=1)
    kept = fresh & (np.cumsum(fresh, axis=1) <= per_row)
    starts = np.r_[0, np.cumsum(kept.sum(axis=1))].astype(np.int32)
    X = sparse.csr_array(
        (rng.exponential(size=starts[-1]), drawn[kept].astype(np.int32), starts), (n, d)
    )
    X.sort_indices()
    if zipf:
        X.data *= 1 + np.log(n / (1 + np.bincount(X.indices, minlength=d)))[X.indices]
        X.data /= np.repeat(np.sqrt(X.power(2).sum(axis=1)), np.diff(starts))
    return X, X @ rng.normal(size=d) + rng.normal(size=n)
