"""Score intervals, and the expected information behind them."""

import numpy as np
import pytest
from pytest import approx
from scipy import optimize, special, stats

import wilks

X = 80 * np.random.default_rng(1).weibull(1.7, (3, 12))
Z = stats.norm.ppf(0.975)


def compute_weibull_information(shape, scale):
    off_diagonal = (np.euler_gamma - 1) / scale
    return np.array(
        [[((1 - np.euler_gamma) ** 2 + np.pi**2 / 6) / shape**2, off_diagonal], [off_diagonal, (shape / scale) ** 2]]
    )


def test_the_expected_information_away_from_the_estimate():
    weibull = wilks.fit(X[0], "weibull").information("expected", {"shape": 0.6, "scale": 3})
    assert weibull == approx(12 * compute_weibull_information(0.6, 3), rel=1e-10)
    gamma = wilks.fit(X[0], "gamma").information("expected", {"shape": 3, "rate": 2})
    assert gamma == approx(12 * np.array([[special.polygamma(1, 3), -1 / 2], [-1 / 2, 3 / 4]]), rel=1e-9)


@pytest.mark.parametrize("is_batched", [False, True])
def test_score_limits_of_a_weibull_shape(is_batched):
    def compute_statistic(shape, x):
        scale = np.mean(x**shape) ** (1 / shape)
        score = np.sum(1 / shape + np.log(x / scale) * (1 - (x / scale) ** shape))
        return score * np.sqrt(np.linalg.inv(len(x) * compute_weibull_information(shape, scale))[0, 0])

    expected = [[optimize.brentq(lambda k, x=x, z=z: compute_statistic(k, x) - z, 0.2, 9) for x in X] for z in (Z, -Z)]
    if is_batched:
        result = np.array(tuple(wilks.fit(X, "weibull", axis=1).interval("shape", method="score")))
    else:
        result = np.transpose([tuple(wilks.fit(x, "weibull").interval("shape", method="score")) for x in X])
    assert result == approx(np.array(expected), rel=1e-5)
