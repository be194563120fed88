"""The one loop over epochs: stopping, history, warm starts, callbacks and progress."""

from __future__ import annotations

import functools
import math
from abc import abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, NamedTuple

from xpreg import backends
from xpreg.backends import HOST, Array, blas
from xpreg.data import Schema, Source, names
from xpreg.descent.baseline import Baseline
from xpreg.descent.geometry import Geometry
from xpreg.descent.landscape import Findings, Landscape
from xpreg.descent.objective import Model
from xpreg.errors import InputError, InputTypeError
from xpreg.linalg import norm
from xpreg.losses import Huber
from xpreg.problem import Anchor, Problem, Solution, Solver, require_count, require_number
from xpreg.progress import Progress

_MOST_EPOCHS = 2000


class Epoch(NamedTuple):
    """What a callback is given. `number` counts from 1; the arrays are float64 on the host."""

    number: int
    cost: float
    coef: Array
    intercept: Array


class Iterate(NamedTuple):
    """Where one target stands after an epoch. `stuck` means that no further epoch can help."""

    findings: Findings
    converged: bool
    stuck: bool = False


@dataclass(frozen=True)
class Descent(Solver):
    """What both descent solvers share. A subclass yields one target's epochs."""

    tol: float = field(default=1e-10, kw_only=True)
    warm_start: Any = field(default=None, kw_only=True, repr=False)
    callback: Callable[[Epoch], object] | None = field(default=None, kw_only=True, repr=False)

    shifts_data: ClassVar[bool]

    def __post_init__(self) -> None:
        require_number("tol", self.tol)
        require_count("seed", getattr(self, "seed", 0), 0)
        for name in ("batch_size", "max_epochs"):
            if getattr(self, name) is not None:
                require_count(name, getattr(self, name))
        if self.callback is not None and not callable(self.callback):
            raise InputTypeError(f"callback must be a function; got {self.callback!r}.")

    @property
    def rereads(self) -> str:
        return "Gradient descent"

    @abstractmethod
    def epochs(self, landscape: Landscape, start: Model) -> Iterator[Iterate]:
        """Yield after each epoch, without end."""

    def solve(self, source: Source, problem: Problem, progress: bool | None) -> Solution:
        problem.check_targets(source.schema.n_targets)
        source = source.for_model(problem.fit_intercept)
        starts = self._starts(source)
        geometry = Geometry(source, problem)
        if self.shifts_data and not problem.is_squared:  # Standard errors need the model as given.
            geometry.use_own_constant()
        if geometry.system is not None:
            geometry.system.require_resolved()
        landscapes = [Landscape(geometry, j, shifted=self.shifts_data) for j in range(len(starts))]
        runs = [
            self.epochs(land, _model(land, at)) for land, at in zip(landscapes, starts, strict=True)
        ]
        limit, history = getattr(self, "max_epochs", None), []
        iterates: list[Iterate] = []
        interrupted = False
        with Progress(progress, "epochs") as bar:
            for number in range(1, (limit or _MOST_EPOCHS) + 1):
                iterates = [
                    iterates[j] if iterates and _is_over(iterates[j]) else next(run)
                    for j, run in enumerate(runs)
                ]
                history.append(sum(iterate.findings.cost for iterate in iterates))
                bar.advance(1, f"cost {history[-1]:.6g}")
                interrupted = self._report(source, number, history[-1], landscapes, iterates)
                if interrupted or all(map(_is_over, iterates)):
                    break
        solution = _solution(geometry, landscapes, iterates, history)
        if solution.converged or limit is not None or interrupted:
            return solution
        return replace(solution, failure=_explain(landscapes, iterates, len(history)))

    def _report(
        self,
        source: Source,
        number: int,
        cost: float,
        landscapes: list[Landscape],
        at: list[Iterate],
    ) -> bool:
        if self.callback is None:
            return False
        coef, intercept = _parameters(landscapes, at)
        pick = 0 if source.schema.single_target else slice(None)
        with source.backend.callers_scope(), blas.callers_threads():
            answer = self.callback(Epoch(number, cost, coef.T[pick], intercept[pick]))
        return answer is True or answer is HOST.xp.True_

    def _starts(self, source: Source) -> list[tuple[Array, Array] | None]:
        schema, xp = source.schema, HOST.xp
        if (start := self.warm_start) is None:
            return [None] * schema.n_targets
        pair = _labelled_pair(start, schema) if hasattr(start, "coef") else start
        if not isinstance(pair, tuple | list) or len(pair) != 2:
            raise InputTypeError("warm_start must be a fit, or a pair (coef, intercept).")
        features, targets = schema.feature_names, schema.target_names
        coef = names.coefficients_by_name("warm_start", pair[0], features, targets)
        intercept = names.vector_by_name("warm_start", pair[1], targets)
        coef, intercept = (names.numbers(backends.move(part, HOST)) for part in (coef, intercept))
        coef, shape = xp.atleast_2d(coef), (schema.n_targets, schema.n_features)
        if coef.shape != shape or intercept.size not in (1, schema.n_targets):
            raise InputError(f"warm_start has coefficients of shape {coef.shape}, not {shape}.")
        if not (xp.isfinite(coef).all() and xp.isfinite(intercept).all()):
            raise InputError("warm_start has values that are not finite.")
        intercept = xp.broadcast_to(intercept.reshape(-1), shape[:1])
        return [(coef[j], xp.asarray(intercept[j])) for j in range(schema.n_targets)]


