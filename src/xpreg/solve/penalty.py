"""What is asked of the slopes, beside the loss. Nothing here applies to the intercept."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

import numpy as np

from xpreg import backends
from xpreg.arguments import require_flag, require_number
from xpreg.backends import HOST, Floats
from xpreg.data import Schema, listing, names
from xpreg.data.alignment import row_labels
from xpreg.data.schema import brief
from xpreg.errors import InputError, InputTypeError

#: One number for all, or an array with one for each.
Setting: TypeAlias = float | Floats

_CALLED = {"alpha": "alpha", "l1": "l1", "lower": "The lower bound", "upper": "The upper bound"}
#: A bound of None, or of a feature that a dict leaves out.
_OPEN = {"lower": -math.inf, "upper": math.inf}


@dataclass(frozen=True, eq=False)
class Penalty:
    """½ alpha ‖scale · coef‖² + Σ l1 · |scale · coef|, where lower ≤ coef ≤ upper.

    `alpha` may differ by target, and the others by feature. The scale is 1 or, with `standardize`,
    each column's standard deviation.
    """

    alpha: Setting = 0.0
    l1: Setting = 0.0
    lower: Setting = -math.inf
    upper: Setting = math.inf
    standardize: bool = False
    #: The settings that came with labels, as they were given.
    labelled: Mapping[str, Any] = field(default_factory=dict, repr=False)

    @classmethod
    def of(
        cls, alpha: Any = 0.0, l1: Any = 0.0, bounds: Any = None, standardize: bool = False
    ) -> Penalty:
        """From a caller's keywords, checked as far as they can be without the data."""
        standardize = require_flag("standardize", standardize)
        if bounds is None and not (_is_several(alpha) or _is_several(l1)):
            numbers = require_number("alpha", alpha), require_number("l1", l1)
            return cls(*numbers, standardize=standardize)
        pair = (None, None) if bounds is None else bounds
        is_pair = (
            hasattr(pair, "__len__") and not isinstance(pair, Mapping | str) and len(pair) == 2
        )
        # SciPy's minimisers take a list of pairs, which for two features would pass for ours.
        if not is_pair or (isinstance(pair, list) and isinstance(pair[0], tuple)):
            raise InputTypeError(
                "bounds must be a pair (lower, upper), such as (0, None), and not a list of "
                "pairs. Each end is None, a number, or one value for each feature."
            )
        given = dict(zip(_CALLED, (alpha, l1, *pair), strict=True))
        labelled = {name: value for name, value in given.items() if _has_labels(value)}
        penalty = cls(
            _strengths("alpha", alpha),
            _strengths("l1", l1),
            _end("lower", given["lower"]),
            _end("upper", given["upper"]),
            standardize,
            labelled,
        )
        if not labelled and len({np.size(penalty.lower), np.size(penalty.upper)} - {1}) < 2:
            penalty.require_feasible(None)
        return penalty

    def for_schema(self, schema: Schema) -> Penalty:
        """With its arrays in the order of the targets and features, and of their lengths."""
        settings = {name: getattr(self, name) for name in _CALLED}
        if not any(isinstance(value, np.ndarray) for value in settings.values()):
            return self
        for name, value in settings.items():
            own, count, kind = schema.feature_names, schema.n_features, "feature"
            if name == "alpha":
                own, count, kind = schema.target_names, schema.n_targets, "target"
            if labels := names.row_names(self.labelled.get(name), own):
                if name in _OPEN and isinstance(self.labelled[name], Mapping):
                    absent = sorted(set(own or ()) - set(labels))
                    labels, value = labels + absent, np.r_[value, [_OPEN[name]] * len(absent)]
                settings[name] = value[names.positions(_CALLED[name], labels, own or labels)]
            if own is None and isinstance(self.labelled.get(name), Mapping):
                raise InputError(f"{_CALLED[name]} goes by name, and the {kind}s have none.")
            if np.ndim(value) and len(settings[name]) != count:
                raise InputError(
                    f"{_CALLED[name]} has {len(value)} values, and needs one number or one for "
                    f"each {kind}: {listing(own) if own else f'there are {count}'}."
                )
        penalty = replace(self, **settings, labelled={})
        penalty.require_feasible(schema.feature_names)
        return penalty

    def require_feasible(self, features: Sequence[str] | None) -> None:
        lower, upper = np.broadcast_arrays(np.atleast_1d(self.lower), self.upper)
        for j in np.flatnonzero((lower > upper) | (lower == math.inf) | (upper == -math.inf))[:1]:
            where = "" if len(lower) == 1 else f" for {features[j] if features else f'feature {j}'}"
            raise InputError(
                f"No slope lies within the bounds ({lower[j]:g}, {upper[j]:g}){where}."
            )

    @property
    def has_ridge(self) -> bool:
        return _differs(self.alpha, 0.0)

    @property
    def has_l1(self) -> bool:
        return _differs(self.l1, 0.0)

    @property
    def has_bounds(self) -> bool:
        return _differs(self.lower, -math.inf) or _differs(self.upper, math.inf)

    @property
    def is_smooth(self) -> bool:
        """Whether the optimum solves a linear system."""
        return not (self.has_l1 or self.has_bounds)

    @property
    def is_zero(self) -> bool:
        return self.is_smooth and not self.has_ridge

    def alphas(self, n_targets: int) -> Floats:
        return np.full(n_targets, self.alpha, dtype=float)

    def times(self, factor: float) -> Penalty:
        return replace(self, alpha=factor * self.alpha, l1=factor * self.l1)

    def __str__(self) -> str:
        parts = [
            f"ridge alpha {_brief(self.alpha)}" * self.has_ridge,
            f"l1 {_brief(self.l1)}" * self.has_l1,
            "on standardised columns" * (self.standardize and (self.has_ridge or self.has_l1)),
            f"slopes from {_brief(self.lower)} to {_brief(self.upper)}" * self.has_bounds,
        ]
        return ", ".join(filter(None, parts))


