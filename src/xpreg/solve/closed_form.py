"""The closed-form solver: source → factor → reduced problem → the penalty's solve → solution."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from xpreg.backends import Floats, to_host
from xpreg.data import Source
from xpreg.errors import InputError, InputTypeError
from xpreg.factor import Factor, Purpose, ReducedProblem, factorise, factorise_folds
from xpreg.factor.reduced import LEAST_NORM
from xpreg.solve import refine
from xpreg.solve.estimate import Estimate
from xpreg.solve.problem import Problem, Solver
from xpreg.solve.solution import ShiftedIntercept, Solution
from xpreg.solve.system import System


@dataclass(frozen=True)
class ClosedForm(Solver):
    """Exact least squares and ridge, usually in one pass.

    `refine` adds passes in compensated arithmetic, which reach the last digit. By default they
    run on data in memory where digits were lost and the cost is small.
    """

    refine: bool | None = None

    def __post_init__(self) -> None:
        if self.refine not in (None, True, False):
            raise InputTypeError(f"refine must be None, True or False; got {self.refine!r}.")

    @property
    def rereads(self) -> str | None:
        return "ClosedForm(refine=True)" if self.refine else None

    def check(self, problem: Problem) -> None:
        if not problem.loss.is_squared:
            raise InputError(
                f"ClosedForm solves the normal equations, which exist only for squared loss; "
                f"{problem.loss!r} has no closed form. Leave out solver=, or use GradientDescent()."
            )

    def solve(self, source: Source, problem: Problem, progress: bool | None) -> Solution:
        if n_folds := problem.penalty.n_folds:
            factor, folds = factorise_folds(source, n_folds)
        else:
            factor, folds = factorise(source, self._purpose(source, problem)), []
        return self.solve_factor(factor, problem, folds, source)

    def _purpose(self, source: Source, problem: Problem) -> Purpose:
        if not problem.fit_intercept or not problem.penalty.is_zero or problem.needs_exact_factor:
            return Purpose.ANY_SOLUTION
        refines = self.refine is not False and refine.is_cheap(source)
        return Purpose.REFINEMENT if refines else Purpose.LEAST_SQUARES

    def solve_factor(
        self,
        factor: Factor,
        problem: Problem,
        folds: Sequence[Factor] = (),
        source: Source | None = None,
    ) -> Solution:
        """Without the factor's `source`, there are no rows to refine on."""
        factor = factor.for_model(problem.fit_intercept)
        reduced = ReducedProblem(factor, problem.fit_intercept)
        refiner = functools.partial(self._refine, source)
        estimate, penalty, path = problem.penalty.solve(reduced, folds, refiner)

        if estimate.is_refined and factor.error and reduced.resolved is None:
            factor = factor.through(
                estimate.coef, estimate.shifted_intercept, estimate.residual_norm
            )

        coef = to_host(estimate.coef)
        total_norm = to_host(reduced.target_norms)
        _require_finite_slopes(coef, to_host(reduced.norms), total_norm)
        shifted = None
        if problem.fit_intercept:
            shifted = ShiftedIntercept(to_host(factor.shift), to_host(estimate.shifted_intercept))
            shifted = shifted.if_needed(coef, spread=total_norm / factor.root_weight)
        return Solution(
            fit_intercept=problem.fit_intercept,
            penalty=penalty,
            loss=problem.loss,
            counts=factor.counts,
            coef=coef,
            intercept=to_host(estimate.intercept),
            residual_norm=to_host(estimate.residual_norm),
            total_norm=total_norm,
            shifted=shifted,
            factor=factor,
            rank=reduced.rank,
            dependent=reduced.dependent,
            path=path,
        ).exact_if_saturated()

    def _refine(self, source: Source | None, system: System) -> Estimate | None:
        if source is None:
            return None
        wanted = self.refine
        if wanted is None:
            wanted = source.at_hand and refine.is_worthwhile(source, system)
        columns = system.reduced.factor.schema.columns
        return refine.refine(source.recoded(columns), system) if wanted else None


def _require_finite_slopes(coef: Floats, norms: Floats, target_norms: Floats) -> None:
    """A slope that overflows or underflows would spoil the intercept too."""
    underflows = (target_norms > 0) & (target_norms < LEAST_NORM * norms.max(initial=0))
    if underflows.any() or not np.isfinite(coef).all():
        raise InputError("X and y differ too much in size for float64 slopes. Rescale either.")
