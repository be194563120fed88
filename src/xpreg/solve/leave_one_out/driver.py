"""Take the cheapest route that keeps each row's digits. See "Leave-one-out" in docs/numerics.md."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from xpreg.backends import HOST, Floats, Integers, Mask
from xpreg.data import Rows
from xpreg.errors import TooLargeError
from xpreg.factor.footprint import fits_in_memory, has_room
from xpreg.solve.leave_one_out.held_out import HeldOut
from xpreg.solve.leave_one_out.roots import with_same_row_gram
from xpreg.solve.leave_one_out.spectral import OfColumns, OfRows, Spectral

#: The most residuals that are held at once.
_MOST_VALUES = 1 << 24


def residuals(rows: Rows, fit_intercept: bool, alphas: Floats) -> Iterator[Floats]:
    """An array of rows by targets for each of `alphas`, which must be positive."""
    with rows.scope():
        rows, spectral = _decompose(rows, fit_intercept, float(alphas.min()))
    size = max(1, _MOST_VALUES // (len(rows) * rows.schema.n_targets))
    for start in range(0, len(alphas), size):
        some = alphas[start : start + size]
        with rows.scope():
            errors, in_doubt = spectral.errors(some)
            for part in _to_hold_out(rows, in_doubt):
                held_out = HeldOut(rows, part, fit_intercept)
                for k in np.flatnonzero(in_doubt[part].any(axis=0)):
                    errors[part, :, k] = held_out.errors(float(some[k]))
        yield from np.moveaxis(errors, 2, 0)


def _to_hold_out(rows: Rows, in_doubt: Mask) -> list[Integers]:
    """The observations in doubt at any penalty, in two halves if none would be left to fit."""
    if not in_doubt.any() or len(observed := rows.observed_positions()) < 2:
        return []
    positions = observed[in_doubt[observed].any(axis=1)]
    if len(positions) == len(observed):
        return np.array_split(positions, 2)
    return [positions] if len(positions) else []


def _decompose(rows: Rows, fit_intercept: bool, least_alpha: float) -> tuple[Rows, Spectral]:
    """With rows from which ridge predicts alike."""
    n_rows, d = len(rows), rows.schema.n_features
    rows.counts.require_observations()
    by_rows = rows.is_sparse and n_rows < d
    if not (fits_in_memory(HOST, 48 * n_rows**2) if by_rows else has_room(rows, n_rows)):
        raise TooLargeError(
            f"Leave-one-out on {n_rows:,} rows by {d:,} columns needs a dense matrix that does "
            "not fit in memory. Choose the penalty by folds, as with cv=5."
        )
    if by_rows:
        of_rows = OfRows(rows, fit_intercept)
        if of_rows.resolves(least_alpha):
            return rows, of_rows
        rows = with_same_row_gram(rows)
    return rows, OfColumns(rows, fit_intercept)
