"""Intervals where a nuisance parameter reaches a limit of the family."""

import numpy as np
from pytest import approx
from scipy import stats

import wilks


def test_student_t_at_normal_limit_has_student_interval():
    x = np.linspace(-1, 1, 12)
    fit = wilks.fit(x, "student_t")
    interval = fit.interval("loc")
    assert (fit.estimates["df"], interval.method) == (np.inf, "rstar")
    assert tuple(interval) == approx(stats.t(11, 0, stats.sem(x)).interval(0.95), rel=0.02)
    assert fit.test("loc", interval.upper).pvalue == approx(0.05, rel=1e-3)


def test_inverse_gaussian_quantile_and_its_error_match_scipy():
    fit = wilks.fit([0.02, 0.05, 0.1, 0.4, 3.0, 11.0], "inverse_gaussian")
    point, steps = np.array(list(fit.estimates.values())), 1e-6 * np.eye(2)

    def compute_quantile(mean, shape):
        return stats.invgauss(mean / shape, scale=shape).ppf(0.99)

    gradient = (
        np.array([compute_quantile(*(point + step)) - compute_quantile(*(point - step)) for step in steps]) / 2e-6
    )
    estimate = fit.estimate("quantile(0.99)")
    assert estimate.value == approx(compute_quantile(*point), rel=1e-9)
    assert estimate.se == approx(np.sqrt(gradient @ np.asarray(fit.cov) @ gradient), rel=1e-5)
