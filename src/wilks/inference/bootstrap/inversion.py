"""Confidence limits and p-values from the bootstrap distribution of the root."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from weakref import WeakKeyDictionary

import numpy as np

from wilks.errors import DataError
from wilks.inference.bootstrap.calibration import BootstrapCalibration, DistributionCache
from wilks.inference.bootstrap.roots import compute_root, invert_root
from wilks.inference.bootstrap.truncated_endpoints import remove_inactive_truncation
from wilks.inference.request import InferenceOptions
from wilks.inference.targets import Quantity, compute_estimate_and_error
from wilks.models.solution import Solution
from wilks.numerics.arrays import Array, Numeric

_TIE_TOLERANCE = 1e-9
"""Roots or ranks this close differ only by rounding error."""
_CACHES: WeakKeyDictionary[Solution, DistributionCache] = WeakKeyDictionary()
"""Each fit's bootstrap distributions, which its other levels, tests and plots reuse."""


def compute_limits(solution: Solution, quantities: Sequence[Quantity], request: InferenceOptions) -> Array:
    """Return the limits, (quantities, 2, groups), widened where truncation may hide an endpoint of the support."""
    cache = _CACHES.setdefault(solution, {})
    solution, endpoints = remove_inactive_truncation(solution)
    limits = _compute_calibrated_limits(solution, quantities, request, cache)
    for truncated in endpoints:
        endpoint_limits = _compute_calibrated_limits(solution, [truncated.endpoint_quantity], request, cache)[0]
        limits = truncated.widen_limits(limits, quantities, endpoint_limits[truncated.endpoint.side], request)
    return limits


def compute_test(solution: Solution, quantity: Quantity, value: Numeric, request: InferenceOptions) -> Array:
    """Return the statistic and the p-value, (2, groups), of the test that `compute_limits` inverts."""
    cache = _CACHES.setdefault(solution, {})
    solution, endpoints = remove_inactive_truncation(solution)
    statistic, pvalue = _compute_calibrated_test(solution, quantity, value, request, cache)
    for truncated in endpoints:
        side = "both" if request.side == "both" else ("lower", "upper")[truncated.endpoint.side]
        limit_pvalue = _compute_calibrated_test(
            solution, truncated.endpoint_quantity, truncated.truncation_limit, replace(request, side=side), cache
        )[1]
        pvalue = truncated.raise_pvalues(pvalue, quantity, value, limit_pvalue, request)
    return np.array([statistic, pvalue])


def _compute_calibrated_limits(
    solution: Solution, quantities: Sequence[Quantity], request: InferenceOptions, cache: DistributionCache
) -> Array:
    """Invert the root at the quantiles of its bootstrap distribution."""
    calibration = BootstrapCalibration(solution, quantities, request)
    critical_values = np.full((len(quantities), 2, len(solution.status)), np.nan)
    for index, groups, roots in calibration.iterate_distributions(cache):
        # Where one limit is the estimate itself, the other takes both tails.
        tails = request.tail_probability * (1 + np.abs(calibration.bounded_sides[index, groups]))
        ranks = np.floor(tails * (len(roots) + 1) + _TIE_TOLERANCE).astype(np.intp)
        if ranks.min() < 1:
            raise DataError(
                f"{len(roots):,} bootstrap replicates are too few for level={request.level:g}. "
                f"Pass replicates={round(10 / request.tail_probability)} or more."
            )
        critical_values[index][:, groups] = roots[-ranks], roots[ranks - 1]
    pairs = zip(quantities, critical_values, strict=True)
    limits = np.array([invert_root(calibration.solution, *pair) for pair in pairs])
    if calibration.uses_barrier and request.side == "both":
        # The barrier objective's maximum is not the estimate, which only an exact pivot may exclude.
        estimates = np.array([compute_estimate_and_error(solution, quantity)[0] for quantity in quantities])
        for limit, sign in zip(limits.swapaxes(0, 1), (1, -1), strict=True):
            excludes_estimate = (sign * limit > sign * estimates) & ~calibration.is_exact_pivot
            np.copyto(limit, estimates, where=excludes_estimate | (calibration.bounded_sides == sign))
    return limits


def _compute_calibrated_test(
    solution: Solution, quantity: Quantity, value: Numeric, request: InferenceOptions, cache: DistributionCache
) -> Array:
    """Compare the root at `value` with its bootstrap distribution."""
    calibration = BootstrapCalibration(solution, [quantity], request)
    statistic = compute_root(calibration.solution, quantity, value)
    greater, less = np.full((2, len(statistic)), np.nan)
    for _, groups, roots in calibration.iterate_distributions(cache):
        count = len(roots) + 1
        greater[groups] = (count - np.searchsorted(roots, statistic[groups] - _TIE_TOLERANCE)) / count
        less[groups] = (1 + np.searchsorted(roots, statistic[groups] + _TIE_TOLERANCE)) / count
    pvalue = request.select_pvalue(greater, less)
    excess = value - compute_estimate_and_error(solution, quantity)[0]
    if calibration.uses_barrier and request.side == "both":
        # The interval is extended to the estimate, so no value between them is rejected.
        pvalue = np.where(((less - greater) * excess >= 0) & ~calibration.is_exact_pivot[0], 1.0, pvalue)
    if (sides := calibration.bounded_sides[0]).any():
        is_impossible = sides * excess < 0
        statistic = np.where(is_impossible, np.copysign(np.inf, sides), statistic)
        pvalue = np.select([is_impossible, sides > 0, sides < 0], [0.0, less, greater], pvalue)
    return np.array([statistic, np.where(np.isnan(statistic), np.nan, pvalue)])
