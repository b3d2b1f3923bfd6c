"""Custom families from expressions, functions and SciPy's distributions, against the built-in ones."""

import math
import pickle
from math import inf

import numpy as np
import pytest
from pytest import approx
from scipy import optimize, special, stats

import wilks

POSITIVE, REAL = (0, inf), (-inf, inf)
SHAPE_SCALE = {"shape": POSITIVE, "scale": POSITIVE}
LIFETIMES = 40 * np.random.default_rng(2).weibull(1.8, 30)
LOMAX = wilks.Family("log(a / s) - (a + 1) * log1p(x / s)", {"a": POSITIVE, "s": POSITIVE}, POSITIVE)


def compute_traceable_weibull(x, scale, shape):
    z = x / scale
    z_power = np.power(z, shape)
    z_power -= special.xlogy(shape - 1, z)
    return np.log(shape / scale) - z_power


def compute_untraceable_weibull(x, shape, scale):
    return stats.weibull_min.logpdf(x, shape, scale=scale)


def compute_scalar_weibull(x, k, size):
    return math.log(k / size) + (k - 1) * math.log(x / size) - (x / size) ** k


def assert_same_fit(actual, expected, rel=1e-6):
    assert actual.estimates == approx(expected.estimates, rel=rel)
    assert actual.se == approx(expected.se, rel=rel)
    assert actual.loglik == approx(expected.loglik)


@pytest.mark.parametrize(
    ("density", "numerical"),
    [
        ("log(shape / scale) + (shape - 1) * log(x / scale) - (x / scale)**shape", False),
        (compute_traceable_weibull, False),
        (compute_untraceable_weibull, True),
        (compute_scalar_weibull, True),
    ],
)
def test_each_form_of_log_density_matches_the_built_in_family(density, numerical):
    family = wilks.Family(density, SHAPE_SCALE, POSITIVE)
    assert any("numerical" in note for note in family.notes) == numerical
    for unit in (1e-9, 1e9):
        assert_same_fit(wilks.fit(unit * LIFETIMES, family), wilks.fit(unit * LIFETIMES, "weibull"))
    restored = pickle.loads(pickle.dumps(wilks.fit(LIFETIMES, family)))
    expected = wilks.fit(LIFETIMES, "weibull").interval("shape", method="rstar")
    assert tuple(restored.interval("shape")) == approx(tuple(expected), rel=1e-5)


def test_censoring_truncation_and_targets_need_only_the_density():
    options = {"event": LIFETIMES < 50, "truncate": (LIFETIMES / 3, None)}
    custom = wilks.fit(LIFETIMES, wilks.Family(compute_traceable_weibull, SHAPE_SCALE, POSITIVE), **options)
    built_in = wilks.fit(LIFETIMES, "weibull", **options)
    assert_same_fit(custom, built_in)
    for target in ("quantile(0.1)", "mean()", "survival(60)"):
        assert tuple(custom.interval(target)) == approx(tuple(built_in.interval(target)), rel=1e-5)


def test_both_branches_of_an_if_are_traced():
    def compute_laplace(x, loc, scale):
        if scale <= 0:
            raise ValueError("scale must be positive")
        if x > loc:
            return (loc - x) / scale - np.log(2 * scale)
        return (x - loc) / scale - np.log(2 * scale)

    family, x = wilks.Family(compute_laplace, {"loc": REAL, "scale": POSITIVE}), LIFETIMES[1:]
    assert family.has_kinks
    assert wilks.fit(x, family).estimates == approx({"loc": np.median(x), "scale": np.abs(x - np.median(x)).mean()})


def test_a_kink_that_cannot_be_traced_is_rejected():
    family = wilks.Family(lambda x, m: stats.laplace.logpdf(x, m), {"m": REAL})
    with pytest.raises(wilks.DataError, match="kink"):
        wilks.fit(LIFETIMES, family)


