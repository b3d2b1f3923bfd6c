"""Coverage of default 95% intervals, for families crossed with the conditions that change the default's method.

python benchmarks/coverage_defaults.py [KEYWORD ...] [--replicates 2000]
"""

from collections.abc import Iterator
from functools import partial
from itertools import product

import numpy as np
from monte_carlo import Scenario, print_coverage_table, stack_replicates
from scipy import special, stats

import wilks

POPULATIONS = {
    "normal": (stats.norm(3, 2), {"mu": 3, "sigma": 2}),
    "exponential": (stats.expon(scale=4), {"rate": 0.25}),
    "weibull": (stats.weibull_min(1.5, scale=2), {"shape": 1.5}),
    "lognormal": (stats.lognorm(0.6, scale=np.e), {"mu": 1}),
    "gamma": (stats.gamma(2), {"shape": 2}),
    "poisson": (stats.poisson(3), {"rate": 3}),
}
LIFETIME_FAMILIES = ("exponential", "weibull", "lognormal", "gamma")
RESPONSES = {
    "normal": lambda predictor: stats.norm(predictor),
    "weibull": lambda predictor: stats.weibull_min(1.5, scale=np.exp(predictor)),
    "poisson": lambda predictor: stats.poisson(np.exp(1 + predictor)),
    "bernoulli": lambda predictor: stats.bernoulli(special.expit(predictor)),
}
"""The distribution of a regression's response, given its linear predictor."""
SLOPE = 0.5
CLUSTER_DESIGNS = {
    "12 equal clusters": ([8] * 12, [0, 1] * 6),
    "10 unequal clusters": ([40, 20, 10, 5, 5, 5, 3, 3, 2, 2], [1, 0, 0, 1, 0, 0, 1, 0, 0, 0]),
}
"""The size of each cluster, and whether it is treated."""
AT_LEAST_NOMINAL, SANDWICH_RANGE, BALANCED_RANGE, DISPERSION_RANGE = (95, 100), (94, 98.5), (94.5, 96), (93.5, 97)


def get_true_values(family: str) -> dict[str, float]:
    """Return the family's parameters, with a low quantile if it is continuous and has several."""
    distribution, parameters = POPULATIONS[family]
    return parameters | ({} if family in ("exponential", "poisson") else {"quantile(0.1)": distribution.ppf(0.1)})


def compute_lognormal_scores(row_count: int) -> np.ndarray:
    """Return evenly spaced lognormal quantiles: very unequal weights, or a covariate with high leverage."""
    return stats.lognorm(1).ppf((np.arange(row_count) + 0.5) / row_count)


def fit_complete(family, distribution, row_count, rng, replicate_count, **options):
    return wilks.fit(distribution.rvs((replicate_count, row_count), random_state=rng), family, axis=1, **options)


def fit_censored(family, row_count, event_probability, rng, replicate_count):
    """Fit a life test that ends at a fixed time."""
    distribution = POPULATIONS[family][0]
    life, end = distribution.rvs((replicate_count, row_count), random_state=rng), distribution.ppf(event_probability)
    return wilks.fit(np.minimum(life, end), family, event=life <= end, axis=1)


def fit_truncated(family, rng, replicate_count):
    """Fit 30 values, observed only above the population's 20th percentile."""
    distribution = POPULATIONS[family][0]
    values = distribution.ppf(rng.uniform(0.2, 1, (replicate_count, 30)))
    return wilks.fit(values, family, truncate=(distribution.ppf(0.2), None), axis=1)


def fit_weighted(family, rng, replicate_count):
    values = POPULATIONS[family][0].rvs((replicate_count, 30), random_state=rng)
    table = stack_replicates(values, weight=compute_lognormal_scores(30))
    return wilks.fit("y", family, data=table, weights="weight", by="replicate")


def draw_clustered_levels(cluster, rng, replicate_count):
    """Return uniform variates whose Gaussian copula has a correlation of 0.3 within each cluster."""
    shared = rng.normal(size=(replicate_count, cluster.max() + 1))[:, cluster]
    return special.ndtr(np.sqrt(0.3) * shared + np.sqrt(0.7) * rng.normal(size=shared.shape))


def fit_clustered_sample(family, rng, replicate_count):
    cluster = np.arange(12).repeat(5)
    values = POPULATIONS[family][0].ppf(draw_clustered_levels(cluster, rng, replicate_count))
    return wilks.fit("y", family, data=stack_replicates(values, unit=cluster), by="replicate", cluster="unit")


