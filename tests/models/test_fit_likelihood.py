"""A bare log-likelihood."""

import math
import pickle
from functools import partial
from math import inf

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import optimize, signal, special, stats

import wilks

SERIES = signal.lfilter([1], [1, -0.6], np.random.default_rng(1).normal(0, 300, 80))
BEFORE, AFTER = SERIES[:-1], SERIES[1:]
CRITICAL_VALUE = stats.chi2.ppf(0.95, 1)
RANGES = {"rho": (-1, 1), "sigma": (0, inf)}


def compute_autoregression_loglik(rho, sigma):
    return -np.sum((AFTER - rho * BEFORE) ** 2) / (2 * sigma**2) - len(AFTER) * math.log(sigma)


def test_an_autoregression_has_its_closed_form():
    fit = pickle.loads(
        pickle.dumps(wilks.fit_likelihood(compute_autoregression_loglik, {"rho": 0, "sigma": 1}, RANGES))
    )
    n, rho = len(AFTER), AFTER @ BEFORE / (BEFORE @ BEFORE)
    sigma = np.sqrt(np.mean((AFTER - rho * BEFORE) ** 2))
    error = sigma / np.linalg.norm(BEFORE)
    assert fit.estimates == approx({"rho": rho, "sigma": sigma}, rel=1e-8)
    assert fit.se == approx({"rho": error, "sigma": sigma / np.sqrt(2 * n)}, rel=1e-5)
    half = error * np.sqrt(n * np.expm1(CRITICAL_VALUE / n))
    interval = fit.interval("rho")
    assert (interval.method, *interval) == ("profile", approx(rho - half), approx(rho + half))
    assert fit.test("rho", interval.upper).pvalue == approx(0.05, rel=1e-5)
    assert tuple(fit.interval(lambda rho: 1 / (1 - rho))) == approx(
        (1 / (1 - interval.lower), 1 / (1 - interval.upper))
    )
    assert math.isnan(fit.bic)


def test_fixed_parameters_and_the_number_of_observations():
    fit = wilks.fit_likelihood(compute_autoregression_loglik, {"sigma": 1}, RANGES, fixed={"rho": 0}, n=79)
    assert fit.estimates == approx({"sigma": np.sqrt(np.mean(AFTER**2))})
    assert fit.bic == approx(math.log(79) - 2 * fit.loglik)


@pytest.mark.parametrize("n", [8, 100])
def test_a_slope_on_the_year_is_identified(n):
    rng = np.random.default_rng(n)
    counts, year = rng.poisson(3, n), rng.normal(2000, 5, n)
    fit = wilks.fit_likelihood(lambda a, b: sum(counts * (a + b * year) - np.exp(a + b * year)), {"a": 0, "b": 0})
    design = np.array([np.ones(n), year])
    means = np.exp(list(fit.estimates.values()) @ design)
    covariance = np.linalg.inv(design * means @ design.T)
    assert covariance @ design @ (counts - means) / np.sqrt(covariance.diagonal()) == approx(0, abs=1e-7)
    assert fit.cov == approx(covariance, rel=2e-5)
    for slope in fit.interval("b"):
        rates = np.exp(slope * (year - 2000))
        profile_loglik = counts @ np.log(rates * counts.sum() / rates.sum()) - counts.sum()
        assert 2 * (fit.loglik - profile_loglik) == approx(CRITICAL_VALUE, abs=1e-5)


def test_limits_of_many_parameters_are_on_the_profile():
    rng = np.random.default_rng(2)
    design, names = rng.normal(size=(6, 60)) + rng.normal(size=60), "abcdef"
    successes = rng.random(60) < 0.5

    def compute_loglik(**slopes):
        odds = list(slopes.values()) @ design
        return successes @ odds - np.logaddexp(0, odds).sum()

    fit = wilks.fit_likelihood(compute_loglik, dict.fromkeys(names, 0))
    for limit in fit.intervals()["a"]:
        constrained = optimize.minimize(
            lambda rest, a=limit: -compute_loglik(**dict(zip(names, [a, *rest], strict=True))), [0] * 5
        )
        assert 2 * (fit.loglik + constrained.fun) == approx(CRITICAL_VALUE, abs=1e-6)


@pytest.mark.parametrize("n", [5, 20, 80])
def test_diverging_slope_is_a_boundary(n):
    fit = wilks.fit_likelihood(lambda b: -np.logaddexp(0, -b * np.abs(SERIES[:n])).sum(), {"b": 0})
    assert (fit.status, fit.estimates) == ("boundary", {"b": inf})


def compute_censored_loglik(hours, failed, rate, load):
    return np.sum(np.where(failed, np.log(rate * load), 0.0) - rate * load * hours)


