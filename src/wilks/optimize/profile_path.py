"""The profile path of a target: for each of its values, the maximum with the target constrained to that value."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from wilks.numerics.arrays import Array, Numeric, all_true, any_true
from wilks.numerics.linalg import dot, get_diagonal, invert_absolute_eigenvalues, invert_with_log_determinant, matvec
from wilks.numerics.scalarize import scalarize_small_batches
from wilks.numerics.tolerances import LOGLIK_RELATIVE_ROUNDING, LOGLIK_TOLERANCE
from wilks.numerics.work_budget import ACTIVE_BUDGET
from wilks.optimize.level_surface import (
    STALLED_GAIN,
    LevelSurfaceObjective,
    compute_penalty_hessian,
    maximize_in_stages,
)
from wilks.optimize.multistart import select_top_per_group
from wilks.optimize.objective import Objective, ObjectiveEvaluation

PathTarget = Callable[[Array, Array], ObjectiveEvaluation] | Array
"""A function of (point, groups) with its first two derivatives, or the coefficients of a linear form.

A function may offer `stack_targets`, which returns one that also takes each problem's index into a list of targets.
"""

NEAR_BOUNDARY_THRESHOLD = 10.0
"""Up to this distance on a log or logit scale, the gradient toward a boundary exceeds its rounding error."""
_NEGLIGIBLE_INFLUENCE = 1e-3
"""A coordinate with less information than this, and a smaller fraction of the target's gradient, is inactive."""
_CONSTRAINED_TOLERANCE = 1e-8
"""The decrement of a constrained maximum, whose last Newton step then leaves a negligible error in the root."""
_MEAN_PROJECTION_STEPS = 3
"""The evaluations of a nonlinear target for each one of the objective."""
_MAX_BACKTRACKS, _MAX_PENALIZED_BACKTRACKS = 13, 40
"""Up to a constraint the likelihood can be linear, so that Newton's step is limited only by rounding error."""
_START_COUNT, _START_SPREAD = 16, 2.0
"""The starts from which other constrained maxima are sought, and their standard deviation in standard errors."""
_MAX_QUADRATIC_DEPARTURE = 0.1
"""A profile whose root is within this fraction of the Wald statistic is too nearly quadratic to have other maxima."""
_SATURATED_SENSITIVITY = 1e-140
"""The square of a smaller change in the target per standard error underflows, and that of its inverse overflows."""
_PROBE_DISTANCES = 2.0 ** np.arange(-2, 6.5, 0.5)
"""In standard errors: where to look for the end of the plateau on which a target is 0 or infinite."""


class Maximum(NamedTuple):
    """The unconstrained maximum of each group."""

    objective: Objective
    point: Array
    value: Array
    covariance: Array
    boundary_signs: Array
    classify_unboundedness: Callable[[Array, Array], Array] = lambda forms, groups: np.zeros(len(groups))
    has_branches: bool = False
    """Whether a value of a target often has several constrained maxima, as in a mixture."""
    count_call_operations: Callable[[], Numeric] = lambda: 0.0
    """Returns the overhead of an evaluation in each group, in multiplications; 0 if it is unknown."""


class PathPoint(NamedTuple):
    """A point on or near each of several profile paths, with the linearization of the path there."""

    profile_indices: Array
    groups: Array
    point: Array
    evaluation: ObjectiveEvaluation
    target_value: Array
    gradient: Array
    signed_root: Array
    """The signed likelihood root, which decreases in the target."""
    profile_derivative: Array
    """The derivative of the profile log-likelihood in the target."""
    tangent: Array
    """The derivative of the point in the target."""
    correction: Array
    """The Newton step onto the path."""
    constrained_decrement: Array
    """The squared length of that step, in standard errors."""
    nuisance_log_determinant: Array
    """The log of the determinant of the information along the constraint times the gradient's squared length."""

    def select_batch(self, selection: Array) -> PathPoint:
        return PathPoint._make(
            field[selection] if isinstance(field, ObjectiveEvaluation) else field[..., selection] for field in self
        )


class _ConstrainedMaxima(NamedTuple):
    """Where each constrained maximization stopped. `value` is NaN unless it maximized the unpenalized objective."""

    point: Array
    value: Array
    converged: Array
    is_on_edge: Array
    is_diverging: Array
    normal: Array
    iteration_counts: Array


