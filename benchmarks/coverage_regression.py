"""Coverage of 95% intervals in regressions with 20 rows and three covariates. A failed interval counts as a miss.

Each sample is drawn with SciPy, with its own design matrix, and all are fitted in one batch.
"""

import argparse
import warnings

import numpy as np
from monte_carlo import compute_coverage_percentages
from scipy import special, stats

import wilks

ROW_COUNT = 20
SLOPES = {"u": 0.5, "v": -0.3, "flag": 0.4}
MODELS = {
    "weibull": (lambda eta: stats.weibull_min(1.5, scale=np.exp(eta)), {"shape": 1.5}),
    "gamma": (lambda eta: stats.gamma(2.0, scale=np.exp(eta) / 2.0), {"shape": 2.0}),
    "poisson": (lambda eta: stats.poisson(np.exp(1 + eta)), {}),
    "bernoulli": (lambda eta: stats.bernoulli(special.expit(eta)), {}),
}
METHODS = ("wald", "profile", "auto")


def fit_simulated_samples(family, samples, rng):
    size = samples * ROW_COUNT
    data = {"u": rng.normal(size=size), "v": rng.uniform(-2, 2, size), "flag": np.arange(size) % 2}
    data["y"] = MODELS[family][0](sum(slope * data[name] for name, slope in SLOPES.items())).rvs(random_state=rng)
    return wilks.fit("y ~ u + v + flag", family, data=data, by=np.arange(size) // ROW_COUNT)


def format_coverage_cell(interval, true_value):
    """Format the percentages of intervals that contain, lie above and lie below `true_value`."""
    return "{:.1f} ({:.1f}, {:.1f})".format(*compute_coverage_percentages(interval, true_value))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, default=20_000)
    parser.add_argument("--family", choices=list(MODELS), action="append")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", wilks.WilksWarning)
    print("| Family | Target | Wald | Profile | Default |\n|---|---|---|---|---|")
    for family in arguments.family or MODELS:
        fit = fit_simulated_samples(family, arguments.samples, np.random.default_rng(0))
        true_values = SLOPES | MODELS[family][1]
        results = [fit.intervals(method=method, targets=list(true_values)) for method in METHODS]
        for target, true_value in true_values.items():
            cells = (format_coverage_cell(intervals[target], true_value) for intervals in results)
            print(f"| {family} | {target} | {' | '.join(cells)} |")
    total, tail = (100 * np.sqrt(p * (1 - p) / arguments.samples) for p in (0.95, 0.025))
    print(f"\n{arguments.samples:,} samples each. Monte Carlo error: {total:.2f} in total, {tail:.2f} in each tail.")


if __name__ == "__main__":
    main()
