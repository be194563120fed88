"""Columns of CSV text as numbers or labels, for the cells that the typed parse cannot take."""

from __future__ import annotations

import bisect
from contextlib import suppress
from typing import Any

import pyarrow
from pyarrow import compute

from xpreg.data import integers

_WITH_COMMA = r"^[+-]?\d*,\d+([eE][+-]?\d+)?$"
_WITH_POINT = r"^[+-]?\d*\.\d+([eE][+-]?\d+)?$"
_THOUSANDS = r"^[+-]?[1-9]\d{0,2}[.,]\d{3}$"
#: Past the largest 64-bit integer.
LONGEST = 2e19


class RowError(Exception):
    """A complaint about a block's row, whose number in the file goes between the two texts."""

    def __init__(self, row: int, before: str, after: str) -> None:
        self.row, self.before, self.after = row, before, after


def trimmed(text: Any) -> Any:
    return compute.utf8_trim_whitespace(text)


def labels(text: Any, missing: Any) -> Any:
    text = trimmed(text)
    return compute.if_else(compute.is_in(text, missing), None, text)


def with_points(text: Any) -> Any:
    """Labels, with a point for the comma of each one that is a number."""
    return compute.replace_substring_regex(text, r"^([+-]?\d*),(\d+([eE][+-]?\d+)?)$", r"\1.\2")


def numbers(name: str, text: Any, missing: Any, decimal: str) -> Any:
    """As floats or, where those would round its integers, as 64-bit integers."""
    plain = text = labels(text, missing)
    if decimal == ",":
        plain = compute.replace_substring(compute.replace_substring(text, ".", "?"), ",", ".")
    if (floats := _floats(plain)) is None:
        truth = compute.index_in(compute.ascii_lower(plain), pyarrow.array(["false", "true"]))
        plain = compute.coalesce(truth.cast(pyarrow.string()), plain)
        if (floats := _floats(plain)) is None:
            row = bisect.bisect(range(len(plain)), 0, key=lambda j: _floats(plain[: j + 1]) is None)
            raise _not_a_number(name, row, text[row].as_py(), decimal)
    return _with_long_integers(floats, plain)


def _floats(text: Any) -> Any:
    with suppress(pyarrow.ArrowInvalid):
        return text.cast(pyarrow.float64())
    return None


def _not_a_number(name: str, row: int, value: str, decimal: str) -> RowError:
    other = "," if decimal == "." else "."
    if any(map(str.isdigit, value)) and not value.strip("+-0123456789eE,.'’ \xa0\u202f"):
        remedy = "Write it with no thousands separator."
        if value.count(other) == 1 and decimal not in value:
            mark = "comma" if other == "," else "point"
            remedy = (
                f"If that is a decimal {mark}, pass decimal='{other}' and write every number so. "
                "Remove any thousands separator."
            )
    else:
        remedy = (
            "If it marks a missing value, list it in na_values=. Otherwise correct it, or choose "
            "the features without this column."
        )
    before = f"column {name!r} has {value[:80]!r} at row "
    return RowError(row, before, f", which is not a number. {remedy}")


def _with_long_integers(floats: Any, text: Any) -> Any:
    is_long = compute.greater_equal(compute.abs(floats), float(integers.LIMIT))
    if not compute.any(is_long).as_py():
        return floats
    long = compute.ascii_ltrim(compute.if_else(is_long, text, None), "+")
    long = compute.replace_substring_regex(long, r"\.0*$", "")
    short = compute.if_else(compute.or_(is_long, compute.is_nan(floats)), None, floats)
    for kind in (pyarrow.int64(), pyarrow.uint64()):
        with suppress(pyarrow.ArrowInvalid):
            return compute.coalesce(long.cast(kind), short.cast(kind))
    return floats


def marks(columns: list[Any]) -> dict[str, bool]:
    """Each mark that these numbers have, and whether it is surely decimal, unlike that of 1,234."""
    found = {",": _cells_like(columns, _WITH_COMMA), ".": _cells_like(columns, _WITH_POINT)}
    return {mark: _is_decimal(cells) for mark, cells in found.items() if len(cells)}


def _cells_like(columns: list[Any], pattern: str) -> Any:
    text = trimmed(pyarrow.chunked_array([c for own in columns for c in own.chunks], "string"))
    return text.filter(compute.match_substring_regex(text, pattern))


def _is_decimal(cells: Any) -> bool:
    return len(cells.filter(compute.match_substring_regex(cells, _THOUSANDS))) < len(cells)
