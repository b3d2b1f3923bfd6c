"""`fixed=` for a parameter that is known per row, and for regression coefficients."""

import numpy as np
import pytest
from pytest import approx
from scipy import stats

import wilks

RNG = np.random.default_rng(0)
X, Z, ERRORS = RNG.normal(size=15), RNG.normal(size=15), RNG.uniform(0.5, 2, 15)
TABLE = {"x": X, "z": Z, "error": ERRORS, "y": 1 + 2 * X + 0.5 * Z + RNG.normal(0, ERRORS), "n": RNG.poisson(4, 15)}


def test_known_errors_give_the_weighted_mean():
    fit, weights = wilks.fit(TABLE["y"], "normal", fixed={"sigma": ERRORS}), ERRORS**-2
    expected = stats.norm(np.average(TABLE["y"], weights=weights), weights.sum() ** -0.5)
    assert tuple(fit.interval("mu")) == approx(expected.interval(0.95), rel=1e-5)


def test_known_errors_give_weighted_least_squares():
    fit = wilks.fit("y ~ x", "normal", data=TABLE, fixed={"sigma": "error"})
    estimates, covariance = np.polyfit(X, TABLE["y"], 1, w=1 / ERRORS, cov="unscaled")
    assert (fit.estimates["x"], fit.se["x"]) == approx((estimates[0], covariance[0, 0] ** 0.5))
    quantile = fit.estimate("quantile(0.9)", at={"x": 1, "error": 3}).value
    assert quantile == approx(stats.norm.ppf(0.9, estimates.sum(), 3))
    with pytest.raises(wilks.DataError, match="needs a value of error"):
        fit.predict({"x": [1]}).prediction_interval()


def test_fixed_coefficient_moves_to_the_response():
    fit = wilks.fit("y ~ x + z", "normal", data=TABLE, fixed={"z": 0.5})
    expected = stats.linregress(X, TABLE["y"] - 0.5 * Z)
    assert tuple(fit.interval("x")) == approx(stats.t.interval(0.95, 13, expected.slope, expected.stderr))
    assert fit.predict({"x": [1], "z": [2]}).value == approx([expected.intercept + expected.slope + 1])
    assert fit.estimate("mean()", at={"x": 1, "z": 2}).value == approx(expected.intercept + expected.slope + 1)
    full = wilks.fit("y ~ x + z", "normal", data=TABLE)
    assert wilks.lr_test(fit, full).pvalue == approx(full.test("z", 0.5).pvalue, rel=1e-4)


@pytest.mark.parametrize("name", ["Intercept", "z"])
def test_coefficient_fixed_at_its_estimate_changes_nothing(name):
    options = {"data": TABLE, "offset": "log(error)"}
    full = wilks.fit("n ~ x + z", "poisson", **options)
    fit = wilks.fit("n ~ x + z", "poisson", fixed={name: full.estimates[name]}, **options)
    assert fit.predict(TABLE).value == approx(full.predict().value, rel=1e-6)
    contrasts = [each.contrast("mean()", at={"z": 1}, versus={"z": 0}).estimate for each in (fit, full)]
    assert contrasts[0] == approx(contrasts[1], rel=1e-5)


@pytest.mark.parametrize(
    ("fixed", "message"),
    [
        ({"sigma": -ERRORS}, r"^parameter sigma must be inside \(0, inf\)"),
        ({"sigma": ERRORS[:3]}, "has 3 values"),
        ({"sigma": "eror"}, "a column of data="),
        ({"mu": "z"}, "mu is fixed"),
        ({"w": 1}, "coefficient"),
        ({"x": "z"}, "parameter"),
        ({"x": 1, "Intercept": 0}, "every coefficient"),
    ],
)
def test_invalid_values_are_rejected(fixed, message):
    with pytest.raises(wilks.DataError, match=message):
        wilks.fit("y ~ x", "normal", data=TABLE, fixed=fixed)
