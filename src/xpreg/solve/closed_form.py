"""The closed-form solver: source → factor → reduced problem → the penalty's solve → solution."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from xpreg.backends import Floats, threads, to_host
from xpreg.data import Source
from xpreg.errors import InputError, InputTypeError
from xpreg.factor import Factor, Purpose, factorise, factorise_folds
from xpreg.factor.folds import complements
from xpreg.factor.reduced import LEAST_NORM
from xpreg.solve import refine, search
from xpreg.solve.factored import Factored
from xpreg.solve.optimum import Estimate, Optimum
from xpreg.solve.problem import Problem, Solver
from xpreg.solve.solution import ShiftedIntercept, Solution


@dataclass(frozen=True)
class ClosedForm(Solver):
    """The exact optimum of squared loss under any penalty, from the factor: usually in one pass.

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
        if problem.search and problem.search.plan.folds is not None:
            factor, folds = factorise_folds(source, problem.search.plan.n_folds)
        else:
            factor, folds = factorise(source, self._purpose(source, problem)), []
        return self.solve_factor(factor, problem, folds, source)

    def _purpose(self, source: Source, problem: Problem) -> Purpose:
        if not problem.fit_intercept or not problem.is_unpenalised or problem.needs_exact_factor:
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
        factor = factor.for_model(problem.fit_intercept or factor.schema.n_absorbed > 0)
        whole = Factored(factor, problem.fit_intercept)
        reduced, penalty, path = whole.reduced, problem.penalty.for_schema(factor.schema), None
        if problem.search:
            with threads.for_algebra(min(factor.R.shape)):
                splits = FoldSplits(whole, folds)
                penalty, path = search.choose(problem.search, penalty, whole, splits)
        optimum = Optimum.of(whole, penalty)
        estimate = self._refine(source, optimum) or optimum.estimate()

        if estimate.is_refined and factor.error and reduced.resolved is None and penalty.is_zero:
            factor = factor.through(
                estimate.coef, estimate.shifted_intercept, estimate.residual_norm
            )

        coef = optimum.on_its_face(to_host(estimate.coef))
        total_norm = to_host(reduced.target_norms)
        _require_finite_slopes(coef, to_host(reduced.norms), total_norm)
        shifted = None
        if problem.fit_intercept:
            shifted = ShiftedIntercept(to_host(factor.shift), to_host(estimate.shifted_intercept))
            shifted = shifted.if_needed(coef, spread=total_norm / factor.root_weight)
        return Solution(
            solver="ClosedForm",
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

    def _refine(self, source: Source | None, optimum: Optimum) -> Estimate | None:
        if source is None or self.refine is False or not (self.refine or source.at_hand):
            return None
        if not (optimum.reduced.n_features and optimum.can_be_refined):
            return None
        if not (self.refine or refine.is_worthwhile(source, optimum)):
            return None
        refined = refine.refine(source.recoded(optimum.reduced.factor.schema.columns), optimum)
        return refined if refined and optimum.is_near_its_face(to_host(refined.coef)) else None


@dataclass(frozen=True)
class FoldSplits:
    """Each fold with all the others, made as they are needed. A fold's R stands for its rows."""

    whole: Factored
    folds: Sequence[Factor]

    def __iter__(self) -> Iterator[search.Split]:
        folds = [fold.recoded(self.whole.factor.schema.columns) for fold in self.folds]
        for pair in zip(complements(folds), folds, strict=True):
            yield search.Split(*(Factored(factor, self.whole.fit_intercept) for factor in pair))


def _require_finite_slopes(coef: Floats, norms: Floats, target_norms: Floats) -> None:
    """A slope that overflows or underflows would spoil the intercept too."""
    underflows = (target_norms > 0) & (target_norms < LEAST_NORM * norms.max(initial=0))
    if underflows.any() or not np.isfinite(coef).all():
        raise InputError("X and y differ too much in size for float64 slopes. Rescale either.")
