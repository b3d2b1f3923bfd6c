"""The data and the fit, for rows that each have their own distribution."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from wilks.data.dataset import OFFSET, UPPER
from wilks.data.table import Table
from wilks.errors import DataError
from wilks.families.ranges import UNIT
from wilks.inference.targets import Quantity, build_quantity
from wilks.models.capabilities import SupportsCovariates, SupportsRows
from wilks.models.solution import RowSolution, Solution
from wilks.numerics.arrays import Array
from wilks.output.formatting import format_percent
from wilks.output.plot_spec import Axis, Mark, PlotSpec, choose_axis_scale, compute_finite_range
from wilks.output.plots.bands import evaluate_quantities
from wilks.output.plots.plot_group import PlotGroup, get_censoring_kinds
from wilks.output.plots.request import PlotRequest
from wilks.output.plots.scatter import (
    build_row_marks,
    compute_binned_means,
    compute_fitted_values,
    expand_weighted_rows,
)

_INVERSION_GRID_SIZE = 20_000
"""Recovers a transformed covariate by linear interpolation to a relative error of about 1e-7."""
_CURVE_SIZE = 65
_MIN_LOG_AXIS_RATIO = 10
"""A log-transformed covariate gets a log axis if its range spans this ratio."""
_MIN_TRIALS_FOR_POINTS = 5
"""With fewer trials in a row, proportions are so coarse that local averages are drawn too."""
_FIRST_STEP_FRACTION = 1e-4
"""Of the covariate's range, or of its minimum if that is smaller: enough to resolve a logarithm near 0."""
_RANK_TOLERANCE, _CORRELATION_ROUNDING = 1e-10, 1e-9
"""The rounding error of a design's relative singular values, and of a squared correlation of 1."""


class _Covariate(NamedTuple):
    """The only covariate of a regression, in its original units."""

    name: str
    values: Array
    curve_grid: Array
    scale: str


def build_fitted_plot(request: PlotRequest) -> PlotSpec:
    """Plot the rows against their only numeric covariate with the fitted curve, or else against fitted values."""
    return request.build_for_single_group(partial(_build_fitted_scatter, request))


def _build_fitted_scatter(request: PlotRequest, solution: Solution) -> PlotSpec:
    """Return the scatter plot of one group's responses against their fitted values."""
    expanded = expand_weighted_rows(solution)
    model, columns, group = expanded.model, expanded.model.dataset.columns, PlotGroup(solution)
    if model.family.traits.has_levels:
        return _build_level_plot(request, group, expanded)
    fitted, statistic_name = compute_fitted_values(expanded)
    trials = columns.get("trials", 1.0)
    y, upper = columns["x"] / trials, columns.get(UPPER, columns["x"]) / trials
    y_scale = "linear" if model.family.discrete else choose_axis_scale(y, fitted)
    is_averaged = statistic_name == "proportion" and np.median(trials) < _MIN_TRIALS_FOR_POINTS
    if covariate := _find_single_covariate(model):
        x, x_axis = covariate.values, Axis(covariate.name, covariate.scale)
        fit_marks = _build_curve_marks(request, group, covariate, statistic_name)
    elif not isinstance(model, SupportsCovariates) and "trials" in columns and not model.family.known_columns:
        x, x_axis, is_averaged = columns["trials"], Axis("trials", choose_axis_scale(trials)), False
        fit_marks = _build_funnel_marks(group, x, fitted[0], request.level)
    else:
        x, x_axis = fitted, Axis(f"fitted {statistic_name}", y_scale)
        diagonal = np.unique(np.nanpercentile(fitted, range(101)))
        fit_marks = [Mark("curve", diagonal, diagonal, None, "equality", 0)]
    kinds = get_censoring_kinds(model.dataset)
    marks, title_suffix = build_row_marks(x, y, upper, kinds, "rings" if is_averaged else "points")
    if is_averaged and not model.dataset.is_censored:
        centers, proportions, _ = compute_binned_means(x, y, trials)
        marks.append(Mark("dots", centers, proportions, None, "local average", 1))
    y_axis = Axis(request.response_name + " / trials" * ("trials" in columns), y_scale)
    caption = f"Each row against {x_axis.label}. Rows should scatter evenly about the line."
    return PlotSpec(f"Data and fit{title_suffix}", x_axis, y_axis, [*marks, *fit_marks], caption)


