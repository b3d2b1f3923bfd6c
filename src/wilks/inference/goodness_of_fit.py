"""The Anderson-Darling goodness-of-fit test, calibrated by a parametric bootstrap that refits every replicate."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, cast

import numpy as np

from wilks.data.dataset import CENSORING_MASK, LEFT_CENSORED, RIGHT_CENSORED, UNINFORMATIVE, Dataset
from wilks.data.validation import compute_support_bounds
from wilks.errors import DataError
from wilks.estimation.dispatch import estimate_parameters
from wilks.estimation.excesses import fit_excesses
from wilks.estimation.generating_model import GeneratingModel
from wilks.estimation.local_refits import can_refit_locally, refit_replicates
from wilks.estimation.refit_cost import count_refit_operations
from wilks.families.family import Family
from wilks.inference.residuals import compute_cdf_logits
from wilks.models.capabilities import SupportsRandomEffects, SupportsRows, get_conditional_model
from wilks.models.evaluation_cost import MAX_COSTED_ROWS
from wilks.models.simulation.rows import replace_responses
from wilks.models.solution import RowSolution, Solution, require_rows
from wilks.numerics.arrays import Array
from wilks.numerics.progress import track_progress
from wilks.numerics.special import softplus
from wilks.symbolic.cost import count_value_operations

_MAX_ABS_LOGIT = 700.0
"""The exponential of a larger logit would overflow."""
_TIE_TOLERANCE = 1e-7
"""Statistics this close are tied: discrete data reproduce a value only to within the solver's tolerance."""
_MIN_NOTED_FAILURE_FRACTION = 0.01
"""Fewer failed refits than this move the p-value by about its Monte Carlo error at most."""
_MIN_INTERVAL_PROBABILITY = 1e-5
"""A row whose interval has a smaller probability is treated as exact, to avoid cancellation."""


class GoodnessOfFitResult(NamedTuple):
    """The statistic, its p-value with Monte Carlo error, and whether ties were treated as rounded values."""

    statistic: float
    pvalue: float
    mc_se: float
    failed_fraction: float
    is_rounded: bool


def run_goodness_of_fit_tests(fitted: Solution, replicates: int, seed: int) -> tuple[Array, tuple[str, ...]]:
    """Return the statistic, p-value, Monte Carlo error and fraction of failed refits, (4, groups); and notes."""
    solution = require_rows(fitted.remove_effects(), "A goodness-of-fit test", scalar=True)
    if solution.model.family.traits.threshold:
        return run_goodness_of_fit_tests(fit_excesses(solution, "A goodness-of-fit test"), replicates, seed)
    if (atom := solution.model.family.atom) is not None and atom[0] == 0:
        raise DataError("The zeros of a zero-inflated continuous family fit exactly. Test a fit to the other rows.")
    dataset, notes = _get_dataset(fitted), []
    if dataset.has_sampling_weights or dataset.clusters is not None:
        raise DataError(
            "The goodness-of-fit test simulates independent rows, so it does not apply with sampling weights or "
            'clusters. Use fit.plot("qq") instead.'
        )
    if dataset.chunks is not None:
        fitted = estimate_parameters(fitted.specification, dataset.subsample_rows(dataset.row_count))
        notes.append(f"The data were read in chunks, so the test uses a subsample of {dataset.row_count:,} rows.")
    is_untestable = _is_censored_on_one_side(_get_dataset(fitted)) & fitted.is_usable
    reason = "every row is right-censored (no failures), or every row is left-censored"
    if is_untestable.any() and len(is_untestable) == 1:
        raise DataError(f"A goodness-of-fit test has nothing to compare with the fit: {reason}.")
    if is_untestable.any():
        notes.append(f"No test in {is_untestable.sum():,} of {len(is_untestable):,} groups, where {reason}.")
    groups, results = np.flatnonzero(fitted.is_usable & ~is_untestable), np.full((5, len(solution.status)), np.nan)
    for group in groups if len(groups) == 1 else track_progress(groups, "Testing the fits", len(groups)):
        results[:, group] = _test_group(fitted.select_groups(np.array([group])), replicates, seed)
    failed_fractions, is_rounded = results[3:]
    if isinstance(fitted.model, SupportsRandomEffects):
        notes.append("The test is of the rows given the random effects, not of the effects' normal distribution.")
    if (is_rounded == 1).any():
        notes.append("Tied values were assumed to be rounded, and were tested as interval-censored.")
    if (max_failed := np.nanmax(failed_fractions, initial=0.0)) > _MIN_NOTED_FAILURE_FRACTION:
        notes.append(
            f"{max_failed:.0%} of the simulated samples{' in one group' * (len(groups) > 1)} had no fit, so the "
            f"smallest possible p-value is 1/{1 + round(replicates * (1 - max_failed)):,}."
        )
    return results[:4], tuple(notes)


