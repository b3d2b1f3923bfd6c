"""Write a target as a function of one inner quantity, such as `sin(20 * x)` of `x`, or `sqrt(a * b)` of `a * b`."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from itertools import islice
from typing import NamedTuple

import numpy as np

from wilks.errors import DataError
from wilks.families.family import Bounds
from wilks.families.ranges import POSITIVE, REAL
from wilks.inference.distribution_targets import FUNCTION_NAMES
from wilks.inference.targets import Quantity, build_quantity
from wilks.models.base import Model
from wilks.models.capabilities import SupportsRows
from wilks.models.parametrization import format_row_parameter
from wilks.models.solution import restore_infinities
from wilks.models.target import compile_kernel
from wilks.numerics.arrays import Array, any_true
from wilks.numerics.tolerances import INFINITE_COORDINATE
from wilks.optimize.objective import stack_outputs
from wilks.symbolic.calculus import differentiate, replace_subexpression, substitute_symbols
from wilks.symbolic.functions import absolute, exp
from wilks.symbolic.graph import (
    ONE,
    Call,
    Expr,
    Number,
    Product,
    Sum,
    Symbol,
    get_factors,
    get_terms,
    make_symbol,
    traverse_graph,
)

INNER = make_symbol("@inner")
_CALL_PATTERN = re.compile(rf"\w*(?:{'|'.join(FUNCTION_NAMES)}|probability)\([^()]*\)")
"""A call of a distribution function, with any prefix that names a component."""
_MAX_CANDIDATES = 32
"""Each subexpression that is tried costs a pass over the whole expression."""


class Composition(NamedTuple):
    """The target is `outer`, an expression in `INNER`, at the value of `inner`."""

    outer: Expr
    inner: Quantity
    is_distribution_function: bool
    """Whether `outer` is a family's own function, which varies slowly but can be costly to evaluate."""

    def evaluate_outer(self, x: Array) -> Array:
        """Return the value of `outer` stacked with its derivative. At a bound of `inner`, the value is its limit."""
        kernel, flat, (lower, upper) = compile_kernel(self.outer, (), (INNER.name,), 1), x.ravel(), self.inner.bounds
        outputs = stack_outputs(kernel((), flat[None]), x.size)
        if any_true(is_indeterminate := np.isnan(outputs[0]) & ((flat == lower) | (flat == upper))):
            near = np.clip(flat[is_indeterminate], *np.nextafter([lower, upper], [upper, lower]))
            near = np.copysign(np.clip(np.abs(near), 1 / INFINITE_COORDINATE, INFINITE_COORDINATE), near)
            outputs[0, is_indeterminate] = restore_infinities(stack_outputs(kernel((), near[None]), len(near))[0])
        return outputs.reshape(2, *x.shape)


def find_composition(model: Model, quantity: Quantity) -> Composition | None:
    """Return `quantity` as a function of a distribution function that it calls, or else of its simplest subexpression.

    A distribution function of several parameters is not split, since the methods are calibrated on its own range.
    """
    if isinstance(quantity.expr, Symbol) or quantity.is_integer or type(quantity) is not Quantity:
        return None
    expr, is_call = _substitute_fixed(model, quantity.expr), bool(_CALL_PATTERN.fullmatch(quantity.label))
    if is_call and len(expr.free_names) > 1:
        return None
    calls = [] if is_call else list(_iterate_calls(model, quantity))
    for call in calls:
        if (outer := rewrite_in_subexpression(expr, _substitute_fixed(model, call.expr))).free_names == {INNER.name}:
            return Composition(outer, call, False)
    known_bounds = _collect_bounds(model, expr, calls)
    if not all(make_symbol(name) in known_bounds for name in expr.free_names) or not (pair := _split_expression(expr)):
        return None
    return Composition(pair[0], _build_part(quantity, pair[1], known_bounds), is_call)


def build_subexpression_quantity(model: Model, quantity: Quantity, expr: Expr) -> Quantity:
    """Return the quantity of a subexpression `expr` of `quantity`."""
    return _build_part(quantity, expr, _collect_bounds(model, expr, _iterate_calls(model, quantity)))


def _build_part(quantity: Quantity, expr: Expr, known_bounds: Mapping[Expr, Bounds]) -> Quantity:
    label = str(expr).replace(format_row_parameter(""), "")
    return Quantity(label, expr, _infer_bounds(expr, known_bounds), quantity.at, is_prediction=quantity.is_prediction)


