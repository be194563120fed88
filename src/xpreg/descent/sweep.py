"""Apply an update rule to one mini-batch after another."""

from __future__ import annotations

from typing import Any, Protocol

from xpreg import backends
from xpreg.backends import MEBIBYTE, Array, Backend
from xpreg.backends.host import xp as host
from xpreg.data import Block, Rows

_GATHER_BYTES = 8 * MEBIBYTE


class Rule(Protocol):
    """A hashable pair of pure functions. `fixed` holds the arrays that no step changes."""

    def gradient(self, backend: Backend, block: Block, state: Array, fixed: Any) -> Array:
        """A sum over the block's rows."""

    def step(self, backend: Backend, state: Array, mean: Array, rate: Array, fixed: Any) -> Array:
        """The next state, given the batch's mean of `gradient`."""


def sweep(
    rows: Rows, rule: Rule, state: Array, fixed: Any, order: Array, size: int, rates: Array
) -> Array:
    """One step for each `size` positions of `order`, and one for any left over.

    Rows on the backend take one compiled loop. Nothing waits for a device in between.
    """
    backend = rows.backend
    state, fixed = backends.move((state, fixed), backend)
    most = max(backend.block_bytes, _GATHER_BYTES) // (8 * rows.schema.width)
    if size > most:
        for rate, start in zip(rates.tolist(), range(0, len(order), size), strict=True):
            batch = rows.select(order[start : start + size])
            state = rule.step(backend, state, mean_gradient(batch, rule, state, fixed), rate, fixed)
        return backends.move(state, rows.algebra)
    span = len(order) if rows.resident else most // size * size
    for start in range(0, len(order), span):
        positions = order[start : start + span]
        block = rows.read(visited=len(order)) if rows.resident else rows.select(positions).read()
        positions = positions if rows.resident else host.arange(len(positions))
        whole, first = len(positions) // size, start // size
        plan = (
            positions[: whole * size].reshape(whole, size),
            positions[whole * size :],
            rates[first : first + whole + 1],
        )
        plan = backends.move(plan, backend)
        state = backend.run(_loop_kernel, block, state, fixed, *plan, rule=rule)
    return backends.move(state, rows.algebra)


def mean_gradient(rows: Rows, rule: Rule, state: Array, fixed: Any) -> Array:
    """The rule's gradient over a batch of any size, a block at a time."""
    total = rows.map_blocks(
        lambda index: rows.backend.run(_gradient_kernel, rows.read(index), state, fixed, rule=rule),
        rows.backend.xp.add,
    )
    return total / len(rows)


def _gradient_kernel(
    backend: Backend, block: Block, state: Array, fixed: Any, *, rule: Rule
) -> Array:
    return rule.gradient(backend, block, state, fixed)


def _loop_kernel(
    backend: Backend,
    block: Block,
    state: Array,
    fixed: Any,
    batches: Array,
    last: Array,
    rates: Array,
    *,
    rule: Rule,
) -> Array:
    def step(state: Array, positions: Array, rate: Array) -> Array:
        batch = Block(
            *(None if part is None else backend.take_rows(part, positions) for part in block)
        )
        mean = rule.gradient(backend, batch, state, fixed) / positions.shape[0]
        return rule.step(backend, state, mean, rate, fixed)

    whole = batches.shape[0]
    state = backend.loop(step, state, batches, rates[:whole])
    return step(state, last, rates[whole]) if last.shape[0] else state
