"""Find coefficients by the names of features, or of whole terms."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from xpreg.data import listing
from xpreg.errors import InputError


@dataclass(frozen=True)
class Terms:
    """Positions are among [intercept, coef]."""

    features: Sequence[str]
    #: By each name that stands for a term, the positions of its features.
    wholes: Mapping[str, Sequence[int]]

    @functools.cached_property
    def singles(self) -> dict[str, int]:
        names = enumerate(["intercept", *self.features])
        return {"Intercept": 0} | {name: position for position, name in names}

    @functools.cached_property
    def _loosely(self) -> dict[str, Sequence[int] | None]:
        """None is for a spelling that could mean two things."""
        found: dict[str, Sequence[int] | None] = {}
        for name, own in {**self.wholes, **{n: [j] for n, j in self.singles.items()}}.items():
            key, positions = _loose(name), list(own)
            found[key] = positions if found.get(key, positions) == positions else None
        return found

    def find(self, name: str) -> Sequence[int] | None:
        if name in self.singles:
            return [self.singles[name]]
        return self.wholes.get(name) or self._loosely.get(_loose(name))

    def positions(self, names: str | Iterable[str]) -> list[int]:
        listed = [names] if isinstance(names, str) else list(names)
        found = [self.find(name) if isinstance(name, str) else None for name in listed]
        if unknown := [name for name, own in zip(listed, found, strict=True) if own is None]:
            raise InputError(
                f"No feature is called {listing(unknown)}: see {listing(self.features)}."
            )
        return [position for own in found for position in own or ()]


def _loose(name: str) -> str:
    """Spaces, backticks, the kind of quotes and the order of an interaction make no difference."""
    plain = "".join(name.replace("`", "").replace('"', "'").split())
    return ":".join(sorted(plain.split(":")))
