"""Checks of the numbers that a caller gives."""

from __future__ import annotations

import math
import numbers
from typing import Any

from xpreg.errors import InputError, InputTypeError

#: Powers of the data must stay within 10^±this, which leaves float64 room for their sums.
_MOST_EXPONENT = 240


def require_number(name: str, value: Any, *, positive: bool = False) -> float:
    """`value` as a finite float that is not negative."""
    scalar = hasattr(value, "__float__") and getattr(value, "ndim", 0) == 0
    if isinstance(value, bool | str) or not scalar:
        raise InputTypeError(f"{name} must be a number; got {value!r}.")
    try:
        number = float(value)
    except OverflowError:
        number = math.inf
    except (TypeError, ValueError) as error:
        raise InputTypeError(f"{name} must be a real number; got {value!r}.") from error
    if not 0 <= number < math.inf or (positive and number == 0):
        raise InputError(f"{name} must be finite and {'>' if positive else '≥'} 0; got {number:g}.")
    return number


def require_flag(name: str, value: Any) -> bool:
    if getattr(value, "ndim", 0) or value not in (True, False):
        raise InputTypeError(f"{name} must be a bool; got {value!r}.")
    return bool(value)


def require_count(name: str, value: Any, least: int = 1) -> None:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < least:
        raise InputError(f"{name} must be a whole number, at least {least}; got {value!r}.")


def require_moderate(name: str, size: float, power: int = 2) -> None:
    """For work that takes powers of the data as it stands, as the closed form does not."""
    if size and not abs(math.log10(size)) * power < _MOST_EXPONENT:
        raise InputError(
            f"{name} has values near {size:.0e}, too extreme for this fit. Rescale it."
        )
