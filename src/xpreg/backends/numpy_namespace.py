"""NumPy's namespace, tuned for small arrays, which its Python wrappers cost more than its loops."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from xpreg.backends import threads
from xpreg.backends.overlay import Overlay


def _zeros_like(array: Any) -> Any:
    return np.zeros(array.shape, array.dtype)


def _ones_like(array: Any) -> Any:
    ones = np.empty(array.shape, array.dtype)
    ones.fill(1)
    return ones


def _diagonal(matrix: Any) -> Any:
    return matrix.diagonal(0, -2, -1)


def _unthreaded_if_small(factorise: Callable[..., Any]) -> Callable[..., Any]:
    """LAPACK's bits depend on its threads, which a fit on another thread may be holding back."""

    def held(matrix: Any, **settings: Any) -> Any:
        with threads.for_algebra(matrix.shape[-1]):
            return factorise(matrix, **settings)

    return held


_LAPACK = {
    name: _unthreaded_if_small(getattr(np.linalg, name))
    for name in ("eigh", "qr", "svd", "svdvals")
}

NAMESPACE: Any = Overlay(
    np,
    all=partial(np.logical_and.reduce, axis=None),
    any=partial(np.logical_or.reduce, axis=None),
    max=partial(np.maximum.reduce, axis=None),
    min=partial(np.minimum.reduce, axis=None),
    sum=partial(np.add.reduce, axis=None),
    ones_like=_ones_like,
    zeros_like=_zeros_like,
    linalg=Overlay(np.linalg, diagonal=_diagonal, **_LAPACK),
)
