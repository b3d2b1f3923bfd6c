"""The power of a test, by enumeration or simulation, and the sample size that attains a given power."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cache, partial
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from wilks.errors import DataError, NotIdentifiableError
from wilks.inference import methods
from wilks.inference.request import InferenceOptions
from wilks.inference.targets import Quantity
from wilks.models.solution import Solution
from wilks.numerics.arrays import Array
from wilks.numerics.roots import find_threshold
from wilks.study.enumeration import enumerate_outcomes
from wilks.study.repeated_samples import evaluate_over_samples
from wilks.study.sample_size import MAX_SIMULATED_SIZE
from wilks.study.scenario import Scenario

_START_SIZE, _PILOT_REPLICATES, _MAX_PILOT_STEPS = 30, 400, 8
"""Each pilot step changes the size by a factor of at most 16, and the last is within about 15% of the answer."""
_PILOT_RATIO = 1.25
"""The pilot ends when a step changes the size by less than this factor, which is about its own error."""
_OBSERVATION_BUDGET = 4_000_000
"""The simulated observations at each size of a search, which take a few seconds to fit."""
_MAX_SCAN_LENGTH, _MIN_SCAN_FRACTION = 300, 0.7
"""The power of a discrete test is a sawtooth in n, so sizes this far below a crossing are also checked."""
_MIN_TAIL = 1e-3
"""A simulated power is kept this far from 0 and 1, whose probits are infinite."""
_RELATIVE_ROUNDING = 1e-14
"""The error in a true value that was recomputed from the coordinates."""


@dataclass(frozen=True)
class NullHypothesisTest:
    """The test that a target equals `value`. It rejects if its p-value is at most 1 - `options.level`."""

    value: float
    method: str
    options: InferenceOptions

    def compute_test(self, solution: Solution, quantity: Quantity) -> Array:
        """Return the statistic and the p-value, (2, groups), with NaN where there is no test."""
        return methods.compute_test(solution, quantity, self.value, self.method, self.options).values[0]


class PowerMetrics(NamedTuple):
    """The numbers of `wilks.Power`."""

    power: float
    mc_se: float
    failed: float
    exact: bool
    replicates: int


_NO_POWER = PowerMetrics(0.0, 0.0, 1.0, True, 0)
"""The metrics of a sample that is too small to be fitted."""


def compute_power(scenario: Scenario, test: NullHypothesisTest, replicates: int, seed: int) -> PowerMetrics:
    """Return the probability of rejection. A sample without a p-value does not reject."""
    compute_test = partial(test.compute_test, quantity=scenario.quantity)
    (_, pvalues), probabilities = evaluate_over_samples(scenario, compute_test, replicates, seed, "Power")
    masks = pvalues <= 1 - test.options.level, np.isnan(pvalues)
    power, failed = (float(np.average(mask, weights=probabilities)) for mask in masks)
    if probabilities is not None:
        return PowerMetrics(power, 0.0, failed, True, 0)
    return PowerMetrics(power, math.sqrt(power * (1 - power) / replicates), failed, False, replicates)


def find_size_for_power(
    scenario: Scenario, test: NullHypothesisTest, power: float, replicates: int, seed: int
) -> tuple[int, float, float]:
    """Return the least number of rows, in whole cycles, that attains `power`; its power; and its Monte Carlo error."""
    _validate_alternative(scenario, test)
    normal, cycle_length = NormalDist(), scenario.cycle_length
    required_shift = test.options.normal_critical_value + normal.inv_cdf(power)

    @cache
    def estimate_power(cycles: int, max_replicates: int) -> PowerMetrics:
        """Return the power with this many cycles of the design, which is 0 if they are too few to fit."""
        n = cycles * cycle_length
        if scenario.truth.model.covariate_parameters and n < len(scenario.truth.point):
            return _NO_POWER
        try:
            resized = scenario.replace_sample_size(n)
            if n > MAX_SIMULATED_SIZE and not enumerate_outcomes(resized):
                raise DataError(
                    f"power={power:g} needs more than {MAX_SIMULATED_SIZE:,} rows, too many to simulate. "
                    f"Use true values that are further from value={test.value:g}."
                )
            affordable_replicates = max(_OBSERVATION_BUDGET // n, _PILOT_REPLICATES)
            return compute_power(resized, test, min(max_replicates, affordable_replicates), seed)
        except (DataError, NotIdentifiableError):
            if n > len(scenario.truth.point):
                raise
            return _NO_POWER

    def predict_cycles(cycles: int, max_replicates: int) -> int:
        """Extrapolate on the assumption that the probit of the power is linear in the square root of the size."""
        observed = min(max(estimate_power(cycles, max_replicates).power, _MIN_TAIL), 1 - _MIN_TAIL)
        shift = max(test.options.normal_critical_value + normal.inv_cdf(observed), required_shift / 4)
        limit = MAX_SIMULATED_SIZE // cycle_length
        predicted = math.ceil(cycles * (required_shift / shift) ** 2)
        return min(predicted, limit) if cycles < limit else predicted

    cycles = math.ceil(_START_SIZE / cycle_length)
    for _ in range(_MAX_PILOT_STEPS):
        previous, cycles = cycles, predict_cycles(cycles, min(replicates, _PILOT_REPLICATES))
        if 1 / _PILOT_RATIO < cycles / previous < _PILOT_RATIO:
            break
    cycles, metrics = predict_cycles(cycles, replicates), estimate_power(cycles, replicates)
    relative_error = 2 * metrics.mc_se / normal.pdf(normal.inv_cdf(power)) / required_shift

    def is_sufficient(sizes: Array, _: Array) -> Array:
        return np.array([estimate_power(int(sizes[0]), replicates).power >= power])

    step = max(1.0, cycles * relative_error)
    cycles = int(
        find_threshold(is_sufficient, 0, start=cycles, is_integer=True, initial_step=step, absolute_tolerance=step)
    )
    if metrics.exact:
        first = max(math.ceil(_MIN_SCAN_FRACTION * cycles), cycles - _MAX_SCAN_LENGTH)
        cycles = next(size for size in range(first, cycles + 1) if estimate_power(size, replicates).power >= power)
    return cycles * cycle_length, estimate_power(cycles, replicates).power, cycles * cycle_length * relative_error


def _validate_alternative(scenario: Scenario, test: NullHypothesisTest) -> None:
    """Raise DataError unless the true value is in the alternative hypothesis, where power tends to 1."""
    truth, side = scenario.true_value, test.options.side
    is_equal = math.isclose(truth, test.value, abs_tol=_RELATIVE_ROUNDING * np.abs(scenario.truth.point).max())
    if is_equal or (side != "both" and (truth > test.value) != (side == "lower")):
        raise DataError(
            f"At these values {scenario.quantity.label} is {round(truth, 12):g}, which is not in the alternative to "
            f"value={test.value:g}, so no sample size attains the power. Change values, value or alternative."
        )
