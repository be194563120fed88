"""Arguments as scikit-learn takes them."""

from __future__ import annotations

import numbers
from typing import Any, NamedTuple

import numpy as np
from sklearn.utils.validation import check_array

from xpreg import backends
from xpreg.backends import HOST, Floats, to_host
from xpreg.data import dask, frames, integers, kinds, lazy_arrays, names
from xpreg.data.alignment import by_position
from xpreg.data.memory import sliceable
from xpreg.errors import InputError


class Inputs(NamedTuple):
    """Rows go by position, whatever their index."""

    X: Any
    y: Any
    weights: Any

    @classmethod
    def of(cls, owner: object, X: Any, y: Any, weights: Any) -> Inputs:
        X = as_matrix(X)
        if y is None:
            name = type(owner).__name__
            raise InputError(f"{name} requires y to be passed, but the target y is None.")
        if isinstance(weights, numbers.Real):  # One number is the weight of every row.
            weights = np.full(n_rows(X), weights)
        return cls(*by_position(X, y, weights))

    def backend(self, chosen: str | None) -> str | None:
        """In scikit-learn everything follows X. Naming its library moves the others there."""
        if chosen is not None or (home := backends.of(self.X)) is None:
            return chosen
        places = {backends.of(self.y), backends.of(self.weights)} - {None, home, HOST}
        return None if home.on_host and not places else home.name

    def total_weight(self) -> float:
        """Of the valid weights. The fit says what is wrong with any other."""
        if self.weights is None:
            return n_rows(self.X)
        weights = on_host("sample_weight", self.weights)
        return float(weights.sum(where=np.isfinite(weights) & (weights > 0)))


def on_host(name: str, value: Any) -> Floats:
    """y or the weights."""
    value = dask.in_memory({name: value})[name]
    return to_host(sliceable(name, np.asarray(value) if kinds.is_frame(value) else value)).astype(
        float
    )


def n_rows(X: Any) -> int:
    return len(X) if dask.is_collection(X) else int(X.shape[0])


def as_matrix(X: Any) -> Any:
    """X as it is, unless scikit-learn has its own way to convert or refuse it."""
    if kinds.is_frame(X):
        frames.wrap("X", X)  # This refuses a lazy one.
    known = kinds.is_frame(X) or dask.is_collection(X) or kinds.is_sparse(X) or backends.of(X)
    if known or lazy_arrays.is_large(X) or names.column_names(X):
        usable = len(X.shape) == 2 and X.shape[1] > 0
        if usable and not (backends.of(X) is HOST and X.dtype.kind in "cO"):
            return X
    array = check_array(backends.move(X, HOST), ensure_all_finite=False, input_name="X")
    if isinstance(X, list | tuple) or getattr(X, "dtype", None) == "O":
        # The conversion would have rounded Python's integers.
        return np.asarray(X, dtype=object) if (abs(array) >= integers.LIMIT).any() else array
    return array
