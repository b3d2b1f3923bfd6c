"""Exact limits from the Poisson tails of the event count d, for a log-likelihood of the form d log(m) - m.

That is the likelihood of one parameter that scales a hazard (an exponential, a Weibull of known shape), and of a
Poisson mean in any parametrization. The expected count m determines the likelihood root, so each limit is a profile
limit at an exact critical value.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from wilks.errors import DataError, WilksError
from wilks.inference.counts.event_model import build_event_free_model, count_row_events, has_counts, has_events
from wilks.inference.method_base import InferenceMethod
from wilks.inference.profile import PROFILE
from wilks.inference.request import InferenceOptions
from wilks.inference.targets import Quantity
from wilks.models.capabilities import SupportsRows
from wilks.models.solution import RowSolution, Solution, require_rows
from wilks.models.solution_cache import cache_by_solution
from wilks.numerics.arrays import Array, Numeric
from wilks.numerics.incomplete import compute_gamma_log_odds
from wilks.numerics.roots import find_root
from wilks.numerics.special import get_scipy_special
from wilks.numerics.tolerances import INFINITE_COORDINATE

_FORM_TOLERANCE = 1e-10
"""A relative deviation from d log(m) - m below this is rounding error."""
_MAX_FEW_FAILURES, _MAX_FAILED_FRACTION = 10, 1 / 3
"""Beyond both, the failure times smooth the count's distribution, so that r* covers and the tail is conservative."""


class _EventCount(NamedTuple):
    """The event count of each group, and the range of its expectation."""

    observed: Array
    fitted: Array
    minimum: Array
    maximum: Array
    direction: Array
    """The sign of the expected count's derivative in the coordinate."""
    is_failure_terminated: Array
    """Whether observation ended at a failure (type II censoring), so that the count was fixed in advance."""
    has_poisson_form: Array

    def compute_root(self, expected: Array) -> Array:
        """Return the likelihood root at an `expected` count, which decreases in it."""
        log_ratio = np.where(self.observed > 0, np.log(expected / self.fitted), 0.0)
        deviance = 2 * (expected - self.fitted - self.observed * log_ratio)
        return np.copysign(np.sqrt(np.abs(deviance)), self.fitted - expected)

    def compute_log_tail(self, expected: Array, is_lower_tail: bool) -> Array:
        """Return the log of a tail probability of the count, relative to its supremum over the parameter's range.

        Over a known background that is the CLs ratio, whose limits cover and exclude no signal too small to detect.
        """
        count = self.observed + (is_lower_tail & ~self.is_failure_terminated)
        means = np.array([expected, self.minimum if is_lower_tail else self.maximum])
        log_tail, log_supremum = _compute_log_tail(count + 0 * np.isnan(means), means, is_lower_tail)
        result: Array = log_tail - log_supremum
        return result

    def select_groups(self, groups: Array) -> _EventCount:
        return _EventCount._make(field[groups] for field in self)


def _compute_log_tail(count: Array, mean: Array, is_lower_tail: bool) -> Array:
    """Return the log of P(X < `count`), or else of P(X >= `count`), for a Poisson X."""
    log_odds = np.where(count > 0, compute_gamma_log_odds(count, mean / count), np.inf)
    log_tail: Array = -np.logaddexp(0.0, log_odds if is_lower_tail else -log_odds)
    return log_tail


def _sum_event_counts(points: Array, last_times: Array, model: SupportsRows) -> Array:
    """Return the counts of events, of events at `last_times` and of earlier survivors; then m at each of `points`."""
    dataset, groups = model.dataset, np.arange(model.group_count)
    events, is_last = count_row_events(model), dataset.columns["x"] == last_times.repeat(dataset.group_sizes)
    counts = [dataset.sum_by_group(values) for values in (events, events * is_last, (events == 0) & ~is_last)]
    logliks = build_event_free_model(model).compute_loglik(points.reshape(1, -1), np.tile(groups, len(points)))
    return np.concatenate([counts, -logliks.reshape(points.shape)])


