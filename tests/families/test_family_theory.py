"""Formulas, exponential forms and regularity, derived from densities."""

import time
from math import inf

import numpy as np
import pytest
import sympy
from pytest import approx
from scipy import special

import wilks

POSITIVE, REAL = (0, inf), (-inf, inf)
MAXWELL = wilks.Family("log(sqrt(2 / pi) * x**2 / a**3) - x**2 / (2 * a**2)", {"a": POSITIVE}, POSITIVE)
INVERSE_GAMMA = wilks.Family(
    "a * log(b) - lgamma(a) - (a + 1) * log(x) - b / x", {"a": POSITIVE, "b": POSITIVE}, POSITIVE
)


def evaluate_at(formula, values):
    return np.array(formula.subs(values).evalf(), dtype=float)


@pytest.mark.parametrize(
    ("family", "expected"),
    [
        (MAXWELL, "[[6 / a**2]]"),
        (INVERSE_GAMMA, "[[polygamma(1, a), -1 / b], [-1 / b, a / b**2]]"),
        ("geometric", "[[1 / (p**2 * (1 - p))]]"),
        ("binomial", "[[trials / (p * (1 - p))]]"),
        ("logistic", "[[1 / (3 * scale**2), 0], [0, (3 + pi**2) / (9 * scale**2)]]"),
        ("laplace", "[[1 / scale**2, 0], [0, 1 / scale**2]]"),
    ],
)
def test_information_is_the_textbook_formula(family, expected):
    assert sympy.simplify(wilks.family(family).information() - sympy.Matrix(sympy.sympify(expected))).is_zero_matrix


def test_stable_forms_print_as_textbook_ones():
    x, a, b, rate = sympy.symbols("x a b rate")
    assert wilks.family("poisson").symbolic_log_density() == x * sympy.log(rate) - rate - sympy.loggamma(x + 1)
    assert wilks.family("beta").score()[0] == sympy.log(x) - sympy.polygamma(0, a) + sympy.polygamma(0, a + b)
    assert wilks.family("poisson").observed_information()[0, 0] == x / rate**2


def test_an_entry_without_a_formula_is_left_as_a_sum_and_still_has_a_number():
    family, x = wilks.family("negative_binomial"), np.arange(2000)
    assert isinstance(family.information()[1, 1], sympy.Sum)
    mass = np.exp(special.gammaln(x + 3) - special.gammaln(x + 1) - special.gammaln(3)) * (3 / 8) ** 3 * (5 / 8) ** x
    expected = special.polygamma(1, 3) - mass @ special.polygamma(1, x + 3) - 5 / (3 * 8)
    assert family.information({"mean": 5, "size": 3})[1, 1] == approx(expected, rel=1e-9)


def test_symbolic_work_is_bounded():
    text = "x"
    for depth in range(2, 26):
        text = f"log(a + ({text} + b * {depth})**9)"
    start = time.process_time()
    with pytest.raises(wilks.WilksError, match="too large"):
        wilks.Family(text, {"a": POSITIVE, "b": POSITIVE}).observed_information()
    assert time.process_time() - start < 20


def test_information_follows_a_change_of_parameters():
    new = INVERSE_GAMMA.reparametrize({"b": "m * a**2"}, {"m": POSITIVE})
    jacobian = np.array([[0, 1], [9, 12]])
    old = np.array([[special.polygamma(1, 3), -1 / 18], [-1 / 18, 3 / 18**2]])
    assert new.information({"m": 2, "a": 3}) == approx(jacobian.T @ old @ jacobian)


