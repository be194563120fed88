"""The CUDA kernels as functions of arrays. The files in `c/` have the equations.

Rows and results lie on the device, and the small arguments on the host. Nothing here waits.
"""

from __future__ import annotations

import math
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, Literal, Protocol, TypeAlias

import numpy as np

from xpreg.backends.arrays import HostArray
from xpreg.backends.compiled import StoredRows
from xpreg.backends.cuda import tiling
from xpreg.backends.cuda.tiling import Program

#: An array on the device, with NumPy's methods.
Native: TypeAlias = Any

#: One thread adds up so many parts.
_RUN = 64
_WIDENED_IN_A_BLOCK = 4096


class Runtime(Protocol):
    """A backend that can run CUDA source."""

    @property
    def xp(self) -> Any: ...

    def scope(self) -> AbstractContextManager[object]: ...
    def zeros(self, *shape: int) -> Native: ...
    def from_host(self, array: HostArray) -> Native: ...
    def to_host(self, array: Native) -> HostArray: ...
    def launch(self, program: Program, function: str, n_blocks: int, *arguments: Any) -> None: ...


@dataclass(frozen=True)
class FusedKernels:
    """`moments`, `gradient` and `count_weights` give what the host's `Kernels` do."""

    runtime: Runtime

    def moments(
        self,
        rows: StoredRows,
        shift: Native,
        matrix: Native | None = None,
        which: Literal["all", "cross", "own"] = "all",
    ) -> tuple[Native, Native]:
        size, n_targets = 1 + len(shift), math.prod(rows.y[0].shape[1:])
        features, targets = np.split(np.arange(size), [size - n_targets])
        if matrix is None:
            return self._products(rows, shift, size, (features, np.arange(size)), targets)
        n_derived = matrix.shape[1]
        # [0, Y] + F · matrix = Z · [matrix; 0, I].
        matrix = np.vstack([matrix, np.eye(n_targets, n_derived, n_derived - n_targets)])
        width = n_derived + size * (which != "own")
        W = np.arange(width - n_derived, width)
        U, E = np.split(W, [n_derived - n_targets])
        left = U if which == "own" else np.concat([features, U])
        right = np.concat([features, W]) if which == "all" else W
        return self._products(rows, shift, width, (left, right), E, matrix)

    def scores(
        self, rows: StoredRows, shift: Native, matrix: Native, leverage_power: int, noise: float
    ) -> tuple[Native, Native]:
        """Σ uuᵀ r² / |1 − ‖u‖²|^power over rows [u, r] of Z · matrix, and how many ‖u‖ = 1."""
        width = matrix.shape[1]
        U, last = np.split(np.arange(width), [width - 1])
        sums, count = self._products(
            rows, shift, width, (U, U), last, matrix, leverage_power, noise
        )
        return sums, count[0]

    def gradient(
        self, rows: StoredRows, shift: Native, high: Native, low: Native
    ) -> tuple[Native, Native, Native]:
        (X, y, weights), sums = _matrices(rows), []
        n_rows, d = X.shape
        program = Program.for_columns("gradient", d + 2)
        parts_per_block = 2 * program.threads_per_column
        n_blocks, block_rows = program.cut(n_rows, d + 2, parts_per_block * (d + 2))
        for j in range(y.shape[1]):
            pairs = np.stack([high[:, j], low[:, j]], axis=1)
            constants = self._constants(np.append(shift[:d], shift[d + j]), pairs)
            parts = self.runtime.zeros(n_blocks * parts_per_block, d + 2)
            arrays = X, y[:, j : j + 1], weights
            layout = tiling.layout(*arrays, n_rows, block_rows)
            self.runtime.launch(program, "gradient", n_blocks, *arrays, layout, constants, parts)
            sums.append(self._total(program, parts))
        pair = self.runtime.xp.stack(sums, axis=2)
        return pair[0, :-1], pair[1, :-1], pair[0, -1]

    def count_weights(self, weights: Native) -> Native:
        program, n_rows = Program.for_columns("count_weights", 1), len(weights)
        n_blocks, block_rows = program.cut(n_rows, 1, 3 * program.threads)
        parts, weights = self.runtime.zeros(n_blocks * program.threads, 3), _matrix(weights)
        layout = tiling.layout(None, None, weights, n_rows, block_rows)
        self.runtime.launch(program, "count_weights", n_blocks, weights, layout, parts)
        return self._total(program, parts)[0]

    def widen(self, X: Native, shift: Native | None, Z: Native) -> None:
        """Z = X − shift, for a float32 matrix. All three are on the device."""
        program, (n_rows, d) = Program.for_columns("widen", 1), X.shape
        block_rows = -(-_WIDENED_IN_A_BLOCK // d)
        layout = tiling.layout(X, None, None, n_rows, block_rows)
        arguments = X, layout, shift, Z, np.int64(Z.strides[0] // 8)
        self.runtime.launch(program, "widen", -(-n_rows // block_rows), *arguments)

    def _products(
        self,
        rows: StoredRows,
        shift: Native,
        width: int,
        wanted: tuple[HostArray, HostArray],
        squared: HostArray,
        matrix: Native | None = None,
        leverage_power: int = -1,
        noise: float = 0.0,
    ) -> tuple[Native, Native]:
        """Of the last `width` columns' Gram matrix: the `wanted` block, and a diagonal."""
        arrays, size = _matrices(rows), 1 + len(shift)
        matrix = np.zeros((size, 0)) if matrix is None else matrix
        n_rows, n_derived = len(arrays[0]), matrix.shape[1]
        program = Program.for_columns("products", size + n_derived)
        n_groups, n_sums = program.n_groups(width), width * (width + 1) // 2
        n_blocks, block_rows = program.cut(n_rows, size, n_groups * n_sums)
        parts = self.runtime.zeros(n_blocks * n_groups, n_sums)
        self.runtime.launch(
            program,
            "products",
            n_blocks,
            *arrays,
            tiling.layout(*arrays, n_rows, block_rows),
            tiling.struct(n_derived, width, n_groups, leverage_power),
            self._constants(shift, matrix),
            np.float64(noise),
            parts,
        )
        block = _packed_position(wanted[0][:, None], wanted[1])
        positions = np.concat([block.ravel(), _packed_position(squared, squared)])
        sums = self._total(program, parts)[0][self.runtime.from_host(positions)]
        return sums[: block.size].reshape(block.shape), sums[block.size :]

    def _constants(self, shift: Native, matrix: Native) -> Native:
        return self.runtime.from_host(np.concat([[0.0], shift, matrix.ravel()], dtype=np.float64))

    def _total(self, program: Program, parts: Native) -> Native:
        """The sum of the rows, as a high row and a low one."""
        while True:
            n_runs, n_columns = -(-len(parts) // _RUN), parts.shape[1]
            totals = self.runtime.xp.empty((2 * n_runs, n_columns), dtype=np.float64)
            n_blocks, sizes = -(-n_runs * n_columns // program.threads), (*parts.shape, _RUN)
            self.runtime.launch(
                program, "add_parts", n_blocks, parts, *map(np.int64, sizes), totals
            )
            if n_runs == 1:
                return totals
            parts = totals


def _packed_position(i: Any, j: Any) -> Any:
    """Of an entry of a symmetric matrix, whose upper triangle is stored column by column."""
    row, column = np.minimum(i, j), np.maximum(i, j)
    return column * (column + 1) // 2 + row


def _matrix(array: Native) -> Native:
    floats = array if array.dtype.kind == "f" else array.astype(np.float64)
    return floats[:, None] if floats.ndim == 1 else floats


def _matrices(rows: StoredRows) -> tuple[Native, Native, Native | None]:
    return _matrix(*rows.X), _matrix(*rows.y), _matrix(*rows.weights) if rows.weights else None
