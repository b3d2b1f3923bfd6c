"""Default intervals and tests with few events or none: life tests, a signal over a background, and sparse tables."""

import itertools
from math import inf

import numpy as np
import pytest
from pytest import approx
from scipy import optimize, stats

import wilks

TAILS = np.array([0.025, 0.975])
SIGNAL = wilks.Family("x * log(s + 3) - s - 3 - lgamma(x + 1)", {"s": (0, inf)}, (0, inf), discrete=True)


def build_life_test(failure_count):
    hours = np.r_[200.0 * np.arange(1, failure_count + 1), np.full(10 - failure_count, 1000.0)]
    return hours, hours < 1000


def fit_tables(events, trials):
    columns = {"y": events, "x": [1, 0], "n": trials, "table": np.arange(len(events))[:, None]}
    table = {name: np.broadcast_to(values, np.shape(events)).ravel() for name, values in columns.items()}
    return wilks.fit("y ~ x", "binomial", data=table, trials="n", by="table")


@pytest.mark.parametrize("failure_count", [0, 1, 4])
@pytest.mark.parametrize("shape", [1, 2.5])
def test_known_shape_gives_chi_square_limits(failure_count, shape):
    hours, failed = build_life_test(failure_count)
    fit = wilks.fit(hours, "weibull", event=failed, fixed={"shape": shape})
    rates = np.nan_to_num(stats.gamma.ppf(TAILS, [failure_count, failure_count + 1])) / (hours**shape).sum()
    interval = fit.interval("cdf(300)")
    assert interval.method == "exact"
    assert tuple(interval) == approx(-np.expm1(-rates * 300**shape), rel=1e-6)
    lower = fit.interval("scale").lower
    assert lower == approx(rates[1] ** (-1 / shape), rel=1e-6)
    assert fit.test("scale", lower, alternative="greater").pvalue == approx(0.025, rel=1e-5)


def test_custom_hazard_with_delayed_entry_gives_chi_square_limits():
    lomax = wilks.Family("log(a) - (a + 1) * log1p(x)", {"a": (0, inf)}, (0, inf))
    ages, entry = np.array([3.0, 5, 8, 9, 9]), np.array([0.0, 1, 2, 0, 4])
    fit = wilks.fit(ages, lomax, event=[1, 1, 0, 0, 0], truncate=(entry, None))
    expected = stats.gamma.ppf(TAILS, [2, 3]) / (np.log1p(ages) - np.log1p(entry)).sum()
    assert tuple(fit.interval("a")) == approx(expected, rel=1e-5)


def test_each_group_gets_the_degrees_of_freedom_of_its_own_stopping_rule():
    hours = np.array([[1.0, 4, 6, 6, 6], [1, 4, 6, 7, 7], [1, 4, 6, 7, 8]])
    failed = np.array([[1, 1, 1, 0, 0], [1, 1, 1, 0, 0], [1, 1, 1, 1, 1]])
    for method in ("auto", "exact"):
        upper = wilks.fit(hours, "exponential", event=failed, axis=1).interval("rate", method=method).upper
        assert upper == approx(stats.gamma.ppf(0.975, [3, 4, 5]) / hours.sum(1), rel=1e-6)


def test_zero_failure_bound_makes_survival_of_all_units_improbable():
    fit = wilks.fit([100.0] * 8, "lognormal", event=[0] * 8, fixed={"sigma": 0.7})
    lower = fit.interval("mu", 0.9, side="lower").lower
    assert stats.lognorm(0.7, scale=np.exp(lower)).sf(100) ** 8 == approx(0.1, rel=1e-6)


@pytest.mark.parametrize("failure_counts", [(0, 3), (1, 3), (2, 0)])
def test_arm_of_a_life_test_regression_is_near_its_chi_square_bound(failure_counts):
    failed = np.concatenate([np.arange(200) < count for count in failure_counts])
    table = {"hours": np.where(failed, 0.5, 1.0), "arm": np.repeat([0, 1], 200)}
    fit = wilks.fit("hours ~ arm", "exponential", data=table, event=failed)
    interval = fit.interval("mean()", 0.9, side="lower", at={"arm": 0})
    assert interval.method == "sparse"
    assert interval.lower == approx(table["hours"][:200].sum() / stats.gamma.ppf(0.9, failure_counts[0] + 1), rel=0.05)
    assert fit.test("mean()", interval.lower, alternative="greater", at={"arm": 0}).pvalue == approx(0.1, rel=1e-3)


def test_upper_limits_over_a_background_are_cls_limits_and_cover():
    counts = np.arange(30)
    limits = wilks.fit(counts[:, None], SIGNAL, axis=1).interval("s", 0.9, side="upper").upper
    assert stats.poisson.cdf(counts, limits + 3) / stats.poisson.cdf(counts, 3) == approx(0.1, rel=1e-5)
    signals = np.linspace(0.1, 10, 100)[:, None]
    assert (stats.poisson.pmf(counts, signals + 3) * (limits >= signals)).sum(1).min() >= 0.9


