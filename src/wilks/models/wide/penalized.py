"""Firth's estimator with wide factors. The penalty's derivatives are sums over rows, given each row's leverage."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from wilks.errors import ConvergenceError
from wilks.models.regression.jeffreys_penalty import PenalizedLikelihood, derive_canonical_information
from wilks.models.solution import ModelSpecification, Solution
from wilks.models.wide.likelihood import RowEvaluator, WideLikelihood
from wilks.models.wide.newton import Evaluation, WideObjective
from wilks.models.wide.separation import Separation
from wilks.models.wide.solution import WideSolution
from wilks.numerics.arrays import Array, lazy_property


@dataclass(frozen=True)
class _PenalizedObjective(WideObjective):
    """`PenalizedLikelihood`, with its bound on the penalty's curvature, which is exact for the levels alone."""

    @lazy_property
    def _evaluate_information(self) -> RowEvaluator:
        return RowEvaluator(self.model, order=2, term=derive_canonical_information(self.model.parametrization))

    @lazy_property
    def _design_matrix(self) -> Any:
        return self.model.sparse_design.to_csr()

    def evaluate(self, point: Array) -> Evaluation:
        evaluation, model, design = super().evaluate(point), self.model, self._design_matrix
        information = self.assemble_matrix(evaluation.curvature, self.added_curvature)
        if not information.is_positive_definite:
            return evaluation._replace(value=np.nan)
        weight, derivative, curvature = self.apply_weights(self._evaluate_information(model.compute_steps(point)))
        half_variance = information.compute_inverse_forms(design, design) / 2
        return Evaluation(
            point,
            evaluation.value + information.log_determinant / 2,
            evaluation.score + model.sum_scores((derivative * half_variance)[None]),
            evaluation.curvature + (curvature + np.nan_to_num(derivative * derivative / weight)) * half_variance,
        )


@dataclass(eq=False, repr=False, kw_only=True)
class _PenalizedWideSolution(WideSolution):
    """Its `factorization` is the information of the likelihood, and its profiles are those of the penalized one."""

    def build_objective(self, forms: Array | None = None) -> WideObjective:
        return _PenalizedObjective.from_model(self.model)

    def compute_objective_values(self, points: Array, groups: Array) -> Array:
        objective = self.build_objective()
        return np.array([objective.evaluate(point).value for point in points.T])

    @lazy_property
    def dense_solution(self) -> Solution:
        return Solution.from_solution(self)


def fit_penalized_regression(specification: ModelSpecification, model: WideLikelihood, start: Array) -> WideSolution:
    """Maximize the penalized likelihood of one group from `start`."""
    if (result := _PenalizedObjective.from_model(model).maximize(start)) is None:
        raise ConvergenceError(f"The penalized {model.name} fit did not converge. Use fewer terms, or give start=.")
    objective = WideObjective.from_model(model)
    evaluation = objective.evaluate(result.evaluation.point + result.step)
    return _PenalizedWideSolution.from_maximum(
        specification,
        model,
        evaluation.point,
        evaluation.value,
        Separation.create_empty(model),
        factorization=objective.assemble_matrix(evaluation.curvature, objective.added_curvature),
        step_unit=1.0,
        objective_factory=PenalizedLikelihood,
    )
