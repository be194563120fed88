"""One small file for each array library, and the only place that names one."""

from xpreg.backends.base import MEBIBYTE, Array, Backend
from xpreg.backends.numpy import HOST
from xpreg.backends.registry import (
    NAMES,
    algebra,
    chosen,
    common,
    devices,
    differentiate,
    foreign_scope,
    move,
    named,
    of,
)

__all__ = [
    "HOST",
    "MEBIBYTE",
    "NAMES",
    "Array",
    "Backend",
    "algebra",
    "chosen",
    "common",
    "devices",
    "differentiate",
    "foreign_scope",
    "move",
    "named",
    "of",
]
