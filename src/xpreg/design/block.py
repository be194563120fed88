"""What a kernel is given."""

from __future__ import annotations

from typing import NamedTuple

from xpreg.backends import Array, Backend
from xpreg.design.base import Design, Origin, Targets


class Block(NamedTuple):
    """Some rows on the computing backend, in their stored dtypes. Rows to predict have no y."""

    X: Design
    targets: Targets | None
    weights: Array | None

    @property
    def y(self) -> Targets:
        assert self.targets is not None
        return self.targets

    def augmented(self, backend: Backend, origin: Origin) -> Design:
        """These rows of Z = √weights · [1, X − shift, y − shift]."""
        return self.X.augmented(backend, self.y, self.weights, origin)

    def weighted(self, backend: Backend, values: Array) -> Array:
        """weights · values. A row without weight gives zero, even where its value overflowed."""
        if self.weights is None:
            return values
        return backend.cast(self.weights) * self.masked(backend, values)

    def masked(self, backend: Backend, values: Array) -> Array:
        """`values`, with a zero for each row without weight."""
        if self.weights is None:
            return values
        return backend.xp.where(backend.cast(self.weights) == 0, 0.0, values)

    def weights_like(self, backend: Backend, values: Array) -> Array:
        """The weights in float64, or else a one for each of `values`."""
        return backend.xp.ones_like(values) if self.weights is None else backend.cast(self.weights)

    def take_rows(self, backend: Backend, rows: Array) -> Block:
        weights = None if self.weights is None else backend.take_rows(self.weights, rows)
        return Block(self.X.take_rows(backend, rows), self.y.take_rows(backend, rows), weights)
