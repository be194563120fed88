"""From the keys of a file, each of which is checked, to a result."""

from __future__ import annotations

import json
import math
import os
import re
from dataclasses import replace
from typing import Any

import numpy as np

from xpreg import backends
from xpreg.backends import HOST, Backend, Floats, UserArray, to_host
from xpreg.data import ROUNDOFF, Column, Counts, Schema, levels
from xpreg.data.files.paths import PathLike
from xpreg.data.levels import Level, LevelSet
from xpreg.errors import FileError, InputError
from xpreg.factor import Factor
from xpreg.inference import COVARIANCES, CovarianceEstimate
from xpreg.losses import Custom, Huber, LogCosh, Loss, Quantile, Squared
from xpreg.result.storage import effects, formula
from xpreg.result.storage.archive import Archive
from xpreg.result.storage.contents import (
    PENALTY_ARRAYS,
    VERSION,
    StoredFit,
    StoredStatistics,
    require,
)
from xpreg.solve import LassoPath, Penalty, PenaltyPath, RidgePath, ShiftedIntercept, Solution

#: For an axis whose length the header does not give. The file's size bounds it.
_ANY = range(2**62)
#: Earlier files list no levels. In those, a level with less of the weight had no observation.
_LEAST_SHARE = 1e-13


def read(path: PathLike, backend: Backend) -> StoredStatistics | StoredFit:
    try:
        file = open(os.path.expanduser(path), "rb")  # noqa: SIM115
    except OSError as error:
        raise FileError(f"{path} cannot be read: {error.strerror or error}.") from error
    try:
        with file:
            archive = Archive(file)
            if (version := archive.scalar("xpreg_version", "i")) <= VERSION:
                require(version > 0)
                stored = _decode(json.loads(archive.scalar("header", "S")), archive, backend)
                archive.require_all_read()
                return stored
    except Exception as error:  # The parsers of zip, npy and JSON raise a dozen kinds.
        raise FileError(
            f"{path} is not a file that xpreg saved, or it is truncated or damaged."
        ) from error
    raise FileError(
        f"{path} has format version {version}, newer than the {VERSION} that this xpreg reads. "
        "Upgrade xpreg."
    )


def _is_count(value: object, most: float) -> bool:
    return type(value) is int and 0 <= value <= most


def _numbers(archive: Archive, name: str, *shape: int | range) -> Floats:
    array = archive.floats(name, *shape)
    require(not np.isnan(array).any())
    return array


def _decode(header: Any, archive: Archive, backend: Backend) -> StoredStatistics | StoredFit:
    require(header["kind"] in ("fit", "statistics"), header["missing"] in ("raise", "drop"))
    counts, factor = _counts(header), None
    if header["kind"] == "statistics" or header["rank"] is not None:
        factor = _factor(header, archive, counts)
        counts, factor = factor.counts, factor.on(backends.algebra(backend, factor.R.shape[1]))
        if header["kind"] == "statistics":
            return StoredStatistics(factor, header["missing"])
    solution = _solution(header, archive, counts, factor)
    if "effects" in header:
        require(solution.shifted, factor, not solution.fit_intercept)
        solution = replace(
            solution, effects=effects.decode(header["effects"], archive, counts.schema)
        )
    model = formula.decode(header["formula"], counts.schema) if "formula" in header else None
    return StoredFit(solution, header["missing"], _covariance(header, archive, counts), model)


def _counts(header: Any) -> Counts:
    stored = header["tally"]
    absorbed = header.get("effects", {"names": [], "n_absorbed": 0, "n_singletons": 0})
    schema = replace(
        _schema(stored["schema"]),
        effects=tuple(absorbed["names"]),
        n_absorbed=absorbed["n_absorbed"],
    )
    observed, excluded = levels.declared(schema.columns), frozenset[tuple[str, Level]]()
    if "levels" in header:
        observed = frozenset(map(tuple, header["levels"]["observed"]))
        excluded = frozenset(map(tuple, header["levels"]["excluded"]))
    counts = Counts(
        schema,
        n_rows=stored["n_rows"],
        n_obs=stored["n_obs"],
        n_dropped=stored["n_dropped"],
        log_weight=stored["log_weight"],
        observed=observed,
        excluded=excluded,
        n_singletons=absorbed["n_singletons"],
    )
    require(
        _is_count(counts.n_rows, math.inf),
        _is_count(counts.n_dropped, counts.n_rows),
        _is_count(counts.n_obs, counts.n_kept),
        _is_count(counts.n_singletons, counts.n_kept - counts.n_obs),
        _is_count(schema.n_absorbed, counts.n_obs),
        all(isinstance(name, str | None) for name in schema.effects),
        math.isfinite(counts.log_weight),
    )
    return counts


def _schema(stored: Any) -> Schema:
    schema = Schema(
        roundoff=tuple(stored["roundoff"]),
        columns=None if stored["columns"] is None else tuple(map(_column, stored["columns"])),
        n_targets=stored["n_targets"],
        single_target=stored["single_target"],
        target_names=_tuple_or_none(stored["target_names"]),
        dtype=stored["dtype"],
    )
    columns, targets = schema.columns or (), schema.target_names
    require(
        schema.dtype in ROUNDOFF,
        schema.roundoff or schema.columns == (),
        all(0 < roundoff < 1 for roundoff in schema.roundoff),
        _is_count(schema.n_targets, 1 if schema.single_target else math.inf) and schema.n_targets,
        targets is None or len(targets) == schema.n_targets,
        all(isinstance(name, str) for name in targets or ()),
        schema.columns is None or sum(c.n_features for c in columns) == schema.n_features,
    )
    return schema


