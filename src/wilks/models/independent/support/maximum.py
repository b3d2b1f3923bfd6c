"""Maximum likelihood if the support depends on the parameters.

Where the density is positive at an endpoint, the likelihood usually increases until that endpoint reaches the data, so
an active-set method constrains it there and fits the other parameters. Any other maximum is interior.
"""

from __future__ import annotations

from dataclasses import replace
from functools import lru_cache

import numpy as np

from wilks.data.dataset import UPPER, Dataset
from wilks.errors import DataError
from wilks.models.independent.bounded_likelihood import BoundedSupportLikelihood, get_bounded_likelihood
from wilks.models.independent.likelihood import LikelihoodSolution
from wilks.models.independent.local_maximum import is_large_sample, update_reference_values
from wilks.models.independent.smoothed_likelihood import smooth_solution
from wilks.models.independent.starting_values import compute_initial_reference_values
from wilks.models.independent.support.discontinuous_endpoints import (
    find_conditional_discontinuities,
    find_discontinuous_endpoints,
    is_normalization_only,
)
from wilks.models.independent.support.endpoint_divergence import detect_collapsed_endpoints
from wilks.models.independent.support.endpoint_kinks import (
    build_fully_constrained_solution,
    does_endpoint_shift_improve,
)
from wilks.models.independent.support.endpoint_profile import set_endpoint_distance
from wilks.models.independent.support.nonregularity import (
    flag_hidden_endpoints,
    flag_nonregular_endpoints,
    flag_smith_nonregularity,
)
from wilks.models.independent.support.threshold import ensure_feasible_start, find_interior_maximum
from wilks.models.maximization import maximize_likelihood
from wilks.models.parametrization import Parametrization
from wilks.models.partitioned_solution import PartitionedSolution, collect_subset_notes, concatenate_solutions
from wilks.models.solution import ModelSpecification
from wilks.models.support_endpoints import Endpoint, get_endpoint_parametrization, solve_endpoint_parameters
from wilks.numerics.arrays import BLOCK_SIZE, Array, all_true, any_true
from wilks.optimize.diagnosis import Status, set_status_where
from wilks.symbolic.calculus import build_derivatives, differentiate
from wilks.symbolic.emit import evaluate_expression
from wilks.symbolic.graph import Expr, sum_expressions

_FLAT_LOGLIK_TOLERANCE = 1e-9
"""Log-likelihoods that are equal in exact arithmetic agree to this."""
_MAX_ROUNDING_STEPS = 4
"""The units in the last place by which an endpoint that was solved for may miss the sample extreme."""


def fit_parameter_dependent_support(
    specification: ModelSpecification, parametrization: Parametrization, dataset: Dataset
) -> LikelihoodSolution:
    """Fit every group of a family whose support depends on its parameters."""
    discontinuities = find_discontinuous_endpoints(parametrization)
    subsample = dataset.subsample_rows(BLOCK_SIZE) if is_large_sample(dataset) else dataset
    reference_values = compute_initial_reference_values(
        specification, parametrization, subsample, has_interior_maximum=not discontinuities
    )
    if subsample is not dataset and not discontinuities:
        model = ensure_feasible_start(BoundedSupportLikelihood(parametrization, subsample, reference_values))
        reference_values = update_reference_values(model, maximize_likelihood(model, max_iterations=25))
    model = BoundedSupportLikelihood(parametrization, dataset, reference_values)
    if discontinuities:
        return _fit_discontinuous_endpoints(specification, model, discontinuities)
    interior = find_interior_maximum(specification, ensure_feasible_start(model))
    discontinuities, shapes = find_conditional_discontinuities(parametrization)
    if not discontinuities:
        return flag_smith_nonregularity(interior)
    model = model.with_parametrization(parametrization, model.compute_parameter_values() | shapes)
    return _fit_discontinuous_endpoints(specification, model, discontinuities, interior)


def _share_parameter(endpoints: tuple[Endpoint, ...]) -> bool:
    return len({endpoint.endpoint_parameter for endpoint in endpoints}) < len(endpoints)