@pytest.mark.parametrize("unit", [1e-8, 1e8])
def test_the_search_finds_a_mixture_at_any_units(unit):
    family = wilks.Family(
        "log(w * exp(-((x - a) / s)**2 / 2) + (1 - w) * exp(-((x - b) / s)**2 / 2)) - log(s * sqrt(2 * pi))",
        {"w": (0, 1), "a": REAL, "b": REAL, "s": POSITIVE},
    )
    rng = np.random.default_rng(3)
    low, high = unit * rng.normal(1000, 1, 40), unit * rng.normal(1030, 1, 80)
    actual = wilks.fit(np.concatenate([low, high]), family).estimates
    assert sorted([actual["a"], actual["b"]]) == approx([low.mean(), high.mean()], rel=1e-9, abs=0)


def test_searched_groups_agree_with_a_profile_in_one_dimension():
    x = stats.lomax(1.5, scale=1e6).rvs((4, 150), random_state=4)
    for row, s in zip(x, wilks.fit(x, LOMAX, axis=1).estimates["s"], strict=True):

        def compute_deviance(log_s, row=row):
            mean = np.log1p(row / np.exp(log_s)).mean()
            return np.log(mean) + log_s + mean

        assert s == approx(np.exp(optimize.minimize_scalar(compute_deviance, (12, 15)).x), rel=1e-5)


@pytest.mark.parametrize(
    ("density", "parameters", "error", "message"),
    [
        ("-x / a", {"a": POSITIVE}, wilks.DataError, "does not integrate to 1"),
        ("log(2 * a) - a * x", {"a": POSITIVE}, wilks.DataError, "add -0.6931"),
        ("log(a) + a * x", {"a": POSITIVE}, wilks.DataError, "to 1"),
        ("log(a * b) - a * b * x", {"a": POSITIVE, "b": POSITIVE}, wilks.NotIdentifiableError, "a, b"),
        ("log(a) - a * x", {"a": POSITIVE, "b": REAL}, wilks.NotIdentifiableError, "depend on b"),
        (lambda x, rate, other: -x, {"rate": POSITIVE}, wilks.DataError, "must take"),
        (lambda x, a: None, {"a": POSITIVE}, wilks.DataError, "one real number"),
        ("where(x < a, -log(a), -inf)", {"a": POSITIVE}, wilks.DataError, "support="),
        ("-x", {"x": POSITIVE}, wilks.DataError, "cannot name"),
        ("-x", {"a": (1, 1)}, wilks.DataError, "empty"),
    ],
)
def test_an_invalid_definition_raises_a_specific_error(density, parameters, error, message):
    with pytest.raises(error, match=message):
        wilks.fit(LIFETIMES, wilks.Family(density, parameters, POSITIVE))


def test_fixing_a_parameter_makes_the_others_identifiable():
    family = wilks.Family("log(a * b) - a * b * x", {"a": POSITIVE, "b": POSITIVE}, POSITIVE)
    assert wilks.fit(LIFETIMES, family, fixed={"b": 2}).estimates == approx({"a": 0.5 / LIFETIMES.mean()})


def test_reparametrization_keeps_fixed_parameters_and_may_use_any_name():
    family = wilks.family("weibull").fix(shape=2).reparametrize({"scale": "q**-0.5"}, {"q": POSITIVE})
    fit, q = wilks.fit(LIFETIMES, family), 1 / np.mean(LIFETIMES**2)
    assert fit.estimates == approx({"q": q})
    assert fit.estimate("quantile(0.5)").value == approx(math.sqrt(math.log(2) / q))
    with pytest.raises(wilks.DataError, match="fixed"):
        family.reparametrize({"q": "shape"}, {"shape": POSITIVE})


def test_the_fitted_distribution_is_a_classic_scipy_one():
    fit = wilks.fit(stats.lomax(3).rvs(300, random_state=5), LOMAX)
    actual, reference = fit.distribution, stats.lomax(fit.estimates["a"], scale=fit.estimates["s"])
    assert isinstance(actual.dist, stats.rv_continuous)
    for method in ("pdf", "cdf", "logsf", "ppf"):
        assert getattr(actual, method)([-1, 0.3, 0.9]) == approx(
            getattr(reference, method)([-1, 0.3, 0.9]), nan_ok=True
        )
    assert actual.mean() == approx(reference.mean())
    counts = wilks.fit([1, 4, 2], wilks.Family("x * log(m) - m - lgamma(x + 1)", {"m": POSITIVE}, POSITIVE, True))
    assert counts.distribution.cdf([0, 2.5]) == approx(stats.poisson(7 / 3).cdf([0, 2.5]))


