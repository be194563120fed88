"""What a solution of any kind says of its design, and of how well it fits."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from xpreg.backends import HOST, Floats, Mask, to_host
from xpreg.errors import InferenceError
from xpreg.factor import Factor, ReducedProblem
from xpreg.factor.footprint import factor_bytes
from xpreg.inference.identification import Identification
from xpreg.linalg import row_norms
from xpreg.solve import Solution, System

#: From an exact factor, a leverage this near to 1 is 1.
_LEVERAGE_NOISE = 1e-10


class Diagnostics:
    """Results are float64 on the host, and each is computed when it is first asked for."""

    def __init__(self, solution: Solution) -> None:
        self.solution = solution

    @property
    def factor(self) -> Factor:
        if self.solution.factor is None:
            raise InferenceError(f"This needs the design's factor: {why_no_factor(self.solution)}.")
        return self.solution.factor

    @contextmanager
    def _scope(self) -> Iterator[None]:
        with self.factor.backend.scope(), HOST.scope():
            yield

    @functools.cached_property
    def reduced(self) -> ReducedProblem:
        with self._scope():
            return ReducedProblem(self.factor, self.solution.fit_intercept)

    @functools.cached_property
    def system(self) -> System:
        """Of least squares, whatever the fit's loss and penalty."""
        with self._scope():
            return System(self.reduced)

    @functools.cached_property
    def centred(self) -> ReducedProblem | None:
        """The problem about the means, if the model has an intercept or its columns make one."""
        if self.solution.factor is None or self.solution.effects:
            return None
        with self._scope():
            return self.reduced.centred()

    # The design

    @functools.cached_property
    def bread_root(self) -> Floats:
        return bread_root(self.system)

    @property
    def leverage_noise(self) -> float:
        """A leverage is a quadratic form in (RᵀR)⁻¹, and so has the factor's relative error."""
        return max(_LEVERAGE_NOISE, self.factor.error)

    @functools.cached_property
    def condition_number(self) -> float | None:
        if self.solution.factor is None:
            return None
        with self._scope():
            return self.reduced.condition_number()

    def variance_inflation(self) -> Floats:
        """‖xⱼ‖² · the diagonal of (XᵀX)⁺."""
        norms = to_host(self.reduced.norms)
        centred_norms = to_host((self.centred or self.reduced).norms)
        if np.any((centred_norms == 0) & (norms > 0)):
            # Beside the user's own constant, centre the rest.
            norms = np.where(centred_norms > 0, centred_norms, norms)
        factors: Floats = (norms * row_norms(self.bread_root[1:, 1:])) ** 2
        factors[list(self.reduced.dependent)] = math.inf
        return factors

    @functools.cached_property
    def identification(self) -> Identification:
        with self._scope():
            return Identification(self.reduced)

    def identified(self) -> Mask:
        """For each of [intercept, coef], whether the problem determines it. A penalty chooses."""
        solution = self.solution
        if not solution.penalty.is_zero or not solution.dependent:
            return np.ones(1 + solution.schema.n_features, dtype=bool)
        known = self.identification.identified.copy()
        known[1:][list(solution.dependent)] = False
        return known

    # The fit

    def unexplained(self) -> Floats:
        """1 − R²."""
        total = self.solution.total_norm
        if not self.solution.fit_intercept and (centred := self.centred) is not None:
            with self._scope():
                total = to_host(centred.backend.column_norms(centred.c))
        return share_of(self.solution.residual_norm, total) ** 2

    def share_explained(self) -> Floats:
        solution = self.solution
        if solution.loss.is_squared:
            return 1 - self.unexplained()
        if solution.share_explained is None:
            return np.full(solution.schema.n_targets, np.nan)
        return solution.share_explained


def why_no_factor(solution: Solution) -> str:
    solver = "the Iterative solver" if solution.solver == "Iterative" else "descent on wide data"
    size = factor_bytes(solution.counts.n_obs, solution.schema) / 1e9
    return (
        f"{solver} makes no factor. solver=xpreg.ClosedForm() does, in about {size:,.1f} GB of "
        "memory"
    )


def bread_root(system: System) -> Floats:
    """P with P Pᵀ the covariance of [the prediction at the centre, coef], for noise of variance 1.

    About the centre the constant is orthogonal to the features, so P is block diagonal.
    """
    with system.backend.scope(), HOST.scope():
        whitener, reduced = to_host(system.whitener), system.reduced
        P = np.zeros((1 + whitener.shape[0], 1 + whitener.shape[1]))
        P[0, 0] = reduced.fit_intercept / reduced.factor.root_weight
    P[1:, 1:] = whitener
    return P


def share_of(residual: Floats, total: Floats) -> Floats:
    """residual / total. With nothing to explain, an exact fit explains all and any other none."""
    with HOST.scope():
        return np.where(total > 0, residual / total, np.sign(residual))
