"""A statistic on a profile path: its value at a given target, and the points at which it has given values."""

from __future__ import annotations

import copy

import numpy as np

from wilks.inference.bracketing import trace_to_critical_values, trace_to_values
from wilks.inference.path_statistic import (
    MAX_DIRECT_DISTANCE,
    MAX_SCORE_RESIDUAL,
    MIN_RELIABLE_ROOT,
    Statistic,
    compute_score_residual,
    find_regular_points,
    get_likelihood_root,
)
from wilks.inference.path_tracer import PathSearchResult
from wilks.numerics.arrays import Array, all_true, any_true
from wilks.optimize.newton import clip_step
from wilks.optimize.profile_path import PathPoint, ProfilePath

_CONVERGENCE_TOLERANCE = 1e-6
"""The squared distance, in standard errors, from which one more Newton step is final."""
_LINEAR_ROOT_TOLERANCE, _LINEAR_ROOT_PATH_WEIGHT = 4e-6, 0.01
"""The same for the likelihood root of a linear form, and the weight in it of the squared distance from the path. The
error that this distance leaves in the limit is only its cube."""
_MAX_ITERATIONS = 16
"""About three iterations suffice for a regular profile; one that needs more than this is left to bracketing."""
_MAX_BACKTRACKS = 3
"""A profile that is undefined at more trial points than this is left to bracketing."""
_MIN_COMPACTION_SIZE = 16
"""Removing fewer converged profiles than this from a batch costs more than iterating on them."""
_SECANT_SLOPE_BOUNDS = (0.3, 4.0)
"""The plausible range of a statistic's derivative in the likelihood root."""
_SECANT_ERROR_WEIGHT = 30.0
"""Secant steps converge more slowly than Newton steps, so their share of a step must be this much smaller."""
_MAX_DEPARTURE = 1.5
"""From the linearized path, per standard error of the target. A maximum further off may be on another branch."""
_MIN_SECANT_LENGTH = 1e-9
"""Between roots that are closer than this, the change in a statistic is rounding error."""
_MIN_ROOT_SCALE = 1e-8
"""Below this, in units of the standard error, root**3 / derivative is 0/0 or has the wrong sign."""


def invert_statistic(
    path: ProfilePath, statistic: Statistic, critical_values: Array, result: PathSearchResult | None = None
) -> PathSearchResult:
    """Solve `statistic` = `critical_values` on each profile by Newton's method, or by bracketing where that fails.

    A caller that passes an empty `result` keeps the profiles that were solved before a budget was exhausted.
    """
    result = result or PathSearchResult.create_empty(path.argmax.shape)
    newton_path = _build_approximate_path(path) if statistic is get_likelihood_root else path
    _find_limits_by_newton(newton_path, statistic, critical_values, result)
    if any_true(is_unsolved := np.isnan(result.point[0])):
        trace_to_critical_values(path, statistic, critical_values, np.flatnonzero(is_unsolved), result)
    profiles = np.arange(len(critical_values))
    while maxima := path.find_higher_maxima(result.point, profiles):
        # The limit is farther out, on the branch of the higher maximum.
        retried = PathSearchResult.create_empty(path.argmax.shape)
        _find_limits_by_newton(path, statistic, critical_values, retried, maxima)
        profiles = maxima.profile_indices
        change = path.evaluate_target(retried.point[:, profiles], profiles)[0] - maxima.target_value
        profiles = profiles[(change * critical_values[profiles] < 0) & (result.open_direction[profiles] == 0)]
        result.point[:, profiles] = retried.point[:, profiles]
    return result


