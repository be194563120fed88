"""Squared loss with no factor, from products of the rows with a few vectors."""

from xpreg.solve.iterative.solver import Iterative

__all__ = ["Iterative"]
