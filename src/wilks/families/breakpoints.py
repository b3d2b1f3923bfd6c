"""The kinks and endpoints of a density, and a parametrization in which one parameter positions each of them."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import NamedTuple, cast

from wilks.families.density import contains_infinity
from wilks.families.family import Family, Shortcuts
from wilks.families.memoization import cache_per_family
from wilks.families.ranges import REAL
from wilks.families.reparametrize import derive_family
from wilks.numerics.frozen_dict import FrozenDict
from wilks.symbolic.calculus import differentiate, substitute_symbols
from wilks.symbolic.functions import less, where
from wilks.symbolic.graph import ZERO, Expr, build_sum, get_terms, make_symbol

_X = make_symbol("x")


class Crossing(NamedTuple):
    """A kink or an endpoint is at x when the parameter `name` equals `value`, an expression in x alone."""

    name: str
    value: Expr


class AlignedFamily(Family):
    """A reparametrization of `base` in which the positions of some kinks and endpoints are parameters."""

    original: Family
    """`base` with its fixed parameters."""
    positions: Mapping[str, Expr]
    """Each new parameter in terms of those of `base`."""
    kink_conditions: tuple[Expr, ...]

    @property
    def kinks(self) -> tuple[Expr, ...]:
        return tuple(kink for kink in self.kink_conditions if kink.free_names & self.parameters.keys())


def solve_linear_equation(expr: Expr, name: str) -> Expr | None:
    """Return the value of the symbol `name` at which `expr` is 0, or None unless `expr` is linear in it."""
    if name not in expr.free_names or name in (slope := differentiate(expr, name)).free_names or slope is ZERO:
        return None
    return build_sum((term / slope, -k) for term, k in get_terms(substitute_symbols(expr, {name: 0.0})))


def find_crossing(family: Family, condition: Expr) -> Crossing | None:
    """Return the one free parameter that moves the zero of `condition` in x, or None if there is no such parameter."""
    position = solve_linear_equation(condition, "x")
    for equation in (condition,) if position is None else (_X - position, condition):
        equation = substitute_symbols(equation, family.fixed_parameters)
        for name in sorted(equation.free_names & family.parameters.keys()):
            if (value := solve_linear_equation(equation, name)) is not None and value.free_names == {"x"}:
                return Crossing(name, value)
    return None


@cache_per_family
def align_breakpoints(family: Family) -> Family:
    """Return `family`, or if several parameters move one kink or endpoint, an `AlignedFamily` where possible.

    Each such position replaces a parameter in which it is linear, as `loc + scale` replaces `scale` in SciPy's uniform.
    """
    if family.discrete or family.predictor or isinstance(family, AlignedFamily):
        return family
    named = zip(("lower", "upper"), family.support, strict=True)
    positions = {name: position for name, position in named if not contains_infinity(position)}
    kink_positions = [solve_linear_equation(kink, "x") for kink in family.kinks]
    if None not in kink_positions:
        distinct = dict.fromkeys(filter(None, kink_positions))
        positions |= {f"kink{index + 1 if index else ''}": each for index, each in enumerate(distinct)}
    to_base: dict[str, Expr] = {name: make_symbol(name) for name in family.ranges}
    replaced: dict[str, Expr] = {}
    unused_names = set(family.parameters)
    for label, position in sorted(positions.items(), key=lambda pair: len(pair[1].free_names & unused_names)):
        current = substitute_symbols(position, to_base)
        if len(current.free_names - family.fixed_parameters.keys()) < 2:
            unused_names -= current.free_names
            continue
        label += "_position" * (label in family.ranges)
        other_names = frozenset().union(*(other.free_names for other in positions.values() if other is not position))
        # A parameter that moves no other position, and has no bounds to violate, gives the best conditioned solver.
        for name in sorted(unused_names, key=lambda k: (k in other_names, family.ranges[k].link != "identity", k)):
            if (value := solve_linear_equation(current - make_symbol(label), name)) is not None:
                to_base = {key: substitute_symbols(expr, {name: value}) for key, expr in to_base.items()}
                replaced[label] = position
                unused_names.remove(name)
                break
    return _build_aligned_family(family, to_base, replaced) if replaced else family


def _build_aligned_family(family: Family, to_base: Mapping[str, Expr], positions: Mapping[str, Expr]) -> Family:
    """Return `family` with the parameters that `to_base` changes replaced by `positions`."""
    retained = {name: (r.lower, r.upper) for name, r in family.ranges.items() if to_base[name] is make_symbol(name)}
    base, ranges = family.release_fixed_parameters(), retained | dict.fromkeys(positions, REAL)
    shortcuts = Shortcuts(regression=next(iter(positions)))  # An endpoint takes no formula, link or offset.
    aligned = derive_family(
        AlignedFamily, cast(AlignedFamily, base), FrozenDict(to_base), ranges, base.columns, shortcuts
    )
    log_density, symbols = aligned.log_density, {position: make_symbol(label) for label, position in positions.items()}
    for name in sorted(family.ranges.keys() - retained.keys()):
        if (bounds := family.ranges[name]).link != "identity":
            log_density += where(less(bounds.lower, to_base[name]) * less(to_base[name], bounds.upper), 0, math.nan)

    def convert_position(position: Expr) -> Expr:
        return symbols.get(position) or substitute_symbols(position, to_base)

    def convert_kink(kink: Expr) -> Expr:
        position = solve_linear_equation(kink, "x")
        return substitute_symbols(kink, to_base) if position is None else _X - convert_position(position)

    return aligned._replace(
        log_density=log_density,
        support=tuple(map(convert_position, family.support)),
        kink_conditions=tuple(map(convert_kink, family.kinks)),
        original=family,
        positions=FrozenDict(positions),
        known_columns=family.known_columns,
    ).fix(**family.fixed_parameters)
