"""Threshold and extreme-value families against a dense profile likelihood, and Smith's regularity conditions."""

import warnings

import numpy as np
import pytest
from pytest import approx
from scipy import optimize, special, stats

import wilks

RELATIVE_DISTANCES = np.exp(np.arange(-16, 4.5, 0.1))[:, None]


def compute_weibull_loglik(y):
    logs = np.log(y)
    centered, n = logs - logs.mean(-1, keepdims=True), y.shape[-1]
    k = 1.28 / centered.std(-1)
    for _ in range(12):
        weights = special.softmax(k[:, None] * centered, -1)
        mean = np.vecdot(weights, centered)
        k = np.maximum(k + (1 / k - mean) / (k**-2 + np.vecdot(weights, centered**2) - mean**2), k / 3)
    return n * (np.log(n * k) - special.logsumexp(k[:, None] * centered, -1) - 1) - logs.sum(-1)


def compute_gamma_loglik(y):
    s = np.log(y.mean(-1)) - np.log(y).mean(-1)
    k = (3 - s + np.sqrt((s - 3) ** 2 + 24 * s)) / (12 * s)
    for _ in range(4):
        k -= (np.log(k) - special.psi(k) - s) / (1 / k - special.polygamma(1, k))
    return y.shape[-1] * (k * np.log(k) - k - special.gammaln(k) - k * s) - np.log(y).sum(-1)


def compute_lognormal_loglik(y):
    logs = np.log(y)
    return -y.shape[-1] * np.log(logs.std(-1) * np.sqrt(2 * np.pi * np.e)) - logs.sum(-1)


def subtract_thresholds(x):
    return x - x.min() + RELATIVE_DISTANCES * np.ptp(x)


def compute_gev_profile(x):
    """A GEV is a reflected Weibull, or one of reciprocals."""
    return np.r_[
        compute_weibull_loglik(subtract_thresholds(-x)),
        (compute_weibull_loglik(1 / subtract_thresholds(x)) - 2 * np.log(subtract_thresholds(x)).sum(-1))[::-1],
    ]


def compute_gpd_profile(x):
    ratio = np.r_[-1 / (x.max() + RELATIVE_DISTANCES * np.ptp(x)), 1 / (RELATIVE_DISTANCES * x.mean())[::-1]]
    shape = np.log1p(ratio * x).mean(-1)
    return -len(x) * (np.log(shape / ratio[:, 0]) + 1 + shape)


CASES = {
    "weibull3": (
        stats.weibull_min(np.c_[[0.9, 1.3, 2.0, 6.0]]),
        lambda x: compute_weibull_loglik(subtract_thresholds(x)),
    ),
    "gamma3": (stats.gamma(np.c_[[0.9, 1.5, 3.0, 30.0]]), lambda x: compute_gamma_loglik(subtract_thresholds(x))),
    "lognormal3": (
        stats.lognorm(np.c_[[0.1, 0.5, 1.0, 2.0]]),
        lambda x: compute_lognormal_loglik(subtract_thresholds(x)),
    ),
    "gev": (stats.genextreme(np.c_[[0.9, 0.6, 0.0, -0.8]]), compute_gev_profile),
    "gpd": (stats.genpareto(np.c_[[-0.9, -0.6, 0.0, 0.8]]), compute_gpd_profile),
}


@pytest.mark.parametrize("name", CASES)
def test_local_maximum_is_returned_if_and_only_if_it_exists(name):
    distribution, profile = CASES[name]
    x = distribution.rvs((8, 4, 20), random_state=1).reshape(-1, 20)
    with warnings.catch_warnings(action="ignore", category=wilks.WilksWarning):
        fit = wilks.fit(x, name, axis=1)
    assert "no_maximum" in fit.status
    for row, status, loglik in zip(x, fit.status, fit.loglik, strict=True):
        logliks = profile(row)
        maxima = logliks[1:-1][(logliks[1:-1] > logliks[2:]) & (logliks[1:-1] > logliks[:-2])]
        assert (status != "no_maximum") == bool(len(maxima))
        if len(maxima):
            assert maxima.max() - 1e-8 <= loglik <= maxima.max() + 0.01


