"""How a pass cuts rows into blocks. The cuts, and so the bits, do not depend on the cores."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from xpreg.backends.cuda import Name

#: Waking a worker costs about as much as this many operations.
_HANDOVER = 10_000_000
#: Reading a value from memory costs about as much as this many.
_READ_COST = 16
#: An interrupt waits for the blocks under way, which may be coming from a disk.
_MOST_VALUES = 1 << 23
#: More sums than these leave the cache, and take so many rows to repay starting and adding them.
_FEW_SUMS, _ROWS_FOR_MANY_SUMS = 30_000, 6_000


class Override(NamedTuple):
    """A compiled kernel, which takes the place of a generic one wherever it can read the rows."""

    #: Called with `Kernels`, `StoredRows` and the generic kernel's arrays.
    kernel: Callable[..., Any]
    #: Multiply-adds, or their like, for each row.
    operations: int
    n_sums: int

    def block_rows(self, n_rows: int, n_columns: int) -> int:
        """Larger jobs get both more blocks, for many cores, and larger ones, for less overhead."""
        work = n_rows * (self.operations + _READ_COST * n_columns)
        count = max(1, round(math.sqrt(work / _HANDOVER)))
        if self.n_sums > _FEW_SUMS:
            count = min(count, max(2, n_rows // _ROWS_FOR_MANY_SUMS))
        return max(1, min(-(-n_rows // count), _MOST_VALUES // n_columns))


class Fused(NamedTuple):
    """A CUDA kernel, which takes the place of a generic one where its tile can hold a row."""

    #: Called with `FusedKernels`, `StoredRows` and the generic kernel's arrays.
    kernel: Callable[..., Any]
    name: Name
    #: Those of Z, and those that the kernel derives from them.
    n_columns: int


def even_size(n_rows: int, most_rows: int) -> int:
    """The size of blocks that are nearly alike. An even number of them shares out better."""
    count = -(-n_rows // most_rows)
    if count > 1:
        count += count % 2
    return max(1, -(-n_rows // max(1, count)))