def evaluate_statistic(path: ProfilePath, statistic: Statistic, values: Array) -> PathSearchResult:
    """Return `statistic` with each target at its entry of `values`: directly if the profile is regular up to there."""
    result, change = PathSearchResult.create_empty(path.argmax.shape), values - path.estimate
    wald = np.abs(change) / path.standard_error
    max_distance = MAX_DIRECT_DISTANCE if path.linear_forms is None else np.inf
    is_near = (wald < max_distance) & path.find_interior_profiles()
    if len(near := np.flatnonzero(is_near)):
        start = (path.argmax + path.initial_tangent * change)[:, near]
        path_point, converged = path.maximize_constrained(start, near, values[near])
        result.point[:, near], statistics = path_point.point, statistic(path_point)
        is_falling = _is_decrease_explained(path_point, change[near], wald[near]) | (wald[near] < MIN_RELIABLE_ROOT)
        is_regular = converged & is_falling & find_regular_points(path, statistic, path_point, statistics)
        departure = np.abs((path_point.point - start) / path.coordinate_scale[:, near]).max(0)
        is_regular &= departure < _MAX_DEPARTURE * (1 + wald[near])
        if statistic is not get_likelihood_root:
            is_regular &= compute_score_residual(path, path_point) <= MAX_SCORE_RESIDUAL
        result.statistic[near] = np.where(is_regular, statistics, np.nan)
    if len(others := np.flatnonzero(np.isnan(result.statistic) & ~np.isnan(values))):
        result.point[:, others] = np.nan
        trace_to_values(path, statistic, values, others, result)
    profiles = np.arange(len(values))
    while maxima := path.find_higher_maxima(result.point, profiles):
        profiles = maxima.profile_indices
        result.point[:, profiles], result.statistic[profiles] = maxima.point, statistic(maxima)
    return result


def _is_decrease_explained(path_point: PathPoint, change: Array, wald: Array) -> Array:
    """Return where the derivative accounts for the profile's decrease, which on a lower branch of maxima it does not.

    A concave profile falls by less than its final derivative times the `change` in the target. One that has fallen less
    than a quadratic may be convex in its tail, so proportionally less is required of it.
    """
    deviance = path_point.signed_root**2
    result: Array = -2 * path_point.profile_derivative * change > deviance * np.minimum(deviance / wald**2, 1.0)
    return result


def _build_approximate_path(path: ProfilePath) -> ProfilePath:
    """Return the path of the objective's quasi-Newton version, if any: profile limits need no exact information."""
    maximum = path.maximum
    build_objective = getattr(maximum.objective, "build_profile_objective", None)
    if build_objective is None or any_true(maximum.boundary_signs):
        return path
    objective = build_objective(maximum.point[:, 0], maximum.value.item(), maximum.covariance[..., 0])
    path = copy.copy(path)
    path.maximum = maximum._replace(objective=objective)
    return path


