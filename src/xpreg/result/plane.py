"""Kernels that apply a fitted plane to a block of rows."""

from __future__ import annotations

from typing import NamedTuple

from xpreg.backends import HOST, Array, Backend
from xpreg.design import Block
from xpreg.solve import Solution


class Plane(NamedTuple):
    """y − shift[d:] = intercept + (x − shift[:d]) · coef. None is a shift of zero."""

    coef: Array
    intercept: Array
    shift: Array | None = None

    @classmethod
    def of(cls, solution: Solution) -> Plane:
        coef, shifted = HOST.from_host(solution.coef), solution.shifted
        if shifted is None:
            return cls(coef, HOST.from_host(solution.intercept))
        return cls(coef, HOST.from_host(shifted.intercept), HOST.from_host(shifted.shift))


def _shifted_predictions(
    backend: Backend, block: Block, plane: Plane, used: Array | None = None
) -> Array:
    shift = None if plane.shift is None else backend.cast(plane.shift[: plane.coef.shape[0]])
    X = block.X.shifted(backend, shift)
    if used is not None:
        X = X.scaled_rows(used)
    return X.matvec(backend.cast(plane.coef)) + backend.cast(plane.intercept)


def _target_shift(backend: Backend, plane: Plane) -> Array | None:
    return None if plane.shift is None else backend.cast(plane.shift[plane.coef.shape[0] :])


def predict_kernel(backend: Backend, block: Block, plane: Plane) -> Array:
    predictions, shift = _shifted_predictions(backend, block, plane), _target_shift(backend, plane)
    return predictions if shift is None else predictions + shift


def residual_kernel(backend: Backend, block: Block, plane: Plane) -> Array:
    y = block.y.shifted(backend, _target_shift(backend, plane))
    return y - _shifted_predictions(backend, block, plane)


class SumsOfSquares(NamedTuple):
    """For each target, weighted: about its mean, and about the plane."""

    weight: Array
    mean: Array
    total: Array
    residual: Array

    def merge(self, other: SumsOfSquares) -> SumsOfSquares:
        a, b = (self, other) if self.weight > 0 else (other, self)
        weight, apart = a.weight + b.weight, b.mean - a.mean
        share = b.weight / weight if weight > 0 else 0.0
        between = a.weight * share * apart**2 if share else 0.0
        total = a.total + b.total + between
        return SumsOfSquares(weight, a.mean + share * apart, total, a.residual + b.residual)


def squares_kernel(backend: Backend, block: Block, plane: Plane) -> SumsOfSquares:
    xp, y = backend.xp, block.y.shifted(backend, _target_shift(backend, plane))
    if y.shape[0] == 0:
        zeros = backend.zeros(y.shape[1])
        return SumsOfSquares(backend.zeros(), zeros, zeros, zeros)
    weights, used = block.weights_like(backend, y[:, 0]), None
    if block.weights is not None:
        # A row without weight may hold values that would overflow. A NaN must still show.
        used = backend.cast(weights > 0)
        y = y * used[:, None]
    # Measured from one of its own values, a constant target has no spread at all.
    shift = backend.take_rows(y, xp.argmax(weights, keepdims=True))[0, :]
    weight = xp.sum(weights)
    offset = weights @ (y - shift) / xp.where(weight > 0, weight, 1.0)

    def sum_of_squares(errors: Array) -> Array:
        return weights @ (errors if used is None else errors * used[:, None]) ** 2

    residuals = y - _shifted_predictions(backend, block, plane, used)
    total = sum_of_squares(y - shift - offset)
    return SumsOfSquares(weight, shift + offset, total, sum_of_squares(residuals))
