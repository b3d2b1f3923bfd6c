"""The robust search for limits and test statistics: trace each profile to a segment, and interpolate within that.

A segment between two knots is bisected until the statistic is nearly linear on it. A limit and a test only choose which
half to keep, so both read one monotone function, which depends on neither the level nor the value tested.
`numerics.roots` is not used, because each evaluation must start from a neighboring point of the path.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator

import numpy as np

from wilks.inference.path_statistic import Statistic
from wilks.inference.path_tracer import MAX_KNOTS, MAX_STATISTIC, PathSearchResult, PathTracer
from wilks.numerics.arrays import Array, any_true
from wilks.optimize.profile_path import PathPoint, ProfilePath

_StopRule = Callable[[Array, Array, Array], Array]
"""(indices, the target, the statistic) at some knots -> whether each is beyond the point that is sought."""

_LINEARITY_TOLERANCE = 0.025
"""A linear segment's statistic is this close to its interpolant, which changes a p-value of 0.05 by 0.003."""
_TOLERANCE_GROWTH_START = 4.0
"""Beyond a statistic of this size no p-value matters, so the tolerance grows with its square."""
_MAX_BISECTIONS = 14
"""Locates a discontinuity of the statistic to within 1e-4 of the distance between two knots."""
_MAX_FAILURES, _MAX_CONSECUTIVE_FAILURES = 8, 4
"""Trials that may fail between two knots, each of which moves the next one closer to the inner end."""
_BISECTION_ALLOWANCE = 2.0
"""The work of a path and its bisections, each of which has two starts, as a multiple of that allowed for the path."""
_MIN_CENTRAL_FRACTION = 0.2
"""A trial that is closer than this fraction to an end of its segment does not show that the segment is linear."""
_MAX_SECANT_STEPS, _RESIDUAL_TOLERANCE = 8, 1e-7
"""A smooth statistic needs three steps. The tolerance is in standard errors: the maxima are no more accurate."""
_MAX_SLOPE_RATIO = 20.0
"""A secant whose slope differs from that of its segment by a larger factor shows rounding error."""


def trace_to_critical_values(
    path: ProfilePath, statistic: Statistic, critical_values: Array, profiles: Array, result: PathSearchResult
) -> None:
    """Write the first point of each of `profiles` at which `statistic` reaches its critical value into `result`."""
    tracer = PathTracer(path, statistic, profiles, result, lambda rows, _, start: start >= critical_values[rows])
    required = critical_values[profiles]

    def is_rejected(indices: Array | slice, _: object, statistics: Array) -> Array:
        return tracer.direction[indices] * (required[indices] - statistics) > 0

    segments = _Segments(tracer, is_rejected)
    # The end of a path is the limit if the values beyond it are rejected.
    result.open_direction[profiles[is_rejected(slice(None), None, tracer.extreme)]] = 0.0
    for indices, linear in segments.iterate_bisections():
        result.point[:, profiles[indices]] = segments.points[1][:, indices]
        _solve_by_secants(segments, linear, required, result)


def _solve_by_secants(segments: _Segments, indices: Array, required: Array, result: PathSearchResult) -> None:
    """Write the point of each linear segment at which the statistic is nearest to `required` into `result`."""
    slope = np.diff(segments.statistics, axis=0)[0]
    fraction = (required - segments.statistics[0]) / slope
    previous_fraction, previous_residual, min_residual = np.full((3, len(required)), np.inf)
    for _ in range(_MAX_SECANT_STEPS):
        if not len(indices):
            return
        points, _, statistics = segments.evaluate_fractions(indices, fraction[indices])
        residual = (statistics - required[indices]) / slope[indices]
        is_best = (np.abs(residual) < min_residual[indices]) & ~np.isnan(points[0])
        result.point[:, segments.tracer.profiles[indices[is_best]]] = points[:, is_best]
        min_residual[indices[is_best]] = np.abs(residual[is_best])
        ratio = (residual - previous_residual[indices]) / (fraction - previous_fraction)[indices]
        previous_fraction[indices], previous_residual[indices] = fraction[indices], residual
        step = residual / np.clip(np.nan_to_num(ratio, nan=1.0), 1 / _MAX_SLOPE_RATIO, _MAX_SLOPE_RATIO)
        fraction[indices] = np.clip(fraction[indices] - step, 0.0, 1.0)
        is_unsolved = np.abs(statistics - required[indices]) > _RESIDUAL_TOLERANCE
        indices = indices[is_unsolved & is_best & segments.is_linear[indices]]


