"""Regression for a log-density with a kink, such as Laplace's, by continuation in the width of a smoothed kink."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import numpy as np

from wilks.data.dataset import Dataset
from wilks.models.expectation import compute_expected_information
from wilks.models.independent.kink_information import apply_expected_information, replace_information
from wilks.models.independent.likelihood import Likelihood, LikelihoodSolution
from wilks.models.independent.local_maximum import build_solution
from wilks.models.pointwise import build_score_products
from wilks.models.regression.kinked_solution import KINK_TOLERANCE, KinkedSolution
from wilks.models.regression.likelihood import RegressionLikelihood
from wilks.models.regression.smoothing import (
    PROFILE_SMOOTHING_WIDTH,
    SMOOTHING_WIDTHS,
    TOLERANCE_PER_WIDTH,
    SmoothedRegressionLikelihood,
    extrapolate_maximizer,
    has_kinked_predictor,
)
from wilks.models.regression.starting_values import compute_cross_products, detect_location_shift
from wilks.models.regression.structure import Regression
from wilks.models.simulation.replicates import IS_SIMULATING
from wilks.models.solution import ModelSpecification
from wilks.numerics.arrays import Array
from wilks.numerics.linalg import get_diagonal
from wilks.optimize.damped_objective import DampedObjective
from wilks.optimize.newton import maximize_objective

_MAX_STAGE_ITERATIONS = 60
"""A stage takes about ten. One that takes more than this follows a ridge on which there is no maximum."""
_REPLICATE_STAGE_COUNT = 7
"""The stages after which a simulated sample's estimates are accurate far beyond the Monte Carlo error."""
_DAMPING = 1e-7
"""Relative to the first stage's, the curvature that stops rounding error from moving a point across a flat maximum."""


def fit_least_absolute_deviations(
    specification: ModelSpecification, model: RegressionLikelihood, point: Array
) -> LikelihoodSolution:
    """Fit every group from `point`, with the expected information in place of the observed one."""
    groups = active = np.arange(model.dataset.group_count)
    point, previous, damping = point.copy(), point.copy(), np.zeros(point.shape)
    diagnosed_stage = np.count_nonzero(SMOOTHING_WIDTHS >= PROFILE_SMOOTHING_WIDTH) - 1
    for stage, relative_width in enumerate(SMOOTHING_WIDTHS[: _REPLICATE_STAGE_COUNT if IS_SIMULATING.get() else None]):
        objective, tolerance = SmoothedRegressionLikelihood(model, relative_width), TOLERANCE_PER_WIDTH * relative_width
        start = extrapolate_maximizer(point, previous, stage)[:, active]
        damped = DampedObjective(objective, damping * (stage > diagnosed_stage))
        result = maximize_objective(damped, start, active, tolerance, _MAX_STAGE_ITERATIONS)
        if stage == 0:
            damping = _DAMPING * np.abs(np.nan_to_num(get_diagonal(result.evaluation.information)))
        previous[:, active] = point[:, active]
        point[:, active] = np.where(result.converged, result.point, point[:, active])
        if stage == diagnosed_stage:
            solution = build_solution(specification, model, result, objective)
            if not len(active := np.flatnonzero(solution.is_usable)):
                break
    solution = replace(
        solution,
        point=point,
        loglik=model(point, groups).value,
        objective_factory=partial(SmoothedRegressionLikelihood, relative_width=PROFILE_SMOOTHING_WIDTH),
    )
    if has_kinked_predictor(model.regression):
        solution = KinkedSolution.from_solution(solution)
        if model.dataset.kinds is not None:
            return apply_expected_information(solution, _compute_empirical_information(solution))
    if not is_location_model(model.regression, model.dataset):
        return apply_expected_information(solution)
    return replace_information(solution, _compute_location_information(model, point))


def _compute_empirical_information(solution: KinkedSolution) -> Array:
    """Return the outer products of the rows' scores, in which a row on its kink counts half on each side."""
    shift = np.zeros(solution.point.shape)
    shift[solution.modeled_span] = solution.solve_gram(1.0, solution.sum_columns(solution.mean_kink_distances))
    points = (solution.point + side * shift for side in (-KINK_TOLERANCE, KINK_TOLERANCE))
    products: Array = np.mean([build_score_products(solution.model, point).base_products for point in points], axis=0)
    return products[:, 1:]


def is_location_model(regression: Regression, dataset: Dataset) -> bool:
    """Return whether the covariates only shift the distribution, and no row is censored or truncated."""
    name = regression.modeled_parameter
    has_one_predictor = dataset.kinds is None and set(dataset.designs) == {name}
    return has_one_predictor and detect_location_shift(regression.parametrization, name) is not None


def compute_unit_information(model: RegressionLikelihood, point: Array) -> Array:
    """Return the expected information in the steps, which all rows of a location model share."""
    dataset = model.dataset
    blocks = model.coordinate_blocks
    modeled_parameter = model.regression.modeled_parameter
    one_row = Dataset({"x": np.zeros(dataset.group_count)}, np.ones(dataset.group_count, dtype=np.intp))
    steps = np.array([point[span.start] * (name != modeled_parameter) for name, span, _ in blocks])
    return compute_expected_information(
        Likelihood(model.parametrization.base_parametrization, one_row, model.reference_values), steps
    )


def _compute_location_information(model: RegressionLikelihood, point: Array) -> Array:
    """Return the expected information of a location model."""
    design, step_indices = model.stack_designs()
    unit_information = compute_unit_information(model, point)[np.ix_(step_indices, step_indices)]
    return compute_cross_products(model.dataset, design, design) * unit_information
