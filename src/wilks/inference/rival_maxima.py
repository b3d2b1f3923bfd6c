"""Limits and tests that allow for lower local maxima of the likelihood, such as one with two components exchanged.

An interval spans every value that some mode accepts. A mode whose maximum is lower by d has the squared likelihood root
2d + r**2, where r is its own root. But the choice between modes is one more way to miss, which chi-square with one
degree of freedom does not allow for: 95% intervals then cover as little as 92%. So d is discounted.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Protocol

import numpy as np

from wilks.inference.targets import Quantity
from wilks.models.solution import RivalMaxima, Solution
from wilks.numerics.arrays import Array, Numeric, any_true

_DEFICIT_WEIGHT = 0.5
"""For two distributions k standard errors apart, 2d at the true one is normal(-k**2, 2k), so it exceeds c**2 with a
probability of up to Phi(-c). This weight reduces that to Phi(-c * sqrt(2)): 0.3% for a 95% interval."""
_MIN_CRITICAL_VALUE = 0.01
"""Replaces the critical value of a rival that is out of reach. The resulting limit is not used."""


class LocalMethod(Protocol):
    """A statistic that approximates the likelihood root along the profile path from one maximum."""

    def find_valid_groups(self, solution: Solution, quantities: Sequence[Quantity]) -> Numeric: ...

    def find_local_limits(
        self, solution: Solution, quantities: Sequence[Quantity], critical_values: Array, allow_restart: bool
    ) -> Array: ...

    def compute_local_statistics(
        self, solution: Solution, quantities: Sequence[Quantity], value: Numeric, allow_restart: bool
    ) -> Array: ...


def find_rivals(solution: Solution, max_roots: Numeric) -> RivalMaxima | None:
    """Return the maxima whose statistic can be below `max_roots` in their group, with discounted deficits."""
    rivals = solution.find_rival_maxima(max_roots**2 / 2 / _DEFICIT_WEIGHT)
    return rivals and rivals._replace(deficits=_DEFICIT_WEIGHT * rivals.deficits)


def widen_limits(
    methods: Sequence[LocalMethod],
    rivals: RivalMaxima,
    quantities: Sequence[Quantity],
    critical_values: Array,
    limits: Array,
) -> Array:
    """Return `limits`, (quantities, 2, groups), extended to those of `rivals` by the first valid one of `methods`."""
    outward = np.where(critical_values > 0, -1.0, 1.0)
    remainders = critical_values[..., rivals.groups] ** 2 - 2 * rivals.deficits
    own_values = -outward[..., rivals.groups] * np.sqrt(np.where(remainders > 0, remainders, _MIN_CRITICAL_VALUE**2))
    own_limits = _apply_methods(
        methods, rivals, quantities, lambda m: m.find_local_limits(rivals.solution, quantities, own_values, False)
    )
    widened, own_limits = outward * limits, np.where(remainders > 0, outward[..., rivals.groups] * own_limits, np.nan)
    np.fmax.at(widened.T, rivals.groups, own_limits.T)
    return np.where(np.isnan(limits), np.nan, outward * widened)


def shrink_statistics(
    methods: Sequence[LocalMethod], rivals: RivalMaxima, quantities: Sequence[Quantity], value: Array, statistics: Array
) -> Array:
    """Return `statistics`, (quantities, groups), as small as any of `rivals` makes them at `value` or beyond it."""
    own_statistics = _apply_methods(
        methods,
        rivals,
        quantities,
        lambda method: method.compute_local_statistics(rivals.solution, quantities, value[rivals.groups], False)[
            :, None
        ],
    )[:, 0]
    signs, sizes = np.sign(statistics), np.abs(statistics)
    own_sizes = np.sqrt(2 * rivals.deficits + np.maximum(signs[:, rivals.groups] * own_statistics, 0.0) ** 2)
    np.fmin.at(sizes.T, rivals.groups, own_sizes.T)
    shrunk: Array = signs * sizes
    return shrunk


def _apply_methods(
    methods: Sequence[LocalMethod],
    rivals: RivalMaxima,
    quantities: Sequence[Quantity],
    run: Callable[[LocalMethod], Array],
) -> Array:
    """Return `run(method)`, (quantities, any, rivals), from the first method that is valid and has a result."""
    results = np.array(np.nan)
    for method in methods:
        is_valid = method is methods[-1] or method.find_valid_groups(rivals.solution, quantities)
        if any_true(np.asarray(is_valid)) and any_true(is_missing := np.isnan(results)):
            is_valid = np.broadcast_to(is_valid, (len(quantities), len(rivals.groups)))[:, None]
            results = np.where(is_missing & is_valid, run(method), results)
    return results
