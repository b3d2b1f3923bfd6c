"""Discontinuous support endpoints and kinks of the log-density, in built-in and user-defined families."""

import pickle
from math import inf

import numpy as np
import pytest
from pytest import approx
from scipy import optimize, stats

import wilks
from wilks.data.dataset import select_subsample_indices
from wilks.numerics.arrays import BLOCK_SIZE

REAL, POSITIVE = (-inf, inf), (0, inf)
X = np.random.default_rng(1).uniform(2, 5, 20)
X_MIN, X_MAX = X.min(), X.max()
HALF_CRITICAL_VALUE = stats.chi2(1).ppf(0.95) / 2
ASYMMETRIC_LAPLACE = wilks.Family(
    "log(k / (1 + k**2)) - log(s) - where(x < m, (m - x) / k, (x - m) * k) / s",
    parameters={"m": REAL, "s": POSITIVE, "k": POSITIVE},
)


@pytest.mark.parametrize(
    ("density", "parameters", "support", "shift", "expected"),
    [
        ("-log(t)", {"t": POSITIVE}, (0, "t"), 0, [X_MAX]),
        ("log(r)", {"r": POSITIVE}, (0, "1 / r"), 0, [1 / X_MAX]),
        ("-log(t)", {"t": POSITIVE}, ("t", "2 * t"), 3, [(X_MAX + 3) / 2]),
        ("-log(2 * t)", {"t": POSITIVE}, ("-t", "t"), -4, [4 - X_MIN]),
        ("-log(4)", {"t": REAL}, ("t", "t + 4"), 0, [(X_MIN + X_MAX) / 2 - 2]),
        ("-log(2 * w)", {"c": REAL, "w": POSITIVE}, ("c - w", "c + w"), 0, [(X_MIN + X_MAX) / 2, (X_MAX - X_MIN) / 2]),
    ],
)
def test_user_defined_endpoints_are_derived_from_the_density(density, parameters, support, shift, expected):
    fit = wilks.fit(X + shift, wilks.Family(density, parameters=parameters, support=support))
    assert (fit.status, list(fit.estimates.values())) == ("non_regular", approx(expected, rel=1e-14))
    assert np.isnan(list(fit.se.values())).all()


def test_uniform_is_exactly_the_extremes():
    fit = pickle.loads(pickle.dumps(wilks.fit(X, "uniform")))
    assert fit.estimates == {"lower": X_MIN, "upper": X_MAX}
    assert fit.aic == approx(4 + 40 * np.log(X_MAX - X_MIN))
    assert fit.loglik_at({"lower": 0, "upper": 6}) == approx(-20 * np.log(6))
    assert fit.loglik_at({"lower": 3, "upper": 6}) == -inf


def test_discrete_uniform_estimate_is_the_maximum():
    family = wilks.Family("-log(N)", parameters={"N": (1, inf)}, support=(1, "N"), discrete=True)
    assert wilks.fit([3, 9, 14, 7], family).estimates == {"N": 14}


def test_the_other_parameters_stay_regular_under_censoring():
    shifted = wilks.Family("-log(s) - (x - m) / s", parameters={"m": REAL, "s": POSITIVE}, support=("m", inf))
    x, event = np.r_[X, 1.0], np.r_[np.arange(20) % 3 > 0, False]
    fit = wilks.fit(x, shifted, event=event)
    first = x[event].min()
    scale = np.maximum(x - first, 0).sum() / event.sum()
    assert fit.estimates == {"m": first, "s": approx(scale)}
    assert fit.se["s"] == approx(scale / np.sqrt(event.sum()))
    with pytest.raises(wilks.NonRegularError):
        fit.interval("m", method="wald")


def test_truncation_of_a_pareto():
    truncation_limit = np.where(np.arange(20) % 2, X - 0.5, 1.0)
    fit = wilks.fit(X, "pareto", truncate=(truncation_limit, None))
    assert fit.estimates == {
        "shape": approx(20 / np.log(X / np.maximum(truncation_limit, X_MIN)).sum()),
        "scale": X_MIN,
    }


def test_censoring_can_move_an_endpoint_off_the_data():
    fit = wilks.fit(np.minimum(X, 4), "uniform", event=X < 4, fixed={"lower": 0})
    assert (fit.status, fit.estimates["upper"]) == ("ok", approx(4 / np.mean(X < 4)))
    both_free_fit = wilks.fit(np.minimum(X, 4), "uniform", event=X < 4)
    assert both_free_fit.estimates == {"lower": X_MIN, "upper": approx(X_MIN + (4 - X_MIN) / np.mean(X < 4))}


@pytest.mark.parametrize(
    ("counts", "lower", "upper"), [([3, 6, 2], 2.5, 13 / 3), ([6, 5, 7], 2, 5), ([8, 6, 2], 2, 30 / 7)]
)
def test_binned_endpoint_is_within_a_bin_or_at_its_limit(counts, lower, upper):
    fit = wilks.fit(wilks.between([2, 3, 4], [3, 4, 5]), "uniform", counts=counts)
    assert fit.estimates == approx({"lower": lower, "upper": upper})


def test_profile_limits_of_binned_endpoints():
    counts, uppers = np.array([6, 5, 7]), np.arange(4.001, 8, 0.001)[:, None]
    fit = wilks.fit(wilks.between([2, 3, 4], [3, 4, 5]), "uniform", counts=counts)

    def compute_loglik_deficit(lower):
        masses = (np.minimum([3, 4, 5], uppers) - np.maximum([2, 3, 4], lower)) / (uppers - lower)
        return fit.loglik - (np.log(masses) @ counts).max()

    assert [compute_loglik_deficit(limit) for limit in fit.interval("lower")] == approx(
        [HALF_CRITICAL_VALUE, HALF_CRITICAL_VALUE], abs=1e-3
    )


