"""The range, grid and title that plots of a distribution share."""

from __future__ import annotations

import numpy as np

from wilks.numerics.arrays import Array
from wilks.output.descriptions import format_family_title
from wilks.output.plot_spec import build_grid, compute_finite_range, pad_limits, require_positive
from wilks.output.plots.plot_group import PlotGroup

_GRID_SIZE = 241
_MAX_EXTRA_COUNTS = 40
"""How far the range of a discrete plot may extend beyond the data, to show the fitted tails."""


def choose_plot_range(groups: list[PlotGroup], scale: str | None, is_cumulative: bool = False) -> tuple[float, float]:
    """Return the range of the data with a margin. A linear axis omits an extreme tail that would compress the rest."""
    limits: list[float] = []
    is_discrete = groups[0].family.discrete
    for group in groups:
        empirical, (truncation_low, truncation_high) = group.empirical, group.truncation_interval
        censoring_values = group.dataset.columns["x"] if is_cumulative and group.dataset.is_censored else np.empty(0)
        values = np.concatenate([empirical.lower, empirical.upper, censoring_values])
        if scale == "log":
            require_positive("x", empirical.upper)
            values = values[values > 0]
        low, high = compute_finite_range(values)
        quartiles = np.clip(empirical.quantile(np.array([0.25, 0.75])), low, high)
        if scale != "log" and (max_distance := (20 if is_cumulative else 6) * np.ptp(quartiles)):
            low, high = max(low, quartiles[0] - max_distance), min(high, quartiles[1] + max_distance)
        if is_discrete and scale != "log":
            extended_range = low - _MAX_EXTRA_COUNTS, high + _MAX_EXTRA_COUNTS * (not is_cumulative)
            fitted_tails = np.clip(group.compute_quantiles([0.005, 0.995]), *extended_range)
            low, high = compute_finite_range(low, high, fitted_tails)
            low, high = (low - 1, high + 1) if low == high else (low, high)
        else:
            low, high = pad_limits((low, high), scale, 0.08)
        lower_bound = max(group.support[0], truncation_low + is_discrete)
        if low < lower_bound or (scale != "log" and low - lower_bound < 0.25 * (high - low)):
            low = lower_bound
        limits += [low, min(high, group.support[1], truncation_high)]
    return (np.ceil(min(limits)), np.floor(max(limits))) if is_discrete else (min(limits), max(limits))


def build_response_grid(group: PlotGroup, low: float, high: float, scale: str | None) -> Array:
    """Return the points of (low, high), within the truncation interval, at which a fitted curve is evaluated."""
    start, stop = group.truncation_interval
    x = build_grid(max(low, start), min(high, stop), _GRID_SIZE, scale)
    return np.unique(np.rint(x)) if group.family.discrete else x


def format_distribution_title(groups: list[PlotGroup]) -> str:
    """Return the title, which states the truncation on which the plotted distribution is conditional."""
    title = f"{format_family_title(groups[0].model.family)} fit"
    intervals = {group.truncation_interval for group in groups}
    if len(intervals) > 1:
        return f"{title}, conditional on truncation"
    limits = zip(">≤", *intervals, strict=True)
    conditions = [f"{symbol} {limit:.7g}" for symbol, limit in limits if np.isfinite(limit)]
    return f"{title}, given values {' and '.join(conditions)}" if conditions else title
