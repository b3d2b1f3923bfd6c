"""Typical parameter values for each scalar family, with the equivalent SciPy distribution."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from pytest import approx
from scipy import stats


class Example(NamedTuple):
    """`units` gives the power of the data's unit in each parameter that has one."""

    values: dict
    scipy: Callable
    units: dict | None = None
    trials: int | None = None

    @property
    def options(self):
        return {"trials": self.trials} if self.trials else {}

    @property
    def distribution(self):
        return self.scipy(**self.values)


class _ZeroInflatedPoisson(stats.rv_discrete):
    def _pmf(self, k, rate, zero):
        return zero * (k == 0) + (1 - zero) * stats.poisson.pmf(k, rate)

    def _cdf(self, k, rate, zero):
        return zero + (1 - zero) * stats.poisson.cdf(k, rate)

    def _sf(self, k, rate, zero):
        return (1 - zero) * stats.poisson.sf(k, rate)

    def _ppf(self, q, rate, zero):
        return np.maximum(stats.poisson.ppf(np.maximum(q - zero, 0) / (1 - zero), rate), 0)


class _ZeroInflatedNegativeBinomial(stats.rv_discrete):
    def _pmf(self, k, n, p, zero):
        return zero * (k == 0) + (1 - zero) * stats.nbinom.pmf(k, n, p)

    def _cdf(self, k, n, p, zero):
        return zero + (1 - zero) * stats.nbinom.cdf(k, n, p)

    def _sf(self, k, n, p, zero):
        return (1 - zero) * stats.nbinom.sf(k, n, p)

    def _ppf(self, q, n, p, zero):
        return np.maximum(stats.nbinom.ppf(np.maximum(q - zero, 0) / (1 - zero), n, p), 0)

    def _stats(self, n, p, zero):
        first, second = ((1 - zero) * stats.nbinom.moment(order, n, p) for order in (1, 2))
        return first, second - first**2, None, None


def freeze_generalized_gamma(mu, sigma, q):
    return stats.gengamma(q**-2, q / sigma, scale=np.exp(mu + 2 * sigma * np.log(abs(q)) / q))


_zero_inflated_nbinom = _ZeroInflatedNegativeBinomial(name="zero-inflated negative binomial")
_zero_inflated = _ZeroInflatedPoisson(name="zero-inflated Poisson")
_LOC_SCALE, _LOC_SCALE_UNITS, _SCALE_UNITS = {"loc": 1.5, "scale": 2.0}, {"loc": 1, "scale": 1}, {"scale": 1}

