"""Marginal contrasts between two settings of the covariates."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from pytest import approx
from scipy import optimize, special, stats

import wilks

RNG = np.random.default_rng(4)
TABLE = pd.DataFrame({"x": RNG.normal(size=40), "arm": [0, 1] * 20, "years": RNG.uniform(1, 3, 40)})
TABLE["y"] = TABLE.x + TABLE.arm + RNG.normal(size=40)
TABLE["count"] = RNG.poisson(TABLE.years * np.exp(1 + 0.3 * TABLE.x))
TABLE["cured"] = RNG.binomial(1, special.expit(TABLE.x + TABLE.arm))
TABLE["site"] = np.repeat(["north", "south"], 20)
SETTINGS = {"at": {"arm": 1}, "versus": {"arm": 0}}


def compute_profile_deviance(response, combine_means, value):
    """Return the least deviance of a logistic model whose contrast is `value`, by solving for the arm's effect."""
    x, arm = TABLE.x.to_numpy(), TABLE.arm.to_numpy()

    def compute_deviance(nuisance):
        predictor = nuisance[0] + nuisance[1] * x

        def compute_residual(effect):
            return combine_means(*(special.expit(predictor + k).mean() for k in (effect, 0))) - value

        if compute_residual(60) * compute_residual(-60) > 0:
            return 1e9
        probabilities = special.expit(predictor + optimize.brentq(compute_residual, -60, 60) * arm)
        return -2 * np.log(np.where(response, probabilities, 1 - probabilities)).sum()

    start = min([[-0.8, 0.5], [-3, 0.5]], key=compute_deviance)
    return optimize.minimize(compute_deviance, start, method="Nelder-Mead", bounds=[(-25, 5), (-5, 5)]).fun


@pytest.mark.parametrize(
    ("scale", "combine_means", "is_separated"),
    [("difference", np.subtract, False), ("ratio", np.divide, False), ("difference", np.subtract, True)],
)
def test_profile_limits_match_direct_maximization(scale, combine_means, is_separated):
    table = TABLE.assign(cured=TABLE.cured * (TABLE.arm if is_separated else 1))
    fit = wilks.fit("cured ~ arm + x", "bernoulli", data=table)
    for limit in fit.contrast("mean()", **SETTINGS, scale=scale, method="profile"):
        deviance = compute_profile_deviance(table.cured.to_numpy(), combine_means, limit)
        assert deviance + 2 * fit.loglik == approx(stats.chi2.ppf(0.95, 1), abs=5e-3)


def test_normal_difference_has_the_exact_interval():
    expected = smf.ols("y ~ arm * x", TABLE).fit().t_test([0, 1, 0, TABLE.x.mean()]).conf_int()[0]
    interval = wilks.fit("y ~ arm * x", "normal", data=TABLE).contrast("mean()", **SETTINGS)
    assert (tuple(interval), interval.method) == (approx(tuple(expected)), "exact")


def test_offsets_and_other_populations():
    reference = smf.poisson("count ~ arm * x", TABLE, offset=np.log(TABLE.years)).fit(disp=0)
    fit = wilks.fit("count ~ arm * x", "poisson", data=TABLE, offset="log(years)")
    for rows, data in ((TABLE, None), (TABLE[:5], TABLE[:5])):
        means = [reference.predict(rows.assign(arm=arm), offset=np.log(rows.years)).mean() for arm in (1, 0)]
        assert fit.contrast("mean()", **SETTINGS, data=data).estimate == approx(means[0] - means[1])


def test_frequency_weights_and_groups_select_the_rows_to_average():
    table = TABLE.assign(repeats=np.arange(40) % 3 + 1).sample(frac=1, random_state=0)
    grouped = wilks.fit("cured ~ arm + x", "bernoulli", data=table, counts="repeats", by="site")
    expanded = table.loc[table.index.repeat(table.repeats)].query("site == 'south'")
    expected = wilks.fit("cured ~ arm + x", "bernoulli", data=expanded).contrast("p", **SETTINGS)
    interval = grouped.contrast("p", **SETTINGS)
    assert (interval.lower[1], interval.upper[1]) == approx(tuple(expected), abs=1e-4)


@pytest.mark.parametrize(
    ("target", "options", "message"),
    [("sd()", {}, "is the same"), ("mean()", {"at": {"arm": [0, 1]}}, "one value"), ("mu", {"scale": "odds"}, "scale")],
)
def test_invalid_contrasts_are_rejected(target, options, message):
    with pytest.raises(wilks.DataError, match=message):
        wilks.fit("y ~ arm + x", "normal", data=TABLE).contrast(target, **SETTINGS | options)


def test_restricted_mean_contrast_over_many_rows_matches_the_incomplete_gamma_formula():
    rng = np.random.default_rng(1)
    table = pd.DataFrame({"x": rng.normal(size=400), "arm": [0, 1] * 200})
    table["t"] = np.exp(2 + 0.5 * table.x + 0.3 * table.arm) * rng.weibull(1.5, 400)
    fit = wilks.fit("t ~ x + arm", "weibull", data=table)

    def compute_difference(intercept, slope, effect, shape):
        scales = np.exp(intercept + slope * table.x.to_numpy() + np.array([[effect], [0]]))
        means = scales * special.gamma(1 + 1 / shape) * special.gammainc(1 / shape, (10 / scales) ** shape)
        return np.subtract(*means.mean(1))

    estimates = np.array(list(fit.estimates.values()))
    gradient = optimize.approx_fprime(estimates, lambda values: compute_difference(*values), 1e-7)
    half_width = stats.norm.ppf(0.975) * np.sqrt(gradient @ fit.cov @ gradient)
    interval = fit.contrast("restricted_mean(10)", **SETTINGS, method="wald")
    assert interval.estimate == approx(compute_difference(*estimates), rel=1e-8)
    assert interval.upper - interval.estimate == approx(half_width, rel=1e-5)
