"""What the stand-in was asked to do."""

from contextlib import contextmanager
from dataclasses import dataclass, field

import numpy as np


@dataclass
class Ledger:
    #: The name of each kernel, and the bytes of the device's memory that it read and wrote.
    launches: list[tuple[str, int]] = field(default_factory=list)
    #: How often the host waited for results.
    syncs: int = 0
    uploaded_bytes: int = 0
    downloaded_bytes: int = 0
    #: The most rows that one product of matrices summed.
    longest_sum: int = 0

    @property
    def moved_bytes(self):
        return sum(size for _, size in self.launches)

    @property
    def names(self):
        return {name for name, _ in self.launches}


_open = []


@contextmanager
def recording():
    _open.append(ledger := Ledger())
    try:
        yield ledger
    finally:
        _open.pop()


def stored_bytes(value):
    """Of the arrays in `value`. A broadcast axis takes no room."""
    if isinstance(value, list | tuple):
        return sum(map(stored_bytes, value))
    if not isinstance(value, np.ndarray):
        return 0
    lengths = [n for n, stride in zip(value.shape, value.strides, strict=True) if stride or not n]
    return value.itemsize * int(np.prod(lengths))


def launched(name, *arrays, summed_rows=0):
    for ledger in _open:
        ledger.launches.append((name, stored_bytes(arrays)))
        ledger.longest_sum = max(ledger.longest_sum, summed_rows)


def waited(downloaded=None):
    for ledger in _open:
        ledger.syncs += 1
        ledger.downloaded_bytes += stored_bytes(downloaded)


def uploaded(array):
    for ledger in _open:
        ledger.uploaded_bytes += array.nbytes
