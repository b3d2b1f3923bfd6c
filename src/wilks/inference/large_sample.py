"""The conditions under which a sample is large enough for Wald limits to replace a more expensive method."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from wilks.families.ranges import Range
from wilks.inference.corrected_wald import find_pivots
from wilks.inference.profile import build_maximum
from wilks.inference.request import InferenceOptions
from wilks.inference.rstar import RSTAR, ModifiedLikelihoodRoot
from wilks.inference.targets import Quantity, compute_estimate_and_error
from wilks.inference.wald import build_link_transform
from wilks.models.search import find_local_maximum
from wilks.models.solution import Pivot, Solution, has_rows
from wilks.numerics.arrays import Array, Numeric
from wilks.optimize.diagnosis import Status
from wilks.optimize.profile_path import ProfilePath

MIN_UNCALIBRATED_SAMPLE_SIZE = 20_000
"""From this size, the bootstrap's Monte Carlo error exceeds its correction to the Wald limits."""
_MIN_SUBSAMPLE_SIZE, _SUBSAMPLE_ROWS_PER_PARAMETER = 2500, 100
"""Enough rows for the r* correction to scale as 1 / sqrt(n)."""
_MIN_SIZE_RATIO = 8
"""Unless the data are this many times the subsample, computing r* on all of them costs little more."""
_MIN_CRITICAL_VALUE = 0.5
"""Nearer to the estimate, the half-width is too small to measure a correction against."""
_MAX_RELATIVE_CORRECTION = 0.007
"""Below the documented 1% of the half-width, because the correction is itself an estimate."""
_MIN_RIVAL_DEFICIT = 10.0
"""Another local maximum that is lower by less than this may be inside an interval, which Wald limits would miss."""


def _is_unrivaled(solution: Solution) -> Numeric:
    return solution.min_rival_deficits > _MIN_RIVAL_DEFICIT


def is_large_kinked_sample(solution: Solution, quantities: Sequence[Quantity], request: InferenceOptions) -> Numeric:
    """Return the groups in which the likelihood has kinks, and the bootstrap would not improve on Wald limits."""
    # The levels of a wide factor bias the other estimates by about (levels / sqrt(n)) standard errors.
    min_size = max(MIN_UNCALIBRATED_SAMPLE_SIZE, solution.incidental_count**2)
    return bool(solution.has_kinks) and (solution.model.observation_counts >= min_size) & _is_unrivaled(solution)


def is_correction_negligible(solution: Solution, quantities: Sequence[Quantity], request: InferenceOptions) -> Numeric:
    """Return where r* would move the Wald limits by less than 1% of the half-width, as estimated on a subsample."""
    if not has_rows(solution):
        return False
    if solution.incidental_count:
        is_large = solution.model.dataset.row_count >= _MIN_SIZE_RATIO * _MIN_SUBSAMPLE_SIZE
        return is_large and _find_negligible_incidental_corrections(solution, quantities, request)
    dataset = solution.model.dataset
    size = max(_MIN_SUBSAMPLE_SIZE, _SUBSAMPLE_ROWS_PER_PARAMETER * len(solution.point))
    if dataset.row_count < _MIN_SIZE_RATIO * size and dataset.chunks is None:
        return False
    is_large = (dataset.full_group_sizes >= _MIN_SIZE_RATIO * size) & (solution.status == Status.OK)
    groups = np.flatnonzero(is_large & _is_unrivaled(solution))
    critical_value = request.normal_critical_value
    if not len(groups) or abs(critical_value) < _MIN_CRITICAL_VALUE or RSTAR.find_obstacle(solution, quantities[0]):
        return False
    subsample = dataset.subsample_rows(size).select_groups(groups)
    model = solution.model.with_dataset(subsample, solution.model.reference_values[:, groups])
    subsample_solution = find_local_maximum(solution.specification, model, solution.point[:, groups])
    statistics = _evaluate_at_wald_limits(subsample_solution, quantities, critical_value)
    is_negligible = np.zeros((len(quantities), len(solution.status)), dtype=bool)
    for row, quantity, own_statistics in zip(is_negligible, quantities, statistics, strict=True):
        (estimate, error), link = own_statistics[:2], build_link_transform(Range(*quantity.bounds))
        link_error = error * link.derivative(estimate)
        # With rare events a subsample can hold more than its fraction of the information, which the errors show.
        full_estimate, full_error = (array[groups] for array in compute_estimate_and_error(solution, quantity))
        error_ratio = full_error * link.derivative(full_estimate) / link_error[0]
        shrinkage = np.maximum(np.sqrt(subsample.group_sizes / dataset.full_group_sizes[groups]), error_ratio)
        correction = _compute_relative_correction(quantity, own_statistics) * shrinkage
        row[groups] = (correction < _MAX_RELATIVE_CORRECTION) & (subsample_solution.status == Status.OK)
    return is_negligible


