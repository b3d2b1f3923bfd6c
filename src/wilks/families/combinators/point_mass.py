"""`zero_inflated` and `cure`: a family with an added point mass, at 0 or at infinity."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any, Self, cast

import numpy as np

from wilks.errors import DataError
from wilks.families.combinators.composed import ComposedFamily, extend_log_density
from wilks.families.family import LEVEL, Family, Shortcuts, Values
from wilks.families.initialization_data import InitializationData
from wilks.families.ranges import UNIT
from wilks.families.starting_values import compute_calibrated_start
from wilks.families.traits import Traits
from wilks.numerics.arrays import Array, Numeric
from wilks.symbolic.calculus import substitute_symbols
from wilks.symbolic.functions import exp, less, log, log1p, where
from wilks.symbolic.graph import ZERO, Expr, make_number, make_symbol

_MIN_START_PROBABILITY = 0.01
"""A start nearer to 0 or 1 would lie on the plateau of the logit scale."""
_START_CURED_FRACTION = 0.3
"""Starting values see censored rows as exact, so they cannot estimate it."""


class PointMassFamily(ComposedFamily):
    """X is `location`, which is 0 or inf, with the probability `parameter`, and otherwise follows `component`.

    `log_overlap` is a simpler form of a discrete component's log-density at `location`.
    """

    component: Family
    location: float
    parameter: str

    def __init__(
        self,
        component: Family,
        location: float,
        parameter: str,
        name: str,
        traits: Traits,
        start: Callable[[InitializationData], Values] | None = None,
        log_overlap: Expr | None = None,
    ) -> None:
        if parameter in component.ranges:
            raise DataError(f"The {component.name} family already has a parameter named {parameter}.")
        x, probability, (lower, upper) = make_symbol("x"), make_symbol(parameter), component.support
        if location == 0 and (
            component.constant_support[1] < 0 or (component.discrete and component.support_parameters)
        ):
            raise DataError(
                f"zero_inflated needs a support that reaches 0 or above, and for counts one that depends on no free "
                f"parameter, unlike that of {component!r}."
            )
        # An endpoint that depends on parameters stays the component's, so that a fit treats it as in that family.
        support = (
            where(less(lower, 0), lower, 0)
            if location == 0 and (component.discrete or not lower.free_names)
            else lower,
            upper if location == 0 or (upper.free_names and not component.discrete) else make_number(math.inf),
        )
        log_density, log_mass = extend_log_density(component, support), log(probability)
        if has_overlap := component.discrete and location == 0:
            log_overlap = substitute_symbols(log_density, {"x": 0.0}) if log_overlap is None else log_overlap
            log_mass = log(probability + (1 - probability) * exp(log_overlap))
        super().__init__(
            where(x if location == 0 else less(x, location), log1p(-probability) + log_density, log_mass),
            {**component.release_fixed_parameters().parameters, parameter: UNIT},
            support,
            component.discrete,
            name=name,
            columns=component.columns,
            shortcuts=Shortcuts(
                start=start or partial(_compute_start, component, location, parameter),
                draw=partial(draw_with_point_mass, component, location, parameter),
                regression=component.shortcuts.regression,
            ),
            traits=traits,
        )
        vars(self).update(
            component=component,
            location=location,
            parameter=parameter,
            fixed_parameters=component.fixed_parameters,
            notes=component.notes,
        )
        if not has_overlap:
            vars(self).update(atom=(location, probability), mixture_terms=((log1p(-probability), component),))

    @property
    def regression_family(self) -> Self:
        if (component := self.component.regression_family) is self.component:
            return self
        family = self.get_cached(
            "regression", lambda: PointMassFamily(component, self.location, self.parameter, self.name, self.traits)
        )
        return cast(Self, family.fix(**self.fixed_parameters))

    def _combine_tails(self, kind: str, get_formula: Callable[[Family, str], Expr]) -> Expr:
        probability, tail = make_symbol(self.parameter), get_formula(self.component, kind)
        without_mass, with_mass = log1p(-probability) + tail, log(probability + (1 - probability) * exp(tail))
        below, above = (without_mass, with_mass) if kind == "log_cdf" else (with_mass, without_mass)
        if self.location == math.inf:
            return below
        return above if self.support[0] is ZERO else where(less(make_symbol("x"), 0), below, above)

    def _build_formula(self, kind: str) -> Expr:
        if kind in ("log_cdf", "log_survival"):
            return super()._build_formula(kind)
        component, probability, level = self.component, make_symbol(self.parameter), make_symbol(LEVEL)
        if kind == "quantile":
            below, above = (
                substitute_symbols(component.get_formula(kind), {LEVEL: mass / (1 - probability)})
                for mass in (level, level - probability)
            )
            if self.location == math.inf:
                # An infinite derivative shows that the estimate has no standard error.
                return where(less(level, 1 - probability), below, math.inf * probability)
            if self.support[0] is ZERO:
                return where(less(probability, level), above, 0)
            log_cdf = substitute_symbols(component.get_extended_formula("log_cdf"), {"x": -float(self.discrete)})
            mass_below = (1 - probability) * exp(log_cdf)
            return where(less(mass_below, level), where(less(mass_below + probability, level), above, 0), below)
        mean = component.get_formula("mean")
        if self.location == math.inf:
            return where(probability, math.inf, component.get_formula(kind))
        if kind == "mean":
            return (1 - probability) * mean
        return ((1 - probability) * (component.get_formula("sd") ** 2 + probability * mean**2)) ** 0.5


def _compute_start(component: Family, location: float, parameter: str, data: InitializationData) -> Values:
    """Start the component from the rows that are not at `location`, and the mass from the fraction that are."""
    is_at_mass, probability = data.x == location, _START_CURED_FRACTION
    if location == 0:
        probability = data.compute_mean(is_at_mass * 1.0) / (1 + component.discrete)
        probability = np.clip(probability, _MIN_START_PROBABILITY, 1 - _MIN_START_PROBABILITY)
    return {**compute_component_start(component, data, is_at_mass), parameter: probability}


def compute_component_start(component: Family, data: InitializationData, is_at_mass: Array) -> Values:
    """Return the starting values of `component` from the rows of `data` that are not at the point mass."""
    data = replace(
        data,
        # The rows at the mass become padding: copies of a valid value with weight 0.
        x=np.where(is_at_mass, data.x.max(-1, keepdims=True), data.x),
        weights=~is_at_mass * (1.0 if data.weights is None else data.weights),
        fixed_parameters={name: value for name, value in data.fixed_parameters.items() if name in component.ranges},
    )
    values = component.compute_start(data) or compute_calibrated_start(component, data) or {}
    return {name: values.get(name, typical) for name, typical in component.typical_values.items()}


def draw_with_point_mass(
    component: Family, location: float, parameter: str, rng: np.random.Generator, size: Any, /, **values: Numeric
) -> Numeric:
    """Return draws that are `location` with the probability `parameter`, and otherwise from `component`."""
    probability = values.pop(parameter)
    draws = component.draw_variates(values, size, rng)
    return np.where(rng.random(size) < probability, location, draws)


@lru_cache(maxsize=64)
def build_point_mass_family(component: Family, location: float, parameter: str, prefix: str, title: str) -> Family:
    """Return the family, cached so that repeated calls share its compiled kernels."""
    traits = Traits(title=title.format(component.traits.title or component.name.replace("_", " ")))
    return PointMassFamily(component, location, parameter, f"{prefix}({component.name})", traits)
