"""Size and power of the goodness-of-fit test. Takes several minutes.

python benchmarks/calibration.py [FILTER] [--samples 1000]
"""

import argparse
import warnings

import numpy as np
from scipy import special, stats

import wilks

REPLICATES = 199
"""With 199 replicates, a Monte Carlo test at the 5% level has size exactly 5%."""


def fit_right_censored(x, limits):
    return wilks.fit(np.minimum(x, limits), "weibull", event=x <= limits)


def fit_type2_censored(x, failures):
    return fit_right_censored(x, np.sort(x)[failures - 1])


def fit_interval_censored(x, inspection_times):
    interval_index = np.searchsorted(inspection_times, x)
    lower, upper = np.append(0, inspection_times), np.append(inspection_times, np.inf)
    return wilks.fit(wilks.between(lower[interval_index], upper[interval_index]), "weibull")


def fit_left_censored(x, limit):
    return wilks.fit(wilks.between(np.where(x > limit, x, 0), np.maximum(x, limit)), "lognormal")


def fit_left_truncated(rng, n):
    entry = rng.uniform(0, 1, n)
    return wilks.fit((entry**2 + rng.exponential(size=n)) ** 0.5, "weibull", truncate=(entry, None))


def fit_regression(rng, family, draw, **options):
    x = rng.normal(size=40)
    return wilks.fit("y ~ x", family, data={"x": x, "y": draw(0.5 + 0.6 * x)}, **options)


CORRECTLY_SPECIFIED_CASES = {
    "Weibull, 20": lambda rng: wilks.fit(rng.weibull(2, 20), "weibull"),
    "Gamma, 20": lambda rng: wilks.fit(rng.gamma(2, 1, 20), "gamma"),
    "GEV, 50": lambda rng: wilks.fit(stats.genextreme(-0.1).rvs(50, random_state=rng), "gev"),
    "Uniform, 20": lambda rng: wilks.fit(rng.random(20), "uniform"),
    "Weibull, 20,000": lambda rng: wilks.fit(rng.weibull(2, 20_000), "weibull"),
    "Poisson, 30": lambda rng: wilks.fit(rng.poisson(2, 30), "poisson"),
    "Negative binomial, 500": lambda rng: wilks.fit(rng.negative_binomial(2, 0.4, 500), "negative_binomial"),
    "Normal rounded to half an sd, 100": lambda rng: wilks.fit(np.round(rng.normal(0, 2, 100)), "normal"),
    "Weibull rounded, a few ties, 30": lambda rng: wilks.fit(np.round(50 * rng.weibull(3, 30)).clip(1), "weibull"),
    "Weibull, half censored at random, 40": lambda rng: fit_right_censored(rng.weibull(2, 40), rng.weibull(2, 40)),
    "Weibull, censored at one time, 40": lambda rng: fit_right_censored(rng.weibull(2, 40), 0.9),
    "Weibull, type II censored at 15 of 40": lambda rng: fit_type2_censored(rng.weibull(2, 40), 15),
    "Weibull, six inspections, 100": lambda rng: fit_interval_censored(
        rng.weibull(2, 100), [0.3, 0.5, 0.6, 0.9, 1.1, 1.5]
    ),
    "Lognormal, a detection limit, 40": lambda rng: fit_left_censored(rng.lognormal(size=40), 0.6),
    "Weibull, left-truncated, 40": lambda rng: fit_left_truncated(rng, 40),
    "Weibull regression, 40": lambda rng: fit_regression(rng, "weibull", lambda eta: np.exp(eta) * rng.weibull(2, 40)),
    "Poisson regression, 40": lambda rng: fit_regression(rng, "poisson", lambda eta: rng.poisson(np.exp(eta))),
    "Binomial regression, 40": lambda rng: fit_regression(
        rng, "binomial", lambda eta: rng.binomial(8, special.expit(eta)), trials=8
    ),
}
MISSPECIFIED_CASES = {
    "Lognormal as Weibull, 100": lambda rng: wilks.fit(rng.lognormal(size=100), "weibull"),
    "Lognormal as Weibull, a third censored, 200": lambda rng: fit_right_censored(
        rng.lognormal(size=200), rng.exponential(3, 200)
    ),
    "Negative binomial as Poisson, 50": lambda rng: wilks.fit(rng.negative_binomial(2, 0.4, 50), "poisson"),
    "Rounded gamma as normal, 100": lambda rng: wilks.fit(np.round(rng.gamma(4, 1, 100)), "normal"),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="?", default="", help="run only the rows whose description contains this text")
    parser.add_argument("--samples", type=int, default=1000)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    print("| Data | Model | Rejected at 5% | Rejected at 20% |\n|---|---|--:|--:|")
    for specification, cases in (("correct", CORRECTLY_SPECIFIED_CASES), ("misspecified", MISSPECIFIED_CASES)):
        for name, simulate_fit in cases.items():
            if arguments.only.lower() in name.lower():
                rng = np.random.default_rng(1)
                pvalues = np.array(
                    [simulate_fit(rng).goodness_of_fit(rng, REPLICATES).pvalue for _ in range(arguments.samples)]
                )
                rejection_rates = [np.mean(pvalues <= level) for level in (0.05, 0.2)]
                cells = [f"{100 * p:.1f} ± {100 * np.sqrt(p * (1 - p) / len(pvalues)):.1f}" for p in rejection_rates]
                print(f"| {name} | {specification} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