def fit_clustered(family, sizes, is_treated, rng, replicate_count):
    """Fit a treatment of whole clusters, whose marginal model is correct."""
    cluster = np.repeat(np.arange(len(sizes)), sizes)
    x, levels = np.array(is_treated, float)[cluster], draw_clustered_levels(cluster, rng, replicate_count)
    table = stack_replicates(RESPONSES[family](SLOPE * x).ppf(levels), x=x, unit=cluster)
    return wilks.fit("y ~ x", family, data=table, by="replicate", cluster="unit")


def fit_heteroscedastic(rng, replicate_count):
    x = compute_lognormal_scores(25)
    table = stack_replicates(x * rng.normal(SLOPE, size=(replicate_count, 25)), x=x)
    return wilks.fit("y ~ x", "normal", data=table, by="replicate", covariance="sandwich")


def fit_regression(family, get_response, row_count, rng, replicate_count, **options):
    x = np.linspace(-1.5, 1.5, row_count)
    table = stack_replicates(get_response(SLOPE * x).rvs((replicate_count, row_count), random_state=rng), x=x)
    return wilks.fit("y ~ x", family, data=table, by="replicate", **options)


def generate_incomplete_data_scenarios() -> Iterator[Scenario]:
    for family in LIFETIME_FAMILIES:
        true_values = get_true_values(family)
        yield Scenario("half of 20 censored", family, partial(fit_censored, family, 20, 0.5), true_values, (94, 97.5))
        # A truncated gamma's low quantile often has a limit of 0, which takes a long search to establish.
        fraction = 0.1 if family == "gamma" else 1.0
        fit_replicates = partial(fit_truncated, family)
        yield Scenario("truncated, n = 30", family, fit_replicates, true_values, (94, 97), {}, fraction, True)


def fit_life_test_regression(family, x, expected_failures, rng, replicate_count, **options):
    """Fit a life test of unit length, in which `x` has no effect and the lifetimes are exponential."""
    life = rng.exponential(len(x) / expected_failures, (replicate_count, len(x)))
    table = stack_replicates(np.minimum(life, 1), x=x, failed=life < 1)
    return wilks.fit("y ~ x", family, data=table, event="failed", by="replicate", **options)


def fit_two_by_two(trials, probability, rng, replicate_count):
    table = stack_replicates(rng.binomial(trials, probability, (replicate_count, 2)), x=[0, 1], trials=trials)
    return wilks.fit("y ~ x", "binomial", data=table, trials="trials", by="replicate")


def generate_few_event_scenarios() -> Iterator[Scenario]:
    lower, upper = ({"level": 0.9, "side": side} for side in ("lower", "upper"))
    for family in LIFETIME_FAMILIES:
        true_values = {"quantile(0.1)": POPULATIONS[family][0].ppf(0.1)}
        for (name, options), row_count in product((("lower", lower), ("upper", upper)), (20, 60)):
            condition = f"few events: {row_count // 10} expected in {row_count}, 90% {name} bound"
            fit_replicates = partial(fit_censored, family, row_count, 0.1)
            yield Scenario(condition, family, fit_replicates, true_values, (90, 100), options, 0.5, True)
    for family, distribution, parameter in ("poisson", stats.poisson, "rate"), ("bernoulli", stats.bernoulli, "p"):
        fit_replicates = partial(fit_complete, family, distribution(0.1), 20)
        yield Scenario("few events: 2 expected in 20", family, fit_replicates, {parameter: 0.1}, AT_LEAST_NOMINAL)
    for probability in (0.09, 0.2, 0.3):
        condition = f"few events: {10 * probability:g} expected in 10, 90% lower bound"
        fit_replicates = partial(fit_censored, "exponential", 10, probability)
        yield Scenario(condition, "exponential", fit_replicates, {"mean()": 4}, (90, 100), lower)
    for name, x in ("two arms", np.arange(40) % 2), ("a continuous covariate", np.linspace(-1, 1, 40)):
        for count in (2.5, 8):
            condition = f"few events: {count:g} expected with {name}, 90% lower bound"
            fit_replicates = partial(fit_life_test_regression, "exponential", x, count)
            yield Scenario(
                condition, "exponential", fit_replicates, {"Intercept": np.log(40 / count)}, (90, 100), lower
            )
    family = wilks.family("poisson").reparametrize({"rate": "s + 3"}, {"s": (0, np.inf)})
    for signal in (2.3, 5):
        condition = f"few events: signal {signal:g} over background 3, 90% upper limit"
        fit_replicates = partial(fit_complete, family, stats.poisson(3 + signal), 1)
        yield Scenario(condition, "poisson", fit_replicates, {"s": signal}, (90, 100), upper)
    for trials, probability in ([100, 100], 0.02), ([20, 50], 0.1):
        condition, fit_replicates = f"few events: 2x2 table of {trials}", partial(fit_two_by_two, trials, probability)
        yield Scenario(condition, "binomial", fit_replicates, {"x": 0}, (94.5, 100))
    for family, get_response in (
        ("poisson", lambda predictor: stats.poisson(np.exp(predictor - 2))),
        ("bernoulli", lambda predictor: stats.bernoulli(special.expit(predictor - 2))),
    ):
        fit_replicates = partial(fit_regression, family, get_response, 30)
        yield Scenario(
            "few events: regression, n = 30", family, fit_replicates, {"Intercept": -2, "x": SLOPE}, (94.5, 100)
        )


