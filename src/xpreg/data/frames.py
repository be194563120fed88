"""pandas, Polars and PyArrow frames, through narwhals."""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import repeat
from typing import Any, Literal, TypeAlias

import numpy as np

from xpreg import backends
from xpreg.backends import HOST, MEBIBYTE, Array, Backend, Floats, HostArray, Integers, Mask
from xpreg.backends.compiled import is_readable
from xpreg.data import integers, vectors
from xpreg.data.arrays import find_columns
from xpreg.data.categories import Categories, indicators, is_categorical
from xpreg.data.column_views import View, column_views
from xpreg.data.levels import Column, LevelSet, in_order
from xpreg.data.schema import EPSILON, ROUNDOFF, wider
from xpreg.data.tables import Index, Table, as_key, readable, sparse_pays
from xpreg.design import DenseDesign, Design, SparseDesign
from xpreg.errors import InputError, InputTypeError
from xpreg.imports import loaded

NewLevels: TypeAlias = Literal["refuse", "add", "unseen"]

_LONG = ("Int64", "UInt64", "Int128", "UInt128", "Decimal", "Object", "Unknown")
_FLOATS = {"Float16": "float16", "Float32": "float32", "Float64": "float64"}


def wrap(name: str, value: Any) -> Any:
    """`value` as an eager narwhals frame or series."""
    import narwhals as nw

    if type(value) is not value.__class__:
        value = getattr(value, "__wrapped__", value)
    if (pyarrow := loaded("pyarrow")) is not None:
        if isinstance(value, pyarrow.RecordBatch):
            value = pyarrow.Table.from_batches([value])
        elif isinstance(value, pyarrow.Array):
            value = pyarrow.chunked_array([value])
    if (pandas := loaded("pandas")) is not None and isinstance(
        value, pandas.Index | pandas.api.extensions.ExtensionArray
    ):
        value = pandas.Series(value)
    try:
        return nw.from_native(value, eager_only=True, allow_series=True)
    except nw.exceptions.DuplicateError as error:
        raise InputError(f"{name} has two columns of one name. Rename one. {error}") from error
    except TypeError as error:
        raise InputTypeError(
            f"{name} is a {type(value).__name__}, not a frame in memory. Collect it or, to fit it "
            "in batches, pass it to xpreg.read_batches."
        ) from error


