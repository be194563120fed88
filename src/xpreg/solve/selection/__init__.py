"""Least squares with an L1 penalty or bounds. The vectors are small, and stay on the host."""

from xpreg.solve.selection.equations import Equations
from xpreg.solve.selection.separable import Separable
from xpreg.solve.selection.working_set import Quadratic, minimise

__all__ = ["Equations", "Quadratic", "Separable", "minimise"]
