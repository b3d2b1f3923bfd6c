"""Mixtures with rival maxima, kinks and free endpoints, against direct maximization and closed forms."""

import numpy as np
import pytest
from pytest import approx
from scipy import optimize, stats

import wilks

NORMALS = wilks.mixture(["normal", "normal"])
NORMAL_LAPLACE = wilks.mixture(["normal", "laplace"])


@pytest.fixture
def rng():
    return np.random.default_rng(5)


def maximize_loglik(compute_loglik, start):
    options = {"xatol": 1e-7, "fatol": 1e-9, "maxfev": 4000}
    with np.errstate(all="ignore"):
        return -optimize.minimize(lambda p: -compute_loglik(*p), start, method="Nelder-Mead", options=options).fun


def compute_normal_density(x, mu, sigma):
    return np.exp(-(((x - mu) / sigma) ** 2) / 2) / (sigma * np.sqrt(2 * np.pi))


def test_interval_and_test_allow_for_exchanged_components():
    """Far apart, each cluster is one component's sample, so both assignments have closed-form maxima.

    The deficit of the lower one counts half, so it enters the squared root once and not twice.
    """
    quantiles = stats.logistic.ppf((np.arange(21) + 0.5) / 21)
    first, second = quantiles, 100 + quantiles + 0.03 * quantiles**3
    fit = wilks.fit(np.r_[first, second], NORMAL_LAPLACE)

    def compute_loglik(normal_rows, laplace_rows):
        laplace = stats.laplace.logpdf(laplace_rows, *stats.laplace.fit(laplace_rows))
        return stats.norm.logpdf(normal_rows, *stats.norm.fit(normal_rows)).sum() + laplace.sum()

    deficit = compute_loglik(first, second) - compute_loglik(second, first)
    half_width = second.std() * np.sqrt(np.expm1((stats.chi2.ppf(0.95, 1) - deficit) / 21))
    assert fit.interval("mu_1").upper == approx(second.mean() + half_width, abs=1e-3)
    assert fit.test("mu_1", 50).pvalue == approx(stats.chi2.sf(deficit, 1), rel=1e-3)
    assert fit.test("mu_1", second.mean() + half_width).pvalue == approx(0.05, abs=1e-4)
    assert fit.interval("mu_1", 0.2).upper < 1


def test_censored_mixture_with_a_kink_matches_direct_maximization(rng):
    life = np.r_[rng.normal(0, 1, 30), rng.laplace(5, 1, 50)]
    x, event = np.minimum(life, 5.5), life < 5.5

    def compute_loglik(mu, sigma, loc, scale, weight):
        densities = (
            weight * compute_normal_density(x, mu, sigma) + (1 - weight) * np.exp(-abs(x - loc) / scale) / 2 / scale
        )
        survival = 1 - np.exp((5.5 - loc) / scale) / 2 if loc > 5.5 else np.exp((loc - 5.5) / scale) / 2
        return np.log(
            np.where(event, densities, weight * stats.norm.sf(5.5, mu, sigma) + (1 - weight) * survival)
        ).sum()

    fit = wilks.fit(x, NORMAL_LAPLACE, event=event)
    assert fit.loglik == approx(maximize_loglik(compute_loglik, list(fit.estimates.values())), abs=1e-6)


def test_pareto_tail_starts_at_the_best_row(rng):
    x = np.r_[rng.lognormal(0, 0.5, 40), 3 * (1 + rng.pareto(2, 20))]
    scales, logs = np.sort(x)[30:50, None], np.log(x)
    memberships = 0.9 * (x >= scales)
    for _ in range(200):  # EM, for each candidate scale.
        weight, body = memberships.mean(1, keepdims=True), (1 - memberships) / (1 - memberships).sum(1, keepdims=True)
        mu = (body * logs).sum(1, keepdims=True)
        sigma = np.sqrt((body * (logs - mu) ** 2).sum(1, keepdims=True))
        shape = 60 * weight / (memberships * np.log(x / scales)).sum(1, keepdims=True)
        tail = weight * shape * (scales / x) ** shape * (x >= scales)
        densities = tail + (1 - weight) * compute_normal_density(logs, mu, sigma)
        memberships = tail / densities
    logliks = np.log(densities / x).sum(1)
    fit = wilks.fit(x, wilks.mixture(["lognormal", "pareto"]))
    assert (fit.status, fit.estimates["scale_2"]) == ("non_regular", scales[logliks.argmax(), 0])
    assert fit.loglik == approx(logliks.max(), abs=1e-6)
    assert fit.interval("scale_2").upper == approx(scales[logliks > logliks.max() + np.log(0.05)].max())


