"""A frame's column of labels as integer codes, so that no pass looks at a label."""

from __future__ import annotations

import copy
import functools
import itertools
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from xpreg.backends import HOST, Floats, HostArray, Integers, Mask
from xpreg.backends.sparse import SparseMatrix
from xpreg.data.levels import Column, Level, in_order
from xpreg.data.schema import listing
from xpreg.data.tables import Index, as_key
from xpreg.errors import InputError, InputTypeError

#: The slots of a null, and of a level that the column does not know.
_NULL, _UNKNOWN = -1, -2
#: Most columns show all their levels within so many rows for each.
_ROWS_FOR_A_LEVEL = 256


def is_categorical(series: Any) -> bool:
    return series.dtype.base_type().__name__ in ("Categorical", "Enum")


def is_declared(field: Any, schema: Any) -> bool:
    """Whether someone chose the order of an Arrow dictionary. Others are in order of appearance."""
    columns = (schema.pandas_metadata or {}).get("columns", ())
    from_pandas = (c["pandas_type"] == "categorical" and c["name"] == field.name for c in columns)
    is_enum = any(key.startswith(b"_PL_ENUM") for key in field.metadata or ())
    return bool(getattr(field.type, "ordered", False)) or is_enum or any(from_pandas)


class Categories:
    """Row i has the label `labels[codes[i]]`. The last of them is None, for the code −1."""

    def __init__(self, series: Any, frame: Any) -> None:
        self._name = series.name
        self._codes, labels, self._declared = encode(frame, series.name)
        self._labels = [*(_level(series.name, label) for label in labels), None]
        self._slots: dict[Column, tuple[Integers, bool]] = {}

    def column(self) -> Column:
        """With the declared levels or else those that the rows have, sorted."""
        if not self._declared:
            return Column(str(self._name), in_order(self.levels_in(range(len(self._codes)))))
        levels = tuple(label for label in self._labels if label is not None)
        if len(set(levels)) < len(levels):
            raise InputError(
                f"X's column {self._name!r} has two levels that read alike. Rename one."
            )
        return Column(str(self._name), levels)

    def levels_in(self, rows: Index) -> set[Level]:
        whole = isinstance(rows, range) and len(rows) == len(self._codes)
        found = self._present if whole else self._find(self._codes[as_key(rows)])
        labels = (self._labels[code] for code in np.flatnonzero(found).tolist())
        return {label for label in labels if label is not None}

    @functools.cached_property
    def _present(self) -> Mask:
        return self._find(self._codes)

    def _find(self, codes: Integers) -> Mask:
        found, start = np.zeros(len(self._labels), dtype=bool), 0
        while start < len(codes) and not found[:-1].all():
            stop = start + max(_ROWS_FOR_A_LEVEL * len(found), min(start, 1 << 20))
            found[codes[start:stop].astype(np.intp)], start = True, stop
        return found

    def has_any(self, levels: Sequence[Level]) -> Mask:
        """For each row, whether its label is among `levels`."""
        among = set(levels)
        return np.array([label in among for label in self._labels])[self._codes]

    def indicator(self, test: Callable[[Level], bool]) -> Floats:
        """For each row 1 or 0, as its label passes, and NaN for a null."""
        values = [np.nan if label is None else float(test(label)) for label in self._labels]
        return np.array(values).take(self._codes)

    def relabelled(self, change: Callable[[Any], Any]) -> Categories:
        changed = copy.copy(self)
        vars(changed).update(_labels=list(map(change, self._labels)), _slots={})
        return changed

    @property
    def nulls(self) -> Mask:
        return np.array([label is None for label in self._labels]).take(self._codes)

    def counts(self) -> Counter[Level]:
        """The rows of each label that has any."""
        each, counts = np.bincount(self._codes % np.intp(len(self._labels))), Counter[Level]()
        for label, count in zip(self._labels, each.tolist(), strict=False):
            if label is not None and count:
                counts[label] += count
        return counts

    def slots(self, column: Column, rows: Index) -> Integers:
        """Each row's position among the levels. It is −1 for a null, and one past for `unseen`."""
        if column not in self._slots:
            self._slots[column] = self._lookup(column)
        (lookup, is_identity), codes = self._slots[column], self._codes[as_key(rows)]
        if is_identity:
            return codes
        slots = lookup.take(codes)
        if len(slots) and slots.min() == _UNKNOWN:
            unknown = {self._labels[code] for code in np.unique(codes[slots == _UNKNOWN]).tolist()}
            raise InputError(
                f"X's column {column.name!r} has the unseen level "
                f"{listing(sorted(unknown, key=str))}; the fit knows "
                f"{listing(column.levels or ())}. Drop or recode those rows, or predict NaN for "
                "them with unseen='nan'."
            )
        return slots

    def _lookup(self, column: Column) -> tuple[Integers, bool]:
        levels = column.levels or ()
        # A row with an `unseen` level has no weight in a fit, and is masked in a prediction.
        known: dict[Level | None, int] = dict.fromkeys(column.unseen, len(levels))
        known |= {level: slot for slot, level in enumerate(levels)} | {None: _NULL}
        slots = [known.get(label, _UNKNOWN) for label in self._labels]
        lookup = np.array(slots, dtype=np.min_scalar_type(-len(levels) - 2))
        return lookup, slots[:-1] == list(range(len(levels)))

    def dummies(self, column: Column, rows: Index) -> HostArray:
        """A row for each of the column's features: booleans, or floats with NaN for a null."""
        slots = self.slots(column, rows)
        coded = np.arange(column.first_coded, len(column.levels or ()), dtype=slots.dtype)
        dummies: HostArray = slots == coded[:, None]
        return np.where(slots < 0, np.nan, dummies) if slots.min(initial=0) < 0 else dummies


