"""Further starting points for a likelihood of independent rows that may have several local maxima."""

from __future__ import annotations

from functools import partial

import numpy as np

from wilks.data.dataset import Dataset
from wilks.families.initialization_data import InitializationData
from wilks.models.density_properties import (
    find_center_parameters,
    find_location_parameters,
    find_scale_parameters,
    is_full_exponential_family,
    is_log_concave,
    is_unimodal,
)
from wilks.models.independent.likelihood import Likelihood, LikelihoodSolution
from wilks.models.independent.starting_values import impute_censored_values
from wilks.numerics.arrays import Array, any_true
from wilks.numerics.linalg import dot, get_diagonal, matvec
from wilks.numerics.tolerances import LOGLIK_TOLERANCE
from wilks.optimize.diagnosis import Status
from wilks.optimize.multistart import (
    SEARCH_TOLERANCE,
    Screening,
    generate_quasirandom_points,
    run_multistart,
    select_top_per_group,
)
from wilks.optimize.newton import OptimizeResult, maximize_objective

_MAX_SEARCH_ROWS = 2048
"""A larger group is searched on a subsample of this size."""
_SMALL_SAMPLE_SIZE = 30
"""Up to this many rows, even a regular maximum often has a higher competitor."""
_FINAL_TOLERANCE = 1e-11
"""The Newton decrement at which the diagnosis can tell a maximum from a slow divergence."""
_SINGULAR_INFORMATION_RATIO = 1e8
"""Growth of the information from the start that shows convergence to a singularity of the likelihood."""
_UNCONVERGED_LOGLIK_MARGIN = 1e-3
"""A true maximum this close below the value of an unconverged maximization replaces it."""
_MIN_QUADRATIC_FRACTION = 0.65
"""A log-likelihood that falls by this fraction of its quadratic approximation has no other maximum in that range."""
_MAX_MULTIMODAL_LOCATION_ROWS = 200
"""Up to this many rows, a location without a free scale is scanned even if its log-likelihood is nearly quadratic."""
_HEAVY_TAIL_STEP, _LIGHT_TAIL_STEP = -2.5, 5.0
"""Steps of a positive shape on its log scale. Small values tend to give heavy tails, and large ones light tails."""
_MAX_LIGHT_TAIL_DEFICIT = 0.05
"""A start near the light-tailed limit gains little, so it must already be within this of the solution."""


def find_better_maxima(solution: LikelihoodSolution) -> tuple[Array, Array]:
    """Return the groups that may have a higher maximum than that of `solution`, and a point at each such maximum."""
    full_model, parametrization = solution.model, solution.model.parametrization
    needs_global_search = (solution.status > Status.INVALID_DATA) & (not is_full_exponential_family(parametrization))
    starts = [(solution.group_indices[:0], solution.point[:, :0])]
    if is_unimodal(parametrization) and not any_true(needs_global_search):
        return starts[0]
    if parametrization.family.traits.has_reliable_start and not solution.specification.start:
        is_complete = full_model.dataset.kinds is None and full_model.dataset.n.min() > _SMALL_SAMPLE_SIZE
        if is_complete and not any_true(solution.status):
            return starts[0]
    model = subsample_likelihood(full_model)
    if not is_unimodal(parametrization):
        locations, has_scale = find_location_parameters(parametrization), bool(find_scale_parameters(parametrization))
        size = len(parametrization.step_symbols)
        is_unreliable = solution.is_usable & ((solution.status != Status.OK) | (model.dataset.n <= _SMALL_SAMPLE_SIZE))
        # The search for starting values has already compared a grid of shapes in a location-scale family.
        has_start = solution.specification.start or parametrization.family.shortcuts.start
        if len(locations) != 1 or (size > 3 and (has_start or not has_scale)):
            # A log-concave density with few parameters has no components that could fit other parts of the data.
            is_simple = size <= 3 and not solution.specification.start and is_log_concave(parametrization)
            is_simple = is_simple and not parametrization.family.discrete
            needs_global_search |= is_unreliable if is_simple else solution.is_usable
        elif not has_scale or np.isinf(parametrization.max_step).sum() > 1:
            needs_global_search |= is_unreliable & (size > 1)
        if len(locations) == 1:
            starts += _generate_cluster_starts(model, solution, is_unreliable)
            needs_light_tail_start = (is_unreliable | needs_global_search) & (solution.status != Status.BOUNDARY)
            if has_scale and size == 3 and any_true(needs_light_tail_start):
                starts.append(_generate_light_tail_starts(model, solution, np.flatnonzero(needs_light_tail_start)))
    if any_true(needs_global_search):
        starts.append(_generate_quasirandom_starts(model, np.flatnonzero(needs_global_search)))
    if len(starts) == 1:
        return starts[0]
    groups, points = (np.concatenate(arrays, axis=-1) for arrays in zip(*starts, strict=True))
    return maximize_from_starts(model, solution, groups, points)


