"""The options of `fit` that make a parameter a function of columns: `coefficients=`, and `fixed=` by row."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import compress
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from wilks.data.known_columns import is_per_row
from wilks.data.table import Table
from wilks.errors import DataError
from wilks.families.density import KnownColumn
from wilks.families.family import Family
from wilks.families.resolve import resolve_family
from wilks.families.substitution import describe_known_parameter, substitute_columns
from wilks.numerics.lazy_import import LazyModule

if TYPE_CHECKING:
    from wilks.data.designs import reader
    from wilks.families.combinators.components import ComponentFamily
    from wilks.models.nonlinear import formula as nonlinear
    from wilks.models.regression import structure
else:
    reader, nonlinear = LazyModule("wilks.data.designs.reader"), LazyModule("wilks.models.nonlinear.formula")
    structure = LazyModule("wilks.models.regression.structure")

_LINEAR_OPTIONS = ("offset", "design")
_CONSUMED_OPTIONS = ("fixed", "coefficients")


def bind_row_parameters(
    user_options: Mapping[str, Any], is_regression: bool, table: Table | None
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the options with a family that has these parameters bound, and the source of each column that it adds."""
    fixed, coefficients = user_options.get("fixed", {}), user_options.get("coefficients")
    options = {name: value for name, value in user_options.items() if name not in _CONSUMED_OPTIONS}
    by_row = {name: value for name, value in fixed.items() if is_per_row(value)}
    constants = {name: value for name, value in fixed.items() if name not in by_row}
    for name, source in by_row.items():
        if name in (coefficients or ()) or (isinstance(source, str) and (table is None or source not in table)):
            raise DataError(f"The value of {name} must be one number, or a column of data=, not {source!r}.")
    family = resolve_family(options["family"]).regression_family if is_regression else options["family"]
    # The coefficients of a linear formula are known only once the data are read, so any other name may be one.
    names = {*(coefficients or ()), *(constants.keys() - family.ranges.keys())} if is_regression else ()
    fixed_coefficients = {name: constants.pop(name) for name in list(constants) if name in names}
    family = resolve_family(family, constants)
    parameter = structure.select_modeled_parameter(family) if is_regression else ""
    if parameter in by_row and not family.has_components:
        raise DataError(f"{parameter} is fixed, so it can take no covariates or offset.")
    if by_row:
        family = _fix_by_row(family, by_row)
    sources = {symbol: by_row[column.name] for symbol, column in family.known_columns.items()}
    if coefficients is not None:
        table = _validate_nonlinear_options(options, table)
        left, _, right = options["response"].partition("~")
        options["response"] = left.strip() if left.strip() in table else reader.parse_response(left)
        expression = options["response"] if hasattr(options["response"], "is_column") else None
        if expression and expression.transforms:
            raise DataError(f"With coefficients=, the response cannot be {expression.text}. Add it as a column.")
        transformed = expression.text if expression and not expression.is_column else None
        columns = [name for name in table.names if isinstance(name, str)]
        link = options.pop("link", None)
        nonlinear_values = {name: fixed_coefficients.pop(name) for name in list(fixed_coefficients) if "~" not in name}
        family = _substitute_formula(family, right, coefficients, link, columns, transformed).fix(**nonlinear_values)
        sources = {symbol: column.column_name for symbol, column in family.known_columns.items()} | sources
    if fixed_coefficients:
        options["fixed"] = fixed_coefficients
    return options | {"family": family}, sources


def _fix_by_row(family: Family, by_row: Mapping[str, Any]) -> Family:
    """Return `family` with the parameters of `by_row` known in every row."""
    columns = {k: describe_known_parameter(family, k, v if isinstance(v, str) else None) for k, v in by_row.items()}
    if not family.has_components:
        return substitute_columns(family, columns)
    # Components that read the same values share one column, so that they stay exchangeable. Its symbol has no suffix
    # unless that is taken, so that a fit of one component is nested in this one.
    shared: dict[str, tuple[str, KnownColumn]] = {}
    for name, (symbol, column) in columns.items():
        is_same = (family.ranges[k] == column.bounds and np.array_equal(by_row[k], by_row[name]) for k in shared)
        plain_symbol = symbol.rpartition("_")[0]
        own = (symbol if plain_symbol in dict(shared.values()) else plain_symbol), column
        shared[name] = next(compress(shared.values(), is_same), own)
    return cast("ComponentFamily", family).fix_by_row(shared)


def _substitute_formula(family: Family, *formula: Any) -> Family:
    """Return `family` with a nonlinear `formula` for its modeled parameter, or for that of each component."""
    if not (names := structure.list_component_parameters(family)):
        return nonlinear.build_nonlinear_family(family, structure.select_modeled_parameter(family), *formula)

    def substitute_in_component(source: Family, suffix: str) -> Family:
        return _substitute_formula(source, *formula) if any(name.endswith(suffix) for name in names) else source

    return cast("ComponentFamily", family).derive_components(substitute_in_component)


def _validate_nonlinear_options(options: Mapping[str, Any], table: Table | None) -> Table:
    """Return `table`, or raise DataError if `coefficients=` conflicts with another option."""
    if table is None or not isinstance(options["response"], str) or "~" not in options["response"]:
        raise DataError('coefficients= needs data= and a formula, such as "rate ~ Vm * conc / (K + conc)".')
    if name := next((name for name in _LINEAR_OPTIONS if name in options), None):
        raise DataError(f"coefficients= cannot be combined with {name}=. Put every term in the formula.")
    if options["estimator"] != "mle":
        raise DataError(f'coefficients= cannot be combined with estimator="{options["estimator"]}". Use "mle".')
    return table
