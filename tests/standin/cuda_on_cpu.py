"""Compile CUDA source with a C++ compiler, and run it on NumPy arrays. CXXFLAGS may add to it."""

import ctypes
import functools
import os
import re
import subprocess
import tempfile
import threading
from pathlib import Path

import numpy as np

COMPILER = os.environ.get("CXX", "c++")
_FLAGS = "-std=c++17 -O1 -ffp-contract=off -fPIC -shared -pthread -Wno-unknown-pragmas"
#: Shared memory is static, so kernels run one at a time.
_running = threading.Lock()


def _kernels(source):
    """Each one's name, and whether its threads meet at a barrier."""
    found = re.findall(
        r"^(?:KERNEL|extern \S+ __global__ void) (\w+)(.*?)^}", source, re.MULTILINE | re.DOTALL
    )
    return {name: "__syncthreads" in body for name, body in found}


@functools.cache
def _library(source, options):
    header = Path(__file__).with_suffix(".h")
    text = f'#include "{header}"\n{source}\n' + "".join(f"EXPORT({k})\n" for k in _kernels(source))
    flags = [*_FLAGS.split(), *os.environ.get("CXXFLAGS", "").split()]
    flags += [option for option in options if option.startswith("-D")]
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder) / "kernels.so"
        # A preloaded sanitizer is for the kernels, not for their compiler.
        environment = os.environ | {"LD_PRELOAD": ""}
        command = [COMPILER, *flags, "-x", "c++", "-", "-o", file]
        subprocess.run(command, input=text.encode(), check=True, env=environment)
        return ctypes.CDLL(str(file))


def _as_passed(argument):
    """Scalars and structs go by value, and arrays by their address."""
    if isinstance(argument, np.generic) or (argument is not None and argument.dtype.names):
        return np.array(argument)
    return np.array(0 if argument is None else argument.ctypes.data, np.uintp)


def launch(source, options, function, n_blocks, arguments):
    passed = [_as_passed(argument) for argument in arguments]
    addresses = (ctypes.c_void_p * len(passed))(*(each.ctypes.data for each in passed))
    with _running:
        run = getattr(_library(source, options), f"launch_{function}")
        run(ctypes.c_uint(n_blocks), ctypes.c_bool(_kernels(source)[function]), addresses)