@cache_by_solution
def _summarize_event_count(solution: RowSolution) -> _EventCount:
    """Count the events, and test the form of the likelihood at three values of its single coordinate."""
    model, point, is_interior = solution.model, solution.point[0], solution.boundary_signs[0] == 0
    step = np.where(is_interior & np.isinf(model.max_step[0]), np.sqrt(solution.covariance[0, 0]), 1.0)
    probes = np.where(is_interior, point, 0.0) + step * np.array([[-1.0], [0.0], [1.0]])
    points = np.vstack([probes, point, np.outer([-1, 1], np.full(len(point), INFINITE_COORDINATE))])
    sums = model.sum_over_chunks(partial(_sum_event_counts, points, model.dataset.extrema[1]))
    (observed, last_events, earlier_survivors), expected, (fitted, *extremes) = sums[:3], sums[3:6], sums[6:]
    logliks = model.compute_loglik(probes.reshape(1, -1), np.tile(solution.group_indices, 3)).reshape(3, -1)
    remainders = logliks + expected - get_scipy_special().xlogy(observed, expected)
    has_form = np.ptp(remainders, axis=0) <= _FORM_TOLERANCE * (np.abs(logliks) + expected + observed).max(0)
    direction = np.sign(expected[2] - expected[0])
    minimum, maximum = np.where(direction > 0, extremes, extremes[::-1])
    minimum, maximum = np.where(minimum < expected[1], minimum, 0.0), np.where(maximum > expected[1], maximum, np.inf)
    fitted = np.where(is_interior, fitted, np.clip(observed, minimum, maximum))
    is_failure_terminated = (last_events > 0) & (earlier_survivors == 0) & (not has_counts(model))
    return _EventCount(observed, fitted, minimum, maximum, direction, is_failure_terminated, has_form)


def _find_increasing_groups(solution: Solution, quantity: Quantity, count: _EventCount) -> Array:
    """Return the groups in which `quantity` increases with the expected count."""
    target = quantity.compile_target(solution.model)
    gradient = target.compute_value_and_gradient(solution.point, solution.group_indices)[1][0]
    is_increasing: Array = (gradient < 0) == (count.direction < 0)
    return is_increasing


class _PoissonTailMethod(InferenceMethod):
    """Inverts the Poisson tails of the event count, and maps the limits to a target along its profile."""

    name = "exact"

    def find_obstacle(self, solution: Solution, quantity: Quantity) -> WilksError | None:
        if obstacle := self.find_sandwich_obstacle(solution):
            return obstacle
        if (
            len(solution.point) == 1
            and has_events(solution)
            and _summarize_event_count(solution).has_poisson_form.any()
        ):
            return None
        return DataError("The likelihood is not that of a Poisson count.")

    def find_valid_groups(self, solution: Solution, quantities: Sequence[Quantity]) -> Numeric:
        return _summarize_event_count(require_rows(solution, self.name)).has_poisson_form

    def compute_limits(self, solution: Solution, quantities: Sequence[Quantity], request: InferenceOptions) -> Array:
        count, log_tail = _summarize_event_count(require_rows(solution, self.name)), np.log(request.tail_probability)

        def find_critical_value(is_upper: bool) -> Array:
            def compute_residual(expected: Array, groups: Array) -> Array:
                difference = count.select_groups(groups).compute_log_tail(expected, is_upper) - log_tail
                return -difference if is_upper else difference

            start = np.minimum(count.fitted + 1, count.fitted / 2 + count.maximum / 2)
            is_open = compute_residual(edge := count.maximum if is_upper else count.minimum, solution.group_indices)
            is_open = is_open <= 0 if is_upper else is_open >= 0
            expected = find_root(compute_residual, count.minimum, count.maximum, np.where(is_open, np.nan, start))
            # The profile never reaches a root beyond that at the edge of the range, which leaves the limit open.
            return np.where(is_open, count.compute_root(edge) + (-1 if is_upper else 1), count.compute_root(expected))

        roots = np.array([find_critical_value(False), find_critical_value(True)])
        is_increasing = np.array([_find_increasing_groups(solution, quantity, count) for quantity in quantities])
        return PROFILE.find_limits(solution, quantities, np.where(is_increasing[:, None], roots, -roots[::-1]))

    def compute_test(self, solution: Solution, quantity: Quantity, value: Numeric, request: InferenceOptions) -> Array:
        count = _summarize_event_count(require_rows(solution, self.name))
        is_increasing = _find_increasing_groups(solution, quantity, count)
        root = PROFILE.compute_statistic(solution, quantity, value) * np.where(is_increasing, 1, -1)
        expected = find_root(
            lambda expected, groups: root[groups] - count.select_groups(groups).compute_root(expected),
            count.minimum,
            count.maximum,
            count.fitted,
        )
        tails = np.exp(np.minimum([count.compute_log_tail(expected, is_lower) for is_lower in (False, True)], 0.0))
        pvalue = request.select_pvalue(*np.where(is_increasing, tails, tails[::-1]))
        return np.array([count.observed, np.where(np.isnan(root), np.nan, pvalue)])


POISSON_TAIL = _PoissonTailMethod()


def is_poisson_tail_preferred(solution: Solution, quantities: Sequence[Quantity], request: InferenceOptions) -> Numeric:
    """Return the groups of counts, and those with few failures, heavy censoring or a fixed number of failures."""
    if len(solution.point) != 1 or not has_events(solution):
        return False
    if has_counts(solution.model):
        return True
    count = _summarize_event_count(solution)
    max_failures = np.maximum(_MAX_FEW_FAILURES, _MAX_FAILED_FRACTION * solution.model.observation_counts)
    return count.is_failure_terminated | (count.observed <= max_failures)
