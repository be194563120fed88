"""The Gram matrix of Z = [F, Y], with every column scaled to unit length.

Its entries then have errors of about ε, so a direction with eigenvalue λ is known to ε / λ.
The routes to a factor work in these units. See "The Gram pass" in docs/numerics.md.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple

from xpreg.backends import Array, Backend
from xpreg.data import EPSILON, ROUNDOFF, Rows
from xpreg.design import Origin
from xpreg.factor import moments
from xpreg.factor.triangular import Factor
from xpreg.linalg import diagonal_matrix, nonzero

#: Well within the span of sizes that `solve/refine.py` takes.
_MODERATE = 1e80


@dataclass(frozen=True)
class Precision:
    """What the products of one dtype are good for. λ is the least eigenvalue, once centred."""

    roundoff: float
    #: From this λ up, Cholesky's factor serves as it is.
    one_pass: float
    #: From this λ up, it serves for the least-squares solution, after a pass for the residuals.
    residual_pass: float
    #: A residual sum of squares under this share of the target's has cancelled too far.
    least_residual: float
    #: Sums of squares within this factor of 1 have neither overflowed nor underflowed.
    span: float


FLOAT64 = Precision(EPSILON, one_pass=1e-3, residual_pass=1e-5, least_residual=1e-6, span=1e240)
FLOAT32 = Precision(
    ROUNDOFF["float32"], one_pass=0.25, residual_pass=0.05, least_residual=0.1, span=1e24
)


class Projection(NamedTuple):
    """What a further pass measures of W = [F · directions, E], for E = Y − F · provisional."""

    #: As the pass rounded it, so that Y = F · provisional + E holds.
    provisional: Array
    #: (F · directions)ᵀ W.
    products: Array
    #: The diagonal of EᵀE.
    residual_squares: Array
    #: FᵀW. It has no rows where the directions span all of F, which makes it needless.
    crossed: Array


@dataclass(frozen=True)
class ScaledGram:
    rows: Rows
    #: Where its algebra runs.
    backend: Backend
    origin: Origin
    precision: Precision
    #: What each column of Z was divided by.
    norms: Array
    FtF: Array
    FtY: Array
    #: The least and the greatest of the columns' sums of squares.
    extremes: tuple[float, float]

    @classmethod
    def measure(cls, rows: Rows, origin: Origin, precision: Precision) -> ScaledGram | None:
        """One pass. None where the sums are not finite, or left the range of their dtype."""
        backend, xp = rows.algebra, rows.algebra.xp
        products, target_squares = moments.gram(rows, origin)
        split = products.shape[0]
        squares = xp.concat([xp.linalg.diagonal(products), target_squares])
        norms = divisors = xp.sqrt(squares)
        least, most = float(xp.min(squares)), float(xp.max(squares))
        if not 1 / precision.span < least <= most < precision.span:
            # A column of zeros is in order, unless it is the constant.
            in_range = (squares > 1 / precision.span) & (squares < precision.span)
            touched = xp.any(products != 0, axis=0) | (squares != 0)
            if not xp.all(in_range | ~touched) or not squares[0] > 0:
                return None
            # Its products may have underflowed, if the weights or all other columns are tiny.
            tiny = xp.minimum(squares[0], xp.max(squares[1:])) < len(rows) * precision.span**-0.125
            if origin.scale is None and tiny:
                return None
            divisors = nonzero(backend, norms)
        products = products / divisors
        products /= divisors[:split, None]
        FtF = products[:, :split]
        if least == 0:
            # A column of zeros borrows a unit length here, and `factor` takes it back.
            FtF = FtF + diagonal_matrix(backend, backend.cast(norms[:split] == 0))
        return cls(rows, backend, origin, precision, norms, FtF, products[:, split:], (least, most))

    @property
    def split(self) -> int:
        """The number of columns in F."""
        return self.FtF.shape[0]

    @property
    def is_moderate(self) -> bool:
        """Whether the columns are surely of sizes that refinement takes."""
        xp, (least, most) = self.backend.xp, self.extremes
        largest = math.sqrt(most) * (1 + float(xp.max(xp.abs(self.origin.shift))))
        return (
            self.origin.scale is None and math.sqrt(least) > 1 / _MODERATE and largest < _MODERATE
        )

    def in_data_units(self, coefficients: Array) -> Array:
        norms = nonzero(self.backend, self.norms)
        return coefficients * norms[self.split :] / norms[: self.split, None]

    def project(self, directions: Array, provisional: Array) -> Projection:
        """One more pass, with its arguments and results in scaled units."""
        backend, xp, split = self.backend, self.backend.xp, self.split
        norms, dtype = nonzero(backend, self.norms), self.origin.shift.dtype
        of_F, of_Y, n_directions = norms[:split, None], norms[split:], directions.shape[1]
        # Scaled columns are Z / norms. The pass sees Z, in its own dtype.
        directions = backend.cast(directions / of_F, dtype)
        provisional = backend.cast(self.in_data_units(provisional), dtype)
        (products, squares), crossed = moments.project(
            self.rows, self.origin, directions, provisional, cross=n_directions < split
        )
        # F · directions is in scaled units already, and E in those of the targets.
        of_W = xp.concat([xp.ones_like(norms[:n_directions]), of_Y])
        return Projection(
            backend.cast(provisional) * of_F / of_Y,
            products / of_W,
            squares / of_Y**2,
            products[:0, :] if crossed is None else crossed / of_F / of_W,
        )

    def factor(self, top: Array, rss: Array, error: float = 0.0) -> Factor:
        """From [R, QᵀY] and the residual sums of squares, in scaled units."""
        backend, xp, origin = self.backend, self.backend.xp, self.origin
        last = xp.concat([backend.zeros(self.split), xp.sqrt(xp.maximum(rss, xp.zeros_like(rss)))])
        R = xp.concat([top, last[None, :]])
        R *= self.norms if origin.scale is None else self.norms * origin.scale
        return Factor(backend, R, backend.cast(origin.shift), self.rows.counts, error)