def subsample_likelihood(model: Likelihood, min_rows: int = 0) -> Likelihood:
    """Return the likelihood of the rows on which to search."""
    subsample = model.dataset.subsample_rows(max(_MAX_SEARCH_ROWS, min_rows))
    return model if subsample is model.dataset else model.with_dataset(subsample, model.reference_values)


def compute_max_loglik_deficit(n: Array) -> Array:
    """Return the log-likelihood deficit, for `n` rows, beyond which a start does not lead to a higher maximum."""
    return 3 + 0.2 * n


def maximize_from_starts(
    model: Likelihood, solution: LikelihoodSolution, groups: Array, points: Array
) -> tuple[Array, Array]:
    """Return the groups in which a start on `model`, a subsample, may improve on `solution`, and their best points."""
    screening = Screening(12 if len(points) <= 3 else 40, partial(_may_improve, model, solution, groups))
    best = run_multistart(model, points, groups, _FINAL_TOLERANCE, screening=screening)
    return best.groups, best.result.point


def _may_improve(model: Likelihood, solution: LikelihoodSolution, groups: Array, result: OptimizeResult) -> Array:
    """Return whether each problem of `result` approaches a maximum that differs from `solution` and may be higher."""
    threshold, n = _compute_loglik_threshold(solution), model.dataset.n
    is_distinct = np.ones(len(groups), dtype=bool)
    if any_true(is_subsampled := n < solution.model.dataset.n):
        # A subsample ranks maxima only approximately, so any within sampling error is refitted on all rows.
        current = maximize_objective(model, solution.point, solution.group_indices, SEARCH_TOLERANCE)
        loglik, information = current.evaluation.value, current.evaluation.information
        margin = 3 * np.sqrt(n) * solution.is_usable
        threshold = np.where(is_subsampled & (threshold > -np.inf), loglik - margin, threshold)
        # The solution may be determined by a few rows that the subsample omits.
        depends_on_omitted_rows = loglik - model(solution.point, solution.group_indices).value > 5 + len(result.point)
        displacement = result.point - current.point[:, groups]
        is_same_maximum = dot(displacement, matvec(information[..., groups], displacement)) < 1
        is_distinct = ~(is_same_maximum & (is_subsampled & solution.is_usable & ~depends_on_omitted_rows)[groups])
    return is_distinct & (result.evaluation.value > threshold[groups] + LOGLIK_TOLERANCE)


def _compute_loglik_threshold(solution: LikelihoodSolution) -> Array:
    """Return the log-likelihood to exceed: -inf where `solution` approaches a singularity, as at tied values."""
    if solution.is_usable.all():
        return solution.loglik
    initial = np.abs(get_diagonal(solution.model(np.zeros_like(solution.point), solution.group_indices).information))
    is_singular = (np.abs(get_diagonal(solution.information)) > _SINGULAR_INFORMATION_RATIO * initial).any(0)
    is_invalid = ~solution.is_usable & (is_singular | ~np.isfinite(solution.loglik))
    margin = _UNCONVERGED_LOGLIK_MARGIN * (solution.status == Status.NOT_CONVERGED)
    return np.where(is_invalid, -np.inf, solution.loglik - margin)


