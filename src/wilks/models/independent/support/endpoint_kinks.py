"""Maxima at which an endpoint of the support equals a censoring or truncation limit.

A row's probability changes its formula as the endpoint passes such a limit, so the likelihood has a kink there.
"""

from __future__ import annotations

from dataclasses import replace
from itertools import combinations

import numpy as np

from wilks.data.dataset import TRUNCATION_LOWER, TRUNCATION_UPPER, UPPER
from wilks.families.family import Values
from wilks.models.independent.bounded_likelihood import BoundedSupportLikelihood, get_bounded_likelihood
from wilks.models.independent.likelihood import LikelihoodSolution
from wilks.models.independent.local_maximum import build_solution
from wilks.models.maximization import evaluate_as_converged, maximize_likelihood, merge_solutions
from wilks.models.solution import ModelSpecification, Solution
from wilks.models.support_endpoints import (
    Endpoint,
    EndpointParametrization,
    find_dependent_parameters,
    find_parameter_dependent_endpoints,
    get_endpoint_parametrization,
    solve_endpoint_parameters,
)
from wilks.numerics.arrays import Array
from wilks.numerics.linalg import get_diagonal
from wilks.numerics.tolerances import LOGLIK_TOLERANCE
from wilks.optimize.diagnosis import Status
from wilks.symbolic.emit import evaluate_expression

_KINK_NOTE = (
    "The maximum is at a kink of the likelihood, where an endpoint of the support equals a censoring or truncation "
    "limit, so the parameters that determine this endpoint have no standard errors."
)
MAX_KINK_ITERATIONS, MAX_BACKTRACKS = 12, 16
"""Newton's method approaches a kink or an endpoint in ever shorter steps, so it is stopped early."""
_RELATIVE_SHIFT = 1e-6
"""The shift of an endpoint, as a fraction of the range of the data, that tests the sign of a one-sided derivative."""
_MIN_GAIN, _MIN_RELATIVE_GAIN = 1e-9, 1e-14
"""A gain in log-likelihood from that shift counts only above the rounding error that these bound."""


def search_endpoint_kinks(solution: LikelihoodSolution) -> LikelihoodSolution:
    """In groups without a smooth maximum, try each set of endpoints at the limits nearest to the last iterate."""
    if solution.model.dataset.kinds is None:
        return solution
    parametrization = solution.model.parametrization
    endpoints = find_parameter_dependent_endpoints(parametrization)
    for active in (*combinations(endpoints, 1), *combinations(endpoints, 2)):
        groups = np.flatnonzero((solution.status > Status.INVALID_DATA) & np.isfinite(solution.loglik))
        if not len(groups) or len({endpoint.endpoint_parameter for endpoint in active}) < len(active):
            break
        kink_solution, is_maximum = _fit_at_nearest_limits(solution.select_groups(groups), active)
        if is_maximum.any():
            names = frozenset(name for name in parametrization.links for e in active if name in e.position.free_names)
            names = find_dependent_parameters(parametrization, names, solution.model.names)
            notes = tuple(dict.fromkeys((*solution.notes, _KINK_NOTE)))
            merged = merge_solutions(solution, groups, kink_solution, is_maximum)
            solution = replace(merged, nonregular_parameters=solution.nonregular_parameters | names, notes=notes)
    return solution


