"""Maxima that one Newton maximization does not reach, and difficult profile intervals, against brute force."""

import numpy as np
import pytest
from pytest import approx
from scipy import optimize, special, stats

import wilks

HALF_CRITICAL_VALUE = stats.chi2(1).ppf(0.95) / 2
LEVELS = (np.arange(200) + 0.5) / 200


def make_nearly_exponential_sample(variance_deficit):
    """Return positive values whose variance is 1 - `variance_deficit` times their squared mean."""
    y = stats.expon.ppf(LEVELS)
    return y ** optimize.brentq(lambda p: np.var(y**p) / np.mean(y**p) ** 2 - 1 + variance_deficit, 0.5, 2, xtol=1e-15)


def maximize_scalar(function, low, high):
    result = optimize.minimize_scalar(lambda t: -function(t), bounds=(low, high), options={"xatol": 1e-10})
    return result.x, -result.fun


@pytest.mark.parametrize("distance", [12, 25, 60, 80])
def test_truncated_normal_with_its_mean_far_outside_the_interval(distance):
    y = make_nearly_exponential_sample(2 / distance**2)

    def compute_loglik(sigma):
        def compute_loglik_at_rate(rate):
            norm = sigma * np.sqrt(np.pi / 2) * special.erfcx(rate * sigma / np.sqrt(2))
            return -np.sum(rate * y + (y / sigma) ** 2 / 2 + np.log(norm))

        return maximize_scalar(compute_loglik_at_rate, -3 / sigma, 3)[1]

    sigma, max_loglik = maximize_scalar(compute_loglik, 2, 200)
    fit = wilks.fit(y, "normal", truncate=(0, None))
    assert (fit.status, fit.loglik) == ("ok", approx(max_loglik, abs=1e-8))
    assert fit.estimates["sigma"] == approx(sigma, rel=1e-3)
    second_difference = 2 * max_loglik - compute_loglik(0.98 * sigma) - compute_loglik(1.02 * sigma)
    assert fit.se["sigma"] == approx(0.02 * sigma / np.sqrt(second_difference), rel=0.02)
    lower = optimize.brentq(lambda s: max_loglik - compute_loglik(s) - HALF_CRITICAL_VALUE, 0.5, sigma)
    assert tuple(fit.interval("sigma", method="profile")) == (approx(lower, rel=1e-5), np.inf)
    assert tuple(fit.interval("sigma")) == (approx(lower, rel=0.1), np.inf)


@pytest.mark.parametrize("variance_deficit", [0.06, 0.035])
def test_a_truncated_weibull_that_is_nearly_a_pareto(variance_deficit):
    y = make_nearly_exponential_sample(variance_deficit)

    def compute_loglik(shape):
        return len(y) * (np.log(shape / np.expm1(shape * y).mean()) - 1) + (shape - 1) * y.sum()

    shape, max_loglik = maximize_scalar(compute_loglik, 1e-4, 1)
    fit = wilks.fit(np.exp(y), "weibull", truncate=(1, None))
    assert fit.estimates["scale"] < 1e-40
    assert (fit.estimates["shape"], fit.loglik) == (approx(shape, rel=1e-4), approx(max_loglik, abs=1e-8))
    upper = optimize.brentq(lambda k: max_loglik - compute_loglik(k) - HALF_CRITICAL_VALUE, shape, 2)
    assert tuple(fit.interval("shape", method="profile")) == approx((0, upper), rel=1e-5)


@pytest.mark.filterwarnings("ignore:.*could not be fitted")
def test_truncated_normal_mle_exists_if_and_only_if_sd_is_below_mean():
    y = np.random.default_rng(0).exponential(size=(300, 30))
    fit = wilks.fit(y, "normal", truncate=(0, None), axis=1)
    assert ((fit.status == "ok") == (y.std(1) < y.mean(1))).all()
    # Tails far heavier than a logistic's give a plateau, not a ridge.
    assert set(wilks.fit(np.exp(2 * y[:20]), "logistic", truncate=(1, None), axis=1).status) == {"no_maximum"}


