"""Maximum likelihood for a log-density with a parameter-dependent kink, such as Laplace's: one kink for each row."""

from __future__ import annotations

import numpy as np

from wilks.models.capabilities import has_row_specific_distributions
from wilks.models.density_properties import is_log_concave
from wilks.models.independent.kink_information import estimate_curvature
from wilks.models.independent.kink_parametrization import Kink, find_coupled_kinks, get_kink_parametrization
from wilks.models.independent.kink_scan import (
    compute_steps_to_kinks,
    flag_infinite_information,
    is_singular_kink,
    maximize_between_rows,
    select_kink_starts,
)
from wilks.models.independent.likelihood import Likelihood, LikelihoodSolution
from wilks.models.independent.local_maximum import build_solution, recenter_groups
from wilks.models.independent.quantile_kink import find_quantile_kink, maximize_at_quantile
from wilks.models.independent.smoothed_likelihood import SmoothedLikelihood, smooth_solution
from wilks.models.solution import ModelSpecification, Solution, compute_newton_tolerance
from wilks.numerics.arrays import Array, any_true
from wilks.numerics.linalg import invert_positive_definite, matvec
from wilks.optimize.diagnosis import FixedCoordinateObjective, Status, diagnose_convergence
from wilks.optimize.multistart import run_multistart
from wilks.optimize.newton import OptimizeResult, maximize_objective, update_result
from wilks.symbolic.graph import Expr, make_symbol

_MAX_RESTARTS, _MAX_LOG_CURVATURE_RATIO = 5, 2
"""The limit on restarts that update the curvature estimate, and the change in its logarithm that calls for one."""
_NEGLIGIBLE_CURVATURE_RATIO = 1e-24
"""A curvature this small, relative to that at the start, is rounding error."""
_NEWTON_TOLERANCE = 1e-12
"""A Newton decrement well below the squared half-width of the smoothing, so that a kink is resolved."""
_FLAT_SQUARED_SCORE = 1e-18
"""A squared standardized score below this between two rows shows that the likelihood is constant there."""
_MIN_KINK_GAIN = 1e-9
"""The gain that another kink must offer; neighboring kinks can differ by less than `LOGLIK_TOLERANCE`."""
_STALLED_GAIN = 1e-2
"""Shortened steps that promise less are closing in on a kink, which a scan of the rows finds more cheaply."""
_MAX_CYCLES = 6
"""Limit on the passes over several kinks, each of which is moved in turn."""
_MAX_SQUARED_REMAINING_STEP = 1e-4
"""In standard errors. A longer Newton step between two rows comes from a nearly linear likelihood, and is not taken."""


def maximize_kinked_likelihood(specification: ModelSpecification, model: Likelihood, kink: Expr) -> LikelihoodSolution:
    """Fit every group of a likelihood that is not differentiable where the expression `kink` is 0."""
    parametrization, dataset = model.parametrization, model.dataset
    kink_parameters = [name for name in parametrization.links if name in kink.free_names]
    kink_parameter = min(kink_parameters, key=lambda name: parametrization.links[name].link != "identity")
    axis, is_iid = list(parametrization.links).index(kink_parameter), not has_row_specific_distributions(dataset)
    is_singular = not dataset.designs and is_singular_kink(parametrization, kink)
    if is_iid and dataset.kinds is None and (quantile := find_quantile_kink(parametrization)):
        solution = maximize_at_quantile(specification, model, *quantile)
    elif is_singular:
        solution = maximize_between_rows(specification, model, kink, axis)
    elif is_iid and (kinks := find_coupled_kinks(parametrization)):
        solution = _maximize_at_coupled_kinks(specification, model, kinks)
    else:
        solution = _maximize_at_kink(specification, model, kink, axis)
    solution = smooth_solution(solution, solution.status == Status.OK.value, [axis])
    return flag_infinite_information(solution, kink) if is_singular else solution


