"""Compute limits and tests with the requested method, or with the first that applies to each target and group."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import nullcontext, suppress
from typing import TYPE_CHECKING

import numpy as np

from wilks.errors import DataError, NonRegularError, warn_caller
from wilks.estimation.dispatch import get_estimator
from wilks.inference.infinite_limits import extend_test, find_infinite_limits
from wilks.inference.method_base import InferenceMethod, extend_to_estimates
from wilks.inference.method_results import METHODS, InferenceResults, validate_method_name
from wilks.inference.method_table import AUTOMATIC_RULES, METHODS_BY_NAME, MethodRule
from wilks.inference.request import InferenceOptions
from wilks.inference.targets import Quantity, compute_estimate_and_error
from wilks.inference.wald import LIMIT_SIGNS
from wilks.models.partitioned_solution import (
    GroupSubset,
    concatenate_in_group_order,
    get_group_subsets,
    partition_by_observation_kind,
)
from wilks.models.solution import Solution, has_rows
from wilks.models.solution_cache import cache_by_solution
from wilks.numerics.arrays import Array, Numeric, all_true, any_true
from wilks.numerics.lazy_import import LazyModule
from wilks.numerics.threads import limit_blas_threads
from wilks.optimize.diagnosis import Status

if TYPE_CHECKING:
    from wilks.inference import composite_inference, moment_fits
else:
    composite_inference = LazyModule("wilks.inference.composite_inference")
    moment_fits = LazyModule("wilks.inference.moment_fits")

_UNPARTITIONED_METHODS = ("wald", "profile", "exact")
"""These have no variant that depends on whether a group is censored or truncated."""
_MAX_CACHED_ROWS = 10_000
"""A subset holds a copy of its rows, so those of a larger fit are not kept."""

_MethodRunner = Callable[[InferenceMethod, Solution, Sequence[Quantity], Array | slice], Array]
"""(method, the solution of some groups, quantities, the indices of those groups) -> (quantities, 2, groups)."""


def compute_limits(
    solution: Solution, quantities: Sequence[Quantity], method: str, request: InferenceOptions
) -> InferenceResults:
    """Return the confidence limits of each of `quantities` in each group."""
    if len(batches := _split_quantities(solution, quantities)) > 1:
        return InferenceResults.concatenate(compute_limits(solution, batch, method, request) for batch in batches)
    if _may_be_composite(quantities, method, request) and (
        composite := composite_inference.compute_limits(solution, quantities, method, request, compute_limits)
    ):
        return composite

    def compute_subset_limits(groups: Array, subset: Solution) -> InferenceResults:
        results = compute_limits(subset, quantities, method, request)
        if _is_extended_refit(solution, subset, request):
            extend_to_estimates(solution.select_groups(groups), quantities, results.values)
        return results

    if subsets := _partition_groups(solution, method, request):
        return _compute_by_subset(subsets, len(quantities), method, compute_subset_limits)

    def run_method(variant: InferenceMethod, subset: Solution, selected: Sequence[Quantity], _: object) -> Array:
        infinite_masks = {
            index: find_infinite_limits(variant, subset, quantity, request, includes_poles=method == "auto")
            for index, quantity in enumerate(selected)
            if not quantity.parameter_name
        }
        if len(infinite_masks) == len(selected) and all(
            all_true(mask) and all_true(subset.can_profile(selected[index].compile_target(subset.model)))
            for index, mask in infinite_masks.items()
        ):
            return np.tile(LIMIT_SIGNS * np.inf, (len(selected), 1, len(subset.status)))
        limits = variant.compute_limits(subset, selected, request)
        for index, quantity in enumerate(selected):
            if quantity.parameter_name not in subset.model.names and quantity.is_constant(subset.model):
                limits[index] = compute_estimate_and_error(subset, quantity)[0]
        if request.side != "both":
            unused = int(request.side == "lower")
            limits[:, unused] = [[quantity.bounds[unused]] for quantity in selected]
        elif any_true(is_crossed := limits[:, :1] > limits[:, 1:]):
            limits = np.where(is_crossed, np.nan, limits)
        for index, is_infinite in infinite_masks.items():
            np.copyto(limits[index], LIMIT_SIGNS * np.inf, where=is_infinite)
        return limits

    with limit_blas_threads(solution.model.design_size * len(quantities)):
        return _apply_rules(solution, quantities, method, request, run_method)


def compute_test(
    solution: Solution, quantity: Quantity, value: Numeric, method: str, request: InferenceOptions
) -> InferenceResults:
    """Return the statistic and the p-value in each group, for the null hypothesis that `quantity` is `value`."""
    if not quantity.expr.free_names:
        raise DataError(f"{quantity.label} is the constant {quantity.expr}, so there is nothing to test.")
    lower, upper = quantity.bounds
    if np.any((value < lower) | (value > upper) | np.isnan(value)):
        raise DataError(f"{quantity.label} cannot be {value}: its range is ({lower:g}, {upper:g}).")
    return compute_tests(solution, [quantity], value, method, request)


def compute_tests(
    solution: Solution, quantities: Sequence[Quantity], value: Numeric, method: str, request: InferenceOptions
) -> InferenceResults:
    """Test each of `quantities` separately against `value`, which must be in the range of all of them."""
    if len(batches := _split_quantities(solution, quantities)) > 1:
        return InferenceResults.concatenate(compute_tests(solution, each, value, method, request) for each in batches)
    if _may_be_composite(quantities, method, request) and (
        composite := composite_inference.compute_tests(solution, quantities, value, method, request, compute_tests)
    ):
        return composite

    def select_value(groups: Array | slice) -> Numeric:
        return np.broadcast_to(value, len(solution.status))[groups] if np.ndim(value) else value

    def test_subset(groups: Array, subset: Solution) -> InferenceResults:
        results = compute_tests(subset, quantities, select_value(groups), method, request)
        if _is_extended_refit(solution, subset, request):
            estimated = solution.select_groups(groups), subset
            for quantity, (_, pvalue) in zip(quantities, results.values, strict=True):
                pvalue[moment_fits.find_values_between_estimates(*estimated, quantity, select_value(groups))] = 1.0
        return results

    def run_method(
        variant: InferenceMethod, subset: Solution, selected: Sequence[Quantity], groups: Array | slice
    ) -> Array:
        results = variant.compute_tests(subset, selected, select_value(groups), request)
        for quantity, own_results in zip(selected, results, strict=True):
            extend_test(variant, subset, quantity, own_results, request, includes_poles=method == "auto")
        return results

    if subsets := _partition_groups(solution, method, request):
        return _compute_by_subset(subsets, len(quantities), method, test_subset)
    with limit_blas_threads(solution.model.design_size * len(quantities)):
        return _apply_rules(solution, quantities, method, request, run_method)


def _may_be_composite(quantities: Sequence[Quantity], method: str, request: InferenceOptions) -> bool:
    """Return whether some target is an expression, and the request is not for the delta method on a given scale."""
    return method != "wald" and not request.link and not all(quantity.parameter_name for quantity in quantities)


def _split_quantities(solution: Solution, quantities: Sequence[Quantity]) -> list[Sequence[Quantity]]:
    if len(quantities) <= (size := solution.target_batch_size):
        return [quantities]
    return [quantities[start : start + size] for start in range(0, len(quantities), size)]


def complete_limits(solution: Solution, results: InferenceResults, quantities: Sequence[Quantity]) -> None:
    """Replace each limit that could not be located by the bound of its target's range, with a warning."""
    for index, is_failed in _report_failures(solution, results, quantities, "the bound of its range is the limit"):
        np.copyto(results.values[index], np.array(quantities[index].bounds)[:, None], where=is_failed)


