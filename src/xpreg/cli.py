"""The `xpreg` command."""

from __future__ import annotations

import csv
import io
import json
import math
import os
import re
import sys
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, TextIO

import click
import numpy as np

import xpreg
from xpreg import backends, losses
from xpreg.backends import compiled, to_host
from xpreg.data import Column
from xpreg.data.files.batches import read_features
from xpreg.data.files.formats import Piece
from xpreg.data.files.paths import find_files
from xpreg.data.files.replacing import replacing
from xpreg.errors import InputError, MissingDependencyError, XpregError, located
from xpreg.inference import COVARIANCES
from xpreg.progress import Progress
from xpreg.result import Fit
from xpreg.result.report import printable

_LOSSES = ("squared", "huber", "logcosh", "quantile")
#: Where a spreadsheet would start a cell, a sign that starts a formula.
_FORMULA = re.compile(r'(^|;|,(?! ))(?=[ "]*[=+@-])', re.MULTILINE)
_STATISTICS = ("noise_variance", "adjusted_r2", "log_likelihood", "aic", "bic")


def _split_names(context: Any, option: Any, values: Sequence[str]) -> list[str] | None:
    return [
        name.strip() for row in csv.reader("\n".join(values).splitlines()) for name in row
    ] or None


def _check_backend(context: Any, option: Any, name: str | None) -> str | None:
    """Before any file is read."""
    backends.chosen(name, backends.HOST)
    return name


_features = click.option(
    "--features",
    "-f",
    multiple=True,
    callback=_split_names,
    metavar="A,B",
    help="Feature columns. Put a name with a comma in double quotes.",
)
_backend = click.option(
    "--backend",
    callback=_check_backend,
    metavar="LIBRARY[:DEVICE]",
    help=f"Where to compute: {', '.join(backends.NAMES)}, or a device such as torch:cuda:1.",
)
_progress = click.option(
    "--progress/--no-progress", default=None, help="By default, shown on long runs in a terminal."
)
_paths = click.argument("paths", metavar="FILE...", nargs=-1, required=True)


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(xpreg.__version__, prog_name="xpreg")
def command() -> None:
    """Linear regression on Parquet and CSV files of any length."""


@command.command()
@_paths
@click.option("--target", "-t", multiple=True, required=True, help="The column to predict.")
@_features
@click.option("--weight", "-w", help="A column of sample weights.")
@click.option("--loss", type=click.Choice(_LOSSES), default="squared", show_default=True)
@click.option("--quantile", "-q", type=float, help="For --loss quantile.  [default: 0.5]")
@click.option("--delta", type=float, help="For --loss huber. By default it follows the data.")
@click.option("--alpha", type=float, default=0.0, help="The ridge penalty.")
@click.option("--intercept/--no-intercept", default=True)
@click.option("--cov-type", type=click.Choice(COVARIANCES), default="classical", show_default=True)
@click.option("--groups", help="A column of labels, for --cov-type cluster.")
@click.option("--missing", type=click.Choice(["raise", "drop"]), default="raise", show_default=True)
@_backend
@click.option("--save", metavar="MODEL", help="Write the fit to this .npz file.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON in place of the summary.")
@_progress
def fit(
    paths: Sequence[str],
    target: Sequence[str],
    features: list[str] | None,
    weight: str | None,
    loss: str,
    quantile: float | None,
    delta: float | None,
    intercept: bool,
    groups: str | None,
    save: str | None,
    as_json: bool,
    **options: Any,
) -> None:
    """Fit a model to files, folders or globs. By default every other column is a feature."""
    if (groups is None) == COVARIANCES[options["cov_type"]].uses_groups:
        raise InputError("--groups and --cov-type cluster go together.")
    options |= {"loss": _loss(loss, quantile, delta), "fit_intercept": intercept}
    targets = target[0] if len(target) == 1 else target
    batches = xpreg.read_batches(
        paths, target=targets, features=features, weight=weight, groups=groups
    )
    _check_destination(save, batches.files)
    result = xpreg.fit_batches(batches, **options)
    if save is not None:
        result.save(save)
    text = json.dumps(_plain(_facts(result)), indent=2) if as_json else _inert(result.summary())
    _write(text + "\n")


@command.command()
@click.argument("model")
@_paths
@_features
@click.option("--interval", type=click.Choice(["prediction", "mean"]), help="Add its two ends.")
@click.option("--level", type=float, default=0.95, show_default=True, help="Of the interval.")
@_backend
@click.option("--output", "-o", metavar="CSV", help="Write here in place of standard output.")
@_progress
def predict(
    model: str,
    paths: Sequence[str],
    features: list[str] | None,
    interval: str | None,
    level: float,
    backend: str | None,
    output: str | None,
    progress: bool | None,
) -> None:
    """Print a saved fit's predictions as CSV, a line for each row of the files."""
    result = xpreg.load(model, backend=backend)
    if not isinstance(result, Fit):
        raise InputError(f"{model} holds statistics, not a fit. Save one with stats.fit().save().")
    if (columns := result.schema.columns) is None and features is None:
        raise InputError(f"{model} has no column names. List its columns in order, in --features.")
    if columns is not None and features is not None:
        raise InputError(f"{model} names its own columns. Leave out --features.")
    sources = find_files(paths)
    _check_destination(output, [*sources, Path(os.path.expanduser(model))])
    columns = columns or tuple(map(Column, features or ()))
    tables = read_features(sources, columns, blanks=result.missing == "drop")
    with Progress(progress, "rows") as bar:
        chunks = _predictions(result, tables, interval, level, bar)
        if output is None:
            for chunk in chunks:
                _write(chunk)
        else:
            with replacing(output) as file:
                file.writelines(chunk.encode() for chunk in chunks)


