"""The loss of one target and its hand-derived gradient, as kernels on a block."""

from __future__ import annotations

from typing import NamedTuple

from xpreg.backends import Array, Backend, Operand
from xpreg.design import Block, Design
from xpreg.losses import Loss


class Point(NamedTuple):
    """Predicts y[:, target] − target_shift as parameters[0] + (X − shift) · parameters[1:]."""

    parameters: Array
    target: int
    shift: Array | None = None
    target_shift: float = 0.0
    #: The loss's. None is its own.
    smoothing: Operand | None = None

    @property
    def coef(self) -> Array:
        return self.parameters[1:]

    def smoothing_or(self, default: float) -> float:
        return float(self.smoothing or default)


class Sums(NamedTuple):
    """Weighted sums over rows, without the penalty."""

    gradient: Array
    #: The loss as descent sees it, with the point's smoothing, and as the user asked for it.
    smoothed_loss: Array
    loss: Array
    derivative_squares: Array
    residual_squares: Array
    #: Of the residual times what smoothing takes off the derivative.
    duality_gap: Array


def predict(backend: Backend, block: Block, point: Point) -> tuple[Design, Array, Array]:
    """The shifted features, and the predictions and targets that a loss is given."""
    X = block.X.shifted(backend, point.shift)
    target = block.y.column(backend, point.target, point.target_shift)
    return X, X.matvec(point.parameters[1:]) + point.parameters[0], target


def chain_rule(backend: Backend, X: Design, derivatives: Array) -> Array:
    """Σ derivativeᵢ · [1, xᵢ]: from derivatives in the predictions to those in the parameters."""
    xp = backend.xp
    return xp.concat([xp.sum(derivatives, keepdims=True), X.rmatvec(backend, derivatives)])


def of_slopes(backend: Backend, gradient: Array) -> Array:
    """A gradient in the slopes alone, such as the penalty's, with a zero for the intercept."""
    xp = backend.xp  # There may be no slope.
    return xp.concat([xp.zeros_like(xp.sum(gradient[:1], keepdims=True)), gradient])


def gradient_kernel(backend: Backend, block: Block, point: Point, *, loss: Loss) -> Array:
    X, prediction, target = predict(backend, block, point)
    derivatives = loss.derivative(prediction, target, point.smoothing)
    return chain_rule(backend, X, block.weighted(backend, derivatives))


def loss_kernel(backend: Backend, block: Block, point: Point, *, loss: Loss) -> Array:
    _, prediction, target = predict(backend, block, point)
    if backend.differentiable and block.weights is not None:
        # The derivative in a row without weight may overflow, and zero times that is NaN.
        prediction, target = (
            backend.xp.where(block.weights == 0, backend.stop_gradient(values), values)
            for values in (prediction, target)
        )
    return backend.xp.sum(block.weighted(backend, loss.value(prediction, target, point.smoothing)))


def sums_kernel(
    backend: Backend, block: Block, point: Point, *, loss: Loss, smoothed: bool
) -> Sums:
    """`smoothed` says that the point's smoothing is not that of the loss to report."""
    xp = backend.xp
    X, prediction, target = predict(backend, block, point)
    residual = block.masked(backend, prediction - target)
    derivatives = block.masked(backend, loss.derivative(prediction, target, point.smoothing))
    weighted = block.weighted(backend, derivatives)
    smoothed_loss = xp.sum(block.weighted(backend, loss.value(prediction, target, point.smoothing)))
    true_loss, gap = smoothed_loss, xp.zeros_like(smoothed_loss)
    if smoothed:
        true_loss = xp.sum(block.weighted(backend, loss.value(prediction, target)))
        shortfall = loss.derivative(prediction, target) - derivatives
        gap = xp.vecdot(block.weighted(backend, shortfall), residual)
    return Sums(
        gradient=chain_rule(backend, X, weighted),
        smoothed_loss=smoothed_loss,
        loss=true_loss,
        derivative_squares=xp.vecdot(weighted, derivatives),
        residual_squares=xp.vecdot(block.weighted(backend, residual), residual),
        duality_gap=gap,
    )
