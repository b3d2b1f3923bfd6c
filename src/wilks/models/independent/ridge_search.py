"""Maxima far along a curved ridge, as when truncation leaves only a tail of the distribution.

Newton's method on all coordinates advances slowly there, so the profile score of one coordinate is solved instead.
"""

from __future__ import annotations

import numpy as np

from wilks.models.independent.likelihood import Likelihood, LikelihoodSolution
from wilks.models.independent.local_maximum import build_solution
from wilks.models.maximization import (
    compute_max_variance_inflation,
    compute_reference_values,
    evaluate_as_converged,
    merge_solutions,
)
from wilks.numerics.arrays import Array, any_true
from wilks.numerics.linalg import compute_scaled_eigenpairs, get_diagonal, invert_absolute_eigenvalues, matvec
from wilks.numerics.roots import find_root
from wilks.numerics.tolerances import LOGLIK_TOLERANCE
from wilks.optimize.diagnosis import FixedCoordinateObjective, Status
from wilks.optimize.newton import maximize_objective

_RIDGE_VARIANCE_INFLATION = 1e4
"""Above this a maximum is refined, since the information changes quickly with the distance from the ridge."""
_MAX_ABS_LOG_PARAMETER = 345.0
"""Beyond this the square of a parameter, and so its variance, overflows or underflows."""
_MIN_CURVATURE_RATIO, _MAX_CURVATURE_RATIO = 1e-7, 1e-2
"""Curvature along a ridge over that across it. Below the range rounding can create a maximum; above is a plateau."""
_PROFILE_TOLERANCE = 1e-11
"""The Newton decrement across the ridge, small enough not to disturb the profile score."""
_MAX_RELATIVE_STEP, _RELATIVE_STEP_TOLERANCE = 0.25, 1e-3
"""The longest step, and one that counts as converged, as fractions of the distance from the starting value."""
_MAX_EVALUATIONS = 40
"""A search that takes more is following a divergent parameter."""


def search_along_ridges(solution: LikelihoodSolution) -> LikelihoodSolution:
    """Follow the ridge in each group that diverged or is ill-conditioned, and keep any maximum on it."""
    model, variances = solution.model, get_diagonal(solution.covariance)
    is_ill_conditioned = compute_max_variance_inflation(solution) > _RIDGE_VARIANCE_INFLATION
    if not any_true(is_ill_conditioned | (solution.status > 0)) or len(variances) < 2 or np.isinf(model.max_step).all():
        return solution
    is_ill_conditioned &= solution.status == Status.OK
    has_diverged = np.isin(solution.status, (Status.NO_MAXIMUM, Status.NOT_CONVERGED)) & np.isfinite(solution.loglik)
    distance = np.where(model.max_step < np.inf, np.abs(solution.point), -1.0)
    axes = np.where(is_ill_conditioned & (distance >= 0), variances, distance).argmax(0)
    reference_values = compute_reference_values(model, solution.point)
    for axis in np.unique(axes[has_diverged | is_ill_conditioned]).tolist():
        groups = np.flatnonzero((has_diverged | is_ill_conditioned) & (axes == axis))
        subset = model.with_dataset(model.dataset.select_groups(groups), reference_values[:, groups])
        profile = _RidgeProfile(subset, axis, np.maximum(distance[axis, groups], 1.0))
        find_root(profile.compute_residual, start=np.zeros(len(groups)))
        if len(groups := groups[profile.has_maximum]):
            maxima = profile.reference_values[:, profile.has_maximum]
            subset = model.with_dataset(model.dataset.select_groups(groups), maxima)
            refit = build_solution(solution.specification, subset, evaluate_as_converged(subset))
            is_as_high = refit.loglik > solution.loglik[groups] - LOGLIK_TOLERANCE
            solution = merge_solutions(solution, groups, refit, (refit.status == Status.OK) & is_as_high)
    return solution


class _RidgeProfile:
    """The profile likelihood of coordinate `axis`, with `reference_values` at each group's latest evaluation."""

    def __init__(self, model: Likelihood, axis: int, distance: Array) -> None:
        self.model, self.axis, self.distance = model, axis, distance
        self.reference_values, self.has_maximum = model.reference_values.copy(), np.zeros(len(distance), dtype=bool)
        self.position, self.step_length = np.zeros(len(distance)), np.full(len(distance), np.nan)
        self.tangent, self.evaluation_count = np.zeros((len(model.max_step), len(distance))), 0

    def compute_residual(self, position: Array, groups: Array) -> tuple[Array, Array]:
        """Return the negative Newton step (0 at a maximum, NaN off the ridge) and the factor by which to shorten it."""
        axis, indices, parametrization = self.axis, np.arange(len(groups)), self.model.parametrization
        model = self.model.with_dataset(self.model.dataset.select_groups(groups), self.reference_values[:, groups])
        start = self.tangent[:, groups] * (position - self.position[groups])
        result = maximize_objective(
            FixedCoordinateObjective(model, axis), start, indices, _PROFILE_TOLERANCE, 25, max_backtracks=10
        )
        evaluation = model(result.point, indices)
        step = matvec(invert_absolute_eigenvalues(evaluation.information), evaluation.score)
        length, previous_length = np.abs(step[axis]) / self.distance[groups], self.step_length[groups]
        self.reference_values[:, groups] = compute_reference_values(model, result.point)
        self.position[groups], self.step_length[groups], self.tangent[:, groups] = position, length, step / step[axis]
        self.evaluation_count += 1

        row = list(parametrization.family.ranges).index(list(parametrization.links)[axis])
        is_out_of_range = np.abs(np.log(self.reference_values[row, groups])) > _MAX_ABS_LOG_PARAMETER
        curvature_ratio = compute_scaled_eigenpairs(evaluation.information)[0][0]
        is_valid = result.converged & (curvature_ratio < _MAX_CURVATURE_RATIO) & ~is_out_of_range
        # Toward a limit the gains vanish but the steps do not, whereas at a maximum both do.
        self.has_maximum[groups] = is_valid & (np.maximum(previous_length, length) < _RELATIVE_STEP_TOLERANCE)
        is_valid &= (curvature_ratio > _MIN_CURVATURE_RATIO) | (length < 0.9 * previous_length)
        residual = np.where(is_valid & (self.evaluation_count < _MAX_EVALUATIONS), -step[axis], np.nan)
        return np.where(self.has_maximum[groups], 0.0, residual), np.maximum(length / _MAX_RELATIVE_STEP, 1.0)
