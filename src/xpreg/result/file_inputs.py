"""Read from files what a fit needs to predict, with labels spelled as the fit knows them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from xpreg.data import Column, listing
from xpreg.data.files import labels as file_labels
from xpreg.data.files.batches import as_table
from xpreg.data.files.dataset import Dataset
from xpreg.data.files.labels import Kind
from xpreg.data.files.scan import Form, Piece, Wanted
from xpreg.data.labels import uncrossed
from xpreg.errors import InputError
from xpreg.formula import Arguments, Use
from xpreg.formula.expressions import Variable
from xpreg.formula.sources import columns_of
from xpreg.result.fit import Fit


class Inputs:
    """`columns` are X's, unless the fit has a formula."""

    def __init__(self, fit: Fit, columns: Sequence[Column], dataset: Dataset) -> None:
        self._fit, effects = fit, fit.solution.effects
        known = {own.name: own.labels for own in effects.each} if effects else {}
        if effects and (None in known or len(known) < len(effects.each)):
            raise InputError(
                f"The absorbed {listing(effects.names)} have no names to find in a file."
            )
        #: For the columns of labels: a categorical's levels, or else how to spell them.
        self._levels: dict[str, Column] = {}
        self._kinds: dict[str, Kind] = {}
        if fit.model is None:
            self._levels = {column.name: column for column in columns if column.levels is not None}
            stored = dataset.stored_names([column.name for column in columns])
            self._first = list(dict.fromkeys(map(Wanted, stored, map(_form, columns))))
            self._kinds = {str(name): file_labels.kind_of_known(own) for name, own in known.items()}
            self._second = [Wanted(name, Form.TEXT) for name in self._kinds]
        else:
            uses = Arguments(fit.model, with_targets=False).uses
            for factor in fit.model.factors:
                if factor.column and isinstance(factor.expression, Variable):
                    self._levels[factor.expression.name] = factor.column
            self._first = [Wanted(name) for name, use in uses.items() if use & Use.NUMBERS]
            self._second = [Wanted(name, _form(own)) for name, own in self._levels.items()]
            for names in (names for names in fit.model.absorbed if len(names) > 1):
                known |= zip(names, uncrossed(known[":".join(names)]), strict=True)
            for name, use in uses.items():
                if use == Use.NUMBERS or name in self._levels:
                    continue
                self._second.append(Wanted(name, Form.TEXT))
                if use & Use.TEXT:
                    self._kinds[name] = Kind.TEXT
                elif name in known:
                    self._kinds[name] = file_labels.kind_of_known(known[name])
                else:
                    self._kinds[name] = dataset.kind_of_labels(name, list(uses))
        self.wanted = [*self._first, *self._second]

    def arguments(self, piece: Piece) -> tuple[Any, Any]:
        """X and absorb, from the `wanted` columns."""
        columns, split = list(map(self._respelled, self.wanted, piece.columns)), len(self._first)
        if self._fit.model is not None:
            return columns_of(piece._replace(columns=columns), self._first, self._second), None
        absorb = as_table(columns[split:], self._second) if self._second else None
        return as_table(columns[:split], self._first), absorb

    def _respelled(self, wanted: Wanted, column: Any) -> Any:
        if wanted.form is Form.NUMBER:
            return column
        if wanted.form is Form.TEXT:
            return file_labels.by_value(column, self._kinds[wanted.name])
        known = self._levels[wanted.name]
        return file_labels.as_levels(
            column.dictionary_encode(), [*(known.levels or ()), *known.unseen]
        )


def _form(column: Column) -> Form:
    if column.levels is None:
        return Form.NUMBER
    is_text = any(isinstance(level, str) for level in column.levels)
    return Form.TEXT_LEVEL if is_text else Form.NUMBER_LEVEL
