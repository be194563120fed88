"""How a caller asks for a penalty to be chosen."""

from __future__ import annotations

import numbers
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from xpreg.arguments import require_count, require_flag, require_number
from xpreg.backends import Integers
from xpreg.errors import InputError, InputTypeError

_BY_GROUPS = "groups"


@dataclass(frozen=True)
class CrossValidation:
    """As `alpha=` or `l1=`, chooses the penalty with the least held-out squared error.

    :param folds: None for generalised cross-validation, guarded against fits that nearly
        interpolate; a number, with observation i in fold i mod `folds`; a fold label for each row;
        "groups" for a fold of each label in `groups`; or a scikit-learn splitter whose test sets
        partition the rows, which is given `groups`.
    :param alphas: the penalties to try, or how many to spread over all that matter.
    :param per_target: whether each target gets an `alpha` of its own.
    """

    folds: Any = None
    alphas: int | Sequence[float] = 100
    per_target: bool = False

    def __post_init__(self) -> None:
        require_flag("per_target", self.per_target)
        folds = self.folds
        if isinstance(folds, str) and folds != _BY_GROUPS:
            raise InputError(
                f"folds is {folds!r}. For folds from a column, name it as read_batches' groups=, "
                "and pass folds='groups'."
            )
        if not (folds is None or self.by_groups or self.has_splitter or self.has_labels):
            require_count("folds", folds, 2)
        alphas: Any = self.alphas
        if not hasattr(alphas, "__len__") or getattr(alphas, "ndim", 1) == 0:
            require_count("alphas", alphas, 2)
            return
        if len(alphas) == 0:
            raise InputError("alphas is empty.")
        values = {require_number("Each of alphas", alpha) for alpha in alphas}
        object.__setattr__(self, "alphas", tuple(sorted(values)))

    @property
    def n_folds(self) -> int | None:
        """Where the rows take turns. Other folds reach a solver as the rows' group labels."""
        return int(self.folds) if isinstance(self.folds, numbers.Integral) else None

    @property
    def has_labels(self) -> bool:
        several = isinstance(self.folds, list | tuple) or len(getattr(self.folds, "shape", ())) > 0
        return several and not self._has_pairs

    @property
    def _has_pairs(self) -> bool:
        """As a splitter's `split` gives them."""
        first = self.folds[0] if isinstance(self.folds, list | tuple) and self.folds else None
        return isinstance(first, list | tuple) and len(first) == 2 and np.ndim(first[0]) == 1

    @property
    def by_groups(self) -> bool:
        return isinstance(self.folds, str)

    @property
    def has_splitter(self) -> bool:
        return self._has_pairs or (not self.by_groups and hasattr(type(self.folds), "split"))

    def labels_from_splitter(self, X: Any, y: Any, groups: Any, n_rows: int) -> Integers:
        try:
            given = self.folds if self._has_pairs else self.folds.split(X, y, groups)
            pairs = as_positions(given, n_rows)
        except (TypeError, ValueError, IndexError) as error:
            raise InputError(f"The splitter cannot split these rows: {error}") from error
        if (labels := fold_labels(pairs, n_rows)) is None:
            raise InputTypeError(
                "The splitter does not make folds: each row must be in one test set, and in "
                "the training sets of all the others. xpreg.RidgeCV and LassoCV take any splitter."
            )
        return labels


def as_positions(pairs: Iterable[Any], n_rows: int) -> list[tuple[Integers, Integers]]:
    """A splitter's pairs (training, test), which may hold masks or count from the end."""
    positions = np.arange(n_rows)
    return [(positions[training], positions[test]) for training, test in pairs]


def fold_labels(pairs: Sequence[tuple[Integers, ...]], n_rows: int) -> Integers | None:
    """The number of each row's test set, where the pairs (training, test) partition the rows."""
    labels = np.full(n_rows, -1)
    for number, (_, test) in enumerate(pairs):
        labels[test] = number
    if (labels < 0).any() or sum(len(test) for _, test in pairs) != n_rows:
        return None
    for number, (training, _) in enumerate(pairs):
        if (np.bincount(training.astype(np.intp), minlength=n_rows) != (labels != number)).any():
            return None
    return labels


@dataclass(frozen=True)
class Search:
    """Which setting is to be chosen, and how."""

    over: Literal["alpha", "l1"]
    plan: CrossValidation

    def __post_init__(self) -> None:
        if self.over == "l1" and self.plan.per_target:
            raise InputError(
                "per_target chooses alpha alone, since all targets share l1. Fit them one by one."
            )
