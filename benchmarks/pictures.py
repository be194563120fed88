"""Draw the scaling study and the peers from benchmark records."""

import itertools

from matplotlib import colormaps
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Rectangle
from matplotlib.ticker import LogLocator

from benchmarks.report import (
    ACCURACY,
    BARE,
    BEST_LIBRARY,
    BEST_SCIKIT_LEARN,
    CLOSED,
    FULL_BATCH,
    INTELEX,
    KINDS,
    LSTSQ,
    PLAIN,
    SCIKIT_LEARN,
    SHAPES,
    SVRG,
    by_contender,
)

STYLE = {
    CLOSED: ("#2a6fb0", "o"),
    FULL_BATCH: ("#d1541f", "s"),
    SVRG: ("#8a56ac", "D"),
    PLAIN: ("#5f9b45", "^"),
}
DASHES = {"float64": "-", "float32": ":"}
_SHORT_NAMES = {
    SCIKIT_LEARN[0]: "Ridge",
    SCIKIT_LEARN[1]: "sklearn",
    LSTSQ: "lstsq",
    INTELEX: "intelex",
}


def _where(rows, **wanted):
    return [row for row in rows if all(row.get(key) == value for key, value in wanted.items())]


def _panels(rows, title, hollow=False):
    """A panel for each conditioning and backend."""
    libraries = list(dict.fromkeys(row["backend"] for row in rows))
    figure = Figure((max(7, 3.4 * len(libraries)), 6.2), layout="constrained")
    grid = figure.subplots(2, len(libraries), sharex=True, sharey=True, squeeze=False)
    keys = [Line2D([], [], color=c, marker=m, label=name) for name, (c, m) in STYLE.items()]
    keys += [Line2D([], [], color="0.3", ls=dash, label=dtype) for dtype, dash in DASHES.items()]
    if hollow:
        keys += [Line2D([], [], color="0.3", marker="^", mfc="w", ls="", label="accuracy missed")]
    figure.legend(handles=keys, loc="outside lower center", ncols=4, frameon=False)
    figure.suptitle(title)
    panels = []
    for ax, (kind, library) in zip(grid.flat, itertools.product(KINDS, libraries), strict=True):
        ax.set(xscale="log", yscale="log")
        ax.set_title(f"{library}, {kind}", fontsize=10)
        ax.grid(color="0.92")
        ax.xaxis.set_minor_formatter("")
        panels.append((ax, _where(rows, kind=kind, backend=library)))
    return figure, panels


def _time_against(axis, rows, title):
    figure, panels = _panels(rows, f"Time to within {ACCURACY:g} of the least cost, {title}", True)
    for (ax, own), name, dtype in itertools.product(panels, STYLE, DASHES):
        line = sorted(_where(own, contender=name, dtype=dtype), key=lambda row: row[axis])
        colour, marker = STYLE[name]
        x, y = [row[axis] for row in line], [row["seconds"] for row in line]
        ax.plot(x, y, DASHES[dtype], color=colour)
        fills = [colour if row["error"] <= 1.01 * ACCURACY else "w" for row in line]
        ax.scatter(x, y, 22, marker=marker, facecolors=fills, edgecolors=colour, zorder=3)
        ax.set(xlabel={"n": "rows, n", "d": "columns, d"}[axis], ylabel="seconds")
        ax.label_outer()
    return figure


def _error_against_time(rows):
    rows = _where(rows, n=32_000)
    d = max(row["d"] for row in rows if row["d"] <= 1000)
    figure, panels = _panels(_where(rows, d=d), f"Error against time, 32,000 × {d:,}")
    for ax, own in panels:
        for row in own:
            colour, marker = STYLE[row["contender"]]
            seconds, errors = zip(*row["curve"] or [(row["seconds"], row["error"])], strict=True)
            errors = [max(error, 1e-14) for error in errors]
            ax.plot(seconds, errors, DASHES[row["dtype"]], color=colour, marker=marker, ms=3.5)
        ax.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        ax.xaxis.set_major_formatter("{x:g}")
        ax.axhline(ACCURACY, color="0.6", lw=0.8)
        ax.set(xlabel="seconds", ylabel="excess cost (floor 1e-14)")
        ax.label_outer()
    return figure


