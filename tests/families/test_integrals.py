"""Tails, quantiles and moments by quadrature of a density, against SciPy and closed forms."""

from math import inf

import numpy as np
import pytest
from pytest import approx
from scipy import stats

import wilks
from wilks.families.family import LEVEL
from wilks.symbolic.calculus import build_derivatives
from wilks.symbolic.emit import evaluate_expression

POSITIVE, REAL = (0, inf), (-inf, inf)
LOMAX = wilks.Family("log(a / s) - (a + 1) * log1p(x / s)", {"a": POSITIVE, "s": POSITIVE}, POSITIVE)
YULE_SIMON = wilks.Family("log(r) + betaln(x, r + 1)", {"r": POSITIVE}, (1, inf), discrete=True)


@pytest.fixture(autouse=True)
def _ignore_float_errors():
    with np.errstate(all="ignore"):
        yield


def remove_shortcuts(name):
    family = wilks.family(name)
    return wilks.Family(family.log_density, family.parameters, family.support, family.discrete)


@pytest.mark.parametrize(
    ("family", "values", "reference"),
    [
        (remove_shortcuts("normal"), {"mu": 1e4, "sigma": 0.01}, stats.norm(1e4, 0.01)),
        (remove_shortcuts("gumbel"), {"loc": 3e-12, "scale": 1e-12}, stats.gumbel_r(3e-12, 1e-12)),
        (remove_shortcuts("gamma"), {"shape": 0.2, "rate": 1e-9}, stats.gamma(0.2, scale=1e9)),
        (remove_shortcuts("beta"), {"a": 2, "b": 30}, stats.beta(2, 30)),
        (remove_shortcuts("laplace"), {"loc": 3, "scale": 2}, stats.laplace(3, 2)),
        (remove_shortcuts("pareto"), {"shape": 3, "scale": 2}, stats.pareto(3, scale=2)),
        (LOMAX, {"a": 2.2, "s": 5}, stats.lomax(2.2, scale=5)),
        (remove_shortcuts("poisson"), {"rate": 3e4}, stats.poisson(3e4)),
        (remove_shortcuts("geometric"), {"p": 0.15}, stats.geom(0.15)),
        (YULE_SIMON, {"r": 3.5}, stats.yulesimon(3.5)),
    ],
)
def test_quadrature_matches_scipy(family, values, reference):
    levels = np.array([1e-7, 0.01, 0.4, 0.77, 1 - 1e-6])
    x = reference.ppf(levels)
    assert family.evaluate_formula("quantile", values, levels) == approx(x, rel=1e-9, abs=0)
    assert family.evaluate_formula("log_cdf", values, x) == approx(reference.logcdf(x), rel=1e-7, abs=0)
    assert family.evaluate_formula("log_survival", values, x) == approx(reference.logsf(x), rel=1e-7, abs=0)
    moments = [family.evaluate_formula(kind, values) for kind in ("mean", "sd")]
    assert moments == approx([reference.mean(), reference.std()], rel=1e-8, abs=0)


def test_extreme_tails_keep_their_precision():
    normal, values, x = remove_shortcuts("normal"), {"mu": 0, "sigma": 1}, np.array([9.0, 40, 3000])
    assert normal.evaluate_formula("log_survival", values, x) == approx(stats.norm.logsf(x), rel=1e-11)
    assert normal.evaluate_formula("quantile", values, 1e-200) == approx(stats.norm.ppf(1e-200), rel=1e-11)
    assert remove_shortcuts("poisson").evaluate_formula("log_cdf", {"rate": 900}, 1.0) == approx(
        np.log(901) - 900, rel=1e-12
    )
    assert LOMAX.evaluate_formula("log_cdf", {"a": 2, "s": 1}, np.array([-1, 0, inf])).tolist() == [-inf, -inf, 0]


def test_extreme_quantiles_of_a_power_law_tail():
    levels = np.array([1e-250, 1e-100, 1e-30, 0.5])
    actual = remove_shortcuts("student_t").evaluate_formula("quantile", {"df": 2, "loc": 0, "scale": 1}, levels)
    assert actual == approx((2 * levels - 1) / np.sqrt(2 * levels * (1 - levels)), rel=1e-6, abs=1e-12)


def test_moments_that_do_not_exist_are_not_finite():
    assert LOMAX.evaluate_formula("mean", {"a": np.array([0.3, 0.9, 1, 1.25]), "s": 1}) == approx([inf, inf, inf, 4])
    assert LOMAX.evaluate_formula("sd", {"a": np.array([0.5, 1.5, 2]), "s": 1}).tolist() == [inf] * 3
    assert np.isnan(remove_shortcuts("cauchy").evaluate_formula("mean", {"loc": 0, "scale": 1}))


@pytest.mark.parametrize("kind", ["log_cdf", "log_survival", "quantile", "mean", "sd"])
@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("weibull3", {"shape": 1.4, "scale": 30.0, "loc": 2.0}),
        ("laplace", {"loc": 4.0, "scale": 2.0}),
        ("poisson", {"rate": 4.0}),
    ],
)
def test_derivatives_under_the_integral_equal_those_of_the_closed_form(name, values, kind):
    actual, expected = (
        [
            evaluate_expression(expr, {**values, "x": 9.0, LEVEL: 0.9})
            for expr in build_derivatives(family.get_formula(kind), list(values))
        ]
        for family in (remove_shortcuts(name), wilks.family(name))
    )
    assert actual == approx(expected, rel=1e-6, abs=1e-7)


def test_a_narrow_distant_mode_is_found():
    mixture = wilks.Family("log(0.7 * exp(-x**2 / 2) + 0.3 * exp(-(x - m)**2 / 2)) - log(2 * pi) / 2", {"m": REAL})
    assert mixture.evaluate_formula("cdf", {"m": 5000}, 2000.0) == approx(0.7)
    assert mixture.evaluate_formula("mean", {"m": 5000}) == approx(1500)


def test_draws_are_the_quantiles_of_uniform_numbers():
    levels = np.random.default_rng(1).random(20_000)
    assert LOMAX.sample({"a": 3, "s": 2}, 20_000, rng=1) == approx(stats.lomax(3, scale=2).ppf(levels), rel=1e-8)
    counts = remove_shortcuts("poisson").sample({"rate": 7}, (2, 10_000), rng=1)
    assert counts.dtype.kind == "i"
    assert np.array_equal(counts.ravel(), stats.poisson(7).ppf(levels))


def test_a_jump_at_the_mode():
    shifted = wilks.Family("where(x > 3, log(r) - r * (x - 3), -inf)", {"r": POSITIVE})
    assert shifted.evaluate_formula("log_survival", {"r": 2}, 4.0) == approx(-2, rel=1e-9)
    assert shifted.evaluate_formula("mean", {"r": 2}) == approx(3.5, rel=1e-9)


def test_tails_of_many_short_count_distributions_match_scipy():
    rng = np.random.default_rng(0)
    values = {
        "p": rng.uniform(0.05, 0.95, 600),
        "precision": rng.uniform(1, 50, 600),
        "trials": rng.integers(1, 30, 600),
    }
    x, family = rng.integers(-1, 32, 600), wilks.family("beta_binomial")
    shapes = values["p"] * values["precision"], (1 - values["p"]) * values["precision"]
    terms = stats.betabinom.pmf(counts := np.arange(30)[:, None], values["trials"], *shapes)
    for name, is_in_tail in (("log_cdf", counts <= x), ("log_survival", counts > x)):
        actual = np.exp(family.evaluate_formula(name, values, x))
        assert actual == approx((terms * is_in_tail).sum(0), rel=1e-9, abs=0)
