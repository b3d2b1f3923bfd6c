"""Nonparametric estimates of a distribution: the empirical CDF, Kaplan-Meier and Turnbull."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from wilks.data.dataset import (
    EXACT,
    INTERVAL_CENSORED,
    LEFT_CENSORED,
    RIGHT_CENSORED,
    TRUNCATION_LOWER,
    TRUNCATION_UPPER,
    UNINFORMATIVE,
    UPPER,
    Dataset,
)
from wilks.numerics.arrays import Array

_MAX_BREAKPOINTS, _LARGE_SAMPLE_ROW_COUNT = 400, 2000
"""Above this row count, the Turnbull estimate uses a grid of quantiles, which bounds the cost of an iteration."""
_HAZARD_ROUNDING = 1e-9
"""A hazard this close to 1 is 1: weighted risk sets are differences of cumulative sums."""
_MIN_RELATIVE_MASS = 1e-4
"""A mass below this fraction of the lightest row's is converging to 0, and is dropped."""
_MAX_ITERATIONS, _MIN_LOG_MASS = 1500, -25.0
"""The floor on the log-mass lets a multiplicative update recover a mass that extrapolation made too small."""
_GRADIENT_TOLERANCE, _LARGE_SAMPLE_GRADIENT_TOLERANCE, _MAX_CONVERGED_GRADIENT = 1e-7, 1e-4, 1e-3
"""On the log gradient ratio, which is at most 0 at the maximum. An error of 1e-3 is invisible in a plot."""


@dataclass(frozen=True)
class EmpiricalDistribution:
    """Sorted masses that sum to 1, each located in (`lower`, `upper`], or at a point where these are equal.

    Under truncation, the distribution is conditional on `truncation_interval`.
    """

    name: str
    lower: Array
    upper: Array
    mass: Array
    truncation_interval: tuple[float, float] = (-np.inf, np.inf)
    effective_sample_size: Array | None = None
    """At each mass, the size of a complete sample that would be as precise (Peto's approximation)."""

    @cached_property
    def cumulative_mass(self) -> Array:
        """The distribution function before the first mass, and after each."""
        return np.minimum(np.concatenate([[0.0], np.cumsum(self.mass)]), 1.0)

    def cdf(self, x: Array) -> Array:
        return self.cumulative_mass[np.searchsorted(self.upper, x, side="right")]

    def quantile(self, level: Array) -> Array:
        return self.upper[np.minimum(np.searchsorted(self.cumulative_mass[1:], level), len(self.upper) - 1)]


def estimate_empirical_distribution(dataset: Dataset, discrete: bool) -> EmpiricalDistribution:
    """Return the nonparametric maximum-likelihood estimate for a `dataset` of one group."""
    if dataset.kinds is None:
        values, counts = _count_unique_values(dataset.columns["x"], dataset.weights)
        size = None if dataset.has_sampling_weights else np.broadcast_to(counts.sum(), len(values))
        return EmpiricalDistribution("data", values, values, counts / counts.sum(), effective_sample_size=size)
    rows = np.flatnonzero(dataset.kinds != UNINFORMATIVE)
    dataset = dataset.select_rows(rows)
    assert dataset.kinds is not None
    x, kinds = dataset.columns["x"], dataset.censoring_codes
    is_exact, is_left, is_right = kinds == EXACT, kinds == LEFT_CENSORED, kinds == RIGHT_CENSORED
    weights = dataset.row_weights
    after = dataset.columns.get(TRUNCATION_LOWER, np.full(len(x), -np.inf))
    after = np.where(is_exact & (after == x), _get_previous_float(after), after)
    until = dataset.columns.get(TRUNCATION_UPPER, np.full(len(x), np.inf))
    if (is_exact | is_right).all() and np.isinf(until).all():
        result = _estimate_kaplan_meier(x, is_exact, after, weights)
    elif (is_exact | is_left).all() and np.isinf(after).all():
        result = _estimate_reverse_kaplan_meier(x, is_exact, until, weights)
    else:
        lower = np.where(is_exact, x - 1 if discrete else _get_previous_float(x), np.where(is_left, after, x))
        upper = np.where(is_right, until, np.where(kinds == INTERVAL_CENSORED, dataset.columns.get(UPPER, x), x))
        result = _estimate_turnbull(lower, upper, after, until, weights, discrete)
    if is_exact.all() and after.min() == after.max() and until.min() == until.max():
        result = replace(result, name="data", effective_sample_size=np.full(len(result.mass), weights.sum()))
    return replace(result, effective_sample_size=None) if dataset.has_sampling_weights else result


