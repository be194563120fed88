"""Products of scores that lie near each other in the rows' order, with Bartlett's weights.

Σᵢⱼ (1 − |i − j| / m)₊ gᵢgⱼᵀ = Σₜ SₜSₜᵀ / m, where m = lags + 1 and Sₜ sums a window of m scores.
So a row costs the same for any number of lags.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from xpreg.backends import Array, Backend, Floats, to_host
from xpreg.data import Rows
from xpreg.data.tables import Index
from xpreg.design import Design
from xpreg.inference.scores import RowScores, Scores


class _Run(NamedTuple):
    """Consecutive rows. Each array's first axis is the targets."""

    #: m times the weighted sum over the pairs within the run.
    products: Floats
    #: Its first and last scores, up to `lags` of each.
    head: Floats
    tail: Floats


def lagged_products(scores: Scores, lags: int) -> Floats:
    over_part = functools.partial(_over_part, scores.each_row, scores.whitener, lags)
    run: _Run = scores.source.map_parts(over_part, functools.partial(_joined, lags))
    return run.products / (lags + 1)


def _over_part(each_row: RowScores, whitener: Floats, lags: int, rows: Rows) -> _Run:
    backend, read = rows.backend, each_row.reader(rows)
    P = backend.from_host(whitener)

    def over_block(index: Index) -> _Run:
        return _Run(*map(to_host, backend.run(_run_kernel, read(index), P, lags=lags)))

    join: Callable[[_Run, _Run], _Run] = functools.partial(_joined, lags)
    return rows.observations().map_blocks(over_block, join, max(1024, 4 * lags), each_row.width)


def _run_kernel(
    backend: Backend, scores: tuple[Design, ...], P: Array, *, lags: int
) -> tuple[Array, Array, Array]:
    xp = backend.xp
    G = xp.stack([own.matvec(P) for own in scores])
    n_targets, n_rows, size = G.shape
    padded = xp.concat([backend.zeros(n_targets, lags + 1, size), G], axis=1)
    padded = xp.concat([padded, backend.zeros(n_targets, lags, size)], axis=1)
    running = xp.cumulative_sum(padded, axis=1)
    windows, kept = running[:, lags + 1 :, :] - running[:, : n_rows + lags, :], min(lags, n_rows)
    ends = (xp.asarray(end, copy=True) for end in (G[:, :kept, :], G[:, n_rows - kept :, :]))
    return windows.mT @ windows, next(ends), next(ends)


def _joined(lags: int, earlier: _Run, later: _Run) -> _Run:
    # A window across the join has j rows before it and m − j after, for j from 1 to `lags`.
    before, after = _running_sums(earlier.tail[:, ::-1], lags), _running_sums(later.head, lags)
    across = before.mT @ after[:, ::-1]
    tail = np.concat([earlier.tail, later.tail], axis=1)
    return _Run(
        earlier.products + later.products + across + across.mT,
        np.concat([earlier.head, later.head], axis=1)[:, :lags],
        tail[:, max(0, tail.shape[1] - lags) :],
    )


def _running_sums(scores: Floats, count: int) -> Floats:
    return np.cumsum(np.pad(scores, [(0, 0), (0, count - scores.shape[1]), (0, 0)]), axis=1)
