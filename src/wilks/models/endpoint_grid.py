"""Refits of a model with a parameter-dependent endpoint, in terms of that endpoint's distance from the data."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from wilks.models.base import Model
from wilks.models.capabilities import SupportsRows
from wilks.models.density_properties import find_tail_shape_parameter
from wilks.models.independent.bounded_likelihood import BoundedSupportLikelihood
from wilks.models.independent.support.discontinuous_endpoints import find_discontinuous_endpoints
from wilks.models.independent.support.endpoint_profile import (
    compute_endpoint_profile,
    reparametrize_by_endpoint_distance,
)
from wilks.models.parametrization import get_default_parametrization
from wilks.models.search import find_local_maximum
from wilks.models.solution import RowSolution, Solution, has_rows
from wilks.models.support_endpoints import Endpoint, find_parameter_dependent_endpoints, get_endpoint_parametrization
from wilks.numerics.arrays import Array
from wilks.numerics.linalg import invert_positive_definite
from wilks.numerics.tolerances import TINY
from wilks.optimize.multistart import select_top_per_group

_MIN_DIVERGING_INCREASE = 1e-3
"""Values whose increase along the grid is growing, and exceeds this fraction of them, have no limit."""
_SINGULAR_DISTANCE_RATIO = 0.9
"""Below this fraction of the fitted distance, a profile that rises toward the data belongs to the singularity."""


def can_endpoint_diverge(solution: Solution) -> bool:
    """Return whether the endpoint's distance can tend to infinity along a ridge, rather than by a change of shape."""
    return has_rows(solution) and find_tail_shape_parameter(solution.model.parametrization) is None


def _build_bounded_model(model: SupportsRows) -> BoundedSupportLikelihood:
    return BoundedSupportLikelihood(model.parametrization, model.dataset, model.reference_values)


def _find_continuous_endpoints(model: SupportsRows) -> tuple[Endpoint, ...]:
    """Return the endpoints whose distance can be a coordinate: the density vanishes there, and rows share them."""
    parametrization = model.parametrization
    if parametrization is not get_default_parametrization(model.family) or len(parametrization.step_symbols) < 2:
        return ()
    return () if find_discontinuous_endpoints(parametrization) else find_parameter_dependent_endpoints(parametrization)


def find_threshold_endpoint(model: SupportsRows) -> Endpoint | None:
    """Return the only such endpoint if it can diverge along a ridge. In its log-distance the ridge is straight."""
    endpoints = _find_continuous_endpoints(model) if model.has_parameter_dependent_support else ()
    return endpoints[0] if len(endpoints) == 1 and find_tail_shape_parameter(model.parametrization) is None else None


def center_in_log_distance(model: SupportsRows, endpoint: Endpoint, point: Array) -> BoundedSupportLikelihood:
    """Return `model` in coordinates that are 0 at `point`, and include the logarithm of the distance of `endpoint`."""
    bounded = _build_bounded_model(model)
    return reparametrize_by_endpoint_distance(bounded, endpoint, bounded.compute_parameter_values(point))


def find_threshold_groups(solution: Solution) -> Array:
    """Return the groups whose profile paths are traced in the log-distance of a threshold."""
    is_selected = np.zeros(len(solution.status), dtype=bool)
    if has_rows(solution) and find_threshold_endpoint(solution.model):
        for _, groups in _find_interior_groups(solution, ~is_selected):
            is_selected[groups] = True
    return is_selected


def straighten_paths(solution: Solution) -> Solution:
    """Return `solution` in the log-distance of its threshold if that suits all groups, and otherwise unchanged."""
    if not has_rows(solution) or not (endpoint := find_threshold_endpoint(solution.model)):
        return solution
    return reparametrize_by_log_distance(solution, endpoint) if find_threshold_groups(solution).all() else solution


def split_by_endpoint(solution: Solution, mask: Array) -> list[tuple[Endpoint, Array, RowSolution]]:
    """Return each endpoint, the groups in `mask` in which its distance is positive and finite, and their solution."""
    if not mask.any() or not has_rows(solution):
        return []
    pairs = _find_interior_groups(solution, mask)
    return [(endpoint, groups, solution.select_groups(groups)) for endpoint, groups in pairs]


