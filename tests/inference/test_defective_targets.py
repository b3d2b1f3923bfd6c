"""Moments of a distribution that is defective for some parameter values."""

import numpy as np
import pytest

import wilks


def test_mean_is_unbounded_if_a_negative_shape_is_not_rejected():
    hours = np.random.default_rng(2).weibull(0.95, 60)
    fit = wilks.fit(np.minimum(hours, 2), "gompertz", event=hours < 2)
    pvalue = fit.test("shape", 0).pvalue
    assert fit.estimates["shape"] > 0
    assert fit.interval("mean()", level=1.01 - pvalue).upper == np.inf
    assert fit.interval("mean()", level=0.99 - pvalue).upper < np.inf
    assert fit.test("mean()", 3).pvalue == pytest.approx(pvalue)
    assert fit.interval("restricted_mean(2)").upper < 2
