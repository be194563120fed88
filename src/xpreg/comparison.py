"""Time the solvers and backends on the user's own data."""

from __future__ import annotations

import contextlib
import math
import time
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from xpreg import backends
from xpreg.api import fit
from xpreg.arguments import require_count
from xpreg.backends import HOST, Backend, Floats, to_host
from xpreg.data import Reading, Rows, dask, open_rows
from xpreg.data.reads import count_rows_read
from xpreg.descent import GradientDescent
from xpreg.design import SparseDesign
from xpreg.errors import (
    ConvergenceError,
    InputError,
    InputTypeError,
    MissingDependencyError,
    RankWarning,
    TooLargeError,
)
from xpreg.losses import Loss, Squared
from xpreg.result import Fit
from xpreg.result.plane import Plane, predict_kernel
from xpreg.result.report import Report
from xpreg.solve import ClosedForm, Iterative, Problem, Solver
from xpreg.solve.automatic import passes_in_place_of_factor

_SQUARED = Squared()


class Trial(NamedTuple):
    """One solver on one backend."""

    solver: str
    backend: str
    #: The median of the warm runs, with the data already on the backend.
    seconds: float
    #: The first run, which includes any compilation.
    first_seconds: float
    transfer_seconds: float
    #: The distance of the fitted values from the reference's, relative to their spread.
    error: float
    #: Rows read, over the number of rows.
    passes: float
    note: str


@dataclass(frozen=True)
class Comparison:
    """Trials, fastest first. It prints as a table, and `xpreg.plot.comparison` draws it."""

    trials: tuple[Trial, ...]
    #: The solver that `fit` runs on this problem when none is named.
    default: str | None = None

    def table(self) -> dict[str, list[Any]]:
        """The trials as columns that pandas or Polars take directly."""
        return {name: [getattr(trial, name) for trial in self.trials] for name in Trial._fields}

    def __repr__(self) -> str:
        return str(self._report())

    def _repr_html_(self) -> str:
        return self._report().html

    def _report(self) -> Report:
        notes = [f"With no solver named, fit runs {self.default}."] if self.default else []
        return Report.of([], self.table(), notes, digits=3)


def compare(
    X: Any,
    y: Any,
    *,
    sample_weight: Any = None,
    fit_intercept: bool = True,
    alpha: Any = 0.0,
    l1: Any = 0.0,
    bounds: Any = None,
    standardize: bool = False,
    loss: Loss = _SQUARED,
    solvers: Sequence[Solver] | Mapping[str, Solver] | None = None,
    backends: Sequence[str] | None = None,
    repeats: int = 3,
) -> Comparison:
    """Time each solver on each backend, by default all that apply and are installed.

    The data must fit in each backend's memory. The reference for `error` is the fit of the
    default solver, refined if that is the closed form. Sparse X is timed where it stays sparse.
    """
    require_count("repeats", repeats)
    if dask.is_collection(X):
        raise InputError("compare needs data in memory. Pass a computed sample of the rows.")
    problem = Problem.of(fit_intercept, alpha, l1, bounds, standardize, loss)
    rows = open_rows(X, y, sample_weight, reading=Reading(reference_level=fit_intercept))
    options: dict[str, Any] = {"fit_intercept": fit_intercept, "standardize": standardize}
    options |= {"loss": loss, "alpha": alpha, "l1": l1, "bounds": bounds}
    with rows.scope():
        uses_factor = not passes_in_place_of_factor(rows, problem)
    exact = ClosedForm(refine=True) if loss.is_squared and uses_factor else None
    reference = fit(X, y, sample_weight=sample_weight, solver=exact, **options)
    if problem.search is None:  # The trials' arrays have no names.
        options |= {"alpha": reference.alpha, "l1": reference.l1, "bounds": reference.bounds}
    if solvers is None:
        solvers = _applicable(problem)
    named = solvers if isinstance(solvers, Mapping) else _labelled(solvers)
    trials = []
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RankWarning)  # The reference has given it once.
        for backend in _places(backends, rows):
            timer = _Timer(rows, backend, reference, options)
            trials += [timer.time(name, solver, repeats) for name, solver in named.items()]
    trials.sort(key=lambda trial: (bool(trial.note), trial.seconds))
    return Comparison(tuple(trials), reference.solver)


