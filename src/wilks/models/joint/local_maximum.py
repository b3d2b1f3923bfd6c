"""The joint solution at the local maximum nearest to a start, with the irregularities of its components."""

from __future__ import annotations

from dataclasses import replace
from functools import partial, reduce
from typing import Any

import numpy as np

from wilks.errors import format_list
from wilks.models.independent.kink_information import apply_expected_information, replace_information
from wilks.models.independent.support.nonregularity import flag_smith_nonregularity
from wilks.models.joint.likelihood import JointLikelihood
from wilks.models.joint.objective import STAGE_FACTORS, JointObjective
from wilks.models.maximization import NEWTON_TOLERANCE, diagnose_result
from wilks.models.solution import Solution
from wilks.numerics.arrays import Array
from wilks.numerics.linalg import transform_covariance
from wilks.optimize.diagnosis import FixedCoordinateObjective, Status, invert_submatrix, set_status_where
from wilks.optimize.newton import maximize_objective
from wilks.optimize.objective import Objective

KINK_TOLERANCE = 1e-12
"""A Newton decrement that resolves a kink of independent rows, which is smoothed over 1e-5 standard errors."""
_TOLERANCE_PER_FACTOR = 1e-4
"""The Newton decrement of each stage, over its factor: far below the effect of the barrier or the smoothing."""
_ENDPOINT_NOTE = (
    "The model is non-regular: a density does not vanish faster than linearly at an endpoint, so there is no standard "
    "error for {}."
)


def build_objective(model: JointLikelihood, factor: float | None = None) -> Objective:
    """Return `JointObjective`, with the endpoints inside the support of a mixture held."""
    names = [name for part, own in model.iterate_parts() for name in map(own.get, part.inner_endpoints)]
    objective: Objective = JointObjective(model, factor)
    return reduce(FixedCoordinateObjective, map(model.names.index, names), objective)


def maximize_first_stage(specification: Any, model: JointLikelihood, start: Array) -> Solution[Any, Any]:
    """Return the diagnosed maximum of the objective with its full barriers and widest smoothing."""
    objective = build_objective(model, 1.0)
    tolerance = KINK_TOLERANCE if any(part.objective_factory for part in model.parts) else NEWTON_TOLERANCE
    result = maximize_objective(objective, start, np.arange(model.group_count), tolerance)
    solution = diagnose_result(specification, model, result, objective)
    is_likelihood = not any(part.objective_factory or part.inner_endpoints for part in model.parts)
    return solution if is_likelihood else replace(solution, objective_factory=partial(build_objective, factor=1.0))


def find_nearest_maximum(specification: Any, model: JointLikelihood, start: Array) -> Solution[Any, Any]:
    """Return the maximum of the likelihood itself that is reached from `start`, a point in each group."""
    solution = maximize_first_stage(specification, model, start)
    if solution.objective_factory is None:
        return solution
    groups, point, status = solution.group_indices, solution.point.copy(), solution.status.copy()
    for factor in STAGE_FACTORS[1:] if JointObjective(model).has_stages else ():
        if not len(active := np.flatnonzero(status <= Status.BOUNDARY)):
            break
        result = maximize_objective(
            build_objective(model, factor), point[:, active], active, _TOLERANCE_PER_FACTOR * factor
        )
        point[:, active] = np.where(result.converged, result.point, point[:, active])
        if any(part.has_barrier for part in model.parts):  # Only the barrier kept an endpoint from a pole.
            status[active[~result.converged]] = Status.NO_MAXIMUM
    solution = replace(
        solution, point=point, status=status, loglik=model(point, groups).value, objective_factory=build_objective
    )
    information = _compute_information(solution)
    if any(part.has_kinks for part in model.parts):
        solution = replace_information(solution, information)
    is_constrained = np.isin(
        model.names, [own[name] for part, own in model.iterate_parts() for name in part.inner_endpoints]
    )
    covariance = invert_submatrix(information, is_constrained[:, None] | (solution.boundary_signs != 0))
    return replace(solution, information=information, covariance=covariance)


def _view_component(solution: Solution[Any, Any], model: Any, point: Array) -> Solution[Any, Any]:
    """Return a solution of one component at its `point`, for the functions that read only those and the status."""
    zeros, status = np.zeros((len(point), *point.shape)), np.where(solution.is_usable, Status.OK, solution.status)
    return Solution(
        solution.specification, model, point, solution.loglik, zeros, zeros.copy(), status, np.zeros(point.shape)
    )


def _compute_information(solution: Solution[Any, Any]) -> Array:
    """Return the information of the objective, with the expected one for each component that has kinks."""
    model, point, groups = solution.model, solution.point, solution.group_indices
    objectives = JointObjective(model).objectives
    smooth = [None if part.has_kinks else objective for part, objective in zip(model.parts, objectives, strict=True)]
    information: Array = model.sum_objectives(smooth, point, groups).information
    for part, (own, own_point, jacobian) in zip(model.parts, model.iterate_components(point, groups), strict=True):
        if part.has_kinks:
            view, is_joint = _view_component(solution, own, own_point), isinstance(own, JointLikelihood)
            expected = _compute_information(view) if is_joint else apply_expected_information(view).information
            information = information + transform_covariance(jacobian.swapaxes(0, 1), expected)
    return information


def flag_nonregular_endpoints(solution: Solution[Any, Any]) -> Solution[Any, Any]:
    """Set the status NON_REGULAR where the density of a component has a jump or a steep slope at a free endpoint."""
    model, status, names = solution.model, solution.status, set()
    components = model.iterate_components(solution.point, solution.group_indices)
    for (part, joint_names), (own, point, _) in zip(model.iterate_parts(), components, strict=True):
        own_names, is_nonregular = frozenset(part.inner_endpoints), solution.is_usable
        if (is_joint := isinstance(own, JointLikelihood)) or own.has_parameter_dependent_support:
            flag_endpoints = flag_nonregular_endpoints if is_joint else flag_smith_nonregularity
            flagged = flag_endpoints(_view_component(solution, own, point))
            own_names, is_nonregular = flagged.nonregular_parameters, flagged.status == Status.NON_REGULAR
        if own_names:
            status = set_status_where(status, is_nonregular, Status.NON_REGULAR)
            names |= {joint_names[name] for name in own_names if name in joint_names}
    if not names:
        return solution
    notes = (*solution.notes, _ENDPOINT_NOTE.format(format_list(sorted(names))))
    return replace(solution, status=status, nonregular_parameters=frozenset(names), notes=notes)
