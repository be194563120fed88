"""The squared error, from the rows themselves."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator

import numpy as np

from xpreg.backends import Floats, Integers, threads
from xpreg.data import Source
from xpreg.errors import ConvergenceError
from xpreg.factor import ColumnMoments, factorise
from xpreg.factor.footprint import has_room, passes_per_factor
from xpreg.solve.factored import Factored
from xpreg.solve.iterative import projected, ridge
from xpreg.solve.iterative.products import Budget, Products
from xpreg.solve.penalty import Penalty
from xpreg.solve.selection import Separable
from xpreg.solve.squares import Squares

#: Projected steps take about so many passes. A factor that costs fewer serves in their place.
_PROJECTED_PASSES = 300
#: Where they take far more, the active set would take many steps too, each at a factor's cost.
_FACTORS_IN_A_SOLVE = 30


class Unfactored(Squares):
    def __init__(
        self, source: Source, fit_intercept: bool, tolerance: float, most_passes: float
    ) -> None:
        """`most_passes` is for each penalty."""
        self.source, self.fit_intercept = source, fit_intercept
        self._tolerance, self._most_passes = tolerance, most_passes

    def of(self, source: Source) -> Unfactored:
        """The same for other rows."""
        return Unfactored(source, self.fit_intercept, self._tolerance, self._most_passes)

    @functools.cached_property
    def products(self) -> Products:
        return Products(self.source, self.fit_intercept, Budget(self._most_passes))

    @property
    def moments(self) -> ColumnMoments:
        return self.products.moments

    def path(self, penalties: list[Penalty]) -> Iterator[Floats]:
        for coef in super().path(penalties):
            self.products.budget.passes = self._most_passes
            yield coef

    def ridge_path(self, penalties: Iterable[Penalty]) -> Iterator[Floats]:
        coef = np.zeros((self.n_features, self.n_targets))
        for penalty in penalties:
            coef, alphas = coef.copy(), penalty.alphas(self.n_targets)
            for alpha in np.unique(alphas):
                targets, curvature = (
                    np.flatnonzero(alphas == alpha),
                    alpha * self.scale(penalty) ** 2,
                )
                start = coef[:, targets]
                coef[:, targets] = ridge.minimise(
                    self.products, curvature, targets, start, self._tolerance
                )
            yield coef

    def quadratic(self, target: int, *, penalised: bool = True) -> _Target:
        return _Target(self.products, target, penalised)

    def errors(self, fitted: Squares, coef: Floats) -> Floats:
        assert isinstance(fitted, Unfactored)
        return fitted.products.about(self.source, coef, np.arange(coef.shape[1]))[2]


class _Target:
    """A `Quadratic`. A working set is solved from its own factor, where that costs little."""

    def __init__(self, products: Products, target: int, penalised: bool) -> None:
        products = products if penalised else products.resolved()
        self._products, self._target, self._penalised = products, target, penalised
        self.knows_uniqueness = True
        self.norms, self.target_norm = products.norms, float(products.target_norms[target])
        self.n_rows = products.moments.counts.n_obs

    def gradient(self, w: Floats) -> Floats:
        return self._products.target_gradient(self._target, w)

    def minimise_over(
        self, columns: Integers, penalty: Separable, start: Floats, *, is_last: bool
    ) -> Floats:
        products, n_rows = self._products, self._products.moments.counts.n_rows
        source = products.source.take_features(columns)
        cost = passes_per_factor(source, n_rows)
        fits = has_room(source, n_rows)
        if not fits or (source.is_sparse and cost > _PROJECTED_PASSES):
            budget = (
                Budget(min(_FACTORS_IN_A_SOLVE * cost, products.budget.passes))
                if fits
                else products.budget
            )
            try:
                own = Products(source, products.fit_intercept, budget)
                own = own if self._penalised else own.resolved()
                w = projected.minimise(own, self._target, penalty, start)
                self.knows_uniqueness, own.budget = False, products.budget
                return projected.least_norm(own, self._target, penalty, w) if is_last else w
            except ConvergenceError:
                if not fits:
                    raise
        with threads.for_algebra(min(n_rows, len(columns))):
            factored = Factored(factorise(source), products.fit_intercept)
            equations = factored.quadratic(self._target, penalised=self._penalised)
            w = equations.minimise_over(np.arange(len(columns)), penalty, start, is_last=is_last)
        self.knows_uniqueness = equations.knows_uniqueness
        return w
