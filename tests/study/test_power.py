"""Power, the sample size for a power, and demonstration tests."""

import math

import numpy as np
import pytest
from pytest import approx
from scipy import stats

import wilks

TWO_ARMS = {"formula": "~ x", "data": {"x": [0, 1]}}
UNIT_EFFECT = {"Intercept": 5, "x": 2, "sigma": 2}


def compute_t_test_power(n):
    return stats.nct.sf(stats.t.ppf(0.975, n - 2), n - 2, math.sqrt(n) / 2)


def compute_binomial_power(n):
    return stats.binom.sf(stats.binom.isf(0.05, n, 0.5), n, 0.7)


def test_two_sample_t_test():
    study = wilks.power("normal", UNIT_EFFECT, 24, "x", **TWO_ARMS, replicates=4000)
    assert study.power == approx(compute_t_test_power(24), abs=3.5 * study.mc_se)
    assert "Power of the 5% test of x = 0" in str(study)
    size = wilks.sample_size("normal", UNIT_EFFECT, "x", power=0.8, **TWO_ARMS, replicates=4000)
    assert size == next(n for n in range(4, 99, 2) if compute_t_test_power(n) >= 0.8)


def test_binomial_test_is_enumerated():
    options = {"value": 0.5, "alternative": "greater"}
    assert wilks.power("bernoulli", {"p": 0.7}, 30, "p", **options).power == approx(compute_binomial_power(30))
    size = wilks.sample_size("bernoulli", {"p": 0.7}, "p", power=0.8, **options)
    assert size == next(n for n in range(1, 99) if compute_binomial_power(n) >= 0.8)
    assert size.to_dict() == {"n": size, "power": approx(compute_binomial_power(size)), "mc_se": 0}


def test_censored_regression_matches_expected_events():
    values, data = {"Intercept": 0, "arm[T.b]": 0.5}, {"arm": ["a", "b"], "end": [1.0, 2.0]}
    study = wilks.power("exponential", values, 200, "arm[T.b]", 0, "~ arm", data, "end", replicates=1000)
    events = -100 * np.expm1(-np.array([1, 2 / math.exp(0.5)]))
    assert study.power == approx(stats.norm.cdf(0.5 / math.sqrt(np.sum(1 / events)) - 1.96), abs=3.5 * study.mc_se)


def test_half_width_with_covariates():
    values = {"Intercept": 0, "x": 1}
    size = wilks.sample_size("normal", values, "x", 0.5, fixed={"sigma": 1}, **TWO_ARMS, replicates=20)
    assert size == 2 * math.ceil(2 * (stats.norm.isf(0.025) / 0.5) ** 2)


def test_demonstration_plans():
    options = {"value": 0.9, "censor_at": 2000, "fixed": {"shape": 2}, "level": 0.9}
    size = wilks.sample_size("weibull", {"scale": 20_000}, "survival(1000)", failures=0, **options)
    assert size == math.ceil(math.log(0.1) / (4 * math.log(0.9)))
    assert size.power == approx(math.exp(-size * 0.1**2))
    size = wilks.sample_size("exponential", {}, "mean()", value=1e6, failures=0, censor_at=1000)
    assert size == math.ceil(-1000 * math.log(0.05))
    size = wilks.sample_size("bernoulli", {}, "p", value=0.05, failures=2)
    assert stats.binom.cdf(2, size, 0.05) <= 0.05 < stats.binom.cdf(2, size - 1, 0.05)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "exactly one of"),
        ({"power": 80}, "power must be between"),
        ({"power": 0.8, "value": 1}, "not in the alternative"),
        ({"power": 0.8, "alternative": "less"}, "not in the alternative"),
        ({"half_width": 1, "value": 1}, "value= does not apply with half_width="),
        ({"failures": 0, "value": 1, "censor_at": 1}, "one free parameter"),
        ({"power": 0.8, "at": {"x": 1}}, "at= needs a formula"),
    ],
)
def test_invalid_objective_raises(options, message):
    with pytest.raises(wilks.DataError, match=message):
        wilks.sample_size("normal", {"mu": 1, "sigma": 1}, "mu", **options)


def test_ordinal_power_agrees_with_whiteheads_formula():
    cuts, effect, n = np.array([-1.0, 0.0, 1.0]), 1.0, 100
    values = {"cut1": cuts[0], "cut2": cuts[1], "cut3": cuts[2], "arm": effect}
    result = wilks.power("ordinal", values, n, "arm", formula="~ arm", data={"arm": [0, 1]}, replicates=400)
    probabilities = np.diff(np.r_[0, stats.logistic.cdf([cuts, cuts - effect]).mean(0), 1])
    shift = effect * np.sqrt(n * (1 - (probabilities**3).sum()) / 12)
    assert result.power == pytest.approx(stats.norm.sf(stats.norm.isf(0.025) - shift), abs=3 * result.mc_se)


def test_a_formula_models_the_same_parameters_of_a_mixture_as_in_a_fit():
    values = {"mu_1~Intercept": 0, "mu_1~x": 3, "mu_2~Intercept": 20, "mu_2~x": 0}
    values |= {"sigma_1": 1, "sigma_2": 1, "weight_1": 0.5}
    design = {"formula": "~ x", "data": {"x": [0, 1]}, "method": "wald", "replicates": 4}
    assert wilks.power(wilks.mixture(["normal", "normal"]), values, 60, "mu_1~x", **design).power == 1