EXAMPLES = {
    "normal": Example({"mu": 1.5, "sigma": 2.0}, lambda mu, sigma: stats.norm(mu, sigma), {"mu": 1, "sigma": 1}),
    "student_t": Example({"df": 4.0, **_LOC_SCALE}, stats.t, _LOC_SCALE_UNITS),
    "cauchy": Example(_LOC_SCALE, stats.cauchy, _LOC_SCALE_UNITS),
    "logistic": Example(_LOC_SCALE, stats.logistic, _LOC_SCALE_UNITS),
    "laplace": Example(_LOC_SCALE, stats.laplace, _LOC_SCALE_UNITS),
    "gumbel": Example(_LOC_SCALE, stats.gumbel_r, _LOC_SCALE_UNITS),
    "gev": Example(
        {**_LOC_SCALE, "shape": 0.15}, lambda loc, scale, shape: stats.genextreme(-shape, loc, scale), _LOC_SCALE_UNITS
    ),
    "exponential": Example({"rate": 0.4}, lambda rate: stats.expon(scale=1 / rate), {"rate": -1}),
    "gamma": Example({"shape": 2.5, "rate": 0.4}, lambda shape, rate: stats.gamma(shape, 0, 1 / rate), {"rate": -1}),
    "weibull": Example(
        {"shape": 1.7, "scale": 3.0}, lambda shape, scale: stats.weibull_min(shape, 0, scale), _SCALE_UNITS
    ),
    "lognormal": Example({"mu": 0.5, "sigma": 0.7}, lambda mu, sigma: stats.lognorm(sigma, 0, np.exp(mu))),
    "loglogistic": Example(
        {"shape": 3.5, "scale": 3.0}, lambda shape, scale: stats.fisk(shape, 0, scale), _SCALE_UNITS
    ),
    "inverse_gaussian": Example(
        {"mean": 2.0, "shape": 5.0}, lambda mean, shape: stats.invgauss(mean / shape, 0, shape), {"mean": 1, "shape": 1}
    ),
    "rayleigh": Example({"scale": 3.0}, stats.rayleigh, _SCALE_UNITS),
    "gpd": Example({"scale": 2.0, "shape": 0.15}, lambda scale, shape: stats.genpareto(shape, 0, scale), _SCALE_UNITS),
    "beta": Example({"a": 2.0, "b": 3.5}, stats.beta),
    "von_mises": Example({"mu": 0.5, "kappa": 4.0}, lambda mu, kappa: stats.vonmises_line(kappa, mu)),
    "bernoulli": Example({"p": 0.3}, stats.bernoulli),
    "binomial": Example({"p": 0.3}, lambda p: stats.binom(20, p), trials=20),
    "poisson": Example({"rate": 6.5}, lambda rate: stats.poisson(rate)),
    "geometric": Example({"p": 0.15}, stats.geom),
    "negative_binomial": Example(
        {"mean": 9.0, "size": 2.5}, lambda mean, size: stats.nbinom(size, size / (size + mean))
    ),
    "zero_inflated_poisson": Example({"rate": 6.5, "zero": 0.15}, lambda rate, zero: _zero_inflated(rate, zero)),
    "zero_inflated_negative_binomial": Example(
        {"mean": 9.0, "size": 4.0, "zero": 0.15},
        lambda mean, size, zero: _zero_inflated_nbinom(size, size / (size + mean), zero),
    ),
    "beta_binomial": Example(
        {"p": 0.4, "precision": 9.0},
        lambda p, precision: stats.betabinom(20, p * precision, (1 - p) * precision),
        trials=20,
    ),
    "pearson3": Example({**_LOC_SCALE, "skew": 0.6}, stats.pearson3, _LOC_SCALE_UNITS),
    "generalized_gamma": Example({"mu": 0.5, "sigma": 0.7, "q": 0.6}, freeze_generalized_gamma),
    "gompertz": Example(
        {"shape": 0.5, "rate": 0.1},
        lambda shape, rate: stats.gompertz(rate / shape, scale=1 / shape),
        {"shape": -1, "rate": -1},
    ),
    "uniform": Example(
        {"lower": 1.0, "upper": 3.5}, lambda lower, upper: stats.uniform(lower, upper - lower), {"lower": 1, "upper": 1}
    ),
    "pareto": Example({"shape": 3.5, "scale": 2.0}, lambda shape, scale: stats.pareto(shape, 0, scale), _SCALE_UNITS),
    "weibull3": Example(
        {"shape": 4.0, "scale": 3.0, "loc": 5.0},
        lambda shape, scale, loc: stats.weibull_min(shape, loc, scale),
        _LOC_SCALE_UNITS,
    ),
    "gamma3": Example(
        {"shape": 6.0, "rate": 2.0, "loc": 5.0},
        lambda shape, rate, loc: stats.gamma(shape, loc, 1 / rate),
        {"rate": -1, "loc": 1},
    ),
    "lognormal3": Example(
        {"mu": 0.5, "sigma": 0.6, "loc": 5.0}, lambda mu, sigma, loc: stats.lognorm(sigma, loc, np.exp(mu))
    ),
}


def compute_log_density(distribution, x):
    return distribution.logpmf(x) if hasattr(distribution, "pmf") else distribution.logpdf(x)


def assert_is_maximum(fit, loglik):
    """Check the value, zero gradient and Hessian of `loglik`, a log-likelihood computed with SciPy, at the fit."""
    center = np.array(list(fit.estimates.values()))
    assert fit.loglik == approx(loglik(**fit.estimates), rel=1e-9)
    for axis in np.linalg.cholesky(fit.cov).T * 1e-3:
        up, down = (loglik(**dict(zip(fit.names, center + sign * axis, strict=True))) for sign in (1, -1))
        assert (up - down) / 2e-3 == approx(0, abs=1e-4)
        assert (2 * fit.loglik - up - down) / 1e-6 == approx(1, abs=2e-3)
