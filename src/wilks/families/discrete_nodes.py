"""Integer nodes and weights for expectations under a discrete family, far fewer than a wide support has."""

from __future__ import annotations

from functools import lru_cache

import numpy as np

from wilks.families.core import CoreFamily
from wilks.families.density import Values
from wilks.families.memoization import cache_per_family
from wilks.numerics.arrays import Array, Numeric
from wilks.numerics.special import get_scipy_special
from wilks.symbolic.calculus import differentiate
from wilks.symbolic.emit import evaluate_expression
from wilks.symbolic.graph import Call, traverse_graph

_MAX_TOTAL_NODES = 2**24
"""The number of rows times nodes beyond which a rule is not refined, to bound memory."""
_MAX_SUMMATION_RANGE = 1e15
"""Floats represent few larger integers, so no finer rule finds the mass beyond this."""
_MAX_MASS_ERROR = 1e-3
"""Weights whose total is further from 1 have missed part of the distribution, and are returned as NaN."""
_FINE_RESOLUTION = 12
"""A lattice rule with strides of at most the offset over this is accurate to rounding error for a smooth summand."""
_FINE_SETTINGS, _COARSE_SETTINGS = (1e-9, _FINE_RESOLUTION, -36, 8), (1e-4, 6, -16, 5)
"""The tolerance, resolution, log-mass cutoff and span in sds: for reported values, and for a correction such as r*."""


def compute_discrete_nodes(
    family: CoreFamily, values: Values, window: tuple[Array, Array] | None, high_accuracy: bool
) -> tuple[Array, Array]:
    """Return nodes and weights for `values` and a `window` whose last axis has length 1."""
    lower, upper = (evaluate_expression(endpoint, values) for endpoint in family.support)
    center, scale = _compute_location_and_scale(family, values)
    if window is None and not high_accuracy and _has_linear_scores(family):
        return _build_three_point_rule(center, scale**2, lower, upper)

    log_total: Numeric = 0.0
    if window is not None:
        window = np.floor(window[0]), np.floor(window[1])
        log_total = compute_window_log_probability(family, values, window, lower, upper)
        lower, upper = np.maximum(lower, window[0] + 1), np.minimum(upper, window[1])
    tolerance, resolution, log_cutoff, sd_count = _FINE_SETTINGS if high_accuracy else _COARSE_SETTINGS
    center, distance = np.clip(np.rint(center), lower, upper), sd_count * scale + 4
    first = _find_summation_limit(family, values, center, np.ceil(-distance), lower, log_total + log_cutoff)
    last = _find_summation_limit(family, values, center, np.ceil(distance), upper, log_total + log_cutoff)
    while True:
        max_offset = np.nan_to_num(last - first, posinf=0).max()
        offsets, widths = _build_lattice_rule(resolution, int(max_offset).bit_length())
        count = np.searchsorted(offsets, max_offset, side="right")
        x, widths = first + offsets[:count], widths[:count]
        nodes = np.minimum(x, last)
        log_mass = family.evaluate_formula("log_density", values, nodes) - log_total
        mass = np.where(x <= last, widths * np.exp(log_mass), 0)
        total = mass.sum(-1, keepdims=True)
        # Missing mass is in a second mode, or at a discontinuity that the strides skip.
        has_missing_mass = (abs(total - 1) > tolerance) & (last - first < _MAX_SUMMATION_RANGE)
        needs_extension = has_missing_mass & (first > lower) & np.isfinite(lower) & (resolution > _FINE_RESOLUTION)
        is_exhaustive = widths[-1] == 1 and resolution > _FINE_RESOLUTION and not needs_extension.any()
        if not has_missing_mass.any() or is_exhaustive or 4 * mass.size > _MAX_TOTAL_NODES:
            return np.broadcast_to(nodes, mass.shape), np.where(abs(total - 1) < _MAX_MASS_ERROR, mass / total, np.nan)
        first, resolution = np.where(needs_extension, lower, first), 4 * resolution


def _compute_location_and_scale(family: CoreFamily, values: Values) -> tuple[Array, Array]:
    """Return the mean and sd if they are declared and finite, or else their equivalents from quantiles."""
    if family.shortcuts.mean and family.shortcuts.sd:
        mean, sd = np.broadcast_arrays(family.evaluate_formula("mean", values), family.evaluate_formula("sd", values))
        if not np.isinf(sd).any():
            return mean, sd
    low, median, high = (family.evaluate_formula("quantile", values, level) for level in (0.16, 0.5, 0.84))
    return median, (high - low) / 2


