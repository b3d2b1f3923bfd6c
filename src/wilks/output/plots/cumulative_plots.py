"""The fitted distribution or survival function, over its nonparametric estimate or at given covariates."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from wilks.data.dataset import LEFT_CENSORED, RIGHT_CENSORED
from wilks.errors import DataError
from wilks.inference.curve_targets import build_curve_point
from wilks.inference.targets import build_quantity
from wilks.models.capabilities import SupportsRandomEffects
from wilks.models.solution import Solution, require_rows
from wilks.numerics.arrays import Array
from wilks.output.formatting import format_assignments
from wilks.output.plot_spec import (
    Axis,
    Mark,
    PlotSpec,
    build_grid,
    compute_finite_range,
    pad_limits,
    require_positive,
    select_indices,
)
from wilks.output.plots.bands import evaluate_quantities
from wilks.output.plots.distribution_axes import build_response_grid, choose_plot_range, format_distribution_title
from wilks.output.plots.plot_group import PlotGroup, get_censoring_kinds
from wilks.output.plots.request import PlotRequest
from wilks.output.protocols import Covariates

_MAX_STEPS = 1600
_MAX_CENSORING_TICKS = 150
"""More ticks hide the curve."""
_CONDITIONAL_GRID_SIZE, _TAIL_PROBABILITIES = 61, (0.002, 0.995)
"""A curve at given covariates has this many points, each a target of its own, between these quantiles."""


def build_cdf_plot(request: PlotRequest, *, at: Covariates = None, by: str | None = None) -> PlotSpec:
    """Plot the distribution function; in a regression, at the covariates `at` or for each value of `by`."""
    return _build_cumulative_plot(request, at, by, is_survival=False)


def build_survival_plot(request: PlotRequest, *, at: Covariates = None, by: str | None = None) -> PlotSpec:
    """Plot the survival function; in a regression, at the covariates `at` or for each value of `by`."""
    return _build_cumulative_plot(request, at, by, is_survival=True)


def _build_cumulative_plot(request: PlotRequest, at: Covariates, by: str | None, is_survival: bool) -> PlotSpec:
    if at is None:
        return request.build_for_overlaid_groups(partial(build_cumulative_overlay, is_survival=is_survival), by)
    return build_conditional_plot(request, "survival" if is_survival else "cdf", at, by)


def build_cumulative_overlay(request: PlotRequest, groups: list[PlotGroup], is_survival: bool) -> PlotSpec:
    """Plot each group's fitted curve over its empirical, Kaplan-Meier or Turnbull estimate."""
    scale, bands, is_discrete = request.xscale, request.bands, groups[0].family.discrete
    low, high = choose_plot_range(groups, scale, is_cumulative=True)
    low -= is_discrete and scale != "log"
    marks, max_cdf = [], 0.0
    for group in groups:
        empirical, (start, stop) = group.empirical, group.truncation_interval
        x = build_response_grid(group, low, high, scale)
        curve = group.compute_interval_probability(*((x, stop) if is_survival else (start, x)))
        curve = curve / group.compute_interval_probability(start, stop)
        band = bands.compute_conditional_band(group, x, curve, is_survival)
        if is_discrete:
            x, curve = np.append(x.repeat(2)[1:], x[-1] + 0.5), curve.repeat(2)
            band = None if band is None else band.repeat(2, axis=1)
        step_x, step_y = _compute_step_vertices(group, max(low, start), min(high, stop))
        tick_x = _get_censored_values(group, low, high)
        step_y, tick_y = (1 - cdf if is_survival else cdf for cdf in (step_y, empirical.cdf(tick_x)))
        marks.append(Mark("steps", step_x, step_y, None, group.get_legend_label(empirical.name), group.data_series))
        if len(tick_x):
            marks.append(Mark("ticks", tick_x, tick_y, None, group.get_legend_label("censored"), group.data_series))
        marks.append(Mark("curve", x, curve, None, group.label or "fit", group.series))
        marks += bands.build_marks(group, x, band)
        y_min, y_max = compute_finite_range(step_y, curve if band is None else band)
        max_cdf = max(max_cdf, 1 - y_min if is_survival else y_max)
    # With few failures, the y axis covers only the range that the curves use.
    y_range = max_cdf if 0 < max_cdf < 0.6 else 1.0
    y_limits = pad_limits((1 - y_range, 1) if is_survival else (0, y_range), fraction=0.03)
    estimator = groups[0].empirical.name
    caption = f"Steps are the {estimator} estimate" if estimator != "data" else "Steps are the data"
    has_ticks = any(mark.style == "ticks" for mark in marks)
    return PlotSpec(
        format_distribution_title(groups),
        Axis(request.response_name, "integer" if is_discrete else "linear"),
        Axis(_get_probability_label(is_survival), limits=y_limits),
        marks,
        f"{caption}; they should follow the fitted curve." + " Ticks mark censored rows." * has_ticks,
    )