def _fit_discontinuous_endpoints(
    specification: ModelSpecification,
    model: BoundedSupportLikelihood,
    discontinuities: tuple[Endpoint, ...],
    interior: LikelihoodSolution | None = None,
) -> LikelihoodSolution:
    """Constrain every endpoint to the data, then fewer of them in the groups where that is not the maximum.

    If the `interior` solution is known, a constrained one must be higher to replace it.
    """
    shares_parameter = _share_parameter(discontinuities)
    active_sets = [
        *([] if shares_parameter else [discontinuities]),
        *([(endpoint,) for endpoint in discontinuities] if len(discontinuities) > 1 else []),
        (),
    ]
    dataset, exact = model.dataset, model.endpoint_bounds[1]
    pending, subset_results = np.ones(dataset.group_count, dtype=bool), []

    def finalize_solution(solution: LikelihoodSolution, active: tuple[Endpoint, ...]) -> LikelihoodSolution:
        return _finalize_solution(solution, model.parametrization, discontinuities, active)

    for active in active_sets:
        # An endpoint at the limit of a censored row would give that row zero probability.
        if not len(groups := np.flatnonzero(pending & exact[[endpoint.side for endpoint in active]].all(0))):
            continue
        is_all_groups, is_resolved = len(groups) == dataset.group_count, pending[groups]
        subset = model if is_all_groups else model.select_groups(groups)
        if active:
            solution, is_resolved = _fit_with_active_endpoints(specification, subset, active, discontinuities)
            if interior is not None:
                is_lower = interior.is_usable[groups] & (solution.loglik <= interior.loglik[groups])
                is_resolved &= solution.is_usable & ~is_lower
        elif interior is None:
            solution = find_interior_maximum(specification, ensure_feasible_start(subset))
        else:
            solution = interior.select_groups(groups)
        # A solution has one set of non-regular parameters, to which a free endpoint may add in only some groups.
        is_flagged = (
            flag_smith_nonregularity(solution) if active and len(groups) > 1 else solution
        ).status != solution.status
        for mask in filter(any_true, (is_resolved & ~is_flagged, is_resolved & is_flagged)):
            if is_all_groups and all_true(mask):
                return finalize_solution(solution, active)
            subset_results.append((groups[mask], solution.select_groups(np.flatnonzero(mask)), active))
        pending[groups[is_resolved]] = False
    constrained = discontinuities[:1] if shares_parameter else discontinuities
    aligned = [(groups, _reparametrize_solution(solution, constrained)) for groups, solution, _ in subset_results]
    full_solution = finalize_solution(concatenate_solutions(aligned, dataset), constrained)
    subsets = [(groups, finalize_solution(solution, active)) for groups, solution, active in subset_results]
    return PartitionedSolution.from_subsets(replace(full_solution, notes=collect_subset_notes(subsets)), subsets)


def _finalize_solution(
    solution: LikelihoodSolution,
    parametrization: Parametrization,
    discontinuities: tuple[Endpoint, ...],
    constrained: tuple[Endpoint, ...],
) -> LikelihoodSolution:
    """Add the statuses and notes that follow from which of the `discontinuities` are `constrained`."""
    solution = flag_hidden_endpoints(solution, parametrization, set(discontinuities) - set(constrained))
    if not constrained and UPPER in solution.model.dataset.columns:
        return _smooth_censoring_kinks(solution, discontinuities)
    if constrained and _share_parameter(discontinuities):
        solution = _center_flat_maximum(solution, discontinuities)
    return flag_nonregular_endpoints(flag_smith_nonregularity(solution), parametrization, constrained)


def _fit_with_active_endpoints(
    specification: ModelSpecification,
    model: BoundedSupportLikelihood,
    active: tuple[Endpoint, ...],
    discontinuities: tuple[Endpoint, ...],
) -> tuple[LikelihoodSolution, Array]:
    """Return the fit with the `active` endpoints at the data, and the groups for which it is final."""
    parametrization, (limits, exact) = model.parametrization, model.endpoint_bounds
    _validate_solvable_endpoints(parametrization, active)
    constrained_parametrization = get_endpoint_parametrization(parametrization, active)
    extremes = [limits[endpoint.side] for endpoint in active]
    values = solve_endpoint_parameters(parametrization.family, model.compute_parameter_values(), active, extremes)
    density_and_scores = _sum_density_and_scores(constrained_parametrization)
    for endpoint in active:
        for _ in range(_MAX_ROUNDING_STEPS):
            # Rounding must not leave the sample extreme outside the support, or where the density is 0 * log(0).
            at_extreme = {**parametrization.family.fixed_parameters, **values, "x": limits[endpoint.side]}
            undefined = ~np.isfinite(evaluate_expression(density_and_scores, at_extreme))
            is_infeasible = (model.compute_endpoint_distance(endpoint, values) < 0) | undefined
            if not any_true(is_infeasible):
                break
            name = endpoint.endpoint_parameter
            derivative = evaluate_expression(differentiate(endpoint.position, name), values)
            outward = -endpoint.inward_sign * np.sign(derivative) * np.inf
            values[name] = np.where(is_infeasible, np.nextafter(values[name], outward), values[name])
    constrained = model.with_parametrization(constrained_parametrization, values)
    if len(constrained.max_step):
        solution = find_interior_maximum(specification, ensure_feasible_start(constrained))
    else:
        solution = build_fully_constrained_solution(specification, constrained)
    is_resolved = solution.status != Status.NOT_CONVERGED  # The caller passes only groups whose extremes are exact.
    for endpoint in active:
        if model.dataset.kinds is not None or not is_normalization_only(parametrization, endpoint):
            is_resolved &= ~does_endpoint_shift_improve(solution, endpoint, -1)
    if len(active) < len(discontinuities):
        # A free endpoint that reaches the data is no singularity here, and that active set was already rejected.
        is_resolved &= solution.is_usable | ~detect_collapsed_endpoints(solution).any(0)
    is_degenerate = (limits[1] <= limits[0]) & ~solution.is_usable & exact.all(0)
    return solution, is_resolved | is_degenerate | (solution.status == Status.INVALID_DATA)


