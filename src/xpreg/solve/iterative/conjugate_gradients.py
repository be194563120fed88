"""Hestenes and Stiefel's conjugate gradients for H s = b, on each column of b in step."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from xpreg.backends import Floats, Mask

#: A squared residual so far above its least has met a direction that H does not have.
_BLOWN_UP = 1e8


class Run(NamedTuple):
    solution: Floats
    #: The first column's step lengths, and the shares of each direction kept in the next.
    lengths: list[float]
    ratios: list[float]

    @property
    def least_eigenvalue(self) -> float:
        """Of the preconditioned H, among those that b has a part in: that of Lanczos's matrix."""
        from scipy.linalg import eigvalsh_tridiagonal

        if not self.lengths:
            return 1.0
        inverse, ratios = 1 / np.array(self.lengths), np.array(self.ratios[:-1])
        diagonal = inverse + np.r_[0.0, ratios * inverse[:-1]]
        beside = np.sqrt(ratios) * inverse[:-1]
        return float(eigvalsh_tridiagonal(diagonal, beside, select="i", select_range=(0, 0))[0])


def inner(a: Floats, b: Floats) -> Floats:
    """Of each pair of columns. BLAS would wake threads that then spin on the passes' cores."""
    return np.asarray(np.einsum("jk,jk->k", a, b))


def conjugate_gradients(
    multiply: Callable[[Floats], Floats],
    right: Floats,
    inverse_diagonal: Floats,
    is_done: Callable[[Floats, Floats, Floats], Mask],
) -> Run:
    """`is_done` is given s, the residual, and its norm in the preconditioner's units.

    A zero in `inverse_diagonal` holds that entry of s at zero.
    """
    solution, residual = np.zeros_like(right), right.copy()
    direction = inverse_diagonal * residual
    square = least = inner(residual, direction)
    run = Run(solution.copy(), [], [])
    active = (square > 0) & ~is_done(solution, residual, np.sqrt(square))
    while active.any():
        product = multiply(direction)
        curvature = inner(direction, product)
        active &= curvature > 0
        length = np.where(active, square / curvature, 0.0)
        solution += length * direction
        residual -= length * product
        preconditioned = inverse_diagonal * residual
        previous, square = square, inner(residual, preconditioned)
        ratio = np.where(active, square / previous, 0.0)
        direction = preconditioned + ratio * direction
        if active[0]:
            run.lengths.append(float(length[0]))
            run.ratios.append(float(ratio[0]))
        least = np.minimum(least, square)
        active &= square <= _BLOWN_UP * least
        np.copyto(run.solution, solution, where=active & (square <= 100 * least))
        active &= (square > 0) & ~is_done(solution, residual, np.sqrt(square))
    return run
