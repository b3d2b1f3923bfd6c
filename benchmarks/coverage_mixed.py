"""Coverage of the default intervals with random effects, mostly on eight clusters of ten rows."""

from functools import partial

import numpy as np
from monte_carlo import Scenario, print_coverage_table, stack_replicates
from scipy.special import expit

import wilks

SD, SD_NAME, SD_RANGE = 0.6, "sd(Intercept|unit)", (94, 98)
DRAW_RESPONSE = {
    "normal": lambda rng, predictor: rng.normal(predictor),
    "poisson": lambda rng, predictor: rng.poisson(np.exp(1 + predictor)),
    "binomial": lambda rng, predictor: rng.binomial(10, expit(predictor)),
    "bernoulli": lambda rng, predictor: rng.binomial(1, expit(predictor)),
    "negative_binomial": lambda rng, predictor: rng.negative_binomial(3, 3 / (3 + np.exp(1 + predictor))),
    "laplace": lambda rng, predictor: rng.laplace(predictor),
    "weibull": lambda rng, predictor: np.exp(predictor) * rng.weibull(2, predictor.shape),
}


def fit_replicates(family, terms, predictor, rng, **columns):
    table = stack_replicates(DRAW_RESPONSE[family](rng, predictor), **columns)
    options = {"trials": 10} if family == "binomial" else {}
    return wilks.fit(f"y ~ {terms}", family, data=table, by="replicate", **options)


def fit_cluster_trial(family, sizes, rng, count):
    """Half of the clusters are treated."""
    unit = np.repeat(np.arange(len(sizes)), sizes)
    predictor = 0.5 * (unit % 2) + rng.normal(0, SD, (count, len(sizes)))[:, unit]
    return fit_replicates(family, "x + (1|unit)", predictor, rng, x=unit % 2, unit=unit)


def fit_row_covariates(family, rng, count):
    """Four covariates vary within clusters."""
    unit, covariates = np.repeat(np.arange(8), 10), {name: rng.normal(size=80) for name in "xabc"}
    predictor = 0.8 * covariates["x"] + rng.normal(0, SD, (count, 8))[:, unit]
    return fit_replicates(family, "x + a + b + c + (1|unit)", predictor, rng, unit=unit, **covariates)


def fit_overdispersed_counts(rng, count):
    """Negative binomial counts are fitted as Poisson ones."""
    unit, x = np.repeat(np.arange(8), 10), rng.normal(size=(count, 80))
    predictor = 0.4 * x + 0.5 * (unit % 2) + rng.normal(0, SD, (count, 8))[:, unit]
    table = stack_replicates(DRAW_RESPONSE["negative_binomial"](rng, predictor), x=x, arm=unit % 2, unit=unit)
    return wilks.fit("y ~ x + arm + (1|unit)", "poisson", data=table, by="replicate")


def fit_random_slopes(family, rng, count):
    unit, x = np.repeat(np.arange(12), 8), np.tile(np.linspace(-1.5, 1.5, 8), 12)
    intercepts, slopes = rng.normal(0, SD, (2, count, 12))[..., unit]
    return fit_replicates(family, "x + (1 + x|unit)", intercepts + (0.5 + slopes) * x, rng, x=x, unit=unit)


def fit_crossed_factors(family, shape, sd, rng, count):
    unit, item = np.indices(shape).reshape(2, -1)
    unit_effects, item_effects = (rng.normal(0, sd, (count, size)) for size in shape)
    predictor = 0.5 * (unit % 2) + unit_effects[:, unit] + item_effects[:, item]
    return fit_replicates(family, "x + (1|unit) + (1|item)", predictor, rng, x=unit % 2, unit=unit, item=item)


def fit_random_asymptotes(rng, count):
    unit, x = np.repeat(np.arange(8), 10), np.tile(np.geomspace(0.2, 10, 10), 8)
    response = rng.normal((5 + rng.normal(0, SD, (count, 8))[:, unit]) * x / (1 + x), 0.5)
    options = {"data": stack_replicates(response, x=x, unit=unit), "coefficients": {"Vm": 4, "K": 2}, "by": "replicate"}
    return wilks.fit("y ~ Vm * x / (K + x) + (Vm|unit)", "normal", **options)


def generate_scenarios():
    for family in DRAW_RESPONSE:
        fit = partial(fit_cluster_trial, family, [10] * 8)
        yield Scenario("8 clusters of 10", family, fit, {"x": 0.5})
        yield Scenario("8 clusters of 10, sd", family, fit, {SD_NAME: SD}, SD_RANGE)
    for family in ("normal", "poisson"):
        fit = partial(fit_cluster_trial, family, [2, 3, 4, 6, 9, 12, 18, 26])
        yield Scenario("8 clusters of 2 to 26", family, fit, {"x": 0.5})
    for family in ("bernoulli", "weibull"):
        yield Scenario("4 covariates within clusters", family, partial(fit_row_covariates, family), {"x": 0.8})
    yield Scenario("overdispersed", "poisson", fit_overdispersed_counts, {"x": 0.4, "arm": 0.5}, (93.5, 97))
    yield Scenario("overdispersed, sd", "poisson", fit_overdispersed_counts, {SD_NAME: SD}, SD_RANGE)
    slopes = partial(fit_random_slopes, "normal")
    yield Scenario("12 random slopes", "normal", slopes, {"x": 0.5})
    yield Scenario("12 random slopes, sd", "normal", slopes, {"sd(x|unit)": SD, "cor(Intercept,x|unit)": 0}, SD_RANGE)
    yield Scenario("8 nonlinear curves", "normal", fit_random_asymptotes, {"Vm": 5, "K": 1})
    yield Scenario("8 nonlinear curves, sd", "normal", fit_random_asymptotes, {"sd(Vm|unit)": SD}, SD_RANGE)
    for family in ("normal", "poisson"):
        crossed = partial(fit_crossed_factors, family, (8, 10), SD)
        yield Scenario("crossed 8 × 10", family, crossed, {"x": 0.5, SD_NAME: SD}, SD_RANGE, replicate_fraction=0.3)
    crossed = partial(fit_crossed_factors, "bernoulli", (20, 20), 1.0)
    yield Scenario("crossed 20 × 20", "bernoulli", crossed, {"x": 0.5, SD_NAME: 1.0}, SD_RANGE, replicate_fraction=0.2)


if __name__ == "__main__":
    print_coverage_table(list(generate_scenarios()), __doc__, replicates=1000)
