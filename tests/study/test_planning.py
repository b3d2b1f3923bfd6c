"""Coverage, bounds, efficiency, sampling distributions and sample size, against closed forms."""

import json
import pickle
from math import inf

import numpy as np
import pytest
from pytest import approx
from scipy import special, stats

import wilks

Z = stats.norm.isf(0.025)
WEIBULL = {"shape": 2.0, "scale": 3.0}


def assert_near(result, name, expected):
    error = getattr(result, "mc_se" if name == "coverage" else f"{name}_se")
    assert getattr(result, name) == approx(expected, abs=4 * error)


def test_simulated_coverage_of_the_wald_interval_for_a_rate():
    n, result = 8, wilks.coverage("exponential", {"rate": 2}, 8, "rate", method="wald")
    ratio = stats.invgamma(n, scale=n)
    assert not result.exact
    assert_near(result, "below", ratio.cdf(1 / (1 + Z / n**0.5)))
    assert_near(result, "above", ratio.sf(1 / (1 - Z / n**0.5)))
    assert_near(result, "width", 2 * Z / n**0.5 * 2 * ratio.mean())
    assert result.coverage + result.below + result.above + result.failed == approx(1)


@pytest.mark.parametrize(("rate", "n"), [(0.3, 10), (2.0, 1), (1e4, 300)])
def test_enumerated_coverage_of_a_poisson_rate(rate, n):
    totals = np.arange(*stats.poisson(rate * n).ppf([1e-14, 1 - 1e-14]))
    covered = np.abs(totals - rate * n) <= Z * np.sqrt(totals)
    result = wilks.coverage("poisson", {"rate": rate}, n, "rate", method="wald")
    assert (result.exact, result.mc_se) == (True, 0)
    assert result.coverage == approx(stats.poisson(rate * n).pmf(totals) @ covered, abs=1e-8)
    assert result.failed == approx(np.exp(-rate * n), abs=1e-10)


def test_enumeration_finds_the_total_of_a_users_family_and_of_unequal_trials():
    custom_family = wilks.Family("x * log(t) + log1p(-t)", parameters={"t": (0, 1)}, support=(0, inf), discrete=True)
    totals, result = np.arange(1, 400), wilks.coverage(custom_family, {"t": 0.6}, 12, "t", method="wald")
    t = totals / (totals + 12)
    covered = np.abs(t - 0.6) <= Z * np.sqrt(t * (1 - t) ** 2 / 12)
    assert result.coverage == approx(stats.nbinom(12, 0.4).pmf(totals) @ covered, abs=1e-9)
    k, result = np.arange(31), wilks.coverage("binomial", {"p": 0.2}, 3, "p", method="score", trials=[4, 11, 15])
    assert result.coverage == approx(stats.binom(30, 0.2).pmf(k) @ (np.abs(k - 6) <= Z * 4.8**0.5), abs=1e-9)


def test_a_count_whose_total_is_not_sufficient_is_simulated():
    assert not wilks.coverage(
        "negative_binomial", {"size": 2}, 50, "size", "profile", replicates=50, fixed={"mean": 3}
    ).exact


def test_coverage_over_a_range_is_that_of_each_point():
    curve = wilks.coverage("bernoulli", {"p": [0.1, 0.3]}, 25, "p")
    assert (curve.over, curve.grid.tolist()) == ("p", [0.1, 0.3])
    assert curve.coverage == approx([wilks.coverage("bernoulli", {"p": p}, 25, "p").coverage for p in (0.1, 0.3)])
    assert wilks.coverage("weibull", WEIBULL, [5, 9], "shape", replicates=50).n.tolist() == [5, 9]


def test_a_one_sided_credible_bound():
    result = wilks.coverage("exponential", {"rate": 2}, 5, "rate", prior="gamma(3, 0)", side="lower", replicates=4000)
    assert result.below == 0
    assert_near(result, "above", stats.gamma(5).cdf(stats.gamma(8).ppf(0.05)))


def test_coverage_of_a_regression_at_given_covariates():
    rng = np.random.default_rng(0)
    fit = wilks.fit("y ~ x", "normal", data={"x": np.arange(8.0), "y": rng.normal(size=8)})
    result = fit.coverage("mean()", at={"x": 9.0}, method="wald", replicates=4000)
    assert result.truth == approx(fit.estimates["Intercept"] + 9 * fit.estimates["x"])
    assert_near(result, "coverage", 1 - 2 * stats.t(6).sf(Z * (6 / 8) ** 0.5))


def test_coverage_of_each_group_keeps_its_size():
    x = np.random.default_rng(0).normal(size=24)
    result = wilks.fit(x, "normal", by=["a"] * 4 + ["b"] * 20).coverage("mu", method="wald", replicates=4000)
    assert result.grid.tolist() == ["a", "b"]
    for n, fraction, error in zip((4, 20), result.coverage, result.mc_se, strict=True):
        assert fraction == approx(1 - 2 * stats.t(n - 1).sf(Z * (1 - 1 / n) ** 0.5), abs=4 * error)


