"""What stands between a formula's operators, as a tree that gives a value for each row."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from xpreg.backends import Floats, Mask
from xpreg.data.levels import Level
from xpreg.data.tables import Index
from xpreg.errors import InputError
from xpreg.formula.columns import Columns, Use
from xpreg.formula.functions import FUNCTIONS
from xpreg.formula.transforms import Transform


class Expression(ABC):
    @abstractmethod
    def values(self, columns: Columns, rows: Index) -> Floats:
        """In float64, with NaN for a missing one."""

    @property
    def children(self) -> tuple[Expression, ...]:
        return ()

    @property
    def gives_truth(self) -> bool:
        return False

    def walk(self) -> Iterator[Expression]:
        yield self
        for child in self.children:
            yield from child.walk()

    def uses(self, own: Use = Use.NUMBERS) -> Iterator[tuple[str, Use]]:
        """The raw columns that it needs, where its result is put to the use `own`."""
        for child in self.children:
            yield from child.uses()

    @property
    def is_learnt(self) -> bool:
        return all(child.is_learnt for child in self.children)

    def column(self, columns: Columns) -> str | None:
        """Its name among `columns`, if it is one of them."""
        return None


@dataclass(frozen=True)
class Variable(Expression):
    name: str

    def values(self, columns: Columns, rows: Index) -> Floats:
        return columns.stored(self.name, rows).astype(float, copy=False)

    def uses(self, own: Use = Use.NUMBERS) -> Iterator[tuple[str, Use]]:
        yield self.name, own

    def column(self, columns: Columns) -> str:
        return self.name


@dataclass(frozen=True)
class Constant(Expression):
    value: float

    def values(self, columns: Columns, rows: Index) -> Floats:
        return np.asarray(self.value)


@dataclass(frozen=True)
class Call(Expression):
    function: str
    arguments: tuple[Expression, ...]

    @property
    def children(self) -> tuple[Expression, ...]:
        return self.arguments

    @property
    def gives_truth(self) -> bool:
        return FUNCTIONS[self.function].gives_truth

    def values(self, columns: Columns, rows: Index) -> Floats:
        arguments = [argument.values(columns, rows) for argument in self.arguments]
        return FUNCTIONS[self.function].apply(*arguments)


@dataclass(frozen=True)
class Among(Expression):
    """Whether a column's label is one of `labels`."""

    name: str
    labels: tuple[Level, ...]

    @property
    def gives_truth(self) -> bool:
        return True

    def values(self, columns: Columns, rows: Index) -> Floats:
        return columns.categories(self.name).indicator(self.labels, rows)

    def uses(self, own: Use = Use.NUMBERS) -> Iterator[tuple[str, Use]]:
        is_text = any(isinstance(label, str) for label in self.labels)
        yield self.name, Use.TEXT if is_text else Use.LABELS


@dataclass(frozen=True, eq=False)
class Transformed(Expression):
    transform: Transform
    argument: Expression

    @property
    def children(self) -> tuple[Expression, ...]:
        return (self.argument,)

    @property
    def is_learnt(self) -> bool:
        return self.transform.is_learnt and self.argument.is_learnt

    def values(self, columns: Columns, rows: Index) -> Floats:
        return self.transform.apply(evaluate(self.argument, columns, rows))


@dataclass(frozen=True, eq=False)
class Code(Expression):
    """Python of the caller's own. It runs on whole pandas series, and no file can hold it."""

    text: str
    source: str
    #: By the names in `source`: raw columns, and the caller's objects.
    variables: Mapping[str, str]
    context: Mapping[str, Any]

    def uses(self, own: Use = Use.NUMBERS) -> Iterator[tuple[str, Use]]:
        return ((name, Use.EITHER) for name in self.variables.values())

    def run(self, series: Mapping[str, Any], n_rows: int) -> Any:
        """On the columns, by their own names."""
        import pandas

        if n_rows == 0:
            return pandas.Series([], dtype=float)
        given = {alias: series[name] for alias, name in self.variables.items()}
        try:
            result = eval(self.source, {"np": np, **self.context, **given})
        except Exception as error:
            raise InputError(f"{self.text} fails: {type(error).__name__}: {error}") from error
        if np.shape(result) != (n_rows,):
            raise InputError(
                f"{self.text} must give one value for each row; it gives shape {np.shape(result)}."
            )
        result = pandas.Series(result)
        return result if result.index.is_monotonic_increasing else result.sort_index()

    def column(self, columns: Columns) -> str:
        if (key := f"{{{self.text}}}") not in columns:
            series = {name: columns.as_pandas(name) for name in self.variables.values()}
            columns.add(key, self.run(series, len(columns)))
        return key

    def values(self, columns: Columns, rows: Index) -> Floats:
        return Variable(self.column(columns)).values(columns, rows)


def evaluate(expression: Expression, columns: Columns, rows: Index) -> Floats:
    """Its values, where one that is not defined is NaN."""
    with np.errstate(all="ignore"):
        values = expression.values(columns, rows)
    return np.full(len(rows), values) if values.ndim == 0 else values


def has_gap(expression: Expression, columns: Columns, rows: Index) -> Mask:
    """Whether each row has a missing value."""
    gaps = np.isnan(evaluate(expression, columns, rows))
    return np.asarray(np.atleast_2d(gaps).any(axis=0))
