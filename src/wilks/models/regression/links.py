"""The links that a user may choose in place of a parameter's default link."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from wilks.errors import DataError, make_unknown_name_error
from wilks.families.ranges import Range
from wilks.numerics.arrays import Numeric
from wilks.numerics.special import get_scipy_special
from wilks.symbolic.functions import Primitive, exp, less, log1mexp, ndtr, where
from wilks.symbolic.graph import Expr

inverse_cloglog = Primitive(
    "inverse_cloglog",
    lambda t: -np.expm1(-np.exp(t)),
    (lambda t: exp(t - exp(t)),),
    complement_rule=lambda t: exp(-exp(t)),
    log_rule=lambda t: log1mexp(-exp(t)),
    definition=lambda t: 1 - exp(-exp(t)),
)
"""1 - exp(-exp(t)), accurate in both tails."""


class _LinkDefinition(NamedTuple):
    forward: Callable[[Numeric], Numeric]
    inverse: Callable[[Expr], Expr]
    image: tuple[float, float]


_LINK_DEFINITIONS = {
    "identity": _LinkDefinition(lambda v: v, lambda t: t, (-math.inf, math.inf)),
    "log": _LinkDefinition(np.log, exp, (0.0, math.inf)),
    "inverse": _LinkDefinition(lambda v: 1 / v, lambda t: 1 / t, (-math.inf, math.inf)),
    "probit": _LinkDefinition(lambda p: get_scipy_special().ndtri(p), ndtr, (0.0, 1.0)),
    "cloglog": _LinkDefinition(lambda p: np.log(-np.log1p(-p)), inverse_cloglog, (0.0, 1.0)),
}
LINKS = (*_LINK_DEFINITIONS, "logit")


@dataclass(frozen=True)
class CustomLink(Range):
    """A link whose reference value is on the link scale. Outside the range the parameter is NaN, and the solver
    backtracks.
    """

    name: str

    @property
    def link(self) -> str:
        return self.name

    @property
    def typical_value(self) -> float:
        return Range(max(self.lower, _LINK_DEFINITIONS[self.name].image[0]), self.upper).typical_value

    @property
    def predictor_bounds(self) -> tuple[float, float]:
        """The interval of the linear predictor in which the parameter is inside its range."""
        definition = _LINK_DEFINITIONS[self.name]
        lower, upper = max(self.lower, definition.image[0]), min(self.upper, definition.image[1])
        if (lower, upper) == definition.image or (self.name == "inverse" and lower < 0):
            return -math.inf, math.inf
        with np.errstate(divide="ignore"):
            first, second = definition.forward(np.array([lower, upper], dtype=float)).tolist()
        return min(first, second), max(first, second)

    def build_step_expression(self, reference_value: Expr, step: Expr) -> Expr:
        definition = _LINK_DEFINITIONS[self.name]
        value = masked = definition.inverse(reference_value + step)
        if self.lower > definition.image[0]:
            masked = where(less(self.lower, value), masked, math.nan)
        return where(less(value, self.upper), masked, math.nan) if self.upper < definition.image[1] else masked

    def compute_reference_value(self, value: Numeric) -> Numeric:
        return _LINK_DEFINITIONS[self.name].forward(value)

    def compute_step(self, reference_value: Numeric, value: Numeric) -> Numeric:
        return self.compute_reference_value(value) - reference_value


def resolve_link(name: str | None, parameter: str, bounds: Range) -> Range:
    """Return the link called `name` for a `parameter` with range `bounds`, or raise DataError."""
    if name is None or name == bounds.link:
        return bounds
    if name not in LINKS:
        raise make_unknown_name_error("link", name, LINKS)
    if name in ("logit", "probit", "cloglog") and (bounds.lower, bounds.upper) != (0, 1):
        raise DataError(f"The {name} link is for a parameter between 0 and 1, but {parameter} is in {bounds}.")
    return CustomLink(bounds.lower, bounds.upper, name)


def can_leave_range(link: Range) -> bool:
    """Return whether some values of the linear predictor give a parameter outside its range."""
    return isinstance(link, CustomLink) and any(map(math.isfinite, link.predictor_bounds))


def to_link_scale(link: Range, reference_value: Numeric) -> Numeric:
    """Convert a reference value to the scale of its link."""
    return (
        np.log(reference_value) * (1 if math.isfinite(link.lower) else -1)
        if _is_multiplicative(link)
        else reference_value
    )


def from_link_scale(link: Range, link_value: Numeric) -> Numeric:
    """Convert a value on the scale of `link` to a reference value."""
    return np.exp(link_value if math.isfinite(link.lower) else -link_value) if _is_multiplicative(link) else link_value


def _is_multiplicative(link: Range) -> bool:
    """Return whether exp(step) multiplies the reference value."""
    return link.link == "log" and not isinstance(link, CustomLink)