def test_an_angle_near_pi_is_covered():
    result = wilks.coverage("von_mises", {"mu": 3.1, "kappa": 3}, 30, "mu", replicates=2000)
    assert_near(result, "coverage", 0.95)


def test_coverage_for_vector_rows():
    k, proportions = np.arange(31), {"p1": 0.2, "p2": 0.3, "p3": 0.5}
    result = wilks.coverage("multinomial", proportions, 3, "p1", method="wald", trials=10, replicates=4000)
    assert_near(result, "coverage", stats.binom(30, 0.2).pmf(k) @ (np.abs(k - 6) <= Z * np.sqrt(k * (1 - k / 30))))
    assert wilks.crlb("multinomial", proportions, 3, "p1 - p2", trials=10) == approx((0.5 - 0.1**2) / 30)
    fit = wilks.fit(np.random.default_rng(0).normal(size=(6, 2)), "multivariate_normal")
    result = fit.coverage(fit.names[1], method="wald", replicates=4000)
    assert_near(result, "coverage", 1 - 2 * stats.t(5).sf(Z * (5 / 6) ** 0.5))


@pytest.mark.parametrize(
    ("family", "values", "target", "options", "expected"),
    [
        ("weibull", WEIBULL, "shape", {}, 4 * 6 / np.pi**2),
        ("weibull", {"scale": 3}, "scale", {"fixed": {"shape": 2}}, 9 / 4),
        ("normal", {"mu": 1e9, "sigma": 2}, "quantile(0.975)", {}, 4 + 2 * Z**2),
        ("cauchy", {"loc": 0, "scale": 3}, "loc", {}, 18),
        ("laplace", {"loc": 1, "scale": 3}, "loc", {}, 9),
        ("binomial", {"p": 0.2}, "p", {"trials": 8}, 0.02),
        ("pareto", {"shape": 3, "scale": 1}, "shape", {}, 9),
        ("gpd", {"scale": 1, "shape": -0.4}, "shape", {}, 0.36),
        ("gamma", {"shape": 0.05, "rate": 1}, "shape", {}, 1 / (special.polygamma(1, 0.05) - 20)),
        (stats.rayleigh, {"scale": 2}, "scale", {"fixed": {"loc": 0}}, 1),
    ],
)
def test_cramer_rao_bound(family, values, target, options, expected):
    assert wilks.crlb(family, values, 20, target, **options) == approx(expected / 20, rel=1e-5)


def test_efficiency_of_the_median():
    result = wilks.efficiency(np.median, "logistic", {"loc": 0, "scale": 1}, 3, "loc")
    assert_near(result, "bias", 0)
    assert_near(result, "efficiency", 1 / (2 * special.polygamma(1, 2)))


def test_efficiency_where_there_is_no_bound():
    result = wilks.efficiency("mle", "uniform", {"upper": 1}, 9, "upper", fixed={"lower": 0})
    assert_near(result, "bias", -0.1)
    assert_near(result, "mse", 2 / 110)
    assert np.isnan(result.efficiency)
    assert "does not hold" in result.notes[0]


def test_simulated_estimates_follow_the_exact_distribution():
    sampling = wilks.sampling_distribution("normal", {"mu": 0, "sigma": 2}, 6, "sigma")
    assert stats.kstest(sampling.simulate(), stats.chi(5, scale=2 / 6**0.5).cdf).pvalue > 0.001
    assert sampling.exact.cdf(1.5) == approx(stats.chi(5, scale=2 / 6**0.5).cdf(1.5))
    assert sampling.asymptotic.var() == approx(4 / 12)


def test_likelihood_curves():
    grid, curves, maxima = wilks.sampling_distribution("exponential", {"rate": 2}, 9, "rate").likelihood_curves(4)
    ratio = grid / maxima[:, None]
    assert curves == approx(9 * (np.log(ratio) - ratio + 1), abs=1e-6)
    nonregular = wilks.sampling_distribution("uniform", {"upper": 2}, 9, "upper", fixed={"lower": 0})
    grid, curves, maxima = nonregular.likelihood_curves(4)
    ratio = grid / maxima[:, None]
    assert curves == approx(np.where(ratio >= 1, -9 * np.log(ratio), -inf))


@pytest.mark.parametrize("half_width", [1.0, 0.3, 0.01])
def test_sample_size_of_the_t_interval(half_width):
    n = np.arange(2, 50_000)
    widths = stats.t.isf(0.025, n - 1) * np.exp(special.gammaln(n / 2) - special.gammaln((n - 1) / 2))
    expected = n[np.argmax(widths * np.sqrt(2 / (n - 1) / n) <= half_width)]
    result = wilks.sample_size("normal", {"mu": 0, "sigma": 1}, "mu", half_width, replicates=4000)
    assert result == approx(expected, abs=np.ceil(4 * result.mc_se))
    assert result.half_width <= half_width


