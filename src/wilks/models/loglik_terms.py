"""The log-likelihood of one row of each kind: exact, censored, truncated."""

from __future__ import annotations

import math

from wilks.data.dataset import (
    CENSORING_MASK,
    EXACT,
    LEFT_CENSORED,
    LEFT_TRUNCATED,
    RIGHT_CENSORED,
    RIGHT_TRUNCATED,
    TRUNCATION_LOWER,
    TRUNCATION_UPPER,
    UPPER,
)
from wilks.families.family import Family
from wilks.symbolic.calculus import substitute_symbols
from wilks.symbolic.functions import exp, less, log1mexp, softplus, where
from wilks.symbolic.graph import ONE, ZERO, Call, Expr, make_symbol


def build_loglik_term(family: Family, kind: int) -> Expr:
    """Return the log-likelihood of one row of this `kind`, in the family's parameters."""
    censoring = kind & CENSORING_MASK
    limits = {EXACT: None, RIGHT_CENSORED: ("x", None), LEFT_CENSORED: (None, "x")}.get(censoring, ("x", UPPER))
    window = TRUNCATION_LOWER if kind & LEFT_TRUNCATED else None, TRUNCATION_UPPER if kind & RIGHT_TRUNCATED else None
    return family.combine_loglik_terms(
        build_log_probability(family, *limits) if limits else family.log_density,
        build_log_probability(family, *window) if any(window) else ZERO,
        limits,
    )


def build_log_probability(family: Family, lower: str | None, upper: str | None) -> Expr:
    """Return log P(lower < X <= upper), for limits in the named columns. None is an infinite limit."""

    def build_log_tail(kind: str, column: str | None) -> Expr:
        assert column is not None
        formula, (lower_endpoint, upper_endpoint), x = family.get_formula(kind), family.support, make_symbol("x")
        # A limit may lie outside a parameter-dependent support.
        below_support, above_support = (-math.inf, 0) if kind == "log_cdf" else (0, -math.inf)
        is_above_lower, is_below_upper = (
            ONE if endpoint.free_names.isdisjoint(family.ranges) or family.has_outer_atom else is_inside
            for endpoint, is_inside in (
                (lower_endpoint, less(lower_endpoint - family.discrete, x)),
                (upper_endpoint, less(x, upper_endpoint)),
            )
        )
        outside = where(is_below_upper, below_support, above_support)
        return substitute_symbols(where(is_above_lower * is_below_upper, formula, outside), {"x": make_symbol(column)})

    if upper is None:
        return build_log_tail("log_survival", lower)
    if lower is None:
        return build_log_tail("log_cdf", upper)
    # The difference is taken in the nearer tail, where both probabilities are small and cancellation is least.
    log_cdf_lower, log_cdf_upper = build_log_tail("log_cdf", lower), build_log_tail("log_cdf", upper)
    log_sf_lower, log_sf_upper = build_log_tail("log_survival", lower), build_log_tail("log_survival", upper)
    if (log_hazard_lower := _extract_log_cumulative_hazard(log_sf_lower)) and (
        log_hazard_upper := _extract_log_cumulative_hazard(log_sf_upper)
    ):
        # The cumulative hazard between the limits is accurate in both tails, so one formula suffices.
        return log_sf_lower + log1mexp(-exp(log_hazard_upper + log1mexp(log_hazard_lower - log_hazard_upper)))
    is_left = less(log_cdf_lower, -math.log(2))
    larger, smaller = where(is_left, log_cdf_upper, log_sf_lower), where(is_left, log_cdf_lower, log_sf_upper)
    result = larger + where(less(-math.inf, smaller), log1mexp(smaller - larger), 0)
    # An arc may pass the antimode, where a circular distribution function wraps around.
    return (
        where(less(log_cdf_lower, log_cdf_upper), result, log_sf_lower + softplus(log_cdf_upper - log_sf_lower))
        if family.is_circular
        else result
    )


def _extract_log_cumulative_hazard(log_survival: Expr) -> Expr | None:
    """Return z if the log survival function is -exp(z), else None."""
    hazard = -log_survival
    return hazard.children[0] if isinstance(hazard, Call) and hazard.function is exp else None
