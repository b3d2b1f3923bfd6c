"""Intervals and tests from a statistic on the profile path. The likelihood root gives profile-likelihood ones."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np

from wilks.errors import format_list, warn_caller
from wilks.inference.inverter import evaluate_statistic, invert_statistic
from wilks.inference.normal_statistic import NormalStatisticMethod
from wilks.inference.path_statistic import Statistic, get_likelihood_root
from wilks.inference.path_tracer import PathSearchResult
from wilks.inference.profiled_target import IS_RETRYING, PathEnds, ProfiledTarget
from wilks.inference.targets import Quantity, compute_estimates_and_errors
from wilks.inference.wald import LIMIT_SIGNS
from wilks.models.search import find_local_maximum
from wilks.models.simulation.replicates import IS_SIMULATING
from wilks.models.solution import Solution, has_rows
from wilks.numerics.arrays import Array, Numeric, all_true, any_true
from wilks.numerics.lazy_import import LazyModule
from wilks.numerics.tolerances import LOGLIK_TOLERANCE
from wilks.optimize.diagnosis import Status
from wilks.optimize.profile_path import Maximum, ProfilePath

if TYPE_CHECKING:
    from wilks.inference import endpoint_profile_fallback, region_range, rival_maxima
    from wilks.models import endpoint_grid, evaluation_cost
else:
    endpoint_grid = LazyModule("wilks.models.endpoint_grid")
    evaluation_cost = LazyModule("wilks.models.evaluation_cost")
    region_range = LazyModule("wilks.inference.region_range")
    endpoint_profile_fallback = LazyModule("wilks.inference.endpoint_profile_fallback")
    rival_maxima = LazyModule("wilks.inference.rival_maxima")

_MAX_CHUNK_ELEMENTS = 2**13
"""The size of a chunk's information matrices at which the work on them stays in cache."""
_MAX_RESTART_ITERATIONS = 40
"""From a point above the fit, a longer maximization is following a ridge and reaches no interior maximum."""
_UNUSED_CRITICAL_VALUE = 0.2
"""Keeps a path whose limit is already known near the estimate, where it is regular."""


def build_maximum(solution: Solution) -> Maximum:
    """Return the maximum of the solution's objective, from which profile paths start."""
    objective, point, signs = solution.objective, solution.point, solution.boundary_signs
    value = objective(point, solution.group_indices).value if solution.objective_factory else solution.loglik
    return Maximum(
        objective,
        point,
        value,
        solution.covariance,
        signs,
        solution.classify_recession_directions,
        solution.has_profile_branches,
        lambda: evaluation_cost.count_call_operations(solution.model),
    )


