"""The bootstrap against the exact intervals of pivots, and its coverage where it is the default."""

from math import inf

import numpy as np
import pytest
from pytest import approx
from scipy import stats

import wilks

X = np.array([2.3, 0.4, 5.1, 1.2, 3.3, 0.9, 1.8, 2.7, 0.6, 4.0])


def assert_tails(tails, replicates=19_999, tail=0.025):
    assert tails == approx([tail] * len(tails), abs=4 * (tail / replicates) ** 0.5)


def test_a_pivot_gets_its_exact_interval():
    n, fit = len(X), wilks.fit(X, "normal")
    low, high = fit.interval("mu", method="bootstrap")
    distribution = stats.t(n - 1, X.mean(), stats.sem(X))
    assert_tails([distribution.cdf(low), distribution.sf(high)])
    low, high = fit.interval("sigma", method="bootstrap")
    assert_tails([stats.chi2.sf(n * X.var() / low**2, n - 1), stats.chi2.cdf(n * X.var() / high**2, n - 1)])


def test_local_refits_give_the_exact_interval_under_type_two_censoring():
    lifetimes = np.sort(X)
    failure_count, times = 7, np.minimum(lifetimes, lifetimes[6])
    fit = wilks.fit(times, "exponential", event=np.arange(len(X)) < failure_count)
    low, high = fit.interval("rate", method="bootstrap", replicates=19_999)
    distribution = stats.gamma(failure_count, scale=1 / times.sum())
    assert_tails([distribution.cdf(low), distribution.sf(high)])


def test_other_levels_and_tests_reuse_the_replicates(monkeypatch):
    fit = wilks.fit(X, "gamma")
    low, high = fit.interval("quantile(0.8)", method="bootstrap")
    monkeypatch.setattr("wilks.models.simulation.replicates.run_chunks", None)
    assert low < fit.interval("quantile(0.8)", 0.8, method="bootstrap").lower
    assert fit.test("quantile(0.8)", high, method="bootstrap").pvalue == approx(0.05, abs=0.002)


def test_predictions_of_a_kinked_regression_are_bootstrapped():
    fit = wilks.fit("y ~ dose", "laplace", data={"y": X, "dose": np.arange(10.0)})
    actual = fit.predict({"dose": [0.0]}).interval()
    assert (actual.lower[0], actual.upper[0]) == approx(tuple(fit.interval("Intercept")), rel=1e-3)


def test_a_regression_slope_gets_the_t_interval():
    dose = np.arange(10.0)
    regression = stats.linregress(dose, X)
    low, high = wilks.fit("y ~ dose", "normal", data={"y": X, "dose": dose}).interval("dose", method="bootstrap")
    distribution = stats.t(8, regression.slope, regression.stderr)
    assert_tails([distribution.cdf(low), distribution.sf(high)])


def test_type_ii_censoring_gets_the_chi_square_interval():
    times = np.minimum(X, np.sort(X)[3])
    low, high = wilks.fit(times, "exponential", event=times == X).interval("rate", method="bootstrap")
    distribution = stats.gamma(4, scale=1 / times.sum())
    assert_tails([distribution.cdf(low), distribution.sf(high)])


def test_subsampled_replicates_are_rescaled_to_the_full_sample_size():
    x = np.random.default_rng(0).normal(size=100_000)
    low, high = wilks.fit(x, "normal").interval("sigma", method="bootstrap")
    distribution = stats.chi2(len(x) - 1)
    assert_tails(
        [distribution.sf(len(x) * x.var() / low**2), distribution.cdf(len(x) * x.var() / high**2)], replicates=200_000
    )


@pytest.mark.parametrize(("family", "target"), [("gamma", "quantile(0.9)"), ("laplace", "loc"), ("uniform", "mean()")])
@pytest.mark.parametrize(("side", "alternative"), [("both", "two-sided"), ("upper", "less")])
def test_pvalue_crosses_the_level_at_the_limit(family, target, side, alternative):
    fit, options = wilks.fit(X, family), {"method": "bootstrap", "replicates": 399}
    upper = fit.interval(target, level=0.9, side=side, **options).upper
    inside, outside = (fit.test(target, upper * k, alternative=alternative, **options).pvalue for k in (0.9999, 1.0001))
    assert inside > 0.1 + 1e-9 > outside


def test_results_repeat_unless_the_seed_changes():
    fit = wilks.fit(X, "gamma")
    first, repeated, other = (tuple(fit.interval("shape", method="bootstrap", rng=rng)) for rng in (None, None, 5))
    assert first == repeated != other


@pytest.mark.parametrize(("family", "target"), [("weibull", "shape"), ("gamma", "shape"), ("laplace", "quantile(0.1)")])
def test_batched_intervals_equal_individual_ones(family, target):
    samples, options = [X, X[:7] ** 2, 1 / X], {"method": "bootstrap", "replicates": 399}
    batched = wilks.fit(np.concatenate(samples), family, by=np.repeat([0, 1, 2], [10, 7, 10])).interval(
        target, **options
    )
    individual = [tuple(wilks.fit(part, family).interval(target, **options)) for part in samples]
    assert np.transpose(tuple(batched)) == approx(np.array(individual), rel=1e-4)


