"""Fit a drawn case through each kind of source."""

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import xpreg
from tests.routes import stored
from tests.routes.cases import FILES, FRAMES, ON_DISK, SPARSE
from tests.support import host
from xpreg import backends

SOLVERS = {
    "default": None,
    "refined": xpreg.ClosedForm(refine=True),
    "unrefined": xpreg.ClosedForm(refine=False),
    "iterative": xpreg.Iterative(),
}
LOSSES = {
    "squared": xpreg.losses.Squared(),
    "Huber": xpreg.losses.Huber(),
    "LogCosh": xpreg.losses.LogCosh(),
    "Quantile": xpreg.losses.Quantile(0.3),
}
COV_TYPES = {"two-way": "cluster", "Newey-West": xpreg.NeweyWest(3)}


def _solver(o):
    descent = o["solver"] == "descent"
    return xpreg.GradientDescent(o["batch_size"]) if descent else SOLVERS[o["solver"]]


def features(case):
    """X as the fit's `predict` takes it."""
    if case.options["source"] in SPARSE:
        return _sparse(case)
    if case.options["source"] not in FRAMES + FILES:
        return case.X
    frame = pd.DataFrame(case.X).add_prefix("x")
    if case.options["source"] == "lists":
        frame = pd.DataFrame({"x": list(case.X)})
    frame = frame if case.kind is None else frame.assign(kind=case.kind)
    return frame.join(_columns("e", case.effects)) if case.options["formula"] else frame


def _columns(prefix, values):
    return pd.DataFrame(values).add_prefix(prefix)


def _sparse(case):
    X, backend = sparse.csc_array(case.X), case.options["backend"]
    if case.options["source"] != "sparse":
        return sparse.csr_matrix(X)
    if not backend.startswith("cupy") or X.dtype.kind != "f" or case.options["named"]:
        return X
    from cupyx.scipy.sparse import csr_matrix

    with backends.named(backend).scope():
        return csr_matrix(X).tocsc()


def lstsq(case):
    o = case.options
    X, y, w = (_on_backend(o["backend"], part) for part in (case.X, case.y, case.weights))
    answer = xpreg.lstsq(X, y, sample_weight=w, fit_intercept=o["intercept"], alpha=o["alpha"])
    return tuple(host(part).astype(float) for part in answer)


