"""The host's compiled kernels, where they were built and the processor has their instructions.

Each overrides a kernel that is written on the array API, and a test holds the two together.
"""

from __future__ import annotations

import os

from xpreg.backends.compiled.kernels import INSTRUCTION_SETS, Kernels, StoredRows, is_readable
from xpreg.errors import InputError

__all__ = ["IN_USE", "Kernels", "StoredRows", "describe", "is_readable", "named"]

ARRAY_API = "array-api"
#: What `XPREG_KERNELS` may be on this machine. The first is the default.
CHOICES = (*(INSTRUCTION_SETS or ()), ARRAY_API)


def named(name: str) -> Kernels | None:
    if name not in CHOICES:
        raise InputError(f"XPREG_KERNELS is {name!r}. Here it can be: {', '.join(CHOICES)}.")
    return None if name == ARRAY_API else Kernels(CHOICES.index(name), name)


IN_USE = named(os.environ.get("XPREG_KERNELS") or CHOICES[0])


def describe() -> str:
    """Which kernels are in use and, if not the compiled ones, why."""
    if IN_USE is not None:
        return f"compiled ({IN_USE.name})"
    if INSTRUCTION_SETS is None:
        return "array API, as the C extension was not built: reinstall with GCC or Clang present"
    if not INSTRUCTION_SETS:
        return "array API, as this processor has neither AVX2 nor NEON"
    return "array API, as XPREG_KERNELS asks"
