"""Q-Q plots and return-level plots."""

from __future__ import annotations

from functools import partial

import numpy as np

from wilks.data.dataset import INTERVAL_CENSORED, UPPER
from wilks.errors import DataError
from wilks.inference.curve_targets import build_curve_point
from wilks.inference.targets import Quantity
from wilks.numerics.arrays import Array
from wilks.output.formatting import format_percent
from wilks.output.plot_spec import (
    Axis,
    Mark,
    PlotSpec,
    choose_axis_scale,
    compute_finite_range,
    pad_limits,
    select_indices,
)
from wilks.output.plots.plot_group import PlotGroup, get_censoring_kinds
from wilks.output.plots.plotting_positions import (
    CENSORING_STYLES,
    MAX_POINTS,
    MAX_PROBABILITY,
    compute_plotting_positions,
    to_untruncated_probability,
)
from wilks.output.plots.probability_plots import PAPERS
from wilks.output.plots.request import PlotRequest, has_row_specific_distributions
from wilks.output.plots.residual_plots import build_residual_qq_plot

_MAX_RETURN_PERIOD = 1e12
"""Beyond this, 1 - 1 / period has fewer than four significant digits in its tail."""
_BAND_MARGIN = 4
"""The band starts this many standard errors of the log exceedance rate beyond the period of a threshold."""
_MIN_PERIOD_RATIO = 1.01
"""The curve starts at this multiple of the shortest period, at which the return level may be infinite."""


def build_qq_plot(request: PlotRequest) -> PlotSpec:
    """Plot sample quantiles against fitted quantiles; if rows differ in distribution, those of the residuals."""
    if has_row_specific_distributions(request.fit):
        return build_residual_qq_plot(request)
    return request.build_for_overlaid_groups(_build_qq_overlay)


def _build_qq_overlay(request: PlotRequest, groups: list[PlotGroup]) -> PlotSpec:
    """Return the Q-Q plot of the groups that share its axes."""
    marks, plotted_values, is_overlaid = [], [], len(groups) > 1
    for group in groups:
        points = compute_plotting_positions(group, None if is_overlaid or request.band is False else request.level)
        fitted = group.compute_quantiles(points.probability)
        marks.append(Mark("points", fitted, points.x, None, group.label or group.empirical.name, group.data_series))
        if points.envelope is not None:
            lower, upper = group.compute_quantiles(points.envelope)
            marks.append(Mark("band", fitted, lower, upper, f"{format_percent(request.level)} range of each point", 0))
        plotted_values += [fitted, points.x]
    low, high = compute_finite_range(*plotted_values)
    is_skewed = high >= 25 * groups[0].compute_quantiles(0.5)
    scale = "integer" if groups[0].family.discrete else choose_axis_scale(low, high) if is_skewed else "linear"
    limits = pad_limits((low, high), scale)
    diagonal = np.union1d(np.linspace(*limits, 50), np.geomspace(low, high, 50) if low > 0 else [])
    return PlotSpec(
        "Q-Q plot",
        Axis("fitted quantile", scale, limits),
        Axis(request.response_name, scale, limits),
        [Mark("dashed", diagonal, diagonal) if is_overlaid else Mark("curve", diagonal, diagonal, series=0), *marks],
        "The ordered data against the fitted quantiles. Points should lie near the line.",
        legend="upper left",
    )


def build_return_level_plot(request: PlotRequest, *, longest: float | None = None) -> PlotSpec:
    """Plot return levels up to the period `longest`; by default, the next power of ten beyond the data."""
    is_number = isinstance(longest, int | float | np.number)
    if longest is not None and not (is_number and 2 <= longest <= _MAX_RETURN_PERIOD):
        raise DataError(f"longest must be a return period from 2 to {_MAX_RETURN_PERIOD:g}, got {longest!r}.")
    return request.build_for_overlaid_groups(partial(_build_return_level_overlay, max_period=longest))