def test_separate_uniform_component_has_the_exact_endpoint_interval(rng):
    peak, background = rng.normal(-50, 1, 25), rng.uniform(0, 10, 30)
    fit = wilks.fit(np.r_[peak, background], wilks.mixture(["normal", "uniform"]), fixed={"lower_2": 0})
    maximum = background.max()
    assert tuple(fit.interval("upper_2")) == approx((maximum, maximum * 0.05 ** (-1 / 30)), rel=2e-4)
    assert fit.interval("upper_2", 0.9, side="upper").upper == approx(maximum * 0.1 ** (-1 / 30), rel=2e-4)
    assert fit.test("upper_2", 1.05 * maximum).pvalue == approx(1.05**-30, rel=2e-3)
    assert fit.test("upper_2", 0.99 * maximum).pvalue < 1e-6
    assert tuple(fit.interval("mu_1")) == approx(stats.t.interval(0.95, 24, peak.mean(), stats.sem(peak)), abs=0.005)
    assert np.isnan(fit.se["upper_2"])


def test_known_errors_give_ordered_weighted_means(rng):
    errors = rng.uniform(0.5, 2, 30)
    x = rng.normal(np.repeat([50, 0], 15), errors)
    fit = wilks.fit(x, NORMALS, fixed={"sigma_1": errors, "sigma_2": errors.copy()})
    expected = [np.average(x[rows], weights=errors[rows] ** -2) for rows in (slice(15, None), slice(15))]
    assert list(fit.estimates.values()) == approx([*expected, 0.5], abs=1e-5)
    assert wilks.lr_test(wilks.fit(x, "normal", fixed={"sigma": errors}), fit, replicates=9, rng=1).pvalue == 0.1


def test_weight_that_is_known_by_row_enters_the_likelihood(rng):
    table = {"x": rng.normal(np.repeat([50, 0], 15), 1), "prior": np.repeat([0.9, 0.3], 15)}
    fit = wilks.fit("x", NORMALS, data=table, fixed={"weight_1": "prior"})
    expected = sum(stats.norm.logpdf(rows, *stats.norm.fit(rows)).sum() for rows in table["x"].reshape(2, 15))
    assert fit.loglik == approx(expected + 15 * np.log(0.9 * 0.7))


def test_each_component_has_its_own_curve(rng):
    def compute_rate(conc, maximum, constant):
        return maximum * conc / (constant + conc)

    conc = np.geomspace(0.1, 3, 12)
    rates = rng.normal([compute_rate(conc, 50, 0.8), compute_rate(conc, 200, 0.2)], 1)
    table = {"conc": np.tile(conc, 2), "rate": rates.ravel()}
    fit = wilks.fit("rate ~ Vm * conc / (K + conc)", NORMALS, data=table, coefficients={"Vm": 100, "K": 1})
    for number, rows in enumerate(rates, 1):
        expected = optimize.curve_fit(compute_rate, conc, rows, [100, 1])[0]
        assert [fit.estimates[f"Vm_{number}"], fit.estimates[f"K_{number}"]] == approx(expected, rel=1e-4)


def test_mixture_over_a_threshold_matches_direct_maximization(rng):
    x = rng.exponential(np.repeat([1, 20], [250, 50]))
    excesses = x[x > 1] - 1

    def compute_loglik(first, second, weight):
        return np.log(
            weight * first * np.exp(-first * excesses) + (1 - weight) * second * np.exp(-second * excesses)
        ).sum()

    fit = wilks.fit(x, wilks.mixture(["exponential", "exponential"]), threshold=1)
    binomial_loglik = stats.bernoulli.logpmf(x > 1, len(excesses) / 300).sum()
    assert fit.loglik == approx(maximize_loglik(compute_loglik, [1, 0.05, 0.6]) + binomial_loglik, abs=1e-6)
    assert fit.estimates["rate_1"] > fit.estimates["rate_2"]


