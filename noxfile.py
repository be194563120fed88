"""Checks, each in an environment of its own. `nox -l` lists them."""

import os
import shutil
from pathlib import Path

import nox

nox.options.sessions = ["lint", "types", "tests", "docs"]

ROOT = Path(__file__).parent
MAIN_JOB = """
import xpreg
fit = xpreg.fit([0, 1, 2, 3], [1, 3, 4, 8])
assert abs(fit.coef[0] - 2.2) < 1e-14 and "site-packages" in xpreg.__file__
from xpreg.backends.cuda import Program
assert "KERNEL products" in Program("products", 12).source
print(fit.summary())
"""
EXTRAS_JOB = """
import dask.array, pathlib, xpreg
X, y = [[0.0], [1], [2], [3]], [1.0, 3, 4, 8]
pathlib.Path("data.csv").write_text("x,y\\n0,1\\n1,3\\n2,4\\n3,8\\n")
for fit in (
    xpreg.fit(X, y, backend="jax"),
    xpreg.fit(dask.array.asarray(X), y),
    xpreg.fit_batches(xpreg.read_batches("data.csv", target="y")),
    xpreg.fit_formula("y ~ x", "data.csv"),
    xpreg.LinearRegression().fit(X, y).result_,
):
    assert abs(float(fit.coef[0]) - 2.2) < 1e-14
xpreg.plot.line(fit, X, y).figure.savefig("line.png")
"""


SANITIZERS = "-fsanitize=address,undefined -fno-sanitize-recover=all -fno-wrapv"
CUDA_SOURCE = "tests/backends/cuda/test_kernels.py"
#: What the compiled kernels would otherwise do. The cross-route cases give all else both kinds.
OF_KERNELS = ["factor", "design", "backends/compiled", "descent/test_plain.py", "test_extremes.py"]
OF_KERNELS += [
    "solve/test_certified.py",
    "solve/test_properties.py",
    "data/test_frames.py",
    "result",
]
WARNINGS = "-Wall -Wextra -Werror"


def pytest(session, *arguments, env=None):
    session.run("python", "-m", "pytest", "-q", "-n", "auto", *arguments, *session.posargs, env=env)


def require_kernels(session, kind, env=None):
    """A failed compilation does not fail the install, so it has to be looked for."""
    listed = session.run("python", "-m", "xpreg", "backends", env=env, silent=True)
    if f"kernels: {kind}" not in listed:
        session.error(f"Expected the kernels to be {kind}:\n{listed}")


def build_apart(session, **settings):
    """A build of its own, in a folder that is put before `src`."""
    folder = Path(session.create_tmp()).absolute() / "build"
    shutil.rmtree(folder, ignore_errors=True)
    install = "python", "-m", "pip", "install", "-q", "--no-deps", "--target", str(folder), "."
    session.run(*install, env=settings)
    return {"PYTHONPATH": str(folder)}, ["-o", f"pythonpath='{folder}' ."]


@nox.session
def lint(session):
    """Ruff, on all code."""
    session.install("ruff")
    session.run("ruff", "check", ".")
    session.run("ruff", "format", "--check", ".")


@nox.session
def types(session):
    """Strict mypy, on src."""
    session.install("-e", ".[all,lint]")
    session.run("mypy")


@nox.session
def tests(session):
    """The test suite, with the examples in the docs."""
    session.install("-e", ".[test]")
    pytest(session)


@nox.session
def no_compiler(session):
    """An install where the C compiler fails, and the core tests on NumPy's array-API kernels."""
    session.install("-e", ".[test]")
    env, options = build_apart(session, CC="false")
    require_kernels(session, "array API, as the C extension was not built", env)
    tests = [f"tests/{name}" for name in OF_KERNELS]
    pytest(session, *options, *tests, "-k", "not (jax or torch or strict)", env=env)


@nox.session
def sanitizers(session):
    """The compiled kernels and the CUDA source on threads, under GCC's sanitizers."""
    session.install("-e", ".[test]")
    flags = {"CC": "gcc", "CFLAGS": f"{SANITIZERS} {WARNINGS}", "LDFLAGS": SANITIZERS}
    env, options = build_apart(session, **flags)

    def runtime(sanitizer):
        return " ".join(
            session.run("gcc", f"-print-file-name={name}", silent=True, external=True).strip()
            for name in (sanitizer, "libstdc++.so")
        )

    # Python frees little at exit, and its own allocator would hide the ends of small buffers.
    env |= {
        "LD_PRELOAD": runtime("libasan.so"),
        "CXX": "g++",
        "CXXFLAGS": flags["CFLAGS"],
        "ASAN_OPTIONS": "detect_leaks=0",
        "PYTHONMALLOC": "malloc",
    }
    require_kernels(session, "compiled", env)
    pytest(session, *options, "--capture=sys", "tests/backends/compiled", CUDA_SOURCE, env=env)
    # A barrier that is missing shows as a race.
    env = {
        "LD_PRELOAD": runtime("libtsan.so"),
        "TSAN_OPTIONS": "halt_on_error=1",
        "CXX": "g++",
        "CXXFLAGS": "-fsanitize=thread",
    }
    pytest(session, "--capture=sys", CUDA_SOURCE, "-k", "700", env=env)