def _build_level_plot(request: PlotRequest, group: PlotGroup, expanded: RowSolution) -> PlotSpec:
    """Plot each level's local proportions against the only covariate, or else against its fitted probability."""
    model, marks = expanded.model, []
    values = model.compute_row_parameters(expanded.point)
    covariate = _find_single_covariate(model)
    for series, (level, code) in enumerate(model.family.level_codes.items()):
        is_level = model.dataset.columns["x"] == code
        if covariate is None:
            codes = np.full(len(is_level), code)
            x = np.exp(model.parametrization.family.evaluate_formula("log_density", values, codes))
        else:
            x, grid, quantity = covariate.values, covariate.curve_grid, build_quantity(model, f"density({code})")
            quantities = [replace(quantity, at={covariate.name: value}) for value in grid.tolist()]
            curve = evaluate_quantities(group.solution, quantities)
            band = request.bands.compute_band(group.solution, curve, UNIT, quantities.__getitem__)
            marks.append(Mark("curve", grid, curve, None, str(level), series))
            marks += request.bands.build_marks(replace(group, label=str(level), series=series), grid, band)
        centers, proportions, _ = compute_binned_means(x, is_level)
        marks.append(Mark("dots", centers, proportions, None, "" if covariate else str(level), series))
    x_axis = Axis(covariate.name, covariate.scale) if covariate else Axis("fitted probability")
    marks += [] if covariate else [Mark("dashed", np.arange(2.0), np.arange(2.0), None, "equality")]
    caption = f"The proportion of each level in bins of {x_axis.label}. Points should lie near their line."
    y_axis = Axis(f"proportion of {request.response_name}", limits=(0, 1))
    return PlotSpec("Data and fit", x_axis, y_axis, marks, caption)


def _find_single_covariate(model: SupportsRows) -> _Covariate | None:
    return _recover_single_covariate(model) if isinstance(model, SupportsCovariates) else _find_formula_covariate(model)


