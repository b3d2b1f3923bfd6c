"""Scale-equivariant starting values for a family that declares no rule for them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from wilks.families.core import CoreFamily
from wilks.families.density import Values
from wilks.families.initialization_data import InitializationData
from wilks.families.memoization import cache_per_family
from wilks.families.ranges import Range
from wilks.numerics.arrays import Array, Numeric, lazy_property

_SIMULATION_COUNT, _SIMULATION_ROW_COUNT = 48, 60
"""The simulated samples on which rules are compared: enough to rank them in a few milliseconds."""
_MAX_LOGLIK_LOSS = 0.35
"""The loss per observation against the true values within which Newton's method needs only a few steps."""
_MIN_SUCCESS_FRACTION = 0.9
"""The fraction of simulated samples in which a rule must be within that loss."""
_MIN_LOG_FACTOR = 0.06
"""A smaller correction is omitted, so that a statistic which is the exact estimate needs no iteration."""
_MAX_ERROR_RATIO = 0.8
"""A later, more expensive rule replaces an earlier one only if it reduces the error by this factor."""


class SummaryStatistics:
    """Lazily computed statistics of the data that parameters tend to approximate."""

    def __init__(self, initial_data: InitializationData) -> None:
        self.initial_data = initial_data

    @lazy_property
    def mean(self) -> Numeric:
        return self.initial_data.compute_mean()

    @lazy_property
    def sd(self) -> Numeric:
        return np.sqrt(self.initial_data.compute_mean(np.square(self.initial_data.x - self.mean)))

    @lazy_property
    def log_summaries(self) -> SummaryStatistics:
        return SummaryStatistics(InitializationData(np.log(self.initial_data.x), self.initial_data.weights, {}))

    @lazy_property
    def quartiles(self) -> list[Numeric]:
        return self.initial_data.compute_quantiles(0, 0.25, 0.5, 0.75, 1)

    @property
    def iqr(self) -> Numeric:
        return self.quartiles[3] - self.quartiles[1]


StatisticFunction = Callable[[SummaryStatistics], Numeric]

MAGNITUDE_STATISTICS: tuple[StatisticFunction, ...] = (
    lambda s: 1.0,
    lambda s: s.mean,
    lambda s: s.sd,
    lambda s: s.log_summaries.sd,
    lambda s: np.exp(s.log_summaries.mean),
    lambda s: s.iqr,
    lambda s: s.log_summaries.iqr,
    lambda s: s.mean / s.sd,
    lambda s: s.mean / s.sd**2,
    lambda s: s.mean**3 / s.sd**2,
    lambda s: s.mean / (1 - s.mean),
    lambda s: s.mean - 1,
    lambda s: s.log_summaries.mean,
    lambda s: s.mean**2 * (1 - s.mean) / s.sd**2,
    lambda s: s.mean * (1 - s.mean) ** 2 / s.sd**2,
)
"""A power of one of these may estimate a positive parameter, the odds of a bounded one, or the exponential of any."""
LOCATION_STATISTICS: tuple[StatisticFunction, ...] = (
    lambda s: s.mean,
    lambda s: s.quartiles[2],
    lambda s: s.log_summaries.mean,
    lambda s: s.log_summaries.quartiles[2],
)


def _map_magnitude_to_range(bounds: Range, magnitude: Numeric) -> Numeric:
    """Return the value in `bounds` whose distance from the endpoint, odds or exponential is `magnitude`."""
    if bounds.link == "log":
        return bounds.lower + magnitude if bounds.upper == np.inf else bounds.upper - magnitude
    if bounds.link == "logit":
        return bounds.upper - (bounds.upper - bounds.lower) / (1 + magnitude)
    return np.log(magnitude)


@dataclass(frozen=True)
class _StartRule:
    """A starting value computed as `factor` * `statistic` ** `power`, mapped to `bounds`."""

    bounds: Range
    statistic: StatisticFunction
    power: float | None = None
    """None for a location statistic, which is used unchanged."""
    factor: float = 1.0

    def __call__(self, summaries: SummaryStatistics) -> Numeric:
        statistic = self.statistic(summaries)
        if self.power is None:
            return statistic
        return _map_magnitude_to_range(self.bounds, self.factor * statistic**self.power)


def compute_calibrated_start(family: CoreFamily, initial_data: InitializationData) -> Values | None:
    """Return starting values from rules calibrated by simulation, or None if no simple rule is accurate."""
    if not (rules := _calibrate_start_rules(family)):
        return None
    summaries = SummaryStatistics(initial_data)
    return {name: rule(summaries) for name, rule in rules.items()}


