"""Exact intervals, tests and sampling distributions, checked against textbook formulas and by simulated coverage."""

import math

import numpy as np
import pandas as pd
import pytest
import scipy
import statsmodels.formula.api as smf
from catalog_examples import EXAMPLES
from packaging.version import Version
from pytest import approx
from scipy import stats

import wilks
from wilks.inference.exact.sampling_distribution import build_exact_distribution
from wilks.inference.targets import build_quantity

X = np.array([2.3, 0.4, 1.9, 5.2, 0.7, 3.1, 1.2])
COUNTS = np.array([3, 1, 1, 6, 2, 4, 1])
N, TAILS = len(X), np.array([0.025, 0.975])


def compute_exact_limits(fit, target, **options):
    interval = fit.interval(target, **options)
    assert np.all(interval.method == "exact")
    return np.array(tuple(interval))


def test_normal_theory():
    fit, s = wilks.fit(X, "normal"), X.std(ddof=1)
    assert compute_exact_limits(fit, "mu") == approx(tuple(stats.ttest_1samp(X, 0).confidence_interval()))
    assert compute_exact_limits(fit, "sigma**2") == approx((N - 1) * s**2 / stats.chi2.isf(TAILS, N - 1))
    factors = stats.nct.ppf(TAILS, N - 1, stats.norm.ppf(0.1) * N**0.5) / N**0.5
    assert compute_exact_limits(fit, "quantile(0.1)") == approx(X.mean() + factors * s)
    assert compute_exact_limits(wilks.fit(np.exp(X), "lognormal"), "quantile(0.1)") == approx(
        np.exp(X.mean() + factors * s)
    )
    shifted = stats.ttest_1samp(X - COUNTS, 0).confidence_interval()
    assert compute_exact_limits(wilks.fit(X, "normal", offset=COUNTS), "mu") == approx(tuple(shifted))
    peer, actual = stats.ttest_1samp(X, 1, alternative="greater"), fit.test("mean()", 1, alternative="greater")
    assert (actual.statistic, actual.pvalue) == approx((peer.statistic, peer.pvalue))


def test_counts():
    total = COUNTS.sum()
    garwood = stats.chi2.ppf(TAILS, [2 * total, 2 * total + 2]) / 2
    poisson = wilks.fit(COUNTS, "poisson")
    assert compute_exact_limits(poisson, "rate") == approx(garwood / N)
    assert compute_exact_limits(poisson, "cdf(0)") == approx(np.exp(-garwood / N)[::-1])
    assert compute_exact_limits(poisson, "quantile(0.9)") == approx(stats.poisson.ppf(0.9, garwood / N))
    assert compute_exact_limits(wilks.fit(COUNTS, "poisson", offset=np.log(X)), "rate") == approx(garwood / X.sum())
    trials = np.array([5, 9, 1, 6, 20, 4, 7])
    limits = np.array(stats.binomtest(total, trials.sum()).proportion_ci())
    assert compute_exact_limits(wilks.fit(COUNTS, "binomial", trials=trials), "p / (1 - p)", method="exact") == approx(
        limits / (1 - limits)
    )
    low, high = compute_exact_limits(wilks.fit(COUNTS, "geometric"), "p")
    assert (stats.nbinom.cdf(total - N, N, low), stats.nbinom.sf(total - N - 1, N, high)) == approx((0.025, 0.025))


@pytest.mark.parametrize("trials", [1e12, 1e15])
def test_very_large_counts(trials):
    # Before version 1.17, SciPy's betainc is itself wrong by 0.001 at 1e15 trials.
    tolerance = 1e-2 if trials == 1e15 and Version(scipy.__version__) < Version("1.17") else 1e-5
    limits = compute_exact_limits(wilks.fit(0.3 * trials, "binomial", trials=trials), "p")
    assert (limits - 0.3) / (stats.norm.isf(0.025) * math.sqrt(0.21 / trials)) == approx([-1, 1], abs=tolerance)


def test_rare_events_in_very_many_trials():
    rare = compute_exact_limits(wilks.fit(1000, "binomial", trials=1e12), "p")
    assert rare * 1e12 == approx(stats.chi2.ppf(TAILS, [2000, 2002]) / 2)


def test_a_group_that_failed_leaves_the_others_exact():
    with pytest.warns(UserWarning, match="could not be fitted"):
        fit = wilks.fit([5, 5, 5, 1, 2, 3], "normal", by=[0, 0, 0, 1, 1, 1])
    assert fit.interval("exp(mu)").upper[1] == approx(math.exp(2 + stats.t.isf(0.025, 2) / 3**0.5))


def test_boundaries():
    limit = 0.025 ** (1 / 20)
    assert compute_exact_limits(wilks.fit([0] * 20, "bernoulli"), "p") == approx([0, 1 - limit])
    assert compute_exact_limits(wilks.fit([1] * 20, "bernoulli"), "logit(p)") == approx(
        [math.log(limit / (1 - limit)), math.inf]
    )
    assert compute_exact_limits(wilks.fit([1] * 20, "geometric"), "mean()") == approx([1, 1 / limit])
    assert compute_exact_limits(wilks.fit([0] * 20, "poisson"), "1 / rate") == approx([-1 / math.log(limit), math.inf])
    assert wilks.fit([0] * 20, "poisson").test("rate", 0).pvalue == 1


