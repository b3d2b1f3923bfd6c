"""Properties of a density that determine the shape of its likelihood, derived once for each parametrization."""

from __future__ import annotations

from functools import lru_cache
from itertools import product

import numpy as np

from wilks.data.dataset import EXACT
from wilks.families.density import generate_test_values
from wilks.families.family import Family
from wilks.models.parametrization import Parametrization
from wilks.numerics.arrays import Array
from wilks.numerics.tolerances import LOGLIK_ROUNDING
from wilks.symbolic.emit import evaluate_expression
from wilks.symbolic.graph import ONE, Expr, Sum, make_symbol, traverse_graph
from wilks.symbolic.separate import separate_variables

_GRID = np.linspace(-12.01, 12.01, 97)
"""On the support's link scale, offset so that no point but 0 is a round number at which a kink may lie."""
_RANK_TOLERANCE = 1e-10
"""A relative singular value below this is rounding error."""


def _build_grid(family: Family, values: dict[str, float]) -> tuple[Array, Array]:
    """Return values of x that are evenly spaced on the support's link scale, and the log-Jacobian of that scale."""
    low, high = (float(evaluate_expression(endpoint, values)) for endpoint in family.support)
    low = family.traits.threshold.value if family.traits.threshold else low
    if np.isfinite(low + high):
        return low + (high - low) / (1 + np.exp(-_GRID)), -2 * np.log(np.cosh(_GRID / 2))
    if np.isfinite(low) or np.isfinite(high):
        return low + np.exp(_GRID) if np.isfinite(low) else high - np.exp(_GRID), _GRID
    return _GRID, 0 * _GRID


@lru_cache(maxsize=256)
def is_log_concave(parametrization: Parametrization) -> bool:
    """Return whether the density of x, or of its logarithm or logit if the support is bounded, is log-concave."""
    family = parametrization.family.release_fixed_parameters()
    for values in generate_test_values(family, 4):
        x, jacobian = _build_grid(family, values)
        log_densities = family.evaluate_formula("log_density", values, x) + jacobian
        if (np.diff(log_densities, 2) > LOGLIK_ROUNDING * (1 + np.abs(log_densities[1:-1]))).any():
            return False
    return True


@lru_cache(maxsize=256)
def find_location_parameters(parametrization: Parametrization) -> tuple[str, ...]:
    """Return the free parameters that only shift the density."""
    family = parametrization.family.release_fixed_parameters()
    values = next(generate_test_values(family))
    x = _build_grid(family, values)[0][np.abs(_GRID) < 2.1]
    expected_log_density = family.evaluate_formula("log_density", values, x)
    return tuple(
        name
        for name, link in parametrization.links.items()
        if link.link == "identity"
        and np.allclose(
            family.evaluate_formula("log_density", values | {name: values[name] + 0.3}, x + 0.3), expected_log_density
        )
    )


@lru_cache(maxsize=256)
def find_center_parameters(parametrization: Parametrization) -> tuple[str, ...]:
    """Return the free parameters that are positions on the data's axis: locations, and mixture component means."""
    x = make_symbol("x")
    sums = [dict(node.terms) for node in traverse_graph(parametrization.family.log_density) if isinstance(node, Sum)]
    return tuple(
        name
        for name, link in parametrization.links.items()
        if name in find_location_parameters(parametrization)
        or (link.link == "identity" and any(x in terms and terms.get(make_symbol(name)) == -terms[x] for terms in sums))
    )


@lru_cache(maxsize=256)
def find_scale_parameters(parametrization: Parametrization) -> tuple[str, ...]:
    """Return the free parameters that only stretch the density about its location."""
    family = parametrization.family.release_fixed_parameters()
    values = next(generate_test_values(family)) | dict.fromkeys(find_location_parameters(parametrization), 0.0)
    x = _build_grid(family, values)[0][np.abs(_GRID) < 2.1]
    expected_log_density = family.evaluate_formula("log_density", values, x) - np.log(2)
    return tuple(
        name
        for name, link in parametrization.links.items()
        if link.lower == 0
        and np.allclose(
            family.evaluate_formula("log_density", values | {name: 2 * values[name]}, 2 * x), expected_log_density
        )
    )


@lru_cache(maxsize=256)
def find_tail_shape_parameter(parametrization: Parametrization) -> str | None:
    """Return a free parameter whose sign decides whether an endpoint is finite, as the shape of a GEV does."""
    family = parametrization.family.without_formula
    typical = family.typical_values
    for name, endpoint in product(parametrization.links, family.support):
        if name in endpoint.free_names and parametrization.links[name].link == "identity":
            below, above = np.isinf(evaluate_expression(endpoint, typical | {name: np.array([-0.5, 0.5])}))
            if below != above:
                return name
    return None


@lru_cache(maxsize=256)
def find_parameter_dependent_kink(parametrization: Parametrization) -> Expr | None:
    """Return an expression whose root is a kink of the log-density that a free parameter moves, if there is one."""
    kinks = parametrization.family.fix(**parametrization.public_family.fixed_parameters).kinks
    return next((kink for kink in kinks if kink.free_names & parametrization.links.keys()), None)


@lru_cache(maxsize=256)
def is_full_exponential_family(parametrization: Parametrization) -> bool:
    """Return whether this is an exponential family with no more sufficient statistics than free parameters."""
    term, columns = parametrization.get_loglik_term(EXACT)
    pairs = separate_variables(term, columns, parametrization.step_symbols)
    if pairs is None:
        return False
    statistics = [
        statistic
        for statistic, factor in pairs.items()
        if statistic is not ONE and factor.free_names & set(parametrization.step_symbols)
    ]
    if len(statistics) <= len(parametrization.step_symbols) or parametrization.family.discrete:
        return True
    # The statistics may be linearly dependent, as sin², cos² and 1 are.
    values = next(generate_test_values(parametrization.family.release_fixed_parameters()))
    symbol_values = values | dict(
        zip(parametrization.reference_symbols, parametrization.compute_reference_values(values), strict=True)
    )
    x = _build_grid(parametrization.family, values)[0][np.abs(_GRID) < 3.1]
    table = np.array([evaluate_expression(statistic, symbol_values | {"x": x}) + 0 * x for statistic in statistics])
    table -= table.mean(1, keepdims=True)
    return bool(
        np.isfinite(table).all()
        and np.linalg.matrix_rank(table, rtol=_RANK_TOLERANCE) <= len(parametrization.step_symbols)
    )


@lru_cache(maxsize=256)
def is_unimodal(parametrization: Parametrization) -> bool:
    """Return whether a local maximum may be taken as the global one.

    That is so in a full exponential family, and in a log-concave one with at most a scale and a location or shape.
    """
    if parametrization.family.traits.is_concave or is_full_exponential_family(parametrization):
        return True
    is_location_or_bounded = all(
        link.link != "identity" or name in find_location_parameters(parametrization)
        for name, link in parametrization.links.items()
    )
    return (
        is_location_or_bounded
        and len(parametrization.step_symbols) <= 2
        and (parametrization.family.discrete or is_log_concave(parametrization))
    )