@pytest.mark.parametrize(
    ("name", "shapes", "fixed"),
    [
        ("norm", (), {}),
        ("gamma", (2,), {"loc": 0}),
        ("genextreme", (0.1,), {}),
        ("invgauss", (0.5,), {"loc": 0}),
        ("nakagami", (2,), {"loc": 0}),
        ("skewnorm", (3,), {}),
        ("nbinom", (3, 0.3), {}),
        ("betabinom", (12, 2, 3), {"n": 12}),
        ("zipf", (2.2,), {}),
    ],
)
def test_a_scipy_distribution_is_fitted_at_the_maximum_of_its_own_likelihood(name, shapes, fixed):
    reference = getattr(stats, name)
    x = reference.rvs(*shapes, size=200, random_state=1)
    fit = pickle.loads(pickle.dumps(wilks.fit(x, reference, fixed=fixed)))

    def compute_loglik(**overrides):
        return (getattr(reference, "logpdf", None) or reference.logpmf)(x, **fixed | fit.estimates | overrides).sum()

    assert fit.loglik == approx(compute_loglik())
    for key, value in fit.estimates.items():
        assert all(compute_loglik(**{key: value + step * fit.se[key]}) < compute_loglik() for step in (-1e-3, 1e-3))


def test_scipy_distributions_that_cannot_be_fitted_raise_an_error():
    with pytest.raises(wilks.DataError, match="frozen"):
        wilks.fit(LIFETIMES, stats.gamma(2))
    with pytest.raises(wilks.DataError, match="n must be an integer"):
        wilks.fit([1, 2], stats.binom)


@pytest.mark.parametrize(
    "target",
    [
        lambda shape, scale: scale * special.gamma(1 + 1 / shape),
        lambda scale, shape: scale * math.gamma(1 + 1 / shape),
        lambda k, size: size * special.gamma(1 + 1 / k),
        lambda values: values["scale"] * math.gamma(1 + 1 / values["shape"]),
    ],
)
def test_a_function_is_a_target(target):
    fit = wilks.fit(np.array([LIFETIMES, 1e6 * LIFETIMES**2]), "weibull", axis=1)
    assert fit.estimate(target).se == approx(fit.estimate("mean()").se, rel=1e-7)
    assert np.array([*fit.interval(target)]) == approx(np.array([*fit.interval("mean()")]), rel=1e-6)


def test_the_interval_for_a_quantile_of_counts_has_integer_limits():
    fit = wilks.fit([3, 7, 4, 9, 5, 6, 2, 8], "poisson")
    actual = fit.interval("quantile(0.9)")
    rates = [fit.estimates["rate"], *fit.interval("rate")]
    assert [actual.estimate, *actual] == stats.poisson.ppf(0.9, rates).tolist()


def test_a_wrong_inverse_is_rejected():
    with pytest.raises(wilks.DataError, match="does not undo"):
        wilks.family("exponential").reparametrize({"rate": "1 / m"}, {"m": (0, inf)}, inverse={"m": "2 / rate"})


@pytest.mark.parametrize("upper", [1, 5000])
def test_an_inverse_does_not_widen_a_narrower_range(upper):
    family = wilks.family("exponential").reparametrize({"rate": "1 / m"}, {"m": (0, upper)}, inverse={"m": "1 / rate"})
    fit = wilks.fit(upper * np.array([2.0, 5.0, 3.0]), family)
    assert (fit.estimates["m"], fit.status) == (upper, "boundary")


def test_an_invalid_seed_for_vector_draws_is_rejected():
    with pytest.raises(wilks.DataError, match="rng"):
        wilks.family("dirichlet").sample({"alpha1": 1, "alpha2": 2}, 3, rng=-1)
