"""The profile likelihood of the distance between a parameter-dependent endpoint and the nearest observation."""

from __future__ import annotations

import numpy as np

from wilks.data.dataset import TRUNCATION_LOWER, TRUNCATION_UPPER, Dataset
from wilks.families.family import Values
from wilks.models.independent.bounded_likelihood import BoundedSupportLikelihood
from wilks.models.independent.multistart import compute_group_quantiles
from wilks.models.support_endpoints import Endpoint, get_endpoint_parametrization, solve_endpoint_parameters
from wilks.numerics.arrays import Array
from wilks.numerics.roots import find_threshold
from wilks.optimize.diagnosis import FixedCoordinateObjective
from wilks.optimize.multistart import run_multistart
from wilks.optimize.newton import OptimizeResult, maximize_objective
from wilks.symbolic.emit import evaluate_expression

_GRID_SPACING, _INWARD_POINT_COUNT, _OUTWARD_POINT_COUNT = 0.8, 16, 11
"""The grid of the log distance, which spans nine orders of magnitude: its spacing and its points on either side."""
_SUBSAMPLE_ROW_COUNT = 2000
"""Rows from which the quartiles are estimated."""
_GRID_TOLERANCE, _REFINEMENT_TOLERANCE = 1e-7, 1e-10
"""Newton decrements that give the sign of the profile score on the grid, and close to its root."""
_MAX_COLD_ITERATIONS, _MAX_WARM_ITERATIONS = 60, 25
"""For the first point of the grid, and for one that starts from its neighbors."""
_MIN_STATIONARY_SCORE = -0.5
"""A negative profile score that peaks above this may change sign between two grid points."""
_BRACKET_TOLERANCE = 0.005
"""The fraction of a grid interval from within which Newton's method converges on a curved ridge."""
_TRUNCATION_MARGIN = 1e-9
"""The relative distance that keeps a grid point inside the truncation interval despite rounding."""


def set_endpoint_distance(
    model: BoundedSupportLikelihood, endpoint: Endpoint, values: Values, distance: Array
) -> Values:
    """Return `values` with `endpoint` at `distance` from the data, or closer if its parameter's range requires."""
    family, limit = model.parametrization.family, model.endpoint_bounds[0][endpoint.side]
    bounds = family.ranges[endpoint.endpoint_parameter]
    extremes = {**values, endpoint.endpoint_parameter: np.array([[bounds.lower], [bounds.upper]])}
    max_distance = endpoint.inward_sign * (limit - evaluate_expression(endpoint.position, extremes))
    distance = np.fmin(distance, np.where(max_distance > 0, max_distance / 2, np.inf).min(0))
    return solve_endpoint_parameters(family, values, [endpoint], [limit - endpoint.inward_sign * distance])


def reparametrize_by_endpoint_distance(
    model: BoundedSupportLikelihood, endpoint: Endpoint, values: Values
) -> BoundedSupportLikelihood:
    """Return the likelihood about `values`, with the log distance of `endpoint` as its last coordinate."""
    parametrization = get_endpoint_parametrization(model.parametrization, (endpoint,), True)
    distance = model.compute_endpoint_distance(endpoint, values)
    reference_values = [*parametrization.compute_reference_values(values), distance]
    return BoundedSupportLikelihood(parametrization, model.dataset, np.array(reference_values))


def compute_endpoint_scale(dataset: Dataset, limits: Array, endpoint: Endpoint) -> Array:
    """Return the distance from the sample extreme to the nearer quartile, or if that is 0 to a further quantile."""
    levels = np.array([0.25, 0.5, 1.0] if endpoint.side == 0 else [0.74, 0.49, 0.0])
    limit = limits[endpoint.side]
    distances = np.abs(compute_group_quantiles(dataset.subsample_rows(_SUBSAMPLE_ROW_COUNT), levels) - limit)
    return np.select([*(distances > 0), limit != 0], [*distances, np.abs(limit)], 1.0)


def get_truncation_limit(dataset: Dataset, endpoint: Endpoint) -> Array | None:
    """Return each group's outermost truncation limit on the side of `endpoint`, or None without truncation."""
    limits = dataset.columns.get((TRUNCATION_LOWER, TRUNCATION_UPPER)[endpoint.side])
    return None if limits is None else dataset.reduce_by_group((np.minimum, np.maximum)[endpoint.side], limits)


