"""The passes in which a formula learns from the data: its transforms' states, then its levels.

Only observations have a say: rows that are complete and have weight.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from xpreg.backends import Mask
from xpreg.data import Column, listing
from xpreg.data.levels import Level, in_order
from xpreg.errors import InputError, TooLargeError
from xpreg.formula import parsing
from xpreg.formula.columns import Columns, Use
from xpreg.formula.expressions import Code, Transformed, evaluate, has_gap
from xpreg.formula.factors import Factor
from xpreg.formula.model import Model
from xpreg.formula.parsing import Parsed
from xpreg.formula.probes import Probes
from xpreg.formula.sources import Data
from xpreg.formula.text import TextCount, quoted

_MOST_FEATURES = 1 << 21


@dataclass(frozen=True)
class Observed:
    """Which rows are observations, as far as can be told so far."""

    weight: str | None
    #: The columns of the clusters and effects.
    labels: Sequence[str]
    drops: bool
    #: For rows in memory, what any arguments that are not columns allow.
    allowed: Mask | None = None

    def among(self, columns: Columns, numeric: Sequence[Factor], others: Sequence[Factor]) -> Mask:
        rows = range(len(columns))
        mask = np.ones(len(rows), dtype=bool) if self.allowed is None else self.allowed.copy()
        if self.weight is not None:
            mask &= columns.stored(self.weight, rows) > 0
        if not self.drops:
            return mask
        for name in self.labels:
            mask &= columns.labels(name).codes >= 0
        for factor in others:
            if factor.expression.is_learnt:
                mask &= ~factor.categories(columns).nulls
        pending = [
            f.expression for f in (*numeric, *(f for f in others if not f.expression.is_learnt))
        ]
        while pending:
            if (expression := pending.pop()).is_learnt:
                mask &= ~has_gap(expression, columns, rows)
            else:
                pending += expression.children
        return mask


class _Levels(NamedTuple):
    """Of one factor."""

    #: In the order that its dtype declares, or else sorted.
    column: Column
    observed: set[Level]
    present: set[Level]
    text: TextCount | None

    def merge(self, other: _Levels) -> _Levels:
        text = self.text.merge(other.text) if self.text and other.text else self.text or other.text
        sets = self.observed | other.observed, self.present | other.present
        return _Levels(self.column.merge(other.column), *sets, text)


def uses(parsed: Parsed) -> list[tuple[str, Use]]:
    def use(name: str) -> Use:
        if name in parsed.categorical:
            return Use.LABELS
        return Use.NUMBERS if name in parsed.targets else Use.EITHER

    found = [own for name, f in parsed.factors.items() for own in f.expression.uses(use(name))]
    return found + [(name, Use.LABELS) for effect in parsed.absorbed for name in effect]


def learn(parsed: Parsed, data: Data, observed: Observed) -> Model:
    """It gives the transforms of `parsed` their states."""
    if written := set(parsed.targets).intersection(parsed.categorical):
        raise InputError(f"The target {min(written)} is categorical. It must hold numbers.")
    nodes = [own for factor in parsed.factors.values() for own in factor.expression.walk()]
    code = [own for own in nodes if isinstance(own, Code)]
    not_by_row, labelled = _try_code(code, data)
    sample = data.sample()

    def is_categorical(factor: Factor) -> bool:
        if factor.name in parsed.categorical or factor.name in parsed.targets:
            return factor.name in parsed.categorical
        if isinstance(factor.expression, Code):
            return factor.expression.text in labelled
        return (name := factor.expression.column(sample)) is not None and sample.has_labels(name)

    categorical = list(filter(is_categorical, parsed.factors.values()))
    numeric = [factor for factor in parsed.factors.values() if factor not in categorical]
    among = functools.partial(observed.among, numeric=numeric, others=categorical)
    _learn_states([own for own in nodes if isinstance(own, Transformed)], data, among)
    factors = dict(parsed.factors)
    if categorical:
        plain = {factor.name for factor in categorical} - set(parsed.categorical)
        over_part = functools.partial(_levels_of_part, categorical, plain, among)
        for factor, levels in zip(categorical, data.map_parts(over_part, _merge_each), strict=True):
            factors[factor.name] = _with_levels(factor, levels, parsed)
    terms = parsing.full_rank_terms(parsed, factors)
    if (width := sum(term.width for term in terms)) > _MOST_FEATURES:
        widest = max(terms, key=lambda term: term.width).name
        raise TooLargeError(
            f"The formula has {width:,} columns, most of them from {widest}. Absorb it, after a |."
        )
    targets = tuple(factors[name] for name in parsed.targets)
    return Model(parsed.text, targets, tuple(terms), parsed.absorbed, not_by_row)


def _merge_each(first: Sequence[Any], second: Sequence[Any]) -> list[Any]:
    return [ours.merge(theirs) for ours, theirs in zip(first, second, strict=True)]


def _try_code(code: Sequence[Code], data: Data) -> tuple[str | None, set[str]]:
    """The first that does not go row by row, and those that give labels."""
    if not code:
        return None, set()
    probes = data.map_parts(functools.partial(_probe, code), _merge_each)
    pairs = list(zip(code, probes, strict=True))
    failed = next((own.text for own, rows in pairs if not rows.agree(own)), None)
    return failed, {own.text for own, rows in pairs if rows.are_labels}


def _probe(code: Sequence[Code], columns: Columns) -> list[Probes]:
    return [Probes.of(own, columns) for own in code]


def _learn_states(
    nodes: Sequence[Transformed], data: Data, among: Callable[[Columns], Mask]
) -> None:
    while ready := [own for own in nodes if not own.is_learnt and own.argument.is_learnt]:
        over_part = functools.partial(_summarise, ready, among)
        summaries = data.map_parts(over_part, functools.partial(_merge_summaries, ready))
        for own, summary in zip(ready, summaries, strict=True):
            own.transform.learn(summary)


def _summarise(
    nodes: Sequence[Transformed], among: Callable[[Columns], Mask], columns: Columns
) -> list[Any]:
    summaries, observed = [], among(columns)
    for own in nodes:
        finite = np.isfinite(values := evaluate(own.argument, columns, range(len(columns))))
        with np.errstate(all="ignore"):
            summaries.append(
                own.transform.summarise(values[finite & observed], values[finite & ~observed])
            )
    return summaries


def _merge_summaries(
    nodes: Sequence[Transformed], first: list[Any], second: list[Any]
) -> list[Any]:
    return [own.transform.merge(*pair) for own, *pair in zip(nodes, first, second, strict=True)]


def _levels_of_part(
    factors: Sequence[Factor], plain: set[str], among: Callable[[Columns], Mask], columns: Columns
) -> list[_Levels]:
    found, everything, mask = [], range(len(columns)), among(columns)
    observed = everything if mask.all() else np.flatnonzero(mask)
    for factor in factors:
        own, name = factor.categories(columns), factor.expression.column(columns)
        is_text = name is not None and factor.name in plain and columns.is_text(name)
        text = columns.count_text(name) if name is not None and is_text else None
        found.append(
            _Levels(own.column(), own.levels_in(observed), own.levels_in(everything), text)
        )
    return found


def _with_levels(factor: Factor, found: _Levels, parsed: Parsed) -> Factor:
    if found.text is not None:
        written = factor.name if isinstance(factor.expression, Code) else quoted(factor.name)
        found.text.require_categories(factor.name, written, list(in_order(found.present)))
    contrasts, chosen = parsed.categorical.get(factor.name) or (None, None)
    if chosen is not None and (absent := found.observed.difference(chosen)):
        raise InputError(f"The levels= of {factor.name} leave out {listing(in_order(absent))}.")
    order = dict.fromkeys((found.column.levels or ()) if chosen is None else chosen)
    if not (levels := tuple(level for level in order if level in found.observed)):
        raise InputError(f"{factor.name} has no level: no row with weight is complete.")
    if chosen is not None and parsing.is_spaced(contrasts) and len(levels) < len(order):
        absent = set(order).difference(levels)
        raise InputError(
            f"No observation has the level {listing(in_order(absent))} of {factor.name}, so its "
            "polynomials are not identified. Leave it out of levels=, and give scores=."
        )
    column = Column(factor.name, levels, unseen=in_order(found.present - found.observed))
    return parsing.coded(replace(factor, column=column), contrasts)
