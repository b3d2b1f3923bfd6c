"""The distributions of `scipy.stats` as families, with SciPy's names for their parameters."""

from __future__ import annotations

from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import numpy as np
from scipy import special, stats

from wilks.errors import DataError
from wilks.families import catalog
from wilks.families.catalog.threshold import add_threshold
from wilks.families.family import Family
from wilks.families.scipy_tracing import get_parameter_ranges, get_public_name, wrap_distribution
from wilks.numerics.arrays import Numeric

_BuiltinEquivalent = tuple[str, dict[str, str], dict[str, str]]
"""The name of a built-in family, its parameters in terms of SciPy's where they differ, and the inverse mapping."""

_RATE_MAPPING = {"shape": "a", "rate": "1 / scale"}, {"a": "shape", "scale": "1 / rate"}
_LOG_SCALE_MAPPING = {"mu": "log(scale)", "sigma": "s"}, {"s": "sigma", "scale": "exp(mu)"}
_PRENTICE_MAPPING = (
    {"mu": "log(scale) + log(a) / c", "sigma": "1 / sqrt(a * c**2)", "q": "c / sqrt(a * c**2)"},
    {"a": "1 / q**2", "c": "q / sigma", "scale": "exp(mu + sigma * log(q**2) / q)"},
)
_SHAPE_MAPPING = {"shape": "c"}, {"c": "shape"}
_BUILTIN_EQUIVALENTS: dict[str, _BuiltinEquivalent] = {
    "norm": ("normal", {"mu": "loc", "sigma": "scale"}, {"loc": "mu", "scale": "sigma"}),
    "t": ("student_t", {}, {}),
    "cauchy": ("cauchy", {}, {}),
    "logistic": ("logistic", {}, {}),
    "laplace": ("laplace", {}, {}),
    "gumbel_r": ("gumbel", {}, {}),
    "genextreme": ("gev", {"shape": "-c"}, {"c": "-shape"}),
    "uniform": ("uniform", {"lower": "loc", "upper": "loc + scale"}, {"loc": "lower", "scale": "upper - lower"}),
    "gamma": ("gamma3", *_RATE_MAPPING),
    "weibull_min": ("weibull3", *_SHAPE_MAPPING),
    "lognorm": ("lognormal3", *_LOG_SCALE_MAPPING),
    "gengamma": ("generalized_gamma", *_PRENTICE_MAPPING),
    "pearson3": ("pearson3", {}, {}),
    "vonmises": ("von_mises", {"mu": "loc"}, {"loc": "mu"}),
    "bernoulli": ("bernoulli", {}, {}),
    "geom": ("geometric", {}, {}),
    "poisson": ("poisson", {"rate": "mu"}, {"mu": "rate"}),
    "nbinom": (
        "negative_binomial",
        {"mean": "n * (1 - p) / p", "size": "n"},
        {"n": "size", "p": "size / (size + mean)"},
    ),
}
_ZERO_LOC_EQUIVALENTS: dict[str, _BuiltinEquivalent] = {
    "expon": ("exponential", {"rate": "1 / scale"}, {"scale": "1 / rate"}),
    "gamma": ("gamma", *_RATE_MAPPING),
    "weibull_min": ("weibull", *_SHAPE_MAPPING),
    "lognorm": ("lognormal", *_LOG_SCALE_MAPPING),
    "gengamma": ("generalized_gamma", *_PRENTICE_MAPPING),
    "fisk": ("loglogistic", *_SHAPE_MAPPING),
    "rayleigh": ("rayleigh", {}, {}),
    "genpareto": ("gpd", *_SHAPE_MAPPING),
    "pareto": ("pareto", {"shape": "b"}, {"b": "shape"}),
    "invgauss": (
        "inverse_gaussian",
        {"mean": "mu * scale", "shape": "scale"},
        {"mu": "mean / shape", "scale": "shape"},
    ),
}


def is_distribution(candidate: Any) -> bool:
    """Return whether `candidate` is a SciPy distribution, frozen or not."""
    distribution_types = stats.rv_continuous | stats.rv_discrete
    return any(isinstance(each, distribution_types) for each in (candidate, getattr(candidate, "dist", None)))


def convert_scipy_distribution(distribution: Any, fixed: Mapping[str, float]) -> Family:
    """Return the family of `distribution`. As in SciPy's own fit, only a continuous one has loc and scale."""
    if not isinstance(distribution, stats.rv_continuous | stats.rv_discrete):
        raise DataError(
            f"A frozen distribution has no free parameters. Pass scipy.stats.{distribution.dist.name} itself, "
            "and any known parameters in fixed=."
        )
    name = get_public_name(distribution)
    if name == "poisson_binom":
        raise DataError("The parameter p of poisson_binom is a vector, and each parameter of a family is one number.")
    if name == "vonmises" and np.array_equal(fixed.get("scale", np.nan), 1):
        fixed = {key: value for key, value in fixed.items() if key != "scale"}
    has_zero_loc = "loc" in fixed and np.array_equal(fixed["loc"], 0)
    if has_zero_loc and (name in _ZERO_LOC_EQUIVALENTS or isinstance(distribution, stats.rv_discrete)):
        fixed = {key: value for key, value in fixed.items() if key != "loc"}
    if has_zero_loc and name in _ZERO_LOC_EQUIVALENTS:
        return _build_equivalent_family(name, zero_loc=True).fix(**fixed)
    if name in _BUILTIN_EQUIVALENTS:
        return _build_equivalent_family(name, zero_loc=False).fix(**fixed)
    return wrap_distribution(distribution).fix(**fixed).fix_redundant_scale()


@lru_cache(maxsize=64)
def _build_equivalent_family(name: str, zero_loc: bool) -> Family:
    """Return the built-in equivalent of SciPy's distribution `name`, in SciPy's parameters."""
    builtin_name, old, inverse = (_ZERO_LOC_EQUIVALENTS if zero_loc else _BUILTIN_EQUIVALENTS)[name]
    ranges, family = get_parameter_ranges(getattr(stats, name))[0], catalog.load_family(builtin_name)
    if zero_loc:
        del ranges["loc"]
    elif _ZERO_LOC_EQUIVALENTS.get(name) == _BUILTIN_EQUIVALENTS[name]:
        family = add_threshold(family, name, name, _approximate_lognormal_quantile)
    if family.is_circular:
        del ranges["scale"]  # Any other scale than 1 would change the period.
    return family.reparametrize(old, ranges, inverse=inverse)._replace(name=name) if old else family


def _approximate_lognormal_quantile(l_skewness: Numeric, level: Numeric) -> Numeric:
    return np.exp(2 * np.clip(l_skewness, 0.05, 0.9) * special.ndtri(level))
