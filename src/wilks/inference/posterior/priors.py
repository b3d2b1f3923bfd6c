"""Parsing of a user's priors into log-densities in the parameters."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from wilks.errors import DataError, make_unknown_name_error
from wilks.families.family import Bounds
from wilks.families.ranges import POSITIVE, REAL, UNIT
from wilks.numerics.arrays import Numeric
from wilks.symbolic.functions import log
from wilks.symbolic.graph import ZERO, Expr, Function, Number, Operand
from wilks.symbolic.parse import parse_expression

JEFFREYS = "jeffreys"
_RELATIVE_DIFFERENCE_STEP = 1e-4
"""The fourth root of the machine precision, which balances the errors of a second difference."""


class MarginalPrior(NamedTuple):
    """The prior of one parameter. Its log-density omits the normalizing constant."""

    label: str
    log_density: Callable[[Expr], Expr]
    support: Bounds
    is_proper: bool


class Prior(NamedTuple):
    """Independent priors for some parameters, and Jeffreys' rule for the rest."""

    marginals: dict[str, MarginalPrior]
    jeffreys_parameters: tuple[str, ...]

    @property
    def is_proper(self) -> bool:
        return not self.jeffreys_parameters and all(marginal.is_proper for marginal in self.marginals.values())


def parse_prior(prior: Any, names: Sequence[str]) -> Prior:
    """Return the prior of `names`, from one prior for all of them or a dict by name."""
    user_priors = prior if isinstance(prior, Mapping) else dict.fromkeys(names, prior)
    for name in user_priors:
        if name not in names:
            raise make_unknown_name_error("parameter", name, names)
    marginals = {
        name: marginal for name in names if (marginal := _parse_marginal_prior(user_priors.get(name, JEFFREYS)))
    }
    return Prior(marginals, tuple(name for name in names if name not in marginals))


def format_prior(prior: Any) -> str:
    """Return a user's prior as text."""
    if isinstance(prior, Mapping):
        return ", ".join(f"{name}: {format_prior(marginal)}" for name, marginal in prior.items()) or JEFFREYS
    marginal = _parse_marginal_prior(prior)
    return marginal.label if marginal else JEFFREYS


def _parse_marginal_prior(prior: Any) -> MarginalPrior | None:
    return _parse_prior_string(prior) if isinstance(prior, str) else _convert_scipy_prior(prior)


@lru_cache(maxsize=64)
def _parse_prior_string(prior: str) -> MarginalPrior | None:
    """Return the prior that a text names, or None for Jeffreys' prior."""
    label = prior.strip().lower()
    if label == JEFFREYS:
        return None
    if label == "flat":
        return MarginalPrior(label, lambda _: ZERO, REAL, is_proper=False)
    call = re.fullmatch(r"(\w+)\s*\(([^,]*),([^,]*)\)", label)
    if not call or call[1] not in _PRIOR_BUILDERS:
        raise make_unknown_name_error(
            "prior", prior[:80], (JEFFREYS, "flat", "beta(a, b)", "gamma(shape, rate)", "normal(mean, sd)")
        )
    first, second = (parse_expression(argument, ()) for argument in call.groups()[1:])
    assert isinstance(first, Number)
    assert isinstance(second, Number)
    return _PRIOR_BUILDERS[call[1]](label, first.value, second.value)


def _validate_hyperparameters(label: str, *hyperparameters: float) -> None:
    if not all(0 <= number < math.inf for number in hyperparameters):
        raise DataError(f"prior={label!r}: hyperparameters must be finite and non-negative, got {hyperparameters}.")


def _build_beta_prior(label: str, a: float, b: float) -> MarginalPrior:
    _validate_hyperparameters(label, a, b)
    return MarginalPrior(label, lambda p: (a - 1) * log(p) + (b - 1) * log(1 - p), UNIT, a > 0 and b > 0)


def _build_gamma_prior(label: str, shape: float, rate: float) -> MarginalPrior:
    _validate_hyperparameters(label, shape, rate)
    return MarginalPrior(label, lambda value: (shape - 1) * log(value) - rate * value, POSITIVE, shape > 0 and rate > 0)


def _build_normal_prior(label: str, mean: float, sd: float) -> MarginalPrior:
    if not (math.isfinite(mean) and sd > 0):
        raise DataError(f"prior={label!r}: the mean must be finite and the standard deviation positive.")
    return MarginalPrior(label, lambda value: -(((value - mean) * (1 / sd)) ** 2) / 2, REAL, sd < math.inf)


_PRIOR_BUILDERS = {"beta": _build_beta_prior, "gamma": _build_gamma_prior, "normal": _build_normal_prior}


def _convert_scipy_prior(distribution: Any) -> MarginalPrior:
    """Validate a frozen continuous SciPy distribution, and return it as a prior."""
    # SciPy's newer distributions all have a pmf, which is 0 for a continuous one.
    frozen = not callable(distribution) and hasattr(distribution, "logpdf") and hasattr(distribution, "support")
    if not frozen or (hasattr(distribution, "pmf") and np.any(distribution.pmf(distribution.median()) > 0)):
        raise DataError(
            'A prior is a text such as "gamma(2, 1)", a frozen continuous distribution of one variable such as '
            f"scipy.stats.lognorm(0.5), or a dict of these by parameter; not a {type(distribution).__name__}."
        )
    quartiles = np.asarray((getattr(distribution, "ppf", None) or distribution.icdf)([0.25, 0.75]), dtype=float)
    label = str(distribution)
    if hasattr(distribution, "dist"):
        arguments = [*map(str, distribution.args), *(f"{name}={value}" for name, value in distribution.kwds.items())]
        label = f"{distribution.dist.name}({', '.join(arguments)})"
    if np.ndim(distribution.support()[0]) or not np.isfinite(quartiles).all():
        raise DataError(f"The prior {label} is not one distribution with valid parameters.")
    lower, upper = map(float, distribution.support())
    log_density = _ScipyLogDensity(distribution, (lower, upper), quartiles[1] - quartiles[0])
    return MarginalPrior(label, log_density, (lower, upper), is_proper=True)


@dataclass(eq=False)
class _ScipyLogDensity(Function):
    """A SciPy log-density, or a derivative of it by central differences."""

    distribution: Any
    support: Bounds
    iqr: float
    order: int = 0
    name: str = "prior"

    def compute_value(self, *values: Any) -> Numeric:
        (value,) = values
        if not self.order:
            return self.distribution.logpdf(value)
        step = _RELATIVE_DIFFERENCE_STEP * np.minimum(
            self.iqr, np.minimum(value - self.support[0], self.support[1] - value)
        )
        below, middle, above = self.distribution.logpdf(np.array([value - step, value, value + step]))
        return (above - below) / (2 * step) if self.order == 1 else (above - 2 * middle + below) / step**2

    def build_partial(self, index: int, *arguments: Expr) -> Operand:
        return _ScipyLogDensity(self.distribution, self.support, self.iqr, self.order + 1)(*arguments)
