"""Turn pytest-benchmark's results into Markdown: each target with its ratio, then every figure."""

import itertools
from typing import NamedTuple

BARE = "bare normal equations"
SCIKIT_LEARN = ["scikit-learn Ridge", "scikit-learn"]
LSTSQ, INTELEX = "numpy.linalg.lstsq", "scikit-learn-intelex"
#: These stand for the quickest of several contenders.
BEST_LIBRARY, BEST_SCIKIT_LEARN = "the fastest library", "the faster of scikit-learn's"
SHAPES = ["4,000,000 × 10", "500,000 × 100", "50,000 × 1,000"]
#: Descent stops once its cost is this far above the least, relative to that.
ACCURACY = 1e-6
CLOSED, FULL_BATCH, SVRG, PLAIN = SOLVERS = [
    "closed form",
    "full-batch L-BFGS",
    "mini-batch SVRG",
    "plain mini-batch",
]
KINDS = ["well-conditioned", "ill-conditioned"]
STUDY = "study: 32,000 × 4,000, well-conditioned, float64, numpy"

MAP = [
    (n, d)
    for n in (100, 300, 1000, 2000, 5000, 20_000, 100_000, 1_000_000)
    for d in (5, 10, 20, 50, 100, 250, 500, 1000)
    if n >= 2 * d and n * d <= 1e8
]
NARROW_SHAPES = [(4_000_000, 10), (1_000_000, 32), (500_000, 100)]
WIDE_SHAPE = (50_000, 1000)
#: The most time, over that of the bare equations.
AGAINST_BARE = {
    **{
        (shape, form): limit
        for shape, limit in zip([*NARROW_SHAPES, WIDE_SHAPE], (0.3, 0.4, 0.5, 1), strict=True)
        for form in ("float64", "condition 100")
    },
    **{(shape, "Fortran"): 1.3 for shape in [*NARROW_SHAPES, WIDE_SHAPE]},
    **{(shape, "float32"): 1.3 for shape in NARROW_SHAPES},
    (WIDE_SHAPE, "float32"): 1.1,
    (WIDE_SHAPE, "float32, independent"): 1.1,
    (NARROW_SHAPES[2], "dummy trap"): 3,
    (NARROW_SHAPES[2], "exact fit"): 3,
}
SCANNED = ["CSV", "Parquet", "plain Parquet", "Arrow IPC", "Arrow dataset", "Arrow reader"]
SCANNED += ["LazyFrame", "DuckDB"]
FOOTPRINTS = [
    *(
        (kind, "fit")
        for kind in [*SCANNED, "Dask frame", "HDF5", "zarr", "xarray", "xarray on Dask"]
    ),
    *((kind, "predict") for kind in ("CSV", "Parquet", "HDF5")),
]
#: The levels of each categorical column.
CATEGORIES = [(4,), (12, 7), (50,), (16, 3, 105)]
#: With the values in a row, and whether the columns' counts follow Zipf's law.
SPARSE_SHAPES = [((100_000, 100_000), 50, True), ((200_000, 2000), 20, False)]
#: Of the least l1 that leaves every slope at zero.
WIDE_SHARES = [0.1, 0.01, 0.001]
#: The share of the rows in which a worker is at another firm than their own.
MOBILITY = {"random firms": 1.0, "few movers": 0.01, "few movers, to nearby firms": 0.01}


def label(shape):
    return f"{shape[0]:,} × {shape[1]:,}"


class Target(NamedTuple):
    """`ours` over `theirs` is at most `limit`. With no `theirs`, `ours` itself is."""

    group: str
    ours: str
    theirs: str | None
    limit: float
    quantity: str = "seconds"
    their_group: str | None = None


