"""A censoring mechanism estimated from a dataset, which censors simulated values in the same way."""

from __future__ import annotations

import numpy as np

from wilks.data.dataset import (
    TRUNCATION_LOWER,
    TRUNCATION_UPPER,
    Dataset,
)
from wilks.numerics.arrays import Array, Numeric
from wilks.numerics.tolerances import TINY

_WIDTH_TOLERANCE = 1e-6
"""Inspection intervals whose relative widths differ by less are equal but for rounding."""


class CensoringModel:
    """The mechanism of one group's rows, without frequency weights. docs/planning.md describes it."""

    def __init__(self, dataset: Dataset, discrete: bool) -> None:
        lower, upper = dataset.censoring_bounds
        entry_times = np.broadcast_to(dataset.columns.get(TRUNCATION_LOWER, -np.inf), lower.shape)
        is_exact = lower == upper
        is_right = ~is_exact & (upper >= dataset.columns.get(TRUNCATION_UPPER, np.inf))
        is_left = ~is_exact & ~is_right & (lower <= entry_times)
        self.failure_count = 0
        """The number of failures at which the test was stopped, if the data show type II censoring."""
        if not discrete and is_exact.any() and is_right.any() and (is_exact | is_right).all():
            last = lower[is_exact].max()
            if (lower[is_right] == last).all() and (lower[is_exact] == last).sum() == 1:
                self.failure_count = int(is_exact.sum())
        self.single_inspection_times = (
            np.where(is_left, upper, lower) if is_left.any() and (is_left | is_right).all() else None
        )
        self.right_censoring = _CensoringTimeSampler(np.where(is_right, lower, upper), is_right, entry_times)
        lower_limits = np.where(is_left, upper, np.where(is_exact, np.nextafter(lower, -np.inf), lower))
        self.left_censoring = _CensoringTimeSampler(-lower_limits, is_left, np.full(len(lower), -np.inf))
        self.inspection_schedule = (
            _InspectionSchedule(lower, upper, is_left | is_right) if not (is_exact | is_left | is_right).all() else None
        )

    def __call__(self, x: Array, rng: np.random.Generator) -> tuple[Array, Array]:
        """Return the observed lower and upper limits of each value of `x`: (replicates, rows)."""
        start: Numeric
        if self.failure_count:
            start, end = -np.inf, np.partition(x, self.failure_count - 1)[:, self.failure_count - 1, None]
        elif self.single_inspection_times is not None:
            start = end = self.single_inspection_times
        else:
            start, end = -self.left_censoring.draw_times(x.shape, rng), self.right_censoring.draw_times(x.shape, rng)
        lower, upper = self.inspection_schedule.find_enclosing_intervals(x, rng) if self.inspection_schedule else (x, x)
        is_right_censored, is_left_censored = x > end, (x <= start) & (x <= end)
        return (
            np.where(is_right_censored, end, np.where(is_left_censored, -np.inf, np.maximum(lower, start))),
            np.where(is_right_censored, np.inf, np.where(is_left_censored, start, np.minimum(upper, end))),
        )


class _CensoringTimeSampler:
    """A censored row keeps its censoring time. Another draws one, beyond its value, from the Kaplan-Meier estimate."""

    def __init__(self, exit_times: Array, censored: Array, entry_times: Array) -> None:
        self.exit_times, self.is_censored = exit_times, censored
        times, events = np.unique(exit_times[censored], return_counts=True)
        later_exit_count = len(exit_times) - np.searchsorted(np.sort(exit_times), times, side="right")
        later_entry_count = len(entry_times) - np.searchsorted(np.sort(entry_times), times, side="right")
        # The survival function stays positive, so that rows which enter later still have a distribution to draw from.
        hazard_increments = -np.log(
            np.maximum(1 - events / (np.maximum(later_exit_count - later_entry_count, 0) + events), TINY)
        )
        self.cumulative_hazard, self.times = np.cumsum(hazard_increments), np.append(times, np.inf)
        self.hazard_at_exit = np.append(0.0, self.cumulative_hazard)[np.searchsorted(times, exit_times)]

    def draw_times(self, shape: tuple[int, ...], rng: np.random.Generator) -> Numeric:
        """Return a censoring time for each of (replicates, rows)."""
        if not len(self.cumulative_hazard):
            return np.inf
        drawn = self.times[
            np.searchsorted(self.cumulative_hazard, self.hazard_at_exit + rng.standard_exponential(shape))
        ]
        return np.where(self.is_censored, self.exit_times, drawn)


class _InspectionSchedule:
    """Inspection times: one schedule if the rows share one, otherwise a lattice with each row's interval width."""

    def __init__(self, lower: Array, upper: Array, one_sided: Array) -> None:
        self.is_one_sided, self.lower, self.width = one_sided, lower, upper - lower
        self.two_sided_indices = np.flatnonzero(~one_sided)
        grid = np.unique(np.concatenate([lower, upper, [-np.inf, np.inf]]))
        first, last, widths = (array[~one_sided] for array in (lower, upper, self.width))
        is_shared = (np.searchsorted(grid, last) - np.searchsorted(grid, first) == 1).all()
        is_uneven = widths.max() > (1 + _WIDTH_TOLERANCE) * widths.min()
        self.grid = grid if is_shared and is_uneven and len(grid) - 3 <= len(lower) else None

    def find_enclosing_intervals(self, x: Array, rng: np.random.Generator) -> tuple[Array, Array]:
        """Return the inspections before and after each value of `x`."""
        if self.grid is not None:
            interval_index = np.clip(np.searchsorted(self.grid, x), 1, len(self.grid) - 1)
            return self.grid[interval_index - 1], self.grid[interval_index]
        # A row censored on one side has no interval width, so it uses that of a random row.
        rows = np.where(self.is_one_sided, rng.choice(self.two_sided_indices, x.shape), np.arange(x.shape[1]))
        anchor, width = self.lower[rows], self.width[rows]
        upper = np.where(width > 0, anchor + np.ceil((x - anchor) / width) * width, x)
        return upper - width, upper