def _find_formula_covariate(model: SupportsRows) -> _Covariate | None:
    """Return the only covariate of a nonlinear formula, if the curve depends on no other column."""
    family = model.family
    if family.predictor is None or len(symbols := family.predictor.covariates) != 1:
        return None
    if not family.get_formula("mean").free_names.isdisjoint(family.known_columns.keys() - symbols):
        return None
    values = model.dataset.columns[symbols[0]]
    is_log = values.min() > 0 and values.max() > _MIN_LOG_AXIS_RATIO * np.median(values)
    axis_grid = (np.geomspace if is_log else np.linspace)(values.min(), values.max(), _CURVE_SIZE)
    # A design is usually densest where the curve bends, so its quantiles refine the grid.
    grid = np.union1d(axis_grid, np.quantile(np.unique(values), np.linspace(0, 1, _CURVE_SIZE // 2)))
    return _Covariate(family.known_columns[symbols[0]].name, values, grid, "log" if is_log else "linear")


def _recover_single_covariate(model: SupportsCovariates) -> _Covariate | None:
    """Return the only covariate, if it is numeric and the design determines it.

    A fit keeps only the design. So a grid over the covariate's range is encoded, and a linear combination of design
    columns that is monotone on the grid is inverted by interpolation. This serves any transform, polynomial or spline.
    """
    design, parameters = model.design, model.covariate_parameters
    names = {name for encoder in design.encoders.values() for name in encoder.covariates}
    if len(names) != 1 or OFFSET in model.dataset.columns or (name := names.pop()) not in design.covariate_ranges:
        return None
    low, high = design.covariate_ranges[name]
    first_step = _FIRST_STEP_FRACTION * (min(low, high - low) if low > 0 else high - low)
    try:
        grid = np.minimum(low + np.r_[0, np.geomspace(first_step, high - low, _INVERSION_GRID_SIZE)], high)
        grid_designs = design.encode_rows(Table({name: grid}), parameters, False).designs
    except (DataError, ValueError):  # The covariate is constant, or its transform is undefined between its values.
        return None
    grid_design, row_design = (np.vstack([d[p] for p in parameters]) for d in (grid_designs, model.dataset.designs))
    centered = grid_design - grid_design.mean(1, keepdims=True)
    regression_weights = np.linalg.lstsq(centered.T, grid - grid.mean(), rcond=_RANK_TOLERANCE)[0]
    identity = np.eye(len(grid_design))
    for weights in (regression_weights, *identity, *-identity):
        if (np.diff(score := weights @ grid_design) > 0).all():
            break
    else:
        return None
    values = np.interp(weights @ row_design, score, grid)
    is_log = low > 0 and high >= _MIN_LOG_AXIS_RATIO * low
    is_log = is_log and (np.corrcoef(np.log(grid), grid_design)[0, 1:] ** 2 > 1 - _CORRELATION_ROUNDING).any()
    # Curve points are evenly spaced in a mixture of axis position and change in the design.
    steps = np.diff(np.log(grid) if is_log else grid), np.linalg.norm(np.diff(grid_design), axis=0)
    distance = np.r_[0, np.cumsum(sum(step / step.sum() for step in steps))]
    start, stop = np.interp(compute_finite_range(values), grid, distance)
    curve_grid = np.interp(np.linspace(start, stop, _CURVE_SIZE), distance, grid)
    return _Covariate(name, values, curve_grid, "log" if is_log else "linear")


def _build_curve_marks(
    request: PlotRequest, group: PlotGroup, covariate: _Covariate, statistic_name: str
) -> list[Mark]:
    """Return the fitted curve with its band and, for a continuous response, the 5% and 95% quantile curves."""
    solution, grid = group.solution, covariate.curve_grid
    known_columns, columns = group.model.family.known_columns, group.model.dataset.columns
    medians = {column.column_name: np.median(columns[symbol]) for symbol, column in known_columns.items()}
    has_quantile_curves = statistic_name == "median" and medians.keys() <= {covariate.name}

    def build_quantities(target: str) -> list[Quantity]:
        # The mean of one trial is the proportion.
        if known_columns:
            points = ({**medians, "trials": 1.0, covariate.name: value} for value in grid.tolist())
            return [build_quantity(solution.model, target, point) for point in points]
        quantity = build_quantity(solution.model, target, {"trials": 1.0})
        return [replace(quantity, at={covariate.name: value}) for value in grid.tolist()]

    quantities = build_quantities("quantile(0.5)" if statistic_name == "median" else "mean()")
    curve = evaluate_quantities(solution, quantities)
    bounds = UNIT if statistic_name == "proportion" else quantities[0].bounds
    band = request.bands.compute_band(solution, curve, bounds, quantities.__getitem__)
    marks = [Mark("curve", grid, curve, None, f"fitted {statistic_name}", 0)]
    marks += request.bands.build_marks(group, grid, band)
    for probability in (0.05, 0.95) if has_quantile_curves else ():
        quantiles = evaluate_quantities(solution, build_quantities(f"quantile({probability})"))
        marks.append(Mark("dashed", grid, quantiles, None, "5% and 95% quantiles", 0))
    return marks


def _build_funnel_marks(group: PlotGroup, trials: Array, proportion: float, level: float) -> list[Mark]:
    """Return the fitted proportion, and the prediction range of a row's proportion for each number of trials."""
    grid = np.unique(np.rint(np.geomspace(max(trials.min(), 1), trials.max(), 80)))
    values = {**group.parameter_values, "trials": grid}
    lower, upper = (group.family.evaluate_formula("quantile", values, (1 + s * level) / 2) / grid for s in (-1, 1))
    return [
        Mark("curve", grid, np.full(len(grid), proportion), None, "fitted proportion", 0),
        Mark("band", grid, lower, upper, f"{format_percent(level)} range of each row", 0),
    ]
