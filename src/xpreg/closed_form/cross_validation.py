"""Choose the ridge penalty from one pass: a whole path of penalties costs one small SVD a fold."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from xpreg import backends
from xpreg.backends import HOST, Array
from xpreg.closed_form.summary import Summary, summarise
from xpreg.closed_form.system import System
from xpreg.data import Rows, Source, reduce_pairwise
from xpreg.errors import GridEdgeWarning, InputError, warn
from xpreg.problem import Problem, require_count, require_moderate, require_number

#: The default penalties reach this factor beyond the spectrum, where the fit has stopped moving.
_MARGIN = 1e4


@dataclass(frozen=True)
class CrossValidation:
    """As `alpha=`, chooses the ridge penalty with the least held-out squared error.

    `folds` is a number of folds, with row i in fold i mod `folds`, or None for generalised
    cross-validation. `alphas` is the penalties to try, or how many to spread over the spectrum.
    """

    folds: int | None = None
    alphas: int | Sequence[float] = 100

    def __post_init__(self) -> None:
        if self.folds is not None:
            require_count("folds", self.folds, 2)
        alphas: Any = self.alphas
        if not hasattr(alphas, "__len__"):
            require_count("alphas", alphas, 2)
            return
        if len(alphas) == 0:
            raise InputError("alphas is empty.")
        values = {require_number("Each of alphas", alpha) for alpha in alphas}
        object.__setattr__(self, "alphas", tuple(sorted(values)))


@dataclass(frozen=True)
class RidgePath:
    """The fit to all rows at each penalty, and its score, as NumPy arrays by rising penalty.

    A score is the weighted mean squared error on held-out rows, averaged over the targets.
    """

    alphas: Array
    scores: Array
    coefs: Array
    intercepts: Array

    @property
    def alpha(self) -> float:
        """The penalty with the least score."""
        return float(self.alphas[HOST.xp.argmin(self.scores)])


def summarise_folds(source: Source, plan: CrossValidation) -> list[Summary]:
    return source.map_parts(functools.partial(_split, plan.folds or 1), _merge_folds)


def cross_validate(
    folds: list[Summary], plan: CrossValidation, fit_intercept: bool
) -> tuple[Summary, RidgePath]:
    """The summary of all rows, and the path."""
    whole = reduce_pairwise(Summary.__add__, folds)
    spectrum = _Spectrum.of(whole, fit_intercept)
    xp = HOST.xp
    given = not hasattr(plan.alphas, "__index__")
    alphas = xp.asarray(plan.alphas) if given else spectrum.penalties(plan.alphas)
    if plan.folds is None:
        scores = spectrum.generalised_scores(alphas)
    else:
        scores = _held_out_error(folds, alphas, fit_intercept)
    scores = scores / whole.factor.root_weight**2 / whole.tally.schema.n_targets
    coefs, intercepts = spectrum.path(alphas)
    coefs = xp.swapaxes(coefs, 1, 2)
    if whole.tally.schema.single_target:
        coefs, intercepts = coefs[:, 0], intercepts[:, 0]
    path = RidgePath(alphas, scores, coefs, intercepts)
    if given and len(alphas) > 1 and path.alpha > 0 and path.alpha in (alphas[0], alphas[-1]):
        warn(
            GridEdgeWarning(
                f"The best penalty, {path.alpha:g}, is at the edge of alphas, so a better one may "
                "lie beyond. Leave out alphas to cover the data's whole spectrum."
            )
        )
    return whole, path


def _split(count: int, rows: Rows) -> list[Summary]:
    return [summarise(rows.select(slice(fold, None, count))) for fold in range(count)]


def _merge_folds(first: list[Summary], second: list[Summary]) -> list[Summary]:
    """The second part's folds were numbered from its own first row."""
    before = sum(fold.tally.n_rows - fold.tally.n_dropped for fold in first)
    return [fold + second[(number - before) % len(first)] for number, fold in enumerate(first)]


def _held_out_error(folds: list[Summary], alphas: Array, fit_intercept: bool) -> Array:
    xp, error = HOST.xp, 0.0
    if not all(fold.tally.n_obs for fold in folds):
        raise InputError(f"One of the {len(folds)} folds has no observation. Use fewer folds.")
    for number, fold in enumerate(folds):
        rest = reduce_pairwise(Summary.__add__, folds[:number] + folds[number + 1 :])
        spectrum = _Spectrum.of(rest, fit_intercept)
        rows, width = fold.factor.on(HOST).rows_about(spectrum.centre), fold.factor.n_features
        residuals = rows[:, 1 + width :] - rows[:, 1 : 1 + width] @ spectrum.path(alphas)[0]
        error = error + xp.sum(residuals**2, axis=(1, 2))
    return error


class _Spectrum(NamedTuple):
    """A = U diag(values) Vᵀ, with `projected` = Uᵀc and `unexplained` the rest of ‖c‖²."""

    values: Array
    V: Array
    projected: Array
    unexplained: Array
    centre: Array
    n_obs: int
    fit_intercept: bool

    @classmethod
    def of(cls, summary: Summary, fit_intercept: bool) -> _Spectrum:
        system = System(summary, Problem(fit_intercept))
        xp, rank = system.backend.xp, system.rank
        # With its largest columns first, an SVD resolves those in small units too.
        order = xp.argsort(-system.norms)
        rows = system.backend.qr_r(xp.concat([xp.take(system.A, order, axis=1), system.c], axis=1))
        A, c = rows[:, : order.shape[0]], rows[:, order.shape[0] :]
        U, values, right = xp.linalg.svd(A, full_matrices=False)
        projected = U[:, :rank].T @ c
        unexplained = xp.sum((c - U[:, :rank] @ projected) ** 2)
        V = xp.take(right[:rank, :].T, xp.argsort(order), axis=0)
        arrays = backends.move((values[:rank], V, projected, unexplained, system.centre), HOST)
        for value in arrays[0][[0, -1] if rank else []]:
            require_moderate("X", float(value))
        return cls._make((*arrays, summary.tally.n_obs, fit_intercept))

    def penalties(self, count: Any) -> Array:
        largest, least = (self.values[0], self.values[-1]) if len(self.values) else (1.0, 1.0)
        return HOST.xp.geomspace(least**2 / _MARGIN, largest**2 * _MARGIN, count)

    def path(self, alphas: Array) -> tuple[Array, Array]:
        gains = self.values / (self.values**2 + alphas[:, None])
        coefs, width = self.V @ (gains[:, :, None] * self.projected), self.V.shape[0]
        return coefs, self.centre[width:] - self.centre[:width] @ coefs

    def generalised_scores(self, alphas: Array) -> Array:
        xp = HOST.xp
        shrinkage = alphas[:, None] / (self.values**2 + alphas[:, None])
        rss = self.unexplained + shrinkage**2 @ xp.sum(self.projected**2, axis=1)
        free = self.n_obs - self.fit_intercept - len(self.values) + xp.sum(shrinkage, axis=1)
        return xp.where(free > 0, rss * (self.n_obs / free) ** 2, math.inf)
