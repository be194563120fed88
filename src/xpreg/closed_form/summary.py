"""Reduce a source to its factor and counts, reading each part once."""

from __future__ import annotations

import functools
from dataclasses import dataclass, replace

from xpreg import backends
from xpreg.backends import Array, Backend
from xpreg.closed_form.route import factorise
from xpreg.data import EPSILON, Block, Column, Rows, Source, Tally
from xpreg.factor import Factor, require_memory
from xpreg.linalg import column_norms

_PILOT_ROWS = 15
#: How many standard deviations from the mean a shift may lie.
_FAR = 8.0
#: Each new shift gains 15 digits, and float64 spans 600.
_MOST_SHIFTS = 40


@dataclass(frozen=True)
class Summary:
    tally: Tally
    factor: Factor

    def __add__(self, other: Summary) -> Summary:
        return Summary(self.tally + other.tally, self.factor.merge(other.factor))

    def with_columns(self, columns: tuple[Column, ...] | None) -> Summary:
        schema = replace(self.tally.schema, columns=columns)
        return replace(self, tally=replace(self.tally, schema=schema))

    def with_reference_level(self) -> Summary:
        """The first categorical with all its levels, as a model without an intercept codes it."""
        schema, columns = self.tally.schema, list(self.tally.schema.columns or ())
        first = next((j for j, column in enumerate(columns) if column.levels), None)
        if first is None or columns[first].first_coded == 0 or self.tally.n_obs == 0:
            return self
        start = sum(len(column.features) for column in columns[:first])
        factor = self.factor.with_complement(start, start + len(columns[first].features))
        columns[first] = replace(columns[first], first_coded=0)
        roundoff = (*schema.roundoff[:start], EPSILON, *schema.roundoff[start:])
        schema = replace(schema, columns=tuple(columns), roundoff=roundoff)
        return Summary(replace(self.tally, schema=schema), factor)


def summarise(source: Source, *, solution_only: bool = False) -> Summary:
    """With `solution_only`, the factor need be exact only at the least-squares solution."""
    solution_only = solution_only and isinstance(source, Rows)
    return source.map_parts(functools.partial(_summarise, solution_only), Summary.__add__)


def _summarise(solution_only: bool, rows: Rows) -> Summary:
    schema, backend, xp = rows.schema, rows.algebra, rows.algebra.xp
    require_memory(backend, len(rows), schema.n_features, schema.width)
    if rows.tally.n_obs == 0:
        rows.check_values()
        return Summary(rows.tally, Factor.empty(backend, schema.n_features, schema.width))
    with backend.scope():
        shift = pilot(rows)
        for _ in range(_MOST_SHIFTS):
            factor = factorise(rows, shift, solution_only=solution_only)
            if not xp.any(far := _far_from_mean(factor)):
                break
            means = factor.means
            means = xp.where(xp.abs(means) < 8 * EPSILON * xp.abs(shift), 0.0, means)
            shift = xp.where(far, means, shift)
    return Summary(rows.tally, factor)


def pilot(rows: Rows) -> Array:
    """A median of a few rows. As a value of the data, it shifts most columns exactly."""
    sample = rows.select(slice(None, None, max(1, len(rows) // _PILOT_ROWS)))
    with rows.backend.scope():
        return backends.move(rows.backend.run(_median_kernel, sample.read()), rows.algebra)


def _median_kernel(backend: Backend, block: Block) -> Array:
    values = backend.xp.concat([backend.cast(block.X), backend.cast(block.y)], axis=1)
    return backend.xp.sort(values, axis=0, stable=False)[(values.shape[0] - 1) // 2, :]


def _far_from_mean(factor: Factor) -> Array:
    backend, xp = factor.backend, factor.backend.xp
    # A pivot is at most its column's spread, and nearly always settles this in O(d).
    offsets, pivots = xp.abs(factor.R[0, 1:]), xp.abs(xp.linalg.diagonal(factor.R))[1:]
    if pivots.shape == offsets.shape and xp.all(offsets <= _FAR * pivots):
        return offsets < 0
    spreads = column_norms(backend, factor.R[1:, 1:])
    return (offsets > _FAR * spreads) & (factor.means != factor.shift)
