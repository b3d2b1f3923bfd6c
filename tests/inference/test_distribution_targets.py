"""The density, hazard, restricted mean and tail mean as targets, against SciPy."""

import math

import numpy as np
import pytest
from catalog_examples import EXAMPLES, compute_log_density
from pytest import approx
from scipy import integrate, stats

import wilks
from wilks.families.catalog import SCALAR_NAMES
from wilks.inference.distribution_targets import DistributionFunctions
from wilks.models.parametrization import format_row_parameter
from wilks.symbolic.calculus import build_derivatives
from wilks.symbolic.emit import evaluate_expression
from wilks.symbolic.graph import make_number


def evaluate_function(family, values, name, argument, order=0):
    expr = DistributionFunctions(wilks.family(family)).build_function_table()[name](make_number(argument))
    inputs = {format_row_parameter(key): np.float64(value) for key, value in values.items()}
    with np.errstate(all="ignore"):
        outputs = [
            evaluate_expression(e, inputs | {"trials": 20.0}) for e in build_derivatives(expr, list(inputs), order)
        ]
    return np.array(outputs) if order else outputs[0]


@pytest.mark.parametrize("name", SCALAR_NAMES)
def test_functions_match_scipy(name):
    example = EXAMPLES[name]
    reference, values = example.distribution, example.values | example.options
    t, is_discrete = float(reference.ppf(0.8)), wilks.family(name).discrete
    density = np.exp(compute_log_density(reference, t))
    if is_discrete:
        k = np.arange(400)
        restricted_mean = reference.pmf(k) @ np.minimum(k, t + 0.25)
        tail_mean = np.diff(np.maximum(reference.cdf(k), 0.8), prepend=0.8) @ k / 0.2
    else:
        kinks = np.clip([reference.support()[0], reference.median()], 0, t)
        restricted_mean = integrate.quad(reference.sf, 0, t + 0.25, points=kinks)[0]
        tail_mean = math.inf if name == "cauchy" else reference.expect(lb=t) / 0.2
    for function, argument, expected in [
        ("density", t, density),
        ("hazard", t, density / reference.sf(t - is_discrete)),
        ("cumulative_hazard", t, -reference.logsf(t)),
        ("restricted_mean", t + 0.25, restricted_mean),
        ("tail_mean", 0.8, tail_mean),
    ]:
        assert evaluate_function(name, values, function, argument) == approx(expected, rel=1e-7), function


@pytest.mark.parametrize(
    ("family", "values", "function", "argument", "expected"),
    [
        ("normal", {"mu": 1e6, "sigma": 1}, "restricted_mean", 1e9, 1e6),
        ("normal", {"mu": 1e6, "sigma": 1}, "tail_mean", 0.5, 1e6 + (2 / math.pi) ** 0.5),
        ("exponential", {"rate": 1e12}, "tail_mean", 0.5, (1 + math.log(2)) * 1e-12),
        ("gpd", {"scale": 1, "shape": 0.9}, "tail_mean", 0.99, ((100**0.9 - 1) / 0.9 + 1) / 0.1),
        ("gpd", {"scale": 1, "shape": -0.4}, "tail_mean", 0.99, ((1 - 100**-0.4) / 0.4 + 1) / 1.4),
        ("gpd", {"scale": 1, "shape": 1.1}, "tail_mean", 0.99, math.inf),
        ("gpd", {"scale": 1, "shape": 2}, "restricted_mean", 4, 2),
        ("poisson", {"rate": 1e6}, "restricted_mean", 1e7, 1e6),
        ("poisson", {"rate": 2}, "restricted_mean", 0.5, -math.expm1(-2) / 2),
        ("poisson", {"rate": 2}, "density", 0.5, 0),
        ("poisson", {"rate": 2}, "hazard", 0, math.exp(-2)),
        ("weibull", {"shape": 2, "scale": 1}, "density", -1, 0),
        ("weibull", {"shape": 2, "scale": 1}, "hazard", 100, 200),
        ("exponential", {"rate": 3}, "hazard", 0, 3),
        ("uniform", {"lower": 1, "upper": 2}, "density", 3, 0),
        ("gompertz", {"shape": -1, "rate": 1}, "tail_mean", 0.5, math.inf),
    ],
)
def test_functions_at_extremes(family, values, function, argument, expected):
    assert evaluate_function(family, values, function, argument) == approx(expected, rel=1e-8, abs=0)


def test_the_tail_mean_has_exact_derivatives():
    factor = stats.norm.pdf(stats.norm.ppf(0.9)) / 0.1
    actual = evaluate_function("normal", {"mu": 3, "sigma": 2}, "tail_mean", 0.9, order=2)
    assert actual == approx([3 + 2 * factor, 1, factor, 0, 0, 0, 0], abs=1e-8)


def test_the_restricted_mean_is_a_monotone_function_of_an_exponential_rate():
    fit = wilks.fit([1.0, 2.5, 4.0, 9.0, 9.0], "exponential", event=[1, 1, 1, 0, 0])
    rates = np.array(tuple(fit.interval("rate", method="profile")))[::-1]
    assert tuple(fit.interval("restricted_mean(5)", method="profile")) == approx(-np.expm1(-5 * rates) / rates)


@pytest.mark.parametrize(
    "family",
    [
        stats.weibull_min,
        wilks.Family("log(k / s) + (k-1) * log(x/s) - (x/s)**k", dict.fromkeys("ks", (0, None)), (0, None)),
    ],
)
def test_other_definitions_of_a_family_give_the_same_intervals(family):
    x = stats.weibull_min(1.5, scale=3).ppf((np.arange(30) + 0.5) / 30)
    fit, built_in = (
        wilks.fit(x, family, fixed={"loc": 0} if family is stats.weibull_min else None),
        wilks.fit(x, "weibull"),
    )
    for target in ("median()", "hazard(2)", "restricted_mean(4)", "tail_mean(0.9)"):
        assert tuple(fit.interval(target)) == approx(tuple(built_in.interval(target)), rel=1e-4)


@pytest.mark.parametrize("target", ["restricted_mean(0)", "restricted_mean(inf)", "tail_mean(1)", "hazard(1)"])
def test_an_invalid_argument_is_rejected(target):
    with pytest.raises(wilks.DataError, match=target.partition("(")[0]):
        wilks.fit([0.2, 0.5, 0.6], "beta").estimate(target)


@pytest.mark.parametrize(("family", "options"), [("bernoulli", {}), ("binomial", {"trials": 2})])
def test_quantile_at_the_highest_count_has_a_bootstrap_interval(family, options):
    highest = options.get("trials", 1)
    fit = wilks.fit([highest, highest, 0] * 20, family, **options)
    assert tuple(fit.interval("quantile(0.9)", method="bootstrap", replicates=199)) == (highest, highest)
