"""The statuses and notes of fits in which an endpoint of the support makes the standard theory fail."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from wilks.models.independent.bounded_likelihood import BoundedSupportLikelihood, get_bounded_likelihood
from wilks.models.independent.likelihood import LikelihoodSolution
from wilks.models.independent.starting_values import impute_censored_values
from wilks.models.independent.support.discontinuous_endpoints import is_normalization_only
from wilks.models.independent.support.endpoint_divergence import (
    EXPONENT_TOLERANCE,
    compute_endpoint_exponent,
    detect_truncated_endpoints,
)
from wilks.models.independent.support.endpoint_profile import get_truncation_limit
from wilks.models.parametrization import Parametrization
from wilks.models.support_endpoints import (
    Endpoint,
    compute_endpoint_bounds,
    estimate_endpoint_exponent,
    find_dependent_parameters,
    find_parameter_dependent_endpoints,
)
from wilks.numerics.arrays import Array, any_true
from wilks.optimize.diagnosis import Status, set_status_where
from wilks.symbolic.emit import evaluate_expression

_LIMIT_TOLERANCE = 1e-6
"""An endpoint that has covered all but this fraction of the distance from the data to a truncation limit is at it."""


def flag_smith_nonregularity(solution: LikelihoodSolution, excluded_sides: Collection[int] = ()) -> LikelihoodSolution:
    """Set the status NON_REGULAR where the density vanishes at an endpoint no faster than linearly (Smith 1985)."""
    model = solution.model
    parametrization, dataset = model.parametrization, model.dataset
    endpoints = [e for e in find_parameter_dependent_endpoints(parametrization) if e.side not in excluded_sides]
    if not endpoints or parametrization.family.discrete:
        return solution
    limits, exact = (
        model.endpoint_bounds
        if isinstance(model, BoundedSupportLikelihood)
        else compute_endpoint_bounds(dataset, model.family)
    )
    if has_covariates := bool(dataset.designs or parametrization.family.known_columns):
        values, x = model.compute_row_arguments(solution.point), impute_censored_values(dataset)
        is_observable = np.ones((2, dataset.group_count), dtype=bool)
    else:
        values = parametrization.compute_parameter_values(model.reference_values, solution.point)
        is_observable = exact & ~detect_truncated_endpoints(model, values)
    is_interior = solution.status == Status.OK
    for endpoint in endpoints:
        if has_covariates:
            distances = np.abs(x - evaluate_expression(endpoint.position, values))
            distance = np.repeat(dataset.reduce_by_group(np.add, distances) / dataset.group_sizes, dataset.group_sizes)
            row_exponents = estimate_endpoint_exponent(parametrization.family, endpoint, values, distance)
            exponent = dataset.reduce_by_group(np.minimum, row_exponents)
        else:
            exponent = compute_endpoint_exponent(model, limits, endpoint, values)
        is_nonregular = (exponent < 2 + EXPONENT_TOLERANCE) & is_observable[endpoint.side]
        if any_true(is_nonregular := is_nonregular & is_interior):
            free_names = endpoint.position.free_names & parametrization.links.keys()
            names = find_dependent_parameters(parametrization, free_names, model.names)
            note = _format_smith_note(endpoint, exponent[is_nonregular] - 1, len(is_nonregular) > 1)
            solution = replace(
                solution,
                status=set_status_where(solution.status, is_nonregular, Status.NON_REGULAR),
                nonregular_parameters=solution.nonregular_parameters | names,
                notes=(*solution.notes, note),
            )
    return solution


def _format_smith_note(endpoint: Endpoint, exponents: Array, is_grouped: bool) -> str:
    prefix = f"In {len(exponents):,} of the groups, the" if is_grouped else "The"
    order = "vanishes no faster than d" if is_grouped else f"is of order d^{exponents[0]:.2g}"
    return (
        f"{prefix} model is non-regular: at distance d from the {('lower', 'upper')[endpoint.side]} endpoint of the "
        f"support, the fitted density {order}. Standard asymptotic theory requires an exponent greater than 1, so the "
        "parameters that determine this endpoint have no standard errors."
    )


def flag_nonregular_endpoints(
    solution: LikelihoodSolution, parametrization: Parametrization, constrained: tuple[Endpoint, ...]
) -> LikelihoodSolution:
    """Mark the parameters that determine the `constrained` endpoints as non-regular."""
    if not constrained:
        return solution
    names, endpoint_parameters = solution.model.names, frozenset(each.endpoint_parameter for each in constrained)
    nonregular_parameters = find_dependent_parameters(parametrization, endpoint_parameters, names)
    reported_names = [name for name in names if name in nonregular_parameters]
    verb, subject = ("determine", "they have") if len(reported_names) > 1 else ("determines", "it has")
    note = (
        f"{' and '.join(reported_names)} {verb} an endpoint of the support at which the density is positive. "
        f"The model is non-regular, so {subject} no standard error and Wald intervals do not apply."
    )
    return replace(
        solution,
        status=set_status_where(solution.status, solution.is_usable, Status.NON_REGULAR),
        nonregular_parameters=solution.nonregular_parameters | nonregular_parameters,
        notes=(note, *solution.notes),
    )


def flag_hidden_endpoints(
    solution: LikelihoodSolution, parametrization: Parametrization, endpoints: Collection[Endpoint]
) -> LikelihoodSolution:
    """Set the status NOT_IDENTIFIABLE where an endpoint has reached a truncation limit, beyond which it cancels."""
    model = get_bounded_likelihood(solution)
    names, values = list(model.parametrization.links), model.compute_parameter_values(solution.point)
    for endpoint in endpoints:
        limit = get_truncation_limit(model.dataset, endpoint)
        if limit is not None and is_normalization_only(parametrization, endpoint):
            limit_distance = np.abs(limit - model.endpoint_bounds[0][endpoint.side])
            is_hidden = model.compute_endpoint_distance(endpoint, values) > limit_distance * (1 - _LIMIT_TOLERANCE)
            is_hidden &= np.isfinite(solution.loglik) & (solution.status != Status.INVALID_DATA)
            is_parameter = np.array([[name == endpoint.endpoint_parameter] for name in names], dtype=np.int8)
            solution = replace(
                solution,
                status=set_status_where(solution.status, is_hidden, Status.NOT_IDENTIFIABLE),
                boundary_signs=np.where(is_hidden, is_parameter, solution.boundary_signs),
            )
    return solution
