"""The fitted density or probability mass function over a histogram."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, TypeAlias, cast

import numpy as np

from wilks.errors import DataError
from wilks.inference.empirical import EmpiricalDistribution
from wilks.numerics.arrays import Array
from wilks.output.formatting import format_percent
from wilks.output.plot_spec import Axis, Mark, PlotSpec, build_grid, compute_finite_range, require_positive
from wilks.output.plots.distribution_axes import build_response_grid, choose_plot_range, format_distribution_title
from wilks.output.plots.plot_group import PlotGroup
from wilks.output.plots.request import PlotRequest
from wilks.symbolic.functions import exp

if TYPE_CHECKING:
    from wilks.families.combinators.components import ComponentFamily

Bins: TypeAlias = int | Sequence[float] | Array | None
_MIN_DEFAULT_BINS, _MAX_DEFAULT_BINS = 6, 60
_MAX_BINS = 10_000
"""More bins than a figure has pixels."""
_MAX_DENSITY_RATIO = 1.7
"""The y limit as a multiple of the tallest bar, so that a pole of the density does not compress the histogram."""
_EDGE_ROUNDING = 1e-9
"""A bin edge this near below an integer is that integer."""
_NEGLIGIBLE_FRACTION = 1e-9
"""A smaller fraction of the data outside the bars is the rounding error of a sum of masses."""


def build_density_plot(request: PlotRequest, *, bins: Bins = None) -> PlotSpec:
    """Plot the fitted density over a histogram with `bins` bins or bin edges."""
    return request.build_for_overlaid_groups(partial(build_density_overlay, bins=bins))


def build_density_overlay(request: PlotRequest, groups: list[PlotGroup], bins: Bins) -> PlotSpec:
    """Plot densities over histograms; for few distinct counts, probabilities beside relative frequencies."""
    scale, bands, is_discrete = request.xscale, request.bands, groups[0].family.discrete
    bins = validate_bins(bins, scale)
    low, high = (bins[0], bins[-1]) if isinstance(bins, np.ndarray) else choose_plot_range(groups, scale)
    has_bar_per_value = is_discrete and bins is None and high - low <= _MAX_DEFAULT_BINS
    # On a log axis the density is that of log10(x), so that areas remain probabilities.
    is_per_decade = scale == "log" and not has_bar_per_value
    marks, y_max = [], 0.0
    for group in groups:
        edges = np.arange(low - 0.5, high + 1) if has_bar_per_value else _choose_edges(group, low, high, bins, scale)
        heights = _compute_bin_probabilities(group, edges) / np.diff(np.log10(edges) if is_per_decade else edges)
        x = build_response_grid(group, low, high, scale)
        x = x[x != _get_atom_location(group)]
        curve = group.compute_density(x, group.solution.point).ravel()
        curve[np.isinf(curve)] = np.nan
        band = bands.compute_density_band(group, x, curve)
        if is_per_decade:
            curve, band = curve * x * np.log(10), None if band is None else band * x * np.log(10)
        label, max_density = group.label or "fit", compute_finite_range(curve if band is None else band[1], curve)[1]
        if has_bar_per_value:
            width = 0.85 / len(groups)
            shift = (group.series - (len(groups) - 1) / 2) * width
            data_label = group.get_legend_label("data")
            marks.append(Mark("bars", edges[1:] - 0.5 + shift, heights, width, data_label, group.data_series))
            marks.append(Mark("dots", x + shift, curve, label=label, series=group.series))
            marks += bands.build_marks(group, x + shift, band, "whiskers")
        else:
            if group.label:
                marks.append(Mark("thin", edges.repeat(2), np.r_[0, heights.repeat(2), 0], series=group.series))
            else:
                marks.append(Mark("bars", (edges[1:] + edges[:-1]) / 2, heights, np.diff(edges), "data"))
            marks += [Mark("curve", x, curve, label=label, series=group.series), *bands.build_marks(group, x, band)]
            max_density = min(max_density, _MAX_DENSITY_RATIO * heights.max())
        if group.family.has_components and len(groups) == 1:
            marks += _build_component_marks(group, x, curve)
        y_max = max(y_max, heights.max(), max_density)
    x_label = request.response_name + _describe_omitted_data(groups, low, high)
    y_label = "density per decade" if is_per_decade else "probability" if is_discrete else "density"
    return PlotSpec(
        format_distribution_title(groups),
        Axis(x_label, "integer" if is_discrete else "linear"),
        Axis(y_label, limits=(0, 1.06 * y_max or 1)),
        marks,
        f"The {'relative frequency of each value' if has_bar_per_value else 'histogram of the data'}, and the fit.",
    )


def _get_atom_location(group: PlotGroup) -> float:
    """Return the value at which a continuous family has a point mass, which has no density, or NaN."""
    return np.nan if group.family.discrete or group.family.atom is None else group.family.atom[0]


def _get_binned_distribution(group: PlotGroup) -> EmpiricalDistribution:
    """Return the empirical distribution with left-censored mass confined to the support, and without a point mass."""
    empirical = group.empirical
    lower = np.clip(group.support[0] - group.family.discrete, empirical.lower, empirical.upper)
    return replace(empirical, lower=lower, mass=empirical.mass * (empirical.upper != _get_atom_location(group)))


def _describe_omitted_data(groups: list[PlotGroup], low: float, high: float) -> str:
    """Return a suffix for the axis label with the fractions of the data at a point mass and outside the range."""
    totals = np.array([_get_binned_distribution(group).mass.sum() for group in groups])
    visible = [_compute_bin_probabilities(group, np.array([low, high]))[0] for group in groups]
    fractions = {f"are {_get_atom_location(groups[0]):g}": 1 - totals, "lie beyond the plot": totals - visible}
    parts = [
        f"{'up to ' * (len(groups) > 1)}{format_percent(float(f'{fraction.max():.2g}'))} of the data {predicate}"
        for predicate, fraction in fractions.items()
        if fraction.max() > _NEGLIGIBLE_FRACTION
    ]
    return f" ({'; '.join(parts)})" if parts else ""


def _build_component_marks(group: PlotGroup, x: Array, curve: Array) -> list[Mark]:
    """Return a line for each component's term of the fitted `curve`."""
    log_memberships = cast("ComponentFamily", group.family).build_log_memberships() or []
    memberships = (group.compute_conditional_mean(exp(each), x) for each in log_memberships)
    return [Mark("thin", x, curve * p, label=f"component {k}", series=k) for k, p in enumerate(memberships, 1)]