def test_prediction_interval_spans_both_components(rng):
    x = np.r_[rng.normal(0, 1, 400), rng.normal(20, 2, 400)]
    lower, upper = wilks.fit(x, NORMALS).predict([0.0, 20.0]).prediction_interval(0.5)
    assert (lower.tolist(), upper.tolist()) == (approx([0, 0], abs=0.2), approx([20, 20], abs=0.4))


def test_joint_fit_keeps_the_rival_maxima_of_its_parts(rng):
    quantiles = stats.norm.ppf((np.arange(20) + 0.5) / 20)
    mixed = wilks.fit(np.r_[quantiles, 100 + quantiles], wilks.mixture(["normal", "logistic"]))
    joint = wilks.fit_joint(
        {"a": mixed, "b": wilks.fit(rng.normal(0, 1, 10), "normal")}, {"sd": ["a_sigma_1", "b_sigma"]}
    )
    lower, upper = joint.interval("a_mu_1")
    assert lower + upper == approx(100, abs=1e-4)  # The data are symmetric about 50.


def test_pole_at_a_threshold_is_not_replaced_by_a_spike(rng):
    x = np.r_[rng.normal(0, 1, 40), 5 + 3 * rng.weibull(0.6, 60)]
    with pytest.raises(wilks.NoMaximumError, match="threshold"):
        wilks.fit(x, wilks.mixture(["normal", "weibull3"]))


def test_three_components_find_two_narrow_peaks_on_a_wide_background():
    """No fixed starting window leads to this maximum, so a component of a lower one must be relocated."""
    counts, means, sds = np.array([90, 18, 12]), [0, 0.9, 1.6], [2, 0.2, 0.04]
    x = np.random.default_rng(4).normal(np.repeat(means, counts), np.repeat(sds, counts))[:, None]
    for _ in range(300):  # EM, from the true parameters.
        densities = counts / len(x) * compute_normal_density(x, np.array(means), np.array(sds))
        memberships = densities / densities.sum(1, keepdims=True)
        counts = memberships.sum(0)
        means = (memberships * x).sum(0) / counts
        sds = np.sqrt((memberships * (x - means) ** 2).sum(0) / counts)
    fit = wilks.fit(x.ravel(), wilks.mixture(["normal"] * 3))
    assert fit.loglik == approx(np.log(densities.sum(1)).sum(), abs=1e-6)


def test_scipy_uniform_component_has_the_exact_endpoints(rng):
    peak, background = rng.normal(-50, 1, 25), rng.uniform(2, 10, 30)
    x, family, low, high = (
        np.r_[peak, background],
        wilks.mixture(["normal", stats.uniform]),
        *np.sort(background)[[0, -1]],
    )
    fit = wilks.fit(x, family)
    assert [fit.estimates["loc_2"], fit.estimates["scale_2"]] == approx([low, high - low], rel=1e-12)
    assert fit.interval("loc_2 + scale_2").upper == approx(low + (high - low) * 0.05 ** (-1 / 30), rel=2e-4)
    assert np.isnan([fit.se["loc_2"], fit.se["scale_2"]]).all()
    # With a known width, every position that covers the rows fits equally well.
    assert tuple(wilks.fit(x, family, fixed={"scale_2": 9}).interval("loc_2")) == approx((high - 9, low))


def test_components_of_a_regression_are_relabeled_with_their_weight(rng):
    x, z = rng.normal(size=(2, 60))
    is_low = rng.random(60) < stats.logistic.cdf(1 + z)
    y = np.where(is_low, 2 * x, 40 - x) + rng.normal(0, 1, 60)
    for sign, is_first in (1, is_low), (-1, ~is_low):
        fit = wilks.fit("y ~ x", NORMALS, data={"x": x, "y": sign * y, "z": z}, predictors={"weight_1": "~ z"})
        odds = optimize.minimize(lambda b, s=2 * is_first - 1: np.logaddexp(0, -s * (b[0] + b[1] * z)).sum(), [0, 0]).x
        assert fit.estimates["mu_1~x"] == approx(np.polyfit(x[is_first], sign * y[is_first], 1)[0])
        assert fit.estimates["weight_1~z"] == approx(odds[1], rel=1e-3)