@pytest.mark.parametrize(
    ("family", "size"),
    [
        (MAXWELL, 1),
        (INVERSE_GAMMA, 2),
        ("bernoulli", 1),
        ("von_mises", 2),
        ("zero_inflated_poisson", 2),
        (wilks.family("pareto").fix(scale=2), 1),
        (wilks.family("normal").reparametrize({"sigma": "mu"}, {"mu": POSITIVE}), 2),
    ],
)
def test_the_exponential_form_is_minimal_and_sums_to_the_density(family, size):
    family = wilks.family(family)
    form, values = family.exponential_form(), dict.fromkeys(family.parameters, 0.6)
    assert len(form.statistic) == size
    x = float(family.sample(values, 50, rng=1).max())
    log_density = form.log_base + form.natural.dot(form.statistic) - form.log_partition
    assert evaluate_at(log_density, {**values, "x": x}) == approx(family.evaluate_formula("log_density", values, x))


@pytest.mark.parametrize("name", ["cauchy", "uniform", "laplace", "negative_binomial"])
def test_other_families_have_no_exponential_form(name):
    assert wilks.family(name).exponential_form() is None


def test_moments_of_the_statistic():
    form, values = MAXWELL.exponential_form(), {"a": 2.0}
    assert list(form.statistic) == [sympy.Symbol("x") ** 2]
    assert (form.mean(values)[0], form.covariance(values)[0, 0]) == approx((12, 96))
    assert form.log_mgf([0.1], values) == approx(-1.5 * np.log(0.2))
    assert form.log_mgf([0.2], values) == inf


def test_an_exponential_family_from_its_components():
    components = {"log_base": "-lgamma(x + 1)", "statistic": ["x"], "support": POSITIVE, "discrete": True}
    natural = wilks.ExponentialFamily(log_partition="exp(t)", parameters={"t": REAL}, **components)
    by_mean = wilks.ExponentialFamily(log_partition="m", parameters={"m": POSITIVE}, natural=["log(m)"], **components)
    assert wilks.fit([300, 500], natural).estimates == approx({"t": np.log(400)})
    assert wilks.fit([300, 500], by_mean).se == approx({"m": 200**0.5})
    assert natural.information() == sympy.Matrix([[sympy.exp(sympy.Symbol("t"))]])
    with pytest.raises(wilks.DataError, match="one statistic"):
        wilks.ExponentialFamily(log_partition="t + u", parameters={"t": REAL, "u": REAL}, **components)


@pytest.mark.parametrize(
    ("density", "has_kinks"),
    [
        ("-abs(x - m) - log(2)", True),
        ("minimum(x - m, m - x) - log(2)", True),
        ("-abs(x - m) - 2 * log1p(exp(-abs(x - m)))", False),
        ("-abs(x) * exp(m) + m - log(2)", False),
    ],
)
def test_kinks_are_parameter_dependent_discontinuities_of_the_score(density, has_kinks):
    family = wilks.Family(density, {"m": REAL})
    assert family.has_kinks == has_kinks
    assert family.regularity().regular != has_kinks
    assert family.regularity().has_information


def test_a_parameter_dependent_support_is_regular_only_if_the_density_vanishes_fast_enough():
    shifted = wilks.Family("(k - 1) * log(x - t) - (x - t) - lgamma(k)", {"k": POSITIVE, "t": REAL}, ("t", inf))
    assert shifted.support_parameters == {"t"}
    assert not shifted.fix(t=1).support_parameters
    assert [shifted.regularity({"k": k, "t": 0}).regular for k in (1, 2, 2.5)] == [False, False, True]
    assert shifted.information({"k": 2.5, "t": 0})[1, 1] == approx(2)
    assert shifted.regularity({"k": 1, "t": 0}).score_residual == approx([0, 1], abs=1e-9)
    with pytest.raises(wilks.NonRegularError, match="depends on t"):
        shifted.information({"k": 1.5, "t": 0})
    assert wilks.family("gpd").information({"scale": 1, "shape": -0.4})[1, 1] == approx(2 / (0.6 * 0.2))


def test_singular_information_is_reported():
    regularity = wilks.Family("-(x - a - b)**2 / 2 - log(2 * pi) / 2", {"a": REAL, "b": REAL}).regularity()
    assert not regularity.regular
    assert "singular" in regularity.reasons[0]
