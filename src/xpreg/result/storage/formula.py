"""A formula in a file's header. It is names, numbers and a tree of the fixed functions."""

from __future__ import annotations

from typing import Any

import numpy as np

from xpreg.data import Column, Schema
from xpreg.data.levels import Level
from xpreg.errors import InputError
from xpreg.formula import Model
from xpreg.formula.expressions import Among, Call, Constant, Expression, Transformed, Variable
from xpreg.formula.factors import Contrast, Factor, Term
from xpreg.formula.functions import FUNCTIONS
from xpreg.formula.transforms import TRANSFORMS
from xpreg.result.storage.contents import require


def encode(model: Model) -> dict[str, Any]:
    if model.code:
        raise InputError(
            f"This fit cannot be saved: {model.code[0].text} is Python code, and a file holds only "
            "the functions that the manual lists. Compute it as a column of the data, and refit."
        )
    places = {factor: j for j, factor in enumerate(model.factors)}
    return {
        "text": model.text,
        "targets": list(map(_encode_factor, model.targets)),
        "factors": list(map(_encode_factor, model.factors)),
        "terms": [
            [name, [[[places[factor], reduced] for factor, reduced in own] for own in products]]
            for name, products in model.terms
        ],
        "absorbed": model.absorbed,
    }


def _encode_factor(factor: Factor) -> dict[str, Any]:
    stored: dict[str, Any] = {"name": factor.name, "value": _encode_expression(factor.expression)}
    if (column := factor.column) is not None:
        stored |= {"levels": column.levels, "unseen": column.unseen, "reference": factor.reference}
    if (contrast := factor.contrast) is not None:
        stored |= {"contrast": contrast.matrix.tolist(), "suffixes": contrast.suffixes}
    return stored


def _encode_expression(expression: Expression) -> list[Any]:
    match expression:
        case Variable(name):
            return ["column", name]
        case Constant(value):
            return ["number", value]
        case Among(name, labels):
            return ["among", name, labels]
        case Call(function, arguments):
            return ["call", function, list(map(_encode_expression, arguments))]
        case Transformed(own, argument):
            return ["transform", own.name, own.settings, own.state, _encode_expression(argument)]
    raise AssertionError(expression)


def decode(stored: Any, schema: Schema) -> Model:
    factors = list(map(_factor, stored["factors"]))
    terms = tuple(
        Term(name, [tuple((factors[j], reduced is True) for j, reduced in own) for own in products])
        for name, products in stored["terms"]
    )
    absorbed = tuple(tuple(names) for names in stored["absorbed"])
    model = Model(stored["text"], tuple(map(_factor, stored["targets"])), terms, absorbed)
    texts = [
        model.text,
        *(term.name for term in terms),
        *(name for own in absorbed for name in own),
    ]
    require(
        all(isinstance(text, str) for text in texts),
        all(product for term in terms for product in term.products),
        sum(term.width for term in terms) == schema.n_features,
        sum(target.width(False) for target in model.targets) == schema.n_targets,
        tuple(map(":".join, absorbed)) == schema.effects,
    )
    require(model.features == schema.columns)
    return model


def _factor(stored: Any) -> Factor:
    name, column, contrast = stored["name"], None, None
    require(isinstance(name, str))
    if "levels" in stored:
        column = Column(name, _levels(stored["levels"]), unseen=_levels(stored["unseen"]))
        require(type(stored["reference"]) is int, 0 <= stored["reference"] < len(stored["levels"]))
    if "contrast" in stored:
        contrast = Contrast(
            np.array(stored["contrast"], float), tuple(map(str, stored["suffixes"]))
        )
        require(contrast.matrix.shape == (len(stored["levels"]), len(contrast.suffixes)))
    return Factor(name, _expression(stored["value"]), column, stored.get("reference", 0), contrast)


def _levels(stored: Any) -> tuple[Level, ...]:
    require(isinstance(stored, list), all(isinstance(level, Level) for level in stored))
    return tuple(stored)


def _expression(stored: Any) -> Expression:
    match stored:
        case ["column", str(name)]:
            return Variable(name)
        case ["number", float(value)]:
            return Constant(value)
        case ["among", str(name), labels]:
            return Among(name, _levels(labels))
        case ["call", str(name), list(arguments)] if len(arguments) == FUNCTIONS[name].n_arguments:
            return Call(name, tuple(map(_expression, arguments)))
        case ["transform", str(name), dict(settings), dict(state), argument]:
            transform = TRANSFORMS[name](name, settings, state)
            require(transform.is_learnt)
            transform.apply(np.zeros(0))  # It reads the state.
            return Transformed(transform, _expression(argument))
    raise ValueError("The formula has a part of an unknown kind.")
