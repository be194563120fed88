"""`cupyx.scipy.sparse`: its matrices, with CuPy's dtypes and only methods that it has too."""

import numpy as np
import scipy.sparse

from tests.standin import ledger
from tests.standin.arrays import Device, ndarray, unwrap, wrap

#: Each of these is checked against the CuPy that is installed.
METHODS = "T tocsr tocoo tocsc toarray copy sum_duplicates has_canonical_format max get shape"
METHODS += " __matmul__ __add__ __getitem__"


class spmatrix:
    __array_priority__ = 101

    def __init__(self, matrix):
        if matrix.dtype.char not in "?fd":
            raise ValueError("Only bool, float32 and float64 are supported.")
        self._matrix, self._device = matrix, Device()
        self.shape, self.dtype = matrix.shape, matrix.dtype

    def _own(self, work=None):
        """SciPy's matrix, which like an array must be on the current device."""
        unwrap(self.data)
        if work:
            ledger.launched(work, self._matrix.data, self._matrix.data)
        return self._matrix

    def _part(name):
        return property(lambda self: ndarray(getattr(self._matrix, name), self._device))

    data, indices, indptr, row = map(_part, ["data", "indices", "indptr", "row"])

    @property
    def T(self):
        return spmatrix(self._own().T)

    @property
    def has_canonical_format(self):
        return self._own("check").has_canonical_format

    def sum_duplicates(self):
        self._own("sort").sum_duplicates()

    def copy(self):
        return spmatrix(self._own("copy").copy())

    def tocsr(self):
        return self if self._matrix.format == "csr" else spmatrix(self._own("convert").tocsr())

    def tocsc(self):
        return spmatrix(self._own("convert").tocsc())

    def tocoo(self, copy=False):
        return spmatrix(self._own("convert").tocoo(copy=copy))

    def toarray(self):
        return wrap(self._own("convert").toarray())

    def get(self):
        ledger.waited(self._matrix.data)
        return self._matrix.copy()

    def max(self, axis):
        return spmatrix(self._own("max").max(axis=axis))

    def __getitem__(self, key):
        return spmatrix(self._own("take")[unwrap(key)])

    def __add__(self, other):
        return spmatrix(self._own("add") + other._own())

    def __matmul__(self, other):
        if isinstance(other, spmatrix):
            return spmatrix(self._own("spgemm") @ other._own())
        return wrap(self._own("spmm") @ unwrap(other))

    def __array__(self, *arguments, **settings):
        raise TypeError("Implicit conversion to a NumPy array is not allowed.")


def csr_matrix(given, shape=None):
    if scipy.sparse.issparse(given):
        ledger.uploaded(given.tocsr().data)
        return spmatrix(scipy.sparse.csr_matrix(given, copy=True))
    values, columns, starts = unwrap(given)
    if not all(isinstance(part, ndarray) for part in given) or starts[0] != 0:
        raise ValueError("The parts must be CuPy's arrays, and the first row must start at 0.")
    parts = values, columns.astype(np.int32, copy=False), starts.astype(np.int32, copy=False)
    return spmatrix(scipy.sparse.csr_matrix(parts, shape))


def issparse(value):
    return isinstance(value, spmatrix)