def _applicable(problem: Problem) -> list[Solver]:
    solvers: list[Solver] = []
    for solver in (ClosedForm(), Iterative(), GradientDescent()):
        with contextlib.suppress(InputError):
            solver.check(problem)
            solvers.append(solver)
    return solvers


def _labelled(solvers: Sequence[Solver]) -> dict[str, Solver]:
    """By their kinds, and their positions where a kind comes twice."""
    solvers = [solvers] if isinstance(solvers, Solver) else solvers
    kinds = [type(solver).__name__ for solver in solvers]
    return {
        kind if kinds.count(kind) == 1 else f"{kind} [{number}]": solvers[number]
        for number, kind in enumerate(kinds)
    }


def _places(names: Sequence[str] | None, rows: Rows) -> list[Backend]:
    places, names = [], [names] if isinstance(names, str) else names
    for name in backends.NAMES if names is None else names:
        try:
            places.append(backends.chosen(name, rows.backend))
        except MissingDependencyError:
            if names is not None:
                raise
    return [place for place in places if names or place.has_sparse or not rows.is_sparse]


class _Timer:
    """Times solvers on the data, once that is on one backend."""

    def __init__(
        self, rows: Rows, backend: Backend, reference: Fit, options: dict[str, Any]
    ) -> None:
        self._rows, self._backend = rows, backend
        self._reference, self._options = reference, options
        with rows.backend.scope():
            block = rows.read()
        start = time.perf_counter()
        y, weights = backends.move((block.y.values, block.weights), backend)
        if isinstance(block.X, SparseDesign):
            X = block.X.to_sparse().on(backend if backend.has_sparse else HOST).native
            self._options = options | {"backend": None if backend.has_sparse else backend.name}
        else:
            X = backends.move(block.X.to_dense(), backend)
            backend.synchronize(X)
        self._arrays = X, y, weights
        self._transfer = time.perf_counter() - start

    def time(self, name: str, solver: Solver, repeats: int) -> Trial:
        place = self._backend.name
        try:
            with count_rows_read() as sizes:
                first, result = self._run(solver)
        except (ConvergenceError, InputTypeError, TooLargeError) as error:
            nan = math.nan
            return Trial(name, place, nan, nan, self._transfer, nan, nan, type(error).__name__)
        warm = sorted(self._run(solver)[0] for _ in range(repeats))[repeats // 2]
        passes = round(sum(sizes) / len(self._rows), 1)
        note = "" if result.converged else "not converged"
        return Trial(name, place, warm, first, self._transfer, self._error(result), passes, note)

    def _run(self, solver: Solver) -> tuple[float, Fit]:
        X, y, weights = self._arrays
        start = time.perf_counter()
        result = fit(X, y, sample_weight=weights, solver=solver, progress=False, **self._options)
        self._backend.synchronize(result.coef)
        return time.perf_counter() - start, result

    def _error(self, result: Fit) -> float:
        ours, exact = result.solution, self._reference.solution
        apart = replace(
            ours,
            coef=ours.coef - exact.coef,
            intercept=ours.intercept - exact.intercept,
            shifted=None,
        )
        off, fitted = (
            to_host(self._rows.map_rows(predict_kernel, Plane.of(each))) for each in (apart, exact)
        )
        return _relative(off, fitted)


def _relative(off: Floats, fitted: Floats) -> float:
    spread = np.std(fitted, axis=0)
    return float(np.max(np.sqrt(np.mean(off**2, axis=0)) / np.where(spread > 0, spread, 1.0)))
