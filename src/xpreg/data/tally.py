"""Sums by label. They hold only the labels that their rows had, so small parts cost little."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from xpreg.backends import HOST, Array, Backend, Floats, HostArray, Integers, to_host
from xpreg.data.combining import add
from xpreg.data.labels import Labels, distinct, find_labels, join_labels
from xpreg.data.rows import Rows
from xpreg.data.tables import Index
from xpreg.design import Design

#: Up to so many labels for each of its rows, a block may sum over all of them.
_LABELS_PER_ROW = 2


class Tally(NamedTuple):
    """A row of `sums` for each of `labels`, which are sorted."""

    labels: HostArray
    sums: Floats

    @classmethod
    def of(cls, labels: Labels, values: Floats) -> Tally:
        codes, count = HOST.from_host(labels.codes), len(labels.values)
        return cls(labels.values, to_host(HOST.segment_sum(HOST.from_host(values), codes, count)))

    def merge(self, other: Tally) -> Tally:
        ours, theirs = self.labels, other.labels
        if ours.dtype == theirs.dtype and np.array_equal(ours, theirs):
            return Tally(ours, self.sums + other.sums)
        labels = Labels(*distinct(join_labels([ours, theirs])))
        return Tally.of(labels, np.concat([self.sums, other.sums]))

    def over(self, known: HostArray) -> Floats:
        """A row for each of `known`, which holds all of these labels."""
        sums = np.zeros((len(known), self.sums.shape[1]))
        sums[find_labels(known, self.labels)] = self.sums
        return sums


def merge_each(first: Sequence[Tally], second: Sequence[Tally]) -> list[Tally]:
    return list(map(Tally.merge, first, second))


def tally(
    rows: Rows, columns: Sequence[Labels], values: Callable[[Index], tuple[Design, ...]], width: int
) -> list[Tally]:
    """For each column of labels, the sums of a block's `values`: `width` columns side by side.

    The columns hold a label for each of `rows`, in their order.
    """
    backend, size = rows.backend, rows.block_rows(made=width)
    if len(rows) == 0:
        return [Tally(column.values[:0], np.zeros((0, width))) for column in columns]
    counts = [len(column.values) for column in columns]

    def summed(designs: tuple[Design, ...], codes: Integers, count: int) -> Floats:
        padded = count if backend is HOST else 1 << (count - 1).bit_length()  # Few compilations.
        sums = backend.run(_segment_kernel, designs, backend.from_host(codes), count=padded)
        return to_host(sums)[:count]

    def over_block(positions: Index) -> tuple[Floats, ...]:
        span = slice(int(positions[0]), int(positions[-1]) + 1)
        designs, codes = values(rows.index[span]), (column.codes[span] for column in columns)
        return tuple(summed(designs, own, count) for own, count in zip(codes, counts, strict=True))

    if max(counts) <= _LABELS_PER_ROW * size:
        totals = rows.by_position().map_blocks(over_block, add, made=width)
    else:
        totals = tuple(np.zeros((count, width)) for count in counts)
        for start in range(0, len(rows), size):
            span = slice(start, start + size)
            with rows.scope():
                designs = values(rows.index[span])
                for column, total in zip(columns, totals, strict=True):
                    present, codes = distinct(column.codes[span])
                    total[present] += summed(designs, codes, len(present))
    return [Tally(column.values, total) for column, total in zip(columns, totals, strict=True)]


def _segment_kernel(
    backend: Backend, designs: tuple[Design, ...], codes: Array, *, count: int
) -> Array:
    sums = [design.segment_sums(backend, codes, count) for design in designs]
    return sums[0] if len(sums) == 1 else backend.xp.concat(sums, axis=1)
