"""Maximum likelihood for a regression with wide factors."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from wilks.data.dataset import OFFSET, Dataset
from wilks.data.deferred_designs import get_stored_designs
from wilks.data.designs.formula import MAX_COLUMNS
from wilks.data.designs.sparse_design import SparseDesign, sum_columns
from wilks.errors import ConvergenceError, DataError
from wilks.models.independent.starting_values import impute_censored_values
from wilks.models.independent.support.nonregularity import flag_smith_nonregularity
from wilks.models.regression.links import can_leave_range, from_link_scale
from wilks.models.regression.maximum import build_response_notes, estimate_regression, find_exact_fits
from wilks.models.regression.separation import describe_axis_boundaries, describe_separation
from wilks.models.regression.starting_values import compute_starting_point, detect_location_shift
from wilks.models.regression.structure import Regression
from wilks.models.simulation.replicates import IS_SIMULATING
from wilks.models.solution import ModelSpecification, Solution
from wilks.models.wide.groups import fit_each_group
from wilks.models.wide.likelihood import WideLikelihood
from wilks.models.wide.multistart import refine_levels
from wilks.models.wide.newton import NewtonResult, WideObjective
from wilks.models.wide.separation import Separation, find_separated_levels
from wilks.models.wide.solution import WideSolution
from wilks.numerics.arrays import Array
from wilks.numerics.lazy_import import LazyModule

if TYPE_CHECKING:
    from wilks.models.wide import kinked
else:
    kinked = LazyModule("wilks.models.wide.kinked")

_MAX_FINAL_STEP = 0.02
"""At a maximum Newton's steps vanish with the gains. A coordinate that still moves by this much is diverging."""
_MIN_RATE_RATIO = 0.02
"""The lowest ratio of a level's starting rate to the overall one."""


def estimate_wide_regression(specification: ModelSpecification, dataset: Dataset) -> Solution[Any, Any]:
    """Fit a regression with a `SparseDesign`. The dense search takes the cases that need its diagnoses or options."""
    regression, family = specification.regression, specification.family
    is_supported = has_sparse_search(regression, dataset)
    if is_supported and dataset.group_count > 1:
        return fit_each_group(estimate_wide_regression, specification, dataset)
    if is_supported and (not family.has_kinks or kinked.is_supported(regression)):
        find_solution = _find_kinked_solution if family.has_kinks else _find_solution
        if solution := find_solution(specification, *compute_wide_start(specification, dataset)):
            return solution
        if len(regression.coordinate_layout.names) > MAX_COLUMNS:
            raise ConvergenceError(
                f"No finite maximum of the {family.name} likelihood was found. A covariate may separate the data, or "
                "the levels may fit the response exactly. Use fewer terms, levels with more rows, or the default link."
            )
    return estimate_regression(specification, dataset)


def has_sparse_search(regression: Regression, dataset: Dataset) -> bool:
    """Return whether a sparse search applies. The replicates of a simulation come in batches only if they are small."""
    is_batch = dataset.group_count > 1 and IS_SIMULATING.get()
    link = regression.parametrization.links.get(regression.modeled_parameter)
    if is_batch or dataset.chunks is not None or link is None:
        return False
    # Only the dense search follows a bound of the predictor, which a probability reaches at a finite likelihood.
    can_attain_bound = can_leave_range(link) and (regression.family.discrete or dataset.kinds is not None)
    return not can_attain_bound or len(regression.coordinate_layout.names) > MAX_COLUMNS


def _validate_border_size(model: WideLikelihood) -> None:
    """Raise DataError if too many coefficients remain once the levels of the widest factor are eliminated."""
    size = len(model.names) - model.level_indices.size - len(model.parametrization.names)
    if size > MAX_COLUMNS:
        raise DataError(
            f"The formulas give {size:,} coefficients besides the levels of the widest factor; the limit is "
            f"{MAX_COLUMNS:,}. Use fewer terms, or merge levels."
        )


def _solve_least_squares(design: SparseDesign, y: Array, weights: Array) -> Array:
    """Return the coordinates of the weighted least-squares fit to `y`."""
    right_side = np.concatenate([sum_columns(block, y * weights) for block in design.blocks])
    return design.factorize_gram(weights).solve(right_side[:, None])[:, 0]