def iterate_group_chunks(solution: Solution) -> Iterator[tuple[Array, Solution]]:
    """Yield the indices and the solution of the usable groups, in chunks that fit in cache and share coordinates."""
    size, masks = max(1, _MAX_CHUNK_ELEMENTS // max(1, len(solution.point)) ** 2), [solution.is_usable]
    if solution.model.has_parameter_dependent_support:
        has_threshold = endpoint_grid.find_threshold_groups(solution)
        masks = [has_threshold, solution.is_usable & ~has_threshold]
    for groups in map(np.flatnonzero, masks):
        for start in range(0, len(groups), size):
            yield groups[start : start + size], solution.select_groups(groups[start : start + size])


def _select_path_coordinates(solution: Solution) -> Solution:
    """Return the same maxima in the coordinates in which their paths are traced."""
    return endpoint_grid.straighten_paths(solution) if solution.model.has_parameter_dependent_support else solution


class ProfilePathMethod(NormalStatisticMethod):
    """A method defined by a statistic on the profile path that is standard normal at the target's true value."""

    name = "profile"
    approximates_likelihood_root = True
    """Whether the likelihood root may replace the statistic where a nuisance parameter is on a boundary."""

    def __init__(self, build_statistic: Callable[[Solution, ProfilePath], Statistic]) -> None:
        self.build_statistic = build_statistic

    def find_limits(self, solution: Solution, quantities: Sequence[Quantity], critical_values: Array) -> Array:
        critical_values = critical_values + np.zeros((len(quantities), 2, len(solution.status)))
        # A higher point on another branch may be a spike, which the model's own search has rejected.
        limits = self.find_local_limits(solution, quantities, critical_values, not solution.has_profile_branches)
        if self._has_rivals(solution) and (
            rivals := rival_maxima.find_rivals(solution, np.fmax.reduce(np.abs(critical_values), (0, 1)))
        ):
            return rival_maxima.widen_limits((self, PROFILE), rivals, quantities, critical_values, limits)
        return limits

    def _has_rivals(self, solution: Solution) -> bool:
        return solution.is_multimodal and self.approximates_likelihood_root

    def find_local_limits(
        self, solution: Solution, quantities: Sequence[Quantity], critical_values: Array, allow_restart: bool
    ) -> Array:
        """Return the limits on the paths from the solution's own maximum, or if `allow_restart` from a higher one."""
        limits = [
            self._find_group_limits(each, quantities[span], critical_values[span], allow_restart and each is solution)
            for span, each in solution.partition_targets(quantities)
        ]
        return np.concatenate(limits)

    def _find_group_limits(
        self, solution: Solution, quantities: Sequence[Quantity], critical_values: Array, allow_restart: bool
    ) -> Array:
        """Return the limits in each usable group, and NaN in the others."""
        if len(solution.status) == 1 and solution.is_usable[0]:
            return self._find_chunk_limits(solution, quantities, critical_values, allow_restart)
        limits = np.full(critical_values.shape, np.nan)
        for groups, chunk in iterate_group_chunks(solution):
            limits[..., groups] = self._find_chunk_limits(
                chunk, quantities, critical_values[..., groups], allow_restart
            )
        return limits

    def _find_chunk_limits(
        self, solution: Solution, quantities: Sequence[Quantity], critical_values: Array, allow_restart: bool
    ) -> Array:
        """Return the range over the confidence region where a target is irregular, and elsewhere its path's limits."""
        if all(quantity.parameter_name for quantity in quantities):
            return self._find_path_limits(solution, quantities, critical_values, allow_restart)
        ranges = region_range.find_limits(
            solution, build_maximum(solution), quantities, self.build_statistic, critical_values
        )
        if not any_true(needs_path := np.isnan(ranges)):
            return ranges
        critical_values = np.where(needs_path, critical_values, _UNUSED_CRITICAL_VALUE)
        return np.where(
            needs_path, self._find_path_limits(solution, quantities, critical_values, allow_restart), ranges
        )

    def _find_path_limits(
        self, solution: Solution, quantities: Sequence[Quantity], critical_values: Array, allow_restart: bool
    ) -> Array:
        """Solve for all limits as one batch of profiles, ordered by quantity, side and group."""
        original, solution = solution, _select_path_coordinates(solution)
        targets = [ProfiledTarget.from_quantity(solution, quantity) for quantity in quantities]
        path_targets, size = [target.path_target for target in targets], 2 * len(solution.status)
        path = ProfilePath(build_maximum(solution), path_targets, *_index_profiles(*critical_values.shape))
        oriented = critical_values.copy()
        for index, target in enumerate(targets):
            if target.is_decreasing is not None:
                oriented[index] = np.where(target.is_decreasing, -oriented[index, ::-1], oriented[index])
        search = invert_statistic(path, self.build_statistic(solution, path), oriented.ravel())
        limits, has_boundary = np.empty(critical_values.shape), any_true(solution.boundary_signs)
        for index, target in enumerate(targets):
            limits[index] = target.extract_limits(path, search, slice(size * index, size * (index + 1)))
            if has_boundary:
                limits[index][:, ~solution.can_profile(target.target)] = np.nan
        if any_true(search.open_direction) or not all_true(np.isfinite(search.point)):
            for index, target in enumerate(targets):
                ends = target.extract_ends(path, search, slice(size * index, size * (index + 1)))
                if solution.model.has_parameter_dependent_support:
                    fallback = endpoint_profile_fallback.EndpointFallback(original, self, PROFILE)
                    fallback.fill_limits(target.quantity, critical_values[index], ends, limits[index])
                _warn_of_abandoned_paths(target.quantity, ends)
        if allow_restart and (better := _find_better_maximum(original, solution, quantities, path, search)):
            groups, refit, estimates = better
            restarted = self._find_chunk_limits(refit, quantities, critical_values[..., groups], False)
            # A model of rows has searched for other maxima, so this one is remote, and a test on the opposite side of
            # the estimate never reaches it. That side keeps its limit, as does one that would exclude the estimate.
            positions = restarted
            if has_rows(original):
                positions = compute_estimates_and_errors(refit, quantities)[0][:, None]
            is_kept = LIMIT_SIGNS * (positions - estimates[:, None]) < 0
            limits[..., groups] = np.where(is_kept, limits[..., groups], restarted)
        return limits

    def compute_statistics(self, solution: Solution, quantities: Sequence[Quantity], value: Numeric) -> Array:
        statistics = self.compute_local_statistics(solution, quantities, value, not solution.has_profile_branches)
        if self._has_rivals(solution) and (
            rivals := rival_maxima.find_rivals(solution, np.fmax.reduce(np.abs(statistics)))
        ):
            values = value + np.zeros(len(solution.status))
            return rival_maxima.shrink_statistics((self, PROFILE), rivals, quantities, values, statistics)
        return statistics

    def compute_local_statistics(
        self, solution: Solution, quantities: Sequence[Quantity], value: Numeric, allow_restart: bool
    ) -> Array:
        """Return the statistics that `find_local_limits` inverts, as a batch by quantity and group."""
        values = value + np.zeros(len(solution.status))
        statistics = np.full((len(quantities), len(values)), np.nan)
        for span, concentrated in solution.partition_targets(quantities):
            for groups, chunk in iterate_group_chunks(concentrated):
                statistics[span, groups] = self._compute_chunk_statistics(
                    chunk, quantities[span], values[groups], allow_restart and concentrated is solution
                )
        return statistics

    def _compute_chunk_statistics(
        self, solution: Solution, quantities: Sequence[Quantity], values: Array, allow_restart: bool
    ) -> Array:
        """Return the statistics that `_find_chunk_limits` inverts."""
        if all(quantity.parameter_name for quantity in quantities):
            return self._compute_path_statistics(solution, quantities, values, allow_restart)
        statistics = region_range.compute_statistics(
            solution, build_maximum(solution), quantities, self.build_statistic, values
        )
        if len(groups := np.flatnonzero((needs_path := np.isnan(statistics)).any(0))):
            subset = solution.select_groups(groups)
            on_path = self._compute_path_statistics(subset, quantities, values[groups], allow_restart)
            statistics[needs_path] = on_path[needs_path[:, groups]]
        return statistics

    def _compute_path_statistics(
        self, solution: Solution, quantities: Sequence[Quantity], values: Array, allow_restart: bool
    ) -> Array:
        """Evaluate all statistics as one batch of profiles, ordered by quantity and group."""
        original, solution = solution, _select_path_coordinates(solution)
        targets = [ProfiledTarget.from_quantity(solution, quantity) for quantity in quantities]
        pairs = [target.convert_to_path(solution, values) for target in targets]
        path_targets, size = [target.path_target for target, _ in pairs], len(values)
        path = ProfilePath(build_maximum(solution), path_targets, *_index_profiles(len(quantities), 1, size))
        path_values = np.concatenate([path_values for _, path_values in pairs])
        search = evaluate_statistic(path, self.build_statistic(solution, path), path_values)
        statistics = np.empty((len(quantities), size))
        for index, (target, _) in enumerate(pairs):
            profiles = slice(size * index, size * (index + 1))
            statistics[index] = target.extract_statistic(path, search, values, profiles)
            if any_true(solution.boundary_signs):
                statistics[index, ~solution.can_profile(target.target)] = np.nan
            if any_true(search.open_direction[profiles]) or any_true(np.isnan(statistics[index])):
                ends = target.extract_ends(path, search, profiles)
                if solution.model.has_parameter_dependent_support:
                    fallback = endpoint_profile_fallback.EndpointFallback(original, self, PROFILE)
                    fallback.fill_statistic(target.quantity, values, ends, statistics[index])
                _warn_of_abandoned_paths(target.quantity, ends)
        if allow_restart and (better := _find_better_maximum(original, solution, quantities, path, search)):
            groups, refit, estimates = better
            restarted = self._compute_chunk_statistics(refit, quantities, values[groups], False)
            # The statistic stays monotone, also between the two maxima.
            signs = np.sign(estimates - values[groups])
            statistics[:, groups] = signs * np.maximum(signs * restarted, signs * statistics[:, groups])
        return statistics


class _LikelihoodRootMethod(ProfilePathMethod):
    is_zero_at_estimate = True


PROFILE: ProfilePathMethod = _LikelihoodRootMethod(lambda solution, path: get_likelihood_root)


@lru_cache(maxsize=16)
def _index_profiles(quantity_count: int, side_count: int, group_count: int) -> tuple[Array, Array]:
    """Return the quantity and the group of each profile, as read-only arrays."""
    indices = np.indices((quantity_count, side_count, group_count)).reshape(3, -1)
    indices.setflags(write=False)
    return indices[0], indices[2]


def _warn_of_abandoned_paths(quantity: Quantity, ends: PathEnds) -> None:
    """Warn if a result is conservative because its path could not be continued."""
    if any_true(ends.is_abandoned) and not (IS_SIMULATING.get() or IS_RETRYING.get()):
        warn_caller(
            f"The profile likelihood of {quantity.label} could not be followed beyond "
            f"{ends.values[ends.is_abandoned][0]:.4g}. The result is conservative: it assumes no further decrease."
        )


def _find_better_maximum(
    solution: Solution, traced: Solution, quantities: Sequence[Quantity], path: ProfilePath, search: PathSearchResult
) -> tuple[Array, Solution, Array] | None:
    """Return the groups in which a profile of `traced` led to a higher interior maximum, and their solution there.

    The last result is the original estimates, (quantities, those groups).
    """
    if solution.objective_factory or not any_true(is_better := np.isfinite(search.better_point[0])):
        return None
    groups, first = np.unique(path.groups[is_better], return_index=True)
    model, start = solution.select_groups(groups).model, search.better_point[:, is_better][:, first]
    if traced is not solution:
        start = endpoint_grid.convert_coordinates(start, traced.select_groups(groups).model, model)
    refit = find_local_maximum(solution.specification, model, start, max_iterations=_MAX_RESTART_ITERATIONS)
    better = np.flatnonzero((refit.status == Status.OK) & (refit.loglik > solution.loglik[groups] + LOGLIK_TOLERANCE))
    if not len(better):
        return None
    if not IS_SIMULATING.get():
        estimates = zip(model.names, refit.estimates_and_covariance[0][:, better[0]], strict=True)
        values = format_list((f"{name!r}: {value:.6g}" for name, value in estimates), 20)
        message = "Profiling found a maximum higher than the fit's, and the result is based on it."
        warn_caller(f"{message} Refit with start={{{values}}}.")
    original_estimates = compute_estimates_and_errors(solution, quantities)[0]
    return groups[better], refit.select_groups(better), original_estimates[:, groups[better]]