def count_replicate_operations(solution: RowSolution) -> float:
    """Return the multiplications in refitting and testing one replicate of a solution with one group."""
    family = solution.model.parametrization.family
    log_cdf, row_count = family.get_formula("log_cdf"), min(solution.model.dataset.n[0], MAX_COSTED_ROWS)
    # The statistic takes both tails at both limits of each row.
    cdf_cost = 4 * count_value_operations(log_cdf)
    return count_refit_operations(solution, can_refit_locally(solution)) + cdf_cost * float(row_count)


def _get_dataset(solution: Solution) -> Dataset:
    return cast(SupportsRows, get_conditional_model(solution.model)).dataset


def _is_censored_on_one_side(dataset: Dataset) -> Array:
    """Return for each group whether all its informative rows are right-censored, or all left-censored."""
    if (kinds := dataset.kinds) is None:
        return np.zeros(dataset.group_count, dtype=bool)
    masks = ((kinds & CENSORING_MASK == side) | (kinds == UNINFORMATIVE) for side in (RIGHT_CENSORED, LEFT_CENSORED))
    return np.any([dataset.reduce_by_group(np.minimum, mask) == 1 for mask in masks], axis=0)


def _test_group(solution: Solution[Any, Any], replicates: int, seed: int) -> GoodnessOfFitResult:
    """Test the fit of one group, conditionally on the existence of the estimate, which any count of refits allows."""
    rounded = _refit_ties_as_intervals(solution)
    solution = rounded or solution
    statistic = float(compute_anderson_darling(solution.condition_on_effects())[0])
    simulator = GeneratingModel.from_solution(solution, 0).build_simulator(allow_subsample=True)
    refit = partial(_compute_refitted_statistic, solution)
    null_statistics = simulator.run_replicates(refit, replicates, seed, "Testing the fit")
    null_statistics = null_statistics[~np.isnan(null_statistics)]
    pvalue = (1 + int(np.count_nonzero(null_statistics >= statistic - _TIE_TOLERANCE))) / (1 + len(null_statistics))
    pvalue = np.nan if np.isnan(statistic) else pvalue
    error = float(np.sqrt(pvalue * (1 - pvalue) / max(len(null_statistics), 1)))
    return GoodnessOfFitResult(statistic, pvalue, error, 1 - len(null_statistics) / replicates, rounded is not None)


def compute_anderson_darling(solution: RowSolution) -> Array:
    """Return n times the integral of (G(t) - t)² / (t (1 - t)), with G the empirical CDF of the rows' CDF values.

    A discrete or censored row is uniform on its interval of CDF values. For exact rows this is the usual A².
    """
    dataset = solution.model.dataset
    low, high = compute_cdf_logits(solution)
    result = np.full(dataset.group_count, np.nan)
    for batch in dataset.mixed_kind_batches:
        upper = np.atleast_2d(batch.gather_column(high))
        if low is high and batch.weights is None:
            result[batch.groups] = _compute_point_statistic(upper)
        else:
            weights = np.ones(upper.shape) if batch.weights is None else np.atleast_2d(batch.weights)
            result[batch.groups] = _compute_interval_statistic(np.atleast_2d(batch.gather_column(low)), upper, weights)
    return np.where(solution.is_usable, result, np.nan)


def _compute_point_statistic(logits: Array) -> Array:
    """Return A² for each row of `logits` of CDF values."""
    n, ordered = logits.shape[1], np.sort(np.clip(logits, -_MAX_ABS_LOGIT, _MAX_ABS_LOGIT))
    result: Array = ordered @ (np.arange(2 * n - 1, 0, -2) / n) + 2 * softplus(-ordered).sum(1) - n
    return result


