"""Pictures of a fit. Each function draws on the Matplotlib axes `ax`, or on new ones, and
returns them. `target` is the position of the one to draw, where a fit has several.

After `fit_formula`, X holds the raw columns and y may be left out. `absorb` is as in `Fit.predict`.
"""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from xpreg.backends import Floats, to_host
from xpreg.comparison import Comparison
from xpreg.data.files.paths import PathLike
from xpreg.data.files.replacing import replacing
from xpreg.errors import InputError, MissingDependencyError
from xpreg.result import Fit
from xpreg.result.profile import Observations, along_feature, along_variable
from xpreg.solve import LassoPath

try:
    from matplotlib.axes import Axes
    from matplotlib.colors import LinearSegmentedColormap, LogNorm
    from matplotlib.figure import Figure
    from matplotlib.ticker import MaxNLocator
except ImportError as error:
    raise MissingDependencyError.for_extra("xpreg.plot", "Matplotlib", "plot") from error

__all__ = ["coefficients", "comparison", "cost", "line", "path", "qq", "residuals"]

FORMATS = (".png", ".svg", ".pdf")
_MOST_POINTS = 5000
_MOST_TERMS = 40
#: Of a path, the slopes that are largest anywhere.
_MOST_CURVES, _MOST_NAMED = 200, 6
_DATA, _MODEL, _GUIDE = "#2a6fb0", "#d1541f", "0.45"
_DENSITY = LinearSegmentedColormap.from_list("density", ["#9cc0e2", "#0b2a4a"])


