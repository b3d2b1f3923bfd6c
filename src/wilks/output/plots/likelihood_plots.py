"""Profile likelihoods and joint confidence regions, each with its quadratic approximation."""

from __future__ import annotations

from functools import partial

import numpy as np

from wilks.errors import ConvergenceError, DataError, NonRegularError
from wilks.inference import contours, methods, rival_maxima
from wilks.inference.inverter import evaluate_statistic
from wilks.inference.path_statistic import get_likelihood_root
from wilks.inference.profile import PROFILE, build_maximum
from wilks.inference.request import InferenceOptions
from wilks.inference.targets import (
    Quantity,
    build_quantity,
    compute_estimate_and_error,
    depends_on_nonregular_parameter,
)
from wilks.models.evaluation_cost import create_work_budget
from wilks.models.solution import RivalMaxima, Solution, has_rows
from wilks.numerics.arrays import Array
from wilks.optimize.profile_path import ProfilePath
from wilks.output.formatting import format_percent
from wilks.output.plot_spec import Axis, Mark, PlotSpec, choose_axis_scale, compute_finite_range, pad_limits
from wilks.output.plots.request import PlotRequest
from wilks.output.protocols import Covariates, TargetLike, Targets
from wilks.output.selection import list_default_targets, normalize_targets

_GRID_SIZE = 161
_MAX_MODE_ROOT = 5.0
"""The profile about each of several maxima is followed this far, which is below the plot at any usual level."""
_ROOT_MARGIN = 0.8
"""How far beyond the critical value the signed likelihood root is plotted."""
_LARGE_PROBLEM_SIZE = 100_000
"""Rows times squared parameters above which each refit is slow, and the log-likelihood nearly quadratic."""
_MAX_CHEAP_PROBLEM_COST = 50_000
"""Multiplications in an evaluation, above which the fullest curve would take over a tenth of a second."""
_SPACING_TOLERANCE, _ROUNDING_TOLERANCE = 1e-3, 1e-13
"""A constrained maximum is at its knot if the distance is invisible beside the spacing, or is rounding error."""
_BOUND_MARGIN = 1e-5
"""The fraction of its distance by which a grid stops short of a bound, where the profile is undefined."""


def build_profile_plot(request: PlotRequest, *, target: TargetLike | None = None, at: Covariates = None) -> PlotSpec:
    """Plot the profile log-likelihood of `target`."""
    fit = request.fit
    quantity = build_quantity(fit.solution.model, list_default_targets(fit)[0] if target is None else target, at)
    return request.build_for_single_group(partial(_build_profile, target=quantity, level=request.level))


def build_region_plot(request: PlotRequest, *, target: Targets = None, at: Covariates = None) -> PlotSpec:
    """Plot the joint confidence region of the pair `target`."""
    fit, defaults = request.fit, list_default_targets(request.fit)
    names = normalize_targets(target) or (defaults if len(defaults) > 1 else fit.names)[:2]
    if len(names) != 2 or len(fit.names) < 2:
        raise DataError('A region needs a fit of two or more parameters, and a pair such as target=("shape", "scale").')
    pair = [build_quantity(fit.solution.model, name, at) for name in names]
    return request.build_for_single_group(partial(_build_region, pair=pair, level=request.level))


def _choose_point_count(solution: Solution) -> int:
    """Return the number of constrained fits for one curve: fewer if their cost is unknown or high."""
    row_counts = solution.model.dataset.full_group_sizes if has_rows(solution) else solution.model.observation_counts
    if row_counts[0] * len(solution.point) ** 2 > _LARGE_PROBLEM_SIZE:
        return 12
    if not has_rows(solution):
        return 32
    return 192 if create_work_budget(solution.model, 0).problem_cost < _MAX_CHEAP_PROBLEM_COST else 48