def test_outliers_that_the_subsample_lacks_form_a_component(rng):
    clusters = rng.normal(np.repeat([0, 5], 10_000), 1), rng.normal(900, 5, 4)
    fit = wilks.fit(np.insert(clusters[0], 3, clusters[1]), NORMALS)
    assert [fit.estimates["mu_1"], fit.estimates["mu_2"]] == approx([each.mean() for each in clusters])


def test_mixture_of_angles_has_a_cluster_across_the_cut(rng):
    clusters = rng.vonmises(-1, 60, 20), rng.vonmises(3, 60, 30)
    fit = wilks.fit(np.concatenate(clusters), wilks.mixture(["von_mises", "von_mises"]))
    resultants = [np.exp(1j * each).sum() for each in clusters]
    assert [fit.estimates["mu_1"], fit.estimates["mu_2"]] == approx(np.angle(resultants), abs=1e-5)
    assert fit.estimate("mean()").value == approx(np.angle(sum(resultants)), abs=1e-5)


def test_known_causes_over_a_threshold_give_the_closed_form(rng):
    x = rng.exponential(2, 60)
    cause, excesses = np.where(x > 1, rng.integers(1, 3, 60), np.nan), x[x > 1] - 1
    fit = wilks.fit(x, wilks.competing_risks(["exponential", "exponential"]), threshold=1, cause=cause)
    expected = [np.sum(cause == 1) / excesses.sum(), np.sum(cause == 2) / excesses.sum(), len(excesses) / 60]
    assert list(fit.estimates.values()) == approx(expected)


def test_known_column_over_a_threshold_equals_the_constant(rng):
    x, family = rng.exponential(np.repeat([1, 20], [60, 40])), wilks.mixture(["exponential", "exponential"])
    by_row = wilks.fit("x", family, data={"x": x, "r": np.ones(100)}, threshold=1, fixed={"rate_1": "r"})
    constant = wilks.fit(x, family, threshold=1, fixed={"rate_1": 1})
    assert tuple(by_row.interval("return_level(50)", at={"r": 1})) == approx(
        tuple(constant.interval("return_level(50)"))
    )


def test_point_mass_leaves_a_free_endpoint_at_the_extreme_row(rng):
    x = 2 * (1 + rng.pareto(3, 20))
    expected = [20 / np.log(x / x.min()).sum(), x.min(), 0.2]
    assert list(wilks.fit(np.r_[x, np.zeros(5)], wilks.zero_inflated("pareto")).estimates.values()) == approx(expected)
    cured = wilks.fit(np.r_[x, np.full(5, 99)], wilks.cure("uniform"), event=np.arange(25) < 20)
    assert list(cured.estimates.values()) == approx([x.min(), x.max(), 0.2])


def test_joint_fit_profiles_the_endpoint_of_a_component(rng):
    peak, background, other = rng.normal(-50, 1, 25), rng.uniform(0, 10, 30), rng.normal(0, 1, 10)
    mixed = wilks.fit(np.r_[peak, background], wilks.mixture(["normal", "uniform"]), fixed={"lower_2": 0})
    fits, maximum = {"a": mixed, "b": wilks.fit(other, "normal")}, background.max()
    joint = wilks.fit_joint(fits, {"sd": ["a_sigma_1", "b_sigma"]})
    assert joint.estimates["sd"] == approx(np.sqrt((25 * peak.var() + 10 * other.var()) / 35))
    assert tuple(joint.interval("a_upper_2")) == approx((maximum, maximum * 0.05 ** (-1 / 30)), rel=2e-4)
    with pytest.raises(wilks.DataError, match="not shared"):
        wilks.fit_joint(fits, {"end": ["a_upper_2", "b_mu"]})


def test_joint_test_allows_for_exchanged_components():
    quantiles = stats.norm.ppf((np.arange(20) + 0.5) / 20)
    fit = wilks.fit(np.r_[quantiles, 100 + quantiles], NORMAL_LAPLACE)
    # The data are symmetric, so both assignments are maxima of the same height.
    assert [fit.test(["mu_1", "loc_2"], values).pvalue for values in ([0, 100], [100, 0])] == approx([1, 1], abs=1e-3)