def complete_tests(solution: Solution, results: InferenceResults, quantities: Sequence[Quantity]) -> None:
    """Replace each p-value that could not be computed by 1, with a warning."""
    for index, is_failed in _report_failures(solution, results, quantities, "no value is rejected"):
        results.values[index, 1, is_failed[1]] = 1.0


def _report_failures(
    solution: Solution, results: InferenceResults, quantities: Sequence[Quantity], consequence: str
) -> list[tuple[int, Array]]:
    """Return the index of each quantity with numerical failures and their mask, (2, groups), and warn of them.

    Among several groups, one without a standard error keeps its NaN, since the method may not be valid there.
    """
    if not any_true(is_missing := np.isnan(results.values)):
        return []
    failures, is_single = [], len(solution.status) == 1
    for index in np.flatnonzero((is_missing & solution.is_usable).any(axis=(1, 2))).tolist():
        label, (estimate, error) = quantities[index].label, compute_estimate_and_error(solution, quantities[index])
        if is_single and np.isnan(estimate[0]):
            raise DataError(f"{label} is not defined for the fitted distribution, so it has no interval.")
        if any_true(is_failed := is_missing[index] & (is_single | ((solution.status == Status.OK) & (error > 0)))):
            name = METHODS[results.method_indices[index, is_failed.any(0).argmax()]]
            warn_caller(f"The {name} method found no solution for {label}. The result is conservative: {consequence}.")
            failures.append((index, is_failed))
    return failures


def _is_extended_refit(solution: Solution, subset: Solution, request: InferenceOptions) -> bool:
    """Return whether `subset` was refitted by another estimator, so that its intervals may lack the estimate."""
    return request.side == "both" and subset.specification.estimator != solution.specification.estimator


