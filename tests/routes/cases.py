"""Draw a problem and a way to fit it from a seed. A new option, dtype or source joins here."""

import importlib.util
from dataclasses import dataclass

import numpy as np
import pandas as pd
from ml_dtypes import bfloat16

import xpreg

LEVELS = ["unused", "weightless", "a", "b", "c"]
SPARSE = ["sparse", "sparse stream", "sparse on Dask"]
ARRAYS = ["array", "Fortran", "lstsq", "Dask array", "stream", "shards", *SPARSE]
ON_DISK = ["HDF5", "zarr", "xarray", "xarray on Dask"]
FRAMES = [
    "pandas",
    "Polars",
    "Polars chunks",
    "Dask frame",
    "frame stream",
    "statistics",
    "estimator",
]
CSV = ["CSV", "European CSV"]
#: All that `read_batches` takes.
FILES = [*CSV, "Parquet", "Arrow IPC", "lists", "dataset", "reader", "LazyFrame", "DuckDB"]
FILES += ["named pandas", "named Dask"]
BACKENDS = ["numpy"] * 24 + ["strict", "strict", "jax"]
BACKENDS += ["torch"] * 2 * bool(importlib.util.find_spec("torch"))
CHOICES = {
    "dtype": ["float64", "float64", "float32", "float32", "float16", "bfloat16", "int64"],
    "shape": [(400, 3), (400, 6), (400, 6), (40, 5), (9, 2), (7, 12), (5, 9)],
    "offset": ["none", "none", "some", "near the last digit"],
    "rank": ["full", "full", "full", "copy", "rounded copy", "constant", "repeated rows"],
    "units": [False, False, True],
    "weights": ["none", "none", "uneven", "zeros"],
    "alpha": [0.0] * 6 + [1e-3, 5.0, "GCV", "folds", "each target", "chosen for each"],
    "selection": [False, False, True],
    "l1": [0.0, 0.0, 0.0, 0.3, 30.0, "each feature", "GCV", "folds"],
    "bounds": [None, None, "positive", "box", "each feature"],
    "standardize": [False, False, False, True],
    "fold labels": [False, True],
    "zeros": [False, True],
    "intercept": [True, True, False],
    "categories": [False, True],
    "missing": [False, False, True],
    "targets": [1, 1, 2],
    "source": (ARRAYS + FRAMES) * 2 + ON_DISK + FILES,
    "solver": ["default"] * 4 + ["refined", "unrefined", "descent", "descent", "iterative"],
    "loss": ["squared"] * 9 + ["Huber", "LogCosh", "Quantile"],
    "cov_type": ["classical", "classical", "HC1", "cluster", "two-way", "Newey-West"],
    "backend": BACKENDS,
    "small_thresholds": [True, True, False],
    "batch_size": [None, None, 3, 50],
    # A place among the instruction sets and the array API, which comes last.
    "kernels": [0, 0, 1, -1],
    # Unless it is named, a backend on the CPU is read through views.
    "named": [True, True, False],
    "absorbed": [0, 0, 0, 1, 2],
    "formula": [False, True],
}


