"""From the Python between a formula's operators to an `Expression`. Nothing is run."""

from __future__ import annotations

import ast
import math
import re
from collections.abc import Container, Mapping
from inspect import ismodule
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np

from xpreg.data.files.header import Header
from xpreg.errors import InputError
from xpreg.formula.expressions import (
    Among,
    Call,
    Code,
    Constant,
    Expression,
    Transformed,
    Variable,
)
from xpreg.formula.functions import FUNCTIONS
from xpreg.formula.transforms import TRANSFORMS, Centre, Scale, Standardize

_OPERATORS = {
    ast.Add: "add",
    ast.Sub: "subtract",
    ast.Mult: "multiply",
    ast.Div: "divide",
    ast.FloorDiv: "floor_divide",
    ast.Mod: "mod",
    ast.Pow: "power",
    ast.USub: "negative",
    ast.UAdd: "positive",
    ast.BitAnd: "logical_and",
    ast.BitOr: "logical_or",
    ast.Invert: "logical_not",
    ast.Eq: "equal",
    ast.NotEq: "not_equal",
    ast.Lt: "less",
    ast.LtE: "less_equal",
    ast.Gt: "greater",
    ast.GtE: "greater_equal",
}
_CONTRASTS = ("Treatment", "Sum", "Helmert", "Diff", "Poly")
_NUMBERS = {"pi": math.pi, "e": math.e, "inf": math.inf, "nan": math.nan}
#: A function of the caller's under one of our names is theirs, unless it comes from these.
_LIBRARIES = ("builtins", "math", "numpy", "formulaic", "patsy", "sklearn")
#: Text, or else a name between backticks.
QUOTED = re.compile(r"""("(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*')|`([^`]*)`""")


class Categorical(NamedTuple):
    """What C(...) asks for."""

    #: One of formulaic's, or None for a dummy of each level but the first.
    contrasts: Any = None
    levels: list[Any] | None = None


class _NotFixed(Exception):
    """It needs more than the fixed set of functions."""


