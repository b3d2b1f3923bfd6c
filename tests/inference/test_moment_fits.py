"""The default intervals of moment estimates."""

import numpy as np
from pytest import approx
from scipy import stats

import wilks

VALUES = np.random.default_rng(0).lognormal(0, 1.5, (2000, 20))


def test_heavy_tailed_family_covers():
    lower, upper = wilks.fit(VALUES, "lognormal", axis=1, estimator="moments").interval("sigma")
    assert 0.94 < np.mean((lower <= 1.5) & (upper >= 1.5)) < 0.985


def test_exact_interval_is_extended_to_the_estimate_and_agrees_with_its_test():
    fit = wilks.fit(x := VALUES[0], "lognormal", estimator="moments")
    estimate, interval = np.sqrt(np.log1p(x.var() / x.mean() ** 2)), fit.interval("sigma")
    lower, upper = np.sqrt(20 * np.log(x).var() / stats.chi2(19).ppf([0.975, 0.025]))
    assert estimate < lower
    assert tuple(interval) == approx((estimate, upper), rel=1e-5)
    assert [fit.test("sigma", value).pvalue for value in (lower, upper)] == approx([1, 0.05])
    assert fit.test("sigma", 0.99 * estimate).pvalue < 0.05


def test_group_without_an_mle_keeps_the_bootstrap():
    levels = (np.arange(12) + 0.5) / 12
    rows = np.array([stats.genpareto(0.1).ppf(levels), 2 * np.sqrt(levels)])
    assert wilks.fit(rows[0], "gpd").status == "ok"
    fit = wilks.fit(rows, "gpd", axis=1, estimator="moments")
    assert list(fit.interval("scale", replicates=99).method) == ["rstar", "bootstrap"]
