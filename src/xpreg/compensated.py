"""Sums and products to about 90 bits, from float64 operations that are exact.

An operand is cut into slices on fixed grids, so that products of slices, and their sums, round
nowhere. Matrix products stay with BLAS, and neither fused multiply-adds nor a compiler's
simplifications can remove an error term. See "Compensated products" in docs/numerics.md.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol, TypeVar

from xpreg.backends import Array, Backend, Operand
from xpreg.linalg import power_of_two

T = TypeVar("T")


class Pair(NamedTuple):
    """The unevaluated sum high + low."""

    high: Array
    low: Operand = 0.0


class Slices(NamedTuple):
    """a = a₁ + a₂ + a₃. With b bits a slice, a₁ is a multiple of 2⁻ᵇ units, and a₂ of 2⁻²ᵇ."""

    first: Array
    second: Array
    rest: Array


def two_sum(a: Array, b: Operand) -> Pair:
    """TwoSum: high = fl(a + b), and high + low = a + b exactly."""
    total = a + b
    from_b = total - a
    from_a = total - from_b
    return Pair(total, (a - from_a) + (b - from_b))


def add(a: Pair, b: Pair) -> Pair:
    high, error = two_sum(a.high, b.high)
    return two_sum(high, error + (a.low + b.low))


def subtract(a: Pair, b: Pair) -> Pair:
    return add(a, Pair(-b.high, -b.low))


def shifted(
    backend: Backend, values: Array, remainder: Array | None, shift: Array, used: Array | None
) -> Pair:
    """values + remainder − shift, with zeros in the rows that are not `used`."""
    high, low = two_sum(values, -shift)
    if remainder is not None:
        high, low = two_sum(high, low + remainder)
    if used is None:
        return Pair(high, low)
    # Such a row may hold anything, and must not set the slices' grid.
    return Pair(backend.xp.where(used, high, 0.0), backend.xp.where(used, low, 0.0))


def slice_bits(terms: int) -> int:
    """The largest b with 2b + log₂(2 · terms) ≤ 53: a sum of so many products is then exact."""
    return (52 - terms.bit_length()) // 2


def multiply(backend: Backend, a: Pair, b: Pair, bits: int) -> Pair:
    """The elementwise product."""
    product = _product(backend.xp.multiply, cut(backend, a, bits), cut(backend, b, bits))
    return two_sum(*product)


class Products(Protocol):
    """A matrix, however it is stored."""

    def matvec(self, right: Array) -> Array: ...
    def rmatvec(self, backend: Backend, left: Array) -> Array: ...


class SlicedMatrix(NamedTuple):
    """A = Σ slices · diag(units). One grid for all of them serves products from either side."""

    slices: tuple[Products, ...]
    units: Array
    bits: int

    def matvec(self, backend: Backend, right: Pair) -> Pair:
        """A · right = slices · (units · right)."""
        scaled = Pair(right.high * self.units, right.low * self.units)
        return _product(lambda a, b: a.matvec(b), self.slices, cut(backend, scaled, self.bits))

    def rmatvec(self, backend: Backend, left: Pair) -> Pair:
        """Aᵀ · left = units · (slicesᵀ · left)."""
        of_left = cut(backend, left, self.bits)
        high, low = _product(lambda a, b: a.rmatvec(backend, b), self.slices, of_left)
        return Pair(high * self.units, low * self.units)


def column_units(backend: Backend, values: Array) -> Array:
    """A power of two above each column's values."""
    return power_of_two(backend, backend.xp.max(backend.xp.abs(values), axis=0))


def cut(backend: Backend, value: Pair, bits: int, units: Operand | None = None) -> Slices:
    """Each step is exact, being a rounding to a power of two or the difference that it leaves."""
    xp = backend.xp
    units = column_units(backend, value.high) if units is None else units
    coarse, fine = units * 2.0**-bits, units * 4.0**-bits
    first = xp.round(value.high / coarse) * coarse
    left = value.high - first
    second = xp.round(left / fine) * fine
    return Slices(first, second, (left - second) + value.low)


def _product(times: Callable[[T, Array], Array], a: Sequence[T], b: Slices) -> Pair:
    """a b = a₁b₁ + (a₁b₂ + a₂b₁) + small, for an elementwise or a matrix product."""
    first, second, rest = a
    # These two are sums of whole multiples of one grid, under 2⁵³, and so are exact.
    leading = times(first, b.first)
    middle = times(first, b.second) + times(second, b.first)
    high, error = two_sum(leading, middle)
    # small = a₁b₃ + a₂(b₂ + b₃) + a₃b is 2⁻²ᵇ of the whole, and so is its rounding.
    lower = b.second + b.rest
    small = times(first, b.rest) + times(second, lower) + times(rest, b.first + lower)
    return Pair(high, error + small)
