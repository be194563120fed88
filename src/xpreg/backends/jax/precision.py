"""Keeping the digits that JAX would drop: subnormal numbers, and float64 in a float32 trace."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.custom_batching import custom_vmap

from xpreg.backends.jax.sharding import Native

#: Their subnormal values are normal in float64. XLA on a CPU reads and writes them as zero.
FLUSHED = {"float32": jnp.uint32, "bfloat16": jnp.uint16}
_finfo: Any = jnp.finfo


def flushes(source: Any, target: Any) -> bool:
    """Whether this conversion needs `converted`."""
    pair = {jnp.dtype(source).name, jnp.dtype(target).name}
    has_x64 = jax.dtypes.canonicalize_dtype(jnp.float64) == jnp.float64
    return has_x64 and "float64" in pair and not pair.isdisjoint(FLUSHED)


@functools.partial(jax.custom_jvp, nondiff_argnums=(1,))
def _converted(array: Native, dtype: Any) -> Native:
    """A subnormal number's bits, but for the sign, count multiples of the smallest one."""
    narrow = _finfo(array.dtype if dtype == jnp.float64 else dtype)
    unsigned, unit = FLUSHED[narrow.dtype.name], 2.0 ** (narrow.minexp - narrow.nmant)
    sign = unsigned(1 << (narrow.bits - 1))
    if dtype == jnp.float64:
        bits = jax.lax.bitcast_convert_type(array, unsigned)
        count = (bits & ~sign).astype(dtype)
        small = count * jnp.where(bits >= sign, -unit, unit)
    else:
        count = jnp.rint(jnp.abs(array) / unit)
        bits = count.astype(unsigned) | (sign * jnp.signbit(array))
        small = jax.lax.bitcast_convert_type(bits, dtype)
    return jnp.where(count < 2**narrow.nmant, small, array.astype(dtype))


_converted.defjvp(lambda dtype, at, tangents: (_converted(*at, dtype), tangents[0].astype(dtype)))
#: Between float64 and one of the `FLUSHED`.
converted = jax.jit(_converted, static_argnums=1)


def nan_if_subnormal(columns: Native) -> Native:
    """NaN for each vector along the last axis whose largest value is subnormal."""
    info = _finfo(columns.dtype)
    bits = jax.lax.bitcast_convert_type(jax.lax.stop_gradient(columns), f"uint{info.bits}")
    largest = jnp.max(bits << 1, axis=-1, keepdims=True) >> 1  # Without the sign.
    return jnp.where((largest > 0) & (largest < 2**info.nmant), jnp.nan, columns)


def in_float64(function: Callable[..., Any], arrays: Sequence[Any]) -> Any:
    """`function(*arrays)` with x64, in a trace without it. Derivatives stay in float32."""
    traced = {i: array for i, array in enumerate(arrays) if isinstance(array, jax.core.Tracer)}

    def of_traced(values: dict[int, Native]) -> Any:
        return function(*(values.get(i, array) for i, array in enumerate(arrays)))

    def rounded(values: dict[int, Native]) -> Any:
        return jax.tree.map(
            lambda part: converted(part, jnp.float32) if part.dtype == jnp.float64 else part,
            of_traced(values),
        )

    @jax.custom_jvp
    def precise(values: dict[int, Native]) -> Any:
        return _with_x64(rounded)(values)

    # The backward pass runs later, with the caller's setting.
    precise.defjvp(lambda at, tangents: (precise(*at), jax.jvp(of_traced, at, tangents)[1]))
    return precise(traced)


def _with_x64(function: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """`vmap` of `jit` traces the operations again, and must do that too with x64."""

    def run(values: Any) -> Any:
        with jax.enable_x64(True):
            return function(values)

    def batched(size: int, has_axis: Sequence[Any], values: Any) -> tuple[Any, Any]:
        axes = jax.tree.map(lambda has: 0 if has else None, tuple(has_axis))
        results = _with_x64(jax.vmap(function, axes, axis_size=size))(values)
        return results, jax.tree.map(lambda _: True, results)

    wrapped = custom_vmap(run)
    wrapped.def_vmap(batched)
    return wrapped
