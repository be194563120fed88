"""½ ‖A w − c‖² for a matrix on the host, and the choice among slopes that fit equally well."""

from __future__ import annotations

import copy
import functools
import math

import numpy as np

from xpreg.backends import Floats, Integers
from xpreg.errors import InputError
from xpreg.solve.selection import dual
from xpreg.solve.selection.active_set import NEAR, TIE, Search, size_of_terms
from xpreg.solve.selection.faces import Cholesky, Face, Overfull, PivotedQR, Woodbury
from xpreg.solve.selection.separable import Separable

#: Beside the largest of tied slopes: the most that one moves to reach a kink, and their error.
_TIED_NEAR, _MOST_TIED_ERROR = 1e-10, 1e-6
#: What stands for `TIE` where that took a small loss for none.
_LEAST_TIE = 1e-13
#: A faint penalty's gradient is raised to these shares of the slopes. Small slopes need the least.
_SLACKS = (1e-4, 1e-4, 1e-6, 1e-6, 1e-6, 1e-8, 1e-8, 1e-10, 1e-10, 1e-12, 1e-12)
#: Under this share the penalty is faint again, and may only let in slopes as small.
_LEAST_RELIABLE = 1e-8
#: The least gradient of a ridge term that counts, beside the L1 term's.
_LEAST_RIDGE = 1e-7
#: The relative error of a row space's basis, and the most that it may cost the fitted values.
_OF_BASIS, _MOST_MOVED = 1e-12, 1e-10


class Equations:
    """A's columns are known to a relative `rounding`. It keeps what one solve can give the next."""

    knows_uniqueness = True

    def __init__(self, A: Floats, c: Floats, rounding: float) -> None:
        A = np.asfortranarray(A)  # Steps take columns.
        self.A, self.c, self.rounding = A, c, rounding
        self.norms: Floats = np.sqrt(np.einsum("ij,ij->j", A, A))
        self.target_norm = math.sqrt(c @ c)
        self.n_rows = len(A)
        self._gram = functools.cache(lambda: A.T @ A)
        self._last: tuple[Integers, Floats, Face] | None = None

    def for_target(self, c: Floats) -> Equations:
        """It shares A's Gram matrix."""
        other = copy.copy(self)
        other.c, other.target_norm = c, math.sqrt(c @ c)
        return other

    def face(self, columns: Integers, ridge: Floats) -> Face:
        last = self._last
        if last is None or not (np.array_equal(last[0], columns) and (last[1] == ridge).all()):
            last = self._last = columns, ridge, self._factor(columns, ridge)
        return last[2]

    def _factor(self, columns: Integers, ridge: Floats) -> Face:
        if len(columns) == self.n_rows + 1 and not ridge.any() and self._last is not None:
            # Near an exact fit, each slope that enters must push out another.
            others, of_others, cholesky = self._last
            new = np.flatnonzero(~np.isin(columns, others, kind="table"))
            spans = len(others) == self.n_rows and not of_others.any()
            if spans and len(new) == 1 and isinstance(cholesky, Cholesky):
                return Overfull(cholesky, self.A[:, columns], int(new[0]))
        face: Face | None = None
        if len(columns) > self.n_rows and ridge.all():
            face = Woodbury.of(self.A[:, columns], ridge)
        elif len(columns) <= self.n_rows:
            if self.A.shape[1] > 4 * self.n_rows:
                hessian = (B := self.A[:, columns]).T @ B
            else:
                hessian = self._gram().take(columns, axis=0).take(columns, axis=1)
            hessian.flat[:: len(columns) + 1] += ridge
            face = Cholesky.of(hessian)
        return face or PivotedQR(self.A[:, columns], ridge, self.rounding)

    # As a `Quadratic`

    def gradient(self, w: Floats) -> Floats:
        support = np.flatnonzero(w)
        fitted = self.A[:, support] @ w[support] if 8 * len(support) < len(w) else self.A @ w
        return (fitted - self.c) @ self.A

    def minimise_over(
        self, columns: Integers, penalty: Separable, start: Floats, *, is_last: bool
    ) -> Floats:
        own = self
        if len(columns) < len(self.norms):
            own = Equations(self.A[:, columns], self.c, self.rounding)
        search = Search(own, penalty, np.where(own.norms > 0, penalty.clip(start), penalty.rest))
        search.run()
        found = own.least_penalty(search, penalty) if is_last else None
        w, error = found or own.least_norm(search, penalty, is_last or search.is_singular)
        # Slopes that explain nothing are rounding in any case.
        explains = abs(own.norms * w).max() > NEAR * own.target_norm
        self.knows_uniqueness = not explains or error <= _MOST_TIED_ERROR
        if is_last and not self.knows_uniqueness:
            raise InputError(
                "Many slopes fit equally well, and their columns differ so much in size that "
                "rounding would decide among them. Rescale the columns, or add a ridge penalty."
            )
        return w

    # Among slopes that fit equally well. Each gives them with their error, beside the largest.

    def least_norm(
        self, search: Search, penalty: Separable, wanted: bool, tie: float = TIE
    ) -> tuple[Floats, float]:
        ties = search.ties(tie) if wanted and not penalty.ridge.any() else None
        found = ties and dual.least_norm(self.A, self.rounding, ties, penalty.scale, search.w)
        if not found:
            return search.with_exact_kinks(), 0.0
        least, error = found
        largest = float(abs(penalty.scale * least).max())
        (search := Search(self, penalty, least.copy())).run()
        # Under the least norm, a column in small units has a small slope that is no rounding.
        w = search.with_exact_kinks(most_change=_TIED_NEAR * largest)
        # Where the penalty has fallen, the tie was only near, and w has left it for the optimum.
        if penalty.value(w) >= (1 - TIE) * penalty.value(least):
            error = max(error, float(abs(penalty.scale * (w - least)).max()))
        elif tie > _LEAST_TIE:  # That may have undone true ties too.
            return self.least_norm(search, penalty, wanted, _LEAST_TIE)
        return w, error / (largest or 1.0)

    def least_penalty(self, search: Search, penalty: Separable) -> tuple[Floats, float] | None:
        """Where it alone decides among dependent columns, but the gradient's rounding hides it."""
        if not (faint := search.faint()).any():
            return None
        w, scale, candidates = search.w.copy(), penalty.scale, np.flatnonzero(search.undecided())
        dependent, basis = dual.dependencies(self.A, self.rounding, candidates, scale)
        if not faint[dependent].any():
            return None
        error = 0.0
        # Apart, the large slopes of one set cost the small ones of another no digits.
        for members in dual.unrelated_sets(basis):
            if w[columns := dependent[members]].any():
                B, own = dual.orthonormal_rows(basis[members]), penalty.take(columns)
                w[columns], own_error = _least_with_same_fit(B, own, w[columns], self.rounding)
                error = max(error, own_error)
        # The rounding of large slopes is much for a heavy column, so the fit is put back.
        free, least = penalty.is_free(w) & (self.norms > 0), w.copy()
        unit_columns, moved = self.A[:, free] / self.norms[free], self.A @ (search.w - w)
        w[free] += np.linalg.lstsq(unit_columns, moved, _OF_BASIS)[0] / self.norms[free]
        w = penalty.clip(w)
        size = size_of_terms(self.target_norm, self.norms, w)
        if math.hypot(*self.A @ (w - search.w)) > _MOST_MOVED * size:
            return w, math.inf
        return w, max(error, abs(scale * (w - least)).max() / (abs(scale * w).max() or 1.0))