def trace_to_values(
    path: ProfilePath, statistic: Statistic, values: Array, profiles: Array, result: PathSearchResult
) -> None:
    """Write the point and the monotone statistic at `values`, or at the end of a shorter path, into `result`."""
    tracer = PathTracer(path, statistic, profiles, result, lambda rows, target, _: values[rows] > target)
    required = values[profiles]
    tracer.finish_paths(np.flatnonzero(tracer.is_active & (tracer.target == required)))
    segments = _Segments(tracer, lambda rows, target, _: tracer.direction[rows] * (target - required[rows]) > 0)
    for indices, linear in segments.iterate_bisections():
        result.point[:, profiles[indices]] = segments.points[0][:, indices]
        result.statistic[profiles[indices]] = segments.statistics[0, indices]
        if len(linear):
            inner, outer = segments.targets[:, linear]
            points, is_valid, statistics = segments.evaluate_fractions(
                linear, (required[linear] - inner) / (outer - inner)
            )
            result.point[:, profiles[linear[is_valid]]] = points[:, is_valid]
            result.statistic[profiles[linear]] = statistics


class _Segments:
    """The segment of each path on which `is_beyond` becomes true. The first axis is its inner end, then its outer.

    Where it could not be made linear, the statistic keeps the inner value up to the outer end, which is conservative.
    """

    def __init__(self, tracer: PathTracer, is_beyond: _StopRule) -> None:
        self.tracer, self.is_beyond, count = tracer, is_beyond, len(tracer.profiles)
        self.points, self.tangents = np.full((2, 2, *tracer.point.shape), np.nan)
        self.targets, self.statistics = np.full((2, 2, count), np.nan)
        self.is_linear, self.splits_target = np.zeros((2, count), dtype=bool)
        """`splits_target` says whether the next trial halves the range of the target, rather than the chord."""
        self.trial_count, self.failure_count, self.consecutive_failure_count = np.zeros((3, count))
        for _ in range(MAX_KNOTS):
            if not any_true(tracer.is_active):
                break
            indices, knot, statistics = tracer.take_step()
            is_outer = is_beyond(indices, knot.target_value, statistics)
            self._store_ends(1, indices[is_outer], knot.select_batch(is_outer), statistics[is_outer])
            tracer.is_active[indices[is_outer]] = False
            tracer.advance(indices[~is_outer], knot.select_batch(~is_outer), statistics[~is_outer])
            tracer.abandon_paths(np.flatnonzero(tracer.is_active & tracer.find_exhausted_paths()))
        tracer.abandon_paths(np.flatnonzero(tracer.is_active))
        self.points[0], self.targets[0], self.statistics[0] = tracer.point, tracer.target, tracer.extreme
        self.tangents[0], outward = tracer.tangent, -tracer.direction
        outer = np.nan_to_num(self.statistics[1], posinf=MAX_STATISTIC, neginf=-MAX_STATISTIC)
        self.statistics[1] = outward * np.maximum(outward * outer, outward * tracer.extreme)

    def iterate_bisections(self) -> Iterator[tuple[Array, Array]]:
        """Yield the paths whose segments have been bisected, and those of them that are linear.

        The midpoint of an S-shaped segment can be on its chord, so it is bisected again if an evaluation shows that.
        """
        indices = np.flatnonzero(~np.isnan(self.targets[1]))
        while len(indices):
            self._bisect_segments(indices)
            yield indices, (linear := indices[self.is_linear[indices]])
            indices = linear[~self.is_linear[linear]]

    def _store_ends(self, sides: Array | int, indices: Array, knot: PathPoint, statistics: Array) -> None:
        self.points[sides, :, indices], self.targets[sides, indices] = knot.point.T, knot.target_value
        self.tangents[sides, :, indices], self.statistics[sides, indices] = knot.tangent.T, statistics

    def _compute_tolerance(self, indices: Array) -> Array:
        size = np.abs(self.statistics[:, indices]).min(0)
        tolerance: Array = _LINEARITY_TOLERANCE * np.maximum(size / _TOLERANCE_GROWTH_START, 1.0) ** 2
        return tolerance

    def _bisect_segments(self, indices: Array) -> None:
        """Halve each segment until the statistic is linear on it, or until too many trials have failed."""
        tracer, consecutive_count = self.tracer, self.consecutive_failure_count
        while True:
            self.is_linear[indices] |= np.ptp(self.statistics[:, indices], axis=0) < self._compute_tolerance(indices)
            has_ended = self.is_linear | (self.trial_count >= _MAX_BISECTIONS) | (self.failure_count > _MAX_FAILURES)
            has_ended |= tracer.find_exhausted_paths(_BISECTION_ALLOWANCE)
            if not len(indices := indices[~(has_ended | (consecutive_count > _MAX_CONSECUTIVE_FAILURES))[indices]]):
                return
            values = self._select_split_values(indices, consecutive_count[indices])
            trial, is_valid = self._maximize_at_values(indices, values, use_chord=consecutive_count[indices] > 0)
            ends, (inner, outer) = self.statistics[:, indices], self.targets[:, indices]
            fraction = (values - inner) / (outer - inner)
            statistics = np.clip(tracer.evaluate_statistic(indices, trial), ends.min(0), ends.max(0))
            shortfall = tracer.direction[indices] * (statistics - _interpolate_ends(ends, fraction))
            self.failure_count[indices] += ~is_valid
            # A trial that has not converged still bounds the profile from below.
            is_valid |= (shortfall > 0) & np.isfinite(trial.tangent).all(0)
            is_central = np.abs(fraction - 0.5) <= 0.5 - _MIN_CENTRAL_FRACTION
            self.is_linear[indices] = is_valid & is_central & (np.abs(shortfall) < self._compute_tolerance(indices))
            # A way of splitting that barely narrows the range of the statistic gives way to the other.
            is_lopsided = np.abs(statistics - ends).min(0) < _MIN_CENTRAL_FRACTION * np.ptp(ends, axis=0)
            self.splits_target[indices] ^= is_valid & is_lopsided
            valid, trial, statistics = indices[is_valid], trial.select_batch(is_valid), statistics[is_valid]
            is_outer = self.is_beyond(valid, trial.target_value, statistics)
            self._store_ends(is_outer.astype(np.intp), valid, trial, statistics)
            self.trial_count[indices] += 1
            consecutive_count[indices] = np.where(is_valid, 0, consecutive_count[indices] + 1)

    def _select_split_values(self, indices: Array, failure_count: Array) -> Array:
        """Return the target's value at the middle of each segment, or nearer to its inner end after failures."""
        targets, fraction = self.targets[:, indices], 0.5 ** np.maximum(failure_count, 1)
        on_chord = _interpolate_ends(self.points[..., indices], fraction)
        values = self.tracer.path.evaluate_target(on_chord, self.tracer.profiles[indices])[0]
        # Across a curved path, the chord can leave the range of the target that the segment spans.
        is_between = (values - targets[0]) * (targets[1] - values) > 0
        uses_chord = is_between & (failure_count != 1) & ~self.splits_target[indices]
        return np.where(uses_chord, values, _interpolate_ends(targets, fraction))

    def _maximize_at_values(self, indices: Array, values: Array, use_chord: Array | bool) -> tuple[PathPoint, Array]:
        """Return the constrained maxima at `values`, and whether they are valid.

        The ends of a segment may be on different branches, so each has two starts: on the inner end's tangent, and on
        the outer end's or on the chord.
        """
        tracer, points, targets = self.tracer, self.points[..., indices], self.targets[:, indices]
        steps, scale = self.tangents[..., indices] * (values - targets)[:, None], tracer.scale[:, indices]
        ratios = np.abs(steps / scale).max(1) / np.abs((points[1] - points[0]) / scale).max(0)
        inner, outer = points + steps / np.maximum(ratios, 1.0)[:, None]
        on_chord = _interpolate_ends(points, (values - targets[0]) / (targets[1] - targets[0]))
        starts = np.hstack([inner, np.where(use_chord, on_chord, outer)])
        trials, is_valid = tracer.maximize_trials(np.tile(indices, 2), starts, np.tile(values, 2))
        logliks, is_valid = np.fmax(trials.evaluation.value, -np.inf).reshape(2, -1), is_valid.reshape(2, -1)
        is_second = np.where(is_valid[0] == is_valid[1], logliks[1] > logliks[0], is_valid[1])
        return trials.select_batch(np.arange(len(indices)) + len(indices) * is_second), is_valid[0] | is_valid[1]

    def evaluate_fractions(self, indices: Array, fraction: Array) -> tuple[Array, Array, Array]:
        """Return the points at `fraction` of linear segments, whether they are maxima, and the statistic there."""
        ends, tolerance = self.statistics[:, indices], self._compute_tolerance(indices)
        values, interpolant = _interpolate_ends(self.targets[:, indices], fraction), _interpolate_ends(ends, fraction)
        trial, is_valid = self._maximize_at_values(indices, values, use_chord=False)
        statistics = np.clip(self.tracer.evaluate_statistic(indices, trial), ends.min(0), ends.max(0))
        statistics = np.where(is_valid, statistics, interpolant)
        self.is_linear[indices] = ~(np.abs(statistics - interpolant) > tolerance)
        return trial.point, is_valid, statistics


def _interpolate_ends(ends: Array, fraction: Array) -> Array:
    result: Array = ends[0] + fraction * (ends[1] - ends[0])
    return result
