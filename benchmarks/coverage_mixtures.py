"""Coverage of default 95% intervals for mixtures and competing risks, and of the upper limit of a signal's yield."""

from functools import partial

import numpy as np
from monte_carlo import Scenario, print_coverage_table
from scipy import stats

import wilks

WEIGHT, FIRST, SECOND = 0.35, stats.norm(0, 1), stats.norm(5, 1.3)
WINDOW, SIGNAL, BACKGROUND = (0, 60), stats.norm(25, 2), stats.truncexpon(2, scale=30)
UNLIKE_RANGE = (94, 98.5)
"""An interval spans every rival maximum and endpoint position that is not rejected, so it may be conservative."""
EARLY_LIFE, WEAR_OUT = stats.weibull_min(0.9, scale=900), stats.weibull_min(4, scale=500)
RISK_VALUES = {
    "shape_1": 0.9,
    "scale_1": 900,
    "shape_2": 4,
    "scale_2": 500,
    "incidence(1, 300)": EARLY_LIFE.expect(WEAR_OUT.sf, ub=300),
}


def fit_mixture(components, weight, row_count, rng, replicate_count):
    """Fit samples from two `components`, each the name of a family and the SciPy distribution to draw from."""
    shape, (names, (first, second)) = (replicate_count, row_count), zip(*components, strict=True)
    values = np.where(rng.random(shape) < weight, first.rvs(shape, rng), second.rvs(shape, rng))
    return wilks.fit(values, wilks.mixture(names), axis=1)


def fit_competing_risks(unknown_fraction, rng, replicate_count):
    """Fit 80 units that are censored at 520 hours, with a fraction of the causes unknown."""
    shape = replicate_count, 80
    lives = np.array([900 * rng.weibull(0.9, shape), 500 * rng.weibull(4, shape), np.full(shape, 520)])
    cause = (lives.argmin(0) + 1) % 3
    recorded = np.where(rng.random(shape) < unknown_fraction, 0, cause)
    family = wilks.competing_risks(["weibull", "weibull"])
    return wilks.fit(lives.min(0), family, event=cause > 0, cause=recorded, axis=1)


def fit_signal(signal_yield, background_yield, rng, replicate_count):
    """Fit a peak of known shape on an exponential background, with Poisson counts of both."""
    labels = [
        np.arange(replicate_count).repeat(rng.poisson(mean, replicate_count))
        for mean in (signal_yield, background_yield)
    ]
    return wilks.fit(
        np.r_[SIGNAL.rvs(len(labels[0]), rng), BACKGROUND.rvs(size=len(labels[1]), random_state=rng)],
        wilks.mixture(["normal", "exponential"], extended=True),
        truncate=WINDOW,
        fixed={"mu_1": SIGNAL.mean(), "sigma_1": SIGNAL.std()},
        by=np.concatenate(labels),
    )


SCENARIOS = [
    Scenario(
        "separated, n = 100",
        "two normals",
        partial(fit_mixture, [("normal", FIRST), ("normal", SECOND)], WEIGHT, 100),
        {
            "mu_1": FIRST.mean(),
            "sigma_1": FIRST.std(),
            "mu_2": SECOND.mean(),
            "sigma_2": SECOND.std(),
            "weight_1": WEIGHT,
        },
    ),
    Scenario(
        "exchangeable clusters, n = 100",
        "normal and Laplace",
        partial(fit_mixture, [("normal", FIRST), ("laplace", stats.laplace(5, 1))], 0.4, 100),
        {"mu_1": 0, "sigma_1": 1, "loc_2": 5, "scale_2": 1, "weight_1": 0.4},
        UNLIKE_RANGE,
        replicate_fraction=0.25,
    ),
    Scenario(
        "exchangeable clusters, n = 100",
        "lognormal and gamma",
        partial(fit_mixture, [("lognormal", stats.lognorm(0.3)), ("gamma", stats.gamma(16, scale=0.25))], 0.4, 100),
        {"mu_1": 0, "sigma_1": 0.3, "shape_2": 16, "weight_1": 0.4},
        UNLIKE_RANGE,
        replicate_fraction=0.5,
    ),
    Scenario(
        "peak on a background, n = 120",
        "normal and uniform",
        partial(fit_mixture, [("normal", stats.norm(5, 0.5)), ("uniform", stats.uniform(0, 10))], 0.5, 120),
        {"mu_1": 5, "sigma_1": 0.5, "lower_2": 0, "upper_2": 10, "weight_1": 0.5, "mean()": 5},
        UNLIKE_RANGE,
        replicate_fraction=0.25,
    ),
    Scenario(
        "body and tail, n = 150",
        "lognormal and Pareto",
        partial(fit_mixture, [("lognormal", stats.lognorm(0.5)), ("pareto", stats.pareto(2, scale=2.5))], 0.65, 150),
        {"mu_1": 0, "sigma_1": 0.5, "shape_2": 2, "scale_2": 2.5, "weight_1": 0.65},
        UNLIKE_RANGE,
        replicate_fraction=0.25,
    ),
    *(
        Scenario(f"{condition}, n = 80", "two Weibull risks", partial(fit_competing_risks, fraction), RISK_VALUES)
        for condition, fraction in (("known causes", 0), ("a fifth of the causes unknown", 0.2))
    ),
    *(
        Scenario(
            f"upper limit, signal of {signal} on {background}",
            "extended",
            partial(fit_signal, signal, background),
            {"yield_1": signal},
            (94, 100),
            {"side": "upper"},
        )
        for signal, background in ((0, 30), (3, 30), (6, 30), (0, 200), (5, 200), (15, 200))
    ),
]

if __name__ == "__main__":
    print_coverage_table(SCENARIOS, __doc__)