class ProfilePath:
    """A batch of profiles. Profile i follows `targets[target_indices[i]]` in group `groups[i]`."""

    def __init__(self, maximum: Maximum, targets: Sequence[PathTarget], target_indices: Array, groups: Array) -> None:
        self.maximum, self.targets, self.target_indices, self.groups = maximum, targets, target_indices, groups
        self.max_step = maximum.objective.max_step
        self.argmax, self.max_loglik = maximum.point.take(groups, axis=1), maximum.value[groups]
        covariance = maximum.covariance.take(groups, axis=2)
        standard_errors = np.sqrt(get_diagonal(covariance), order="C")
        self.coordinate_scale = np.minimum(standard_errors, self.max_step / 3)
        if not all_true(has_standard_error := standard_errors > 0):
            self.coordinate_scale[~has_standard_error] = 1.0
        self.linear_forms: Array | None = None
        self._target_stack: Callable[[Array, Array, Array], ObjectiveEvaluation] | None = None
        if not any(map(callable, targets)):
            self.linear_forms = np.array(targets).T.take(target_indices, axis=1)
        elif len(targets) > 1 and (stack_targets := getattr(targets[0], "stack_targets", None)):
            self._target_stack = stack_targets(targets)
        self.estimate, gradient, _ = self.evaluate_target(self.argmax, np.arange(len(groups)))
        direction = matvec(covariance, gradient)
        variance = dot(direction, gradient)
        self.standard_error, self.initial_tangent = np.sqrt(variance), direction / variance

    def select_profiles(self, profiles: Array) -> ProfilePath:
        return ProfilePath(self.maximum, self.targets, self.target_indices[profiles], self.groups[profiles])

    def find_interior_profiles(self) -> Array:
        """Return the profiles that start at an interior maximum, or whose form no direction of recession moves."""
        is_interior: Array = ~np.logical_or.reduce(self.maximum.boundary_signs[:, self.groups] != 0)
        for index, target in enumerate(() if all_true(is_interior) else self.targets):
            if isinstance(target, np.ndarray):
                profiles = np.flatnonzero((self.target_indices == index) & ~is_interior)
                forms, groups = np.outer(target, np.ones(len(profiles))), self.groups[profiles]
                signs = [self.maximum.classify_unboundedness(side * forms, groups) for side in (1, -1)]
                is_interior[profiles] = np.maximum(*signs) < 0
        return is_interior

    def evaluate_target(self, point: Array, profiles: Array) -> tuple[Array, Array, Array | None]:
        """Return the value, gradient and negative Hessian (None if linear) of each profile's target."""
        if self.linear_forms is not None:
            forms = self.linear_forms.take(profiles, axis=1)
            return dot(forms, point), forms, None
        if len(self.targets) == 1 and callable(target := self.targets[0]):
            evaluation = target(point, self.groups[profiles])
            return evaluation.value, evaluation.score, evaluation.information
        if self._target_stack:
            evaluation = self._target_stack(point, self.groups[profiles], self.target_indices[profiles])
            return evaluation.value, evaluation.score, evaluation.information
        evaluation = ObjectiveEvaluation.create_filled(point.shape)
        for target_index, target in enumerate(self.targets):
            indices = np.flatnonzero(self.target_indices[profiles] == target_index)
            if isinstance(target, np.ndarray):
                evaluation.value[indices], evaluation.score[:, indices] = target @ point[:, indices], target[:, None]
            elif len(indices):
                evaluation[indices] = target(point[:, indices], self.groups[profiles[indices]])
        return evaluation.value, evaluation.score, evaluation.information

    def count_evaluation_operations(self, profiles: Array) -> Array:
        """Return the overhead, in multiplications, of evaluating the objective on a level surface of each profile."""
        target_costs = np.array([getattr(target, "count_call_operations", float)() for target in self.targets])
        group_costs = np.broadcast_to(self.maximum.count_call_operations(), len(self.maximum.value))
        costs: Array = group_costs[self.groups] + _MEAN_PROJECTION_STEPS * target_costs[self.target_indices]
        return costs[profiles]

    def evaluate_point(self, point: Array, profiles: Array, tangent: Array, is_on_path: bool = False) -> PathPoint:
        """Linearize each path near `point`, given an approximate `tangent`.

        The result is NaN where no constrained maximum is near, unless `is_on_path` says that `point` is one.
        """
        groups, scale = self.groups[profiles], self.coordinate_scale.take(profiles, axis=1)
        if budget := ACTIVE_BUDGET.get():
            budget.charge_evaluation(len(profiles))
        evaluation = self.maximum.objective(point, groups)
        value, gradient, curvature = self.evaluate_target(point, profiles)
        matrix, score, deficit = evaluation.information, evaluation.score, self.max_loglik[profiles] - evaluation.value
        if curvature is not None:
            matrix = matrix - curvature * (dot(tangent, score) / dot(tangent, gradient))  # That of the Lagrangian.
        root, derivative, tangent, correction, decrement, log_determinant = _linearize_path(
            matrix, score, gradient, scale, deficit
        )
        if is_on_path:
            root, correction, decrement = np.sqrt(2 * np.maximum(deficit, 0.0)), 0 * point, 0 * deficit
            if any_true(is_indefinite := ~np.isfinite(log_determinant)):
                penalized = (matrix + compute_penalty_hessian(gradient, scale))[..., is_indefinite]
                direction = matvec(invert_absolute_eigenvalues(penalized), gradient[:, is_indefinite])
                tangent[:, is_indefinite] = direction / dot(direction, gradient[:, is_indefinite])
                derivative = dot(tangent, score)
        root = np.copysign(root, self.estimate[profiles] - value)
        linearization = (root, derivative, tangent, correction, decrement, log_determinant)
        return PathPoint(profiles, groups, point, evaluation, value, gradient, *linearization)

    def exceeds_maximum(self, path_point: PathPoint) -> Array:
        """Return where the objective is higher than at the maximum, by more than rounding error."""
        value = path_point.evaluation.value
        return value > self.max_loglik[
            path_point.profile_indices
        ] + LOGLIK_TOLERANCE + 10 * LOGLIK_RELATIVE_ROUNDING * np.abs(value)

    def find_inactive_coordinates(self, path_point: PathPoint) -> Array:
        """Return the coordinates so near a boundary that neither the likelihood nor the target depends on them."""
        is_distant = np.abs(path_point.point) > NEAR_BOUNDARY_THRESHOLD
        if not any_true(is_distant):
            return is_distant
        sensitivity = np.abs(path_point.gradient * self.coordinate_scale[:, path_point.profile_indices])
        is_flat = np.abs(get_diagonal(path_point.evaluation.information)) < _NEGLIGIBLE_INFLUENCE
        is_flat &= sensitivity <= _NEGLIGIBLE_INFLUENCE * sensitivity.max(0)
        return is_distant & is_flat & (self.max_step < np.inf)

    def is_target_saturated(self, values: Array, gradient: Array, profiles: Array) -> Array:
        """Return where a nonlinear target is locally constant or infinite, as a probability beyond an endpoint is."""
        if self.linear_forms is not None:
            return np.zeros(len(profiles), dtype=bool)
        sensitivity = np.abs(gradient * self.coordinate_scale[:, profiles]).max(0)
        is_regular = (sensitivity > _SATURATED_SENSITIVITY) & (sensitivity < 1 / _SATURATED_SENSITIVITY)
        result: Array = ~(is_regular & np.isfinite(values))
        return result

    def find_unsaturated_points(self, profiles: Array) -> Array:
        """Return a likely point of each profile at which its target is not saturated, or NaN if none is found."""
        size, scale = len(self.argmax), self.coordinate_scale[:, profiles]
        covariance = self.maximum.covariance[..., self.groups[profiles]]
        # The linearized profile path of each coordinate, and its axis.
        directions = np.concatenate([covariance / get_diagonal(covariance), np.eye(size)[..., None] + 0 * scale], 1)
        distances = np.r_[_PROBE_DISTANCES, -_PROBE_DISTANCES][:, None, None]
        probes = self.argmax[:, None, None, profiles] + (directions * np.tile(scale, (2, 1)))[:, None] * distances
        probes = probes.reshape(size, -1, len(profiles))
        flat, repeated = probes.reshape(size, -1), np.tile(profiles, probes.shape[1])
        logliks = np.full(len(repeated), -np.inf)
        if any_true(is_regular := ~self.is_target_saturated(*self.evaluate_target(flat, repeated)[:2], repeated)):
            values = self.maximum.objective(flat[:, is_regular], self.groups[repeated[is_regular]]).value
            logliks[is_regular] = np.fmax(values, -np.inf)
        by_probe = logliks.reshape(-1, len(profiles))
        return np.where(by_probe.max(0) > -np.inf, probes[:, by_probe.argmax(0), np.arange(len(profiles))], np.nan)

    def find_higher_maxima(self, points: Array, profiles: Array) -> PathPoint | None:
        """Return, for `profiles`, any constrained maxima above their columns of `points` at the same target values."""
        objective, size = self.maximum.objective, len(points)
        if size < 2 or not len(profiles) or not getattr(objective, "is_multimodal", False):
            return None
        point = points[:, profiles]
        values, logliks = self.evaluate_target(point, profiles)[0], objective(point, self.groups[profiles]).value
        wald = np.abs(values - self.estimate[profiles]) / self.standard_error[profiles]
        is_irregular = (
            np.abs(np.sqrt(2 * (self.max_loglik[profiles] - logliks)) - wald) > _MAX_QUADRATIC_DEPARTURE * wald
        )
        if not len(indices := np.flatnonzero(is_irregular & (wald > 1))):
            return None
        variances, axes = np.linalg.eigh(self.maximum.covariance[..., self.groups[profiles[indices]]].T)
        factors = axes * np.sqrt(np.maximum(variances, 0.0))[:, None]  # At a boundary the covariance is singular.
        offsets = factors @ np.random.default_rng(0).normal(0, _START_SPREAD, (size, _START_COUNT))
        indices = indices.repeat(_START_COUNT)
        starts = point[:, indices] + offsets.swapaxes(0, 1).reshape(size, -1)
        maxima, converged = self.maximize_constrained(starts, profiles[indices], values[indices])
        gains = np.where(converged, maxima.evaluation.value - logliks[indices], np.nan)
        best = select_top_per_group(indices, np.where(gains > STALLED_GAIN, gains, np.nan), 1)
        return maxima.select_batch(best) if len(best) else None

    def maximize_constrained(
        self,
        point: Array,
        profiles: Array,
        values: Array | None = None,
        ceiling: Numeric = np.inf,
        iteration_counts: Array | None = None,
    ) -> tuple[PathPoint, Array]:
        """Return the maxima with the targets at `values`, by default those at `point`, and whether they converged.

        A search that is slow and has passed the value `ceiling` is taken to diverge. So is one that climbs toward it in
        the longest steps, and that one has no root. The iterations are added to each profile's `iteration_counts`.
        """
        maxima = self._search_maxima(point, profiles, values, ceiling, _CONSTRAINED_TOLERANCE)
        if iteration_counts is not None:
            np.add.at(iteration_counts, profiles, maxima.iteration_counts)
        path_point = self.evaluate_point(maxima.point, profiles, maxima.normal, is_on_path=True)
        path_point.profile_derivative[maxima.is_on_edge] = np.nan  # It would ignore the constraint.
        path_point.signed_root[maxima.is_diverging] = np.nan
        return path_point, maxima.converged

    def compute_constrained_logliks(self, point: Array, profiles: Array, values: Array, tolerance: float) -> Array:
        """Return only the values of those maxima, which saves an evaluation, to this `tolerance` on the decrement."""
        maxima = self._search_maxima(point, profiles, values, np.inf, tolerance)
        if len(missing := np.flatnonzero(np.isnan(maxima.value))):
            maxima.value[missing] = self.maximum.objective(
                maxima.point[:, missing], self.groups[profiles[missing]]
            ).value
        return maxima.value

    def _search_maxima(
        self, point: Array, profiles: Array, values: Array | None, ceiling: Numeric, tolerance: float
    ) -> _ConstrainedMaxima:
        """Maximize on the level surfaces from `point`, through any penalty stages of the objective."""
        objective, indices = (
            LevelSurfaceObjective(self.maximum.objective, self, point, profiles, values),
            np.arange(len(profiles)),
        )
        point = point.copy() if values is None else objective.project_point(point, indices)[0]
        converged, ceiling = np.isfinite(point[0]), np.broadcast_to(ceiling, len(profiles))
        likelihood, indices = self.maximum.objective, indices[converged & (len(point) > 1)]
        (is_on_edge, is_diverging), logliks = np.zeros((2, len(profiles)), dtype=bool), np.full(len(profiles), np.nan)
        iteration_counts = np.ones(len(profiles), dtype=np.intp)
        for stage in getattr(likelihood, "penalty_stages", [likelihood]):
            objective.unconstrained = stage
            max_backtracks = _MAX_BACKTRACKS if stage is likelihood else _MAX_PENALIZED_BACKTRACKS
            if len(indices):
                limits = ceiling[indices], tolerance, max_backtracks
                result, is_diverging[indices] = maximize_in_stages(objective, point[:, indices], indices, *limits)
                point[:, indices], converged[indices] = (
                    objective.project_point(result.point, indices)[0],
                    result.converged,
                )
                iteration_counts[indices] += result.iteration_counts
                logliks[indices] = result.evaluation.value if stage is likelihood else np.nan
            if stage is not likelihood and len(indices := indices[converged[indices]]):
                indices = indices[np.isnan(likelihood(point[:, indices], self.groups[profiles[indices]]).value)]
                is_on_edge[indices] = True
        return _ConstrainedMaxima(
            point, logliks, converged, is_on_edge, is_diverging, objective.normal, iteration_counts
        )


@scalarize_small_batches
def _linearize_path(matrix: Array, score: Array, gradient: Array, scale: Array, deficit: Array) -> tuple[Array, ...]:
    """Return the absolute likelihood root, and the fields of `PathPoint` that follow it."""
    inverse, log_determinant = invert_with_log_determinant(matrix + compute_penalty_hessian(gradient, scale))
    direction = matvec(inverse, gradient)
    variance = dot(direction, gradient)
    tangent = direction / variance
    derivative = dot(tangent, score)
    correction = matvec(inverse, score) - direction * derivative
    decrement = dot(correction, score)
    deficit = deficit - 0.5 * decrement
    root = np.sqrt(deficit + np.abs(deficit))
    return root, derivative, tangent, correction, decrement, log_determinant + np.log(variance)