def _find_limits_by_newton(
    path: ProfilePath,
    statistic: Statistic,
    critical_values: Array,
    result: PathSearchResult,
    start: PathPoint | None = None,
) -> None:
    """Solve for the maximum and the critical value at once, from `start` or the Wald limit. Failures stay NaN."""
    indices, point, tangent = np.arange(len(critical_values)), path.argmax, path.initial_tangent
    standard_error = path.standard_error
    if start is not None:
        indices, point, tangent = start.profile_indices, start.point, start.tangent
        standard_error, critical_values = _select_profiles(indices, standard_error, critical_values)
    elif any_true(path.maximum.boundary_signs):
        indices = np.flatnonzero(path.find_interior_profiles())
        point, tangent, standard_error, critical_values = _select_profiles(
            indices, point, tangent, standard_error, critical_values
        )
    step = tangent * (-critical_values * standard_error) if start is None else 0 * tangent
    backtrack_counts = np.zeros(len(indices))
    previous_root = previous_excess = previous_decrement = backtrack_counts
    is_likelihood_root, unreliable_indices = statistic is get_likelihood_root, []
    tolerance, path_weight = _CONVERGENCE_TOLERANCE, 1.0
    if is_likelihood_root and path.linear_forms is not None:
        tolerance, path_weight = _LINEAR_ROOT_TOLERANCE, _LINEAR_ROOT_PATH_WEIGHT
    for iteration in range(_MAX_ITERATIONS if len(indices) else 0):
        step = clip_step(step, path.max_step)
        trial = path.evaluate_point(point + step, indices, tangent)
        root, distance = trial.signed_root, path_weight * trial.constrained_decrement
        residual = root_change = critical_values - root
        # The Wald limit is too far off the path for a more expensive statistic to be worth evaluating there.
        if iteration and not is_likelihood_root:
            excess = statistic(trial) - root
            residual = root_change = residual - excess
            if iteration > 1:
                # The excess also changes with the distance from the path, so a shorter secant than that is damped.
                run = root - previous_root
                slope = 1 + (excess - previous_excess) * run / (run * run + previous_decrement + _MIN_SECANT_LENGTH**2)
                root_change = residual / np.fmin(np.fmax(slope, _SECANT_SLOPE_BOUNDS[0]), _SECANT_SLOPE_BOUNDS[1])
                distance = distance + np.square(_SECANT_ERROR_WEIGHT * (root_change - residual))
            previous_root, previous_excess, previous_decrement = root, excess, trial.constrained_decrement
        # The target's decrease for a unit increase in the root, which at the estimate is the standard error.
        rate = root / trial.profile_derivative
        if not all_true(is_regular := rate * root * root > _MIN_ROOT_SCALE * standard_error):
            unreliable_indices += _find_other_maxima(path, trial, rate, result).tolist()
            rate = np.where(is_regular, rate, standard_error)
        next_step, distance = trial.correction - trial.tangent * (rate * root_change), distance + residual * residual
        if all_true(is_valid := np.isfinite(distance)):
            point, step, tangent = trial.point, next_step, trial.tangent
        else:
            backtrack_counts += ~is_valid
            point, step = np.where(is_valid, trial.point, point), np.where(is_valid, next_step, 0.5 * step)
            tangent = np.where(is_valid, trial.tangent, tangent)
        if iteration == 0 and not is_likelihood_root:
            continue
        is_converged = distance < tolerance
        is_done = is_converged if iteration <= _MAX_BACKTRACKS else is_converged | (backtrack_counts > _MAX_BACKTRACKS)
        done_count = np.count_nonzero(is_done)
        if done_count == len(indices) or done_count > _MIN_COMPACTION_SIZE or iteration == _MAX_ITERATIONS - 1:
            if start is None:
                is_converged = is_converged & find_regular_points(path, statistic, trial, critical_values)
            limits = point + step
            result.point[:, indices] = limits if all_true(is_converged) else np.where(is_converged, limits, np.nan)
            if done_count == len(indices):
                break
            active = np.flatnonzero(~is_done)
            indices, critical_values, standard_error = _select_profiles(
                active, indices, critical_values, standard_error
            )
            point, step, tangent = _select_profiles(active, point, step, tangent)
            backtrack_counts, previous_root, previous_excess, previous_decrement = _select_profiles(
                active, backtrack_counts, previous_root, previous_excess, previous_decrement
            )
    if unreliable_indices:
        result.point[:, unreliable_indices] = np.nan


def _find_other_maxima(path: ProfilePath, trial: PathPoint, rate: Array, result: PathSearchResult) -> Array:
    """Return the profiles that rise away from the estimate: Newton's method could step over their first crossing."""
    exceeds_maximum = path.exceeds_maximum(trial)
    result.better_point[:, trial.profile_indices[exceeds_maximum]] = trial.point[:, exceeds_maximum]
    is_reliable = (np.abs(trial.signed_root) > MIN_RELIABLE_ROOT) & (trial.constrained_decrement < MIN_RELIABLE_ROOT**2)
    return trial.profile_indices[exceeds_maximum | ((rate < 0) & is_reliable)]


def _select_profiles(indices: Array, *arrays: Array) -> list[Array]:
    return [array.take(indices, axis=-1) for array in arrays]