class Frame(Table):
    """A frame or series. Given `columns`, it finds those by name and codes them that way.

    `new_levels` is what becomes of any other level: an error when its row is read, a level
    added to the column's, or one of its `unseen`.
    """

    read_bytes = 8 * MEBIBYTE
    gap = "a missing value (NaN or null)"

    def __init__(
        self,
        name: str,
        value: Any,
        columns: Sequence[Column] | None = None,
        new_levels: NewLevels = "refuse",
    ) -> None:
        frame = wrap(name, value)
        self._is_series = not hasattr(frame, "columns")
        self._unnamed = self._is_series and frame.name in (None, "")
        if self._unnamed:
            first = columns[0].name if columns else name
            frame = frame.alias((vectors.is_list(frame) and vectors.list_name(first)) or first)
        self._name, self._frame = name, frame.to_frame() if self._is_series else frame
        self._opened: dict[Any, Any] = {}
        wanted, self._keys, self._views = _find(name, self._frame, columns, self._open)
        self._encoded: dict[int, Categories] = {}
        if columns is None:
            columns = [
                self._column(j) if view is None else Column(wanted[j])
                for j, view in enumerate(self._views)
            ]
        elif new_levels != "refuse":
            columns = [
                column if column.levels is None else self._extended(j, column, new_levels)
                for j, column in enumerate(columns)
            ]
        self._floats = [self._kind(j, column) for j, column in enumerate(columns)]
        self.has_codes = "coded" in self._floats
        self._set_columns(tuple(columns))
        # One conversion of the whole frame is much quicker than one for each column.
        uniform = set(self._floats) == {self.dtype}
        converted = any(view is None for view in self._views) and frame.implementation.is_pandas()
        plain = uniform and converted and wanted == list(map(str, self._frame.columns))
        self._whole = self._frame if plain else None
        self.in_place = all(map(is_readable, self._views)) and not self.has_codes

    def _set_columns(self, columns: tuple[Column, ...]) -> None:
        self._columns, self.columns = columns, None if self._unnamed else columns
        shape = len(self._frame), sum(column.n_features for column in columns)
        super().__init__(shape[:1] if self._is_series and shape[1] == 1 else shape, self._dtype())

    def _series(self, j: int) -> Any:
        return self._open(self._keys[j])

    def _open(self, key: Any) -> Any:
        """Opening one costs more than most fits of a column, so it waits until it is needed."""
        if key not in self._opened:
            self._opened[key] = self._frame.get_column(key)
        return self._opened[key]

    def _categories(self, j: int) -> Categories:
        if j not in self._encoded:
            self._encoded[j] = Categories(self._series(j), self._frame)
        return self._encoded[j]

    def _column(self, j: int) -> Column:
        if not is_categorical(series := self._series(j)):
            return Column(str(series.name))
        if self._name != "X":
            raise InputTypeError(f"{self._name} is categorical. It must hold numbers.")
        return self._categories(j).column()

    def _extended(self, j: int, column: Column, new_levels: NewLevels) -> Column:
        if new_levels == "add":
            return column.merge(self._column(j))
        present = self._categories(j).levels_in(range(len(self._frame)))
        return replace(column, unseen=in_order(present.difference(column.levels or ())))

    def _kind(self, j: int, column: Column) -> str | None:
        if column.levels is not None:
            return "coded"
        if (view := self._views[j]) is None or view.dtype.itemsize > 8:
            return _numeric_kind(self._name, self._series(j))
        return f"float{8 * view.dtype.itemsize}" if view.dtype.kind == "f" else None

    def _dtype(self) -> str | None:
        kinds = set(self._floats) - {"coded"}
        floats = [kind for kind in kinds if kind is not None]
        if not floats:
            return None
        return "float64" if None in kinds else wider(min(floats), max(floats))

    @property
    def roundoff(self) -> tuple[float, ...]:
        pairs = zip(self._columns, self._floats, strict=True)
        each = [ROUNDOFF.get(kind or "", EPSILON) for c, kind in pairs for _ in range(c.n_features)]
        for position in self.long_columns:
            each[position] = integers.ROUNDOFF
        return tuple(each)

    @functools.cached_property
    def _long(self) -> dict[int, int]:
        """By feature position, the columns with integers past 2⁵³."""
        found, position = {}, 0
        for j, column in enumerate(self._columns):
            if self._floats[j] is None and self.n_rows and self._is_long(j):
                found[position] = j
            position += column.n_features
        return found

    def _is_long(self, j: int) -> bool:
        if (values := self._views[j]) is None:
            if self._series(j).dtype.base_type().__name__ not in _LONG:
                return False
            values = _exactly(self._series(j).drop_nulls())
            if values.dtype == object or not len(values):
                return bool(integers.remainder(values).any())
        return values.dtype.itemsize == 8 and integers.is_beyond_float(values.min(), values.max())

    @property
    def long_columns(self) -> Sequence[int]:
        return list(self._long)

    def remainder(self, rows: Index) -> Floats:
        values = super().remainder(rows)
        for position, j in self._long.items():
            values[:, position] = self._remainder(j, rows)
        return values

    def _remainder(self, j: int, rows: Index) -> Floats:
        if (view := self._views[j]) is not None:
            return integers.remainder(view[as_key(rows)])
        series, values = _select(self._series(j), rows), np.zeros(len(rows))
        present = ~series.is_null().to_numpy().astype(bool)
        values[present] = integers.remainder(_exactly(series.drop_nulls()))
        return values

    def _categoricals(self) -> list[tuple[Column, Categories]]:
        columns = enumerate(self._columns)
        return [(column, self._categories(j)) for j, column in columns if column.levels is not None]

    def levels_in(self, rows: Index) -> LevelSet:
        return frozenset(
            (column.name, level)
            for column, categories in self._categoricals()
            for level in categories.levels_in(rows)
        )

    def unseen_rows(self) -> Mask | None:
        masks = [
            own.has_any(column.unseen) for column, own in self._categoricals() if column.unseen
        ]
        return np.any(masks, axis=0) if masks else None

    def recoded(self, columns: tuple[Column, ...]) -> Table:
        if columns == self._columns:
            return self
        other = copy.copy(self)
        vars(other).pop("_long", None)
        Frame._set_columns(other, columns)
        return other

    def read(self, rows: Index) -> Array:
        values = None if self._whole is None else _select(self._whole, rows).to_numpy()
        if values is None or values.dtype == object:
            values = self._read_columns(rows)
        return HOST.from_host(values[:, 0] if self.flat else values)

    def pieces(self, rows: Index) -> tuple[HostArray, ...]:
        if self.in_place:
            key = as_key(rows)
            return tuple(view[key] for view in self._views if view is not None)
        if self._whole is not None:
            return super().pieces(rows)
        return tuple(readable(features.T) for features in self._features(rows))

    def _read_columns(self, rows: Index) -> HostArray:
        values = np.empty((self.n_columns, len(rows)), dtype=self.dtype or "float64")
        start = 0
        for features in self._features(rows):
            stop = start + (len(features) if features.ndim == 2 else 1)
            values[start:stop], start = features, stop
        return values.T

    def _features(self, rows: Index) -> Iterator[HostArray]:
        """For each column that has any: its values, or a row for each of its dummies."""
        for j, column in enumerate(self._columns):
            if column.levels is None:
                yield self._values(j, rows)
            elif len(dummies := self._categories(j).dummies(column, rows)):
                yield dummies

    def _values(self, j: int, rows: Index) -> HostArray:
        view = self._views[j]
        return _numbers(_select(self._series(j), rows)) if view is None else view[as_key(rows)]

    def numbers_and_slots(self, rows: Index) -> tuple[tuple[HostArray, ...], tuple[Integers, ...]]:
        numeric = (j for j, column in enumerate(self._columns) if column.levels is None)
        slots = tuple(own.slots(column, rows) for column, own in self._categoricals())
        return tuple(readable(self._values(j, rows)) for j in numeric), slots

    @property
    def stored_per_row(self) -> float:
        return len(self._columns)

    @property
    def is_sparse(self) -> bool:
        if not self.has_codes:
            return False
        count = self._floats.count("coded")
        return sparse_pays(self.n_columns - len(self._columns) + count, count)

    def sparse_design(self, rows: Index, backend: Backend) -> Design:
        """The numeric columns are dense, and each categorical one stores a 1 for each row."""
        numbers, slots = self.numbers_and_slots(rows)
        starts = np.cumsum([0, *(column.n_features for column in self._columns)])
        numeric = [j for j, column in enumerate(self._columns) if column.levels is None]
        values, remainder = np.array(numbers, float).reshape(len(numeric), len(rows)).T, None
        if self._long:
            remainder = np.zeros_like(values)
            for j in self._long.values():
                remainder[:, numeric.index(j)] = self._remainder(j, rows)
        dense = backends.move(DenseDesign(values, remainder), backend)  # type: ignore[arg-type]
        return SparseDesign(indicators(self._columns, slots).on(backend), dense, starts[numeric])


