"""The profile likelihood of a component's endpoint, as a table of constrained maxima.

It jumps wherever the endpoint passes a row, so no path can follow it. Between two knots of the table it is smooth.
"""

from __future__ import annotations

import numpy as np

from wilks.models.components import nonsmooth
from wilks.models.components.breakpoints import (
    compute_positions,
    compute_steps,
    find_breakpoints,
    fix_parameters,
    get_axis,
    select_nearby_rows,
)
from wilks.models.components.diagnosis import find_sound_points
from wilks.models.independent.kink_scan import predict_maxima
from wilks.models.independent.likelihood import LikelihoodSolution
from wilks.models.solution import EndpointProfiles
from wilks.numerics.arrays import Array
from wilks.optimize.diagnosis import Status
from wilks.optimize.multistart import select_top_per_group
from wilks.optimize.newton import maximize_objective

_NEAR_ROW_COUNT = 48
"""The consecutive rows on each side of the estimate that have knots. Only a very small jump has a wider interval."""
_GAP_ROW_COUNT = 8
"""The nearest rows, whose mean distance divided by their number is about half a gap between rows."""
_GRID = 1.3 ** np.arange(-8, 48)
"""Further knots on each side, in that unit. Linear interpolation is accurate at this ratio."""
_MAX_LINK_DISTANCE = 40.0
"""On a log or logit scale, a knot at this distance is at the bound of the parameter's range."""
_MAX_FITTED_DEFICIT = 8.0
"""A knot that is lower, and has no higher neighbor, affects only p-values below 4e-4. One Newton step estimates it."""
_NEIGHBOR_OFFSETS = np.array([-1, 1, -2, 2, -3, 3, -4, 4, -5, 5, -6, 6])[:, None]
"""The knots that are fitted next to a high one. Each round has a fixed cost, so it takes several."""
_TOLERANCE, _MAX_ITERATIONS, _MAX_BACKTRACKS, _STALLED_GAIN = 1e-4, 10, 6, 1e-3
"""For the fit at a knot, which need be no more accurate than the interpolation."""


def list_nonregular_endpoints(solution: LikelihoodSolution) -> list[str]:
    """Return the non-regular parameters that have coordinates, as opposed to being functions of those."""
    return sorted(solution.nonregular_parameters & solution.model.parametrization.links.keys())


def profile_endpoints(solution: LikelihoodSolution) -> EndpointProfiles:
    """Return the profile of each non-regular parameter in each group, with the others at their estimates."""
    model, names = solution.model, list_nonregular_endpoints(solution)
    tables = [_build_knots(solution, name) for name in names]
    groups, points, is_in_jump = (np.concatenate(arrays, axis=-1) for arrays in zip(*tables, strict=True))
    name_indices = np.repeat(np.arange(len(names)), [len(table[0]) for table in tables])
    profile_indices = name_indices * model.group_count + groups
    is_linked = np.append(np.diff(profile_indices) == 0, False)
    objective = fix_parameters(solution.objective, model, names)
    logliks, min_logliks = predict_maxima(objective, points, groups), solution.loglik - _MAX_FITTED_DEFICIT
    is_free = ~np.isin(np.arange(len(points)), [get_axis(model, name) for name in names])
    is_fitted, pending = np.zeros(len(groups), dtype=bool), np.flatnonzero(logliks > min_logliks[groups])
    while len(pending):
        limits = _MAX_ITERATIONS, _MAX_BACKTRACKS, _STALLED_GAIN
        result = maximize_objective(objective, points[:, pending], groups[pending], _TOLERANCE, *limits)
        is_sound = find_sound_points(model, result.point, groups[pending], np.full(len(pending), Status.OK))
        points[:, pending], is_fitted[pending] = result.point, True
        logliks[pending] = np.where(is_sound, result.evaluation.value, np.nan)
        # The neighbors of a high knot start from it, since far from the estimate one step predicts poorly.
        high = pending[logliks[pending] > min_logliks[groups[pending]]]
        neighbors = np.clip(high + _NEIGHBOR_OFFSETS, 0, len(groups) - 1)
        is_new = ~is_fitted[neighbors] & (profile_indices[neighbors] == profile_indices[high])
        pending, first = np.unique(neighbors[is_new], return_index=True)
        points[np.ix_(is_free, pending)] = points[
            np.ix_(is_free, np.broadcast_to(high, neighbors.shape)[is_new][first])
        ]
    links = is_linked, is_linked & ~is_in_jump
    return EndpointProfiles(groups, np.array(names)[name_indices], *links, points, np.fmax(logliks, -np.inf))


def _build_knots(solution: LikelihoodSolution, name: str) -> tuple[Array, Array, Array]:
    """Return the groups and points of the knots for `name`, by group and position, and whether a jump follows each."""
    model, all_groups = solution.model, solution.group_indices
    axis, positions = get_axis(model, name), compute_positions(model, name, solution.point)
    sides_of_rows = []
    for each in (each for each in find_breakpoints(model.parametrization) if each.name == name):
        groups, rows = select_nearby_rows(model.dataset, each, positions, _NEAR_ROW_COUNT)
        groups, rows = (array[model.parametrization.links[name].contains(rows)] for array in (groups, rows))
        sides_of_rows.append((groups, *(compute_steps(model, each, groups, rows, side) for side in (-1, 1))))
    groups, below, above = map(np.concatenate, zip(*sides_of_rows, strict=True))
    distances = np.abs(below - solution.point[axis, groups])
    nearest = select_top_per_group(groups, -distances, _GAP_ROW_COUNT)
    gaps = np.bincount(groups[nearest], distances[nearest], len(all_groups)) / _GAP_ROW_COUNT**2
    max_distance = _MAX_LINK_DISTANCE if np.isfinite(model.max_step[axis, 0]) else np.inf
    offsets = np.clip(np.outer(gaps, np.r_[-_GRID, 0.0, _GRID]), -max_distance, max_distance)
    steps, knot_groups = (solution.point[axis, :, None] + offsets).ravel(), all_groups.repeat(offsets.shape[1])
    sides = np.zeros(len(steps))
    if name in nonsmooth.list_jumps(model):
        steps, knot_groups = np.concatenate([steps, below, above]), np.concatenate([knot_groups, groups, groups])
        sides = np.append(sides, np.repeat([-1, 1], len(groups)))
    order = np.lexsort((sides, steps, knot_groups))
    order = order[np.isfinite(steps[order])]
    points = solution.point[:, knot_groups[order]]
    points[axis] = steps[order]
    return knot_groups[order], points, np.cumsum(sides[order]) < 0
