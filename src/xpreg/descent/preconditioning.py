"""Choose coordinates in which the squared cost's Hessian is near the identity.

They are measured from every row, since a sample would miss a rare column or a heavy row. Narrow
data is whitened by its factor, for the price of a few gradient passes. Wide data is only centred
and scaled, which keeps every pass O(nd), until that proves too slow or too weak.
"""

from __future__ import annotations

import functools
import math
from typing import NamedTuple

from xpreg.backends import Array, Backend, to_host
from xpreg.data import EPSILON, Source
from xpreg.descent.eigenvalue import eigenvalue_lower_bound
from xpreg.descent.ridge import Ridge
from xpreg.design import Block
from xpreg.errors import TooLargeError
from xpreg.factor import ColumnMoments, Purpose, ReducedProblem, factorise
from xpreg.factor.footprint import has_room, passes_per_factor
from xpreg.factor.noise import rounding_bound
from xpreg.linalg import nonzero
from xpreg.solve import Problem, System

_NARROW = 256
#: Whitening this many columns costs about one gradient pass.
_COLUMNS_PER_PASS = 32
_LEAST_PASSES_BEFORE_FACTOR = 30
_MOST_PASSES = 2000
#: Columns this many standard deviations from zero are shifted before they meet a coefficient.
_FAR = 1e3


class Preconditioner(NamedTuple):
    """Maps a step θ to a change in [intercept, coef] that moves predictions by about ‖θ‖.

    Δcoef = matrix · θ[1:], and Δintercept = θ[0] − means · Δcoef.
    """

    #: d × rank, or a vector that stands for a diagonal.
    matrix: Array
    means: Array
    #: 1 or 0.
    has_intercept: float

    @property
    def whitens(self) -> bool:
        return self.matrix.ndim == 2

    def apply(self, backend: Backend, step: Array) -> Array:
        coef = self.matrix @ step[1:] if self.whitens else self.matrix * step[1:]
        intercept = self.has_intercept * (step[:1] - backend.xp.vecdot(self.means, coef))
        return backend.xp.concat([intercept, coef])

    def apply_transpose(self, backend: Backend, gradient: Array) -> Array:
        """From a gradient in [intercept, coef] to one in θ."""
        of_intercept = self.has_intercept * gradient[:1]
        centred = gradient[1:] - self.means * of_intercept
        of_coef = centred @ self.matrix if self.whitens else self.matrix * centred
        return backend.xp.concat([of_intercept, of_coef])


