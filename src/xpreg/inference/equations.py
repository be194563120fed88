"""Read restrictions that are stated as text, such as "educ = 0.1, a + b = 2 * c"."""

from __future__ import annotations

import ast
import itertools
import re

import numpy as np

from xpreg.backends import Floats
from xpreg.data import listing
from xpreg.errors import InputError
from xpreg.inference.terms import Terms

_NUMBER = re.compile(r"[\d.+-]+(e[+-]?\d+)?", re.IGNORECASE)
_WORD = re.compile(r"\w+(\.\w+)*|\S")


def read_equations(text: str, terms: Terms) -> Floats:
    """A row for each, over [intercept, coef, 1], whose product with that is to be zero."""
    plain, rows = _with_placeholders(text, terms), []
    try:
        for equation in plain.split(","):
            sides = re.split("==?", equation)
            values = [_linear(ast.parse(s.strip(), mode="eval").body, terms) for s in sides]
            rows += [a - b for a, b in itertools.pairwise(values)] or values
    except (SyntaxError, ValueError, RecursionError, OverflowError):
        rows = []
    if not (rows and np.isfinite(rows).all()):
        raise InputError(
            f"No feature is called {text!r}, and it is no linear equation in "
            f"{listing(terms.features)}."
        )
    return np.array(rows)


def _with_placeholders(text: str, terms: Terms) -> str:
    """A name may hold operators itself, so the longest that fits is taken."""
    squeezed = "".join(text.replace('"', "'").split())
    names = [name for name in terms.singles if "".join(name.replace('"', "'").split()) in squeezed]
    names = sorted(filter(str.strip, names), key=lambda name: (-len(name), name not in text))
    patterns = []
    for name in names:
        spaced = r"\s*".join(re.escape(word[0]) for word in _WORD.finditer(name))
        spaced = spaced.replace("'", "['\"]")
        bare = "" if _NUMBER.fullmatch(name) else rf"|(?<![\w.]){spaced}(?![\w.\[(:])"
        patterns.append(f"(`{re.escape(name)}`{bare})")

    def placeholder(match: re.Match[str]) -> str:
        return f" _{terms.singles[names[(match.lastindex or 1) - 1]]}_ "

    return re.sub("|".join(patterns), placeholder, text) if patterns else text


def _linear(node: ast.expr, terms: Terms) -> Floats:
    row = np.zeros(len(terms.features) + 2)
    match node:
        case ast.Name(name) if re.fullmatch(r"_\d+_", name) and int(name[1:-1]) < len(row) - 1:
            row[int(name[1:-1])] = 1
            return row
        case ast.Constant(int(number) | float(number)):
            row[-1] = number
            return row
        case ast.UnaryOp(ast.USub() | ast.UAdd() as sign, operand):
            return (-1 if isinstance(sign, ast.USub) else 1) * _linear(operand, terms)
        case ast.BinOp(left, operator, right):
            a, b = _linear(left, terms), _linear(right, terms)
            if isinstance(operator, ast.Add | ast.Sub):
                return a + b if isinstance(operator, ast.Add) else a - b
            if isinstance(operator, ast.Mult) and not (a[:-1].any() and b[:-1].any()):
                return b * float(a[-1]) if b[:-1].any() else a * float(b[-1])
            if isinstance(operator, ast.Div) and b[-1] and not b[:-1].any():
                return a / float(b[-1])
    raise ValueError("It is not linear.")
