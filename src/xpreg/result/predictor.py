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
from xpreg.data.files.batches import header_of
from xpreg.data.groups import as_one_argument
from xpreg.data.memory import Conversion, require_target
from xpreg.data.partitions import needed_columns
from xpreg.data.schema import wider
from xpreg.data.tables import Index
from xpreg.errors import InputError
from xpreg.formula import Arguments, Model
from xpreg.inference import row_statistics
from xpreg.inference.diagnostics import share_of
from xpreg.result.effects import row_effects, with_labels
from xpreg.result.output import narrowed
from xpreg.result.plane import Plane, SumsOfSquares, predict_kernel, residual_kernel, squares_kernel
from xpreg.solve import Solution
from xpreg.solve.effects import Effects


@dataclass(frozen=True)
class Predictor:
    plane: Plane
    schema: Schema
    backend: Backend
    missing: str
    #: Whether a subnormal value or term could change a prediction.
    near_underflow: bool
    formula: Model | None = None
    effects: Effects | None = None
    unseen: str = "raise"

    @classmethod
    def of(
        cls, solution: Solution, backend: Backend, missing: str, formula: Model | None
    ) -> Predictor:
        spread = solution.total_norm / max(1, solution.counts.n_obs) ** 0.5
        size = np.maximum(abs(solution.intercept), spread)
        blur = LEAST_UNFLUSHED * abs(solution.coef).max(axis=0, initial=1.0)
        near_underflow = bool(((size > 0) & (size < blur)).any())
        plane, schema = Plane.of(solution), solution.schema
        return cls(plane, schema, backend, missing, near_underflow, formula, solution.effects)

    def taking(self, unseen: str) -> Predictor:
        """With another answer to a level that the fit never saw."""
        return self if unseen == self.unseen else replace(self, unseen=unseen)

    def predict(self, X: Any, absorb: Any = None, numbering: Index | None = None) -> UserArray:
        """`numbering` is what messages call the rows."""
        if not dask.is_collection(X):
            return self.each_row(_one(self.fitted), X, absorb=absorb, numbering=numbering)[0]
        if absorb is None:
            return self.lazily(self.predict, X, "prediction")
        raise InputError(
            "With Dask, predict takes the labels from columns of a frame X. Fit with named "
            "effects, and give X columns of those names."
        )

    def residuals(self, X: Any, y: Any, absorb: Any) -> UserArray:
        self.require_target(y)
        if dask.is_collection(X) and y is None and absorb is None:
            own = functools.partial(self.residuals, y=None, absorb=None)
            return self.lazily(own, X, "residual", with_targets=True)
        return self.each_row(_one(self.unexplained), X, y, absorb=absorb, with_targets=True)[0]

    def require_target(self, y: Any) -> None:
        """A formula finds its own in the columns."""
        if self.formula is None:
            require_target(y)

    def fitted(self, rows: Rows) -> Array:
        values = rows.map_rows(predict_kernel, self.plane)
        return values if self.effects is None else values + self._effects_of(rows)

    def unexplained(self, rows: Rows) -> Array:
        values = rows.map_rows(residual_kernel, self.plane)
        return values if self.effects is None else values - self._effects_of(rows)

    def _effects_of(self, rows: Rows) -> Array:
        assert self.effects is not None
        sums = row_effects(self.effects, rows, refuse_unseen=self.unseen == "raise")
        return rows.backend.from_host(sums)

    def each_row(
        self,
        compute: Callable[[Rows], list[Array]],
        X: Any,
        y: Any = None,
        weights: Any = None,
        *,
        absorb: Any = None,
        numbering: Index | None = None,
        with_targets: bool = False,
    ) -> list[UserArray]:
        """Results for each row, as the caller gets them: sharded as X's rows, if those are."""
        convert, weights = self._conversion(with_targets and y is None, absorb, weights)

        def over_part(numbering: Index | None, *arguments: Any) -> list[UserArray]:
            rows = self._open(convert, numbering, *arguments)
            with rows.backend.scope():
                return [self.per_row(rows, values) for values in compute(rows)]

        absorb = as_one_argument("absorb", absorb)
        if backends.shards(X):
            return Cuts(X, y=y, sample_weight=weights, absorb=absorb).map_rows(over_part)
        if needs_slicing(X, y):
            return Slicing(X, y=y, sample_weight=weights, absorb=absorb).map_rows(over_part)
        backend = self._backend_for(X)

        def whole(*arguments: Any) -> list[UserArray]:
            return over_part(numbering, *arguments, absorb)

        in_float64: Callable[..., list[UserArray]] = functools.partial(backend.in_float64, whole)
        return backend.partitioned(in_float64, X, y, weights, by_rows=True)

    def score(self, X: Any, y: Any, weights: Any, absorb: Any) -> float:
        self.require_target(y)
        reading, weights = self.reading(X, y, weights, absorb)
        source = open_source(X, y, weights, None, absorb, reading=reading)
        source = Mapped(source, self.predictable, source.schema)
        with source.scope():
            source.count().require_observations()
            sums = source.map_parts(self._squares, SumsOfSquares.merge)
        rss = to_host(sums.residual)
        if not np.all(np.isfinite(rss)):
            source.check_values()
        return float(np.mean(1 - share_of(rss, to_host(sums.total))))

    def _squares(self, rows: Rows) -> SumsOfSquares:
        sums = rows.reduce(squares_kernel, self.plane, combine=SumsOfSquares.merge)
        if self.effects is None or not len(rows := rows.observations()):
            return sums
        squares = row_statistics.weights_of(rows) * self.unexplained(rows) ** 2
        return sums._replace(
            residual=backends.move(rows.backend.xp.sum(squares, axis=0), rows.algebra)
        )

    def predictable(self, rows: Rows) -> Rows:
        """Without those whose levels only dropped or weightless rows had."""
        rows = rows.predictable()
        if self.effects is not None:
            sums = row_effects(self.effects, rows, refuse_unseen=True)
            rows = rows.select(np.flatnonzero(~np.isnan(sums[:, 0])))
        return self.for_shift(rows)

    def for_shift(self, rows: Rows) -> Rows:
        """A fit to dense rows may shift every column, which fills sparse ones."""
        if self.plane.shift is None or not rows.is_sparse:
            return rows
        n_shifted = np.count_nonzero(to_host(self.plane.shift))
        return rows.densified() if n_shifted > 4 * rows.row_width else rows

    def reading(self, X: Any, y: Any, weights: Any, absorb: Any) -> tuple[Reading, Any]:
        """For rows that count together, and so leave out the incomplete ones if the fit did."""
        convert, weights = self._conversion(y is None, absorb, weights)
        return Reading(self._backend_for(X), self.missing, self.schema, convert=convert), weights

    def _conversion(
        self, with_targets: bool, absorb: Any, weights: Any
    ) -> tuple[Conversion | None, Any]:
        """With the weights, unless they are one of the columns that it converts."""
        if absorb is not None and (self.effects is None or self.formula):
            source = "the formula's columns" if self.effects else "nowhere: it absorbed none"
            raise InputError(
                f"Leave out absorb=. This fit takes its effects' labels from {source}."
            )
        if self.formula is not None:
            self.formula.require_by_row("so it holds only for the rows of the fit")
            name, weights = (weights, None) if isinstance(weights, str) else (None, weights)
            return Arguments(self.formula, with_targets, self.unseen == "nan", name), weights
        if self.effects is None:
            return None, weights
        return functools.partial(with_labels, self.effects), weights

    def _open(
        self,
        convert: Conversion | None,
        numbering: Index | None,
        X: Any,
        y: Any,
        weights: Any,
        absorb: Any,
    ) -> Rows:
        """Every row, complete or not, so that results stay aligned."""
        reading = Reading(
            self._backend_for(X),
            like=self.schema,
            unseen=self.unseen,
            differentiable=True,
            keeps_unlabelled=self.missing == "drop",
            convert=convert,
        )
        rows = open_rows(X, y, weights, None, absorb, reading=reading, numbering=numbering)
        if rows.weights is not None:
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

    def lazily(
        self, function: Callable[[Any], UserArray], X: Any, name: str, *, with_targets: bool = False
    ) -> UserArray:
        """`function` on each partition of a Dask collection."""
        targets = self.schema.target_names or range(self.schema.n_targets)
        if self.formula is not None and dask.is_frame(X) and X.ndim == 2:
            positions = header_of(X).positions(list(Arguments(self.formula, with_targets).uses))
            X = X[[X.columns[j] for j in positions]] if positions else X
        elif self.effects is None:
            X = needed_columns(X, self.schema)
        return dask.map_rows(function, X, name, targets)

    def _backend_for(self, X: Any) -> Backend:
        """Rows on the host go to the fit's backend. Any others stay where they are."""
        home = backends.of(dask.sample(X) if dask.is_collection(X) else X)
        backend = self.backend if home is None or home == HOST else home
        if self.near_underflow and backend.flushes_float64:
            raise InputError(f"This fit's data lies near the end of float64's range. {FLUSHED}")
        return backend


def _one(compute: Callable[[Rows], Array]) -> Callable[[Rows], list[Array]]:
    return lambda rows: [compute(rows)]