def _estimate_reverse_kaplan_meier(x: Array, is_exact: Array, until: Array, weights: Array) -> EmpiricalDistribution:
    """Return the estimate for left-censored, right-truncated rows, from the Kaplan-Meier estimate of -x."""
    times = np.where(is_exact, -x, _get_previous_float(-x))
    reflected = _estimate_kaplan_meier(times, is_exact, _get_previous_float(-until), weights)
    upper = np.where(np.isinf(reflected.upper), _get_previous_float(-reflected.lower), -reflected.lower)
    start, size = reflected.truncation_interval[0], reflected.effective_sample_size
    assert size is not None
    interval = (-np.inf, np.inf if np.isinf(start) else float(_get_previous_float(-start)))
    lower, mass = -reflected.upper[::-1], reflected.mass[::-1]
    return EmpiricalDistribution(reflected.name, lower, upper[::-1], mass, interval, size[::-1])


def _get_previous_float(x: Array | float) -> Array:
    return np.nextafter(x, -np.inf)


def _count_unique_values(values: Array, weights: Array | None) -> tuple[Array, Array]:
    """Return the sorted distinct `values` and the total weight of each."""
    if weights is None or (weights == 1).all():
        return np.unique(values, return_counts=True)
    distinct, indices = np.unique(values, return_inverse=True)
    return distinct, np.bincount(indices, weights)


def _sum_weights_at_or_above(values: Array, weights: Array, times: Array) -> Array:
    """Return the total weight of the `values` at or above each of `times`."""
    distinct, totals = _count_unique_values(values, weights)
    return np.append(np.cumsum(totals[::-1])[::-1], 0.0)[np.searchsorted(distinct, times)]


def _estimate_kaplan_meier(x: Array, is_exact: Array, after: Array, weights: Array) -> EmpiricalDistribution:
    """Return the product-limit estimate, with each row at risk in (`after`, `x`]."""
    times, events = _count_unique_values(x[is_exact], weights[is_exact])
    at_risk = _sum_weights_at_or_above(x, weights, times) - _sum_weights_at_or_above(after, weights, times)
    hazard = np.where(events > at_risk * (1 - _HAZARD_ROUNDING), 1.0, events / at_risk)
    # With delayed entry the risk set can empty before later rows enter, after which the survival estimate stays 0.
    # The estimate is therefore conditional on the segment between such times that has the most events.
    segment_index = np.cumsum(hazard == 1) - (hazard == 1)
    is_selected = segment_index == np.bincount(segment_index, events, minlength=1).argmax()
    earlier = times[: is_selected.argmax()] if len(times) else times
    start = after[x > earlier[-1]].min() if len(earlier) else after.min()
    times, hazard, at_risk = times[is_selected], hazard[is_selected], at_risk[is_selected]
    survival = np.concatenate([[1.0], np.cumprod(1 - hazard)])
    lower, upper, mass, size = times, times, survival[:-1] * hazard, at_risk / survival[:-1]
    if survival[-1] > 0:
        lower, upper = np.append(lower, x.max()), np.append(upper, np.inf)
        mass, size = np.append(mass, survival[-1]), np.append(size, np.nan)
    return EmpiricalDistribution("Kaplan–Meier", lower, upper, mass, (float(start), np.inf), size)


class _IndexRanges:
    """Weighted ranges [first, last) of interval indices, with duplicates merged."""

    def __init__(self, first: Array, last: Array, weights: Array, interval_count: int) -> None:
        pairs, self.weights = _count_unique_values(first * (interval_count + 1) + last, weights)
        (self.starts, self.stops), self.interval_count = np.divmod(pairs, interval_count + 1), interval_count

    def sum_covering_ranges(self, values: Array) -> Array:
        """Return, for each interval, the sum of `values` over the ranges that contain it."""
        steps = np.bincount(self.starts, values, self.interval_count + 1) - np.bincount(
            self.stops, values, self.interval_count + 1
        )
        return np.cumsum(steps[:-1])

    def compute_loglik_and_gradient(self, mass: Array) -> tuple[float, Array]:
        """Return the weighted sum of the ranges' log-probabilities, and its gradient in `mass`."""
        cumulative = np.concatenate([[0.0], np.cumsum(mass)])
        probabilities = cumulative[self.stops] - cumulative[self.starts]
        return float(self.weights @ np.log(probabilities)), self.sum_covering_ranges(self.weights / probabilities)