@pytest.mark.filterwarnings("ignore:.*could not be fitted")
def test_truncated_gamma_has_no_spurious_maximum_near_shape_0():
    x = stats.pareto(1).rvs((100, 40), random_state=1)

    def compute_loglik(row, shape):
        def compute_loglik_at_rate(rate):
            return stats.gamma.logpdf(row, shape, 0, 1 / rate).mean() - np.log(special.gammaincc(shape, rate))

        return maximize_scalar(compute_loglik_at_rate, 1e-5, 5)[1]

    fit = wilks.fit(x, "gamma", truncate=(1, None), axis=1)
    assert all(compute_loglik(row, 2e-3) > compute_loglik(row, 1e-3) for row in x[fit.status == "ok"])
    assert "ok" in fit.status


@pytest.mark.parametrize(
    ("family", "fixed", "df"), [("cauchy", {}, 1), ("cauchy", {"scale": 0.5}, 1), ("student_t", {"df": 3}, 3)]
)
def test_heavy_tailed_regression_with_leverage_outliers(family, fixed, df):
    rng = np.random.default_rng(1)
    x = rng.normal(size=(12, 24))
    y = x + 0.5 * rng.normal(size=x.shape)
    x[:, :2], y[:, :2] = x[:, :2] + rng.uniform(5, 30, (12, 1)), y[:, :2] - 20
    fit = wilks.fit("y ~ x", family, data={"x": x.ravel(), "y": y.ravel()}, by=np.repeat(range(12), 24), fixed=fixed)
    first, second = np.triu_indices(24, 1)
    slopes = ((y[:, first] - y[:, second]) / (x[:, first] - x[:, second]))[..., None]
    errors = (y[:, None] - y[:, first, None]) - slopes * (x[:, None] - x[:, first, None])
    logliks = [stats.t.logpdf(errors, df, 0, s).sum(2).max(1) for s in ([0.5] if "scale" in fixed else [0.3, 0.5, 0.8])]
    assert (fit.loglik >= np.max(logliks, 0)).all()


def test_large_regression_with_a_few_outliers():
    rng = np.random.default_rng(2)
    x = rng.normal(size=5000)
    errors = rng.standard_cauchy(5000)
    x[7:10], errors[7:10] = 1e4, -1e4
    fit = wilks.fit("y ~ x", "cauchy", data={"x": x, "y": x + errors})
    assert fit.loglik >= stats.cauchy.logpdf(errors).sum()


def test_a_small_t_sample_is_fitted_at_least_as_well_as_by_a_normal():
    x = np.random.default_rng(3).standard_t(3, (600, 8))
    # With tails this light the likelihood increases toward the normal limit, which is then a local maximum.
    x = x[stats.kurtosis(x, axis=1) < 0]
    normal = stats.norm(x.mean(1), x.std(1)).logpdf(x.T).sum(0)
    assert (wilks.fit(x, "student_t", axis=1).loglik >= normal - 1e-8).all()


def test_the_mean_of_a_very_wide_inverse_gaussian_is_covered():
    x = stats.invgauss(1e4).rvs((400, 20), random_state=np.random.default_rng(4))
    interval = wilks.fit(x, "inverse_gaussian", axis=1).interval("mean")
    assert (interval.lower < interval.estimate).all()
    assert np.mean((interval.lower > 1e4) | (interval.upper < 1e4)) < 0.05 + 3 * np.sqrt(0.05 * 0.95 / 400)


def maximize_by_nelder_mead(compute_loglik, start):
    options = {"xatol": 1e-7, "fatol": 1e-9}
    return -optimize.minimize(
        lambda p: -max(compute_loglik(*p), -1e9), start, method="Nelder-Mead", options=options
    ).fun


@pytest.mark.parametrize(("row", "start"), [(27, (1.35, 3.0, 0.0055)), (170, (1.25, 2.0, 0.007))])
def test_threshold_just_inside_the_truncation_interval(row, start):
    distribution = stats.weibull_min(2.5, 2, 3)
    x = distribution.ppf(np.random.default_rng(60).uniform(0.2, 1, (row + 1, 60))[row]) - distribution.ppf(0.2)
    best = maximize_by_nelder_mead(
        lambda shape, scale, loc: stats.weibull_min.logpdf(x, shape, loc, scale).sum(), start
    )
    assert wilks.fit(x, "weibull3", truncate=(0, None)).loglik == approx(best, abs=1e-6)


