"""Mixtures of circular families, whose tails, quantiles and moments are those of the period around the mean."""

from __future__ import annotations

import math
from collections.abc import Sequence

from wilks.families.density import LEVEL
from wilks.families.family import Family
from wilks.families.integrals.implicit_quantile import build_implicit_quantile
from wilks.families.integrals.survival_integrals import build_survival_integral
from wilks.symbolic.calculus import substitute_symbols
from wilks.symbolic.functions import arctan2, cos, exp, floor, less, log, sin, where
from wilks.symbolic.graph import Expr, make_symbol, sum_expressions

_X = make_symbol("x")


def build_circular_formula(mixture: Family, kind: str) -> Expr:
    """Return `log_cdf`, `log_survival`, `quantile`, `mean` or `sd` of a mixture of symmetric circular components."""
    if kind == "mean":
        return _build_mean_direction(mixture.mixture_terms)
    start = mixture.get_formula("mean") - math.pi
    if kind == "sd":
        # The quadrature needs a peak at an end of its interval, so each component's mean splits the period.
        terms = []
        for log_weight, component in mixture.mixture_terms:
            split = start + math.tau * _take_fraction((component.get_formula("mean") - start) / math.tau)
            log_integrand = log_weight + component.log_density + log((_X - start - math.pi) ** 2)
            terms += [
                build_survival_integral(log_integrand, *ends) for ends in ((start, split), (split, start + math.tau))
            ]
        return sum_expressions(terms) ** 0.5
    if kind == "quantile":
        is_below, is_above = less(_X, start), less(start + math.tau, _X)
        log_cdf = where(is_below, -math.inf, where(is_above, 0, mixture.get_formula("log_cdf")))
        log_survival = where(is_below, 0, where(is_above, -math.inf, mixture.get_formula("log_survival")))
        quantile, level = (
            build_implicit_quantile(mixture.log_density, log_cdf, log_survival, is_positive=False),
            make_symbol(LEVEL),
        )
        return where(level * (1 - level), quantile, start + math.tau * level)
    sign, terms = 1 if kind == "log_cdf" else -1, []
    for log_weight, component in mixture.mixture_terms:
        cdf = exp(component.get_formula("log_cdf"))
        terms.append(exp(log_weight) * _take_fraction(sign * (cdf - substitute_symbols(cdf, {"x": start}))))
    return log(sum_expressions(terms))


def _build_mean_direction(terms: Sequence[tuple[Expr, Family]]) -> Expr:
    """Return the direction of the sum of the components' mean resultant vectors."""
    vectors = []
    for log_weight, component in terms:
        mean = component.get_formula("mean")
        log_integrand = substitute_symbols(component.log_density, {"x": mean + _X}) + 2 * log(cos(_X / 2))
        vectors.append((exp(log_weight) * (4 * build_survival_integral(log_integrand, 0.0, math.pi) - 1), mean))
    return arctan2(*(sum_expressions(length * project(mean) for length, mean in vectors) for project in (sin, cos)))


def _take_fraction(value: Expr) -> Expr:
    return value - floor(value)