@pytest.mark.parametrize("n", [30, 20_000])
def test_a_sum_over_rows_gets_exact_derivatives(n):
    rng = np.random.default_rng(n)
    hours, failed = rng.exponential(1e-7, n), rng.random(n) < 0.7
    loglik, events = partial(compute_censored_loglik, hours, failed), failed.sum()
    fit = wilks.fit_likelihood(loglik, {"rate": 1e5}, {"rate": (0, inf)}, fixed={"load": 7.3})
    fit, rate = pickle.loads(pickle.dumps(fit)), events / (7.3 * hours.sum())
    assert not fit.notes
    assert (fit.estimates["rate"], fit.se["rate"]) == (approx(rate, rel=1e-12), approx(rate / np.sqrt(events)))
    assert [2 * (fit.loglik - loglik(limit, 7.3)) for limit in fit.interval("rate")] == approx(
        [CRITICAL_VALUE, CRITICAL_VALUE], abs=1e-5
    )


def test_equal_formulas_keep_their_own_constants():
    for center in (17.0, -230.5):
        fit = wilks.fit_likelihood(lambda m, c=center: -((AFTER - m) @ (AFTER - m)) - 79 * (m - c) ** 2, {"m": 0})
        assert (fit.estimates["m"], fit.notes) == (approx((AFTER.mean() + center) / 2), ())


def reuse_buffer(m):
    buffer = AFTER.copy()
    first = (buffer - m) ** 2
    buffer[:] = BEFORE
    return -np.sum(first + (buffer - m) ** 2)


def update_array_inplace(m):
    residuals = SERIES.copy()
    residuals -= m
    return -residuals @ residuals


@pytest.mark.parametrize(
    ("loglik", "expected"),
    [
        (reuse_buffer, np.mean([BEFORE, AFTER])),
        (update_array_inplace, SERIES.mean()),
        (lambda m: -np.sum((SERIES - m) ** 2) - 80 * math.pow(m, 2), SERIES.mean() / 2),
        (lambda m: -np.sum((SERIES - m) ** 2) - (80 * m * m if m != 1 else 80), SERIES.mean() / 2),
        (lambda m: -40 * np.log(np.sum((SERIES - m) ** 2)), SERIES.mean()),
        (lambda m: -np.sum(((SERIES - m) ** 2)[1:]), AFTER.mean()),
        (lambda m: -np.sum((SERIES - m) ** 2) - np.sum((AFTER - m) ** 2), np.r_[SERIES, AFTER].mean()),
        (lambda m: -((pd.Series(SERIES) - m) ** 2).sum(), SERIES.mean()),
    ],
    ids=["buffer", "in place", "math", "branch", "log of a sum", "slice", "two lengths", "pandas"],
)
def test_untraceable_functions_use_finite_differences(loglik, expected):
    assert wilks.fit_likelihood(loglik, {"m": 1}).estimates["m"] == approx(expected)


def test_a_function_may_keep_the_values_that_it_is_given():
    calls = []

    def compute_loglik(m):
        calls.append((m, -np.sum((SERIES - m) ** 2)))
        return calls[-1][1]

    wilks.fit_likelihood(compute_loglik, {"m": 1})
    assert np.array(pickle.loads(pickle.dumps(calls)))[0] == approx([1, -np.sum((SERIES - 1) ** 2)])
    assert (np.array(calls)[0, 0], f"{calls[0][0]:.1f}", calls[0][0] + 1) == (1, "1.0", 2)


def test_maximum_on_the_boundary():
    fit = wilks.fit_likelihood(lambda p: 10 * math.log(1 - p), {"p": 0.5}, {"p": (0, 1)})
    assert fit.status == "boundary"
    assert tuple(fit.interval("p")) == approx((0, -math.expm1(-CRITICAL_VALUE / 20)))


@pytest.mark.parametrize(
    ("loglik", "start", "error"),
    [
        (lambda a, b: compute_autoregression_loglik(0.5, np.exp(a + b)), {"a": 1, "b": 2}, wilks.NotIdentifiableError),
        (lambda a, b: compute_autoregression_loglik(a * b, 300), {"a": 1, "b": 2}, wilks.NotIdentifiableError),
        (lambda a: -np.abs(AFTER - a).sum(), {"a": 1}, wilks.ConvergenceError),
        (lambda a: -((AFTER - a) ** 2), {"a": 1}, wilks.DataError),
        (lambda a: np.log(a), {"a": -1}, wilks.DataError),
        (lambda a, b: -a * a, {"a": 1}, wilks.DataError),
    ],
    ids=["ridge", "curved ridge", "kink", "not summed", "bad start", "missing parameter"],
)
def test_invalid_problems_raise(loglik, start, error):
    with pytest.raises(error):
        wilks.fit_likelihood(loglik, start)


def test_features_that_need_a_distribution_raise():
    fit = wilks.fit_likelihood(compute_autoregression_loglik, {"rho": 0, "sigma": 100}, RANGES)
    for call in (
        lambda: fit.interval("rho", method="rstar"),
        lambda: fit.interval("rho", method="wald", information="expected"),
        lambda: fit.estimate("mean()"),
        lambda: fit.distribution,
        lambda: fit.coverage("rho"),
    ):
        with pytest.raises(wilks.DataError, match="distribution of the data"):
            call()


