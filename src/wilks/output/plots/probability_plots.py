"""The distribution function on probability paper."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import special

from wilks.errors import DataError, make_unknown_name_error
from wilks.numerics.arrays import Array, Numeric
from wilks.output.formatting import format_percent
from wilks.output.plot_spec import Axis, Mark, PlotSpec, build_grid, compute_finite_range, pad_limits, require_positive
from wilks.output.plots.plot_group import PlotGroup
from wilks.output.plots.plotting_positions import (
    MAX_PROBABILITY,
    compute_plotting_positions,
    to_untruncated_probability,
)
from wilks.output.plots.request import PlotRequest

_MIN_PROBABILITY = 1e-15
"""Matplotlib evaluates an axis transform at 0 and 1, where the result must be finite."""


class ProbabilityPaper(NamedTuple):
    """The x scale and the standard quantile and distribution functions that linearize one family."""

    title: str
    xscale: str
    quantile: Callable[[Numeric], Array]
    cdf: Callable[[Array], Array]

    def transform_probability(self, probability: Numeric) -> Array:
        return self.quantile(np.clip(probability, _MIN_PROBABILITY, 1 - _MIN_PROBABILITY))


PAPERS = {
    "weibull": ProbabilityPaper(
        "Weibull", "log", lambda p: np.log(-np.log1p(-p)), lambda z: -np.expm1(-np.exp(np.minimum(z, 700)))
    ),
    "gumbel": ProbabilityPaper(
        "Gumbel", "linear", lambda p: -np.log(-np.log(p)), lambda z: np.exp(-np.exp(np.minimum(-z, 700)))
    ),
    "normal": ProbabilityPaper("Normal", "linear", special.ndtri, special.ndtr),
    "lognormal": ProbabilityPaper("Lognormal", "log", special.ndtri, special.ndtr),
    "logistic": ProbabilityPaper("Logistic", "linear", special.logit, special.expit),
    "loglogistic": ProbabilityPaper("Loglogistic", "log", special.logit, special.expit),
}


def build_probability_plot(request: PlotRequest, *, paper: str | None = None) -> PlotSpec:
    """Plot the data and the fitted distribution function on probability `paper`."""
    if paper is not None and paper not in PAPERS:
        raise make_unknown_name_error("paper", paper, PAPERS)
    return request.build_for_overlaid_groups(partial(_build_overlay, paper_name=paper))


def _choose_paper(group: PlotGroup) -> str:
    """Return the paper that the family declares; otherwise Weibull for lifetimes and normal for the rest."""
    is_lifetime = not group.family.discrete and group.support[0] >= 0 and np.isinf(group.support[1])
    return group.family.traits.probability_paper or ("weibull" if is_lifetime else "normal")


def _build_overlay(request: PlotRequest, groups: list[PlotGroup], paper_name: str | None) -> PlotSpec:
    """Return the probability plot of the groups that share its axes."""
    positions = [compute_plotting_positions(group) for group in groups]
    low, high = compute_finite_range(*(points.x for points in positions))
    paper = PAPERS[paper_name or _choose_paper(groups[0])]
    if paper.xscale == "log" and low <= 0:
        if paper_name is not None:
            raise DataError(f'paper="{paper_name}" has a log scale, but the data reach {low:g}. Use paper="normal".')
        paper = PAPERS["normal"]
    if (scale := request.xscale or paper.xscale) == "log":
        require_positive("x", low)
    x_limits, marks = pad_limits((low, high), scale, 0.15), []
    for group, (x, probability, _) in zip(groups, positions, strict=True):
        grid = build_grid(*x_limits, 121, scale)
        if group.family.discrete:
            grid, probability = np.unique(np.rint(grid)), to_untruncated_probability(group, group.empirical.cdf(x))
            x, probability = x[probability < MAX_PROBABILITY], probability[probability < MAX_PROBABILITY]
        curve = group.compute_tail_probabilities(grid)[0]
        is_interior = (curve > _MIN_PROBABILITY) & (curve < 1 - _MIN_PROBABILITY)
        grid, curve = grid[is_interior], curve[is_interior]
        marks += [
            Mark("points", x, probability, None, group.get_legend_label(group.empirical.name), group.data_series),
            Mark("curve", grid, curve, None, group.label or "fit", group.series),
            *request.bands.build_marks(group, grid, request.bands.compute_cdf_band(group, grid, curve)),
        ]
    transformed_range = compute_finite_range(*(paper.transform_probability(p.probability) for p in positions))
    y_low, y_high = paper.cdf(np.array(pad_limits(transformed_range, fraction=0.12)))
    ticks = _choose_probability_ticks(paper.transform_probability, y_low, y_high)
    return PlotSpec(
        f"{paper.title} paper",
        Axis(request.response_name, scale, x_limits),
        Axis("cumulative probability", (paper.transform_probability, paper.cdf), (y_low, y_high), ticks),
        marks,
        f"On this paper the {paper.title} family is a straight line. Points should follow the fit.",
        legend="upper left" if len(groups) < 4 else "best",
    )


def _choose_probability_ticks(
    transform: Callable[[Numeric], Array], low: float, high: float
) -> list[tuple[float, str]]:
    """Return round percentages in [low, high], adding the roundest first while they do not overlap."""
    powers = [10.0**-power for power in range(1, 10)]
    candidates = [0.5, *(p for power in powers for p in (power, 1 - power)), 0.05, 0.25, 0.75, 0.95]
    candidates += [multiple * power for power in powers for multiple in (5, 2)]
    min_spacing = (transform(high) - transform(low)) / 14
    ticks: list[float] = []
    for level in candidates:
        if low <= level <= high and all(abs(transform(level) - transform(tick)) > min_spacing for tick in ticks):
            ticks.append(level)
    return [(level, format_percent(level)) for level in sorted(ticks)]
