"""Apply an update rule to one mini-batch after another."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Protocol, TypeAlias

import numpy as np

from xpreg import backends
from xpreg.backends import MEBIBYTE, Array, Backend, Floats, Integers
from xpreg.backends.compiled import StoredRows
from xpreg.data import Rows
from xpreg.design import Block

_GATHER_BYTES = 8 * MEBIBYTE
_SMALL_BATCH = 100_000

#: From the rows, θ, their order, the batch size and the rates, to the last θ.
CompiledSteps: TypeAlias = Callable[[StoredRows, Array, Integers, int, Floats], Array]


class Rule(Protocol):
    """A hashable pair of pure functions. `fixed` holds the arrays that no step changes."""

    def gradient(self, backend: Backend, block: Block, theta: Array, fixed: Any) -> Array:
        """A sum over the block's rows."""

    def step(
        self, backend: Backend, theta: Array, mean: Array, rate: Array | float, fixed: Any
    ) -> Array:
        """The next θ, given the batch's mean of `gradient`."""


def sweep(
    rows: Rows, rule: Rule, theta: Array, fixed: Any, order: Integers, size: int, rates: Floats
) -> Array:
    """One step for each `size` positions of `order`, and one for any left over.

    Rows on the backend take one compiled loop. Nothing waits for a device in between.
    """
    backend = rows.backend
    theta, fixed = backends.move((theta, fixed), backend)
    most = most_rows(rows)
    if size > most:  # A batch is then itself read in blocks.
        for rate, start in zip(rates.tolist(), range(0, len(order), size), strict=True):
            batch = rows.select(order[start : start + size])
            theta = rule.step(backend, theta, mean_gradient(batch, rule, theta, fixed), rate, fixed)
        return backends.move(theta, rows.algebra)
    span = len(order) if rows.resident else most // size * size
    for start in range(0, len(order), span):
        positions = order[start : start + span]
        if rows.resident:
            block = rows.read(visited=len(order))
        else:
            block, positions = rows.select(positions).read(), np.arange(len(positions))
        whole, first = len(positions) // size, start // size
        plan = (
            positions[: whole * size].reshape(whole, size),
            positions[whole * size :],
            rates[first : first + whole + 1],
        )
        arrays = map(backend.from_host, plan)
        theta = backend.run(_loop_kernel, block, theta, fixed, *arrays, rule=rule)
    return backends.move(theta, rows.algebra)


def compiled_sweep(
    rows: Rows, steps: CompiledSteps, theta: Array, order: Integers, size: int, rates: Floats
) -> Array:
    """`sweep`, for a `size` up to `most_rows`. No call is long, so an interrupt gets through."""
    span = most_rows(rows) // size * size
    whole = rows.stored(rows.index, visited=len(order)) if rows.in_place else None
    for start in range(0, len(order), span):
        stored, positions = whole, order[start : start + span]
        if stored is None:
            stored, positions = rows.stored(rows.select(positions).index), np.arange(len(positions))
        theta = steps(stored, theta, positions, size, rates[start // size : (start + span) // size])
    return theta


def for_batches(rows: Rows, size: int) -> Rows:
    """A small batch is quicker to fill in than to index as a sparse matrix."""
    return rows.densified() if size * rows.schema.n_features <= _SMALL_BATCH else rows


def most_rows(rows: Rows) -> int:
    """That are gathered at once."""
    return max(rows.backend.block_bytes, _GATHER_BYTES) // (8 * rows.row_width)


def mean_gradient(rows: Rows, rule: Rule, theta: Array, fixed: Any) -> Array:
    """The rule's gradient over a batch of any size, a block at a time."""
    total = rows.map_blocks(
        lambda index: rows.backend.run(_gradient_kernel, rows.read(index), theta, fixed, rule=rule),
        rows.backend.xp.add,
    )
    return total / len(rows)


def _gradient_kernel(
    backend: Backend, block: Block, theta: Array, fixed: Any, *, rule: Rule
) -> Array:
    return rule.gradient(backend, block, theta, fixed)


def _loop_kernel(
    backend: Backend,
    block: Block,
    theta: Array,
    fixed: Any,
    batches: Array,
    last: Array,
    rates: Array,
    *,
    rule: Rule,
) -> Array:
    def step(theta: Array, positions: Array, rate: Array) -> Array:
        batch = block.take_rows(backend, positions)
        mean = rule.gradient(backend, batch, theta, fixed) / positions.shape[0]
        return rule.step(backend, theta, mean, rate, fixed)

    whole = batches.shape[0]
    theta = backend.loop(step, theta, batches, rates[:whole])
    return step(theta, last, rates[whole]) if last.shape[0] else theta
