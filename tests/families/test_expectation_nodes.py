"""The quadrature nodes and weights for expectations."""

import numpy as np
import pytest
from pytest import approx
from scipy import stats

import wilks
from wilks.families.expectation_nodes import compute_expectation_nodes


def compute_moments(family, values, window=None, high_accuracy=True):
    with np.errstate(all="ignore"):
        x, mass = compute_expectation_nodes(wilks.family(family), values, window, high_accuracy)
    mean = (x * mass).sum(-1, keepdims=True)
    return mean[..., 0], ((x - mean) ** 2 * mass).sum(-1), x.shape[-1]


@pytest.mark.parametrize(("high_accuracy", "tolerance"), [(True, 1e-7), (False, 1e-3)])
@pytest.mark.parametrize(
    ("name", "values", "mean", "variance"),
    [
        ("poisson", {"rate": 3e8}, 3e8, 3e8),
        ("poisson", {"rate": 1e-3}, 1e-3, 1e-3),
        ("binomial", {"p": 0.9999, "trials": 5000}, 4999.5, 0.49995),
        ("geometric", {"p": 1e-6}, 1e6, 1e12 - 1e6),
        ("negative_binomial", {"mean": 1e6, "size": 0.1}, 1e6, 1e6 + 1e13),
        ("negative_binomial", {"mean": 400, "size": 50}, 400, 3600),
        ("zero_inflated_poisson", {"rate": 2000, "zero": 0.001}, 1998, 1998 * 3),
        ("laplace", {"loc": 2, "scale": 3}, 2, 18),
    ],
)
def test_mean_and_variance(name, values, mean, variance, high_accuracy, tolerance):
    *actual, node_count = compute_moments(name, values, high_accuracy=high_accuracy)
    assert actual == approx([mean, variance], rel=tolerance)
    assert node_count < 2000


def test_three_nodes_suffice_for_a_poisson_or_binomial_regression():
    rate = np.array([1e-20, 0.3, 7, 1e9])
    mean, variance, node_count = compute_moments("poisson", {"rate": rate}, high_accuracy=False)
    assert node_count == 3
    assert np.array([mean, variance]) / rate == approx(1)
    trials = np.array([0, 1, 2, 3, 500])
    mean, variance, _ = compute_moments("binomial", {"p": 0.8, "trials": trials}, high_accuracy=False)
    assert np.array([mean, variance]) == approx(np.outer([0.8, 0.16], trials))


@pytest.mark.parametrize("window", [(0, np.inf), (-np.inf, 9_950), (11_000, np.inf), (9_990, 10_020)])
def test_truncated_counts(window):
    x = np.arange(max(window[0] + 1, 8000), min(window[1], 13_000) + 1)
    mass = stats.poisson.pmf(x, 1e4)
    mean = np.average(x, weights=mass)
    expected = [mean, np.average((x - mean) ** 2, weights=mass)]
    assert compute_moments("poisson", {"rate": 1e4}, window)[:2] == approx(expected, rel=1e-7)


@pytest.mark.parametrize("window", [(0.5, 2), (30, np.inf), (9, 9.5), (-np.inf, -20)])
def test_a_window_far_in_a_tail(window):
    expected = stats.truncnorm(*window).stats()
    assert compute_moments("normal", {"mu": 0, "sigma": 1}, window)[:2] == approx(expected, rel=1e-6)


def test_a_tail_window_that_reaches_a_parameter_dependent_endpoint():
    # Above a threshold u, the excess is a GPD with scale + shape * u.
    excess = stats.genpareto(-0.5, loc=1.99, scale=1 - 0.5 * 1.99)
    assert compute_moments("gpd", {"scale": 1, "shape": -0.5}, (1.99, np.inf))[:2] == approx(excess.stats(), rel=1e-6)


def test_a_kink_away_from_the_median():
    asymmetric_laplace = wilks.Family("log(3 / 16) - (abs(x - m) / 2 + (x - m) / 4)", {"m": (-np.inf, np.inf)})
    assert compute_moments(asymmetric_laplace, {"m": 1})[:2] == approx([1 + 4 / 3 - 4, 16 / 9 + 16], rel=1e-7)


def test_a_custom_discrete_family():
    logarithmic = wilks.Family("x * log(p) - log(x) - log(-log1p(-p))", {"p": (0, 1)}, (1, np.inf), discrete=True)
    assert compute_moments(logarithmic, {"p": 0.999})[:2] == approx(stats.logser(0.999).stats(), rel=1e-7)
