"""F tests of linear restrictions L · parameters = values: F = eᵀ (L V Lᵀ)⁻¹ e / q.

Here e is the discrepancy, V the parameters' covariance, and q the rank of L.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from xpreg.backends import HOST, Floats, to_host
from xpreg.errors import InferenceError, InputError
from xpreg.inference.diagnostics import bread_root
from xpreg.inference.distribution import CANCELLED, DEGENERATE, UNMEASURED, SamplingDistribution
from xpreg.linalg import row_norms
from xpreg.solve import System

#: A restriction that adds less than this share to the others follows from them.
_REDUNDANT = 1e-13


class WaldTest(NamedTuple):
    """An F test. With several targets, `statistic` and `p_value` have one entry for each."""

    statistic: Any
    p_value: Any
    df_numerator: int
    df_denominator: int


def restrictions_test(distribution: SamplingDistribution, L: Floats, values: Floats) -> WaldTest:
    identification = distribution.diagnostics.identification
    if values.shape not in ((), (len(L),)):
        raise InputError(f"values must be one number, or {len(L)}; got {values.shape}.")
    if distribution.diagnostics.solution.effects is not None and L[:, 0].any():
        raise InferenceError("The absorbed effects hold the intercept, so it cannot be tested.")
    if not np.all(identification.estimable(L)):
        raise InferenceError("The design does not identify these restrictions: see summary().")
    # The same functions, of [the prediction at the centre, coef].
    centred = np.concat([L[:, :1], L[:, 1:] - L[:, :1] * identification.centre], axis=1)
    test = _wald(distribution, centred, L @ distribution.parameters.T - values[..., None])
    if test.df_numerator < len(L):
        raise InputError("Some restrictions are empty, or follow from others. Remove those.")
    return test


def overall_test(distribution: SamplingDistribution) -> WaldTest:
    """That A · coef = 0, for the centred A where the model has a constant."""
    diagnostics = distribution.diagnostics
    reduced = diagnostics.centred or diagnostics.reduced
    q, A = reduced.df.model, to_host(reduced.A)
    explained = A @ diagnostics.solution.coef
    if q == 0 or distribution.covariance.roots is None:
        with HOST.scope():
            return _f_test(distribution, (row_norms(explained.T) / distribution.sigma) ** 2 / q, q)
    if reduced is diagnostics.reduced:
        P = diagnostics.bread_root
    else:
        with reduced.backend.scope(), HOST.scope():
            P = bread_root(System(reduced))
    # Rows of A that only rounding fills would pass for restrictions, so take q orthonormal ones.
    combinations = (A @ P[1:, 1:]).T
    L = np.concat([np.zeros((q, 1)), combinations @ A], axis=1)
    return _wald(distribution, L, combinations @ explained)


def _wald(distribution: SamplingDistribution, L: Floats, discrepancies: Floats) -> WaldTest:
    """For an L over [the prediction at the centre, coef], and a column of e for each target."""
    classical = L @ distribution.diagnostics.bread_root
    sizes = row_norms(classical)[:, None]
    sizes[sizes == 0] = 1
    U, singular_values, _ = np.linalg.svd(classical / sizes, full_matrices=False)
    kept = singular_values > _REDUNDANT * singular_values[0]
    # These combinations of the restrictions are uncorrelated under classical errors.
    combinations = (U[:, kept] / singular_values[kept] / sizes).T
    statistics = [
        _mean_square(distribution, target, combinations @ L, combinations @ discrepancy)
        for target, discrepancy in enumerate(discrepancies.T)
    ]
    return _f_test(distribution, np.asarray(statistics), int(kept.sum()))


def _mean_square(distribution: SamplingDistribution, target: int, L: Floats, e: Floats) -> float:
    """eᵀ (L V Lᵀ)⁻¹ e over e's length, or NaN where L V Lᵀ is not positive definite."""
    root, sigma = L @ distribution.centred_root(target), distribution.sigma[target]
    negative, unmeasured = (
        distribution.covariance.negative_roots,
        distribution.covariance.unmeasured,
    )
    too_few_clusters = distribution.covariance.n_groups and len(e) > distribution.df
    if too_few_clusters or not len(e) or not np.all(np.isfinite(root)):
        return math.nan
    if unmeasured is not None and np.linalg.vector_norm(L @ unmeasured[target]) > UNMEASURED:
        return math.nan
    U, values, _ = np.linalg.svd(root, full_matrices=False)
    if sigma == 0:
        return math.inf if np.any(e) else math.nan
    if len(values) < len(e) or values[-1] < DEGENERATE * max(values[0], sigma):
        return math.nan
    whitened = e @ U / values
    if negative is None:
        return float(np.mean(whitened**2))
    N = (U / values).T @ L @ negative[target]
    shares, V = np.linalg.eigh(np.eye(len(e)) - N @ N.T)
    return float(np.mean((whitened @ V) ** 2 / shares)) if shares[0] > CANCELLED else math.nan


def _f_test(distribution: SamplingDistribution, statistic: Floats, q: int) -> WaldTest:
    from scipy import special

    return WaldTest(statistic, special.fdtrc(q, distribution.df, statistic), q, distribution.df)
