"""Over many orders of magnitude, each fit is at least as high as the true values and SciPy's, or is rightly refused."""

import warnings
import zlib
from types import SimpleNamespace

import numpy as np
import pytest
from catalog_examples import EXAMPLES
from scipy import stats

import wilks
from wilks.families.catalog import SCALAR_NAMES

SIZES = (6, 25, 120)


def draw_log_uniform(rng, low, high):
    return 10 ** rng.uniform(low, high)


def draw_location_scale(rng):
    """Return a scale of any magnitude, and a location of up to 1e9 times that."""
    scale = draw_log_uniform(rng, -12, 12)
    return {"loc": scale * rng.choice([0, 1, -1]) * draw_log_uniform(rng, 0, 9), "scale": scale}


def draw_threshold(rng, scale):
    return scale * rng.normal() * draw_log_uniform(rng, 0, 4)


def draw_scale(rng):
    return draw_log_uniform(rng, -12, 12)


# Each family's true values, and its SciPy distribution at any values.
FAMILIES = {
    "normal": (
        lambda r: dict(zip(("mu", "sigma"), draw_location_scale(r).values(), strict=True)),
        lambda mu, sigma: stats.norm(mu, sigma),
    ),
    "student_t": (lambda r: {"df": draw_log_uniform(r, -0.2, 3), **draw_location_scale(r)}, stats.t),
    "cauchy": (draw_location_scale, stats.cauchy),
    "logistic": (draw_location_scale, stats.logistic),
    "laplace": (draw_location_scale, stats.laplace),
    "gumbel": (draw_location_scale, stats.gumbel_r),
    "gev": (
        lambda r: {**draw_location_scale(r), "shape": r.uniform(-0.7, 1)},
        lambda loc, scale, shape: stats.genextreme(-shape, loc, scale),
    ),
    "exponential": (lambda r: {"rate": draw_scale(r)}, lambda rate: stats.expon(0, 1 / rate)),
    "gamma": (
        lambda r: {"shape": draw_log_uniform(r, -1.3, 13), "rate": draw_scale(r)},
        lambda shape, rate: stats.gamma(shape, 0, 1 / rate),
    ),
    "weibull": (
        lambda r: {"shape": draw_log_uniform(r, -1, 8), "scale": draw_scale(r)},
        lambda shape, scale: stats.weibull_min(shape, 0, scale),
    ),
    "lognormal": (
        lambda r: {"mu": r.uniform(-28, 28), "sigma": draw_log_uniform(r, -8, 1.2)},
        lambda mu, sigma: stats.lognorm(sigma, 0, np.exp(mu)),
    ),
    "loglogistic": (
        lambda r: {"shape": draw_log_uniform(r, -0.7, 8), "scale": draw_scale(r)},
        lambda shape, scale: stats.fisk(shape, 0, scale),
    ),
    "inverse_gaussian": (
        lambda r: {"mean": (mean := draw_scale(r)), "shape": mean * draw_log_uniform(r, -4, 12)},
        lambda mean, shape: stats.invgauss(mean / shape, 0, shape),
    ),
    "rayleigh": (lambda r: {"scale": draw_scale(r)}, lambda scale: stats.rayleigh(0, scale)),
    "gpd": (
        lambda r: {"scale": draw_scale(r), "shape": r.uniform(-0.7, 2)},
        lambda scale, shape: stats.genpareto(shape, 0, scale),
    ),
    "beta": (lambda r: {"a": draw_log_uniform(r, -1, 7), "b": draw_log_uniform(r, -0.2, 7)}, stats.beta),
    "von_mises": (
        lambda r: {"mu": r.uniform(-3, 3), "kappa": draw_log_uniform(r, -3, 12)},
        lambda mu, kappa: stats.vonmises(kappa, mu),
    ),
    "bernoulli": (lambda r: {"p": 1 / (1 + draw_log_uniform(r, -3, 3))}, stats.bernoulli),
    "binomial": (lambda r: {"p": 1 / (1 + draw_log_uniform(r, -9, 9))}, lambda p: stats.binom(3 * 10**8, p)),
    "poisson": (lambda r: {"rate": draw_log_uniform(r, -3, 8.7)}, lambda rate: stats.poisson(rate)),
    "geometric": (lambda r: {"p": 1 / (1 + draw_log_uniform(r, -3, 8.5))}, stats.geom),
    "negative_binomial": (
        lambda r: {"mean": draw_log_uniform(r, -1, 8.5), "size": draw_log_uniform(r, -1.5, 6)},
        lambda mean, size: stats.nbinom(size, size / (size + mean)),
    ),
    "zero_inflated_poisson": (
        lambda r: {"rate": draw_log_uniform(r, -1, 8.5), "zero": 1 / (1 + draw_log_uniform(r, -1, 3))},
        None,
    ),
    "zero_inflated_negative_binomial": (
        lambda r: {"mean": draw_log_uniform(r, 0, 7), "size": draw_log_uniform(r, -0.5, 3), "zero": r.uniform(0, 0.5)},
        lambda **values: SimpleNamespace(
            rvs=lambda n, random_state: (
                FAMILIES["negative_binomial"][1](values["mean"], values["size"]).rvs(n, random_state=random_state)
                * (random_state.random(n) > values["zero"])
            )
        ),
    ),
    "beta_binomial": (
        lambda r: {"p": r.uniform(0.05, 0.95), "precision": draw_log_uniform(r, 0, 10)},
        lambda p, precision: stats.betabinom(3 * 10**8, p * precision, (1 - p) * precision),
    ),
    "pearson3": (lambda r: {**draw_location_scale(r), "skew": r.uniform(-1.5, 1.5)}, stats.pearson3),
    "generalized_gamma": (
        lambda r: {"mu": r.uniform(-28, 28), "sigma": draw_log_uniform(r, -6, 0.5), "q": r.uniform(-1.5, 1.5)},
        EXAMPLES["generalized_gamma"].scipy,
    ),
    "gompertz": (
        lambda r: {"shape": (shape := draw_scale(r)), "rate": shape * draw_log_uniform(r, -6, 3)},
        EXAMPLES["gompertz"].scipy,
    ),
    "uniform": (
        lambda r: {
            "lower": (location_scale := draw_location_scale(r))["loc"],
            "upper": location_scale["loc"] + location_scale["scale"],
        },
        lambda lower, upper: stats.uniform(lower, upper - lower),
    ),
    "pareto": (
        lambda r: {"shape": draw_log_uniform(r, -1, 8), "scale": draw_scale(r)},
        lambda shape, scale: stats.pareto(shape, 0, scale),
    ),
    "weibull3": (
        lambda r: {
            "shape": draw_log_uniform(r, 0, 0.8),
            "scale": (scale := draw_scale(r)),
            "loc": draw_threshold(r, scale),
        },
        lambda shape, scale, loc: stats.weibull_min(shape, loc, scale),
    ),
    "gamma3": (
        lambda r: {
            "shape": draw_log_uniform(r, 0, 1.3),
            "rate": 1 / (scale := draw_scale(r)),
            "loc": draw_threshold(r, scale),
        },
        lambda shape, rate, loc: stats.gamma(shape, loc, 1 / rate),
    ),
    "lognormal3": (
        lambda r: {
            "mu": (mu := r.uniform(-27, 27)),
            "sigma": draw_log_uniform(r, -0.7, 0.4),
            "loc": draw_threshold(r, np.exp(mu)),
        },
        lambda mu, sigma, loc: stats.lognorm(sigma, loc, np.exp(mu)),
    ),
}
UNBOUNDED = ("gev", "gpd", "weibull3", "gamma3", "lognormal3", "pearson3", "generalized_gamma")
"""Their estimate is a local maximum, if there is one; test_thresholds.py compares it with a dense profile."""


