"""The default solver of squared loss: the closed form, unless its factor is too dear."""

from __future__ import annotations

import contextlib
import math
from dataclasses import dataclass

from xpreg.data import Source
from xpreg.errors import ConvergenceError, TooLargeError
from xpreg.factor.footprint import has_room, passes_per_factor
from xpreg.solve.closed_form import ClosedForm
from xpreg.solve.iterative.solver import MOST_PASSES, Iterative
from xpreg.solve.problem import Problem, Solver
from xpreg.solve.solution import Solution

#: Up to so many features, the factor always costs little.
_NARROW = 1000
#: Iterations are tried where the factor costs more than so many passes, for one penalty.
_FAR_MORE = 100
#: A path of penalties costs about so many fits.
_PATH = 30


@dataclass(frozen=True)
class Automatic(Solver):
    @property
    def rereads(self) -> None:
        return None

    def check(self, problem: Problem) -> None:
        """It takes any problem of squared loss."""

    def solve(self, source: Source, problem: Problem, progress: bool | None) -> Solution:
        if source.schema.n_features > _NARROW and not source.one_shot:
            if source.is_sparse or not has_room(source):
                source = source.for_model(problem.fit_intercept)
            passes = passes_in_place_of_factor(source, problem)
            if passes == math.inf:
                if reason := Iterative().why_not(problem):
                    raise TooLargeError(f"The factor would not fit in memory. {reason}")
                return Iterative().solve_within(MOST_PASSES, source, problem)
            if passes:
                # Once they have cost as much as the factor, or cannot vouch for the slopes.
                with contextlib.suppress(ConvergenceError):
                    return Iterative().solve_within(passes, source, problem)
        return ClosedForm().solve(source, problem, progress)


def passes_in_place_of_factor(source: Source, problem: Problem) -> float:
    """How many to try: none where the factor is better, and no limit where it has no room."""
    d, specimen, folds = (
        source.schema.n_features,
        source.specimen(),
        problem.search and problem.search.plan.folds,
    )
    # Least squares owes its standard errors to the factor.
    optional = not (
        problem.is_unpenalised or problem.needs_exact_factor or Iterative().why_not(problem)
    )
    optional = optional and (source.in_memory or folds is None)
    if d <= _NARROW or (not (optional and (source.is_sparse or specimen)) and has_room(source)):
        return 0.0
    n_rows = specimen[1] if specimen else source.count().n_rows
    if not has_room(source, n_rows):
        return math.inf
    if not optional:
        return 0.0
    if not source.is_sparse:  # A working set is far less than a wide design.
        return MOST_PASSES if n_rows < d and not (problem.is_smooth or problem.search) else 0.0
    passes = passes_per_factor(source, n_rows)
    return (
        min(passes, MOST_PASSES) if passes > _FAR_MORE * (_PATH if problem.search else 1) else 0.0
    )