def _estimate_turnbull(
    lower: Array, upper: Array, after: Array, until: Array, weights: Array, discrete: bool
) -> EmpiricalDistribution:
    """Return the estimate for rows censored to (`lower`, `upper`] and truncated to (`after`, `until`]."""
    breakpoints = np.unique(np.concatenate([lower, upper, after, until]))
    if len(lower) > _LARGE_SAMPLE_ROW_COUNT and len(breakpoints) > _MAX_BREAKPOINTS:
        fractions = 0.5 - 0.5 * np.cos(np.linspace(0, np.pi, _MAX_BREAKPOINTS))
        breakpoints = np.unique(breakpoints[np.r_[1, -2, np.rint(fractions * (len(breakpoints) - 1)).astype(np.intp)]])
    starts = [np.searchsorted(breakpoints, endpoints, side="right") - 1 for endpoints in (lower, after)]
    stops = [np.searchsorted(breakpoints, endpoints) for endpoints in (upper, until)]
    # Mass lies only on innermost intervals: from a `lower` or `until` to an adjacent `upper` or `after`.
    is_start, is_stop = np.zeros((2, len(breakpoints)), dtype=bool)
    is_start[starts[0]] = is_start[stops[1]] = is_stop[stops[0]] = is_stop[starts[1]] = True
    observed = _IndexRanges(starts[0], stops[0], weights, len(breakpoints) - 1)
    is_covered = observed.sum_covering_ranges(np.ones(len(observed.weights))) > 0.5
    innermost = np.flatnonzero(is_start[:-1] & is_stop[1:] & is_covered)
    censoring_ranges, truncation_ranges = (
        _IndexRanges(
            np.searchsorted(innermost, first),
            np.searchsorted(innermost, last),
            weights,
            len(innermost),
        )
        for first, last in zip(starts, stops, strict=True)
    )
    mass, converged = _solve_self_consistency(censoring_ranges, truncation_ranges)
    has_mass = mass > _MIN_RELATIVE_MASS * weights.min() / weights.sum()
    left, right = breakpoints[innermost[has_mass]], breakpoints[innermost[has_mass] + 1]
    left = np.where(left >= (right - 1 if discrete else _get_previous_float(right)), right, left)
    name = "Turnbull" if converged else "Turnbull (not converged)"
    return EmpiricalDistribution(
        name, left, right, mass[has_mass] / mass[has_mass].sum(), (float(after.min()), float(until.max()))
    )


def _solve_self_consistency(censoring_ranges: _IndexRanges, truncation_ranges: _IndexRanges) -> tuple[Array, bool]:
    """Return the masses and a convergence flag, from a monotone multiplicative update with SQUAREM acceleration."""

    def compute_update(log_mass: Array) -> tuple[float, Array]:
        mass = np.exp(log_mass - log_mass.max())
        censoring_loglik, censoring_gradient = censoring_ranges.compute_loglik_and_gradient(mass)
        truncation_loglik, truncation_gradient = truncation_ranges.compute_loglik_and_gradient(mass)
        return censoring_loglik - truncation_loglik, np.log(censoring_gradient / truncation_gradient)

    log_mass, max_step, excess = np.zeros(censoring_ranges.interval_count), 4.0, np.inf
    is_large = len(censoring_ranges.weights) > _LARGE_SAMPLE_ROW_COUNT
    tolerance = _LARGE_SAMPLE_GRADIENT_TOLERANCE if is_large else _GRADIENT_TOLERANCE
    for _ in range(_MAX_ITERATIONS):
        first = compute_update(log_mass)[1]
        if not np.isfinite(first).all() or (excess := first.max()) < tolerance:
            break
        loglik, second = compute_update(log_mass + first)
        second_difference, mass = second - first, np.exp(log_mass - log_mass.max())
        step_length = np.clip(np.nan_to_num(np.sqrt((mass @ first**2) / (mass @ second_difference**2))), 1.0, max_step)
        extrapolated = log_mass + 2 * step_length * first + step_length**2 * second_difference
        extrapolated_loglik, third = compute_update(extrapolated)
        if extrapolated_loglik >= loglik and np.isfinite(third).all():
            log_mass, max_step = extrapolated + third, max_step * (2 if step_length == max_step else 1)
        else:
            log_mass, max_step = log_mass + first + np.nan_to_num(second, posinf=0, neginf=0), max(max_step / 4, 2.0)
        log_mass = np.maximum(log_mass - log_mass.max(), _MIN_LOG_MASS)
    mass = np.exp(log_mass)
    return mass / mass.sum(), bool(excess < _MAX_CONVERGED_GRADIENT)
