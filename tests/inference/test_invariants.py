"""Seeded property tests: equivalent descriptions of the same data give the same fit, and irregular fits say so."""

import numpy as np
import pytest
from pytest import approx
from scipy import optimize, stats

import wilks

DISTRIBUTIONS = {
    "normal": stats.norm(3, 2),
    "gamma": stats.gamma(2.5, scale=2),
    "poisson": stats.poisson(5),
}


def draw_table(family, seed):
    """Return right-censored rows with counts and groups, and the limit at which they were truncated."""
    rng, distribution = np.random.default_rng(seed), DISTRIBUTIONS[family]
    lower, limit = distribution.ppf([0.1, 0.85])
    values = distribution.ppf(rng.uniform(distribution.cdf(lower), 1, 80))
    table = {"y": np.minimum(values, limit), "event": values <= limit, "count": rng.integers(1, 4, 80)}
    return table | {"site": np.arange(80) % 2}, lower


@pytest.mark.parametrize("family", DISTRIBUTIONS)
def test_fit_is_invariant_to_row_order_counts_and_groups(family):
    table, lower = draw_table(family, seed=1)

    def fit_rows(rows, **options):
        data = {name: column[rows] for name, column in table.items()}
        return wilks.fit("y", family, data=data, event="event", truncate=(lower, None), **options)

    rows = np.flatnonzero(table["site"] == 0)
    grouped = fit_rows(slice(None), counts="count", by="site")
    expected = [limit[0] for limit in grouped.interval(grouped.names[0], method="profile")]
    for fit in (fit_rows(rows[::-1], counts="count"), fit_rows(rows.repeat(table["count"][rows]))):
        assert fit.loglik == approx(grouped.loglik[0], abs=1e-6)
        assert list(fit.interval(fit.names[0], method="profile")) == approx(expected, rel=1e-3)


def test_shared_and_row_specific_truncation_limits_give_scipys_likelihood():
    values = stats.gamma(3).ppf(np.random.default_rng(2).uniform(0.3, 1, 40))
    for limit in (1.0, np.linspace(0.5, 1, 40)):
        fit = wilks.fit(values, "gamma", truncate=(limit, None))
        distribution = stats.gamma(fit.estimates["shape"], scale=1 / fit.estimates["rate"])
        assert fit.loglik == approx((distribution.logpdf(values) - distribution.logsf(limit)).sum())


def test_truncated_normal_far_outside_its_interval_has_a_maximum():
    # The MLE exists if the coefficient of variation is below 1, and is then about (1 - cv) ** -0.5 sd outside.
    quantiles = stats.expon.ppf((np.arange(200) + 0.5) / 200)
    power = optimize.brentq(lambda power: stats.variation(quantiles**power) - (1 - 90**-2), 0.5, 2)
    estimates = wilks.fit(quantiles**power, "normal", truncate=(0, None)).estimates
    assert -estimates["mu"] / estimates["sigma"] == approx(90, rel=0.01)


def test_endpoint_that_censoring_moves_beyond_the_truncation_limit_is_not_identifiable():
    upper = np.r_[np.full(6, 2.5), np.linspace(3, 5, 6)]
    with pytest.raises(wilks.NotIdentifiableError, match="lower"):
        wilks.fit(wilks.between(np.where(upper > 2.5, upper, -np.inf), upper), "uniform", truncate=(2, None))


def test_posterior_with_a_flat_prior_on_a_location_that_truncation_hides_is_improper():
    values = stats.laplace.ppf(np.linspace(0.2, 0.98, 30))
    with pytest.raises(wilks.DataError, match="improper"):
        wilks.fit(values, "laplace", truncate=(-1, None)).posterior()


def test_posterior_whose_mass_escapes_along_the_ridge_of_a_truncated_lognormal_is_improper():
    # The likelihood tends to a power law's as mu and sigma**2 diverge together, over a range of mu that grows too.
    values = np.exp(stats.truncnorm(-3, 0).ppf(np.linspace(0.04, 0.96, 12)))
    with pytest.raises(wilks.DataError, match="improper"):
        wilks.fit(values, "lognormal", truncate=(None, 1)).posterior()


def test_angles_truncated_on_one_side_can_be_simulated():
    angles = stats.vonmises(3).ppf(np.linspace(0.2, 0.98, 40))
    assert (
        wilks.fit(angles, "von_mises", truncate=(-0.6, None)).coverage("mu", method="wald", replicates=20).failed < 0.5
    )


