"""Covariances of the coefficients, with statsmodels' small-sample corrections or, where effects
are absorbed, with fixest's.

With scores gᵢ = residualᵢ · xᵢ and the bread (XᵀX)⁺ = P Pᵀ, a sandwich is P Pᵀ · meat · P Pᵀ. The
classical covariance is σ² P Pᵀ. See "Covariances" in docs/numerics.md.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from xpreg.arguments import require_count
from xpreg.backends import Floats
from xpreg.data import Source
from xpreg.errors import InferenceError, InputError
from xpreg.factor import DegreesOfFreedom
from xpreg.inference import clusters, lagged
from xpreg.inference.diagnostics import Diagnostics
from xpreg.inference.influence import has_sandwich
from xpreg.inference.likelihood import why_not_unpenalised
from xpreg.inference.scores import Scores
from xpreg.solve import Problem, Solution

#: An eigenvalue of the scaled meat under this share of the largest is rounding.
_NEGLIGIBLE = 1e-14
#: And so is one of the whitened Hessian, where a loss is flat.
_FLAT = 1e-11


@dataclass(frozen=True)
class CovarianceEstimate:
    """What a fit keeps, and saves. Each array's first axis is the targets."""

    name: str = "classical"
    #: L with L Lᵀ − N Nᵀ the covariance of [the prediction at the centre, coef]. None stands for
    #: σ² P Pᵀ, which the factor gives when it is asked.
    roots: Floats | None = None
    #: For each kind of cluster.
    n_groups: tuple[int, ...] = ()
    #: N, which only two-way clusters have.
    negative_roots: Floats | None = None
    #: Directions, in the units of P, whose variance the rows say nothing of.
    unmeasured: Floats | None = None
    #: What stands for σ under a loss other than the squared one.
    noise: Floats | None = None

    def __str__(self) -> str:
        counts = " and ".join(map(str, self.n_groups))
        return f"{self.name} standard errors" + f" from {counts} clusters" * bool(counts)

    def degrees_of_freedom(self, of_fit: DegreesOfFreedom) -> int:
        """Of every t and F distribution."""
        return min(self.n_groups) - 1 if self.n_groups else of_fit.residual


class Covariance(ABC):
    """A way to estimate it. A new kind subclasses this or `Sandwich`."""

    #: Whether it is measured from the rows. That takes another pass, and an exact factor.
    is_robust: ClassVar[bool] = False
    uses_groups: ClassVar[bool] = False

    @property
    @abstractmethod
    def name(self) -> str: ...

    def check(self, problem: Problem, *, absorbs: bool = False) -> None:  # noqa: B027
        """Refuse a problem for which it does not hold, before any data is read."""

    @abstractmethod
    def estimate(self, source: Source, solution: Solution) -> CovarianceEstimate:
        """Runs inside the scope of the source's backend."""


class Classical(Covariance):
    name = "classical"

    def estimate(self, source: Source, solution: Solution) -> CovarianceEstimate:
        return CovarianceEstimate()


class Meat(NamedTuple):
    """For each target, Pᵀ · meat · P = `added` − `subtracted`."""

    added: Floats
    subtracted: Floats | None = None
    n_groups: tuple[int, ...] = ()
    #: The projection onto the directions that it could not measure.
    unmeasured: Floats | None = None


class Sandwich(Covariance):
    is_robust: ClassVar[bool] = True

    @abstractmethod
    def meat(self, scores: Scores) -> Meat: ...

    def check(self, problem: Problem, *, absorbs: bool = False) -> None:
        if not (problem.loss.is_squared or has_sandwich(problem.loss)):
            self._refuse(f"they are for squared, Huber and quantile loss, not {problem.loss!r}")
        if reason := why_not_unpenalised(problem.is_smooth, problem.is_unpenalised):
            self._refuse(reason)

    def _refuse(self, reason: str) -> None:
        raise InferenceError(f"No {self.name} standard errors for this fit: {reason}.")

    def estimate(self, source: Source, solution: Solution) -> CovarianceEstimate:
        if not solution.converged:
            return CovarianceEstimate()  # Such a fit has no standard errors of any kind.
        diagnostics = Diagnostics(solution)
        bread = P = diagnostics.bread_root
        if diagnostics.reduced.df.residual == 0:
            shape = solution.schema.n_targets, len(P), 1
            return CovarianceEstimate(self.name, np.full(shape, np.nan))
        meat = self.meat(scores := Scores(source, diagnostics))
        unmeasured = meat.unmeasured
        if not solution.loss.is_squared:
            inverse, unmeasured = _inverses(scores.curvature())
            bread = P @ inverse
        return CovarianceEstimate(
            self.name,
            bread @ _square_roots(meat.added),
            meat.n_groups,
            None if meat.subtracted is None else bread @ _square_roots(meat.subtracted),
            None if unmeasured is None else P @ unmeasured,
            scores.noise,
        )


