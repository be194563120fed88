"""The architecture, as docs/architecture.md states it."""

import ast
import subprocess
import sys

import numpy as np
import pytest

import xpreg
from tests.support import ROOT, noisy_plane
from xpreg.backends import Backend

PACKAGE = ROOT / "src" / "xpreg"
#: From the bottom up. A module imports only from its own part and from lower layers.
LAYERS = [
    {"errors", "imports", "progress"},
    {"arguments", "backends"},
    {"linalg", "losses"},
    {"compensated"},
    {"design"},
    {"data"},
    {"factor", "formula"},
    {"solve"},
    {"absorb", "descent", "inference"},
    {"result"},
    {"api"},
    {"comparison"},
    {"estimator", "plot", "cli"},
    {"__init__", "__main__"},
]
HEIGHT = {part: height for height, layer in enumerate(LAYERS) for part in layer}
OWNERS = {
    **dict.fromkeys(["jax", "cupy", "cupyx", "torch", "array_api_compat"], "backends"),
    "sklearn": "estimator",
    "click": "cli",
    "formulaic": "formula",
    "matplotlib": "plot",
    "dask": "data",
    "narwhals": "data",
}


def imports(file):
    for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from ([*node.module.split("."), alias.name] for alias in node.names)


FILES = [str(file.relative_to(PACKAGE)) for file in sorted(PACKAGE.rglob("*.py"))]


@pytest.mark.parametrize("file", FILES)
def test_imports_follow_the_layers(file):
    part = (PACKAGE / file).relative_to(PACKAGE).parts[0].removesuffix(".py")
    for library, *path in imports(PACKAGE / file):
        assert OWNERS.get(library, part) == part
        if library == "xpreg" and path and path[0] != part:
            assert HEIGHT[path[0]] < HEIGHT[part], path


def kernels():
    """The functions outside `backends/` that are given rows, as a block or a design."""
    for file in FILES:
        for node in ast.walk(ast.parse((PACKAGE / file).read_text(encoding="utf-8"))):
            if isinstance(node, ast.FunctionDef) and not file.startswith("backends"):
                types = {ast.unparse(a.annotation) for a in node.args.args if a.annotation}
                if types & {"Block", "Design"} or file.startswith("design"):
                    yield file, node


def test_no_kernel_names_numpy_or_the_host():
    found = list(kernels())
    assert len(found) > 50
    for file, kernel in found:
        names = {node.id for node in ast.walk(kernel) if isinstance(node, ast.Name)}
        assert not names & {"np", "HOST", "to_host"}, (file, kernel.name)


def test_only_a_design_sees_how_x_is_stored():
    for file, kernel in kernels():
        for node in ast.walk(kernel) if not file.startswith("design") else ():
            inside = isinstance(node, ast.Subscript) or getattr(node, "attr", "") == "values"
            if inside:
                assert ast.unparse(node.value) not in ("block.X", "X", "Z", "F"), (
                    file,
                    kernel.name,
                )


@pytest.mark.filterwarnings("ignore::xpreg.errors.RankWarning")
@pytest.mark.parametrize(
    "options",
    [
        {"solver": xpreg.ClosedForm(refine=True)},
        {"alpha": xpreg.CrossValidation(3)},
        {"cov_type": "HC3"},
        {"cov_type": "cluster", "groups": np.arange(20_000) % 7},
        {"loss": xpreg.losses.Huber(), "solver": xpreg.GradientDescent(2000)},
    ],
)
def test_rows_stay_on_their_device(rng, monkeypatch, options):
    """This device refuses NumPy, so whatever reaches the host passes `to_host`."""
    strict = pytest.importorskip("array_api_strict")
    X, y = noisy_plane(rng, 20_000)
    X, y = (strict.asarray(a, device=strict.Device("device1")) for a in (np.c_[X, X[:, 0]], y))
    sizes, to_host = [], Backend.to_host
    monkeypatch.setattr(Backend, "to_host", lambda b, a: sizes.append(a.size) or to_host(b, a))
    fit = xpreg.fit(X, y, **options)
    assert fit.summary()
    assert fit.score(X, y) > 0.9
    assert fit.why_no_inference or fit.predict_interval(X)[0].device == X.device
    assert 0 < max(sizes) < 100


def test_every_name_can_be_imported():
    names = {}
    exec("from xpreg import *", names)
    assert {"fit", "losses", "SufficientStats"} <= set(names) & set(dir(xpreg))


def test_a_fit_on_numpy_loads_no_extra():
    code = "import sys, xpreg; xpreg.fit([0, 1, 2], [1, 2, 4]).stderr; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], cwd=ROOT / "src", text=True)
    extras = (
        "jax cupy torch dask duckdb pyarrow pandas polars sklearn matplotlib scipy click formulaic"
    )
    assert not set(loaded.split()) & set(extras.split())
