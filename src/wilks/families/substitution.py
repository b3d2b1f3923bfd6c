"""Families in which some parameters of a base family are functions of known columns and of new parameters."""

from __future__ import annotations

from collections.abc import Mapping

from wilks.errors import DataError, make_unknown_name_error
from wilks.families.density import KnownColumn
from wilks.families.family import Family
from wilks.families.ranges import Range
from wilks.families.reparametrize import derive_family
from wilks.families.shortcuts import Shortcuts
from wilks.numerics.frozen_dict import FrozenDict
from wilks.symbolic.graph import Expr, make_symbol

KNOWN_PREFIX = "@known "


def substitute_parameters(
    base: Family,
    expressions: Mapping[str, Expr],
    new_ranges: Mapping[str, Range],
    known_columns: Mapping[str, KnownColumn],
) -> Family:
    """Return `base` with parameters replaced by `expressions` in `new_ranges` and the symbols of `known_columns`."""
    ranges = {**new_ranges, **{name: bounds for name, bounds in base.ranges.items() if name not in expressions}}
    fixed = {name: value for name, value in base.fixed_parameters.items() if name not in expressions}

    def build_family() -> Family:
        free_base = base.release_fixed_parameters()
        to_base = FrozenDict({name: expressions.get(name, make_symbol(name)) for name in base.ranges})
        bounds = {name: (each.lower, each.upper) for name, each in ranges.items()}
        shortcuts = Shortcuts(start=free_base.compute_start, regression=base.shortcuts.regression)
        family = derive_family(Family, free_base, to_base, bounds, (*base.columns, *known_columns), shortcuts)
        return family._replace(known_columns=FrozenDict({**base.known_columns, **known_columns}))

    key = (substitute_parameters, *expressions.items(), *new_ranges.items(), *known_columns.items())
    return base.get_cached(key, build_family).fix(**fixed)


def format_known_symbol(name: str) -> str:
    """Return the symbol of a known column, which cannot equal a parameter's name or the response `x`."""
    return KNOWN_PREFIX + name


def describe_known_parameter(family: Family, name: str, column_name: str | None) -> tuple[str, KnownColumn]:
    """Return the symbol and the description of the column, or array, that gives the parameter `name` in every row."""
    if name not in family.ranges:
        raise make_unknown_name_error(f"{family.name} parameter", name, family.ranges)
    return format_known_symbol(f"parameter {name}"), KnownColumn(name, column_name or name, family.ranges[name])


def substitute_columns(family: Family, columns: Mapping[str, tuple[str, KnownColumn]]) -> Family:
    """Return `family` with each parameter in `columns` replaced by that symbol of a known column."""
    if family.is_vector or family.traits.has_levels or family.has_kinks or family.support_parameters:
        raise DataError(f"fixed= takes one number for each parameter of the {family.name} family, not a column.")
    expressions = {name: make_symbol(symbol) for name, (symbol, _) in columns.items()}
    return substitute_parameters(family, expressions, {}, dict(columns.values()))