def test_small_truncated_regression_reaches_the_higher_of_two_maxima():
    y = np.array([2.038, 0.808, 2.324, 1.211, 1.113, 1.27, 2.605, 0.851, 2.185, 1.618, 1.065, 2.033])
    x = np.array([0.367, 0.33, 0.12, -0.974, -0.985, -0.313, -0.181, 0.972, -1.181, 0.56, 0.35, -0.468])
    z = np.array([1, 0, 0, 0, 1, 1, 1, 0, 0, 1, 0, 1])
    table = {"y": y, "x": x, "z": z}
    fit = wilks.fit("y ~ x", "inverse_gaussian", data=table, predictors={"shape": "~ z"}, truncate=(None, 2.682))
    mean, shape = np.exp(1.53 - 1.74 * x), np.exp(1.69 + 0.4 * z)
    distribution = stats.invgauss(mean / shape, scale=shape)
    assert fit.loglik >= (distribution.logpdf(y) - distribution.logcdf(2.682)).sum()


def test_singularity_at_an_observation_that_is_tied_with_a_censored_row_has_no_maximum():
    values = [11.783, 11.783, 11.28, 10.885, 11.783, 12.193, 12.611, 9.59, 12.611, 8.874, 11.227, 11.064]
    with pytest.raises(wilks.NoMaximumError, match=r"largest value, 12\.611"):
        wilks.fit(values, "gev", event=[1, 0, 1, 1, 0, 0, 1, 1, 0, 1, 1, 1], truncate=(8.643, 14.729))


def test_singularity_of_a_shape_with_covariates_has_no_maximum():
    table = {"y": np.r_[np.linspace(0.1, 1, 6), stats.expon.ppf(np.linspace(0.1, 0.9, 6))], "z": np.repeat([0, 1], 6)}
    with pytest.raises(wilks.NoMaximumError, match="endpoint"):
        wilks.fit("y ~ z", "gpd", data=table, predictors={"shape": "~ z"})


def test_spacing_estimate_is_continuous_as_the_truncation_limit_reaches_the_largest_value():
    values = stats.gamma(3).ppf(np.linspace(0.05, 0.8, 12))
    at_limit, beyond = (
        wilks.fit(values, "gamma", truncate=(None, values[-1] + offset), estimator="spacing") for offset in (0, 1e-4)
    )
    assert at_limit.estimates == approx(beyond.estimates, rel=1e-3)


def test_firth_refuses_a_family_whose_usual_regression_parameter_is_fixed():
    with pytest.raises(wilks.DataError, match="canonical"):
        wilks.fit([1.0, 2.0, 4.0], "weibull", fixed={"scale": 2}, estimator="firth")


def test_covariates_of_the_scale_with_the_location_fixed():
    y, z = np.array([1.0, -2.0, 0.5, 4.0, -6.0, 3.0]), np.repeat([0, 1], 3)
    fit = wilks.fit("y", "normal", data={"y": y, "z": z}, fixed={"mu": 0}, predictors={"sigma": "~ z"})
    assert fit.estimates["sigma~z"] == approx(np.log(np.mean(y[3:] ** 2) / np.mean(y[:3] ** 2)) / 2)


def test_spacing_estimate_of_an_endpoint_that_truncation_hides_is_not_identifiable():
    values = 2.1 * np.r_[1.001, stats.pareto(3).ppf(np.linspace(0.1, 0.95, 11))]
    with pytest.raises(wilks.NotIdentifiableError, match="identify scale:"):
        wilks.fit(values, "pareto", truncate=(2.1, None), estimator="spacing")


def test_median_that_is_not_unique_does_not_depend_on_the_row_order():
    y, z = np.array([-6.8, -2.2, 3.6, 12.3, -0.9, 0.4, 1.2, 3.3]), np.repeat([0, 1], 4)
    first, second = (
        wilks.fit("y", "laplace", data={"y": y[rows], "z": z[rows]}, predictors={"scale": "~ z"}).estimates
        for rows in (np.arange(8), np.random.default_rng(0).permutation(8))
    )
    assert first == approx(second, abs=1e-6)


def test_standard_error_of_a_censored_endpoint_does_not_depend_on_other_groups():
    values = np.tile(np.linspace(1, 5, 9), (2, 1))
    events = np.array([[1, 1, 1, 0, 0, 0, 0, 0, 1], [1, 1, 1, 1, 1, 1, 0, 0, 0]])
    together = wilks.fit(values.ravel(), "uniform", event=events.ravel(), by=np.repeat([0, 1], 9))
    alone = [wilks.fit(row, "uniform", event=event).se["upper"] for row, event in zip(values, events, strict=True)]
    assert np.isnan(alone).tolist() == [True, False]
    assert together.se["upper"] == approx(alone, nan_ok=True)