def _column(stored: Any) -> Column:
    column = Column(
        name=stored["name"],
        levels=_tuple_or_none(stored["levels"]),
        first_coded=stored["first_coded"],
        unseen=tuple(stored["unseen"]),
    )
    require(
        isinstance(column.name, str),
        _is_count(column.first_coded, 1),
        all(isinstance(level, Level) for level in (*(column.levels or ()), *column.unseen)),
    )
    return column


def _tuple_or_none(values: Any) -> tuple[Any, ...] | None:
    require(values is None or isinstance(values, list))
    return None if values is None else tuple(values)


def _factor(header: Any, archive: Archive, counts: Counts) -> Factor:
    schema, error = counts.schema, header.get("factor_error", 0.0)
    R = _numbers(archive, "R", range(schema.n_features + 3), schema.n_augmented)
    shift = _numbers(archive, "shift", schema.n_augmented - 1)
    factor = Factor(HOST, HOST.from_host(R), HOST.from_host(shift), counts, error)
    require((factor.root_weight > 0) == (counts.n_obs > 0), 0 <= error < 1)
    if "levels" in header:
        return factor
    return replace(factor, counts=replace(counts, observed=_levels_with_weight(factor)))


def _levels_with_weight(factor: Factor) -> LevelSet:
    """A dummy's mean is its level's share of the weight."""
    if factor.root_weight == 0:
        return frozenset()
    means, found = iter(to_host(factor.means).tolist()), set()
    for column in factor.schema.columns or ():
        shares = [next(means) for _ in range(column.n_features)]
        if column.levels is not None:
            shares = [1 - sum(shares)] * column.first_coded + shares
            pairs = zip(column.levels, shares, strict=True)
            found |= {(column.name, level) for level, share in pairs if share >= _LEAST_SHARE}
    return frozenset(found)


def _solution(header: Any, archive: Archive, counts: Counts, factor: Factor | None) -> Solution:
    d, k = counts.schema.n_features, counts.schema.n_targets
    require(
        header["rank"] is None or _is_count(header["rank"], d),
        all(_is_count(column, d - 1) for column in header["dependent"]),
        isinstance(header["fit_intercept"], bool),
        isinstance(header["converged"], bool),
        counts.n_obs > 0,
    )
    shifted = share = None
    if header.get("anchor"):
        shift = _numbers(archive, "anchor_shift", d + k)
        shifted = ShiftedIntercept(shift, _numbers(archive, "anchor_level", k))
    if header.get("share_explained"):
        share = archive.floats("share_explained", k)
    history, penalty = archive.floats("history", _ANY), _penalty(header, archive, counts.schema)
    solver = header.get("solver", None if len(history) else "ClosedForm")
    require(solver is None or isinstance(solver, str))
    return Solution(
        solver=solver,
        fit_intercept=header["fit_intercept"],
        penalty=penalty,
        loss=_loss(*header["loss"]),
        counts=counts,
        coef=_numbers(archive, "coef", d, k),
        intercept=_numbers(archive, "intercept", k),
        residual_norm=archive.floats("residual_norm", k),
        total_norm=archive.floats("total_norm", k),
        shifted=shifted,
        factor=factor,
        rank=header["rank"],
        dependent=tuple(header["dependent"]),
        path=_path(header, archive, counts.schema, penalty) if "path_alphas" in archive else None,
        history=tuple(history.tolist()),
        converged=header["converged"],
        share_explained=share,
    )


def _penalty(header: Any, archive: Archive, schema: Schema) -> Penalty:
    if "alpha" in header:
        return Penalty.of(float(header["alpha"]))
    most = max(schema.n_features, schema.n_targets)
    alpha, l1, *bounds = (archive.setting(name, most) for name in PENALTY_ARRAYS)
    return Penalty.of(alpha, l1, bounds, header["standardize"]).for_schema(schema)


def _loss(name: str, settings: Any) -> Loss:
    if name == "Huber":
        return Huber(settings["delta"])
    if name == "Quantile":
        return Quantile(settings["q"])
    return {"Squared": Squared(), "LogCosh": LogCosh(), "Custom": Custom(_not_saved, _not_saved)}[
        name
    ]


def _not_saved(prediction: UserArray, target: UserArray) -> UserArray:
    raise InputError("A Custom loss is code, which a saved fit does not hold. Pass the original.")


def _path(header: Any, archive: Archive, schema: Schema, penalty: Penalty) -> PenaltyPath:
    alphas = archive.floats("path_alphas", _ANY)
    each = (len(alphas),) if schema.single_target else (len(alphas), schema.n_targets)
    over = header.get("path", "alpha")
    per_target = over == "alpha" and np.ndim(penalty.alpha) > 0
    return {"alpha": RidgePath, "l1": LassoPath}[over](
        alphas=alphas,
        scores=archive.floats("path_scores", *(each if per_target else each[:1])),
        coefs=archive.floats("path_coefs", *each, schema.n_features),
        intercepts=archive.floats("path_intercepts", *each),
    )


def _covariance(header: Any, archive: Archive, counts: Counts) -> CovarianceEstimate:
    if not header["robust"]:
        return CovarianceEstimate()
    (name, stored), d, k = header["robust"], counts.schema.n_features, counts.schema.n_targets
    n_groups = tuple(stored) if isinstance(stored, list) else () if stored is None else (stored,)
    require(
        name in COVARIANCES or re.fullmatch(r"NeweyWest\(\d+\)", name),
        all(_is_count(count, counts.n_obs) for count in n_groups),
    )
    roots, negative, unmeasured = (
        archive.floats(key, k, d + 1, range(d + 2)) if key == "roots" or key in archive else None
        for key in ("roots", "negative_roots", "unmeasured")
    )
    noise = archive.floats("noise", k) if "noise" in archive else None
    return CovarianceEstimate(name, roots, n_groups, negative, unmeasured, noise)
