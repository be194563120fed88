"""What formulaic decides: a formula's terms, their contrasts, and the columns that would repeat."""

from __future__ import annotations

import keyword
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from xpreg.data import listing
from xpreg.data.files.header import Header
from xpreg.errors import InputError
from xpreg.formula.expressions import Constant, Variable
from xpreg.formula.factors import Contrast, Factor, Term
from xpreg.formula.syntax import QUOTED, Categorical, Reader
from xpreg.formula.transforms import require_formulaic

#: fixest's firm^year, among the absorbed effects.
_CARET = re.compile(r"\^(?=[^|(){}]*$)(?=\s*[^\s\d])")
_ALIAS = re.compile(r"_xpreg_(\d+)_")
_AVAILABLE = "__formulaic_variables_available__"
_COLOURS = re.compile(r"\x1b\[[\d;]*m")


class _Token(NamedTuple):
    """A factor as formulaic finds it."""

    text: str
    #: "lookup" for a column's name, "literal" or "python".
    kind: str


_ONE = (_Token("1", "literal"),)


@dataclass(frozen=True)
class Parsed:
    """A formula whose factors have no state or levels yet. Terms name their factors."""

    text: str
    factors: dict[str, Factor]
    #: Those that are written as C(...).
    categorical: dict[str, Categorical]
    targets: list[str]
    terms: list[tuple[str, ...]]
    has_intercept: bool
    #: For each effect, the columns whose combinations are its levels.
    absorbed: tuple[tuple[str, ...], ...]

    def with_options(self, fit_intercept: bool, absorb: Sequence[str]) -> Parsed:
        """Absorbed effects hold a constant, whatever the formula says."""
        absorbed = tuple(dict.fromkeys([*self.absorbed, *((name,) for name in absorb)]))
        has_intercept = (self.has_intercept and fit_intercept) or bool(absorbed)
        if not (self.terms or has_intercept):
            raise InputError(f"The formula {self.text!r} has nothing right of ~ to fit.")
        return replace(self, has_intercept=has_intercept, absorbed=absorbed)


def parse(
    text: str, header: Header, roles: Sequence[str], context: Mapping[str, Any] | None
) -> Parsed:
    """A dot stands for the columns that are in no other part, and have none of the `roles`."""
    factors, categorical = dict[str, Factor](), dict[str, Categorical]()

    def read(term: tuple[_Token, ...]) -> tuple[str, ...]:
        for token in term:
            if token.text not in factors:
                factors[token.text], coding = _factor(token, header, context)
                categorical.update({} if coding is None else {token.text: coding})
        return tuple(token.text for token in term)

    left, right, effects = _sides(text, header, [])
    absorbed = tuple(_effect(term, header) for term in effects if term != _ONE)
    targets = list(map(read, left))
    taken = [*roles, *(name for own in absorbed for name in own)]
    taken += [name for own in factors.values() for name, _ in own.expression.uses()]
    if "." in text:
        positions = {header.position(name) for name in taken}
        others = [name for j, name in enumerate(header.names) if j not in positions]
        right = _sides(text, header, [name for name in others if name in header.data])[1]
    if any(len(target) > 1 for target in targets):
        raise InputError("Left of ~, write a product as I(a * b).")
    terms = [read(term) for term in right if term != _ONE]
    has_intercept = len(terms) < len(right)
    return Parsed(
        text, factors, categorical, [name for (name,) in targets], terms, has_intercept, absorbed
    )


def _sides(text: str, header: Header, available: list[str]) -> list[list[tuple[_Token, ...]]]:
    """The terms left of ~, right of it, and after |.

    formulaic would find a quoted name within other words too, so it sees only aliases.
    """
    require_formulaic()
    import formulaic
    from formulaic.parser.algos.tokenize import tokenize

    numbers: dict[str, int] = {}

    def alias(name: str) -> str:
        if name.isascii() and name.isidentifier() and not keyword.iskeyword(name):
            return name
        return f"_xpreg_{numbers.setdefault(name, len(numbers))}_"

    plain = QUOTED.sub(lambda match: match[1] or f" {alias(match[2])} ", text)
    plain = _CARET.sub(":", plain) if "|" in plain else plain

    def restored(text: str, form: str = "`{}`") -> str:
        names = list(numbers)
        return _ALIAS.sub(lambda match: form.format(names[int(match[1])]), text) if names else text

    def token(factor: Any) -> _Token:
        kind = factor.eval_method.value
        return _Token(restored(factor.expr, "{}" if kind == "lookup" else "`{}`"), kind)

    def parsed(function: Any, **options: Any) -> Any:
        try:
            return function(plain, **options)
        except Exception as error:  # Python's parser raises its own kinds, and so does a bad token.
            reason = " ".join(restored(_COLOURS.sub("", str(error))).split())
            raise InputError(f"The formula cannot be parsed: {reason}") from error

    # A name that is taken away must exist too, and be spelled as the dot spells it.
    tokens = parsed(lambda text: list(tokenize(text)))
    words = [own.token for own in tokens if own.kind is own.Kind.NAME and own.token != "."]
    places = header.positions([restored(word, "{}") for word in words])
    spellings = {header.names[j]: word for j, word in zip(places, words, strict=True)}
    spelled = [spellings.get(name) or alias(name) for name in available]
    formula = parsed(formulaic.Formula.from_spec, context={_AVAILABLE: spelled})
    left, right = getattr(formula, "lhs", None), getattr(formula, "rhs", None)
    parts = right if isinstance(right, tuple) else (right, ())
    if not left or isinstance(left, tuple) or len(parts) > 2:
        raise InputError(
            f"A formula reads 'target ~ terms' or 'target ~ terms | effects'; got {text!r}."
        )
    return [[tuple(map(token, term.factors)) for term in side] for side in (left, *parts)]


