"""The `xpreg` command."""

from __future__ import annotations

import csv
import json
import math
import os
import re
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TextIO

import click

import xpreg
from xpreg import backends, losses
from xpreg.backends import compiled, to_host
from xpreg.data import Column
from xpreg.data.files.csv.options import CsvOptions
from xpreg.data.files.dataset import Dataset
from xpreg.data.files.paths import find_files
from xpreg.data.files.scan import require_arrow
from xpreg.errors import InputError, MissingDependencyError, XpregError
from xpreg.inference import COVARIANCES
from xpreg.progress import Progress
from xpreg.result import Fit
from xpreg.result.file_predictions import FilePredictions
from xpreg.result.report import printable

_LOSSES = ("squared", "huber", "logcosh", "quantile")
#: Where a spreadsheet would start a cell, a sign that starts a formula.
_FORMULA = re.compile(r'(^|;|,(?! ))(?=[ "]*[=+@-])', re.MULTILINE)
_CV, _NEWEY_WEST = "cv", "newey-west"
_STATISTICS = ("noise_variance", "adjusted_r2", "log_likelihood", "aic", "bic")


def _split_names(context: Any, option: Any, values: Sequence[str]) -> list[str] | None:
    return [
        name.strip() for row in csv.reader("\n".join(values).splitlines()) for name in row
    ] or None


def _numbers(context: Any, option: Any, text: str | None) -> float | list[float] | None:
    if text is None:
        return None
    numbers = [click.FLOAT(part, option, context) for part in text.split(",")]
    return numbers if len(numbers) > 1 else numbers[0]


def _penalty(context: Any, option: Any, text: str) -> Any:
    return _CV if text.lower() == _CV else _numbers(context, option, text)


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
_decimal = click.option(
    "--decimal", type=click.Choice([".", ","]), help="In CSV. By default, as the numbers show."
)
_na = click.option(
    "--na", "na_values", multiple=True, metavar="WORD", help="One more missing value in CSV."
)
_encoding = click.option("--encoding", default="utf-8", show_default=True, help="That of CSV.")


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(xpreg.__version__, prog_name="xpreg")
def command() -> None:
    """Linear regression on CSV, Parquet and Arrow files of any length."""


