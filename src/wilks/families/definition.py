"""Parsing and validation of the arguments that define a family."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Mapping
from numbers import Real
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from wilks.errors import DataError, format_list, make_unknown_name_error
from wilks.families.density import Density, generate_test_values
from wilks.families.ranges import REAL, Range
from wilks.numerics.arrays import Array, ignore_float_errors
from wilks.numerics.frozen_dict import FrozenDict
from wilks.numerics.lazy_import import LazyModule
from wilks.symbolic.emit import evaluate_expression
from wilks.symbolic.graph import Expr, Number, make_number
from wilks.symbolic.parse import parse_expression

if TYPE_CHECKING:
    from wilks.symbolic import callables, sympy_conversion
else:
    callables = LazyModule("wilks.symbolic.callables")
    sympy_conversion = LazyModule("wilks.symbolic.sympy_conversion")

Endpoint: TypeAlias = float | str | Expr | None


def _replace_missing_endpoints(endpoints: Any) -> list[Any]:
    return [infinite if endpoint is None else endpoint for endpoint, infinite in zip(endpoints, REAL, strict=True)]


def parse_ranges(parameters: Mapping[str, Any], columns: Collection[str] = ()) -> dict[str, Range]:
    """Return the range of each of `parameters`. An endpoint of None is infinite."""
    if not isinstance(parameters, Mapping) or not (parameters or len(columns) > 1):  # Columns can replace them all.
        raise DataError('parameters must give the range of at least one parameter by name, as in {"rate": (0, inf)}.')
    ranges = {}
    for name, bounds in parameters.items():
        if not isinstance(name, str) or not name.isidentifier() or name in columns:
            exclusion = f" other than {format_list(columns)}" if columns else ""
            raise DataError(f"{name!r} cannot name a parameter: use an identifier{exclusion}.")
        try:
            ranges[name] = Range(*map(float, _replace_missing_endpoints(bounds)))
        except (TypeError, ValueError):
            raise DataError(f"The range of {name} must be two numbers, such as (0, inf), not {bounds!r}.") from None
        if not ranges[name].lower < ranges[name].upper:
            raise DataError(f"The range of {name}, {ranges[name]}, is empty.")
    return FrozenDict(ranges)


def read_expression(formula: Any, names: Collection[str]) -> Expr:
    """Convert a number, or a string in the symbols `names`, to an expression."""
    if isinstance(formula, Expr):
        return formula
    if isinstance(formula, str):
        return parse_expression(formula, names)
    if isinstance(formula, Real) and not math.isnan(formula):
        return make_number(float(formula))
    raise DataError(f"Expected a number, or an expression in {format_list(names)} as a string, not {formula!r}.")


def parse_support(support: Any, names: Collection[str]) -> tuple[Expr, Expr]:
    """Return the endpoints of `support` as expressions in `names`."""
    if not isinstance(support, tuple | list) or len(support) != 2:
        raise DataError(f'support must be a pair, such as (0, inf) or (0, "theta"), not {support!r}.')
    lower, upper = (read_expression(endpoint, names) for endpoint in _replace_missing_endpoints(support))
    if isinstance(lower, Number) and isinstance(upper, Number) and not lower.value < upper.value:
        raise DataError(f"The support, {lower!r} to {upper!r}, is empty.")
    return lower, upper


def parse_sampling_arguments(size: Any, rng: Any) -> tuple[tuple[int, ...], np.random.Generator]:
    """Return the array shape and the generator for the arguments of `Family.sample`."""
    shape = tuple(np.atleast_1d(size).tolist())
    if not all(isinstance(length, int) and length >= 0 for length in shape):
        raise DataError(f"size must be a non-negative integer, or a tuple of them, not {size!r}.")
    try:
        return shape, np.random.default_rng(rng)
    except (TypeError, ValueError):
        raise DataError(f"rng must be a non-negative integer or a Generator, not {rng!r}.") from None


def parse_log_density(log_density: Any, family: Density) -> tuple[Expr, tuple[str, ...]]:
    """Return `log_density` as an expression, with a note if its derivatives are numerical."""
    names = [*family.columns, *family.ranges]
    if hasattr(log_density, "free_symbols"):
        return _convert_sympy_density(log_density, names), ()
    if not callable(log_density):
        return read_expression(log_density, names), ()
    function = callables.adapt_signature(log_density, list(family.argument_names), leading_count=1)
    return trace_log_density(function, family)


def _convert_sympy_density(formula: Any, names: Collection[str]) -> Expr:
    try:
        expr = sympy_conversion.from_sympy(formula)
    except KeyError as error:
        raise DataError(f"A log-density cannot use {error.args[0].__name__}. Write it as a Python function.") from None
    if unknown_names := sorted(expr.free_names.difference(names)):
        raise make_unknown_name_error("name", unknown_names[0], names)
    return expr


def trace_log_density(
    function: Callable[..., Any], family: Density, traceable_function: Callable[..., Any] | None = None
) -> tuple[Expr, tuple[str, ...]]:
    """Like `parse_log_density`, for a `function` of x and then `family.argument_names`, by position."""
    ranges = {"x": family.constant_support, **family.parameters, **dict.fromkeys(family.columns[1:], REAL)}
    points = _generate_test_points(family, list(ranges))
    expr, reason = callables.convert_to_expression(function, ranges, points, traceable_function=traceable_function)
    return expr, callables.format_numerical_derivative_note("log-density", reason)


@ignore_float_errors
def _generate_test_points(family: Density, names: list[str]) -> Array:
    """Return (names, points): a few values of x in the support at each of a few parameter values."""
    points = []
    for values in generate_test_values(family, 6):
        support = Range(*(float(evaluate_expression(endpoint, values)) for endpoint in family.support))
        for x in support.apply_step(support.typical_value, np.array([-1.7, -0.2, 0.6, 1.4])):
            points.append([{**values, "x": np.rint(x) if family.discrete else x}[name] for name in names])
    return np.array(points).T
