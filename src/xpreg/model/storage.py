"""The file format: one `.npz` of float64 arrays and a JSON header, with no pickle."""

from __future__ import annotations

import json
import os
import shutil
import uuid
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, fields, replace
from pathlib import Path
from typing import IO, Any, NamedTuple

from xpreg import backends, losses
from xpreg.backends import HOST, Array, Backend, host
from xpreg.closed_form import RidgePath, Summary
from xpreg.data import Column, Schema, Tally
from xpreg.data.paths import PathLike
from xpreg.errors import FileError, InputError
from xpreg.factor import Factor
from xpreg.model.robust import RobustCovariance
from xpreg.problem import Problem, Solution

VERSION = 1
_LOSSES: dict[str, Any] = {
    name: getattr(losses, name) for name in ("Squared", "Huber", "LogCosh", "Quantile")
}
_SOLUTION_ARRAYS = ("coef", "intercept", "residual_norm", "total_norm")


class StoredFit(NamedTuple):
    solution: Solution
    missing: str
    robust: RobustCovariance | None
    path: RidgePath | None


@contextmanager
def replacing(path: PathLike) -> Iterator[IO[bytes]]:
    """A file that takes the place of `path` only once it is whole."""
    target = Path(os.path.realpath(os.path.expanduser(path)))
    draft = target.with_name(f".xpreg-{uuid.uuid4().hex}.tmp")
    try:
        try:
            with open(draft, "xb") as file:
                if target.is_file():
                    shutil.copymode(target, draft)
                yield file
                file.flush()
                os.fsync(file.fileno())
            os.replace(draft, target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise FileError(f"{path} cannot be written: {error.strerror or error}.") from error


def save_summary(path: PathLike, summary: Summary, missing: str) -> None:
    _write(path, {"kind": "statistics", "missing": missing}, summary.tally, summary.factor, {})


def save_fit(
    path: PathLike,
    solution: Solution,
    missing: str,
    robust: RobustCovariance | None,
    ridge_path: RidgePath | None,
) -> None:
    problem, loss = solution.problem, solution.problem.loss
    built_in = type(loss) in _LOSSES.values()
    header = {
        "kind": "fit",
        "missing": missing,
        "fit_intercept": problem.fit_intercept,
        "alpha": problem.alpha,
        "loss": [type(loss).__name__, vars(loss)] if built_in else ["Custom", {}],
        "rank": solution.rank,
        "dependent": solution.dependent,
        "converged": solution.converged,
        "robust": robust and [robust.kind, robust.n_groups],
    }
    arrays = {name: getattr(solution, name) for name in (*_SOLUTION_ARRAYS, "history")}
    if robust is not None:
        arrays["roots"] = robust.roots
    if ridge_path is not None:
        arrays |= {f"path_{name}": values for name, values in vars(ridge_path).items()}
    _write(path, header, solution.tally, solution.factor, arrays)


def _write(
    path: PathLike,
    header: dict[str, Any],
    tally: Tally,
    factor: Factor | None,
    arrays: dict[str, Array],
) -> None:
    if factor is not None:
        factor = factor.on(HOST)
        arrays = arrays | {"R": factor.R, "shift": factor.shift}
    text = json.dumps(header | {"tally": asdict(tally)})
    with replacing(path) as file:
        host.write_arrays(file, {"xpreg_version": VERSION, "header": text.encode(), **arrays})


def read(path: PathLike, backend: Backend) -> tuple[Summary, str] | StoredFit:
    try:
        with open(os.path.expanduser(path), "rb") as file:
            arrays = host.read_arrays(file)
        version = int(arrays["xpreg_version"])
        if version <= VERSION:
            return _decode(json.loads(arrays["header"].item()), arrays, backend)
    except OSError as error:
        raise FileError(f"{path} cannot be read: {error.strerror or error}.") from error
    except (zipfile.BadZipFile, zlib.error, EOFError, LookupError, TypeError, ValueError) as error:
        raise FileError(
            f"{path} is not a file that xpreg saved, or it is truncated or damaged."
        ) from error
    raise FileError(
        f"{path} has format version {version}, newer than the {VERSION} that this xpreg reads. "
        "Upgrade xpreg."
    )


def _decode(
    header: Any, arrays: dict[str, Array], backend: Backend
) -> tuple[Summary, str] | StoredFit:
    tally = _tally(header["tally"])
    schema, factor = tally.schema, None
    width, targets = schema.n_features, schema.n_targets
    if "R" in arrays or header["kind"] == "statistics":
        R, shift = arrays["R"].reshape(-1, schema.width), arrays["shift"].reshape(schema.width - 1)
        factor = Factor(HOST, R, shift, width).on(backends.algebra(backend, schema.width))
        if header["kind"] == "statistics":
            return Summary(tally, factor), header["missing"]
    name, settings = header["loss"]
    loss = losses.Custom(_not_saved, _not_saved) if name == "Custom" else _LOSSES[name](**settings)
    solution = Solution(
        Problem(header["fit_intercept"], header["alpha"], loss),
        tally,
        arrays["coef"].reshape(width, targets),
        arrays["intercept"].reshape(targets),
        arrays["residual_norm"].reshape(targets),
        arrays["total_norm"].reshape(targets),
        factor=factor,
        rank=header["rank"],
        dependent=tuple(header["dependent"]),
        history=tuple(arrays["history"].tolist()),
        converged=header["converged"],
    )
    robust = path = None
    if header["robust"]:
        robust = RobustCovariance(header["robust"][0], arrays["roots"], header["robust"][1])
    if "path_alphas" in arrays:
        path = RidgePath(*(arrays[f"path_{field.name}"] for field in fields(RidgePath)))
    return StoredFit(solution, header["missing"], robust, path)


def _tally(stored: dict[str, Any]) -> Tally:
    schema = _with_tuples(stored["schema"])
    if schema["columns"] is not None:
        schema["columns"] = tuple(Column(**_with_tuples(column)) for column in schema["columns"])
    return replace(Tally(**stored), schema=Schema(**schema))


def _with_tuples(stored: dict[str, Any]) -> dict[str, Any]:
    return {
        key: tuple(value) if isinstance(value, list) else value for key, value in stored.items()
    }


def _not_saved(prediction: Array, target: Array) -> Array:
    raise InputError("A Custom loss is code, which a saved fit does not hold. Pass the original.")