def compute_wide_start(specification: ModelSpecification, dataset: Dataset) -> tuple[WideLikelihood, Array]:
    """Return the likelihood and a start: a least-squares trend, which is an offset for the other parameters' start."""
    regression, designs = specification.regression, get_stored_designs(dataset.designs)
    name, columns, space = regression.modeled_parameter, dict(dataset.columns), regression.parametrization
    narrow_designs = {other: design for other, design in designs.items() if not isinstance(design, SparseDesign)}
    is_wide = isinstance(design := designs.get(name), SparseDesign)
    point, shift = np.zeros(len(regression.coordinate_layout.names)), detect_location_shift(space, name)
    if isinstance(design, SparseDesign) and shift is not None:
        x, offset = impute_censored_values(dataset), columns.get(OFFSET, 0.0)
        y = shift[1] * (np.log(x) if shift[0] else x) - offset
        y = np.nan_to_num(y - y[np.isfinite(y)].mean(), posinf=0.0, neginf=0.0)
        point[: design.column_count] = trend = _solve_least_squares(design, y, dataset.row_weights)
        columns[OFFSET] = offset + design.compute_predictors(trend)
    encoders = {other: regression.design.encoders[other] for other in narrow_designs}
    narrow = replace(regression, design=replace(regression.design, encoders=encoders, has_offset=OFFSET in columns))
    narrow_model, narrow_point = compute_starting_point(
        replace(specification, start=None), narrow, dataset.replace_columns(columns, narrow_designs)
    )
    reference_values = narrow_model.reference_values
    if is_wide and regression.design.encoders[name].intercept is None:
        reference_values[list(space.ranges).index(name)] = from_link_scale(space.links[name], 0.0)
    _validate_border_size(model := WideLikelihood(regression, dataset, reference_values))
    for other, span in model.get_coordinate_spans().items():
        if not isinstance(designs.get(other), SparseDesign):
            point[span] = narrow_point[narrow_model.get_coordinate_spans()[other], 0]
    if is_wide and shift is None and space.links[name].link == "log":
        # For Poisson counts, this is each level's maximum.
        evaluation = WideObjective.from_model(model).evaluate(point)
        curvature = evaluation.curvature[model.modeled_index, model.modeled_index]
        information = sum_columns(model.sparse_design.factors[0], curvature)
        ratios = 1 + evaluation.score[: len(information)] / information
        ratios = np.where((information > 0) & np.isfinite(ratios), ratios, 1)
        point[: len(ratios)] = np.log(ratios.clip(_MIN_RATE_RATIO))
    if specification.start:
        values = dict(zip(model.names, model.compute_sparse_parameters(point)[0], strict=True))
        point = model.compute_coordinates(values | dict(specification.start))[:, 0]
    return model, point


def _find_diverging_coordinates(objective: WideObjective, result: NewtonResult) -> Array:
    """Return a mask of the coordinates whose last Newton step has not vanished."""
    model = objective.model
    units = np.where((model.max_step[:, 0] < np.inf) | model.family.discrete, 1.0, np.inf)
    for index in {model.modeled_index, *model.level_steps}:
        units[model.coordinate_blocks[index].span] = objective.compute_step_unit(result.evaluation.curvature, index)
    is_diverging: Array = np.abs(result.step) > _MAX_FINAL_STEP * units
    return is_diverging


def _find_solution(specification: ModelSpecification, model: WideLikelihood, start: Array) -> WideSolution | None:
    """Return the maximum, or None if it is not regular apart from separation and diverging shape parameters."""
    separation = find_separated_levels(model, start)
    if solution := _maximize_limiting_model(specification, model, start, separation):
        return solution
    extended = find_separated_levels(model, start, separation)
    has_columns = len(extended.pivots) > len(separation.pivots)
    return _maximize_limiting_model(specification, model, start, extended) if has_columns else None


