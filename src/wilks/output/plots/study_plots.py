"""Posteriors, sampling distributions and coverage, each with its asymptotic reference."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from wilks.errors import ConvergenceError, DataError
from wilks.numerics.arrays import Array, Numeric
from wilks.output.formatting import format_percent
from wilks.output.plot_spec import Axis, Mark, MarkStyle, PlotSpec, choose_axis_scale, compute_finite_range, pad_limits

_DEFAULT_BIN_COUNT = 50
_STUDY_SPACING = 0.1
"""Separates the points of several studies within one category."""
_MAX_LATTICE_SIZE = 80
"""Up to this many distinct estimates each get their own bar."""


def _compute_normal_density(x: Array, mean: float, sd: float) -> Array:
    return np.exp(-(((x - mean) / sd) ** 2) / 2) / (sd * np.sqrt(2 * np.pi))


def build_posterior_plot(
    grid: Array, density: Array, label: str, limits: Array, level: float, estimate: float, se: float
) -> PlotSpec:
    """Plot a posterior density with its credible interval `limits`, and the normal limit of the MLE."""
    shaded = np.union1d(grid[(grid > limits[0]) & (grid < limits[1])], np.clip(limits, grid[0], grid[-1]))
    marks = [
        Mark("curve", grid, density, None, "posterior", 0),
        Mark("band", shaded, 0, np.interp(shaded, grid, density), f"{format_percent(level)} credible interval", 0),
    ]
    width = shaded[-1] - shaded[0]
    low, high = max(grid[0], shaded[0] - 0.6 * width), min(grid[-1], shaded[-1] + 0.6 * width)
    y_max = min(compute_finite_range(density)[1], 12 / width)
    if np.isfinite(se):
        low, high = min(low, estimate - 3.2 * se), max(high, estimate + 3.2 * se)
        x = np.linspace(low, high, 301)
        marks.append(Mark("dashed", x, curve := _compute_normal_density(x, estimate, se), None, "normal limit", 1))
        y_max = max(y_max, curve.max())
    return PlotSpec("Posterior", Axis(label, limits=(low, high)), Axis("density", limits=(0, 1.08 * y_max)), marks)


def _compute_histogram(values: Array, counts: Array, is_lattice: bool, bins: int | Array | None) -> tuple[Array, Array]:
    """Return bin edges and counts for the distinct `values`: one bin for each on a lattice, otherwise `bins`."""
    if is_lattice:
        midpoints = (values[1:] + values[:-1]) / 2
        return np.r_[2 * values[0] - midpoints[0], midpoints, 2 * values[-1] - midpoints[-1]], counts
    low, high = np.quantile(values.repeat(counts), [0.001, 0.995])
    low, high = pad_limits((low, high)) if low == high else (low, high)
    edges = np.histogram_bin_edges([low, high], _DEFAULT_BIN_COUNT if bins is None else bins)
    if bins is None and 1 < len(values) < counts.sum() / 5:
        step = np.diff(values).min(initial=high - low)
        width = step * np.ceil((high - low) / _DEFAULT_BIN_COUNT / step)
        edges = np.arange(values[values >= low][0] - step / 2, high + width, width)
    return edges, np.histogram(values, edges, weights=counts)[0]


def build_sampling_plot(distribution: Any, estimates: Array, bins: int | Array | None) -> PlotSpec:
    """Plot simulated `estimates` with the exact and the asymptotic distribution, where those exist."""
    finite = estimates[np.isfinite(estimates)]
    if not len(finite):
        raise ConvergenceError("No simulated sample gave a finite estimate. Use a larger n.")
    asymptotic, exact = distribution.asymptotic, distribution.exact
    values, counts = np.unique(finite.round(12 - int(np.log10(np.abs(finite).max() or 1))), return_counts=True)
    is_lattice = bins is None and 1 < len(values) <= min(_MAX_LATTICE_SIZE, len(finite) / 5)
    edges, counts = _compute_histogram(values, counts, is_lattice, bins)
    widths, label = np.diff(edges), f"{len(estimates):,} simulated"
    heights = counts / (len(estimates) * widths)
    if failure_fraction := 1 - len(finite) / len(estimates):
        label += f" ({failure_fraction:.1%} gave no finite estimate)"
    marks = [Mark("bars", edges[:-1] + widths / 2, heights, widths, label)]
    x_range = compute_finite_range(edges, [] if asymptotic is None else asymptotic.ppf([0.001, 0.999]))
    low, high = pad_limits(x_range, fraction=0.03)
    x, y_max = np.linspace(low, high, 401), heights.max()
    if exact is not None and is_lattice:
        marks.append(Mark("dots", values, np.diff(exact.cdf(edges)) / widths, None, "exact", 0))
    elif exact is not None:
        # A distribution on a fine lattice is averaged over the bins.
        knots = x if len(values) > 0.9 * len(finite) else edges
        density = np.diff(exact.cdf(knots)) / np.diff(knots)
        marks.append(Mark("curve", (knots[1:] + knots[:-1]) / 2, density, None, "exact", 0))
    if asymptotic is not None:
        marks.append(Mark("dashed", x, asymptotic.pdf(x), None, "normal limit", 1))
    y_max = max(y_max, *(min(compute_finite_range(mark.y)[1], 2 * y_max) for mark in marks))
    marks.append(Mark("guide", distribution.truth, None, label="true value"))
    axes = Axis(f"estimate of {distribution.target}", limits=(low, high)), Axis("density", limits=(0, 1.08 * y_max))
    return PlotSpec(f"Sampling distribution, n = {distribution.n:,}", *axes, marks)


def build_likelihood_curves_plot(distribution: Any, grid: Array, curves: Array, maxima: Array) -> PlotSpec:
    """Plot the relative log-likelihood `curves` of simulated samples, with their `maxima`."""
    y_min = -5.0
    marks = [Mark("thin", grid, np.maximum(curve, 20 * y_min), None, "one sample", 0) for curve in curves]
    marks.append(Mark("dots", maxima, np.zeros(len(maxima)), None, "its maximum", 1))
    marks.append(Mark("guide", distribution.truth, None, label="true value"))
    return PlotSpec(
        f"Log-likelihoods of {len(curves):,} samples, n = {distribution.n:,}",
        Axis(distribution.target, limits=compute_finite_range(grid)),
        Axis("log-likelihood minus its maximum", limits=(y_min, 0.4)),
        marks,
        legend="lower right",
    )


def build_coverage_plot(studies: Sequence[Any], tails: bool) -> PlotSpec:
    """Plot coverage against the varied quantity; with `tails`, the miss probability on each side instead."""
    first = studies[0]
    if any((study.over, study.level, study.side) != (first.over, first.level, first.side) for study in studies):
        raise DataError("Coverage studies in one plot must have the same level and side, and vary the same quantity.")
    is_continuous, marks = first.over not in (None, "group"), []
    error_style: MarkStyle = "band" if is_continuous else "whiskers"
    has_duplicate_methods = len({study.method for study in studies}) < len(studies)
    for series, study in enumerate(studies):
        shift = _STUDY_SPACING * (series - (len(studies) - 1) / 2)
        x = study.grid if is_continuous else np.arange(np.size(study.coverage)) + shift
        label, order = study.method + f" ({series + 1})" * has_duplicate_methods, np.argsort(x)
        primary_style: MarkStyle = "dots" if not is_continuous else "steps" if len(x) > 60 else "curve"
        lines: list[tuple[MarkStyle, Numeric, Numeric, str]] = [(primary_style, study.coverage, study.mc_se, label)]
        if tails:
            lines = [(primary_style, study.above, study.above_se, f"{label}, too high")]
            lines.append(("dashed" if is_continuous else "rings", study.below, study.below_se, f"{label}, too low"))
        for style, fractions, errors, text in lines:
            at, y, error = (np.broadcast_to(values, len(order))[order] for values in (x, fractions, errors))
            marks.append(Mark(style, at, y, None, text, series))
            if error.any():
                marks.append(Mark(error_style, at, y - 2 * error, y + 2 * error, series=series))
    nominal = (1 - first.level) / (1 + (first.side == "both")) if tails else first.level
    marks.append(Mark("guide", None, nominal, label=f"nominal: {format_percent(nominal)}"))
    size = "" if first.over in ("n", "group") or not np.any(first.n) else f", n = {np.ravel(first.n)[0]:,}"
    y_axis = Axis("miss probability", "percent", (0, None)) if tails else Axis("coverage", "percent")
    title = f"{'Misses' if tails else 'Coverage'} for {first.target}{size}"
    return PlotSpec(title, _build_study_axis(first), y_axis, marks)


def _build_study_axis(study: Any) -> Axis:
    """Return the axis of the varied quantity: categorical for groups, and logarithmic for a geometric grid."""
    if study.over in (None, "group"):
        labels = [""] if study.over is None else study.grid
        ticks = [(float(index), str(label)) for index, label in enumerate(labels)][:: 1 + len(labels) // 12]
        return Axis(study.over or "", limits=(-0.6, len(labels) - 0.4), ticks=ticks)
    steps = np.diff(np.sort(study.grid))
    is_nonuniform = len(steps) > 1 and steps[-1] > 2 * steps[0]
    if is_nonuniform and choose_axis_scale(study.grid, min_ratio=8) == "log":
        return Axis(study.over, "log")
    return Axis(study.over, "integer" if study.over == "n" else "linear")
