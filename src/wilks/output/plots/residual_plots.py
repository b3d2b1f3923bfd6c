"""Quantile residuals against fitted values, and their Q-Q plot."""

from __future__ import annotations

from functools import partial

import numpy as np
from scipy import special

from wilks.data.dataset import EXACT, INTERVAL_CENSORED, LEFT_CENSORED
from wilks.inference.residuals import compute_cdf_logits, compute_quantile_residuals
from wilks.models.solution import RowSolution, Solution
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
from wilks.output.plots.plot_group import get_censoring_kinds
from wilks.output.plots.plotting_positions import MAX_POINTS
from wilks.output.plots.request import PlotRequest
from wilks.output.plots.scatter import (
    build_row_marks,
    compute_binned_means,
    compute_fitted_values,
    expand_weighted_rows,
)

_MIN_RESIDUAL_LIMIT = 3.6
"""The y axis always shows the range of a standard normal sample of a few thousand."""


def build_residual_plot(request: PlotRequest) -> PlotSpec:
    """Plot quantile residuals against fitted values, or against the row number if those are constant."""
    return request.build_for_pooled_groups(partial(_build_residual_scatter, level=request.level))


def build_residual_qq_plot(request: PlotRequest) -> PlotSpec:
    """Plot the ordered quantile residuals against standard normal quantiles."""
    return request.build_for_pooled_groups(partial(_build_residual_qq, request))


def _get_residual_label(solution: RowSolution) -> str:
    return "randomized quantile residual" if solution.model.family.discrete else "quantile residual"


def _convert_logit_to_normal_score(logit: Array) -> Array:
    return -np.sign(logit) * special.ndtri_exp(special.log_expit(-np.abs(logit)))


def _build_residual_scatter(solution: Solution, level: float) -> PlotSpec:
    """Return the scatter plot of the quantile residuals."""
    solution = expand_weighted_rows(solution)
    dataset, residuals = solution.model.dataset, compute_quantile_residuals(solution)
    x, statistic_name = compute_fitted_values(solution)
    scale = "linear" if statistic_name == "proportion" else choose_axis_scale(x, min_ratio=8)
    x_axis = Axis(f"fitted {statistic_name}", scale)
    if np.array_equal(dataset.reduce_by_group(np.minimum, x), dataset.reduce_by_group(np.maximum, x)):
        x = np.arange(1.0, len(x) + 1)
        x_axis = Axis("row" if dataset.group_count == 1 else "row, in the order of the groups", "integer")
    kinds, y, upper = get_censoring_kinds(dataset), residuals, residuals
    caption = "If the model is correct, these are standard normal, with no trend and constant spread."
    if dataset.is_censored:
        lower, upper = map(_convert_logit_to_normal_score, compute_cdf_logits(solution))
        # An interval that starts at an endpoint of the support is one-sided.
        kinds = np.where((kinds == INTERVAL_CENSORED) & np.isinf(lower), LEFT_CENSORED, kinds)
        y = np.select([kinds == EXACT, kinds == LEFT_CENSORED], [residuals, upper], lower)
        caption += " A censored row is drawn at its bound; local averages impute a value beyond that bound."
    y_limit = max(_MIN_RESIDUAL_LIMIT, 1.1 * np.abs(compute_finite_range(y, upper)).max())
    row_marks, title_suffix = build_row_marks(x, y, np.minimum(upper, y_limit), kinds, exact_label="")
    centers, means, sizes = compute_binned_means(x, residuals)
    z = special.ndtri((1 + level) / 2)
    marks = [
        Mark("guide", None, -z, label=f"{format_percent(level)} range"),
        Mark("guide", None, z),
        Mark("thin", compute_finite_range(x), [0, 0]),
        *row_marks,
        Mark("whiskers", centers, means - z / np.sqrt(sizes), means + z / np.sqrt(sizes), series=1),
        Mark("dots", centers, means, None, "local average", 1),
    ]
    y_axis = Axis(_get_residual_label(solution), limits=(-y_limit, 1.4 * y_limit))
    return PlotSpec(f"Residuals{title_suffix}", x_axis, y_axis, marks, caption, legend="top")


def _build_residual_qq(request: PlotRequest, solution: Solution) -> PlotSpec:
    """Return the normal Q-Q plot of the quantile residuals."""
    solution = expand_weighted_rows(solution)
    residuals = compute_quantile_residuals(solution)
    count = int(np.count_nonzero(~np.isnan(residuals)))
    ranks = select_indices(count, MAX_POINTS)
    rows, expected = np.argsort(residuals)[ranks], special.ndtri((ranks + 0.5) / count)
    is_exact = get_censoring_kinds(solution.model.dataset)[rows] == EXACT
    limits = pad_limits(compute_finite_range(expected))
    marks = [
        Mark("curve", limits, limits, series=0),
        Mark("points", expected[is_exact], residuals[rows[is_exact]], None, "residuals"),
        Mark("rings", expected[~is_exact], residuals[rows[~is_exact]], None, "censored (imputed at random)"),
    ]
    if request.band is not False:
        tails = np.array([[1 - request.level], [1 + request.level]]) / 2
        lower, upper = special.ndtri(special.betaincinv(ranks + 1, count - ranks, tails))
        marks.append(Mark("band", expected, lower, upper, f"{format_percent(request.level)} range of each point", 0))
    axes = Axis("standard normal quantile", limits=limits), Axis(_get_residual_label(solution))
    caption = "If the family is correct, the ordered residuals lie near the line."
    return PlotSpec("Q-Q plot of residuals", *axes, marks, caption, legend="upper left")
