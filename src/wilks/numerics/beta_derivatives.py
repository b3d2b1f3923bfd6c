"""The first two shape derivatives of the beta distribution's log odds, as moments of its scores in the smaller tail.

One quadrature gives all five, for a fraction of the cost of the twelve incomplete beta functions in finite differences.
The tail t < x is integrated in v = log(x / t), by the trapezoidal rule after Mori's substitution v = exp(τ - exp(-τ)).
That is uniform in log v, so it resolves every scale that very small or very unequal shapes give the integrand.
"""

from __future__ import annotations

import numpy as np

from wilks.numerics.arrays import Array, Numeric
from wilks.numerics.special import logmxp1, stirling_derivative

_ABSCISSAS = np.arange(-3.2, 700, 0.19)[:, None]
"""The values of τ. The omitted mass before the first, and the rule's error on a normal tail, are below 1e-9."""
_NODES, _LOG_NODE_DERIVATIVES = np.exp(_ABSCISSAS - np.exp(-_ABSCISSAS)), 1 + np.exp(-_ABSCISSAS)
_STRETCH = np.exp(-np.exp(8 - _ABSCISSAS))
_STRETCH_DERIVATIVES = _STRETCH * np.exp(8 - _ABSCISSAS)
"""A smooth step from 0 to 1, just after the first stage. Adding a multiple to log v crosses a plateau in few nodes."""
_MIN_PLATEAU_LENGTH = 14.0
"""In log v: the part of a plateau that keeps the full resolution, since the integrand is not yet flat at its ends."""
_FIRST_NODE_COUNT, _MIN_STAGE_SIZE, _MAX_ADDED_NODES = 40, 3000, 90
"""The nodes are summed in stages, of which the first suffices unless a shape is small. For few arguments, a later stage
takes as many values as cost about its overhead."""
_NEGLIGIBLE_WEIGHT = 1e-13
"""A sum is complete when its last term is below this fraction of it."""
_BLOCK_SIZE = 768
"""The arguments that are integrated together, so that the values at their nodes stay in cache."""


def compute_beta_shape_derivatives(a: Numeric, b: Numeric, ratio: Numeric, log_odds: Numeric) -> Array:
    """Return the derivatives of `compute_beta_log_odds`, which is `log_odds`, in a, b, aa, ab and bb: (5, ...)."""
    is_upper = np.asarray(log_odds > 0)
    mirrored = np.where(is_upper, b, a), np.where(is_upper, a, b), np.where(is_upper, 1 / ratio, ratio)
    arguments = np.reshape(mirrored, (3, -1))
    moments = np.empty((5, is_upper.size))
    for start in range(0, is_upper.size, _BLOCK_SIZE):
        block = slice(start, start + _BLOCK_SIZE)
        moments[:, block] = _differentiate_lower_tail(*arguments[:, block])
    moments = np.where(is_upper.ravel(), moments[[1, 0, 4, 3, 2]], moments).reshape(5, *is_upper.shape)
    for row, derivative in enumerate(_differentiate_log_constant(a, b)):
        moments[row] += derivative
    # These are the derivatives of log T, and the log odds are log T - log(1 - T) for the smaller tail T.
    tail_odds = np.exp(-np.abs(log_odds))
    moments[2:] += tail_odds * moments[[0, 0, 1]] * moments[[0, 1, 1]]
    result: Array = moments * np.where(is_upper, -1 - tail_odds, 1 + tail_odds)
    return result


def _differentiate_log_constant(a: Numeric, b: Numeric) -> tuple[Numeric, ...]:
    """Return the five derivatives of the log-density of log(ratio) at a ratio of 1."""
    shapes = np.array(np.broadcast_arrays(a, b, a + b))
    first, second = 0.5 / shapes - stirling_derivative(1, shapes), -0.5 / shapes**2 - stirling_derivative(2, shapes)
    return first[0] - first[2], first[1] - first[2], second[0] - second[2], -second[2], second[1] - second[2]


def _differentiate_lower_tail(a: Array, b: Array, ratio: Array) -> tuple[Array, ...]:
    """Return the five derivatives of the log of the lower tail, less those of `_differentiate_log_constant`."""
    shape_ratio, odds = a / b, ratio * a / b
    relative_complement = (a + b) / (ratio * a + b)
    relative_x = ratio * relative_complement
    # Twice the shortest distance in v over which the density or a score changes.
    scale = 2 / (np.abs(a * (1 - ratio) + odds) + np.sqrt((b + 1) * odds) * np.sqrt(1 + odds) + 1)
    # For x near 1 and a very small b, the integrand is flat from that scale up to v = 1 / (a + 1).
    stretch = np.maximum(-np.log(scale * (a + 1)) - _MIN_PLATEAU_LENGTH, 0.0)
    constants = np.array([-scale, stretch, a, b - 1, -odds, relative_x, shape_ratio])
    sums, active, stop = np.zeros((7, len(a))), np.arange(len(a)), 0
    while len(active) and stop < len(_NODES):
        added_count = min(_MIN_STAGE_SIZE // len(active), _MAX_ADDED_NODES)
        start, stop = stop, stop + (max(stop // 2, added_count) if stop else _FIRST_NODE_COUNT)
        stage_sums, last_weight = _sum_tail_terms(slice(start, stop), *constants[:, active])
        sums[:, active] += stage_sums
        active = active[last_weight > _NEGLIGIBLE_WEIGHT * sums[0, active]]
    mean_a, mean_b, square_a, product, square_b, square_deviation = sums[1:] / sums[0]
    curvature = square_deviation / (a + b)
    return (
        logmxp1(relative_x) + mean_a,
        logmxp1(relative_complement) + mean_b,
        square_a - mean_a * mean_a + curvature,
        product - mean_a * mean_b - shape_ratio * curvature,
        square_b - mean_b * mean_b + shape_ratio * shape_ratio * curvature,
    )


def _sum_tail_terms(nodes: slice, *constants: Array) -> tuple[Array, Array]:
    """Return the sums over `nodes` for the moments, and the last weight. The scores are relative to those at x."""
    negative_scale, stretch, a, b_exponent, negative_odds, relative_x, shape_ratio = constants
    distances, derivatives = _NODES[nodes], _LOG_NODE_DERIVATIVES[nodes]
    if nodes.start:
        distances = distances * np.exp(stretch * _STRETCH[nodes])
        derivatives = derivatives + stretch * _STRETCH_DERIVATIVES[nodes]
    log_t = negative_scale * distances
    change = np.expm1(log_t)
    log_complement = np.log1p(negative_odds * change)
    weights = np.exp(a * log_t + b_exponent * log_complement + np.log(distances * derivatives))
    change *= relative_x
    score_a, score_b, deviation = log_t - change, log_complement + shape_ratio * change, change + (relative_x - 1)
    weighted_a, weighted_b, ones = weights * score_a, weights * score_b, np.ones(len(weights))
    pairs = (weighted_a, score_a), (weighted_a, score_b), (weighted_b, score_b), (weights * deviation, deviation)
    sums = [ones @ weights, ones @ weighted_a, ones @ weighted_b, *(np.einsum("ij,ij->j", *pair) for pair in pairs)]
    return np.array(sums), weights[-1]
