"""Detection of a family's location, scale and angular parameters, from the invariances of its density."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from wilks.families.family import Family
from wilks.families.memoization import cache_per_family
from wilks.numerics.arrays import Array, Numeric
from wilks.symbolic.emit import evaluate_expression

_INVARIANCE_TOLERANCE = 1e-9
"""Log-densities that agree to this, absolutely or relatively, differ by rounding error."""
_SHIFT, _FACTOR = 0.1, 1.1
"""The trial transformations: small enough to keep the parameters in their ranges."""


class ParameterRoles(NamedTuple):
    """The location and the scale parameter of x, or of log(x)."""

    location: str | None
    scale: str | None


def generate_interior_values(family: Family) -> tuple[dict[str, Numeric], Array]:
    """Return generic parameter values, and some x in the support at those values."""
    values = {
        name: bounds.typical_value + (0.5 - 0.9 / (index + 3)) * min(bounds.upper - bounds.typical_value, 1)
        for index, (name, bounds) in enumerate(family.ranges.items())
    }
    values |= {**family.fixed_parameters, **dict.fromkeys(family.columns[1:], 12.0)}
    lower, upper = (float(evaluate_expression(endpoint, values)) for endpoint in family.support)
    fractions = np.array([0.37, 0.61, 0.13, 0.83, 0.51, 0.27, 0.71, 0.93, 0.07])
    if family.discrete:
        return values, np.minimum(max(lower, -4.0) + np.arange(len(fractions)), upper)
    start = max(lower, min(upper, 2.0) - 2)
    return values, start + min(upper - start, 2.0) * fractions


def _is_invariant(family: Family, name: str, value: float, transformed_x: Array, log_jacobian: Numeric = 0.0) -> bool:
    """Return whether setting `name` to `value` compensates for transforming the interior x to `transformed_x`."""
    values, x = generate_interior_values(family)
    expected = family.evaluate_formula("log_density", values, x)
    actual = family.evaluate_formula("log_density", values | {name: value}, transformed_x) + log_jacobian
    return bool(np.all(np.abs(actual - expected) < _INVARIANCE_TOLERANCE * (1 + np.abs(expected))))


@cache_per_family
def detect_parameter_roles(family: Family) -> ParameterRoles:
    """Return the parameters that compensate for shifting and for scaling log(x), or else x."""
    if family.discrete or family.is_vector:
        return ParameterRoles(None, None)
    values, x = generate_interior_values(family)

    def find_parameter(change: Callable[[float], float], transformed_x: Array, log_jacobian: Numeric) -> str | None:
        matches = (n for n in family.ranges if _is_invariant(family, n, change(values[n]), transformed_x, log_jacobian))
        return next(matches, None)

    if location := find_parameter(lambda value: value + _SHIFT, x * math.exp(_SHIFT), _SHIFT):
        scaled_x = np.exp(values[location] + _FACTOR * (np.log(x) - values[location]))
        log_jacobian = np.log(_FACTOR * scaled_x / x)
    else:
        location = find_parameter(lambda value: value + _SHIFT, x + _SHIFT, 0.0)
        center = values[location] if location else 0.0
        scaled_x, log_jacobian = center + _FACTOR * (x - center), np.log(_FACTOR)
    return ParameterRoles(location, find_parameter(lambda value: _FACTOR * value, scaled_x, log_jacobian))


@cache_per_family
def is_angle(family: Family, name: str) -> bool:
    """Return whether the density has period 2π in the parameter `name`."""
    values, x = generate_interior_values(family)
    return "x" in family.log_density.free_names and _is_invariant(family, name, values[name] + math.tau, x)
