"""Solve the effects' normal equations N x = b.

Levels that share no row have a diagonal block, and are eliminated exactly. That is done for the
largest effect, and then for sets of levels with few neighbours while the Schur complement stays
sparse. Such rounds remove chains and trees, on which iterations are slowest. What is left is
factored if it is small, and otherwise solved by conjugate gradients.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np
from scipy import linalg, sparse

from xpreg.absorb.normal import NormalMatrix, Sparse
from xpreg.backends import Floats, Integers, Mask
from xpreg.errors import ConvergenceError

#: So many levels are factored as a dense matrix, and up to the second count no round is tried.
_MOST_DENSE, _FEW = 2000, 500
#: The entries that a Schur complement may have: so many, and two for each pair of levels.
_FREE_ENTRIES = 1_000_000
#: And the products that forming it may take.
_FREE_PRODUCTS, _PRODUCTS_PER_PAIR = 50_000_000, 64
#: A round takes levels with at most so many neighbours, and at least this share of all.
_MOST_NEIGHBOURS, _LEAST_SHARE = 128, 0.01
#: How far one solve lowers the residual. Refinement on the rows does the rest.
_TOLERANCE = 1e-11
_MOST_STEPS, _MOST_PASSES = 20_000, 1000
#: What is left of a unit probe that has no part in the null space, at most.
_NULL = 1e-5


class _Core(Protocol):
    """What is left after the rounds."""

    def solve(self, right: Floats, floor: Floats | float) -> Floats: ...

    def dependent(self) -> Integers: ...


class _Round(NamedTuple):
    """x[gone] = (b[gone] − coupling · x[kept]) / pivots."""

    gone: Integers
    kept: Integers
    inverse_pivots: Floats
    coupling: Sparse


class Elimination:
    """Levels that are not `free` are held at zero. So is any whose pivot falls under `tolerance`
    times its weight: the other levels' dummies make its own."""

    def __init__(self, normal: NormalMatrix, free: Mask, tolerance: float) -> None:
        self._weights, self._tolerance = normal.diagonal, tolerance
        self._rounds: list[_Round] = []
        self._left = np.flatnonzero(free)
        self._core: _Core
        if normal.pairs is None:
            self._core = _Iterated(self._by_passes(normal), normal.diagonal[free], _MOST_PASSES)
        else:
            self._core = self._reduce(*self._eliminate_largest(normal, free))

    def solve(self, right: Floats, floor: Floats | float = 0.0) -> Floats:
        """Iterations stop once a column's residual, as a norm over the rows, is under `floor`."""
        x, b = np.zeros_like(right), right.copy()
        for gone, kept, inverse, coupling in self._rounds:
            x[gone] = own = inverse[:, None] * b[gone]
            b[kept] -= coupling.T @ own
        x[self._left] = self._core.solve(b[self._left], floor)
        for gone, kept, inverse, coupling in reversed(self._rounds):
            x[gone] -= inverse[:, None] * (coupling @ x[kept])
        return x

    def dependent(self, *, probing: bool) -> Integers:
        """Free levels that the others make. An iterated core finds its own only by `probing`."""
        found = [own.gone[own.inverse_pivots == 0] for own in self._rounds]
        if probing or not isinstance(self._core, _Iterated):
            found.append(self._left[self._core.dependent()])
        return np.concat([np.zeros(0, np.intp), *found])

    def _by_passes(self, normal: NormalMatrix) -> Callable[[Floats], Floats]:
        left, size = self._left, len(normal.diagonal)

        def times(vectors: Floats) -> Floats:
            padded = np.zeros((size, vectors.shape[1]))
            padded[left] = vectors
            return normal.times(padded)[left]

        return times

    def _eliminate_largest(self, normal: NormalMatrix, free: Mask) -> tuple[Sparse, Sparse]:
        """The other effects' block B, and T for which their Schur complement is B − TᵀT."""
        levels, effects = normal.levels, range(len(normal.levels.labels))
        largest = max(effects, key=lambda j: len(levels.labels[j]))
        others, span = [j for j in effects if j != largest], levels.span(largest)
        gone, free = np.arange(span.start, span.stop), np.delete(free, span)
        B, C = sparse.csr_array((0, 0)), sparse.csr_array((len(gone), 0))
        if others:
            B = sparse.block_array(
                [[normal.block(i, j) for j in others] for i in others], format="csr"
            )
            beside = [normal.block(largest, j).tocsr() for j in others]
            C = beside[0] if len(beside) == 1 else sparse.hstack(beside, format="csr")
            B, C = B[free][:, free], C[:, free]
        kept = np.delete(np.arange(len(levels)), span)[free]
        return B, self._add_round(gone, kept, normal.diagonal[span], C)

    def _add_round(self, gone: Integers, kept: Integers, pivots: Floats, C: Sparse) -> Sparse:
        inverse = 1 / np.where(pivots > self._tolerance * self._weights[gone], pivots, np.inf)
        self._rounds.append(_Round(gone, kept, inverse, C))
        self._left = kept
        scaled = C.data * np.repeat(np.sqrt(inverse), np.diff(C.indptr))
        return sparse.csr_array((scaled, C.indices, C.indptr), C.shape)

    def _reduce(self, B: Sparse, T: Sparse) -> _Core:
        most = _FREE_ENTRIES + 2 * (B.nnz + T.nnz)
        if (S := _schur_complement(B, T, max(most, min(B.shape[0], _MOST_DENSE) ** 2))) is None:
            squares = np.bincount(T.indices, T.data**2, T.shape[1])
            return self._iterated(lambda x: B @ x - T.T @ (T @ x), B.diagonal() - squares)
        most, rng = 1.5 * S.nnz + _FEW**2, np.random.default_rng(0)
        while S.shape[0] > _FEW:
            chosen = _independent_set(S, rng)
            if chosen.sum() < _LEAST_SHARE * len(chosen) or S.nnz > most:
                break
            gone, kept = self._left[chosen], self._left[~chosen]
            T = self._add_round(gone, kept, S.diagonal()[chosen], S[chosen][:, ~chosen])
            S = (S[~chosen][:, ~chosen] - T.T @ T).tocsr()
        if S.shape[0] > _MOST_DENSE:
            return self._iterated(S.__matmul__, S.diagonal())
        return _Factored(S.toarray(), self._weights[self._left], self._tolerance)

    def _iterated(self, times: Callable[[Floats], Floats], diagonal: Floats) -> _Core:
        is_zero = diagonal <= self._tolerance * self._weights[self._left]
        return _Iterated(times, np.where(is_zero, np.inf, diagonal), _MOST_STEPS)