def _build_return_level_overlay(request: PlotRequest, groups: list[PlotGroup], max_period: float | None) -> PlotSpec:
    """Return the return-level plot of the groups that share its axes."""
    positions, gumbel = [compute_plotting_positions(group) for group in groups], PAPERS["gumbel"]
    threshold = groups[0].family.traits.threshold
    rows_per_period = threshold.rows_per_period if threshold else 1
    if max_period is None:
        observed_period = max(1 / (1 - points.probability[-1]) for points in positions) / rows_per_period
        max_period = max(100.0, 10 ** np.ceil(np.log10(1.5 * observed_period)))
    min_periods = [1 / (rows_per_period * _compute_modeled_probability(group)) for group in groups]
    if not max_period > _MIN_PERIOD_RATIO * max(min_periods):
        raise DataError(f"longest={max_period:g} must exceed {max(min_periods):.3g}, the period of the threshold.")
    marks, plotted_values = [], []
    for group, points, min_period in zip(groups, positions, min_periods, strict=True):
        first, last = gumbel.quantile(1 - 1 / np.array([_MIN_PERIOD_RATIO, max_period / min_period]))
        periods = min_period / (1 - gumbel.cdf(np.linspace(first, last, 121)))
        curve, band = group.compute_quantiles(1 - 1 / (periods * rows_per_period)), None
        if not group.family.discrete:
            # The levels nearest to a threshold have no lower limit, and NaN omits them from the band.
            count = group.solution.model.observation_counts[0] / (min_period * rows_per_period)
            has_band = periods >= min_period * (np.exp(_BAND_MARGIN / np.sqrt(count)) if threshold else 1)
            build_target, banded = partial(_build_return_level, group, periods), np.where(has_band, curve, np.nan)
            band = request.bands.compute_band(group.solution, banded, build_target(0).bounds, build_target)
        censoring_marks = _build_censoring_marks(group, points.probability[-1], rows_per_period)
        low, high = compute_finite_range(curve, points.x, *(mark.y for mark in censoring_marks))
        # The band of a heavy tail would compress the rest of the plot.
        visible = np.clip(curve if band is None else band, 1.2 * low - 0.2 * high, 1.8 * high - 0.8 * low)
        plotted_values += [low, high, visible]
        band = None if band is None else np.clip(band, low - 3 * (high - low), high + 3 * (high - low))
        label = group.get_legend_label(group.empirical.name)
        marks += [
            Mark("points", 1 / (1 - points.probability) / rows_per_period, points.x, None, label, group.data_series),
            *censoring_marks,
            Mark("curve", periods, curve, None, group.label or "fit", group.series),
            *request.bands.build_marks(group, periods, band),
        ]
    unit = "observations" if rows_per_period == 1 else f"periods of {rows_per_period:g} observations"
    return PlotSpec(
        "Return levels",
        Axis(f"return period, in {unit}", "log", (0.95 * min(min_periods), float(max_period))),
        Axis(request.response_name, limits=pad_limits(compute_finite_range(*plotted_values))),
        marks,
        "The level that is exceeded, on average, once in each period. Beyond the points it is an extrapolation.",
        legend="upper left",
    )


def _compute_modeled_probability(group: PlotGroup) -> float:
    """Return the probability of exceeding the threshold, or 1 if there is none."""
    threshold = group.family.traits.threshold
    return float(group.compute_tail_probabilities(threshold.value)[1, 0]) if threshold else 1.0


def _build_return_level(group: PlotGroup, periods: Array, index: int) -> Quantity:
    return build_curve_point(group.solution.model, "return_level", periods[index], group.at)


def _build_censoring_marks(group: PlotGroup, max_probability: float, rows_per_period: float) -> list[Mark]:
    """Mark each distinct censoring bound or interval at its empirical return period."""
    dataset, marks = group.dataset, []
    kinds, columns = get_censoring_kinds(dataset), dataset.columns
    weights = np.ones(len(kinds)) if dataset.weights is None or dataset.has_sampling_weights else dataset.weights
    for kind, (style, name) in CENSORING_STYLES.items():
        if not (mask := (kinds == kind) & np.isfinite(columns["x"])).any():
            continue
        bounds = np.unique(columns["x"][mask] + 1j * columns[UPPER if kind == INTERVAL_CENSORED else "x"][mask])
        bounds = bounds[select_indices(len(bounds), MAX_POINTS)]  # Complex numbers sort as (lower, upper) pairs.
        lower, upper = bounds.real, bounds.imag
        cdf = (group.empirical.cdf(lower) + group.empirical.cdf(upper)) / 2
        probability = np.where(cdf < MAX_PROBABILITY, to_untruncated_probability(group, cdf), max_probability)
        label = name if group.label else f"{weights[mask].sum():,.0f} {name}"
        marks.append(Mark(style, 1 / (1 - probability) / rows_per_period, lower, upper, label, group.data_series))
    return marks