def _maximize_at_coupled_kinks(
    specification: ModelSpecification, model: Likelihood, kinks: tuple[Kink, ...]
) -> LikelihoodSolution:
    """Maximize over the position of each kink in turn, with the others held, until no group gains."""
    parametrization, loglik = model.parametrization, np.full(model.group_count, -np.inf)
    values = parametrization.compute_parameter_values(model.reference_values, np.zeros((len(model.max_step), 1)))
    status = np.full(model.group_count, Status.NOT_CONVERGED, np.int8)
    signs = np.zeros((len(model.max_step), model.group_count), np.int8)
    for _ in range(_MAX_CYCLES if len(kinks) > 1 else 1):
        previous_loglik = loglik
        for kink in kinks:
            moving = get_kink_parametrization(parametrization, kinks, kink)
            start = type(model)(moving, model.dataset, np.array(moving.compute_reference_values(values)))
            fit = _maximize_at_kink(specification, start, make_symbol("x") - kink.position, moving.axis)
            is_better = (fit.loglik > loglik + _MIN_KINK_GAIN) & (fit.is_usable | (status > Status.NON_REGULAR))
            fitted_values = moving.compute_parameter_values(fit.model.reference_values, fit.point)
            values = {name: np.where(is_better, fitted_values[name], value) for name, value in values.items()}
            loglik, status = np.where(is_better, fit.loglik, loglik), np.where(is_better, fit.status, status)
            is_free = np.isin(list(parametrization.links), list(moving.links))
            signs[np.ix_(is_free, is_better)] = fit.boundary_signs[:, is_better]
        if not any_true(loglik > previous_loglik):
            break
    point = parametrization.compute_steps(model.reference_values, values)
    # The caller replaces the information and the covariance.
    information = np.full((len(point), *point.shape), np.nan)
    return Solution(specification, model, point, loglik, information, information, status, signs)


def _maximize_at_kink(
    specification: ModelSpecification, model: Likelihood, kink: Expr, axis: int
) -> LikelihoodSolution:
    """Maximize the smoothed likelihood, move coordinate `axis` to the exact maximum, and refit the others."""
    needs_scan = len(model.max_step) > 2 or model.dataset.is_truncated or not is_log_concave(model.parametrization)
    smoothed, smoothed_result = _maximize_smoothed_likelihood(model, axis, _STALLED_GAIN * needs_scan)
    model, dataset = smoothed.model, smoothed.model.dataset
    constrained = FixedCoordinateObjective(model, axis)
    start = _snap_to_kink(smoothed, kink, smoothed_result.point)
    result = maximize_objective(constrained, start, np.arange(dataset.group_count), compute_newton_tolerance(dataset))
    result.converged[:] &= smoothed_result.converged
    if needs_scan:
        result = _select_best_kink(smoothed, kink, result)
    solution = build_solution(specification, model, result, constrained)
    if dataset.is_truncated:
        # A kink outside the truncation interval is not identifiable.
        curvature = estimate_curvature(model, solution.point, axis)
        is_unidentified = solution.is_usable & (curvature <= _NEGLIGIBLE_CURVATURE_RATIO * smoothed.curvature)
        solution.status[is_unidentified] = Status.NO_MAXIMUM
        solution.boundary_signs[axis, is_unidentified] = np.sign(solution.point[axis, is_unidentified])
    return solution


def _maximize_smoothed_likelihood(
    model: Likelihood, axis: int, stall_gain: float
) -> tuple[SmoothedLikelihood, OptimizeResult]:
    """Maximize the smoothed likelihood, and restart with new reference values while its curvature estimate is poor."""
    groups = np.arange(model.dataset.group_count)
    start = np.zeros((len(model.max_step), len(groups)))
    for _ in range(_MAX_RESTARTS):
        smoothed = SmoothedLikelihood(model, axis)
        smoothed_result = maximize_objective(smoothed, start, groups, _NEWTON_TOLERANCE, stall_gain=stall_gain)
        ratio = estimate_curvature(model, smoothed_result.point, axis) / smoothed.curvature
        needs_restart = (np.abs(np.log(ratio)) > _MAX_LOG_CURVATURE_RATIO) & (ratio > _NEGLIGIBLE_CURVATURE_RATIO)
        if not needs_restart.any():
            break
        model, start = recenter_groups(model, smoothed_result.point, needs_restart)
    return smoothed, smoothed_result._replace(converged=smoothed_result.converged & ~needs_restart)


