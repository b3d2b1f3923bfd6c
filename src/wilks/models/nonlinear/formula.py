"""From a nonlinear formula to a family whose parameters are its coefficients, and whose columns are its covariates."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping
from numbers import Real

from wilks.errors import DataError, format_list
from wilks.families.density import KnownColumn, NonlinearPredictor
from wilks.families.family import Family
from wilks.families.kinks import find_branch_conditions
from wilks.families.ranges import REAL, Range
from wilks.families.substitution import format_known_symbol, substitute_parameters
from wilks.models.regression.links import from_link_scale, resolve_link
from wilks.numerics.frozen_dict import FrozenDict
from wilks.symbolic.calculus import replace_subexpression, substitute_symbols, transform_graph
from wilks.symbolic.functions import exp, expit, less, log, where
from wilks.symbolic.graph import Call, Expr, Symbol, get_factors, get_terms, make_number, make_symbol, traverse_graph
from wilks.symbolic.parse import parse_expression

PREDICTOR = "@predictor"
"""The symbol for the value of the formula in one row."""
_LOG_OF_ZERO = -1e50
"""Its exponential is 0 for any positive slope, and its square, in second derivatives, is finite."""
_MAX_POWER = 1e50
"""Stands for an infinite power of 0. Its reciprocal is negligible, and its cube, in second derivatives, is finite."""


def build_nonlinear_family(
    base: Family,
    parameter: str,
    text: str,
    start: Mapping[str, float],
    link: str | None,
    columns: Collection[str],
    response_expression: str | None,
) -> Family:
    """Return `base` with `parameter`, on `link`, equal to `text`: an expression in `columns` and coefficients."""
    _validate_base(base, parameter)
    _validate_coefficients(base, parameter, start)
    formula = parse_expression(text.strip(), [*start, *columns])
    if unused_names := [name for name in start if name not in formula.free_names]:
        raise DataError(f"coefficients= names {format_list(unused_names)}, on which the formula does not depend.")
    for condition in find_branch_conditions(formula):
        if names := sorted(condition.free_names.intersection(start)):
            raise DataError(
                f"The formula is not differentiable in {format_list(names)}, because of a comparison, abs(), floor(), "
                "minimum() or maximum(). Use a smooth transition, such as softplus() or expit()."
            )
    covariates = {format_known_symbol(name): name for name in sorted(formula.free_names.difference(start))}
    formula = substitute_symbols(formula, {name: make_symbol(symbol) for symbol, name in covariates.items()})
    formula = _guard_powers_of_zero(formula, covariates)
    link_range = resolve_link(link or "identity", parameter, base.ranges[parameter])
    origin = make_number(float(from_link_scale(link_range, 0.0)))
    inverse_link = link_range.build_step_expression(origin, make_symbol(PREDICTOR))
    family = substitute_parameters(
        base,
        {parameter: substitute_symbols(inverse_link, {PREDICTOR: formula})},
        dict.fromkeys(start, Range(*REAL)),
        {symbol: KnownColumn(name, name, Range(*REAL)) for symbol, name in covariates.items()},
    )
    values = FrozenDict({name: float(value) for name, value in start.items()})
    predictor = NonlinearPredictor(parameter, formula, inverse_link, values, tuple(covariates), response_expression)
    return family._replace(predictor=predictor)


def _validate_base(base: Family, parameter: str) -> None:
    """Raise DataError unless the log-density has a free `parameter`, and an interior maximum."""
    if base.is_vector or base.traits.has_levels:
        raise DataError(f"coefficients= needs a numeric response, which the {base.name} family does not have.")
    if parameter not in base.parameters:
        raise DataError(f"{parameter} is in fixed=, so it cannot follow the formula of coefficients=.")
    if base.support_parameters and not base.has_conditional_endpoint:
        raise DataError(
            f"coefficients= is not available for the {base.name} family, since its support depends on "
            f"{format_list(sorted(base.support_parameters))}. Set that with fixed=, or choose another family."
        )


def _validate_coefficients(base: Family, parameter: str, start: Mapping[str, float]) -> None:
    """Raise DataError unless each coefficient has a name of its own and a finite starting value."""
    if not start:
        raise DataError('coefficients= needs a name and a starting value for each coefficient, as in {"a": 1}.')
    for name, value in start.items():
        if not isinstance(value, Real) or not math.isfinite(value):
            raise DataError(f"The starting value of {name} in coefficients= must be a finite number, not {value!r}.")
        if name != parameter and name in base.ranges:
            raise DataError(f"{name} is a parameter of the {base.name} family. Give the coefficient another name.")


def _guard_powers_of_zero(formula: Expr, covariates: Collection[str]) -> Expr:
    """Give powers such as dose**slope a derivative of 0 at a dose of 0, where the formula's would be 0 * log(0)."""

    def guard_node(node: Expr, children: list[Expr]) -> Expr:
        node = node.replace_children(children)
        if not isinstance(node, Call) or node.function not in (exp, expit) or node.free_names.issubset(covariates):
            return node
        exponent = _make_logarithms_finite(node.children[0], covariates)
        if exponent is not node.children[0] and node.function is exp:
            return where(less(math.sqrt(-_LOG_OF_ZERO), exponent), _MAX_POWER, exp(exponent))
        return node.function(exponent)

    return transform_graph(formula, guard_node)


def _make_logarithms_finite(expr: Expr, covariates: Collection[str]) -> Expr:
    """Return `expr` with `_LOG_OF_ZERO` for the logarithm of a covariate that is a factor and equals 0."""
    for node in traverse_graph(expr):
        if isinstance(node, Call) and node.function is log:
            argument = node.children[0]
            shift: Expr = make_number(0.0)
            factors = get_factors(terms[0][0]) if len(terms := list(get_terms(argument))) == 1 else ()
            for base, power in factors:
                if isinstance(base, Symbol) and base.name in covariates:
                    argument = substitute_symbols(argument, {base.name: where(base, base, 1)})
                    shift += where(base, 0, power * _LOG_OF_ZERO)
            expr = replace_subexpression(expr, node, log(argument) + shift)
    return expr
