"""The mean and standard deviation of each column of [X, y], in O(nd)."""

from __future__ import annotations

from dataclasses import dataclass, replace

from xpreg import backends
from xpreg.backends import Array, Backend
from xpreg.data import Counts, Rows, Source
from xpreg.design import Block, DenseDesign
from xpreg.factor.noise import is_flat
from xpreg.factor.shift import first_shift
from xpreg.factor.triangular import Factor
from xpreg.linalg import nonzero

#: A mean this many standard deviations from the shift costs the variance four digits.
_FAR = 100.0
_MOST_SHIFTS = 3


@dataclass(frozen=True)
class ColumnMoments:
    counts: Counts
    total_weight: float
    #: A typical value, and the mean less that.
    shift: Array
    offset: Array
    std: Array

    @classmethod
    def measure(cls, source: Source) -> ColumnMoments:
        return source.map_parts(_measure_part, cls.merge)

    @classmethod
    def from_factor(cls, factor: Factor) -> ColumnMoments:
        std = factor.centred_norms / factor.root_weight
        return cls(factor.counts, factor.root_weight**2, factor.shift, factor.offset, std)

    @property
    def means(self) -> Array:
        return self.shift + self.offset

    def on(self, backend: Backend) -> ColumnMoments:
        shift, offset, std = backends.move((self.shift, self.offset, self.std), backend)
        return replace(self, shift=shift, offset=offset, std=std)

    def flat_features(self, backend: Backend) -> Array:
        """Whether each is constant, but for its last bit."""
        schema = self.counts.schema
        std, size = self.std[: schema.n_features], backend.xp.abs(self.means[: schema.n_features])
        return is_flat(schema.roundoff_on(backend), std, size) | (std == 0)

    def standard_units(self, backend: Backend) -> Array:
        """Each feature's standard deviation. A constant has none, and is its own unit."""
        xp, d = backend.xp, self.counts.schema.n_features
        units = xp.where(self.flat_features(backend), xp.abs(self.means[:d]), self.std[:d])
        return nonzero(backend, units)

    def merge(self, other: ColumnMoments) -> ColumnMoments:
        """With shares p and 1 − p: variance = (1 − p) v₁ + p v₂ + p (1 − p) (mean₂ − mean₁)²."""
        heavy, light = sorted((self, other), key=lambda side: -side.total_weight)
        weight = self.total_weight + other.total_weight
        p = light.total_weight / weight if weight else 0.0
        apart = (light.shift - heavy.shift) + (light.offset - heavy.offset)
        variance = (1 - p) * (heavy.std**2 + p * apart**2) + p * light.std**2
        offset = heavy.offset + p * apart
        return ColumnMoments(self.counts + other.counts, weight, heavy.shift, offset, variance**0.5)


def _measure_part(rows: Rows) -> ColumnMoments:
    xp, zeros = rows.algebra.xp, rows.algebra.zeros(rows.schema.n_augmented - 1)
    if rows.counts.n_obs == 0:
        rows.check_values()
        return ColumnMoments(rows.counts, 0.0, zeros, zeros, zeros)
    shift, move = first_shift(rows), zeros
    for _ in range(_MOST_SHIFTS):
        shift = shift + move
        weight, sums, squares = rows.reduce(_sums_kernel, shift)
        if not xp.all(xp.isfinite(squares)):
            rows.explain_overflow()
        offset = sums / weight
        variance = xp.clip(squares / weight - offset**2, 0.0, None)
        if not xp.any(far := offset**2 > _FAR**2 * variance):
            break
        move = xp.where(far, offset, 0.0)  # The other columns stay sparse, if they are.
    return ColumnMoments(rows.counts, float(weight), shift, offset, xp.sqrt(variance))


def _sums_kernel(backend: Backend, block: Block, shift: Array) -> tuple[Array, Array, Array]:
    """Of the weights, and the weighted ones of [X, y] − shift and of its squares."""
    xp, d = backend.xp, block.X.shape[1]
    y = block.y.shifted(backend, shift[d:])
    weights = None if block.weights is None else backend.cast(block.weights)
    of_X = block.X.shifted(backend, shift[:d]).column_sums(backend, weights)
    sums, squares = map(
        xp.concat, zip(of_X, DenseDesign(y).column_sums(backend, weights), strict=True)
    )
    return xp.sum(block.weights_like(backend, y[:, 0])), sums, squares
