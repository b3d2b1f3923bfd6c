"""Plot functions. Each draws on the given Matplotlib axes, or on a new figure, and returns the axes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from wilks.errors import DataError, make_unknown_name_error
from wilks.models.simulation.replicates import validate_integer
from wilks.numerics.arrays import ignore_float_errors
from wilks.numerics.progress import show_progress
from wilks.output.plot_renderer import render_plot
from wilks.output.plot_spec import apply_axis_scales
from wilks.output.plots import study_plots
from wilks.output.plots.density_plots import Bins, validate_bins
from wilks.output.plots.kinds import build_plot
from wilks.output.plots.request import PlotRequest
from wilks.output.protocols import Covariates, FitLike, TargetLike
from wilks.output.selection import list_default_targets

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MAX_LIKELIHOOD_CURVES, _MAX_SIMULATED_ESTIMATES = 200, 10**7


@show_progress("Plotting")
@ignore_float_errors
def plot(
    fit: FitLike,
    kind: str = "fit",
    ax: Axes | None = None,
    *,
    color: Any = None,
    label: str | None = None,
    **options: Any,
) -> Axes:
    """Plot a fit. This is `Fit.plot` as a function.

    Parameters
    ----------
    fit : Fit
        The fit to plot.
    kind : str
        One of those that `Fit.plot` lists.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on; by default, those of a new figure.
    color, label : optional
        The color and legend label of the fitted curve, to distinguish fits that share axes.
    **options
        `group`, `level`, `xscale` and `yscale`, and the options of `kind`; see `Fit.plot`.

    Returns
    -------
    matplotlib.axes.Axes

    Raises
    ------
    DataError
        If `kind` or an option is invalid, or does not apply to this fit.

    Examples
    --------
    >>> import wilks
    >>> from wilks.plotting import plot
    >>> plot(wilks.fit([12, 30, 45, 81, 140], "weibull"), "cdf", xscale="log").get_xscale()
    'log'
    """
    spec = build_plot(fit, kind, **options)
    if label is not None:
        marks = [replace(mark, label=label) if mark.label in ("fit", "profile") else mark for mark in spec.marks]
        spec = replace(spec, marks=marks)
    return render_plot(spec, ax, color)


@ignore_float_errors
def plot_posterior(
    posterior: Any,
    target: TargetLike | None = None,
    ax: Axes | None = None,
    at: Covariates = None,
    *,
    level: float = 0.95,
    group: Any = None,
    color: Any = None,
    xscale: str | None = None,
    yscale: str | None = None,
) -> Axes:
    """Plot the posterior density and credible interval of `target`, with the normal limit of its MLE."""
    fit = posterior.fit
    target = list_default_targets(fit)[0] if target is None else target
    (group_index,) = PlotRequest(fit, group).select_group_indices(max_groups=1)
    estimate, interval = fit.estimate(target, at), posterior.interval(target, level, at=at)
    results = (*posterior.density(target, at=at), *interval, estimate.value, estimate.se)
    grid, density, lower, upper, value, se = (
        result if fit.groups is None else result[group_index] for result in results
    )
    label = estimate.target if fit.groups is None else f"{estimate.target}, group {fit.groups[group_index]}"
    spec = study_plots.build_posterior_plot(grid, density, label, np.array([lower, upper]), level, value, se)
    return render_plot(apply_axis_scales(spec, xscale, yscale), ax, color)


@ignore_float_errors
def plot_sampling(
    distribution: Any,
    kind: str = "distribution",
    samples: int | None = None,
    ax: Axes | None = None,
    *,
    rng: Any = 0,
    color: Any = None,
    bins: Bins = None,
    xscale: str | None = None,
    yscale: str | None = None,
) -> Axes:
    """Plot the estimates of `samples` (4,000) simulated samples, or the log-likelihoods of `samples` (10)."""
    if kind == "distribution":
        count = validate_integer("samples", 4000 if samples is None else samples, 2, _MAX_SIMULATED_ESTIMATES)
        bins = validate_bins(bins, xscale)
        spec = study_plots.build_sampling_plot(distribution, distribution.simulate(count, rng), bins)
    elif kind != "likelihoods":
        raise make_unknown_name_error("plot kind", kind, ("distribution", "likelihoods"))
    elif bins is not None:
        raise DataError(f'bins={bins!r} needs a histogram. Use kind="distribution".')
    else:
        count = validate_integer("samples", 10 if samples is None else samples, 1, _MAX_LIKELIHOOD_CURVES)
        spec = study_plots.build_likelihood_curves_plot(distribution, *distribution.likelihood_curves(count, rng))
    return render_plot(apply_axis_scales(spec, xscale, yscale), ax, color)


@ignore_float_errors
def plot_coverage(
    coverage: Any,
    ax: Axes | None = None,
    *,
    tails: bool = False,
    color: Any = None,
    xscale: str | None = None,
    yscale: str | None = None,
) -> Axes:
    """Plot coverage studies against the sample size or the parameter that they vary.

    Shading is two Monte Carlo standard errors.

    Parameters
    ----------
    coverage : Coverage or list of Coverage
        Results of `wilks.coverage` with the same level and side, which vary the same quantity.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on; by default, those of a new figure.
    tails : bool
        Plot the miss probability on each side instead of the coverage.
    color : optional
        The Matplotlib color of the first study.
    xscale, yscale : {"linear", "log"}, optional
        The scale of each axis.

    Returns
    -------
    matplotlib.axes.Axes

    Raises
    ------
    DataError
        If the list is empty, or the studies are not comparable.

    Examples
    --------
    >>> import wilks
    >>> from wilks.plotting import plot_coverage
    >>> studies = [wilks.coverage("bernoulli", {"p": 0.3}, [10, 20], "p", method) for method in ("exact", "score")]
    >>> plot_coverage(studies).get_xlabel()
    'n'
    """
    studies = list(coverage) if isinstance(coverage, Sequence) else [coverage]
    if not studies:
        raise DataError("coverage is an empty list, so there is nothing to plot.")
    return render_plot(apply_axis_scales(study_plots.build_coverage_plot(studies, tails), xscale, yscale), ax, color)
