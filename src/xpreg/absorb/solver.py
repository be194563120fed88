"""Least squares with absorbed effects: find the effects of each column, and fit what is left."""

from __future__ import annotations

import functools
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from xpreg.absorb.elimination import dots
from xpreg.absorb.equations import Equations
from xpreg.absorb.levels import Census, Levels, counted, nested_effects, without_singletons
from xpreg.absorb.within import level_sums, within, within_schema
from xpreg.arguments import require_moderate
from xpreg.backends import HOST, Floats, Mask, to_host
from xpreg.data import EPSILON, Schema, Source
from xpreg.data.files.labels import require_one_spelling
from xpreg.data.labels import find_labels
from xpreg.errors import ConvergenceError, InputError, TooLargeError
from xpreg.factor import ColumnMoments, Factor, factorise
from xpreg.factor.footprint import fits_in_memory
from xpreg.factor.noise import rounding_bound
from xpreg.solve import Automatic, ClosedForm, Problem, ShiftedIntercept, Solution, Solver
from xpreg.solve.effects import Effect, Effects

#: After a correction this small beside a column, the next would be under its rounding.
_SETTLED = 1e-9
_MOST_CORRECTIONS = 10
#: What subtracting the effects adds to a column's error, in units of their rounding.
_ARITHMETIC = 4 * EPSILON
#: Storage may account for this share of a column's spread, as in the rank's decision.
_MOST_SHARE = 0.125
#: Arrays with a row for each level and a column for each of [X, y].
_COPIES_AT_PEAK = 8


class _Projection(NamedTuple):
    """The least-squares effects of each column of [X, y] − shift."""

    effects: Floats
    #: For each column, a norm of the error in what they leave.
    noise: Floats


def check(problem: Problem, solver: Solver) -> None:
    """Refuse what cannot be done on the columns that the effects leave."""
    if not problem.loss.is_squared:
        reason = f"only under squared loss do they separate from the slopes, not {problem.loss!r}"
    elif problem.search:
        reason = "cross-validation would hold out rows that the effects were fitted to"
    elif problem.penalty.standardize:
        reason = "standardize could mean the spread within the levels, or over all rows"
    elif not isinstance(solver, ClosedForm | Automatic):
        reason = "they need the closed form, so leave out solver="
    else:
        return
    raise InputError(f"Effects cannot be absorbed here: {reason}. Categorical columns can be used.")


def solve(source: Source, problem: Problem, solver: Solver) -> tuple[Solution, Source]:
    """The solution, and the rows that its standard errors come from."""
    source = source.for_model(intercept=True)
    census = Census.of(source)
    moments, levels = census.moments, Levels(tuple(own.labels for own in census.counts))
    schema, of_all = moments.counts.schema, moments.counts
    of_all.require_observations()
    for labels, dtypes in zip(levels.labels, census.kinds, strict=True):
        require_one_spelling("absorb", labels, dtypes)
    _require_memory(levels, schema)
    counts = np.concat([own.sums[:, 0] for own in census.counts]).astype(np.int64)
    counts = without_singletons(source, levels, counts)
    n_singletons = of_all.n_obs - int(counts[levels.span(0)].sum())
    if n_singletons == of_all.n_obs:
        raise InputError(
            "Every row is alone in a level of the absorbed effects, or is once such rows are left "
            "out. The effects fit them all exactly, and nothing is left for the slopes."
        )
    rows = source.mapped(functools.partial(counted, levels, counts > 0), source.schema)
    moments = ColumnMoments.measure(rows).on(HOST) if n_singletons else moments
    equations, shift = (
        Equations(source, levels, weighted=of_all.has_weights),
        to_host(moments.shift),
    )
    projection = _project(source, levels, equations, moments, counts > 0)

    # Each singleton takes one dimension of the dummies with it.
    schema = replace(schema, n_absorbed=equations.rank - n_singletons)
    change = functools.partial(within, levels, shift, projection.effects)
    left = rows.mapped(change, within_schema(source.schema))
    factor = factorise(left)
    factor = replace(factor, counts=replace(factor.counts, schema=schema))
    factor, explained = _resolved(factor, moments, projection.noise)
    if explained.any():
        left = rows.mapped(functools.partial(change, kept=~explained), left.schema)
    of_rows = replace(
        of_all,
        schema=factor.schema,
        n_obs=factor.counts.n_obs,
        log_weight=factor.counts.log_weight,
        n_singletons=n_singletons,
    )
    factor = replace(factor, counts=of_rows)
    closed_form = solver if isinstance(solver, ClosedForm) else ClosedForm()
    solution = closed_form.solve_factor(factor, replace(problem, fit_intercept=False), (), left)

    d, nested = schema.n_features, nested_effects(rows, levels, census.clusters)
    values = projection.effects[:, d:] - projection.effects[:, :d] @ solution.coef
    values, tags = equations.normalised(values), equations.null_vector()
    spans = list(map(levels.span, range(len(nested))))
    sizes = (np.count_nonzero(counts[span]) for span in spans)
    effects = Effects(
        tuple(
            Effect(name, labels, seen[find_labels(labels, seen) < 0], values[span], tags[span])
            for name, labels, seen, span in zip(
                schema.effects, levels.labels, census.present, spans, strict=True
            )
        ),
        solution.total_norm,
        tuple(np.flatnonzero(explained[:d]).tolist()),
        1 + sum(int(size) - 1 for size, own in zip(sizes, nested, strict=True) if not own),
    )
    total = to_host(moments.std)[d:] * moments.total_weight**0.5
    shifted = ShiftedIntercept(shift, solution.intercept)
    return replace(solution, total_norm=total, shifted=shifted, effects=effects), left


