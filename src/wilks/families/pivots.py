"""Exact inference about one scalar, from a statistic with a known distribution.

A family declares a mapping from a parameter name, `LINEAR_COMBINATION` or `STANDARDIZED` to a function that takes a
`PivotContext` and returns a `Pivot`, or None if it would not be exact. All assume complete, independent observations.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from wilks.families.ranges import POSITIVE, REAL, UNIT
from wilks.numerics.arrays import Numeric
from wilks.numerics.incomplete import compute_beta_quantile, compute_gamma_log_odds, compute_gamma_quantile
from wilks.numerics.special import expit, get_scipy_special, where

LINEAR_COMBINATION = "a * first + b * second"
"""A combination of a family's two parameters, with b > 0. Its function also takes a and b."""
STANDARDIZED = "(x - first) / second"
"""Its function also takes x."""

_MIN_GROUPS_TO_DEDUPLICATE = 16
"""With fewer groups, finding the distinct arguments costs more than it saves."""

TailProbabilities = tuple[Numeric, Numeric, Numeric]


@dataclass(frozen=True)
class PivotContext:
    """The quantities that a pivot may depend on, for each group."""

    values: Mapping[str, Numeric]
    """The maximum-likelihood estimates, and the values of the fixed parameters."""
    fixed_parameters: Collection[str]
    n: Numeric
    exposure: Numeric
    """The total of the trials, or of the exponentials of an offset; otherwise n."""
    coefficient_count: int = 1
    leverage: Numeric = None
    """In a linear model, the variance of the estimated location divided by that of an observation."""


class Pivot:
    """Exact confidence limits and tail probabilities for a scalar whose range is `bounds`."""

    bounds: ClassVar[tuple[float, float]] = REAL

    def compute_limit(self, tail: float, upper: bool) -> Numeric:
        """Return the one-sided confidence limit whose error probability is at most `tail`."""
        raise NotImplementedError

    def compute_tail_probabilities(self, value: Numeric) -> TailProbabilities:
        """Return the statistic, and the upper and lower tail probabilities of the estimate if `value` is true."""
        raise NotImplementedError

    def build_sampling_distribution(self, stats: Any) -> Any:
        """Return the `scipy.stats` distribution of a statistic that determines the estimate, or None if unknown."""
        return None

    def convert_to_estimate(self, draw: Numeric) -> Numeric:
        """Return the estimate that corresponds to a `draw` from the sampling distribution."""
        return draw

    @property
    def bounded_side(self) -> int:
        """1 if the true value cannot lie below the estimate, -1 if not above, and otherwise 0."""
        return 0


def evaluate_deduplicated(function: Callable[..., Numeric], *arguments: Numeric) -> Numeric:
    """Evaluate an expensive `function` once for each distinct combination of `arguments`."""
    if max(getattr(a, "size", 1) for a in arguments) < _MIN_GROUPS_TO_DEDUPLICATE:
        return function(*arguments)
    broadcast_arguments = np.broadcast_arrays(*arguments)
    combination_codes: Numeric = 0
    for values in broadcast_arguments:
        if values.min() != values.max():
            distinct, inverse_indices = np.unique(values, return_inverse=True)
            combination_codes = combination_codes * len(distinct) + inverse_indices
    _, first, inverse_indices = np.unique(combination_codes, return_index=True, return_inverse=True)
    return function(*(values[first] for values in broadcast_arguments))[inverse_indices]


def _compute_beta_odds_quantile(a: Numeric, b: Numeric, tail: float) -> Numeric:
    """Return x / (1 - x), where x is the `tail` quantile of beta(a, b)."""
    return where(a > 0, evaluate_deduplicated(compute_beta_quantile, a, b, tail) * a / b, 0.0)


@dataclass(frozen=True)
class ChiSquarePivot(Pivot):
    """`count` * (estimate / true value) ** `power` is chi-square with `df` degrees of freedom."""

    estimate: Numeric
    count: Numeric
    df: Numeric
    power: float = 1.0
    bounds = POSITIVE

    def compute_limit(self, tail: float, upper: bool) -> Numeric:
        level = tail if upper == (self.power > 0) else 1 - tail
        point = self.df * evaluate_deduplicated(compute_gamma_quantile, self.df / 2, level)
        return self.estimate * (self.count / point) ** (1 / self.power)

    def compute_tail_probabilities(self, value: Numeric) -> TailProbabilities:
        statistic = self.count * (self.estimate / value) ** self.power
        log_odds = compute_gamma_log_odds(self.df / 2, statistic / self.df) * np.sign(self.power)
        return statistic, expit(-log_odds), expit(log_odds)

    def build_sampling_distribution(self, stats: Any) -> Any:
        return stats.chi2(self.df)

    def convert_to_estimate(self, draw: Numeric) -> Numeric:
        return self.estimate * (draw / self.count) ** (1 / self.power)