@dataclass(frozen=True)
class Heteroskedastic(Sandwich):
    """meat = Σ gᵢgᵢᵀ / (1 − leverageᵢ)^power, with a power of 1 in HC2 and of 2 in HC3.

    HC1 is HC0 times n / (n − p).
    """

    number: int

    @property
    def name(self) -> str:
        return f"HC{self.number}"

    def check(self, problem: Problem, *, absorbs: bool = False) -> None:
        super().check(problem)
        if self.number > 1 and (absorbs or not problem.loss.is_squared):
            self._refuse("they need the leverages of least squares on all columns. Use 'HC1'")

    def meat(self, scores: Scores) -> Meat:
        meat, n_saturated = scores.outer_products(max(0, self.number - 1))
        if n_saturated:  # Such a row has no residual, whatever its noise.
            return Meat(meat, unmeasured=np.broadcast_to(scores.saturated_products(), meat.shape))
        return Meat(meat * (scores.n_obs / scores.df.residual if self.number == 1 else 1))


class Clustered(Sandwich):
    """meat = Σ S Sᵀ over the G groups' sums S of scores, times G / (G − 1) · (n − 1) / (n − p).

    Two kinds of cluster add their meats, less that of the cells where they meet (Cameron, Gelbach
    and Miller 2011).
    """

    name = "cluster"
    uses_groups: ClassVar[bool] = True

    def meat(self, scores: Scores) -> Meat:
        sums, effects = clusters.cluster_sums(scores), scores.solution.effects
        n_groups = tuple(len(own.labels) for own in sums)
        if len(sums) > 2:
            raise InputError(f"groups has {len(sums)} columns. Clusters are one-way or two-way.")
        if min(n_groups) < 2:
            raise InputError("cov_type='cluster' needs at least two groups with observations.")
        residual = scores.df.residual
        if effects is not None:
            counted = scores.n_obs - scores.df.model - effects.n_counted_in_clusters
            residual = counted if counted > 0 else residual

        def corrected(products: Floats, count: int) -> Floats:
            count = count if effects is None else min(n_groups)
            return products * (count / (count - 1) * (scores.n_obs - 1) / residual)

        each = [corrected(clusters.outer_products(scores, s.sums), len(s.sums)) for s in sums]
        of_cells = corrected(*clusters.cell_products(scores, sums)) if len(sums) == 2 else None
        return Meat(np.sum(each, axis=0), of_cells, n_groups)


@dataclass(frozen=True)
class NeweyWest(Sandwich):
    """As `cov_type=`, errors that allow for correlation between rows up to `lags` apart.

    It has Bartlett's weights over the observations in their order, and no small-sample factor.
    """

    lags: int

    def __post_init__(self) -> None:
        require_count("lags", self.lags, 0)
        object.__setattr__(self, "lags", int(self.lags))

    @property
    def name(self) -> str:
        return f"NeweyWest({self.lags})"

    def meat(self, scores: Scores) -> Meat:
        if self.lags >= scores.n_obs:
            raise InputError(f"lags must be fewer than the {scores.n_obs} observations.")
        return Meat(lagged.lagged_products(scores, self.lags))


COVARIANCES: dict[str, Covariance] = {
    covariance.name: covariance
    for covariance in (Classical(), *map(Heteroskedastic, range(4)), Clustered())
}


def as_covariance(cov_type: str | Covariance) -> Covariance:
    """What `cov_type=` is shorthand for."""
    if isinstance(cov_type, Covariance):
        return cov_type
    if not isinstance(cov_type, str) or cov_type not in COVARIANCES:
        raise InputError(
            f"cov_type must be one of {tuple(COVARIANCES)} or xpreg.NeweyWest(lags); "
            f"got {cov_type!r}."
        )
    return COVARIANCES[cov_type]


def _inverses(hessians: Floats) -> tuple[Floats, Floats]:
    """Each one's pseudo-inverse, and the projection onto its null space."""
    theta, U = np.linalg.eigh(hessians)
    flat = (theta <= _FLAT * theta[:, -1:])[:, None, :]
    return (U / np.where(flat, np.inf, theta[:, None, :])) @ U.mT, (U * flat) @ U.mT


def _square_roots(matrices: Floats) -> Floats:
    """L with L Lᵀ = each matrix, which may be singular: D U Θ^½, for D U Θ Uᵀ D."""
    D = np.sqrt(np.abs(np.linalg.diagonal(matrices)))
    D = np.where(D == 0, 1.0, D)[:, :, None]
    theta, U = np.linalg.eigh(matrices / D / D.mT)
    theta = np.where(theta > _NEGLIGIBLE * theta[:, -1:], theta, 0.0)
    roots: Floats = D * U * np.sqrt(theta)[:, None, :]
    return roots