def list_own_nodes(model: Model, quantity: Quantity) -> set[Expr]:
    """Return the operations of a target of several symbols that its text adds to the distribution functions."""
    if len(quantity.expr.free_names) < 2 or type(quantity) is not Quantity or _CALL_PATTERN.fullmatch(quantity.label):
        return set()
    called = traverse_graph(*(call.expr for call in _iterate_calls(model, quantity)))
    return set(traverse_graph(quantity.expr)).difference(called)


@lru_cache(maxsize=512)
def find_denominators(expr: Expr) -> list[Expr]:
    """Return the subexpressions that divide a term of `expr` an odd number of times."""
    factors = (factor for term, _ in get_terms(expr) for factor in get_factors(term))
    return [*dict.fromkeys(base for base, exponent in factors if exponent < 0 and exponent % 2 == 1)]


def _substitute_fixed(model: Model, expr: Expr) -> Expr:
    """Return `expr` with the value of each fixed parameter."""
    if not (fixed := model.fixed_parameters):
        return expr
    return substitute_symbols(expr, {**fixed, **{format_row_parameter(name): fixed[name] for name in fixed}})


def _iterate_calls(model: Model, quantity: Quantity) -> Iterator[Quantity]:
    """Yield the distribution functions that the text of `quantity` calls."""
    for text in islice(dict.fromkeys(_CALL_PATTERN.findall(quantity.label)), _MAX_CANDIDATES):
        with suppress(DataError):  # The text may be part of a coefficient's name.
            if isinstance(at := quantity.user_at or quantity.at, Mapping):
                yield build_quantity(model, text, at)
            else:  # A prediction's rows are already encoded.
                yield replace(build_quantity(model, text), at=at, is_prediction=quantity.is_prediction)


def _collect_bounds(model: Model, expr: Expr, calls: Iterable[Quantity]) -> dict[Expr, Bounds]:
    """Return the range of `calls`, and of each symbol in `expr` that is a coefficient or a parameter."""
    row_ranges = model.parametrization.family.ranges if isinstance(model, SupportsRows) else {}
    ranges = {**model.ranges, **{format_row_parameter(name): bounds for name, bounds in row_ranges.items()}}
    names = expr.free_names & ranges.keys()
    by_symbol: dict[Expr, Bounds] = {make_symbol(name): (ranges[name].lower, ranges[name].upper) for name in names}
    return by_symbol | {call.expr: call.bounds for call in calls}


def _infer_bounds(expr: Expr, known_bounds: Mapping[Expr, Bounds]) -> Bounds:
    """Return bounds on `expr` that follow from its form."""
    if expr in known_bounds:
        return known_bounds[expr]
    if isinstance(expr, Number | Sum):
        ends = [
            np.array([k, k]) if term is ONE else np.sort(k * np.array(_infer_bounds(term, known_bounds)))
            for term, k in get_terms(expr)
        ]
        lower, upper = np.sum(ends, axis=0).tolist()
        return lower, upper
    if isinstance(expr, Product):
        return (
            POSITIVE
            if all(k % 2 == 0 or _infer_bounds(base, known_bounds)[0] >= 0 for base, k in expr.factors)
            else REAL
        )
    return POSITIVE if isinstance(expr, Call) and expr.function in (exp, absolute) else REAL


@lru_cache(maxsize=512)
def _split_expression(expr: Expr) -> tuple[Expr, Expr] | None:
    """Return the outer function and the first proper subexpression that determines `expr`, or None."""
    nodes = (node for node in traverse_graph(expr) if node.free_names == expr.free_names and node is not expr)
    for node in islice(nodes, _MAX_CANDIDATES):
        if (outer := rewrite_in_subexpression(expr, node)).free_names == {INNER.name}:
            return outer, node
    return None


@lru_cache(maxsize=512)
def rewrite_in_subexpression(expr: Expr, node: Expr) -> Expr:
    """Return `expr` with `INNER` for `node`, also where a longer sum or product has absorbed it."""
    rewritten = replace_subexpression(expr, node, INNER)
    for name in sorted(node.free_names & rewritten.free_names):
        slope, intercept = differentiate(node, name), substitute_symbols(node, {name: 0.0})
        if name not in slope.free_names and slope * make_symbol(name) + intercept is node:
            return substitute_symbols(rewritten, {name: (INNER - intercept) / slope})
    return rewritten
