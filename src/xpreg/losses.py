"""Losses: elementwise functions of (prediction, target), each with a hand-derived derivative."""

from __future__ import annotations

import math
import numbers
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, TypeAlias

from xpreg import backends
from xpreg.backends import HOST, Array, Namespace, Operand, UserArray
from xpreg.errors import InputError, InputTypeError

__all__ = ["Custom", "Huber", "LogCosh", "Loss", "Quantile", "Squared"]

Elementwise: TypeAlias = Callable[[UserArray, UserArray], UserArray]


def _namespace(array: Array) -> Namespace:
    return (backends.of(array) or HOST).xp


def _is_between(value: object, low: float, high: float) -> bool:
    return isinstance(value, numbers.Real) and low < float(value) < high


class Loss(ABC):
    """The cost of one prediction.

    Descent reaches a loss with a sharp bend through smoother versions of it: `smoothing` is the
    range of residuals over which the derivative turns. Left out, it is the loss's own.
    """

    #: Convex, and a function of the residual alone.
    convex: ClassVar[bool] = True
    #: Whether `smoothing` has any effect.
    bends: ClassVar[bool] = True
    is_squared: ClassVar[bool] = False

    @abstractmethod
    def value(self, prediction: Array, target: Array, smoothing: Operand | None = None) -> Array:
        """The loss of each prediction."""

    @abstractmethod
    def derivative(
        self, prediction: Array, target: Array, smoothing: Operand | None = None
    ) -> Array:
        """The derivative of `value` in `prediction`."""

    @property
    def own_smoothing(self) -> float | None:
        """None means that the smoothing follows the residuals' scale."""
        return 1.0

    @property
    def is_built_in(self) -> bool:
        """Any other may be written for one library's arrays, and no compiled kernel knows it."""
        return type(self) in (Squared, Huber, LogCosh, Quantile)

    def for_target(self, target: int) -> Loss:
        """The loss of one target among several."""
        return self

    def check_targets(self, n_targets: int) -> None:  # noqa: B027
        """Refuse settings that are for another number of targets."""


@dataclass(frozen=True)
class Squared(Loss):
    """½ r², for the residual r."""

    bends: ClassVar[bool] = False
    is_squared: ClassVar[bool] = True

    def value(self, prediction: Array, target: Array, smoothing: Operand | None = None) -> Array:
        return 0.5 * (prediction - target) ** 2

    def derivative(
        self, prediction: Array, target: Array, smoothing: Operand | None = None
    ) -> Array:
        return prediction - target


@dataclass(frozen=True)
class Huber(Loss):
    """½ r² up to ``|r| = delta``, and linear beyond.

    `delta` is in the target's units: one number, or one for each target. By default it is 1.345
    robust standard deviations of the fit's own residuals, and `fit.loss` holds the value.
    """

    delta: float | tuple[float, ...] | None = None

    def __post_init__(self) -> None:
        if self.delta is None:
            return
        many = isinstance(self.delta, tuple | list)
        values: Any = self.delta if many else [self.delta]
        if not all(_is_between(value, 0, math.inf) for value in values):
            raise InputError(f"Huber's delta must be positive and finite; got {self.delta!r}.")
        object.__setattr__(self, "delta", tuple(map(float, values)) if many else float(values[0]))

    def value(self, prediction: Array, target: Array, smoothing: Operand | None = None) -> Array:
        slope = self.derivative(prediction, target, smoothing)
        return slope * (prediction - target - 0.5 * slope)

    def derivative(
        self, prediction: Array, target: Array, smoothing: Operand | None = None
    ) -> Array:
        if smoothing is None and (smoothing := self.own_smoothing) is None:
            raise InputError("On its own, Huber needs one number as delta. A fit's is in fit.loss.")
        residual = prediction - target
        return _namespace(residual).clip(residual, -smoothing, smoothing)

    @property
    def own_smoothing(self) -> float | None:
        return self.delta if isinstance(self.delta, float) else None

    def for_target(self, target: int) -> Loss:
        return Huber(self.delta[target]) if isinstance(self.delta, tuple) else self

    def check_targets(self, n_targets: int) -> None:
        if isinstance(self.delta, tuple) and (count := len(self.delta)) != n_targets:
            raise InputError(f"Huber has {count} values of delta for {n_targets} targets.")


