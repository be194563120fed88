"""Find a table's columns by name."""

from __future__ import annotations

import functools
import unicodedata
from collections.abc import Collection, Sequence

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

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and bool(self._matches(name))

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

    def default_features(self, roles: Sequence[str], folders: Sequence[str] = ()) -> list[str]:
        """The columns of data, and then those of `folders`, that have none of the `roles`."""
        taken = {self.names[j] for name in roles for j in self._matches(name)}
        features = [name for name in dict.fromkeys(self.data) if name not in taken]
        features += [name for name in folders if name not in self and name not in roles]
        if not features:
            has = listing(self.data)
            raise FileError(f"{self.place} has no column for a feature. It has {has}.")
        return features


def _places(names: Sequence[str]) -> dict[str, list[int]]:
    places: dict[str, list[int]] = {}
    for position, name in enumerate(names):
        if name:
            places.setdefault(name, []).append(position)
    return places
