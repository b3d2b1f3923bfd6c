"""Targets with a pole or an extremum among the values that the data allow."""

import numpy as np
import pytest
import statsmodels.api as sm
from scipy import special, stats

import wilks


def fit_line(slope):
    x = np.linspace(-1, 1, 20)
    noise = np.random.default_rng(3).normal(size=20)
    y = 2 + slope * x + noise - x * (noise @ x) / (x @ x)
    return wilks.fit("y ~ x", "normal", data={"x": x, "y": y}), sm.OLS(y, sm.add_constant(x)).fit()


@pytest.mark.parametrize("slope", [0.3, -0.3])
@pytest.mark.parametrize("target", ["-Intercept / x", "log(2) / x"])
def test_ratio_is_unbounded_exactly_if_its_denominator_may_be_zero(slope, target):
    fit, peer = fit_line(slope)
    pvalue = peer.pvalues[1]
    assert tuple(fit.interval(target, level=1.01 - pvalue)) == (-np.inf, np.inf)
    assert np.isfinite(tuple(fit.interval(target, level=0.99 - pvalue))).all()
    assert fit.test(target, -fit.estimate(target).value).pvalue == pytest.approx(pvalue, abs=0.005)


@pytest.mark.parametrize("power", [1, 2])
def test_explicit_method_follows_a_reciprocal_to_its_pole(power):
    fit, peer = fit_line(0.3)
    upper_slope = peer.conf_int()[1, 1]
    lower, upper = fit.interval(f"1 / x**{power}", method="rstar")
    assert lower == pytest.approx(upper_slope**-power, rel=0.01)
    assert upper == np.inf


def test_removable_singularity_is_not_a_pole():
    fit, peer = fit_line(0.3)
    slopes = peer.conf_int()[1]
    assert tuple(fit.interval("(exp(x) - 1) / x")) == pytest.approx(np.expm1(slopes) / slopes, rel=0.01)


@pytest.mark.parametrize(
    ("target", "side", "expected"),
    [("x**2", 0, 0), ("x**2 + (Intercept - 2)**2", 0, 0), ("sigma**2 / (sigma**2 + x**2)", 1, 1)],
)
def test_limit_is_the_extremum_of_the_target_if_the_data_allow_it(target, side, expected):
    fit, _ = fit_line(0.3)
    assert tuple(fit.interval(target))[side] == pytest.approx(expected, abs=1e-6)


def evaluate_text(text, **values):
    with np.errstate(all="ignore"):
        return eval(text, vars(np) | values)  # noqa: S307


@pytest.mark.parametrize("target", ["sin(20 * x)", "x * sin(9 * x)", "sqrt(x)", "abs(x - 0.1)", "maximum(x, 0)"])
def test_function_of_one_coefficient_has_its_range_over_the_t_interval(target):
    fit, peer = fit_line(0.3)
    values = evaluate_text(target, x=np.linspace(*peer.conf_int()[1], 200_001))
    assert tuple(fit.interval(target)) == pytest.approx((np.nanmin(values), np.nanmax(values)), abs=3e-3)


@pytest.mark.parametrize(
    ("target", "value", "preimage"),
    [("sin(20 * x)", -1 + 1e-12, 0.075 * np.pi), ("sqrt(x)", 0, 0), ("log(x)", -30, 0), ("x**2", 1, 1)],
)
def test_pvalue_is_that_of_the_most_likely_preimage(target, value, preimage):
    fit, peer = fit_line(0.3)
    assert fit.test(target, value).pvalue == pytest.approx(peer.t_test(([0, 1], preimage)).pvalue, abs=1e-5)


def test_logarithm_is_unbounded_and_a_square_is_not_negative():
    fit, peer = fit_line(0.3)
    assert tuple(fit.interval("log(x)")) == pytest.approx((-np.inf, np.log(peer.conf_int()[1, 1])))
    assert fit.test("x**2", -0.1).pvalue == 0


@pytest.mark.parametrize(("side", "alternative"), [("lower", "greater"), ("upper", "less")])
@pytest.mark.parametrize("level", [0.3, 0.9])
def test_one_sided_bound_of_a_decreasing_function_agrees_with_its_test(side, alternative, level):
    fit, peer = fit_line(1.5)
    bound = getattr(fit.interval("-x**2", level, side=side), side)
    slope = peer.params[1] + (1 if side == "lower" else -1) * stats.t(18).ppf(level) * peer.bse[1]
    assert bound == pytest.approx(-(slope**2))
    assert fit.test("-x**2", bound, alternative=alternative).pvalue == pytest.approx(1 - level, abs=1e-4)


def test_sandwich_interval_of_an_odds_ratio_is_that_of_its_coefficient():
    x = np.linspace(-1, 1, 40)
    table = {"x": x, "y": np.random.default_rng(0).binomial(1, special.expit(x))}
    fit = wilks.fit("y ~ x", "bernoulli", data=table, covariance="sandwich")
    assert tuple(fit.interval("exp(x)")) == pytest.approx(np.exp(tuple(fit.interval("x"))))


@pytest.mark.parametrize(
    "target", ["sqrt(x**2 + z**2)", "x * z", "sin(20 * x) + z", "maximum(x, z)", "x**2 / (x**2 + z**2)"]
)
def test_function_of_two_coefficients_has_its_range_over_the_confidence_ellipse(target):
    rng = np.random.default_rng(5)
    design = rng.normal(size=(20, 2)) @ [[1, 0.6], [0, 1]]
    y = design @ [0.3, 0.2] + rng.normal(size=20)
    fit = wilks.fit("y ~ 0 + x + z", "normal", data={"x": design[:, 0], "z": design[:, 1], "y": y}, fixed={"sigma": 1})
    covariance, disk = np.linalg.inv(design.T @ design), np.outer(np.linspace(0, 1, 200), np.exp(1j * np.arange(700)))
    steps = stats.norm.ppf(0.975) * np.linalg.cholesky(covariance) @ [disk.real.ravel(), disk.imag.ravel()]
    x, z = (covariance @ design.T @ y)[:, None] + steps
    values, (lower, upper) = evaluate_text(target, x=x, z=z), fit.interval(target, method="profile")
    assert (lower, upper) == pytest.approx((values.min(), values.max()), abs=0.01)
    if upper != 1:
        assert fit.test(target, upper, "profile").pvalue == pytest.approx(0.05, abs=1e-4)


def test_sandwich_interval_of_an_amplitude_that_may_be_zero_starts_there():
    rng = np.random.default_rng(1)
    table = {name: rng.normal(size=40) for name in "xyz"}
    fit = wilks.fit("y ~ x + z", "normal", data=table, covariance="sandwich")
    lower, upper = fit.interval("sqrt(x**2 + z**2)")
    assert lower == 0
    assert upper >= 0.95 * max(abs(limit) for name in "xz" for limit in fit.interval(name))
    assert fit.test("sqrt(x**2 + z**2)", upper).pvalue == pytest.approx(0.05, abs=1e-3)