@dataclass(frozen=True)
class LogCosh(Loss):
    """log cosh r."""

    def value(self, prediction: Array, target: Array, smoothing: Operand | None = None) -> Array:
        smoothing = 1.0 if smoothing is None else smoothing
        scaled = (prediction - target) / smoothing
        xp = _namespace(scaled)
        # This form neither overflows nor cancels. Past 20 the slope is 1 to the last bit.
        inner = xp.clip(scaled, -20.0, 20.0)
        return smoothing * (xp.log1p(2 * xp.sinh(0.5 * inner) ** 2) + xp.abs(scaled - inner))

    def derivative(
        self, prediction: Array, target: Array, smoothing: Operand | None = None
    ) -> Array:
        residual = prediction - target
        return _namespace(residual).tanh(residual if smoothing is None else residual / smoothing)


@dataclass(frozen=True)
class Quantile(Loss):
    """The pinball loss: `q` for each unit that the target lies above, 1 − `q` below."""

    q: float = 0.5

    def __post_init__(self) -> None:
        if not _is_between(self.q, 0, 1):
            raise InputError(f"Quantile's q must lie strictly between 0 and 1; got {self.q!r}.")
        object.__setattr__(self, "q", float(self.q))

    def value(self, prediction: Array, target: Array, smoothing: Operand | None = None) -> Array:
        residual = prediction - target
        xp = _namespace(residual)
        if smoothing is None:
            return xp.maximum((1 - self.q) * residual, -self.q * residual)
        # The loss is (½ − q) r + ½ |r|, and √(r² + smoothing²) takes the place of |r|.
        return (0.5 - self.q) * residual + 0.5 * xp.sqrt(residual**2 + smoothing**2)

    def derivative(
        self, prediction: Array, target: Array, smoothing: Operand | None = None
    ) -> Array:
        residual = prediction - target
        xp = _namespace(residual)
        if smoothing is None:
            return (0.5 - self.q) + 0.5 * xp.sign(residual)
        return (0.5 - self.q) + 0.5 * (residual / xp.sqrt(residual**2 + smoothing**2))

    @property
    def own_smoothing(self) -> float:
        return 0.0


class Custom(Loss):
    """Any differentiable loss, as elementwise functions of (prediction, target).

    Where `derivative` is left out, PyTorch supplies it for its tensors, and JAX for any other.
    """

    convex: ClassVar[bool] = False
    bends: ClassVar[bool] = False

    def __init__(self, value: Elementwise, derivative: Elementwise | None = None) -> None:
        if not callable(value) or not (derivative is None or callable(derivative)):
            raise InputTypeError("Custom takes functions of (prediction, target).")
        self._value, self._derivative = value, derivative

    def __repr__(self) -> str:
        return f"Custom({getattr(self._value, '__name__', '...')})"

    def value(self, prediction: Array, target: Array, smoothing: Operand | None = None) -> Array:
        return _call_elementwise("value", self._value, prediction, target)

    def derivative(
        self, prediction: Array, target: Array, smoothing: Operand | None = None
    ) -> Array:
        if self._derivative is None:
            return backends.differentiate(self.value, prediction, target)
        return _call_elementwise("derivative", self._derivative, prediction, target)


def _call_elementwise(name: str, function: Elementwise, prediction: Array, target: Array) -> Array:
    home = backends.of(prediction) or HOST
    with backends.foreign_scope(home):
        try:
            result: Array = function(prediction, target)
        except TypeError as error:
            if home == HOST:
                raise
            raise InputTypeError(
                f"Custom's {name} fails on {home.name} arrays. Write it with operators, or with "
                "that library's functions."
            ) from error
    if (shape := getattr(result, "shape", ())) != prediction.shape:
        raise InputError(
            f"Custom's {name} must return one number for each prediction: "
            f"got shape {tuple(shape)} for {tuple(prediction.shape)}. Do not sum or average."
        )
    return result if home.traced else backends.move(result, home)