def test_support_endpoints():
    uniform, distance = wilks.fit(X, "uniform"), np.ptp(X) * (0.05 ** (-1 / (N - 1)) - 1)
    assert compute_exact_limits(uniform, "upper") == approx([X.max(), X.max() + distance])
    assert compute_exact_limits(uniform, "lower") == approx([X.min() - distance, X.min()])
    assert [uniform.test("upper", v).pvalue for v in (5.1, 5.2, 5.2 + distance)] == approx([0, 1, 0.05])
    assert [uniform.test("lower", v).pvalue for v in (0.5, 0.4, 0.4 - distance)] == approx([0, 1, 0.05])
    total = np.log(X / X.min()).sum()
    assert compute_exact_limits(wilks.fit(X, "pareto"), "shape") == approx(
        stats.chi2.ppf(TAILS, 2 * N - 2) / (2 * total)
    )


def test_counts_are_repeated_rows():
    aggregated, repeated = wilks.fit(X, "normal", counts=COUNTS), wilks.fit(np.repeat(X, COUNTS), "normal")
    assert compute_exact_limits(aggregated, "cdf(1)") == approx(compute_exact_limits(repeated, "cdf(1)"))


CONTINUOUS = [
    ("normal", (), "mu", lambda distribution: distribution.mean()),
    ("normal", ("sigma",), "cdf(1)", lambda distribution: distribution.cdf(1)),
    ("normal", ("mu",), "quantile(0.2)", lambda distribution: distribution.ppf(0.2)),
    ("normal", (), "1 - 2 * mu + sigma", lambda distribution: 1 - 2 * distribution.mean() + distribution.std()),
    ("lognormal", (), "survival(3)", lambda distribution: distribution.sf(3)),
    ("exponential", (), "rate", lambda distribution: 1 / distribution.mean()),
    ("gamma", ("shape",), "quantile(0.9)", lambda distribution: distribution.ppf(0.9)),
    ("weibull", ("shape",), "survival(2)", lambda distribution: distribution.sf(2)),
    ("rayleigh", (), "sd()", lambda distribution: distribution.std()),
    ("laplace", ("loc",), "sd()", lambda distribution: distribution.std()),
    ("inverse_gaussian", (), "shape", lambda distribution: distribution.mean() ** 3 / distribution.var()),
    ("uniform", (), "quantile(0.3)", lambda distribution: distribution.ppf(0.3)),
    ("uniform", (), "sd()", lambda distribution: distribution.std()),
    ("uniform", (), "upper", lambda distribution: distribution.ppf(1)),
    ("uniform", ("upper",), "mean()", lambda distribution: distribution.mean()),
    ("pareto", (), "scale", lambda distribution: distribution.ppf(0)),
    ("pareto", ("shape",), "mean()", lambda distribution: distribution.mean()),
    ("pareto", ("scale",), "quantile(0.5)", lambda distribution: distribution.median()),
]


@pytest.mark.parametrize(("name", "fixed", "target", "truth"), CONTINUOUS)
def test_bounds_have_nominal_coverage_and_agree_with_tests(name, fixed, target, truth):
    example, replicates = EXAMPLES[name], 4000
    fixed, truth = {key: example.values[key] for key in fixed}, truth(example.distribution)
    fits = wilks.fit(example.distribution.rvs((replicates, 4), random_state=7), name, axis=1, fixed=fixed)
    for side, alternative in (("both", "two-sided"), ("lower", "greater"), ("upper", "less")):
        low, high = compute_exact_limits(fits, target, level=0.8, side=side)
        missed = (low > truth) | (high < truth)
        assert missed.mean() == approx(0.2, abs=4 * math.sqrt(0.16 / replicates))
        assert np.array_equal(fits.test(target, truth, alternative=alternative).pvalue < 0.2, missed)


@pytest.mark.parametrize(
    ("name", "options", "target"),
    [("poisson", {}, "sd()"), ("binomial", {"trials": 9}, "p"), ("geometric", {}, "mean()"),
     ("negative_binomial", {"fixed": {"size": 2.5}}, "mean")],
)  # fmt: skip
def test_tests_of_counts_agree_with_their_intervals(name, options, target):
    fit = wilks.fit(COUNTS, name, **options)
    for method in ("auto", "exact"):
        pvalues = [fit.test(target, limit, method).pvalue for limit in fit.interval(target, method=method)]
        assert pvalues == approx([0.05, 0.05], rel=1e-4 if method == "auto" else 1e-6)


