"""Transforms that learn from the data, with formulaic's names, settings and results.

A pass gives a summary of each part's values, and the summaries merge. So a stream learns what the
rows in memory would. A state is a dict of numbers and of lists of them.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar, TypeAlias

import numpy as np

from xpreg.arguments import require_count
from xpreg.backends import Floats
from xpreg.data import EPSILON
from xpreg.errors import InputError, MissingDependencyError

State: TypeAlias = dict[str, Any]

_MOST_DEGREE = 64
#: Knots at quantiles need every value at once. A stream may have so many.
_MOST_GATHERED = 1 << 23


class Transform(ABC):
    #: Those after the values, in order, with their defaults.
    defaults: ClassVar[dict[str, Any]]

    def __init__(self, name: str, settings: Mapping[str, Any], state: State | None = None) -> None:
        if unknown := set(settings) - set(self.defaults):
            raise InputError(f"{name} has no setting {min(unknown)!r}: see {list(self.defaults)}.")
        self.name, self.settings, self.state = name, self.defaults | dict(settings), state or {}
        if "degree" in self.settings:
            require_count(f"The degree of {name}", self.settings["degree"], name == "poly")
            if self.settings["degree"] > _MOST_DEGREE:
                raise InputError(f"The degree of {name} must be at most {_MOST_DEGREE}.")

    @property
    def is_learnt(self) -> bool:
        return bool(self.state)

    @property
    def suffixes(self) -> list[str] | None:
        """For the names of its columns. None is for one column."""
        return None

    @property
    def spans_constant(self) -> bool:
        return False

    @abstractmethod
    def summarise(self, values: Floats, others: Floats) -> Any:
        """Of the finite values of observations, and of `others` that rows without a say have."""

    @abstractmethod
    def merge(self, first: Any, second: Any) -> Any: ...

    @abstractmethod
    def learn(self, summary: Any) -> None:
        """It may take several passes before it `is_learnt`."""

    @abstractmethod
    def apply(self, values: Floats) -> Floats:
        """A vector or, with `suffixes`, a row for each of those."""

    def _require_values(self, count: float) -> None:
        if not count:
            raise InputError(f"{self.name} has no finite value of an observation to learn from.")


class Scale(Transform):
    """(x − centre) / unit. A setting that is a number takes the place of the data's own."""

    defaults: ClassVar[dict[str, Any]] = {"center": True, "scale": True, "ddof": 1}

    def summarise(self, values: Floats, others: Floats) -> tuple[int, float, float]:
        """The count, the mean, and the sum of squares about that."""
        if not len(values):
            return 0, 0.0, 0.0
        mean = values[0] + np.mean(values - values[0])
        return len(values), float(mean), float(np.sum((values - mean) ** 2))

    def merge(self, first: Any, second: Any) -> tuple[int, float, float]:
        (n, mean, squares), (m, other, more) = sorted((first, second), reverse=True)
        share, apart = m / max(1, n + m), other - mean
        return n + m, mean + share * apart, squares + more + n * share * apart * apart

    def learn(self, summary: Any) -> None:
        (n, mean, squares), (centre, unit, ddof) = summary, self._choices()
        self._require_values(n)
        if not all(isinstance(own, int | float) for own in (centre, unit, ddof)):
            raise InputError(f"The settings of {self.name} must be numbers, True or False.")
        centre = mean if centre is True else float(centre)
        if unit is True:
            unit = math.sqrt((squares + n * (mean - centre) ** 2) / (n - ddof)) if n > ddof else 0.0
            if not 0 < unit < math.inf:
                raise InputError(f"{self.name} needs values that vary, and are not extreme.")
        self.state = {"centre": centre, "unit": 1.0 if unit is False else float(unit)}

    def _choices(self) -> list[Any]:
        return list(self.settings.values())

    def apply(self, values: Floats) -> Floats:
        return (values - float(self.state["centre"])) / float(self.state["unit"])


class Centre(Scale):
    defaults: ClassVar[dict[str, Any]] = {}

    def _choices(self) -> list[Any]:
        return [True, False, 0]


class Standardize(Scale):
    defaults: ClassVar[dict[str, Any]] = {"center": True, "rescale": True, "ddof": 0}