def _differs(setting: Setting, neutral: float) -> bool:
    return setting != neutral if isinstance(setting, float) else bool((setting != neutral).any())


def _brief(setting: Setting) -> str:
    return brief(setting, brackets=not isinstance(setting, float))


def _is_several(value: Any) -> bool:
    return isinstance(value, list | tuple | Mapping) or len(getattr(value, "shape", ())) > 0


def _has_labels(value: Any) -> bool:
    return isinstance(value, Mapping) or row_labels(value) is not None


def _numbers(name: str, value: Any, absent: float = math.nan) -> Floats:
    """A copy. `absent` takes the place of None."""
    if isinstance(value, Mapping):
        value = list(value.values())
    if isinstance(value, list | tuple) or getattr(value, "dtype", None) == np.dtype(object):
        value = [absent if item is None else item for item in value]
    try:
        numbers = np.array(backends.move(value, HOST))
        if numbers.dtype.kind in "OfiuV" and numbers.ndim < 2:
            return numbers.astype(float)
    except (TypeError, ValueError):
        pass
    raise InputTypeError(f"{_CALLED[name]} must be a number, or a flat list of numbers.")


def _strengths(name: str, value: Any) -> Setting:
    if not _is_several(value):
        return require_number(name, value)
    numbers = _numbers(name, value)
    for number in numbers[~((numbers >= 0) & (numbers < math.inf))][:1]:
        require_number(f"Each value of {name}", number)
    return numbers


def _end(name: str, value: Any) -> Setting:
    numbers = _numbers(name, _OPEN[name] if value is None else value, _OPEN[name])
    if np.isnan(numbers).any():
        raise InputError(f"{_CALLED[name]} has a NaN. For no bound, use None or an infinity.")
    return numbers if numbers.ndim else float(numbers)