@command.command("backends")
def list_backends() -> None:
    """List the array libraries that are installed, their devices, and the CPU kernels in use."""
    for name in backends.NAMES:
        try:
            found = ", ".join(backends.devices(name)) or "installed, but finds no device"
        except MissingDependencyError:
            found = "not installed"
        kernels = f"; kernels: {compiled.describe()}" if name == "numpy" else ""
        click.echo(f"{name:6} {found}{kernels}")


def _loss(name: str, quantile: float | None, delta: float | None) -> losses.Loss:
    for option, value, owner in (("--quantile", quantile, "quantile"), ("--delta", delta, "huber")):
        if value is not None and name != owner:
            raise InputError(f"{option} goes with --loss {owner}.")
    if name == "quantile":
        return losses.Quantile(0.5 if quantile is None else quantile)
    return {"squared": losses.Squared(), "huber": losses.Huber(delta)}.get(name, losses.LogCosh())


def _check_destination(destination: str | None, sources: Sequence[Path]) -> None:
    """Refuse now what would fail after a long run, or overwrite its input."""
    if destination is None:
        return
    path = Path(os.path.expanduser(destination))
    if path.is_dir() or not path.absolute().parent.is_dir():
        raise InputError(f"{destination} cannot be written: name a file in a folder that exists.")
    if path.exists() and any(map(path.samefile, sources)):
        raise InputError(f"{destination} is one of the inputs. Write to another file.")


def _facts(result: Fit) -> dict[str, Any]:
    names = ["coef", "intercept", "feature_names", "target_names", "n_obs", "n_dropped", "rank"]
    names += ["rss", "r2", "share_explained", "condition_number", "alpha", "converged"]
    if not result.why_no_inference:
        names += ["cov_type", "stderr", "intercept_stderr", *_STATISTICS]
    facts = {name: getattr(result, name) for name in names}
    return facts | {"loss": repr(result.loss), "table": result.table()}


def _plain(value: Any) -> Any:
    """`value` as JSON has it, with null for a number that is not finite."""
    if backends.of(value) is not None:
        value = to_host(value).tolist()
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _predictions(
    result: Fit, pieces: Iterator[Piece], interval: str | None, level: float, bar: Progress
) -> Iterator[str]:
    schema = result.schema
    names = schema.target_names or range(schema.n_targets)
    suffixes = [""] if schema.single_target else [_inert(printable(f"_{name}")) for name in names]
    kinds = ["prediction", "lower", "upper"] if interval else ["prediction"]
    header = [[kind + suffix for kind in kinds for suffix in suffixes]]
    for file, table, numbering, _ in pieces:
        with located(str(file)):
            result.predictor.check(result.predictor.open(table, numbering=numbering))
            ends = result.predict_interval(table, level, interval) if interval else ()
            columns = list(map(to_host, (result.predict(table), *ends)))
        yield _as_csv(header + np.column_stack(columns).tolist())
        header = []
        bar.advance(len(table))
    yield _as_csv(header)


def _as_csv(rows: list[list[Any]]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(rows)
    return text.getvalue()


def _inert(text: str) -> str:
    """`text`, with an apostrophe before whatever a spreadsheet would take for a formula."""
    return _FORMULA.sub(r"\1'", text)


def _write(text: str, stream: TextIO | None = None) -> None:
    """A letter that the console's encoding lacks is written as an escape."""
    encoding = (stream or sys.stdout).encoding or "utf-8"
    click.echo(text.encode(encoding, "backslashreplace").decode(encoding), stream, nl=False)


def _say(kind: str, message: object) -> None:
    _write(f"{kind}: {printable(' '.join(str(message).split()))}\n", sys.stderr)


def main(arguments: Sequence[str] | None = None) -> None:
    """Run the command. A user's mistake is one line on standard error, and status 1 or 2."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("default", xpreg.errors.XpregWarning)
            warnings.showwarning = lambda message, *_, **__: _say("Warning", message)
            status = command.main(arguments, "xpreg", standalone_mode=False)
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        status = error.exit_code
    except click.ClickException as error:
        _say("Error", error.format_message())
        status = error.exit_code
    except XpregError as error:
        _say("Error", str(error).replace("missing='drop'", "`xpreg fit --missing drop`"))
        status = 1
    except click.Abort:
        status = 130
    sys.exit(status)
