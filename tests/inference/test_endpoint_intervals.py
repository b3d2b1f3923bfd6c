"""Default intervals for a parameter-dependent support: with truncation, censoring, covariates and small samples."""

import pickle

import numpy as np
import pytest
from scipy import optimize, stats

import wilks

UNIFORM_GRID = (np.arange(40) + 0.5) / 40


def is_within_monte_carlo_error(misses, rate):
    return abs(misses.mean() - rate) < 3 * np.sqrt(rate * (1 - rate) / len(misses))


def test_uniform_endpoint_near_the_truncation_limit_is_unbounded():
    fit = wilks.fit(1 + 3 * UNIFORM_GRID, "uniform", truncate=(1, None))
    assert tuple(fit.interval("lower")) == (-np.inf, 1 + 3 * UNIFORM_GRID[0])
    mean = fit.interval("mean()")
    assert mean.lower == -np.inf
    assert 2.5 < mean.upper < 2.7
    assert np.isfinite(fit.interval("upper").upper)
    assert fit.test("mean()", -100).pvalue > 0.05 > fit.test("mean()", 3).pvalue


def test_truncation_far_from_the_endpoint_has_no_effect():
    x = 1 + 3 * UNIFORM_GRID
    fit = wilks.fit(x, "uniform", truncate=(-5, None))
    assert fit.interval("lower").lower == pytest.approx(x[0] - np.ptp(x) * (20 ** (1 / 39) - 1), abs=0.02)
    assert fit.test("mean()", -100).pvalue < 0.01


def test_a_truncated_pareto_may_have_any_smaller_scale():
    fit = wilks.fit(stats.pareto(4, scale=3).ppf(UNIFORM_GRID), "pareto", truncate=(3, None))
    for target in ("scale", "mean()", "survival(4)"):
        interval = fit.interval(target)
        assert 0 == interval.lower < interval.estimate <= interval.upper < np.inf
    shape = fit.estimates["shape"]
    assert tuple(fit.interval("shape")) == pytest.approx(shape * stats.chi2(78).ppf([0.025, 0.975]) / 80, rel=0.03)


def test_threshold_that_truncation_may_hide_has_the_profile_limit():
    x = stats.gamma(1.7, 2).ppf(UNIFORM_GRID)
    fit = wilks.fit(x, "gamma3", truncate=(1.95, None))
    assert fit.status == "non_regular"

    def compute_cost(point):
        arguments = np.exp(point[0]), 0.0, np.exp(point[1])
        return len(x) * stats.gamma.logsf(1.95, *arguments) - stats.gamma.logpdf(x, *arguments).sum()

    pvalue = stats.chi2(1).sf(2 * (fit.loglik + optimize.minimize(compute_cost, [2, 0], method="Nelder-Mead").fun))
    assert fit.test("loc", 0, replicates=199).pvalue == pytest.approx(pvalue, abs=1e-4)
    lower, upper = fit.interval("loc", 1 - pvalue, replicates=199)
    assert lower == pytest.approx(0, abs=1e-2)
    assert fit.estimates["loc"] <= upper <= x[0]


def test_the_mean_of_a_truncated_uniform_is_covered():
    x = np.random.default_rng(0).uniform(1.3, 4, (2000, 30))
    lower, upper = wilks.fit(x, "uniform", truncate=(1.3, None), axis=1).interval("mean()")
    assert is_within_monte_carlo_error(~((lower <= 2.5) & (upper >= 2.5)), 0.05)


def test_endpoint_beyond_censored_rows_is_covered():
    x = np.random.default_rng(0).uniform(1, 4, (100, 40))
    fit = wilks.fit(np.minimum(x, 3.2), "uniform", event=x <= 3.2, axis=1)
    assert is_within_monte_carlo_error(fit.interval("upper", replicates=199).lower > 4, 0.025)


@pytest.mark.filterwarnings("ignore:.*could not be fitted")
def test_small_sample_intervals_strictly_contain_the_estimate():
    x = stats.weibull_min(1.7, 2, 3).rvs((25, 12), random_state=np.random.default_rng(0))
    fit = wilks.fit(x[wilks.fit(x, "weibull3", axis=1).status == "non_regular"], "weibull3", axis=1)
    shape = fit.interval("shape", replicates=199)
    assert len(shape.lower) > 5
    assert ((shape.lower < shape.estimate) & (shape.estimate < shape.upper)).all()


@pytest.mark.parametrize("family", ["gev", "gpd"])
def test_nonregular_regression_has_intervals(family):
    t, levels = np.linspace(0, 1, 80), np.random.default_rng(0).permutation((np.arange(80) + 0.5) / 80)
    y = (
        2 * t + stats.genextreme(0.65).ppf(levels)
        if family == "gev"
        else np.exp(2 * t) * stats.genpareto(-0.6).ppf(levels)
    )
    fit = wilks.fit("y ~ t", family, data={"y": y, "t": t})
    assert fit.status == "non_regular"
    intervals = fit.intervals(replicates=199)
    assert 1 < intervals["t"].lower < 2 < intervals["t"].upper < 3
    assert -1.2 < intervals["shape"].lower < -0.62 < intervals["shape"].upper < -0.2


def test_active_endpoint_in_one_group_does_not_affect_another():
    x = np.array([1 + 3 * UNIFORM_GRID, np.minimum(1 + 3 * UNIFORM_GRID, 3.2)])
    batched = wilks.fit(x, "uniform", event=x != 3.2, axis=1)
    individual = wilks.fit(x[1], "uniform", event=x[1] != 3.2)
    assert np.isnan(batched.se["upper"][0])
    assert batched.se["upper"][1] == pytest.approx(individual.se["upper"])
    assert pickle.loads(pickle.dumps(batched)).se["upper"][1] == pytest.approx(individual.se["upper"])
    assert batched.interval("upper").upper[1] == pytest.approx(individual.interval("upper").upper, rel=1e-3)


def test_the_fit_of_a_rounded_uniform_can_be_tested():
    x = np.round(np.random.default_rng(1).uniform(1, 4, 60), 1)
    assert wilks.fit(x, "uniform").goodness_of_fit(replicates=199).pvalue > 0.05


def test_a_truncated_laplace_has_its_expected_information():
    x = stats.laplace(1, 2).ppf(0.1 + 0.9 * UNIFORM_GRID)
    fit = wilks.fit(x, "laplace", truncate=(-2.3, None))
    loc, scale = fit.estimates["loc"], fit.estimates["scale"]
    distribution = stats.laplace(loc, scale)
    grid = distribution.ppf(distribution.cdf(-2.3) + distribution.sf(-2.3) * (np.arange(10**5) + 0.5) / 10**5) - loc
    information = 40 * np.cov([np.sign(grid) / scale, np.abs(grid) / scale**2])
    assert [fit.se["loc"], fit.se["scale"]] == pytest.approx(np.sqrt(np.diag(np.linalg.inv(information))), rel=2e-3)


def test_pareto_mean_is_covered_and_independent_of_the_batch():
    x = stats.pareto(3, scale=2).rvs((2000, 20), random_state=np.random.default_rng(0))
    lower, upper = wilks.fit(x, "pareto", axis=1).interval("mean()", replicates=999)
    assert is_within_monte_carlo_error(~((lower <= 3) & (upper >= 3)), 0.05)
    individual = wilks.fit(x[-1], "pareto").interval("mean()", replicates=999)
    assert (lower[-1], upper[-1]) == pytest.approx(tuple(individual), rel=1e-3)
