"""Formulas: from their text, through passes that learn their state, to the columns of a block.

formulaic parses the text. The terms become trees of a fixed set of functions, which are data: they
can be saved, and evaluating them runs no code of the file's.
"""

from xpreg.formula.columns import Columns, Use
from xpreg.formula.model import Arguments, Model

__all__ = ["Arguments", "Columns", "Model", "Use"]
