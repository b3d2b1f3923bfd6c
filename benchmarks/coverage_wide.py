"""Coverage of default 95% intervals with a wide factor of five rows for each level, whose effects are incidental."""

from functools import partial
from types import SimpleNamespace

import numpy as np
from monte_carlo import Scenario, print_coverage_table
from scipy import special, stats

import wilks

LEVEL_COUNT, ROWS_PER_LEVEL, SLOPE = 200, 5, 0.7
REQUIRED_RANGE = (94, 97.5)
"""An interval is extended to an estimate whose bias is under three standard errors, which can empty one tail."""
DISTRIBUTIONS = {
    "normal": (lambda eta: stats.norm(eta, 1.5), {"sigma": 1.5}),
    "poisson": (lambda eta: stats.poisson(np.exp(eta)), {}),
    "bernoulli": (lambda eta: stats.bernoulli(special.expit(eta)), {}),
    "laplace": (lambda eta: stats.laplace(eta, 1.5), {"scale": 1.5}),
    "gamma": (lambda eta: stats.gamma(2.0, scale=np.exp(eta) / 2.0), {"shape": 2.0}),
    "weibull": (lambda eta: stats.weibull_min(1.5, scale=np.exp(eta)), {"shape": 1.5}),
}


class ReplicateIntervals(SimpleNamespace):
    """The limits and the method of each replicate. It unpacks as `lower, upper`."""

    def __iter__(self):
        return iter((self.lower, self.upper))


def fit_replicates(family, censoring_time, rng, replicate_count):
    """Fit each replicate, and return an object with `interval`."""
    level = np.arange(LEVEL_COUNT).repeat(ROWS_PER_LEVEL)
    intervals = []
    for _ in range(replicate_count):
        effect = rng.normal(0, 0.5, LEVEL_COUNT)[level]
        x = effect + rng.normal(size=len(level))
        y = DISTRIBUTIONS[family][0](effect + SLOPE * x).rvs(random_state=rng)
        data = {"y": np.minimum(y, censoring_time), "x": x, "level": level}
        options = {"event": y < censoring_time} if np.isfinite(censoring_time) else {}
        fit = wilks.fit("y ~ x + C(level)", family, data=data, **options)
        intervals.append(fit.intervals(targets=["x", *DISTRIBUTIONS[family][1]]))

    def collect_intervals(target):
        fields = ("lower", "upper", "method")
        return ReplicateIntervals(**{f: np.array([getattr(each[target], f) for each in intervals]) for f in fields})

    return SimpleNamespace(interval=collect_intervals)


def build_scenario(condition, family, censoring_time=np.inf):
    true_values = {"x": SLOPE} | DISTRIBUTIONS[family][1]
    return Scenario(condition, family, partial(fit_replicates, family, censoring_time), true_values, REQUIRED_RANGE)


if __name__ == "__main__":
    scenarios = [build_scenario("complete", family) for family in DISTRIBUTIONS]
    print_coverage_table([*scenarios, build_scenario("censored", "weibull", 2.0)], __doc__, replicates=200)