@cache_per_family
def _calibrate_start_rules(family: CoreFamily) -> dict[str, _StartRule]:
    """Return the best rule for each parameter on simulated samples, or no rules if they are too inaccurate."""
    if family.support_parameters or family.columns != ("x",):
        return {}
    rng, true_values = np.random.default_rng(0), dict[str, Array]()
    for name in family.parameters:
        bounds = family.ranges[name]
        steps = rng.uniform(-1, 1, (_SIMULATION_COUNT, 1)) * (3 if bounds.link == "identity" else 1.1)
        true_values[name] = bounds.apply_step(bounds.typical_value, steps + 1.1 * (bounds.link == "log"))
    try:
        x = np.asarray(family.draw_variates(true_values, (_SIMULATION_COUNT, _SIMULATION_ROW_COUNT), rng), dtype=float)
    except ValueError:
        return {}  # Each value is in its range, but jointly they may not define a distribution.
    summaries = SummaryStatistics(InitializationData(x, None, {}))
    rules = {name: _select_start_rule(family.ranges[name], values, summaries) for name, values in true_values.items()}
    start_values = {name: rule(summaries) for name, rule in rules.items()}
    true_loglik, start_loglik = (family.evaluate_formula("log_density", v, x) for v in (true_values, start_values))
    is_accurate = np.mean(true_loglik - start_loglik + 0 * x, axis=1) < _MAX_LOGLIK_LOSS
    return rules if is_accurate.mean() >= _MIN_SUCCESS_FRACTION else {}


def _select_start_rule(bounds: Range, values: Array, summaries: SummaryStatistics) -> _StartRule:
    """Return the rule with the least trimmed mean error on the link scale."""
    reference_values = bounds.compute_reference_value(values)
    linked = np.log(reference_values) if bounds.link == "log" else reference_values
    locations = LOCATION_STATISTICS if bounds.link == "identity" else ()
    rule_errors = [(_StartRule(bounds, statistic), linked - statistic(summaries)) for statistic in locations]
    for statistic in MAGNITUDE_STATISTICS:
        for power in (1, -1, 2, -2):
            errors = linked - power * np.log(statistic(summaries))
            median_error = np.sort(errors, axis=0)[_SIMULATION_COUNT // 2, 0]
            median_error = median_error if abs(median_error) > _MIN_LOG_FACTOR else 0.0
            rule_errors.append((_StartRule(bounds, statistic, power, np.exp(median_error)), errors - median_error))
    best, min_error = rule_errors[0][0], np.inf
    for rule, errors in rule_errors:
        if (error := np.sort(np.abs(errors), axis=0)[: -_SIMULATION_COUNT // 16].mean()) < _MAX_ERROR_RATIO * min_error:
            best, min_error = rule, error
    return best


def generate_start_candidates(family: CoreFamily, name: str, summaries: SummaryStatistics) -> list[Numeric]:
    """Return candidate starting values for the parameter `name`. Some may be NaN, or outside its range."""
    s, bounds = summaries, family.ranges[name]
    minimum, first, median, third, maximum = s.quartiles
    scale = np.where(s.iqr > 0, s.iqr, np.where(s.sd > 0, s.sd, 1.0))
    locations = [median, first, third]
    if name in family.support_parameters:
        locations += [minimum - scale / 10, minimum - 2 * scale, maximum + scale / 10, maximum + 2 * scale]
        locations += [minimum / 2, 1.5 * (maximum - minimum), 5 * (maximum - minimum)]
    if bounds.link == "logit":
        odds = [1.0, 0.15, 7.0, 1e-3, 1e3, np.abs(s.mean), 1 / np.abs(s.mean)]
        return [*(_map_magnitude_to_range(bounds, value) for value in odds), *locations]
    if bounds.link == "identity":
        logs = [np.log(np.abs(median)), np.log(scale)]
        return [*locations, 0.1, -0.4, 1.5, *logs, *(-value for value in logs), s.mean / s.sd**2, 1 / scale]
    magnitudes = [scale / 2, np.abs(s.mean), s.sd**2, s.log_summaries.sd, (s.mean / s.sd) ** 2]
    magnitudes += [*(1 / magnitude for magnitude in magnitudes), np.abs(s.mean) / s.sd**2, 1.0, 4.0]
    return [*(_map_magnitude_to_range(bounds, magnitude) for magnitude in magnitudes), *locations[1:]]
