"""The expression graph. Nodes are interned (hash-consed), so equal expressions are the same object.

Sums and products collect like terms, but products are never expanded, so a formula written to avoid cancellation keeps
its form.
"""

from __future__ import annotations

import threading
import weakref
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, TypeAlias, TypeVar

import numpy as np

Operand: TypeAlias = "Expr | float"
WeightedOperands: TypeAlias = "tuple[tuple[Expr, float], ...]"
_Node = TypeVar("_Node", bound="Expr")

_INTERNED: weakref.WeakValueDictionary[tuple[Any, ...], Any] = weakref.WeakValueDictionary()
_LOCK = threading.RLock()


class Expr:
    """A node. `free_names` are the names of its symbols; `sort_key` orders nodes identically in every process."""

    __slots__ = ("__weakref__", "children", "free_names", "sort_key")
    children: tuple[Expr, ...]
    free_names: frozenset[str]
    sort_key: int

    def __add__(self, other: Operand) -> Expr:
        return build_sum([(self, 1.0), (as_expr(other), 1.0)])

    def __sub__(self, other: Operand) -> Expr:
        return build_sum([(self, 1.0), (as_expr(other), -1.0)])

    def __rsub__(self, other: Operand) -> Expr:
        return as_expr(other) - self

    def __neg__(self) -> Expr:
        return build_sum([(self, -1.0)])

    def __mul__(self, other: Operand) -> Expr:
        return build_product([(self, 1.0), (as_expr(other), 1.0)])

    def __truediv__(self, other: Operand) -> Expr:
        return build_product([(self, 1.0), (as_expr(other), -1.0)])

    def __rtruediv__(self, other: Operand) -> Expr:
        return as_expr(other) / self

    def __pow__(self, exponent: float) -> Expr:
        return build_product([(self, float(exponent))])

    __radd__ = __add__
    __rmul__ = __mul__

    def replace_children(self, children: list[Expr]) -> Expr:
        """Return the same operation applied to `children`."""
        return self


class Number(Expr):
    """A float constant."""

    __slots__ = ("value",)
    value: float

    def __reduce__(self) -> tuple[Any, ...]:
        return make_number, (self.value,)

    def __repr__(self) -> str:
        return f"{self.value:g}"


class Symbol(Expr):
    """A named variable."""

    __slots__ = ("name",)
    name: str

    def __reduce__(self) -> tuple[Any, ...]:
        return make_symbol, (self.name,)

    def __repr__(self) -> str:
        return self.name


class Sum(Expr):
    """Terms with numeric coefficients. A constant is a coefficient of `ONE`."""

    __slots__ = ("terms",)
    terms: WeightedOperands

    def replace_children(self, children: list[Expr]) -> Expr:
        return build_sum(zip(children, (weight for _, weight in self.terms), strict=True))

    def __reduce__(self) -> tuple[Any, ...]:
        return build_sum, (self.terms,)

    def __repr__(self) -> str:
        return "(" + " + ".join(f"{term}" if k == 1 else f"{k:g}*{term}" for term, k in self.terms) + ")"


class Product(Expr):
    """Factors with numeric exponents."""

    __slots__ = ("factors",)
    factors: WeightedOperands

    def replace_children(self, children: list[Expr]) -> Expr:
        return build_product(zip(children, (power for _, power in self.factors), strict=True))

    def __reduce__(self) -> tuple[Any, ...]:
        return build_product, (self.factors,)

    def __repr__(self) -> str:
        return "*".join(f"{base}" if k == 1 else f"({base})**{k:g}" for base, k in self.factors)


class Call(Expr):
    """A function applied to the node's children."""

    __slots__ = ("function",)
    function: Function

    def replace_children(self, children: list[Expr]) -> Expr:
        return self.function(*children)

    def __reduce__(self) -> tuple[Any, ...]:
        return self.function, self.children

    def __repr__(self) -> str:
        return f"{self.function.name}({', '.join(map(repr, self.children))})"


QUADRATURE_COST = 5000
"""Multiplications in a function without a formula: an integral, a root, or a user's callable."""


class Function:
    """A function with a numerical implementation and partial derivatives. Calling it builds a node."""

    name: str
    arity: int
    cost: float = QUADRATURE_COST
    """The work of one evaluation, in multiplications."""
    subroutines: tuple[Callable[..., Any], ...] = ()
    """Functions of the arguments whose results a kernel appends to them. It evaluates equal calls of one only once."""

    def compute_value(self, *values: Any) -> Any:
        """Evaluate the function on floats or arrays."""
        raise NotImplementedError

    def build_partial(self, index: int, *arguments: Expr) -> Operand:
        """Return the partial derivative with respect to argument `index`."""
        raise NotImplementedError

    def apply_chain_rule(self, arguments: tuple[Expr, ...], derivatives: list[Expr]) -> Expr:
        """Return the total derivative, given the derivative of each argument."""
        return sum_expressions(
            derivative * self.build_partial(i, *arguments)
            for i, derivative in enumerate(derivatives)
            if derivative is not ZERO
        )

    def simplify_call(self, *arguments: Expr) -> Expr | None:
        """Return an equal expression that is cheaper or more accurate, or None."""
        return None

    def build_complement(self, *arguments: Expr) -> Expr | None:
        """Return 1 minus this function in a form without cancellation, or None."""
        return None

    def build_logarithm(self, *arguments: Expr) -> Expr | None:
        """Return the logarithm of this function in a form without underflow, or None."""
        return None

    def get_implementation(self) -> Callable[..., Any]:
        """Return the callable that compiled kernels use."""
        return self.compute_value

    def __call__(self, *operands: Operand) -> Expr:
        arguments = tuple(map(as_expr, operands))
        if all(isinstance(argument, Number) for argument in arguments):
            with np.errstate(all="ignore"):
                values = (np.float64(each.value) for each in arguments if isinstance(each, Number))
                return make_number(self.compute_value(*values))
        return self.simplify_call(*arguments) or _intern_node(Call, "function", self, arguments, self.name)