@pytest.mark.parametrize(
    ("name", "distribution", "is_regular"),
    [
        ("weibull3", stats.weibull_min(np.linspace(1.6, 2.6, 30)[:, None]), lambda shape: shape > 2),
        ("gamma3", stats.gamma(np.linspace(1.6, 2.6, 30)[:, None]), lambda shape: shape > 2),
        ("gev", stats.genextreme(np.linspace(0.35, 0.6, 30)[:, None]), lambda shape: shape > -0.5),
        ("gpd", stats.genpareto(-np.linspace(0.35, 0.6, 30)[:, None]), lambda shape: shape > -0.5),
    ],
)
def test_smith_regularity_conditions(name, distribution, is_regular):
    fit = wilks.fit(distribution.rvs((30, 400), random_state=2), name, axis=1)
    expected = is_regular(fit.estimates["shape"])
    assert 0 < expected.sum() < 30
    assert (fit.status == np.where(expected, "ok", "non_regular")).all()
    assert (np.isfinite(fit.se["scale" if name == "gpd" else "loc"]) == expected).all()


def test_a_lognormal_threshold_is_regular_at_any_sigma():
    assert wilks.fit(2 + np.random.default_rng(3).lognormal(0, 4, 300), "lognormal3").status == "ok"


def test_errors_suggest_a_remedy():
    x = 5 + np.random.default_rng(4).weibull(0.6, 40)
    with pytest.raises(wilks.NoMaximumError, match=r'smallest value.*estimator="spacing"'):
        wilks.fit(x, "weibull3")
    assert wilks.fit(x, "weibull3", estimator="spacing").estimates["loc"] == approx(5, abs=0.02)
    with pytest.raises(wilks.NoMaximumError, match="loc tends to minus infinity"):
        wilks.fit(-x, "gamma3")


@pytest.mark.parametrize(
    ("name", "distribution"), [("weibull3", stats.weibull_min(1.3, 7)), ("gev", stats.genextreme(0.7))]
)
def test_large_sample_whose_subsample_omits_the_extreme(name, distribution):
    x = distribution.rvs(60_000, random_state=5)
    fit = wilks.fit(x, name)
    assert fit.status == "non_regular"
    assert distribution.logpdf(x).sum() <= fit.loglik == approx(fit.distribution.logpdf(x).sum())


def test_interval_censoring_removes_the_singularity():
    x = np.ceil(10 * np.random.default_rng(6).weibull(0.8, 300)) + 20
    fit = wilks.fit(wilks.between(x - 1, x), "weibull3")

    def compute_loss(values):
        distribution = stats.weibull_min(values[0], values[2], values[1])
        return -np.log(distribution.cdf(x) - distribution.cdf(x - 1)).sum()

    assert fit.loglik == approx(-compute_loss(list(fit.estimates.values())))
    assert fit.loglik >= -optimize.minimize(compute_loss, [0.8, 10, 19.9], method="Nelder-Mead").fun - 1e-8


# Simulated samples on which the profile path fails, and continues in the endpoint-distance parametrization.
PROFILE_FALLBACK_SAMPLES = {
    "gamma3": (
        "3.492 3.605 3.698 4.133 4.201 4.284 4.293 4.345 4.346 4.348 4.474 4.543 4.572 4.594 4.605 4.611 4.924 "
        "5.065 5.18 5.372 5.904 6.124 6.31 6.476 6.848 7.005 7.154 7.159 7.2 7.286 7.516 8.937 9.905 10.122 10.282 "
        "10.652 "
    ),
    "lognormal3": (
        "3.171 3.296 3.338 3.338 3.478 3.628 3.661 3.752 3.844 3.893 4.063 4.098 4.165 4.358 4.44 4.609 4.683 "
        "4.934 4.935 5.215 5.424 5.62 5.731 5.748 5.894 6.514 6.518 6.604 6.948 6.998 7.0 7.337 7.339 7.46 13.67 "
        "14.083 "
    ),
}


@pytest.mark.filterwarnings("ignore::wilks.WilksWarning")
@pytest.mark.parametrize(
    ("family", "truncation_limit", "target"), [("gamma3", 3.374, "shape"), ("lognormal3", 3.165, "mean()")]
)
def test_truncated_threshold_fit_has_an_interval_after_path_failure(family, truncation_limit, target):
    fit = wilks.fit(
        np.array(PROFILE_FALLBACK_SAMPLES[family].split(), dtype=float), family, truncate=(truncation_limit, None)
    )
    interval = fit.interval(target)
    assert interval.lower < interval.estimate < interval.upper
