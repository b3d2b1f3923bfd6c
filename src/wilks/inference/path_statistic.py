"""A statistic on a profile path, and the points at which its value needs no path to be traced."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from wilks.numerics.arrays import Array, all_true
from wilks.optimize.profile_path import PathPoint, ProfilePath

Statistic = Callable[[PathPoint], Array]
"""A signed statistic that decreases in the target, as the likelihood root does. NaN where it is undefined.

One that need not be monotone has the attribute `is_corrected_root` or `max_regular_excess`.
"""

MIN_RELIABLE_ROOT = 0.1
"""From this distance to the estimate and to the path, the sign of the profile's derivative is reliable."""
MAX_DIRECT_DISTANCE = 5
"""Within this many standard errors, a constrained maximization needs no path to follow. For a linear form it
is tried at any distance, and a larger likelihood root than this need not be near the Wald statistic."""
MAX_SCORE_RESIDUAL = 1.0
"""The score along the constraint, times a standard error, beyond which a point is not stationary."""
_MAX_WALD_RATIO = 2.5
"""A likelihood root that differs from the Wald statistic by a larger factor may belong to another branch of maxima."""
_MAX_BRANCHING_WALD_RATIO, _MAX_BRANCHING_CORRECTION = 1.2, 0.4
"""Where such branches are common, a smaller departure, or a larger correction of the root, already shows one."""
_MAX_BRANCHING_ROOT = 2.7
"""Just beyond a 99% limit. Farther out, another branch can have a root near the Wald statistic by chance."""
_MAX_DIRECT_CORRECTION, _MAX_TRACED_DIMENSION = 0.79, 4
"""With this few parameters, a correction that shrinks the root by more may have reversed it along the path. The
first is just below the least bound at which r* clips its correction, so that a clipped one is never regular."""


def get_likelihood_root(path_point: PathPoint) -> Array:
    return path_point.signed_root


def is_corrected_root(statistic: Statistic) -> bool:
    """Return whether `statistic` is the likelihood root plus a correction that is valid only while it is small."""
    return getattr(statistic, "is_corrected_root", False)


def compute_score_residual(path: ProfilePath, point: PathPoint) -> Array:
    """Return the largest score along the constraint, times a standard error. It is 0 at a stationary point."""
    score = point.evaluation.score - point.profile_derivative * point.gradient
    residual: Array = np.abs(score * path.coordinate_scale[:, point.profile_indices]).max(0)
    return residual


def find_regular_points(path: ProfilePath, statistic: Statistic, point: PathPoint, values: Array) -> Array:
    """Return where the profile is so nearly quadratic that `values`, those of `statistic` at `point`, are final.

    Limits, tests and the tracer all apply this one condition, so they read the same statistic at any point.
    """
    profiles, root = point.profile_indices, np.abs(point.signed_root)
    wald = np.abs(point.target_value - path.estimate[profiles]) / path.standard_error[profiles]
    max_ratio = _MAX_BRANCHING_WALD_RATIO if path.maximum.has_branches else _MAX_WALD_RATIO
    is_regular: Array = np.maximum(root / wald, wald / root) < max_ratio
    if not all_true(is_regular):
        is_regular |= (root + wald < MIN_RELIABLE_ROOT) | ((root > MAX_DIRECT_DISTANCE) & (root < wald))
    if path.linear_forms is None:
        is_regular &= wald < MAX_DIRECT_DISTANCE
    if max_excess := getattr(statistic, "max_regular_excess", None):
        is_regular &= np.abs(values - point.signed_root) <= max_excess
    if path.maximum.has_branches:
        is_regular &= (np.abs(values - point.signed_root) <= _MAX_BRANCHING_CORRECTION) & (root < _MAX_BRANCHING_ROOT)
    if is_corrected_root(statistic) and len(path.argmax) <= _MAX_TRACED_DIMENSION:
        is_regular &= root - np.abs(values) <= _MAX_DIRECT_CORRECTION
    return is_regular
