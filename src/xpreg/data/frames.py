"""pandas, Polars and PyArrow frames, through narwhals."""

from __future__ import annotations

import functools
from collections.abc import Hashable, Iterator, Sequence
from typing import Any

import numpy as np

from xpreg.backends import HOST, MEBIBYTE, Array, Floats, HostArray, Mask
from xpreg.backends.compiled import is_readable
from xpreg.data import integers
from xpreg.data.column_views import column_views
from xpreg.data.levels import Column, Level, LevelSet, in_order
from xpreg.data.schema import EPSILON, ROUNDOFF, listing, wider
from xpreg.data.tables import Index, Table, as_key, find_columns, readable
from xpreg.errors import InputError, InputTypeError
from xpreg.imports import loaded

_LIBRARIES = ("pandas", "polars", "pyarrow", "narwhals")
_CODED = ("Categorical", "Enum")
_LONG = ("Int64", "UInt64", "Int128", "UInt128", "Decimal", "Object", "Unknown")
_FLOATS = {"Float16": "float16", "Float32": "float32", "Float64": "float64"}


def is_frame(value: object) -> bool:
    """Whether `value` is a frame or series, without importing any frame library."""
    own: Any = value.__class__  # Unlike `type`, this sees through a proxy.
    return _is_frame_class(own)


@functools.lru_cache(64)
def _is_frame_class(own: type) -> bool:
    return any(kind.__module__.partition(".")[0] in _LIBRARIES for kind in own.__mro__)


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
            f"{name} is a {type(value).__name__}, not a frame in memory. Collect it, or pass its "
            "batches to xpreg.fit_batches."
        ) from error


class Frame(Table):
    """A frame or series. Given `columns`, it finds those by name and codes them that way.

    With `new_levels`, it adds to those any that its own categorical dtypes declare.
    """

    read_bytes = 8 * MEBIBYTE
    gap = "a missing value (NaN or null)"

    def __init__(
        self,
        name: str,
        value: Any,
        columns: Sequence[Column] | None = None,
        *,
        new_levels: bool = False,
    ) -> None:
        self._value = frame = wrap(name, value)
        series = not hasattr(frame, "columns")
        unnamed = series and frame.name in (None, "")
        if series:
            frame = (
                frame.alias(columns[0].name if columns else name) if unnamed else frame
            ).to_frame()
        keys = frame.columns
        own = list(map(str, keys))
        wanted = own if columns is None else [column.name for column in columns]
        positions = find_columns(name, own, wanted)
        self._frame, self._keys = frame, [keys[j] for j in positions]
        self._views = column_views(frame, positions)
        self._opened: dict[int, Any] = {}
        if columns is None:
            columns = [
                _column(name, self._series(j)) if view is None else Column(wanted[j])
                for j, view in enumerate(self._views)
            ]
        elif new_levels:
            columns = [
                column if column.levels is None else column.merge(_column(name, self._series(j)))
                for j, column in enumerate(columns)
            ]
        self._name, self._columns = name, tuple(columns)
        self.columns = None if unnamed else self._columns
        self._floats = list(map(self._kind, range(len(columns))))
        n_columns = sum(column.n_features for column in columns)
        super().__init__(
            (len(frame),) if series and n_columns == 1 else (len(frame), n_columns), self._dtype()
        )
        # One conversion of the whole frame is much quicker than one for each column.
        uniform = set(self._floats) == {self.dtype} and wanted == own
        converted = any(view is None for view in self._views) and frame.implementation.is_pandas()
        self._whole = frame if uniform and converted else None
        self.in_place = all(map(is_readable, self._views)) and "coded" not in self._floats

    def _series(self, j: int) -> Any:
        """Opening one costs more than most fits of a column, so it waits until it is needed."""
        if j not in self._opened:
            self._opened[j] = self._frame.get_column(self._keys[j])
        return self._opened[j]

    def _kind(self, j: int) -> str | None:
        if self._columns[j].levels is not None:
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
            if (view := self._views[j]) is not None:
                values[:, position] = integers.remainder(view[as_key(rows)])
                continue
            series = _select(self._series(j), rows)
            present = ~series.is_null().to_numpy().astype(bool)
            values[present, position] = integers.remainder(_exactly(series.drop_nulls()))
        return values

    def _categoricals(self) -> list[tuple[Column, Any]]:
        columns = enumerate(self._columns)
        return [(column, self._series(j)) for j, column in columns if column.levels is not None]

    def levels_in(self, rows: Index) -> LevelSet:
        return frozenset(
            (column.name, level)
            for column, series in self._categoricals()
            for level in _distinct(_select(series, rows))
        )

    def unseen_rows(self) -> Mask | None:
        masks = [
            np.array([_level(value) in unseen for value in _labels(series)], dtype=bool)
            for column, series in self._categoricals()
            if (unseen := set(column.unseen))
        ]
        return np.any(masks, axis=0) if masks else None

    def recoded(self, columns: tuple[Column, ...]) -> Table:
        return self if columns == self._columns else Frame(self._name, self._value, columns)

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
        key = as_key(rows)
        for j, (column, view) in enumerate(zip(self._columns, self._views, strict=True)):
            if column.levels is None:
                yield _numbers(_select(self._series(j), rows)) if view is None else view[key]
            elif len(dummies := self._dummies(column, _select(self._series(j), rows))):
                yield dummies

    def _dummies(self, column: Column, series: Any) -> HostArray:
        levels = column.levels or ()
        # A row with an `unseen` level has no weight in a fit, and is masked in a prediction.
        known = dict.fromkeys(column.unseen, -1) | {level: j for j, level in enumerate(levels)}
        present = ~series.is_null().to_numpy().astype(bool)
        values = _labels(series.drop_nulls())
        lookup = {value: known.get(_level(value)) for value in set(values)}
        if unseen := sorted((value for value in lookup if lookup[value] is None), key=str):
            raise InputError(
                f"{self._name}'s column {column.name!r} has the unseen level {listing(unseen)}; "
                f"the fit knows {listing(levels)}. Drop or recode those rows."
            )
        codes = np.zeros(len(series), dtype=int)
        codes[present] = [lookup[value] for value in values]
        dummies = codes == np.arange(column.first_coded, len(levels))[:, None]
        return np.where(present, dummies, np.nan)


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


