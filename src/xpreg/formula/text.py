"""Tell a column of categories from one of numbers that a stray cell has turned into text."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from xpreg.data.categories import Categories
from xpreg.data.levels import Level
from xpreg.data.tables import Index
from xpreg.errors import InputError

#: Of the cells, or of the distinct ones.
NEARLY_ALL = 0.75

_PLAIN = re.compile(r"\s*[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?\s*", re.IGNORECASE | re.ASCII)
#: Also as people write them: 1,234.5, 3,5, $12, 40% and (7).
_DRESSED = re.compile(
    r"\s*\(?[+−-]?[$€£¥]?\s?[+−-]?(\d+([.,'’ \xa0\u202f]\d{3})*([.,]\d*)?|[.,]\d+)(e[+-]?\d+)?"
    r"\s?[%$€£]?\)?\s*",
    re.IGNORECASE,
)
_CODE = re.compile(r"0\d+", re.ASCII)


def looks_like_number(label: Level) -> bool:
    return not isinstance(label, str) or _DRESSED.fullmatch(label) is not None


def first_code(labels: Iterable[Level]) -> Level | None:
    """Digits that are padded with zeros are codes."""
    return next((label for label in labels if _CODE.fullmatch(str(label))), None)


def quoted(name: str) -> str:
    return name if name.isidentifier() else f"`{name}`"


class TextCount(NamedTuple):
    n_cells: int
    n_numbers: int
    #: The first cell that is no plain number, and where it is.
    odd_cell: str | None

    @classmethod
    def of(cls, categories: Categories, numbering: Index, place: str | None) -> TextCount:
        counts = categories.counts()
        n_numbers = sum(count for label, count in counts.items() if looks_like_number(label))
        odd = [label for label in counts if isinstance(label, str) and not _PLAIN.fullmatch(label)]
        cell = None
        if odd:
            row = int(np.argmax(categories.has_any(odd)))
            (label,) = categories.levels_in(range(row, row + 1))
            cell = f"{str(label)[:80]!r} at row {numbering[row]}" + f" of {place}" * bool(place)
        return cls(sum(counts.values()), n_numbers, cell)

    def merge(self, other: TextCount) -> TextCount:
        sums = self.n_cells + other.n_cells, self.n_numbers + other.n_numbers
        return TextCount(*sums, self.odd_cell or other.odd_cell)

    def is_nearly_numbers(self, labels: list[Level]) -> bool:
        n_distinct = sum(map(looks_like_number, labels))
        shares = self.n_numbers / max(1, self.n_cells), n_distinct / max(1, len(labels))
        return max(shares) >= NEARLY_ALL

    def require_categories(self, name: str, written: str, labels: list[Level]) -> None:
        """`labels` are the distinct ones, and `written` is the factor as a formula has it."""
        if not self.is_nearly_numbers(labels):
            _refuse_lookalikes(name, written, labels)
            return
        as_categories = f"for categories, write C({written})"
        if self.odd_cell:
            raise InputError(
                f"The column {name!r} is nearly all numbers, but has {self.odd_cell}. Correct it, "
                f"or make it a missing value; {as_categories}."
            )
        if first_code(labels) is None:
            raise InputError(
                f"The column {name!r} holds numbers as text, such as {labels[0]!r}. Convert it; "
                f"{as_categories}."
            )


def _refuse_lookalikes(name: str, written: str, labels: list[Level]) -> None:
    seen: dict[str, Level] = {}
    for label in labels:
        reading = " ".join(unicodedata.normalize("NFC", str(label)).split())
        if (other := seen.setdefault(reading, label)) != label:
            raise InputError(
                f"The column {name!r} has {other!a} and {label!a}, which read alike. Spell them "
                f"one way or, to keep them apart, write C({written})."
            )
