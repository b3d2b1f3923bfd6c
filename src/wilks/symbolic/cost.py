"""The arithmetic in the kernel of an expression and its derivatives, counted in multiplications."""

from __future__ import annotations

from collections.abc import Iterator
from functools import lru_cache

from wilks.symbolic.calculus import build_derivatives
from wilks.symbolic.graph import QUADRATURE_COST, Call, Expr, traverse_graph

_ARRAY_CALL_COST = 1000
"""The overhead of one NumPy operation, which is all that it costs on a few values."""
_MAX_SPECIAL_FUNCTION_CALLS, _QUADRATURE_CALLS = 100, 1000
"""The NumPy operations in a special function, and in an integral or a root."""


def needs_quadrature(expr: Expr) -> bool:
    """Return whether `expr` calls an integral, or a function that is as costly."""
    return any(isinstance(node, Call) and node.function.cost >= QUADRATURE_COST for node in traverse_graph(expr))


def _iterate_node_costs(expr: Expr, steps: tuple[str, ...], order: int) -> Iterator[tuple[Expr, float]]:
    """Yield each node of the derivatives up to `order` that depends on `steps`, with its cost for one value."""
    for node in traverse_graph(*build_derivatives(expr, steps, order)):
        if not node.free_names.isdisjoint(steps):
            yield node, node.function.cost if isinstance(node, Call) else len(node.children)


@lru_cache(maxsize=256)
def count_kernel_operations(
    expr: Expr, steps: tuple[str, ...], order: int, row_names: frozenset[str]
) -> tuple[float, float]:
    """Return the cost of the operations that depend on `row_names`, and that of the others."""
    costs = [0.0, 0.0]
    for node, cost in _iterate_node_costs(expr, steps, order):
        costs[node.free_names.isdisjoint(row_names)] += cost
    return costs[0], costs[1]


def count_value_operations(expr: Expr) -> float:
    """Return the cost of one value of `expr`, without derivatives."""
    return sum(count_kernel_operations(expr, tuple(sorted(expr.free_names)), 0, frozenset()))


@lru_cache(maxsize=256)
def count_call_overhead(expr: Expr, steps: tuple[str, ...]) -> float:
    """Return the cost of evaluating two derivatives that does not depend on the number of values."""
    return _ARRAY_CALL_COST * sum(
        _QUADRATURE_CALLS if cost >= QUADRATURE_COST else min(cost, _MAX_SPECIAL_FUNCTION_CALLS)
        for _, cost in _iterate_node_costs(expr, steps, 2)
    )
