"""When a direction of the design is only the rounding of its stored values.

It is so if it lies within that rounding, if a gap parts it from the other directions, and if
the targets do not need it. Nothing here branches on a value, so `lstsq` can trace it.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from xpreg.backends import Array
from xpreg.data import ROUNDOFF

#: Rounding may account for this share of a column's spread. A coarser column is data.
_MOST_SHARE = 0.125
#: How far above the rounding the other directions must be. Without residual degrees of freedom
#: the targets cannot speak for a direction, so the gap alone decides.
_TALL_GAP, _WIDE_GAP = 4.0, 100.0
#: Chance passes for signal with a probability under exp(−this).
_SURPRISE = 10.0
#: A copy's rounding is a function of its original, so on few distinct values it explains some
#: of any curvature in y. Signal must explain more than this share of the residual.
_LEAST_SHARE = 0.1


class StorageNoise(NamedTuple):
    """For each column, a norm: of its rounding, and of the part that may count as such."""

    bound: Array
    noise: Array
    #: Whether the column is a constant but for its last bit.
    flat: Array


def storage_noise(xp: Any, roundoff: Array, spread: Array, level: Array, tall: Any) -> StorageNoise:
    """`spread` is the norm of each column about its mean, and `level` the norm of that mean."""
    single = xp.full_like(roundoff, ROUNDOFF["float32"])
    # Half a unit for storing a value, and one for the arithmetic, in float32 or better, behind it.
    bound = (0.5 * roundoff + xp.minimum(roundoff, single)) * xp.hypot(spread, level)
    # In half precision, a last bit is an everyday spread: years are one apart in float16.
    last_bit = 0.75 * roundoff * level
    flat = tall & (roundoff <= single) & (spread > 0) & (spread <= last_bit)
    return StorageNoise(bound, xp.where(flat, bound, xp.minimum(bound, _MOST_SHARE * spread)), flat)


def has_gap(margin: Array, tall: Any) -> Any:
    """`margin` is the least singular value that is kept, in units of the noise."""
    return (margin > _WIDE_GAP) | (tall & (margin > _TALL_GAP))


def costs_signal(
    xp: Any, without: Array, within: Array, blur: Array, lost: Array, free: Array, flat: Array
) -> Array:
    """For each target, whether `lost` directions explain more than chance and rounding would.

    `without` and `within` are its residual norms, the second on `free` degrees of freedom, and
    `blur` is how far the columns' rounding moves the fitted values.
    """
    ratio = (within / xp.where(without > 0, without, 1.0)) ** 2
    explained = xp.maximum(1 - ratio, xp.zeros_like(ratio))
    # −free · log(ratio) is about χ²(lost), whose tail is within the Laurent–Massart bound.
    chance = lost + 2 * xp.sqrt(lost * _SURPRISE) + 2 * _SURPRISE
    significant = (free > 0) & (ratio < xp.exp(-chance / xp.where(free > 0, free, 1.0)))
    material = flat | (explained > _LEAST_SHARE)
    return significant & material & (without * xp.sqrt(explained) > blur)
