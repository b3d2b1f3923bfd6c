"""Endpoints of the support that converge to an observation or diverge, so that the likelihood has no maximum."""

from __future__ import annotations

from typing import Any

import numpy as np

from wilks.families.family import Values
from wilks.models.independent.bounded_likelihood import BoundedSupportLikelihood, get_bounded_likelihood
from wilks.models.independent.likelihood import Likelihood, LikelihoodSolution
from wilks.models.independent.support.endpoint_profile import compute_endpoint_scale, get_truncation_limit
from wilks.models.solution import Solution
from wilks.models.support_endpoints import Endpoint, estimate_endpoint_exponent, find_parameter_dependent_endpoints
from wilks.numerics.arrays import Array, any_true
from wilks.symbolic.emit import evaluate_expression

MIN_DIVERGED_DISTANCE = 3
"""An endpoint further from the data than this multiple of their range is the parameter that diverges."""
EXPONENT_TOLERANCE = 1e-6
"""The error of a numerically estimated endpoint exponent."""
_COLLAPSED_DISTANCE = 1e-4
"""An endpoint closer to the data than this fraction of the mean spacing has converged to the sample extreme."""
_HEAVY_TAIL_DISTANCE_RATIO, _MAX_PROBE_SCALES = 1e4, 1e3
"""A far extreme beyond the first multiple of the near one limits the probes to the second, in quartile distances."""


def compute_endpoint_exponent(model: Likelihood, limits: Array, endpoint: Endpoint, values: Values) -> Array:
    """Return α such that the density is of order distance^(α - 1) at `endpoint`, measured near the data."""
    distances = np.abs(limits - evaluate_expression(endpoint.position, values))
    distance = distances[1 - endpoint.side]
    if any_true(is_heavy_tailed := distance > _HEAVY_TAIL_DISTANCE_RATIO * distances[endpoint.side]):
        max_distance = _MAX_PROBE_SCALES * compute_endpoint_scale(model.dataset, limits, endpoint)
        distance = np.where(is_heavy_tailed, np.fmin(distance, max_distance), distance)
    return estimate_endpoint_exponent(model.parametrization.family, endpoint, values, distance)


def detect_collapsed_endpoints(solution: LikelihoodSolution) -> Array:
    """Return (2, groups): whether the lower or upper endpoint has converged to an uncensored observation."""
    return detect_collapse_at(get_bounded_likelihood(solution), solution.point, solution.is_usable)


def detect_collapse_at(model: BoundedSupportLikelihood, point: Array, is_usable: Array) -> Array:
    """Return `detect_collapsed_endpoints` at `point`. A failed fit needs only nearness or a steep density."""
    values, (limits, is_exact) = model.compute_parameter_values(point), model.endpoint_bounds
    has_collapsed = np.zeros((2, len(is_usable)), dtype=bool)
    for endpoint in find_parameter_dependent_endpoints(model.parametrization):
        is_steep = compute_endpoint_exponent(model, limits, endpoint, values) < 1 + EXPONENT_TOLERANCE
        mean_spacing = (limits[1] - limits[0]) / model.dataset.n
        distance = model.compute_endpoint_distance(endpoint, values)
        is_near = distance < _COLLAPSED_DISTANCE * mean_spacing
        # A singularity does not attract the endpoint if the density at the sample extreme still decreases toward it.
        x = limits[endpoint.side] - np.outer([0, endpoint.inward_sign / 2], distance)
        at_extreme, at_midpoint = model.parametrization.family.evaluate_formula("log_density", values, x) + 0 * x
        is_attracted = is_steep & ~(at_midpoint < at_extreme)
        is_singular = np.where(is_usable, is_near & is_steep, is_attracted) & is_exact[endpoint.side]
        # Censored rows that are tied with the extreme observation weaken its singularity, but do not remove it.
        has_collapsed[endpoint.side] = is_singular | (is_near & ~is_usable)
    return has_collapsed & ~detect_truncated_endpoints(model, values)


def detect_truncated_endpoints(model: Likelihood, values: Values) -> Array:
    """Return (2, groups): whether the lower or upper endpoint lies outside every row's truncation interval."""
    is_truncated = np.zeros((2, model.dataset.group_count), dtype=bool)
    for endpoint in find_parameter_dependent_endpoints(model.parametrization):
        if (limit := get_truncation_limit(model.dataset, endpoint)) is not None:
            position = evaluate_expression(endpoint.position, values)
            is_truncated[endpoint.side] = endpoint.inward_sign * (position - limit) < 0
    return is_truncated


def find_endpoint_limit(solution: Solution[Any, Any]) -> tuple[Endpoint, float] | None:
    """Return an endpoint of one group's failed fit, with its limit: the nearest observation, or an infinity."""
    if not isinstance(model := solution.model, BoundedSupportLikelihood):
        return None
    endpoints, extremes = find_parameter_dependent_endpoints(model.parametrization), model.endpoint_bounds[0][:, 0]
    for endpoint in endpoints:
        if detect_collapsed_endpoints(solution)[endpoint.side, 0]:
            return endpoint, extremes[endpoint.side]
    values, min_distance = model.compute_parameter_values(solution.point), MIN_DIVERGED_DISTANCE * np.diff(extremes)[0]
    for endpoint in endpoints:
        is_parameter = endpoint.position.free_names == {endpoint.endpoint_parameter}
        if is_parameter and model.compute_endpoint_distance(endpoint, values)[0] > min_distance:
            return endpoint, -endpoint.inward_sign * np.inf
    return None
