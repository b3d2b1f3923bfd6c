"""The contract of every built-in scalar family. A new family needs only a line in catalog_examples.py."""

import math
import pickle

import mpmath as mp
import numpy as np
import pytest
from catalog_examples import EXAMPLES, assert_is_maximum, compute_log_density
from pytest import approx
from scipy import stats

import wilks
from wilks.families.catalog import SCALAR_NAMES
from wilks.families.expectation_nodes import compute_expectation_nodes
from wilks.symbolic.calculus import build_derivatives
from wilks.symbolic.emit import evaluate_expression

LEVELS = np.array([1e-4, 0.07, 0.31, 0.62, 0.93, 0.9999])
NONREGULAR = ("uniform", "pareto")
SMOOTH = [name for name in SCALAR_NAMES if name not in (*NONREGULAR, "laplace")]

every_family = pytest.mark.parametrize("name", SCALAR_NAMES)


@pytest.fixture(autouse=True)
def _ignore_float_errors():
    with np.errstate(all="ignore"):
        yield


def get_example(name):
    example = EXAMPLES[name]
    return wilks.family(name), {**example.values, **example.options}, example.distribution


def simulate_sample(name, shape, seed=1):
    """Return a stratified sample, so that a small one has an interior maximum."""
    rng, size = np.random.default_rng(seed), np.atleast_1d(shape)[-1]
    levels = (np.arange(size) + rng.uniform(0.05, 0.95, shape)) / size
    return EXAMPLES[name].distribution.ppf(rng.permuted(levels, axis=-1))


def test_every_family_has_an_example():
    assert set(EXAMPLES) == set(SCALAR_NAMES)


@every_family
def test_formulas_match_scipy(name):
    family, values, reference = get_example(name)
    x = reference.ppf(LEVELS)
    assert family.evaluate_formula("log_density", values, x) == approx(compute_log_density(reference, x), rel=1e-10)
    assert family.evaluate_formula("log_cdf", values, x) == approx(reference.logcdf(x), rel=1e-8)
    assert family.evaluate_formula("log_survival", values, x) == approx(reference.logsf(x), rel=1e-8)
    assert family.evaluate_formula("quantile", values, LEVELS) == approx(x, rel=1e-8)
    moments = [family.evaluate_formula(kind, values) for kind in ("mean", "sd")]
    # SciPy's generic variance of an angle integrates a numerical quantile function, which takes seconds.
    variance = reference.expect(lambda x: (x - values["mu"]) ** 2) if family.is_circular else reference.var()
    assert moments == approx([reference.mean(), variance**0.5], rel=1e-7, nan_ok=True)
    assert family.freeze_distribution(values).cdf(x) == approx(reference.cdf(x), rel=1e-9)


@pytest.mark.parametrize("name", [name for name in SCALAR_NAMES if name != "von_mises"])
def test_shortcuts_match_quadrature(name):
    """Quadrature returns NaN unless the density integrates to 1."""
    family, values, reference = get_example(name)
    numerical = wilks.Family(
        family.log_density, family.parameters, family.support, family.discrete, columns=family.columns
    )
    x = reference.ppf(LEVELS[1:-1])
    kinds = [("log_cdf", x), ("log_survival", x), ("quantile", LEVELS)]
    for kind, at in kinds + [("mean", 0), ("sd", 0)] * (name != "cauchy"):
        assert family.evaluate_formula(kind, values, at) == approx(
            numerical.evaluate_formula(kind, values, at), rel=1e-6
        ), kind


@pytest.mark.parametrize("name", [name for name in SCALAR_NAMES if name not in NONREGULAR])
def test_the_score_has_mean_zero_and_the_information_as_its_variance(name):
    family, values, _ = get_example(name)
    names = list(family.parameters)
    x, mass = compute_expectation_nodes(family, values, high_accuracy=True)
    derivatives = np.array(
        [
            evaluate_expression(expr, {**values, "x": x}) + 0 * x
            for expr in build_derivatives(family.log_density, names)[1:]
        ]
    )
    scores, information = derivatives[: len(names)], (derivatives[len(names) :] @ mass).reshape(len(names), -1)
    if name == "laplace":
        information[0, 0] = 1 / values["scale"] ** 2  # The second derivative is a point mass at the kink.
    assert scores @ mass == approx(0, abs=1e-8)
    assert (scores * mass) @ scores.T == approx(information, rel=1e-6, abs=1e-8)