def _intern_node(node_type: type[_Node], field: str, content: Any, children: tuple[Expr, ...], label: str) -> _Node:
    """Return the unique node with this type, content and children, creating it if necessary."""
    key = (node_type, label if node_type is Number else content, children)
    with _LOCK:
        node: _Node | None = _INTERNED.get(key)
        if node is None:
            node = _INTERNED[key] = node_type()
            setattr(node, field, content)
            node.children = children
            own_names = frozenset([content] if node_type is Symbol else ())
            node.free_names = own_names.union(*(child.free_names for child in children))
            node.sort_key = hash((zlib.crc32(label.encode(errors="replace")), *(child.sort_key for child in children)))
    return node


def make_number(value: float) -> Number:
    value = float(value) + 0.0
    return _intern_node(Number, "value", value, (), repr(value))


def make_symbol(name: str) -> Symbol:
    return _intern_node(Symbol, "name", name, (), name)


def as_expr(operand: Operand) -> Expr:
    return operand if isinstance(operand, Expr) else make_number(operand)


ZERO, ONE = make_number(0), make_number(1)


def _intern_weighted_node(node_type: type[_Node], field: str, weights: Mapping[Expr, float]) -> _Node:
    pairs = tuple(sorted(weights.items(), key=lambda pair: pair[0].sort_key))
    return _intern_node(node_type, field, pairs, tuple(node for node, _ in pairs), field + repr([k for _, k in pairs]))


def get_terms(expr: Expr) -> WeightedOperands:
    """Return `expr` as (term, coefficient) pairs."""
    if isinstance(expr, Number):
        return ((ONE, expr.value),)
    return expr.terms if isinstance(expr, Sum) else ((expr, 1.0),)


def get_factors(expr: Expr) -> WeightedOperands:
    """Return `expr` as (base, exponent) pairs."""
    if isinstance(expr, Sum) and len(expr.terms) == 1:
        term, coefficient = expr.terms[0]
        return ((make_number(coefficient), 1.0), *get_factors(term))
    return expr.factors if isinstance(expr, Product) else ((expr, 1.0),)


def build_sum(pairs: Iterable[tuple[Expr, float]]) -> Expr:
    """Return the sum of (term, coefficient) pairs, with like terms collected."""
    weights: dict[Expr, float] = {}
    for operand, outer in pairs:
        for term, inner in get_terms(operand):
            weights[term] = weights.get(term, 0.0) + outer * inner
    weights = {term: weight for term, weight in weights.items() if weight != 0}
    variable_terms = [term for term in weights if term is not ONE]
    if not variable_terms:
        return make_number(weights.get(ONE, 0.0))
    if len(variable_terms) == 1:
        term, constant = variable_terms[0], weights.get(ONE, 0.0)
        if constant == 0 and weights[term] == 1:
            return term
        is_complement = constant == -weights[term]
        if is_complement and isinstance(term, Call) and (complement := term.function.build_complement(*term.children)):
            return build_sum([(complement, constant)])
    return _intern_weighted_node(Sum, "terms", weights)


def build_product(pairs: Iterable[tuple[Expr, float]]) -> Expr:
    """Return the product of (base, exponent) pairs, with like bases collected."""
    coefficient, powers = 1.0, dict[Expr, float]()
    for operand, outer in pairs:
        # (a*b)**k equals a**k * b**k for all signs only if k is an integer.
        for base, inner in get_factors(operand) if outer % 1 == 0 else ((operand, 1.0),):
            if not isinstance(base, Number):
                powers[base] = powers.get(base, 0.0) + outer * inner
            elif outer * inner == 1:
                coefficient *= base.value
            else:
                with np.errstate(all="ignore"):
                    coefficient *= float(np.float64(base.value) ** (outer * inner))
    powers = {base: power for base, power in powers.items() if power != 0}
    if coefficient == 0 or not powers:
        return make_number(coefficient)
    if any(power % 1 == 0 and get_factors(base)[0][0] is not base for base, power in powers.items()):
        # Fractional powers of a product have combined to an integer power, which distributes over its factors.
        return build_product([(make_number(coefficient), 1.0), *powers.items()])
    is_single_factor = len(powers) == 1 and 1 in powers.values()
    product = next(iter(powers)) if is_single_factor else _intern_weighted_node(Product, "factors", powers)
    return product if coefficient == 1 else build_sum([(product, coefficient)])


def sum_expressions(terms: Iterable[Expr]) -> Expr:
    return build_sum((term, 1.0) for term in terms)


def traverse_graph(*roots: Expr) -> Iterator[Expr]:
    """Yield each node once, in post-order."""
    visited: set[Expr] = set()
    stack = [(root, False) for root in reversed(roots)]
    while stack:
        node, is_expanded = stack.pop()
        if is_expanded:
            yield node
        elif node not in visited:
            visited.add(node)
            stack.append((node, True))
            stack.extend((child, False) for child in reversed(node.children))
