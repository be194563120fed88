"""cuBLAS, cuSOLVER and NVRTC as CuPy offers them, with the traps that it leaves in them."""

import ctypes
import threading
from contextlib import contextmanager

import numpy as np
import scipy.linalg

from tests.standin import cuda_on_cpu, ledger
from tests.standin.arrays import ndarray, run, unwrap

_thread = threading.local()


@contextmanager
def errstate(*, linalg):
    before, _thread.linalg = getattr(_thread, "linalg", None), linalg
    try:
        yield
    finally:
        _thread.linalg = before


def cholesky(matrix):
    """Unless it is asked to look, it gives a failed factor as if it were valid."""
    lower, failure = scipy.linalg.lapack.dpotrf(matrix, lower=True)
    if getattr(_thread, "linalg", None) == "raise":
        ledger.waited()
        if failure:
            raise np.linalg.LinAlgError("potrf")
    return lower


def qr(matrix, mode="reduced"):
    for _ in range(int(np.prod(matrix.shape[:-2]))):
        ledger.launched("geqrf")
    return np.linalg.qr(matrix, mode)


def solve(matrix, right):
    if right.ndim > 1 and matrix.shape[:-1] != right.shape[:-1]:
        raise ValueError("cupy.linalg.solve does not broadcast.")
    return np.linalg.solve(matrix, right)


def solve_triangular(triangle, right, trans="N"):
    if 0 in triangle.shape + right.shape:
        raise RuntimeError("CUBLAS_STATUS_INVALID_VALUE")
    return run("trsm", scipy.linalg.blas.dtrsm, 1.0, triangle, right, trans_a=trans == "T")


def syrk(trans, a, out, alpha=1.0, beta=0.0):
    """Only the upper triangle is written."""
    A, G = unwrap((a, out))
    if not A.flags.forc and not G.flags.c_contiguous:
        raise MemoryError("CuPy would pass the wrong transpose flag, and read out of bounds.")
    if not (A.flags.c_contiguous if G.flags.c_contiguous else A.flags.f_contiguous):
        ledger.launched("copy", A, A)
    A, upper = A if trans == "T" else A.T, np.triu_indices(len(G))
    with np.errstate(all="ignore"):
        G[upper] = alpha * (A.T @ A)[upper] + (beta and beta * G[upper])
    ledger.launched("syrk", A, G, summed_rows=len(A))
    return out


def _at(address, shape, steps):
    """The doubles there, with `steps` from one to the next along each axis."""
    first = np.ctypeslib.as_array((ctypes.c_double * 1).from_address(address))
    return np.lib.stride_tricks.as_strided(first, shape, [8 * step for step in steps])


def dgemm_strided_batched(
    handle, transa, transb, m, n, k, alpha, A, lda, stride_a, B, ldb, stride_b, beta, C, ldc,
    stride_c, count,
):  # fmt: skip
    """C = A Bᵀ, for matrices that are stored by columns."""
    scalars = _at(alpha, (), ()), _at(beta, (), ())
    if (transa, transb, *scalars) != (0, 1, 1, 0) or min(lda, ldc) < m or ldb < n or count < 1:
        raise RuntimeError("CUBLAS_STATUS_INVALID_VALUE")
    A, B = _at(A, (count, m, k), (stride_a, 1, lda)), _at(B, (count, n, k), (stride_b, 1, ldb))
    C = _at(C, (count, m, n), (stride_c, 1, ldc))
    with np.errstate(all="ignore"):
        C[...] = A @ B.mT
    ledger.launched("panel", A, C, summed_rows=k)


class RawKernel:
    def __init__(self, code, name, options=()):
        self._program = code, options, name

    def __call__(self, grid, block, arguments):
        if f"-DTHREADS={block[0]}" not in self._program[1] or not 0 < grid[0] < 2**31:
            raise RuntimeError("CUDA_ERROR_INVALID_VALUE")
        if any(isinstance(each, np.ndarray) and not each.dtype.names for each in arguments):
            raise TypeError("A kernel cannot read the host's memory.")
        passed = [unwrap(each, from_host=True) for each in arguments]
        cuda_on_cpu.launch(*self._program, grid[0], passed)
        ledger.launched(self._program[2], [a.values for a in arguments if isinstance(a, ndarray)])
