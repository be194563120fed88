"""Where many more slopes are free than there are rows, Newton's method on the rows' multipliers.

With a ridge term, w(μ) = `best_against`(Aᵀμ) is optimal where A w(μ) + μ = c. That equation is the
gradient of a concave function, and is linear in pieces, so semismooth Newton steps solve it.
"""

from __future__ import annotations

import numpy as np

from xpreg.backends import HOST, Floats, Integers, to_host
from xpreg.factor.subspace import row_space
from xpreg.solve.selection.separable import Segments, Separable

_MOST_STEPS = 100
#: The method of multipliers meets an equation ever more closely as its slack falls.
_SLACKS = (1e-1, 1e-3, 1e-5, 1e-7, 1e-9, 1e-11, 1e-11)


def with_ridge(A: Floats, c: Floats, penalty: Separable, residual: Floats) -> Floats:
    """Near the optimum of ½ ‖A w − c‖² + penalty(w), from a guess at its residual."""
    return penalty.best_against(_multipliers(A, c, penalty, residual, 1.0) @ A)


def dependencies(
    A: Floats, rounding: float, columns: Integers, scale: Floats
) -> tuple[Integers, Floats]:
    """Those of `columns` that can trade slopes, and a basis of their scaled rows, as columns."""
    subspace = None
    if len(columns) > 1:
        R = HOST.qr_r(HOST.from_host(A[:, columns] / scale[columns]))
        subspace = row_space(HOST, R, rounding * HOST.column_norms(R), R.shape[0])
    if subspace is None:
        return columns[:0], np.zeros((0, 0))
    dependent = list(subspace.dependent)
    return columns[dependent], to_host(subspace.basis)[dependent]


def orthonormal_rows(basis: Floats) -> Floats:
    return np.linalg.qr(basis[:, basis.any(axis=0)])[0].T


def unrelated_sets(basis: Floats) -> list[Integers]:
    """The basis's rows, in sets that share none of its vectors."""
    from scipy.sparse import block_array, csgraph, csr_array

    links = csr_array(basis != 0)
    graph = block_array([[None, links], [links.T, None]])
    labels = csgraph.connected_components(graph, directed=False)[1][: len(basis)]
    return [np.flatnonzero(labels == label) for label in np.unique(labels)]


def least_norm(
    A: Floats, rounding: float, ties: Segments, scale: Floats, w: Floats
) -> tuple[Floats, float] | None:
    """The least ‖scale · v‖ within `ties` for which A v = A w. None where w is the only such v.

    With it comes how far scale · v is from what its multipliers give, which at the least is zero.
    """
    columns, basis = dependencies(A, rounding, np.flatnonzero(ties.low < ties.high), scale)
    if not len(columns):
        return None
    B, scale = orthonormal_rows(basis), scale[columns]
    ones, low, high = np.ones(len(columns)), ties.low[columns], ties.high[columns]
    norm = Separable(ones, 0 * ones, low * scale, high * scale, ones)
    multipliers = target = B @ (w[columns] * scale)
    for slack in _SLACKS:
        multipliers = _multipliers(B, target + slack * multipliers, norm, multipliers, slack)
        least = norm.best_against(multipliers @ B)
        if np.abs(B @ least - target).max(initial=0) <= rounding * np.abs(least).max():
            break
    # Large multipliers blur w(μ), so the free slopes are solved for directly.
    w, free = w.copy(), norm.is_free(least)
    if free.any() and len(B):
        least[free] = np.linalg.lstsq(B[:, free], target - B[:, ~free] @ least[~free])[0]
        multipliers = (
            multipliers + np.linalg.lstsq(B[:, free].T, (least - multipliers @ B)[free])[0]
        )
    w[columns] = np.select([least <= norm.lower, least >= norm.upper], [low, high], least / scale)
    return w, float(np.abs(norm.best_against(multipliers @ B) - least).max())


def _multipliers(A: Floats, c: Floats, penalty: Separable, start: Floats, slack: float) -> Floats:
    """μ with A w(μ) + slack · μ = c, or the nearest that the steps come to it."""
    multipliers = start
    for _ in range(_MOST_STEPS):
        correlations = multipliers @ A
        w = penalty.best_against(correlations)
        free = penalty.is_free(w)
        B = A[:, free] / np.sqrt(penalty.ridge[free])
        if (R := HOST.cholesky(HOST.from_host(B @ B.T + slack * np.eye(len(A))))) is None:
            break
        right = HOST.from_host(c - slack * multipliers - A @ w)[:, None]
        step = to_host(HOST.solve_upper(R, HOST.solve_upper(R, right, transpose=True)))[:, 0]
        change = step @ A
        there = penalty.best_against(correlations + change)
        same_piece = np.where(
            free, np.sign(there) * penalty.l1 == np.sign(w) * penalty.l1, there == w
        )
        if (same_piece & (penalty.is_free(there) == free)).all():
            return multipliers + step
        rise, bend = float(step @ (c - slack * multipliers)), slack * float(step @ step)
        length = _best_length(penalty, correlations, change, rise, bend)
        if not length:
            break
        multipliers = multipliers + length * step
    return multipliers


def _best_length(
    penalty: Separable, correlations: Floats, change: Floats, rise: float, bend: float
) -> float:
    """Up to 1, where the dual function stops rising along a step."""
    from scipy.optimize import brentq

    def derivative(length: float) -> float:
        w = penalty.best_against(correlations + length * change)
        return float(rise - length * bend - change @ w)

    if not derivative(0.0) > 0:
        return 0.0
    if derivative(1.0) >= 0:
        return 1.0
    return float(brentq(derivative, 0.0, 1.0, xtol=1e-300, rtol=1e-4, disp=False))