class Polynomial(Transform):
    """Orthonormal, by Pₖ₊₁ = (x − aₖ) Pₖ − (‖Pₖ‖² / ‖Pₖ₋₁‖²) Pₖ₋₁. Each k takes a pass."""

    defaults: ClassVar[dict[str, Any]] = {"degree": 1, "raw": False}

    @property
    def is_learnt(self) -> bool:
        n_learnt = len(self.state.get("squares", ()))
        return bool(self.settings["raw"] or n_learnt > self.settings["degree"])

    @property
    def suffixes(self) -> list[str]:
        return [str(k + (not self.settings["raw"])) for k in range(self.settings["degree"])]

    def _monic(self, values: Floats, degree: int) -> list[Floats]:
        means, squares = self.state.get("means", []), self.state.get("squares", [])
        P = [values * 0 + 1]
        for k in range(degree):
            earlier = squares[k] / squares[k - 1] * P[k - 1] if k else 0.0
            P.append((values - means[k]) * P[k] - earlier)
        return P

    def summarise(self, values: Floats, others: Floats) -> Floats:
        means = self.state.get("means", [])
        squares = self._monic(values, len(means))[-1] ** 2
        return np.array([squares.sum(), np.sum((values - (means or [0.0])[0]) * squares)])

    def merge(self, first: Any, second: Any) -> Any:
        return first + second

    def learn(self, summary: Any) -> None:
        square, moment = map(float, summary)
        means, squares = self.state.get("means", []), self.state.get("squares", [])
        if squares:
            size = means[0] ** 2 + (squares[1:] or [0.0])[0] / squares[0]
            if not (1000 * EPSILON) ** 2 * size < square / squares[-1] < math.inf:
                raise InputError(
                    f"poly of degree {self.settings['degree']} needs more distinct values than "
                    "that, which are not extreme."
                )
        self._require_values(square)
        mean = (means or [0.0])[0] + moment / square
        self.state = {"means": [*means, mean], "squares": [*squares, square]}

    def apply(self, values: Floats) -> Floats:
        degree = self.settings["degree"]
        if self.settings["raw"]:
            return np.stack([values**k for k in range(1, degree + 1)])
        norms = np.sqrt(np.asarray(self.state["squares"], float)[1 : degree + 1, None])
        return np.asarray(np.stack(self._monic(values, degree)[1:]) / norms)


class Spline(Transform):
    """formulaic's own, which is given the state that it made."""

    defaults: ClassVar[dict[str, Any]] = {
        "df": None,
        "knots": None,
        "lower_bound": None,
        "upper_bound": None,
        "constraints": None,
        "extrapolation": "extend",
    }

    @property
    def suffixes(self) -> list[str]:
        return list(map(str, self.state["columns"]))

    @property
    def _needs_every_value(self) -> bool:
        return self.settings["df"] is not None or self.settings["constraints"] is not None

    def summarise(self, values: Floats, others: Floats) -> tuple[list[Floats], Floats]:
        kept = values if self._needs_every_value else _extremes(values)
        return [kept], _extremes(np.concat([_extremes(values), others]))

    def merge(self, first: Any, second: Any) -> tuple[list[Floats], Floats]:
        kept = first[0] + second[0]
        if not self._needs_every_value:
            kept = [_extremes(np.concat(kept))]
        elif sum(map(len, kept)) > _MOST_GATHERED:
            raise InputError(
                f"To place its knots, {self.name} needs all values at once, which a stream allows "
                f"up to {_MOST_GATHERED:,} rows. Give knots= in place of df=, or a frame in memory."
            )
        return kept, _extremes(np.concat([first[1], second[1]]))

    def learn(self, summary: Any) -> None:
        values, state = np.concat(summary[0]), State()
        self._require_values(len(values))
        columns = list(self._call(values, state, self.settings))
        state = {name: np.asarray(value).tolist() for name, value in state.items()}
        self.state = state | {"columns": columns, "seen": summary[1].tolist()}

    def apply(self, values: Floats) -> Floats:
        settings, finite = self.settings, np.isfinite(values)
        if settings["extrapolation"] == "raise":
            # Rows that were dropped, or had no weight, may lie past the bounds.
            low, high = map(float, self.state["seen"])
            low, high = min(low, self.state["lower_bound"]), max(high, self.state["upper_bound"])
            if len(outside := values[finite & ((values < low) | (values > high))]):
                raise InputError(
                    f"{self.name} was fitted between {low:g} and {high:g}, and {outside[0]:g} is "
                    "outside. Fit it with wider bounds, or with extrapolation='extend'."
                )
            settings = settings | {"extrapolation": "extend"}
        state = dict(self.state)
        if state.get("constraints") is not None:
            state["constraints"] = np.asarray(state["constraints"], float)
        basis = np.full((len(self.suffixes), len(values)), np.nan)
        if finite.any():
            basis[:, finite] = list(self._call(values[finite], state, settings).values())
        return basis

    def _call(self, values: Floats, state: State, settings: dict[str, Any]) -> dict[int, Floats]:
        require_formulaic()
        from formulaic.transforms import TRANSFORMS

        function: Any = TRANSFORMS[self.name]
        try:
            return dict(function(values, **settings, _state=state))
        except (ValueError, TypeError) as error:
            raise InputError(f"{self.name} cannot be made: {error}") from error


class BSpline(Spline):
    defaults: ClassVar[dict[str, Any]] = {
        "df": None,
        "knots": None,
        "degree": 3,
        "include_intercept": False,
        "lower_bound": None,
        "upper_bound": None,
        "extrapolation": "raise",
    }

    @property
    def spans_constant(self) -> bool:
        return bool(self.settings["include_intercept"])

    @property
    def _needs_every_value(self) -> bool:
        return bool((self.settings["df"] or 0) > self.settings["degree"] + self.spans_constant)


TRANSFORMS: dict[str, type[Transform]] = {
    "center": Centre,
    "scale": Scale,
    "standardize": Standardize,
    "poly": Polynomial,
    "bs": BSpline,
    **dict.fromkeys(("cr", "cs", "cc"), Spline),
}


def _extremes(values: Floats) -> Floats:
    return np.array([values.min(), values.max()]) if len(values) else values


def require_formulaic() -> None:
    try:
        import formulaic  # noqa: F401
    except ImportError as error:
        raise MissingDependencyError.for_extra("A formula", "formulaic", "formula") from error
