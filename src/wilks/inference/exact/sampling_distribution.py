"""The exact sampling distribution of a maximum-likelihood estimate, where a pivot gives one."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from wilks.families.family import Family
from wilks.families.pivots import PivotContext
from wilks.inference.exact.pivot_mapping import PivotMapping, find_pivot_mapping
from wilks.inference.targets import Quantity
from wilks.models.parametrization import get_default_parametrization
from wilks.numerics.arrays import Array, Numeric, ignore_float_errors
from wilks.numerics.quadrature import get_normal_midpoint_rule
from wilks.numerics.roots import find_threshold
from wilks.numerics.special import get_scipy_special

_MAX_OUTCOMES = 200_000
"""A wider discrete distribution is summed on an evenly spaced subset of its outcomes."""
_NEGLIGIBLE_PROBABILITY = 1e-300
"""Close to the smallest normal float."""
_DIVERGENCE_THRESHOLD = 1e-6
"""A moment is infinite if the outermost node, at a tail probability of 1e-57, contributes this fraction of it."""


@dataclass(frozen=True)
class ExactSamplingDistribution:
    """The distribution of a monotone function of a statistic, whose frozen `scipy.stats` distribution is `base`."""

    base: Any
    mapping: PivotMapping

    @property
    def discrete(self) -> bool:
        return hasattr(self.base, "pmf")

    def _compute_estimate(self, statistic: Numeric) -> Numeric:
        return self.mapping.evaluate_target(self.mapping.pivot.convert_to_estimate(np.asarray(statistic, dtype=float)))

    @cached_property
    def _is_increasing(self) -> bool:
        low, high = self.mapping.pivot.convert_to_estimate(np.array([1.0, 2.0]))
        return bool(high > low) == self.mapping.is_increasing

    def _compute_outcome_range(self) -> tuple[float, float]:
        """Return the first and last counts of non-negligible probability."""
        (lowest, highest), (mean, variance) = self.base.support(), self.base.stats()
        half_width = 10 * math.sqrt(variance) + 50 * max(variance / mean, 1.0)
        return max(lowest, math.floor(mean - half_width)), min(highest, math.ceil(mean + half_width))

    def _invert_estimate(self, x: Numeric) -> Array:
        """Return the greatest value of the statistic at which the estimate has not crossed `x`."""
        x = np.asarray(x, dtype=float)
        if self.discrete:
            lower, upper = np.add(self._compute_outcome_range(), (-1, 1))
        else:
            lower, upper = self.base.ppf(_NEGLIGIBLE_PROBABILITY), self.base.isf(_NEGLIGIBLE_PROBABILITY)

        def has_crossed(statistic: Array, indices: Array) -> Numeric:
            return (self._compute_estimate(statistic) <= x.flat[indices]) != self._is_increasing

        crossing = find_threshold(has_crossed, np.full(x.shape, lower), upper, is_integer=self.discrete)
        return np.where(np.isnan(x), np.nan, crossing - 1 if self.discrete else np.nextafter(crossing, -np.inf))

    @ignore_float_errors
    def cdf(self, x: Numeric) -> Numeric:
        return (self.base.cdf if self._is_increasing else self.base.sf)(self._invert_estimate(x))

    @ignore_float_errors
    def sf(self, x: Numeric) -> Numeric:
        return (self.base.sf if self._is_increasing else self.base.cdf)(self._invert_estimate(x))

    @ignore_float_errors
    def ppf(self, q: Numeric) -> Numeric:
        statistic = (self.base.ppf if self._is_increasing else self.base.isf)(q)
        # At probability 0, SciPy returns a count below the support.
        return self._compute_estimate(np.maximum(statistic, self.base.support()[0]))[()]

    @cached_property
    def _quadrature_rule(self) -> tuple[Array, Array]:
        """Estimates and their probabilities, extending far enough into both tails to detect an infinite moment."""
        if self.discrete:
            first, last = self._compute_outcome_range()
            counts = np.arange(first, last + 1, (last - first) // _MAX_OUTCOMES + 1)
            # However improbable, an endpoint of the support may make the estimate infinite.
            endpoints = [x for x in self.base.support() if math.isfinite(x) and not counts[0] <= x <= counts[-1]]
            weights = np.concatenate([self.base.pmf(counts), np.full(len(endpoints), _NEGLIGIBLE_PROBABILITY)])
            return self._compute_estimate(np.concatenate([counts, endpoints])), weights / weights.sum()
        z, weights = get_normal_midpoint_rule(320, limit=16.0)
        tails = get_scipy_special().ndtr(z[z < 0])
        return self._compute_estimate(np.concatenate([self.base.ppf(tails), self.base.isf(tails[::-1])])), weights

    def _compute_expectation(self, values: Array) -> float:
        terms = values * self._quadrature_rule[1]
        if not self.discrete:
            extreme_terms = terms[[0, -1]]
            if (diverging := abs(extreme_terms) > _DIVERGENCE_THRESHOLD * abs(terms).sum()).any():
                return float((extreme_terms[diverging] * math.inf).sum())
        return float(terms.sum())

    @ignore_float_errors
    def mean(self) -> float:
        return self._compute_expectation(self._quadrature_rule[0])

    @ignore_float_errors
    def var(self) -> float:
        mean = self.mean()
        return self._compute_expectation((self._quadrature_rule[0] - mean) ** 2) if math.isfinite(mean) else math.inf

    def std(self) -> float:
        return math.sqrt(self.var())


@ignore_float_errors
def build_exact_distribution(
    family: Family, values: Mapping[str, float], n: int, quantity: Quantity, trials: float = 1
) -> ExactSamplingDistribution | None:
    """Return the distribution of the estimate from `n` i.i.d. rows at the true `values`, if a pivot gives one."""
    from scipy import stats

    parametrization = get_default_parametrization(family)
    working_values = parametrization.to_working_values(family.complete_values(values))
    context = PivotContext(working_values, family.fixed_parameters, np.float64(n), n * trials)
    mapping = find_pivot_mapping(parametrization, quantity.expr, family.fixed_parameters, lambda: context)
    if mapping is None or quantity.is_integer:
        return None
    base = mapping.pivot.build_sampling_distribution(stats)
    return None if base is None or math.isnan(base.ppf(0.5)) else ExactSamplingDistribution(base, mapping)
