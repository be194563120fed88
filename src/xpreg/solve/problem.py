"""What a solver is asked, and what it must offer."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Any, ClassVar

from xpreg.arguments import require_flag
from xpreg.data import Source
from xpreg.errors import InputError, InputTypeError
from xpreg.losses import Loss, Squared
from xpreg.solve.cross_validation import CrossValidation, Search
from xpreg.solve.penalty import Penalty
from xpreg.solve.solution import Solution


@dataclass(frozen=True)
class Problem:
    """Minimise Σ weightᵢ · loss(coef · xᵢ + intercept, yᵢ) + penalty(coef)."""

    fit_intercept: bool = True
    penalty: Penalty = field(default_factory=Penalty)
    loss: Loss = field(default_factory=Squared)
    #: How to choose one of the penalty's settings, which is zero until then.
    search: Search | None = None
    #: Whether the solution must come with a factor.
    needs_factor: bool = False
    #: Whether any factor must be exact away from the solution too.
    needs_exact_factor: bool = False

    @classmethod
    def of(
        cls,
        fit_intercept: bool,
        alpha: Any,
        l1: Any,
        bounds: Any,
        standardize: bool,
        loss: Loss,
        **needs: bool,
    ) -> Problem:
        """From a caller's keywords."""
        search = None
        if isinstance(alpha, CrossValidation) and isinstance(l1, CrossValidation):
            raise InputError(
                "Cross-validation chooses alpha or l1, not both. Fix one of them, or use "
                "xpreg.ElasticNetCV, which ties them together."
            )
        if isinstance(alpha, CrossValidation):
            search, alpha = Search("alpha", alpha), 0.0
        elif isinstance(l1, CrossValidation):
            search, l1 = Search("l1", l1), 0.0
        penalty = Penalty.of(alpha, l1, bounds, standardize)
        return cls(fit_intercept, penalty, loss, search, **needs)

    def __post_init__(self) -> None:
        object.__setattr__(self, "fit_intercept", require_flag("fit_intercept", self.fit_intercept))
        if not isinstance(self.loss, Loss):
            raise InputTypeError(
                f"loss must be an object such as xpreg.losses.Huber(); got {self.loss!r}."
            )
        if not self.loss.is_squared and not self.is_smooth:
            raise InputError(
                f"l1 and bounds need squared loss, whose optimum can be found exactly. "
                f"{self.loss!r} is fitted by descent, which needs a smooth cost: use alpha."
            )

    @property
    def is_smooth(self) -> bool:
        return self.penalty.is_smooth and not (self.search and self.search.over == "l1")

    @property
    def is_unpenalised(self) -> bool:
        return self.search is None and self.penalty.is_zero


class Solver(ABC):
    """A way to fit."""

    #: Whether it shows a progress bar of its own, in place of the source's count of rows.
    shows_progress: ClassVar[bool] = False

    @property
    @abstractmethod
    def rereads(self) -> str | None:
        """What to call this solver in a message, if it reads its source more than once."""

    @abstractmethod
    def check(self, problem: Problem) -> None:
        """Refuse a problem that this solver cannot take, before any data is read."""

    @abstractmethod
    def solve(self, source: Source, problem: Problem, progress: bool | None) -> Solution:
        """Fit. Runs inside the scope of the source's backend."""