def _fit_at_nearest_limits(
    solution: LikelihoodSolution, active: tuple[Endpoint, ...]
) -> tuple[LikelihoodSolution, Array]:
    """Return the fit with the `active` endpoints fixed, in the original coordinates, and where it is a maximum."""
    free_model = get_bounded_likelihood(solution)
    values = free_model.compute_parameter_values(solution.point)
    positions = [_find_nearest_limit(free_model, endpoint, values) for endpoint in active]
    constrained = free_model.with_parametrization(
        get_endpoint_parametrization(free_model.parametrization, active),
        solve_endpoint_parameters(free_model.parametrization.family, values, active, positions),
    )
    specification, size = solution.specification, len(free_model.max_step)
    if len(constrained.max_step):
        result = maximize_likelihood(constrained, max_iterations=MAX_KINK_ITERATIONS, max_backtracks=MAX_BACKTRACKS)
        fit = build_solution(specification, constrained, result)
    else:
        fit = build_fully_constrained_solution(specification, constrained)
    is_maximum = (fit.status == Status.OK) & (fit.loglik > solution.loglik - LOGLIK_TOLERANCE)
    for endpoint in active:
        is_maximum &= ~does_endpoint_shift_improve(fit, endpoint, 1) & ~does_endpoint_shift_improve(fit, endpoint, -1)
    is_free = np.isin(list(free_model.parametrization.links), list(constrained.parametrization.links))
    free_indices = np.ix_(is_free, is_free)
    information, covariance = np.zeros((2, size, size, len(is_maximum)))
    # Endpoint parameters keep an approximate curvature, which is not reported but scales the steps of a profile.
    curvature = np.abs(get_diagonal(solution.information))
    information[np.diag_indices(size)] = curvature
    covariance[np.diag_indices(size)] = 1 / np.where(curvature > 0, curvature, np.inf)
    information[free_indices], covariance[free_indices] = fit.information, fit.covariance
    status, point = np.full(len(is_maximum), Status.NON_REGULAR, dtype=np.int8), np.zeros_like(solution.point)
    model = free_model.with_parametrization(free_model.parametrization, constrained.compute_parameter_values(fit.point))
    signs = np.zeros(point.shape, np.int8)
    return Solution(specification, model, point, fit.loglik, information, covariance, status, signs), is_maximum


def _find_nearest_limit(model: BoundedSupportLikelihood, endpoint: Endpoint, values: Values) -> Array:
    """Return each group's censoring or truncation limit nearest to `endpoint` at `values`, of those it can reach."""
    dataset, sizes = model.dataset, model.dataset.group_sizes
    names = [name for name in ("x", UPPER, TRUNCATION_LOWER, TRUNCATION_UPPER) if name in dataset.columns]
    limits = np.array([dataset.columns[name] for name in names])
    position = np.repeat(evaluate_expression(endpoint.position, values), sizes)
    is_reachable = endpoint.inward_sign * (np.repeat(model.endpoint_bounds[0][endpoint.side], sizes) - limits) > 0
    distances = np.where(is_reachable, np.abs(limits - position), np.inf)
    min_distance = np.repeat(dataset.reduce_by_group(np.minimum, distances.min(0)), sizes)
    nearest = np.where((distances == min_distance) & (min_distance < np.inf), limits, np.nan)
    return dataset.reduce_by_group(np.fmax, np.fmax.reduce(nearest))


def build_fully_constrained_solution(
    specification: ModelSpecification, model: BoundedSupportLikelihood
) -> LikelihoodSolution:
    """Return the solution of a likelihood with no free coordinates."""
    solution = build_solution(specification, model, evaluate_as_converged(model))
    solution.status[~np.isfinite(solution.loglik) & (solution.status == Status.OK)] = Status.NOT_CONVERGED
    return solution


def does_endpoint_shift_improve(solution: LikelihoodSolution, endpoint: Endpoint, direction: int) -> Array:
    """Return whether the likelihood increases as `endpoint` alone moves toward the data (1) or away (-1)."""
    constrained = get_bounded_likelihood(solution)
    assert isinstance(constrained.parametrization, EndpointParametrization)
    limits = constrained.endpoint_bounds[0]
    values = constrained.compute_parameter_values(solution.point)
    endpoints = constrained.parametrization.constrained_endpoints
    shift = np.maximum(_RELATIVE_SHIFT * np.abs(limits[1] - limits[0]), 64 * np.spacing(np.abs(limits[endpoint.side])))
    required_positions = [
        evaluate_expression(other.position, values) + (other == endpoint) * direction * endpoint.inward_sign * shift
        for other in endpoints
    ]
    values = solve_endpoint_parameters(constrained.parametrization.family, values, endpoints, required_positions)
    shifted = constrained.with_parametrization(constrained.parametrization, values)
    loglik = shifted(np.zeros_like(solution.point), solution.group_indices).value
    is_higher = loglik > solution.loglik + _MIN_GAIN + _MIN_RELATIVE_GAIN * np.abs(loglik)
    return np.logical_and(solution.is_usable, is_higher)