def _maximize_limiting_model(
    specification: ModelSpecification, model: WideLikelihood, start: Array, separation: Separation
) -> WideSolution | None:
    """Return the maximum at the limit of `separation`, or None if other coefficients diverge."""
    if separation.find_certain_rows().all():
        return None
    objective = separation.build_objective(model, step_unit := 1.0)
    if not model.can_saturate:
        step_unit = objective.compute_step_unit(objective.evaluate(start).curvature, model.modeled_index)
        objective = separation.build_objective(model, step_unit)
    result = objective.maximize(start)
    if result is None or (result := refine_levels(objective, result)).is_damped:
        return None
    evaluation, is_diverging = result.evaluation, _find_diverging_coordinates(objective, result)
    signs, factorization = (np.sign(result.step) * is_diverging).astype(np.int8), result.information
    is_shared = np.zeros(len(start), dtype=bool)
    is_shared[[model.get_coordinate_spans()[name].start for name in model.parametrization.names]] = True
    if len(indices := np.flatnonzero(is_diverging)):
        shape_levels = model.level_indices[np.not_equal(model.level_steps, model.modeled_index)]
        if not (is_shared[indices] | np.isin(indices, shape_levels) & ~model.family.traits.has_levels).all():
            return None
        separation = separation.add_boundaries(indices, signs[indices])
        objective = separation.build_objective(model, step_unit)
        factorization = objective.assemble_matrix(evaluation.curvature, objective.added_curvature)
    point = separation.move_to_limit(model, evaluation.point + result.step * ~is_diverging, step_unit)
    solution = WideSolution.from_maximum(
        specification,
        model,
        point,
        evaluation.value,
        separation,
        factorization=factorization,
        step_unit=step_unit,
        axis_boundary_signs=(signs * is_shared)[:, None],
    )
    if not model.family.discrete and find_exact_fits(solution).any():
        return None
    if model.has_parameter_dependent_support and flag_smith_nonregularity(solution) is not solution:
        return None
    solution.notes = (
        *_build_boundary_notes(solution, is_diverging),
        *_build_bias_notes(model, specification.use_sandwich),
        *build_response_notes(model.regression),
    )
    return solution


def _find_kinked_solution(
    specification: ModelSpecification, model: WideLikelihood, start: Array
) -> WideSolution | None:
    """Return the maximum for a log-density with a kink, or None if there is none."""
    smoothed = _find_solution(specification, kinked.smooth_model(model), start)
    solution = smoothed and kinked.remove_smoothing(smoothed, model)
    return None if solution is None or find_exact_fits(solution).any() else solution


def _build_bias_notes(model: WideLikelihood, use_sandwich: bool) -> list[str]:
    """Return a note if the levels are so many that the bias of other estimates may exceed their standard errors."""
    level_counts, n = [design.column_offsets[-1] for design in model.step_designs], model.dataset.n[0]
    if model.count_biasing_levels() ** 2 < n or len(model.names) == sum(level_counts):
        return []
    if not use_sandwich:
        effect = "The default intervals and tests correct the leading term of that bias."
    elif model.family.traits.is_normal_theory:
        effect = "The coefficients of the mean are unbiased, but the interval of sigma is too low."
    else:
        effect = "With a sandwich covariance, intervals and tests do not correct that bias."
    return [
        f"With {n / max(level_counts):,.1f} rows for each level, estimates and standard errors can be biased (the "
        f"incidental parameter problem). {effect}"
    ]


def _build_boundary_notes(solution: WideSolution, is_diverging: Array) -> list[str]:
    """Return the notes on separated levels, and on a parameter at the boundary of its range."""
    if not solution.status[0]:
        return []
    is_infinite = (solution.jacobian_and_limit_signs[1] != 0) & (solution.axis_boundary_signs[:, 0] == 0)
    codes, _, first_level = solution.model.widest_factor
    has_diverging_level = np.pad(is_diverging[solution.model.level_indices].any(0), (first_level, 0))[codes]
    row_count = int(np.count_nonzero((solution.separation.owners >= 0).any((0, 1)) | has_diverging_level))
    notes = describe_separation(solution, solution.model, is_infinite, row_count) if row_count else []
    return notes + describe_axis_boundaries(solution, solution.axis_boundary_signs)