def _compute_interval_statistic(low: Array, high: Array, weights: Array) -> Array:
    """Return the statistic for intervals of logits, in closed form: G is linear between their endpoints."""
    n = weights.sum(1)
    fraction = weights / n[:, None]
    low, high = np.clip(low, -_MAX_ABS_LOGIT, _MAX_ABS_LOGIT), np.clip(high, -_MAX_ABS_LOGIT, _MAX_ABS_LOGIT)
    first, last = np.exp(-softplus(-low)), np.exp(-softplus(-high))
    is_narrow = last - first < _MIN_INTERVAL_PROBABILITY
    densities = np.where(is_narrow, 0.0, fraction / (last - first))
    point = np.where(high > -low, low, high)
    logit_bound, zeros = np.full((len(n), 1), _MAX_ABS_LOGIT), np.zeros((len(n), 1))
    knots = np.hstack([-logit_bound, np.where(is_narrow, point, low), high, logit_bound])
    order = np.argsort(knots)

    def accumulate_changes(opening: Array, closing: Array) -> Array:
        changes = np.take_along_axis(np.hstack([zeros, opening, closing, zeros]), order, 1)
        result: Array = changes.cumsum(1)[:, :-1]
        return result

    # On each piece, G(t) - t = intercept + slope * t.
    intercept = accumulate_changes(is_narrow * fraction - densities * first, densities * last)
    slope = accumulate_changes(densities, -densities) - 1
    knots = np.take_along_axis(knots, order, 1)
    logs = -softplus(-knots)
    pieces = intercept**2 * np.diff(logs) - (intercept + slope) ** 2 * np.diff(logs - knots)
    result: Array = n * np.maximum((pieces - slope**2 * np.diff(np.exp(logs))).sum(1), 0.0)
    return result


def _refit_ties_as_intervals(solution: Solution[Any, Any]) -> Solution[Any, Any] | None:
    """Refit one group with tied continuous values as rounding intervals, or return None if it has no ties."""
    dataset, family = _get_dataset(solution), solution.specification.family
    lower, upper = dataset.censoring_bounds
    is_exact = lower == upper
    if family.discrete or (dataset.weights is None and np.diff(np.sort(lower[is_exact])).all()):
        return None
    values, value_indices = np.unique(lower[is_exact], return_inverse=True)
    counts = np.bincount(value_indices, None if dataset.weights is None else dataset.weights[is_exact])
    if len(values) < 2 or counts.max() < 2:
        return None
    lower, upper = lower.copy(), upper.copy()
    lower[is_exact], upper[is_exact] = (
        endpoints[value_indices] for endpoints in _compute_rounding_intervals(values, counts, family)
    )
    specification = replace(solution.specification, estimator="mle")
    refit = estimate_parameters(specification, replace_responses(dataset, family, lower, upper))
    return refit if refit.is_usable[0] else None


def _compute_rounding_intervals(values: Array, counts: Array, family: Family) -> tuple[Array, Array]:
    """Return an interval for each value, as wide as the least nearby spacing if tied. Those of frequent values abut."""
    spacings = np.pad(np.diff(values), 2, constant_values=np.inf)
    width = np.lib.stride_tricks.sliding_window_view(spacings, 4).min(1) * (counts > 1)
    lower, upper = values - width / 2, values + width / 2
    is_adjacent = (np.minimum(counts[:-1], counts[1:]) >= 5) & (spacings[2:-2] < 11 * np.minimum(width[:-1], width[1:]))
    upper[:-1][is_adjacent] = lower[1:][is_adjacent] = ((values[:-1] + values[1:]) / 2)[is_adjacent]
    # A value that would round to an endpoint of the support is assumed to be recorded as the adjacent one.
    lowest, highest = compute_support_bounds(family, {})
    return np.where(lower - width < lowest, -np.inf, lower), np.where(upper + width > highest, np.inf, upper)


def _compute_refitted_statistic(solution: Solution, replicates: Dataset) -> Array:
    return compute_anderson_darling(refit_replicates(solution, replicates).condition_on_effects())