def _find_interior_groups(solution: RowSolution, mask: Array) -> Iterator[tuple[Endpoint, Array]]:
    """Yield the endpoints and groups of `split_by_endpoint`."""
    if solution.specification.estimator != "mle" or solution.has_kinks:
        return
    mask = mask & solution.is_usable & ~solution.boundary_signs.any(0)
    for endpoint in _find_continuous_endpoints(solution.model):
        model = _build_bounded_model(solution.model)
        distance = model.compute_endpoint_distance(endpoint, model.compute_parameter_values(solution.point))
        if len(groups := np.flatnonzero(mask & (distance > 0) & (distance < np.inf))):
            yield endpoint, groups


def reparametrize_by_log_distance(solution: RowSolution, endpoint: Endpoint) -> Solution:
    """Return the same maximum in coordinates that include the logarithm of the endpoint's distance."""
    distance_model = center_in_log_distance(solution.model, endpoint, solution.point)
    solution = replace(solution, model=distance_model, point=0 * solution.point)
    information = solution.objective(solution.point, solution.group_indices).information
    return replace(solution, information=information, covariance=invert_positive_definite(information)[0])


def convert_coordinates(point: Array, source: Model, destination: Model) -> Array:
    """Return `point` of the model `source` in the coordinates of `destination`, which has the same family."""
    assert isinstance(source, SupportsRows)
    assert isinstance(destination, SupportsRows)
    values = source.parametrization.compute_parameter_values(source.reference_values, point)
    return destination.parametrization.compute_steps(destination.reference_values, values)


class EndpointGridFits(NamedTuple):
    """Fits with the endpoint fixed at each distance of a grid, excluding those on the singularity at distance 0."""

    solution: Solution
    groups: Array
    """The original group of each fit, sorted. Within a group the distances increase."""
    loglik_deficit: Array
    """The maximum log-likelihood of the group, minus that of the fit."""

    def interpolate_maxima(self, values: Array, group_count: int) -> Array:
        """Return each group's maximum of `values`: their limit at a large distance, or by a parabola. Else NaN."""
        groups, maxima = self.groups, np.full(group_count, np.nan)
        is_first, is_last = np.diff(groups, prepend=-1) != 0, np.diff(groups, append=-1) != 0
        before, after = np.where(is_first, np.nan, np.roll(values, 1)), np.roll(values, -1)
        vertices = values + (after - before) ** 2 / (8 * (2 * values - before - after) + TINY)
        increase = values - before
        is_diverging = increase > np.maximum(np.roll(increase, 1), _MIN_DIVERGING_INCREASE * np.abs(values))
        best = select_top_per_group(groups, values, 1)
        maxima[groups[best]] = np.where(is_last, np.where(is_diverging, np.nan, values), vertices)[best]
        return maxima


def fit_endpoint_grid(solution: RowSolution, endpoint: Endpoint) -> EndpointGridFits | None:
    """Return the fits on the grid of distances, or None if none is valid."""
    model = _build_bounded_model(solution.model)
    estimates = model.compute_parameter_values(solution.point)
    distance_model, points, logliks, derivatives = compute_endpoint_profile(model, endpoint, estimates)
    distances = distance_model.reference_values[-1] * np.exp(points[:, -1])
    is_closer = distances < _SINGULAR_DISTANCE_RATIO * model.compute_endpoint_distance(endpoint, estimates)
    is_singular = np.logical_or.accumulate((is_closer & ~(derivatives > 0))[::-1])[::-1]
    groups, grid_indices = np.nonzero((~is_singular & np.isfinite(logliks)).T)
    if not len(groups):
        return None
    points = points[grid_indices, :, groups].T
    values = distance_model.parametrization.compute_parameter_values(distance_model.reference_values[:, groups], points)
    parametrization = get_endpoint_parametrization(model.parametrization, (endpoint,))
    reference_values = np.array(parametrization.compute_reference_values(values))
    grid_model = BoundedSupportLikelihood(parametrization, model.dataset.select_groups(groups), reference_values)
    fits = find_local_maximum(solution.specification, grid_model, np.zeros((len(grid_model.max_step), len(groups))))
    maxima = solution.objective(solution.point, solution.group_indices).value
    grid_values = replace(solution, model=distance_model).objective(points, groups).value
    return EndpointGridFits(fits, groups, maxima[groups] - grid_values)
