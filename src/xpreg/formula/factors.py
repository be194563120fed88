"""A formula's factors, and its terms: their products."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np

from xpreg.backends import Floats, HostArray, Integers
from xpreg.data import Column
from xpreg.data.categories import Categories
from xpreg.data.tables import Index
from xpreg.formula.columns import Columns
from xpreg.formula.expressions import Expression, Transformed, evaluate

#: A value for each row, and the column that it goes in: one for all rows, or one for each.
Entry: TypeAlias = tuple[int | Integers, HostArray]


class Contrast(NamedTuple):
    #: A row for each level.
    matrix: Floats
    suffixes: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class Factor:
    """It is `reduced` in a term where the constant is spanned already, and so loses a column."""

    name: str
    expression: Expression
    #: Its levels, if it is categorical.
    column: Column | None = None
    #: The position of the level that has no dummy, unless a `contrast` takes the dummies' place.
    reference: int = 0
    contrast: Contrast | None = None

    @property
    def spans_constant(self) -> bool:
        own = self.expression
        return bool(self.column) or (isinstance(own, Transformed) and own.transform.spans_constant)

    def categories(self, columns: Columns) -> Categories:
        if (name := self.expression.column(columns)) is not None:
            return columns.categories(name, self.column)
        if (key := f"{{{self.name}}}") not in columns:
            import pandas

            values = evaluate(self.expression, columns, range(len(columns)))
            whole = np.all(np.isnan(values) | ((values == np.rint(values)) & (abs(values) < 1e15)))
            dtype = "boolean" if self.expression.gives_truth else "Int64" if whole else "float64"
            columns.add(key, pandas.Series(values).astype(dtype))
        return columns.categories(key, self.column)

    def suffixes(self, reduced: bool) -> list[str] | None:
        """What follows the name, in brackets, in each column. None is for one plain column."""
        if self.column is None:
            own = self.expression
            suffixes = own.transform.suffixes if isinstance(own, Transformed) else None
            return suffixes and suffixes[reduced:]
        levels = self.column.levels or ()
        if not reduced or len(levels) < 2:  # A lone level keeps its dummy, which shows the nulls.
            return list(map(str, levels))
        if self.contrast is not None:
            return list(self.contrast.suffixes)
        return [f"T.{level}" for j, level in enumerate(levels) if j != self.reference]

    def features(self, reduced: bool) -> list[str]:
        suffixes = self.suffixes(reduced)
        return [self.name] if suffixes is None else [f"{self.name}[{own}]" for own in suffixes]

    def width(self, reduced: bool) -> int:
        if self.column is None or self.contrast is not None:
            return len(self.features(reduced))
        return max(1, len(self.column.levels or ()) - reduced)

    def is_dummies(self, reduced: bool) -> bool:
        return self.column is not None and not (reduced and self.contrast)

    def entries(
        self, columns: Columns, rows: Index, reduced: bool, known: Column | None
    ) -> list[Entry]:
        """`known` is `column`, with any more levels that are to give zeros."""
        if known is None:
            values = evaluate(self.expression, columns, rows)
            return list(enumerate(values[reduced:] if values.ndim == 2 else [values]))
        slots, n_levels = self.categories(columns).slots(known, rows), len(known.levels or ())
        # After the levels come the slots of an unseen one, and of a null.
        if self.contrast is not None and reduced:
            matrix = np.pad(self.contrast.matrix.T, [(0, 0), (0, 2)])
            matrix[:, -1] = np.nan
            return list(enumerate(matrix.take(slots, axis=1)))
        places, values = np.r_[:n_levels, 0, 0], np.r_[np.ones(n_levels), 0, np.nan]
        if reduced and n_levels > 1:
            values[self.reference], places[self.reference] = 0, 0
            places[self.reference + 1 : n_levels] -= 1
        return [(places.take(slots), values.take(slots))]


#: Factors, each with whether it is reduced. The first one's columns change fastest.
Product: TypeAlias = tuple[tuple[Factor, bool], ...]


def width_of(product: Product) -> int:
    return math.prod(factor.width(reduced) for factor, reduced in product)


class Term(NamedTuple):
    name: str
    products: Sequence[Product]

    @property
    def width(self) -> int:
        return sum(map(width_of, self.products))

    @property
    def features(self) -> list[str]:
        return [
            ":".join(reversed(names))
            for product in self.products
            for names in itertools.product(*(f.features(reduced) for f, reduced in product[::-1]))
        ]

    @property
    def variables(self) -> set[str]:
        factors = (factor for product in self.products for factor, _ in product)
        return {name for factor in factors for name, _ in factor.expression.uses()}