@command.command()
@_paths
@click.option("--target", "-t", multiple=True, help="The column to predict.")
@_features
@click.option(
    "--formula",
    metavar="FORMULA",
    help="In place of --target and --features, such as 'log(y) ~ x * kind | firm'.",
)
@click.option(
    "--absorb",
    multiple=True,
    callback=_split_names,
    metavar="A,B",
    help="Columns whose levels each get a fixed effect.",
)
@click.option("--weight", "-w", help="A column of sample weights.")
@click.option("--loss", type=click.Choice(_LOSSES), default="squared", show_default=True)
@click.option("--quantile", "-q", type=float, help="For --loss quantile.  [default: 0.5]")
@click.option("--delta", type=float, help="For --loss huber. By default it follows the data.")
@click.option(
    "--alpha",
    default="0",
    callback=_penalty,
    metavar="A[,B...]|cv",
    help="The ridge penalty, one for each target, or cv to choose it.",
)
@click.option(
    "--l1",
    default="0",
    callback=_penalty,
    metavar="A[,B...]|cv",
    help="The L1 penalty, one for each feature, or cv to choose it.",
)
@click.option(
    "--folds",
    metavar="K|COLUMN",
    help="For cv: a number of folds, or a column of fold labels. By default it is generalised.",
)
@click.option("--per-target", is_flag=True, help="For --alpha cv: choose one for each target.")
@click.option("--standardize", is_flag=True, help="Penalise in units of standard deviations.")
@click.option("--positive", is_flag=True, help="No slope is negative: the same as --lower 0.")
@click.option("--lower", callback=_numbers, metavar="A[,B...]", help="A bound on the slopes.")
@click.option("--upper", callback=_numbers, metavar="A[,B...]", help="A bound on the slopes.")
@click.option("--plot-path", metavar="PICTURE", help="For cv: draw the path in this file.")
@click.option("--intercept/--no-intercept", default=True)
@click.option(
    "--cov-type",
    type=click.Choice([*COVARIANCES, _NEWEY_WEST], case_sensitive=False),
    default="classical",
    show_default=True,
)
@click.option(
    "--groups", multiple=True, metavar="A[,B]", help="For --cov-type cluster: one or two columns."
)
@click.option("--lags", type=int, help="For --cov-type newey-west.")
@click.option("--missing", type=click.Choice(["raise", "drop"]), default="raise", show_default=True)
@_decimal
@_na
@_encoding
@_backend
@click.option("--save", metavar="MODEL", help="Write the fit to this .npz file.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON in place of the summary.")
@_progress
def fit(
    paths: Sequence[str],
    target: Sequence[str],
    features: list[str] | None,
    formula: str | None,
    weight: str | None,
    loss: str,
    quantile: float | None,
    delta: float | None,
    intercept: bool,
    groups: Sequence[str],
    lags: int | None,
    save: str | None,
    plot_path: str | None,
    as_json: bool,
    **options: Any,
) -> None:
    """Fit a model to files, folders or globs. By default every other column is a feature."""
    if formula is None and not target:
        raise click.UsageError("Missing option '--target' / '-t', or else '--formula'.")
    if formula is not None and (target or features):
        raise InputError("--formula takes the place of --target and --features.")
    if bool(groups) != (options["cov_type"] == "cluster"):
        raise InputError("--groups and --cov-type cluster go together.")
    if (lags is None) == (options["cov_type"] == _NEWEY_WEST):
        raise InputError("--lags and --cov-type newey-west go together.")
    if lags is not None:
        options["cov_type"] = xpreg.NeweyWest(lags)
    if plot_path is not None:
        _check_picture(plot_path, options)
    folds = _set_penalties(options)
    options |= {"loss": _loss(loss, quantile, delta), "fit_intercept": intercept}
    targets = target[0] if len(target) == 1 else target
    files = find_files(paths)
    _check_destination(save, files)
    _check_destination(plot_path, files)
    reading = {name: options.pop(name) for name in ("decimal", "na_values", "encoding")}
    reading["na_values"] = reading["na_values"] or None
    clusters = _group_names(groups, Dataset.at(files, CsvOptions.of(**reading)))
    reading |= {"groups": folds or clusters, "absorb": options.pop("absorb")}
    if formula is None:
        batches = xpreg.read_batches(
            files, target=targets, features=features, weight=weight, **reading
        )
        result = xpreg.fit_batches(batches, **options)
    else:
        result = xpreg.fit_formula(
            formula, files, sample_weight=weight, context=False, **reading, **options
        )
    if save is not None:
        result.save(save)
    if plot_path is not None:
        xpreg.plot.save_path(result, plot_path)
    text = json.dumps(_plain(_facts(result)), indent=2) if as_json else _inert(result.summary())
    _write(text + "\n")


@command.command()
@click.argument("model")
@_paths
@_features
@click.option("--interval", type=click.Choice(["prediction", "mean"]), help="Add its two ends.")
@click.option("--level", type=float, default=0.95, show_default=True, help="Of the interval.")
@click.option(
    "--keep",
    "-k",
    multiple=True,
    callback=_split_names,
    metavar="A,B",
    help="Columns to copy in front of the predictions, such as ids.",
)
@click.option(
    "--unseen",
    type=click.Choice(["raise", "nan"]),
    default="raise",
    show_default=True,
    help="For a level that the fit never saw.",
)
@_decimal
@_na
@_encoding
@_backend
@click.option(
    "--output", "-o", metavar="FILE", help="Write here, as its name says: .csv, .parquet or .arrow."
)
@_progress
def predict(
    model: str,
    paths: Sequence[str],
    features: list[str] | None,
    interval: str | None,
    level: float,
    keep: list[str] | None,
    unseen: str,
    backend: str | None,
    output: str | None,
    progress: bool | None,
    **text_options: Any,
) -> None:
    """Print a saved fit's predictions as CSV, a line for each row of the files."""
    result = xpreg.load(model, backend=backend)
    if not isinstance(result, Fit):
        raise InputError(f"{model} holds statistics, not a fit. Save one with stats.fit().save().")
    if (columns := result.schema.columns) is None and features is None:
        raise InputError(f"{model} has no column names. List its columns in order, in --features.")
    if columns is not None and features is not None:
        raise InputError(f"{model} names its own columns. Leave out --features.")
    require_arrow()
    from xpreg.data.files import writing

    dataset = Dataset.at(paths, CsvOptions.of(**text_options))
    _check_destination(output, [*dataset.files, Path(os.path.expanduser(model))])
    if output is not None:
        writing.check_format(Path(output))
    columns = columns or tuple(map(Column, features or ()))
    predictions = FilePredictions(result, columns, keep or (), interval, level, unseen)
    with Progress(progress, "rows") as bar:
        if output is not None and not writing.is_text(Path(output)):
            writing.write(Path(output), predictions.tables(dataset, bar, one_schema=True))
            return
        tables = predictions.tables(dataset, bar, one_schema=False)
        tables = (t.rename_columns([_inert(printable(n)) for n in t.column_names]) for t in tables)
        if output is not None:
            writing.write(Path(output), tables)
            return
        for text in map(bytes.decode, writing.as_csv(tables)):
            _write("\n".join(map(printable, text.split("\n"))) if sys.stdout.isatty() else text)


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


