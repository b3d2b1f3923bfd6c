"""Parse text to an expression through an allow-list. No part of the text is executed."""

from __future__ import annotations

import ast
import math
import operator
from collections.abc import Callable, Collection, Mapping

import numpy as np

from wilks.errors import DataError, make_unknown_name_error
from wilks.symbolic import distribution_functions, extreme_value, log_gamma, negative_binomial, von_mises  # noqa: F401  (they register primitives)
from wilks.symbolic.functions import FUNCTIONS, less, power
from wilks.symbolic.graph import Expr, Function, Number, build_sum, make_number, make_symbol
from wilks.symbolic.syntax import MAX_DEPTH, MAX_DEPTH_MESSAGE, parse_syntax_tree

MAX_LENGTH = 10_000
_MAX_DERIVATIVE_ORDER = 19
"""Limits on a user's text and on its order of polygamma, which bound the time to parse and to evaluate it."""
_DOCUMENTED_FUNCTIONS = (
    "exp expm1 log log1p log2 log10 sqrt pow xlogy logaddexp expit logit softplus sin cos tan arcsin arccos arctan "
    "arctan2 sinh cosh tanh arcsinh arctanh gamma lgamma betaln digamma polygamma erf erfc ndtr log_ndtr ndtri log_i0e "
    "log_gammainc log_gammaincc log_betainc abs sign floor minimum maximum where"
)
"""The functions that error messages list. The others in `FUNCTIONS` are aliases, or internal to the catalog."""
_CONSTANTS = {"pi": math.pi, "e": math.e, "inf": math.inf, "euler_gamma": np.euler_gamma}
_BINARY_OPERATORS: dict[type, Callable[[Expr, Expr], Expr]] = {
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Pow: power,
}
COMPARISONS: dict[type, Callable[[Expr, Expr], Expr]] = {
    ast.Lt: less,
    ast.Gt: lambda a, b: less(b, a),
    ast.LtE: lambda a, b: 1 - less(b, a),
    ast.GtE: lambda a, b: 1 - less(a, b),
    ast.Eq: lambda a, b: 1 - less(a, b) - less(b, a),
    ast.NotEq: lambda a, b: less(a, b) + less(b, a),
}


def parse_expression(
    text: str, names: Collection[str], functions: Mapping[str, Callable[..., Expr]] | None = None
) -> Expr:
    """Return the expression in `text`, which may use `names` (optionally in backticks) and extra `functions`."""
    if len(text) > MAX_LENGTH:
        raise DataError(f"The expression has {len(text):,} characters; the limit is {MAX_LENGTH:,}.")
    parser = _ExpressionParser(text, names, {**FUNCTIONS, **(functions or {})})
    return parser.parse_node(parse_syntax_tree(text, parser.make_error), 0)


class _ExpressionParser:
    """Converts the allowed nodes of a Python syntax tree, and rejects all others."""

    def __init__(self, text: str, names: Collection[str], functions: Mapping[str, Callable[..., Expr]]) -> None:
        self.text, self.names, self.functions = text, names, functions

    def make_error(self, reason: str) -> DataError:
        excerpt = self.text if len(self.text) < 80 else self.text[:77] + "..."
        return DataError(f"Cannot read the expression {excerpt!r}: {reason}.")

    def parse_node(self, node: ast.expr, depth: int) -> Expr:
        """Convert `node`, enforcing the depth limit and finite constants."""
        if depth > MAX_DEPTH:
            raise self.make_error(MAX_DEPTH_MESSAGE)
        result = self._convert_node(node, depth + 1)
        is_literal = isinstance(node, ast.Name | ast.UnaryOp)
        if isinstance(result, Number) and not math.isfinite(result.value) and not is_literal:
            raise self.make_error("a constant subexpression overflows or is NaN")
        return result

    def _convert_node(self, node: ast.expr, depth: int) -> Expr:
        match node:
            case ast.Constant(value=int() | float() as value):
                return make_number(value if abs(value) < 1e308 else math.inf)
            case ast.Name(id=name):
                return self._resolve_name(name)
            case ast.UnaryOp(op=ast.USub() | ast.UAdd() as sign, operand=operand):
                return self.parse_node(operand, depth) * (-1 if isinstance(sign, ast.USub) else 1)
            case ast.BinOp(op=ast.Add() | ast.Sub()):
                return self._parse_sum(node, depth)
            case ast.BinOp(left=left, op=op, right=right) if type(op) in _BINARY_OPERATORS:
                return _BINARY_OPERATORS[type(op)](self.parse_node(left, depth), self.parse_node(right, depth))
            case ast.Compare(left=left, ops=[op], comparators=[right]) if type(op) in COMPARISONS:
                return COMPARISONS[type(op)](self.parse_node(left, depth), self.parse_node(right, depth))
            case ast.Call(func=ast.Name(id=name), args=arguments, keywords=[]):
                return self._build_call(name, [self.parse_node(argument, depth) for argument in arguments])
        raise self.make_error("only numbers, names, + - * / **, comparisons and known functions are allowed")

    def _parse_sum(self, node: ast.expr, depth: int) -> Expr:
        """Convert a chain of additions iteratively, so that its length does not count as depth."""
        terms = []
        while isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add | ast.Sub):
            terms.append((self.parse_node(node.right, depth), 1.0 if isinstance(node.op, ast.Add) else -1.0))
            node = node.left
        return build_sum([(self.parse_node(node, depth), 1.0), *reversed(terms)])

    def _resolve_name(self, name: str) -> Expr:
        if name in self.names:
            return make_symbol(name)
        if name in _CONSTANTS:
            return make_number(_CONSTANTS[name])
        raise make_unknown_name_error("name", name, self.names)

    def _build_call(self, name: str, arguments: list[Expr]) -> Expr:
        """Return the call of the function `name`, after validating its arguments."""
        if name not in self.functions:
            extra_names = [each for each in self.functions if each not in FUNCTIONS]
            raise make_unknown_name_error("function", name, [*extra_names, *_DOCUMENTED_FUNCTIONS.split()])
        function = self.functions[name]
        arity = function.arity if isinstance(function, Function) else function.__code__.co_argcount
        if len(arguments) != arity:
            raise self.make_error(f"{name}() takes {arity} argument{'s' * (arity != 1)}, not {len(arguments)}")
        if name == "polygamma" and all(arguments[0] is not make_number(k) for k in range(_MAX_DERIVATIVE_ORDER + 1)):
            raise self.make_error(f"the order of polygamma() must be an integer from 0 to {_MAX_DERIVATIVE_ORDER}")
        return function(*arguments)