@lru_cache(maxsize=256)
def _sum_density_and_scores(parametrization: Parametrization) -> Expr:
    """Return an expression that is finite where the log-density and its derivatives in the free parameters are."""
    return sum_expressions(build_derivatives(parametrization.family.log_density, list(parametrization.links), 1))


def _validate_solvable_endpoints(parametrization: Parametrization, active: tuple[Endpoint, ...]) -> None:
    """Raise DataError if an `active` endpoint depends on several free parameters and is nonlinear in its own."""
    other_names = parametrization.links.keys() - {endpoint.endpoint_parameter for endpoint in active}
    for _, position, name in active:
        if position.free_names & other_names and name in differentiate(position, name).free_names:
            raise DataError(
                f"The support endpoint {position!r} cannot be solved for a single parameter. "
                "Reparametrize the family so that this endpoint is a parameter."
            )


def _reparametrize_solution(solution: LikelihoodSolution, constrained: tuple[Endpoint, ...]) -> LikelihoodSolution:
    """Return `solution` in the parametrization that fixes the `constrained` endpoints."""
    old_model = get_bounded_likelihood(solution)
    parametrization = get_endpoint_parametrization(old_model.release_constraints().parametrization, constrained)
    if parametrization is old_model.parametrization:
        return solution
    free_indices = np.array(
        [list(old_model.parametrization.links).index(name) for name in parametrization.links], dtype=np.intp
    )
    point, is_regular = solution.point.copy(), ~solution.boundary_signs.any(0)
    point[free_indices] *= is_regular
    return replace(
        solution,
        model=old_model.with_parametrization(parametrization, old_model.compute_parameter_values(point)),
        point=(solution.point - point)[free_indices],
        information=solution.information[np.ix_(free_indices, free_indices)],
        covariance=solution.covariance[np.ix_(free_indices, free_indices)],
        boundary_signs=solution.boundary_signs[free_indices],
    )


def _smooth_censoring_kinks(solution: LikelihoodSolution, discontinuities: tuple[Endpoint, ...]) -> LikelihoodSolution:
    """Smooth the kinks that the likelihood has wherever an endpoint passes the limit of a censoring interval."""
    is_regular, names = solution.is_usable & ~solution.boundary_signs.any(0), list(solution.model.parametrization.links)
    axes = sorted({names.index(endpoint.endpoint_parameter) for endpoint in discontinuities})
    status = set_status_where(solution.status, is_regular, Status.OK)
    solution = smooth_solution(replace(solution, status=status, nonregular_parameters=frozenset()), is_regular, axes)
    # `has_kinks` would select the bootstrap, whose estimates at a kink all err to one side; the profile covers better.
    note = (
        "The likelihood has a kink where an endpoint of the support equals a censoring limit, "
        "so the standard errors are approximate."
    )
    return replace(solution, has_kinks=False, notes=(note,))


def _center_flat_maximum(solution: LikelihoodSolution, discontinuities: tuple[Endpoint, ...]) -> LikelihoodSolution:
    """Where one parameter shifts both endpoints, as on (θ, θ + 1), move it to the center of its interval of maxima."""
    constrained, endpoint_parameter = get_bounded_likelihood(solution), discontinuities[0].endpoint_parameter
    values = constrained.compute_parameter_values()
    first, second = (
        set_endpoint_distance(constrained, endpoint, values, np.zeros(len(solution.status)))[endpoint_parameter]
        for endpoint in discontinuities
    )
    midpoint_values = {**values, endpoint_parameter: (first + second) / 2}
    midpoint = constrained.with_parametrization(constrained.parametrization, midpoint_values)
    is_flat = np.abs(midpoint(solution.point, solution.group_indices).value - solution.loglik) < _FLAT_LOGLIK_TOLERANCE
    for endpoint in discontinuities:
        is_flat &= constrained.compute_endpoint_distance(endpoint, midpoint_values) > 0
    estimate = np.where(is_flat, midpoint_values[endpoint_parameter], values[endpoint_parameter])
    model = constrained.with_parametrization(constrained.parametrization, {**values, endpoint_parameter: estimate})
    return replace(solution, model=model)
