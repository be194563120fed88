"""The Gram pass over a frame with categorical columns, from their codes.

A column has a slot for each level, and one for the rows of `unseen` levels. With D the indicators
of the slots and N the other columns of Z, DᵀN sums N's rows by slot, and DᵀD is a cross-tabulation.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from xpreg.backends import HOST, Array, Floats, Integers, to_host
from xpreg.backends.compiled import Kernels, StoredRows
from xpreg.data import Column, Override, Rows, Schema

#: In the dense kernel's multiply-adds: making a dummy, adding a value to a slot, counting a pair.
_DUMMY, _SLOT_SUM, _PAIR = 16, 12, 24


def _sizes(schema: Schema) -> list[int]:
    return [len(c.levels) + 1 for c in schema.columns or () if c.levels is not None]


def _operations(schema: Schema) -> tuple[int, int]:
    """For each row: by codes, and by dummies."""
    count = len(_sizes(schema))
    numeric = 1 + len(schema.columns or ()) - count + schema.n_targets
    coded = numeric**2 // 2 + _SLOT_SUM * (count + 1) * numeric + _PAIR * count * (count - 1) // 2
    return coded, schema.n_augmented**2 // 2 + _DUMMY * (schema.n_augmented - numeric)


def pays(rows: Rows) -> bool:
    if not rows.X.has_codes or rows.is_long or (kernels := rows.backend.compiled) is None:
        return False
    schema = rows.schema
    numeric = 1 + len(schema.columns or ())
    by_codes, by_dummies = _operations(schema)
    return by_codes < by_dummies and kernels.beats_blas(numeric * (numeric + schema.n_targets))


def measure(rows: Rows, shift: Array) -> tuple[Array, Array]:
    """[FᵀF, FᵀY] and the diagonal of YᵀY, as `moments.gram` gives them."""
    schema, shifts = rows.schema, to_host(shift).astype(float)
    columns, sizes = schema.columns or (), _sizes(schema)
    numeric = [c.levels is None for c in columns for _ in range(c.n_features)]
    own_shift = shifts[np.array(numeric + [True] * schema.n_targets)]
    override = Override(_kernel, _operations(schema)[0], sum(sizes) * (sum(sizes) + len(own_shift)))
    NtN, squares, DtN, pairs = rows.reduce_coded(override, (sizes, own_shift))
    split = len(NtN)
    # [D, N]ᵀ [D, N], less the targets' rows
    table = np.block([[_cross_tabulation(sizes, DtN[:, 0], pairs), DtN], [DtN[:, :split].T, NtN]])
    products = _to_features(_to_features(table, columns, shifts).T, columns, shifts).T
    if np.isnan(DtN[0, 0]):  # A null
        products[...] = np.nan
    return HOST.from_host(np.ascontiguousarray(products)), HOST.from_host(squares)


def _kernel(
    kernels: Kernels, rows: StoredRows, slots: tuple[Integers, ...], sizes: list[int], shift: Floats
) -> tuple[Any, ...]:
    return *kernels.moments(rows, shift), *kernels.level_sums(rows, slots, sizes, shift)


def _cross_tabulation(sizes: Sequence[int], weights: Floats, pairs: Floats) -> Floats:
    """DᵀD. A row is in one slot of a column, so the column's own block is diagonal."""
    table, start = np.diag(weights), 0
    for size in sizes:
        own, pairs = pairs[: size * start].reshape(size, start), pairs[size * start :]
        table[start : start + size, :start], table[:start, start : start + size] = own, own.T
        start += size
    return table


def _to_features(table: Floats, columns: Sequence[Column], shift: Floats) -> Floats:
    """Rows for [D, 1, numeric columns, any targets] as rows for [1, X − shift, any targets]."""
    slot, feature = 0, 0
    number = sum(len(c.levels) + 1 for c in columns if c.levels is not None) + 1
    parts = [table[number - 1 : number]]
    for column in columns:
        if column.levels is None:
            parts.append(table[number : number + 1])
            number += 1
        else:
            slots = table[slot : slot + len(column.levels) + 1]
            parts.append(_dummies(slots, column, shift[feature : feature + column.n_features]))
            slot += len(slots)
        feature += column.n_features
    return np.concat([*parts, table[number:]])


def _dummies(slots: Floats, column: Column, shift: Floats) -> Floats:
    """Dummy − s is 1 − s in its own slot and −s in the others, which sums with no cancellation."""
    dummies = slots[column.first_coded : -1].copy()
    for j in np.flatnonzero(shift).tolist():
        own = column.first_coded + j
        others = slots[:own].sum(axis=0) + slots[own + 1 :].sum(axis=0)
        dummies[j] = (1 - shift[j]) * slots[own] - shift[j] * others
    return dummies