def _get_probability_label(is_survival: bool) -> str:
    return "survival probability" if is_survival else "cumulative probability"


def _compute_step_vertices(group: PlotGroup, low: float, high: float) -> tuple[Array, Array]:
    """Return the vertices of the empirical distribution function within [low, high], linear across an interval mass.

    With censoring, the curve ends at the last observed value.
    """
    empirical = group.empirical
    indices = select_indices(len(empirical.mass), _MAX_STEPS)
    x = np.column_stack([empirical.lower[indices], empirical.upper[indices]]).ravel()
    cdf = empirical.cumulative_mass[np.column_stack([indices, indices + 1])].ravel()
    if np.isfinite(x[0]):
        x, cdf = np.r_[min(low, x[0]), x], np.r_[0, cdf]
    if not group.dataset.is_censored:
        x, cdf = np.r_[x, max(high, x[-1])], np.r_[cdf, 1]
    x, cdf = x[np.isfinite(x)], cdf[np.isfinite(x)]
    if not len(x):
        return x, cdf
    clipped = np.clip(x, low, high)
    return clipped, np.where(clipped == x, cdf, np.interp(clipped, x, cdf))


def _get_censored_values(group: PlotGroup, low: float, high: float) -> Array:
    """Return the censored values to mark on a Kaplan-Meier curve."""
    x, kinds = group.dataset.columns["x"], get_censoring_kinds(group.dataset)
    is_visible = (x > group.truncation_interval[0]) & (x >= low) & (x <= high)
    values = np.unique(x[np.isin(kinds, (LEFT_CENSORED, RIGHT_CENSORED)) & is_visible])
    return x[:0] if len(values) > _MAX_CENSORING_TICKS or group.empirical.name.startswith("Turnbull") else values


def build_conditional_plot(request: PlotRequest, function: str, at: Mapping[str, Any], by: str | None) -> PlotSpec:
    """Plot a regression's `function`, "cdf", "survival" or "hazard", at the covariates `at`."""
    if by is not None:
        raise DataError(
            "Give at= for the curve at one row, or by= for a curve for each value of a covariate, not both."
        )
    return request.build_for_single_group(partial(_build_conditional_curve, request, function, at))


def _build_conditional_curve(
    request: PlotRequest, function: str, at: Mapping[str, Any], solution: Solution
) -> PlotSpec:
    """Return the curve and the band of one group."""
    require_rows(solution.remove_effects(), "This plot", scalar=True)
    group, model = PlotGroup(solution), solution.model
    tail_quantiles = [build_quantity(model, f"quantile({p})", at) for p in _TAIL_PROBABILITIES]
    low, high = evaluate_quantities(solution, tail_quantiles)
    if np.isinf(high):  # Some rows never fail.
        high = compute_finite_range(group.dataset.columns["x"])[1]
    if request.xscale == "log":
        require_positive("x", low)
    x, is_discrete = build_grid(low, high, _CONDITIONAL_GRID_SIZE, request.xscale), group.family.discrete
    x = np.unique(np.ceil(x)) if is_discrete else x
    x = x[x < tail_quantiles[0].bounds[1]]
    quantities = [build_curve_point(model, function, value, at) for value in x.tolist()]
    curve = evaluate_quantities(solution, quantities)
    band = request.bands.compute_band(solution, curve, quantities[-1].bounds, quantities.__getitem__)
    marks = [Mark("dots" if is_discrete else "curve", x, curve, None, "fit", 0)]
    marks += request.bands.build_marks(group, x, band, "whiskers" if is_discrete else "band")
    y_axis = Axis(_get_probability_label(function == "survival"), limits=(-0.03, 1.03))
    y_axis = Axis("hazard", limits=(0, None)) if function == "hazard" else y_axis
    title = f"Fit at {format_assignments(at)}"
    if isinstance(model, SupportsRandomEffects) and len(model.find_named_factors(at)) < len(model.level_counts):
        title += ", over all levels"
    return PlotSpec(title, Axis(request.response_name), y_axis, marks)
