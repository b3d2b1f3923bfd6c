"""Intervals and tests on the profile path, against formulas and brute force with SciPy."""

import numpy as np
import pytest
from pytest import approx
from scipy import optimize, special, stats

import wilks
from wilks.data.dataset import select_subsample_indices

Z = stats.norm.isf(0.025)
LIFETIMES = np.array([61.0, 23.5, 112.4, 48.2, 79.9, 35.1, 150.3, 66.6, 92.0, 14.8])


@pytest.mark.parametrize(
    ("family", "distribution", "target", "compute_standardized_target"),
    [
        ("weibull", stats.weibull_min, "quantile(0.1)", lambda distribution: distribution.ppf(0.1)),
        ("weibull", stats.weibull_min, "sd()", lambda distribution: distribution.std()),
        ("gamma", stats.gamma, "return_level(20)", lambda distribution: distribution.isf(0.05)),
    ],
)
def test_profile_limits_attain_the_critical_deviance(family, distribution, target, compute_standardized_target):
    fit = wilks.fit(LIFETIMES, family)
    for limit in fit.interval(target, method="profile"):
        best = optimize.minimize_scalar(
            lambda shape, limit=limit: (
                -distribution.logpdf(
                    LIFETIMES, shape, scale=limit / compute_standardized_target(distribution(shape))
                ).sum()
            ),
            bounds=(0.3, 20),
            options={"xatol": 1e-8},
        )
        assert 2 * (fit.loglik + best.fun) == approx(Z**2, abs=1e-5)


def test_rstar_equals_the_closed_form_of_an_exponential_family():
    n, log_mean_ratio = len(LIFETIMES), np.log(LIFETIMES.mean()) - np.log(LIFETIMES).mean()
    best = optimize.brentq(lambda a: np.log(a) - special.psi(a) - log_mean_ratio, 0.1, 100)

    def compute_profile(a):
        return n * (a * np.log(a) - a - special.gammaln(a) - a * log_mean_ratio)

    def compute_rstar(a):
        r = np.sign(best - a) * np.sqrt(2 * (compute_profile(best) - compute_profile(a)))
        u = (best - a) * np.sqrt(n * (special.polygamma(1, best) - 1 / best)) * np.sqrt(a / best)
        return r + np.log(u / r) / r

    fit = wilks.fit(LIFETIMES, "gamma")
    expected = (
        optimize.brentq(lambda a: compute_rstar(a) - Z, 0.1, 0.9 * best),
        optimize.brentq(lambda a: compute_rstar(a) + Z, 1.1 * best, 50),
    )
    assert tuple(fit.interval("shape")) == approx(expected, rel=1e-5)
    assert fit.interval("shape").method == "rstar"
    # At the estimate the formula is 0/0.
    assert fit.test("shape", best).statistic == approx(
        (compute_rstar(0.99 * best) + compute_rstar(1.01 * best)) / 2, abs=1e-3
    )


def test_score_interval_of_a_proportion_is_wilsons():
    for successes in (0, 3, 20):
        expected = stats.binomtest(successes, 20).proportion_ci(method="wilson")
        assert tuple(wilks.fit(successes, "binomial", trials=20).interval("p", method="score")) == approx(
            tuple(expected)
        )


def test_wald_on_each_link():
    fit, rate = wilks.fit([3, 0, 2, 5], "poisson"), 2.5
    sides = np.array([-Z, Z])
    assert tuple(fit.interval("rate", method="wald")) == approx(rate + sides * np.sqrt(rate / 4))
    for link in ("log", "natural"):
        assert tuple(fit.interval("rate", method="wald", link=link)) == approx(rate * np.exp(sides / np.sqrt(10)))
    with pytest.raises(wilks.DataError, match="logit"):
        fit.interval("rate", method="wald", link="logit")


@pytest.mark.parametrize("method", ["wald", "score", "profile", "rstar", "auto"])
@pytest.mark.parametrize("target", ["shape", "1 / shape", "quantile(0.1)", "survival(100)"])
def test_tests_agree_with_intervals_on_either_side(method, target):
    fit = wilks.fit(LIFETIMES, "weibull", event=LIFETIMES < 120)
    lower, upper = fit.interval(target, 0.8, method)
    assert [fit.test(target, limit, method).pvalue for limit in (lower, upper)] == approx([0.2, 0.2], abs=1e-5)
    assert fit.test(target, lower, method, "greater").pvalue == approx(0.1, abs=1e-5)
    assert fit.test(target, lower, method, "less").pvalue == approx(0.9, abs=1e-5)
    bound = fit.interval(target, 0.9, method, side="lower")
    assert bound.lower == approx(lower)
    assert bound.upper == (1 if "survival" in target else np.inf)
    assert fit.interval(target, 0.1, method, side="upper").upper == approx(lower)


def test_target_with_an_extremum_inside_the_interval():
    fit = wilks.fit(9, "binomial", trials=20)
    lower = fit.interval("p", method="profile").lower
    assert tuple(fit.interval("p * (1 - p)", method="profile")) == approx((lower * (1 - lower), 0.25))