def line(
    fit: Fit,
    X: Any,
    y: Any = None,
    *,
    sample_weight: Any = None,
    absorb: Any = None,
    feature: str | int | None = None,
    level: float = 0.95,
    kind: str = "mean",
    target: int = 0,
    ax: Axes | None = None,
) -> Axes:
    """The data and the fitted line, with the band of `Fit.predict_interval` where there is one.

    With several features, name one. The others are held at their means, and y is adjusted to suit.
    With a formula, name a raw column: the line follows it through all of its terms, and any
    category is held at its commonest level.
    """
    seen = Observations.of(fit, X, y, sample_weight, absorb, _target(fit, target))
    if fit.model is None:
        along = along_feature(fit, seen, feature)
    else:
        along = along_variable(fit, fit.model, X, seen, feature)
    ax = _axes(ax)
    _cloud(ax, along.x, along.heights + seen.residuals)
    ax.plot(along.grid, along.curve, "o" if along.levels else "-", color=_MODEL, label="fit")
    if not (fit.why_no_inference or fit.solution.effects):
        ends = map(to_host, fit.predict_interval(along.inputs, level, kind, unseen="nan"))
        lower, upper = (end.reshape(len(along.grid), -1)[:, target] for end in ends)
        label = f"{100 * level:g}% {kind} interval"
        if along.levels:
            ax.vlines(along.grid, lower, upper, color=_MODEL, label=label)
        else:
            ax.fill_between(along.grid, lower, upper, color=_MODEL, alpha=0.25, lw=0, label=label)
    if along.levels:
        step = -(-len(along.levels) // _MOST_TERMS)
        ax.set_xticks(along.grid[::step], list(map(_literal, along.levels[::step])))
    name = fit.target_names[target] if fit.target_names else "y"
    name += ", adjusted" * (along.inputs.shape[1] > 1 or bool(fit.solution.effects))
    ax.set(xlabel=_literal(along.name), ylabel=_literal(name))
    falls = along.curve[-1] < along.curve[0]
    ax.legend(loc="upper right" if falls else "upper left", frameon=False, fontsize="small")
    return ax


def residuals(
    fit: Fit,
    X: Any,
    y: Any = None,
    *,
    sample_weight: Any = None,
    absorb: Any = None,
    target: int = 0,
    ax: Axes | None = None,
) -> Axes:
    """Residuals against fitted values, each times the square root of its weight."""
    seen = Observations.of(fit, X, y, sample_weight, absorb, _target(fit, target))
    ax = _axes(ax)
    _cloud(ax, seen.fitted, np.sqrt(seen.weights) * seen.residuals)
    ax.axhline(0, color=_MODEL, lw=1)
    ax.set(xlabel="fitted value", ylabel="residual")
    return ax


def qq(
    fit: Fit,
    X: Any,
    y: Any = None,
    *,
    sample_weight: Any = None,
    absorb: Any = None,
    target: int = 0,
    ax: Axes | None = None,
) -> Axes:
    """The residuals' quantiles against the normal's, with a line through the quartiles."""
    from scipy.special import ndtr, ndtri

    seen = Observations.of(fit, X, y, sample_weight, absorb, _target(fit, target))
    ordered = np.sort(np.sqrt(seen.weights) * seen.residuals)
    count = len(ordered)
    ranks = np.arange(count)
    if count > _MOST_POINTS:
        # Even steps along the normal axis keep every point of the tails.
        edge = ndtri(0.5 / count)
        ranks = np.unique((count * ndtr(np.linspace(edge, -edge, _MOST_POINTS))).astype(int))
    ax = _axes(ax)
    ax.scatter(ndtri((ranks + 0.5) / count), ordered[ranks], s=10, color=_DATA, lw=0)
    low, high = np.quantile(ordered, [0.25, 0.75])
    ax.axline((0, (low + high) / 2), slope=(high - low) / (2 * ndtri(0.75)), color=_MODEL, lw=1)
    ax.set(xlabel="normal quantile", ylabel="residual")
    return ax


def coefficients(
    fit: Fit,
    *,
    terms: str | Sequence[str] | None = None,
    level: float = 0.95,
    target: int = 0,
    ax: Axes | None = None,
) -> Axes:
    """The slopes, with confidence intervals where the fit has them.

    `terms` chooses them, by the names of features or of whole terms.
    """
    chosen = list(range(1, 1 + len(fit.terms))) if terms is None else fit.named.positions(terms)
    if not chosen:
        raise InputError("There is no coefficient to draw.")
    slopes = fit.solution.parameters[_target(fit, target), chosen]
    places, ax, label = np.arange(len(slopes)), _axes(ax), "coefficient"
    ax.axvline(0, color=_GUIDE, lw=1)
    if not fit.why_no_inference:
        lower, upper = fit.distribution.interval(level)
        ax.hlines(places, lower[target, chosen], upper[target, chosen], color=_DATA)
        label += f", with {100 * level:g}% interval"
    ax.scatter(slopes, places, s=25 if len(slopes) <= _MOST_TERMS else 6, color=_DATA, zorder=3)
    step = -(-len(slopes) // _MOST_TERMS)
    unknown, every = set(fit.solution.dependent), ["intercept", *fit.terms]
    names = [_literal(every[j]) + " (not identified)" * (j - 1 in unknown) for j in chosen]
    ax.set_yticks(places[::step], names[::step])
    ax.set(xlabel=label, ylim=(len(slopes) - 0.5, -0.5))
    return ax


def cost(fit: Fit, *, label: str | None = None, ax: Axes | None = None) -> Axes:
    """Descent's cost after each epoch."""
    if not (history := fit.history):
        raise InputError("This fit has no cost curve: only gradient descent has epochs.")
    ax = _axes(ax)
    ax.plot(range(1, len(history) + 1), history, ".-" if len(history) < 50 else "-", label=label)
    ax.xaxis.set_major_locator(MaxNLocator("auto", integer=True, min_n_ticks=1))
    ax.set(xlabel="epoch", ylabel="cost")
    if 0 < 10 * min(history) < max(history):
        ax.set_yscale("log")
    return ax


def path(fit: Fit, *, target: int = 0, ax: Axes | None = None) -> Axes:
    """The slopes along the path that cross-validation tried, with its scores and its choice."""
    if (tried := fit.path) is None:
        raise InputError("This fit has no path. Pass a CrossValidation as alpha or l1.")
    name, target = "l1" if isinstance(tried, LassoPath) else "alpha", _target(fit, target)
    count, ax = len(tried.alphas), _axes(ax)
    slopes = tried.coefs.reshape(count, fit.schema.n_targets, -1)[:, target]
    peaks = abs(slopes).max(axis=0)
    for rank, j in enumerate(np.argsort(-peaks, stable=True)[:_MOST_CURVES]):
        named = rank < _MOST_NAMED
        style = {"label": " " + _literal(fit.terms[j])} if named else {"color": "0.75", "zorder": 1}
        ax.plot(tried.alphas, slopes[:, j], lw=1, **style)
    chosen = np.atleast_1d(getattr(fit, name))
    ax.axvline(chosen[min(target, len(chosen) - 1)], color=_GUIDE, ls="--", lw=1, label=" chosen")
    least = tried.alphas[tried.alphas > 0].min(initial=np.inf)
    if tried.alphas[0] > 0:
        ax.set_xscale("log")
    elif count > 1:
        ax.set_xscale("symlog", linthresh=least)
    ax.set(xlabel=name, ylabel="coefficient")
    errors = ax.twinx()
    scores = tried.scores if tried.scores.ndim == 1 else tried.scores[:, target]
    (curve,) = errors.plot(tried.alphas, scores, ":", color="black", label=" held-out error")
    errors.set_ylabel("held-out mean squared error")
    handles, above = [*ax.get_legend_handles_labels()[0], curve], (0.5, 1.0)
    ax.legend(handles=handles, loc="lower center", bbox_to_anchor=above, ncols=4, frameon=False)
    return ax


def save_path(fit: Fit, file: PathLike) -> None:
    """`path`, in a picture file of one of the `FORMATS`."""
    figure = Figure((8, 5), layout="constrained")
    path(fit, ax=figure.subplots())
    with replacing(file) as stream:
        figure.savefig(stream, format=Path(file).suffix[1:].lower())


def comparison(result: Comparison, *, ax: Axes | None = None) -> Axes:
    """The times from `xpreg.compare`, each with its error."""
    trials, ax = result.trials, _axes(ax)
    places, seconds = range(len(trials)), np.nan_to_num([trial.seconds for trial in trials])
    bars = ax.barh(places, seconds, color=_DATA)
    ax.bar_label(bars, [trial.note or f"error {trial.error:.0g}" for trial in trials], padding=4)
    ax.set_yticks(places, [_literal(f"{trial.solver}\n{trial.backend}") for trial in trials])
    ax.set(xlabel="seconds", ylim=(len(trials) - 0.5, -0.5))
    ax.margins(x=0.6)
    ax.xaxis.set_major_locator(MaxNLocator(4))
    return ax


def _axes(ax: Axes | None) -> Axes:
    if ax is not None:
        return ax
    from matplotlib import pyplot

    return pyplot.subplots(layout="constrained")[1]


def _literal(text: str) -> str:
    """Matplotlib would read what lies between dollar signs as a formula."""
    return text.replace("$", r"\$")


def _target(fit: Fit, target: int) -> int:
    if target not in range(count := fit.schema.n_targets):
        raise InputError(f"target must be a position from 0 to {count - 1}; got {target!r}.")
    return target


def _cloud(ax: Axes, x: Floats, y: Floats) -> None:
    """Many points become a density on a log scale, in which a lone outlier still shows."""
    if len(x) <= _MOST_POINTS:
        ax.scatter(x, y, s=12, color=_DATA, alpha=0.6, lw=0)
        return
    counts, across, up = np.histogram2d(x, y, bins=(160, 120))
    mesh = ax.pcolormesh(across, up, counts.T, norm=LogNorm(1), cmap=_DENSITY, rasterized=True)
    mesh.sticky_edges.x.clear()
    mesh.sticky_edges.y.clear()
