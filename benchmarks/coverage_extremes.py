"""Coverage of 95% intervals for return levels over a threshold, from 20 years of daily values.

A level whose estimate is below the threshold has no interval, and counts as a miss.
"""

from functools import partial

import numpy as np
from monte_carlo import Scenario, print_coverage_table
from scipy import stats

import wilks

THRESHOLD, SCALE, ROWS_PER_PERIOD, ROW_COUNT = 25.0, 8.0, 365, 7300
POPULATIONS = (("gpd", 0.15, 150), ("exponential", 0.0, 30), ("gpd", -0.1, 150), ("gpd", 0.3, 60))
"""The family, the shape, and the mean number of exceedances."""


def fit_replicates(family, distribution, probability, rng, replicate_count):
    """Fit each replicate as a group, with its rows below the threshold as one row with a frequency weight."""
    sizes = rng.binomial(ROW_COUNT, probability, replicate_count)
    groups = np.arange(replicate_count)
    return wilks.fit(
        np.concatenate([distribution.rvs(sizes.sum(), random_state=rng), np.zeros(replicate_count)]),
        family,
        threshold=THRESHOLD,
        rows_per_period=ROWS_PER_PERIOD,
        counts=np.concatenate([np.ones(sizes.sum()), ROW_COUNT - sizes]),
        by=np.concatenate([groups.repeat(sizes), groups]),
    )


def build_scenario(family, shape, mean_count):
    distribution, probability = stats.genpareto(shape, THRESHOLD, SCALE), mean_count / ROW_COUNT
    true_values = {
        f"return_level({period})": distribution.isf(1 / (period * ROWS_PER_PERIOD * probability)) for period in (1, 100)
    }
    fit = partial(fit_replicates, family, distribution, probability)
    condition = f"shape {shape:g}, {mean_count} exceedances"
    return Scenario(condition, family, fit, true_values, (94, 96))


if __name__ == "__main__":
    print_coverage_table([build_scenario(*population) for population in POPULATIONS], __doc__)
