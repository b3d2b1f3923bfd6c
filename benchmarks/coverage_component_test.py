"""Size of the bootstrap test of one component against two, at the 5% level.

Each sample gets one bootstrap replicate from its own fit, and the replicates of all samples give the critical value
(Giacomini, Politis and White, 2013). As in `lr_test`, a redundant or collapsed second component has a statistic of 0.
"""

import argparse
import warnings

import numpy as np
from monte_carlo import compute_monte_carlo_error

import wilks

ROW_COUNT, LEVEL = 50, 0.05
NULL_MODELS = {"normal": {"mu": 0, "sigma": 1}, "poisson": {"rate": 4}}


def compute_statistics(samples, family):
    """Return the likelihood-ratio statistic of each sample, and the estimates of one component."""
    smaller, larger = (wilks.fit(samples, each, axis=1) for each in (family, wilks.mixture([family, family])))
    has_estimates = np.isin(larger.status, ["ok", "boundary"])
    return np.where(has_estimates, 2 * np.maximum(larger.loglik - smaller.loglik, 0), 0.0), smaller.estimates


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--replicates", type=int, default=1000)
    parser.add_argument("--family", choices=NULL_MODELS, action="append")
    arguments, rng = parser.parse_args(), np.random.default_rng(0)
    warnings.simplefilter("ignore", wilks.WilksWarning)
    print("| Family | Rejected, % |\n|---|--:|")
    for name in arguments.family or NULL_MODELS:
        family, count = wilks.family(name), arguments.replicates
        statistics, estimates = compute_statistics(family.sample(NULL_MODELS[name], (count, ROW_COUNT), rng), name)
        fitted_values = (dict(zip(estimates, values, strict=True)) for values in zip(*estimates.values(), strict=True))
        replicates = np.array([family.sample(values, ROW_COUNT, rng) for values in fitted_values])
        size = 100 * np.mean(statistics > np.quantile(compute_statistics(replicates, name)[0], 1 - LEVEL))
        # The critical value has as much Monte Carlo error as the statistics.
        print(f"| {name} | {size:.1f} ± {compute_monte_carlo_error(size, count / 2):.1f} |", flush=True)


if __name__ == "__main__":
    main()
