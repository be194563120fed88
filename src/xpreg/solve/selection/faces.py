"""Newton's step on a face: min ½ ‖B s − r‖² + ½ sᵀ diag(ridge) s + pull · s, over some columns B.

Each kind takes the gradient at s = 0, and the residual r and `pull` that it came from.
"""

from __future__ import annotations

from typing import NamedTuple, Protocol, cast

import numpy as np

from xpreg.backends import HOST, Floats, Integers, positions, to_host
from xpreg.data import EPSILON
from xpreg.linalg import least_singular_value

#: The most error that one step from a Cholesky factor may leave. Later steps remove it.
_MOST_CONTRACTION = 1e-4


class Step(NamedTuple):
    direction: Floats
    #: Whether the cost falls along it without end, until a slope meets a kink.
    is_ray: bool = False
    #: The positions of columns that the others span, and that it leaves where they are.
    idle: Integers = positions.NONE


class Face(Protocol):
    #: The share of a step that is its error.
    contraction: float
    is_singular: bool

    def step(self, gradient: Floats, residual: Floats, pull: Floats, noise: float) -> Step:
        """`noise` is that of the gradient of a unit column."""


class Cholesky:
    """For a well-conditioned matrix."""

    is_singular = False

    def __init__(self, R: Floats, units: Floats, contraction: float) -> None:
        self._R, self._units, self.contraction = HOST.from_host(R), units, contraction

    @classmethod
    def of(cls, hessian: Floats) -> Cholesky | None:
        units = np.sqrt(hessian.diagonal())
        if (R := HOST.cholesky(HOST.from_host(hessian / units / units[:, None]))) is None:
            return None
        least = least_singular_value(HOST, R)
        contraction = 16 * EPSILON / max(least, EPSILON) ** 2
        return cls(to_host(R), units, contraction) if contraction < _MOST_CONTRACTION else None

    def solve(self, right: Floats) -> Floats:
        half = HOST.solve_upper(
            self._R, HOST.from_host(right / self._units)[:, None], transpose=True
        )
        return to_host(HOST.solve_upper(self._R, half))[:, 0] / self._units

    def step(self, gradient: Floats, residual: Floats, pull: Floats, noise: float) -> Step:
        return Step(-self.solve(gradient))


class Woodbury:
    """For ridge on more columns than rows: (I + CᵀC)⁻¹ = I − Cᵀ (I + C Cᵀ)⁻¹ C, C = B / √ridge."""

    is_singular = False

    def __init__(self, C: Floats, roots: Floats, inner: Cholesky, contraction: float) -> None:
        self._C, self._roots, self._inner, self.contraction = C, roots, inner, contraction

    @classmethod
    def of(cls, B: Floats, ridge: Floats) -> Woodbury | None:
        C = B / (roots := np.sqrt(ridge))
        outer = C @ C.T + np.eye(len(C))
        contraction = 16 * EPSILON * float(outer.trace())
        if contraction > 0.01 or (inner := Cholesky.of(outer)) is None:
            return None
        return cls(C, roots, inner, max(contraction, inner.contraction))

    def step(self, gradient: Floats, residual: Floats, pull: Floats, noise: float) -> Step:
        scaled = gradient / self._roots
        return Step((self._inner.solve(self._C @ scaled) @ self._C - scaled) / self._roots)


class Overfull:
    """For independent columns B that span all rows, and one more, B t. [−t; 1] is null."""

    is_singular = True

    def __init__(self, others: Cholesky, B: Floats, extra: int) -> None:
        self._others, self._extra, self.contraction = others, extra, others.contraction
        self._is_other = np.arange(B.shape[1]) != extra
        self._null = 1.0 - self._is_other
        for _ in range(3):  # The later rounds remove the first's rounding.
            self._null[self._is_other] -= others.solve(((B @ self._null) @ B)[self._is_other])
        self._size = abs(self._null) @ np.sqrt(np.einsum("ij,ij->j", B, B))

    def step(self, gradient: Floats, residual: Floats, pull: Floats, noise: float) -> Step:
        if abs(along_null := pull @ self._null) > noise * self._size:
            return Step(-along_null * self._null, is_ray=True)
        direction = np.insert(-self._others.solve(gradient[self._is_other]), self._extra, 0.0)
        return Step(direction, idle=np.array([self._extra]))


class PivotedQR:
    """For any columns. With unit columns in its order, [B; √ridge] = Q [R, R T], up to rounding."""

    contraction = _MOST_CONTRACTION

    def __init__(self, B: Floats, ridge: Floats, rounding: float) -> None:
        from scipy.linalg import qr

        n_rows = len(B)
        if ridge.any():
            B = np.vstack([B, np.diag(np.sqrt(ridge))])
        self._units = np.linalg.vector_norm(B, axis=0)
        Q, R, self._order = qr(B / self._units, mode="economic", pivoting=True, check_finite=False)
        self._rank = rank = int(np.count_nonzero(abs(R.diagonal()) > rounding))
        self._Q, self._R = Q[:n_rows, :rank], HOST.from_host(R[:rank, :rank])
        self._T = self._solve(R[:rank, rank:])
        self.is_singular = rank < B.shape[1]

    def _solve(self, right: Floats, transpose: bool = False) -> Floats:
        if right.size == 0:
            return right
        columns = HOST.from_host(right.reshape(len(right), -1))
        solved = to_host(HOST.solve_upper(self._R, columns, transpose=transpose))
        return cast(Floats, solved.reshape(right.shape))

    def step(self, gradient: Floats, residual: Floats, pull: Floats, noise: float) -> Step:
        rank, T, pull = self._rank, self._T, (pull / self._units)[self._order]
        # Along the null vectors [−T; I], only the penalty changes.
        along_null = pull[rank:] - pull[:rank] @ T
        blur = noise * (1 + abs(T).sum(axis=0))
        along_null = np.where(abs(along_null) > blur, along_null, 0.0)
        is_ray = bool(along_null.any())
        if is_ray:
            leading = T @ along_null
        else:  # From Qᵀ r, which unlike Bᵀ r does not square the condition number.
            leading = self._solve(residual @ self._Q - self._solve(pull[:rank], transpose=True))
        direction = np.empty(len(pull))
        direction[self._order] = np.concat([leading, -along_null])
        return Step(
            direction / self._units, is_ray, positions.NONE if is_ray else self._order[rank:]
        )