def _partition_groups(solution: Solution, method: str, request: InferenceOptions) -> Sequence[GroupSubset]:
    """Return the subsets to solve separately so that no group affects another's method, or none if there is one."""
    needs_likelihood_fit = method == "auto" and not request.link and get_estimator(solution).has_own_sandwich
    if needs_likelihood_fit and (refits := moment_fits.partition_by_likelihood_fit(solution)):
        return refits
    if (subsets := get_group_subsets(solution)) or method in _UNPARTITIONED_METHODS:
        return subsets
    return partition_by_observation_kind(solution) if has_rows(solution) else ()


def _compute_by_subset(
    subsets: Sequence[GroupSubset],
    quantity_count: int,
    method: str,
    compute_results: Callable[[Array, Solution], InferenceResults],
) -> InferenceResults:
    """Combine the results of each subset of groups. One in which `method` is not valid gets NaN."""
    results = []
    for groups, subset in subsets:
        try:
            results.append(compute_results(groups, subset))
        except NonRegularError:
            results.append(_create_missing_results(quantity_count, len(groups), method))
    return InferenceResults(*(concatenate_in_group_order(subsets, arrays) for arrays in zip(*results, strict=True)))


def _create_missing_results(quantity_count: int, group_count: int, method: str) -> InferenceResults:
    method_indices = np.full((quantity_count, group_count), METHODS.index(method))
    return InferenceResults(np.full((quantity_count, 2, group_count), np.nan), method_indices)


def _select_rules(
    solution: Solution, quantities: Sequence[Quantity], method: str, request: InferenceOptions
) -> Sequence[MethodRule]:
    """Return the rules to try for `method`. An explicit method that does not apply raises its obstacle."""
    validate_method_name(method)
    if request.link and method != "wald" and solution.df is None:
        raise DataError('link= requires method="wald": the other methods give the same interval on every scale.')
    if method == "auto":
        return AUTOMATIC_RULES
    variants = METHODS_BY_NAME[method]
    for quantity in quantities:
        obstacle = variants[0].find_obstacle(solution, quantity)
        if obstacle and all(variant.find_obstacle(solution, quantity) for variant in variants[1:]):
            raise obstacle
    return [MethodRule(variant) for variant in variants]


@cache_by_solution
def _get_subset_cache(solution: Solution) -> dict[bytes, Solution]:
    return {}


def _select_cached_subset(solution: Solution, groups: Array) -> Solution:
    """Return the solution of `groups`: for a small fit the same object each time, so that a method's caches hold."""
    if len(groups) == len(solution.status) or solution.model.observation_counts.sum() > _MAX_CACHED_ROWS:
        return solution.select_groups(groups)
    subsets = _get_subset_cache(solution)
    if (key := groups.tobytes()) not in subsets:
        subsets[key] = solution.select_groups(groups)
    return subsets[key]


def _apply_rules(
    solution: Solution, quantities: Sequence[Quantity], method: str, request: InferenceOptions, run: _MethodRunner
) -> InferenceResults:
    """Try each rule in order on the targets and groups that have no result yet."""
    rules, shape = _select_rules(solution, quantities, method, request), (len(quantities), len(solution.status))

    def create_missing_results() -> InferenceResults:
        # A group without estimates is labeled with the method of last resort.
        applicable = (rule for rule in rules[::-1] if rule.compute_mask(solution, quantities, request) is not False)
        return _create_missing_results(*shape, next(applicable, rules[-1]).method.name)

    results, is_pending = None, solution.is_usable
    for rule in rules:
        mask = rule.compute_mask(solution, quantities, request)
        if mask is False or not any_true(is_selected := is_pending if mask is True else is_pending & mask):
            continue
        method_index = METHODS.index(rule.method.name)
        if results is None and all_true(is_selected):
            values = run(rule.method, solution, quantities, slice(None))
            results = InferenceResults(values, np.full(shape, method_index))
        else:
            results, is_selected = results or create_missing_results(), np.broadcast_to(is_selected, shape)
            indices, groups = np.flatnonzero(is_selected.any(1)), np.flatnonzero(is_selected.any(0))
            selected, values = [quantities[index] for index in indices.tolist()], np.full(results.values.shape, np.nan)
            # A method may raise for a single group. As one of several, that group gets NaN.
            with suppress(NonRegularError) if shape[1] > 1 else nullcontext():
                subset = _select_cached_subset(solution, groups)
                values[np.ix_(indices, np.arange(2), groups)] = run(rule.method, subset, selected, groups)
            np.copyto(results.values, values, where=is_selected[:, None] & np.isnan(results.values))
            results.method_indices[is_selected] = method_index
        if not any_true(is_missing := np.isnan(results.values)):
            break
        is_pending = is_missing.any(1) & solution.is_usable
    return results or create_missing_results()