def _least_with_same_fit(
    B: Floats, penalty: Separable, w: Floats, rounding: float
) -> tuple[Floats, float]:
    """min penalty(v) with B (scale · v) = B (scale · w), by the method of multipliers."""
    own, v = penalty.in_own_units(), penalty.scale * w
    target, multipliers, size = B @ v, np.zeros(len(B)), math.hypot(*v)
    # So little ridge only picks the least norm among the L1 term's ties, and would be rounding.
    if own.l1.any() and own.ridge.max() * size < _LEAST_RIDGE * own.l1[own.l1 > 0].min():
        own = own._replace(ridge=0 * own.ridge)
    rows, strength = Equations(B, target, _OF_BASIS), (own.l1 + own.ridge * size).max() / size
    own, reliable = own.times(1 / (strength or 1.0)), v
    for slack in _SLACKS:
        aim, raised = target + slack * multipliers, own.times(slack)
        (search := Search(equations := rows.for_target(aim), raised, v)).run()
        v, error = equations.least_norm(search, raised, wanted=slack >= _LEAST_RELIABLE)
        reliable = v if slack >= _LEAST_RELIABLE else reliable
        multipliers = (aim - B @ v) / slack
        if abs(B @ v - target).max() <= rounding * size:
            break
    if 0 < math.hypot(*v) < size / 100:  # The slacks were shares of far larger slopes.
        return _least_with_same_fit(B, penalty, v / penalty.scale, rounding)
    error = max(error, abs(v - reliable).max() / size)
    at_bounds = [v <= own.lower, v >= own.upper]
    return np.select(at_bounds, [penalty.lower, penalty.upper], v / penalty.scale), error
