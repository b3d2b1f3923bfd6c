"""Coordinates in which one step moves one kink of the density, and no other step moves any kink."""

from __future__ import annotations

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from wilks.models.parametrization import Parametrization
from wilks.symbolic.calculus import differentiate, substitute_symbols
from wilks.symbolic.functions import less, where
from wilks.symbolic.graph import Expr, build_sum, get_terms, make_symbol


class Kink(NamedTuple):
    """The value of x at a kink, and the parameter that is solved for to move it."""

    position: Expr
    parameter: str


@lru_cache(maxsize=64)
def find_coupled_kinks(parametrization: Parametrization) -> tuple[Kink, ...]:
    """Return the kinks if there are several, or several parameters move one. Each must be linear in a parameter."""
    family, free_names = parametrization.family, parametrization.links.keys()
    positions = []
    for condition in family.fix(**parametrization.public_family.fixed_parameters).kinks:
        if "x" in (slope := differentiate(condition, "x")).free_names:
            return ()
        positions.append(
            build_sum((term / slope, -k) for term, k in get_terms(substitute_symbols(condition, {"x": 0})))
        )
    positions = [position for position in dict.fromkeys(positions) if position.free_names & free_names]
    if sum(len(position.free_names & free_names) for position in positions) < 2:
        return ()
    kinks: list[Kink] = []
    for position in positions:
        # Solving for one kink must not move an earlier one, and preferably leaves the support in place.
        names = [
            name
            for name in free_names
            if name in position.free_names - differentiate(position, name).free_names
            and not any(name in kink.position.free_names for kink in kinks)
        ]
        if not names:
            return ()
        kinks.append(Kink(position, min(names, key=family.support_parameters.__contains__)))
    return tuple(kinks)


class KinkParametrization(Parametrization):
    """The step of the parameter of `moving` shifts that kink along x. The other `kinks` stay at their positions."""

    def __init__(self, original: Parametrization, kinks: tuple[Kink, ...], moving: Kink) -> None:
        fixed_names = original.fixed_parameters | {kink.parameter for kink in kinks if kink != moving}
        super().__init__(original.public_family, fixed_names, original.family)
        self.axis = list(self.links).index(moving.parameter)
        self.max_step[self.axis] = np.inf
        shift, working = make_symbol(self.step_symbols[self.axis]), self.working_expressions
        at_reference = {k: substitute_symbols(v, dict.fromkeys(self.step_symbols, 0.0)) for k, v in working.items()}
        working[moving.parameter] = at_reference[moving.parameter]
        for kink in kinks:
            (position, name), bounds = kink, self.ranges[kink.parameter]
            residual = substitute_symbols(position, at_reference) - substitute_symbols(position, working)
            slope = substitute_symbols(differentiate(position, name), working)
            value = working[name] + (residual + shift * (kink == moving)) / slope
            working[name] = where(less(bounds.lower, value) * less(value, bounds.upper), value, np.nan)
        self._derive_parameter_expressions()


get_kink_parametrization = lru_cache(maxsize=64)(KinkParametrization)
