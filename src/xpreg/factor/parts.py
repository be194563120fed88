"""Reduce a source to its factor: factor each part while it is held, and merge the factors."""

from __future__ import annotations

import functools
import sys
from dataclasses import replace

from xpreg.data import Rows, Source
from xpreg.factor import moments
from xpreg.factor.footprint import require_memory, require_room_for_levels
from xpreg.factor.reduced import TINY_ROOT_WEIGHT
from xpreg.factor.route import by_cheapest_route, is_small
from xpreg.factor.shift import better_shift, first_shift
from xpreg.factor.triangular import Factor, Purpose

#: Each new shift gains 15 digits, and float64 spans 600.
_MOST_SHIFTS = 40


def factorise(source: Source, purpose: Purpose = Purpose.ANY_SOLUTION) -> Factor:
    if not source.in_memory:  # A part's own solution is not that of the whole.
        purpose = Purpose.ANY_SOLUTION
    return source.map_parts(functools.partial(_factorise_part, purpose), Factor.merge)


def _factorise_part(purpose: Purpose, rows: Rows) -> Factor:
    backend = rows.algebra
    require_room_for_levels(backend, rows.schema)
    require_memory(backend, len(rows), rows.schema)
    if rows.counts.n_obs == 0:
        rows.check_values()
        return Factor.empty(backend, rows.counts)
    if _lacks_a_level(rows):
        # Without the reference level, the other dummies would be dependent and take a second pass.
        own = _factorise_part(purpose, rows.for_model(intercept=True))
        return replace(own.recoded(rows.schema.columns), counts=rows.counts)
    with backend.scope():
        shift = first_shift(rows)
        for _ in range(_MOST_SHIFTS):
            factor = by_cheapest_route(rows, shift, purpose)
            if (nearer := better_shift(factor)) is None:
                break
            shift = nearer
        if rows.weights is not None and factor.root_weight < TINY_ROOT_WEIGHT:
            factor = _with_underflow_marked(rows, factor)
    return factor


def _lacks_a_level(rows: Rows) -> bool:
    """A device is left out: it holds a copy of the whole table, with the levels of other rows."""
    if not rows.X.has_codes or is_small(rows) or not rows.backend.on_host:
        return False
    model = rows.counts.model_columns(intercept=True) or ()
    return [c.levels for c in model] != [c.levels for c in rows.schema.columns or ()]


def _with_underflow_marked(rows: Rows, factor: Factor) -> Factor:
    """A column that underflowed gets the least norm, which is refused unless a merge adds to it."""
    backend, xp, R = factor.backend, factor.backend.xp, factor.R
    peaks = moments.peaks(replace(rows.observations(), weights=None), factor.shift)
    lost = backend.cast((peaks > 0) & (backend.column_norms(R) == 0))
    first = R[:1, :] + 4 * sys.float_info.min * lost
    return replace(factor, R=xp.concat([first, R[1:, :]]))
