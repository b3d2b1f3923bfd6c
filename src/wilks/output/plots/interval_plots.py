"""Forest plots of intervals: by method, by target or by group."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np

from wilks.errors import DataError
from wilks.inference.targets import build_quantity
from wilks.models.capabilities import SupportsRows
from wilks.numerics.arrays import Array
from wilks.output.estimate_table import EstimateTable
from wilks.output.formatting import format_exact, format_percent
from wilks.output.plot_spec import (
    Axis,
    Mark,
    PlotSpec,
    choose_axis_scale,
    compute_finite_range,
    pad_limits,
    require_positive,
)
from wilks.output.plots.request import MAX_OVERLAID_GROUPS, PlotRequest
from wilks.output.protocols import Covariates, FitLike, TableRow, Targets
from wilks.output.records import Interval
from wilks.output.selection import (
    find_group_indices,
    list_default_targets,
    list_slope_names,
    list_table_rows,
    normalize_targets,
    select_groups,
)
from wilks.output.table_builder import build_estimate_table
from wilks.symbolic.emit import evaluate_expression

MAX_LABELED_ROWS = 40
"""Beyond this, groups are ranked by their estimates and only some are labeled."""
_MAX_ROWS = 120
_MAX_DEFAULT_TARGETS = 30
_DEFAULT_METHODS = ("wald", "score", "profile", "rstar", "exact")
"""The methods that need no simulation."""
_MAX_SCORE_ROWS = 2000
"""With covariates the score method integrates each row, and beyond this many it agrees with the others anyway."""


def build_interval_plot(
    request: PlotRequest,
    *,
    target: Targets = None,
    methods: Sequence[str] | None = None,
    at: Covariates = None,
    side: str = "both",
    reference: float | None = None,
    exponentiate: bool = False,
) -> PlotSpec:
    """Plot one target by group or by `methods`, or several targets, with a vertical line at `reference`."""
    if reference is not None and not (isinstance(reference, Real) and np.isfinite(reference)):
        raise DataError(f"reference must be a finite number, got {reference!r}.")
    targets = [row for _, row in list_table_rows(target)]
    if request.group is not None and any(isinstance(row, Interval) for row in targets):
        raise DataError("group= cannot select from an interval that is already computed. Plot all groups.")
    fit, title_suffix = _select_requested_groups(request)
    if not targets:
        model = fit.solution.model
        shares_scale = model.covariate_parameters or (isinstance(model, SupportsRows) and not model.has_scalar_rows)
        shows_several = shares_scale and methods is None and fit.groups is None
        targets = list(list_default_targets(fit)[: _MAX_DEFAULT_TARGETS if shows_several else 1])
    if fit.groups is not None and (len(targets) > 1 or methods is not None):
        raise DataError("Groups are compared on one target by one method. For several, select one group with group=.")
    if len(targets) > 1 and methods is not None:
        raise DataError(f"methods= compares methods on one target, but target= has {len(targets)}.")
    if reference is None:
        references = find_null_values(fit, targets, at, exponentiate)
    else:
        references = {reference: format_exact(reference)}
    options: dict[str, Any] = {"at": at, "level": request.level, "side": side, "exponentiate": exponentiate}
    options["include_parameters"] = False
    if fit.groups is not None:
        return _build_plot_by_group(fit, targets[0], references, request.xscale, method=request.method, **options)
    is_table = len(targets) > 1 or isinstance(target, Mapping) or isinstance(targets[0], Interval)
    if is_table or (request.method != "auto" and methods is None):
        rows = target if isinstance(target, Mapping) else targets
        table = build_estimate_table(fit, rows, method=request.method, **options)
        plot = _build_plot_by_target(table, references, request.xscale)
    else:
        methods = [methods] if isinstance(methods, str) else methods
        plot = _build_plot_by_method(fit, targets[0], methods, references, request.xscale, **options)
    return replace(plot, title=plot.title + title_suffix)


def _select_requested_groups(request: PlotRequest) -> tuple[FitLike, str]:
    """Return the fit of the groups in `request.group`, and a title suffix. That of one group has no `groups`."""
    fit = request.fit
    if request.group is None:
        return fit, ""
    if len(indices := np.unique(find_group_indices(fit, request.group))) > 1:
        return select_groups(fit, indices), ""
    assert fit.groups is not None
    solution, title_suffix = replace(request, group=fit.groups[indices[0]]).select_single_group()
    return replace(fit, solution=solution, groups=None, dropped=0), title_suffix


def _build_plot_by_target(table: EstimateTable, references: dict[float, str], scale: str | None) -> PlotSpec:
    """Plot each row of a table of one group. The default scale of ratios is logarithmic."""
    is_ratio = table.is_exponentiated is not None and table.is_exponentiated.all()
    scale = scale or ("log" if is_ratio and (table.values[0, :, 0] > 0).all() else None)
    plot = _build_forest_plot(table, table.values[0], table.labels, references, scale)
    x_axis = replace(plot.x, label="ratio" if is_ratio else "estimate")
    return replace(plot, x=x_axis, caption="Each estimate, with its interval.")


def find_null_values(
    fit: FitLike, targets: Sequence[TableRow], at: Covariates = None, exponentiate: bool = False
) -> dict[float, str]:
    """Return, with a label, the value of each function of slopes when those are 0: 1 for a ratio such as exp(b)."""
    null_slopes = dict.fromkeys(list_slope_names(fit), np.float64(0.0))
    if exponentiate and any(isinstance(target, str) and target in null_slopes for target in targets):
        return {1.0: "no effect"}
    expressions = (build_quantity(fit.solution.model, target, at).expr for target in normalize_targets(targets))
    values = (evaluate_expression(expr, null_slopes) for expr in expressions if expr.free_names <= null_slopes.keys())
    return {float(value): "no effect" for value in values if np.isfinite(value)}


def _build_plot_by_method(
    fit: FitLike,
    target: TableRow,
    methods: Sequence[str] | None,
    references: dict[float, str],
    scale: str | None,
    **options: Any,
) -> PlotSpec:
    """Plot one target by each of `methods`; by default, by those that apply and by the default method."""
    model = fit.solution.model
    has_many_integrals = isinstance(model, SupportsRows) and not model.has_iid_rows
    has_many_integrals &= model.observation_counts[0] > _MAX_SCORE_ROWS
    default_names = [name for name in _DEFAULT_METHODS if not (name == "score" and has_many_integrals)]
    names = [*default_names, "auto"] if methods is None else methods
    tables = {name: build_estimate_table(fit, [target], method=name, **options) for name in names}
    default_method = tables["auto"].methods[0, 0] if "auto" in tables else None
    if methods is None:
        tables = {name: table for name, table in tables.items() if table.methods[0, 0] and name != default_method}
    if not tables:
        raise DataError(f"No method gives an interval for {target} in this fit.")
    first, values = next(iter(tables.values())), np.array([table.values[0, 0] for table in tables.values()])
    labels = [f"{default_method} (default)" if name == "auto" else name for name in tables]
    series = np.array([0 if name == "auto" or not default_method else None for name in tables])
    plot = _build_forest_plot(first, values, labels, references or {values[0, 0]: "estimate"}, scale, series)
    caption = "Where the methods disagree, the sample is too small for the first-order approximations."
    return replace(plot, title=f"{plot.title} by method", caption=caption)


def _build_plot_by_group(
    fit: FitLike, target: TableRow, references: dict[float, str], scale: str | None, **options: Any
) -> PlotSpec:
    """Plot one target in each group. Many groups are ranked, and only the intervals that are shown are solved."""
    assert fit.groups is not None
    if (group_count := len(fit.groups)) <= MAX_LABELED_ROWS:
        return build_group_plot(build_estimate_table(fit, [target], **options), 0, references, scale)
    if isinstance(target, Interval):
        raise DataError(f"An interval that is already computed is plotted for at most {MAX_LABELED_ROWS} groups.")
    estimates = fit.estimate(target, options["at"]).value
    ranking = np.argsort(estimates, kind="stable")[: np.count_nonzero(~np.isnan(estimates))]
    if not len(ranking):
        raise DataError("No group has an estimate to plot; see fit.status.")
    shown = ranking[np.unique(np.linspace(0, len(ranking) - 1, _MAX_ROWS).astype(np.intp))]
    table = build_estimate_table(select_groups(fit, np.sort(shown)), [target], **options)
    values, labels = table.values[np.searchsorted(np.sort(shown), shown), 0], list(map(str, fit.groups[shown]))
    plot = _build_forest_plot(table, values, labels, references or _find_group_median(estimates), scale)
    subset = f"of {len(shown):,} of {group_count:,} groups" if len(shown) < group_count else "by group"
    return replace(plot, title=f"{plot.title} {subset}, in rank order")


def build_group_plot(
    table: EstimateTable, index: int, references: dict[float, str], scale: str | None = None
) -> PlotSpec:
    """Plot the target at `index` of `table` in each of its groups."""
    assert table.groups is not None
    values, labels = table.values[:, index], list(map(str, table.groups))
    # A few groups keep the colors that they have in overlaid plots.
    series = np.maximum(np.cumsum(~np.isnan(values[:, 0])) - 1, 0) if len(labels) <= MAX_OVERLAID_GROUPS else None
    table = replace(table, labels=(table.labels[index],))
    plot = _build_forest_plot(table, values, labels, references or _find_group_median(values[:, 0]), scale, series)
    caption = f"The estimate of {plot.x.label} in each group, with its interval."
    return replace(plot, title=f"{plot.title} by group", caption=caption)


def _find_group_median(estimates: Array) -> dict[float, str]:
    estimates = estimates[~np.isnan(estimates)]
    return {float(np.median(estimates)): "median of the groups"} if len(estimates) else {}


def _build_forest_plot(
    table: EstimateTable,
    values: Array,
    labels: Sequence[str],
    references: dict[float, str],
    scale: str | None,
    series: Array | None = None,
) -> PlotSpec:
    """Draw each row of `values`, (estimate, se, lower, upper). An arrowhead marks a limit beyond the axis."""
    estimate, _, lower, upper = values.T
    rows, series = np.arange(len(labels)), np.zeros(len(labels), dtype=object) if series is None else series
    anchors = np.r_[estimate, list(references)]
    if scale == "log":
        require_positive("x", anchors)
    scale = scale or choose_axis_scale(anchors, lower, upper)
    visible_limits = (limit[limit > 0] if scale == "log" else limit for limit in (lower, upper))
    low, high = compute_finite_range(anchors, *visible_limits)
    widths = (upper - lower)[np.isfinite(upper - lower)]
    if scale == "linear" and len(widths) > 2 and (max_margin := 5 * np.median(widths)):
        first, last = compute_finite_range(anchors)
        low, high = max(low, first - max_margin), min(high, last + max_margin)
    low, high = pad_limits((low, high), scale, 0.08)
    is_crowded = len(rows) > MAX_LABELED_ROWS
    marks = [Mark("guide", value, None, label=label) for value, label in references.items() if np.isfinite(value)]
    for color in dict.fromkeys(series):
        mask = series == color
        starts, stops = np.clip([lower[mask], upper[mask]], low, high)
        below, above = rows[mask & (lower < low)], rows[mask & (upper > high)]
        marks += [
            Mark("spans", starts, rows[mask], stops, series=color),
            Mark("points" if is_crowded else "dots", estimate[mask], rows[mask], series=color),
            Mark("<", np.full(len(below), low), below, series=color),
            Mark(">", np.full(len(above), high), above, series=color),
        ]
    remarks = np.select([np.isnan(estimate), np.isnan(lower) | np.isnan(upper)], [" (no fit)", " (no interval)"], "")
    labeled_rows = np.linspace(0, len(rows) - 1, 12).astype(np.intp) if is_crowded else rows
    ticks = [(float(row), labels[row] + remarks[row]) for row in labeled_rows.tolist()]
    height = 4.6 if is_crowded else float(np.clip(1.5 + 0.36 * len(rows), 2.4, max(4.0, 1.2 + 0.22 * len(rows))))
    margin = max(0.6, 0.02 * len(rows))
    legend_margin = (0.2 + 0.07 * len(rows)) * bool(references)
    y_axis = Axis("", limits=(len(rows) - 1 + margin, -margin - legend_margin), ticks=ticks)
    title = f"{format_percent(table.level)} {'intervals' if table.side == 'both' else table.side + ' bounds'}"
    x_axis = Axis(table.labels[0], scale, (low, high))
    return PlotSpec(title, x_axis, y_axis, marks, legend="upper right", height=height)