@nox.session
def standin(session):
    """CuPy's backend on a stand-in on the CPU, and the CUDA source through NVRTC. Linux only."""
    session.install("-e", ".[test,standin]")
    on_standin = "--standin", "--require-gpu", "--dist=worksteal"
    pytest(session, *on_standin, "tests", "-m", "gpu", "-k", "not (jax or torch)")
    pytest(session, *on_standin, "tests/routes", "-k", "drawn", "--on=cupy:1", "--cases=0:60")


@nox.session
def routes(session):
    """The generated cross-route test, on many more cases than `tests` gives it."""
    session.install("-e", ".[test]")
    session.run(
        "python", "-m", "pytest", "-q", "-n", "auto", "--dist=worksteal", "tests/routes",
        *session.posargs or ["--cases=0:10000"],
    )  # fmt: skip


@nox.session
def scikit_learn(session):
    """scikit-learn's own tests of its linear regressors, from its wheel, with ours swapped in."""
    session.install("-e", ".[test]")
    names = "base", "ridge", "coordinate_descent", "sparse_coordinate_descent", "common"
    modules = [f"sklearn.linear_model.tests.test_{name}" for name in names]
    apart = "-c", os.devnull, "-p", "no:cacheprovider", "--disable-warnings"
    pytest(session, *apart, "-p", "tests.scikit_learn.swap", "--pyargs", *modules)


@nox.session
def torch(session):
    """The tests on PyTorch tensors. Arguments replace the requirement, as for a CPU build."""
    session.install("-e", ".[test]")
    session.install(*session.posargs or ["torch"])
    session.run("python", "-m", "pytest", "-q", "-n", "auto", "-k", "torch")


@nox.session
@nox.parametrize("cuda", [12, 13])
def gpu(session, cuda):
    """The tests of CuPy, JAX and PyTorch on a GPU, which must be there."""
    session.install("-e", f".[test,cuda{cuda}]", f"jax[cuda{cuda}]", "torch")
    pytest(session, "--dist=worksteal", "tests", "-m", "gpu", "--require-gpu")
    for backend in ("cupy", "jax:gpu", "torch:cuda"):
        pytest(session, "--dist=worksteal", "tests/routes", "-k", "drawn", f"--on={backend}")


@nox.session(python="3.11")
def lowest(session):
    """The tests, with the lowest declared version of each dependency."""
    session.install("uv")
    session.run("uv", "pip", "install", "-q", "--resolution=lowest-direct", "-e", ".[test]")
    pytest(session)


@nox.session(python="3.14")
def newest(session):
    """The tests, with the newest Python and JAX."""
    session.install("--upgrade", "-e", ".[test]", "jax")
    pytest(session)


@nox.session
@nox.parametrize("source", ["wheel", "git"])
def install(session, source):
    """The main job outside the checkout: with no extras, then with all of them."""
    folder = Path(session.create_tmp()).absolute()
    location = f"git+{ROOT.as_uri()}"
    if source == "wheel":
        session.run("pip", "wheel", "-q", "--no-deps", "--wheel-dir", str(folder), ".")
        location = next(folder.glob("xpreg-*.whl")).as_uri()
    session.chdir(folder)
    session.install(f"xpreg @ {location}")
    session.run("python", "-c", MAIN_JOB, log=False)
    require_kernels(session, "compiled")
    session.install(f"xpreg[all] @ {location}")
    session.run("python", "-c", EXTRAS_JOB, log=False)
    session.run("xpreg", "fit", "data.csv", "--target", "y")


@nox.session
def docs(session):
    """The manual, in build/docs, with warnings as errors."""
    session.install("-e", ".[docs,sklearn,plot]")
    session.run("sphinx-build", "-q", "-W", "docs", "build/docs")


@nox.session
def benchmarks(session):
    """The benchmarks and the scaling study, in build/benchmarks."""
    session.install("-e", ".[test,peers]")
    session.run("python", "-m", "benchmarks", *session.posargs)


@nox.session
def quick_benchmarks(session):
    """Every benchmark at a tiny size, to check that it runs."""
    session.install("-e", ".[test]")
    session.run("python", "-m", "benchmarks", "--quick", "--output", "build/quick")
    session.run("python", "-m", "benchmarks", "gpu", "--quick", "--output", "build/quick")
