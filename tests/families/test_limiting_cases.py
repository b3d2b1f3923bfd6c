"""Families at the parameter values where they reduce to simpler ones."""

import mpmath as mp
import numpy as np
import pytest
from pytest import approx
from scipy import stats

import wilks

Z = stats.norm.ppf((np.arange(40) + 0.5) / 40)
UNDERDISPERSED = np.array([4, 5, 5, 6, 5, 4, 6])


@pytest.mark.parametrize(("name", "x", "shape"), [("pearson3", Z, "skew"), ("generalized_gamma", np.exp(Z), "q")])
def test_a_symmetric_sample_has_shape_zero_and_a_symmetric_interval(name, x, shape):
    fit = wilks.fit(x, name)
    assert list(fit.estimates.values()) == approx([0, Z.std(), 0], abs=1e-9)
    lower, upper = fit.interval(shape)
    assert lower == approx(-upper, rel=1e-5)


@pytest.mark.parametrize("q", [-2, -0.021, -0.019, 0.002, 0.019, 0.021, 0.3, 40])
def test_generalized_gamma_tails_match_mpmath(q):
    family, values, w = wilks.family("generalized_gamma"), {"mu": 0.0, "sigma": 1.0, "q": q}, np.array([-20, -1, 0.1])
    with mp.workdps(30), np.errstate(all="ignore"):
        a = mp.mpf(q) ** -2
        limits = [(0, y) if q > 0 else (y, mp.inf) for y in (a * mp.exp(q * mp.mpf(value)) for value in w[q < -1 :])]
        expected = np.array([mp.log(mp.gammainc(a, *pair, regularized=True)) for pair in limits], dtype=float)
        x = np.exp(w[q < -1 :])
        assert family.evaluate_formula("log_cdf", values, x) == approx(expected, rel=1e-10)
        assert family.evaluate_formula("quantile", values, np.exp(expected[-2:])) == approx(x[-2:], rel=1e-8)


def test_without_overdispersion_the_fit_is_the_simpler_family():
    fit = wilks.fit(UNDERDISPERSED, "beta_binomial", trials=10)
    assert (fit.status, fit.estimates) == ("boundary", approx({"p": 0.5, "precision": np.inf}))
    assert fit.loglik == approx(stats.binom(10, 0.5).logpmf(UNDERDISPERSED).sum())
    fit = wilks.fit(UNDERDISPERSED, "zero_inflated_negative_binomial")
    assert (fit.status, fit.estimates) == ("boundary", approx({"mean": 5, "size": np.inf, "zero": 0}))
    assert fit.se["mean"] == approx((5 / 7) ** 0.5)


def test_a_negative_gompertz_shape_leaves_survivors():
    draws = wilks.family("gompertz").sample({"shape": -0.3, "rate": 0.3}, 2000, rng=1)
    assert np.isinf(draws).mean() == approx(np.exp(-1), abs=0.04)
    fit = wilks.fit(np.minimum(draws, 12), "gompertz", event=draws <= 12)
    assert fit.estimates == approx({"shape": -0.3, "rate": 0.3}, abs=0.05)
    assert fit.estimate("mean()").value == fit.estimate("quantile(0.9)").value == np.inf
