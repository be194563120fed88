"""The raw columns of some rows, by the names that a formula gives them."""

from __future__ import annotations

import enum
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from xpreg.backends import Floats, HostArray
from xpreg.data import frames, groups
from xpreg.data.alignment import row_labels
from xpreg.data.categories import Categories, is_categorical
from xpreg.data.files.batches import as_frame, header_of, unwrapped
from xpreg.data.files.labels import label_test, level_finder
from xpreg.data.labels import Labels
from xpreg.data.levels import Column, Level
from xpreg.data.tables import Index
from xpreg.errors import InputError, InputTypeError
from xpreg.formula.text import TextCount


class Use(enum.Flag):
    """What a formula asks of a column. A file has to be read accordingly."""

    NUMBERS = enum.auto()
    LABELS = enum.auto()
    #: Labels that are compared with text, and so stay text.
    TEXT = enum.auto()
    #: Numbers or labels, as the column has.
    EITHER = enum.auto()


class Stored(NamedTuple):
    """A column of a narwhals frame."""

    frame: Any
    key: Any

    @property
    def series(self) -> Any:
        return self.frame.get_column(self.key)


class Columns:
    """A file may give one column both as `numbers` and as `labels`. A frame's are the same."""

    #: That of the pandas frame which they are of.
    row_index: Any = None

    def __init__(
        self,
        numbers: Mapping[str, Stored],
        labels: Mapping[str, Stored],
        numbering: Index,
        place: str | None = None,
    ) -> None:
        self._numbers, self._labels = dict(numbers), dict(labels)
        self.numbering, self.place = numbering, place
        self._tables: dict[str, frames.Frame] = {}
        self._categories: dict[tuple[str, Column | None], Categories] = {}
        self._indicators: dict[tuple[str, tuple[Level, ...]], Floats] = {}

    @classmethod
    def of(cls, data: Any, names: Iterable[str]) -> Columns:
        """Of a frame in memory, or a dict of columns."""
        if isinstance(data, Columns):
            return data
        if (frame := as_frame(unwrapped(as_table(data)))) is None:
            raise InputTypeError(
                "A fit to a formula takes the raw columns, as a frame or a dict; got "
                f"{type(data).__name__}."
            )
        names, keys = list(names), frame.columns
        positions = header_of(frame).positions(names)
        stored = {name: Stored(frame, keys[j]) for name, j in zip(names, positions, strict=True)}
        columns = cls(stored, stored, range(len(frame)))
        columns.row_index = row_labels(frame)
        return columns

    def __len__(self) -> int:
        return len(self.numbering)

    def __contains__(self, name: str) -> bool:
        return name in self._numbers or name in self._labels

    def add(self, name: str, values: Any) -> None:
        """A column that was computed from the others."""
        import pandas

        frame = frames.wrap(name, pandas.DataFrame({name: values}))
        self._numbers[name] = self._labels[name] = Stored(frame, name)

    def has_labels(self, name: str) -> bool:
        """Whether the column is text or categorical."""
        return name not in self._numbers or is_categorical(self._series(name)) or self.is_text(name)

    def is_text(self, name: str) -> bool:
        series = self._series(name)
        if (kind := series.dtype.base_type().__name__) == "Object":
            return any(isinstance(value, str) for value in series.to_list())
        return bool(kind == "String")

    def _series(self, name: str) -> Any:
        return (self._numbers.get(name) or self._labels[name]).series

    def table(self, name: str) -> frames.Frame:
        """A column of numbers."""
        if name not in self._tables:
            series = self._series(name)
            if self.has_labels(name) and series.null_count() < len(series):
                odd = self.count_text(name).odd_cell if self.is_text(name) else None
                kind = "text" if self.is_text(name) else "categories"
                raise InputError(
                    f"The column {name!r} holds {kind}, where numbers "
                    f"are needed{f': it has {odd}' if odd else ''}. Convert it."
                )
            if self.has_labels(name):
                self.add(name, np.full(len(self), np.nan))
            table = frames.Frame("The data", self._series(name).alias(name))
            if table.n_columns != 1:
                raise InputError(
                    f"The column {name!r} holds lists. A formula needs a column for each element."
                )
            self._tables[name] = table
        return self._tables[name]

    def stored(self, name: str, rows: Index) -> HostArray:
        """Its numbers in their own dtype, where they lie if that is possible."""
        return self.table(name).pieces(rows)[0].reshape(-1)

    def categories(self, name: str, known: Column | None = None) -> Categories:
        """A label that spells one of the `known` levels, as another source might, is that level."""
        if (name, None) not in self._categories:
            stored = self._labels[name]
            self._categories[name, None] = Categories(stored.series, stored.frame)
        if known is not None and (name, known) not in self._categories:
            own, levels = self._categories[name, None], [*(known.levels or ()), *known.unseen]
            is_known = own.levels_in(range(len(self))).issubset(levels)
            self._categories[name, known] = (
                own if is_known else own.relabelled(level_finder(levels))
            )
        return self._categories[name, known]

    def indicator(self, name: str, labels: tuple[Level, ...]) -> Floats:
        if (name, labels) not in self._indicators:
            self._indicators[name, labels] = self.categories(name).indicator(label_test(labels))
        return self._indicators[name, labels]

    def labels(self, name: str) -> Labels:
        own = groups.of_series(self._labels[name].series)
        return Labels(own.values, own.codes, name)

    def count_text(self, name: str) -> TextCount:
        return TextCount.of(self.categories(name), self.numbering, self.place)

    def as_pandas(self, name: str) -> Any:
        """A copy, for the caller's own functions."""
        import pandas

        series = self._series(name)
        if series.implementation.is_pandas():
            return series.to_native().reset_index(drop=True).copy()
        if series.dtype.is_numeric():
            return pandas.Series(series.to_numpy(), name=name, copy=True)
        return pandas.Series(series.to_list(), name=name)


def as_table(data: Any) -> Any:
    """A dict of columns as a frame. Anything else is left as it is."""
    if not isinstance(data, Mapping):
        return data
    import pandas

    try:
        one_row = not any(map(np.ndim, data.values()))
        return pandas.DataFrame([dict(data)] if one_row else dict(data))
    except ValueError as error:
        raise InputError(f"The dict does not make a table: {error}") from error
