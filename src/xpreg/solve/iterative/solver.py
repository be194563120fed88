"""The solver that needs no factor."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from xpreg.arguments import require_number
from xpreg.backends import Integers, to_host
from xpreg.data import Rows, Source
from xpreg.errors import InputError
from xpreg.factor.folds import fold_positions, require_enough
from xpreg.solve import search
from xpreg.solve.cross_validation import Search
from xpreg.solve.iterative.unfactored import Unfactored
from xpreg.solve.problem import Problem, Solver
from xpreg.solve.solution import ShiftedIntercept, Solution

MOST_PASSES = 20_000


@dataclass(frozen=True)
class Iterative(Solver):
    """Squared loss at any width, in memory that follows the stored values. It makes no factor.

    Least squares and ridge take preconditioned conjugate gradients, until a bound on the slopes'
    relative error is under `tol`, or under 1e-6 where rounding allows no less. `l1` and `bounds`
    take working sets, and end on the optimality conditions. Otherwise it raises `ConvergenceError`.
    """

    tol: float = 1e-10

    def __post_init__(self) -> None:
        require_number("tol", self.tol)

    @property
    def rereads(self) -> str:
        return "Iterative()"

    def check(self, problem: Problem) -> None:
        if reason := self.why_not(problem):
            raise InputError(reason)

    def why_not(self, problem: Problem) -> str | None:
        if not problem.loss.is_squared:
            return f"Iterative solves for squared loss. For {problem.loss!r}, leave out solver=."
        if problem.needs_factor:
            return "Robust standard errors need the factor, which Iterative does not make."
        chosen = problem.search
        if (
            chosen
            and chosen.plan.folds is None
            and (chosen.over == "alpha" or problem.penalty.has_ridge)
        ):
            return (
                "Generalised cross-validation of a ridge term needs the factor. Without one, give "
                "folds, as in CrossValidation(folds=5)."
            )
        return None

    def solve(self, source: Source, problem: Problem, progress: bool | None) -> Solution:
        return self.solve_within(MOST_PASSES, source.for_model(problem.fit_intercept), problem)

    def solve_within(self, most_passes: float, source: Source, problem: Problem) -> Solution:
        penalty, path = problem.penalty.for_schema(source.schema), None
        whole = Unfactored(source, problem.fit_intercept, self.tol, most_passes)
        if problem.search:
            splits = RowSplits(whole, _pairs(source, problem.search))
            penalty, path = search.choose(problem.search, penalty, whole, splits)
        coef, moments, d = next(whole.path([penalty])), whole.moments, whole.n_features
        shifted, total_norm = None, whole.products.target_norms
        if problem.fit_intercept:
            offset = to_host(moments.offset)
            shifted = ShiftedIntercept(to_host(moments.shift), offset[d:] - offset[:d] @ coef)
            shifted = shifted.if_needed(coef, spread=to_host(moments.std)[d:])
        return Solution(
            solver="Iterative",
            fit_intercept=problem.fit_intercept,
            penalty=penalty,
            loss=problem.loss,
            counts=moments.counts,
            coef=coef,
            intercept=whole.intercepts(coef),
            residual_norm=np.sqrt(whole.products.residual_squares(coef)),
            total_norm=total_norm,
            shifted=shifted,
            path=path,
        )


def _pairs(source: Source, chosen: Search) -> list[tuple[Integers, Integers]]:
    if chosen.plan.folds is None:
        return []
    if not isinstance(source, Rows):
        raise InputError(
            "Without a factor, folds need the rows in memory. Pass one sparse matrix to xpreg.fit, "
            "or fix the penalty."
        )
    folds = list(fold_positions(source, chosen.plan.n_folds).values())
    require_enough(chosen.plan.n_folds or len(folds), source.counts)
    return [(np.setdiff1d(np.arange(len(source)), fold), fold) for fold in folds]


@dataclass(frozen=True)
class RowSplits:
    """For pairs of positions (training, held out) in rows that are in memory."""

    whole: Unfactored
    pairs: Sequence[tuple[Integers, Integers]]

    def __iter__(self) -> Iterator[search.Split]:
        rows = self.whole.source
        assert isinstance(rows, Rows)
        for training, held_out in self.pairs:
            # Weights of zero leave the rows where they lie, for the many passes.
            repeats = np.bincount(training, minlength=len(rows))
            yield search.Split(*map(self.whole.of, (rows.repeated(repeats), rows.select(held_out))))
