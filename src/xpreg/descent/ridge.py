"""The one penalty that has a gradient everywhere, as descent needs."""

from __future__ import annotations

from dataclasses import dataclass

from xpreg.backends import Array, Backend, Operand


@dataclass(frozen=True)
class Ridge:
    """½ alpha ‖scale · coef‖². No scale stands for ones."""

    alpha: float
    scale: Array | None = None

    @property
    def is_zero(self) -> bool:
        return self.alpha == 0

    @property
    def curvature(self) -> Operand:
        """The diagonal of its Hessian."""
        return self.alpha if self.scale is None else self.alpha * self.scale**2

    def value(self, backend: Backend, coef: Array) -> Operand:
        # Without a penalty, the slopes may be too large to square.
        return 0.0 if self.is_zero else 0.5 * backend.xp.sum(self.gradient(coef) * coef)

    def gradient(self, coef: Array) -> Array:
        return self.curvature * coef
