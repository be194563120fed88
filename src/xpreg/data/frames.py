"""pandas, Polars and PyArrow frames, through narwhals."""

from __future__ import annotations

import functools
import re
import sys
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from xpreg.backends import MEBIBYTE, Array
from xpreg.backends.host import xp
from xpreg.data.schema import EPSILON, ROUNDOFF, Column, Level, listing, wider
from xpreg.data.tables import Index, Table, as_key
from xpreg.errors import InputError, InputTypeError

_LIBRARIES = ("pandas", "polars", "pyarrow", "narwhals")
_FLOATS = {"Float16": "float16", "Float32": "float32", "Float64": "float64"}


def is_frame(value: object) -> bool:
    """Whether `value` is a frame or series, without importing any frame library."""
    return any(kind.__module__.partition(".")[0] in _LIBRARIES for kind in type(value).__mro__)


def wrap(name: str, value: Any) -> Any:
    """`value` as an eager narwhals frame or series."""
    import narwhals as nw

    if (pyarrow := sys.modules.get("pyarrow")) is not None:
        if isinstance(value, pyarrow.RecordBatch):
            value = pyarrow.Table.from_batches([value])
        elif isinstance(value, pyarrow.Array):
            value = pyarrow.chunked_array([value])
    if (pandas := sys.modules.get("pandas")) is not None and isinstance(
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
    """A frame or series. Given `columns`, it finds those by name and codes them that way."""

    read_bytes = 8 * MEBIBYTE
    gap = "a missing value (NaN or null)"

    def __init__(self, name: str, value: Any, columns: Sequence[Column] | None = None) -> None:
        frame = wrap(name, value)
        series = not hasattr(frame, "columns")
        unnamed = series and frame.name in (None, "")
        if series:
            frame = (
                frame.alias(columns[0].name if columns else name) if unnamed else frame
            ).to_frame()
        keys = {str(key): key for key in frame.columns}
        if len(keys) < len(frame.columns):
            raise InputError(f"{name} has two columns of one name. Rename one.")
        if columns is None:
            columns = [_column(name, frame.get_column(key)) for key in keys.values()]
        elif absent := [column.name for column in columns if column.name not in keys]:
            raise InputError(
                f"{name} lacks the column {listing(absent)}. It has {listing(list(keys))}."
            )
        self._name, self._columns = name, tuple(columns)
        self._series = [frame.get_column(keys[column.name]) for column in columns]
        self.columns = None if unnamed else self._columns
        self._floats = [
            _numeric_kind(name, part) if column.levels is None else "coded"
            for column, part in zip(columns, self._series, strict=True)
        ]
        width = sum(len(column.features) for column in columns)
        super().__init__(
            (len(frame),) if series and width == 1 else (len(frame), width), self._dtype()
        )
        # One conversion of the whole frame is much quicker than one for each column.
        uniform = set(self._floats) == {self.dtype} and [c.name for c in columns] == list(keys)
        self._whole = frame if uniform and frame.implementation.is_pandas() else None

    def _dtype(self) -> str | None:
        kinds = set(self._floats) - {"coded"}
        floats = [kind for kind in kinds if kind is not None]
        if not floats:
            return None
        return "float64" if None in kinds else wider(min(floats), max(floats))

    @property
    def roundoff(self) -> tuple[float, ...]:
        pairs = zip(self._columns, self._floats, strict=True)
        return tuple(ROUNDOFF.get(kind or "", EPSILON) for c, kind in pairs for _ in c.features)

    def coding(self, rows: Index | None, *, reference: bool) -> tuple[Column, ...]:
        """The columns with only the levels that `rows` have; with None, all declared levels.

        Without `reference` the first categorical keeps all its levels, in place of an intercept.
        """
        columns = []
        for column, series in zip(self._columns, self._series, strict=True):
            if column.levels is not None:
                present = column.levels if rows is None else _distinct(_select(series, rows))
                levels = tuple(filter(set(present).__contains__, column.levels)) or column.levels
                first_coded = int(reference and len(levels) > 1)
                column, reference = replace(column, levels=levels, first_coded=first_coded), True
            columns.append(column)
        return tuple(columns)

    def read(self, rows: Index) -> Array:
        values = None if self._whole is None else _select(self._whole, rows).to_numpy()
        if values is None or values.dtype == object:
            values = self._read_columns(rows)
        return values[:, 0] if self.flat else values

    def _read_columns(self, rows: Index) -> Array:
        values = xp.empty((self.width, len(rows)), dtype=self.dtype or "float64")
        start, key = 0, as_key(rows)
        for column, series, view in zip(self._columns, self._series, self._views, strict=True):
            stop = start + len(column.features)
            if column.levels is not None:
                values[start:stop] = self._dummies(column, _select(series, rows))
            elif view is not None:
                values[start] = view[key]
            else:
                values[start] = _numbers(_select(series, rows))
            start = stop
        return values.T

    @functools.cached_property
    def _views(self) -> list[Array | None]:
        """Slicing an array costs a hundredth of what slicing a series does."""
        return [_view(series.to_native()) for series in self._series]

    def _dummies(self, column: Column, series: Any) -> Array:
        levels = column.levels or ()
        known = {level: code for code, level in enumerate(levels) if level not in column.unseen}
        present = ~series.is_null().to_numpy().astype(bool)
        values = series.drop_nulls().to_list()
        lookup = {value: known.get(_level(value)) for value in set(values)}
        if unseen := sorted((value for value in lookup if lookup[value] is None), key=str):
            raise InputError(
                f"{self._name}'s column {column.name!r} has the unseen level {listing(unseen)}; "
                f"the fit knows {listing(list(known))}. Drop or recode those rows, or declare "
                "every level in the dtype of a stream's or partial_fit's first batch."
            )
        codes = xp.zeros(len(series), dtype=int)
        codes[present] = [lookup[value] for value in values]
        dummies = codes == xp.arange(column.first_coded, len(levels))[:, None]
        return xp.where(present, dummies, xp.nan)


def _numbers(series: Any) -> Array:
    """Any numeric column as floats, with NaN for null."""
    present = ~series.is_null().to_numpy().astype(bool)
    values = xp.full(len(series), xp.nan)
    values[present] = (series if present.all() else series.drop_nulls()).to_numpy()
    return values


def _view(column: Any) -> Array | None:
    """A native column's own memory, where that is one run of plain numbers with no null."""
    if hasattr(column, "num_chunks"):
        plain = column.num_chunks == 1 and not column.null_count and _is_plain(column.type)
    elif hasattr(column, "n_chunks"):
        plain = column.n_chunks() == 1 and not column.null_count() and _is_plain(column.dtype)
    else:
        plain = isinstance(column.dtype, xp.dtype) and column.dtype.kind in "biuf"
    return column.to_numpy() if plain else None


def _is_plain(dtype: object) -> bool:
    return re.fullmatch(r"u?int(8|16|32|64)|float(32|64)?|double", str(dtype).lower()) is not None


def _select(frame: Any, rows: Index) -> Any:
    if not isinstance(rows, range):
        return frame[rows]
    return frame[rows.start : rows.stop] if rows.step == 1 else frame[xp.asarray(rows)]


def _level(value: Any) -> Level:
    """`value` as something that can be saved."""
    value = value.item() if hasattr(value, "item") else value
    return value if isinstance(value, str | int | float) else str(value)


def _distinct(series: Any) -> list[Level]:
    return [_level(value) for value in set(series.drop_nulls().to_list())]


def _column(name: str, series: Any) -> Column:
    kind = series.dtype.base_type().__name__
    if kind not in ("Categorical", "Enum"):
        return Column(str(series.name))
    if name != "X":
        raise InputTypeError(f"{name} is categorical. It must hold numbers.")
    if series.implementation.is_pandas():
        declared = series.to_native().dtype
        declared = declared.categories if hasattr(declared, "categories") else None
    else:
        declared = series.dtype.categories if kind == "Enum" else None
    levels = sorted(_distinct(series)) if declared is None else map(_level, declared)
    return Column(str(series.name), tuple(levels))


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
