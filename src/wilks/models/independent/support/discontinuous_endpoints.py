"""Detection of parameter-dependent endpoints at which the density is positive, as for the uniform and the Pareto."""

from __future__ import annotations

from functools import lru_cache

import numpy as np

from wilks.families.density import generate_test_values
from wilks.families.family import Family
from wilks.models.density_properties import find_location_parameters
from wilks.models.independent.matched_starts import generate_shape_grid
from wilks.models.parametrization import Parametrization
from wilks.models.support_endpoints import (
    Endpoint,
    build_endpoint,
    estimate_endpoint_exponent,
    find_parameter_dependent_endpoints,
)
from wilks.symbolic.calculus import differentiate
from wilks.symbolic.emit import evaluate_expression
from wilks.symbolic.graph import make_symbol

_EXPONENT_TOLERANCE = 1e-4
"""An estimated endpoint exponent this close to 1 shows a finite, positive density there."""
_LIMIT_DISTANCES = np.array([1e-150, 1e-300])
"""Distances from an endpoint at which even a small power of the distance is negligible."""


@lru_cache(maxsize=256)
def find_discontinuous_endpoints(parametrization: Parametrization) -> tuple[Endpoint, ...]:
    """Return the parameter-dependent endpoints at which the density is finite and positive for all free parameters."""
    family = parametrization.family.release_fixed_parameters()
    locations, fixed = find_location_parameters(parametrization), parametrization.public_family.fixed_parameters
    # A fixed shape can cause the discontinuity, as 1 does for a Weibull; a fixed scale can hide it in rounding error.
    settings = [{}, *({name: value} for name, value in fixed.items()), dict(fixed)]

    def is_discontinuous(endpoint: Endpoint, fixed_values: dict[str, float]) -> bool:
        probe_values = [values | fixed_values for values in generate_test_values(family, 8)]
        results = [
            abs(estimate_endpoint_exponent(family, endpoint, values, 1.0) - 1) < _EXPONENT_TOLERANCE
            or _has_finite_log_density(family, endpoint, values | dict.fromkeys(locations, 0.0))
            for values in probe_values
            if evaluate_expression(family.support[0], values) < evaluate_expression(family.support[1], values)
        ]
        return bool(results) and all(results)

    sides = [
        endpoint.side
        for endpoint in find_parameter_dependent_endpoints(parametrization)
        if family.discrete or any(is_discontinuous(endpoint, fixed_values) for fixed_values in settings)
    ]
    return _build_endpoints(parametrization, sides)


@lru_cache(maxsize=256)
def find_conditional_discontinuities(parametrization: Parametrization) -> tuple[tuple[Endpoint, ...], dict[str, float]]:
    """Return endpoints that are discontinuous in a range of the shapes, as for Tukey's lambda, and shapes in it."""
    family, shapes = parametrization.family, generate_shape_grid(parametrization)
    values = {**next(generate_test_values(family)), **parametrization.public_family.fixed_parameters, **shapes}
    distances = np.ones(max(map(len, shapes.values()), default=1))
    is_discontinuous = {
        endpoint.side: abs(estimate_endpoint_exponent(family, endpoint, values, distances) - 1) < _EXPONENT_TOLERANCE
        for endpoint in find_parameter_dependent_endpoints(parametrization)
    }
    # A single such point of the grid may be a special case, as a Weibull shape of 1 is.
    if not (sides := [side for side, mask in is_discontinuous.items() if np.count_nonzero(mask) > 1]):
        return (), {}
    index = is_discontinuous[sides[0]].argmax()
    return _build_endpoints(parametrization, sides), {name: column[index] for name, column in shapes.items()}


def _build_endpoints(parametrization: Parametrization, sides: list[int]) -> tuple[Endpoint, ...]:
    """Return the endpoints on `sides`, with a different parameter for each if possible."""
    endpoints: list[Endpoint] = []
    for side in sides:
        endpoints.append(build_endpoint(parametrization, side, [other.endpoint_parameter for other in endpoints]))
    return tuple(endpoints)


def _has_finite_log_density(family: Family, endpoint: Endpoint, values: dict[str, float]) -> bool:
    """Return whether the log-density has a limit at an endpoint of 0, even a slow one as that of -x**0.1."""
    if evaluate_expression(endpoint.position, values) != 0:
        return False
    far, near = family.evaluate_formula("log_density", values, endpoint.inward_sign * _LIMIT_DISTANCES) + np.zeros(2)
    return bool(abs(far - near) < _EXPONENT_TOLERANCE)


@lru_cache(maxsize=256)
def is_normalization_only(parametrization: Parametrization, endpoint: Endpoint) -> bool:
    """Return whether the endpoint's parameter only moves it and rescales the density, as for a uniform or a Pareto.

    A wider support then lowers the density of every uncensored row.
    """
    family, name = parametrization.family, endpoint.endpoint_parameter
    score_columns = differentiate(family.log_density, name).free_names.intersection(family.columns)
    other_names = family.support[1 - endpoint.side].free_names
    is_independent = not score_columns and other_names.isdisjoint((name, *family.columns))
    return is_independent and endpoint.position is make_symbol(name)
