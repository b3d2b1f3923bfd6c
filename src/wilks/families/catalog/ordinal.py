"""The cumulative link model for ordered levels: link(P(Y ≤ level k)) = cut k - loc, where loc is x·β."""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from wilks.errors import make_unknown_name_error
from wilks.families.levels import LevelDeclaration, LevelStructure, build_unbound_family
from wilks.symbolic.functions import exp, less, log, log1mexp, log1p, log_ndtr, ndtri, softplus, where
from wilks.symbolic.graph import ZERO, Expr, make_symbol, sum_expressions


class _LatentDistribution(NamedTuple):
    log_cdf: Callable[[Expr], Expr]
    log_survival: Callable[[Expr], Expr]
    quantile: Callable[[Expr, Expr], Expr]
    """In terms of the probabilities below and above it."""


_LINKS = {
    "logit": _LatentDistribution(lambda t: -softplus(-t), lambda t: -softplus(t), lambda p, q: log(p) - log(q)),
    "probit": _LatentDistribution(
        log_ndtr, lambda t: log_ndtr(-t), lambda p, q: where(less(p, q), ndtri(p), -ndtri(q))
    ),
    "cloglog": _LatentDistribution(lambda t: log1mexp(-exp(t)), lambda t: -exp(t), lambda p, q: log(log1p(p / q))),
}


def _select_by_level(indicators: list[Expr], values: Sequence[Expr]) -> Expr:
    return sum_expressions(indicator * value for indicator, value in zip(indicators, values, strict=True))


def _build_log_density(link: str, indicators: list[Expr], cuts: Sequence[Expr], lower: Expr, upper: Expr) -> Expr:
    """Return the log-probability between the latent limits of x. It is NaN unless the `cuts` are in ascending order."""
    log_cdf, log_survival, _ = _LINKS[link]
    if link == "logit":
        # The difference of two logistic probabilities has a factor that depends only on the cuts.
        widths = _select_by_level(indicators[1:-1], [log1mexp(a - b) for a, b in pairwise(cuts)])
        return (1 - indicators[-1]) * log_cdf(upper) + (1 - indicators[0]) * log_survival(lower) + widths
    from_below = log_cdf(upper) + log1mexp(log_cdf(lower) - log_cdf(upper))
    from_above = log_survival(lower) + log1mexp(log_survival(upper) - log_survival(lower))
    interior = where(less(lower, 0), from_below, from_above)
    log_density = where(indicators[0], log_cdf(upper), where(indicators[-1], log_survival(lower), interior))
    return log_density + where(sum_expressions(less(b, a) for a, b in pairwise(cuts)), math.nan, 0)


def _declare_family(structure: LevelStructure) -> LevelDeclaration:
    """Return the declaration of the family for the given levels."""
    if (link := structure.link or "logit") not in _LINKS:
        raise make_unknown_name_error("link of the ordinal family", link, _LINKS)
    latent, indicators = _LINKS[link], structure.build_indicators()
    cut_names = [f"cut{index}" for index in range(1, len(indicators))]
    names = cut_names + ["loc"] * structure.has_covariates
    cuts, loc = [*map(make_symbol, cut_names)], make_symbol("loc") if structure.has_covariates else ZERO
    lower, upper = (_select_by_level(selection, cuts) - loc for selection in (indicators[1:], indicators[:-1]))
    # Row k is cut k - loc.
    forms = np.hstack([np.eye(len(cuts)), -np.ones((len(cuts), int(structure.has_covariates)))])

    def build_parameters(probabilities: list[Expr]) -> dict[str, Expr]:
        return dict.fromkeys(names, ZERO) | {
            name: latent.quantile(sum_expressions(probabilities[:k]), sum_expressions(probabilities[k:]))
            for k, name in enumerate(cut_names, 1)
        }

    return LevelDeclaration(
        names,
        _build_log_density(link, indicators, cuts, lower, upper),
        where(indicators[-1], 0, latent.log_cdf(upper)),
        where(indicators[-1], -math.inf, latent.log_survival(upper)),
        build_parameters,
        [np.vstack([forms[k : k + 1], -forms[max(k - 1, 0) : k]]) for k in range(len(indicators))],
        ("loc",),
        f"The levels are in the order {' < '.join(map(str, structure.levels))}, and {link} P(Y ≤ level k) is "
        f"cut k{' minus the linear predictor' * structure.has_covariates}.",
    )


FAMILY = build_unbound_family(LevelStructure("ordinal", _declare_family, is_ordered=True))
