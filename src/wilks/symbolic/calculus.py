"""Substitution and differentiation."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial

from wilks.symbolic.graph import (
    ONE,
    ZERO,
    Call,
    Expr,
    Operand,
    Product,
    Sum,
    Symbol,
    as_expr,
    build_product,
    sum_expressions,
)


def transform_graph(
    expr: Expr,
    rule: Callable[[Expr, list[Expr]], Expr],
    names: Collection[str] | None = None,
    results: dict[Expr, Expr] | None = None,
) -> Expr:
    """Apply `rule(node, the results of its children)` to each node once, from the leaves up.

    If `names` is given, a node without any of them is a leaf. `results` may carry those of an earlier call.
    """
    results, stack = {} if results is None else results, [expr]
    while stack:
        if (node := stack.pop()) in results:
            continue
        children = node.children if names is None or not node.free_names.isdisjoint(names) else ()
        if pending := [child for child in reversed(children) if child not in results]:
            stack += [node, *pending]
        else:
            results[node] = rule(node, [results[child] for child in children])
    return results[expr]


def substitute_symbols(expr: Expr, values: Mapping[str, Operand]) -> Expr:
    """Return `expr` with the symbols named in `values` replaced simultaneously."""

    def substitute_node(node: Expr, children: list[Expr]) -> Expr:
        if isinstance(node, Symbol):
            return as_expr(values.get(node.name, node))
        return node.replace_children(children) if children else node

    return transform_graph(expr, substitute_node, frozenset(values))


def replace_subexpression(expr: Expr, old: Expr, new: Expr) -> Expr:
    """Return `expr` with each occurrence of the node `old` replaced by `new`."""
    return transform_graph(expr, lambda node, children: node.replace_children(children), results={old: new})


def differentiate(expr: Expr, name: str, known_derivatives: dict[Expr, Expr] | None = None) -> Expr:
    """Return the derivative of `expr` in the symbol `name`. `known_derivatives` is read and extended."""

    def differentiate_node(node: Expr, derivatives: list[Expr]) -> Expr:
        if name not in node.free_names:
            return ZERO
        if isinstance(node, Sum):
            return node.replace_children(derivatives)
        if isinstance(node, Product):
            return sum_expressions(
                power * build_product([*node.factors[:i], (base, power - 1), *node.factors[i + 1 :], (derivative, 1.0)])
                for i, ((base, power), derivative) in enumerate(zip(node.factors, derivatives, strict=True))
                if derivative is not ZERO
            )
        return node.function.apply_chain_rule(node.children, derivatives) if isinstance(node, Call) else ONE

    return transform_graph(expr, differentiate_node, (name,), known_derivatives)


def build_derivatives(expr: Expr, names: Sequence[str], order: int = 2) -> list[Expr]:
    """Return the value, the gradient and the negative Hessian in row-major order, up to `order`."""
    # The entries share most of their nodes, each of which is differentiated once in each name.
    derivatives = [partial(differentiate, name=name, known_derivatives={}) for name in names]
    gradient = [derivative(expr) for derivative in derivatives] if order > 0 else []
    indices = range(len(names) if order > 1 else 0)
    upper = {(i, j): -derivatives[j](gradient[i]) for i in indices for j in indices if i <= j}
    return [expr, *gradient, *(upper[min(i, j), max(i, j)] for i in indices for j in indices)]
