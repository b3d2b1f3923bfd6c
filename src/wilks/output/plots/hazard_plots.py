"""The fitted hazard, over a piecewise-constant nonparametric estimate or at given covariates."""

from __future__ import annotations

from functools import partial

import numpy as np

from wilks.families.ranges import POSITIVE, UNIT
from wilks.inference.curve_targets import build_curve_point
from wilks.inference.targets import Quantity
from wilks.numerics.arrays import Array
from wilks.output.plot_spec import Axis, Mark, PlotSpec, compute_finite_range
from wilks.output.plots.cumulative_plots import build_conditional_plot
from wilks.output.plots.distribution_axes import build_response_grid, choose_plot_range, format_distribution_title
from wilks.output.plots.plot_group import PlotGroup
from wilks.output.plots.request import PlotRequest
from wilks.output.protocols import Covariates

_MAX_BINS, _MIN_EVENTS_PER_BIN = 12, 10
"""With ten events, the rate in a bin has a relative error of about 30%."""
_MIN_SURVIVAL = 0.03
"""Beyond this survival probability too few rows are at risk to estimate a rate."""
_SCALE_QUANTILE = 0.95
"""The y axis covers this fraction of the fitted curve, which may be unbounded at an endpoint."""


def build_hazard_plot(request: PlotRequest, *, at: Covariates = None, by: str | None = None) -> PlotSpec:
    """Plot the hazard; in a regression, at the covariates `at` or for each value of the covariate `by`."""
    if at is not None:
        return build_conditional_plot(request, "hazard", at, by)
    return request.build_for_overlaid_groups(_build_hazard_overlay, by)


def _build_hazard_overlay(request: PlotRequest, groups: list[PlotGroup]) -> PlotSpec:
    """Return the hazard plot of the groups that share its axes."""
    low, high = choose_plot_range(groups, request.xscale, is_cumulative=True)
    marks, heights, is_discrete = [], [], groups[0].family.discrete
    for group in groups:
        x = build_response_grid(group, low, high, request.xscale)
        x = x[(x > group.support[0] - is_discrete) & (x < group.support[1])]
        curve = group.compute_hazard(x)
        bounds = UNIT if is_discrete else POSITIVE
        band = request.bands.compute_band(group.solution, curve, bounds, partial(_build_hazard_target, group, x))
        step_x, step_y = _compute_empirical_hazard(group)
        marks.append(Mark("steps", step_x, step_y, None, group.get_legend_label("observed rate"), group.data_series))
        marks.append(Mark("dots" if is_discrete else "curve", x, curve, None, group.label or "fit", group.series))
        marks += request.bands.build_marks(group, x, band, "whiskers" if is_discrete else "band")
        heights += [step_y, np.nanquantile(curve if band is None else band[1], [_SCALE_QUANTILE])]
    return PlotSpec(
        format_distribution_title(groups),
        Axis(request.response_name, "integer" if is_discrete else "linear"),
        Axis("hazard", limits=(0, 1.15 * compute_finite_range(*heights)[1])),
        marks,
        f"Steps are average rates from the {groups[0].empirical.name} estimate; they should follow the fitted curve.",
    )


def _build_hazard_target(group: PlotGroup, x: Array, index: int) -> Quantity:
    return build_curve_point(group.solution.model, "hazard", x[index], group.at)


def _compute_empirical_hazard(group: PlotGroup) -> tuple[Array, Array]:
    """Return the vertices of the average hazard in bins that hold about equally many distinct event times."""
    empirical, is_discrete = group.empirical, group.family.discrete
    survival = 1 - empirical.cumulative_mass
    count = int(np.count_nonzero((survival[1:] > _MIN_SURVIVAL) & np.isfinite(empirical.upper)))
    if not count or np.isfinite(group.truncation_interval[1]):  # Right-truncated rows do not identify a hazard.
        return np.zeros(0), np.zeros(0)
    event_count = max(count, group.observation_count * (1 - survival[count]) * (not group.dataset.is_censored))
    bin_count = int(np.clip(event_count // _MIN_EVENTS_PER_BIN, 1, min(_MAX_BINS, count)))
    indices = np.linspace(0, count, bin_count + 1).round().astype(np.intp)
    start = max(group.support[0] - is_discrete, group.truncation_interval[0])
    edges = np.r_[start, empirical.upper[indices[1:] - 1]]
    rates = -np.diff(np.log(survival[indices])) / np.diff(edges)
    x, y = edges.repeat(2)[1:-1] + 0.5 * is_discrete, (-np.expm1(-rates) if is_discrete else rates).repeat(2)
    is_valid = (np.isfinite(np.diff(edges)) & np.isfinite(rates)).repeat(2)
    return x[is_valid], y[is_valid]
