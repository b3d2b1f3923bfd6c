"""Random terms in a nonlinear formula, which are effects on its coefficients.

(Vm + K|g) makes the coefficients Vm and K vary. (1|g) adds to the formula a coefficient Intercept, which varies about
a fixed 0.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from wilks.data.designs.formula import parse_formula
from wilks.errors import DataError, format_list
from wilks.models.mixed.formula import INTERCEPT, RandomTerm


def bind_random_coefficients(
    terms: Sequence[RandomTerm], options: Mapping[str, Any]
) -> tuple[tuple[RandomTerm, ...], dict[str, Any]]:
    """Return `terms` as effects on coefficients, and `options` with a formula that has those coefficients."""
    coefficients = options["coefficients"]
    terms = [bound for term in terms for bound in _bind_term(term, coefficients)]
    if INTERCEPT in coefficients or all(INTERCEPT not in term.predictors for term in terms):
        return tuple(terms), dict(options)
    if re.search(rf"\b{INTERCEPT}\b", options["response"].partition("~")[2]):
        raise DataError(f"With random terms, a nonlinear formula cannot use a column named {INTERCEPT}. Rename it.")
    component_count = len(getattr(options["family"], "sources", ()))
    names = [f"{INTERCEPT}_{index + 1}" for index in range(component_count)] or [INTERCEPT]
    return tuple(terms), {
        **options,
        "response": f"{options['response']} + {INTERCEPT}",
        "coefficients": {**coefficients, INTERCEPT: 0.0},
        "fixed": {**options.get("fixed", {}), **dict.fromkeys(names, 0.0)},
    }


def _bind_term(term: RandomTerm, coefficients: Collection[str]) -> list[RandomTerm]:
    """Return `term`, or if it names coefficients, one term for each set of them that is correlated."""
    if not any(name in coefficients for name in parse_formula(term.effects).covariates):
        return [term]
    summands = [text.strip().strip("`") for text in term.effects.removeprefix("~").split("+")]
    if others := [text for text in summands if text not in (*coefficients, "0", "1")]:
        raise DataError(
            f"A random term of a nonlinear formula is a sum of coefficients, as in ({' + '.join(coefficients)}|"
            f"{term.columns[0]}), or has no coefficient. This one also has {format_list(others)}."
        )
    names = tuple(dict.fromkeys(text for text in summands if text in coefficients))
    sets = [names] if term.is_correlated else [(name,) for name in names]
    return [term._replace(effects="~ 1", predictors=each, name_format="{predictor}") for each in sets]