def fit(case, folder):
    o, X, y, w = case.options, features(case), case.y, case.weights
    source, groups, absorb = o["source"], case.clusters, case.absorb
    model = {"fit_intercept": o["intercept"]} | case.penalties()
    reading = {"missing": "drop" if o["missing"] else "raise"}
    unnamed = o["backend"] in ("numpy", "strict") or (source == "array" and not o["named"])
    reading["backend"] = None if unnamed else o["backend"]
    method = {"solver": _solver(o), "loss": LOSSES[o["loss"]]}
    options = model | reading | method | {"cov_type": COV_TYPES.get(o["cov_type"], o["cov_type"])}
    if o["formula"]:
        return _by_formula(case, X, folder, options)
    if source == "estimator":
        own = {"fit_intercept": o["intercept"], "positive": bool(o["bounds"]), **method}
        estimator = xpreg.LinearRegression(**own, alpha=model["alpha"], backend=reading["backend"])
        return estimator.fit(X, y, w).result_
    if source == "statistics":
        first, *rest = (xpreg.SufficientStats.from_data(*b, **reading) for b in _batches(X, y, w))
        first.save(folder / "first.npz")
        return sum(rest, xpreg.load(folder / "first.npz")).fit(**model)
    if source.endswith("stream"):
        return xpreg.fit_batches(_batches(X, y, w, groups, absorb), **options)
    if source in FILES:
        return xpreg.fit_batches(_files(case, X, folder), **options)
    if source in ON_DISK:
        X, y, w = stored.arrays(source, folder, X, y, w)
    elif source == "Dask array":
        if o["backend"].startswith("cupy"):
            # Dask's own operations run on the current device.
            X, y = (_on_backend("cupy", part) for part in (X, y))
        X, y = da.from_array(X, (len(X) // 3 + 1, 2)), da.from_array(y, len(y) // 2 + 1)
    elif source == "sparse on Dask":
        X = da.from_array(X, (X.shape[0] // 3 + 1, 2), asarray=False)
    elif source == "Dask frame":
        X = dd.from_pandas(X, npartitions=3)
        y = dd.from_pandas(pd.Series(y) if y.ndim == 1 else pd.DataFrame(y), npartitions=2)
    elif source == "array":
        X, y, w = (_on_backend(o["backend"], part) for part in (X, y, w))
    elif source == "shards":
        X, y = _sharded(X), _sharded(y)
    elif source == "Polars chunks":
        parts = [part for (part,) in _batches(_polars(X))]
        X = pytest.importorskip("polars").concat(parts, rechunk=False)
    elif source not in ("pandas", "sparse"):
        X = {"Fortran": np.asfortranarray, "Polars": _polars}[source](X)
    return xpreg.fit(X, y, sample_weight=w, groups=groups, absorb=absorb, **options)


def _sharded(array):
    """On four devices, along each axis whose length is even."""
    import jax

    mesh = jax.make_mesh((2, 2), ("rows", "columns"), devices=jax.devices("cpu")[:4])
    axes = [None if n % 2 else name for name, n in zip(mesh.axis_names, array.shape, strict=False)]
    with jax.enable_x64(True):
        return jax.device_put(array, jax.NamedSharding(mesh, jax.sharding.PartitionSpec(*axes)))


def _polars(frame):
    pl = pytest.importorskip("polars")
    columns = {name: frame[name].to_numpy() for name in frame}
    if "kind" in frame:
        columns["kind"] = pl.Series(
            list(frame.kind), dtype=pl.Enum(list(frame.kind.cat.categories))
        )
    return pl.DataFrame(columns)


def _on_backend(name, array):
    if array is None or name == "numpy":
        return array
    if name == "strict":
        import array_api_strict as strict

        return strict.asarray(array, device=strict.Device("device1"))
    backend = backends.named(name)
    if array.dtype.name != "bfloat16" or backend.name == "jax":
        return backend.from_host(array)
    return backend.from_host(array.astype("f4")).bfloat16()


def _batches(*arrays):
    n = arrays[0].shape[0]
    spans = slice(0, 2), slice(2, n // 2 + 1), slice(n // 2 + 1, n)
    return [tuple(None if array is None else array[span] for array in arrays) for span in spans]


def _table(case, X):
    """Every argument in one frame, and each one's columns."""
    given = {"y": case.y, "w": case.weights, "g": case.clusters, "e": case.absorb}
    frames = {name: _columns(name, own) for name, own in given.items() if own is not None}
    table = X.assign(**{name: frame[name] for frame in frames.values() for name in frame})
    return table, dict.fromkeys(given) | {name: list(frame) for name, frame in frames.items()}


def _stored(case, table, folder):
    parts = [part for (part,) in _batches(table)]
    return stored.table(case.options["source"], folder / "table", parts)


def _files(case, X, folder):
    table, names = _table(case, X)
    return xpreg.read_batches(
        _stored(case, table, folder),
        target="y0" if case.y.ndim == 1 else names["y"],
        weight=names["w"] and "w0",
        groups=names["g"],
        absorb=names["e"],
    )


def _by_formula(case, X, folder, options):
    (table, names), source = _table(case, X), case.options["source"]
    terms = [name for name in X if name[0] != "e"]
    formula = f"{' + '.join(names['y'])} ~ {' + '.join(terms)}"
    formula += f" | {' + '.join(names['e'])}" if names["e"] else ""
    if source in FILES:
        table = _stored(case, table, folder)
    elif source != "pandas":
        table = _polars(table) if source == "Polars" else dd.from_pandas(table, 3)
    return xpreg.fit_formula(
        formula, table, sample_weight=names["w"] and "w0", groups=names["g"], **options
    )
