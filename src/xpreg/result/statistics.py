"""Everything that least squares needs of any number of rows, in O(d²)."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

from xpreg import backends
from xpreg.backends import HOST, Backend
from xpreg.data import ROUNDOFF, Reading, Source, open_batches, open_source
from xpreg.data.files.paths import PathLike
from xpreg.errors import InputError
from xpreg.factor import Factor, factorise
from xpreg.losses import Squared
from xpreg.progress import Progress
from xpreg.result import storage
from xpreg.result.fit import Fit
from xpreg.solve import ClosedForm, Problem

_NO_EFFECTS = (
    "Statistics cannot hold absorbed effects, which more rows would change. Give all the rows to "
    "xpreg.fit_batches."
)


@dataclass(frozen=True, eq=False, repr=False)
class SufficientStats:
    """What least squares needs of some rows. Immutable, and merged with ``+``, in any order."""

    factor: Factor
    backend: Backend
    missing: str = "raise"
    #: Whether NumPy computes for `backend`, through views of its arrays.
    views: bool = False

    @classmethod
    def from_data(
        cls,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        backend: str | None = None,
        missing: str = "raise",
    ) -> SufficientStats:
        """The statistics of anything that `xpreg.fit` takes. There may be no rows."""
        reading = Reading(backend, missing, declared_levels=True, views=backend is None)
        return cls._measure(X, y, sample_weight, reading)

    @classmethod
    def from_batches(
        cls,
        batches: Any,
        *,
        backend: str | None = None,
        missing: str = "raise",
        progress: bool | None = None,
    ) -> SufficientStats:
        """The statistics of anything that `xpreg.fit_batches` takes, in one pass."""
        reading = Reading(backend, missing, declared_levels=True, views=backend is None)
        with Progress(progress, "rows") as bar:
            return cls._of(open_batches(batches, reading, {}, None, bar), missing)

    def updated(self, X: Any, y: Any, sample_weight: Any = None) -> SufficientStats:
        """These statistics with more rows, whose columns are matched by name."""
        like = self.factor.schema
        reading = Reading(self.backend, self.missing, like, declared_levels=True, views=self.views)
        return self + self._measure(X, y, sample_weight, reading)

    @classmethod
    def _measure(cls, X: Any, y: Any, weights: Any, reading: Reading) -> SufficientStats:
        return cls._of(open_source(X, y, weights, reading=reading), reading.missing)

    @classmethod
    def _of(cls, source: Source, missing: str) -> SufficientStats:
        if source.schema.effects:
            raise InputError(_NO_EFFECTS)
        with source.scope():
            return cls(factorise(source), source.home, missing, source.backend != source.home)

    @classmethod
    def from_fit(cls, fit: Fit) -> SufficientStats:
        """The statistics of the rows that `fit` was made from, with the fit's `factor_error`.

        A fit that took float32 products is refused.
        """
        factor, schema = fit.diagnostics.factor, fit.schema
        if schema.effects:
            raise InputError(_NO_EFFECTS)
        if factor.error > ROUNDOFF["float32"]:
            raise InputError(
                "This fit took float32 products, which serve only its own solution: more rows or "
                "other options would lose digits. Use SufficientStats.from_data(X, y), whose fit() "
                "gives the same model."
            )
        # Later rows may bring observations of the levels that the fit could not use.
        columns = schema.columns and tuple(replace(c, unseen=()) for c in schema.columns)
        return cls(factor.recoded(columns), fit.backend, fit.missing)

    def __add__(self, other: SufficientStats) -> SufficientStats:
        if not isinstance(other, SufficientStats):
            return NotImplemented
        missing = "drop" if "drop" in (self.missing, other.missing) else "raise"
        return replace(self, factor=self.factor.merge(other.factor), missing=missing)

    def __radd__(self, other: int) -> SufficientStats:
        """For the 0 that `sum` starts from."""
        return self if isinstance(other, int) and other == 0 else NotImplemented

    def __repr__(self) -> str:
        schema = self.factor.schema
        return (
            f"SufficientStats(n_obs={self.n_obs}, features={schema.n_features}, "
            f"targets={schema.n_targets})"
        )

    @property
    def n_obs(self) -> int:
        """The number of rows that were used and have a positive weight."""
        return self.factor.counts.n_obs

    @property
    def n_rows(self) -> int:
        """The number of rows that were read, used or not: where to resume."""
        return self.factor.counts.n_rows

    @property
    def feature_names(self) -> tuple[str, ...] | None:
        """A name for each feature, where X had named columns."""
        return self.factor.schema.feature_names

    @property
    def factor_error(self) -> float:
        """The largest `Fit.factor_error` among the fits that these came from. Rows add none."""
        return self.factor.error

    def fit(
        self,
        *,
        fit_intercept: bool = True,
        alpha: Any = 0.0,
        l1: Any = 0.0,
        bounds: Any = None,
        standardize: bool = False,
        absorb: None = None,
    ) -> Fit:
        """Squared loss, with the keywords of `xpreg.fit`. `CrossValidation` takes no folds."""
        if absorb is not None:
            raise InputError(_NO_EFFECTS)
        problem = Problem.of(fit_intercept, alpha, l1, bounds, standardize, Squared())
        if problem.search and problem.search.plan.folds is not None:
            raise InputError("Merged statistics have no folds. Use CrossValidation().")
        with self.backend.scope(), HOST.scope():
            solution = ClosedForm().solve_factor(self.factor, problem)
        solution.warn_of_dependent_columns()
        return Fit(solution, self.backend, self.missing)

    def save(self, path: PathLike) -> None:
        """Write one `.npz` file, atomically, for `xpreg.load`."""
        storage.write(path, storage.StoredStatistics(self.factor, self.missing))


def load(path: PathLike, *, backend: str | None = None) -> Any:
    """The `Fit` or `SufficientStats` saved at `path`, on `backend` or else on NumPy."""
    home = backends.chosen(backend, HOST)
    stored = storage.read(path, home)
    if isinstance(stored, storage.StoredFit):
        return Fit(stored.solution, home, stored.missing, stored.covariance, stored.formula)
    return SufficientStats(stored.factor, home, stored.missing)
