"""Penalties on the slopes. None applies to the intercept."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from xpreg.arguments import require_number
from xpreg.backends import Array, Backend
from xpreg.errors import InputError
from xpreg.factor import Factor, ReducedProblem
from xpreg.solve.estimate import Estimate
from xpreg.solve.path import RidgePath
from xpreg.solve.system import System

#: Solves a linear system again from the rows, or gives None where that is not to be done.
Refiner: TypeAlias = Callable[[System], Estimate | None]


class Solved(NamedTuple):
    """A penalty's answer, with the penalty that was applied and any that were tried."""

    estimate: Estimate
    penalty: RidgePenalty
    path: RidgePath | None = None


class Penalty(ABC):
    """What is added to the loss, or a rule that chooses it from the data."""

    @property
    def is_zero(self) -> bool:
        return False

    @property
    def n_folds(self) -> int | None:
        """How many folds' factors `solve` needs."""
        return None

    @abstractmethod
    def solve(self, reduced: ReducedProblem, folds: Sequence[Factor], refine: Refiner) -> Solved:
        """Minimise ½ ‖A w − c‖² + penalty(w)."""

    def for_descent(self) -> RidgePenalty:
        """Descent needs a value and a gradient before it has read any data."""
        raise InputError(f"{type(self).__name__} works from the factor, so it needs ClosedForm().")


@dataclass(frozen=True)
class RidgePenalty(Penalty):
    """½ alpha ‖coef‖², whose Hessian is alpha · I. With alpha = 0 it is least squares."""

    alpha: float = 0.0

    def __post_init__(self) -> None:
        object.__setattr__(self, "alpha", require_number("alpha", self.alpha))

    def __str__(self) -> str:
        return f"ridge alpha {self.alpha:g}"

    @property
    def is_zero(self) -> bool:
        return self.alpha == 0

    def value(self, backend: Backend, coef: Array) -> Array | float:
        # Without a penalty, the slopes may be too large to square.
        return 0.0 if self.is_zero else 0.5 * self.alpha * backend.xp.sum(coef * coef)

    def gradient(self, coef: Array) -> Array:
        return self.alpha * coef

    def solve(self, reduced: ReducedProblem, folds: Sequence[Factor], refine: Refiner) -> Solved:
        system = System(reduced, self.alpha)
        system.require_resolved()
        estimate = refine(system) or Estimate.at(reduced, system.coef, system.residual_norm)
        return Solved(estimate, self)

    def for_descent(self) -> RidgePenalty:
        return self


def as_penalty(alpha: float | Penalty) -> Penalty:
    """What `alpha=` is shorthand for."""
    return alpha if isinstance(alpha, Penalty) else RidgePenalty(alpha)