def generate_sandwich_scenarios() -> Iterator[Scenario]:
    for family, (distribution, _) in POPULATIONS.items():
        for condition, fit_replicates in {
            "weights, n = 30": partial(fit_weighted, family),
            "sandwich, n = 30": partial(fit_complete, family, distribution, 30, covariance="sandwich"),
            "12 clusters of 5": partial(fit_clustered_sample, family),
        }.items():
            yield Scenario(condition, family, fit_replicates, get_true_values(family), SANDWICH_RANGE)
    for family, get_response in RESPONSES.items():
        for condition, design in CLUSTER_DESIGNS.items():
            required = BALANCED_RANGE if family == "normal" and len(set(design[0])) == 1 else SANDWICH_RANGE
            yield Scenario(condition, family, partial(fit_clustered, family, *design), {"x": SLOPE}, required)
        fit_replicates = partial(fit_regression, family, get_response, 30, covariance="sandwich")
        yield Scenario("sandwich regression, n = 30", family, fit_replicates, {"x": SLOPE}, SANDWICH_RANGE)
    fit_replicates = partial(fit_regression, "laplace", RESPONSES["normal"], 30, covariance="sandwich")
    yield Scenario("sandwich, normal errors, n = 30", "laplace", fit_replicates, {"x": SLOPE}, SANDWICH_RANGE)
    for power in (1, 2):

        def get_response(predictor, power=power):
            return stats.norm(predictor, (predictor / SLOPE + 1.6) ** power)

        fit_replicates = partial(fit_regression, "laplace", get_response, 50, covariance="sandwich")
        condition = f"sandwich, sd varies {31**power}-fold, n = 50"
        yield Scenario(condition, "laplace", fit_replicates, {"Intercept": 0, "x": SLOPE}, (94, 100))
    fit_replicates = partial(fit_complete, "student_t", stats.t(4), 30, covariance="sandwich")
    yield Scenario("sandwich, df = 4, n = 30", "student_t", fit_replicates, {"loc": 0, "scale": 1}, SANDWICH_RANGE)
    yield Scenario("sandwich with leverage, n = 25", "normal", fit_heteroscedastic, {"x": SLOPE}, SANDWICH_RANGE)


def freeze_counts(family, mean, dispersion):
    """Return counts with this `mean` whose variance is `dispersion` times the family's. A binomial has 20 trials."""
    if family == "poisson":
        return stats.nbinom(mean / (dispersion - 1), 1 / dispersion)
    precision = (20 - dispersion) / (dispersion - 1)
    return stats.betabinom(20, precision * mean / 20, precision * (1 - mean / 20))


def fit_incomplete_counts(family, dispersion, is_censored, rng, replicate_count, **options):
    """Fit a covariate that has no effect on 40 counts, which are either censored above 9 or truncated below 6."""
    distribution = freeze_counts(family, 8, dispersion)
    support = np.arange(0 if is_censored else 6, 200)
    counts = rng.choice(support, (replicate_count, 40), p=distribution.pmf(support) / distribution.pmf(support).sum())
    table = stack_replicates(np.minimum(counts, 9) if is_censored else counts, x=np.linspace(-1, 1, 40))
    options |= {"event": counts.ravel() <= 9} if is_censored else {"truncate": (5, None)}
    return wilks.fit("y ~ x", family, data=table, by="replicate", **options)


def fit_joint_counts(dispersion, rng, replicate_count):
    """Fit one rate to two samples of 20 counts, of which only the first is overdispersed."""
    distributions = {"first": freeze_counts("poisson", 8, dispersion), "second": stats.poisson(8)}
    fits = {label: fit_complete("poisson", each, 20, rng, replicate_count) for label, each in distributions.items()}
    return wilks.fit_joint(fits, shared=["rate"])


