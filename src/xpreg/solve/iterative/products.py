"""The gradient of the squared error, and its Hessian times a vector: one pass each.

The intercept is eliminated by centring. X − centre is never formed, as it would be dense: the
products of X are corrected by those of the centre. Only a column far from zero is shifted first.
"""

from __future__ import annotations

import copy
import math
from dataclasses import dataclass

import numpy as np

from xpreg.backends import HOST, Array, Backend, Floats, HostArray, Integers, to_host
from xpreg.data import Source
from xpreg.design import Block
from xpreg.errors import ConvergenceError
from xpreg.factor import ColumnMoments
from xpreg.solve.squares import require_moderate_columns

#: A column whose mean is so many standard deviations from zero is shifted.
_FAR = 8.0


@dataclass
class Budget:
    """The passes that a fit may yet take."""

    passes: float

    def spend(self) -> None:
        self.passes -= 1
        if self.passes < 0:
            raise ConvergenceError(
                "The iterations did not reach the optimum: the columns are too nearly dependent. "
                "Use a larger ridge penalty, or solver=xpreg.ClosedForm() if its factor has room."
            )


class Products:
    """Slopes and results are d × k arrays on the host."""

    def __init__(self, source: Source, fit_intercept: bool, budget: Budget) -> None:
        self.source, self.fit_intercept, self.budget = source, fit_intercept, budget
        self.moments = moments = ColumnMoments.measure(source).on(HOST)
        moments.counts.require_observations()
        d = source.schema.n_features
        shift, offset, std = map(to_host, (moments.shift, moments.offset, moments.std))
        sizes = std if fit_intercept else np.hypot(std, shift + offset)
        # A square that underflowed leaves a spread of zero beside an offset that is not.
        seen = np.where(sizes > 0, sizes, abs(offset))
        require_moderate_columns(seen, d)
        norms = math.sqrt(moments.total_weight) * sizes
        self.norms, self.target_norms = norms[:d], norms[d:]
        roundoff, means = np.asarray(source.schema.roundoff), abs(shift + offset)[:d]
        self._flat = fit_intercept & to_host(moments.flat_features(HOST))
        #: The share of each column that may be the rounding of its stored values.
        self.noise = np.where(self._flat, 0.0, roundoff * np.hypot(std[:d], means) / sizes[:d])
        #: The last pass's slopes, targets and rss.
        self._last: list[HostArray] = []
        far = fit_intercept & (abs(shift + offset) > _FAR * std)
        self._shift = np.where(far, shift, 0.0)
        #: Measured from the shift.
        self._centre = fit_intercept * np.where(far, offset, shift + offset)

    def resolved(self) -> Products:
        """For no penalty: a column that is constant but for its last bit counts as constant."""
        other = copy.copy(self)
        other.norms = np.where(self._flat, 0.0, self.norms)
        return other

    def over(self, columns: Integers, budget: Budget | None = None) -> Products:
        """Of these columns alone."""
        source = self.source.take_features(columns)
        return Products(source, self.fit_intercept, budget or self.budget)

    def gradient(self, coef: Floats, targets: Integers | None) -> tuple[Floats, Floats]:
        """Of half the residual sum of squares, and that sum. With no `targets`, y is zero."""
        self.budget.spend()
        products, sums, squares = self.about(self.source, coef, targets)
        self._last[:] = [] if targets is None else [coef.copy(), targets, squares]
        return products - self._centre[: len(coef), None] * sums, squares

    def target_gradient(self, target: int, w: Floats) -> Floats:
        """`gradient`, for one target's vector of slopes."""
        return self.gradient(w[:, None], np.array([target]))[0][:, 0]

    def residual_squares(self, coef: Floats) -> Floats:
        """Of all targets. The pass that checked the slopes has usually measured them."""
        last, targets = self._last, np.arange(coef.shape[1])
        if last and np.array_equal(last[1], targets) and np.array_equal(last[0], coef):
            return last[2]
        return self.about(self.source, coef, targets)[2]

    def times_hessian(self, vectors: Floats) -> Floats:
        return self.gradient(vectors, None)[0]

    def about(self, source: Source, coef: Floats, targets: Integers | None) -> list[Floats]:
        """Sums over any rows, for the plane with these slopes through the centre of our own."""
        d = len(coef)
        shift = self._shift[:d] if self._shift[:d].any() else None
        level = -np.einsum("j,jk->k", self._centre[:d], coef)
        if targets is not None:
            level += self._centre[d:][targets]
        arrays = shift, coef, level, self._shift[d:], targets
        return list(map(to_host, source.reduce(_kernel, *arrays)))


def _kernel(
    backend: Backend,
    block: Block,
    shift: Array | None,
    coef: Array,
    level: Array,
    target_shift: Array,
    targets: Array | None,
) -> tuple[Array, Array, Array]:
    """(X − shift)ᵀu, Σu and the rss, for the weighted residuals u of level + (X − shift) coef."""
    xp, weights = backend.xp, None if block.weights is None else backend.cast(block.weights)
    if targets is not None:
        level = level - xp.take(block.y.shifted(backend, target_shift), targets, axis=1)
    products, residuals = block.X.shifted(backend, shift).round_trip(backend, coef, level, weights)
    weighted = residuals if weights is None else weights[:, None] * residuals
    return products, xp.sum(weighted, axis=0), xp.sum(weighted * residuals, axis=0)
