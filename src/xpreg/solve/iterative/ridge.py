"""Least squares and ridge by preconditioned conjugate gradients, with a bound on the error.

With H the Hessian, M its diagonal and g the gradient, the slopes are off by e = H⁻¹ g. Then
‖√M e‖ ≤ ‖g / √M‖ / λ, for the least eigenvalue λ of H / M. A ridge term bounds λ. Without one, or
with too small a one, a second solve measures it. See "Without a factor" in docs/numerics.md.
"""

from __future__ import annotations

import math

import numpy as np

from xpreg.backends import Floats, Integers, Mask
from xpreg.errors import ConvergenceError
from xpreg.solve.iterative.conjugate_gradients import Run, conjugate_gradients, inner
from xpreg.solve.iterative.products import Products

#: A gradient this small beside its terms is rounding.
_FLOOR = 1e-14
#: Where rounding keeps the bound above the tolerance, it may be up to this.
_MOST_ERROR = 1e-6
#: The most that a unit column's gradient may be, beside the terms of the residual.
_MOST_GRADIENT = 1e-9
#: Slopes that are this small beside the target are zero to within rounding.
_NEGLIGIBLE = 1e-6
#: In the size of the slopes, no column counts for more than so many times the median's norm.
_MOST_WEIGHT = 10.0
#: What is left of a standard normal probe, in a column that no other depends on.
_VANISHED = 1e-6
#: Over the rows' least eigenvalue: the inverse of a little ridge term, and an outlying column.
_LITTLE_RIDGE, _OUTLYING = 3.0, 1e6
#: Rounding may account for this share of a column. A coarser one is data.
_MOST_SHARE = 0.01
_MOST_RESTARTS = 5


def minimise(
    products: Products, ridge: Floats, targets: Integers, start: Floats, tolerance: float
) -> Floats:
    """The slopes under ½ Σ ridge · w², or those of least norm."""
    products = products if ridge.any() else products.resolved()
    if not products.norms.any():
        return np.zeros_like(start)
    solver = _Solver(products, ridge, _preconditioner(products, ridge))
    coef, gradient = solver.descend(start if ridge.any() else 0 * start, targets, tolerance)
    most_error = max(tolerance, _MOST_ERROR)
    if ridge.any() and (solver.errors(coef, gradient, targets) <= most_error).all():
        return coef
    dependent = solver.probe()
    if dependent.any() and not solver.stays_in_row_space:
        if ridge.any():
            raise _nearly_dependent()
        coef = _with_least_norm(products, np.flatnonzero(dependent), coef)
        coef, gradient = solver.descend(coef, targets, tolerance)
    if (solver.errors(coef, gradient, targets) > most_error).any():
        raise _nearly_dependent()
    # With no preconditioner, a huge column could hide the gradient of all the others.
    size = products.target_norms[targets] + np.sqrt(
        inner(coef, products.norms[:, None] ** 2 * coef)
    )
    most_gradient = max(tolerance, _MOST_GRADIENT) * products.norms[:, None] * size
    hidden = (abs(gradient) > most_gradient)[products.norms > 0]
    if hidden.any() or (not ridge.any() and solver.may_fit_rounding()):
        raise _nearly_dependent()
    return coef


def dependent_columns(products: Products) -> Mask:
    return _Solver(products, 0 * products.norms, products.norms**2).probe()


def _nearly_dependent() -> ConvergenceError:
    return ConvergenceError(
        "Some columns are so nearly dependent, or differ so much in size, that "
        "without a factor rounding would decide the slopes. Drop or rescale them, use a larger "
        "ridge penalty, or solver=xpreg.ClosedForm() if its factor has room."
    )


def _preconditioner(products: Products, ridge: Floats) -> Floats:
    """H's diagonal or, for a wide design with little ridge, the ridge term's alone.

    Steps then stay in the row space, and never meet the many eigenvalues that are just alpha.
    """
    squares, n_rows = products.norms**2, products.moments.counts.n_obs
    if np.count_nonzero(squares) < n_rows:
        return squares + ridge
    if not ridge.any():
        return np.full_like(squares, squares.max())
    ratios = squares / ridge
    if (least := _row_floor(ratios, n_rows)) <= _LITTLE_RIDGE:
        return squares + ridge
    # Only a column in far larger units is scaled down.
    usual = ratios.max(initial=least, where=ratios <= _OUTLYING * least)
    return np.asarray(ridge * (1 + np.maximum(ratios, usual)))


