"""Kinks of a log-density, found from its expression."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping

import numpy as np

from wilks.families.density import Density, generate_test_values
from wilks.families.memoization import cache_per_family
from wilks.numerics.arrays import Array, ignore_float_errors
from wilks.numerics.roots import find_root
from wilks.numerics.tolerances import TINY
from wilks.symbolic.calculus import build_derivatives, transform_graph
from wilks.symbolic.emit import evaluate_expression
from wilks.symbolic.functions import absolute, floor, less, log, sign, sin, where
from wilks.symbolic.graph import Call, Expr, Product, Sum, get_factors, traverse_graph

_JUMP_TEST_OFFSET = 1e-9
"""The relative distance on either side of a branch point at which the two branches are compared."""
_ROOT_TOLERANCE = 1e-3 * _JUMP_TEST_OFFSET
"""Small enough that the two points of the test lie on opposite sides of the root."""
_JUMP_THRESHOLD = 1e-5
"""A smooth function changes by far less than this over that distance."""
_MIN_LOG_DENSITY = -30.0
"""A jump where the log-density is lower than this affects no sample."""


def find_branch_conditions(expr: Expr) -> Iterator[Expr]:
    """Yield the expressions at whose zeros `expr` changes from one branch to another."""
    for node in traverse_graph(expr):
        if isinstance(node, Call) and node.function is less:
            yield node.children[0] - node.children[1]
        elif isinstance(node, Call) and node.function in (absolute, sign):
            yield node.children[0]
        elif isinstance(node, Call) and node.function is floor:
            yield sin(math.pi * node.children[0])
        elif isinstance(node, Call) and node.function is log:
            yield from _find_squared_differences(node.children[0])
        elif isinstance(node, Product):
            yield from (d for base, power in node.factors if power % 1 for d in _find_squared_differences(base))


def replace_absolute_values(expr: Expr, rule: Callable[[Expr], Expr]) -> Expr:
    """Return `expr` with each |u| replaced by `rule(u)`. A minimum or a maximum is first written with an |u|."""

    def replace_node(node: Expr, children: list[Expr]) -> Expr:
        if isinstance(node, Call) and node.function is absolute:
            return rule(node.children[0])
        if isinstance(node, Call) and node.function is where:
            test, first, second = node.children
            if isinstance(test, Call) and test.function is less and {*test.children} == {first, second}:
                return (first + second + rule(first - second) * (-1 if first is test.children[0] else 1)) / 2
        return node.replace_children(children)

    return transform_graph(expr, replace_node)


def _find_squared_differences(expr: Expr) -> Iterator[Expr]:
    """Yield each sum in x of which `expr` has an even power as a factor: sqrt((x - loc)**2) is an absolute value."""
    for base, power in get_factors(expr):
        if isinstance(base, Sum) and power % 2 == 0 and "x" in base.free_names:
            yield base


@cache_per_family
def find_parameter_dependent_kinks(family: Density) -> tuple[Expr, ...]:
    """Return the branch conditions in x and a free parameter across which the density or its score jumps."""
    return tuple(
        condition
        for condition in dict.fromkeys(find_branch_conditions(family.log_density))
        if "x" in condition.free_names
        and condition.free_names & family.parameters.keys()
        and any(_has_discontinuity(family, condition, values) for values in generate_test_values(family))
    )


@ignore_float_errors
def _has_discontinuity(family: Density, condition: Expr, values: Mapping[str, float]) -> bool:
    """Return whether the log-density or its score differs on the two sides of a zero of `condition`."""
    roots = _find_sign_changes(condition, values)
    x = roots + _JUMP_TEST_OFFSET * np.array([[-1.0], [1.0]]) * (1 + np.abs(roots))
    exprs = build_derivatives(family.log_density, list(family.parameters), 1)
    derivatives = [evaluate_expression(expr, {**values, "x": x}) + 0 * x for expr in exprs]
    lower, upper = (evaluate_expression(endpoint, values) for endpoint in family.support)
    is_inside = ((derivatives[0] > _MIN_LOG_DENSITY) & (x > lower) & (x < upper)).all(0)
    return any((is_inside & (np.abs(a - b) > _JUMP_THRESHOLD * (1 + np.abs(a)))).any() for a, b in derivatives)


def _find_sign_changes(condition: Expr, values: Mapping[str, float]) -> Array:
    """Return the x at which `condition` starts or stops being positive, among those that a grid brackets."""

    def evaluate_condition(x: Array) -> Array:
        result: Array = evaluate_expression(condition, {**values, "x": x})
        return np.where(result > 0, result, np.fmin(result, -TINY))

    grid = 0.01 * np.sinh(np.linspace(-10, 10, 400))
    changes = np.diff(np.sign(evaluate_condition(grid)))
    directions, lower, upper = changes[changes != 0], grid[:-1][changes != 0], grid[1:][changes != 0]
    return find_root(
        lambda x, i: directions[i] * evaluate_condition(x), lower, upper, absolute_tolerance=_ROOT_TOLERANCE
    )
