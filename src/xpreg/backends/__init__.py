"""One small file for each array library, with the types of arrays and the generic kernels."""

from xpreg.backends.arrays import (
    Array,
    Floats,
    HostArray,
    Integers,
    Mask,
    Namespace,
    Operand,
    UserArray,
)
from xpreg.backends.base import MEBIBYTE, Backend, Shard
from xpreg.backends.numpy import HOST
from xpreg.backends.registry import (
    NAMES,
    algebra,
    chosen,
    common,
    devices,
    differentiate,
    fetch,
    foreign_scope,
    gathered,
    move,
    named,
    of,
    shards,
    to_host,
)

__all__ = [
    "HOST",
    "MEBIBYTE",
    "NAMES",
    "Array",
    "Backend",
    "Floats",
    "HostArray",
    "Integers",
    "Mask",
    "Namespace",
    "Operand",
    "Shard",
    "UserArray",
    "algebra",
    "chosen",
    "common",
    "devices",
    "differentiate",
    "fetch",
    "foreign_scope",
    "gathered",
    "move",
    "named",
    "of",
    "shards",
    "to_host",
]
