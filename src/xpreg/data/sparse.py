"""SciPy's and CuPy's sparse matrices, which are read as compressed rows."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np

from xpreg.backends import Array, Backend, Floats, Integers, to_host
from xpreg.backends.sparse import SparseMatrix
from xpreg.data import integers
from xpreg.data.tables import Index, Table, float_name
from xpreg.design import DenseDesign, Design, SparseDesign


class Sparse(Table):
    def __init__(self, matrix: SparseMatrix, flat: bool = False) -> None:
        self.matrix, self.home = matrix, matrix.backend
        dtype = float_name(self.home.dtype_name(matrix.values))
        super().__init__(matrix.shape[:1] if flat else matrix.shape, dtype)

    @property
    def stored_per_row(self) -> float:
        return self.matrix.values.shape[0] / max(1, self.n_rows)

    def rows(self, rows: Index) -> SparseMatrix:
        with self.home.scope():
            if isinstance(rows, range) and rows.step == 1:
                return self.matrix.slice_rows(rows)
            return self.matrix.take_rows(self.home.from_host(np.asarray(rows, np.intp)))

    def read(self, rows: Index) -> Array:
        with self.home.scope():
            return self.rows(rows).to_dense()

    def sparse_design(self, rows: Index, backend: Backend) -> Design:
        stored = self.rows(rows)
        long, remainder = np.asarray(self.long_columns, np.intp), None
        if len(long):
            exact = to_host(stored.take_columns(long).to_dense())
            remainder = backend.from_host(integers.remainder(exact))
        matrix = stored.on(backend)
        if (values := backend.cast(matrix.values)) is not matrix.values:
            matrix = matrix.with_values(values)
        if remainder is None:
            return SparseDesign.of(matrix)
        # Only a dense column has a remainder.
        marks = backend.from_host(np.bincount(long, minlength=self.n_columns))
        sparse, dense, positions = SparseDesign.of(matrix).with_dense_columns(backend, marks)
        return SparseDesign(sparse, DenseDesign(dense.values, remainder), positions)

    @functools.cached_property
    def long_columns(self) -> Sequence[int]:
        if not self.home.dtype_name(self.matrix.values).endswith("int64"):
            return ()
        values, limit = to_host(self.matrix.values), integers.LIMIT
        beyond = (values > limit) | (values < -limit)
        return [int(j) for j in np.unique(to_host(self.matrix.columns)[beyond])]

    def remainder(self, rows: Index) -> Floats:
        if not self.long_columns:
            return super().remainder(rows)
        return integers.remainder(to_host(self.read(rows)))

    def take_columns(self, columns: Integers) -> Table:
        with self.home.scope():
            return Sparse(self.matrix.take_columns(columns))

    def snapshot(self) -> Table:
        with self.home.scope():
            return Sparse(SparseMatrix.stacked([self.matrix]), self.flat)