def _snap_to_kink(smoothed: SmoothedLikelihood, kink: Expr, point: Array) -> Array:
    """Move `point` to the exact maximum: at a row, between two rows, or at the midpoint of a flat interval."""
    model, axis = smoothed.model, smoothed.axis
    dataset, steps = model.dataset, compute_steps_to_kinks(model, kink, axis, point)
    # The nearest row on each side has the extreme reciprocal step, which needs no masks.
    reciprocal_steps = 1 / steps
    min_reciprocal = dataset.reduce_by_group(np.fmin, reciprocal_steps)
    max_reciprocal = dataset.reduce_by_group(np.fmax, reciprocal_steps)
    below = np.where(min_reciprocal < 0, 1 / min_reciprocal, -np.inf)
    above = np.where(max_reciprocal > 0, 1 / max_reciprocal, np.inf)
    midpoint, groups = point.copy(), np.arange(dataset.group_count)
    midpoint[axis] += (below + above) / 2
    derivative, evaluation = model(midpoint, groups).score[axis], model(point, groups)
    # Between rows the added curvature makes the smoothed maximization stop slightly short.
    newton_step = matvec(invert_positive_definite(evaluation.information)[0], evaluation.score)
    remaining_step = np.clip(newton_step[axis], below, above)
    remaining_step = np.where(remaining_step**2 * smoothed.curvature < _MAX_SQUARED_REMAINING_STEP, remaining_step, 0.0)
    nearest = np.where(above < -below, above, below)
    snapped = point.copy()
    snapped[axis] += np.where(np.abs(nearest) < 2 * smoothed.half_width, nearest, remaining_step)
    return np.where(derivative * derivative < _FLAT_SQUARED_SCORE * smoothed.curvature, midpoint, snapped)


def _select_best_kink(smoothed: SmoothedLikelihood, kink: Expr, result: OptimizeResult) -> OptimizeResult:
    """Compare the kinks near `result`, each of which may be a local maximum if the likelihood is not concave."""
    model, axis = smoothed.model, smoothed.axis
    dataset, constrained = model.dataset, FixedCoordinateObjective(model, axis)
    all_groups = np.arange(dataset.group_count)
    initial_status = diagnose_convergence(constrained, result, all_groups).status
    is_regular = initial_status <= Status.BOUNDARY
    # Among cusps, as of abs(x - loc)**0.9, Newton's method oscillates near the maximum without converging.
    is_near_maximum = is_regular | ((initial_status == Status.NOT_CONVERGED) & np.isfinite(result.evaluation.value))
    groups, points = select_kink_starts(model, kink, axis, np.where(is_near_maximum, result.point, 0.0))

    def is_higher_maximum(candidates: OptimizeResult, status: Array, _: Array) -> Array:
        is_higher = candidates.evaluation.value > result.evaluation.value[groups] + _MIN_KINK_GAIN
        # A kink is a local maximum if the smoothed likelihood has its maximum within the smoothing interval.
        local = smoothed(candidates.point, groups)
        is_maximum: Array = np.abs(local.score[axis]) <= local.information[axis, axis] * smoothed.half_width[groups]
        return is_maximum & np.logical_and(is_higher | ~is_regular[groups], status == Status.OK)

    best = run_multistart(constrained, points, groups, _NEWTON_TOLERANCE, accept=is_higher_maximum, max_iterations=20)
    update_result(result, best.groups, best.result)
    return result