def _group_names(given: Sequence[str], dataset: Dataset) -> list[str] | None:
    """Commas part names, unless a column has the whole as its name."""
    if len(given) == 1 and ("," not in given[0] or given[0] in dataset.header(given)):
        return list(given)
    return _split_names(None, None, given)


def _loss(name: str, quantile: float | None, delta: float | None) -> losses.Loss:
    for option, value, owner in (("--quantile", quantile, "quantile"), ("--delta", delta, "huber")):
        if value is not None and name != owner:
            raise InputError(f"{option} goes with --loss {owner}.")
    if name == "quantile":
        return losses.Quantile(0.5 if quantile is None else quantile)
    return {"squared": losses.Squared(), "huber": losses.Huber(delta)}.get(name, losses.LogCosh())


def _set_penalties(options: dict[str, Any]) -> str | None:
    """Turn the options into `fit`'s keywords. Gives the column of fold labels, if there is one."""
    lower, upper, folds = map(options.pop, ("lower", "upper", "folds"))
    positive, per_target = options.pop("positive"), options.pop("per_target")
    if positive and lower is not None:
        raise InputError("--positive is --lower 0. Give one of them.")
    options["bounds"] = 0.0 if positive else lower, upper
    chosen = [name for name in ("alpha", "l1") if options[name] == _CV]
    if not chosen and (folds is not None or per_target):
        raise InputError("--folds and --per-target go with --alpha cv or --l1 cv.")
    column = None if folds is None or folds.isdecimal() else folds
    if folds is not None:
        folds = "groups" if column else int(folds)
    options |= dict.fromkeys(chosen, xpreg.CrossValidation(folds, per_target=per_target))
    return column


def _check_picture(destination: str, options: dict[str, Any]) -> None:
    if _CV not in (options["alpha"], options["l1"]):
        raise InputError("--plot-path goes with --alpha cv or --l1 cv.")
    if Path(destination).suffix.lower() not in xpreg.plot.FORMATS:
        raise InputError(f"{destination} must end in one of {', '.join(xpreg.plot.FORMATS)}.")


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
    names += ["l1", "bounds", "standardize", "solver"]
    if not result.why_no_inference:
        names += ["cov_type", "stderr", "intercept_stderr", *_STATISTICS * result.loss.is_squared]
    if result.formula:
        names.append("formula")
    if result.solution.effects:
        names += ["within_r2", "n_singletons"]
    facts = {name: getattr(result, name) for name in names}
    if effects := result.solution.effects:
        facts["absorbed"] = dict(
            zip(effects.names, (len(own.labels) for own in effects.each), strict=True)
        )
    if result.path is not None:
        facts["path"] = {"alphas": result.path.alphas, "scores": result.path.scores}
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


def _inert(text: str) -> str:
    """`text`, with an apostrophe before whatever a spreadsheet would take for a formula."""
    return _FORMULA.sub(r"\1'", text)


def _write(text: str, stream: TextIO | None = None) -> None:
    """A letter that the console's encoding lacks is written as an escape."""
    encoding = (stream or sys.stdout).encoding or "utf-8"
    click.echo(
        text.encode(encoding, "backslashreplace").decode(encoding), stream, nl=False, color=True
    )


def _with_options(message: str) -> str:
    """`message`, with the command's options in place of Python's keywords."""
    message = message.replace("missing='drop'", "`xpreg fit --missing drop`")
    message = re.sub(r"\b(decimal|encoding|unseen)=(?:'([\w.,-]+)')?", r"--\1 \2", message)
    message = message.replace("cov_type='HC1'", "--cov-type HC1")
    return re.sub("na_values=(?=')", "--na ", message).replace("na_values=", "--na")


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
        _say("Error", _with_options(str(error)))
        status = 1
    except click.Abort:
        status = 130
    sys.exit(status)