def _find_negligible_incidental_corrections(
    solution: Solution, quantities: Sequence[Quantity], request: InferenceOptions
) -> Array:
    """Measure the corrections on all rows, since a subsample would lose levels or change their sizes."""
    is_negligible, critical_value = np.zeros((len(quantities), 1), dtype=bool), request.normal_critical_value
    if abs(critical_value) < _MIN_CRITICAL_VALUE or solution.has_kinks:
        return is_negligible
    for row, quantity, pivot in zip(is_negligible, quantities, find_pivots(solution, quantities), strict=True):
        if pivot is not None:
            row[:] = _is_wald_pivot(pivot, request)
        elif not quantity.parameter_name and not RSTAR.find_obstacle(solution, quantity):
            concentrated = solution.concentrate_on_target(quantity)
            statistics = _evaluate_at_wald_limits(concentrated, [quantity], critical_value)[0]
            row[:] = _compute_relative_correction(quantity, statistics) < _MAX_RELATIVE_CORRECTION
    return is_negligible


def needs_corrected_wald(solution: Solution, quantities: Sequence[Quantity], request: InferenceOptions) -> Numeric:
    """Return where a pivot differs from Wald's, unless `replicates` asks for the bootstrap that it would replace."""
    if not solution.incidental_count or (solution.has_kinks and request.replicates is not None):
        return False
    pivots = find_pivots(solution, quantities)
    return np.array([[bool(pivot and (solution.has_kinks or not _is_wald_pivot(pivot, request)))] for pivot in pivots])


def _is_wald_pivot(pivot: Pivot, request: InferenceOptions) -> bool:
    """Return whether the pivot moves the Wald limits negligibly."""
    roots = np.array([-1.0, 1.0]) * request.normal_critical_value
    return (
        roots[1] ** 2 >= _MIN_CRITICAL_VALUE**2
        and np.abs(pivot.compute_errors(roots) / roots - 1).max() < _MAX_RELATIVE_CORRECTION
    )


def _compute_relative_correction(quantity: Quantity, statistics: Array) -> Array:
    """Return the larger relative difference of r* from the Wald statistic, given `_evaluate_at_wald_limits`."""
    (estimate, error, limit, rstar), link = statistics, build_link_transform(Range(*quantity.bounds))
    wald = (link.forward(estimate) - link.forward(limit)) / (error * link.derivative(estimate))
    correction: Array = np.abs(rstar / wald - 1).max(0)
    return correction


def _evaluate_at_wald_limits(solution: Solution, quantities: Sequence[Quantity], critical_value: float) -> Array:
    """Return the estimate, its standard error, the target's value and r* at both limits: (quantities, 4, 2, groups)."""
    shape = (len(quantities), 2, len(solution.status))
    target_indices, is_upper, groups = np.indices(shape).reshape(3, -1)
    targets = [quantity.compile_target(solution.model) for quantity in quantities]
    path = ProfilePath(build_maximum(solution), targets, target_indices, groups)
    error = path.standard_error
    step = path.initial_tangent * (np.where(is_upper, error, -error) * critical_value)
    path_point = path.evaluate_point(path.argmax + step, np.arange(len(groups)), path.initial_tangent)
    rstar = ModifiedLikelihoodRoot(solution, path, observed=True)(path_point)
    return np.reshape([path.estimate, error, path_point.target_value, rstar], (4, *shape)).swapaxes(0, 1)
