"""Give results back in the caller's library, device and dtype."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from xpreg import backends
from xpreg.backends import HOST, Array, Backend, Floats, UserArray
from xpreg.data import Schema
from xpreg.data.schema import wider


@dataclass(frozen=True)
class Output:
    backend: Backend
    schema: Schema

    def array(self, values: Floats, least: str | None = None) -> UserArray:
        """A copy, in the input's dtype or in `least` if that is wider."""
        backend, dtype = self.backend, wider(self.schema.dtype, least or self.schema.dtype)
        # The host rounds where it can, so that JAX has nothing to compile.
        rounder = backend if dtype == "bfloat16" else HOST
        with backend.scope():
            copy = rounder.from_host(np.array(values, order="C"))
            if dtype != "float64":
                with HOST.scope():
                    copy = narrowed(rounder, copy, dtype)
            return copy[()] if backend == HOST else backends.move(copy, backend)

    def per_target(self, values: Floats, least: str | None = None) -> UserArray:
        """Without the leading axis, where y was one flat target."""
        return self.array(values[0] if self.schema.single_target else values, least)

    def statistic(self, values: Floats, least: str = "float32") -> Any:
        """A float, or an array with one value for each target."""
        return float(values[0]) if self.schema.single_target else self.array(values, least)

    def squares(self, values: Floats) -> Any:
        """`statistic`, for the square of something in the target's units."""
        return self.statistic(values, holding_squares(values))


def holding_squares(squares: Floats) -> str:
    """The least dtype for them. Squares of float32 numbers may underflow in float32."""
    underflows = (squares > 0) & (squares < np.finfo(np.float32).smallest_normal)
    return "float64" if underflows.any() else "float32"


def narrowed(backend: Backend, values: Array, dtype: str) -> Array:
    """`values` in `dtype`, or in the next wider one where they would overflow."""
    if dtype == "float64":
        return values
    narrow = backend.cast(values, backend.dtype(dtype))
    if backend.xp.any(backend.xp.isinf(narrow) & backend.xp.isfinite(values)):
        return narrowed(backend, values, "float64" if dtype == "float32" else "float32")
    return narrow
