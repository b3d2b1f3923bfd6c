"""Follow profile paths outward, knot by knot, and classify how each one ends.

The knots depend on neither the confidence level nor the value tested, and the statistic is made monotone along them.
So the limits and tests that are read from one path nest and agree, even where the likelihood is far from quadratic.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from wilks.inference.path_statistic import (
    MAX_SCORE_RESIDUAL,
    Statistic,
    compute_score_residual,
    find_regular_points,
    is_corrected_root,
)
from wilks.numerics.arrays import Array, any_true
from wilks.numerics.linalg import invert_absolute_eigenvalues, matvec
from wilks.optimize.diagnosis import mask_coordinates
from wilks.optimize.profile_path import NEAR_BOUNDARY_THRESHOLD, PathPoint, ProfilePath

DirectionRule = Callable[[Array, Array, Array], Array]
"""(profile indices, the target, the statistic) at a first knot -> whether to follow the path upward from there."""

MAX_KNOTS = 100
"""Enough doublings of the step to reach `_MAX_LINEAR_DISTANCE`, and as many shortened steps again."""
_MAX_OPERATION_COUNT, _MIN_ITERATION_LIMIT = 5e8, 120
"""A path is abandoned once its Newton iterations, at one evaluation each, have taken this many multiplications, and are
at least this many. Its maximizations are then crawling along a ridge, and seldom converge. A usual path needs 30."""
_MAX_LOG_DISTANCE = 100.0
"""A distance on a log or logit scale beyond which a path is open."""
_MAX_LINEAR_DISTANCE = 1e14
"""The same on an unbounded scale, in standard errors: beyond it the data are lost to rounding."""
_LARGE_DISTANCE = 30.0
"""In standard errors. A path that ends beyond this has run out of precision, not into a boundary."""
_FLAT_ROOT_CHANGE = 1e-5
"""A change in the likelihood root that may be the error of the constrained maximization."""
_CONVERGING_ROOT_CHANGE = 5e-3
"""A shrinking change below this shows that the root has an asymptote, and leaves less than 0.001 of a 5% p-value."""
_MAX_ROOT, _MIN_STATISTIC_RATIO = 20.0, 0.1
"""A statistic still below the second times a root beyond the first is bounded, and is soon lost to rounding error."""
_MIN_RISING_SLOPE = 0.01
"""A root that falls faster than this, per unit of the log of the distance from the estimate, is not on a plateau."""
_PROGRESSING_ROOT_CHANGE = 0.03
"""A root that changes by more than this between knots is not flat, however distant they are."""
_ROOT_SPACING, _RELATIVE_ROOT_SPACING = 0.75, 0.4
"""The change in the root between knots that the step size aims for: at least the first, and this fraction of it."""
_MIN_MOVEMENT = 0.1
"""A step is too long if the knot that it leads to has moved by less than this fraction of it."""
_MIN_BOUNDARY_STEP, _MIN_STEP = 1e-6, 1e-3
"""In standard errors: how accurately a boundary is located, since it is a limit, and how accurately any other end."""
_MAX_STRICT_FAILURES, _MAX_FAILED_MAXIMIZATIONS = 2, 4
"""Constrained maximizations that may fail before a slow one is accepted, and before the path ends."""
_MAX_RISE = 0.3
"""A search that has not converged, and exceeds the last knot's log-likelihood by this much, is diverging."""
_MAX_REJECTED_JUMPS, _JUMP_TOLERANCE = 3, 0.05
"""How often a step is shortened because the log-likelihood fell by this much more than its derivatives explain."""
_MAX_JUMP_STEP = 0.25
"""In standard errors. A longer step is always shortened then, since its start may have left a curved path."""
_SINGULAR_SCORE_RESIDUAL = 1e6
"""Beyond this score along the constraint, the search has stalled at an endpoint where the density is unbounded."""
_ARTIFACT_RATIO = 20.0
"""A statistic that changes this many times faster than the root, and exceeds it, shows rounding error on a plateau."""
MAX_STATISTIC = 1e3
"""Beyond any critical value. It replaces an infinite statistic at a knot, whose differences would be NaN."""