def _compute_relative_profile(solution: Solution, target: Quantity, grid: Array, knots: Array) -> tuple[Array, Array]:
    """Return the points of `grid` that the profile reaches, and its log-likelihood there relative to the maximum.

    The profile is solved at `knots` and a subset of `grid`. The signed root is nearly linear, so it is interpolated.
    """
    stride = max(2, len(grid) // _choose_point_count(solution))
    knots = np.unique(np.r_[grid[::stride], grid[-1], knots[(grid[0] < knots) & (knots < grid[-1])]])
    indices = np.zeros(len(knots), dtype=np.intp)
    solution = solution.concentrate_on_target(target)
    path = ProfilePath(build_maximum(solution), [target.compile_target(solution.model)], indices, indices)
    search = evaluate_statistic(path, get_likelihood_root, knots)
    points = path.evaluate_point(search.point, np.arange(len(knots)), path.initial_tangent, is_on_path=True)
    tolerance = _SPACING_TOLERANCE * np.gradient(knots) + _ROUNDING_TOLERANCE * np.abs(knots)
    is_reached = np.abs(points.target_value - knots) <= tolerance
    if np.count_nonzero(is_reached) < 3:
        raise ConvergenceError(f'The profile likelihood of {target.label} did not converge. Use kind="intervals".')
    x = np.union1d(grid, knots)
    x = x[(x >= knots[is_reached][0]) & (x <= knots[is_reached][-1])]
    return x, -(np.interp(x, knots, np.where(is_reached, points.signed_root, np.nan)) ** 2) / 2


def _compute_multimodal_profile(solution: Solution, rivals: RivalMaxima, target: Quantity, grid: Array) -> Array:
    """Return the highest of the relative profiles about the estimates and about each of `rivals`."""
    modes = [solution, *(rivals.solution.select_groups(index) for index in rivals.solution.group_indices[:, None])]
    curves = []
    for mode, deficit in zip(modes, [0.0, *rivals.deficits], strict=True):
        roots = _MAX_MODE_ROOT * np.array([[[1.0], [-1.0]]])
        lower, upper = PROFILE.find_local_limits(mode, [target], roots, False).ravel()
        if len(own_grid := grid[(lower <= grid) & (grid <= upper)]) > 2:
            x, relative_loglik = _compute_relative_profile(mode, target, own_grid, own_grid[:0])
            curves.append(np.interp(grid, x, relative_loglik - deficit, np.nan, np.nan))
    highest: Array = np.fmax.reduce(curves, initial=-(_MAX_MODE_ROOT**2) / 2)
    return highest


def _build_profile(solution: Solution, target: Quantity, level: float) -> PlotSpec:
    """Return the profile likelihood of one group."""
    if solution.df is not None or (solution.status[0] and depends_on_nonregular_parameter(solution, target)):
        cause = "the fit has a sandwich covariance" if solution.df is not None else "the model is non-regular in it"
        raise NonRegularError(
            f'The profile likelihood gives no interval for {target.label}: {cause}. Use kind="intervals".'
        )
    options = InferenceOptions(level)
    estimate, error = (float(values[0]) for values in compute_estimate_and_error(solution, target))
    results = methods.compute_limits(solution, [target], "profile", options)
    methods.complete_limits(solution, results, [target])
    limits, max_root = results.values[0, :, 0], options.normal_critical_value + _ROOT_MARGIN
    outer_limits = PROFILE.find_limits(solution, [target], np.array([[max_root], [-max_root]]))[0, :, 0]
    wald = estimate + options.normal_critical_value * error * np.array([-1, 1])
    x, scale = _build_profile_grid(target, estimate, limits, outer_limits, wald)
    if rivals := rival_maxima.find_rivals(solution, max_root):
        relative_loglik = _compute_multimodal_profile(solution, rivals, target, x)
    else:
        x, relative_loglik = _compute_relative_profile(solution, target, x, np.r_[estimate, limits])

    cutoff, y_min = -(options.normal_critical_value**2) / 2, -(max_root**2) / 2
    clipped_limits = np.clip(limits, x[0], x[-1])
    inside = (x >= clipped_limits[0]) & (x <= clipped_limits[1])
    marks = [
        Mark("curve", x, relative_loglik, None, "profile", 0),
        Mark("band", x[inside], y_min, relative_loglik[inside], f"{format_percent(level)} profile interval", 0),
        Mark("guide", None, cutoff),
        Mark("dots", limits[clipped_limits == limits], np.full(2, cutoff)[clipped_limits == limits], series=0),
    ]
    low, high = x[0], x[-1]
    caption = f"The profile log-likelihood of {target.label}. The interval is where it is above the dotted line."
    if rivals:
        caption += " It spans several local maxima, and the lower ones are drawn at half of their depth."
    if np.isfinite(error):
        if scale == "linear":
            low, high = compute_finite_range(low, high, estimate + max_root * error * np.array([-1, 1]))
        wald_grid = np.union1d(x, np.linspace(low, high, 121))
        parabola = -(((wald_grid - estimate) / error) ** 2) / 2
        marks.append(Mark("dashed", wald_grid, parabola, None, "quadratic (Wald)", 1))
        marks.append(Mark("dots", wald, [cutoff, cutoff], series=1))
        caption += " The further it is from the dashed parabola, the less reliable a Wald interval is."
    return PlotSpec(
        "Profile likelihood",
        Axis(target.label, scale, pad_limits((low, high), scale, 0.02)),
        Axis("log-likelihood minus its maximum", limits=(y_min, -0.08 * y_min)),
        marks,
        caption,
    )


def _build_profile_grid(
    target: Quantity, estimate: float, limits: Array, outer_limits: Array, wald: Array
) -> tuple[Array, str]:
    """Return a grid and its axis scale. It spans `outer_limits`, or extends well beyond the rest if one is infinite."""
    values = np.r_[estimate, limits, outer_limits]
    interior = values[(target.bounds[0] < values) & (values < target.bounds[1])]
    low, high = compute_finite_range(interior if len(interior) else estimate)
    width = (high - low) or abs(low) or 1.0
    if np.isinf(outer_limits[1]) and low > 0 and target.bounds[0] >= 0:
        return np.geomspace(low, 100 * high, _GRID_SIZE), "log"
    lower_bound, upper_bound = target.bounds
    if not lower_bound < outer_limits[0]:
        low = low - 4 * width if np.isinf(lower_bound) else lower_bound + _BOUND_MARGIN * (low - lower_bound)
    if not outer_limits[1] < upper_bound:
        high = high + 4 * width if np.isinf(upper_bound) else upper_bound - _BOUND_MARGIN * (upper_bound - high)
    is_skewed = high - estimate > 5 * (estimate - low) and target.bounds[0] == 0 < outer_limits[0]
    if is_skewed and np.isfinite(wald).all() and choose_axis_scale(low, high) == "log":
        return np.geomspace(low, high, _GRID_SIZE), "log"
    return np.linspace(low, high, _GRID_SIZE), "linear"


def _build_region(solution: Solution, pair: list[Quantity], level: float) -> PlotSpec:
    """Return the joint confidence region of one group."""
    if solution.df is None:
        solution = solution.concentrate_on_target(*pair)
    targets = [target.compile_target(solution.model) for target in pair]
    center, factor = contours.compute_joint_normal_approximation(solution, targets)
    angles = np.linspace(0, 2 * np.pi, 193)
    circle = contours.compute_contour_radius(level) * np.array([np.cos(angles), np.sin(angles)])
    ellipse = center[:, None] + factor @ circle
    marks, boundaries = [], [ellipse]
    if solution.df is None:
        ray_count = _choose_point_count(solution)
        outer, is_resolved = contours.compute_likelihood_contour(solution, pair, level, angles, ray_count)
        boundaries += [outer] if np.isfinite(outer).any() else []
        is_closed = bool(np.isfinite(outer).all())
        label = f"{format_percent(level)} region" + ("" if is_closed else " (open)" if is_resolved else " (incomplete)")
        marks.append(Mark("curve", outer[0], outer[1], None, label, 0))
        if is_closed:
            marks.append(Mark("area", outer[0], outer[1], series=0))
        if level > 0.6:
            inner = contours.compute_likelihood_contour(solution, pair, 0.5, angles, ray_count)[0]
            marks.append(Mark("thin", inner[0], inner[1], None, "50%", 0))
    marks.append(Mark("dashed", ellipse[0], ellipse[1], None, f"{format_percent(level)} Wald ellipse", 1))
    marks.append(Mark("dots", center[:1], center[1:]))
    axes = []
    for index, target in enumerate(pair):
        low, high = compute_finite_range(boundaries[-1][index])
        scale = choose_axis_scale(low, high) if high - center[index] > 8 * (center[index] - low) else "linear"
        limits = (low, high) if scale == "log" else compute_finite_range(low, high, ellipse[index])
        upper_margin = 0.08 + 0.25 * index  # The legend is at the top.
        limits = pad_limits(limits, scale, 0.08)[0], pad_limits(limits, scale, upper_margin)[1]
        axes.append(Axis(target.label, scale, limits))
    caption = f"The joint values of {pair[0].label} and {pair[1].label} that a likelihood-ratio test does not reject."
    return PlotSpec("Joint confidence region", axes[0], axes[1], marks, caption, "top")
