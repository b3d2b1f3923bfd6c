"""The method of moments and the maximum product of spacings."""

import pickle

import numpy as np
import pytest
from pytest import approx
from scipy import optimize, stats

import wilks

X = np.random.default_rng(1).gamma(3, 2, 200)
MEASURES = {"m": np.mean, "v": np.var, "s": stats.skew, "k": stats.kurtosis}


@pytest.mark.parametrize(
    ("family", "matched"),
    [
        ("rayleigh", "m"),
        ("weibull", "mv"),
        ("uniform", "mv"),
        ("pareto", "mv"),
        ("gev", "mvs"),
        ("gamma3", "mvs"),
        ("student_t", "mvk"),
    ],
)
def test_moments_match(family, matched):
    fitted = wilks.fit(X, family, estimator="moments").distribution
    assert np.ravel(fitted.stats(matched)) == approx([MEASURES[key](X) for key in matched], rel=1e-4)


def test_moments_note_unreliable_standard_errors():
    heavy = stats.pareto(2.5).rvs(200, random_state=1)
    assert "too small" in wilks.fit(heavy, "pareto", estimator="moments").notes[1]
    assert not any("too small" in note for note in wilks.fit(X, "gamma3", estimator="moments").notes)


def test_moments_about_a_known_mean():
    fit = wilks.fit(X, "normal", fixed={"mu": 5}, estimator="moments")
    squares = (X - 5) ** 2
    assert fit.estimates["sigma"] == approx(np.sqrt(squares.mean()))
    assert fit.se["sigma"] == approx(squares.std() / 2 / np.sqrt(squares.mean() * 200))


@pytest.mark.parametrize(
    ("family", "name", "formula"),
    [("gamma", "shape", lambda m, v, third: m * m / v), ("gamma3", "loc", lambda m, v, third: m - 2 * v * v / third)],
)
def test_moments_sandwich_is_the_delta_method_on_raw_moments(family, name, formula):
    def compute_from_raw_moments(a, b, c):
        return formula(a, b - a * a, c - 3 * a * b + 2 * a**3)

    powers = np.array([X, X**2, X**3])
    gradient = np.array([compute_from_raw_moments(*(powers.mean(1) + 1e-20j * axis)).imag * 1e20 for axis in np.eye(3)])
    error = np.sqrt(gradient @ np.cov(powers, bias=True) @ gradient / 200)
    fit = wilks.fit(X, family, estimator="moments")
    assert (fit.estimates[name], fit.se[name]) == approx((compute_from_raw_moments(*powers.mean(1)), error), rel=1e-4)
    assert np.diff(tuple(fit.interval(name, method="wald"))) == approx(2 * 1.959964 * error, rel=1e-4)


def test_moments_in_any_units_and_batches():
    x = np.random.default_rng(2).normal(1e9, 1, (50, 30)) * np.logspace(-12, 12, 50)[:, None]
    fit = wilks.fit(x, "gamma", estimator="moments", axis=1)
    assert fit.estimates["shape"] == approx(x.mean(1) ** 2 / x.var(1), rel=1e-5)


@pytest.mark.parametrize("estimator", ["moments", "spacing"])
def test_counts_are_repeated_rows(estimator):
    values, counts = np.unique(np.ceil(X), return_counts=True)
    counted_fit = wilks.fit(values, "weibull", counts=counts, estimator=estimator)
    repeated_fit = pickle.loads(pickle.dumps(wilks.fit(np.ceil(X), "weibull", estimator=estimator)))
    assert (counted_fit.estimates, counted_fit.se) == (approx(repeated_fit.estimates), approx(repeated_fit.se))


@pytest.mark.parametrize(
    ("family", "options", "error", "message"),
    [
        ("cauchy", {"estimator": "moments"}, wilks.DataError, "infinite"),
        ("negative_binomial", {"estimator": "moments"}, wilks.NoMaximumError, "mean and variance"),
        ("gamma", {"estimator": "moments", "event": [1, 0, 1, 1]}, wilks.DataError, "censored"),
        ("poisson", {"estimator": "spacing"}, wilks.DataError, "continuous"),
        ("gamma", {"estimator": "spacing", "truncate": ([1, 2, 1, 1], None)}, wilks.DataError, "truncation"),
    ],
)
def test_unsupported_inputs_raise(family, options, error, message):
    with pytest.raises(error, match=message):
        wilks.fit([3, 4, 4, 5], family, **options)


def test_spacing_gives_unbiased_uniform_endpoints():
    fit, margin = wilks.fit(X, "uniform", estimator="spacing"), np.ptp(X) / 199
    assert (fit.status, fit.estimates) == (
        "non_regular",
        approx({"lower": X.min() - margin, "upper": X.max() + margin}),
    )


@pytest.mark.parametrize(
    ("family", "distribution", "true_values", "n", "truncation_limit"),
    [
        ("weibull3", lambda k, s, loc: stats.weibull_min(k, loc, s), (0.7, 2, 5), 40, -np.inf),
        ("gpd", lambda s, k: stats.genpareto(k, 0, s), (1, -1.3), 40, -np.inf),
        ("cauchy", stats.cauchy, (3, 2), 20_000, -np.inf),
        ("normal", stats.norm, (3, 2), 200, 2.0),
    ],
)
def test_spacing_maximizes_the_product_of_spacings(family, distribution, true_values, n, truncation_limit):
    x = np.sort(distribution(*true_values).rvs(n, random_state=3))
    x = x[x > truncation_limit]

    def compute_loss(values):
        levels = np.r_[distribution(*values).cdf(np.r_[truncation_limit, x]), 1]
        with np.errstate(all="ignore"):
            return np.nan_to_num(-np.log(np.diff(levels) / (1 - levels[0])).sum(), nan=1e9, posinf=1e9)

    fit = wilks.fit(x, family, estimator="spacing", truncate=(truncation_limit, None))
    estimates = list(fit.estimates.values())
    assert compute_loss(estimates) <= optimize.minimize(compute_loss, estimates, method="Nelder-Mead").fun + 1e-6
    assert fit.loglik == approx(
        distribution(*estimates).logpdf(x).sum() - len(x) * distribution(*estimates).logsf(truncation_limit)
    )


def test_spacing_handles_ties_at_the_minimum():
    x = np.round(5 + 3 * np.random.default_rng(4).weibull(0.8, 200), 1)
    assert (x == x.min()).sum() > 3
    fit = wilks.fit(x, "weibull3", estimator="spacing")
    assert fit.estimates == approx({"shape": 0.8, "scale": 3, "loc": 5}, rel=0.2)


def test_spacing_intervals_cover():
    x = np.random.default_rng(5).weibull(3, (1000, 20))
    lower, upper = wilks.fit(x, "weibull", estimator="spacing", axis=1).interval("shape", method="bootstrap")
    assert np.mean((lower < 3) & (upper > 3)) == approx(0.95, abs=3 * np.sqrt(0.95 * 0.05 / 1000))
