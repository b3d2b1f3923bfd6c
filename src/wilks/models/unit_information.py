"""The expected information of one row in closed form, if its integrals do not depend on the parameters.

That holds if each score, at a quantile of the family, is a sum of (function of the probability) * (function of the
parameters), as it is for a location and a scale of x or of log x.
"""

from __future__ import annotations

from functools import lru_cache

import numpy as np

from wilks.data.dataset import EXACT
from wilks.families import catalog
from wilks.families.expectation_nodes import compute_expectation_nodes
from wilks.families.family import LEVEL
from wilks.models.parametrization import Parametrization
from wilks.symbolic.calculus import differentiate, substitute_symbols
from wilks.symbolic.emit import evaluate_expression
from wilks.symbolic.graph import Expr, build_product, get_factors, get_terms, sum_expressions


@lru_cache(maxsize=256)
def derive_unit_information(parametrization: Parametrization) -> tuple[Expr, ...] | None:
    """Return the entries in row-major order, in reference values and steps, or None if there is no closed form."""
    family = parametrization.family
    if family.is_vector or family.discrete or family.kinks or parametrization.get_loglik_term(EXACT)[1] != ("x",):
        return None
    term = parametrization.get_loglik_term(EXACT)[0]
    quantile = {"x": parametrization.reparametrize(family.get_formula("quantile"))}
    scores = [
        _separate_level_factors(substitute_symbols(differentiate(term, step), quantile))
        for step in parametrization.step_symbols
    ]
    if any(factor.free_names - {LEVEL} for score in scores for factor, _ in score):
        return None
    levels, mass = compute_expectation_nodes(
        catalog.load_family("uniform"), {"lower": 0.0, "upper": 1.0}, high_accuracy=True
    )
    at_levels = {factor: evaluate_expression(factor, {LEVEL: levels}) for score in scores for factor, _ in score}
    if not all(np.isfinite(values).all() for values in at_levels.values()):
        return None
    return tuple(
        sum_expressions(
            float(mass.dot(at_levels[a] * at_levels[c] + 0 * mass)) * b * d for a, b in first for c, d in second
        )
        for first in scores
        for second in scores
    )


def _separate_level_factors(score: Expr) -> list[tuple[Expr, Expr]]:
    """Split each term into the factors that contain the probability level and the other factors."""
    level_factors = [
        build_product(pair for pair in get_factors(term) if LEVEL in pair[0].free_names) for term, _ in get_terms(score)
    ]
    return [
        (factor, weight * term / factor) for factor, (term, weight) in zip(level_factors, get_terms(score), strict=True)
    ]