@pytest.mark.parametrize(
    ("name", "target", "options"),
    [
        ("lognormal", "mu", {"event": [1, 1, 0, 1, 1, 0, 1], "fixed": {"sigma": 1}}),
        ("normal", "mu", {"truncate": (None, 9)}),
        ("normal", "mu**2 + sigma", {}),
        ("normal", "sigma**2 / (mu - 40)", {}),
        ("normal", "mu + sigma * floor(mu)", {}),
        ("lognormal", "mean()", {}),
        ("gamma", "shape", {"fixed": {"rate": 1}}),
        ("weibull", "scale", {}),
        ("exponential", "rate", {"estimator": "spacing"}),
    ],
)
def test_no_exact_interval_is_claimed_where_there_is_none(name, target, options):
    with pytest.raises(wilks.WilksError, match="exact"):
        wilks.fit(X, name, **options).interval(target, method="exact")


def test_linear_model():
    table = pd.DataFrame({"y": X, "a": COUNTS, "b": np.arange(N) % 3})
    fit, peer = wilks.fit("y ~ a + b", "normal", data=table), smf.ols("y ~ a + b", table).fit()
    assert compute_exact_limits(fit, "a") == approx(peer.conf_int().loc["a"].to_numpy())
    assert compute_exact_limits(fit, "exp(a - 2 * b)") == approx(np.exp(peer.t_test("a - 2 * b").conf_int()[0]))
    assert fit.test("b", 0).pvalue == approx(peer.pvalues["b"])
    assert compute_exact_limits(fit, "sigma") == approx(np.sqrt(peer.ssr / stats.chi2.isf(TAILS, N - 3)))
    at = {"a": 2.0, "b": 5.0}
    prediction = peer.get_prediction(pd.DataFrame([at]))
    assert compute_exact_limits(fit, "mean()", at=at) == approx(prediction.conf_int()[0])
    factors = stats.nct.ppf(TAILS, N - 3, stats.norm.ppf(0.9) * peer.scale**0.5 / prediction.se_mean[0])
    assert compute_exact_limits(fit, "quantile(0.9)", at=at) == approx(
        prediction.predicted_mean[0] + factors * prediction.se_mean[0]
    )
    assert fit.interval("a * b").method != "exact"
    logged = wilks.fit("y ~ a + b", "lognormal", data=table.assign(y=np.exp(X)))
    assert compute_exact_limits(logged, "quantile(0.5)", at=at) == approx(np.exp(prediction.conf_int()[0]))


def build_sampling_distribution(name, n, target, fixed=()):
    example = EXAMPLES[name]
    fit = wilks.fit(
        example.distribution.ppf([0.2, 0.8]), name, fixed={k: example.values[k] for k in fixed}, **example.options
    )
    quantity = build_quantity(fit.solution.model, target)
    return build_exact_distribution(fit.family, example.values, n, quantity, example.trials or 1)


@pytest.mark.parametrize(
    ("name", "n", "target", "fixed", "expected"),
    [
        ("normal", 5, "mu", (), stats.norm(1.5, 2 / 5**0.5)),
        ("normal", 5, "sigma**2", (), stats.chi2(4, scale=4 / 5)),
        ("lognormal", 5, "exp(mu)", (), stats.lognorm(0.7 / 5**0.5, scale=math.exp(0.5))),
        ("exponential", 5, "rate", (), stats.invgamma(5, scale=2)),
        ("exponential", 2, "rate", (), stats.invgamma(2, scale=0.8)),
        ("bernoulli", 8, "8 * p", (), stats.binom(8, 0.3)),
        ("binomial", 4, "80 * (1 - p)", (), stats.binom(80, 0.7)),
        ("poisson", 4, "4 * rate", (), stats.poisson(26)),
        ("uniform", 5, "upper", ("lower",), stats.beta(5, 1, 1, 2.5)),
        ("pareto", 5, "scale", (), stats.pareto(17.5, scale=2)),
        ("pareto", 5, "shape", (), stats.invgamma(4, scale=17.5)),
    ],
)
def test_sampling_distributions(name, n, target, fixed, expected):
    distribution, levels = build_sampling_distribution(name, n, target, fixed), np.array([0.01, 0.4, 0.9])
    points = expected.ppf(levels)
    assert distribution.ppf(levels) == approx(points)
    assert distribution.cdf(points) == approx(expected.cdf(points))
    assert (distribution.mean(), distribution.var()) == approx((expected.mean(), expected.var()))


def test_no_sampling_distribution_without_a_pivot():
    assert build_sampling_distribution("weibull", 5, "shape") is None


def test_many_groups_with_repeated_counts():
    rng = np.random.default_rng(1)
    trials = rng.integers(1, 6, 200)
    successes = rng.binomial(trials, 0.4)
    lower, upper = wilks.fit(successes, "binomial", trials=trials, by=np.arange(200)).interval("p")
    assert lower == approx(np.nan_to_num(stats.beta.ppf(0.025, successes, trials - successes + 1)))
    assert upper == approx(np.nan_to_num(stats.beta.isf(0.025, successes + 1, trials - successes), nan=1))