def _labelled_pair(fit: Any, schema: Schema) -> tuple[Array, Array]:
    """A fit's (coef, intercept), in the order of the schema's names where both have them."""
    coef, intercept = backends.move((fit.coef, fit.intercept), HOST)
    if (own := getattr(fit, "feature_names", None)) and schema.feature_names:
        coef = coef[..., names.positions("warm_start", own, schema.feature_names)]
    if len(own := getattr(fit, "target_names", None) or ()) > 1 and schema.target_names:
        order = names.positions("warm_start", own, schema.target_names)
        coef, intercept = coef[order], intercept[order]
    return coef, intercept


def _is_over(iterate: Iterate) -> bool:
    return iterate.converged or iterate.stuck


def _model(landscape: Landscape, start: tuple[Array, Array] | None) -> Model:
    backend = landscape.backend
    if start is None:
        zero = backend.zeros(landscape.source.schema.n_features)
        return landscape.model(zero, backend.zeros() + landscape.level)
    coef, intercept = backends.move(start, backend)
    return landscape.model(coef, intercept * landscape.coordinates.free)


def _parameters(landscapes: list[Landscape], iterates: list[Iterate]) -> tuple[Array, Array]:
    pairs = (
        land.parameters(at.findings.model) for land, at in zip(landscapes, iterates, strict=True)
    )
    coefs, intercepts = zip(*backends.move(tuple(pairs), HOST), strict=True)
    return HOST.xp.stack(coefs, axis=1), HOST.xp.stack(intercepts)


def _solution(
    geometry: Geometry, landscapes: list[Landscape], iterates: list[Iterate], history: list[float]
) -> Solution:
    xp, problem, survey, system = HOST.xp, geometry.problem, geometry.survey, geometry.system
    rank, dependent = (None, ()) if system is None else (system.rank, system.dependent)
    if geometry.constant is not None:
        problem, rank, dependent = (
            replace(problem, fit_intercept=False),
            geometry.constant.shape[0],
            (),
        )
    if landscapes[0].loss.own_width is None:
        deltas: Any = tuple(iterate.findings.model.width for iterate in iterates)
        problem = replace(problem, loss=Huber(deltas if len(deltas) > 1 else deltas[0]))
    coef, intercept = _parameters(landscapes, iterates)
    spreads = xp.asarray([each.target_spread for each in landscapes])
    shares = map(functools.partial(_share_explained, problem), landscapes, iterates)
    return Solution(
        problem,
        survey.tally,
        coef,
        intercept,
        residual_norm=xp.sqrt([iterate.findings.rss for iterate in iterates]),
        total_norm=xp.sqrt(survey.weight) * xp.asarray([each.target_size for each in landscapes]),
        factor=None if system is None else system.summary.factor,
        rank=rank,
        dependent=dependent,
        history=tuple(history),
        converged=all(iterate.converged for iterate in iterates),
        anchor=_anchor(geometry, iterates).if_needed(coef, spreads),
        share_explained=None if problem.is_squared else xp.asarray(list(shares)),
    )


def _anchor(geometry: Geometry, iterates: list[Iterate]) -> Anchor:
    xp, models = HOST.xp, backends.move(tuple(at.findings.model for at in iterates), HOST)
    shift = 0 * models[0].point[1:] if models[0].shift is None else models[0].shift
    if geometry.constant is not None:  # The level stands for that column's part.
        constant, typical = backends.move((geometry.constant, geometry.survey.shift), HOST)
        shift = xp.where(constant != 0, typical[: len(shift)], shift)
    levels = xp.asarray([(model.level, model.point[0]) for model in models])
    return Anchor(xp.concat([shift, levels[:, 0]]), levels[:, 1])


def _share_explained(problem: Problem, landscape: Landscape, at: Iterate) -> float:
    """`problem` has Huber's default threshold filled in."""
    geometry, backend, target = landscape.geometry, landscape.backend, landscape.target
    loss, survey, system = problem.loss.for_target(target), geometry.survey, geometry.system
    baseline = Baseline(landscape.source, loss, target, landscape.level)
    if not loss.convex and baseline.perfect() != 0:
        return math.nan
    if problem.fit_intercept or (system is not None and system.centred is not None):
        column = landscape.source.schema.n_features + target
        mean = float(survey.shift[column]) - landscape.level + float(survey.offset[column])
        whole = baseline.least(mean, float(survey.spread[column]))
    else:
        whole = baseline.at(0.0).cost
    penalty = 0.5 * problem.alpha * norm(backend, at.findings.model.point[1:]) ** 2
    left = at.findings.cost - (penalty if problem.alpha else 0.0)
    return (
        1 - left / whole if whole > 0 else float(landscape.fits_exactly(at.findings) or left <= 0)
    )


def _explain(landscapes: list[Landscape], iterates: list[Iterate], epochs: int) -> str:
    if not all(landscape.least_curvature() for landscape in landscapes):
        return (
            "Some columns depend on others, or nearly so, and the factor that would resolve them "
            "does not fit in memory. Drop redundant columns, or add a ridge penalty with alpha=. "
            "The last iterate is this error's `fit`."
        )
    if any(iterate.stuck for iterate in iterates):
        return (
            f"Descent stopped after {epochs} epochs at a point that is no minimum, and from which "
            "no step leads to one. Check that the loss has one, is smooth and not flat there, and "
            "has a derivative that matches its value. The last iterate is this error's `fit`."
        )
    return (
        f"Descent did not converge in {epochs} epochs. The cost may have no minimum. The last "
        "iterate is this error's `fit`: pass it as warm_start, or set max_epochs."
    )