def _compute_gamma_density(x, shape, rate):
    return rate**shape * x ** (shape - 1) * mp.exp(-rate * x) / mp.gamma(shape)


def _compute_weibull_density(x, shape, scale):
    return shape / x * (x / scale) ** shape * mp.exp(-((x / scale) ** shape))


def _compute_poisson_density(x, rate):
    return rate**x * mp.exp(-rate) / mp.factorial(x)


def _compute_gev_density(x, loc, scale, shape):
    t = (1 + shape * (x - loc) / scale) ** (-1 / shape)
    return t ** (1 + shape) * mp.exp(-t) / scale


REFERENCE_DENSITIES = {
    "normal": mp.npdf,
    "student_t": lambda x, v, m, s: (1 + ((x - m) / s) ** 2 / v) ** (-(v + 1) / 2) / (s * v**0.5 * mp.beta(0.5, v / 2)),
    "cauchy": lambda x, m, s: s / (mp.pi * (s**2 + (x - m) ** 2)),
    "logistic": lambda x, m, s: mp.sech((x - m) / (2 * s)) ** 2 / (4 * s),
    "laplace": lambda x, m, s: mp.exp(-abs(x - m) / s) / (2 * s),
    "gumbel": lambda x, m, s: mp.exp((m - x) / s - mp.exp((m - x) / s)) / s,
    "gev": _compute_gev_density,
    "exponential": lambda x, rate: _compute_gamma_density(x, 1, rate),
    "gamma": _compute_gamma_density,
    "weibull": _compute_weibull_density,
    "lognormal": lambda x, m, s: mp.npdf(mp.log(x), m, s) / x,
    "loglogistic": lambda x, k, s: k / x * (x / s) ** k / (1 + (x / s) ** k) ** 2,
    "inverse_gaussian": lambda x, m, k: mp.sqrt(k / (2 * mp.pi * x**3)) * mp.exp(-k * (x - m) ** 2 / (2 * m * m * x)),
    "rayleigh": lambda x, s: _compute_weibull_density(x, 2, s * mp.sqrt(2)),
    "gpd": lambda x, s, k: (1 + k * x / s) ** (-1 / k - 1) / s,
    "beta": lambda x, a, b: x ** (a - 1) * (1 - x) ** (b - 1) / mp.beta(a, b),
    "von_mises": lambda x, m, k: mp.exp(k * mp.cos(x - m)) / (2 * mp.pi * mp.besseli(0, k)),
    "bernoulli": lambda x, p: p if x else 1 - p,
    "binomial": lambda x, p: mp.binomial(20, x) * p**x * (1 - p) ** (20 - x),
    "poisson": _compute_poisson_density,
    "geometric": lambda x, p: p * (1 - p) ** (x - 1),
    "negative_binomial": lambda x, m, k: mp.binomial(x + k - 1, x) * k**k * m**x / (m + k) ** (x + k),
    "zero_inflated_poisson": lambda x, rate, zero: zero * (x == 0) + (1 - zero) * _compute_poisson_density(x, rate),
    "zero_inflated_negative_binomial": lambda x, m, k, zero: (
        zero * (x == 0) + (1 - zero) * REFERENCE_DENSITIES["negative_binomial"](x, m, k)
    ),
    "beta_binomial": lambda x, p, s: (
        mp.binomial(20, x) * mp.beta(x + p * s, 20 - x + (1 - p) * s) / mp.beta(p * s, (1 - p) * s)
    ),
    "pearson3": lambda x, m, s, g: _compute_gamma_density(x - m + 2 * s / g, 4 / g**2, 2 / (s * g)),
    "generalized_gamma": lambda x, m, s, q: (
        _compute_gamma_density(y := mp.exp(q * (mp.log(x) - m) / s), q**-2, q**-2) * y * q / (s * x)
    ),
    "gompertz": lambda x, k, rate: rate * mp.exp(k * x - rate * mp.expm1(k * x) / k),
    "uniform": lambda x, a, b: 1 / (b - a),
    "pareto": lambda x, k, s: k * s**k / x ** (k + 1),
    "weibull3": lambda x, k, s, loc: _compute_weibull_density(x - loc, k, s),
    "gamma3": lambda x, k, rate, loc: _compute_gamma_density(x - loc, k, rate),
    "lognormal3": lambda x, m, s, loc: mp.npdf(mp.log(x - loc), m, s) / (x - loc),
}


