"""Nonlinear formulas, against SciPy's optimizers and equivalent linear models."""

import pickle

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import optimize, stats

import wilks

ENZYME = {
    "conc": np.repeat([0.02, 0.06, 0.11, 0.22, 0.56, 1.1], 2),
    "rate": np.array([76.0, 47, 97, 107, 123, 139, 159, 152, 191, 201, 207, 200]),
}
FORMULA, START = "rate ~ Vm * conc / (K + conc)", {"Vm": 100, "K": 1}


def fit_enzyme(formula=FORMULA, family="normal", coefficients=START, data=ENZYME, **options):
    return wilks.fit(formula, family, data=data, coefficients=coefficients, **options)


def compute_rate(conc, vm, k):
    return vm * conc / (k + conc)


def get_estimates(fit):
    return list(fit.estimates.values())


@pytest.mark.parametrize("start", [START, {"Vm": 1, "K": 0}, {"Vm": 1e5, "K": 30}])
def test_least_squares_estimates(start):
    expected = optimize.curve_fit(compute_rate, *ENZYME.values(), [200, 0.06], xtol=1e-14, ftol=1e-14)[0]
    sigma = np.sqrt(np.mean((ENZYME["rate"] - compute_rate(ENZYME["conc"], *expected)) ** 2))
    assert get_estimates(fit_enzyme(coefficients=start)) == approx([*expected, sigma], rel=1e-6)


def test_known_errors_weight_the_rows():
    errors = np.linspace(12, 5, 12)
    expected = optimize.curve_fit(compute_rate, *ENZYME.values(), [200, 0.06], errors, xtol=1e-14, ftol=1e-14)[0]
    assert get_estimates(fit_enzyme(fixed={"sigma": errors})) == approx(expected, rel=1e-6)


def test_censored_log_link_equals_the_linear_formula():
    rng = np.random.default_rng(1)
    x = rng.uniform(0, 2, 40)
    life = np.exp(1 + x) * rng.weibull(2, 40)
    options = {"data": {"x": x, "t": np.minimum(life, 10)}, "event": life < 10}
    linear = wilks.fit("t ~ x", "weibull", **options)
    curve = wilks.fit("t ~ a + b * x", "weibull", coefficients={"a": 0, "b": 0}, link="log", **options)
    assert get_estimates(curve) == approx(get_estimates(linear), rel=1e-6)
    limits = [tuple(fit.interval("quantile(0.1)", at={"x": 1.5})) for fit in (curve, linear)]
    assert limits[0] == approx(limits[1], rel=1e-4)


@pytest.mark.parametrize("family", ["gev", "laplace"])
def test_irregular_family_matches_direct_maximization(family):
    def compute_negative_loglik(parameters):
        vm, k, scale, *shape = parameters
        distribution = stats.genextreme(-shape[0]) if shape else stats.laplace
        return -distribution.logpdf((rate - compute_rate(conc, vm, k)) / scale).sum() + len(conc) * np.log(scale)

    conc = np.geomspace(0.02, 1, 30)
    rate = compute_rate(conc, 200, 0.06) + np.random.default_rng(4).gumbel(0, 8, 30)
    fit = fit_enzyme(family=family, data={"conc": conc, "rate": rate})
    assert fit.status == "ok"
    assert fit.loglik == approx(-compute_negative_loglik(get_estimates(fit)))
    start = [200, 0.06, 8, 0.1][: len(fit.names)]
    assert fit.loglik == approx(-optimize.minimize(compute_negative_loglik, start, method="Nelder-Mead").fun, abs=1e-3)


def test_predictors_of_a_coefficient_and_contrast():
    def compute_shifted_rate(conc, vm, shift, k):
        return compute_rate(conc, vm + shift * is_odd, k)

    is_odd = np.arange(12) % 2
    fit = fit_enzyme(data=ENZYME | {"odd": is_odd}, predictors={"Vm": "~ odd"})
    expected = optimize.curve_fit(compute_shifted_rate, *ENZYME.values(), [200, 1, 0.06], xtol=1e-14, ftol=1e-14)[0]
    assert [fit.estimates[name] for name in ("Vm~Intercept", "Vm~odd", "K")] == approx(expected, rel=1e-4)
    contrast = fit.contrast("mean()", at={"odd": 1}, versus={"odd": 0})
    assert contrast.estimate == approx(compute_rate(ENZYME["conc"], *expected[1:]).mean(), rel=1e-4)
    assert list(fit.anova()) == ["Vm~odd"]


