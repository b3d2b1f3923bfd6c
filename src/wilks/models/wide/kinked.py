"""Wide factors in a family whose log-density has a kink, by the dense route's sequence of smoothed kinks."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

import numpy as np

from wilks.data.designs.sparse_design import sum_columns
from wilks.errors import ConvergenceError
from wilks.models.density_properties import is_log_concave
from wilks.models.independent.kink_information import build_kink_note
from wilks.models.regression.kinked_solution import KINK_TOLERANCE, KinkedSolution
from wilks.models.regression.least_absolute_deviations import compute_unit_information, is_location_model
from wilks.models.regression.smoothing import (
    PROFILE_SMOOTHING_WIDTH,
    SMOOTHING_WIDTHS,
    TOLERANCE_PER_WIDTH,
    SmoothedRegressionLikelihood,
    extrapolate_maximizer,
    has_kinked_predictor,
)
from wilks.models.regression.structure import Regression
from wilks.models.solution import Pivot, Solution
from wilks.models.wide.concentrated import ConcentratedLikelihood, ConditionalMaximum
from wilks.models.wide.likelihood import WideLikelihood
from wilks.models.wide.newton import Evaluation, WideObjective
from wilks.models.wide.order_statistics import build_median_pivots
from wilks.models.wide.row_sum import SparseRowSumTarget
from wilks.models.wide.score_moments import ScoreMoments, compute_expected_row_information
from wilks.models.wide.solution import WideSolution
from wilks.numerics.arrays import Array, lazy_property
from wilks.numerics.linalg import invert_positive_definite

_MAX_FINAL_LOG_CHANGE = 0.5
"""A scale that changes by more in the last stage shrinks with the width: its rows are fitted exactly."""


class _SmoothedWideLikelihood(SmoothedRegressionLikelihood, WideLikelihood):
    """The smoothed likelihood, evaluated without a dense matrix."""


def is_supported(regression: Regression) -> bool:
    """Return whether the family is log-concave with a fixed support, and the main predictor moves its kink."""
    space, family = regression.parametrization, regression.family
    is_simple = len(space.links) <= 2 and not family.support_parameters and has_kinked_predictor(regression)
    return is_simple and is_log_concave(space.base_parametrization)


def smooth_model(model: WideLikelihood) -> WideLikelihood:
    """Return the likelihood with the widest smoothing, in which separation is diagnosed as for any other family."""
    return _SmoothedWideLikelihood(model, SMOOTHING_WIDTHS[0])


def remove_smoothing(smoothed: WideSolution, model: WideLikelihood) -> WideSolution | None:
    """Continue from the fit with the widest smoothing to that of `model`. Return None on failure."""
    previous = point = smoothed.point[:, 0]
    objective = smoothed.build_objective()
    for stage, width in enumerate(SMOOTHING_WIDTHS[1:], 1):
        start = extrapolate_maximizer(point, previous, stage)
        result = _smooth_objective(objective, model, width).maximize(start, tolerance=TOLERANCE_PER_WIDTH * width)
        if result is None and width >= PROFILE_SMOOTHING_WIDTH:
            return None
        if result is not None:
            previous, point = point, result.evaluation.point
    if (np.abs(point - previous) > _MAX_FINAL_LOG_CHANGE)[model.max_step[:, 0] < np.inf].any():
        return None
    objective = replace(objective, model=model)
    point = smoothed.separation.move_to_limit(model, point, smoothed.step_unit)
    solution = _KinkedWideSolution.from_maximum(
        smoothed.specification,
        model,
        point,
        objective.evaluate(point).value,
        smoothed.separation,
        notes=(*smoothed.notes, build_kink_note(is_empirical=model.dataset.kinds is not None)),
        has_kinks=True,
        objective_factory=partial(SmoothedRegressionLikelihood, relative_width=PROFILE_SMOOTHING_WIDTH),
        factorization=smoothed.factorization,
        step_unit=smoothed.step_unit,
        axis_boundary_signs=smoothed.axis_boundary_signs,
    )
    solution.factorization = objective.assemble_matrix(solution.compute_row_information(), objective.added_curvature)
    return solution if solution.factorization.is_positive_definite else None


def _smooth_objective(objective: WideObjective, model: WideLikelihood, width: float) -> WideObjective:
    return replace(objective, model=_SmoothedWideLikelihood(model, width))


@dataclass(eq=False, repr=False, kw_only=True)
class _KinkedWideSolution(WideSolution, KinkedSolution):
    """Its `factorization` is the expected information, and its profiles are those of the smoothed likelihood."""

    def __getstate__(self) -> dict[str, Any]:
        return {k: v for k, v in super().__getstate__().items() if k not in ("smoothed_models", "smoothed_maximum")}

    def compute_row_information(self) -> Array:
        """Return the rows' weighted information in the steps: the expected one, or else the scores' outer products."""
        model, objective = self.model, self.build_objective()
        if is_location_model(model.regression, model.dataset):
            return objective.apply_weights(
                compute_unit_information(model, self.point).repeat(model.dataset.row_count, -1)
            )
        if model.dataset.kinds is None:
            return compute_expected_row_information(model, self.point[:, 0])
        # A row on its kink counts half on each side.
        steps, index = model.compute_steps(self.point[:, 0]), model.modeled_index
        scores = [
            model.evaluate_rows([*steps[:index], steps[index] + shift, *steps[index + 1 :]])[1 : 1 + len(steps)]
            for shift in np.outer([-KINK_TOLERANCE, KINK_TOLERANCE], self.mean_kink_distances)
        ]
        return objective.apply_weights(np.einsum("sar,sbr->abr", scores, scores) / 2)

    def compute_dense_matrix(self, name: str) -> Array:
        if name == "information":
            return invert_positive_definite(self.factorization.solve(np.eye(len(self.point)))[..., None])[0]
        return super().compute_dense_matrix(name)

    def build_pivots(self, gradients: Array) -> list[Pivot | None]:
        return build_median_pivots(self, gradients)

    @lazy_property
    def score_model(self) -> WideLikelihood:
        return _SmoothedWideLikelihood(self.model, KINK_TOLERANCE)

    def compute_predictors(self, coordinates: Array) -> Array:
        return self.model.sparse_design.compute_predictors(coordinates[:, 0])

    def sum_columns(self, values: Array) -> Array:
        weighted = values * self.model.dataset.row_weights
        return np.concatenate([sum_columns(block, weighted) for block in self.model.sparse_design.blocks])[:, None]

    def solve_gram(self, weights: Array | float, right_sides: Array) -> Array:
        return self.model.sparse_design.factorize_gram(weights * self.model.dataset.row_weights).solve(right_sides)

    def maximize_tilted(self, width: float, tilt: Array, added_curvature: Array, start: Array) -> Array:
        objective = _smooth_objective(self.build_objective(), self.model, width)
        objective = replace(objective, added_curvature=objective.added_curvature + added_curvature, tilt=tilt[:, 0])
        result = objective.maximize(start[:, 0], tolerance=TOLERANCE_PER_WIDTH * width)
        return start * np.nan if result is None else result.evaluation.point[:, None]

    @lazy_property
    def smoothed_models(self) -> dict[float, WideLikelihood]:
        """The model of each width down to `PROFILE_SMOOTHING_WIDTH`, in decreasing order."""
        widths = [*SMOOTHING_WIDTHS[SMOOTHING_WIDTHS > PROFILE_SMOOTHING_WIDTH], PROFILE_SMOOTHING_WIDTH]
        return {width: _SmoothedWideLikelihood(self.model, width) for width in widths}

    @lazy_property
    def smoothed_maximum(self) -> Evaluation:
        """Where profiles start. Its gain over `point` grows with the number of levels, so it is not negligible."""
        objective = replace(self.build_objective(), model=self.smoothed_models[PROFILE_SMOOTHING_WIDTH])
        if (result := objective.maximize(self.point[:, 0])) is None:
            raise ConvergenceError('The smoothed likelihood for profiles did not converge. Use method="wald".')
        return result.evaluation

    def _concentrate_on_forms(self, forms: Array, row_sum: SparseRowSumTarget | None) -> Solution:
        if row_sum is not None or (signs := self.separation.compute_limit_signs(forms)).any():
            return self.dense_solution
        return self.build_concentrated_solution(_SmoothedConcentratedLikelihood(self, forms), signs)


class _SmoothedConcentratedLikelihood(ConcentratedLikelihood):
    """Each constrained maximum is reached through the widths that are below the largest change in a predictor."""

    def __init__(self, solution: _KinkedWideSolution, forms: Array) -> None:
        self.models, self.step_unit = solution.smoothed_models, solution.step_unit
        objective = replace(solution.build_objective(), model=self.models[PROFILE_SMOOTHING_WIDTH])
        get_moments = cache(partial(ScoreMoments, solution.model, solution.point[:, 0]))
        super().__init__(objective, forms, solution.smoothed_maximum, solution.factorization, get_moments)

    def solve_constrained(self, nearest: ConditionalMaximum, values: Array) -> ConditionalMaximum | None:
        # The tangents of the expected information, unlike those of `nearest`, do not follow single kinks.
        step, model = self.maximum.tangents @ (values - nearest.values), self.objective.model
        max_change = np.abs(model.compute_steps(step)[model.modeled_index]).max() / self.step_unit
        point = nearest.point + step
        for width, smoothed in self.models.items():
            objective, is_needed = replace(self.objective, model=smoothed), PROFILE_SMOOTHING_WIDTH < width < max_change
            if is_needed and (result := objective.maximize(point, self.forms, TOLERANCE_PER_WIDTH * width)):
                point = result.evaluation.point
        result = self.objective.maximize(point, self.forms)
        return result and self.summarize_maximum(result.evaluation, result.information, self.forms, result.is_damped)
