"""The joint maximum, searched for from the maxima of the components."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from wilks.models import barrier
from wilks.models.capabilities import SupportsScores, SupportsSimulation
from wilks.models.joint.component import Component
from wilks.models.joint.likelihood import JointBatch, JointLikelihood, JointSampleLikelihood
from wilks.models.joint.local_maximum import (
    build_objective,
    find_nearest_maximum,
    flag_nonregular_endpoints,
    maximize_first_stage,
)
from wilks.models.joint.objective import compute_endpoint_distances, restore_feasibility
from wilks.models.joint.solution import JointSolution
from wilks.models.joint.specification import JointSpecification
from wilks.models.multimodal import MAX_RIVAL_COUNT, MAX_RIVAL_DEFICIT, stack_rival_starts
from wilks.models.search import find_maximum
from wilks.models.solution import Solution
from wilks.numerics.arrays import Array
from wilks.numerics.linalg import dot, matvec
from wilks.optimize.diagnosis import Status, set_status_where
from wilks.optimize.multistart import run_multistart, select_top_per_group
from wilks.optimize.newton import OptimizeResult

_MAX_START_COUNT = 8
"""The components whose own estimates of the shared parameters are tried as starts, beside the mean of all."""
_MIN_RIVAL_DISTANCE = 0.3
"""In standard errors: a start that ends nearer to the estimates has reached the same maximum."""
_MAX_ACTIVE_DISTANCE = 1e-4
"""In mean gaps between rows: the last barrier leaves an endpoint that is at the data far nearer than this."""


@find_maximum.register
def _refit_components(specification: JointSpecification, data: JointBatch) -> Solution:
    batches = zip(specification.components.values(), data.batches, strict=True)
    return maximize_joint_likelihood(specification, [find_maximum(own, batch) for own, batch in batches])


def maximize_joint_likelihood(specification: JointSpecification, solutions: Sequence[Solution]) -> Solution:
    """Return the joint solution of each group, given each component's own."""
    has_barriers = [barrier.needs_barrier(each) and bool(each.nonregular_parameters) for each in solutions]
    model = _build_model(specification, solutions, has_barriers)
    start, start_groups, maxima, logliks = _search_starts(model, solutions)
    solution = flag_nonregular_endpoints(find_nearest_maximum(specification, model, start))
    offsets = maxima - start[:, start_groups]
    is_rival = dot(offsets, matvec(solution.information[..., start_groups], offsets)) > _MIN_RIVAL_DISTANCE**2
    top = select_top_per_group(
        start_groups, np.where(is_rival & (not any(has_barriers)), logliks, np.nan), MAX_RIVAL_COUNT
    )
    deficits = solution.loglik[start_groups[top]] - logliks[top]
    components = zip(specification.components, solutions, strict=True)
    note = "; ".join(f"{label}: {each.model.name}" for label, each in components)
    joint = JointSolution.from_solution(
        replace(solution, notes=(f"The components are {note}.", *solution.notes)),
        rival_starts=stack_rival_starts(start_groups[top], deficits, maxima[:, top], model.group_count),
        maximize_rivals=find_nearest_maximum,
        separate_solutions=solutions,
    )
    return joint.move_to_highest_knots() if joint.has_endpoint_profiles else joint


@barrier.maximize_barrier_objective.register
def _maximize_joint_barrier_objective(solution: JointSolution) -> Solution:
    solutions = solution.separate_solutions
    model = _build_model(solution.specification, solutions, list(map(barrier.needs_barrier, solutions)))
    maximum = maximize_first_stage(solution.specification, model, _search_starts(model, solutions)[0])
    return replace(maximum, status=set_status_where(maximum.status, ~solution.is_usable, Status.INVALID_DATA))


@barrier.find_active_gradients.register
def _find_joint_active_gradients(solution: JointSolution) -> tuple[JointLikelihood, Array, Array]:
    distances, gradients = compute_endpoint_distances(solution.model, solution.point, solution.group_indices)
    return solution.model, solution.point, np.where((distances < _MAX_ACTIVE_DISTANCE)[..., None], gradients, 0.0)


def _build_model(
    specification: JointSpecification, solutions: Sequence[Solution], has_barriers: Sequence[bool]
) -> JointLikelihood:
    """Return the joint model, in which each shared parameter is based at the mean of its separate estimates."""
    parts, count = list(map(Component.from_solution, solutions, has_barriers)), len(solutions[0].status)
    has_samples = all(isinstance(p.model, SupportsScores) and isinstance(p.model, SupportsSimulation) for p in parts)
    model_class = JointSampleLikelihood if has_samples else JointLikelihood
    selections = model_class(specification, parts, np.zeros((len(specification.space.names), count))).selections
    total = sum(selection.T @ part.base_values for selection, part in zip(selections, parts, strict=True))
    return model_class(specification, parts, total / np.vstack(selections).sum(0)[:, None])


def _search_starts(model: JointLikelihood, solutions: Sequence[Solution]) -> tuple[Array, Array, Array, Array]:
    """Return each group's highest maximum of the first stage; and the group, maximum and value from every start.

    The sum of likelihoods that disagree can have a local maximum near each of theirs.
    """
    start, all_groups = np.zeros(model.link_values.shape), np.arange(model.group_count)
    starts, groups = [start], [all_groups]
    for index, (solution, part, selection) in enumerate(zip(solutions, model.parts, model.selections, strict=True)):
        estimates = [(part.base_values, all_groups)] * (index < _MAX_START_COUNT)
        if rivals := solution.find_rival_maxima(MAX_RIVAL_DEFICIT):
            estimates.append((Component.from_solution(rivals.solution).base_values, rivals.groups))
        for values, own_groups in estimates:
            multiplicity = selection.sum(0)[:, None]
            starts.append(
                np.where(multiplicity, selection.T @ values / multiplicity - model.link_values[:, own_groups], 0.0)
            )
            groups.append(own_groups)
    start_groups = np.concatenate(groups)
    maxima, logliks = restore_feasibility(model, np.hstack(starts), start_groups), np.full(len(start_groups), np.nan)

    def record_maxima(result: OptimizeResult, status: Array, indices: Array) -> Array:
        maxima[:, indices] = result.point
        logliks[indices] = np.where(status == Status.OK, result.evaluation.value, np.nan)
        return status <= Status.BOUNDARY

    best = run_multistart(build_objective(model, 1.0), maxima.copy(), start_groups, accept=record_maxima)
    start[:, best.groups] = best.result.point
    return start, start_groups, maxima, logliks