def _level(value: Any) -> Level:
    """`value` as something that can be saved."""
    if type(value) in (str, int):
        return value  # type: ignore[no-any-return]
    value = value.item() if hasattr(value, "item") else value
    return value if isinstance(value, str | int | float) else str(value)


def _labels(series: Any) -> list[Any]:
    labels: list[Any] = series.to_list()
    first = next((label for label in labels if label is not None), None)
    if not isinstance(first, Hashable):
        raise InputTypeError(
            f"X's column {series.name!r} has levels with parts, such as {first!r}. "
            "Convert them to text."
        )
    return labels


def _distinct(series: Any) -> list[Level]:
    present = series.drop_nulls()
    values = present.unique() if series.dtype.base_type().__name__ in _CODED else present
    return [_level(value) for value in set(_labels(values))]


def _column(name: str, series: Any) -> Column:
    kind = series.dtype.base_type().__name__
    if kind not in _CODED:
        return Column(str(series.name))
    if name != "X":
        raise InputTypeError(f"{name} is categorical. It must hold numbers.")
    if series.implementation.is_pandas():
        declared = series.to_native().dtype
        declared = declared.categories if hasattr(declared, "categories") else None
    else:
        declared = series.dtype.categories if kind == "Enum" else None
    levels = in_order(_distinct(series)) if declared is None else tuple(map(_level, declared))
    if len(set(levels)) < len(levels):
        raise InputError(f"X's column {series.name!r} has two levels that read alike. Rename one.")
    return Column(str(series.name), levels)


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
        "numbers, convert the column to a numeric dtype; if labels, to a categorical dtype."
    )


def _is_real(value: object) -> bool:
    return hasattr(value, "__float__") and not isinstance(value, complex | str)