@dataclass(frozen=True)
class BinomialPivot(Pivot):
    """Clopper-Pearson limits for a binomial probability."""

    estimate: Numeric
    trials: Numeric
    bounds = UNIT

    def _compute_counts(self) -> tuple[Numeric, Numeric]:
        successes = np.rint(self.estimate * self.trials)
        return successes, self.trials - successes

    def compute_limit(self, tail: float, upper: bool) -> Numeric:
        successes, failures = self._compute_counts()
        if upper:
            return 1 / (1 + _compute_beta_odds_quantile(failures, successes + 1, tail))
        return 1 / (1 + 1 / _compute_beta_odds_quantile(successes, failures + 1, tail))

    def compute_tail_probabilities(self, value: Numeric) -> TailProbabilities:
        special, (successes, failures) = get_scipy_special(), self._compute_counts()
        upper_tail = where(successes > 0, special.betainc(successes, failures + 1, value), 1.0)
        return successes, upper_tail, where(failures > 0, special.betaincc(successes + 1, failures, value), 1.0)

    def build_sampling_distribution(self, stats: Any) -> Any:
        return stats.binom(self.trials, self.estimate)

    def convert_to_estimate(self, draw: Numeric) -> Numeric:
        return draw / self.trials


@dataclass(frozen=True)
class PoissonPivot(Pivot):
    """Garwood's limits for a Poisson rate."""

    estimate: Numeric
    exposure: Numeric
    bounds = POSITIVE

    def compute_limit(self, tail: float, upper: bool) -> Numeric:
        shape = np.rint(self.estimate * self.exposure) + upper
        quantile = shape * evaluate_deduplicated(compute_gamma_quantile, shape, 1 - tail if upper else tail)
        return where(shape > 0, quantile, 0.0) / self.exposure

    def compute_tail_probabilities(self, value: Numeric) -> TailProbabilities:
        events, expected = np.rint(self.estimate * self.exposure), value * self.exposure
        upper_tail = where(events > 0, expit(compute_gamma_log_odds(events, expected / events)), 1.0)
        return events, upper_tail, expit(-compute_gamma_log_odds(events + 1, expected / (events + 1)))

    def build_sampling_distribution(self, stats: Any) -> Any:
        return stats.poisson(self.estimate * self.exposure)

    def convert_to_estimate(self, draw: Numeric) -> Numeric:
        return draw / self.exposure


@dataclass(frozen=True)
class NegativeBinomialPivot(Pivot):
    """The mean of n negative binomial counts of known size, from the exact tails of their total."""

    estimate: Numeric
    n: Numeric
    size: float
    bounds = POSITIVE

    def compute_limit(self, tail: float, upper: bool) -> Numeric:
        successes, total = self.n * self.size, np.rint(self.estimate * self.n)
        if upper:
            return self.size / _compute_beta_odds_quantile(successes, total + 1, tail)
        return self.size * _compute_beta_odds_quantile(total, successes, tail)

    def compute_tail_probabilities(self, value: Numeric) -> TailProbabilities:
        special, successes, total = get_scipy_special(), self.n * self.size, np.rint(self.estimate * self.n)
        upper_tail = where(total > 0, special.betainc(total, successes, 1 / (1 + self.size / value)), 1.0)
        return total, upper_tail, special.betainc(successes, total + 1, 1 / (1 + value / self.size))

    def build_sampling_distribution(self, stats: Any) -> Any:
        return stats.nbinom(self.n * self.size, self.size / (self.size + self.estimate))

    def convert_to_estimate(self, draw: Numeric) -> Numeric:
        return draw / self.n


@dataclass(frozen=True)
class GeometricPivot(Pivot):
    """A geometric p, which is 1 / (1 + the mean number of failures)."""

    failure_pivot: NegativeBinomialPivot
    bounds = UNIT

    def compute_limit(self, tail: float, upper: bool) -> Numeric:
        return 1 / (1 + self.failure_pivot.compute_limit(tail, not upper))

    def compute_tail_probabilities(self, value: Numeric) -> TailProbabilities:
        total, upper_tail, lower_tail = self.failure_pivot.compute_tail_probabilities((1 - value) / value)
        return total + self.failure_pivot.n, lower_tail, upper_tail

    def build_sampling_distribution(self, stats: Any) -> Any:
        return self.failure_pivot.build_sampling_distribution(stats)

    def convert_to_estimate(self, draw: Numeric) -> Numeric:
        return 1 / (1 + self.failure_pivot.convert_to_estimate(draw))


def make_scale_pivot(name: str, df: float, power: float = 1.0) -> Callable[[PivotContext], Pivot]:
    """Return the pivot builder for a scale whose `power` is estimated by a mean of chi-square(`df`) variables."""
    return lambda context: ChiSquarePivot(context.values[name], df * context.n, df * context.n, power)


@dataclass(frozen=True)
class ConditionalPivot:
    """The builder of a pivot that is exact only in fits in which `fixed_parameter` is fixed."""

    fixed_parameter: str
    build_pivot: Callable[[PivotContext], Pivot]

    def __call__(self, context: PivotContext) -> Pivot | None:
        return self.build_pivot(context) if self.fixed_parameter in context.fixed_parameters else None
