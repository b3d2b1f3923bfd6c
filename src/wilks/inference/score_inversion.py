"""Sandwich errors for a likelihood with kinks, whose curvature is the data's density there and not the model's."""

from __future__ import annotations

import numpy as np

from wilks.inference.wald import LIMIT_SIGNS
from wilks.models.capabilities import SupportsCovariates
from wilks.models.solution import Solution
from wilks.models.solution_cache import cache_by_solution
from wilks.models.tilting import SupportsTilting
from wilks.numerics.arrays import Array
from wilks.numerics.linalg import dot, matvec
from wilks.numerics.roots import find_threshold
from wilks.numerics.special import get_scipy_special
from wilks.optimize.diagnosis import Status

_REFERENCE_PROBABILITY = 0.975
"""The errors are those that make the limits at this one-sided level invert the score test. Other levels scale them."""
_MAX_LOG_RATIO, _LOG_RATIO_TOLERANCE = 4.0, 1e-3
"""The range and the precision of the logarithm of the ratio of such an error to the one from the curvature."""
_SECANT_STEP = 2.5
"""In standard errors: the half-width over which the curvature is averaged, about that of a 95% interval."""
_MIN_RELATIVE_CURVATURE = 0.2
"""Relative to the mean over directions. A smaller one is more likely to be an interval without rows than real."""


@cache_by_solution
def _compute_curvature_adjustment(solution: Solution) -> Array:
    """Return j A⁻¹, for the model's information j and the secant A of the score: (coordinates, coordinates, groups)."""
    model, size, is_regular = solution.model, len(solution.point), (solution.status == Status.OK)[:, None, None]
    information = np.where(is_regular, solution.information.T, np.eye(size))
    root = np.linalg.cholesky(information)
    axes = np.linalg.inv(root)  # Its rows are uncorrelated steps of one standard error under the model.
    step = _SECANT_STEP * np.sqrt(np.einsum("ijg,jig->g", solution.covariance, solution.information) / size)
    scores = [
        [model(solution.point + sign * step * axis, solution.group_indices).score for axis in axes.transpose(1, 2, 0)]
        for sign in (-1, 1)
    ]
    secant = root @ (np.subtract(scores[0], scores[1]) / (2 * step)).transpose(2, 0, 1)
    # Between two parameters of the family, a secant this long is mostly the likelihood's third derivative.
    is_in_block = np.eye(size, dtype=bool)
    for span in model.get_coordinate_spans().values() if isinstance(model, SupportsCovariates) else ():
        is_in_block[span, span] = True
    whitened = axes @ np.where(is_regular & is_in_block & np.isfinite(secant), secant, information) @ axes.mT
    values, vectors = np.linalg.eigh((whitened + whitened.mT) / 2)
    values = np.maximum(values, _MIN_RELATIVE_CURVATURE * np.abs(values).mean(1, keepdims=True))
    adjustment: Array = (root @ (vectors / values[:, None]) @ vectors.mT @ axes).transpose(1, 2, 0)
    return adjustment


def adjust_gradient(solution: Solution, gradient: Array) -> Array:
    """Return the vector that has, under the model's information, the influence that `gradient` has under the data's."""
    if isinstance(solution, SupportsTilting):
        return solution.adjust_gradient(gradient)
    return matvec(_compute_curvature_adjustment(solution), gradient)


def compute_inverted_errors(solution: Solution, gradient: Array, error: Array, df: Array) -> Array:
    """Return the errors of the target with this `gradient`, below and above its estimate: (2, groups).

    `error` is the standard deviation of the target's linearization in the score. Each limit is where that
    linearization, evaluated along the profile, reaches its critical value: for a median, the sign test.
    """
    groups = np.tile(solution.group_indices, 2)
    direction = solution.apply_covariance(adjust_gradient(solution, gradient), is_model_based=True)
    distances = (LIMIT_SIGNS * get_scipy_special().stdtrit(df, _REFERENCE_PROBABILITY) * error).ravel()
    if isinstance(solution, SupportsTilting):
        return error * _compute_tilted_ratios(solution, gradient, direction, distances.reshape(2, -1))
    # Without a linear predictor there are few coordinates, and the profile is close to its tangent.
    steps = (direction / dot(direction, gradient))[:, groups] * distances

    def is_rejected(log_ratio: Array, indices: Array) -> Array:
        points = solution.point[:, groups[indices]] + steps[:, indices] * np.exp(log_ratio)
        score = solution.model(points, groups[indices]).score
        result: Array = ~(-dot(direction[:, groups[indices]], score) / distances[indices] < 1)
        return result

    bound = np.full(len(groups), _MAX_LOG_RATIO)
    log_ratio = find_threshold(is_rejected, -bound, bound, absolute_tolerance=_LOG_RATIO_TOLERANCE).reshape(2, -1)
    return np.where(log_ratio < _MAX_LOG_RATIO, error * np.exp(log_ratio), np.inf)


def _compute_tilted_ratios(solution: SupportsTilting, gradient: Array, direction: Array, distances: Array) -> Array:
    """Return the distances to the limits over the linearized `distances`: (2, groups).

    The profile score has a given value at the maximum of the log-likelihood less that multiple of the target.
    """
    ratios, is_finite = np.ones(distances.shape), np.isfinite(distances) & (distances != 0)
    for side in np.flatnonzero(is_finite.any(1)):
        multiplier = np.where(is_finite[side], distances[side] / dot(direction, gradient), 0.0)
        step = solution.compute_tilted_step(multiplier * gradient, multiplier * direction)
        np.divide(dot(gradient, step), distances[side], out=ratios[side], where=is_finite[side])
    return np.where(np.isnan(ratios), np.inf, np.maximum(ratios, np.exp(-_MAX_LOG_RATIO)))
