"""Check arguments that are in memory, and open them as rows."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np

from xpreg import backends
from xpreg.backends import HOST, Array, Backend, to_host
from xpreg.data import dask, frames, kinds, lazy_arrays, levels, names, totals
from xpreg.data.alignment import Mismatches, row_labels
from xpreg.data.arrays import check_shape, open_array
from xpreg.data.checks import refuse_flushed
from xpreg.data.groups import Groups, as_one_argument, open_groups
from xpreg.data.levels import Column
from xpreg.data.rows import Rows
from xpreg.data.schema import Schema, feature_names, wider
from xpreg.data.tables import Dense, Index, Table, as_key
from xpreg.design import Block
from xpreg.errors import InputError, InputTypeError
from xpreg.progress import SILENT, Progress

ROLES = ("X", "y", "sample_weight", "groups", "absorb")
#: Those that hold labels.
LABELLED = ROLES[3:]

Conversion: TypeAlias = Callable[[dict[str, Any]], dict[str, Any]]


@dataclass(frozen=True)
class Reading:
    """How to open rows. `like` is a schema that they must follow."""

    backend: str | Backend | None = None
    missing: str = "raise"
    like: Schema | None = None
    #: Code categories against a reference level, as a model with an intercept needs.
    reference_level: bool = True
    #: Keep every level that a dtype declares, and add to those of `like`. More rows may follow.
    declared_levels: bool = False
    #: "nan" takes a level that `like` lacks for one of its `unseen`.
    unseen: str = "raise"
    #: Leave symbolic arrays and gradient records as they are.
    differentiable: bool = False
    #: Compute on NumPy views of another library's arrays, where they lie in the host's memory.
    views: bool = False
    #: Compute in the chosen library even where it has no sparse products, and NumPy would.
    in_library: bool = False
    #: Let a missing label through, although no row is dropped.
    keeps_unlabelled: bool = False
    #: Makes the arguments, by role, from those that are given: a formula's from its raw columns.
    convert: Conversion | None = None

    def __post_init__(self) -> None:
        if self.missing not in ("raise", "drop"):
            raise InputError(f"missing must be 'raise' or 'drop'; got {self.missing!r}.")
        if self.unseen not in ("raise", "nan"):
            raise InputError(f"unseen must be 'raise' or 'nan'; got {self.unseen!r}.")

    @property
    def new_levels(self) -> frames.NewLevels:
        if self.declared_levels:
            return "add"
        return "unseen" if self.unseen == "nan" else "refuse"

    @property
    def trace(self) -> Backend | None:
        """`backend`, if its arrays are symbolic."""
        return self.backend if isinstance(self.backend, Backend) and self.backend.traced else None

    def following(self, first: Rows) -> Reading:
        """For further parts of the same source."""
        views = first.backend != first.home
        return replace(
            self, backend=first.home, like=first.schema, views=views, in_library=not views
        )


def open_rows(
    X: Any,
    y: Any,
    weights: Any = None,
    groups: Any = None,
    absorb: Any = None,
    *,
    reading: Reading,
    numbering: Index | None = None,
    progress: Progress = SILENT,
) -> Rows:
    """Shapes and kinds are checked here. Values are checked when a result is not finite."""
    like = reading.like
    raw = dask.in_memory(dict(zip(ROLES, (X, y, weights, groups, absorb), strict=True)))
    raw |= {name: as_one_argument(name, raw[name]) for name in LABELLED}
    Mismatches.of(raw).require_one_order()
    given = reading.convert(raw) if reading.convert else dict(raw)
    y, unopened = given["y"], {name: given.pop(name) for name in LABELLED}
    columns = {"X": like and like.columns, "y": _target_columns(y, like)}
    tables = {
        name: _open_table(name, value, columns.get(name), reading)
        for name, value in given.items()
        if value is not None or name == "X"
    }
    labels = {name: open_groups(name, own) for name, own in unopened.items() if own is not None}
    if like is not None and like.has_levels:
        like = like.recoded(tables["X"].columns)
    elif like is None:
        tables["X"] = _first_coding(tables["X"], reading)
    _check_shapes(tables, labels, like)
    home = _common_backend(tables, given, reading.backend)
    typed_y = "y" in tables and tables["y"].home == tables["X"].home
    backend = home
    if home == HOST or (reading.views and (home.on_host or reading.like)):
        tables, backend = _through_views(tables, home, reading)
    if tables["X"].is_sparse and not (backend.has_sparse or reading.in_library):
        backend = HOST
    if backend.flushes_float64 and y is not None and not reading.differentiable:
        for name, table in tables.items():
            refuse_flushed(name, table)
    everything = range(tables["X"].n_rows)
    schema = _schema(tables, home, like, typed_y=typed_y and not isinstance(y, list | tuple))
    if like is None and "absorb" in labels:
        schema = replace(schema, effects=tuple(own.name for own in labels["absorb"].columns))
    rows = Rows(
        backend,
        home,
        schema,
        tables["X"],
        tables.get("y"),
        tables.get("sample_weight"),
        labels.get("groups"),
        everything,
        everything if numbering is None else numbering,
        progress=progress,
        absorb=labels.get("absorb"),
    )
    if like is None and y is not None:
        _refuse_totals(rows, raw)
    if reading.missing == "drop":
        rows = _drop_incomplete(rows)
    elif not reading.keeps_unlabelled:
        for name, own in labels.items():
            refuse_missing_labels(name, own, rows.numbering)
    return rows if like or reading.declared_levels else rows.for_model(reading.reference_level)


def refuse_missing_labels(name: str, groups: Groups, numbering: Index) -> None:
    for column in groups.columns:
        if column.codes.min(initial=0) < 0:
            place = f", column {column.name!r}" if column.name else ""
            raise InputError(
                f"{name} has a missing label at row {numbering[column.codes.argmin()]}{place}. "
                "Fill it in, or leave out such rows with missing='drop'."
            )


def require_target(y: object, reading: Reading | None = None) -> None:
    if y is None and not (reading and reading.convert):
        raise InputTypeError("y is None. Pass the target values, one for each row of X.")


def length(value: Any) -> int | None:
    if shape := getattr(value, "shape", None):
        return int(shape[0])
    return len(value) if hasattr(value, "__len__") and shape is None else None


def require_lengths(lengths: dict[str, int | None]) -> None:
    for name, own in lengths.items():
        if own not in (None, lengths["X"]):
            raise InputError(f"X has {lengths['X']} rows but {name} has {own}. Lengths must agree.")


def ready_to_cut(X: Any, **others: Any) -> list[Any]:
    """The arguments, checked against each other, as `sliceable`. Those on disk stay there."""
    given = dask.in_memory({"X": X, **others})
    Mismatches.of(given).require_one_order()
    for name, value in given.items():
        if lazy_arrays.is_lazy(value):
            check_shape(name, value.shape)
        else:
            given[name] = sliceable(name, value)
    require_lengths({name: length(value) for name, value in given.items()})
    return list(given.values())


def sliceable(name: str, value: Any) -> Any:
    """`value`, checked, as something whose rows can be sliced."""
    if value is None or dask.is_collection(value):
        return value
    if name in LABELLED:
        return open_groups(name, value)
    if kinds.is_frame(value) or getattr(value, "ndim", 0) > 2 or backends.shards(value):
        return value
    table = open_array(name, value)
    if isinstance(value, list | tuple) or names.column_names(value):
        return value
    return table.array if isinstance(table, Dense) else table.read(range(table.n_rows))


def _target_columns(y: Any, like: Schema | None) -> tuple[Column, ...] | None:
    """Several named targets are matched by name, as features are."""
    if like is None or like.target_names is None or like.n_targets == 1:
        return None
    return tuple(map(Column, like.target_names))


def _open_table(name: str, value: Any, columns: Any, reading: Reading) -> Table:
    if isinstance(value, Table):
        return value
    if kinds.is_frame(value):
        return frames.Frame(name, value, columns, reading.new_levels)
    table = open_array(name, value, columns)
    if backends.shards(value):  # A trace takes it as it lies. Otherwise rows are on one device.
        trace = reading.trace
        table = Dense(value, trace) if trace else Dense(backends.gathered(value), table.home)
    if reading.differentiable or type(table) is not Dense:
        return table
    if table.home.traced:
        raise InputTypeError(
            f"{name} is a traced array, and a fit must look at values to choose its route. "
            "Under jax.jit, vmap or grad use xpreg.lstsq."
        )
    table.array = table.home.stop_gradient(table.array)
    return table


def _first_coding(X: Table, reading: Reading) -> Table:
    """Before any row is read, so that a level which no row has costs nothing."""
    if X.columns is None or all(column.levels is None for column in X.columns):
        return X
    empty = [column.name for column in X.columns if column.levels == ()]
    if empty and X.n_rows and not reading.declared_levels:
        raise InputError(f"X's column {empty[0]!r} has no level: all its values are missing.")
    columns = [Column(c.name, levels.NONE_YET) if c.levels == () else c for c in X.columns]
    present = None if reading.declared_levels else X.levels_in(range(X.n_rows))
    return X.recoded(levels.code(columns, present, intercept=reading.reference_level))


def _check_shapes(tables: dict[str, Table], labels: dict[str, Groups], like: Schema | None) -> None:
    X = tables["X"]
    require_lengths({name: length(own) for name, own in {**tables, **labels}.items()})
    for name, table in tables.items():
        if table.n_columns == 0 and not table.may_be_empty:
            raise InputError(f"{name} is empty: it has no columns.")
    if "sample_weight" in tables and tables["sample_weight"].n_columns != 1:
        raise InputError("sample_weight must have one number for each row.")
    if like is not None and X.n_columns != like.n_features:
        hint = " A 1-D X is one feature; pass one row as X[None, :]." if X.flat else ""
        raise InputError(
            f"X has {X.n_columns} columns, where {like.n_features} are expected.{hint}"
        )
    if like is not None and "y" in tables and tables["y"].n_columns != like.n_targets:
        raise InputError(
            f"y has {tables['y'].n_columns} columns, where {like.n_targets} are expected."
        )


def _common_backend(
    tables: dict[str, Table], given: dict[str, Any], choice: str | Backend | None
) -> Backend:
    home = tables["X"].home
    if choice is not None:
        return choice if isinstance(choice, Backend) else backends.chosen(choice, home)
    for name, table in tables.items():
        other = table.home
        placeless = backends.of(given[name]) is None
        shared_memory = other.name != home.name and other.on_host and home.on_host
        if not (other == home or placeless or shared_memory):
            raise InputError(
                f"X is on {home} but {name} is on {other}. Put them on one device, or choose "
                "one with backend=."
            )
    return home


def _through_views(
    tables: dict[str, Table], home: Backend, reading: Reading
) -> tuple[dict[str, Table], Backend]:
    """The tables to read, and the backend that computes. Later parts follow the first."""
    viewed = {name: table.on_host() for name, table in tables.items()}
    if home == HOST or reading.like or all(table.home is HOST for table in viewed.values()):
        return viewed, HOST
    return tables, home


def _schema(
    tables: dict[str, Table], backend: Backend, like: Schema | None, *, typed_y: bool
) -> Schema:
    """Only a `typed_y` can widen the results."""
    X, y = tables["X"], tables.get("y")
    dtype = X.dtype or backend.integer_result
    if y is not None and typed_y:
        dtype = wider(dtype, y.dtype or backend.integer_result)
    if like is not None:
        return replace(like, roundoff=X.roundoff, dtype=dtype)
    n_targets, flat, columns = (1, True, None) if y is None else (y.n_columns, y.flat, y.columns)
    return Schema(X.roundoff, X.columns, n_targets, flat, feature_names(columns), dtype)


def _refuse_totals(rows: Rows, given: dict[str, Any]) -> None:
    """For a sheet or a pivot table in pandas, whose index captions its closing rows."""
    index = next((own for own in map(row_labels, given.values()) if own is not None), None)
    if (
        index is None
        or rows.backend.traced
        or not any(map(totals.is_caption, [*index[:1], *index[-totals.LAST_ROWS :]]))
    ):
        return
    rows = rows.densified()
    found, size = totals.Totals(rows.schema.n_augmented - 1), rows.block_rows()
    for start in range(0, len(rows), size):
        span = rows.index[start : start + size]
        with rows.backend.scope():
            block = rows.read(span)
            values = [to_host(block.X.to_dense()), to_host(block.y.values)]
        found.add(np.hstack(values, dtype=float), span, [index[as_key(span)]])
    if (row := found.find()) is not None:
        raise InputError(
            f"The row {index[row]!r} holds the totals or means of other rows, and would be "
            "fitted as one of them. Drop it or, if it is an observation, reset the index."
        )


def _complete(backend: Backend, block: Block) -> Array:
    xp, incomplete = backend.xp, block.X.incomplete_rows(backend)
    if block.targets is not None:
        incomplete = incomplete | xp.any(xp.isnan(block.y.shifted(backend, None)), axis=1)
    if block.weights is not None:
        incomplete = incomplete | xp.isnan(backend.cast(block.weights))
    return ~incomplete


def _drop_incomplete(rows: Rows) -> Rows:
    narrow = replace(rows, progress=SILENT)
    if rows.X.has_codes:
        # One dummy shows a column's nulls, however many levels it has.
        columns = rows.schema.columns or ()
        narrow = narrow.recoded(
            tuple(replace(c, first_coded=len(c.levels) - 1) if c.levels else c for c in columns)
        )
    keep = to_host(narrow.map_rows(_complete))
    for labels in filter(None, (rows.groups, rows.absorb)):
        keep = keep & ~labels.missing
    if keep.all():
        return rows
    index = np.nonzero(keep)[0]
    return replace(rows, index=index, n_dropped=len(rows) - len(index))
