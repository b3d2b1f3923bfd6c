"""The boundary of a joint confidence region for two targets, with the other parameters profiled out."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import cast

import numpy as np

from wilks.errors import ConvergenceError, DataError, NonRegularError
from wilks.families.ranges import Range
from wilks.inference import inverter
from wilks.inference.path_statistic import get_likelihood_root
from wilks.inference.path_tracer import PathSearchResult
from wilks.inference.profile import build_maximum
from wilks.inference.targets import Quantity
from wilks.inference.wald import build_link_transform
from wilks.models.evaluation_cost import create_work_budget
from wilks.models.solution import Solution
from wilks.models.target import Target
from wilks.numerics.arrays import Array
from wilks.numerics.linalg import invert_positive_definite
from wilks.numerics.work_budget import WorkBudget
from wilks.optimize.objective import Objective, ObjectiveEvaluation
from wilks.optimize.profile_path import Maximum, ProfilePath
from wilks.symbolic.functions import log
from wilks.symbolic.graph import as_expr, make_symbol

_PENALTY_WEIGHT = 3000.0
"""The weight of the squared distance from a ray, in standard errors. The contour's error is about its inverse."""
_MAX_SQUARED_CORRELATION = 1 - 1e-12
"""Above this, two estimates are collinear to within rounding error."""
_ROOT_TOLERANCE = 0.03
"""Where the search was interrupted, a point with a likelihood root this near to the radius is on the contour."""
_MAX_OPERATION_COUNT, _CALL_COST_RATIO = 2.5e9, 3
"""The multiplications allowed for a contour, far more than a closed one needs; and the overhead of the penalty."""


def compute_contour_radius(level: float) -> float:
    """Return the square root of the chi-square quantile at `level` with two degrees of freedom."""
    return float(np.sqrt(-2 * np.log1p(-level)))


def compute_joint_normal_approximation(solution: Solution, targets: list[Target]) -> tuple[Array, Array]:
    """Return the estimates of two `targets` in one group, and the Cholesky factor of their covariance."""
    values, gradients = zip(
        *(target.compute_value_and_gradient(solution.point, solution.group_indices) for target in targets), strict=True
    )
    jacobian = np.array(gradients)[..., 0]
    covariance = jacobian @ solution.covariance[..., 0] @ jacobian.T
    if solution.status[0] or not np.isfinite(covariance).all():
        raise NonRegularError('A joint confidence region requires a regular interior maximum. Use kind="intervals".')
    if not covariance[0, 1] ** 2 < _MAX_SQUARED_CORRELATION * covariance[0, 0] * covariance[1, 1]:
        raise DataError("The two targets are collinear, so they have no joint region. Choose another pair.")
    return np.concatenate(values), np.linalg.cholesky(covariance)