def indicators(columns: Sequence[Column], slots: Sequence[Integers]) -> SparseMatrix:
    """All features, with zeros for the numeric ones. `slots` are those of the other columns."""
    n_rows, start, each = len(slots[0]), 0, iter(enumerate(slots))
    values, features = np.empty((n_rows, len(slots))), np.empty((n_rows, len(slots)), np.int32)
    for column in columns:
        if column.levels is not None:
            j, own = next(each)
            # By slot, with a null last. A level without a feature stores a zero.
            dummy = np.arange(len(column.levels) + 2) - column.first_coded
            has_feature = (dummy >= 0) & (dummy < column.n_features)
            values[:, j] = np.r_[has_feature[:-1], np.nan].take(own)
            features[:, j] = (start + dummy * has_feature).take(own)
        start += column.n_features
    starts = np.arange(n_rows + 1, dtype=np.int32) * len(slots)
    stored, places = HOST.from_host(values.ravel()), HOST.from_host(features.ravel())
    return SparseMatrix.of(HOST, stored, places, HOST.from_host(starts), start)


def _level(name: object, label: Any) -> Level | None:
    """`label` as something that can be saved."""
    if label is None or type(label) in (str, int):
        return label  # type: ignore[no-any-return]
    if not isinstance(label, Hashable):
        raise InputTypeError(
            f"X's column {name!r} has levels with parts, such as {label!r}. Convert them to text."
        )
    label = label.item() if hasattr(label, "item") else label
    if isinstance(label, float) and label != label:
        return None
    return label if isinstance(label, str | int | float) else str(label)


def encode(frame: Any, key: Any) -> tuple[Integers, Sequence[Any], bool]:
    """A column's signed codes, their labels, and whether the dtype declares those."""
    series = frame.get_column(key)
    native, library = series.to_native(), series.implementation
    kind = series.dtype.base_type().__name__
    if library.is_pandas() and hasattr(native.dtype, "categories"):
        return native.array.codes, list(native.dtype.categories), True
    if library.is_pandas() and (kind == "String" or series.dtype.is_numeric()):
        codes, labels = native.factorize()
        return codes, labels.tolist(), False
    if library.is_polars() and kind in ("Enum", "Categorical", "String"):
        return *_of_polars(native, kind), kind == "Enum"
    if library.is_pyarrow() and (kind in ("Categorical", "String") or series.dtype.is_integer()):
        schema = frame.to_native().schema
        declared = kind == "Categorical" and is_declared(schema.field(series.name), schema)
        return *_of_arrow(series.name, native.dictionary_encode(), declared), declared
    present, places = ~series.is_null().to_numpy().astype(bool), dict[Level | None, int]()
    codes = np.full(len(series), _NULL)
    levels = (_level(series.name, label) for label in series.drop_nulls().to_list())
    codes[present] = [places.setdefault(level, len(places)) for level in levels]
    return codes, list(places), False


def _of_polars(series: Any, kind: str) -> tuple[Integers, Sequence[Any]]:
    import polars

    if kind == "Enum":
        labels = series.dtype.categories
        signed = polars.Int8 if len(labels) < 128 else polars.Int32
        return series.to_physical().cast(signed).fill_null(_NULL).to_numpy(), labels.to_list()
    labels = series.unique().drop_nulls()
    if kind == "String":
        return _of_polars(series.cast(polars.Enum(labels)), "Enum")
    # Its codes count the labels of every column in the process.
    own = labels.to_physical().to_numpy()
    lookup = np.full(int(own.max(initial=0)) + 2, _NULL, np.min_scalar_type(-len(own) - 1))
    lookup[own] = np.arange(len(own))
    codes = lookup.take(series.to_physical().fill_null(len(lookup) - 1).to_numpy())
    return codes, labels.to_list()


def _of_arrow(name: str, column: Any, declared: bool) -> tuple[Integers, Sequence[Any]]:
    """Each chunk may have its own dictionary, with nulls and repeats in it."""
    runs: list[tuple[list[Level | None], list[Any]]] = []
    for chunk in column.chunks:
        if not (runs and chunk.dictionary.equals(runs[-1][1][-1].dictionary)):
            runs.append(([_level(name, label) for label in chunk.dictionary.to_pylist()], []))
        runs[-1][1].append(chunk)
    each = [tuple(dict.fromkeys(v for v in labels if v is not None)) for labels, _ in runs]
    levels = tuple(dict.fromkeys(itertools.chain(*each)))
    if declared and each:  # In the order that a stream of the chunks would give them.
        levels = functools.reduce(Column.merge, (Column(name, own) for own in each)).levels or ()
    places: dict[Level | None, int] = {level: code for code, level in enumerate(levels)}
    parts, dtype = [], np.min_scalar_type(-len(levels) - 1)
    for labels, chunks in runs:
        lookup = np.array([places.get(label, _NULL) for label in [*labels, None]], dtype)
        for indices in (chunk.indices for chunk in chunks):
            own = indices.cast("int64").fill_null(_NULL) if indices.null_count else indices
            parts.append(lookup.take(own.to_numpy()))
    return np.concat([np.zeros(0, dtype), *parts]), levels