def test_groups_with_different_active_endpoints():
    x, event = np.r_[X, np.minimum(X, 4)], np.r_[np.ones(20), X < 4]
    fit = wilks.fit(x, "uniform", event=event, by=np.repeat([0, 1], 20), fixed={"lower": 0})
    assert fit.estimates["upper"] == approx([X_MAX, 4 / np.mean(X < 4)])


def test_fixed_shape_can_make_an_endpoint_discontinuous():
    fit = wilks.fit(X, "weibull3", fixed={"shape": 1})
    assert (fit.status, fit.estimates) == ("non_regular", approx({"scale": X.mean() - X_MIN, "loc": X_MIN}))
    assert wilks.fit(X, "weibull3", fixed={"shape": 3}).status == "ok"


@pytest.mark.parametrize("n", [20, 21, 50_000])
def test_laplace_is_the_median_with_the_expected_information(n):
    x = np.random.default_rng(n).laplace(1e6, 2, n)
    fit, scale = wilks.fit(x, "laplace"), np.abs(x - np.median(x)).mean()
    assert fit.estimates == {"loc": approx(np.median(x), abs=1e-9), "scale": approx(scale)}
    assert list(fit.se.values()) == approx([scale / np.sqrt(n)] * 2, rel=3e-4)
    with pytest.raises(wilks.NonRegularError, match="kink"):
        fit.interval("loc", method="rstar")


def test_medians_of_unequal_groups_with_counts():
    rng = np.random.default_rng(1)
    x, counts, labels = rng.laplace(size=300), rng.integers(0, 4, 300), rng.integers(0, 20, 300)
    subsets = [np.repeat(x[labels == label], counts[labels == label]) for label in range(20)]
    fit = wilks.fit(x, "laplace", counts=counts, by=labels)
    assert fit.estimates["loc"] == approx([np.median(subset) for subset in subsets], abs=1e-15)
    assert fit.estimates["scale"] == approx([np.abs(subset - np.median(subset)).mean() for subset in subsets])


@pytest.mark.parametrize("kind", ["sorted", "tied", "misleading"])
def test_median_of_a_large_sample_in_any_order(kind):
    x = np.random.default_rng(1).laplace(size=40_000)
    if kind == "misleading":
        x[select_subsample_indices(np.array([len(x)]), np.array([BLOCK_SIZE]))] += 50
    x = {"sorted": np.sort(x), "tied": x.round()}.get(kind, x)
    median = np.median(x)
    assert wilks.fit(x, "laplace").estimates == approx({"loc": median, "scale": np.abs(x - median).mean()}, abs=1e-9)


@pytest.mark.parametrize("n", [40, 41])
def test_kink_with_fixed_skewness_is_at_a_quantile(n):
    x = np.random.default_rng(n).normal(size=n)
    fit = wilks.fit(x, ASYMMETRIC_LAPLACE, fixed={"k": 2})
    m = np.quantile(x, 0.8, method="averaged_inverted_cdf")
    s = np.where(x < m, (m - x) / 2, (x - m) * 2).mean()
    assert fit.estimates == approx({"m": m, "s": s})
    assert list(fit.se.values()) == approx([s / np.sqrt(n)] * 2, rel=1e-3)


def test_kink_with_nonlinear_sides_is_not_at_the_median():
    family = wilks.Family("-abs(x - m) - (x - m)**2 / 2 - log(sqrt(2 * pi * exp(1)) * erfc(sqrt(1 / 2)))", {"m": REAL})
    x = np.random.default_rng(1).exponential(3, 31)
    best = optimize.minimize_scalar(lambda m: (abs(x - m) + (x - m) ** 2 / 2).sum(), tol=1e-12).x
    assert wilks.fit(x, family).estimates["m"] == approx(best, abs=1e-6)


@pytest.mark.parametrize("n", [12, 15])
@pytest.mark.parametrize(("target", "multiple"), [("loc", 0), ("quantile(0.9)", np.log(5))])
def test_profile_limits_at_a_kink(n, target, multiple):
    x = np.random.default_rng(n).laplace(3, 2, n)
    fit = wilks.fit(x, "laplace")

    def compute_loglik_deficit(value):
        def compute_loss(scale):
            return n * np.log(2 * scale) + np.abs(x - value + multiple * scale).sum() / scale

        return fit.loglik + optimize.minimize_scalar(compute_loss, bounds=(0.1, 30), options={"xatol": 1e-10}).fun

    assert [compute_loglik_deficit(limit) for limit in fit.interval(target, method="profile")] == approx(
        [HALF_CRITICAL_VALUE, HALF_CRITICAL_VALUE], abs=1e-4
    )


def test_asymmetric_laplace_maximum_is_the_highest_kink():
    x = np.sort(stats.laplace_asymmetric(1.3).rvs((10, 80), random_state=2))
    fit = wilks.fit(x, ASYMMETRIC_LAPLACE, axis=1)
    # With m at a row, the other two have closed forms (Kotz, Kozubowski and Podgórski 2002).
    distances = x[:, None, :] - x[:, 1:-1, None]
    roots = np.sqrt(np.maximum(distances, 0).mean(-1)) + np.sqrt(np.maximum(-distances, 0).mean(-1))
    assert fit.loglik == approx(-80 * (1 + 2 * np.log(roots.min(1))))
    m, s, k = (values[0] for values in fit.estimates.values())
    assert m == approx(x[0, 1 + roots[0].argmin()])
    assert fit.se["m"][0] == approx(np.sqrt(2 / 80) * s, rel=1e-3)
    assert fit.se["k"][0] == approx((1 + k * k) / 2 / np.sqrt(80), rel=1e-3)