class Reader:
    """Of one factor. `context` holds the caller's names, and is None where no code may run."""

    def __init__(self, text: str, header: Header, context: Mapping[str, Any] | None) -> None:
        self._text, self._header, self._context = text, header, context
        self._quoted: dict[str, str] = {}
        try:
            self._tree = ast.parse(QUOTED.sub(self._alias, text).strip(), mode="eval").body
        except SyntaxError as error:
            raise InputError(f"{text} is not valid Python: {error.msg}.") from None

    def _alias(self, match: re.Match[str]) -> str:
        if match[1]:
            return match[1]
        self._quoted[alias := f"_xpreg_{len(self._quoted)}"] = match[2]
        return f" {alias} "

    def read(self) -> tuple[Expression, Categorical | None]:
        tree = self._tree
        try:
            if not isinstance(tree, ast.Call) or self._function(tree) != "C":
                return self._expression(tree, outermost=True), None
            settings = self._settings(tree, ["contrasts", "levels"])
            contrasts = settings.get("contrasts") and self._contrasts(settings["contrasts"])
            levels = list(self._literal(settings["levels"])) if "levels" in settings else None
            return self._expression(tree.args[0]), Categorical(contrasts, levels)
        except (_NotFixed, TypeError) as error:
            raise InputError(
                f"The settings of {self._text} must be numbers, text or lists, or names of those."
            ) from error

    def _expression(self, node: ast.expr, *, outermost: bool = False) -> Expression:
        if isinstance(node, ast.Call) and (name := self._function(node)) in TRANSFORMS:
            kind = TRANSFORMS[name]
            if not (outermost or kind in (Centre, Scale, Standardize)):
                raise InputError(
                    f"In {self._text}, {name} gives several columns, and must be last."
                )
            settings = self._settings(node, list(kind.defaults))
            transform = kind(name, {key: self._literal(own) for key, own in settings.items()})
            return Transformed(transform, self._expression(node.args[0]))
        try:
            return self._fixed(node)
        except _NotFixed:
            return self._code(node)

    def _fixed(self, node: ast.expr) -> Expression:
        if (name := self._column(node)) is not None:
            return Variable(name)
        if (among := self._among(node)) is not None:
            return among
        match node:
            case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
                return self._call(_OPERATORS[type(op)], [left, right])
            case ast.UnaryOp(op, operand) if type(op) in _OPERATORS:
                return self._call(_OPERATORS[type(op)], [operand])
            case ast.Compare(left, [comparison], [right]) if type(comparison) in _OPERATORS:
                return self._call(_OPERATORS[type(comparison)], [left, right])
            case ast.Call(_, [argument], []) if self._function(node) == "I":
                return self._expression(argument)
            case ast.Call(_, arguments, []) if (function := self._function(node)) in FUNCTIONS:
                return self._call(function, arguments)
        if not isinstance(value := self._literal(node), int | float):
            raise _NotFixed
        return Constant(float(value))

    def _call(self, function: str, arguments: list[ast.expr]) -> Expression:
        if function == "round" and len(arguments) == 1:
            function = "rint"
        if len(arguments) != FUNCTIONS[function].n_arguments:
            raise _NotFixed
        return Call(function, tuple(map(self._operand, arguments)))

    def _operand(self, node: ast.expr) -> Expression:
        """What is no column of values, as text or x.mean() is, makes the whole call code."""
        is_transform = isinstance(node, ast.Call) and self._function(node) in TRANSFORMS
        return self._expression(node) if is_transform else self._fixed(node)

    def _among(self, node: ast.expr) -> Expression | None:
        """x == "a", x in ["a", "b"] or x.isin(["a", "b"]), or the opposite."""
        negated = isinstance(node, ast.Compare) and isinstance(node.ops[0], ast.NotEq | ast.NotIn)
        match node:
            case ast.Compare(column, [ast.Eq() | ast.NotEq()], [ast.Constant(str(label))]):
                labels = [label]
            case ast.Compare(column, [ast.In() | ast.NotIn()], [listed]):
                labels = self._literal(listed)
            case ast.Call(ast.Attribute(column, "isin"), [listed], []):
                labels = self._literal(listed)
            case _:
                return None
        if (name := self._column(column)) is None or not isinstance(labels, list):
            raise _NotFixed
        among = Among(name, tuple(labels))
        return Call("logical_not", (among,)) if negated else among

    def _column(self, node: ast.AST) -> str | None:
        """Its name, if it is one. R's names have dots."""
        match node:
            case ast.Name(name) if name in self._quoted:
                return self._quoted[name]
            case ast.Call(ast.Name("Q"), [ast.Constant(str(name))], []):
                return name
            case ast.Name() | ast.Attribute() if self._is_column(name := ast.unparse(node)):
                return name
        return None

    def _is_column(self, name: str) -> bool:
        """Another letter case gives way to a name of the caller's."""
        is_callers = name in (self._context or ())
        return name in self._header.names or (name in self._header and not is_callers)

    def _function(self, node: ast.Call) -> str:
        """The name under which it is one of ours, or else nothing."""
        match node.func:
            case ast.Attribute(ast.Name("np" | "numpy"), name) if name in FUNCTIONS:
                return name
            case ast.Name(name) if node.args and not self._is_callers_function(name):
                return name
        return ""

    def _is_callers_function(self, name: str) -> bool:
        own = (self._context or {}).get(name)
        module = getattr(own, "__module__", None) or type(own).__module__
        return callable(own) and module.partition(".")[0] not in _LIBRARIES

    def _settings(self, node: ast.Call, names: list[str]) -> dict[str, ast.expr]:
        settings = dict(zip(names, node.args[1:], strict=False))
        settings |= {str(keyword.arg): keyword.value for keyword in node.keywords}
        if len(settings) < len(node.args) - 1 + len(node.keywords) or set(settings) - set(names):
            raise InputError(f"After the column, {self._text} takes only {names}, once each.")
        return settings

    def _literal(self, node: ast.expr) -> Any:
        match node:
            case ast.Constant(value):
                return _plain(value)
            case ast.UnaryOp(ast.USub(), operand):
                return -self._literal(operand)
            case ast.List(items) | ast.Tuple(items) | ast.Set(items):
                return list(map(self._literal, items))
            case ast.Attribute(ast.Name("np" | "numpy" | "math"), name) if name in _NUMBERS:
                return _NUMBERS[name]
            case ast.Name(name) if name in (self._context or ()) and not self._column(node):
                return _plain((self._context or {})[name])
        raise _NotFixed

    def _contrasts(self, node: ast.expr) -> Any:
        from formulaic.transforms import PATSY_COMPAT_TRANSFORMS, ContrastsRegistry

        call = node if isinstance(node, ast.Call) else ast.Call(node, [], [])
        kinds = {f"contr.{name}": own for name, own in vars(ContrastsRegistry).items()}
        kinds = {name: own for name, own in kinds.items() if "_" not in name}
        kinds |= {name: PATSY_COMPAT_TRANSFORMS[name] for name in _CONTRASTS}
        if (kind := kinds.get(ast.unparse(call.func))) is None:
            if not isinstance(matrix := self._literal(node), list):
                raise InputError(
                    f"In {self._text}, give contrasts such as contr.treatment({matrix!r})."
                )
            return ContrastsRegistry.custom(matrix)
        keywords = {str(keyword.arg): self._literal(keyword.value) for keyword in call.keywords}
        return kind(*map(self._literal, call.args), **keywords)

    def _code(self, node: ast.expr) -> Code:
        text = ast.unparse(node)
        for alias, name in reversed(self._quoted.items()):
            text = text.replace(alias, f"`{name}`")
        finder = _ColumnFinder(self._column)
        tree = finder.visit(ast.parse(ast.unparse(node), mode="eval"))
        names = {own.id for own in ast.walk(tree) if isinstance(own, ast.Name)}
        if self._context is None:
            self._require_known(tree, finder.variables)
            raise InputError(
                f"{text} needs Python code, which runs only in xpreg.fit_formula. The manual "
                "lists the functions that any formula may use."
            )
        ours = {name: getattr(np, name) for name in names & set(FUNCTIONS)}
        ours |= {"I": _identity} if "I" in names else {}
        context = ours | {name: self._context[name] for name in names if name in self._context}
        self._require_known(tree, {*finder.variables, *context})
        modules = {name: own.__name__ for name, own in context.items() if ismodule(own)}
        objects = {name: own for name, own in context.items() if name not in modules}
        return Code(text, ast.unparse(tree), finder.variables, objects, modules)

    def _require_known(self, tree: ast.AST, known: Container[str]) -> None:
        """A name that is an operand, or a first argument, and is no one's, is a mistyped column."""
        if any(isinstance(own, ast.Lambda | ast.comprehension) for own in ast.walk(tree)):
            return
        for own in ast.walk(tree):
            if isinstance(own, ast.Attribute | ast.keyword):
                continue
            for operand in own.args[:1] if isinstance(own, ast.Call) else ast.iter_child_nodes(own):
                name = operand.id if isinstance(operand, ast.Name) else None
                if name is not None and name not in known and name not in ("int", "float", "str"):
                    self._header.position(name)


