"""The default intervals of composed models contain their estimates, nest and agree with their tests."""

import numpy as np
import pytest

import wilks


def fit_mixture(rng):
    x = np.where(rng.random(80) < 0.35, rng.normal(0, 1, 80), rng.normal(4, 1.3, 80))
    return wilks.fit(x, wilks.mixture(["normal", "normal"]))


def fit_weak_signal(rng):
    x = np.r_[rng.normal(25, 2, rng.poisson(1)), rng.exponential(30, 40)]
    family = wilks.mixture(["normal", "exponential"], extended=True)
    return wilks.fit(x[x < 60], family, truncate=(0, 60), fixed={"mu_1": 25, "sigma_1": 2})


def fit_competing_risks(rng):
    lives = rng.exponential([[1], [2]], (2, 30))
    cause = np.where(rng.random(30) < 0.2, np.nan, lives.argmin(0) + 1)
    return wilks.fit(lives.min(0), wilks.competing_risks(["exponential", "exponential"]), cause=cause)


def fit_cure(rng):
    life = np.where(rng.random(40) < 0.5, np.inf, rng.exponential(40, 40))
    return wilks.fit(np.minimum(life, 150), wilks.cure("exponential"), event=life < 150)


def fit_curve(rng):
    conc = np.repeat([0.02, 0.06, 0.11, 0.22, 0.56, 1.1], 2)
    table = {"conc": conc, "rate": rng.normal(210 * conc / (0.06 + conc), 15)}
    return wilks.fit("rate ~ Vm * conc / (K + conc)", "normal", data=table, coefficients={"Vm": 100, "K": 1})


def fit_joint_samples(rng):
    fits = {"old": wilks.fit(rng.normal(0, 1, 7), "normal"), "new": wilks.fit(rng.lognormal(1, 1, 9), "lognormal")}
    return wilks.fit_joint(fits, shared=["sigma"])


def fit_exceedances(rng):
    return wilks.fit(30 * rng.pareto(6, 1500), "gpd", threshold=20, rows_per_period=365)


@pytest.mark.parametrize("seed", [1, 2])
@pytest.mark.parametrize(
    ("fit_model", "target"),
    [
        (fit_mixture, "weight_1"),
        (fit_weak_signal, "yield_1"),
        (fit_competing_risks, "rate_2"),
        (
            lambda rng: wilks.fit(rng.exponential(2, 20) * (rng.random(20) < 0.6), wilks.zero_inflated("exponential")),
            "mean()",
        ),
        (fit_cure, "cured"),
        (fit_curve, "K"),
        (fit_joint_samples, "new_mu - old_mu"),
        (fit_exceedances, "return_level(20)"),
    ],
)
def test_intervals_contain_the_estimate_nest_and_agree_with_tests(fit_model, target, seed):
    fit = fit_model(np.random.default_rng(seed))
    wide, narrow = (fit.interval(target, level) for level in (0.95, 0.2))
    assert wide.lower <= narrow.lower <= narrow.estimate <= narrow.upper <= wide.upper
    for limit in filter(None, wide):
        step = 0.01 * (limit - wide.estimate)
        assert fit.test(target, limit - step).pvalue > 0.05 > fit.test(target, limit + step).pvalue


@pytest.mark.parametrize("seed", [1, 2])
def test_forecast_intervals_contain_the_estimate_and_nest(seed):
    rng = np.random.default_rng(seed)
    life, age = 1500 * rng.weibull(2, 60), rng.uniform(0, 1000, 60)
    forecast = wilks.fit(np.minimum(life, age), "weibull", event=life < age).forecast(500)
    for compute_interval in (forecast.interval, forecast.prediction_interval):
        wide, narrow = compute_interval(0.95), compute_interval(0.5)
        assert wide.lower <= narrow.lower <= forecast.value <= narrow.upper <= wide.upper
