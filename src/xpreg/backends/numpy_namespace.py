"""NumPy's namespace, less the Python wrappers that cost a small array more than its arithmetic."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np


class _Overlay:
    """A module, with some of its functions replaced."""

    def __init__(self, module: Any, **replacements: Any) -> None:
        vars(self).update(replacements, _module=module)

    def __getattr__(self, name: str) -> Any:
        setattr(self, name, value := getattr(self._module, name))
        return value


def _zeros_like(array: Any) -> Any:
    return np.zeros(array.shape, array.dtype)


def _diagonal(matrix: Any) -> Any:
    return matrix.diagonal(0, -2, -1)


NAMESPACE: Any = _Overlay(
    np,
    all=partial(np.logical_and.reduce, axis=None),
    any=partial(np.logical_or.reduce, axis=None),
    max=partial(np.maximum.reduce, axis=None),
    min=partial(np.minimum.reduce, axis=None),
    sum=partial(np.add.reduce, axis=None),
    zeros_like=_zeros_like,
    linalg=_Overlay(np.linalg, diagonal=_diagonal),
)
