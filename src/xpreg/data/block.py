"""What a kernel is given."""

from __future__ import annotations

from typing import NamedTuple

from xpreg.backends import Array, Backend


class Block(NamedTuple):
    """Some rows on the computing backend, in their stored dtype. X and y are 2-D."""

    X: Array
    y: Array
    weights: Array | None
    #: What float64 leaves out of [X, y], where those hold integers past 2⁵³.
    remainder: Array | None = None

    def features(self, backend: Backend, shift: Array | None) -> Array:
        """X − shift in float64, which rounds a large integer only after the subtraction."""
        X = backend.cast(self.X)
        if shift is None:
            return X
        return X - shift if self.remainder is None else X - shift + self.remainder[:, : X.shape[1]]

    def targets(self, backend: Backend, shift: Array | None) -> Array:
        """y − shift, in the same way."""
        y = backend.cast(self.y)
        if shift is None:
            return y
        return y - shift if self.remainder is None else y - shift + self.remainder[:, -y.shape[1] :]

    def target(self, backend: Backend, number: int, shift: float) -> Array:
        """One column of `targets`."""
        y = backend.cast(self.y[:, number]) - shift
        return y if self.remainder is None else y + self.remainder[:, self.X.shape[1] + number]
