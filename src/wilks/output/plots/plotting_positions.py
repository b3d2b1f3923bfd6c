"""The plotting positions of a sample, and the markers of its censored rows."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy import special

from wilks.data.dataset import INTERVAL_CENSORED, LEFT_CENSORED, RIGHT_CENSORED
from wilks.errors import DataError
from wilks.numerics.arrays import Array
from wilks.output.plot_spec import MarkStyle, select_indices
from wilks.output.plots.plot_group import PlotGroup

MAX_POINTS = 500
MAX_PROBABILITY = 1 - 1e-12
"""A cumulative sum of masses above this is 1 up to rounding, and has no finite quantile."""
CENSORING_STYLES: dict[int, tuple[MarkStyle, str]] = {
    RIGHT_CENSORED: ("^", "right-censored"),
    LEFT_CENSORED: ("v", "left-censored"),
    INTERVAL_CENSORED: ("ranges", "interval-censored"),
}
"""A triangle is drawn at the censoring bound, and points toward the unobserved value."""


class PlottingPositions(NamedTuple):
    """Ordered values with their probabilities in the untruncated distribution."""

    x: Array
    probability: Array
    envelope: Array | None = None
    """Shape (2, points): limits for the true probability of each value."""


def compute_plotting_positions(group: PlotGroup, envelope_level: float | None = None) -> PlottingPositions:
    """Return each value at the middle of its step, which is (i - 1/2) / n in a complete sample.

    The distribution within an interval mass is unknown, so its point is at the center of the flat segment after it.
    """
    empirical = group.empirical
    before, after = empirical.cumulative_mass[:-1], empirical.cumulative_mass[1:]
    is_exact, next_lower = empirical.lower == empirical.upper, np.append(empirical.lower[1:], np.inf)
    levels = np.where(is_exact, (before + after) / 2, after)
    is_at_upper = is_exact | np.isinf(empirical.lower) | group.family.discrete
    x = np.where(is_at_upper, empirical.upper, (empirical.upper + next_lower) / 2)
    lowest = group.family.traits.threshold.value if group.family.traits.threshold else -np.inf
    indices = np.flatnonzero(np.isfinite(x) & (x > lowest) & (levels < MAX_PROBABILITY))
    if not len(indices):
        raise DataError('These data determine no point of the distribution function. Use kind="survival".')
    indices, envelope = indices[select_indices(len(indices), MAX_POINTS)], None
    if envelope_level and empirical.effective_sample_size is not None:
        # Order statistics are beta distributed. Tied values take the limits of the first and the last of them.
        size, tail = empirical.effective_sample_size[indices], (1 - envelope_level) / 2
        lower = special.betaincinv(before[indices] * size + 1, (1 - before[indices]) * size, tail)
        upper = special.betaincinv(after[indices] * size, (1 - after[indices]) * size + 1, 1 - tail)
        envelope = to_untruncated_probability(group, np.array([lower, upper]))
    return PlottingPositions(x[indices], to_untruncated_probability(group, levels[indices]), envelope)


def to_untruncated_probability(group: PlotGroup, probability: Array) -> Array:
    """Convert a probability conditional on truncation, taking the mass outside the limits from the fit."""
    low, high = group.truncation_interval
    return group.compute_tail_probabilities(low)[0] + group.compute_interval_probability(low, high) * probability
