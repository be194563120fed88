"""Combine the results of blocks and of parts."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

T = TypeVar("T")


def add(first: Any, second: Any) -> Any:
    """The sum of two arrays, or of two nested tuples of them."""
    if not isinstance(first, tuple):
        return None if first is None else first + second
    sums = list(map(add, first, second))
    return first._make(sums) if hasattr(first, "_make") else tuple(sums)


def add_into(first: Any, second: Any) -> Any:
    """`add`, for NumPy arrays that are the caller's own."""
    if isinstance(first, tuple):
        for ours, theirs in zip(first, second, strict=True):
            add_into(ours, theirs)
    elif first is not None:
        first += second
    return first


def reduce_pairwise(combine: Callable[[T, T], T], items: Iterable[T]) -> T:
    """Combine in a balanced tree as the items arrive, so that rounding grows with log n."""
    pending: list[T] = []
    for count, item in enumerate(items, start=1):
        while count % 2 == 0:
            item, count = combine(pending.pop(), item), count // 2
        pending.append(item)
    return functools.reduce(lambda later, earlier: combine(earlier, later), reversed(pending))
