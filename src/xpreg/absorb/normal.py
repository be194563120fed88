"""The normal matrix N = DᵀWD of the effects' dummies D.

An effect's own block is diagonal. That of two effects holds the weight of each pair of levels.
"""

from __future__ import annotations

import functools
import itertools
import math
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from xpreg.absorb.levels import Levels
from xpreg.backends import Floats, Integers, to_host
from xpreg.data import Rows, Source
from xpreg.data.labels import Labels
from xpreg.data.tally import Tally, merge_each

#: One of SciPy's sparse arrays.
Sparse: TypeAlias = Any

#: Of rows that are not in memory, so many pairs are kept: in all, or else for each level.
_MOST_PAIRS, _PAIRS_PER_LEVEL = 1 << 21, 16


class _Blocks(NamedTuple):
    totals: list[Tally]
    #: For each two effects i < j. None where there were too many pairs to keep.
    pairs: dict[tuple[int, int], Sparse] | None


@dataclass(frozen=True)
class NormalMatrix:
    source: Source
    levels: Levels
    weighted: bool
    diagonal: Floats
    pairs: dict[tuple[int, int], Sparse] | None

    @classmethod
    def measure(cls, source: Source, levels: Levels, *, weighted: bool) -> NormalMatrix:
        most = math.inf if source.in_memory else max(_MOST_PAIRS, _PAIRS_PER_LEVEL * len(levels))
        over_part = functools.partial(_blocks_of_part, levels, weighted)
        totals, pairs = source.map_parts(over_part, functools.partial(_merge_blocks, most))
        return cls(source, levels, weighted, levels.joined(totals)[:, 0], pairs)

    def block(self, i: int, j: int) -> Sparse:
        assert self.pairs is not None
        if i == j:
            return sparse.diags_array(self.diagonal[self.levels.span(i)], format="csr")
        return self.pairs[i, j] if i < j else self.pairs[j, i].T

    def times(self, vectors: Floats) -> Floats:
        """Without the pairs, this takes a pass."""
        if self.pairs is None:
            over_part = functools.partial(_product_of_part, self.levels, self.weighted, vectors)
            return self.levels.joined(self.source.map_parts(over_part, merge_each))
        spans = list(map(self.levels.span, range(len(self.levels.labels))))
        each = (
            sum(self.block(i, j) @ vectors[span] for j, span in enumerate(spans))
            for i in range(len(spans))
        )
        return np.concat(list(each))

    @functools.cached_property
    def components(self) -> dict[tuple[int, int], tuple[Integers, Integers]]:
        """For each two effects, the number of each level's connected set, for either effect."""
        if self.pairs is None:
            found = self.source.map_parts(functools.partial(_linked, self.levels), _merge_links)
        else:
            found = {key: _components(block) for key, block in self.pairs.items()}
        sizes = list(map(len, self.levels.labels))
        halves = {(i, j): (own[: sizes[i]], own[sizes[i] :]) for (i, j), own in found.items()}
        return halves | {(j, i): (second, first) for (i, j), (first, second) in halves.items()}


def _weights(rows: Rows, weighted: bool) -> Floats:
    if rows.weights is None or not weighted:
        return np.ones(len(rows))
    with rows.weights.home.scope():
        return to_host(rows.weights.read(rows.index)).astype(float).reshape(-1)


def _blocks_of_part(levels: Levels, weighted: bool, rows: Rows) -> _Blocks:
    rows = rows.observations()
    columns, weights = levels.of(rows), _weights(rows, weighted)
    sizes = list(map(len, levels.labels))
    totals = [
        Tally(own.values, np.bincount(own.codes, weights, len(own.values))[:, None].astype(float))
        for own in columns
    ]
    codes = [own.values.astype(np.int32).take(own.codes) for own in columns]

    def block(i: int, j: int) -> Sparse:
        pairs = sparse.coo_array((weights, (codes[i], codes[j])), (sizes[i], sizes[j]))
        return pairs.tocsc() if sizes[i] < sizes[j] else pairs.tocsr()  # Short runs sort quicker.

    keys = itertools.combinations(range(len(sizes)), 2)
    return _Blocks(totals, {key: block(*key) for key in keys})


def _merge_blocks(most: float, first: _Blocks, second: _Blocks) -> _Blocks:
    totals = merge_each(first.totals, second.totals)
    if first.pairs is None or second.pairs is None:
        return _Blocks(totals, None)
    pairs = {key: block + second.pairs[key] for key, block in first.pairs.items()}
    return _Blocks(totals, pairs if sum(block.nnz for block in pairs.values()) <= most else None)


def _product_of_part(levels: Levels, weighted: bool, vectors: Floats, rows: Rows) -> list[Tally]:
    rows = rows.observations()
    columns: list[Labels] = levels.of(rows)
    sums = sum(
        vectors[levels.span(j)].take(own.values, axis=0).take(own.codes, axis=0)
        for j, own in enumerate(columns)
    )
    values = _weights(rows, weighted)[:, None] * sums
    return [Tally.of(own, values) for own in columns]


def _components(block: Sparse) -> Integers:
    """Of the graph whose nodes are the block's rows, and then its columns."""
    n_rows, n_columns = block.shape
    if block.format == "csc":
        numbers = _components(block.T)
        return np.concat([numbers[n_columns:], numbers[:n_columns]])
    starts = np.pad(block.indptr, (0, n_columns), "edge")
    size = n_rows + n_columns
    graph = sparse.csr_array((block.data, block.indices + n_rows, starts), (size, size))
    return np.asarray(connected_components(graph, directed=False)[1], np.intp)


def _linked(levels: Levels, rows: Rows) -> dict[tuple[int, int], Integers]:
    pairs = _blocks_of_part(levels, False, rows).pairs or {}
    return {key: _components(block) for key, block in pairs.items()}


def _merge_links(
    first: dict[tuple[int, int], Integers], second: dict[tuple[int, int], Integers]
) -> dict[tuple[int, int], Integers]:
    """Each level links its set on one side to its set on the other."""
    return {
        key: _components(sparse.csr_array((np.ones(len(ours)), (ours, second[key]))))[ours]
        for key, ours in first.items()
    }
