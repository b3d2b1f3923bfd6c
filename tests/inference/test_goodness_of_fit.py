"""The goodness-of-fit test and quantile residuals."""

import json
import pickle

import numpy as np
import pytest
from pytest import approx
from scipy import integrate, stats

import wilks
from wilks.inference.residuals import compute_quantile_residuals


def fit_censored(x, limits):
    return wilks.fit(np.minimum(x, limits), "weibull", event=x <= limits)


def fit_regression(rng, n, family, draw):
    x = rng.normal(size=n)
    return wilks.fit("y ~ x", family, data={"x": x, "y": draw(np.exp(0.5 + 0.6 * x))})


def fit_delayed_entry(rng, n):
    entry = rng.random(n)
    return wilks.fit((entry**2 + rng.exponential(size=n)) ** 0.5, "weibull", truncate=(entry, None))


CORRECTLY_SPECIFIED_FITS = {
    "uncensored": lambda rng, n: wilks.fit(rng.gamma(2, 1, n), "gamma"),
    "counts": lambda rng, n: wilks.fit(rng.binomial(trials := rng.integers(2, 9, n), 0.3), "binomial", trials=trials),
    "censored": lambda rng, n: fit_censored(rng.weibull(2, n), rng.weibull(2, n)),
    "truncated": fit_delayed_entry,
    "regression": lambda rng, n: fit_regression(rng, n, "poisson", rng.poisson),
    "endpoint": lambda rng, n: wilks.fit(rng.random(n), "uniform"),
    "angles": lambda rng, n: wilks.fit(rng.vonmises(3, 1, n), "von_mises"),
    "ties": lambda rng, n: wilks.fit(np.round(rng.normal(0, 2, n)), "normal"),
}


@pytest.mark.parametrize("kind", CORRECTLY_SPECIFIED_FITS)
def test_pvalues_are_uniform_under_the_model(kind):
    rng, samples = np.random.default_rng(2), 100
    pvalues = np.array(
        [CORRECTLY_SPECIFIED_FITS[kind](rng, 40).goodness_of_fit(rng, 19).pvalue for _ in range(samples)]
    )
    assert pvalues.mean() == approx(0.525, abs=3.5 * (12 * samples) ** -0.5)
    assert np.mean(pvalues <= 0.2) == approx(0.2, abs=3.5 * 0.4 / samples**0.5)


@pytest.mark.parametrize("kind", CORRECTLY_SPECIFIED_FITS)
def test_residuals_are_standard_normal_under_the_model(kind):
    residuals = compute_quantile_residuals(CORRECTLY_SPECIFIED_FITS[kind](np.random.default_rng(3), 150).solution)
    assert len(residuals) == 150
    assert np.isfinite(residuals).all()
    assert stats.kstest(residuals, "norm").pvalue > 0.01


def test_residuals_are_precise_in_the_tails():
    x = np.array([-1.0, 0.0, 1.0, 90.0, -90.0])
    assert compute_quantile_residuals(wilks.fit(x, "normal", fixed={"sigma": 1}).solution) == approx(x, abs=1e-6)


def test_statistic_and_pvalue_are_scipys():
    x = np.random.default_rng(4).gamma(6, size=30)
    actual, expected = (
        wilks.fit(x, "gumbel").goodness_of_fit(),
        stats.goodness_of_fit(stats.gumbel_r, x, n_mc_samples=1),
    )
    assert actual.statistic == approx(expected.statistic, rel=1e-6)
    actual = wilks.fit(x, "exponential", truncate=(1, None)).goodness_of_fit()
    expected = stats.goodness_of_fit(stats.expon, x, known_params={"loc": 1}, n_mc_samples=1)
    assert actual.statistic == approx(expected.statistic, rel=1e-6)
    x = np.random.default_rng(5).gamma(1.3, size=30)
    actual = wilks.fit(x, "exponential").goodness_of_fit()
    expected = stats.goodness_of_fit(stats.expon, x, known_params={"loc": 0}, n_mc_samples=1999, rng=1)
    assert actual.pvalue == approx(expected.pvalue, abs=4 * 2**0.5 * actual.mc_se)


def test_statistic_of_counts_is_the_integral():
    x = np.array([0, 0, 1, 1, 1, 2, 4, 7])
    low, high = stats.poisson(x.mean()).cdf([x - 1, x])

    def evaluate_integrand(t):
        return (np.clip((t - low) / (high - low), 0, 1).mean() - t) ** 2 / (t * (1 - t))

    expected = len(x) * integrate.quad(evaluate_integrand, 0, 1, points=[*low[2:], *high])[0]
    assert wilks.fit(x, "poisson").goodness_of_fit(replicates=9).statistic == approx(expected, rel=1e-6)


@pytest.mark.parametrize(
    "fit_misspecified",
    [
        lambda rng: wilks.fit(rng.lognormal(size=300), "weibull"),
        lambda rng: fit_censored(rng.lognormal(size=500), rng.exponential(3, 500)),
        lambda rng: wilks.fit(rng.negative_binomial(2, 0.4, 200), "poisson"),
        lambda rng: wilks.fit(np.round(rng.gamma(3, 1, 300)), "normal"),
        lambda rng: wilks.fit(np.append(rng.normal(size=150), np.zeros(50)), "normal"),
        lambda rng: wilks.fit(rng.standard_t(30, 200_000), "normal"),
    ],
)
def test_a_wrong_family_is_rejected(fit_misspecified):
    assert fit_misspecified(np.random.default_rng(6)).goodness_of_fit(replicates=199).pvalue <= 0.01


def test_a_family_that_fits_any_data_is_never_rejected():
    assert wilks.fit([0, 1, 1, 0, 1, 1, 1], "bernoulli").goodness_of_fit().pvalue == 1


def test_batched_tests_equal_individual_ones_and_a_failed_group_is_nan():
    x = np.random.default_rng(7).weibull(2, (3, 15))
    x[1] = 1.0
    with pytest.warns(wilks.WilksWarning):
        result = wilks.fit(x, "weibull", axis=1).goodness_of_fit(replicates=199)
    assert np.isnan(result.pvalue[1])
    assert result.pvalue[::2] == approx(
        [wilks.fit(row, "weibull").goodness_of_fit(replicates=199).pvalue for row in x[::2]]
    )
    assert json.loads(json.dumps(result.to_dict(), allow_nan=False))["pvalue"][1] is None
    assert repr(pickle.loads(pickle.dumps(result))) == repr(result)


def test_counts_give_the_statistic_of_the_repeated_rows():
    values, counts = [1.0, 1.5, 2.0, 2.5, 3.5], [2, 6, 5, 1, 1]
    aggregated, repeated = wilks.fit(values, "gamma", counts=counts), wilks.fit(np.repeat(values, counts), "gamma")
    first, second = (fit.goodness_of_fit(replicates=99) for fit in (aggregated, repeated))
    assert (first.statistic, first.pvalue) == approx((second.statistic, second.pvalue), rel=1e-5)


def test_unsupported_fits_raise():
    with pytest.raises(wilks.DataError, match="sampling weights"):
        wilks.fit([1.0, 2.0, 4.0], "normal", weights=[1, 2, 3]).goodness_of_fit()
    with pytest.raises(wilks.DataError, match="replicates"):
        wilks.fit([1.0, 2.0, 4.0], "normal").goodness_of_fit(replicates=0)
    with pytest.raises(wilks.DataError, match="one value each"):
        wilks.fit([[3, 1, 2], [2, 2, 4]], "multinomial").goodness_of_fit()