def compute_endpoint_profile(
    model: BoundedSupportLikelihood, endpoint: Endpoint, values: Values
) -> tuple[BoundedSupportLikelihood, Array, Array, Array]:
    """Return the reparametrized likelihood, and on the grid its constrained maxima, their values and profile scores.

    The maxima have shape (grid, coordinates, groups).
    """
    distance = compute_endpoint_scale(model.dataset, model.endpoint_bounds[0], endpoint)
    # The profile has a kink where the endpoint leaves the truncation interval, so put a grid point just inside.
    if (truncation_limit := get_truncation_limit(model.dataset, endpoint)) is not None:
        extreme = model.endpoint_bounds[0][endpoint.side]
        truncation_distance = (1 - _TRUNCATION_MARGIN) * endpoint.inward_sign * (extreme - truncation_limit)
        grid_offset = np.rint(np.log(distance / truncation_distance) / _GRID_SPACING)
        aligned = truncation_distance * np.exp(_GRID_SPACING * grid_offset)
        distance = np.where(np.isfinite(aligned) & (aligned > 0), aligned, distance)
    values = set_endpoint_distance(model, endpoint, values, distance)
    distance_model = reparametrize_by_endpoint_distance(model, endpoint, values)
    size, count = len(distance_model.max_step), distance_model.dataset.group_count
    constrained = FixedCoordinateObjective(distance_model, size - 1)
    grid_size = _INWARD_POINT_COUNT + 1 + _OUTWARD_POINT_COUNT
    points = np.zeros((grid_size, size, count))
    logliks, derivatives = np.full((2, grid_size, count), np.nan)
    groups, directions = np.arange(count), np.full(count, -1)
    for offset in range(_INWARD_POINT_COUNT + 1):
        indices = _INWARD_POINT_COUNT + offset * directions
        start = points[indices - directions, :, groups].T
        if offset > 1:
            start = 2 * start - points[indices - 2 * directions, :, groups].T
        start[-1] = offset * directions * _GRID_SPACING
        max_iterations = _MAX_WARM_ITERATIONS if offset else _MAX_COLD_ITERATIONS
        result = maximize_objective(constrained, start, groups, _GRID_TOLERANCE, max_iterations)
        evaluation = distance_model(result.point, groups)
        points[indices, :, groups] = result.point.T
        logliks[indices, groups], derivatives[indices, groups] = np.where(
            result.converged, [evaluation.value, evaluation.score[-1]], np.nan
        )
        is_active = result.converged & (indices < grid_size - 1)
        groups, directions = groups[is_active], directions[is_active]
        if not offset:  # The outward half of the grid shares each batch with the inward half.
            groups, directions = np.r_[groups, np.arange(count)], np.r_[directions, np.ones(count, dtype=int)]
        if not len(groups):
            break
    return distance_model, points, logliks, derivatives


def find_profile_maxima(model: BoundedSupportLikelihood, last_point: Array, endpoint: Endpoint) -> tuple[Array, Array]:
    """Return the groups whose endpoint profile has a local maximum, and the reference values at the highest."""
    first, last = model.compute_parameter_values(), model.compute_parameter_values(last_point)
    usable = np.isfinite(model.compute_endpoint_distance(endpoint, first))
    values = {name: np.where(usable, first[name], last[name]) for name in first}
    distance_model, points, logliks, derivatives = compute_endpoint_profile(model, endpoint, values)
    # A maximum lies where the score changes sign, or between grid points where a negative score peaks near 0.
    has_sign_change = (derivatives[:-2] > 0) & (derivatives[1:-1] <= 0)
    score, next_score, previous_score = derivatives[:-2], derivatives[1:-1], np.roll(derivatives, 1, 0)[:-2]
    is_nearly_stationary = (score > _MIN_STATIONARY_SCORE) & (score < 0)
    is_nearly_stationary &= (score > next_score) & (score > previous_score)
    indices, groups = np.nonzero(has_sign_change | is_nearly_stationary)
    if not len(groups):
        return groups, model.reference_values[:, :0]
    start, is_bracketed = points[indices + 1, :, groups].T, has_sign_change[indices, groups]
    if is_bracketed.any():
        lower = points[indices, :, groups].T[:, is_bracketed]
        start[:, is_bracketed] = _narrow_bracket(distance_model, lower, start[:, is_bracketed], groups[is_bracketed])

    def is_near_start(result: OptimizeResult, *_: Array) -> Array:
        is_near: Array = np.abs(result.point[-1] - points[indices + 1, -1, groups]) < 3 * _GRID_SPACING
        return is_near & result.converged & np.isfinite(logliks[indices + 1, groups])

    best = run_multistart(distance_model, start, groups, accept=is_near_start, max_iterations=20)
    reference_values = distance_model.reference_values[:, best.groups]
    values = distance_model.parametrization.compute_parameter_values(reference_values, best.result.point)
    return best.groups, np.array(model.parametrization.compute_reference_values(values))


def _narrow_bracket(model: BoundedSupportLikelihood, lower: Array, upper: Array, groups: Array) -> Array:
    """Return points on the profile just past the root of its score, which lies between points `lower` and `upper`."""
    constrained = FixedCoordinateObjective(model, len(lower) - 1)

    def is_past_maximum(_: Array, indices: Array) -> Array:
        start = (lower[:, indices] + upper[:, indices]) / 2
        point = maximize_objective(
            constrained, start, groups[indices], _REFINEMENT_TOLERANCE, _MAX_WARM_ITERATIONS
        ).point
        is_past: Array = ~(model(point, groups[indices]).score[-1] > 0)
        lower[:, indices[~is_past]], upper[:, indices[is_past]] = point[:, ~is_past], point[:, is_past]
        return is_past

    # On (1, 2] every trial is the arithmetic midpoint of the bracket, as `start` is of its two points.
    find_threshold(is_past_maximum, np.ones(len(groups)), 2.0, absolute_tolerance=_BRACKET_TOLERANCE)
    return upper
