"""Parameter-dependent endpoints at which the density vanishes: threshold families, the GEV and the GPD.

The likelihood is unbounded at the sample extreme, so the estimate is the interior local maximum (Smith 1985).
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from wilks.data.dataset import INTERVAL_CENSORED
from wilks.models.density_properties import find_tail_shape_parameter
from wilks.models.independent.bounded_likelihood import BoundedSupportLikelihood, get_bounded_likelihood
from wilks.models.independent.global_maximum import find_global_maximum
from wilks.models.independent.likelihood import Likelihood, LikelihoodSolution
from wilks.models.independent.local_maximum import build_solution, recenter_solution, restart_groups
from wilks.models.independent.starting_values import compute_initial_reference_values
from wilks.models.independent.support.discontinuous_endpoints import find_discontinuous_endpoints
from wilks.models.independent.support.endpoint_divergence import (
    MIN_DIVERGED_DISTANCE,
    compute_endpoint_exponent,
    detect_collapse_at,
    detect_collapsed_endpoints,
)
from wilks.models.independent.support.endpoint_kinks import MAX_BACKTRACKS, MAX_KINK_ITERATIONS, search_endpoint_kinks
from wilks.models.independent.support.endpoint_profile import (
    compute_endpoint_scale,
    find_profile_maxima,
    set_endpoint_distance,
)
from wilks.models.maximization import compute_max_variance_inflation, maximize_likelihood, merge_solutions
from wilks.models.parametrization import get_default_parametrization
from wilks.models.simulation.replicates import IS_SIMULATING
from wilks.models.solution import ModelSpecification
from wilks.models.support_endpoints import Endpoint, find_parameter_dependent_endpoints
from wilks.numerics.arrays import Array, Numeric, any_true
from wilks.numerics.tolerances import LOGLIK_TOLERANCE
from wilks.optimize.diagnosis import MAX_REGULAR_ITERATIONS, Status, set_status_where
from wilks.optimize.multistart import run_multistart
from wilks.optimize.newton import OptimizeResult

_MAX_DIRECT_ITERATIONS = 25
"""A longer maximization is on a ridge or near a singularity, where the endpoint profile does better."""
_REPLICATE_RESTART_LIMITS = {"max_iterations": 40, "max_backtracks": 16}
"""The last resort seldom finds a maximum later, but in every batch of simulated samples some run to its limit."""
_VERY_SMALL_SAMPLE_SIZE, _SMALL_SAMPLE_SIZE = 12, 30
"""Sizes up to which a maximum may not be the highest, and up to which one may exist at a very different shape."""
_LARGE_SAMPLE_SIZE, _CLEARLY_SINGULAR_EXPONENT = 2000, 0.9
"""Beyond this many rows the fitted exponent hardly depends on the endpoint distance, so a lower one stays below 1."""
_MAX_PROFILED_DIMENSION = 3
"""An endpoint, a scale and one shape."""
_SHAPE_STARTS = (-0.6, 0.6, 2.0, 4.0)
"""Tail shapes from a bounded to a very heavy tail."""
_RIDGE_VARIANCE_INFLATION = 1e5
"""On a ridge this narrow the Newton decrement can understate the remaining gain."""
_SHAPE_SEARCH_TOLERANCE = 1e-12
"""The Newton decrement of a final fit to about a dozen rows, since the best restart is not refitted."""


def ensure_feasible_start(model: BoundedSupportLikelihood) -> BoundedSupportLikelihood:
    """Return `model` with reference values at which the support strictly contains the data."""
    count = model.dataset.group_count
    origin = np.zeros((len(model.max_step), count))
    if np.all(model.compute_min_endpoint_distance(origin, np.arange(count)) > 0):
        return model
    for endpoint in find_parameter_dependent_endpoints(model.parametrization):
        values = model.compute_parameter_values()
        if any_true(is_infeasible := ~(model.compute_endpoint_distance(endpoint, values) > 0)):
            scale = compute_endpoint_scale(model.dataset, model.endpoint_bounds[0], endpoint)
            shifted_values = set_endpoint_distance(model, endpoint, values, scale / np.sqrt(model.dataset.n))
            values = {name: np.where(is_infeasible, shifted_values[name], value) for name, value in values.items()}
            model = model.with_parametrization(model.parametrization, values)
    return model


def find_interior_maximum(
    specification: ModelSpecification,
    model: BoundedSupportLikelihood,
    fallback: Callable[[ModelSpecification, Likelihood], LikelihoodSolution] = find_global_maximum,
) -> LikelihoodSolution:
    """Find each group's interior local maximum; use `fallback` if there are kinks or no endpoint is free."""
    if specification.family.has_kinks or not find_parameter_dependent_endpoints(model.parametrization):
        return fallback(specification, model)
    dataset = model.dataset
    # Interval censoring can put the maximum at a kink, which Newton's method approaches slowly, so stop early.
    is_interval_censored: Numeric = False
    if dataset.kinds is not None:
        is_interval_censored = dataset.reduce_by_group(np.maximum, dataset.censoring_codes == INTERVAL_CENSORED) > 0
    max_iterations = MAX_KINK_ITERATIONS if np.any(is_interval_censored) else _MAX_DIRECT_ITERATIONS
    result = maximize_likelihood(model, max_iterations=max_iterations, max_backtracks=MAX_BACKTRACKS)
    solution = build_solution(specification, model, result)
    is_on_ridge = compute_max_variance_inflation(solution) > _RIDGE_VARIANCE_INFLATION
    is_slow = is_on_ridge | (result.iteration_counts > MAX_REGULAR_ITERATIONS)
    if any_true(solution.status | is_slow) or dataset.is_truncated:
        solution = _run_fallback_searches(solution, is_slow, is_interval_censored)
    n = model.count_informative_units() if specification.family.traits.threshold else dataset.n
    if (shape := find_tail_shape_parameter(model.parametrization)) and any_true(n <= _SMALL_SAMPLE_SIZE):
        solution = _restart_from_other_shapes(solution, shape, n)
    return solution