def _schur_complement(B: Sparse, T: Sparse, most_entries: int) -> Sparse | None:
    """B − TᵀT, or None where it would take too long or have too many entries."""
    size, n_products = B.shape[0], float(np.sum(np.diff(T.indptr) ** 2.0))
    if n_products > _FREE_PRODUCTS + _PRODUCTS_PER_PAIR * T.nnz:
        return None
    if min(n_products, size**2) > most_entries:
        sampled = np.arange(0, size, 1 + size // 64)
        if (T[:, sampled].T.tocsr() @ T).nnz * size / len(sampled) > most_entries:
            return None
    return (B - T.T.tocsr() @ T).tocsr()


def _independent_set(S: Sparse, rng: np.random.Generator) -> Mask:
    """Levels that have fewer neighbours than any of those has. Chance breaks the ties."""
    degrees = np.diff(S.indptr)
    rank = degrees + rng.random(len(degrees))
    least = rank.copy()
    np.minimum.at(least, np.repeat(np.arange(len(degrees)), degrees), rank[S.indices])
    np.minimum.at(least, S.indices, np.repeat(rank, degrees))
    chosen: Mask = (rank <= least) & (degrees <= _MOST_NEIGHBOURS)
    return chosen


class _Factored:
    """By Cholesky's method with pivoting, in units of each level's own weight."""

    def __init__(self, S: Floats, weights: Floats, tolerance: float) -> None:
        self._units = np.sqrt(weights)[:, None]
        S = S / self._units / self._units.T
        R, order, rank = S, np.arange(1, len(S) + 1), 0
        if S.diagonal().max(initial=0) > tolerance:  # LAPACK takes any first pivot.
            R, order, rank, _ = linalg.lapack.dpstrf(S, tol=tolerance)
        self._R, self._solved, self._dropped = R[:rank, :rank], order[:rank] - 1, order[rank:] - 1

    def solve(self, right: Floats, floor: Floats | float) -> Floats:
        x = np.zeros_like(right)
        if len(self._solved):
            scaled = (right / self._units)[self._solved]
            x[self._solved] = linalg.cho_solve((self._R, False), scaled, check_finite=False)
        return x / self._units

    def dependent(self) -> Integers:
        return self._dropped


class _Iterated(NamedTuple):
    """By conjugate gradients on all columns at once, preconditioned by the diagonal."""

    times: Callable[[Floats], Floats]
    diagonal: Floats
    most_steps: int

    def solve(self, right: Floats, floor: Floats | float) -> Floats:
        x, residual = np.zeros_like(right), right.copy()
        direction = residual / self.diagonal[:, None]
        size = dots(residual, direction)
        goal = np.maximum(_TOLERANCE**2 * size, np.square(floor))
        for _ in range(self.most_steps):
            if not (active := size > goal).any():
                return x
            image = self.times(direction)
            step = _ratio(size, dots(direction, image), active)
            x += step * direction
            residual -= step * image
            scaled = residual / self.diagonal[:, None]
            size, previous = dots(residual, scaled), size
            direction = scaled + _ratio(size, previous, active) * direction
        raise ConvergenceError(
            f"The absorbed effects did not converge in {self.most_steps:,} steps. Their levels are "
            "too weakly connected, or the weights too unequal. Absorb fewer effects, or drop the "
            "levels that few rows link to the rest."
        )

    def dependent(self) -> Integers:
        """z − N⁺N z lies in the null space. There are enough probes z once one adds nothing."""
        rng, size = np.random.default_rng(0), len(self.diagonal)
        live = np.isfinite(self.diagonal)
        units, null = np.sqrt(np.where(live, self.diagonal, 1.0))[:, None], np.zeros((size, 0))
        while True:
            probes = rng.normal(size=(size, max(1, null.shape[1]))) * live[:, None] / units
            null = np.hstack([null, units * (probes - self.solve(self.times(probes), 0.0))])
            basis, values, _ = np.linalg.svd(null, full_matrices=False)
            if (nullity := int(np.sum(values > _NULL))) < null.shape[1]:
                break
        order = linalg.qr(basis[:, :nullity].T, mode="r", pivoting=True)[1] if nullity else []
        return np.concat([np.flatnonzero(~live), np.asarray(order[:nullity], np.intp)])


def _ratio(above: Floats, below: Floats, active: Mask) -> Floats:
    return above / np.where(active & (below > 0), below, np.inf)


def dots(first: Floats, second: Floats) -> Floats:
    """Of each column with its like."""
    return np.asarray(np.einsum("ij,ij->j", first, second))
