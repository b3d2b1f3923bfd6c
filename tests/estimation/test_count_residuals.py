"""The moments of censored and truncated counts, against sums over SciPy's probabilities."""

import numpy as np
import pytest
from pytest import approx
from scipy import stats

import wilks
from wilks.estimation.count_residuals import compute_count_residuals

SUPPORT = np.arange(200)


@pytest.mark.parametrize("upper", [None, 9])
@pytest.mark.parametrize("family", ["poisson", "binomial"])
def test_residuals_match_direct_sums(family, upper):
    options = {"trials": 12} if family == "binomial" else {}
    fit = wilks.fit([2, 3, 7, 5], family, event=[1, 1, 1, 0], truncate=(1, upper), **options)
    (estimate,) = fit.estimates.values()
    mass = (stats.binom(12, estimate) if options else stats.poisson(estimate)).pmf(SUPPORT)

    def compute_moments(lower):
        weights = mass * (lower < SUPPORT) * ((upper or np.inf) >= SUPPORT)
        return stats.rv_discrete(values=(SUPPORT, weights / weights.sum())).stats(moments="mvsk")

    (mean, variance, skewness, kurtosis), (tail_mean, tail_variance, *_) = compute_moments(1), compute_moments(5)
    with np.errstate(all="ignore"):
        rows = compute_count_residuals(fit.solution.model, fit.solution.point)
    assert rows.residual == approx(np.array([2, 3, 7, tail_mean]) - mean)
    assert rows.information == approx(variance - np.array([0, 0, 0, tail_variance]))
    assert rows.square_slope == approx(skewness / np.sqrt(variance))
    assert rows.dispersion_information[:3] == approx((kurtosis + 2 - skewness**2) / 2)
