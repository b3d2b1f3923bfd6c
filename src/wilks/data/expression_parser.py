"""The allow-list parser of column expressions."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from functools import lru_cache, reduce
from typing import Any

import numpy as np

from wilks.data.expressions import (
    CONTRASTS,
    ELEMENTWISE_FUNCTIONS,
    OPERATORS,
    STATEFUL_TRANSFORMS,
    ColumnNode,
    Expression,
    OperationNode,
    collect_variables,
)
from wilks.errors import DataError, make_unknown_name_error
from wilks.symbolic.syntax import MAX_DEPTH, MAX_DEPTH_MESSAGE, parse_syntax_tree

_FUNCTIONS = (*ELEMENTWISE_FUNCTIONS, *STATEFUL_TRANSFORMS, *CONTRASTS, "C", "I", "where", "between")


@lru_cache(maxsize=1024)
def parse_formula_expression(text: str) -> Expression:
    """Parse a term of a formula, or raise DataError."""
    parser = _ExpressionParser(text)
    root = parser.parse_node(parse_syntax_tree(text, parser.build_error), 0)
    if not (variables := collect_variables(root)):
        raise parser.build_error("it uses no column")
    return Expression(text, root, variables)


def parse_row_expression(text: str, option: str) -> Expression:
    """Parse the value of a per-row `option`, which must depend on each row alone."""
    expression = parse_formula_expression(text)
    if expression.transforms:
        raise DataError(f"{option}={text!r} cannot use {expression.transforms[0].operation}().")
    return expression


class _ExpressionParser:
    """Converts a Python syntax tree to nodes, accepting only the listed constructs."""

    def __init__(self, text: str) -> None:
        self.text = text

    def build_error(self, reason: str) -> DataError:
        return DataError(f"Cannot parse the expression {self.text[:80]!r}: {reason}.")

    def parse_node(self, node: ast.expr, depth: int) -> Any:
        if depth > MAX_DEPTH:
            raise self.build_error(MAX_DEPTH_MESSAGE)

        def parse_children(*nodes: ast.expr) -> tuple[Any, ...]:
            return tuple(self.parse_node(child, depth + 1) for child in nodes)

        match node:
            case ast.Constant(value=int() | float() | str() | None as value):
                return value
            case ast.Name(id=name) | ast.Call(func=ast.Name(id="Q"), args=[ast.Constant(value=str() as name)]):
                return ColumnNode(name)
            case ast.Attribute(value=ast.Name(id="np"), attr="pi" | "e" as name):
                return getattr(np, name)
            case ast.List(elts=items) | ast.Tuple(elts=items):
                return OperationNode("list", parse_children(*items))
            case ast.UnaryOp(op=op, operand=operand) if type(op) in OPERATORS:
                return OperationNode(type(op), parse_children(operand))
            case ast.BinOp(left=a, op=op, right=b) | ast.Compare(left=a, ops=[op], comparators=[b]) if (
                type(op) in OPERATORS
            ):
                return OperationNode(type(op), parse_children(a, b))
            case ast.BoolOp(op=op, values=operands):
                return self._fold_operands(type(op), parse_children(*operands), depth)
            case ast.Compare(
                left=a, ops=[ast.In() | ast.NotIn() as op], comparators=[ast.List(elts=items) | ast.Tuple(elts=items)]
            ) if items:
                tests = [OperationNode(ast.Eq, parse_children(a, item)) for item in items]
                is_included = self._fold_operands(ast.Or, tests, depth)
                return is_included if isinstance(op, ast.In) else OperationNode(ast.Not, (is_included,))
            case ast.Call(func=function, args=arguments, keywords=keywords):
                return self._parse_call(self._parse_function_name(function), arguments, keywords, depth + 1)
        raise self.build_error("only columns, numbers, arithmetic, comparisons and known functions are allowed")

    def _fold_operands(self, operation: type, operands: Sequence[Any], depth: int) -> Any:
        """Join `operands` with a binary `operation`."""
        if depth + len(operands) > MAX_DEPTH:
            raise self.build_error(MAX_DEPTH_MESSAGE)
        return reduce(lambda left, right: OperationNode(operation, (left, right)), operands)

    def _parse_function_name(self, node: ast.expr) -> str:
        name = _get_dotted_name(node).removeprefix("np.")
        if name == "offset":
            raise self.build_error('give an offset as an option, such as offset="log(exposure)"')
        if not name:
            raise self.build_error("only known functions can be called")
        if name not in _FUNCTIONS:
            raise make_unknown_name_error("function in a formula", name, _FUNCTIONS)
        return name

    def _parse_call(
        self, name: str, arguments: list[ast.expr], keywords: list[ast.keyword], depth: int
    ) -> OperationNode:
        def parse_argument(node: ast.expr, is_contrast: bool) -> Any:
            if is_contrast and _get_dotted_name(node) in CONTRASTS:
                return OperationNode(_get_dotted_name(node), ())
            return self.parse_node(node, depth)

        if any(not k.arg or k.arg.startswith("_") or name in (*ELEMENTWISE_FUNCTIONS, "I", "where") for k in keywords):
            raise self.build_error(f"{name}() does not take that keyword")
        if len(arguments) != getattr(ELEMENTWISE_FUNCTIONS.get(name), "nin", len(arguments)):
            raise self.build_error(f"{name}() does not take {len(arguments)} arguments")
        return OperationNode(
            name,
            tuple(parse_argument(node, name == "C" and index == 1) for index, node in enumerate(arguments)),
            tuple((str(k.arg), parse_argument(k.value, k.arg == "contrasts")) for k in keywords),
        )


def _get_dotted_name(node: ast.expr) -> str:
    match node:
        case ast.Name(id=name):
            return name
        case ast.Attribute(value=ast.Name(id=module), attr=name):
            return f"{module}.{name}"
    return ""