def test_signal_in_several_counts_is_tested_by_their_total():
    fit = wilks.fit([7, 5, 8], SIGNAL)
    assert fit.test("s", 0, alternative="greater").pvalue == approx(stats.poisson.sf(19, 9), rel=1e-5)
    expected = optimize.brentq(lambda s: stats.poisson.sf(19, 3 * (s + 3)) - 0.025, 0, 10)
    assert fit.interval("s").lower == approx(expected, rel=1e-5)


@pytest.mark.parametrize("trials", [(100, 100), (20, 50)])
def test_sparse_table_test_holds_its_size_and_agrees_with_the_interval(trials):
    events = np.array(list(itertools.product(range(13), repeat=2)))
    fit = fit_tables(events, trials)
    is_rejected, (lower, upper) = fit.test("x", 0).pvalue < 0.05, fit.interval("x")
    assert np.array_equal(is_rejected, (lower > 0) | (upper < 0))
    probabilities = np.linspace(0.2, 5, 25)[:, None, None] / max(trials)
    assert 0.02 < (stats.binom.pmf(events, trials, probabilities).prod(2) @ is_rejected).max() <= 0.055


def test_empty_poisson_arm_has_the_exact_conditional_pvalue():
    fit = wilks.fit("y ~ x", "poisson", data={"y": [0, 6], "x": [1, 0]}, offset=np.log([1, 2]))
    assert fit.test("x", 0, alternative="less").pvalue == approx((2 / 3) ** 6, rel=1e-5)


def test_odds_ratio_without_events_is_undefined():
    fit = wilks.fit("y ~ x", "binomial", data={"y": [0, 0], "x": [1, 0]}, trials=[10, 20])
    assert np.isnan([fit.estimates["x"], fit.estimate("exp(x)").value]).all()
    assert tuple(fit.interval("x")) == (-inf, inf)
    assert fit.test("x", 0).pvalue == approx(1)


def test_sparse_method_needs_events():
    with pytest.raises(wilks.DataError, match="counts or censored"):
        wilks.fit([1.0, 2.5, 4.0], "gamma").interval("shape", method="sparse")


@pytest.mark.parametrize("response", ["y", "y ~ x"])
def test_logistic_distribution_rejects_a_binary_response(response):
    with pytest.raises(wilks.DataError, match='family="bernoulli"'):
        wilks.fit(response, "logistic", data={"y": [0, 1, 1, 0, 1], "x": [1, 2, 3, 4, 5]})


def test_discrete_lifetimes_without_a_failure_have_the_exact_bound():
    fit = wilks.fit([20] * 5, "geometric", event=[0] * 5)
    assert fit.interval("p", side="upper").upper == approx(1 - 0.05 ** (1 / 100), rel=1e-4)


def test_empty_level_of_one_arm_has_the_exact_bound():
    table = {"y": list("ababc"), "arm": list("uuvvv")}
    fit = wilks.fit("y ~ arm", "categorical", data=table, counts=[6, 4, 3, 3, 4])
    upper = fit.interval("probability('c')", side="upper", at={"arm": "u"}).upper
    assert upper == approx(1 - 0.05 ** (1 / 10), rel=1e-3)


def test_risk_difference_allows_for_empty_cells():
    """The identity link puts the maximum on a constraint, where the plain profile gave 0 of 12 against 3 p = 0.03."""
    events = np.indices((7, 7)).reshape(2, -1).T
    table = {"y": events.ravel(), "x": np.tile([0, 1], 49)}
    fit = wilks.fit("y ~ x", "binomial", data=table, trials=12, link="identity", by=np.arange(98) // 2)
    is_rejected = fit.test("x", 0).pvalue < 0.05
    assert 0.01 < stats.binom(12, 0.15).pmf(events).prod(1)[is_rejected].sum() <= 0.05
    assert fit.interval("p", at={"x": 0}, side="upper").upper[3] == approx(1 - 0.05 ** (1 / 12), rel=1e-3)


def test_saturated_table_with_a_log_link_has_rstar():
    table = {"y": [2, 8], "x": [0, 1]}
    log, logit = (wilks.fit("y ~ x", "binomial", data=table, trials=12, link=link) for link in ("log", "logit"))
    assert log.test("x", 0, "rstar").pvalue == approx(logit.test("x", 0, "rstar").pvalue, rel=0.02)


def test_table_without_any_event_does_not_change_the_lr_test_of_another_group():
    table = {"y": [0, 0, 0, 5, 12, 12, 2, 8], "x": [0, 1] * 4, "study": np.arange(8) // 2}
    options = {"data": table, "trials": 12, "link": "identity", "by": "study"}
    null, fit = (wilks.fit(formula, "binomial", **options) for formula in ("y ~ 1", "y ~ x"))
    assert wilks.lr_test(null, fit).pvalue == approx(fit.test("x", 0).pvalue)