@pytest.mark.parametrize("seed", [0, 13, 19, 35])
def test_circular_ridge_is_not_reported_as_a_boundary(seed):
    rng = np.random.default_rng(seed)
    rng.normal(size=40)
    waits, start = rng.exponential(2, 40), dict(zip("ab", rng.uniform(0.3, 3, 2), strict=True))
    with pytest.raises((wilks.NotIdentifiableError, wilks.ConvergenceError)):
        wilks.fit_likelihood(lambda a, b: np.sum(-waits / math.hypot(a, b) - np.log(math.hypot(a, b))), start)


WAITS = np.array([0.5, 1.5, 2.0, 2.5, 3.5])


def compute_exponential_loglik(waits, rate):
    return np.sum(np.log(rate) - rate * waits)


def compute_untraceable_loglik(waits, rate):
    return len(waits) * math.log(rate) - rate * waits.sum()


def simulate_waits(rng, rate):
    return rng.exponential(1 / rate, len(WAITS))


def fit_waits(loglik=compute_exponential_loglik, **options):
    return wilks.fit_likelihood(loglik, {"rate": 1}, {"rate": (0, inf)}, **{"data": WAITS} | options)


def test_data_without_a_simulator_gives_the_profile_interval():
    fit = fit_waits()
    assert (fit.estimates["rate"], fit.interval("rate").method) == (approx(0.5), "profile")
    with pytest.raises(wilks.DataError, match="simulate="):
        fit.interval("rate", method="bootstrap")


def test_bootstrap_interval_equals_the_exact_one_within_monte_carlo_error():
    interval = fit_waits(simulate=simulate_waits).interval("rate", replicates=1999)
    tails = stats.gamma(len(WAITS)).cdf(np.array(tuple(interval)) * WAITS.sum())
    assert interval.method == "bootstrap"
    assert tails == approx([0.025, 0.975], abs=4 * (0.025 * 0.975 / 2000) ** 0.5)


def test_coverage_of_the_wald_interval_equals_its_closed_form():
    half_width = stats.norm.ppf(0.975) / len(WAITS) ** 0.5
    expected = np.diff(stats.gamma(len(WAITS)).cdf(len(WAITS) * np.array([1 - half_width, 1 + half_width])))[0]
    result = fit_waits(simulate=simulate_waits).coverage("rate", method="wald", replicates=1000)
    assert result.coverage == approx(expected, abs=4 * result.mc_se)


def test_bootstrap_does_not_depend_on_tracing_or_on_a_reused_buffer():
    buffer = np.empty(len(WAITS))

    def simulate_into_buffer(rng, rate):
        buffer[:] = simulate_waits(rng, rate)
        return buffer

    expected, *others = (
        tuple(fit_waits(loglik, simulate=simulate).interval("rate", replicates=199))
        for loglik, simulate in [
            (compute_exponential_loglik, simulate_waits),
            (compute_untraceable_loglik, simulate_waits),
            (compute_exponential_loglik, simulate_into_buffer),
        ]
    )
    assert others == [approx(expected, rel=1e-3)] * 2


def test_replicates_on_the_boundary_keep_their_intervals():
    def compute_loglik(counts, rate):
        return np.sum(counts * np.log(rate) - rate)

    fit = fit_waits(compute_loglik, data=np.array([0, 1, 0, 1.0]), simulate=lambda rng, rate: rng.poisson(rate, 4))
    result = fit.coverage("rate", method="profile", replicates=150)
    totals = np.arange(30)
    covers = 2 * (special.xlogy(totals, totals / 2) - totals + 2) <= CRITICAL_VALUE
    assert result.failed == 0
    assert result.coverage == approx(stats.poisson(2).pmf(totals) @ covers, abs=4 * result.mc_se)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"data": None, "simulate": simulate_waits}, "simulate= needs data="),
        ({"simulate": 3}, "simulate must be a function"),
        ({"simulate": lambda rate: WAITS}, r"must take \(rng, rate\)"),
        ({"loglik": lambda rate: 0.0}, r"must take \(data, rate\)"),
        ({"simulate": lambda rng, rate: None}, "returned None"),
    ],
)
def test_invalid_data_and_simulate_arguments_raise(options, message):
    with pytest.raises(wilks.DataError, match=message):
        fit_waits(**options).interval("rate")


def test_later_changes_to_data_do_not_change_the_fit():
    waits = WAITS.copy()
    fit = fit_waits(compute_untraceable_loglik, data=waits)
    waits[:] = 100
    assert fit.loglik_at({"rate": 1}) == approx(-WAITS.sum())


def test_coverage_study_shares_the_bootstrap_distribution_of_a_pivot():
    calls = []

    def simulate_and_count(rng, rate):
        calls.append(rate)
        return simulate_waits(rng, rate)

    result = fit_waits(simulate=simulate_and_count).coverage("rate", replicates=300, resamples=999)
    assert result.coverage == approx(0.95, abs=4 * (0.95 * 0.05 * (1 / 300 + 1 / 1000)) ** 0.5)
    assert len(calls) < 2 * (300 + 999)
