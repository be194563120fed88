"""Recognise a spreadsheet's closing row of totals, which would pass for an observation."""

from __future__ import annotations

import itertools
import re
from collections.abc import Sequence
from typing import NamedTuple

from xpreg.backends import Array
from xpreg.backends.host import xp

#: Totals may stand among other closing rows, such as means and extremes.
LAST_ROWS = 8
_CAPTION = re.compile(
    r"\b((sub)?totaa?l[es]?|sum|summe|somme|suma|\w*gesamt\w*|ergebnis|all|overall|average|avg|mean|σ|итого)\b"
    r"|合计|总计|合計",
    re.IGNORECASE,
)
_BARE_CAPTION = re.compile(r"\W*(grand )?totals?\W*", re.IGNORECASE)
#: A sheet sums its unrounded values, so a sum that stands out need only be near.
_NEAR, _SAME = 0.01, 1e-5
#: In units of the largest value above: past what a doubling series reaches, and far past.
_HIGH, _FAR = 2.1, 10.0


def is_caption(text: object) -> bool:
    """Whether it may say that its row sums up the others. Only the numbers can confirm that."""
    return isinstance(text, str) and _CAPTION.search(text) is not None


def _is_bare_caption(text: str) -> bool:
    return _BARE_CAPTION.fullmatch(text) is not None


class Totals:
    """Follows a table's rows, and holds back the last few that have a number."""

    def __init__(self, width: int) -> None:
        self._above = _Columns.of(xp.zeros((0, width)))
        self._last: list[_Row] = []

    def add(self, values: Array, numbering: Array, captions: Sequence[Array]) -> None:
        """`captions` is some columns of text that the fit does not use."""
        filled = xp.flatnonzero(~xp.isnan(values).all(axis=1))[-LAST_ROWS:]
        if len(filled):
            self._above = self._above.plus(values[: filled[0]])
        for row in filled.tolist():
            texts = [str(column[row]) for column in captions]
            captioned, bare = any(map(is_caption, texts)), sum(map(_is_bare_caption, texts))
            self._last.append(_Row(int(numbering[row]), values[row].copy(), captioned, bare))
        while len(self._last) > LAST_ROWS:
            self._above = self._above.plus(self._last.pop(0).values[None, :])

    def find(self) -> int | None:
        """The number of a row that sums up those above it, once all rows have been added."""
        rows = (row.values[None, :] for row in self._last)
        above = list(itertools.accumulate(rows, _Columns.plus, initial=self._above))
        with xp.errstate(all="ignore"):
            for j, row in enumerate(self._last):
                # A row with a caption may follow others that are no observations either.
                if row.captioned and any(part.match_caption(row.values) for part in above[: j + 1]):
                    return row.number
                if above[j].match_alone(row.values, last=row is self._last[-1]):
                    return row.number
        if len(self._last) > 1:
            *others, last = self._last
            # The total of a rate is a weighted mean, which the fit's own columns cannot confirm.
            alone = last.bare > max(row.bare for row in others)
            if alone and not (abs(last.values) > above[-2].peak).any():
                return last.number
        return None


class _Row(NamedTuple):
    number: int
    values: Array
    captioned: bool
    #: How many of its cells say "Total" and nothing else.
    bare: int


class _Columns(NamedTuple):
    """For each column: how many values it has, how many are not zero, their sum and their peak."""

    size: Array
    nonzero: Array
    total: Array
    peak: Array

    @classmethod
    def of(cls, values: Array) -> _Columns:
        present = xp.isfinite(values)
        values = values if present.all() else xp.where(present, values, 0.0)
        peak = xp.abs(values).max(axis=0, initial=0.0)
        with xp.errstate(all="ignore"):
            return cls(present.sum(axis=0), (values != 0).sum(axis=0), values.sum(axis=0), peak)

    def plus(self, values: Array) -> _Columns:
        other = _Columns.of(values)
        with xp.errstate(all="ignore"):
            total = self.total + other.total
        counts = self.size + other.size, self.nonzero + other.nonzero
        return _Columns(*counts, total, xp.maximum(self.peak, other.peak))

    def _usable(self, row: Array, least: int) -> Array:
        return (self.nonzero >= least) & (abs(self.total) > 1e-3 * self.peak) & xp.isfinite(row)

    def match_caption(self, row: Array) -> bool:
        usable, height = self._usable(row, 2), abs(row) / self.peak
        # Subtotals above a grand total double the sum.
        sums = _near(row, self.total) | (_near(row, self.total / 2) & (height > 1))
        every = (sums | _near(row, self.total / self.size))[usable]
        return bool((usable & sums & (height > 1.2)).any() or (len(every) >= 2 and every.all()))

    def match_alone(self, row: Array, *, last: bool) -> bool:
        """Without a caption, the agreement must be too good for chance."""
        usable, height = self._usable(row, 3), abs(row) / self.peak
        high = usable & _near(row, self.total) & (height > _HIGH)
        same = usable & _near(row, self.total, _SAME)
        long = (row != xp.round(row)) | (self.peak >= 100)
        exact = same & long & (self.size >= 5)
        if (high & ((height > _FAR) | (exact & last))).any():
            return True
        if usable.sum() < 2:
            return False
        if high.any() and (high | same | _near(row, self.total / self.size))[usable].all():
            return True
        unlikely = (exact & ~_near(height, 2.0, 0.1)).sum() >= 2
        return bool(
            high.sum() >= max(2, usable.sum() / 2) or (last and unlikely and same[usable].all())
        )


def _near(value: Array, expected: Array, tolerance: float = _NEAR) -> Array:
    return abs(value - expected) <= tolerance * abs(expected)
