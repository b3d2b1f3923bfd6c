"""The score statistic, with the expected information at the constrained maximum. For a proportion it is Wilson's."""

from __future__ import annotations

import numpy as np

from wilks.errors import WilksError
from wilks.inference.profile import ProfilePathMethod
from wilks.inference.targets import Quantity
from wilks.models.capabilities import SupportsScores, require_capability
from wilks.models.solution import Solution
from wilks.numerics.arrays import Array, Numeric, any_true
from wilks.numerics.linalg import dot, get_diagonal, invert_positive_definite, matvec
from wilks.optimize.profile_path import PathPoint, ProfilePath

_PLATEAU_ROOT = 1e-3
"""Within this likelihood root of a boundary maximum, the score statistic is about 0 and its formula is 0/0."""
_MAX_VARIANCE_GROWTH, _NUISANCE_RIDGE = 1e4, 1e-3
"""Relative to the estimate. Past the first the information may be rounding error, so the second is added to it."""


class _ScoreStatistic:
    """A `Statistic`: the profile's derivative times the target's standard error at the constrained maximum."""

    max_regular_excess = 0.4
    """Where it differs more from the likelihood root it may not be monotone, so its whole path is traced."""

    def __init__(self, solution: Solution, path: ProfilePath) -> None:
        self.model = require_capability(solution.model, SupportsScores, 'method="score"')
        self.is_at_boundary: Numeric = solution.boundary_signs.any(0)
        self.scale = path.coordinate_scale
        self.is_smooth = path.max_step < np.inf if solution.has_kinks else None

    def _compute_derivative(self, path_point: PathPoint) -> Array:
        """Return the profile's derivative. A location stops on a kink, where only the other scores are defined."""
        if self.is_smooth is None:
            return path_point.profile_derivative
        gradient = path_point.gradient * self.is_smooth
        multiplier = dot(gradient, path_point.evaluation.score) / dot(gradient, gradient)
        return np.where(gradient.any(0), multiplier, path_point.profile_derivative)

    def _compute_variance(self, path_point: PathPoint) -> Array:
        """Return the target's variance, with any nuisance parameter that has reached its boundary treated as known."""
        gradient, scale = path_point.gradient, self.scale[:, path_point.profile_indices]
        information = self.model.compute_score_variance(path_point.point, path_point.groups)
        covariance = invert_positive_definite(information)[0]
        if any_true(is_singular := ~(get_diagonal(covariance) < _MAX_VARIANCE_GROWTH * scale**2).all(0)):
            normal = gradient / np.sqrt(dot(gradient * scale, gradient * scale))
            tangential = np.eye(len(scale))[..., None] / scale**2 - normal[:, None] * normal
            covariance = invert_positive_definite(information + _NUISANCE_RIDGE * is_singular * tangential)[0]
        return dot(gradient, matvec(covariance, gradient))

    def __call__(self, path_point: PathPoint) -> Array:
        root, groups = path_point.signed_root, path_point.groups
        variance = self._compute_variance(path_point)
        is_on_plateau = self.is_at_boundary[groups] & (np.abs(root) < _PLATEAU_ROOT)
        return np.where(is_on_plateau, root, self._compute_derivative(path_point) * np.sqrt(variance))


class _ScoreMethod(ProfilePathMethod):
    name = "score"
    approximates_likelihood_root = False

    def find_obstacle(self, solution: Solution, quantity: Quantity) -> WilksError | None:
        return self.find_capability_obstacle(solution, SupportsScores) or super().find_obstacle(solution, quantity)


SCORE = _ScoreMethod(_ScoreStatistic)