def compute_likelihood_contour(
    solution: Solution, pair: list[Quantity], level: float, angles: Array, ray_count: int
) -> tuple[Array, bool]:
    """Return the contour of the profile likelihood at `level`, (2, angles), and whether every ray was resolved.

    It is solved on `ray_count` rays from the estimate, evenly spaced on the whitened link scale, and interpolated.
    It is NaN where it is unbounded or unresolved.
    """
    transformed_targets = [_build_unbounded_target(solution, quantity) for quantity in pair]
    targets = [target for target, _ in transformed_targets]
    center, factor = compute_joint_normal_approximation(solution, targets)
    ray_angles = np.linspace(0, 2 * np.pi, ray_count, endpoint=False)
    directions, whitening = np.array([np.cos(ray_angles), np.sin(ray_angles)]), np.linalg.inv(factor)
    maximum, rays = build_maximum(solution), np.arange(ray_count)
    ray_distance = _TargetCombination(targets, center, whitening.T @ np.array([-directions[1], directions[0]]))
    radius = cast(Target, _TargetCombination(targets, center, whitening.T @ directions))
    budget = create_work_budget(solution.model, _MAX_OPERATION_COUNT)
    budget.call_cost *= _CALL_COST_RATIO
    objective = _RayPenaltyObjective(maximum.objective, ray_distance, budget)
    argmax = np.repeat(maximum.point, ray_count, axis=1)
    covariance = invert_positive_definite(objective(argmax, rays).information)[0]
    ray_maxima = Maximum(objective, argmax, np.repeat(maximum.value, ray_count), covariance, 0 * argmax)
    path = ProfilePath(ray_maxima, [radius], 0 * rays, rays)
    critical_values = np.full(ray_count, -compute_contour_radius(level))
    result = PathSearchResult.create_empty(argmax.shape)
    try:
        inverter.invert_statistic(path, get_likelihood_root, critical_values, result)
    except ConvergenceError:
        if budget.remaining_operations >= 0:  # An enclosing budget is exhausted.
            raise
        roots = np.sqrt(2 * (maximum.value - maximum.objective(result.point, 0 * rays).value))
        result.point[:, ~(np.abs(roots + critical_values) < _ROOT_TOLERANCE)] = np.nan
    boundary_values = np.array([target.compute_value(result.point, 0 * rays) for target in targets])
    whitened_x, whitened_y = np.where(
        result.open_direction == 0, whitening @ (boundary_values - center[:, None]), np.nan
    )
    # The finite penalty lets each point deviate slightly from its ray, so interpolate at the attained angles.
    attained_angles = np.where(np.isnan(whitened_y), ray_angles, np.arctan2(whitened_y, whitened_x))
    # The reciprocal radius is smooth even where the contour runs straight to a parameter's bound at infinity.
    radii = 1 / np.interp(angles, attained_angles, 1 / np.hypot(whitened_x, whitened_y), period=2 * np.pi)
    contour = center[:, None] + factor @ (radii * np.array([np.cos(angles), np.sin(angles)]))
    contour = np.array([inverse(values) for (_, inverse), values in zip(transformed_targets, contour, strict=True)])
    return contour, not np.isnan(result.point).any()


def _build_unbounded_target(solution: Solution, quantity: Quantity) -> tuple[Target, Callable[[Array], Array]]:
    """Return `quantity` on an unbounded scale, and the inverse map. A linear form loses no precision to an offset."""
    target, (low, high) = quantity.compile_target(solution.model), quantity.bounds
    if (form := target.direction) is not None:
        linear = Target(make_symbol("@form"), (), np.empty((0, 1)), ("@form",), form[None])
        return linear, lambda values: target.compute_value(
            np.outer(form / (form @ form), values), np.zeros(len(values), int)
        )
    if np.isfinite(low) or np.isfinite(high):
        expr = (log(quantity.expr - low) if np.isfinite(low) else 0) - (
            log(high - quantity.expr) if np.isfinite(high) else 0
        )
        target = replace(quantity, expr=as_expr(expr)).compile_target(solution.model)
    return target, build_link_transform(Range(low, high)).inverse


@dataclass
class _TargetCombination:
    """For each ray, a linear combination of the two targets' deviations from their estimates."""

    targets: list[Target]
    center: Array
    weights: Array

    def __call__(self, point: Array, ray_indices: Array, /) -> ObjectiveEvaluation:
        first, second = (target(point, 0 * ray_indices).packed for target in self.targets)
        first[0], second[0] = first[0] - self.center[0], second[0] - self.center[1]
        return ObjectiveEvaluation(
            self.weights[0, ray_indices] * first + self.weights[1, ray_indices] * second, len(point)
        )


class _RayPenaltyObjective:
    """One group's objective minus a quadratic penalty on `ray_distance`, with one problem for each ray."""

    def __init__(self, objective: Objective, ray_distance: _TargetCombination, budget: WorkBudget) -> None:
        self.objective, self.ray_distance, self.max_step = objective, ray_distance, objective.max_step
        self.budget = budget

    def __call__(self, point: Array, ray_indices: Array, /) -> ObjectiveEvaluation:
        self.budget.charge_evaluation(len(ray_indices))
        ray_distance = self.ray_distance(point, ray_indices)
        curvature = ray_distance.score[:, None] * ray_distance.score - ray_distance.value * ray_distance.information
        penalty = ObjectiveEvaluation.from_components(
            -(ray_distance.value**2) / 2, -ray_distance.value * ray_distance.score, curvature
        )
        return ObjectiveEvaluation(
            self.objective(point, 0 * ray_indices).packed + _PENALTY_WEIGHT * penalty.packed, len(point)
        )
