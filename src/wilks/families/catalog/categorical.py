"""The multinomial logit model for unordered levels. Each parameter is a level's log odds against the first level."""

from functools import reduce

import numpy as np

from wilks.errors import DataError
from wilks.families.levels import LevelDeclaration, LevelStructure, build_unbound_family
from wilks.symbolic.functions import Primitive, exp, less, log, zero_derivative
from wilks.symbolic.graph import ZERO, Expr, make_symbol, sum_expressions

_RESERVED_NAMES = ("x", "trials")
"""Levels with the name of a data column get a prefix."""

_constant_maximum = Primitive("_constant_maximum", np.maximum, (zero_derivative, zero_derivative))
"""A shift that prevents overflow. It cancels from every probability, so it needs no derivative."""


def _declare_family(structure: LevelStructure) -> LevelDeclaration:
    """Return the declaration of the family for the given levels."""
    if structure.link not in (None, "logit"):
        raise DataError(f'The categorical family has only the logit link, not link="{structure.link}".')
    labels, x = [*map(str, structure.levels)], make_symbol("x")
    names = ["level " * (label in _RESERVED_NAMES or label.startswith("@")) + label for label in labels[1:]]
    log_odds = [ZERO, *map(make_symbol, names)]
    shift = reduce(_constant_maximum, log_odds)
    odds = [exp(value - shift) for value in log_odds]
    log_total = log(sum_expressions(odds))
    selected = sum_expressions(i * value for i, value in zip(structure.build_indicators(), log_odds, strict=True))
    is_above = [less(x, code) for code in structure.codes]
    forms = np.eye(len(labels))[:, 1:]

    def build_parameters(probabilities: list[Expr]) -> dict[str, Expr]:
        return {name: log(p) - log(probabilities[0]) for name, p in zip(names, probabilities[1:], strict=True)}

    return LevelDeclaration(
        names,
        selected - shift - log_total,
        log(sum_expressions((1 - i) * value for i, value in zip(is_above, odds, strict=True))) - log_total,
        log(sum_expressions(i * value for i, value in zip(is_above, odds, strict=True))) - log_total,
        build_parameters,
        [form - np.delete(forms, index, axis=0) for index, form in enumerate(forms)],
        tuple(names),
        f"The levels are {', '.join(labels)}, and the estimates are log odds against {labels[0]}.",
    )


FAMILY = build_unbound_family(LevelStructure("categorical", _declare_family, is_ordered=False))