def test_contrast_and_forecast_use_the_formulas_covariates():
    is_failed = np.arange(12) % 3 > 0
    fit = fit_enzyme(family="weibull", event=is_failed)
    vm, k, shape = get_estimates(fit)
    ratio = fit.contrast("median()", at={"conc": 0.5}, versus={"conc": 0.1}, scale="ratio")
    assert ratio.estimate == approx(compute_rate(0.5, vm, k) / compute_rate(0.1, vm, k))
    ages, life = (
        ENZYME["rate"][~is_failed],
        stats.weibull_min(shape, scale=compute_rate(ENZYME["conc"][~is_failed], vm, k)),
    )
    assert fit.forecast(5).value == approx(np.sum(1 - life.sf(ages + 5) / life.sf(ages)))


def test_nearly_collinear_coefficients_have_the_t_interval():
    year = np.arange(2000.0, 2021)
    y = 0.02 * (year - 2008) ** 2 + np.random.default_rng(5).normal(0, 0.5, 21)
    fit = fit_enzyme("y ~ a + b * t + c * t**2", coefficients=dict.fromkeys("abc", 0), data={"t": year, "y": y})
    estimates, covariance = np.polyfit(year - 2015, y, 2, cov=True)
    expected = stats.t.interval(0.95, 18, estimates[2], covariance[2, 2] ** 0.5)
    assert tuple(fit.interval("mean()", at={"t": 2015})) == approx(expected, abs=0.005)
    formula = "y ~ a + b * t + c * t**2 + d * t**3"
    cubic = fit_enzyme(formula, coefficients=dict.fromkeys("abcd", 0), data={"t": year, "y": y})
    estimates, covariance = np.polyfit(year - 2015, y, 3, cov=True)
    assert tuple(cubic.interval("d")) == approx(
        stats.t.interval(0.95, 17, estimates[0], covariance[0, 0] ** 0.5), rel=0.02
    )
    with pytest.raises(wilks.WilksError, match=r"[Cc]enter"):
        fit_enzyme(formula, coefficients=dict.fromkeys("abcd", 0), data={"t": year + 1e6, "y": y})


def test_power_of_a_zero_dose():
    def compute_response(dose, top, ec50, slope):
        return top / (1 + (dose / ec50) ** slope)

    dose = np.repeat([0.0, 1, 3, 10, 30], 3)
    y = compute_response(dose, 90, 8, 1.3) + np.random.default_rng(2).normal(0, 3, 15)
    expected = optimize.curve_fit(compute_response, dose, y, [90, 8, 1.3], xtol=1e-14, ftol=1e-14)[0]
    for formula in ("y ~ top / (1 + (dose / ec50)**slope)", "y ~ top - top / (1 + (ec50 / dose)**slope)"):
        fit = fit_enzyme(formula, coefficients={"top": 100, "ec50": 5, "slope": 1}, data={"dose": dose, "y": y})
        assert get_estimates(fit)[:3] == approx(expected, rel=1e-5)
        assert tuple(fit.interval("mean()", at={"dose": 0})) == approx(tuple(fit.interval("top")), rel=1e-4)


def test_peak_on_a_background_of_counts():
    def compute_mean(background, height, center):
        return background + height * np.exp(-((x - center) ** 2) / 18)

    x = np.arange(40.0)
    counts = np.random.default_rng(3).poisson(compute_mean(2, 20, 18))
    search = optimize.minimize(lambda b: -stats.poisson.logpmf(counts, compute_mean(*b)).sum(), [2, 20, 18])
    formula, start = "n ~ b + h * exp(-(x - c)**2 / 18)", {"b": 1, "h": 10, "c": 15}
    fit = fit_enzyme(formula, "poisson", start, {"x": x, "n": counts})
    assert (*get_estimates(fit), fit.loglik) == approx([*search.x, -search.fun], rel=1e-4)