@cache_per_family
def _has_linear_scores(family: CoreFamily) -> bool:
    """Return whether the scores are linear in x, as the Poisson's are, and the mean and sd are declared."""
    scores = [differentiate(family.log_density, name) for name in family.parameters]
    has_nonlinear_call = any(isinstance(node, Call) and "x" in node.free_names for node in traverse_graph(*scores))
    is_linear = not has_nonlinear_call and all("x" not in differentiate(score, "x").free_names for score in scores)
    return is_linear and bool(family.shortcuts.mean and family.shortcuts.sd)


def _build_three_point_rule(mean: Array, variance: Array, lower: Numeric, upper: Numeric) -> tuple[Array, Array]:
    """Return three integers in [`lower`, `upper`] with weights that give the exact expectation of any quadratic."""
    middle = np.maximum(np.minimum(np.rint(mean), upper - 1), lower + 1)
    below = np.clip(np.ceil(np.sqrt(2 * variance)), 1, middle - lower)
    above = np.maximum(np.minimum(np.ceil(2 * variance / below), upper - middle), 1)
    points = (middle - below, middle, middle + above)
    weights = [
        (variance + (mean - b) * (mean - c)) / ((a - b) * (a - c))
        for a, b, c in (points, points[1:] + points[:1], points[2:] + points[:2])
    ]
    x = np.concatenate(np.broadcast_arrays(*points), axis=-1)
    return np.minimum(x, upper), np.where(x <= upper, np.concatenate(weights, axis=-1), 0.0)


def compute_window_log_probability(
    family: CoreFamily, values: Values, window: tuple[Array, Array], lower: Array, upper: Array
) -> Array:
    """Return the log-probability of `window` within the support [`lower`, `upper`], from the smaller tail."""

    def compute_log_tails(x: Array, is_inside: Array, defaults: tuple[float, float]) -> list[Array]:
        return [
            np.where(is_inside, family.evaluate_formula(kind, values, x) if is_inside.any() else default, default)
            for kind, default in zip(("log_cdf", "log_survival"), defaults, strict=True)
        ]

    left_cdf, left_survival = compute_log_tails(window[0], window[0] >= lower, (-np.inf, 0.0))
    right_cdf, right_survival = compute_log_tails(window[1], window[1] < upper, (0.0, -np.inf))
    from_cdf = right_cdf + np.log(-np.expm1(left_cdf - right_cdf))
    from_survival = left_survival + np.log(-np.expm1(right_survival - left_survival))
    return np.where(left_cdf < left_survival, from_cdf, from_survival)


def _find_summation_limit(
    family: CoreFamily, values: Values, center: Array, distance: Array, endpoint: Array, log_cutoff: Numeric
) -> Array:
    """Return an integer at least `distance` from `center`, or `endpoint`, beyond which the mass is negligible."""
    while True:
        x = np.where(distance > 0, np.minimum(center + distance, endpoint), np.maximum(center + distance, endpoint))
        log_mass = family.evaluate_formula("log_density", values, x) + np.log(abs(distance))
        needs_expansion = (log_mass > log_cutoff) & (x != endpoint) & (abs(distance) < _MAX_SUMMATION_RANGE)
        if not needs_expansion.any():
            return x
        distance = np.where(needs_expansion, np.rint(1.5 * distance), distance)


@lru_cache(maxsize=64)
def _build_lattice_rule(resolution: int, octaves: int) -> tuple[Array, Array]:
    """Return integer offsets below 2**`octaves` and their weights, with strides of at most offset / `resolution`.

    A smooth partition of unity splits the summand into pieces. The sum of each over all integers is its sum over a
    coarser lattice times the stride, to within exp(-2 π² `smoothing_width`²).
    """
    smoothing_width, ndtr = 1.1 if resolution > 6 else 0.8, get_scipy_special().ndtr

    def compute_blend_weight(offsets: Array, stride: float) -> Numeric:
        z = (offsets / stride - resolution) / smoothing_width
        return ndtr(z) * (z > -7) if stride > 1 else 1.0

    offsets, widths = [], []
    for stride in 2.0 ** np.arange(max(1, octaves)):
        lattice = stride * np.arange(min(2 * (resolution + 7), 2**octaves // stride + 1))
        offsets.append(lattice)
        widths.append(stride * (compute_blend_weight(lattice, stride) - compute_blend_weight(lattice, 2 * stride)))
    distinct, inverse = np.unique(np.concatenate(offsets), return_inverse=True)
    totals = np.bincount(inverse, np.concatenate(widths))
    return distinct[totals > 0], totals[totals > 0]
