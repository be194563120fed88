"""`read_batches`: files, lazy tables and frames as batches, with their columns chosen by name."""

from __future__ import annotations

import functools
import os
from collections import Counter
from collections.abc import Generator, Iterable, Iterator, Sequence, Set
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from xpreg.data import dask, frames, kinds
from xpreg.data.files import labels as file_labels
from xpreg.data.files.csv.options import CsvOptions
from xpreg.data.files.dataset import Dataset, refusing_totals
from xpreg.data.files.header import Header
from xpreg.data.files.scan import Form, Piece, Wanted, require_arrow
from xpreg.data.schema import listing
from xpreg.data.streams import Batch, FrameColumns
from xpreg.errors import FileError, InputError, InputTypeError

if TYPE_CHECKING:
    from xpreg.data.files.lazy import LazyScan


def read_batches(
    source: Any,
    *,
    target: str | Sequence[str],
    features: str | Sequence[str] | None = None,
    weight: str | None = None,
    groups: str | Sequence[str] | None = None,
    absorb: str | Sequence[str] | None = None,
    decimal: str | None = None,
    na_values: str | float | Sequence[str | float] | None = None,
    encoding: str = "utf-8",
) -> Iterable[tuple[Any, ...]]:
    """Batches for `fit_batches`. They can be iterated again, unless `source` is a one-shot reader.

    :param source: a CSV, Parquet or Arrow IPC file, a folder, a glob or a list of those; a pandas,
        Polars, Arrow or Dask frame; a Polars LazyFrame, an Arrow dataset or reader, a DuckDB
        relation, or anything else with the Arrow stream interface.
    :param target: the name of y's column, or several.
    :param features: by default, every named column of the first file that has no other role.
    :param weight: the name of a column of sample weights.
    :param groups: the name of a column of cluster labels, or two.
    :param absorb: the name of a column whose levels each get an effect, or several.
    :param decimal: "." or "," in CSV. By default it is a point between commas, and otherwise
        whichever the numbers show.
    :param na_values: more words or numbers that stand for a missing value in CSV.
    :param encoding: that of CSV.
    """
    options = CsvOptions.of(decimal, na_values, encoding)
    targets = target if isinstance(target, str) else tuple(column_names(target))
    roles = Roles(targets, weight, tuple(column_names(groups)), tuple(column_names(absorb)))
    chosen = None if features is None else column_names(features)
    roles.check(chosen)
    if (path := as_paths(source)) is not None:
        dataset = Dataset.at(path, options)
        return FileBatches(roles, tuple(dataset.features(chosen, roles.names)), dataset)
    options.refuse_for(f"a {type(source).__name__}")
    source = unwrapped(source)
    if (frame := as_frame(source)) is not None:
        return _frame_columns(frame, chosen, roles)
    scan = lazy_scan("source", source)
    names = _features(scan.header, chosen, roles)
    forms = (scan.feature_form(name) or Form.TEXT_LEVEL for name in names)
    return LazyBatches(roles, tuple(map(Wanted, names, forms)), scan)


@dataclass(frozen=True)
class Roles:
    """The columns that are not features."""

    target: str | tuple[str, ...]
    weight: str | None
    groups: tuple[str, ...]
    absorb: tuple[str, ...]

    @property
    def targets(self) -> list[str]:
        return column_names(self.target)

    @property
    def names(self) -> list[str]:
        return [*self.targets, *column_names(self.weight), *self.groups, *self.absorb]

    def check(self, features: list[str] | None) -> None:
        if features == [] or not self.targets:
            raise InputError("A fit needs at least one feature and one target column.")
        if len(column_names(self.weight)) > 1:
            raise InputError("weight names one column.")
        counts = Counter([*(features or ()), *self.targets])
        if repeated := sorted(name for name, count in counts.items() if count > 1):
            raise InputError(f"{listing(repeated)} is named twice in features and target.")


@dataclass(frozen=True)
class _ArrowBatches:
    """Yields (X, y), then weights, groups and absorb where named. X is a PyArrow table."""

    roles: Roles
    features: tuple[Wanted, ...]

    def _wanted(self, labels: Form) -> list[Wanted]:
        numbers = map(Wanted, [*self.roles.targets, *column_names(self.roles.weight)])
        groups = (Wanted(name, labels) for name in (*self.roles.groups, *self.roles.absorb))
        return [*self.features, *numbers, *groups]

    def _batches(self, pieces: Iterable[Piece], place: str) -> Iterator[Batch]:
        roles, split, empty = self.roles, len(self.features), True
        for piece in pieces:
            empty = empty and len(piece.numbering) == 0
            rest = iter(piece.columns[split:])
            y = as_table([next(rest) for _ in roles.targets], list(map(Wanted, roles.targets)))
            parts = [as_table(piece.columns[:split], self.features)]
            parts.append(_series(y) if isinstance(roles.target, str) else y)
            parts.append(roles.weight and _series(as_table([next(rest)], [Wanted(roles.weight)])))
            for names in (roles.groups, roles.absorb):
                columns = [self._labels(name, next(rest)) for name in names]
                table = as_table(columns, list(map(Wanted, names)))
                parts.append(_series(table) if len(names) == 1 else table if names else None)
            while parts[-1] is None:
                parts.pop()
            batch = Batch(parts)
            batch.place, batch.numbering = piece.place, piece.numbering
            yield batch
        if empty:
            raise FileError(f"There are no rows in {place}.")

    def _labels(self, name: str, column: Any) -> Any:
        return column


