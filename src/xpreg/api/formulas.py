"""`fit_formula`."""

from __future__ import annotations

import inspect
import re
from collections import ChainMap
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

import numpy as np

from xpreg.api.job import SQUARED, Job
from xpreg.backends import Mask, to_host
from xpreg.data import Reading, open_rows
from xpreg.data.files.csv.options import CsvOptions
from xpreg.data.groups import open_groups
from xpreg.errors import InputError, InputTypeError, renamed
from xpreg.formula import Arguments, Use, parsing, sources, survey
from xpreg.formula.model import combined
from xpreg.inference import Covariance
from xpreg.losses import Loss
from xpreg.result.fit import Fit
from xpreg.solve import Problem, Solver

#: A name between backticks, or a word that is no function.
_NAME = re.compile(r"`([^`]+)`|(?<![\w.])([^\W\d][\w.]*)(?![\w.]|\s*\()")


def fit_formula(
    formula: str,
    data: Any,
    *,
    sample_weight: Any = None,
    fit_intercept: bool = True,
    alpha: Any = 0.0,
    l1: Any = 0.0,
    bounds: Any = None,
    standardize: bool = False,
    loss: Loss = SQUARED,
    solver: Solver | None = None,
    backend: str | None = None,
    cov_type: str | Covariance = "classical",
    groups: Any = None,
    absorb: str | Sequence[str] | None = None,
    missing: str = "raise",
    progress: bool | None = None,
    decimal: str | None = None,
    na_values: str | float | Sequence[str | float] | None = None,
    encoding: str = "utf-8",
    context: Mapping[str, Any] | bool = True,
) -> Fit:
    """Fit a formula such as ``"log(wage) ~ educ * sex + I(exper**2) | firm + year"``.

    The other keywords are those of `fit` and, for CSV, of `read_batches`.

    :param formula: in formulaic's grammar. The columns after ``|`` are absorbed.
    :param data: anything that `read_batches` takes, or a dict of columns.
    :param sample_weight: a column's name or, for a frame in memory, the weights.
    :param fit_intercept: False is the same as ``- 1`` in the formula.
    :param groups: one or two columns' names or, for a frame in memory, the labels.
    :param absorb: names of more columns to absorb.
    :param context: the names that Python code in the formula may use: by default the caller's.
        False allows only the functions that a saved fit can hold, as for untrusted text.
    """
    if not isinstance(formula, str):
        raise InputTypeError(f"formula must be text such as 'y ~ x'; got {type(formula).__name__}.")
    problem = Problem.of(fit_intercept, alpha, l1, bounds, standardize, loss)
    job = Job.plan(problem, solver, cov_type, groups, progress)
    job.require_groups(groups)
    reading = job.reading(backend, missing)
    options = CsvOptions.of(decimal, na_values, encoding)
    if (more_effects := _names(absorb)) is None and absorb is not None:
        raise InputTypeError("With a formula, absorb names columns of the data.")
    weight, clusters = sample_weight if isinstance(sample_weight, str) else None, _names(groups)
    sample_weight, groups = None if weight else sample_weight, None if clusters else groups
    roles = [*filter(None, [weight]), *(clusters or ()), *(more_effects or ())]
    words = [quoted or word for quoted, word in _NAME.findall(formula)]
    if context is True:
        caller = inspect.stack(0)[1].frame
        context = ChainMap(caller.f_locals, caller.f_globals)

    with ExitStack() as cleanup:
        source = sources.open_data(data, words + roles, options, cleanup)
        parsed = parsing.parse(formula, source.header, roles, None if context is False else context)
        parsed = parsed.with_options(problem.fit_intercept, more_effects or ())
        job = replace(job, problem=replace(job.problem, fit_intercept=parsed.has_intercept))
        if not (parsed.terms or problem.is_unpenalised):
            raise InputError(f"The formula {formula!r} has no slope to penalise or bound.")
        if parsed.absorbed:
            job.check_absorbing()
        if isinstance(source, sources.Files):
            source.doubts_missing_words = missing == "drop" and na_values is None
        uses = [(weight, Use.NUMBERS)] if weight else []
        uses += [(name, Use.LABELS) for name in clusters or ()]
        source.select(combined([*survey.uses(parsed), *uses]))
        allowed = _allowed(source, sample_weight, groups)
        labels = [*(clusters or ()), *(name for effect in parsed.absorbed for name in effect)]
        model = survey.learn(
            parsed, source, survey.Observed(weight, labels, missing == "drop", allowed)
        )
        if not source.in_memory:
            model.require_by_row("and a stream has only some at a time")
        in_folds = job.problem.search is not None and not job.problem.search.plan.by_groups
        arguments = Arguments(model, True, weight=weight, groups=() if in_folds else clusters or ())
        reading = replace(reading, convert=arguments)
        if isinstance(source, sources.InMemory):
            frame = source.frame.to_native()
            if in_folds and clusters:
                groups = source.sample().labels(clusters[0]).codes
            groups = job.labels(frame, None, groups)
            return job.run_on_data(
                source.sample(), None, sample_weight, groups, None, reading, model
            )
        groups = job.labels(None, None, groups)
        if isinstance(source, sources.OnDask):
            return job.run_on_data(source.frame, None, None, groups, None, reading, model)
        assert isinstance(source, sources.Scanned)
        if job.rereads or parsed.absorbed:
            source.allow_rereading()
        return job.run_on_batches(source, {"groups": groups}, reading, model)


def _names(value: Any) -> list[str] | None:
    """`value`, if it names columns. A longer list of text is labels."""
    if isinstance(value, str):
        return [value]
    is_list = isinstance(value, list | tuple) and len(set(map(type, value))) == 1
    if is_list and isinstance(value[0], str) and len(set(value)) == len(value):
        return list(value)
    return None


def _allowed(source: sources.Data, weights: Any, groups: Any) -> Mask | None:
    """The rows that may be observations, going by the arguments that are no names."""
    if weights is None and groups is None:
        return None
    if not source.in_memory:
        raise InputTypeError(
            "Unless the data is a frame in memory, sample_weight and groups are names."
        )
    masks = {} if groups is None else {"groups": ~open_groups("groups", groups).missing}
    if weights is not None:
        with renamed("X", "sample_weight"):
            table = open_rows(weights, None, reading=Reading()).X
        with table.home.scope():
            masks["sample_weight"] = to_host(table.read(range(len(table)))).reshape(-1) > 0
    for name, mask in masks.items():
        if len(mask) != (n_rows := len(source.sample())):
            raise InputError(f"The data has {n_rows} rows but {name} has {len(mask)}.")
    return np.asarray(np.all(list(masks.values()), axis=0))
