"""What the effects leave of X and y: Z − shift − Σ effects, made a block at a time."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from xpreg import backends
from xpreg.absorb.levels import Levels
from xpreg.backends import Array, Backend, Floats, Integers, Mask
from xpreg.data import Rows, Schema, Source
from xpreg.data.labels import Labels
from xpreg.data.tables import Index, Table, as_key
from xpreg.data.tally import Tally, merge_each, tally
from xpreg.design import Block, DenseDesign, Design


class _Within(Table):
    """`effects[j][codes[j][i]]` is taken from row i, for each effect j. A column that is not
    `kept` is zero."""

    def __init__(
        self,
        table: Table,
        backend: Backend,
        shift: Floats,
        effects: Sequence[Floats],
        codes: Sequence[Integers],
        kept: Mask | None,
    ) -> None:
        super().__init__((table.n_rows, table.n_columns), "float64")
        self.home, self.read_bytes = backend, table.read_bytes
        self._table, self._codes = table, codes
        arrays = (
            shift,
            tuple(map(np.ascontiguousarray, effects)),
            None if kept is None else 1.0 * kept,
        )
        self._arrays = backends.move(arrays, backend)

    def read(self, rows: Index) -> Array:
        backend = self.home
        with backend.scope():
            stored = DenseDesign(*self._table.dense(rows, backend))
            codes = tuple(backend.from_host(own[as_key(rows)]) for own in self._codes)
            return backend.run(_within_kernel, stored, *self._arrays, codes)


def _within_kernel(
    backend: Backend,
    stored: Design,
    shift: Array,
    effects: tuple[Array, ...],
    kept: Array | None,
    codes: tuple[Array, ...],
) -> Array:
    values = stored.shifted(backend, shift).to_dense()
    for effect, own in zip(effects, codes, strict=True):
        values -= backend.take_rows(effect, own)
    return values if kept is None else values * kept


def within(
    levels: Levels, shift: Floats, effects: Floats | None, rows: Rows, kept: Mask | None = None
) -> Rows:
    """For rows that are all observations. `effects` has a column for each of [X, y]."""
    assert rows.y is not None
    d, own_effects, codes = rows.schema.n_features, [], []
    if effects is not None and len(rows):
        for j, own in enumerate(levels.of(rows)):
            own_effects.append(effects[levels.span(j)].take(own.values, axis=0))
            codes.append(_by_table_row(rows, own.codes))

    def left(table: Table, span: slice) -> Table:
        of_table, own_kept = (
            [own[:, span] for own in own_effects],
            None if kept is None else kept[span],
        )
        return _Within(table, rows.backend, shift[span], of_table, codes, own_kept)

    X, y = left(rows.X, slice(d)), left(rows.y, slice(d, None))
    return replace(rows, X=X, y=y, schema=within_schema(rows.schema))


def within_schema(schema: Schema) -> Schema:
    """What is left of a dummy is no dummy."""
    return replace(schema, columns=None)


def _by_table_row(rows: Rows, codes: Integers) -> Integers:
    if isinstance(rows.index, range) and rows.index == range(rows.X.n_rows):
        return codes
    spread = np.zeros(rows.X.n_rows, codes.dtype)
    spread[as_key(rows.index)] = codes
    return spread


def level_sums(source: Source, levels: Levels, shift: Floats, effects: Floats | None) -> Floats:
    """Dᵀ W (Z − shift − D · effects), for the dummies D and Z = [X, y]."""
    over_part = functools.partial(_sums_of_part, levels, shift, effects)
    return levels.joined(source.map_parts(over_part, merge_each))


def _sums_of_part(levels: Levels, shift: Floats, effects: Floats | None, rows: Rows) -> list[Tally]:
    rows = within(levels, shift, effects, rows.observations())
    columns: list[Labels] = levels.of(rows)

    def weighted(index: Index) -> tuple[Design, ...]:
        return rows.backend.run(_weighted_kernel, rows.read(index))

    return tally(rows, columns, weighted, len(shift))


def _weighted_kernel(backend: Backend, block: Block) -> tuple[Design, ...]:
    parts: tuple[Design, ...] = block.X, DenseDesign(block.y.values)
    if block.weights is None:
        return parts
    return tuple(part.scaled_rows(backend.cast(block.weights)) for part in parts)