@every_family
def test_derivatives_agree_with_mpmath(name):
    family, values, reference = get_example(name)
    names = list(family.parameters)
    first = np.eye(len(names), dtype=int)
    orders = [0 * first[0], *first, *(a + b for a in first for b in first)]
    for x in reference.ppf([0.07, 0.93]):
        with mp.workdps(25):

            def compute_reference(*parameters, x=x):
                return mp.log(REFERENCE_DENSITIES[name](mp.mpf(x), *parameters))

            expected = [mp.diff(compute_reference, [values[n] for n in names], order.tolist()) for order in orders]
        actual = [
            evaluate_expression(expr, {**values, "x": x}) for expr in build_derivatives(family.log_density, names)
        ]
        signs = [-1 if order.sum() == 2 else 1 for order in orders]
        assert np.multiply(actual, signs) == approx(np.array(expected, dtype=float), rel=1e-9, abs=1e-13)


@every_family
def test_the_sampler_draws_from_the_family(name):
    family, values, reference = get_example(name)
    size = 20_000
    draws = np.sort(family.draw_variates(values, size, np.random.default_rng(5)))
    x = reference.ppf(np.linspace(0.01, 0.99, 25))
    # The Dvoretzky-Kiefer-Wolfowitz bound, which is exceeded with probability 1e-4.
    bound = math.sqrt(math.log(2e4) / (2 * size))
    assert np.searchsorted(draws, x, side="right") / size == approx(reference.cdf(x), abs=bound)


@pytest.mark.parametrize("name", SMOOTH)
def test_a_fit_is_the_maximum_of_scipys_likelihood(name):
    example, x = EXAMPLES[name], simulate_sample(name, 80)
    fit = wilks.fit(x, name, **example.options)
    assert_is_maximum(fit, lambda **values: compute_log_density(example.scipy(**values), x).sum())


@pytest.mark.parametrize("name", [name for name in SMOOTH if name != "bernoulli"])
def test_a_censored_and_truncated_fit_is_the_maximum_of_scipys_likelihood(name):
    example, x = EXAMPLES[name], simulate_sample(name, 240)
    window_lower, left, a, b, right, window_upper = example.distribution.ppf([0.03, 0.2, 0.4, 0.6, 0.85, 0.99])
    is_truncated = np.arange(len(x)) % 2 == 0
    is_observed = ~is_truncated | ((x > window_lower) & (x <= window_upper))
    x, is_truncated = x[is_observed], is_truncated[is_observed]
    cases = [~is_truncated & (x <= left), (x > a) & (x <= b), ~is_truncated & (x > right)]
    lower, upper = np.select(cases, [-np.inf, a, right], x), np.select(cases, [left, b, np.inf], x)

    def compute_loglik(**values):
        reference = example.scipy(**values)
        censored = np.log([reference.cdf(left), reference.cdf(b) - reference.cdf(a), reference.sf(right)]) @ np.sum(
            cases, axis=1
        )
        exact = compute_log_density(reference, x[lower == upper]).sum()
        return exact + censored - is_truncated.sum() * np.log(reference.cdf(window_upper) - reference.cdf(window_lower))

    limits = (np.where(is_truncated, window_lower, -np.inf), np.where(is_truncated, window_upper, np.inf))
    fit = wilks.fit(wilks.between(lower, upper), name, truncate=limits, **example.options)
    assert_is_maximum(fit, compute_loglik)


@pytest.mark.parametrize("name", [name for name in SCALAR_NAMES if EXAMPLES[name].units])
@pytest.mark.parametrize("unit", [1e-12, 1e12])
def test_a_fit_is_scale_equivariant(name, unit):
    x, powers = simulate_sample(name, 81), EXAMPLES[name].units
    original, scaled = wilks.fit(x, name), wilks.fit(x * unit, name)
    for attribute in ("estimates", "se"):
        rescaled = {key: value / unit ** powers.get(key, 0) for key, value in getattr(scaled, attribute).items()}
        assert rescaled == approx(getattr(original, attribute), rel=1e-5, nan_ok=True)
    assert scaled.loglik == approx(original.loglik - len(x) * math.log(unit))


