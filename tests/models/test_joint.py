"""Joint fits against pooled-variance theory, equivalent regressions and SciPy's densities."""

import json

import numpy as np
import pytest
from pytest import approx
from scipy import optimize, special, stats

import wilks

RNG = np.random.default_rng(3)
OLD, NEW = RNG.normal(0, 1, 7), RNG.normal(1, 1, 9)
LAB, FIELD = 50 * RNG.weibull(2, 15), 400 * RNG.weibull(2, 12)


def fit_pooled(**options):
    return wilks.fit_joint({"old": wilks.fit(OLD, "normal"), "new": wilks.fit(NEW, "normal")}, **options)


def fit_lifetimes():
    field = wilks.fit(np.minimum(FIELD, 350), "weibull", event=FIELD < 350)
    return wilks.fit_joint({"lab": wilks.fit(LAB, "weibull"), "field": field}, shared=["shape"])


@pytest.mark.parametrize(("method", "tolerance"), [("auto", 0.01), ("bootstrap", 0.06)])  # Three Monte Carlo errors.
def test_shared_sigma_gives_the_pooled_t_interval(method, tolerance):
    interval = fit_pooled(shared=["sigma"]).interval("new_mu - old_mu", method=method, replicates=9999)
    assert tuple(interval) == approx(tuple(stats.ttest_ind(NEW, OLD).confidence_interval()), abs=tolerance)


def test_without_shared_parameters_the_log_likelihoods_add():
    expected = sum(stats.norm.logpdf(x, x.mean(), x.std()).sum() for x in (OLD, NEW))
    assert fit_pooled().loglik == approx(expected)


def test_shared_shape_of_censored_data_is_scipys_maximum():
    def compute_loss(values):
        shape, lab, field = np.exp(values)
        terms = stats.weibull_min.logpdf(FIELD, shape, scale=field), stats.weibull_min.logsf(350, shape, scale=field)
        return -stats.weibull_min.logpdf(LAB, shape, scale=lab).sum() - np.where(FIELD < 350, *terms).sum()

    expected = optimize.minimize(compute_loss, np.log([2, 50, 400]), method="Nelder-Mead", tol=1e-9)
    (shape, _, scale), fit = np.exp(expected.x), fit_lifetimes()
    assert fit.loglik == approx(-expected.fun)
    interval = fit.interval("field_quantile(0.1)")
    assert interval.lower < interval.estimate == approx(stats.weibull_min.ppf(0.1, shape, scale=scale), rel=1e-5)
    assert fit.test("field_quantile(0.1)", interval.upper).pvalue == approx(0.05, abs=1e-4)


def test_nonlinear_working_parameters_give_the_observed_information():
    x, y = RNG.beta(2, 5, 40), RNG.gamma(2, 3, 30)
    fit = wilks.fit_joint({"p": wilks.fit(x, "beta"), "q": wilks.fit(y, "gamma")}, {"k": ["p_a", "q_shape"]})
    b, rate, k = fit.estimates.values()
    a_term, b_term, both = special.polygamma(1, [k, b, k + b])
    expected = [
        [40 * (b_term - both), 0, -40 * both],
        [0, 30 * k / rate**2, -30 / rate],
        [-40 * both, -30 / rate, 40 * (a_term - both) + 30 * a_term],
    ]
    assert rate == approx(k / y.mean())
    assert fit.cov == approx(np.linalg.inv(expected), rel=1e-5)


def test_regressions_share_a_coefficient():
    x = RNG.normal(size=16)
    y = np.r_[OLD, NEW] + x
    fits = {
        label: wilks.fit("y ~ x", "normal", data={"x": x[rows], "y": y[rows]})
        for label, rows in {"a": slice(7), "b": slice(7, 16)}.items()
    }
    expected = np.linalg.lstsq(np.c_[np.arange(16) < 7, np.arange(16) >= 7, x], y)[0]
    assert list(wilks.fit_joint(fits, ["x", "sigma"]).estimates.values())[:3] == approx(expected)


def test_default_interval_covers_in_each_group():
    rng = np.random.default_rng(0)
    fits = {
        label: wilks.fit(scale * rng.weibull(2, (1500, 6)), "weibull", axis=1) for label, scale in [("a", 1), ("b", 3)]
    }
    lower, upper = wilks.fit_joint(fits, ["shape"]).interval("b_scale / a_scale")
    assert np.mean((lower < 3) & (upper > 3)) == approx(0.95, abs=3 * np.sqrt(0.05 * 0.95 / 1500))


def test_shared_location_of_kinked_likelihoods_is_at_the_best_row():
    fit = wilks.fit_joint({"old": wilks.fit(OLD, "laplace"), "new": wilks.fit(NEW, "laplace")}, ["loc"])
    rows = np.r_[OLD, NEW]
    scales = np.array([np.abs(x - rows[:, None]).mean(1) for x in (OLD, NEW)])
    best = ([7, 9] @ np.log(scales)).argmin()
    assert fit.estimates["loc"] == approx(rows[best], abs=1e-5)
    assert fit.se["loc"] == approx(([7, 9] @ scales[:, best] ** -2) ** -0.5, rel=1e-3)


def test_shared_endpoints_give_the_interval_of_the_pooled_sample():
    rng = np.random.default_rng(1)
    x = np.r_[0.0, rng.uniform(1, 9, 23), 10.0]  # Each data set has one of the extremes.
    fits = {"a": wilks.fit(x[:12], "uniform"), "b": wilks.fit(x[12:], "uniform")}
    fit = wilks.fit_joint(fits, ["lower", "upper"])
    assert (fit.status, list(fit.estimates.values())) == ("non_regular", approx([0, 10], abs=1e-6))
    assert np.isnan(list(fit.se.values())).all()
    assert tuple(fit.interval("upper")) == approx((10, 10 * 0.05 ** (-1 / 24)), abs=0.12)  # Three Monte Carlo errors.


def test_output_names_the_components(tmp_path):
    fit = fit_lifetimes()
    assert "lab: weibull; field: weibull" in str(fit)
    assert json.loads(json.dumps(fit.to_dict(), allow_nan=False))["n"] == 27
    assert "field_scale" in fit.report(tmp_path / "joint.html").read_text()


@pytest.mark.parametrize(
    ("other", "shared", "message"),
    [
        (lambda: wilks.fit(LAB, "weibull"), ["sigma"], "refers only to old_sigma"),
        (lambda: wilks.fit(LAB, "weibull"), ["sigm"], "sigma"),
        (lambda: wilks.fit(LAB, "weibull"), {"k": ["old_mu", "new_shape"]}, "range"),
        (lambda: wilks.fit(NEW, "normal"), {"old_sigma": ["old_mu", "new_mu"]}, "two parameters"),
        (lambda: wilks.fit(NEW, "normal", covariance="sandwich"), ["mu"], "covariance"),
        (lambda: wilks.fit(NEW, "normal", by=np.arange(9) % 2), ["mu"], "same groups"),
    ],
)
def test_invalid_combinations_are_refused(other, shared, message):
    with pytest.raises(wilks.DataError, match=message):
        wilks.fit_joint({"old": wilks.fit(OLD, "normal"), "new": other()}, shared)
