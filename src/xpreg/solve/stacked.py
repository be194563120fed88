"""`lstsq`: check its arguments, and lay them out as a stack of problems."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from xpreg import backends
from xpreg.arguments import require_number
from xpreg.backends import HOST, Array, Backend, UserArray
from xpreg.data import EPSILON, ROUNDOFF, Cuts, Reading, dask, frames, integers, kinds, open_source
from xpreg.data.alignment import Mismatches
from xpreg.data.memory import require_target
from xpreg.data.schema import wider
from xpreg.errors import InputError, InputTypeError
from xpreg.solve.closed_form import ClosedForm
from xpreg.solve.penalty import Penalty
from xpreg.solve.problem import Problem
from xpreg.solve.stacked_newton import solve_kernel


def lstsq(
    X: Any, y: Any, *, sample_weight: Any = None, fit_intercept: bool = True, alpha: Any = 0.0
) -> tuple[UserArray, UserArray]:
    """`(coef, intercept)` for X of shape (..., n, d), and y of shape (..., n) or (..., n, k).

    Leading axes are separate problems. Singular designs give the slopes of least norm. Only
    shapes are checked: a problem with NaN, inf or a negative weight has NaN as its answer.
    """
    given = dask.in_memory({"X": X, "y": y, "sample_weight": sample_weight})
    Mismatches.of(given).require_one_order()
    X, y, sample_weight = given.values()
    backend = backends.common(X, y, sample_weight, alpha)
    if backends.shards(X) and not backend.traced:
        return _solve_shards(bool(fit_intercept), backend, X, y, sample_weight, alpha)
    solve: Callable[..., tuple[UserArray, UserArray]]
    solve = functools.partial(backend.in_float64, functools.partial(_solve, bool(fit_intercept)))
    stacked = getattr(X, "ndim", 0) > 2
    return backend.partitioned(solve, X, y, sample_weight, alpha, by_rows=stacked)


def _solve_shards(
    fit_intercept: bool, home: Backend, X: Any, y: Any, weights: Any, alpha: Any
) -> tuple[UserArray, UserArray]:
    """A stack's problems where they live, or one problem from its shards' factors."""
    require_target(y)
    y, weights = (a if a is None or backends.of(a) else _numeric(HOST, a) for a in (y, weights))
    alpha = _numeric(HOST, alpha) if backends.of(alpha) else require_number("alpha", alpha)
    _check_shapes(X.shape + (1,) * (X.ndim == 1), y, weights, np.shape(alpha))
    if X.ndim > 2:
        cuts = Cuts(X, y=y, sample_weight=weights)
        coef, intercept = cuts.map_rows(lambda _, X, y, w: _solve(fit_intercept, X, y, w, alpha))
        return coef, intercept
    source = open_source(X, y, weights, reading=Reading(views=True))
    try:
        problem = Problem(fit_intercept, Penalty.of(float(alpha)))
        with source.scope():
            solution = ClosedForm().solve(source, problem, progress=False)
        answer = np.vstack([solution.coef, solution.intercept]).T
    except InputError:
        answer = np.full((source.schema.n_targets, source.schema.n_features + 1), np.nan)
    answer = answer[0] if y.ndim == 1 else answer
    with home.scope():
        both = home.cast(home.from_host(answer), _result_dtype(home, X, y))
        return both[..., :-1], both[..., -1]


def _result_dtype(backend: Backend, X: Array, y: Array) -> object:
    names = backend.dtype_name(X), backend.dtype_name(y)
    return backend.dtype(wider(*(n if n in ROUNDOFF else backend.integer_result for n in names)))


def _solve(
    fit_intercept: bool, X: Any, y: Any, sample_weight: Any, alpha: Any
) -> tuple[UserArray, UserArray]:
    backend, own_roundoff = backends.common(X, y, sample_weight, alpha), _frame_roundoff(X)
    ridge = backends.of(alpha) is not None or require_number("alpha", alpha) > 0
    with backend.scope():
        xp = backend.xp
        (X, X_remainder), (y, y_remainder) = (
            _with_remainder(backend, X),
            _with_remainder(backend, y),
        )
        weights = None if sample_weight is None else _numeric(backend, sample_weight)
        alpha = _numeric(backend, alpha)
        X = X[:, None] if X.ndim == 1 else X
        _check_shapes(tuple(X.shape), y, weights, tuple(alpha.shape))
        (*stack, n_rows, d), targets = X.shape, y.shape[X.ndim - 1 :]
        count = math.prod(stack)

        def stacked(array: Array | None, n_columns: int) -> Array | None:
            return None if array is None else xp.reshape(array, (count, n_rows, n_columns))

        k = math.prod(targets)
        arrays = (
            xp.reshape(X, (count, n_rows, d)),
            stacked(y, k),
            stacked(weights, 1),
            stacked(X_remainder, d),
            stacked(y_remainder, k),
        )
        roundoff = ROUNDOFF.get(backend.dtype_name(X), EPSILON)
        roundoff = roundoff if X_remainder is None else integers.ROUNDOFF
        settings = {"fit_intercept": fit_intercept, "roundoff": own_roundoff or (roundoff,)}
        size, alpha = 16 * n_rows * d, alpha if ridge else None
        coef, intercept = backend.map_stack(solve_kernel, arrays, size, alpha, **settings)
        dtype = _result_dtype(backend, X, y)
        return (
            backend.cast(xp.reshape(coef, (*stack, *targets, d)), dtype),
            backend.cast(xp.reshape(intercept, (*stack, *targets)), dtype),
        )


def _frame_roundoff(X: Any) -> tuple[float, ...] | None:
    """Of each column of a frame, whose dtypes an array would lose."""
    if not kinds.is_frame(X):
        return None
    if not getattr(getattr(X, "columns", None), "is_unique", True):  # Here they go by position.
        X = X.set_axis(range(X.shape[1]), axis=1)
    frame = frames.Frame("X", X)
    for column in frame.columns or ():
        if column.levels is not None:
            raise InputTypeError(
                f"lstsq takes numbers, and X's column {column.name!r} is categorical. "
                "Use xpreg.fit, which codes its levels."
            )
    return frame.roundoff


def _with_remainder(backend: Backend, value: Any) -> tuple[Array, Array | None]:
    """`value` as an array, and what the working float leaves out of its integers, if it may."""
    if value is None:
        raise InputTypeError("lstsq takes X and y as arrays; got None.")
    array, xp = _numeric(backend, value), backend.xp
    if backends.of(value) is None and backend.dtype_name(array) == "float64":
        # A list or frame of integers and floats, which NumPy has rounded.
        if not backend.traced and xp.any(xp.abs(array) >= integers.LIMIT):
            table = frames.wrap("X", value) if kinds.is_frame(value) else value
            objects = np.asarray(table.rows() if hasattr(table, "rows") else value, object)
            return array, backend.from_host(integers.remainder(objects))
    elif backend.dtype_name(array).endswith(("int64", f"int{xp.finfo(backend.wide).bits}")):
        low = array % integers.LOW_BITS
        return array, (backend.cast(array - low) - backend.cast(array)) + backend.cast(low)
    return array, None


def _numeric(backend: Backend, value: Any) -> Array:
    value = kinds.unmask(value) if kinds.is_masked(value) else value
    if backends.of(value) in (None, HOST):
        value = np.asarray(value)
    elif backends.shards(value) and not backend.traced:
        value = backends.gathered(value)
    array: Array = backends.move(value, backend)
    name = backend.dtype_name(array)
    if "complex" in name or not any(kind in name for kind in ("float", "int", "bool")):
        raise InputTypeError(f"lstsq takes real numbers; got dtype {name}.")
    return array


def _check_shapes(
    of_X: tuple[int, ...], y: Array, weights: Array | None, of_alpha: tuple[int, ...]
) -> None:
    rows = of_X[:-1]
    if len(of_X) < 2 or 0 in of_X[-2:]:
        raise InputError(f"X must have shape (..., n, d) and not be empty; got {of_X}.")
    if tuple(y.shape[: len(rows)]) != rows or y.ndim > len(of_X):
        raise InputError(f"y must have shape {rows}, or one more axis; got {tuple(y.shape)}.")
    if weights is not None and tuple(weights.shape) != rows:
        raise InputError(f"sample_weight must have shape {rows}; got {tuple(weights.shape)}.")
    if of_alpha:
        raise InputError(f"alpha must be one number; got shape {of_alpha}.")
