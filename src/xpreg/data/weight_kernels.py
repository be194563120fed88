"""Kernels that read the weights alone."""

from __future__ import annotations

from typing import Any

from xpreg.backends import Array, Backend
from xpreg.backends.compiled import StoredRows
from xpreg.backends.cuda import FusedKernels
from xpreg.data.blocks import Fused
from xpreg.design import Block


def is_positive(backend: Backend, block: Block) -> Array:
    assert block.weights is not None
    return backend.cast(block.weights) > 0


def extremes(backend: Backend, block: Block) -> Array:
    """The greatest, and minus the least positive one."""
    assert block.weights is not None
    xp, weights = backend.xp, backend.cast(block.weights)
    return xp.stack([xp.max(weights), xp.max(xp.where(weights > 0, -weights, -xp.inf))])


def count(backend: Backend, block: Block) -> Array:
    """How many are invalid, how many are positive, and the sum of the logarithms of those."""
    assert block.weights is not None
    xp, weights = backend.xp, backend.cast(block.weights)
    positive = weights > 0
    logs = xp.log(xp.where(positive, weights, xp.ones_like(weights)))
    invalid = (weights < 0) | ~xp.isfinite(weights)
    counts = (xp.sum(backend.cast(rows)) for rows in (invalid, positive))
    return xp.stack([*counts, xp.sum(logs)])


def _fused_count(kernels: FusedKernels, rows: StoredRows) -> Any:
    return kernels.count_weights(*rows.weights)


FUSED_COUNT = Fused(_fused_count, "count_weights", 1)
