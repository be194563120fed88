"""How rows are shared among a kernel's blocks and threads. The card has no say in it."""

from __future__ import annotations

import functools
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from xpreg.backends.arrays import HostArray

Name: TypeAlias = Literal["products", "gradient", "count_weights", "widen"]


class _Block(NamedTuple):
    threads: int
    #: The values that each thread fetches at once.
    loads: int
    #: The blocks that share a multiprocessor.
    resident: int
    #: It reads at least so many values for each sum that it writes.
    values_per_sum: int


#: Wide tiles need many warps, to have registers for all their sums.
_NARROW_BLOCK, _WIDE_BLOCK = _Block(128, 16, 4, 256), _Block(512, 12, 1, 64)
_MOST_NARROW = 36
#: The widths that a tile is compiled for. Rows so far apart fall in different banks of memory.
_PITCHES = (4, 12, 20, 28, 36, 60, 84, 108, 124)
MOST_COLUMNS = _PITCHES[-1]
#: Enough to keep a large card busy to the end, and few enough that their sums take little room.
_MOST_BLOCKS = 1056
_CELL, _WARP = 16, 32


class Program(NamedTuple):
    """A kernel in `c/`, for tiles of one width."""

    name: Name
    pitch: int

    @classmethod
    def for_columns(cls, name: Name, n_columns: int) -> Program:
        if name in ("count_weights", "widen"):
            return cls(name, 1)
        return cls(name, next(pitch for pitch in _PITCHES if pitch >= n_columns))

    @property
    def source(self) -> str:
        return "".join(map(_text, ("reader", "pairs", self.name)))

    @property
    def options(self) -> tuple[str, ...]:
        names = "THREADS", "LOADS", "RESIDENT_BLOCKS", "PITCH"
        sizes = zip(names, (*self._block[:3], self.pitch), strict=True)
        # Compensated sums need every operation rounded as it is written.
        return ("--std=c++17", "--fmad=false", *(f"-D{name}={size}" for name, size in sizes))

    @property
    def _block(self) -> _Block:
        return _NARROW_BLOCK if self.pitch <= _MOST_NARROW else _WIDE_BLOCK

    @property
    def threads(self) -> int:
        return self._block.threads

    @property
    def threads_per_column(self) -> int:
        return self.threads // self.pitch

    @property
    def tile_rows(self) -> int:
        return self._block.loads * self.threads_per_column

    def n_groups(self, width: int) -> int:
        """Of warps, each of which sums all cells of a Gram matrix."""
        side = -(-width // _CELL)
        return max(1, self.threads // _WARP // (side * (side + 1) // 2))

    def cut(self, n_rows: int, n_columns: int, n_sums: int) -> tuple[int, int]:
        """The number of blocks, which write `n_sums` each, and of the rows in each."""
        rows = max(self._block.values_per_sum * n_sums // n_columns, -(-n_rows // _MOST_BLOCKS))
        rows += -rows % self.tile_rows
        return max(1, -(-n_rows // rows)), rows


@functools.cache
def _text(name: str) -> str:
    return (Path(__file__).parent / "c" / f"{name}.cuh").read_text(encoding="utf-8")


def struct(*fields: int) -> HostArray:
    """An argument that a kernel takes by value."""
    return np.array([(fields,)], dtype=[("fields", np.int64, (len(fields),))])


def layout(X: Any, y: Any, weights: Any, n_rows: int, rows_per_block: int) -> HostArray:
    """`Layout` in `c/reader.cuh`, for matrices. One that is None has no columns."""
    d, k = (0 if matrix is None else matrix.shape[1] for matrix in (X, y))
    by_rows = d > 1 and abs(X.strides[1]) < abs(X.strides[0])
    strides = [(0, 0, 0) if a is None else (a.dtype.itemsize, *a.strides) for a in (X, y, weights)]
    return struct(n_rows, rows_per_block, d, k, d * by_rows, *sum(strides, ()))
