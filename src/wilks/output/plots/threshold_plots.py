"""Plots of a peaks-over-threshold fit: a target against the threshold, and the adaptation of the other kinds."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from wilks.errors import ConvergenceError, DataError, NonRegularError
from wilks.estimation.excesses import fit_excesses, refit_at_threshold
from wilks.families.initialization_data import InitializationData
from wilks.inference.methods import compute_limits
from wilks.inference.request import InferenceOptions
from wilks.inference.targets import build_quantity, compute_estimate_and_error
from wilks.models.solution import RowSolution, Solution, get_threshold, require_rows
from wilks.numerics.arrays import Array
from wilks.output.formatting import format_percent
from wilks.output.plot_spec import Axis, Mark, PlotSpec, compute_finite_range, pad_limits
from wilks.output.plots.request import PlotRequest
from wilks.output.protocols import Covariates, TargetLike

_FULL_MODEL_KINDS = ("return_level", "threshold", "profile", "region", "intervals")
"""The kinds that involve the exceedance probability. The others show the distribution of the excesses."""
_THRESHOLD_COUNT = 12
_MAX_WIDTH_RATIO = 2
"""The axis extends at most this many median interval widths beyond the estimates."""
_MIN_EXCEEDANCE_COUNT = 20
"""With fewer, an interval for the shape is too wide to show a trend."""
_MAX_RATE_RATIO, _MAX_EXCEEDANCE_PROBABILITY = 4, 0.9
"""The lowest default threshold has this many times the exceedances of the fitted one, but at most this fraction."""


def adapt_request(request: PlotRequest, kind: str, threshold: float) -> PlotRequest:
    """Return the request to draw for `kind`: `request` itself, or that for the fit of the excesses."""
    if kind in _FULL_MODEL_KINDS:
        return request
    solution = fit_excesses(require_rows(request.fit.solution, "This plot"), "A plot of the excesses")
    label = f"excess of {request.response_name} over {threshold:g}"
    return replace(request, fit=replace(request.fit, solution=solution), response_label=label)


def build_threshold_plot(
    request: PlotRequest, *, target: TargetLike | None = None, thresholds: Any = None, at: Covariates = None
) -> PlotSpec:
    """Plot the estimate of `target` and its interval at each of `thresholds`."""
    if (chosen := get_threshold(request.fit.solution)) is None:
        raise DataError('kind="threshold" needs a fit with threshold=, such as fit(daily, "gpd", threshold=25).')
    if thresholds is not None:
        values = np.ravel(thresholds)
        if values.dtype.kind not in "iuf" or not len(values) or not np.isfinite(values).all():
            raise DataError(f"thresholds must be a list of finite numbers, not {thresholds!r}.")
        thresholds = np.unique(values).astype(float)
    names = request.fit.names
    target = ("shape" if "shape" in names else names[0]) if target is None else target
    return request.build_for_single_group(partial(_build_stability_plot, request, target, chosen.value, thresholds, at))


def _build_stability_plot(
    request: PlotRequest, target: TargetLike, chosen: float, thresholds: Array | None, at: Covariates, fitted: Solution
) -> PlotSpec:
    """Return the plot of `target` in refits at other `thresholds`."""
    solution = require_rows(fitted, "This plot")
    label = build_quantity(solution.model, target, at).label
    thresholds = _choose_thresholds(solution, chosen) if thresholds is None else thresholds
    results = np.full((3, len(thresholds)), np.nan)
    for index, value in enumerate(thresholds.tolist()):
        if (refit := refit_at_threshold(solution, value)).is_usable[0]:
            results[:, index] = _estimate_with_limits(request, refit, target, at)
    if np.isnan(results[0]).all():
        raise DataError(f"{label} has no estimate at any of the thresholds. Give lower ones in thresholds=.")
    # The intervals at the highest thresholds would compress the rest of the plot.
    margin = _MAX_WIDTH_RATIO * np.median(np.nan_to_num(results[2] - results[1], posinf=0.0))
    visible = np.clip(results, results[0] - margin, results[0] + margin)
    return PlotSpec(
        "Threshold stability",
        Axis("threshold"),
        Axis(label, limits=pad_limits(compute_finite_range(visible))),
        [
            Mark("guide", chosen, None, None, "fitted threshold"),
            Mark("whiskers", thresholds, results[1], results[2], f"{format_percent(request.level)} interval", 0),
            Mark("dots", thresholds, results[0], None, "estimate", 0),
        ],
        "Above a threshold that is high enough, the shape and the return levels vary only within their intervals.",
        legend="upper left",
    )


def _estimate_with_limits(request: PlotRequest, solution: Solution, target: TargetLike, at: Covariates) -> Array:
    """Return the estimate and its limits, with NaN for those that do not exist at this threshold."""
    result = np.full(3, np.nan)
    with suppress(DataError):  # The argument of survival(x), for example, may be below this threshold.
        quantity = build_quantity(solution.model, target, at)
        result[0] = compute_estimate_and_error(solution, quantity)[0][0]
    # A bootstrap at each threshold would take minutes, so it runs only on request.
    if not np.isnan(result[0]) and (request.method != "auto" or not solution.nonregular_parameters):
        with suppress(ConvergenceError, NonRegularError):
            limits = compute_limits(solution, [quantity], request.method, InferenceOptions(request.level))
            result[1:] = limits.values[0, :, 0]
    return result


def _choose_thresholds(solution: RowSolution, chosen: float) -> Array:
    """Return thresholds on both sides of `chosen`, whose numbers of exceedances are in geometric progression."""
    dataset = solution.model.dataset
    data = InitializationData(dataset.columns["x"], dataset.weights, {})
    fraction = data.compute_mean((data.x > chosen) * 1.0)
    lowest = min(_MIN_EXCEEDANCE_COUNT / min(dataset.n[0], replace(dataset).n[0]), fraction)
    fractions = np.geomspace(lowest, min(_MAX_RATE_RATIO * fraction, _MAX_EXCEEDANCE_PROBABILITY), _THRESHOLD_COUNT)
    return np.unique(data.compute_quantiles(*(1 - fractions)))