def _run_fallback_searches(
    solution: LikelihoodSolution, is_slow: Array, is_interval_censored: Numeric
) -> LikelihoodSolution:
    """Where the maximization failed or was slow, try the kinks, the endpoint profiles, and then more iterations."""
    model = solution.model
    solution = search_endpoint_kinks(recenter_solution(_flag_singular_maxima(solution)))
    # Where the density jumps, a profile finds a maximum in one of some hundred failed fits, at most of their cost.
    skips_profiles = IS_SIMULATING.get() and find_discontinuous_endpoints(get_default_parametrization(model.family))
    for endpoint in () if skips_profiles else find_parameter_dependent_endpoints(model.parametrization):
        if len(groups := _select_groups_to_profile(solution, endpoint, is_slow)):
            subset = solution.select_groups(groups)
            indices, reference_values = find_profile_maxima(get_bounded_likelihood(subset), subset.point, endpoint)
            if len(indices):
                refit = _flag_singular_maxima(restart_groups(solution, groups[indices], reference_values))
                solution = _keep_higher_divergence(solution, refit)
    if len(groups := np.flatnonzero(~solution.is_usable & ~detect_collapsed_endpoints(solution).any(0))):
        reference_values = solution.model.reference_values[:, groups]
        limits = _REPLICATE_RESTART_LIMITS if IS_SIMULATING.get() else {}
        solution = restart_groups(solution, groups, reference_values, solution.point[:, groups], **limits)
        solution = search_endpoint_kinks(_flag_singular_maxima(solution))
    model = get_bounded_likelihood(solution)
    distance = model.compute_min_endpoint_distance(solution.point, solution.group_indices)
    is_distant = distance > MIN_DIVERGED_DISTANCE * np.ptp(model.endpoint_bounds[0], axis=0)
    # The profile rules out a smooth maximum, but not one at a kink, or on a ridge of several shapes.
    is_ruled_out = np.logical_not(is_interval_censored) & (len(model.max_step) <= _MAX_PROFILED_DIMENSION)
    is_unconverged = (solution.status == Status.NOT_CONVERGED) & np.isfinite(solution.loglik)
    has_no_maximum = is_unconverged & (is_distant | is_ruled_out)
    return replace(solution, status=set_status_where(solution.status, has_no_maximum, Status.NO_MAXIMUM))


