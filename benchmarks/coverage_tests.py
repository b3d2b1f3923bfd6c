"""The size of joint tests at 20 rows, and the coverage of marginal contrasts at 40. Takes a few minutes."""

import argparse
import warnings
import zlib
from collections import Counter

import numpy as np
from monte_carlo import compute_coverage_percentages, compute_monte_carlo_error, stack_replicates
from scipy import special, stats

import wilks

COVARIATES = dict(zip("abcde", np.random.default_rng(0).normal(size=(5, 20)), strict=True))
CLUSTERS = np.repeat(np.arange(14), [2, 2, 3, 3, 4, 4, 5, 5, 6, 8, 8, 10, 15, 25])
AGE, ARM = np.random.default_rng(0).normal(size=40), np.arange(40) % 2


def run_slope_test(family, response, event=None, **options):
    """Return the test that four of five slopes are 0, in each row of `response`."""
    table = stack_replicates(response, **COVARIATES)
    options |= {} if event is None else {"event": event.ravel()}
    fit = wilks.fit("y ~ a + b + c + d + e", family, data=table, by="replicate", **options)
    return fit.test(list("bcde"), 0)


def run_censored_test(rng, count):
    life, limit = rng.weibull(2, (count, 20)), rng.uniform(0.4, 1.8, (count, 20))
    return run_slope_test("weibull", np.minimum(life, limit), life < limit)


def run_clustered_test(rng, count):
    response = rng.normal(size=(count, 14))[:, CLUSTERS] + rng.normal(size=(count, len(CLUSTERS)))
    table = stack_replicates(response, site=CLUSTERS, arm=CLUSTERS % 3)
    return wilks.fit("y ~ C(arm)", "normal", data=table, by="replicate", cluster="site").anova()["C(arm)"]


def run_family_test(smaller, larger, response):
    return wilks.lr_test(*(wilks.fit(response, family, axis=1) for family in (smaller, larger)))


def draw_poisson_counts(rng, count, size=np.inf):
    multipliers = 1 if size == np.inf else rng.gamma(size, 1 / size, (count, 20))
    return rng.poisson(6 * np.exp(0.3 * COVARIATES["a"]) * multipliers, (count, 20))


# Each entry is (the fraction of the replicates to use, (rng, replicate_count) -> the test of a true hypothesis).
TESTS = {
    "weibull, 4 slopes": (1, lambda rng, count: run_slope_test("weibull", rng.weibull(2, (count, 20)))),
    "gamma, 4 slopes": (1, lambda rng, count: run_slope_test("gamma", rng.gamma(2, size=(count, 20)))),
    "beta, 4 slopes": (0.5, lambda rng, count: run_slope_test("beta", rng.beta(2, 3, (count, 20)))),
    "poisson, 4 slopes": (1, lambda rng, count: run_slope_test("poisson", draw_poisson_counts(rng, count))),
    "overdispersed poisson, 4 slopes": (
        1,
        lambda rng, count: run_slope_test("poisson", draw_poisson_counts(rng, count, 2)),
    ),
    "bernoulli, 4 slopes": (0.2, lambda rng, count: run_slope_test("bernoulli", rng.random((count, 20)) < 0.5)),
    "censored weibull, 4 slopes": (0.2, run_censored_test),
    "sandwich normal, 4 slopes": (
        1,
        lambda rng, count: run_slope_test(
            "normal", rng.normal(size=(count, 20)) * np.exp(0.3 * COVARIATES["b"]), covariance="sandwich"
        ),
    ),
    "14 unequal clusters, 3 arms": (1, run_clustered_test),
    "exponential in weibull": (
        1,
        lambda rng, count: run_family_test("exponential", "weibull", rng.gamma(1, size=(count, 20))),
    ),
    "gumbel in gev": (0.2, lambda rng, count: run_family_test("gumbel", "gev", rng.gumbel(size=(count, 20)))),
    "poisson in negative binomial": (
        0.2,
        lambda rng, count: run_family_test("poisson", "negative_binomial", rng.poisson(4, (count, 20))),
    ),
}