class Preconditioning:
    """What is known of the design, for all targets: its columns' moments, and perhaps a factor."""

    def __init__(self, source: Source, problem: Problem) -> None:
        self.source = source
        self.backend = source.algebra
        self.n_features = source.schema.n_features
        self.fit_intercept, self.loss = problem.fit_intercept, problem.loss
        self.asked = problem.penalty.for_schema(source.schema)
        self.penalty = Ridge(float(self.asked.alphas(source.schema.n_targets)[0]))
        exact = problem.needs_exact_factor
        self._purpose = Purpose.ANY_SOLUTION if exact else Purpose.LEAST_SQUARES
        self.system: System | None = None
        #: Where an intercept stands in for the user's own constant column: v with X v = 1.
        self.own_constant: Array | None = None
        if self.n_features <= _NARROW or problem.needs_factor:
            reduced = ReducedProblem(factorise(source, self._purpose), self.fit_intercept)
            self._adopt(ColumnMoments.from_factor(reduced.factor))
            self.whiten(reduced)
            return
        self._adopt(ColumnMoments.measure(source))
        underdetermined = self.moments.counts.n_obs <= self.n_features + 1
        # Only the factor gives the slopes of least norm, and tells what a constant column means.
        needed = self.penalty.is_zero or not source.is_sparse
        if self.can_whiten and needed and (underdetermined or self._has_constant_column()):
            self.whiten()
        elif underdetermined and self.penalty.is_zero:
            raise TooLargeError(
                f"With {self.n_features:,} columns and so few rows, many slopes fit "
                "equally well, and the factor that finds those of least norm would not fit in "
                "memory. Add a ridge penalty with alpha=."
            )

    def _adopt(self, moments: ColumnMoments) -> None:
        moments.counts.require_observations()
        self.moments = moments
        if self.asked.standardize and not self.penalty.is_zero:
            self.penalty = Ridge(self.penalty.alpha, moments.standard_units(self.backend))

    @property
    def can_whiten(self) -> bool:
        return self.system is None and has_room(self.source, self.moments.counts.n_rows)

    def whiten(self, reduced: ReducedProblem | None = None) -> None:
        if reduced is None:
            reduced = ReducedProblem(factorise(self.source, self._purpose), self.fit_intercept)
        scale = None if self.penalty.scale is None else to_host(self.penalty.scale)
        self.system = System(reduced, self.penalty.alpha, scale)

    @property
    def passes_per_factor(self) -> int:
        """How many passes cost as much as whitening would."""
        passes = self.n_features // _COLUMNS_PER_PASS
        if self.source.is_sparse:  # The factor's own algebra then outweighs its pass.
            passes = min(
                int(passes_per_factor(self.source, self.moments.counts.n_rows)), _MOST_PASSES // 2
            )
        return max(_LEAST_PASSES_BEFORE_FACTOR, passes)

    def preconditioner(self, shift: Array | None) -> Preconditioner:
        """For a point that subtracts `shift` from X, and the cost per unit of weight."""
        xp, moments, d = self.backend.xp, self.moments, self.n_features
        means = moments.means[:d] if shift is None else moments.offset[:d]
        if self.system is not None:
            matrix = self.system.whitener * math.sqrt(moments.total_weight)
        else:  # Jacobi: 1 / √(the Hessian's diagonal).
            diagonal = self.sizes[:d] ** 2 + self.penalty.curvature / moments.total_weight
            # Less than this is the moments' own rounding of a constant.
            varies = self.sizes[:d] > 1e-6 * EPSILON * xp.abs(moments.shift[:d])
            matrix = xp.where(varies, 1 / xp.sqrt(nonzero(self.backend, diagonal)), 0.0)
        return Preconditioner(matrix, means, float(self.fit_intercept))

    @functools.cached_property
    def sizes(self) -> Array:
        """The root mean square of each column of [X, y], about the point the plane must cross."""
        if self.fit_intercept:
            return self.moments.std
        return self.backend.xp.hypot(self.moments.std, self.moments.means)

    @functools.cached_property
    def shift(self) -> Array | None:
        """What to subtract from X, where its offsets would cost digits."""
        xp, d = self.backend.xp, self.n_features
        typical, std = self.moments.shift[:d], self.moments.std[:d]
        return typical if xp.any((xp.abs(typical) > _FAR * std) & (std > 0)) else None

    @property
    def gradient_noise(self) -> float:
        """The relative rounding of a preconditioned gradient."""
        return EPSILON * (1.0 if self.system is None else self.system.amplification)

    def _has_constant_column(self) -> bool:
        if self.fit_intercept and not self.penalty.is_zero:
            return False
        return bool(self.backend.xp.any(self.moments.flat_features(self.backend)))

    def use_own_constant(self) -> None:
        """Treat the user's constant column as an intercept, so that offsets can be shifted out."""
        if self.fit_intercept or not self.penalty.is_zero or self.system is None:
            return
        centred = self.system.reduced.centred()
        if centred is None or len(centred.dependent) != 1:
            return
        (column,) = centred.dependent
        if centred.norms[column] == 0 and (value := float(self.moments.shift[column])):
            positions = self.backend.xp.arange(self.n_features, device=self.backend.device)
            self.own_constant = self.backend.cast(positions == column) / value
            self.fit_intercept, self.system = True, System(centred)

    @functools.cached_property
    def least_curvature(self) -> float:
        """A lower bound for the squared cost in scaled columns. Where it finds none, it whitens.

        It is taken about the means, which only lowers it, and so shows a hidden constant too.
        """
        backend, weight, can_whiten = self.backend, self.moments.total_weight, self.can_whiten
        scaling, centre, has_intercept = self.preconditioner(self.shift)
        penalty = self.penalty.curvature / weight * scaling**2
        if can_whiten and not has_intercept:
            penalty = 0 * penalty
        elif not has_intercept:  # With no factor to fall back on, take it about the origin.
            centre = 0 * centre if self.shift is None else -self.shift

        def times_hessian(vectors: Array) -> Array:
            sums = self.source.reduce(_curvature_kernel, self.shift, centre, scaling * vectors)
            return scaling * sums / weight + penalty * vectors

        most_steps = self.passes_per_factor if can_whiten else _MOST_PASSES
        bound = eigenvalue_lower_bound(
            backend, times_hessian, backend.cast(scaling > 0), most_steps
        )
        # Only the factor can tell whether a direction as weak as this is the values' rounding.
        if can_whiten and bound <= self._storage_noise(scaling) ** 2:
            self.whiten()
        return max(bound, float(backend.xp.min(penalty)))

    def _storage_noise(self, scaling: Array) -> float:
        """The most rounding in a scaled column. Ridge takes the stored values as exact."""
        if not self.penalty.is_zero:
            return 0.0
        xp, moments = self.backend.xp, self.moments
        sizes = xp.hypot(moments.std, moments.means)[: self.n_features]
        roundoff = moments.counts.schema.roundoff_on(self.backend)
        return float(xp.max(scaling * rounding_bound(xp, roundoff, sizes)))


def _curvature_kernel(
    backend: Backend, block: Block, shift: Array | None, centre: Array, vectors: Array
) -> Array:
    """(X − centre)ᵀ · weights · (X − centre) · each row, with `centre` measured from `shift`."""
    xp, X, products = backend.xp, block.X.shifted(backend, shift), []
    for j in range(vectors.shape[0]):  # BLAS is quicker on single vectors than on so few columns.
        vector = vectors[j, :]
        weighted = block.weighted(backend, X.matvec(vector) - xp.vecdot(centre, vector))
        products.append(X.rmatvec(backend, weighted) - centre * xp.sum(weighted))
    return xp.stack(products)
