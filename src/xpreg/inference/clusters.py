"""Sums of the scores over clusters, and over the cells in which two kinds of cluster meet."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from xpreg.backends import MEBIBYTE, Floats, HostArray
from xpreg.data import Rows
from xpreg.data.files.labels import dtype_names, require_one_spelling
from xpreg.data.labels import Labels, distinct, find_labels
from xpreg.data.tally import Tally, merge_each, tally
from xpreg.errors import InputError
from xpreg.inference.scores import RowScores, Scores

#: There may be a cell for each row. Past this size, their sums are taken a share at a time.
_CELL_BYTES = 128 * MEBIBYTE
#: For each kind of cluster, its sums and the dtypes that its labels came in.
_Sums: TypeAlias = tuple[list[Tally], list[set[str]]]


def cluster_sums(scores: Scores) -> list[Tally]:
    """One for each column of the rows' groups."""
    over_part = functools.partial(_by_cluster, scores.each_row)
    sums, dtypes = scores.source.map_parts(over_part, _merge)
    for own, names in zip(sums, dtypes, strict=True):
        require_one_spelling("groups", own.labels, names)
    return sums


def outer_products(scores: Scores, sums: Floats) -> Floats:
    """For each target, Σ S Sᵀ over the rows S of `sums`."""
    whitened = scores.whitened(sums)
    return whitened.mT @ whitened


def cell_products(scores: Scores, clusters: Sequence[Tally]) -> tuple[Floats, int]:
    """`outer_products` of the cells' sums, and the number of cells."""
    known, each_row = [own.labels for own in clusters], scores.each_row
    most = min(scores.n_obs, math.prod(map(len, known)))
    n_shares = math.ceil(8 * most * each_row.width / _CELL_BYTES)
    products, n_cells = [], 0
    for share in range(n_shares):
        by_cell = functools.partial(_by_cell, each_row, known, share, n_shares)
        sums = scores.source.map_parts(by_cell, Tally.merge).sums
        products.append(outer_products(scores, sums))
        n_cells += len(sums)
    return np.sum(products, axis=0), n_cells


def _by_cluster(each_row: RowScores, rows: Rows) -> _Sums:
    if rows.groups is None:
        raise InputError("cov_type='cluster' needs groups=, or a label in each batch.")
    observed = rows.observations()
    sums = tally(observed, observed.labels(rows.groups), each_row.reader(rows), each_row.width)
    return sums, [dtype_names(own.labels) for own in sums]


def _merge(first: _Sums, second: _Sums) -> _Sums:
    return merge_each(first[0], second[0]), list(map(set.union, first[1], second[1]))


def _by_cell(
    each_row: RowScores, known: Sequence[HostArray], share: int, n_shares: int, rows: Rows
) -> Tally:
    assert rows.groups is not None
    observed = rows.observations()
    first, second = (
        find_labels(labels, own.values).take(own.codes)
        for labels, own in zip(known, observed.labels(rows.groups), strict=True)
    )
    cells = first * len(known[1]) + second
    if n_shares > 1:
        chosen = np.flatnonzero((first + second) % n_shares == share)
        observed, cells = observed.select(chosen), cells[chosen]
    return tally(observed, [Labels(*distinct(cells))], each_row.reader(rows), each_row.width)[0]