def validate_bins(bins: Bins, scale: str | None) -> int | Array | None:
    """Return `bins` as None, a bin count or an array of edges."""
    if bins is None:
        return None
    values = np.asarray(bins)
    if values.ndim == 0 and values.dtype.kind in "iu" and 1 <= values <= _MAX_BINS:
        return int(values)
    is_vector = values.ndim == 1 and values.dtype.kind in "iuf" and 1 < len(values) <= _MAX_BINS + 1
    if not (is_vector and np.isfinite(values).all() and (values[1:] > values[:-1]).all()):
        raise DataError(f"bins must be an integer from 1 to {_MAX_BINS:,}, or increasing bin edges, got {bins!r}.")
    if scale == "log":
        require_positive("x", values)
    return values.astype(float)


def _choose_edges(group: PlotGroup, low: float, high: float, bins: int | Array | None, scale: str | None) -> Array:
    """Return the bin edges. The default width follows the Freedman-Diaconis rule on the axis scale."""
    if isinstance(bins, np.ndarray):
        return bins
    empirical, is_discrete, count = _get_binned_distribution(group), group.family.discrete, group.observation_count
    first, last = np.clip(compute_finite_range(empirical.lower, empirical.upper), low, high)
    first, last = (first, last) if last > first else (low, high)
    quartiles = np.clip(empirical.quantile(np.array([0.25, 0.75]) * empirical.mass.sum()), first, last)
    ranges = np.array([(first, last), quartiles])
    span, iqr = np.ptp(np.log(ranges) if scale == "log" else ranges, axis=1)
    width = span / (bins or np.clip(span * np.cbrt(count) / (2 * iqr), _MIN_DEFAULT_BINS, _MAX_DEFAULT_BINS))
    if scale == "log":
        edges = build_grid(first, last, (bins or int(np.ceil(span / width))) + 1, scale)
        return np.unique(np.r_[first - 0.5, np.floor(edges[1:] + _EDGE_ROUNDING) + 0.5]) if is_discrete else edges
    step = 1.0 if is_discrete else np.diff(empirical.upper[np.isfinite(empirical.upper)]).min(initial=span)
    if is_discrete or (bins is None and width / 20 < step and len(empirical.mass) < 0.8 * count):
        # Each bin holds the same number of lattice points, or the heights of rounded data would alternate.
        width = step * max(np.rint(width / step), 1)
        return first - step / 2 + width * np.arange(np.floor((span + step / 2) / width) + 2)
    lower_bound = max(group.support[0], group.truncation_interval[0])
    if bins is None and first - lower_bound < width / 2:
        first = lower_bound
    return np.linspace(first, last, (bins or int(np.ceil((last - first) / width))) + 1)


def _compute_bin_probabilities(group: PlotGroup, edges: Array) -> Array:
    """Return the empirical probability of each bin, with a censored mass spread uniformly over its interval.

    A mass on an unbounded interval is in no bin.
    As in `numpy.histogram`, a bin includes its left edge, and the last bin also its right edge.
    """
    empirical, x = _get_binned_distribution(group), np.append(np.nextafter(edges[:-1], -np.inf), edges[-1])
    x = np.floor(x) if group.family.discrete else x
    index = np.minimum(np.searchsorted(empirical.upper, x, side="right"), len(empirical.mass) - 1)
    lower, upper = empirical.lower[index], empirical.upper[index]
    fraction = np.nan_to_num(np.where((lower < x) & (x < upper), (x - lower) / (upper - lower), 0.0), nan=1.0)
    return np.diff(empirical.cdf(x) + fraction * empirical.mass[index])
