"""Maximization subject to several equality constraints."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from wilks.numerics.arrays import Array
from wilks.numerics.linalg import dot, invert_positive_definite, matmul, matvec, transform_covariance
from wilks.optimize.newton import clip_step, maximize_objective
from wilks.optimize.objective import Objective, ObjectiveEvaluation

_NEWTON_TOLERANCE = 1e-9
"""The Newton decrement at which to stop, which bounds the error of a likelihood ratio."""
_PROJECTION_TOLERANCE = 1e-7
"""In units of `scale`. The error that remains after a projection step of this length is its square."""
_MAX_PROJECTION_STEPS = 40
_MIN_RELATIVE_CURVATURE = 1e-7
"""Along a direction of recession, the curvature is below this once `_NEWTON_TOLERANCE` is met."""


class Constraints(NamedTuple):
    """The equations `forms` @ point = `form_values`, and function(point, groups) = value for each of `functions`."""

    forms: Array
    """(linear constraints, coordinates)."""
    form_values: Array
    """(linear constraints, groups)."""
    functions: Sequence[tuple[Callable[[Array, Array], ObjectiveEvaluation], float]] = ()

    def evaluate_residuals(self, point: Array, groups: Array) -> tuple[Array, Array, list[Array]]:
        """Return the residuals, their gradients (constraints, coordinates, problems), and each function's curvature."""
        evaluations = [function(point, groups) for function, _ in self.functions]
        residuals = [each.value[None] - value for each, (_, value) in zip(evaluations, self.functions, strict=True)]
        forms = np.broadcast_to(self.forms[..., None], (*self.forms.shape, len(groups)))
        return (
            np.concatenate([*residuals, self.forms @ point - self.form_values[:, groups]]),
            np.concatenate([*(each.score[None] for each in evaluations), forms]),
            [each.information for each in evaluations],
        )


class ConstrainedMaximum(NamedTuple):
    """A maximum in each group, on a surface in the coordinates. `value` is NaN if none was found."""

    point: Array
    value: Array
    basis: Array
    """(coordinates, dimensions, groups): vectors that span the surface's tangent space."""
    information: Array
    """(dimensions, dimensions, groups): the objective's negative Hessian on the surface, along `basis`."""

    def drop_flat_directions(self) -> ConstrainedMaximum:
        """Return the maximum of one group on the directions in which the objective has curvature."""
        eigenvalues, eigenvectors = np.linalg.eigh(np.nan_to_num(self.information[..., 0]))
        is_curved = eigenvalues > _MIN_RELATIVE_CURVATURE * eigenvalues.max(initial=0.0)
        basis, information = self.basis[..., 0] @ eigenvectors[:, is_curved], np.diag(eigenvalues[is_curved])
        return self._replace(basis=basis[..., None], information=information[..., None])


class _ProjectedObjective:
    """The objective at the projection of a point onto the constraints, with unit curvature normal to them."""

    def __init__(self, objective: Objective, constraints: Constraints, scale: Array) -> None:
        self.objective, self.constraints, self.scale, self.max_step = objective, constraints, scale, objective.max_step

    def _invert_gradients(self, gradients: Array, groups: Array) -> Array:
        """Return the shortest step, in units of `scale`, that changes each residual by 1 and no other."""
        weighted = (gradients * self.scale[:, groups] ** 2).swapaxes(0, 1)
        return matmul(weighted, invert_positive_definite(matmul(gradients, weighted))[0])

    def project_point(self, point: Array, groups: Array) -> Array:
        """Return a nearby point that satisfies the constraints, or NaN."""
        for _ in range(_MAX_PROJECTION_STEPS):
            residuals, gradients, _ = self.constraints.evaluate_residuals(point, groups)
            step = -matvec(self._invert_gradients(gradients, groups), residuals)
            if not self.constraints.functions:
                return point + step
            point = point + clip_step(step, self.max_step)
            if not (is_distant := np.abs(step / self.scale[:, groups]).max(0) > _PROJECTION_TOLERANCE).any():
                break
        return np.where(is_distant, np.nan, point)

    def __call__(self, point: Array, groups: Array, /) -> ObjectiveEvaluation:
        point = self.project_point(point, groups)
        _, gradients, curvatures = self.constraints.evaluate_residuals(point, groups)
        evaluation, steps = self.objective(point, groups), self._invert_gradients(gradients, groups)
        matrix = evaluation.information
        for index, curvature in enumerate(curvatures):
            matrix = matrix - dot(steps[:, index], evaluation.score) * curvature  # That of the Lagrangian.
        normal = matmul(steps, gradients)
        tangent = (np.eye(len(point))[..., None] - normal).swapaxes(0, 1)
        matrix = transform_covariance(tangent, matrix) + normal / self.scale[:, None, groups] ** 2
        return ObjectiveEvaluation.from_components(evaluation.value, matvec(tangent, evaluation.score), matrix)


def maximize_with_constraints(
    objective: Objective, constraints: Constraints, starts: Sequence[Array], scale: Array
) -> ConstrainedMaximum:
    """Maximize in every group, from the best projection of `starts`. `scale` is each coordinate's typical change."""
    projected, groups = _ProjectedObjective(objective, constraints, scale), np.arange(scale.shape[1])
    candidates = np.array([projected.project_point(start, groups) for start in starts])
    values = np.nan_to_num([objective(candidate, groups).value for candidate in candidates], nan=-np.inf)
    result = maximize_objective(projected, candidates[values.argmax(0), :, groups].T, groups, _NEWTON_TOLERANCE)
    point = projected.project_point(result.point, groups)
    gradients = np.nan_to_num(constraints.evaluate_residuals(point, groups)[1] * scale)
    basis = np.linalg.qr(gradients.T, "complete").Q[..., len(gradients) :].transpose(1, 2, 0) * scale[:, None]
    information = np.einsum("iab,ijb,jcb->acb", basis, projected(point, groups).information, basis, optimize=True)
    return ConstrainedMaximum(point, np.where(result.converged, result.evaluation.value, np.nan), basis, information)
