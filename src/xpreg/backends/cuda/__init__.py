"""CUDA kernels that fuse a whole pass over narrow rows into one read of them.

Each overrides a kernel that is written on the array API, and a test holds the two together.
"""

from xpreg.backends.cuda.kernels import FusedKernels
from xpreg.backends.cuda.self_check import is_usable
from xpreg.backends.cuda.tiling import MOST_COLUMNS, Name, Program

__all__ = ["MOST_COLUMNS", "FusedKernels", "Name", "Program", "is_usable"]
