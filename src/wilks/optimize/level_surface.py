"""Maximization on a level surface of a target, which gives one point of a profile path."""

from __future__ import annotations

from functools import partial
from typing import Protocol

import numpy as np

from wilks.numerics.arrays import Array, any_true
from wilks.numerics.linalg import dot, get_diagonal, invert_absolute_eigenvalues, matvec
from wilks.numerics.work_budget import ACTIVE_BUDGET
from wilks.optimize.newton import OptimizeResult, clip_step, maximize_objective, update_result
from wilks.optimize.objective import Objective, ObjectiveEvaluation

_PENALTY_WEIGHT = 1e3
"""Curvature added normal to the constraint. It changes no feasible step, and makes a maximum's matrix definite."""
_PROJECTION_TOLERANCE = 1e-5
"""In standard errors. The error that remains after a projection step of this length is its square."""
_MAX_PROJECTION_STEPS = 12
_TARGET_ROUNDING = 1e-15
"""A projection cannot reduce a residual below this fraction of the target's value."""
_FIRST_STAGE_ITERATIONS, _SECOND_STAGE_ITERATIONS = 12, 28
"""A constrained maximization that is not diverging after the first stage gets a second."""
_MIN_CLIMBING_STEPS = 9
"""A first stage that has moved by this many of the longest steps, and still gains, is heading for a singularity."""
STALLED_GAIN = 2e-4
"""Steps, or a second stage, that gain less log-likelihood have reached a supremum at a kink or along a ridge."""


class _Profiles(Protocol):
    """The members of a `ProfilePath` that define its level surfaces."""

    groups: Array
    max_step: Array
    coordinate_scale: Array

    def evaluate_target(self, point: Array, profiles: Array) -> tuple[Array, Array, Array | None]: ...


def compute_penalty_hessian(gradient: Array, scale: Array) -> Array:
    """Return the curvature that is added along the target's `gradient`."""
    scaled = gradient * scale
    return gradient[:, None] * (gradient * (_PENALTY_WEIGHT / dot(scaled, scaled)))


class LevelSurfaceObjective:
    """The objective on a level surface of the target, onto which points are projected along a fixed direction."""

    def __init__(
        self, objective: Objective, path: _Profiles, point: Array, profiles: Array, values: Array | None
    ) -> None:
        self.path, self.profiles, self.max_step = path, profiles, path.max_step
        self.unconstrained = objective
        initial_values, gradient, curvature = path.evaluate_target(point, profiles)
        self.required_values = initial_values if values is None else values
        self.scale = path.coordinate_scale[:, profiles]
        normal = gradient * self.scale**2
        if curvature is not None:
            # The projection converges fastest along the coordinates in which the target is nearest to linear.
            normal /= 1 + np.nan_to_num(30 * get_diagonal(curvature) * self.scale / gradient, posinf=0, neginf=0) ** 2
        self.normal = normal / dot(normal, gradient)

    def project_point(self, point: Array, indices: Array) -> tuple[Array, Array, Array | None]:
        """Return the point on the surface (NaN if none is near), and the target's gradient and negative Hessian."""
        point, gradient, curvature = point.copy(), np.empty(point.shape), None
        active, previous_residual = np.arange(len(indices)), np.full(len(indices), np.inf)
        for _ in range(_MAX_PROJECTION_STEPS):
            problems = indices[active]
            value, gradient[:, active], new_curvature = self.path.evaluate_target(
                point[:, active], self.profiles[problems]
            )
            normal, residual = self.normal[:, problems], self.required_values[problems] - value
            step = normal * (residual / dot(gradient[:, active], normal))
            if new_curvature is None:
                return point + step, gradient, None
            # If the projection diverges, the NaN makes the solver shorten its own step.
            step[:, np.abs(residual) > previous_residual[active]] = np.nan
            previous_residual[active] = np.abs(residual)
            curvature = new_curvature if curvature is None else curvature
            curvature[..., active] = new_curvature
            point[:, active] += clip_step(step, self.max_step)
            is_distant = np.abs(step / self.scale[:, problems]).max(0) > _PROJECTION_TOLERANCE
            active = active[is_distant & (np.abs(residual) > _TARGET_ROUNDING * np.abs(value))]
            if not len(active):
                break
        point[:, active] = np.nan
        return point, gradient, curvature

    def __call__(self, point: Array, indices: Array, /) -> ObjectiveEvaluation:
        if budget := ACTIVE_BUDGET.get():
            budget.charge_evaluation(len(indices))
        point, gradient, curvature = self.project_point(point, indices)
        evaluation = self.unconstrained(point, self.path.groups[self.profiles[indices]])
        normal = self.normal[:, indices] / dot(self.normal[:, indices], gradient)
        multiplier = dot(normal, evaluation.score)
        matrix = evaluation.information if curvature is None else evaluation.information - multiplier * curvature
        cross = matvec(matrix, normal)
        cross = (cross - 0.5 * dot(cross, normal) * gradient)[:, None] * gradient
        matrix = matrix - cross - cross.swapaxes(0, 1) + compute_penalty_hessian(gradient, self.scale[:, indices])
        return ObjectiveEvaluation.from_components(evaluation.value, evaluation.score - multiplier * gradient, matrix)


def maximize_in_stages(
    objective: Objective, start: Array, problems: Array, ceiling: Array, tolerance: float, max_backtracks: int
) -> tuple[OptimizeResult, Array]:
    """Return the result of a short maximization, continued where that can matter, and where it climbs without end."""
    maximize = partial(
        maximize_objective,
        objective,
        tolerance=tolerance,
        max_backtracks=max_backtracks,
        stall_gain=STALLED_GAIN,
    )
    _, evaluation, converged, _ = first = maximize(start, problems, max_iterations=_FIRST_STAGE_ITERATIONS)
    is_slow = ~converged & np.isfinite(evaluation.value) & (evaluation.value <= ceiling)
    if not any_true(is_slow):
        return first, is_slow
    movement = first.point - start
    is_climbing = np.abs(movement) > _MIN_CLIMBING_STEPS * objective.max_step
    is_climbing &= np.sign(movement) * evaluation.score * objective.max_step > STALLED_GAIN
    is_diverging = is_slow & is_climbing.any(0) & (ceiling < np.inf)
    decrement = dot(matvec(invert_absolute_eigenvalues(evaluation.information), evaluation.score), evaluation.score)
    converged |= is_slow & ~is_diverging & (_SECOND_STAGE_ITERATIONS * decrement < STALLED_GAIN)
    if len(slow := np.flatnonzero(is_slow & ~is_diverging & ~converged)):
        result = maximize(first.point[:, slow], problems[slow], max_iterations=_SECOND_STAGE_ITERATIONS)
        has_stalled = result.evaluation.value - evaluation.value[slow] < STALLED_GAIN
        counts = first.iteration_counts[slow] + result.iteration_counts
        update_result(first, slow, result._replace(converged=result.converged | has_stalled, iteration_counts=counts))
    return first, is_diverging
