"""The statistic that the bootstrap calibrates, in the data and in replicates."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from wilks.estimation.dispatch import ESTIMATORS
from wilks.estimation.generating_model import GeneratingModel
from wilks.estimation.local_refits import build_replicate_model, get_replicate_start, maximize_replicates
from wilks.families.ranges import Range
from wilks.inference.profile import PROFILE, build_maximum
from wilks.inference.targets import Quantity, compute_estimate_and_error
from wilks.inference.wald import LinkTransform, build_link_transform
from wilks.models.endpoint_grid import center_in_log_distance, find_threshold_endpoint
from wilks.models.solution import Solution, has_rows
from wilks.models.target import Target
from wilks.numerics.arrays import Array, Numeric
from wilks.numerics.linalg import invert_absolute_eigenvalues
from wilks.optimize.objective import Objective, ObjectiveEvaluation
from wilks.optimize.profile_path import Maximum, ProfilePath

_MAX_BATCHED_TARGETS = 8
"""The targets of a batch share the iterations that its slowest replicates need. More would only take memory."""
_ROOT_TOLERANCE, _KINK_TOLERANCE = 1e-3, 1e-8
"""The Newton decrement at which a replicate's maximum is final. The predicted gain of the last step is included, so
the error in a root is below 1e-3, and usually 1e-5. At a kink no gain can be predicted."""


class _CachedStartObjective:
    """An objective that is evaluated once at `start`, where the free and every constrained maximization begin."""

    def __init__(self, objective: Objective, start: Array) -> None:
        self.objective, self.start, self.max_step = objective, start, objective.max_step
        self.start_evaluation = objective(start, np.arange(start.shape[1]))
        if stages := getattr(objective, "penalty_stages", None):
            self.penalty_stages = stages

    def __call__(self, point: Array, groups: Array, /) -> ObjectiveEvaluation:
        is_start = np.array_equal(point, self.start[:, groups])
        return self.start_evaluation[groups] if is_start else self.objective(point, groups)


def compute_estimate_and_scale(solution: Solution, quantity: Quantity) -> tuple[Array, Array]:
    """Return the estimate and its standard error. At a kink, a non-regular one gets a scale that only studentizes."""
    if solution.has_kinks and solution.nonregular_parameters:
        solution = replace(solution, nonregular_parameters=frozenset())
    return compute_estimate_and_error(solution, quantity)


def has_likelihood_root(solution: Solution, quantity: Quantity) -> bool:
    """Return whether the root is the likelihood's and not Wald's.

    It is Wald's for an estimator that maximizes no likelihood, and for a likelihood with kinks and a target of several
    parameters, whose profile path would follow the kinks.
    """
    has_kinked_path = solution.has_kinks and quantity.compile_target(solution.model).direction is None
    return solution.df is None and not has_kinked_path


def _studentize_estimate(solution: Solution, quantity: Quantity) -> tuple[LinkTransform, Array, Array] | None:
    """Return a link and the estimate and standard error on it, if the root is Wald's."""
    if has_likelihood_root(solution, quantity):
        return None
    link = build_link_transform(Range(*quantity.bounds))
    estimate, error = compute_estimate_and_scale(solution, quantity)
    return link, link.forward(estimate), error * link.derivative(estimate)


def compute_root(solution: Solution, quantity: Quantity, value: Numeric) -> Array:
    """Return the root in each group, with `quantity` constrained to `value`."""
    if studentized := _studentize_estimate(solution, quantity):
        link, center, error = studentized
        return (center - link.forward(np.float64(value))) / error
    return PROFILE.compute_statistic(solution, quantity, value)


def invert_root(solution: Solution, quantity: Quantity, critical_values: Array) -> Array:
    """Return where the root equals `critical_values`, (2, groups). A NaN critical value gives NaN."""
    if studentized := _studentize_estimate(solution, quantity):
        link, center, error = studentized
        return link.inverse(center - critical_values * error)
    is_finite = np.isfinite(critical_values)
    limits = PROFILE.find_limits(solution, [quantity], np.where(is_finite, critical_values, 1.0))[0]
    return np.where(is_finite, limits, np.nan)