TARGETS = [
    *(Target(f"map: {label(shape)}", "xpreg", BEST_SCIKIT_LEARN, 0.7) for shape in MAP),
    *(Target(f"map: {label(s)}", "xpreg", LSTSQ, 1) for s in MAP if s[0] * s[1] >= 100_000),
    *(
        Target(f"{label(shape)}, {form}, in turns", "xpreg", BARE, limit)
        for (shape, form), limit in AGAINST_BARE.items()
    ),
    *(
        Target(f"inputs, {label(shape)}", name, "array", 1.3 if name in ("JAX", "PyTorch") else 1.2)
        for name in ("weights", "pandas", "Polars", "JAX", "PyTorch")
        for shape in NARROW_SHAPES
    ),
    *(Target(f"{shape}, float64", "xpreg", BEST_LIBRARY, 1) for shape in SHAPES),
    Target("500,000 × 100, condition 1e10", "xpreg", "scikit-learn", 1),
    Target("500,000 × 100, JAX", "xpreg", "jax.numpy.linalg.lstsq", 0.1),
    Target("4,000,000 × 10, float64", "xpreg", "xpreg", 11, "seconds", "400,000 × 10, float64"),
    Target("1,000,000 × 100, float64", "xpreg", None, 64, "megabytes"),
    Target("100,000 × 1,000, float64", "xpreg", None, 64, "megabytes"),
    Target("descent", "xpreg", "scikit-learn SGDRegressor", 0.125),
    Target("descent", "xpreg", None, 64 + 3 * 4, "megabytes"),
    Target("per-sample descent", "xpreg", "scikit-learn SGDRegressor", 1),
    Target("Huber", "xpreg", "scikit-learn HuberRegressor", 1),
    Target("quantile", "xpreg", "statsmodels QuantReg", 1),
    Target(STUDY, FULL_BATCH, CLOSED, 1),
    Target("generated, 10 columns", "1e9 rows", None, 1000, "megabytes"),
    Target("generated, 10 columns", "1e9 rows", "1e8 rows", 1.2, "megabytes"),
    Target("generated, 10 columns", "1e9 rows", "1e8 rows", 11),
    *(
        Target(f"time, {kind}", "fit", "its scan", 1.5 if kind == "CSV" else 1.3)
        for kind in SCANNED
    ),
    Target("time, plain Parquet", "fit", "read alone", 1.3),
    Target("20 × 20,000 CSV", "fit", "pandas and a fit", 2),
    *(
        Target(f"memory, {kind}, {task}", "all", "a tenth", 1.2, "megabytes")
        for kind, task in FOOTPRINTS
    ),
    *(Target(f"memory, CSV, {task}", "all", None, 600, "megabytes") for task in ("fit", "predict")),
    *(Target(f"memory, {kind}, fit", "all", None, 64, "added") for kind in ("HDF5", "zarr")),
    *(Target(f"categories of {levels} levels", "codes", "dummies", 1) for levels in CATEGORIES),
    *(Target(f"batches, {d} columns", "stream", "in memory", 1.3) for d in (10, 100)),
    Target("256-row batches, 1,000 targets", "stream", "by hand", 1.5),
    Target("beyond the fit", "classical errors", "fit alone", 1.05),
    Target("beyond the fit", "HC1", "statsmodels HC1", 1 / 15),
    Target("beyond the fit", "100 penalties, 5 folds", "fit alone", 2),
    *(Target(f"sparse ridge, {label(s)}", "xpreg", "Ridge", 0.6) for s, *_ in SPARSE_SHAPES),
    Target("sparse memory", "xpreg", None, 3, "sizes of X"),
    *(Target("tall selection", name, "plain fit", 1.2) for name in ("lasso", "non-negative")),
    *(Target("lasso path", name, "LassoCV", 0.1) for name in ("xpreg", "xpreg.LassoCV")),
    *(
        Target(f"wide lasso, {share} of the largest penalty", "xpreg", peer, limit)
        for share in WIDE_SHARES
        for peer, limit in (("scikit-learn", 1), ("skglm", 2))
    ),
    Target("flights", "xpreg", "pyfixest", 0.1),
    *(Target(f"two effects, {name}", "xpreg", BEST_LIBRARY, 1) for name in MOBILITY),
    Target("100 terms", "xpreg", "statsmodels", 0.1),
    Target("100 terms", "xpreg", "statsmodels", 0.1, "megabytes"),
    Target("a formula on files", "all", "a tenth", 1.2, "megabytes"),
    Target("folds", "300 folds", "30 folds", 11),
    *(
        Target("stack", x, "loop of numpy.linalg.lstsq", 1)
        for x in ("NumPy", "JAX", "JAX under jit")
    ),
    Target("import", "xpreg", "numpy", 2),
]


def records(results):
    """One flat record for each contender. `seconds` is the median, unless it gave its own."""
    rows = []
    for each in results["benchmarks"]:
        row = {"group": each["group"], "seconds": each["stats"]["median"], **each["extra_info"]}
        if race := row.pop("race", None):
            rows += [row | {"contender": name, "seconds": time} for name, time in race.items()]
        else:
            rows.append(row)
    return rows


def by_contender(rows):
    """The rows by group and contender, with the quickest of each set of peers too."""
    found = {(row["group"], row["contender"]): row for row in rows}
    for row in sorted(rows, key=lambda row: -row["seconds"]):
        if row["contender"] not in ("xpreg", BARE, "floor"):
            found[row["group"], BEST_LIBRARY] = row
        if row["contender"] in SCIKIT_LEARN:
            found[row["group"], BEST_SCIKIT_LEARN] = row
    return found


def table(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines) + "\n"


def verdict(value, limit):
    return f"{value:.3g}", f"{limit:.4g}", "met" if value <= limit else "**missed**"


def _targets(rows):
    found = by_contender(rows)
    for target in TARGETS:
        ours = found.get((target.group, target.ours))
        theirs = found.get((target.their_group or target.group, target.theirs))
        if ours is None or (target.theirs and theirs is None):
            continue
        value, unit = ours[target.quantity], "time" if target.quantity == "seconds" else "memory"
        what = f"{target.ours}, {'sizes of X' if target.quantity == 'sizes of X' else 'MB'}"
        if theirs:
            value /= theirs[target.quantity]
            what = f"{unit} of {target.ours} / {target.their_group or theirs['contender']}"
        yield [target.group, what, *verdict(value, target.limit)]


def _figures(row):
    seconds = [row["seconds"], row.get("first_seconds"), row.get("transfer_seconds")]
    cells = ["" if s is None else f"{1e3 * s:,.{2 if s < 0.01 else 0}f}" for s in seconds]
    error = f"{row['error']:.0e}" if "error" in row else ""
    passes = f"{row['passes']:.1f}" if "passes" in row else ""
    memory = f"{row['megabytes']:,.0f}" if "megabytes" in row else ""
    return [row["contender"], *cells, error, memory, passes]


def markdown(results, quick):
    rows, machine = records(results), results["machine_info"]
    parts = [f"{machine['cpu'].get('brand_raw')}, {machine['cpu']['count']} cores\n"]
    parts += ["**Quick mode: tiny sizes, whatever the labels say.**\n"] * quick
    parts += [
        "## Targets\n",
        table(["work", "measure", "measured", "at most", ""], _targets(rows)),
    ]
    header = ["", "ms", "first run, ms", "transfer, ms", "error", "peak MB", "passes"]
    for group, members in itertools.groupby(rows, lambda row: row["group"]):
        parts += [f"## {group}\n", table(header, map(_figures, members))]
    return "\n".join(parts)
