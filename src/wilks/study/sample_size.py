"""The smallest sample size at which an interval has a required expected half-width."""

from __future__ import annotations

import math
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from wilks.errors import DataError, NonRegularError
from wilks.numerics.arrays import Array
from wilks.numerics.roots import find_threshold
from wilks.study.coverage import CoverageMetrics, IntervalProcedure, compute_coverage_metrics, raise_interval_failure
from wilks.study.cramer_rao import compute_cramer_rao_bound
from wilks.study.enumeration import enumerate_outcomes
from wilks.study.scenario import MAX_SAMPLE_SIZE, Scenario

_PILOT_SAMPLE_SIZE = 1000
"""Above this size the answer is extrapolated from a smaller sample, where that is accurate."""
_MAX_PILOT_FAILURES, _MAX_RELATIVE_DEFICIENCY = 0.01, 0.1
"""With more samples that lack an interval, or a larger deficiency, the pilot size is not yet asymptotic."""
_ALWAYS_FAILED, _MIN_DIAGNOSED_SIZE = 0.999, 100
"""If this fraction of samples of this size have no interval, the cause is the model or the method, not the size."""
MAX_SIMULATED_SIZE = 100_000
"""Larger samples take minutes to simulate at each step of the search."""
_OBSERVATION_BUDGET, _MIN_REPLICATES = 2_000_000, 100
"""Widths vary less in larger samples, so this many simulated observations give about the same precision at any n."""
_NONREGULAR_START_SIZE = 20
"""The first size tried where there is no Cramér-Rao bound to predict one."""
_POWER_LAW_STEPS = 5
"""Each changes the size by a factor of at most 16, so these reach any size that can be simulated."""
_ROUNDING_TOLERANCE = 1e-12
"""Keeps a size that is an integer but for rounding error from being rounded up."""


class SampleSizeResult(NamedTuple):
    """A sample size, its expected half-width, and the Monte Carlo error of the size."""

    n: int
    half_width: float
    mc_se: float


def find_min_sample_size(
    scenario: Scenario, procedure: IntervalProcedure, half_width: float, replicates: int, seed: int
) -> SampleSizeResult:
    """Return the smallest size whose expected half-width is at most `half_width`. `scenario` must have one cycle."""
    search = partial(_search_sample_size, scenario, procedure, half_width, replicates, seed)
    if scenario.resize is not None:  # The Cramér-Rao bound is for identically distributed, uncensored rows.
        return search(math.ceil(_NONREGULAR_START_SIZE / scenario.cycle_length), rate=0.5)
    is_wald = procedure.method == "wald" and procedure.prior is None and procedure.options.link in (None, "identity")
    try:
        unit_half_width = procedure.options.normal_critical_value * math.sqrt(compute_cramer_rao_bound(scenario))
    except NonRegularError:
        if is_wald:
            raise
        return search(_NONREGULAR_START_SIZE, rate=1.0)
    if not (root_n := unit_half_width / half_width) < math.sqrt(MAX_SAMPLE_SIZE):
        raise DataError(f"half_width={half_width:g} would need more than {MAX_SAMPLE_SIZE:.0e} rows.")
    n = max(math.ceil(root_n**2 * (1 - _ROUNDING_TOLERANCE)), 1)
    if is_wald:
        return SampleSizeResult(n, unit_half_width / math.sqrt(n), 0.0)
    # For large n the half-width is unit_half_width / sqrt(n - deficiency), and a pilot size measures the deficiency.
    size = _PILOT_SAMPLE_SIZE
    can_extrapolate = n > size and not enumerate_outcomes(scenario.replace_sample_size(n))
    while can_extrapolate and size <= min(n, MAX_SIMULATED_SIZE):
        metrics = _compute_metrics(scenario.replace_sample_size(size), procedure, replicates, seed)
        effective_size = (2 * unit_half_width / metrics.width) ** 2
        deficiency = size - effective_size
        if metrics.failed < _MAX_PILOT_FAILURES and abs(deficiency) < _MAX_RELATIVE_DEFICIENCY * size:
            n, mc_se = math.ceil(root_n**2 + deficiency), 2 * effective_size * metrics.width_se / metrics.width
            return SampleSizeResult(n, unit_half_width / math.sqrt(n - deficiency), mc_se)
        size *= 4
    return search(n, rate=0.5)


def _compute_metrics(scenario: Scenario, procedure: IntervalProcedure, replicates: int, seed: int) -> CoverageMetrics:
    replicates = min(replicates, max(_OBSERVATION_BUDGET // scenario.n, _MIN_REPLICATES))
    return compute_coverage_metrics(scenario, procedure, replicates, seed)


def _search_sample_size(
    scenario: Scenario, procedure: IntervalProcedure, half_width: float, replicates: int, seed: int, n: int, rate: float
) -> SampleSizeResult:
    """Search from `n` cycles, given that the expected half-width is about proportional to n ** -`rate`."""

    @cache
    def estimate_half_width(cycles: int) -> tuple[float, float]:
        """Return the expected half-width, inf if most samples have no interval, and its relative Monte Carlo error."""
        resized = scenario.replace_sample_size(size := cycles * scenario.cycle_length)
        if size > MAX_SIMULATED_SIZE and not enumerate_outcomes(resized):
            raise DataError(
                f"half_width={half_width:g} needs more than {MAX_SIMULATED_SIZE:,} rows, too many to simulate, and "
                f"the asymptotic formula is not accurate for {scenario.quantity.label} here. Use a larger half_width."
            )
        try:
            metrics = _compute_metrics(resized, procedure, replicates, seed)
        except DataError:
            if size >= len(scenario.truth.point):
                raise
            return math.inf, 0.0
        if metrics.failed > _ALWAYS_FAILED and size >= _MIN_DIAGNOSED_SIZE:
            raise_interval_failure(resized, procedure, seed)
        return (metrics.width / 2 if metrics.failed < 0.5 else math.inf), metrics.width_se / (metrics.width or 1)

    def is_sufficient(sizes: Array, _: Array) -> Array:
        return np.array([estimate_half_width(int(sizes[0]))[0] <= half_width])

    # Each evaluation is a simulation, so the power law first brings the search close to the answer.
    for _ in range(_POWER_LAW_STEPS):
        ratio = estimate_half_width(n)[0] / half_width
        n = math.ceil(n * min(max(ratio ** (1 / rate), 0.25), 16 if ratio < math.inf else 2))
    n = int(find_threshold(is_sufficient, 0, start=n, is_integer=True))
    expected_half_width, relative_error = estimate_half_width(n)
    n *= scenario.cycle_length
    return SampleSizeResult(n, expected_half_width, n * relative_error / rate)
