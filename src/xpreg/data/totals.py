"""Recognise a spreadsheet's closing row of totals, which would pass for an observation."""

from __future__ import annotations

import re
from collections.abc import Sequence

from xpreg.backends import Array
from xpreg.backends.host import xp

#: Totals may be followed by a few more rows of their kind, such as means.
_LAST_ROWS = 4
_LABEL = re.compile(
    r"\W*((grand|sub|overall|column)\W?)?(total\w{0,3}|totaa?l|sum|summe|somme|suma|soma|"
    r"gesamt\w*|insgesamt|all|average|avg|mean|итого|合计|总计|合計)\b",
    re.IGNORECASE,
)
#: From this many rows on, sums in several columns are no coincidence.
_MANY_ROWS = 5


class Totals:
    """Follows a file's rows, and holds back the last few that have a number."""

    def __init__(self, width: int) -> None:
        self._above = _Columns(xp.zeros((0, width)))
        self._last: list[tuple[int, Array, Sequence[str]]] = []

    def add(self, values: Array, numbering: Array, captions: Sequence[Array]) -> None:
        """`captions` is some columns of text that the fit does not use, as Arrow arrays."""
        filled = xp.flatnonzero(~xp.isnan(values).all(axis=1))[-_LAST_ROWS:]
        if len(filled):
            self._above.add(values[: filled[0]])
        for row in filled.tolist():
            texts = [column[row].as_py() or "" for column in captions]
            self._last.append((int(numbering[row]), values[row].copy(), texts))
        while len(self._last) > _LAST_ROWS:
            self._above.add(self._last.pop(0)[1][None, :])

    def find(self) -> int | None:
        """The number of a row that sums those above it, once all rows have been added."""
        for number, row, texts in self._last:
            if self._above.are_summed_by(row, labelled=any(map(_LABEL.match, texts))):
                return number
            self._above.add(row[None, :])
        return None


class _Columns:
    def __init__(self, values: Array) -> None:
        self.count = self.total = self.peak = xp.zeros(values.shape[1])

    def add(self, values: Array) -> None:
        present = xp.isfinite(values)
        values = values if present.all() else xp.where(present, values, 0.0)
        self.count = self.count + present.sum(axis=0)
        with xp.errstate(over="ignore", invalid="ignore"):
            self.total = self.total + values.sum(axis=0)
        self.peak = xp.maximum(self.peak, xp.abs(values).max(axis=0, initial=0.0))

    def are_summed_by(self, row: Array, *, labelled: bool) -> bool:
        """A sheet sums its unrounded values, so a sum that stands out need only be near."""
        with xp.errstate(all="ignore"):
            usable = (self.count >= 2) & (abs(self.total) > 1e-3 * self.peak) & xp.isfinite(row)
            height = abs(row) / self.peak

            def equals(expected: Array, tolerance: Array) -> Array:
                return usable & (abs(row - expected) <= tolerance * abs(expected))

            if labelled:  # Subtotals above a grand total double the sum.
                kinds = (self.total, self.total / 2, self.total / self.count)
                return any(equals(expected, 0.01).any() for expected in kinds)
            sums = equals(self.total, xp.where(height > 2, 0.01, 1e-5))
        if (sums & (height > 2 * _MANY_ROWS)).any():
            return True
        unlikely = (sums & ((height > 2) | (self.count >= _MANY_ROWS))).any()
        return bool(unlikely and sums.sum() >= max(2, usable.sum() / 2))
