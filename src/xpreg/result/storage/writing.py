"""From a result to the keys of a file."""

from __future__ import annotations

import json
from typing import Any

import numpy as np

from xpreg.backends import to_host
from xpreg.data import Column, Counts, Schema
from xpreg.data.files.paths import PathLike
from xpreg.data.files.replacing import replacing
from xpreg.inference import COVARIANCES
from xpreg.losses import Huber, LogCosh, Loss, Quantile, Squared
from xpreg.result.storage import effects, formula
from xpreg.result.storage.contents import (
    COVARIANCE_ARRAYS,
    PENALTY_ARRAYS,
    StoredFit,
    StoredStatistics,
)
from xpreg.solve import LassoPath, Solution


def write(path: PathLike, stored: StoredFit | StoredStatistics) -> None:
    version = 1
    if isinstance(stored, StoredFit):
        solution = stored.solution
        header, arrays = _fit_header(stored), _solution_arrays(solution)
        if not _is_one_ridge_penalty(solution):
            version, penalty = 2, solution.penalty
            del header["alpha"]
            header["standardize"] = penalty.standardize
            header["path"] = "l1" if isinstance(solution.path, LassoPath) else "alpha"
            arrays |= {name: getattr(penalty, name) for name in PENALTY_ARRAYS}
        if stored.covariance.roots is not None:
            arrays["roots"] = stored.covariance.roots
        more_header, more_arrays = _of_version_3(stored)
        if more_header or more_arrays or stored.covariance.name not in COVARIANCES:
            version, header, arrays = 3, header | more_header, arrays | more_arrays
        factor, counts = solution.factor, solution.counts
    else:
        header, arrays = {"kind": "statistics", "missing": stored.missing}, {}
        factor, counts = stored.factor, stored.factor.counts
    if factor is not None:
        arrays |= {"R": to_host(factor.R), "shift": to_host(factor.shift)}
        if factor.error:
            header["factor_error"] = factor.error
    text = json.dumps(header | _counts(counts))
    with replacing(path) as file:
        np.savez(file, xpreg_version=version, header=text.encode(), **arrays)


def _of_version_3(stored: StoredFit) -> tuple[dict[str, Any], dict[str, Any]]:
    solution, header = stored.solution, dict[str, Any]()
    arrays = {name: getattr(stored.covariance, name) for name in COVARIANCE_ARRAYS}
    arrays = {name: array for name, array in arrays.items() if array is not None}
    if stored.formula is not None:
        header["formula"] = formula.encode(stored.formula)
    if solution.effects is not None:
        header["effects"], of_effects = effects.encode(solution.effects)
        header["effects"] |= {
            "names": solution.schema.effects,
            "n_absorbed": solution.schema.n_absorbed,
            "n_singletons": solution.counts.n_singletons,
        }
        arrays |= of_effects
    return header, arrays


def _is_one_ridge_penalty(solution: Solution) -> bool:
    penalty = solution.penalty
    numbers = all(isinstance(getattr(penalty, name), float) for name in PENALTY_ARRAYS)
    plain = numbers and penalty.is_smooth and not penalty.standardize
    return plain and not isinstance(solution.path, LassoPath)


def _fit_header(stored: StoredFit) -> dict[str, Any]:
    solution, covariance = stored.solution, stored.covariance
    solver = {} if solution.solver in (None, "ClosedForm") else {"solver": solution.solver}
    n_groups = (
        covariance.n_groups[0] if len(covariance.n_groups) == 1 else covariance.n_groups or None
    )
    return solver | {
        "kind": "fit",
        "missing": stored.missing,
        "fit_intercept": solution.fit_intercept,
        "alpha": solution.penalty.alpha,
        "loss": _loss(solution.loss),
        "rank": solution.rank,
        "dependent": solution.dependent,
        "converged": solution.converged,
        "robust": None if covariance.roots is None else [covariance.name, n_groups],
        "anchor": solution.shifted is not None,
        "share_explained": solution.share_explained is not None,
    }


def _solution_arrays(solution: Solution) -> dict[str, Any]:
    arrays: dict[str, Any] = {
        "coef": solution.coef,
        "intercept": solution.intercept,
        "residual_norm": solution.residual_norm,
        "total_norm": solution.total_norm,
        "history": solution.history,
    }
    if (shifted := solution.shifted) is not None:
        arrays |= {"anchor_shift": shifted.shift, "anchor_level": shifted.intercept}
    if solution.share_explained is not None:
        arrays["share_explained"] = solution.share_explained
    if (path := solution.path) is not None:
        arrays |= {"path_alphas": path.alphas, "path_scores": path.scores}
        arrays |= {"path_coefs": path.coefs, "path_intercepts": path.intercepts}
    return arrays


def _loss(loss: Loss) -> list[Any]:
    """A subclass is the user's code, as a Custom loss is."""
    if type(loss) is Huber:
        return ["Huber", {"delta": loss.delta}]
    if type(loss) is Quantile:
        return ["Quantile", {"q": loss.q}]
    plain: dict[type, str] = {Squared: "Squared", LogCosh: "LogCosh"}
    return [plain.get(type(loss), "Custom"), {}]


def _counts(counts: Counts) -> dict[str, Any]:
    return {
        "tally": {
            "schema": _schema(counts.schema),
            "n_rows": counts.n_rows,
            "n_obs": counts.n_obs,
            "n_dropped": counts.n_dropped,
            "log_weight": counts.log_weight,
        },
        "levels": {
            "observed": sorted(counts.observed, key=repr),
            "excluded": sorted(counts.excluded, key=repr),
        },
    }


def _schema(schema: Schema) -> dict[str, Any]:
    return {
        "roundoff": schema.roundoff,
        "columns": None if schema.columns is None else list(map(_column, schema.columns)),
        "n_targets": schema.n_targets,
        "single_target": schema.single_target,
        "target_names": schema.target_names,
        "dtype": schema.dtype,
    }


def _column(column: Column) -> dict[str, Any]:
    return {
        "name": column.name,
        "levels": column.levels,
        "first_coded": column.first_coded,
        "unseen": column.unseen,
    }
