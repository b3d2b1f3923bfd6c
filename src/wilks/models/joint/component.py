"""`Component`: one model of a joint fit, as a function of its reported parameters on their link scales."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np

from wilks.families.ranges import Range
from wilks.models.barrier import maximize_barrier_objective
from wilks.models.base import Model
from wilks.models.solution import Solution
from wilks.models.target import Target
from wilks.numerics.arrays import Array, all_true, lazy_property
from wilks.numerics.linalg import matvec, solve_or_nan, transform_covariance
from wilks.optimize.objective import Objective, ObjectiveEvaluation
from wilks.symbolic.functions import log
from wilks.symbolic.graph import ZERO, Expr, make_symbol

_AFFINE_TOLERANCE = 1e-8
"""A second derivative below this fraction of the product of the first derivatives is rounding error."""
_INVERSION_TOLERANCE, _MAX_INVERSION_STEPS = 1e-12, 30
"""The relative residual, and the number of Newton steps, with which a nonlinear change of coordinates is inverted."""


@dataclass(frozen=True, eq=False)
class Component:
    """`model`, whose reported parameters at `base_point` have the link-scale values `base_values`."""

    model: Model
    base_point: Array
    base_values: Array
    base_inverse_jacobian: Array
    """(coordinates, parameters, groups): the derivatives of the coordinates in the link-scale values."""
    is_affine: bool
    objective_factory: Callable[[Any], Objective] | None = None
    """Builds the smooth objective of a model that has kinks or a barrier."""
    has_kinks: bool = False
    has_barrier: bool = False
    inner_endpoints: tuple[str, ...] = ()
    """The non-regular parameters that are points inside the support."""

    @staticmethod
    def from_solution(solution: Solution, has_barrier: bool = False) -> Component:
        """Return the component that is based at the estimates, or at the reference value of a parameter without one."""
        solution = maximize_barrier_objective(solution) if has_barrier else solution
        point = np.where((solution.boundary_signs != 0) | ~solution.is_usable, 0.0, solution.point)
        component = Component(solution.model, point, point, point, False)
        values, jacobian, curvature = component.evaluate_links(point, solution.group_indices)
        is_curved = np.abs(curvature) > _AFFINE_TOLERANCE * np.abs(jacobian[:, :, None] * jacobian[:, None])
        endpoints = tuple(sorted(solution.nonregular_parameters)) if solution.has_endpoint_profiles else ()
        irregularities = solution.objective_factory, solution.has_kinks, has_barrier, endpoints
        return Component(
            solution.model, point, values, _invert_jacobian(jacobian), not is_curved.any(), *irregularities
        )

    def with_replicates(self, batch: Any) -> Component:
        """Return this component of one group for each group of `batch`, in the same coordinates."""
        model, groups = cast(Any, self.model), np.zeros(batch.group_count, dtype=np.intp)
        return self._replace_model(model.with_dataset(batch, model.reference_values[:, groups]), groups)

    def select_groups(self, groups: Array) -> Component:
        return self._replace_model(self.model.select_groups(groups), groups)

    def _replace_model(self, model: Model, groups: Array) -> Component:
        return replace(
            self,
            model=model,
            base_point=self.base_point[:, groups],
            base_values=self.base_values[:, groups],
            base_inverse_jacobian=self.base_inverse_jacobian[..., groups],
        )

    def compute_coordinates(self, values: Array, groups: Array) -> tuple[Array, Array, Array | None]:
        """Return the model's point at link-scale `values`, its Jacobian, and the links' negative Hessians, if any."""
        inverse = self.base_inverse_jacobian[..., groups]
        point = self.base_point[:, groups] + matvec(inverse, values - self.base_values[:, groups])
        if self.is_affine:
            return point, inverse, None
        for _ in range(_MAX_INVERSION_STEPS):
            attained, jacobian, curvature = self.evaluate_links(point, groups)
            inverse, residual = _invert_jacobian(jacobian), values - attained
            point = point + matvec(inverse, residual)
            if all_true(is_solved := ~(np.abs(residual) > _INVERSION_TOLERANCE * (1 + np.abs(values))).any(0)):
                break
        return np.where(is_solved, point, np.nan), inverse, curvature

    def evaluate_objective(self, objective: Objective, values: Array, groups: Array) -> ObjectiveEvaluation:
        """Return `objective`, which has the model's coordinates, and its derivatives in the link-scale `values`."""
        point, inverse, curvature = self.compute_coordinates(values, groups)
        evaluation, transpose = objective(point, groups), inverse.swapaxes(0, 1)
        score, information = matvec(transpose, evaluation.score), evaluation.information
        if curvature is not None:
            information = information - np.einsum("jg,jabg->abg", score, curvature)
        return ObjectiveEvaluation.from_components(
            evaluation.value, score, transform_covariance(transpose, information)
        )

    @lazy_property
    def _link_targets(self) -> list[Target]:
        ranges = self.model.ranges
        return [self.model.compile_target(_build_link(make_symbol(name), ranges[name])) for name in self.model.names]

    def evaluate_links(self, point: Array, groups: Array) -> tuple[Array, Array, Array]:
        """Return the link-scale value, gradient and negative Hessian of each reported parameter."""
        evaluations = [target(point, groups) for target in self._link_targets]
        values, gradients, curvatures = zip(*((e.value, e.score, e.information) for e in evaluations), strict=True)
        return np.array(values), np.array(gradients), np.array(curvatures)


def _build_link(parameter: Expr, bounds: Range) -> Expr:
    """Return `parameter` on the scale on which a step of `bounds` is an addition."""
    if bounds.link == "identity":
        return parameter
    above = log(parameter - bounds.lower) if math.isfinite(bounds.lower) else ZERO
    return above - (log(bounds.upper - parameter) if math.isfinite(bounds.upper) else ZERO)


def _invert_jacobian(jacobian: Array) -> Array:
    """Return the inverse of each matrix, and NaN for one that is singular or not finite."""
    return solve_or_nan(jacobian.transpose(2, 0, 1), np.eye(len(jacobian))).transpose(1, 2, 0)