class _ColumnFinder(ast.NodeTransformer):
    """Gives each column in some code a name of its own."""

    def __init__(self, column: Any) -> None:
        self._column = column
        #: The names that the enclosing lambdas and comprehensions bind.
        self._bound: list[str] = []
        self.variables: dict[str, str] = {}

    def visit(self, node: ast.AST) -> Any:
        if isinstance(node, ast.Lambda | ast.ListComp | ast.GeneratorExp):
            outer, self._bound = self._bound, self._bound + _bound_names(node)
            self.generic_visit(node)
            self._bound = outer
            return node
        is_bound = isinstance(node, ast.Name) and node.id in self._bound
        if not is_bound and (name := self._column(node)) is not None:
            self.variables[alias := f"_column_{len(self.variables)}"] = name
            return ast.Name(alias)
        if isinstance(node, ast.Call) and isinstance(function := node.func, ast.Name):
            self.generic_visit(node)
            node.func = function  # A column may be named as a function is.
            return node
        return self.generic_visit(node)


def _bound_names(node: ast.Lambda | ast.ListComp | ast.GeneratorExp) -> list[str]:
    if isinstance(node, ast.Lambda):
        return [own.arg for own in node.args.args]
    targets = (own for loop in node.generators for own in ast.walk(loop.target))
    return [own.id for own in targets if isinstance(own, ast.Name)]


def _identity(values: Any) -> Any:
    return values


def _plain(value: Any) -> Any:
    """As JSON has it."""
    if value is None or isinstance(value, bool | str):
        return value
    if isinstance(value, Real):
        return int(value) if isinstance(value, Integral) else float(value)
    if isinstance(value, list | tuple | range) or (isinstance(value, np.ndarray) and value.ndim):
        return list(map(_plain, value))
    raise _NotFixed