def draw_options(rng, backend=None):
    """One of each choice, with those that cannot go together set back to the plain one."""
    o = {name: values[rng.integers(len(values))] for name, values in CHOICES.items()}
    source, (n, d), o["backend"] = o["source"], o["shape"], backend or o["backend"]
    if source in ("lstsq", "statistics"):
        o |= {"solver": "default", "loss": "squared"}
    if source == "reader":  # It can be read only once.
        o |= {"solver": "default", "loss": "squared", "cov_type": "classical"}
    o["formula"] &= source in ("pandas", "Polars", "Dask frame", *FILES) and source != "lists"
    one_pass = source == "reader" and not o["formula"]
    if n < 40 or one_pass or source in ("lstsq", "statistics", "estimator"):
        o["absorbed"] = 0
    if o["absorbed"]:
        _reconcile_effects(o)
    if o["loss"] != "squared":
        o["solver"] = "descent"
    _reconcile_penalties(o)
    has_errors = o["loss"] != "LogCosh" and not (o["alpha"] or o["l1"] or o["bounds"])
    has_errors &= n >= (40 if o["loss"] == "squared" else 400) and o["solver"] != "iterative"
    if not has_errors or source in ("lstsq", "statistics", "estimator"):
        o["cov_type"] = "classical"
    o["categories"] &= source in FRAMES + FILES and source not in CSV and n >= 40
    o["missing"] &= source not in ("lstsq", "estimator")
    holds_bfloat16 = [
        "Fortran",
        "stream",
        "shards",
        *["array", "lstsq"] * ("cupy" not in o["backend"]),
    ]
    if o["dtype"] == "bfloat16" and source not in holds_bfloat16:
        o["dtype"] = "float16"
    if o["dtype"] == "float16" and source in (*SPARSE, "Polars", "Polars chunks", *FILES):
        o["dtype"] = "float32"
    if source in CSV and o["dtype"] == "float32":
        o["dtype"] = "float64"
    if o["backend"] == "strict" and (source not in ("array", "lstsq") or "16" in o["dtype"]):
        o["backend"] = "numpy"
    if source == "shards" and (backend or o["backend"]) not in ("numpy", "jax"):
        o["source"] = "Fortran"
    if o["rank"] == "rounded copy":
        coarse = o["dtype"] == "int64" or o["offset"] != "none" or n < 40
        coarse |= o["solver"] == "iterative" or bool(o["bounds"])
        o["rank"] = "copy" if coarse or o["loss"] != "squared" else o["rank"]
    if o["rank"] == "repeated rows" and n > d:
        o["rank"] = "full"
    # Without an intercept, a large offset is a condition number, which nothing can undo.
    if not o["intercept"] and o["offset"] != "none" and o["dtype"] in ("float64", "int64"):
        o["offset"] = "some"
    # Without a factor, so is one that only a ridge term resolves.
    if o["solver"] == "iterative" and o["offset"] != "none" and not o["intercept"]:
        o["offset"] = "some"
    if o["solver"] == "iterative" and (n < 40 or o["rank"] != "full"):
        o["units"] = False
    o["zeros"] |= source in SPARSE
    return o


def _reconcile_effects(o):
    o |= {"loss": "squared", "standardize": False, "intercept": True}
    o["solver"] = "default" if o["solver"] in ("descent", "iterative") else o["solver"]
    o["rank"] = "copy" if o["rank"] == "rounded copy" else o["rank"]
    for name in ("alpha", "l1"):
        o[name] = 0.0 if o[name] in ("GCV", "folds", "chosen for each") else o[name]


def _reconcile_penalties(o):
    source, small = o["source"], o["shape"][0] < 40
    if not o["selection"]:
        o |= {"l1": 0.0, "bounds": None}
    if o["solver"] == "descent" or source == "lstsq":
        o |= {
            "l1": 0.0,
            "bounds": None,
            "alpha": 5.0 if isinstance(o["alpha"], str) else o["alpha"],
        }
    if source in ("lstsq", "estimator"):
        o |= {"l1": 0.0, "standardize": False, "bounds": o["bounds"] and "positive"}
    if o["loss"] == "Quantile":
        o["alpha"] = 0.0
    for name in ("alpha", "l1"):
        if o[name] == "folds" and (small or source == "statistics"):
            o[name] = "GCV"
    if o["l1"] in ("GCV", "folds") and o["alpha"] in ("GCV", "folds", "chosen for each"):
        o["alpha"] = 0.0
    if o["solver"] == "iterative":
        # Its folds need rows in memory, and its GCV no ridge term.
        has_folds = source in ("array", "Fortran", "sparse", "pandas", "Polars", "named pandas")
        if o["alpha"] in ("GCV", "chosen for each") or (o["alpha"] == "folds" and not has_folds):
            o["alpha"] = 5.0
        if (o["l1"] == "GCV" and o["alpha"]) or (o["l1"] == "folds" and not has_folds):
            o["l1"] = 0.3