def compute_refitted_roots(truth: GeneratingModel, quantities: Sequence[Quantity], replicates: Any) -> Array:
    """Refit `replicates`, and return the root at the true value of each quantity: (quantities, replicates)."""
    solution = truth.fit_replicates(replicates)
    roots = np.full((len(quantities), len(solution.status)), np.nan)
    direct_indices = []
    for index, quantity in enumerate(quantities):
        if _can_skip_path(truth, solution, quantity):
            direct_indices.append(index)
        else:
            roots[index] = compute_root(solution, quantity, quantity.compute_value(truth.model, truth.point).item())
    if direct_indices and len(groups := np.flatnonzero(solution.is_usable)):
        solution, true_values = solution.select_groups(groups), truth.model.compute_parameters(truth.point)[0][:, 0]
        true_point = solution.model.compute_coordinates(dict(zip(truth.model.names, true_values.tolist(), strict=True)))
        targets = [quantities[index].compile_target(solution.model) for index in direct_indices]
        maximum = build_maximum(solution)
        roots[np.ix_(np.array(direct_indices), groups)] = _compute_roots_at_truth(
            maximum, targets, true_point, true_point, solution.has_kinks
        )
    return roots


def _can_skip_path(truth: GeneratingModel, solution: Solution, quantity: Quantity) -> bool:
    """Return whether the root is on a path that is costly to trace, by kinks or counts, and can start at the truth."""
    if not solution.has_batched_refits or not has_likelihood_root(solution, quantity):
        return False
    if not has_rows(solution):
        return solution.has_kinks
    model, family = solution.model, solution.model.family
    if not model.has_scalar_rows or family.has_components or family.traits.has_levels:
        return False
    is_constrained = model.constrained_parameter_count or truth.model.constrained_parameter_count
    is_interior = not is_constrained and np.array_equal(get_replicate_start(truth), truth.point)
    return is_interior and (solution.has_kinks or (family.discrete and not model.has_parameter_dependent_support))


def compute_local_roots(
    objective_factory: Callable[[Any], Objective] | None,
    truth: GeneratingModel,
    quantities: Sequence[Quantity],
    replicates: Any,
) -> Array:
    """Return the same from local refits.

    A replicate that diverges along a ridge keeps the value it attained: omitting it would truncate the distribution.
    """
    model, start = build_replicate_model(truth, replicates)
    true_point = truth.point.repeat(model.group_count, axis=1)
    if ESTIMATORS[truth.specification.estimator].maximizes_likelihood and (endpoint := find_threshold_endpoint(model)):
        model = center_in_log_distance(model, endpoint, true_point)
        true_point = start = np.zeros_like(true_point)
    objective = _CachedStartObjective(objective_factory(model) if objective_factory else model, start)
    result = maximize_replicates(objective, start, _ROOT_TOLERANCE)
    covariance = invert_absolute_eigenvalues(result.evaluation.information)
    maximum = Maximum(objective, result.point, result.evaluation.value, covariance, 0 * result.point)
    targets = [quantity.compile_target(model) for quantity in quantities]
    return _compute_roots_at_truth(maximum, targets, true_point, start)


def _compute_roots_at_truth(
    maximum: Maximum, targets: Sequence[Target], true_point: Array, start: Array, has_kinks: bool = False
) -> Array:
    """Return the roots, (targets, groups), from one constrained maximization each: `start` needs no path to it."""
    if len(targets) > _MAX_BATCHED_TARGETS:
        halves = targets[: len(targets) // 2], targets[len(targets) // 2 :]
        return np.vstack([_compute_roots_at_truth(maximum, half, true_point, start, has_kinks) for half in halves])
    all_groups = np.arange(len(maximum.value))
    target_indices, groups = np.indices((len(targets), len(all_groups))).reshape(2, -1)
    path_targets = [target if target.direction is None else target.direction for target in targets]
    path, profiles = ProfilePath(maximum, path_targets, target_indices, groups), np.arange(len(groups))
    values, start = path.evaluate_target(true_point[:, groups], profiles)[0], start[:, groups]
    if has_kinks:
        # Newton's steps are short among kinks, so the linearized path of these linear targets is worth a trial.
        predicted = path.argmax + path.initial_tangent * (values - path.estimate)
        is_closer = maximum.objective(predicted, groups).value > maximum.objective(start, groups).value
        start = np.where(is_closer, predicted, start)
    logliks = path.compute_constrained_logliks(
        start, profiles, values, _KINK_TOLERANCE if has_kinks else _ROOT_TOLERANCE
    )
    roots = np.sqrt(2 * np.maximum(path.max_loglik - logliks, 0.0)).reshape(len(targets), -1)
    errors = [
        each.compute_value(maximum.point, all_groups) - each.compute_value(true_point, all_groups) for each in targets
    ]
    signed_roots: Array = roots * np.sign(errors)
    return signed_roots