@dataclass(frozen=True)
class FileBatches(_ArrowBatches):
    dataset: Dataset

    def __iter__(self) -> Iterator[Batch]:
        wanted = self._wanted(Form.TEXT)
        return self._batches(refusing_totals(self.dataset.read(wanted), wanted), self.dataset.place)

    def _labels(self, name: str, column: Any) -> Any:
        return file_labels.by_value(column, self._kinds_of_labels[name])

    @functools.cached_property
    def _kinds_of_labels(self) -> dict[str, file_labels.Kind]:
        others, roles = [name for name, _ in self._wanted(Form.TEXT)], self.roles
        return {
            name: self.dataset.kind_of_labels(name, others) for name in roles.groups + roles.absorb
        }


@dataclass(frozen=True)
class LazyBatches(_ArrowBatches):
    scan: LazyScan

    @property
    def one_shot(self) -> bool:
        return self.scan.one_shot

    def __iter__(self) -> Iterator[Batch]:
        return self._batches(self.scan.read(self._wanted(Form.STORED)), self.scan.header.place)


def as_table(columns: Sequence[Any], wanted: Sequence[Wanted]) -> Any:
    """In which a category is dictionary-typed, whatever its file stored."""
    import pyarrow

    levels = Form.NUMBER_LEVEL, Form.TEXT_LEVEL
    pairs = zip(columns, wanted, strict=True)
    coded = [own.dictionary_encode() if form in levels else own for own, (_, form) in pairs]
    return pyarrow.Table.from_arrays(coded, [name for name, _ in wanted])


def lazy_scan(name: str, source: Any) -> LazyScan:
    require_arrow()
    from xpreg.data.files.lazy import LazyScan, is_lazy_table

    if not is_lazy_table(source):
        raise InputTypeError(
            f"{name} must be a path or a list of them, a frame or a lazy table; got "
            f"{type(source).__name__}. Arrays go to xpreg.fit, and batches to xpreg.fit_batches."
        )
    return LazyScan(source)


def _features(header: Header, chosen: list[str] | None, roles: Roles) -> list[str]:
    names = chosen or header.default_features(roles.names)
    header.positions([*names, *roles.names])
    return names


def as_paths(source: Any) -> Any:
    """`source`, if it stands for files. `Path.glob` gives them in no order."""
    if isinstance(source, str | os.PathLike):
        return source
    if isinstance(source, list | tuple):
        return list(map(_require_path, source))
    if not isinstance(source, Generator | Set | map | filter):
        return None
    return sorted(map(_require_path, source))


def _require_path(item: Any) -> str:
    if not isinstance(item, str | os.PathLike):
        raise InputTypeError(f"A collection of sources must hold paths; got {type(item).__name__}.")
    return str(os.fspath(item))


def unwrapped(source: Any) -> Any:
    import narwhals as nw

    return nw.to_native(source, pass_through=True)


def as_frame(source: Any) -> Any:
    """`source`, if it is a frame on Dask or in memory."""
    if dask.is_collection(source):
        return source if dask.is_frame(source) and source.ndim == 2 else None
    is_table = kinds.is_frame(source) and len(getattr(source, "shape", ())) == 2
    return frames.wrap("source", source) if is_table else None


def _frame_columns(frame: Any, chosen: list[str] | None, roles: Roles) -> FrameColumns:
    keys, header = list(frame.columns), header_of(frame)

    def select(names: str | Sequence[str] | None) -> Any:
        if names is None:
            return None
        positions = header.positions(column_names(names))
        if dask.is_collection(frame):
            return frame[
                keys[positions[0]] if isinstance(names, str) else [keys[j] for j in positions]
            ]
        if isinstance(names, str):
            return frame.get_column(keys[positions[0]])
        return frame[:, positions].to_native()

    features = _features(header, chosen, roles)
    labels = (
        names[0] if len(names) == 1 else names or None for names in (roles.groups, roles.absorb)
    )
    return FrameColumns(*map(select, (features, roles.target, roles.weight, *labels)))


def header_of(frame: Any) -> Header:
    is_arrow = not dask.is_collection(frame) and frame.implementation.is_pyarrow()
    index = frame.to_native().schema.pandas_metadata if is_arrow else None
    return Header(
        "the frame", list(map(str, frame.columns)), (index or {}).get("index_columns", ())
    )


def column_names(value: str | Sequence[str] | None) -> list[str]:
    single = isinstance(value, str) or not isinstance(value, Iterable)
    names: list[Any] = [] if value is None else [value] if single else list(value)
    for name in names:
        if not isinstance(name, str):
            raise InputTypeError(f"Columns go by name, as text, not by position; got {name!r}.")
    return names


def _series(table: Any) -> Any:
    """The table's one column, under its name."""
    import narwhals as nw

    return nw.from_native(table).get_column(table.column_names[0])
