"""The maximum of a likelihood of other rows that stand for the data, such as the intervals between the values."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import cast

import numpy as np

from wilks.data.dataset import Dataset
from wilks.models.independent.bounded_likelihood import BoundedSupportLikelihood, get_bounded_likelihood
from wilks.models.independent.global_maximum import maximize_smooth_likelihood
from wilks.models.independent.initial_likelihood import initialize_likelihood
from wilks.models.independent.kink_information import apply_expected_information
from wilks.models.independent.likelihood import Likelihood, LikelihoodSolution
from wilks.models.independent.local_maximum import flag_degenerate_groups
from wilks.models.independent.support.discontinuous_endpoints import find_discontinuous_endpoints
from wilks.models.independent.support.endpoint_profile import get_truncation_limit, set_endpoint_distance
from wilks.models.independent.support.nonregularity import flag_nonregular_endpoints, flag_smith_nonregularity
from wilks.models.independent.support.threshold import ensure_feasible_start, find_interior_maximum
from wilks.models.solution import ModelSpecification
from wilks.models.support_endpoints import Endpoint
from wilks.numerics.linalg import get_diagonal
from wilks.numerics.tolerances import LOGLIK_ROUNDING
from wilks.optimize.diagnosis import Status, set_status_where

_KINK_OFFSET = 1e-6
"""In standard errors. An estimate can equal a row to within rounding, which must not decide that row's score."""


def maximize_pseudo_likelihood(
    specification: ModelSpecification, dataset: Dataset, build_objective: Callable[[Likelihood], Likelihood]
) -> LikelihoodSolution:
    """Maximize `build_objective(model of dataset)` in every group. The solution's `loglik` is that of `dataset`."""
    family, model = specification.family, initialize_likelihood(specification, dataset)
    discontinuities = find_discontinuous_endpoints(model.parametrization)
    if isinstance(model, BoundedSupportLikelihood):
        objective = cast(BoundedSupportLikelihood, build_objective(ensure_feasible_start(model)))
        solution = find_interior_maximum(specification, objective, maximize_smooth_likelihood)
        for endpoint in discontinuities:
            solution = _flag_hidden_endpoint(solution, endpoint)
    else:
        solution = maximize_smooth_likelihood(specification, build_objective(model))
    model = model.with_dataset(dataset, solution.model.reference_values)
    loglik = model(solution.point, solution.group_indices).value
    flag_degenerate_groups(specification, dataset, loglik, solution.status, solution.covariance)
    solution = replace(solution, model=model, loglik=loglik, objective_factory=build_objective)
    if family.has_kinks:
        offset = _KINK_OFFSET / np.sqrt(np.abs(get_diagonal(solution.information)))
        beside = replace(solution, point=solution.point + np.where(model.max_step < np.inf, 0.0, offset))
        solution = replace(apply_expected_information(beside), point=solution.point)
    solution = flag_nonregular_endpoints(solution, model.parametrization, discontinuities)
    return flag_smith_nonregularity(solution, [endpoint.side for endpoint in discontinuities])


def _flag_hidden_endpoint(solution: LikelihoodSolution, endpoint: Endpoint) -> LikelihoodSolution:
    """Set the status NOT_IDENTIFIABLE where `endpoint` fits as well beyond the truncation limit, where it is hidden."""
    model, groups = get_bounded_likelihood(solution), solution.group_indices
    if (limit := get_truncation_limit(model.dataset, endpoint)) is None:
        return solution
    distance = 2 * endpoint.inward_sign * (model.endpoint_bounds[0][endpoint.side] - limit)
    values = set_endpoint_distance(model, endpoint, model.compute_parameter_values(solution.point), distance)
    beyond = model.with_parametrization(model.parametrization, values).compute_loglik(0 * solution.point, groups)
    is_hidden = solution.is_usable & (beyond > model.compute_loglik(solution.point, groups) - LOGLIK_ROUNDING)
    is_hidden |= solution.is_usable & solution.boundary_signs.any(0)
    is_endpoint = np.array([[name == endpoint.endpoint_parameter] for name in model.parametrization.links])
    return replace(
        solution,
        status=set_status_where(solution.status, is_hidden, Status.NOT_IDENTIFIABLE),
        boundary_signs=np.where(is_hidden, is_endpoint, solution.boundary_signs),
    )