def _find(
    name: str, frame: Any, columns: Sequence[Column] | None, series_at: Callable[[Any], Any]
) -> tuple[list[str], list[Any], list[View | None]]:
    """For each of `columns`, or else of the frame's: its name, its key in the frame, its view."""
    all_keys = frame.columns
    own = list(map(str, all_keys))
    wanted = own if columns is None else [column.name for column in columns]
    widths = vectors.stored_widths(wanted, set(own)) if wanted != own else {}
    stored = list(widths or own)
    positions = find_columns(name, own, stored)
    keys, views = [all_keys[j] for j in positions], column_views(frame, positions)
    labelled = {column.name for column in columns or () if column.levels is not None}
    lists = {
        label: vectors.elements(name, series, widths.get(label))
        for label, key, view in zip(stored, keys, views, strict=True)
        if view is None and label not in labelled and vectors.is_list(series := series_at(key))
    }
    if not lists and stored == wanted:
        return wanted, keys, views
    found: list[tuple[str, Any, View | None]] = []
    for label, key, view in zip(stored, keys, views, strict=True):
        if (elements := lists.get(label)) is None:
            found.append((label, key, view))
        else:
            found += zip(vectors.element_names(label, len(elements)), repeat(key), elements)
    names = [label for label, *_ in found]
    wanted = names if columns is None else wanted
    found = [found[j] for j in find_columns(name, names, wanted)]
    return wanted, [key for _, key, _ in found], [view for *_, view in found]


def _numbers(series: Any) -> Floats:
    """Any numeric column as floats, with NaN for null."""
    present = ~series.is_null().to_numpy().astype(bool)
    values = np.full(len(series), np.nan)
    series = series if present.all() else series.drop_nulls()
    values[present] = series.to_list() if "Int128" in str(series.dtype) else series.to_numpy()
    return values


def _exactly(series: Any) -> HostArray:
    """A column without nulls, as 64-bit integers or else as Python's own numbers."""
    if series.dtype.base_type().__name__ in _LONG[:2]:
        return np.asarray(series.to_numpy())
    return np.array(series.to_list(), dtype=object)


def _select(frame: Any, rows: Index) -> Any:
    if not isinstance(rows, range):
        return frame[rows]
    return frame[rows.start : rows.stop] if rows.step == 1 else frame[np.asarray(rows)]


def _numeric_kind(name: str, series: Any) -> str | None:
    """The column's float dtype, or None for numbers of any other kind."""
    dtype, label = series.dtype, f"{name}'s column {series.name!r}"
    kind = dtype.base_type().__name__
    if dtype.is_numeric() or kind == "Boolean":
        return _FLOATS.get(kind)
    if len(series) and series.null_count() == len(series):
        return None
    if dtype.is_temporal():
        raise InputTypeError(
            f"{label} holds dates or times. Convert them to a number, such as days since a start."
        )
    if kind in ("Object", "Unknown") and all(map(_is_real, series.drop_nulls().to_list())):
        return None
    raise InputTypeError(
        f"{label} holds text or other values that are not real numbers ({dtype}). If they are "
        "numbers, convert the column to a numeric dtype; if labels, to a categorical dtype, or "
        "use fit_formula."
    )


def _is_real(value: object) -> bool:
    return hasattr(value, "__float__") and not isinstance(value, complex | str)
