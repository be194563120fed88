"""The C extension. Everything else is in pyproject.toml."""

import sysconfig
import tempfile
from glob import glob

from setuptools import Extension, setup

SOURCES = "src/xpreg/backends/compiled/c"

kernels = Extension(
    "xpreg.backends.compiled._native",
    sorted(glob(f"{SOURCES}/*.c")),
    depends=sorted(glob(f"{SOURCES}/*.h")),
    libraries=["m"],
    # Compensated sums need every operation rounded as it is written.
    extra_compile_args=["-O3", "-g0", "-fno-fast-math", "-ffp-contract=off", "-fno-math-errno"],
    py_limited_api=True,
    # Where it cannot be compiled, the install succeeds and the array-API kernels serve.
    optional=True,
)
# One wheel serves every Python from 3.11, except the free-threaded ones.
wheel = {} if sysconfig.get_config_var("Py_GIL_DISABLED") else {"py_limited_api": "cp311"}

# A build folder that stayed would put its stale files into later wheels.
with tempfile.TemporaryDirectory() as folder:
    setup(ext_modules=[kernels], options={"build": {"build_base": folder}, "bdist_wheel": wheel})
