"""Read the linear restrictions of a Wald test."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from xpreg import backends
from xpreg.backends import HOST, Array
from xpreg.data import frames, listing
from xpreg.errors import InputError

xp = HOST.xp


def restriction_matrix(restrictions: Any, terms: Sequence[str]) -> Array:
    """One row over [intercept, coef] for each restriction."""
    if frames.is_frame(restrictions) and len(restrictions.shape) == 2:
        frame = frames.Frame("restrictions", restrictions)
        names = [column.name for column in frame.columns or ()]
        given = frame.read(range(frame.n_rows)) @ _selection(names, terms)
    else:
        given = xp.asarray(backends.move(restrictions, HOST))
        if given.size and all(isinstance(name, str) for name in given.flat):
            given = _selection(given.reshape(-1).tolist(), terms)
    matrix = xp.atleast_2d(given)
    shaped = matrix.ndim == 2 and len(matrix) and matrix.shape[1] - len(terms) in (0, 1)
    if not (shaped and matrix.dtype.kind in "biuf" and xp.isfinite(matrix).all()):
        raise InputError(
            f"restrictions must be feature names, or finite numbers in {len(terms)} columns or one "
            f"more in front for the intercept; got {given.dtype} of shape {given.shape}."
        )
    return xp.concat([HOST.zeros(len(matrix), len(terms) + 1 - matrix.shape[1]), matrix], axis=1)


def _selection(names: Sequence[str], terms: Sequence[str]) -> Array:
    positions = {term: position for position, term in enumerate(["intercept", *terms])}
    if unknown := [name for name in names if name not in positions]:
        raise InputError(f"No feature is called {listing(unknown)}: see {listing(terms)}.")
    return xp.asarray([positions[name] for name in names])[:, None] == xp.arange(len(terms) + 1)