def test_sample_size_by_enumeration_and_for_a_nonregular_model():
    def compute_half_width(n):
        k = np.arange(n + 1)
        upper = np.nan_to_num(stats.beta.isf(0.025, k + 1, n - k), nan=1)
        return stats.binom(n, 0.1).pmf(k) @ (upper - 1 + upper[::-1]) / 2

    n = wilks.sample_size("bernoulli", {"p": 0.1}, "p", 0.04)
    assert compute_half_width(n) <= 0.04 < compute_half_width(n - 1)
    n = wilks.sample_size("uniform", {"upper": 1}, "upper", 0.02, fixed={"lower": 0})
    assert n == next(k for k in range(1, 200) if k / (k + 1) * (0.05 ** (-1 / k) - 1) / 2 <= 0.02)


def test_results_print_pickle_and_become_json():
    results = {
        "Coverage of the 95% interval for shape": wilks.coverage("weibull", WEIBULL, 9, "shape", replicates=50),
        "Cramér-Rao bound": wilks.efficiency("moments", "weibull", WEIBULL, 9, "shape", replicates=50),
        "asymptotic": wilks.sampling_distribution("weibull", WEIBULL, 9, "shape"),
        "385": wilks.sample_size("normal", {"mu": 0, "sigma": 1}, "mu", 0.1, method="wald"),
    }
    for text, result in results.items():
        unpickled = pickle.loads(pickle.dumps(result))
        assert text in repr(unpickled)
        assert json.loads(json.dumps(unpickled.to_dict(), allow_nan=False)) == result.to_dict()


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: wilks.coverage("weibull", {"shape": 2}, 10, "shape"), wilks.DataError, "value for scale"),
        (lambda: wilks.coverage("weibull", WEIBULL, 2.5, "shape"), wilks.DataError, "n must be"),
        (lambda: wilks.coverage("weibull", WEIBULL, 10**9, "shape"), wilks.DataError, "cannot be simulated"),
        (lambda: wilks.coverage("weibull", WEIBULL, 1, "shape", replicates=9), wilks.NoMaximumError, "weibull|equal"),
        (lambda: wilks.coverage("weibull", {"shape": [1, 2], "scale": 1}, [5, 6], "shape"), wilks.DataError, "One of"),
        (lambda: wilks.coverage("binomial", {"p": 0.5}, 10, "p"), wilks.DataError, "trials"),
        (lambda: wilks.coverage("uniform", {"lower": 2, "upper": 1}, 9, "upper"), wilks.DataError, "empty"),
        (lambda: wilks.coverage("pareto", WEIBULL, 9, "scale", "wald", replicates=9), wilks.NonRegularError, "regular"),
        (lambda: wilks.crlb("weibull", WEIBULL, 9, "shape", fixed={"scale": 1}), wilks.DataError, "fixed at 1"),
        (lambda: wilks.crlb("pareto", WEIBULL, 9, "scale"), wilks.NonRegularError, "does not hold"),
        (lambda: wilks.crlb("gpd", {"scale": 1, "shape": -0.7}, 9, "shape"), wilks.NonRegularError, "does not hold"),
        (lambda: wilks.efficiency(np.sort, "weibull", WEIBULL, 9, "shape"), wilks.DataError, "one number"),
        (lambda: wilks.sample_size("weibull", WEIBULL, "shape", -1), wilks.DataError, "half_width"),
        (lambda: wilks.fit([0, 0], "poisson").coverage("rate"), wilks.NonRegularError, "boundary"),
    ],
)
def test_invalid_arguments_raise(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_exact_distribution_endpoints_are_attainable_estimates():
    assert wilks.sampling_distribution("poisson", {"rate": 2}, 5, "rate").exact.ppf(0) == 0
    assert wilks.sampling_distribution("geometric", {"p": 0.2}, 5, "p").exact.ppf(1) == 1


def test_a_sampling_distribution_pickles_once_it_has_been_used():
    result = wilks.sampling_distribution("uniform", {"lower": 0, "upper": 1}, 5, "upper")
    assert result.exact.mean() == approx(5 / 6)
    assert pickle.loads(pickle.dumps(result)).exact.mean() == approx(5 / 6)


def test_a_parameter_called_n_can_be_combined_with_a_grid():
    result = wilks.coverage(stats.nbinom, {"n": 3, "p": [0.2, 0.5]}, 20, "p", "wald", replicates=4)
    assert (result.over, list(result.truth), list(result.n)) == ("p", approx([0.2, 0.5]), [20, 20])


@pytest.mark.parametrize(("target", "replicates", "message"), [("2", 10, "does not depend"), ("mu", "a", "replic")])
def test_sample_size_errors_name_the_invalid_argument(target, replicates, message):
    with pytest.raises(wilks.DataError, match=message):
        wilks.sample_size("normal", {"mu": 0, "sigma": 2}, target, 0.1, replicates=replicates)
