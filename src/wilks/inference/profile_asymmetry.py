"""The asymmetry of a target's profile, which a studentized estimate inherits as skewness. See docs/methods.md."""

from __future__ import annotations

import numpy as np

from wilks.inference.wald import LinkTransform
from wilks.models.solution import Solution
from wilks.models.target import Target
from wilks.numerics.arrays import Array, any_true
from wilks.numerics.linalg import dot
from wilks.optimize.diagnosis import Status

_STEP = 0.25
"""In standard errors: short enough to stay inside a parameter-dependent support, and far above rounding error."""
MAX_ASYMMETRY = 0.25
"""This moves a 95% limit outward by half of its distance. A larger value is beyond the range of the expansion."""
_SYMMETRIC_DF = 200
"""From these degrees of freedom, skewness costs under half a point of coverage. The result fades to 0 there."""


def estimate_asymmetry(solution: Solution, target: Target, transform: LinkTransform, error: Array, df: Array) -> Array:
    """Return the change in the profile's scale over one standard error `error`, relative to that scale.

    The scale is the target's distance from its estimate, after `transform`, per unit of the likelihood root.
    """
    weight = np.where((solution.status == Status.OK) & np.isfinite(error), 1 - df / _SYMMETRIC_DF, 0.0)
    if solution.has_kinks or not any_true(weight > 0):
        return np.zeros(len(df))
    gradient = target.compute_value_and_gradient(solution.point, solution.group_indices)[1]
    direction = solution.apply_covariance(gradient, is_model_based=True)
    step = np.where(weight > 0, direction * (_STEP * error / dot(direction, gradient)), 0.0)
    points = np.hstack([solution.point + sign * step for sign in (0, -1, 1)])
    groups = np.tile(solution.group_indices, 3)
    values = transform.forward(target.compute_value(points, groups).reshape(3, -1))
    logliks = solution.compute_objective_values(points, groups).reshape(3, -1)
    below, above = np.abs(values[1:] - values[0]) / np.sqrt(logliks[0] - logliks[1:])
    asymmetry = np.log(above / below) / (2 * _STEP)
    return np.where(np.isfinite(asymmetry), weight * np.clip(asymmetry, -MAX_ASYMMETRY, MAX_ASYMMETRY), 0.0)