def generate_samples(name, count, seed=0):
    rng = np.random.default_rng([zlib.crc32(name.encode()), seed])
    draw_values, peer = FAMILIES[name]
    for index in range(count):
        values, n = draw_values(rng), SIZES[index % len(SIZES)]
        if peer is None:
            yield values, rng.poisson(values["rate"], n) * (rng.random(n) > values["zero"])
        else:
            yield values, peer(**values).rvs(n, random_state=rng)


def get_options(name):
    return {"trials": 3 * 10**8} if name in ("binomial", "beta_binomial") else {}


def test_every_scalar_family_is_covered():
    assert set(FAMILIES) == set(SCALAR_NAMES)


def assert_valid_fit(name, values, x):
    """Check and return the fit, or None if the MLE does not exist."""
    try:
        fit = wilks.fit(x, name, **get_options(name))
    except wilks.NoMaximumError:
        assert name in UNBOUNDED
        # The standardized data must give the same error.
        with pytest.raises(wilks.NoMaximumError):
            wilks.fit((x - (0 if name in ("gpd", "generalized_gamma") else np.median(x))) / np.ptp(x), name)
        return None
    if name not in UNBOUNDED or len(x) > 100:
        assert fit.loglik >= fit.loglik_at(values) - 1e-6
    if fit.status == "boundary":
        boundary_names = [k for k, v in fit.estimates.items() if v in fit.family.parameters[k]]
        assert boundary_names
        assert all(np.isnan(fit.se[k]) for k in boundary_names)
        if name == "negative_binomial" and x.any():
            assert x.var() <= x.mean() * (1 + 1e-9)
        if name == "student_t":
            assert fit.loglik == pytest.approx(stats.norm(x.mean(), x.std()).logpdf(x).sum(), abs=1e-5)
    elif fit.status == "ok":
        assert all(0 < error < np.inf for error in fit.se.values())
        for key, value in fit.estimates.items():
            neighbors = [{**fit.estimates, key: value + sign * 0.01 * fit.se[key]} for sign in (-1, 1)]
            low, high = fit.family.parameters[key]
            assert all(fit.loglik_at(point) <= fit.loglik + 1e-6 for point in neighbors if low < point[key] < high)
    return fit


