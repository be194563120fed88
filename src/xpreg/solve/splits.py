"""The training and held-out rows of any splitter, each as its squared error."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace

from xpreg.backends import Integers
from xpreg.data import Rows, reduce_pairwise
from xpreg.errors import InputError
from xpreg.factor import Factor, factorise
from xpreg.factor.folds import as_slice
from xpreg.solve.automatic import passes_in_place_of_factor
from xpreg.solve.closed_form import FoldSplits
from xpreg.solve.cross_validation import fold_labels
from xpreg.solve.factored import Factored
from xpreg.solve.iterative.solver import MOST_PASSES, Iterative, RowSplits
from xpreg.solve.iterative.unfactored import Unfactored
from xpreg.solve.problem import Problem
from xpreg.solve.search import Split
from xpreg.solve.squares import Squares


def split_rows(
    rows: Rows, pairs: Sequence[tuple[Integers, Integers]], problem: Problem
) -> tuple[Squares, Iterable[Split]]:
    """All rows, and each pair of positions (training, held out). Folds take one pass together."""
    intercept = problem.fit_intercept
    rows.counts.require_observations()
    if not all(rows.select(part).counts.n_obs for pair in pairs for part in pair):
        raise InputError("A training or test set has no row with weight. Use fewer folds.")
    if passes_in_place_of_factor(rows, problem):
        unfactored = Unfactored(rows, intercept, Iterative().tol, MOST_PASSES)
        return unfactored, RowSplits(unfactored, pairs)

    def factor(positions: Integers) -> Factor:
        return factorise(rows.select(as_slice(positions)))

    if fold_labels(pairs, len(rows)) is None:
        sides = ((Factored(factor(part), intercept) for part in pair) for pair in pairs)
        return Factored(factorise(rows), intercept), [Split(*pair) for pair in sides]
    folds = [factor(held_out) for _, held_out in pairs]
    whole = Factored(replace(reduce_pairwise(Factor.merge, folds), counts=rows.counts), intercept)
    return whole, FoldSplits(whole, folds)