@pytest.mark.parametrize("target", ["loc", "quantile(0.1)"])
def test_laplace_intervals_cover(target):
    replicates, distribution = 10_000, stats.laplace(3, 2)
    truth = {"loc": 3, "quantile(0.1)": distribution.ppf(0.1)}[target]
    result = wilks.fit(distribution.rvs((replicates, 10), random_state=1), "laplace", axis=1).interval(target)
    assert set(result.method) == {"bootstrap"}
    assert_tails([np.mean(~(result.lower <= truth)), np.mean(~(result.upper >= truth))], replicates=6700)


def test_user_defined_endpoint_gets_the_shortest_interval():
    family = wilks.Family("-log(theta)", parameters={"theta": (0, inf)}, support=(0, "theta"))
    fit = wilks.fit(X, family)
    low, high = fit.interval("theta")
    assert low == X.max()
    assert_tails([(X.max() / high) ** len(X)], tail=0.05)
    assert fit.test("theta", 5.0).pvalue == 0
    assert fit.test("theta", 6.0).pvalue == approx((X.max() / 6) ** len(X), abs=0.012)
    mean, theta = fit.intervals(targets=["mean()", "theta"], replicates=99).values()
    assert tuple(mean) == approx(np.array(tuple(theta)) / 2, rel=1e-4)


def test_user_defined_threshold_gets_the_exact_intervals():
    family = wilks.Family("-log(s) - (x - m) / s", parameters={"m": (-inf, inf), "s": (0, inf)}, support=("m", inf))
    fit, n, excess = wilks.fit(X + 100, family), len(X), np.sum(X - X.min())
    low, high = fit.interval("m")
    assert high == X.min() + 100
    assert_tails([stats.f.sf((high - low) * n * (n - 1) / excess, 2, 2 * n - 2)], tail=0.05)
    low, high = fit.interval("s")
    assert_tails([stats.gamma.sf(excess / low, n - 1), stats.gamma.cdf(excess / high, n - 1)])


def test_discrete_endpoint_gets_its_upper_limit():
    family = wilks.Family("-log(N)", parameters={"N": (0, inf)}, support=(1, "N"), discrete=True)
    low, high = wilks.fit([31, 190, 142, 77, 260, 15], family).interval("N")
    assert low == 260
    assert_tails([(260 / high) ** 6], replicates=1999, tail=0.05)


def test_circular_mean_near_the_period_boundary():
    fit = wilks.fit(np.random.default_rng(0).vonmises(3.1, 2, 30), "von_mises")
    assert tuple(fit.interval("mu", method="bootstrap")) == approx(tuple(fit.interval("mu", method="rstar")), abs=0.04)


def test_nonregular_interval_is_finite_and_contains_the_estimate():
    x = stats.genextreme(0.75).rvs(60, random_state=3)
    fit = wilks.fit(x, "gev")
    result = fit.interval("shape")
    assert (fit.status, result.method) == ("non_regular", "bootstrap")
    assert -1.3 < result.lower < min(result.estimate, -0.75) <= max(result.estimate, -0.75) < result.upper < -0.3


def test_invalid_requests_raise():
    with pytest.raises(wilks.NonRegularError, match="boundary of its range"):
        wilks.fit([0] * 10, "bernoulli").interval("p", method="bootstrap")
    with pytest.raises(wilks.DataError, match="too few"):
        wilks.fit(X, "gamma").interval("shape", level=0.999, method="bootstrap", replicates=99)
    with pytest.raises(wilks.DataError, match="rng"):
        wilks.fit(X, "gamma").interval("shape", method="bootstrap", rng="seven")


def test_target_of_fixed_parameters_has_its_value_as_both_limits():
    values = np.random.default_rng(0).laplace(1, 2, 30)
    fit = wilks.fit(values, "laplace", fixed={"loc": 1}, estimator="spacing")
    assert tuple(fit.interval("mean()", method="bootstrap", replicates=99)) == (1, 1)


def test_replicates_of_a_circular_family_keep_the_offset():
    rng = np.random.default_rng(0)
    offset = rng.normal(0, 0.2, 40)
    angles = rng.vonmises(0, 5, 40)
    expected = wilks.fit(angles, "von_mises").goodness_of_fit()
    actual = wilks.fit(angles + offset, "von_mises", offset=offset).goodness_of_fit()
    assert actual.statistic == pytest.approx(expected.statistic, rel=1e-6)


@pytest.mark.parametrize("sign", [1, -1])
def test_a_boundary_near_the_estimate_does_not_shorten_the_other_limit(sign):
    family = wilks.Family("-(x - mu)**2 / 2 - log(2 * pi) / 2", parameters={"mu": sorted((0, sign * inf))})
    x = sign * (0.1 + stats.norm.ppf((np.arange(16) + 0.5) / 16))
    fit, limit = wilks.fit(x, family), sign * (0.1 + stats.norm.ppf(0.975) / 4)
    assert sorted(fit.interval("mu", method="bootstrap"), key=abs) == approx([0, limit], abs=0.03)
    assert fit.test("mu", limit, method="bootstrap").pvalue == approx(0.05, abs=0.015)