@dataclass
class PathSearchResult:
    """For each profile, the point that was sought, or else the end of its path; NaN if it has no start."""

    point: Array
    statistic: Array
    """The statistic at `point`, or its most extreme value before. Infinite if the path ends at a boundary."""
    open_direction: Array
    """1 or -1 where the target can increase or decrease without the statistic changing any further."""
    has_asymptote: Array
    """Whether the target of an open profile had converged to a finite value."""
    is_abandoned: Array
    """Whether an open profile ended only because no further constrained maximum was found."""
    better_point: Array
    """A point with a higher likelihood than the maximum, if one was found; otherwise NaN."""

    @staticmethod
    def create_empty(shape: tuple[int, ...]) -> PathSearchResult:
        arrays = np.full((2 * shape[0] + 1, shape[1]), np.nan)
        flags = np.zeros(shape[1]), np.zeros(shape[1], dtype=bool), np.zeros(shape[1], dtype=bool)
        return PathSearchResult(arrays[: shape[0]], arrays[-1], *flags, arrays[shape[0] : -1])


class PathTracer:
    """The last accepted knot of each of `profiles`. The end of a path is written to `result`."""

    def __init__(
        self,
        path: ProfilePath,
        statistic: Statistic,
        profiles: Array,
        result: PathSearchResult,
        is_upward: DirectionRule,
    ) -> None:
        self.path, self.compute_statistic, self.profiles, self.result = path, statistic, profiles, result
        count, indices = len(profiles), np.arange(len(profiles))
        self.scale, self.step_size = path.coordinate_scale[:, profiles], np.ones(count)
        self.point, self.tangent = np.empty((2, *self.scale.shape))
        self.target, self.loglik, self.derivative, self.root, self.excess = np.empty((5, count))
        """The profile at the knot. `excess` is the statistic minus the root."""
        self.is_inactive, self.is_active = np.zeros(self.scale.shape, dtype=bool), np.ones(count, dtype=bool)
        self.previous_step_size, self.target_change, self.root_change = np.zeros((3, count))
        self.decay_count, self.failure_count, self.jump_count, self.max_root = np.zeros((4, count))
        self.has_fold, self.has_just_failed, self.has_asymptote, self.has_reversed = np.zeros((4, count), dtype=bool)
        self._iteration_counts = np.zeros(len(path.groups), dtype=np.intp)

        argmax, self.is_interior = path.argmax[:, profiles], path.find_interior_profiles()[profiles]
        gradient = path.evaluate_target(argmax, profiles)[1]
        start = path.evaluate_point(argmax, profiles, gradient * self.scale**2, is_on_path=True)
        start = start._replace(signed_root=np.zeros(count))
        is_saturated = path.is_target_saturated(start.target_value, gradient, profiles)
        self.extreme = np.where(is_saturated, 0.0, np.clip(statistic(start), -MAX_STATISTIC, MAX_STATISTIC))
        """The most extreme value of the statistic at any knot so far."""
        self._store_knots(indices, start, self.extreme)
        self.direction = np.where(is_upward(profiles, self.target, self.extreme), 1.0, -1.0)
        is_linear = np.array([isinstance(target, np.ndarray) for target in path.targets])[path.target_indices[profiles]]
        unboundedness = path.maximum.classify_unboundedness(gradient * self.direction, path.groups[profiles])
        # A nonlinear target may have an asymptote, so only the search can determine its open limit.
        self.unboundedness = np.where(is_linear, unboundedness, np.minimum(unboundedness, 0))
        self._mark_open(np.flatnonzero(self.unboundedness > 0))
        self.is_active &= ~np.isnan(self.extreme)
        if len(indices := np.flatnonzero(self.unboundedness < 0)):
            # The maximum is at infinity, where the likelihood is too flat to follow.
            self._restart_paths(indices, 0 * argmax[:, indices], is_upward)
        if len(indices := np.flatnonzero(is_saturated & (self.unboundedness == 0))):
            entry = path.find_unsaturated_points(profiles[indices])
            change = path.evaluate_target(entry, profiles[indices])[0] - self.target[indices]
            is_inward = self.direction[indices] * change > 0
            self.has_asymptote[indices] = np.isnan(entry[0])  # The target is constant.
            self._mark_open(indices[~is_inward])
            self.abandon_paths(
                indices[is_inward][~self._restart_paths(indices[is_inward], entry[:, is_inward], is_upward)]
            )

    def _restart_paths(self, indices: Array, point: Array, is_upward: DirectionRule) -> Array:
        """Make the first knot the constrained maximum at the target's value at `point`; return where there is one."""
        if not len(indices):
            return np.zeros(0, dtype=bool)
        start, converged = self.path.maximize_constrained(point, self.profiles[indices])
        start, indices = start.select_batch(converged), indices[converged]
        if len(indices):
            statistic = self.compute_statistic(start)
            self.extreme[indices] = statistic = np.where(np.isnan(statistic), start.signed_root, statistic)
            self._store_knots(indices, start, statistic)
            self.direction[indices] = np.where(is_upward(start.profile_indices, start.target_value, statistic), 1, -1)
        return converged

    def _store_knots(self, indices: Array, knot: PathPoint, statistic: Array) -> None:
        self.point[:, indices], self.tangent[:, indices] = knot.point, knot.tangent
        self.target[indices], self.loglik[indices] = knot.target_value, knot.evaluation.value
        self.derivative[indices], self.root[indices] = knot.profile_derivative, knot.signed_root
        self.excess[indices] = statistic - knot.signed_root
        self.is_inactive[:, indices] = is_inactive = self.path.find_inactive_coordinates(knot)
        if any_true(has_inactive := np.logical_or.reduce(is_inactive)):
            # The path continues in the limiting model, whose tangent is unrelated to that of the other coordinates.
            information = mask_coordinates(knot.evaluation.information, is_inactive)[..., has_inactive]
            gradient = np.where(is_inactive, 0.0, knot.gradient)[:, has_inactive]
            self.tangent[:, indices[has_inactive]] = matvec(invert_absolute_eigenvalues(information), gradient)

    def evaluate_statistic(self, indices: Array, trial: PathPoint) -> Array:
        """Return the statistic at `trial`. Where it is undefined, it differs from the root as at the last knot."""
        statistic = self.compute_statistic(trial)
        # A statistic's expansion needs a stationary point, which a supremum at a kink or a singularity is not.
        statistic = np.where(compute_score_residual(self.path, trial) > MAX_SCORE_RESIDUAL, np.nan, statistic)
        is_regular = self.is_interior[indices] & find_regular_points(
            self.path, self.compute_statistic, trial, statistic
        )
        is_regular &= np.isfinite(statistic)
        return np.where(is_regular, statistic, self._regularize_statistic(indices, trial, statistic))

    def _regularize_statistic(self, indices: Array, trial: PathPoint, statistic: Array) -> Array:
        """Replace the values of the statistic that the last knot shows to be rounding error or a failed expansion."""
        root, is_defined = trial.signed_root, ~np.isnan(statistic)
        previous = self.root[indices] + self.excess[indices]
        is_artifact = np.abs(statistic - previous) > _ARTIFACT_RATIO * np.abs(root - self.root[indices]) + 0.1
        is_artifact &= np.abs(statistic) > np.maximum(np.abs(root), np.abs(previous))
        bounded = np.copysign(np.maximum(np.abs(root), np.abs(previous)), statistic)
        statistic = np.select([~is_defined, is_artifact], [root + self.excess[indices], bounded], statistic)
        if not is_corrected_root(self.compute_statistic):
            return statistic
        outward, max_root = -self.direction[indices], self.max_root[indices]
        # A correction that grows faster than the root is no longer small, so the last knot's replaces it.
        has_reversed = self._detect_reversals(indices, root, statistic)
        statistic = np.where(has_reversed, root + self.excess[indices], statistic)
        # No expansion about the estimate holds where the profile rises again, so there the root itself decides.
        slope = trial.profile_derivative * (trial.target_value - self.path.estimate[trial.profile_indices])
        is_rising = (slope > _MIN_RISING_SLOPE * np.abs(root)) & is_defined & self.is_interior[indices]
        is_rising &= ~self._is_distant(indices)
        is_rising |= outward * root < max_root - _PROGRESSING_ROOT_CHANGE
        max_root = np.where(max_root > 0, np.maximum(max_root, outward * root), 0.0)
        return np.where(is_rising & (max_root > 0), outward * np.maximum(outward * statistic, max_root), statistic)

    def _detect_reversals(self, indices: Array, root: Array, statistic: Array) -> Array:
        """Return the paths on which the statistic has turned back, here or at a knot, while the root grew."""
        direction, root_change = self.direction[indices], root - self.root[indices]
        change = statistic - self.root[indices] - self.excess[indices]
        has_reversed: Array = self.has_reversed[indices] | ((direction * change > 0) & (direction * root_change < 0))
        return has_reversed

    def maximize_trials(self, indices: Array, start: Array, values: Array) -> tuple[PathPoint, Array]:
        """Return the constrained maxima at `values` near `start`, and whether they are valid."""
        path, profiles = self.path, self.profiles[indices]
        # On a boundary's plateau the gradient cannot show that the maximum has left it, so start before the plateau.
        clipped = np.clip(start, -NEAR_BOUNDARY_THRESHOLD, NEAR_BOUNDARY_THRESHOLD)
        start = np.where(self.is_inactive[:, indices], clipped, start)
        ceiling = self.loglik[indices] + _MAX_RISE
        trial, converged = path.maximize_constrained(start, profiles, values, ceiling, self._iteration_counts)
        # After repeated shortening the start is so near the path that a search which merely crawls has little to gain.
        converged |= (self.failure_count[indices] >= _MAX_STRICT_FAILURES) & (trial.evaluation.value < ceiling)
        is_singular = compute_score_residual(path, trial) > _SINGULAR_SCORE_RESIDUAL
        self.has_fold[indices] |= is_singular
        converged &= ~is_singular
        is_better = path.exceeds_maximum(trial) & np.isnan(self.result.better_point[0, profiles])
        self.result.better_point[:, profiles[is_better]] = trial.point[:, is_better]
        return trial, converged & np.isfinite(trial.signed_root) & np.isfinite(trial.tangent).all(0)

    def find_exhausted_paths(self, allowance: float = 1.0) -> Array:
        """Return the paths that have used this multiple of their work. No other path or level affects that."""
        counts = self._iteration_counts[self.profiles] / allowance
        if not any_true(is_exhausted := counts > _MIN_ITERATION_LIMIT):
            return is_exhausted
        is_exhausted &= counts * self.path.count_evaluation_operations(self.profiles) > _MAX_OPERATION_COUNT
        return is_exhausted

    def take_step(self) -> tuple[Array, PathPoint, Array]:
        """Try one more knot on each active path. Return the indices that have one, the knots, and their statistics.

        The caller passes those that it accepts to `advance`.
        """
        indices = np.flatnonzero(self.is_active)
        profiles, direction, target = self.profiles[indices], self.direction[indices], self.target[indices]
        heading = self.tangent[:, indices] * direction
        heading /= np.abs(heading / self.scale[:, indices]).max(0)
        self.step_size[indices] = np.fmin(self.step_size[indices], (3 * self.path.max_step / np.abs(heading)).min(0))
        step = self.step_size[indices] * heading
        values, gradient, _ = self.path.evaluate_target(self.point[:, indices] + step, profiles)
        # A step along the tangent of a curved path may move the target backward, past a pole, or onto a plateau.
        is_blocked = self.path.is_target_saturated(values, gradient, profiles) | (direction * (values - target) < 0)
        start = np.where(is_blocked, np.nan, self.point[:, indices] + step)
        trial, is_valid = self.maximize_trials(indices, start, values)
        is_lower = is_valid & self._detect_jumps(indices, trial)
        is_jump = is_lower & (
            (self.jump_count[indices] < _MAX_REJECTED_JUMPS) | (self.step_size[indices] > _MAX_JUMP_STEP)
        )
        self.jump_count[indices] += is_jump
        # A jump that persists is a discontinuity of the likelihood, or far along a ridge a failed maximization.
        is_valid &= is_jump | ~(is_lower & self._is_distant(indices))
        if any_true(has_failed := ~is_valid | is_jump):
            self._shorten_steps(
                indices[has_failed], trial.select_batch(has_failed), is_blocked[has_failed], is_jump[has_failed]
            )
        indices, trial = indices[~has_failed], trial.select_batch(~has_failed)
        statistic = self.evaluate_statistic(indices, trial) if len(indices) else np.zeros(0)
        return indices, trial, statistic

    def _detect_jumps(self, indices: Array, trial: PathPoint) -> Array:
        """Return the trials that appear to be on a lower branch of constrained maxima than the last knot."""
        change = trial.target_value - self.target[indices]
        steepest = np.minimum(np.minimum(self.derivative[indices] * change, trial.profile_derivative * change), 0.0)
        result: Array = trial.evaluation.value - self.loglik[indices] < 2 * steepest - _JUMP_TOLERANCE
        return result

    def _is_distant(self, indices: Array) -> Array:
        """Return the paths whose last knot is beyond `_LARGE_DISTANCE`."""
        distance = (self.point[:, indices] - self.path.argmax[:, self.profiles[indices]]) / self.scale[:, indices]
        result: Array = np.abs(distance).max(0) > _LARGE_DISTANCE
        return result

    def _shorten_steps(self, indices: Array, trial: PathPoint, is_blocked: Array, is_jump: Array) -> None:
        """Shorten the step after a failed trial, and classify the end of a path that cannot be continued."""
        point, scale, is_feasible = self.point[:, indices], self.scale[:, indices], np.isfinite(trial.evaluation.value)
        self.step_size[indices] /= 4
        self.has_just_failed[indices] = True
        self.failure_count[indices] += is_feasible & ~is_jump
        # The constrained likelihood has lost its local maximum, and rises toward a singularity or along a ridge.
        has_diverged = (trial.evaluation.value > self.loglik[indices]) | (np.abs(trial.point - point) > scale).any(0)
        self.has_fold[indices] |= is_feasible & ~is_jump & has_diverged
        is_distant = self._is_distant(indices)
        is_boundary = ~(is_feasible | is_blocked | is_distant | self.has_fold[indices])
        has_ended = ~(self.step_size[indices] >= np.where(is_boundary, _MIN_BOUNDARY_STEP, _MIN_STEP))
        distance = np.abs(self.target[indices] - self.path.estimate[trial.profile_indices])
        has_ended |= is_boundary & (np.abs(trial.target_value - self.target[indices]) < _MIN_BOUNDARY_STEP * distance)
        has_ended |= self.failure_count[indices] >= _MAX_FAILED_MAXIMIZATIONS
        self.has_asymptote[indices] &= is_distant & ~is_blocked
        at_boundary = indices[has_ended & is_boundary]
        self.extreme[at_boundary] = -self.direction[at_boundary] * np.inf
        self.finish_paths(at_boundary)
        is_open = (is_blocked | is_distant | self.has_fold[indices]) & (self.unboundedness[indices] == 0)
        # r* fails as the path nears a singularity, so beyond it the likelihood root may still reject.
        folded = indices[has_ended & ~is_boundary & self.has_fold[indices]]
        size = np.maximum(-self.direction[folded] * self.extreme[folded], self.max_root[folded])
        self.extreme[folded] = -self.direction[folded] * size
        self._mark_open(indices[has_ended & ~is_boundary & is_open])
        self.abandon_paths(indices[has_ended & ~is_boundary & ~is_open])

    def advance(self, indices: Array, knot: PathPoint, statistic: Array) -> None:
        """Accept `knot`, choose the next step size, and end the paths whose root has converged."""
        root_change, direction = np.abs(knot.signed_root - self.root[indices]), self.direction[indices]
        is_open = self._detect_open_paths(indices, knot, root_change)
        is_open |= np.abs(knot.signed_root) > np.maximum(_MAX_ROOT, np.abs(statistic) / _MIN_STATISTIC_RATIO)
        spacing = np.maximum(_ROOT_SPACING, _RELATIVE_ROOT_SPACING * np.abs(knot.signed_root))
        self.previous_step_size[indices] = self.step_size[indices]
        factor = np.clip(spacing / root_change, 0.3, 2.0 - self.has_just_failed[indices])
        # Where the path curves away from its tangent, a long step changes the target less than a short one.
        movement = np.abs((knot.point - self.point[:, indices]) / self.scale[:, indices]).max(0)
        self.step_size[indices] *= np.where(movement < _MIN_MOVEMENT * self.step_size[indices], 0.25, factor)
        self.has_just_failed[indices] = False
        self.has_reversed[indices] = self._detect_reversals(indices, knot.signed_root, statistic)
        self.max_root[indices] = np.maximum(self.max_root[indices], -direction * knot.signed_root)
        self.extreme[indices] = direction * np.minimum(direction * self.extreme[indices], direction * statistic)
        self._store_knots(indices, knot, statistic)
        self._mark_open(indices[is_open & (self.unboundedness[indices] == 0)])

    def _detect_open_paths(self, indices: Array, knot: PathPoint, root_change: Array) -> Array:
        """Return the paths whose root has converged, or which have gone too far for it to change."""
        target_change, previous_change = np.abs(knot.target_value - self.target[indices]), self.root_change[indices]
        is_comparable = self.step_size[indices] >= self.previous_step_size[indices]
        is_shrinking = target_change < 0.5 * self.target_change[indices]
        self.has_asymptote[indices] = np.where(is_comparable, is_shrinking, self.has_asymptote[indices])
        self.decay_count[indices] = np.where(root_change < 0.75 * previous_change, self.decay_count[indices] + 1, 0)
        self.root_change[indices], self.target_change[indices] = root_change, target_change
        # Far along a ridge rounding dominates, so a root that is clearly converging is not followed there.
        is_converging = (self.decay_count[indices] >= 2) & ~is_shrinking & (root_change < _CONVERGING_ROOT_CHANGE)
        boundary_signs = self.path.maximum.boundary_signs[:, knot.groups]
        is_inward = ((knot.point - self.point[:, indices]) * boundary_signs).sum(0) < -0.5
        is_flat = ((root_change < _FLAT_ROOT_CHANGE) | is_converging) & (self.step_size[indices] >= 4)
        is_flat &= ~(is_inward & (np.abs(knot.signed_root) < 0.1))
        # From a maximum far along a ridge the crossing is distant too, so a root that progresses gets more room.
        is_progressing = root_change > np.clip(previous_change, _FLAT_ROOT_CHANGE, _PROGRESSING_ROOT_CHANGE)
        max_distance = np.where(
            self.path.max_step < np.inf,
            _MAX_LOG_DISTANCE * (1 + 3 * is_progressing),
            _MAX_LINEAR_DISTANCE * self.scale[:, indices],
        )
        is_distant = (np.abs(knot.point - self.path.argmax[:, knot.profile_indices]) > max_distance).any(0)
        result: Array = is_flat | is_distant
        return result

    def _mark_open(self, indices: Array) -> None:
        self.result.open_direction[self.profiles[indices]] = self.direction[indices]
        self.result.has_asymptote[self.profiles[indices]] = self.has_asymptote[indices]
        self.finish_paths(indices)

    def abandon_paths(self, indices: Array) -> None:
        """End paths that cannot be continued. No value beyond is rejected more strongly, which is conservative."""
        self.has_asymptote[indices], self.result.is_abandoned[self.profiles[indices]] = False, True
        self._mark_open(indices)

    def finish_paths(self, indices: Array) -> None:
        """Record the last knot of these paths as their result."""
        profiles = self.profiles[indices]
        self.result.point[:, profiles], self.result.statistic[profiles] = self.point[:, indices], self.extreme[indices]
        self.is_active[indices] = False