def test_groups_are_independent_and_one_may_fail():
    conc = ENZYME["conc"]
    data = {"conc": np.tile(conc, 2), "rate": np.r_[ENZYME["rate"], conc**1.5], "run": np.repeat([0, 1], 12)}
    with pytest.warns(wilks.WilksWarning):
        fit = fit_enzyme(data=data, by="run")
    assert fit.estimates["K"] == approx([fit_enzyme().estimates["K"], np.nan], nan_ok=True)


def test_prediction_agrees_with_targets_after_pickling():
    fit = pickle.loads(pickle.dumps(fit_enzyme(data=pd.DataFrame(ENZYME))))
    prediction = fit.predict({"conc": [0.3]})
    assert prediction.value == approx([compute_rate(0.3, *get_estimates(fit)[:2])])
    assert np.ravel(tuple(prediction.interval())) == approx(tuple(fit.interval("mu", at={"conc": 0.3})))
    assert prediction.prediction_interval().lower < prediction.interval().lower


def test_jeffreys_prior_uses_every_row():
    curve = fit_enzyme("rate ~ exp(a) * conc", coefficients={"a": 5}, fixed={"sigma": 40})
    conc, rate = ENZYME.values()
    slope = stats.norm(conc @ rate / (conc @ conc), 40 / np.linalg.norm(conc))
    assert tuple(curve.posterior().interval("a")) == approx(np.log(slope.interval(0.95)), abs=1e-3)


def test_jeffreys_posterior_matches_a_grid():
    conc, rate = ENZYME.values()
    vm, k = np.linspace(160, 280, 120)[:, None, None], np.linspace(0.02, 0.16, 280)
    first, second = conc / (k[:, None] + conc), vm * conc / (k[:, None] + conc) ** 2
    determinant = (first**2).sum(-1) * (second**2).sum(-1) - (first * second).sum(-1) ** 2
    mass = (determinant**0.5 * ((rate - vm * first) ** 2).sum(-1) ** -6).sum(0)  # With 1 / sigma integrated out.
    expected = np.interp([0.025, 0.975], (mass.cumsum() - mass / 2) / mass.sum(), k)
    assert tuple(fit_enzyme().posterior().interval("K")) == approx(expected, abs=1e-3)


def test_response_note_belongs_to_one_fit():
    assert "sqrt(rate)" in str(fit_enzyme("sqrt(rate) ~ Vm * conc / (K + conc)").notes)
    assert not fit_enzyme().notes


def test_likelihood_ratio_test_verifies_nesting():
    larger = fit_enzyme(FORMULA + " + c", coefficients=START | {"c": 0})
    assert wilks.lr_test(fit_enzyme(), larger).pvalue == approx(larger.test("c", 0).pvalue, rel=1e-3)
    with pytest.raises(wilks.DataError, match="not the second with some coefficients fixed"):
        wilks.lr_test(fit_enzyme("rate ~ Vm * conc**K"), larger)
    with pytest.raises(wilks.NonRegularError, match="not all identifiable"):
        wilks.lr_test(fit_enzyme("rate ~ c", coefficients={"c": 1}), larger)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"formula": "rate ~ Vm * K * conc"}, wilks.NotIdentifiableError, "Vm, K"),
        ({"formula": "rate ~ Vm * log(-K * conc)"}, wilks.DataError, "starting values"),
        ({"formula": "rate ~ Vm * conc"}, wilks.DataError, "names K"),
        ({"formula": "rate ~ Vm * con + K"}, wilks.DataError, "conc"),
        ({"formula": "rate ~ Vm * conc.real + K"}, wilks.DataError, "only numbers"),
        ({"formula": "rate ~ Vm * maximum(conc, K)"}, wilks.DataError, "not differentiable in K"),
        ({"family": "weibull3"}, wilks.DataError, "support depends on loc"),
        ({"offset": 1}, wilks.DataError, "offset="),
        ({"estimator": "firth"}, wilks.DataError, "firth"),
        ({"data": ENZYME | {"rate": ENZYME["conc"] ** 1.2}}, wilks.ConvergenceError, "finite coefficients"),
        ({"data": ENZYME | {"rate": compute_rate(ENZYME["conc"], 3, 2)}}, wilks.NoMaximumError, "exactly"),
    ],
)
def test_invalid_models_are_rejected(options, error, message):
    with pytest.raises(error, match=message):
        fit_enzyme(**options)
