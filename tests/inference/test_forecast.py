"""Forecasts of failures among survivors, against SciPy's survival functions and closed forms."""

import numpy as np
import pytest
from pytest import approx
from scipy import stats

import wilks

RNG = np.random.default_rng(2)
X, AGE = RNG.normal(size=300), np.r_[0, 0, RNG.uniform(0, 1000, 298)]
LIFE = 1500 * np.exp(0.3 * X) * RNG.weibull(2, 300)
TABLE = {"x": X, "time": np.minimum(LIFE, AGE), "failed": LIFE < AGE, "site": np.arange(300) % 2}


def compute_expected_count(shape, scale, rows=True):
    distribution = stats.weibull_min(shape, scale=scale)
    return np.sum((1 - distribution.sf(AGE + 200) / distribution.sf(AGE))[~TABLE["failed"] & rows])


def test_mean_sums_conditional_probabilities_including_new_units():
    fit = wilks.fit("time", "weibull", data=TABLE, event="failed", by="site")
    pairs = zip(fit.estimates["shape"], fit.estimates["scale"], strict=True)
    expected = [compute_expected_count(*pair, TABLE["site"] == site) for site, pair in enumerate(pairs)]
    assert fit.forecast(200).value == approx(expected)


def test_each_unit_has_its_own_covariates():
    fit = wilks.fit("time ~ x", "weibull", data=TABLE, event="failed")
    (intercept, slope, shape), forecast = fit.estimates.values(), fit.forecast(200)
    assert forecast.value == approx(compute_expected_count(shape, np.exp(intercept + slope * X)))
    mean, count = forecast.interval(), forecast.prediction_interval()
    assert count.lower < mean.lower < forecast.value < mean.upper < count.upper


def test_exponential_profile_limits_are_those_of_the_rate():
    fit = wilks.fit("time", "exponential", data=TABLE, event="failed")
    expected = -np.sum(~TABLE["failed"]) * np.expm1(-200 * np.array(tuple(fit.interval("rate", method="profile"))))
    assert tuple(fit.forecast(200).interval(method="profile")) == approx(expected, rel=1e-5)


def test_count_limits_are_near_the_negative_binomial_ones():
    """With rare failures and a constant hazard, the predictive distribution under Jeffreys's prior is that one."""
    fit = wilks.fit([500, 1000], "exponential", event=[1, 0], counts=[30, 10**6])
    expected = stats.nbinom(30.5, 1 / 3).ppf([0.05, 0.95])
    assert tuple(fit.forecast(2000).prediction_interval(0.9)) == approx(expected, abs=1)


def test_fleet_without_failures_has_a_positive_upper_limit():
    forecast = wilks.fit([1000], "exponential", event=[0], counts=[500]).forecast(1000)
    assert forecast.value == approx(0)
    assert forecast.interval(side="upper").upper == approx(-np.log(0.05), rel=0.1)
    assert forecast.prediction_interval(side="upper").upper >= 3


def test_forecast_needs_survivors_and_a_positive_horizon():
    with pytest.raises(wilks.DataError, match="right-censored"):
        wilks.fit(LIFE, "weibull").forecast(10)
    with pytest.raises(wilks.DataError, match="horizon"):
        wilks.fit("time", "weibull", data=TABLE, event="failed").forecast(-1)
