"""What stands between a formula's operators, as a tree that gives a value for each row."""

from __future__ import annotations

import importlib
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from xpreg.backends import Floats, Mask
from xpreg.data.alignment import Mismatches, row_labels
from xpreg.data.levels import Level
from xpreg.data.tables import Index, as_key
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
        match self.arguments if self.gives_truth else None:
            case (Variable(name), Constant()) | (Constant(), Variable(name)):
                # As in NumPy, 0.1 is the float32 that a float32 column holds for it.
                if (stored := columns.stored(name, range(0)).dtype).kind == "f":
                    arguments = [own.astype(stored) for own in arguments]
        return staying_infinite(FUNCTIONS[self.function].apply(*arguments), arguments)


@dataclass(frozen=True)
class Among(Expression):
    """Whether a column's label is one of `labels`."""

    name: str
    labels: tuple[Level, ...]

    @property
    def gives_truth(self) -> bool:
        return True

    def values(self, columns: Columns, rows: Index) -> Floats:
        return columns.indicator(self.name, self.labels)[as_key(rows)]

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
        values = evaluate(self.argument, columns, rows)
        return staying_infinite(self.transform.apply(values), [values])


@dataclass(frozen=True, eq=False)
class Code(Expression):
    """Python of the caller's own. It runs on whole pandas series, and no file can hold it."""

    text: str
    source: str
    #: By the names in `source`: raw columns, and the caller's objects.
    variables: Mapping[str, str]
    context: Mapping[str, Any]
    #: Modules cannot be pickled, so these are their names.
    modules: Mapping[str, str]

    def uses(self, own: Use = Use.NUMBERS) -> Iterator[tuple[str, Use]]:
        return ((name, Use.EITHER) for name in self.variables.values())

    def run(self, series: Mapping[str, Any], n_rows: int, index: Any = None) -> Any:
        """On the columns, by their own names."""
        import pandas

        if n_rows == 0:
            return pandas.Series([], dtype=float)
        given = {alias: series[name] for alias, name in self.variables.items()}
        modules = {alias: importlib.import_module(name) for alias, name in self.modules.items()}
        try:
            result = eval(self.source, {"np": np, **modules, **self.context, **given})
        except Exception as error:
            raise InputError(f"{self.text} fails: {type(error).__name__}: {error}") from error
        if np.shape(result) != (n_rows,):
            raise InputError(
                f"{self.text} must give one value for each row; it gives shape {np.shape(result)}."
            )
        index = pandas.RangeIndex(n_rows) if index is None and self.variables else index
        Mismatches.of_labels({"data": index, self.text: row_labels(result)}).require_one_order()
        return pandas.Series(result).reset_index(drop=True)

    def column(self, columns: Columns) -> str:
        if (key := f"{{{self.text}}}") not in columns:
            series = {name: columns.as_pandas(name) for name in self.variables.values()}
            if (index := columns.row_index) is not None:  # The caller's own series align with it.
                series = {name: own.set_axis(index) for name, own in series.items()}
            columns.add(key, self.run(series, len(columns), index))
        return key

    def values(self, columns: Columns, rows: Index) -> Floats:
        return Variable(self.column(columns)).values(columns, rows)


def staying_infinite(result: Floats, arguments: Sequence[Floats]) -> Floats:
    """∞ · 0 and the like are NaN, which would pass for a missing value and be dropped."""
    if not (gaps := np.isnan(result)).any():
        return result
    infinite = sum(map(np.isinf, arguments)) * (sum(map(np.isnan, arguments)) == 0)
    return np.where(gaps & (infinite > 0), np.inf, result)


def evaluate(expression: Expression, columns: Columns, rows: Index) -> Floats:
    """Its values, where one that is not defined is NaN."""
    with np.errstate(all="ignore"):
        values = expression.values(columns, rows)
    return np.full(len(rows), values) if values.ndim == 0 else values


def has_gap(expression: Expression, columns: Columns, rows: Index) -> Mask:
    """Whether each row has a missing value."""
    gaps = np.isnan(evaluate(expression, columns, rows))
    return np.asarray(np.atleast_2d(gaps).any(axis=0))
