"""The built-in families. Each is `FAMILY` in the module of its name, imported on first use.

Every module has the same order: formula fragments, starting values, other helpers, and then the declaration, whose
arguments are in the order of `Family` and `Shortcuts`.
"""

from __future__ import annotations

from functools import cache, partial
from importlib import import_module

from wilks.errors import make_unknown_name_error
from wilks.families.family import Family, register_builtin_family

SCALAR_NAMES = (
    "normal",
    "student_t",
    "cauchy",
    "logistic",
    "laplace",
    "gumbel",
    "gev",
    "pearson3",
    "exponential",
    "gamma",
    "weibull",
    "lognormal",
    "loglogistic",
    "generalized_gamma",
    "gompertz",
    "inverse_gaussian",
    "rayleigh",
    "gpd",
    "beta",
    "von_mises",
    "bernoulli",
    "binomial",
    "beta_binomial",
    "poisson",
    "geometric",
    "negative_binomial",
    "zero_inflated_poisson",
    "zero_inflated_negative_binomial",
    "uniform",
    "pareto",
    "weibull3",
    "gamma3",
    "lognormal3",
)
LEVEL_NAMES = ("ordinal", "categorical")
VECTOR_NAMES = ("multinomial", "dirichlet", "multivariate_normal")
NAMES = SCALAR_NAMES + LEVEL_NAMES + VECTOR_NAMES


@cache
def load_family(name: str) -> Family:
    """Return the built-in family `name`, ignoring case and the kind of word separator."""
    key = name.strip().lower().replace("-", "_").replace(" ", "_")
    if key not in NAMES:
        raise make_unknown_name_error("family", name, NAMES)
    family: Family = import_module(f"{__name__}.{key}").FAMILY
    register_builtin_family(family, partial(load_family, key))
    return family
