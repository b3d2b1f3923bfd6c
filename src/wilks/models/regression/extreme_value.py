"""Regression with a parameter-dependent endpoint, as for the GEV and the GPD: the interior local maximum."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from wilks.models.density_properties import find_tail_shape_parameter
from wilks.models.independent.likelihood import LikelihoodSolution
from wilks.models.independent.local_maximum import build_solution
from wilks.models.independent.support.nonregularity import flag_smith_nonregularity
from wilks.models.maximization import maximize_likelihood
from wilks.models.regression.likelihood import RegressionLikelihood
from wilks.models.regression.separation import resolve_separation
from wilks.models.solution import ModelSpecification
from wilks.numerics.arrays import Array
from wilks.optimize.diagnosis import FixedCoordinateObjective, Status, set_status_where
from wilks.optimize.newton import maximize_objective, update_result
from wilks.symbolic.emit import evaluate_expression

_MAX_ITERATIONS = 30
"""A longer maximization is approaching the singularity at a shape of -1."""
_SHAPE_GRID = np.array([0.3, 0.1, -0.1, -0.3, -0.45, -0.6, -0.75, -0.9])
"""Extreme-value indices, from a heavy tail to just above that singularity."""
_SCAN_TOLERANCE = 1e-4
"""A Newton decrement that gives the sign of the profile score."""
_LOG_SCALE_STEP, _MAX_SCALE_STEPS = 0.3, 20
"""The scale may grow by a factor of up to 400 to make a start feasible."""


def fit_extreme_value_regression(
    specification: ModelSpecification, model: RegressionLikelihood, start: Array
) -> LikelihoodSolution:
    """Fit every group from `start`, and restart those that do not converge from a scan of the shape's profile."""
    free_shape = find_tail_shape_parameter(model.parametrization.base_parametrization)
    shape = free_shape if free_shape in model.parametrization.names else None  # Without covariates of its own.
    if shape is None:
        _inflate_scale(model, start := start.copy(), np.arange(model.group_count))
    result = maximize_likelihood(model, start, max_iterations=_MAX_ITERATIONS, max_backtracks=12)
    if len(groups := np.flatnonzero(~result.converged & (model.dataset.group_sizes > 0))):
        subset = model.select_groups(groups)
        restart = _scan_shape_profile(subset, shape, start[:, groups]) if shape else result.point[:, groups]
        update_result(result, groups, maximize_likelihood(subset, restart, max_iterations=2 * _MAX_ITERATIONS))
    solution = flag_smith_nonregularity(resolve_separation(build_solution(specification, model, result), result))
    has_diverged = (solution.status == Status.NOT_CONVERGED) & np.isfinite(solution.loglik) & bool(free_shape)
    return replace(solution, status=set_status_where(solution.status, has_diverged, Status.NO_MAXIMUM))


def _scan_shape_profile(model: RegressionLikelihood, shape: str, point: Array) -> Array:
    """Return the first point on `_SHAPE_GRID` that is past a maximum of the profile likelihood of `shape`."""
    axis, groups, family = model.names.index(shape), np.arange(point.shape[1]), model.family.without_formula
    values = family.typical_values | {shape: 0.5}
    sign = 1.0 if np.isinf(evaluate_expression(family.support[1], values)) else -1.0  # The sign of a heavy tail.
    constrained, point = FixedCoordinateObjective(model, axis), point.copy()
    for value in sign * _SHAPE_GRID:
        trial = point[:, groups]
        trial[axis] = value - model.get_reference_value(shape)[groups]
        _inflate_scale(model, trial, groups)
        point[:, groups] = maximize_objective(constrained, trial, groups, _SCAN_TOLERANCE, _MAX_ITERATIONS).point
        if not len(groups := groups[~(sign * model(point[:, groups], groups).score[axis] > 0)]):
            break
    return point


def _inflate_scale(model: RegressionLikelihood, point: Array, groups: Array) -> None:
    """Increase the scale in `point`, the positive parameter in the endpoint, until the support contains every row."""
    family, step = model.parametrization.family, np.zeros((len(point), 1))
    for name, span, _ in model.coordinate_blocks:
        if name in family.support_parameters and family.ranges[name].lower == 0:
            if (encoder := model.encoders.get(name)) is None:
                step[span] = _LOG_SCALE_STEP
            elif encoder.intercept is not None:
                step[span] = _LOG_SCALE_STEP * encoder.to_coordinates(encoder.intercept[:, None])
    for _ in range(_MAX_SCALE_STEPS if step.any() else 0):
        if not (is_infeasible := ~np.isfinite(model(point, groups).value)).any():
            break
        point[:, is_infeasible] += step
