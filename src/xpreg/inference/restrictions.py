"""Read the linear restrictions of a Wald test."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from xpreg import backends
from xpreg.backends import HOST, Floats, HostArray, Mask
from xpreg.data import listing, names
from xpreg.errors import InputError
from xpreg.inference.equations import read_equations
from xpreg.inference.terms import Terms

_IS_ZERO = re.compile(r"==?\s*0\s*$")


def read_restrictions(restrictions: Any, values: Any, terms: Terms) -> tuple[Floats, Floats]:
    """L and v in L · [intercept, coef] = v."""
    texts = _texts(restrictions, terms.features)
    if texts is None or all(map(terms.find, texts)):
        if texts is None:
            matrix = restriction_matrix(restrictions, terms.features)
        else:
            matrix = _rows_for(terms.positions(texts), terms.features).astype(float)
        return matrix, restriction_values(values, restrictions, matrix, terms.features)
    if not (isinstance(values, int | float) and values == 0):
        raise InputError("An equation states its own value. Leave out values=.")
    rows = [
        read_equations(text, terms)
        if (found := terms.find(_IS_ZERO.sub("", text))) is None
        else np.pad(_rows_for(found, terms.features), [(0, 0), (0, 1)])
        for text in texts
    ]
    stated = np.concat(rows, dtype=float)
    return stated[:, :-1], -stated[:, -1]


def _texts(restrictions: Any, terms: Sequence[str]) -> list[str] | None:
    """The names and equations, if that is what it holds."""
    if names.column_names(restrictions) is not None or _is_labelled(restrictions, terms):
        return None
    if isinstance(restrictions, list | tuple):
        listed = list(restrictions)
    else:
        listed = np.asarray(backends.move(restrictions, HOST)).reshape(-1).tolist()
    return listed if listed and all(isinstance(text, str) for text in listed) else None


def restriction_matrix(restrictions: Any, terms: Sequence[str]) -> Floats:
    """One row over [intercept, coef] for each restriction."""
    given: HostArray
    if (columns := names.column_names(restrictions)) is not None:
        given = names.numbers(restrictions) @ _selection(columns, terms)
    elif _is_labelled(restrictions, terms):
        given = _labelled_row(restrictions, terms)
    elif isinstance(restrictions, list | tuple) and any(
        _is_labelled(row, terms) for row in restrictions
    ):
        given = np.concat([restriction_matrix(row, terms) for row in restrictions])
    else:
        given = np.asarray(backends.move(restrictions, HOST))
        if given.size and all(isinstance(name, str) for name in given.flat):
            given = _selection(given.reshape(-1).tolist(), terms)
    matrix = np.atleast_2d(given)
    shaped = matrix.ndim == 2 and len(matrix) and matrix.shape[1] - len(terms) in (0, 1)
    if not (shaped and matrix.dtype.kind in "biuf" and np.isfinite(matrix).all()):
        raise InputError(
            f"restrictions must be feature names, or finite numbers in {len(terms)} columns or one "
            f"more in front for the intercept; got {given.dtype} of shape {given.shape}."
        )
    return np.concat([np.zeros((len(matrix), len(terms) + 1 - matrix.shape[1])), matrix], axis=1)


def restriction_values(
    values: Any, restrictions: Any, matrix: Floats, terms: Sequence[str]
) -> Floats:
    """Labelled values are matched to their frame's index, or to the one term of each row."""
    labels = names.row_names(restrictions) if names.column_names(restrictions) else None
    named = set(names.row_names(values) or ()) & {"intercept", *terms}
    if labels is None and named and ((matrix != 0).sum(axis=1) == 1).all():
        labels = [["intercept", *terms][j] for j in matrix.nonzero()[1]]
    return names.numbers(backends.move(names.vector_by_name("values", values, labels), HOST))


def _is_labelled(row: Any, terms: Sequence[str]) -> bool:
    if names.row_names(row, terms) is None:
        return False
    return isinstance(row, Mapping) or not any(isinstance(item, str) for item in np.asarray(row))


def _labelled_row(row: Any, terms: Sequence[str]) -> Floats:
    return names.numbers(row) @ _selection(names.row_names(row, terms) or (), terms)


def _selection(labels: Sequence[str], terms: Sequence[str]) -> Mask:
    positions = {term: position for position, term in enumerate(["intercept", *terms])}
    if unknown := [name for name in labels if name not in positions]:
        raise InputError(f"No feature is called {listing(unknown)}: see {listing(terms)}.")
    return _rows_for([positions[name] for name in labels], terms)


def _rows_for(positions: Sequence[int], terms: Sequence[str]) -> Mask:
    return np.equal.outer(positions, np.arange(len(terms) + 1))
