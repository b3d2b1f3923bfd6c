"""Parameter ranges, and the links that map them to the solver's unconstrained coordinates."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from wilks.errors import DataError, make_unknown_name_error
from wilks.numerics.arrays import Numeric
from wilks.symbolic.functions import exp, expit
from wilks.symbolic.graph import Expr


@dataclass(frozen=True)
class Range:
    """An open interval. The solver takes steps from a reference value, on the identity, log or logit scale."""

    lower: float
    upper: float

    @cached_property
    def link(self) -> str:
        return ("identity", "log", "logit")[math.isfinite(self.lower) + math.isfinite(self.upper)]

    @cached_property
    def typical_value(self) -> float:
        """A value well inside the range."""
        if self.link == "log":
            return self.lower + 1 if math.isfinite(self.lower) else self.upper - 1
        return 0.0 if self.link == "identity" else (self.lower + self.upper) / 2

    def contains(self, value: Numeric) -> Numeric:
        return (value > self.lower) & (value < self.upper)

    def build_step_expression(self, reference_value: Expr, step: Expr) -> Expr:
        """Return the parameter as an increasing function of `step`, with full precision near a step of 0."""
        if self.link == "identity":
            return reference_value + step
        if self.link == "logit":
            return self.lower + (self.upper - self.lower) * expit(reference_value + step)
        if math.isfinite(self.lower):
            return self.lower + reference_value * exp(step)
        return self.upper - reference_value * exp(-step)

    def compute_reference_value(self, value: Numeric) -> Numeric:
        """Return the reference value at which a step of 0 gives `value`."""
        if self.link == "identity":
            return value
        if self.link == "logit":
            return np.log(value - self.lower) - np.log(self.upper - value)
        return value - self.lower if math.isfinite(self.lower) else self.upper - value

    def compute_step(self, reference_value: Numeric, value: Numeric) -> Numeric:
        """Return the step from `reference_value` that gives `value`."""
        if self.link != "log":
            return self.compute_reference_value(value) - reference_value
        return np.log(self.compute_reference_value(value) / reference_value) * (1 if math.isfinite(self.lower) else -1)

    def apply_step(self, value: Numeric, step: Numeric) -> Numeric:
        """Return `value` after a `step` on the link scale."""
        reference_value = self.compute_reference_value(value)
        if self.link == "identity":
            return reference_value + step
        if self.link == "logit":
            return self.lower + (self.upper - self.lower) / (1 + np.exp(-(reference_value + step)))
        if math.isfinite(self.lower):
            return self.lower + reference_value * np.exp(step)
        return self.upper - reference_value * np.exp(-step)

    def compute_boundary_distance(self, value: Numeric) -> Numeric:
        """Return the distance to the nearer endpoint."""
        return np.minimum(value - self.lower, self.upper - value)

    def __str__(self) -> str:
        return f"({self.lower:g}, {self.upper:g})"


REAL, POSITIVE, UNIT = (-math.inf, math.inf), (0.0, math.inf), (0.0, 1.0)


def parse_parameter_values(ranges: Mapping[str, Range], values: Mapping[str, Any], kind: str) -> dict[str, float]:
    """Return `values` as floats within their `ranges`, or raise DataError. `kind` describes an unknown name."""
    parsed = {}
    for name, value in values.items():
        if name not in ranges:
            raise make_unknown_name_error(kind, name, ranges)
        try:
            parsed[name] = float(value)
        except (TypeError, ValueError):
            raise DataError(f"The value of {name} must be one number, not {value!r}.") from None
        if not ranges[name].contains(parsed[name]):
            raise DataError(f"{name} = {parsed[name]:g} is outside its range, {ranges[name]}.")
    return parsed
