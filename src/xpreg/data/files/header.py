"""Find a table's columns by name."""

from __future__ import annotations

import functools
import unicodedata
from collections.abc import Collection, Sequence

from xpreg.data import vectors
from xpreg.data.schema import listing
from xpreg.errors import FileError


def folded(name: str) -> str:
    """What is left of a name without its letter case and the spaces around it."""
    return unicodedata.normalize("NFC", name).strip().casefold()


def folded_header(names: Sequence[str]) -> list[str]:
    """`numpy.savetxt` puts a # before the first name."""
    return [folded(name.removeprefix("#") if j == 0 else name) for j, name in enumerate(names)]


class Header:
    """A name is matched exactly or else in any letter case, if only one column matches so."""

    def __init__(self, place: str, names: Sequence[str], index: Collection[object] = ()) -> None:
        """`index` is the columns that hold a saved pandas index."""
        self.place, self.names = place, list(names)
        self.data = [name for name in names if name and name not in index]
        self._exact = _places(names)

    @functools.cached_property
    def _loose(self) -> dict[str, list[int]]:
        return _places(folded_header(self.names))

    def _matches(self, name: str) -> list[int]:
        return self._exact.get(name) or self._loose.get(folded(name), [])

    def __contains__(self, name: str) -> bool:
        return bool(self._matches(name))

    def position(self, name: str) -> int:
        if len(matches := self._matches(name)) == 1:
            return matches[0]
        if not matches:
            raise FileError(f"{self.place} has no column {name!r}. It has {listing(self.data)}.")
        raise FileError(
            f"{self.place} has more than one column called {name!r}: "
            f"{listing([self.names[j] for j in matches])}. Rename one."
        )

    def positions(self, names: Sequence[str]) -> list[int]:
        positions, owners = list(map(self.position, names)), dict[int, str]()
        for name, position in zip(names, positions, strict=True):
            if (owner := owners.setdefault(position, name)) != name:
                raise FileError(
                    f"{self.place} has one column, {self.names[position]!r}, for both {owner!r} "
                    f"and {name!r}. Give each its own, or spell them alike."
                )
        return positions

    def others(self, names: Sequence[str]) -> list[str]:
        """The columns of data that none of `names` stands for."""
        taken = {self.names[j] for name in names for j in self._matches(name)}
        return [name for name in dict.fromkeys(self.data) if name not in taken]

    def stored_name(self, feature: str) -> str:
        """That of the column of lists, for a feature that is one of its elements."""
        own = None if feature in self else vectors.list_name(feature)
        return own if own is not None and own in self else feature


def _places(names: Sequence[str]) -> dict[str, list[int]]:
    places: dict[str, list[int]] = {}
    for position, name in enumerate(names):
        if name:
            places.setdefault(name, []).append(position)
    return places