@pytest.mark.parametrize("row", [118, 124])
def test_a_few_gev_values_have_their_maximum_at_a_shape_of_the_other_sign(row):
    x = stats.genextreme(np.c_[[0.9, 0.6, 0.0, -0.8]]).rvs((400, 4, 8), random_state=8).reshape(-1, 8)[row]
    best = maximize_by_nelder_mead(
        lambda *p: stats.genextreme.logpdf(x, *p).sum(), (-0.8, np.quantile(x, 0.3), x.std() / 2)
    )
    assert wilks.fit(x, "gev").loglik == approx(best, abs=1e-6)


@pytest.mark.parametrize(("shape", "size", "row"), [(3, 50, 0), (5, 100, 5)])
def test_a_very_heavy_gev_has_a_maximum_and_intervals(shape, size, row):
    x = stats.genextreme(-shape).rvs((row + 1, size), random_state=1)[row]
    fit = wilks.fit(x, "gev")
    assert fit.status == "ok"
    assert np.isfinite([tuple(interval) for interval in fit.intervals().values()]).all()
    for scale in fit.interval("scale", method="profile"):

        def compute_loglik(shape, log_distance, scale=scale):
            return stats.genextreme.logpdf(x, -shape, x.min() - np.exp(log_distance) + scale / shape, scale).sum()

        assert fit.loglik - maximize_by_nelder_mead(compute_loglik, (shape, -8.0)) == approx(
            HALF_CRITICAL_VALUE, abs=1e-4
        )
        assert fit.test("scale", scale, method="profile").pvalue == approx(0.05, abs=1e-4)


def test_mean_stays_finite_as_a_weibull_threshold_diverges():
    x = stats.weibull_min(4, 2, 3).rvs((60, 15), random_state=2)
    x = x[(stats.skew(x, axis=1) > -0.4) & (stats.skew(x, axis=1) < -0.1)][:4]
    fit = wilks.fit(x, "weibull3", axis=1)
    assert (fit.interval("loc", method="profile").lower == -np.inf).all()
    for row, max_loglik, mean in zip(x, fit.loglik, fit.interval("mean()", method="profile").lower, strict=True):

        def compute_loglik(root, scale, row=row, mean=mean):
            # Mirrored, it is a GEV, and the limit is at shape 0.
            shape = root**2 + 1e-7
            loc = scale * np.expm1(special.gammaln(1 + shape)) / shape - mean
            return stats.genextreme.logpdf(-row, shape, loc, scale).sum()

        assert max_loglik - maximize_by_nelder_mead(compute_loglik, (0.2, row.std())) == approx(
            HALF_CRITICAL_VALUE, abs=0.01
        )
        assert wilks.fit(row, "weibull3").test("mean()", mean, method="profile").pvalue == approx(0.05, abs=1e-3)


@pytest.mark.parametrize(
    ("family", "fixed", "target"),
    [("uniform", {"lower": 0}, "upper"), ("exponential", {}, "rate"), ("weibull", {}, "shape")],
)
def test_censoring_in_one_group_changes_nothing_in_another(family, fixed, target):
    x = np.array([4 * LEVELS[::8], np.minimum(4 * LEVELS[::8], 3.2)])
    grouped_fit = wilks.fit(x, family, event=x != 3.2, fixed=fixed, axis=1)
    for group, row in enumerate(x):
        single_fit = wilks.fit(row, family, event=row != 3.2, fixed=fixed)
        assert grouped_fit.status[group] == single_fit.status
        assert grouped_fit.estimate("mean()").se[group] == approx(single_fit.estimate("mean()").se, nan_ok=True)
        for method in ("auto", "wald", "profile")[: 3 if single_fit.status == "ok" else 1]:
            grouped_interval, single_interval = (
                grouped_fit.interval(target, method=method),
                single_fit.interval(target, method=method),
            )
            assert grouped_interval.method[group] == single_interval.method
            assert (grouped_interval.lower[group], grouped_interval.upper[group]) == approx(
                tuple(single_interval), rel=1e-5
            )
