"""The triangular factor of the data, from which every least-squares result follows."""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import Any, NamedTuple

from xpreg import backends
from xpreg.backends import HOST, Array, Backend, kernels, threads
from xpreg.data import Column, Counts, Schema
from xpreg.factor.footprint import require_memory
from xpreg.factor.recoding import Recoding

#: A ratio of two factors' root weights.
_ALIKE = 10.0


class Purpose(Enum):
    """What a factor is for. One that serves less may take a pass less."""

    ANY_SOLUTION = auto()
    #: That of its own rows, with an intercept and no penalty.
    LEAST_SQUARES = auto()
    #: The same, which refinement will mend if the factor has an `error`.
    REFINEMENT = auto()


class DegreesOfFreedom(NamedTuple):
    """total = model + residual. An intercept and absorbed effects are in neither."""

    total: int
    model: int
    residual: int
    #: The slopes that are identified, the intercept and the absorbed effects.
    parameters: int


@dataclass(frozen=True)
class Factor:
    """R of the QR factorisation of Z = √weights · [1, X − shift, y − shift], and its rows' counts.

    R has at most d + 2 rows. The last of those holds each target's residual norm, so R is a true
    factor for any one target, and many targets cost no more than their number.
    """

    backend: Backend
    R: Array
    shift: Array
    counts: Counts
    #: Zero where R is about as accurate as Householder's. Otherwise it is so only at the
    #: least-squares solution of its rows, and this estimates the relative error of RᵀR.
    error: float = 0.0

    @classmethod
    def from_rows(
        cls, backend: Backend, rows: Array, shift: Array, counts: Counts, error: float = 0.0
    ) -> Factor:
        """By Householder QR of any matrix that has the Gram matrix of Z."""
        R = backend.leading_r(rows, 1 + counts.schema.n_features) if rows.shape[0] > 1 else rows
        return cls(backend, R, shift, counts, error)

    @classmethod
    def empty(cls, backend: Backend, counts: Counts) -> Factor:
        """Of rows among which there is no observation."""
        size = counts.schema.n_augmented
        return cls(backend, backend.zeros(0, size), backend.zeros(size - 1), counts)

    @property
    def schema(self) -> Schema:
        return self.counts.schema

    @property
    def n_features(self) -> int:
        return self.counts.schema.n_features

    def degrees_of_freedom(self, fit_intercept: bool, rank: int = 0) -> DegreesOfFreedom:
        """Of a model whose features have `rank`. Too many features leave a negative residual."""
        constants = fit_intercept + self.schema.n_absorbed
        total = self.counts.n_obs - constants
        return DegreesOfFreedom(total, rank, total - rank, rank + constants)

    # The first row of R is ±√(Σ weights) · [1, means − shift], and the rest factor centred columns.

    @functools.cached_property
    def root_weight(self) -> float:
        """The square root of the sum of the weights."""
        return abs(float(self.R[0, 0])) if self.R.shape[0] else 0.0

    @property
    def weight_skew(self) -> float:
        """The logarithm of the weights' mean over their geometric mean."""
        n_obs = self.counts.n_obs
        return 2 * math.log(self.root_weight) - math.log(n_obs) - self.counts.log_weight / n_obs

    @functools.cached_property
    def offset(self) -> Array:
        """The means of [X, y], less the shift."""
        return self.R[0, 1:] / self.R[0, 0]

    @property
    def means(self) -> Array:
        return self.shift + self.offset

    @functools.cached_property
    def centred_norms(self) -> Array:
        """The norm of each column of √weights · ([X, y] − means)."""
        return self.backend.column_norms(self.R[1:, 1:])

    def rows_about(self, origin: Array) -> Array:
        """R as it would be with `origin` as the shift. Only its first row changes."""
        xp, R = self.backend.xp, self.R
        first = xp.concat([R[0, :1], R[0, 1:] + R[0, 0] * (self.shift - origin)])
        return xp.concat([first[None, :], R[1:, :]])

    def through(self, coef: Array, shifted_intercept: Array, residual_norm: Array) -> Factor:
        """With this as its least-squares solution: QᵀY = R · [shifted_intercept; coef]."""
        xp, split = self.backend.xp, 1 + self.n_features
        QtY = self.R[:split, :split] @ xp.concat([shifted_intercept[None, :], coef])
        targets = xp.concat([QtY, residual_norm[None, :]])
        R = self.backend.with_last_columns(xp.asarray(self.R, copy=True), targets)
        return Factor(self.backend, R, self.shift, self.counts, self.error)

    def perturbed(self, relative: float) -> Factor:
        """With another error like pivoted QR's, which is small beside both its row and column."""
        backend, xp, R = self.backend, self.backend.xp, self.R
        sizes = xp.minimum(backend.column_norms(R), backend.column_norms(R.T)[:, None])
        error = relative * sizes * kernels.probes(backend, *R.shape)
        return replace(self, R=xp.where(R == 0, R, R + error))

    def merge(self, other: Factor) -> Factor:
        """The factor of both sides' rows: that of [R₁; R₂], as R₁ᵀR₁ + R₂ᵀR₂ is their ZᵀZ."""
        backend, counts = self.backend, self.counts + other.counts
        sides = [side.recoded(counts.schema.columns) for side in (self, other)]
        # The heavier side's mean, and so its shift, lies near the joint mean.
        heavy, light = sorted(sides, key=lambda side: -side.root_weight)
        if light.root_weight == 0:
            return replace(heavy, counts=counts)
        heavy, light = heavy.on(backend), light.on(backend)
        require_memory(backend, heavy.R.shape[0] + light.R.shape[0], counts.schema)
        with backend.scope():
            triangles = heavy.R, light.rows_about(heavy.shift)
            # Householder QR keeps the digits of far lighter rows only if they come last.
            alike = heavy.root_weight < _ALIKE * light.root_weight
            rows = _interleaved(backend, *triangles) if alike else backend.xp.concat(triangles)
            error = max(heavy.error, light.error)
            return Factor.from_rows(backend, rows, heavy.shift, counts, error)

    def for_model(self, fit_intercept: bool) -> Factor:
        """With only the levels that have observations, coded as the model needs."""
        if not self.schema.has_levels:
            return self
        return self.recoded(self.counts.model_columns(fit_intercept))

    def recoded(self, columns: tuple[Column, ...] | None) -> Factor:
        """With other levels in the categorical columns. Those left out must have no observation."""
        backend, schema = self.backend, self.schema.recoded(columns)
        if schema is self.schema:
            return self
        counts = replace(self.counts, schema=schema)
        recoding = Recoding.between(self.schema, schema)
        if recoding.changes_nothing:
            return replace(self, counts=counts)
        require_memory(backend, self.R.shape[0], schema)
        with backend.scope(), threads.for_algebra(self.R.shape[1]):
            rows, shift = recoding.apply(backend, self.R, self.shift)
            return Factor.from_rows(backend, rows, shift, counts, self.error)

    def on(self, backend: Backend) -> Factor:
        if backend == self.backend:
            return self
        R, shift = backends.move((self.R, self.shift), backend)
        return replace(self, backend=backend, R=R, shift=shift)

    def __reduce__(self) -> tuple[Any, ...]:
        # JAX would unpickle its own float64 arrays as float32.
        copy = self.on(HOST)
        return _restore, (self.backend, copy.R, copy.shift, self.counts, self.error)


def _interleaved(backend: Backend, first: Array, second: Array) -> Array:
    """The rows of two triangles in turn, which leaves the zeros below a staircase to be skipped."""
    xp = backend.xp
    if first.shape != second.shape:
        return xp.concat([first, second])
    return xp.reshape(xp.concat([first, second], axis=1), (-1, first.shape[1]))


def _restore(backend: Backend, R: Array, shift: Array, counts: Counts, error: float) -> Factor:
    return Factor(HOST, R, shift, counts, error).on(backend)
