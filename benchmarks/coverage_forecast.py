"""Coverage of 95% forecast intervals for a Weibull fleet of mixed ages, for the expected count and the count itself."""

import argparse

import numpy as np
from monte_carlo import compute_coverage_percentages, compute_monte_carlo_error
from scipy import stats

import wilks

SHAPE, HORIZON, UNIT_COUNT = 2.0, 500, 200


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--replicates", type=int, default=500)
    replicate_count, rng = parser.parse_args().replicates, np.random.default_rng(0)
    print("| Mean failures so far | Interval | Coverage | Above, below |\n|--:|---|--:|--:|")
    for scale in (1200, 2400):
        distribution, age = stats.weibull_min(SHAPE, scale=scale), rng.uniform(0, 1000, UNIT_COUNT)
        life = distribution.rvs((replicate_count, UNIT_COUNT), random_state=rng)
        is_running = life >= age
        forecast = wilks.fit(np.minimum(life, age), "weibull", event=~is_running, axis=1).forecast(HORIZON)
        mean = is_running @ (1 - distribution.sf(age + HORIZON) / distribution.sf(age))
        count = (is_running & (life < age + HORIZON)).sum(1)
        for interval, true_values in ((forecast.interval(), mean), (forecast.prediction_interval(), count)):
            coverage, above, below = compute_coverage_percentages(interval, true_values)
            error = compute_monte_carlo_error(coverage, replicate_count)
            cells = f"{interval.target} | {coverage:.1f} ± {error:.1f} | {above:.1f}, {below:.1f}"
            print(f"| {distribution.cdf(age).sum():.0f} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