def _require_memory(levels: Levels, schema: Schema) -> None:
    size = 8 * _COPIES_AT_PEAK * len(levels) * schema.n_augmented
    if not fits_in_memory(HOST, size):
        raise TooLargeError(
            f"Absorbing {len(levels):,} levels from {schema.n_features:,} columns needs about "
            f"{size / 1e9:,.1f} GB of memory. Use fewer columns, or absorb the categorical ones."
        )


def _project(
    source: Source, levels: Levels, equations: Equations, moments: ColumnMoments, is_counted: Mask
) -> _Projection:
    """Solve, and then correct by the sums that the rows still leave in each level.

    `moments` are without the singletons, whose values may be of any size.
    """
    shift = to_host(moments.shift)
    spread = np.hypot(to_host(moments.std), to_host(moments.offset)) * moments.total_weight**0.5
    for size in spread:
        require_moderate("X or y", float(size))
    effects, previous = None, None
    for _ in range(_MOST_CORRECTIONS):
        sums = level_sums(source, levels, shift, effects)
        step = equations.solve(sums, EPSILON * spread)
        effects = step if effects is None else effects + step
        moved = np.sqrt(abs(dots(step, sums)))  # ‖√W D · step‖
        size = spread + np.sqrt(equations.weights @ effects**2)
        if previous is not None and (moved <= _SETTLED * size).all():
            shrinking = moved / np.maximum(np.maximum(moved, previous), np.finfo(float).tiny)
            size = spread + np.sqrt((is_counted * equations.weights) @ effects**2)
            return _Projection(effects, _ARITHMETIC * size + shrinking * moved)
        previous = moved
    raise ConvergenceError(
        "The absorbed effects did not settle: their equations are too ill-conditioned for float64. "
        "Even out the weights, or absorb fewer effects."
    )


def _resolved(factor: Factor, moments: ColumnMoments, noise: Floats) -> tuple[Factor, Mask]:
    """The factor without the columns that are only rounding, and which those are.

    What the effects leave of a column is small, but carries the rounding of the whole.
    """
    schema, backend, R = factor.schema, factor.backend, to_host(factor.R)
    d, root_weight = schema.n_features, moments.total_weight**0.5
    std, means = to_host(moments.std), to_host(moments.means)
    roundoff = np.r_[moments.counts.schema.roundoff, np.zeros(schema.n_targets)]
    sizes = HOST.from_host(root_weight * np.hypot(std, means))
    stored = to_host(rounding_bound(HOST.xp, HOST.from_host(roundoff), sizes))
    # A column that is constant but for its last bit has no spread to compare that with.
    flat = np.r_[to_host(moments.flat_features(HOST)), np.zeros(schema.n_targets, dtype=bool)]
    noise = noise + np.where(flat, stored, np.minimum(stored, _MOST_SHARE * root_weight * std))
    about_zero = to_host(factor.rows_about(0 * factor.shift))
    norms = np.linalg.vector_norm(about_zero[:, 1:], axis=0)
    explained = norms <= noise
    relative = np.clip(noise / np.where(explained, np.inf, norms), EPSILON, 0.5)
    counts = replace(factor.counts, schema=replace(schema, roundoff=tuple(relative[:d].tolist())))
    if not explained.any():
        return replace(factor, counts=counts), explained
    rows, shift = R * np.r_[True, ~explained], to_host(factor.shift) * ~explained
    factor = Factor.from_rows(backend, backend.from_host(rows), backend.from_host(shift), counts)
    return factor, explained