def compute_group_quantiles(dataset: Dataset, levels: Array) -> Array:
    """Return (levels, groups) observed values near the quantiles at `levels`."""
    result, x = np.full((len(levels), dataset.group_count), np.nan), impute_censored_values(dataset)
    for batch in dataset.mixed_kind_batches:
        quantiles = InitializationData(batch.gather_column(x), batch.weights, {}).compute_quantiles(*levels.tolist())
        result[:, batch.groups] = np.array(quantiles).reshape(len(levels), -1)
    return result


def _get_axis_and_reference_value(model: Likelihood, name: str) -> tuple[int, Array]:
    """Return the coordinate index of parameter `name`, and its reference value in every group."""
    space = model.parametrization
    return list(space.links).index(name), model.reference_values[list(space.ranges).index(name)]


def _is_nearly_quadratic(model: Likelihood, solution: LikelihoodSolution, name: str) -> Array:
    """Return whether the log-likelihood is nearly quadratic in location `name` out to the 0.2 and 0.8 quantiles."""
    (axis, reference_value), count = _get_axis_and_reference_value(model, name), len(solution.status)
    probe_points = np.concatenate([solution.point] * 2, axis=1)
    offsets = compute_group_quantiles(model.dataset, np.array([0.2, 0.8])) - reference_value
    probe_points[axis] = offsets.ravel()
    logliks = model(probe_points, np.arange(2 * count) % count).value.reshape(2, -1)
    maximum = model(solution.point, solution.group_indices) if model is not solution.model else None
    loglik, information = (maximum.value, maximum.information) if maximum else (solution.loglik, solution.information)
    quadratic_decrease = information[axis, axis] * (offsets - solution.point[axis]) ** 2 / 2
    is_close: Array = (loglik - logliks >= _MIN_QUADRATIC_FRACTION * quadratic_decrease).all(0)
    return is_close