def _winners(rows):
    title = "The fastest to reach the accuracy in float64, and its lead as a factor"
    figure, panels = _panels(rows, title)
    figure.legends.clear()
    keys = [Line2D([], [], color=c, marker=m, ls="", label=name) for name, (c, m) in STYLE.items()]
    figure.legend(handles=keys, loc="outside lower center", ncols=4, frameon=False)
    for ax, own in panels:
        accurate = [row for row in _where(own, dtype="float64") if row["error"] <= 1.01 * ACCURACY]
        for n, d in {(row["n"], row["d"]) for row in accurate}:
            best, *others = sorted(_where(accurate, n=n, d=d), key=lambda row: row["seconds"])
            colour, marker = STYLE[best["contender"]]
            ax.scatter(n, d, 40, colour, marker=marker, zorder=3)
            if others:
                lead = f"{others[0]['seconds'] / best['seconds']:.1f}"
                ax.annotate(lead, (n, d), (5, 0), textcoords="offset points", va="center", size=6.5)
        ax.margins(0.1)
        ax.set(xlabel="rows, n", ylabel="columns, d")
        ax.label_outer()
    return figure


def _peers(rows):
    figure = Figure((11, 3.6), layout="constrained")
    middle = _where(rows, group=f"{SHAPES[1]}, float64")
    names = [row["contender"] for row in sorted(middle, key=lambda row: row["seconds"])]
    names = [name for name in names if name != "floor"]
    for ax, shape in zip(figure.subplots(1, 3, sharey=True), SHAPES, strict=True):
        own = {row["contender"]: row for row in _where(rows, group=f"{shape}, float64")}
        for place, name in enumerate(names):
            ratio = own[name]["seconds"] / own[BARE]["seconds"]
            ax.scatter(ratio, place, 45, "#d1541f" if name == "xpreg" else "0.4", zorder=3)
            label = f"{ratio:.{2 if ratio < 10 else 0}f}× ({own[name]['error']:.0e})"
            ax.annotate(
                label, (ratio, place), (7, 0), textcoords="offset points", va="center", size=8
            )
        ax.axvline(1, color="0.7", lw=1)
        ax.set(xscale="log", xlim=(0.1, 6000), ylim=(len(names) - 0.4, -0.6), title=shape)
        ax.set_yticks(range(len(names)), names)
        ax.spines[["top", "right"]].set_visible(False)
    figure.supxlabel(f"time over that of the {BARE} (relative error of the slopes)", size=10)
    return figure


def _map(rows):
    """xpreg's time over a peer's at each shape, on a scale that is neutral at 1."""
    found, ours = by_contender(rows), _where(rows, contender="xpreg")
    lengths, widths = (sorted({row[axis] for row in ours}) for axis in "nd")
    titles = {
        BEST_SCIKIT_LEARN: "scikit-learn: LinearRegression or Ridge",
        BEST_LIBRARY: "the fastest library at that shape",
        BARE: "solve(X.T @ X, X.T @ y), unchecked",
    }
    figure = Figure((13, 4.7), layout="constrained")
    colours, scale = colormaps["RdBu_r"], LogNorm(1 / 40, 40, clip=True)
    for ax, (peer, title) in zip(figure.subplots(1, 3, sharey=True), titles.items(), strict=True):
        for row in ours:
            theirs = found[row["group"], peer]
            ratio = row["seconds"] / theirs["seconds"]
            x, y = lengths.index(row["n"]), widths.index(row["d"])
            ax.add_patch(Rectangle((x - 0.48, y - 0.48), 0.96, 0.96, color=colours(scale(ratio))))
            text = f"{ratio:.{2 if ratio < 1.5 else 1 if ratio < 10 else 0}f}"
            if peer == BEST_LIBRARY:
                text += f"\n{_SHORT_NAMES[theirs['contender']]}"
            ink = "0.1" if 1 / 8 < ratio < 8 else "w"
            ax.text(x, y, text, ha="center", va="center", size=8.5, color=ink)
        ax.set(xlim=(-0.5, len(lengths) - 0.5), ylim=(-0.5, len(widths) - 0.5), xlabel="rows")
        ax.set_xticks(range(len(lengths)), [f"{n:,}" for n in lengths], size=7.5)
        ax.set_yticks(range(len(widths)), [f"{d:,}" for d in widths])
        ax.set_title(title, size=11)
        ax.spines[:].set_visible(False)
        ax.tick_params(length=0)
    figure.axes[0].set_ylabel("columns")
    figure.suptitle("xpreg's time over a peer's. Blue: xpreg is faster. Red: the peer is.")
    return figure


def draw(rows, folder):
    figures = {}
    if study := [row for row in rows if "curve" in row]:
        figures["time-against-n"] = _time_against("n", _where(study, d=10), "d = 10")
        figures["time-against-d"] = _time_against("d", _where(study, n=32_000), "n = 32,000")
        figures["error-against-time"] = _error_against_time(study)
        figures["winners"] = _winners(study)
    if shapes := [row for row in rows if row["group"].startswith("map")]:
        figures["map"] = _map(shapes)
    if _where(rows, group=f"{SHAPES[1]}, float64", contender=BARE):
        figures["peers"] = _peers(rows)
    for name, figure in figures.items():
        figure.savefig(folder / f"{name}.png", dpi=110)
