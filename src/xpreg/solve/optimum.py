"""The optimum under a penalty, from the factor, with the linear equations that it solves."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from xpreg.backends import Array, Backend, Floats, Integers, Operand, threads, to_host
from xpreg.data import EPSILON
from xpreg.factor import ReducedProblem
from xpreg.solve.factored import Factored
from xpreg.solve.penalty import Penalty
from xpreg.solve.selection import Separable
from xpreg.solve.selection.separable import Segments
from xpreg.solve.system import System

#: More free slopes than these and than rows would make a system far larger than the factor.
_FEW_FREE = 500
#: The share of the fitted values' terms by which rounding may take a slope past a kink.
_OFF_FACE = 1e-13


class Estimate(NamedTuple):
    """The closed form's answer on the factor's backend, with a column or entry for each target."""

    coef: Array
    intercept: Array
    #: The intercept of y − shift on X − shift, for the factor's shift.
    shifted_intercept: Array
    residual_norm: Array
    is_refined: bool = False


@dataclass(frozen=True)
class Optimum:
    """On its free slopes, Aᵀ(c − A w) = curvature · w + pull. Refinement solves that again."""

    reduced: ReducedProblem
    coef: Array
    residual_norm: Array
    #: One system for each set of targets that share their equations. None where it is singular.
    make_systems: Callable[[], list[System] | None]
    #: The ridge term's second derivatives, and the L1 term's first.
    curvature: Operand | None = None
    pull: Array | None = None
    #: The intervals in which those hold.
    face: Segments | None = None

    @classmethod
    def of(cls, whole: Factored, penalty: Penalty) -> Optimum:
        if penalty.is_smooth:
            return _of_ridge(whole, penalty)
        with threads.for_algebra(min(whole.factor.R.shape)):
            return _of_selection(whole, penalty)

    @property
    def backend(self) -> Backend:
        return self.reduced.backend

    @functools.cached_property
    def _systems(self) -> list[System]:
        return self.make_systems() or []

    @property
    def can_be_refined(self) -> bool:
        return bool(self._systems)

    @property
    def amplification(self) -> float:
        return max(system.amplification for system in self._systems)

    def apply_inverse(self, gradient: Array) -> Array:
        """Newton's step, for each target's column of `gradient`."""
        steps = [system.apply_inverse(system.of_targets(gradient)) for system in self._systems]
        return _in_order(self._systems, steps)

    def is_near_its_face(self, coef: Floats) -> bool:
        """Where rounding chose the face, the exact solution of its equations may lie far off it."""
        if self.face is None:
            return True
        norms = to_host(self.reduced.norms)[:, None]
        beyond, terms = norms * (coef - self.face.clip(coef)), norms * coef
        return bool((abs(beyond) <= _OFF_FACE * abs(terms).max(axis=0, initial=0)).all())

    def on_its_face(self, coef: Floats) -> Floats:
        """A refined slope may pass a kink by a rounding error."""
        return coef if self.face is None else self.face.clip(coef)

    def estimate(self) -> Estimate:
        """With the intercepts that go with these slopes, as well as the factor alone gives them."""
        reduced, coef, d = self.reduced, self.coef, self.reduced.n_features
        offset = reduced.factor.offset
        shifted_intercept = offset[d:] - offset[:d] @ coef
        return Estimate(coef, reduced.intercept(coef), shifted_intercept, self.residual_norm)


def _in_order(systems: list[System], parts: list[Array]) -> Array:
    """Their results side by side, in the order of the targets."""
    if len(systems) == 1:
        return parts[0]
    backend = systems[0].backend
    order = np.argsort(
        np.concat([system.targets for system in systems if system.targets is not None])
    )
    joined = backend.xp.concat(parts, axis=-1)
    return backend.xp.take(joined, backend.from_host(order), axis=joined.ndim - 1)


def _of_ridge(whole: Factored, penalty: Penalty) -> Optimum:
    reduced, alpha = whole.reduced, penalty.alpha
    scale = whole.standard_units if penalty.standardize and penalty.has_ridge else None
    if isinstance(alpha, float):
        systems = [System(reduced, alpha, scale)]
    else:
        values = np.unique(alpha).tolist()
        systems = [System(reduced, own, scale, np.flatnonzero(alpha == own)) for own in values]
    for system in systems:
        system.require_resolved()
    coef = _in_order(systems, [system.coef for system in systems])
    residual_norm = _in_order(systems, [system.residual_norm for system in systems])
    return Optimum(reduced, coef, residual_norm, lambda: systems, _curvature(whole, penalty))


def _curvature(whole: Factored, penalty: Penalty) -> Operand | None:
    if not penalty.has_ridge:
        return None
    if isinstance(penalty.alpha, float) and not penalty.standardize:
        return penalty.alpha
    squares = whole.scale(penalty)[:, None] ** 2
    return whole.reduced.backend.from_host(squares * penalty.alphas(whole.n_targets))


def _is_regular(whole: Factored, system: System, free: Integers) -> bool:
    """Whether refinement would gain digits. Its gradient is good to ε², and its slopes to κ² ε²."""
    if system.amplification**2 * EPSILON < 1:
        return True
    if system.amplification * whole.rounding >= 0.01:
        return False
    # Where only the ridge term keeps it regular, the search has lost no digits to κ.
    return not (system.alpha and whole.quadratic(0).face(free, np.zeros(len(free))).is_singular)


def _of_selection(whole: Factored, penalty: Penalty) -> Optimum:
    reduced, scale, backend = whole.reduced, whole.scale(penalty), whole.reduced.backend
    coef = next(whole.selection_path([penalty]))
    each = [Separable.of(penalty, scale, target) for target in range(whole.n_targets)]
    segments = [own.segments(w, w > 0) for own, w in zip(each, coef.T, strict=True)]
    free = np.column_stack([own.is_free(w) for own, w in zip(each, coef.T, strict=True)])
    free &= whole.quadratic(0).norms[:, None] > 0
    low, high, pull = (np.column_stack(part) for part in zip(*segments, strict=True))

    def make_systems() -> list[System] | None:
        alphas = penalty.alphas(whole.n_targets)
        if (free.sum(axis=0) > np.maximum(reduced.A.shape[0], _FEW_FREE * (alphas > 0))).any():
            return None
        systems = [
            System(reduced, alpha, scale, np.array([target]), np.flatnonzero(free[:, target]))
            for target, alpha in enumerate(alphas.tolist())
        ]
        independent = all(
            _is_regular(whole, system, np.flatnonzero(own))
            for system, own in zip(systems, free.T, strict=True)
        )
        return systems if independent and reduced.resolved is reduced.stored else None

    on_backend = backend.from_host(coef)
    return Optimum(
        reduced,
        on_backend,
        backend.column_norms(reduced.c - reduced.A @ on_backend),
        make_systems,
        _curvature(whole, penalty),
        backend.from_host(free * pull),
        Segments(np.where(free, low, coef), np.where(free, high, coef), pull),
    )