@dataclass
class Case:
    options: dict
    X: np.ndarray
    y: np.ndarray
    weights: np.ndarray | None
    kind: pd.Categorical | None
    #: Two columns of cluster labels, and one for each absorbed effect.
    groups: np.ndarray
    effects: np.ndarray

    @property
    def clusters(self):
        kinds = {"cluster": self.groups[:, 0], "two-way": self.groups}
        return kinds.get(self.options["cov_type"])

    @property
    def absorb(self):
        return self.effects if self.options["absorbed"] else None

    @property
    def used(self):
        """Which rows are observations."""
        complete = ~np.isnan(self.y.astype(float)).reshape(len(self.y), -1).any(axis=1)
        return complete if self.weights is None else complete & (self.weights > 0)

    def penalties(self):
        """The keywords of the fit."""
        o, d = self.options, self.design().shape[1]
        folds = self.groups[:, 0] % 3 if o["fold labels"] else 3
        named = {
            "GCV": xpreg.CrossValidation(alphas=9),
            "folds": xpreg.CrossValidation(folds, 9),
            "chosen for each": xpreg.CrossValidation(alphas=9, per_target=True),
            "each target": [5.0, 0.01][: o["targets"]],
            "each feature": np.resize([2.0, 0.0, 0.1], d),
        }
        each = np.resize([-np.inf, 0.01, -1], d), np.resize([0, np.inf], d)
        each = each[0], np.maximum(*each)
        bounds = {"positive": (0, None), "box": (-0.2, 0.1), "each feature": each}
        chosen = {name: named.get(o[name], o[name]) for name in ("alpha", "l1")}
        return chosen | {"bounds": bounds.get(o["bounds"]), "standardize": o["standardize"]}

    def design(self):
        """The observations' features as Python numbers, with the dummies last."""
        X = self.X if self.X.dtype.kind == "i" else self.X.astype(float)
        X = X[self.used].astype(object)
        if self.kind is None:
            return X
        kind = np.asarray(self.kind)[self.used]
        levels = [level for level in LEVELS if level in kind][int(self.options["intercept"]) :]
        return np.column_stack([X, *((kind == level).astype(int) for level in levels)])


def draw_case(seed, backend=None):
    rng = np.random.default_rng(seed)
    o = draw_options(rng, backend)
    (n, d), dtype = o["shape"], np.dtype(bfloat16 if o["dtype"] == "bfloat16" else o["dtype"])
    X = _features(rng, o, dtype)
    centred = (
        (X - X[0]).astype(float) if dtype.kind == "i" else X.astype(float) - X[0].astype(float)
    )
    spreads = np.where(centred.any(axis=0), centred.std(axis=0), 1)
    y = 3 + centred / spreads @ rng.normal(size=(d, o["targets"]))
    y += 0.5 * rng.normal(size=y.shape)
    weights = None if o["weights"] == "none" else np.exp(rng.normal(size=n))
    kind = rng.choice(LEVELS[2:], n).astype(object)
    if o["weights"] == "zeros":
        weights[1::4], kind[1::8], y[1::4] = 0, "weightless", 1e4
    if o["categories"]:
        y += 2 * (kind == "b")[:, None]
    if o["missing"]:
        y[2::11, 0] = np.nan
    effects = np.c_[np.arange(n) * 5 // n, np.arange(n) % 3][:, : o["absorbed"]]
    y += effects.sum(axis=1, keepdims=True)
    y = y.astype("f4" if o["dtype"] == "float32" else "f8")
    kind = pd.Categorical(kind, LEVELS) if o["categories"] else None
    y = y[:, 0] if o["targets"] == 1 else y
    return Case(o, X, y, weights, kind, rng.integers(9, size=(n, 2)), effects)


def _features(rng, o, dtype):
    n, d = o["shape"]
    X = rng.normal(size=(n, d))
    last_digit = {"float64": 2**49, "float32": 2**20, "float16": 2**9, "bfloat16": 2**6}
    offset = {"none": 0, "some": 30}.get(o["offset"], last_digit.get(o["dtype"], 2**60))
    offsets = offset * (np.arange(d) % 2 == 0)
    if dtype.kind == "i":
        X = np.round(20 * X).astype(dtype) + offsets
    else:
        units = (
            4.0 ** rng.integers(-2, 3, d) if "16" in o["dtype"] else 10.0 ** rng.integers(-3, 4, d)
        )
        X = ((X + offsets) * (units if o["units"] else 1)).astype(dtype)
    if o["zeros"]:  # The columns without an offset are mostly zero.
        X[:, 1::2] *= (np.arange(n)[:, None] + np.arange(d // 2)) % 3 == 0
    if o["rank"] == "copy":
        X[:, -1] = 2 * X[:, 0]
    elif o["rank"] == "rounded copy":
        X[:, -1] = 1.8 * X[:, 0].astype(float) + 3 * X[:, 0].astype(float).std()
    elif o["rank"] == "constant":
        X[:, -1] = 7
    elif o["rank"] == "repeated rows":
        X[-1] = X[0]
    return X
