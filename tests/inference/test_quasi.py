"""Default intervals and tests for overdispersed counts."""

from math import inf

import numpy as np
import pytest
from pytest import approx
from scipy import special, stats

import wilks

COUNTS = np.array([0, 14, 3, 9, 1, 22, 6, 2, 17, 5, 11, 0])
REPLICATE_COUNT = 2000


def assert_covers(interval, truth):
    assert 0.935 - 0.012 < np.mean((interval.lower <= truth) & (truth <= interval.upper)) < 0.97


def test_limits_solve_the_scaled_deviance_equation():
    fit, mean, n = wilks.fit(COUNTS, "poisson"), COUNTS.mean(), len(COUNTS)
    interval = fit.interval("rate")
    limits, dispersion = np.array(tuple(interval)), COUNTS.var() / (1 - 1 / n) ** 2 / mean
    assert interval.method == "quasi"
    t, excess_skewness = stats.t.ppf(0.975, n - 1), (dispersion - 1) / np.sqrt(dispersion * n * mean)
    roots = np.array([np.roots([excess_skewness / 4, 1, -t]).max(), t + excess_skewness * t**2 / 2])
    assert 2 * n * special.kl_div(mean, limits) / dispersion == approx(roots**2, rel=1e-5)
    assert [fit.test("rate", limit).pvalue for limit in limits] == approx([0.05, 0.05], rel=1e-4)


def test_upper_bound_covers_skewed_counts():
    """A sample with a low mean also shows too little dispersion, so a symmetric root covers 85%."""
    counts = np.random.default_rng(1).negative_binomial(0.5, 0.2, (REPLICATE_COUNT, 20))
    assert 0.88 < np.mean(wilks.fit(counts, "poisson", axis=1).interval("rate", 0.9, side="upper").upper >= 2) < 0.93


def test_explicit_method_assumes_the_family():
    expected = stats.gamma.ppf([0.025, 0.975], COUNTS.sum() + np.arange(2)) / len(COUNTS)
    assert tuple(wilks.fit(COUNTS, "poisson").interval("rate", method="exact")) == approx(expected)


def test_other_forms_of_the_same_model_agree():
    custom = wilks.Family("x * log(rate) - rate - lgamma(x + 1)", {"rate": (0, inf)}, (0, inf), discrete=True)
    values, frequencies = np.unique(COUNTS, return_counts=True)
    expected = approx(tuple(wilks.fit(COUNTS, "poisson").interval("rate")), rel=1e-5)
    assert tuple(wilks.fit(COUNTS, custom).interval("rate")) == expected
    assert tuple(wilks.fit(values, "poisson", counts=frequencies).interval("rate")) == expected
    assert tuple(wilks.fit("y ~ 1", "poisson", data={"y": COUNTS}).interval("exp(Intercept)")) == expected
    grouped = wilks.fit([COUNTS, COUNTS * 0 + 4], "poisson", axis=1).interval("rate")
    assert list(grouped.method) == ["quasi", "exact"]
    assert (grouped.lower[0], grouped.upper[0]) == expected