def compute_predictor(arm, age=AGE):
    return -0.3 + 0.7 * arm + 0.6 * age


# Each entry is (the target, its true value given the linear predictor, (rng, predictor) -> the response).
CONTRASTS = {
    "bernoulli": ("mean()", special.expit, lambda rng, predictor: rng.binomial(1, special.expit(predictor))),
    "poisson": ("mean()", np.exp, lambda rng, predictor: rng.poisson(np.exp(predictor))),
    "gamma": ("mean()", np.exp, lambda rng, predictor: rng.gamma(2, np.exp(predictor) / 2)),
    "weibull": (
        "survival(1)",
        lambda predictor: stats.weibull_min.sf(1, 2, scale=np.exp(predictor)),
        lambda rng, predictor: np.exp(predictor) * rng.weibull(2, predictor.shape),
    ),
    "censored weibull": (
        "restricted_mean(1)",
        lambda predictor: np.exp(predictor) * np.sqrt(np.pi) / 2 * special.erf(np.exp(-predictor)),
        lambda rng, predictor: np.exp(predictor) * rng.weibull(2, predictor.shape),
    ),
}
INTEGRAL_AGES, INTEGRAL_REPLICATE_FRACTION = np.array([-0.5, 0.5]), 0.25
"""A restricted mean takes one quadrature for each row, so it is averaged over these ages, in fewer replicates."""


def format_percentage(percentage, count):
    return f"{percentage:.1f} ± {compute_monte_carlo_error(percentage, count):.1f}"


def print_size(name, rng, replicate_count):
    fraction, run_test = TESTS[name]
    test = run_test(rng, round(fraction * replicate_count))
    is_tested = ~np.isnan(test.pvalue)
    size = format_percentage(100 * np.mean(test.pvalue[is_tested] < 0.05), is_tested.sum())
    uncorrected = 100 * np.mean(stats.chi2.sf(test.statistic[is_tested], test.df) < 0.05)
    method = Counter(test.method.tolist()).most_common(1)[0][0]
    print(f"| {name} | size {size} (chi-square {uncorrected:.1f}) | {method} | {is_tested.sum():,} |", flush=True)


def print_coverage(family, rng, count):
    target, compute_value, draw_response = CONTRASTS[family]
    ages, fraction = (INTEGRAL_AGES, INTEGRAL_REPLICATE_FRACTION) if target.startswith("restricted") else (AGE, 1)
    count = round(count * fraction)
    table = stack_replicates(draw_response(rng, np.tile(compute_predictor(ARM), (count, 1))), age=AGE, arm=ARM)
    limits = rng.uniform(0.5, 3, len(table["y"])) if family.startswith("censored") else np.inf
    table, event = table | {"y": np.minimum(table["y"], limits)}, table["y"] < limits
    options = {} if event.all() else {"event": event}
    fit = wilks.fit("y ~ arm + age", family.split()[-1], data=table, by="replicate", **options)
    treated, untreated = (compute_value(compute_predictor(arm, ages)).mean() for arm in (1, 0))
    for scale, true_value in (("difference", treated - untreated), ("ratio", treated / untreated)):
        interval = fit.contrast(target, {"arm": 1}, {"arm": 0}, scale, data={"age": ages})
        coverage = format_percentage(compute_coverage_percentages(interval, true_value)[0], count)
        method = Counter(interval.method.tolist()).most_common(1)[0][0]
        print(f"| {family} contrast, {scale} of `{target}` | coverage {coverage} | {method} | {count:,} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("keywords", nargs="*", help="run the scenarios whose names contain any of these")
    parser.add_argument("--replicates", type=int, default=2000)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", wilks.WilksWarning)
    print("| Scenario | Percent | Usual method | Replicates |\n|---|---|---|--:|")
    for name in (*TESTS, *CONTRASTS):
        label = name if name in TESTS else f"{name} contrast"
        if not arguments.keywords or any(keyword in label for keyword in arguments.keywords):
            rng = np.random.default_rng(zlib.crc32(label.encode()))
            (print_size if name in TESTS else print_coverage)(name, rng, arguments.replicates)


if __name__ == "__main__":
    main()
