"""Find out whether the caller's code gives a row the same value whatever the other rows are."""

from __future__ import annotations

from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from xpreg.errors import InputError
from xpreg.formula.columns import Columns
from xpreg.formula.expressions import Code

#: Rows from each part, and from each end of all of them.
_SPACED, _KEPT = 8, 24
#: Among so many copies of those rows, a strange one is an outlier.
_COPIES = 50


class Probes(NamedTuple):
    """A few rows' raw columns as a pandas frame, and their values within their own part."""

    rows: Any
    values: list[Any]
    are_labels: bool

    @classmethod
    def of(cls, code: Code, columns: Columns) -> Probes:
        import pandas

        values = columns.as_pandas(key := code.column(columns))
        raw = {name: columns.as_pandas(name) for name in code.variables.values()}
        chosen = set(np.linspace(0, len(columns) - 1, min(_SPACED, len(columns)), dtype=int))
        # Clipping at a quantile shows only in the extremes, and filling gaps only in those.
        for series in (values, *raw.values()):
            if (gaps := series.isna()).any():
                chosen.add(gaps.argmax())
            if series.dtype.kind in "iuf" and not gaps.all():
                chosen |= {series.argmin(), series.argmax()}
        rows = sorted(chosen)
        frame = pandas.DataFrame(raw, values.index)
        return cls(frame.iloc[rows], values.iloc[rows].tolist(), columns.has_labels(key))

    def merge(self, other: Probes) -> Probes:
        import pandas

        if not (self.values and other.values):
            return self if self.values else other
        rows, values = pandas.concat([self.rows, other.rows]), self.values + other.values
        kept = sorted({*range(len(values))[:_KEPT], *range(len(values))[-_KEPT:]})
        return Probes(
            rows.iloc[kept], [values[j] for j in kept], self.are_labels or other.are_labels
        )

    def agree(self, code: Code) -> bool:
        """Whether the rows keep their values when they are together, and each on its own."""
        everything = list(range(len(self.values)))
        for chosen in [everything, *([j] for j in everything)]:
            try:
                again = code.run(self.rows.iloc[chosen].reset_index(drop=True), len(chosen))
            except InputError:
                return False
            if not all(map(_same, again.tolist(), (self.values[j] for j in chosen))):
                return False
        return all(self._agree_on_a_stranger(code, factor) for factor in (np.nan, 1e3, -1e3))

    def _agree_on_a_stranger(self, code: Code, factor: float) -> bool:
        """New rows may have the gaps and outliers that these lack. Code may refuse such a row."""
        import pandas

        numbers = self.rows.select_dtypes("number").astype(float).abs().max()
        stranger = self.rows[:1].assign(**((numbers + 1) * factor).to_dict()).reset_index(drop=True)
        together = pandas.concat([self.rows] * _COPIES + [stranger], ignore_index=True)
        with suppress(InputError), np.errstate(all="ignore"):
            alone = code.run(stranger, len(stranger)).tolist()
            return all(map(_same, alone, code.run(together, len(together)).tolist()[-1:]))
        return True


def _same(first: Any, second: Any) -> bool:
    import pandas

    if pandas.isna(first) or pandas.isna(second):
        return bool(pandas.isna(first) and pandas.isna(second))
    if isinstance(first, float) and isinstance(second, float):
        return bool(np.isclose(first, second, rtol=1e-6, atol=0))
    return bool(np.all(first == second))
