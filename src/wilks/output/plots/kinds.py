"""The table of plot kinds. A new plot is one builder function and one line of `PLOT_KINDS`."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

from wilks.errors import DataError, make_unknown_name_error
from wilks.inference.distribution_targets import is_nominal, make_nominal_error
from wilks.models.capabilities import SupportsRandomEffects
from wilks.models.solution import get_threshold, has_rows
from wilks.numerics.arrays import ignore_float_errors
from wilks.output.plot_spec import Axis, PlotSpec, apply_axis_scales
from wilks.output.plots.cumulative_plots import build_cdf_plot, build_cumulative_overlay, build_survival_plot
from wilks.output.plots.density_plots import Bins, build_density_overlay, build_density_plot
from wilks.output.plots.effect_plots import adapt_plot, build_effect_plot, build_forest_plot
from wilks.output.plots.hazard_plots import build_hazard_plot
from wilks.output.plots.interval_plots import build_interval_plot
from wilks.output.plots.likelihood_plots import build_profile_plot, build_region_plot
from wilks.output.plots.plot_group import PlotGroup
from wilks.output.plots.probability_plots import build_probability_plot
from wilks.output.plots.quantile_plots import build_qq_plot, build_return_level_plot
from wilks.output.plots.regression_plots import build_fitted_plot
from wilks.output.plots.request import PlotRequest, has_row_specific_distributions, has_scalar_response
from wilks.output.plots.residual_plots import build_residual_plot
from wilks.output.plots.threshold_plots import adapt_request, build_threshold_plot
from wilks.output.protocols import FitLike
from wilks.output.table_builder import validate_interval_options

_COMMON_OPTIONS = ("group", "level", "xscale", "yscale")
_ORDERED_KINDS = ("cdf", "survival", "hazard", "return_level")
_BAND_OPTIONS = ("method", "band")


class PlotKind(NamedTuple):
    """A builder, called as `build(request, **keyword_options)`, and the further `PlotRequest` fields that it reads."""

    build: Callable[..., PlotSpec]
    request_options: tuple[str, ...] = ()


def build_default_plot(request: PlotRequest, *, bins: Bins = None) -> PlotSpec:
    """Plot the fit over the data, in the form that suits them."""
    fit = request.fit
    has_single_rows = fit.groups is not None and request.group is None and max(fit.n) == 1
    if has_single_rows or has_row_specific_distributions(fit):
        if bins is not None:
            raise DataError(f"bins={bins!r} needs a histogram, but each row of this fit has its own distribution.")
        return build_interval_plot(request) if has_single_rows else build_fitted_plot(request)

    def build_overlay(request: PlotRequest, groups: list[PlotGroup]) -> PlotSpec:
        is_complete = all(group.empirical.name == "data" for group in groups)
        if bins is not None or (is_complete and (len(groups) == 1 or groups[0].family.discrete)):
            return build_density_overlay(request, groups, bins)
        is_lifetime = not is_complete and all(group.support[0] >= 0 for group in groups)
        return build_cumulative_overlay(request, groups, is_survival=is_lifetime)

    return request.build_for_overlaid_groups(build_overlay)


PLOT_KINDS = {
    "fit": PlotKind(build_default_plot, _BAND_OPTIONS),
    "density": PlotKind(build_density_plot, _BAND_OPTIONS),
    "cdf": PlotKind(build_cdf_plot, _BAND_OPTIONS),
    "survival": PlotKind(build_survival_plot, _BAND_OPTIONS),
    "hazard": PlotKind(build_hazard_plot, _BAND_OPTIONS),
    "qq": PlotKind(build_qq_plot, ("band",)),
    "probability": PlotKind(build_probability_plot, _BAND_OPTIONS),
    "return_level": PlotKind(build_return_level_plot, _BAND_OPTIONS),
    "threshold": PlotKind(build_threshold_plot, ("method",)),
    "residuals": PlotKind(build_residual_plot),
    "profile": PlotKind(build_profile_plot),
    "region": PlotKind(build_region_plot),
    "intervals": PlotKind(build_interval_plot, ("method",)),
    "effects": PlotKind(build_effect_plot),
    "forest": PlotKind(build_forest_plot),
}


def _label_levels(plot: PlotSpec, request: PlotRequest) -> PlotSpec:
    """Return `plot` with the levels of a family of labels as the ticks of its response axis."""
    solution = request.fit.solution
    if not has_rows(solution) or not solution.model.family.traits.has_levels or plot.x.label != request.response_name:
        return plot
    ticks = [(code, str(level)) for level, code in solution.model.family.level_codes.items()]
    return replace(plot, x=Axis("level" if plot.x.label == "count" else plot.x.label, ticks=ticks))


@ignore_float_errors
def build_plot(fit: FitLike, kind: str, **options: Any) -> PlotSpec:
    """Validate `options` and build the plot of this `kind`."""
    if not isinstance(kind, str) or kind not in PLOT_KINDS:
        raise make_unknown_name_error("plot kind", kind, PLOT_KINDS)
    if isinstance(fit.solution.model, SupportsRandomEffects):
        fit, kind = adapt_plot(fit, kind)
    if kind in _ORDERED_KINDS and has_rows(fit.solution) and is_nominal(fit.solution.model.family):
        raise make_nominal_error(f"The {kind} plot")
    build, request_options = PLOT_KINDS["intervals" if kind == "fit" and not has_scalar_response(fit) else kind]
    request_options = (*_COMMON_OPTIONS, *request_options)
    allowed_options = [*list(inspect.signature(build).parameters)[1:], *request_options]
    if unknown_options := options.keys() - allowed_options:
        raise make_unknown_name_error(f"option of the {kind} plot", min(unknown_options), allowed_options)
    request = PlotRequest(fit, **{name: options.pop(name) for name in request_options if name in options})
    validate_interval_options(request.method, level=request.level)
    if threshold := get_threshold(fit.solution):
        request = adapt_request(request, kind, threshold.value)
    return apply_axis_scales(_label_levels(build(request, **options), request), request.xscale, request.yscale)