def _keep_higher_divergence(solution: LikelihoodSolution, refit: LikelihoodSolution) -> LikelihoodSolution:
    """Return `refit`, except in groups where `solution` is higher without approaching the singularity at the data."""
    is_higher = (solution.loglik > refit.loglik + LOGLIK_TOLERANCE) & ~detect_collapsed_endpoints(solution).any(0)
    # Far along the ridge of a truncated likelihood, the value is mostly rounding error.
    is_higher &= not solution.model.dataset.is_truncated
    return merge_solutions(refit, solution.group_indices, solution, is_higher)


def _restart_from_other_shapes(solution: LikelihoodSolution, shape: str, n: Array) -> LikelihoodSolution:
    """Restart small groups from `_SHAPE_STARTS`: both a bounded and a heavy tail can fit a few values."""
    specification, model = solution.specification, solution.model
    may_have_maximum = (n <= _SMALL_SAMPLE_SIZE) & (solution.status == Status.NO_MAXIMUM)
    needs_restart = np.where(solution.is_usable, n <= _VERY_SMALL_SAMPLE_SIZE, may_have_maximum)
    if not len(groups := np.flatnonzero(needs_restart)):
        return solution
    dataset, start_groups = model.dataset.select_groups(groups), np.repeat(groups, len(_SHAPE_STARTS))
    shapes = (ModelSpecification(specification.family.fix(**{shape: value})) for value in _SHAPE_STARTS)
    starts = [compute_initial_reference_values(each, model.parametrization, dataset) for each in shapes]
    reference_values = np.stack(starts, axis=2).reshape(-1, len(start_groups))
    rows = model.dataset.select_groups(start_groups)
    trials = ensure_feasible_start(BoundedSupportLikelihood(model.parametrization, rows, reference_values))

    def is_higher_maximum(result: OptimizeResult, status: Array, _: Array) -> Array:
        is_no_higher = result.evaluation.value < solution.loglik[start_groups] + LOGLIK_TOLERANCE
        is_singular = detect_collapse_at(trials, result.point, status == Status.OK).any(0)
        return np.logical_and(status == Status.OK, ~is_singular & ~(solution.is_usable[start_groups] & is_no_higher))

    points, problems = np.zeros((len(trials.max_step), len(start_groups))), np.arange(len(start_groups))
    best = run_multistart(
        trials,
        points,
        start_groups,
        _SHAPE_SEARCH_TOLERANCE,
        problems=problems,
        accept=is_higher_maximum,
        max_iterations=_MAX_DIRECT_ITERATIONS,
        max_backtracks=8,
    )
    if not len(best.groups):
        return solution
    refit = build_solution(specification, trials.select_groups(best.start_indices), best.result)
    return merge_solutions(solution, best.groups, refit, refit.status == Status.OK)


def _flag_singular_maxima(solution: LikelihoodSolution) -> LikelihoodSolution:
    """Set the status NO_MAXIMUM where an endpoint has collapsed, since the density is unbounded there."""
    is_singular = detect_collapsed_endpoints(solution).any(0) & (solution.status != Status.INVALID_DATA)
    return replace(solution, status=set_status_where(solution.status, is_singular, Status.NO_MAXIMUM))


def _select_groups_to_profile(solution: LikelihoodSolution, endpoint: Endpoint, is_slow: Array) -> Array:
    """Return the groups in which the profile likelihood of `endpoint` may reveal a higher maximum."""
    model = get_bounded_likelihood(solution)
    last, limits = model.compute_parameter_values(solution.point), model.endpoint_bounds[0]
    is_finite = np.isfinite(model.compute_endpoint_distance(endpoint, last))
    is_finite |= np.isfinite(model.compute_endpoint_distance(endpoint, model.compute_parameter_values()))
    is_clearly_singular = detect_collapsed_endpoints(solution)[endpoint.side]
    is_clearly_singular &= model.dataset.group_sizes > _LARGE_SAMPLE_SIZE
    is_clearly_singular &= compute_endpoint_exponent(model, limits, endpoint, last) < _CLEARLY_SINGULAR_EXPONENT
    # The endpoint may have one maximum inside the truncation interval and another outside.
    may_be_multimodal = model.dataset.is_truncated | (is_slow & (model.dataset.n <= _VERY_SMALL_SAMPLE_SIZE))
    needs_search = (solution.status >= Status.NO_MAXIMUM) | (solution.is_usable & may_be_multimodal)
    return np.flatnonzero(needs_search & is_finite & ~is_clearly_singular & (limits[1] > limits[0]))
