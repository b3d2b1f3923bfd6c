"""The pivots of parameters that are estimated from a minimum or a maximum, as for the uniform and the Pareto."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from wilks.families.pivots import Pivot, TailProbabilities, evaluate_deduplicated
from wilks.families.ranges import POSITIVE
from wilks.numerics.arrays import Numeric
from wilks.numerics.special import get_scipy_special, where


@dataclass(frozen=True)
class ExtremumPivot(Pivot):
    """The pivot of a parameter that is estimated from a minimum or a maximum.

    The true value is `estimate` + `scale` * (`upper_weight` E - `lower_weight` E') / G, for independent standard
    exponentials E and E' and a gamma variable G with this `shape`.
    """

    estimate: Numeric
    scale: Numeric
    shape: Numeric
    lower_weight: float
    upper_weight: float
    distribution_factory: Callable[[Any], Any] | None = None
    """scipy.stats -> the distribution of the estimate."""

    def compute_limit(self, tail: float, upper: bool) -> Numeric:
        near, far = (self.upper_weight, -self.lower_weight) if upper else (-self.lower_weight, self.upper_weight)
        fraction = abs(near) / (self.upper_weight + self.lower_weight)
        weight, inverse_probability = (near, fraction / tail) if tail < fraction else (far, (1 - fraction) / (1 - tail))
        return self.estimate + weight * self.scale * np.expm1(math.log(inverse_probability) / self.shape)

    def compute_tail_probabilities(self, value: Numeric) -> TailProbabilities:
        z = (value - self.estimate) / self.scale
        is_above = (z > 0) | ((z == 0) & (self.upper_weight > 0))
        weight = where(is_above, self.upper_weight, self.lower_weight)
        tail = weight / (self.upper_weight + self.lower_weight) * np.exp(-self.shape * np.log1p(abs(z) / weight))
        return -z, where(is_above, 1 - tail, tail), where(is_above, tail, 1 - tail)

    def build_sampling_distribution(self, stats: Any) -> Any:
        return self.distribution_factory(stats) if self.distribution_factory else None

    @property
    def bounded_side(self) -> int:
        return (self.lower_weight == 0) - (self.upper_weight == 0)


@dataclass(frozen=True)
class LogExtremumPivot(ExtremumPivot):
    """An `ExtremumPivot` with `estimate` 0 for log(true value / `factor`)."""

    factor: Numeric = 1.0
    bounds = POSITIVE

    def compute_limit(self, tail: float, upper: bool) -> Numeric:
        return self.factor * np.exp(super().compute_limit(tail, upper))

    def compute_tail_probabilities(self, value: Numeric) -> TailProbabilities:
        return super().compute_tail_probabilities(np.log(value / self.factor))


@dataclass(frozen=True)
class UniformRangePivot(Pivot):
    """The range of n uniform values divided by the true range is beta(n - 1, 2)."""

    estimate: Numeric
    n: Numeric
    bounds = POSITIVE

    def compute_limit(self, tail: float, upper: bool) -> Numeric:
        inverse = get_scipy_special().betaincinv if upper else get_scipy_special().betainccinv
        return self.estimate / evaluate_deduplicated(inverse, self.n - 1, 2, tail)

    def compute_tail_probabilities(self, value: Numeric) -> TailProbabilities:
        special, fraction = get_scipy_special(), np.minimum(self.estimate / value, 1.0)
        upper_tail, lower_tail = special.betaincc(self.n - 1, 2, fraction), special.betainc(self.n - 1, 2, fraction)
        return self.estimate / value, upper_tail, lower_tail

    def build_sampling_distribution(self, stats: Any) -> Any:
        return stats.beta(self.n - 1, 2, scale=self.estimate)
