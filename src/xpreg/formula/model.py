"""A formula with all that it has learnt from the data."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from xpreg.data import Column
from xpreg.data.groups import Groups
from xpreg.data.labels import crossed
from xpreg.errors import InputError
from xpreg.formula.columns import Columns, Use
from xpreg.formula.expressions import Code
from xpreg.formula.factors import Factor, Term
from xpreg.formula.table import TermTable


def combined(uses: Iterable[tuple[str, Use]]) -> dict[str, Use]:
    each: dict[str, Use] = {}
    for name, use in uses:
        each[name] = each.get(name, use) | use
    return each


@dataclass(frozen=True, eq=False)
class Model:
    text: str
    targets: tuple[Factor, ...]
    terms: tuple[Term, ...]
    #: For each effect, the columns whose combinations are its levels.
    absorbed: tuple[tuple[str, ...], ...]
    #: Code whose value for a row depends on other rows, and so holds only for the fit's own.
    not_by_row: str | None = None

    @functools.cached_property
    def factors(self) -> list[Factor]:
        """Those of the terms."""
        products = (product for term in self.terms for product in term.products)
        return list({factor: None for product in products for factor, _ in product})

    @functools.cached_property
    def features(self) -> tuple[Column, ...]:
        return tuple(Column(name) for term in self.terms for name in term.features)

    @property
    def code(self) -> list[Code]:
        nodes = (own for f in (*self.targets, *self.factors) for own in f.expression.walk())
        return [own for own in nodes if isinstance(own, Code)]

    def uses(self, *, with_targets: bool) -> Iterator[tuple[str, Use]]:
        for factor in (*self.factors, *(self.targets if with_targets else ())):
            yield from factor.expression.uses(Use.LABELS if factor.column else Use.NUMBERS)
        yield from ((name, Use.LABELS) for effect in self.absorbed for name in effect)

    def design(self, columns: Columns, *, any_level: bool) -> TermTable:
        products = [product for term in self.terms for product in term.products]
        return TermTable(products, self.features, columns, any_level=any_level)

    def target_table(self, columns: Columns) -> TermTable:
        terms = [Term(own.name, [((own, False),)]) for own in self.targets]
        names = tuple(Column(name) for term in terms for name in term.features)
        return TermTable([term.products[0] for term in terms], names, columns, flat=len(names) == 1)

    def effect_labels(self, columns: Columns) -> Groups | None:
        each = (
            columns.labels(names[0])
            if len(names) == 1
            else crossed(list(map(columns.labels, names)), ":".join(names))
            for names in self.absorbed
        )
        return Groups(tuple(each)) if self.absorbed else None

    def require_by_row(self, remedy: str) -> None:
        if self.not_by_row is not None:
            raise InputError(
                f"The value of {self.not_by_row} in one row depends on other rows, {remedy}. Use "
                "center, scale, poly or a spline, or compute it as a column first."
            )


@dataclass(frozen=True)
class Arguments:
    """For `Reading.convert`: from the raw columns in X's place to the arguments of a fit."""

    model: Model
    #: Whether to take the targets from the columns, where no y is given.
    with_targets: bool
    any_level: bool = False
    weight: str | None = None
    groups: Sequence[str] = ()

    @property
    def uses(self) -> dict[str, Use]:
        uses = [*self.model.uses(with_targets=self.with_targets)]
        uses += [(name, Use.LABELS) for name in self.groups]
        return combined(uses if self.weight is None else [*uses, (self.weight, Use.NUMBERS)])

    def __call__(self, given: dict[str, Any]) -> dict[str, Any]:
        model, columns = self.model, Columns.of(given["X"], self.uses)
        made: dict[str, Any] = {"X": model.design(columns, any_level=self.any_level)}
        made["absorb"] = model.effect_labels(columns)
        if self.with_targets:
            made["y"] = model.target_table(columns)
        if self.weight is not None:
            made["sample_weight"] = columns.table(self.weight)
        if self.groups:
            made["groups"] = Groups(tuple(map(columns.labels, self.groups)))
        return given | made
