"""Coverage of the default intervals for survival and tail targets, and for the level families, with 40 rows."""

import numpy as np
from monte_carlo import Scenario, print_coverage_table, stack_replicates
from scipy import integrate, special, stats

import wilks

ROW_COUNT, REQUIRED_RANGE = 40, (94, 96)
DISTRIBUTIONS = {
    "weibull": stats.weibull_min(1.5, scale=10),
    "lognormal": stats.lognorm(0.8, scale=10),
    "gamma": stats.gamma(2.5, scale=4),
    "gompertz": stats.gompertz(0.2, scale=5),
}


def build_lifetime_scenarios(family, is_censored):
    """Return the scenario of the closed-form targets, and that of the integrals, which has fewer replicates."""
    distribution = DISTRIBUTIONS[family]
    t = round(float(distribution.ppf(0.7)), 1)
    true_values = {
        "median()": distribution.median(),
        f"density({t})": distribution.pdf(t),
        f"hazard({t})": distribution.pdf(t) / distribution.sf(t),
        f"cumulative_hazard({t})": -distribution.logsf(t),
    }
    integrals = {
        f"restricted_mean({t})": integrate.quad(distribution.sf, 0, t)[0],
        "tail_mean(0.9)": integrate.quad(distribution.ppf, 0.9, 1)[0] / 0.1,
    }

    def fit_replicates(rng, replicate_count):
        lifetimes = distribution.rvs((replicate_count, ROW_COUNT), random_state=rng)
        limits = rng.uniform(0.5 * t, 2 * t, lifetimes.shape) if is_censored else np.inf
        return wilks.fit(np.minimum(lifetimes, limits), family, event=lifetimes <= limits, axis=1)

    condition = "censored" if is_censored else "complete"
    fraction = 0.1 if family == "gamma" else 0.25
    return [
        Scenario(condition, family, fit_replicates, true_values, REQUIRED_RANGE),
        Scenario(f"{condition}, integral", family, fit_replicates, integrals, REQUIRED_RANGE, {}, fraction),
    ]


def build_level_scenario(family):
    x = np.linspace(-1.5, 1.5, ROW_COUNT)
    if family == "ordinal":
        cumulative, true_values = special.expit(np.array([[-0.8], [0.8]]) - 0.7 * x), {"x": 0.7, "cut2": 0.8}
    else:
        cumulative = special.softmax([0 * x, 0.4 * x, 0.7 * x], axis=0).cumsum(0)[:2]
        true_values = {"2~x": 0.7, "1~Intercept": 0.0}

    def fit_replicates(rng, replicate_count):
        y = (rng.random((replicate_count, 1, ROW_COUNT)) > cumulative).sum(1)
        return wilks.fit("y ~ x", family, data=stack_replicates(y, x=x), by="replicate")

    return Scenario("regression", family, fit_replicates, true_values, REQUIRED_RANGE, replicate_fraction=0.5)


if __name__ == "__main__":
    scenarios = [s for flag in (False, True) for name in DISTRIBUTIONS for s in build_lifetime_scenarios(name, flag)]
    print_coverage_table([*scenarios, *map(build_level_scenario, ("ordinal", "categorical"))], __doc__, 6000)