def test_unbounded_limits():
    assert tuple(wilks.fit([1] * 12, "bernoulli").interval("p", method="profile")) == approx((np.exp(-(Z**2) / 24), 1))
    all_zero = wilks.fit([0] * 7, "poisson")
    assert tuple(all_zero.interval("1 / rate", method="profile")) == approx((14 / Z**2, np.inf))
    assert wilks.fit(LIFETIMES, "student_t").interval("df").upper == np.inf
    # Fieller: a ratio whose denominator may be 0 has no upper limit.
    assert wilks.fit([-1.0, 0.5, 2, 0.3, -0.4], "logistic").interval("scale / loc").upper == np.inf


def test_undefined_target_raises():
    with pytest.raises(wilks.DataError, match="not defined"):
        wilks.fit(LIFETIMES, "cauchy").interval("mean()")


def test_probabilities_outside_the_support_are_constant():
    fit = wilks.fit(LIFETIMES, "weibull")
    assert [tuple(fit.interval(target)) for target in ("cdf(0)", "survival(-1)")] == [(0, 0), (1, 1)]
    assert wilks.fit([0, 1, 1], "bernoulli").estimate("cdf(1)").value == 1
    assert wilks.fit([1, 2, 3], "poisson").estimate("cdf(inf)").value == 1


def test_a_higher_maximum_that_profiling_finds_is_not_ignored():
    def loglik(a):
        return np.logaddexp(-2 * a * a, 0.5 - 2 * (a - 1.8) ** 2)

    fit = wilks.fit_likelihood(loglik, {"a": -0.1})
    maximum = -optimize.minimize_scalar(lambda a: -loglik(a), bounds=(1.2, 3)).fun
    with pytest.warns(wilks.WilksWarning, match="higher"):
        limits = tuple(fit.interval("a"))
    assert 2 * (maximum - loglik(np.array(limits))) == approx([Z**2, Z**2], abs=1e-4)


def test_limits_follow_a_change_of_units():
    expected = np.array(tuple(wilks.fit(LIFETIMES, "gumbel").interval("quantile(0.99)")))
    for offset, unit in ((0, 1e-12), (0, 1e12), (1e9, 1)):
        transformed = np.array(tuple(wilks.fit(offset + unit * LIFETIMES, "gumbel").interval("quantile(0.99)")))
        assert (transformed - offset) / unit == approx(expected, rel=1e-6)


def test_large_sample_wald_limits_match_rstar():
    fit = wilks.fit(np.random.default_rng(3).weibull(1.5, 200_000), "weibull")
    for target in ("shape", "quantile(0.01)"):
        default, (lower, upper) = fit.interval(target), fit.interval(target, method="rstar")
        assert default.method == "wald"
        assert tuple(default) == approx((lower, upper), abs=0.01 * (upper - lower) / 2)


@pytest.mark.parametrize(
    ("family", "distribution", "truths"),
    [
        ("weibull", stats.weibull_min(1.7, scale=80), {"shape": 1.7}),
        ("gamma", stats.gamma(2.5, scale=4), {"rate": 0.25, "mean()": 10}),
        ("gumbel", stats.gumbel_r(3, 2), {"scale": 2}),
    ],
)
def test_default_intervals_cover_at_ten_observations(family, distribution, truths):
    samples, truths = 6000, {**truths, "quantile(0.1)": distribution.ppf(0.1)}
    fit = wilks.fit(distribution.rvs((samples, 10), random_state=4), family, axis=1)
    tolerance = 0.005 + 3 * np.sqrt(0.025 * 0.975 / samples)
    for target, (lower, upper) in fit.intervals(targets=list(truths)).items():
        assert np.mean(~(lower <= truths[target])) == approx(0.025, abs=tolerance)
        assert np.mean(~(upper >= truths[target])) == approx(0.025, abs=tolerance)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target": "shap"}, "Did you mean 'shape'"),
        ({"target": "quantile(90)"}, "between 0 and 1"),
        ({"level": 95}, "0.95"),
        ({"method": "profil"}, "Did you mean 'profile'"),
        ({"method": "exact"}, "no exact interval"),
        ({"side": "left"}, "side"),
        ({"at": {"load": 1}}, "covariates"),
    ],
)
def test_bad_requests_name_their_cause(options, message):
    with pytest.raises(wilks.DataError, match=message):
        wilks.fit(LIFETIMES, "weibull").interval(**{"target": "shape", **options})


def test_few_events_among_very_many_rows_get_no_large_sample_shortcut():
    size = 1_500_000
    failed = np.zeros(size, dtype=bool)
    failed[select_subsample_indices(np.array([size]), np.array([2500]))[::100]] = True  # All in the subsample.
    result = wilks.fit(np.ones(size), "exponential", event=failed).interval("rate")
    assert result.method == "exact"