def _factor(
    token: _Token, header: Header, context: Mapping[str, Any] | None
) -> tuple[Factor, Categorical | None]:
    if token.kind == "lookup":
        return Factor(token.text, Variable(token.text)), None
    expression, coding = Reader(token.text, header, context).read()
    if isinstance(expression, Constant) and token.kind != "literal":
        raise InputError(f"{token.text} is a constant, and no column of the data.")
    return Factor(token.text, expression), coding


def _effect(term: tuple[_Token, ...], header: Header) -> tuple[str, ...]:
    expressions = [_factor(token, header, {})[0].expression for token in term]
    names = tuple(own.name for own in expressions if isinstance(own, Variable))
    if len(names) < len(expressions):
        given = ":".join(token.text for token in term)
        raise InputError(f"After | stand columns, or their combinations as a:b; got {given}.")
    return names


def is_spaced(contrasts: Any) -> bool:
    """Whether they depend on how far apart the levels are."""
    from formulaic.transforms.contrasts import PolyContrasts

    return isinstance(contrasts, PolyContrasts)


def coded(factor: Factor, contrasts: Any) -> Factor:
    """With formulaic's `contrasts` for its levels."""
    from formulaic.transforms.contrasts import TreatmentContrasts

    assert factor.column is not None
    levels = list(factor.column.levels or ())
    if contrasts is None or len(levels) < 2:
        return factor
    try:
        names = list(contrasts.get_coding_column_names(levels, reduced_rank=True))
        if isinstance(contrasts, TreatmentContrasts):
            (reference,) = set(levels).difference(names)
            return replace(factor, reference=levels.index(reference))
        matrix = np.asarray(contrasts.get_coding_matrix(levels, reduced_rank=True), dtype=float)
    except (ValueError, TypeError, IndexError) as error:
        raise InputError(
            f"The contrasts of {factor.name} do not suit its levels {listing(levels)}: {error}"
        ) from error
    form = contrasts.get_factor_format(levels, reduced_rank=True)
    suffixes = tuple(form.format(name="", field=name)[1:-1] for name in names)
    return replace(factor, contrast=Contrast(matrix, suffixes))


def full_rank_terms(parsed: Parsed, factors: Mapping[str, Factor]) -> list[Term]:
    """formulaic leaves out the columns that earlier terms span. That depends only on which factors
    span the constant, so it is asked about stand-ins."""
    if not any(factor.spans_constant for factor in factors.values()):
        products = ([tuple((factors[name], False) for name in term)] for term in parsed.terms)
        return list(map(Term, map(":".join, parsed.terms), products))
    import formulaic
    import pandas

    aliases = {name: f"f{j}" for j, name in enumerate(factors)}
    by_alias = dict(zip(aliases.values(), factors.values(), strict=True))
    stand_ins = {
        alias: pandas.Categorical(["a", "b"]) if own.spans_constant else [0.0, 1.0]
        for alias, own in by_alias.items()
    }
    texts = ["1"] * parsed.has_intercept + [
        ":".join(map(aliases.__getitem__, t)) for t in parsed.terms
    ]
    formula: Any = formulaic.Formula(texts, _ordering="none")
    structure = formula.get_model_matrix(pandas.DataFrame(stand_ins)).model_spec.structure
    return [
        Term(
            ":".join(term),
            [
                tuple((by_alias[own.factor.expr], own.reduced) for own in product.factors)
                for product in encoded.scoped_terms
            ],
        )
        for term, encoded in zip(parsed.terms, structure[parsed.has_intercept :], strict=True)
    ]
