"""Read new rows as a fit read its own, and give back a result for each."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from xpreg import backends
from xpreg.backends import HOST, Array, Backend, UserArray, to_host
from xpreg.data import (
    Cuts,
    Mapped,
    Reading,
    Rows,
    Schema,
    Slicing,
    dask,
    needs_slicing,
    open_rows,
    open_source,
)
from xpreg.data.checks import FLUSHED, LEAST_UNFLUSHED
from xpreg.data.partitions import needed_columns
from xpreg.data.schema import wider
from xpreg.data.tables import Index
from xpreg.errors import InputError
from xpreg.inference.diagnostics import share_of
from xpreg.result.output import narrowed
from xpreg.result.plane import Plane, SumsOfSquares, predict_kernel, squares_kernel
from xpreg.solve import Solution


@dataclass(frozen=True)
class Predictor:
    plane: Plane
    schema: Schema
    backend: Backend
    missing: str
    #: Whether a subnormal value or term could change a prediction.
    near_underflow: bool
    unseen: str = "raise"

    @classmethod
    def of(cls, solution: Solution, backend: Backend, missing: str) -> Predictor:
        spread = solution.total_norm / max(1, solution.counts.n_obs) ** 0.5
        size = np.maximum(abs(solution.intercept), spread)
        blur = LEAST_UNFLUSHED * abs(solution.coef).max(axis=0, initial=1.0)
        near_underflow = bool(((size > 0) & (size < blur)).any())
        return cls(Plane.of(solution), solution.schema, backend, missing, near_underflow)

    def taking(self, unseen: str) -> Predictor:
        """With another answer to a level that the fit never saw."""
        return self if unseen == self.unseen else replace(self, unseen=unseen)

    def predict(self, X: Any, numbering: Index | None = None) -> UserArray:
        """`numbering` is what messages call the rows."""
        if dask.is_collection(X):
            return self.lazily(self.predict, X, "prediction")

        def predictions(rows: Rows) -> list[Array]:
            return [rows.map_rows(predict_kernel, self.plane)]

        return self.each_row(predictions, X, numbering=numbering)[0]

    def each_row(
        self,
        compute: Callable[[Rows], list[Array]],
        X: Any,
        y: Any = None,
        weights: Any = None,
        numbering: Index | None = None,
    ) -> list[UserArray]:
        """Results for each row, as the caller gets them: sharded as X's rows, if those are."""

        def over_part(numbering: Index | None, X: Any, y: Any, weights: Any) -> list[UserArray]:
            rows = self.open(X, y, weights, numbering)
            with rows.backend.scope():
                return [self.per_row(rows, values) for values in compute(rows)]

        if backends.shards(X):
            return Cuts(X, y=y, sample_weight=weights).map_rows(over_part)
        if needs_slicing(X, y):
            return Slicing(X, y=y, sample_weight=weights).map_rows(over_part)
        backend = self._backend_for(X)
        whole: Callable[..., list[UserArray]]
        whole = functools.partial(backend.in_float64, functools.partial(over_part, numbering))
        return backend.partitioned(whole, X, y, weights, by_rows=True)

    def score(self, X: Any, y: Any, weights: Any) -> float:
        source = open_source(X, y, weights, reading=self.reading(X))
        source = Mapped(source, self._scorable, source.schema)
        with source.scope():
            source.count().require_observations()
            sums = source.reduce(squares_kernel, self.plane, combine=SumsOfSquares.merge)
        rss = to_host(sums.residual)
        if not np.all(np.isfinite(rss)):
            source.check_values()
        return float(np.mean(1 - share_of(rss, to_host(sums.total))))

    def _scorable(self, rows: Rows) -> Rows:
        return self.for_shift(rows.predictable())

    def for_shift(self, rows: Rows) -> Rows:
        """A fit to dense rows may shift every column, which fills sparse ones."""
        if self.plane.shift is None or not rows.is_sparse:
            return rows
        n_shifted = np.count_nonzero(to_host(self.plane.shift))
        return rows.densified() if n_shifted > 4 * rows.row_width else rows

    def reading(self, X: Any) -> Reading:
        """For rows that count together, and so leave out the incomplete ones if the fit did."""
        return Reading(self._backend_for(X), self.missing, self.schema)

    def open(
        self, X: Any, y: Any = None, weights: Any = None, numbering: Index | None = None
    ) -> Rows:
        """Every row, complete or not, so that results stay aligned."""
        backend = self._backend_for(X)
        reading = Reading(backend, like=self.schema, unseen=self.unseen, differentiable=True)
        rows = open_rows(X, y, weights, reading=reading, numbering=numbering)
        if weights is not None:
            self.check(rows)
        return self.for_shift(rows)

    def check(self, rows: Rows) -> None:
        rows.check_values(allow_missing=self.missing == "drop")

    def per_row(self, rows: Rows, values: Array) -> UserArray:
        """A column of results for each target, as the caller gets it."""
        backend, xp = rows.home, rows.home.xp
        with backend.scope():
            values = backends.move(values, backend)
            if self.schema.single_target and values.ndim == 2:
                values = values[:, 0]
            if backend.traced:
                return values
            if not xp.all(finite := xp.isfinite(values)):
                if self.missing == "drop":
                    values = xp.where(finite, values, xp.nan)
                else:
                    rows.check_values()
            if (unseen := rows.X.unseen_rows()) is not None:
                unseen = unseen.reshape(-1, *[1] * (values.ndim - 1))
                values = xp.where(backend.from_host(unseen), xp.nan, values)
            # Where the caller has no float64, as in JAX by default, the rows alone set the dtype.
            own = self.schema.dtype if backend.integer_result == "float64" else "float16"
            return narrowed(backend, values, wider(own, rows.schema.dtype))

    def lazily(self, function: Callable[[Any], UserArray], X: Any, name: str) -> UserArray:
        """`function` on each partition of a Dask collection."""
        targets = self.schema.target_names or range(self.schema.n_targets)
        return dask.map_rows(function, needed_columns(X, self.schema), name, targets)

    def _backend_for(self, X: Any) -> Backend:
        """Rows on the host go to the fit's backend. Any others stay where they are."""
        home = backends.of(dask.sample(X) if dask.is_collection(X) else X)
        backend = self.backend if home is None or home == HOST else home
        if self.near_underflow and backend.flushes_float64:
            raise InputError(f"This fit's data lies near the end of float64's range. {FLUSHED}")
        return backend
