"""A two-sided r* interval contains its estimate, unless incidental parameters bias that decisively."""

import numpy as np
from pytest import approx
from scipy import stats

import wilks


def test_interval_at_low_level_is_extended_to_the_estimate():
    fit = wilks.fit(np.random.default_rng(0).gamma(2, size=8), "gamma")
    assert fit.interval("shape", 0.6, side="upper").upper < fit.estimates["shape"]
    assert fit.interval("shape", 0.2).upper == approx(fit.estimates["shape"])
    assert fit.test("shape", 0.99 * fit.estimates["shape"]).pvalue == 1


def test_neyman_scott_interval_excludes_the_estimate():
    level_count = 150
    y = np.random.default_rng(1).normal(size=(level_count, 4))
    fit = wilks.fit("y ~ C(g)", "normal", data={"y": y.ravel(), "g": np.arange(level_count).repeat(4)})
    expected = np.sqrt(4 * y.var(1).sum() / stats.chi2(3 * level_count).ppf([0.975, 0.025]))
    interval = fit.interval("sigma", method="rstar")
    assert tuple(interval) == approx(expected, rel=0.03)
    assert fit.estimates["sigma"] < interval.lower
    assert "sigma is outside its interval" in fit.summary()
    assert fit.test("sigma", interval.lower, "rstar").pvalue == approx(0.05, rel=1e-3)
    assert fit.test("sigma", fit.estimates["sigma"], "rstar").pvalue < 0.003
