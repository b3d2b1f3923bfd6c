"""`Fit.report`: one HTML page with the estimates, their meaning, checks, plots, and the call that reproduces it."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from wilks.errors import WilksError
from wilks.models.capabilities import SupportsRandomEffects
from wilks.models.evaluation_cost import create_work_budget
from wilks.models.solution import has_rows
from wilks.numerics.arrays import ignore_float_errors
from wilks.numerics.progress import show_progress
from wilks.output import descriptions
from wilks.output.call_formatter import CallFormatter
from wilks.output.estimate_table import EstimateTable
from wilks.output.file_writer import PathLike, validate_output_path, write_atomically
from wilks.output.formatting import format_percent, join_words
from wilks.output.html_page import ReportPage, ReportSection
from wilks.output.long_factors import MAX_DISPLAYED_LEVELS
from wilks.output.plot_spec import PlotSpec
from wilks.output.plots.interval_plots import MAX_LABELED_ROWS, build_group_plot, find_null_values
from wilks.output.plots.kinds import build_plot
from wilks.output.plots.request import has_row_specific_distributions, has_scalar_response
from wilks.output.presentation import build_summary
from wilks.output.protocols import FitLike, TableRow, Targets
from wilks.output.records import Interval
from wilks.output.report_checks import MAX_TESTED_GROUPS, build_test_section
from wilks.output.selection import (
    list_default_targets,
    list_table_rows,
    normalize_targets,
    select_first_groups,
)
from wilks.output.table_builder import build_estimate_table

_PlotCall: TypeAlias = tuple[str, Mapping[str, Any]]
"""A plot kind and its options."""
_MAX_OPTIONAL_OPERATION_COUNT = 2e9
"""The multiplications allowed for all profiles besides those of the table. A plot that would need more is left out."""
_MAX_GROUP_PLOTS, _MAX_PROFILE_PLOTS = 4, 2
_QUANTILE_TARGETS = {"10% quantile": "quantile(0.1)", "median": "quantile(0.5)", "90% quantile": "quantile(0.9)"}
_RETURN_LEVEL_TARGETS = {f"{period}-period return level": f"return_level({period})" for period in (10, 100)}
_COVERAGE_CLAIMS = {"both": "interval contains", "lower": "lower bound lies below", "upper": "upper bound lies above"}
_POSITIONAL_ARGUMENTS = ("response", "family", "loglik")


@show_progress("Writing the report")
@ignore_float_errors
def write_report(
    fit: FitLike,
    path: PathLike,
    targets: Targets = None,
    *,
    title: str | None = None,
    notes: Sequence[str] = (),
    max_groups: int | None = 100,
    max_levels: int | None = MAX_DISPLAYED_LEVELS,
    command: str | None = None,
    inputs: Iterable[PathLike] = (),
    **options: Any,
) -> Path:
    """Write the page atomically, and return its path. `options` are those of `Fit.intervals`.

    `notes` are added to those of the fit, and `command` is a command line that reproduces the report. Neither the data
    file nor any of `inputs` is overwritten. The page names the data file without its directory.
    """
    call, rows = dict(fit.call or {}), [target for _, target in list_table_rows(targets)]
    targets = targets if isinstance(targets, Mapping) else rows
    source = call.pop("source", None)
    protected_paths = [*([inputs] if isinstance(inputs, str | os.PathLike) else inputs), *fit._input_paths]
    validate_output_path(path, protected_paths)
    displayed_fit = select_first_groups(fit, max_groups)
    table = build_estimate_table(displayed_fit, targets, max_levels=max_levels, **options)
    summary = build_summary(fit, table, options.get("at"))
    estimator_line = f"Estimated by {descriptions.describe_estimator(fit.solution)}"
    metadata_lines = [summary.title if title else estimator_line, *summary.metadata_lines]
    all_notes = [*([notes] if isinstance(notes, str) else notes), *summary.notes]
    if source:
        file_name = os.path.basename(source)
        for spelling in (source, call["data"]):
            if os.path.dirname(spelling):
                all_notes = [note.replace(spelling, file_name) for note in all_notes]
        call["data"] = file_name
        metadata_lines.append(f"Data: {file_name}")
    method = options.get("method")
    band_options = {"method": method} if method in ("wald", "profile", "rstar") else {}
    with create_work_budget(displayed_fit.solution.model, _MAX_OPTIONAL_OPERATION_COUNT).limit_work():
        sections = [
            _build_estimates_section(fit, table, summary.footer, band_options),
            _build_distribution_section(displayed_fit, table),
            _build_diagnostics_section(fit, table.level, band_options),
            _build_precision_section(fit, table, rows, options),
        ]
    sections.append(_build_reproduction_section(call, targets, options | ({"title": title} if title else {}), command))
    heading = title or descriptions.format_fit_title(fit.solution, call.get("response"))
    page = ReportPage(heading, metadata_lines, all_notes, list(filter(None, sections)))
    return write_atomically(path, page.render_html(version("wilks")), protected_paths)


def _build_plots(fit: FitLike, level: float, calls: Iterable[_PlotCall]) -> tuple[list[PlotSpec], list[str]]:
    """Return the plots that exist for `fit`, and the reason for each that does not."""
    plots, reasons = [], []
    for kind, options in calls:
        try:
            plots.append(build_plot(fit, kind, level=level, **options))
        except WilksError as error:
            reasons.append(f"No {kind.replace('_', '-')} plot: {str(error).partition(' Use kind=')[0]}")
    return plots, reasons


def _build_estimates_section(
    fit: FitLike, table: EstimateTable, footer: Sequence[str], band_options: Mapping[str, Any]
) -> ReportSection:
    """Return the table of estimates with its interpretation, beside the default plot."""
    calls: list[_PlotCall] = []
    if has_scalar_response(fit):
        calls.append(("fit", band_options))
    elif isinstance(fit.solution.model, SupportsRandomEffects):
        calls.append(("fit", {}))
    plots, reasons = _build_plots(fit, table.level, calls)
    level, claim = format_percent(table.level), _COVERAGE_CLAIMS[table.side]
    text = f"If the model is correct, a {level} {claim} the true value in about {level} of repeated samples."
    if scales := descriptions.describe_coefficient_scales(fit.solution):
        text += f" The coefficients act on {join_words(scales)}."
    remarks = [*footer, *reasons]
    remarks += [f"{name}: {note}." for name, note in descriptions.METHOD_NOTES.items() if (table.methods == name).any()]
    if np.isinf(table.values[..., 2:]).any():
        remarks.append("inf: the interval is unbounded on that side.")
    side_plot = plots[0] if plots else None
    return ReportSection("estimates", "Estimates", [text], table.to_text_table(), remarks, side_plot=side_plot)


def _build_distribution_section(fit: FitLike, main_table: EstimateTable) -> ReportSection | None:
    """Return quantiles in the units of the data, if no targets were requested and their intervals are cheap."""
    solution = fit.solution
    if not (has_rows(solution) and has_scalar_response(fit)) or has_row_specific_distributions(fit):
        return None
    has_targets = len(main_table.labels) > main_table.parameter_count
    if has_targets or solution.nonregular_parameters or solution.has_kinks or len(main_table.n) > MAX_TESTED_GROUPS:
        return None
    family = solution.model.family
    targets = {"mean": "mean()"} if family.discrete else _QUANTILE_TARGETS
    targets = _RETURN_LEVEL_TARGETS if family.traits.threshold else targets
    try:
        table = build_estimate_table(fit, targets, main_table.level, side=main_table.side, include_parameters=False)
    except WilksError:
        return None
    text = f"The fitted {'untruncated ' * solution.model.dataset.is_truncated}distribution, in the units of the data."
    return ReportSection("distribution", "What the fit implies", [text], table.to_text_table(), table.notes)


def _build_diagnostics_section(fit: FitLike, level: float, band_options: Mapping[str, Any]) -> ReportSection | None:
    """Return the goodness-of-fit test with diagnostic plots."""
    solution = fit.solution
    if isinstance(solution.model, SupportsRandomEffects) and solution.is_usable.any():
        plots, reasons = _build_plots(fit, level, [("residuals", {}), ("qq", {})])
        return ReportSection("checks", "Residuals given the random effects", remarks=reasons, plots=plots)
    if not (has_rows(solution) and has_scalar_response(fit) and solution.is_usable.any()):
        return None
    family = solution.model.family
    kind = "return_level" if family.traits.is_extreme_value else "cdf" if family.discrete else "probability"
    calls: list[_PlotCall] = [] if family.is_binary else [(kind, band_options), ("qq", {})]
    if has_row_specific_distributions(fit):
        calls = [("residuals", {}), ("qq", {})]
    plots, reasons = _build_plots(fit, level, calls)
    section = build_test_section(fit)
    return replace(section, remarks=[*section.remarks, *reasons], plots=plots)


def _build_group_section(
    fit: FitLike, table: EstimateTable, rows: list[TableRow], options: Mapping[str, Any]
) -> ReportSection:
    """Return the intervals of the first targets by group. Those of many groups are ranked, and solved again."""
    assert fit.groups is not None
    plot_options = _get_interval_plot_options(table, options)
    default_targets = [name for name in list_default_targets(fit) if name in table.labels]
    indices = [*range(table.parameter_count, len(table.labels)), *map(table.labels.index, default_targets)]
    plots: list[PlotSpec] = []
    calls: list[_PlotCall] = []
    for index, target in zip(indices[:_MAX_GROUP_PLOTS], [*rows, *default_targets], strict=False):
        if len(fit.groups) <= min(len(table.n), MAX_LABELED_ROWS):
            references = find_null_values(fit, [target], plot_options["at"], plot_options["exponentiate"])
            plots.append(build_group_plot(table, index, references))
        elif not isinstance(target, Interval):
            calls.append(("intervals", {"target": target, "method": options.get("method", "auto"), **plot_options}))
    ranked_plots, reasons = _build_plots(fit, table.level, calls)
    return ReportSection("precision", "Comparison of groups", remarks=reasons, plots=plots + ranked_plots)


def _get_interval_plot_options(table: EstimateTable, options: Mapping[str, Any]) -> dict[str, Any]:
    return {"at": options.get("at"), "side": table.side, "exponentiate": table.is_exponentiated is not None}


def _build_precision_section(
    fit: FitLike, table: EstimateTable, rows: list[TableRow], options: Mapping[str, Any]
) -> ReportSection | None:
    """Return intervals by group; for an ungrouped fit, profiles, a joint region and intervals by method."""
    solution, targets, at = fit.solution, normalize_targets(rows), options.get("at")
    if not solution.is_usable.any():
        return None
    if fit.groups is not None:
        return _build_group_section(fit, table, rows, options)
    calls: list[_PlotCall] = []
    if solution.df is None:
        plot_targets = [*targets, *list_default_targets(fit)]
        regular_targets = [t for t in plot_targets if not (isinstance(t, str) and t in solution.nonregular_parameters)]
        calls += [("profile", {"target": target, "at": at}) for target in regular_targets[:_MAX_PROFILE_PLOTS]]
    if 2 <= len(fit.names) <= 3 and fit.status == "ok" and not solution.has_kinks:
        calls.append(("region", {}))
    default_targets = list_default_targets(fit)
    shown_targets = [name for name in default_targets if name in table.labels]
    # The levels that the table omits would each need another profile.
    interval_targets = targets[:1] or (shown_targets if 1 < len(shown_targets) < len(default_targets) else None)
    calls.append(("intervals", {"target": interval_targets, **_get_interval_plot_options(table, options)}))
    plots, reasons = _build_plots(fit, table.level, calls)
    return ReportSection("precision", "Precision of the estimates", remarks=reasons, plots=plots)


def _build_reproduction_section(
    call: Mapping[str, Any], targets: Targets, options: dict[str, Any], command: str | None
) -> ReportSection | None:
    """Return the command and the Python code that reproduce the report, from the recorded arguments `call`."""
    if not call:
        return None
    formatter, keywords = CallFormatter(), dict(call)
    function = keywords.pop("function", "fit")
    positional = {name: keywords.pop(name) for name in _POSITIONAL_ARGUMENTS if name in keywords}
    lines = ["import wilks", "", *formatter.format_call(f"fit = wilks.{function}", positional, keywords)]
    report_keywords = ({"targets": targets} if targets else {}) | options
    lines += formatter.format_call("fit.report", {"path": "report.html"}, report_keywords)
    remarks = [f"Run this in the directory of {call['data']}."] if isinstance(call.get("data"), str) else []
    if formatter.placeholders:
        remarks.append(f"First define {join_words(formatter.placeholders)}, as in the original call.")
    code = [[command], lines] if command else [lines]
    return ReportSection("repeat", "To reproduce this", remarks=remarks, code=code)