def _generate_cluster_starts(
    model: Likelihood, solution: LikelihoodSolution, is_unreliable: Array
) -> list[tuple[Array, Array]]:
    """Return (groups, points) starts at other clusters of the data, where a location's other maxima lie."""
    parametrization, starts = model.parametrization, []
    (name,), has_scale = find_location_parameters(parametrization), bool(find_scale_parameters(parametrization))
    is_conclusive = has_scale | (model.dataset.n > _MAX_MULTIMODAL_LOCATION_ROWS)
    is_nonquadratic = solution.is_usable & ~(_is_nearly_quadratic(model, solution, name) & is_conclusive)
    axis, reference_value = _get_axis_and_reference_value(model, name)
    for generate_starts, is_selected in (
        (_generate_location_scan_starts, is_nonquadratic),
        (_generate_shortest_interval_starts, (is_nonquadratic | is_unreliable) & has_scale),
    ):
        if len(search_groups := is_selected.nonzero()[0]):
            rows = model.dataset.select_groups(search_groups).subsample_rows(_MAX_SEARCH_ROWS // 2)
            x, groups = impute_censored_values(rows), search_groups[rows.compute_group_indices()]
            steps = x[np.lexsort((x, groups))] - reference_value[groups]
            starts.append(generate_starts(model, solution.point, axis, steps, groups))
    return starts


def _generate_location_scan_starts(
    model: Likelihood, point: Array, axis: int, x: Array, groups: Array
) -> tuple[Array, Array]:
    """Return the highest local maxima along `axis`, scanned at the sorted coordinates `x` and their midpoints."""
    next_values = np.where(np.roll(groups, -1) == groups, np.maximum(np.roll(x, -1), x), x)
    groups = np.repeat(groups, 2)
    points = point[:, groups]
    points[axis] = np.column_stack([x, (x + next_values) / 2]).ravel()
    evaluation, is_group_boundary = model(points, groups), np.diff(groups) != 0
    is_increasing, derivative = np.diff(evaluation.value) > 0, evaluation.score[axis]
    is_top = np.append(True, is_group_boundary | is_increasing) & np.append(is_group_boundary | ~is_increasing, True)
    is_local_maximum = is_top | ((derivative > 0) & (np.roll(derivative, -1) < 0))
    best = select_top_per_group(groups, np.where(is_local_maximum, evaluation.value, np.nan), 6)
    return groups[best], points[:, best]


def _generate_shortest_interval_starts(
    model: Likelihood, point: Array, axis: int, x: Array, groups: Array
) -> tuple[Array, Array]:
    """Return starts fitted to the shortest intervals that contain 1/2, 1/3, 1/5 and 1/10 of the rows."""
    scale_axis, reference_scale = _get_axis_and_reference_value(model, find_scale_parameters(model.parametrization)[0])
    sizes, indices, spans = np.bincount(groups)[groups], [], []
    for divisor in (2, 3, 5, 10):
        last = np.minimum(np.arange(len(x)) - (-sizes // divisor), len(x) - 1)
        widths = np.where((groups[last] == groups) & (x[last] > x), x[last] - x, np.nan)
        indices.append(select_top_per_group(groups, -widths, 1))
        spans.append(widths[indices[-1]])
    first, widths = np.concatenate(indices), np.concatenate(spans)
    groups = groups[first]
    # A small scale needs heavy tails.
    start_points = np.where(model.max_step < np.inf, _HEAVY_TAIL_STEP, point[:, groups])
    start_points[axis], start_points[scale_axis] = x[first] + widths / 2, np.log(widths / 3 / reference_scale[groups])
    loglik_deficit = model(point, np.arange(point.shape[1])).value[groups] - model(start_points, groups).value
    is_candidate = loglik_deficit < compute_max_loglik_deficit(model.dataset.n[groups])
    return groups[is_candidate], start_points[:, is_candidate]


def _generate_light_tail_starts(model: Likelihood, solution: LikelihoodSolution, groups: Array) -> tuple[Array, Array]:
    """Return starts at the mean and sd, with any other positive parameter large, which tends to give light tails."""
    parametrization, dataset = model.parametrization, model.dataset.select_groups(groups)
    mean = dataset.sum_by_group(x := impute_censored_values(dataset)) / dataset.n
    variance = dataset.sum_by_group((x - np.repeat(mean, dataset.group_sizes)) ** 2) / dataset.n
    points = np.where(model.max_step < np.inf, _LIGHT_TAIL_STEP, 0 * mean)
    axis, reference_value = _get_axis_and_reference_value(model, find_location_parameters(parametrization)[0])
    scale_axis, reference_scale = _get_axis_and_reference_value(model, find_scale_parameters(parametrization)[0])
    points[axis] = mean - reference_value[groups]
    points[scale_axis] = np.log(np.sqrt(variance) / reference_scale[groups])
    is_close = model(points, groups).value > solution.loglik[groups] - _MAX_LIGHT_TAIL_DEFICIT
    is_close |= ~solution.is_usable[groups]
    return groups[is_close], points[:, is_close]


def _generate_quasirandom_starts(model: Likelihood, groups: Array) -> tuple[Array, Array]:
    """Return quasirandom starts around the reference values, with each location at a quantile of the data."""
    parametrization, size = model.parametrization, len(model.max_step)
    count = 12 if size <= 3 else 6 * size
    unit_points = generate_quasirandom_points(size, count)
    curvature = np.abs(get_diagonal(model(np.zeros((size, len(groups))), groups).information))
    is_free = np.isin(list(parametrization.family.ranges), list(parametrization.links))
    magnitudes = np.abs(model.reference_values[is_free][:, groups])
    width = np.fmax(np.fmin(np.sqrt(model.dataset.n[groups] / curvature), 10 * (1 + magnitudes)), magnitudes)
    points = (2 * unit_points[..., None] - 1) * 2.5 * np.where(model.max_step < np.inf, 1.0, width)[:, None]
    for name in find_center_parameters(parametrization) if size > 1 else find_location_parameters(parametrization):
        axis, reference_value = _get_axis_and_reference_value(model, name)
        quantiles = compute_group_quantiles(model.dataset.select_groups(groups), unit_points[axis])
        points[axis] = quantiles - reference_value[groups]
    return np.tile(groups, count), points.reshape(size, -1)
