"""A fit along one of its inputs, with the others held: what `plot.line` draws."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from xpreg.backends import HOST, Array, Backend, Floats, HostArray, to_host
from xpreg.data import Rows, dask, listing, open_rows
from xpreg.data.tables import as_key
from xpreg.design import Block
from xpreg.errors import InputError
from xpreg.formula import Columns, Model, Use
from xpreg.formula.model import combined
from xpreg.result.fit import Fit
from xpreg.result.plane import predict_kernel

_GRID = 100


class Observations(NamedTuple):
    """The complete rows that have weight, for one target."""

    rows: Rows
    target: int
    fitted: Floats
    residuals: Floats
    weights: Floats

    @classmethod
    def of(cls, fit: Fit, X: Any, y: Any, weights: Any, absorb: Any, target: int) -> Observations:
        predictor = fit.predictor
        predictor.require_target(y)
        reading, weights = predictor.reading(X, y, weights, absorb)
        rows = open_rows(X, y, weights, None, absorb, reading=reading)
        predictor.for_shift(rows).check_values()
        if not len(rows := predictor.predictable(rows).observations()):
            raise InputError("There is no complete row to draw.")
        with rows.scope():
            each = predictor.fitted(rows), predictor.unexplained(rows)
            fitted, residuals = (to_host(own)[:, target] for own in each)
        return cls(rows, target, fitted, residuals, to_host(rows.map_rows(_weight_kernel)))


class Profile(NamedTuple):
    name: str
    #: For each observation: the input, and the fit there with the others held.
    x: Floats
    heights: Floats
    grid: Floats
    curve: Floats
    #: The grid's rows, as `predict` takes them.
    inputs: Any
    #: Where the input is categorical, x counts among these.
    levels: list[str] | None = None


def along_feature(fit: Fit, seen: Observations, feature: str | int | None) -> Profile:
    """The other features are at their means."""
    column, solution = _position(fit.terms, feature), fit.solution
    x = to_host(seen.rows.map_rows(_feature_kernel, column=column))
    slopes, factor = solution.coef[:, seen.target], solution.factor
    held, base = np.zeros_like(slopes), np.mean(seen.fitted - slopes[column] * x)
    if factor is not None and solution.effects is None:
        held = to_host(factor.on(HOST).means)[: len(slopes)]
        base = solution.intercept[seen.target] + held @ slopes - held[column] * slopes[column]
    inputs = np.tile(held, (_GRID, 1))
    inputs[:, column] = grid = np.linspace(x.min(), x.max(), _GRID)
    slope = slopes[column]
    return Profile(fit.terms[column], x, base + slope * x, grid, base + slope * grid, inputs)


def along_variable(
    fit: Fit, model: Model, X: Any, seen: Observations, variable: str | int | None
) -> Profile:
    """Through all of its terms. Other numbers are at their means, other labels and flags at their
    commonest, and absorbed effects at their mean."""
    import pandas

    model = replace(model, absorbed=())
    uses, index = combined(model.uses(with_targets=False)), as_key(seen.rows.index)
    name = list(uses)[_position(list(uses), variable)]
    columns = Columns.of(dask.in_memory({"X": X})["X"], uses)
    raw = {own: columns.as_pandas(own).iloc[index] for own in uses}

    def is_discrete(own: str) -> bool:
        labelled = uses[own] & (Use.LABELS | Use.TEXT) or columns.has_labels(own)
        return bool(labelled or raw[own].isin([0, 1]).all())

    held = {
        own: values.value_counts().index[0]
        if is_discrete(own)
        else np.average(values.to_numpy(float), weights=seen.weights)
        for own, values in raw.items()
    }
    predictor = replace(fit.predictor, formula=model, effects=None, unseen="nan")
    with seen.rows.scope():
        of_plane = to_host(seen.rows.map_rows(predict_kernel, predictor.plane))[:, seen.target]
    of_effects = np.average(seen.fitted - of_plane, weights=seen.weights)

    def at(values: HostArray) -> tuple[Floats, Any]:
        inputs = pandas.DataFrame(held | {name: values})
        heights = to_host(predictor.predict(inputs)).reshape(len(values), -1)[:, seen.target]
        return heights + of_effects, inputs

    if is_discrete(name):
        codes, levels = raw[name].factorize(sort=True)
        curve, inputs = at(levels)
        places = np.arange(len(levels), dtype=float)
        return Profile(name, codes, curve[codes], places, curve, inputs, list(map(str, levels)))
    x = raw[name].to_numpy(float)
    grid = np.linspace(x.min(), x.max(), _GRID)
    return Profile(name, x, at(x)[0], grid, *at(grid))


def _position(names: list[str] | tuple[str, ...], feature: str | int | None) -> int:
    if feature is None and len(names) == 1:
        return 0
    if isinstance(feature, str) and feature in names:
        return names.index(feature)
    if feature is not None and feature in range(len(names)):
        return int(feature)
    raise InputError(f"feature must be one of {listing(names)}, or its position; got {feature!r}.")


def _feature_kernel(backend: Backend, block: Block, *, column: int) -> Array:
    return block.X.columns(column, column + 1).shifted(backend, None).to_dense()[:, 0]


def _weight_kernel(backend: Backend, block: Block) -> Array:
    return block.weights_like(backend, block.y.column(backend, 0))