@every_family
def test_a_pickled_batch_equals_separate_fits(name):
    x, options = simulate_sample(name, (2, 81)), EXAMPLES[name].options
    batch = pickle.loads(pickle.dumps(wilks.fit(x, name, axis=1, **options)))
    for index, row in enumerate(x):
        single = wilks.fit(row, name, **options)
        assert batch.status[index] == single.status
        assert {key: value[index] for key, value in batch.estimates.items()} == approx(single.estimates, rel=1e-6)
        assert {key: value[index] for key, value in batch.se.items()} == approx(single.se, rel=1e-5, nan_ok=True)


@pytest.mark.parametrize(
    ("name", "values", "mean", "sd"),
    [
        ("student_t", {"df": 1, "loc": 3, "scale": 2}, math.nan, math.nan),
        ("student_t", {"df": 1.5, "loc": 3, "scale": 2}, 3, math.inf),
        ("gev", {"loc": 0, "scale": 1, "shape": 1.5}, math.inf, math.inf),
        ("gev", {"loc": 0, "scale": 1, "shape": 0}, np.euler_gamma, math.pi / 6**0.5),
        ("gpd", {"scale": 1, "shape": 0.75}, 4, math.inf),
        ("loglogistic", {"shape": 0.4, "scale": 1}, math.inf, math.inf),
        ("loglogistic", {"shape": 1e12, "scale": 1}, 1, math.pi / 3**0.5 * 1e-12),
        ("weibull", {"shape": 1e12, "scale": 1}, 1, math.pi / 6**0.5 * 1e-12),
        ("pareto", {"shape": 0.5, "scale": 1}, math.inf, math.inf),
        ("von_mises", {"mu": 1, "kappa": 1e14}, 1, 1e-7),
        ("von_mises", {"mu": 1, "kappa": 1e-14}, 1, math.pi / 3**0.5),
    ],
)
def test_moments_at_extremes(name, values, mean, sd):
    actual = [wilks.family(name).evaluate_formula(kind, values) for kind in ("mean", "sd")]
    assert actual == approx([mean, sd], rel=1e-10, abs=0, nan_ok=True)


@pytest.mark.parametrize(("name", "limit"), [("gev", stats.gumbel_r), ("gpd", stats.expon)])
def test_shape_zero_is_the_limiting_family(name, limit):
    x = simulate_sample(name, 40)
    fit = wilks.fit(x, name, fixed={"shape": 0})
    assert list(fit.estimates.values()) == approx(limit.fit(x) if name == "gev" else [x.mean()])


def test_a_row_censored_beyond_the_endpoint_does_not_change_the_fit():
    x = stats.genextreme(0.3).ppf((np.arange(60) + 0.5) / 60)
    censored_fit = wilks.fit(wilks.between([*x, -np.inf], [*x, 50.0]), "gev")
    assert censored_fit.estimates == approx(wilks.fit(x, "gev").estimates, rel=1e-6)


@pytest.mark.parametrize("kappa", [3.0, 1e12])
def test_angles_are_read_modulo_two_pi(kappa):
    errors = np.random.default_rng(2).vonmises(0, kappa, 50)
    fit = wilks.fit(errors + 3.0 + 2 * np.pi * (np.arange(50) % 5), "von_mises")
    mu = np.angle(np.exp(1j * (errors + 3.0)).sum())
    assert fit.estimates["mu"] == approx(mu, rel=1e-12)
    assert fit.estimates["kappa"] == approx(stats.vonmises.fit(errors)[0] if kappa < 10 else 1 / errors.var(), rel=1e-6)


def test_a_censoring_interval_may_contain_the_antimode():
    x = np.random.default_rng(3).vonmises(0, 1, 40)
    fit = wilks.fit(wilks.between([*x, 2.0], [*x, 4.5]), "von_mises")

    def compute_loglik(mu, kappa):
        reference = stats.vonmises(kappa, mu)
        return reference.logpdf(x).sum() + np.log(reference.cdf(4.5) - reference.cdf(2.0))

    assert_is_maximum(fit, compute_loglik)