def _row_floor(squares: Floats, n_rows: int) -> float:
    """About the least eigenvalue of X Xᵀ for a wide X, from its columns' sums of squares.

    The lighter columns, being many, add about as much to every direction.
    """
    return float(np.sort(squares)[: max(0, len(squares) - n_rows // 2)].sum()) / n_rows


class _Solver:
    def __init__(self, products: Products, ridge: Floats, diagonal: Floats) -> None:
        self._products, self._ridge = products, ridge[:, None]
        live = products.norms > 0
        self._diagonal = (live * diagonal)[:, None]
        self._inverse = np.where(live, 1 / diagonal, 0.0)[:, None]
        self._inverse_ridge = np.where(live, 1 / ridge, 0.0)[:, None] if ridge.any() else None
        self.least_eigenvalue = float((ridge / diagonal)[live].min())
        #: How much of a target the gradient can show, which is little under a large penalty.
        self._reach = math.sqrt(float((products.norms**2 / diagonal)[live].max()))
        units = (diagonal / ridge if ridge.any() else diagonal)[live]
        self.stays_in_row_space = bool(np.ptp(units) <= 1e-15 * units.max())
        self._capped = np.minimum(self._diagonal, _MOST_WEIGHT**2 * np.median(diagonal[live]))
        self._runs: list[Run] = []

    def _size(self, coef: Floats) -> Floats:
        return np.sqrt(inner(coef, self._diagonal * coef))

    def _target_sizes(self, targets: Integers | None) -> Floats | float:
        return 0.0 if targets is None else self._reach * self._products.target_norms[targets]

    def errors(self, coef: Floats, gradient: Floats, targets: Integers | None) -> Floats:
        """A bound on the relative error of each target's slopes."""
        # Beside a huge column's part of the fit, the other slopes' errors would not show.
        size = np.sqrt(inner(coef, self._capped * coef))
        negligible = _NEGLIGIBLE * self._target_sizes(targets)
        size += negligible * (self._size(coef) <= negligible)
        scaled = np.sqrt(inner(gradient, self._inverse * gradient)) / size
        errors = scaled / self.least_eigenvalue
        if self._inverse_ridge is not None:  # ‖√ridge e‖ ≤ ‖g / √ridge‖, as H ≥ diag(ridge).
            squares = inner(gradient, self._inverse_ridge * gradient) / inner(
                coef, self._ridge * coef
            )
            errors = np.fmin(errors, np.maximum(scaled, np.sqrt(squares)))
        return np.where(size > 0, np.where(scaled == 0, 0.0, errors), 0.0)

    def _gradient(self, coef: Floats, targets: Integers | None) -> Floats:
        return self._products.gradient(coef, targets)[0] + self._ridge * coef

    def descend(
        self, start: Floats, targets: Integers | None, tolerance: float
    ) -> tuple[Floats, Floats]:
        """The slopes and their gradient, once the bound is met or only rounding is left of it.

        Each restart takes the gradient from the rows again, and so checks the recurrence.
        """
        coef, of_start = start, self._size(start) + self._target_sizes(targets)
        previous = np.full_like(of_start, math.inf)

        def is_done(step: Floats, residual: Floats, norm: Floats) -> Mask:
            floor = _FLOOR * (of_start + (size := self._size(there := coef + step)))
            # The bound is never under the gradient's own relative size, which costs less to see.
            if (norm <= tolerance * size).any():
                return (norm <= floor) | (self.errors(there, residual, targets) <= tolerance / 2)
            return norm <= floor

        for _ in range(_MOST_RESTARTS):
            gradient = self._gradient(coef, targets)
            norm = np.sqrt(inner(gradient, self._inverse * gradient))
            at_floor = (norm <= 4 * _FLOOR * (of_start + self._size(coef))) | (norm > previous / 4)
            finished = at_floor | (self.errors(coef, gradient, targets) <= tolerance)
            if finished.all():
                return coef, gradient
            right = np.where(finished, 0.0, -gradient)
            run = conjugate_gradients(
                lambda v: self._gradient(v, None), right, self._inverse, is_done
            )
            coef, previous = coef + run.solution, norm
            self._runs.append(run)
        return coef, self._gradient(coef, targets)

    def null_part(self, vectors: Floats) -> Floats:
        """What descent on a target of zero leaves of them. That run measures λ too."""
        first = len(self._runs)
        left, _ = self.descend(vectors, None, 0.0)
        least = self._runs[first].least_eigenvalue if self._runs[first:] else 1.0
        # What is left must be null, and not merely too weak for its gradient to show.
        energy = self._products.gradient(left, None)[1] + inner(left, self._ridge * left)
        if not least > 0 or (energy > (100 * _FLOOR * self._size(vectors)) ** 2 / least).any():
            raise _nearly_dependent()
        self.least_eigenvalue = least
        return left

    def probe(self) -> Mask:
        """The columns that depend on others. A random vector has a part in every direction."""
        random = np.random.default_rng(0).normal(size=self._inverse.shape)
        own = self
        if self.stays_in_row_space and self._ridge.any():  # Only the eigenvalues there count.
            own = _Solver(self._products, 0 * self._ridge[:, 0], self._diagonal[:, 0])
        left = own.null_part(random * np.sqrt(self._inverse))
        self.least_eigenvalue = own.least_eigenvalue
        dependent: Mask = abs(left * np.sqrt(self._diagonal))[:, 0] > _VANISHED
        return dependent

    def may_fit_rounding(self) -> bool:
        """Whether the weakest direction may be only the rounding of the stored values."""
        shares = np.minimum(self._products.noise, _MOST_SHARE) * self._products.norms
        return self.least_eigenvalue <= np.nanmax(shares**2 * self._inverse[:, 0], initial=0.0)


def _with_least_norm(products: Products, dependent: Integers, coef: Floats) -> Floats:
    """Steps with no preconditioner stay in the row space, and leave the part outside it."""
    own = products.over(dependent)
    plain = _Solver(own, np.zeros(len(dependent)), np.full(len(dependent), own.norms.max() ** 2))
    plain.probe()
    coef = coef.copy()
    null = plain.null_part(coef[dependent])
    if (
        own.gradient(null, None)[1]
        > _MOST_ERROR**2 * inner(coef, products.norms[:, None] ** 2 * coef)
    ).any():
        raise _nearly_dependent()
    coef[dependent] -= null
    return coef
