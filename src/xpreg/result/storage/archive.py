"""Read an `.npz` file that may be damaged: each member only at the size that is expected of it."""

from __future__ import annotations

import io
import os
import zipfile
from typing import IO, Any

import numpy as np

from xpreg.backends import Floats, HostArray

#: Room for the header of an `.npy` member.
_NPY_HEADER_BYTES = 1024


class Archive:
    """Whatever is amiss raises `ValueError`, or one of `zipfile`'s own errors."""

    def __init__(self, file: IO[bytes]) -> None:
        self._size, self._zip = os.fstat(file.fileno()).st_size, zipfile.ZipFile(file)
        self._unread = set(self._zip.namelist())

    def __contains__(self, name: str) -> bool:
        return f"{name}.npy" in self._zip.NameToInfo

    def scalar(self, name: str, kind: str) -> Any:
        """One value of the NumPy `kind`."""
        array = self._read(name, self._size)
        if array.shape != () or array.dtype.kind != kind:
            raise ValueError(f"{name} is not one value.")
        return array.item()

    def floats(self, name: str, *shape: int | range) -> Floats:
        """A float64 array. A range stands for an axis of any of those lengths."""
        lengths = [axis if isinstance(axis, range) else range(axis, axis + 1) for axis in shape]
        most = 8
        for axis in lengths:
            most *= axis[-1]
        array = self._read(name, most + _NPY_HEADER_BYTES)
        shaped = array.ndim == len(shape) and all(map(range.__contains__, lengths, array.shape))
        if not shaped or array.dtype.str[1:] != "f8":
            raise ValueError(f"{name} has another shape or dtype than the header says.")
        return array.astype(float)

    def setting(self, name: str, most: int) -> Floats:
        """Float64: one number, or a vector of up to `most`."""
        array = self._read(name, 8 * most + _NPY_HEADER_BYTES)
        if array.ndim > 1 or array.dtype.str[1:] != "f8":
            raise ValueError(f"{name} is neither a number nor a vector.")
        return array.astype(float)

    def require_all_read(self) -> None:
        """A member that no one asked for may be one whose name was damaged."""
        if self._unread:
            raise ValueError("There are members that the header does not account for.")

    def _read(self, name: str, most_bytes: int) -> HostArray:
        member = self._zip.getinfo(f"{name}.npy")
        size = max(member.file_size, member.compress_size)
        if member.compress_type != zipfile.ZIP_STORED or size > min(most_bytes, self._size):
            raise ValueError(f"{name} is packed, or larger than the header says.")
        self._unread.discard(member.filename)
        return _parse_array(io.BytesIO(self._zip.read(member)))


def _parse_array(file: IO[bytes]) -> HostArray:
    """A view of an `.npy` file's bytes. Unlike `np.load`, it allocates no size that it is told."""
    if np.lib.format.read_magic(file) != (1, 0):
        raise ValueError("Unknown version of the .npy format.")
    shape, fortran, dtype = np.lib.format.read_array_header_1_0(file)
    return np.frombuffer(file.read(), dtype).reshape(shape, order="F" if fortran else "C")
