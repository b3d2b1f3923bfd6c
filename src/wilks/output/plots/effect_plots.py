"""The plots of random effects: a caterpillar plot of the levels, and a forest plot of a meta-analysis."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from wilks.errors import DataError, make_unknown_name_error
from wilks.inference import level_effects
from wilks.inference.request import InferenceOptions
from wilks.inference.wald import LIMIT_SIGNS
from wilks.models.capabilities import SupportsRandomEffects, require_capability
from wilks.numerics.arrays import Array
from wilks.output.formatting import format_percent
from wilks.output.plot_spec import Axis, Mark, PlotSpec, select_indices
from wilks.output.plots.interval_plots import MAX_LABELED_ROWS
from wilks.output.plots.request import PlotRequest
from wilks.output.protocols import FitLike

_MAX_DRAWN_LEVELS = 200
"""More intervals overlap. The extremes are always among those drawn."""
_ROW_HEIGHT, _MARGIN_HEIGHT = 0.2, 1.6
"""In inches."""


def adapt_plot(fit: FitLike, kind: str) -> tuple[FitLike, str]:
    """Return the fit and the kind to draw for a fit with random effects. Residuals are conditional on the effects."""
    solution: Any = fit.solution
    if kind in ("residuals", "qq"):
        return replace(fit, solution=solution.condition_on_effects()), kind
    if kind == "fit":
        return fit, "forest" if level_effects.is_meta_analysis(solution) else "effects"
    return fit, kind


def build_effect_plot(request: PlotRequest, *, factor: str | None = None, effect: str | None = None) -> PlotSpec:
    """Plot one effect of each level of a factor in rank order, with its interval. The defaults are the first."""
    require_capability(request.fit.solution.model, SupportsRandomEffects, "A plot of effects")
    return request.build_for_single_group(partial(_build_caterpillar, request.level, factor, effect))


def _select_name(kind: str, name: str | None, names: Sequence[str]) -> str:
    if name is not None and name not in names:
        raise make_unknown_name_error(kind, name, names)
    return name or names[0]


def _build_caterpillar(level: float, factor: str | None, effect: str | None, solution: Any) -> PlotSpec:
    """Return the caterpillar plot of one group."""
    tables = level_effects.tabulate_effects(solution, InferenceOptions(level))
    table = tables[factor := _select_name("grouping factor", factor, list(tables))]
    effect = _select_name("effect", effect, list(dict.fromkeys(table["effect"].tolist())))
    rows = np.flatnonzero(table["effect"] == effect)
    ranks = select_indices(len(rows), _MAX_DRAWN_LEVELS)
    drawn = rows[np.argsort(table["mode"][rows])[ranks]]
    marks = [
        Mark("guide", 0.0, None),
        Mark("spans", table["lower"][drawn], ranks + 1, table["upper"][drawn], series=0),
        Mark("dots", table["mode"][drawn], ranks + 1, series=0),
    ]
    y_axis, height = _build_level_axis(factor, table["level"][drawn], ranks + 1)
    caption = f"Each level's predicted deviation from the population, with a {format_percent(level)} interval."
    return PlotSpec(f"Random effects of {factor}", Axis(f"effect on {effect}"), y_axis, marks, caption, height=height)


def _build_level_axis(name: str, labels: Array, positions: Array) -> tuple[Axis, float]:
    """Return an axis that lists the levels if they are few, and the height of the figure."""
    if len(labels) > MAX_LABELED_ROWS:
        return Axis(f"rank of {name}", "integer"), _MARGIN_HEIGHT + _ROW_HEIGHT * MAX_LABELED_ROWS / 2
    ticks = list(zip(positions.tolist(), map(str, labels), strict=True))
    axis = Axis(name, limits=(positions.min() - 0.7, positions.max() + 0.7), ticks=ticks)
    return axis, _MARGIN_HEIGHT + _ROW_HEIGHT * max(len(labels), 6)


def build_forest_plot(request: PlotRequest) -> PlotSpec:
    """Plot each study of a meta-analysis, the pooled mean, and the prediction interval of a new study."""
    if not level_effects.is_meta_analysis(request.fit.solution):
        raise DataError(
            'A forest plot needs a meta-analysis, such as fit("y ~ 1 + (1|study)", "normal", fixed={"sigma": "se"}). '
            'Use kind="effects" or "intervals".'
        )
    return request.build_for_single_group(partial(_build_forest, request))


def _build_forest(request: PlotRequest, solution: Any) -> PlotSpec:
    """Return the forest plot of one group, with the mean and the prediction interval below the studies."""
    options = InferenceOptions(request.level)
    labels, values, errors = solution.list_studies()
    lower, upper = values + LIMIT_SIGNS * options.normal_critical_value * errors
    positions = np.arange(len(values), 0, -1)
    mean, limits, new_limits = level_effects.summarize_studies(solution, options)
    marks = [
        Mark("guide", mean[0], None),
        Mark("spans", lower, positions, upper),
        Mark("dots", values, positions),
        Mark("area", [limits[0, 0], mean[0], limits[1, 0], mean[0]], [-0.5, -0.15, -0.5, -0.85], series=0),
        Mark("dots", mean, [-0.5], series=0),
        Mark("spans", new_limits[0], [-1.5], new_limits[1], series=1),
    ]
    (name,) = solution.model.level_counts
    labels, positions = np.append(labels, ["mean", f"new {name}"]), np.append(positions, [-0.5, -1.5])
    axis, height = _build_level_axis(name, labels, positions)
    caption = (
        f"Each study with its own {format_percent(request.level)} interval; below them the mean with its interval, and "
        "the prediction interval of a new study's true effect."
    )
    axes = Axis(request.response_name), replace(axis, label=name)
    return PlotSpec("Forest plot", *axes, marks, caption, height=height)