def generate_dispersion_scenarios() -> Iterator[Scenario]:
    for family, true_values, options in ("poisson", {"rate": 8}, {}), ("binomial", {"p": 0.4}, {"trials": 20}):
        for dispersion, row_count in product((1.5, 5), (10, 30, 60)):
            fit_replicates = partial(fit_complete, family, freeze_counts(family, 8, dispersion), row_count, **options)
            condition = f"dispersion {dispersion:g}, n = {row_count}"
            yield Scenario(condition, family, fit_replicates, true_values, DISPERSION_RANGE)
        for dispersion in (1.5, 4):

            def get_response(predictor, family=family, dispersion=dispersion):
                mean = np.exp(2 + predictor) if family == "poisson" else 20 * special.expit(predictor)
                return freeze_counts(family, mean, dispersion)

            for design, slope, fit_replicates in (
                ("regression, n = 30", SLOPE, partial(fit_regression, family, get_response, 30, **options)),
                ("censored, n = 40", 0, partial(fit_incomplete_counts, family, dispersion, True, **options)),
                ("truncated, n = 40", 0, partial(fit_incomplete_counts, family, dispersion, False, **options)),
            ):
                condition = f"dispersion {dispersion:g}, {design}"
                yield Scenario(condition, family, fit_replicates, {"x": slope}, DISPERSION_RANGE)
    for dispersion in (1.5, 5):
        condition, fit_replicates = f"dispersion {dispersion:g}, joint fit", partial(fit_joint_counts, dispersion)
        yield Scenario(condition, "poisson", fit_replicates, {"rate": 8}, DISPERSION_RANGE)
    fit_replicates = partial(fit_regression, "poisson", lambda eta: stats.nbinom(2, 2 / (2 + np.exp(2 + eta))), 60)
    yield Scenario("dispersion grows with the mean, n = 60", "poisson", fit_replicates, {"x": SLOPE}, DISPERSION_RANGE)
    fit_replicates = partial(fit_regression, "poisson", RESPONSES["poisson"], 30)
    yield Scenario("dispersion 1, regression, n = 30", "poisson", fit_replicates, {"x": SLOPE})


def generate_estimator_scenarios() -> Iterator[Scenario]:
    for estimator, family in product(("moments", "spacing"), ("normal", *LIFETIME_FAMILIES)):
        if (estimator, family) != ("spacing", "gamma"):  # Not a pivot, so each replicate would need its own bootstrap.
            distribution, parameters = POPULATIONS[family]
            fit_replicates = partial(fit_complete, family, distribution, 20, estimator=estimator)
            yield Scenario(f"{estimator} estimator, n = 20", family, fit_replicates, parameters)
    for family, distribution, true_values in (
        ("lognormal", stats.lognorm(1.2), {"sigma": 1.2}),
        ("pareto", stats.pareto(3), {"shape": 3}),
        ("poisson", stats.poisson(0.3), {"rate": 0.3}),
    ):
        fit_replicates = partial(fit_complete, family, distribution, 20, estimator="moments")
        yield Scenario("moments estimator, skewed, n = 20", family, fit_replicates, true_values, (94, 98.5))
    for family in ("bernoulli", "poisson"):
        fit_replicates = partial(fit_regression, family, RESPONSES[family], 20, estimator="firth")
        yield Scenario("firth estimator, regression, n = 20", family, fit_replicates, {"x": SLOPE}, (94, 98.5))


def generate_weak_identification_scenarios() -> Iterator[Scenario]:
    for df in (2, 6):
        fit_replicates = partial(fit_complete, "student_t", stats.t(df), 12)
        yield Scenario(f"df = {df}, n = 12", "student_t", fit_replicates, {"loc": 0}, (94, 97))
    fit_replicates = partial(
        fit_regression, "bernoulli", lambda eta: stats.bernoulli(np.exp(eta - 0.8)), 40, link="log"
    )
    yield Scenario(
        "log link near its constraint, n = 40", "bernoulli", fit_replicates, {"x": SLOPE}, (94, 97), {}, 0.25
    )
    distribution = stats.invgauss(50)
    fit_replicates = partial(fit_complete, "inverse_gaussian", distribution, 10)
    true_values = {"quantile(0.99)": distribution.ppf(0.99)}
    yield Scenario("mean / shape = 50, n = 10", "inverse_gaussian", fit_replicates, true_values, (94, 97), {}, 0.5)


SCENARIOS = [
    *generate_incomplete_data_scenarios(),
    *generate_few_event_scenarios(),
    *generate_sandwich_scenarios(),
    *generate_dispersion_scenarios(),
    *generate_estimator_scenarios(),
    *generate_weak_identification_scenarios(),
]

if __name__ == "__main__":
    print_coverage_table(SCENARIOS, __doc__)
