"""The names under which a fit's coefficients belong together."""

from __future__ import annotations

from collections.abc import Sequence

from xpreg.data import Schema
from xpreg.formula import Model
from xpreg.formula.factors import Factor
from xpreg.inference.terms import Terms


def terms_of(features: Sequence[str], schema: Schema, formula: Model | None) -> Terms:
    """A term also goes by its raw columns: C(region) by region, and educ:C(sex) by educ:sex."""
    wholes, by_columns, start = dict[str, list[int]](), dict[str, list[int]](), 1
    for column in () if formula else schema.columns or ():
        wholes[column.name] = list(range(start, start := start + column.n_features))
    for term in formula.terms if formula else ():
        wholes[term.name] = own = list(range(start, start := start + term.width))
        factors = dict.fromkeys(f for product in term.products[-1:] for f, _ in product)
        by_columns.setdefault(":".join(map(_raw_name, factors)), []).extend(own)
    return Terms(features, by_columns | wholes)


def _raw_name(factor: Factor) -> str:
    names = {name for name, _ in factor.expression.uses()}
    return names.pop() if len(names) == 1 else factor.name