@pytest.mark.parametrize("family", ["poisson", "binomial"])
def test_overdispersed_regression_covers(family):
    rng, x = np.random.default_rng(3), np.tile(np.linspace(-1.5, 1.5, 40), REPLICATE_COUNT)
    if family == "poisson":
        y, options = rng.negative_binomial(2, 2 / (2 + np.exp(2 + x / 2))), {}
    else:
        trials = rng.integers(3, 40, len(x))
        y, options = rng.binomial(trials, rng.beta(*5 * special.expit([x / 2, -x / 2]))), {"trials": trials}
    fit = wilks.fit("y ~ x", family, data={"y": y, "x": x}, by=np.arange(len(x)) // 40, **options)
    assert_covers(fit.interval("x"), 0.5)


@pytest.mark.parametrize("rate", [0.05, 8])
def test_equidispersed_counts_keep_their_exact_interval(rate):
    fit = wilks.fit(np.random.default_rng(4).poisson(rate, (REPLICATE_COUNT, 40)), "poisson", axis=1)
    interval, exact = fit.interval("rate"), fit.interval("rate", method="exact")
    assert np.mean(interval.method == "quasi") < 2.5 / 39 + 0.015  # The level of the test, and 3 Monte Carlo errors.
    assert np.mean(interval.upper - interval.lower) < 1.03 * np.mean(exact.upper - exact.lower)


def test_single_trials_show_no_dispersion():
    y = np.random.default_rng(5).integers(0, 2, (200, 30))
    assert set(wilks.fit(y, "binomial", trials=1, axis=1).interval("p").method) == {"exact"}


@pytest.mark.parametrize("estimator", ["mle", "firth"])
def test_level_without_counts_gets_a_wider_limit(estimator):
    table = {"y": np.r_[COUNTS, 0, 0, 0], "x": np.repeat([0, 1], [len(COUNTS), 3])}
    fit = wilks.fit("y ~ x", "poisson", data=table, estimator=estimator)
    interval = fit.interval("x")
    assert interval.method == "quasi"
    assert interval.upper > fit.interval("x", method="profile").upper + 1
    assert fit.test("x", interval.upper).pvalue == approx(0.05, rel=1e-3)


def test_quasi_method_needs_poisson_or_binomial_counts():
    with pytest.raises(wilks.DataError, match="Poisson or binomial"):
        wilks.fit(COUNTS, "negative_binomial").interval("mean", method="quasi")


@pytest.mark.parametrize("row_count", [10, 30])
def test_mild_overdispersion_covers(row_count):
    counts = np.random.default_rng(6).negative_binomial(30, 0.6, (20_000, row_count))
    lower, upper = wilks.fit(counts, "poisson", axis=1).interval("rate")
    assert 0.935 < np.mean((lower <= 20) & (upper >= 20)) < 0.97


@pytest.mark.parametrize("is_censored", [False, True])
def test_incomplete_overdispersed_counts_cover(is_censored):
    rng, x = np.random.default_rng(7), np.tile(np.linspace(-1, 1, 40), REPLICATE_COUNT // 2)
    y = rng.negative_binomial(3, 0.25, 2 * len(x))
    y = y[: len(x)] if is_censored else y[y > 4][: len(x)]
    options = {"event": y <= 10} if is_censored else {"truncate": (4, None)}
    data = {"y": np.minimum(y, 10) if is_censored else y, "x": x}
    lower, upper = wilks.fit("y ~ x", "poisson", data=data, by=np.arange(len(x)) // 40, **options).interval("x")
    assert 0.935 - 0.012 < np.mean((lower <= 0) & (upper >= 0)) < 0.97 + 0.012  # Two Monte Carlo errors.


def test_uninformative_censoring_or_truncation_changes_nothing():
    expected = tuple(wilks.fit(COUNTS, "poisson").interval("rate"))
    assert tuple(wilks.fit(COUNTS, "poisson", truncate=(None, 200)).interval("rate")) == approx(expected, rel=1e-5)
    unit_bins = wilks.between(COUNTS - 1, COUNTS)
    assert tuple(wilks.fit(unit_bins, "poisson").interval("rate")) == approx(expected, rel=1e-5)


def test_joint_fit_keeps_the_dispersion_of_each_component():
    fits = {"counts": wilks.fit(COUNTS, "poisson"), "waits": wilks.fit([1.0, 2.0, 6.0, 4.0], "gamma")}
    joint = wilks.fit_joint(fits)
    assert tuple(joint.interval("counts_rate")) == approx(tuple(fits["counts"].interval("rate")), rel=1e-4)
    assert tuple(joint.interval("waits_shape")) == approx(tuple(fits["waits"].interval("shape")), rel=1e-3)
    assert any("overdispersed" in note for note in joint.notes)


def test_joint_fit_of_overdispersed_counts_covers():
    rng, shape = np.random.default_rng(8), (REPLICATE_COUNT // 2, 20)
    samples = {"a": rng.negative_binomial(2, 0.2, shape), "b": rng.poisson(8, shape)}
    fits = {label: wilks.fit(counts, "poisson", axis=1) for label, counts in samples.items()}
    shared, separate = wilks.fit_joint(fits, "rate"), wilks.fit_joint(fits)
    assert_covers(shared.interval("rate"), 8)
    assert np.mean(separate.test(["a_rate", "b_rate"], 8).pvalue < 0.05) == approx(0.05, abs=0.025)


def test_overdispersed_multinomial_covers():
    rng = np.random.default_rng(4)
    counts = rng.multinomial(rng.integers(10, 50, 12_000), rng.dirichlet([2, 3, 5], 12_000))
    fit = wilks.fit(counts, "multinomial", by=np.arange(12_000) // 20)
    assert_covers(fit.interval("p1"), 0.2)
    assert_covers(fit.interval("p3 - p2"), 0.2)


@pytest.mark.parametrize("trials", [1, 30])
def test_homogeneous_multinomial_usually_keeps_its_exact_interval(trials):
    counts = np.random.default_rng(4).multinomial(trials, [0.02, 0.28, 0.7], 12_000)
    methods = wilks.fit(counts, "multinomial", by=np.arange(12_000) // 30).interval("p2").method
    assert np.mean(methods == "exact") > (0.92 if trials > 1 else 0.999)


@pytest.mark.parametrize(
    ("family", "population", "options"),
    [("poisson", stats.nbinom(5, 0.2), {}), ("binomial", stats.betabinom(40, 3, 5), {"trials": 40})],
)
def test_prediction_interval_allows_for_dispersion(family, population, options):
    fit = wilks.fit(population.rvs((200, 25), random_state=2), family, axis=1, **options)
    lower, upper = fit.predict().prediction_interval(0.9)
    assert 0.89 < np.mean(population.cdf(upper) - population.cdf(lower - 1)) < 0.94