@pytest.mark.parametrize("name", FAMILIES)
def test_fit_is_a_maximum_at_any_magnitude(name):
    fits = [assert_valid_fit(name, values, x) for values, x in generate_samples(name, 15)]
    assert sum(fit is not None for fit in fits) >= 6


PEER_FITS = {
    "student_t": (stats.t, {}),
    "cauchy": (stats.cauchy, {}),
    "logistic": (stats.logistic, {}),
    "laplace": (stats.laplace, {}),
    "gumbel": (stats.gumbel_r, {}),
    "weibull": (stats.weibull_min, {"floc": 0}),
    "loglogistic": (stats.fisk, {"floc": 0}),
    "pareto": (stats.pareto, {"floc": 0}),
    "gpd": (stats.genpareto, {"floc": 0}),
}


@pytest.mark.parametrize("name", PEER_FITS)
def test_fit_is_at_least_as_high_as_scipys(name):
    peer, fixed = PEER_FITS[name]
    for _, x in list(generate_samples(name, 6))[2::3]:
        with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
            scipy_loglik = peer.logpdf(x, *peer.fit(x, **fixed)).sum()
        assert not wilks.fit(x, name).loglik < scipy_loglik - 1e-5


@pytest.mark.parametrize("dtype", [np.float32, np.uint8, np.uint64, np.int16])
@pytest.mark.parametrize("name", ["normal", "gamma", "laplace", "uniform", "gev", "negative_binomial"])
def test_narrow_dtypes_equal_float64(name, dtype):
    x = np.random.default_rng(5).integers(90, 250, 40)
    assert wilks.fit(x.astype(dtype), name).estimates == wilks.fit(x.astype(float), name).estimates
