"""The least-squares problem that a factor stands for, with its rank."""

from __future__ import annotations

import functools
import math
from dataclasses import replace

import numpy as np

from xpreg.backends import Array, Floats, threads
from xpreg.data import EPSILON
from xpreg.data.source import BEYOND_FLOAT64
from xpreg.errors import InputError
from xpreg.factor.noise import StorageNoise, arithmetic_noise, rounding_bound, storage_noise
from xpreg.factor.rank import RowSpaces, row_spaces
from xpreg.factor.subspace import CLEAR_MARGIN
from xpreg.factor.triangular import DegreesOfFreedom, Factor
from xpreg.linalg import least_singular_value, nonzero

#: In standard deviations, an offset that leaves few digits for the rest.
_FAR = 1e10
#: Such norms have all their digits, and sums of a few do not overflow.
LEAST_NORM, _MOST_NORM = 1e-305, 1e307
#: Under this, a product of normal values and the weights' roots may underflow to zero.
TINY_ROOT_WEIGHT = 1e-8


class ReducedProblem:
    """min ‖A w − c‖, with A upper triangular. For any slopes w, that is the data's residual norm.

    With `as_stored`, no direction counts as the rounding of the stored values.
    """

    def __init__(self, factor: Factor, fit_intercept: bool, *, as_stored: bool = False) -> None:
        factor.counts.require_observations()
        self.factor, self.fit_intercept = factor, fit_intercept
        self.backend = backend = factor.backend
        self.n_features = d = factor.n_features
        if fit_intercept:  # It fits the first row exactly.
            rows, norms = factor.R[1:, 1:], factor.centred_norms
        else:
            rows = backend.leading_r(
                factor.rows_about(backend.xp.zeros_like(factor.shift))[:, 1:], d
            )
            norms = backend.column_norms(rows)
        self.A, self.c = rows[:, :d], rows[:, d:]
        self.norms, self.target_norms = norms[:d], norms[d:]
        #: The point of [X, y] that the fitted plane passes through.
        self.centre = factor.means if fit_intercept else backend.xp.zeros_like(factor.shift)
        #: The norms of √weights · [X, y] about the origin.
        self.sizes = backend.xp.hypot(norms, factor.root_weight * self.centre)
        self._require_in_range()
        #: Row spaces, of which None is the whole space.
        self.stored, resolved = self._row_spaces()
        self.resolved = self.stored if as_stored else resolved
        self.rank = d if self.resolved is None else self.resolved.rank
        self.dependent = () if self.resolved is None else self.resolved.dependent

    @property
    def df(self) -> DegreesOfFreedom:
        return self.factor.degrees_of_freedom(self.fit_intercept, self.rank)

    def _require_in_range(self) -> None:
        factor, xp = self.factor, self.backend.xp
        if not float(xp.max(self.sizes)) < _MOST_NORM:
            raise InputError(BEYOND_FLOAT64)
        # Tiny values times the roots of tiny weights would pass for zeros. The shift shows them.
        if factor.root_weight < TINY_ROOT_WEIGHT:
            has_values = (factor.shift != 0) | (self.sizes > 0)
            sizes = xp.maximum(self.sizes, factor.root_weight * xp.abs(factor.shift))
            if xp.any(has_values & (sizes < LEAST_NORM)):
                raise InputError(BEYOND_FLOAT64)

    def _row_spaces(self) -> RowSpaces:
        """Each column is judged against its rounding in the factorisation, and as it was stored."""
        factor, backend, xp, d = self.factor, self.backend, self.backend.xp, self.n_features
        df_total = factor.degrees_of_freedom(self.fit_intercept).total
        norms_in_Z = xp.hypot(self.norms, factor.R[0, 1 : d + 1])
        arithmetic = arithmetic_noise(d) * EPSILON * norms_in_Z
        storage = rounding_bound(xp, factor.schema.roundoff_on(backend), self.sizes[:d])
        # σ(A / noise) ≥ σ(A / norms) · min(norms / noise).
        if min(self.A.shape[0], df_total) >= d and xp.all(
            self.least_singular_value * self.norms > CLEAR_MARGIN * (arithmetic + storage)
        ):
            return RowSpaces(None, None)
        with threads.for_algebra(d):
            return row_spaces(backend, self.A, self.c, arithmetic, self.storage_noise(), df_total)

    def storage_noise(self) -> StorageNoise:
        factor, backend, d = self.factor, self.backend, self.n_features
        spread = self.norms if self.fit_intercept else factor.centred_norms[:d]
        spare = backend.zeros() + factor.degrees_of_freedom(self.fit_intercept, d).residual
        roundoff, means = factor.schema.roundoff_on(backend), factor.means[:d]
        return storage_noise(backend.xp, roundoff, spread, means, factor.root_weight, spare)

    @functools.cached_property
    def least_singular_value(self) -> float:
        """An estimate, for a tall A with columns of unit length."""
        backend, triangle = self.backend, self.A[: self.n_features, :]
        return least_singular_value(backend, triangle, nonzero(backend, self.norms))

    @functools.cached_property
    def centre_remainder(self) -> Array | None:
        """What rounding left out of `centre`, where that shows beside a column's spread."""
        factor, xp = self.factor, self.backend.xp
        if not self.fit_intercept:
            return None
        remainder = (factor.shift - self.centre) + factor.offset
        spreads = self.backend.column_norms(factor.R[:, 1:]) / factor.root_weight
        return remainder if xp.any(xp.abs(remainder) > 1e-13 * spreads) else None

    def intercept(self, coef: Array) -> Array:
        """The best one for these slopes: mean(y) − mean(X) · coef, or zero."""
        return self.centre[self.n_features :] - self.centre[: self.n_features] @ coef

    def in_units(self, units: Floats) -> ReducedProblem:
        """With each feature divided by its unit."""
        factor = self.factor
        divisors = self.backend.from_host(np.concat([[1], units, np.ones(factor.schema.n_targets)]))
        scaled = replace(factor, R=factor.R / divisors, shift=factor.shift / divisors[1:])
        return ReducedProblem(scaled, self.fit_intercept)

    def centred(self) -> ReducedProblem | None:
        """The problem about the means, if the model has an intercept or its columns make one.

        Every vector is among the columns of a wide design, so there only a constant one counts.
        """
        if self.fit_intercept:
            return self
        centred, means = self._with_intercept, self.factor.means[: self.n_features]
        constant_column = self.backend.xp.any((centred.norms == 0) & (means != 0))
        spans_constant = centred.rank < self.rank and self.df.residual > 0
        return centred if constant_column or spans_constant else None

    @functools.cached_property
    def _with_intercept(self) -> ReducedProblem:
        return ReducedProblem(self.factor, True)

    def condition_number(self) -> float:
        if self.resolved is not None:
            return math.inf
        if self.n_features == 0:
            return 1.0
        singular_values = self.backend.xp.linalg.svdvals(self.A / self.norms)
        return float(singular_values[0] / singular_values[-1])

    def require_resolved(self) -> None:
        """Refuse least squares through the origin where offsets have drowned a real direction."""
        if self.fit_intercept or self.stored is None:
            return
        xp, factor = self.backend.xp, self.factor
        centred, means = self._with_intercept, factor.means[: self.n_features]
        far = (factor.root_weight * xp.abs(means) > _FAR * centred.norms) & (centred.norms > 0)
        if not xp.any(far):
            return
        true_rank, subspace = centred.rank, centred.resolved
        if subspace is not None and subspace.pivots:
            # Means that break a dependency among the centred columns add a direction.
            of_pivots = xp.take(means, self.backend.indices(subspace.pivots))
            terms = xp.abs(subspace.basis) @ xp.abs(of_pivots)
            true_rank += bool(xp.any(xp.abs(means - subspace.basis @ of_pivots) > 0.01 * terms))
        if self.stored.rank < true_rank:
            raise InputError(
                "Without an intercept, X's offsets are too large beside its spread for float64. "
                "Use fit_intercept=True in place of a constant column, or subtract the offsets."
            )
