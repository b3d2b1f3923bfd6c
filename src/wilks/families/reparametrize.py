"""Reparametrization of a family."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import TypeVar

import numpy as np

from wilks.errors import DataError, format_list, make_unknown_name_error
from wilks.families.core import CoreFamily, evaluate_mapping
from wilks.families.definition import parse_ranges, read_expression
from wilks.families.density import Bounds, generate_test_values
from wilks.families.shortcuts import Shortcuts
from wilks.families.traits import Traits
from wilks.numerics.arrays import ignore_float_errors
from wilks.numerics.frozen_dict import FrozenDict
from wilks.symbolic.calculus import substitute_symbols
from wilks.symbolic.emit import evaluate_expression
from wilks.symbolic.graph import Expr, make_symbol

_Family = TypeVar("_Family", bound=CoreFamily)

_ROUND_TRIP_TOLERANCE = 1e-6
"""Far above the rounding error of a correct inverse, and far below the error of a wrong one."""


def reparametrize_family(
    family_class: type[_Family],
    family: _Family,
    old: Mapping[str, str],
    parameters: Mapping[str, Bounds],
    inverse: Mapping[str, str] | None,
    shortcuts: Shortcuts | None,
    traits: Traits | None,
) -> _Family:
    """Return an instance of `family_class` for the arguments of `Family.reparametrize`."""
    if family.traits.has_levels:
        raise DataError(
            f"The {family.name} family cannot be reparametrized: its parameters depend on the data's levels."
        )
    if not isinstance(old, Mapping) or not isinstance(inverse, Mapping | None):
        raise DataError('old and inverse must be dicts of formulas by parameter, such as {"rate": "1 / mean"}.')
    for name in old:
        if name not in family.parameters:
            raise make_unknown_name_error(f"{family.name} parameter", name, family.parameters)
    parse_ranges(parameters, family.columns)
    if conflicting_names := [name for name in parameters if name in family.fixed_parameters]:
        raise DataError(f"{conflicting_names[0]} is fixed in {family!r}. Give the new parameter another name.")
    retained = {name: (r.lower, r.upper) for name, r in family.ranges.items() if name not in {*old, *parameters}}
    ranges = {**parameters, **retained}
    to_base = FrozenDict({k: read_expression(old.get(k, make_symbol(k)), ranges) for k in family.ranges})
    new = derive_family(family_class, family, to_base, ranges, family.columns, shortcuts, traits)
    new = new._replace(fixed_parameters=family.fixed_parameters)
    return new if inverse is None else _add_inverse(new, family, inverse)


def derive_family(
    family_class: type[_Family],
    base: _Family,
    to_base: Mapping[str, Expr],
    ranges: Mapping[str, Bounds],
    columns: tuple[str, ...],
    shortcuts: Shortcuts | None = None,
    traits: Traits | None = None,
) -> _Family:
    """Return `base` with each parameter replaced by its expression in `to_base`, in terms of `ranges` and `columns`."""
    family = family_class(
        substitute_symbols(base.log_density, to_base),
        ranges,
        discrete=base.discrete,
        name=base.name,
        columns=columns,
        shortcuts=shortcuts,
        traits=traits or replace(base.traits, uses_base_in_regression=False),
    )
    return family._replace(
        support=tuple(substitute_symbols(endpoint, to_base) for endpoint in base.support),
        is_circular=family.is_circular or base.is_circular,
        atom=base.atom and (base.atom[0], substitute_symbols(base.atom[1], to_base)),
        mixture_terms=tuple(
            (substitute_symbols(log_weight, to_base), derive_family(family_class, component, to_base, ranges, columns))
            for log_weight, component in base.mixture_terms
        ),
        notes=base.notes,
        base=base,
        to_base=to_base,
    )


def _add_inverse(new: _Family, family: _Family, inverse: Mapping[str, str]) -> _Family:
    """Return `new` with the solver working in the parameters of `family`, if that stays within the new ranges."""
    if missing_names := [name for name in new.ranges if name not in inverse and name not in family.ranges]:
        raise DataError(
            f"inverse must also give {format_list(missing_names)} in terms of {format_list(family.ranges)}."
        )
    from_base = FrozenDict({k: read_expression(inverse.get(k, make_symbol(k)), family.ranges) for k in new.ranges})
    _validate_round_trip(new, from_base)
    if not _covers_base_ranges(new, family, from_base):
        return new
    if family.base is not None and family.from_base and family.shortcuts == Shortcuts():
        # `family` only renames the parameters of its own base, in which the solver converges best.
        to_base = _compose_mappings(family.to_base, new.to_base)
        return new._replace(base=family.base, to_base=to_base, from_base=_compose_mappings(from_base, family.from_base))
    return new._replace(from_base=from_base)


def _compose_mappings(outer: Mapping[str, Expr], inner: Mapping[str, Expr]) -> Mapping[str, Expr]:
    return FrozenDict({name: substitute_symbols(expr, inner) for name, expr in outer.items()})


@ignore_float_errors
def _validate_round_trip(new: CoreFamily, from_base: Mapping[str, Expr]) -> None:
    """Raise DataError unless `from_base` inverts `new.to_base`, since estimates are reported through it."""
    for values in generate_test_values(new):
        for name, value in evaluate_mapping(from_base, evaluate_mapping(new.to_base, values)).items():
            if abs(value - values[name]) > _ROUND_TRIP_TOLERANCE * (1 + abs(values[name])):
                raise DataError(
                    f"inverse does not undo the reparametrization: {name} = {values[name]:.4g} maps back to "
                    f"{value:.4g}. Correct inverse, or omit it."
                )


@ignore_float_errors
def _covers_base_ranges(new: CoreFamily, family: CoreFamily, from_base: Mapping[str, Expr]) -> bool:
    """Return whether the distributions of `family`, as far out as a fit goes, are all within the ranges of `new`."""
    steps = np.array([-30.0, -10, -3, -1, 0, 1, 3, 10, 30])
    for name, bounds in family.ranges.items():
        test_values = bounds.apply_step(bounds.typical_value, np.sinh(steps) if bounds.link == "identity" else steps)
        values = {**next(generate_test_values(family)), name: test_values, **family.fixed_parameters}
        is_valid = evaluate_expression(family.support[1] - family.support[0], values) > 0
        for new_name, value in evaluate_mapping(from_base, values).items():
            if np.any(is_valid & ((value < new.ranges[new_name].lower) | (value > new.ranges[new_name].upper))):
                return False
    return True
