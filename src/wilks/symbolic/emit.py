"""Compile expressions to Python functions of NumPy arrays or scalars."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from functools import lru_cache, reduce
from typing import Any

import numpy as np

from wilks.numerics.arrays import Numeric
from wilks.numerics.program import MIXED, ROW, STEP, Program
from wilks.symbolic.graph import ONE, Call, Expr, Number, Product, Sum, Symbol, traverse_graph

_MAX_UNROLLED_EXPONENT = 16
"""Integer powers up to this are computed by repeated multiplication, which is faster than `pow`."""


class ExpressionProgram(Program):
    """A program to which expressions can be added."""

    def __init__(self, rows: Collection[str] = (), steps: Collection[str] = (), in_place: bool = False) -> None:
        super().__init__(rows, steps, in_place)
        self._variables: dict[Expr, str] = {}

    def emit_expression(self, expr: Expr) -> str:
        """Return the variable that holds `expr`."""
        if expr not in self._variables:
            for node in traverse_graph(expr):
                if node not in self._variables:
                    self._variables[node] = self._lower_node(node)
        return self._variables[expr]

    def _lower_node(self, node: Expr) -> str:
        """Emit the instructions for `node`, whose children have been emitted."""
        if isinstance(node, Number):
            return f"({node.value!r})"
        if isinstance(node, Symbol):
            return self.declare_input(node.name)
        if isinstance(node, Sum):
            terms = sorted(node.terms, key=lambda pair: pair[0] is ONE)
            operands = [(f"({k!r})", 1.0) if term is ONE else (self._variables[term], k) for term, k in terms]
            return self._combine_by_dependency(operands, self._emit_sum)
        if isinstance(node, Product):
            return self._combine_by_dependency(
                [(self._variables[base], k) for base, k in node.factors], self._emit_product
            )
        assert isinstance(node, Call)
        arguments = [self._variables[child] for child in node.children]
        shared = [self.emit_call(subroutine, *arguments) for subroutine in node.function.subroutines]
        return self.emit_call(node.function.get_implementation(), *arguments, *shared)

    def _combine_by_dependency(
        self, operands: list[tuple[str, float]], combine: Callable[[list[tuple[str, float]]], str]
    ) -> str:
        """Group operands by dependency, so that data-only and step-only subexpressions are computed separately."""
        dependencies = {self.get_dependency(variable) for variable, _ in operands}
        constant_dependency = ROW if ROW in dependencies else STEP
        groups: dict[int, list[tuple[str, float]]] = {}
        for variable, weight in operands:
            groups.setdefault(self.get_dependency(variable) or constant_dependency, []).append((variable, weight))
        if len(groups) == 1:
            return combine(operands)
        mixed = groups.pop(MIXED, [])
        combined = []
        for dependency in sorted(groups):
            group = groups[dependency]
            is_trivial = len(group) == 1 and abs(group[0][1]) == 1 and (dependency == ROW or combine == self._emit_sum)
            combined.append(group[0] if is_trivial else (combine(group), 1.0))
        return combine(combined + mixed)

    def _emit_sum(self, operands: list[tuple[str, float]]) -> str:
        """Emit the sum of (variable, coefficient) pairs."""
        (result, weight), *rest = sorted(operands, key=lambda operand: operand[1] < 0)
        if weight != 1:
            result = (
                self.emit_instruction("-{}", result) if weight == -1 else self.emit_multiply(f"({weight!r})", result)
            )
        for variable, weight in rest:
            term = variable if abs(weight) == 1 else self.emit_multiply(f"({abs(weight)!r})", variable)
            result = self.emit_instruction("{} + {}" if weight > 0 else "{} - {}", result, term)
        return result

    def _emit_product(self, operands: list[tuple[str, float]]) -> str:
        """Emit the product of (variable, exponent) pairs."""
        numerator = [self.emit_power(variable, k) for variable, k in operands if k > 0]
        if numerator and not any(self.get_dependency(variable) == MIXED for variable, _ in operands):
            denominator = [self.emit_power(variable, -k) for variable, k in operands if k < 0]
            return reduce(
                lambda a, b: self.emit_instruction("{} / {}", a, b), denominator, reduce(self.emit_multiply, numerator)
            )
        return reduce(self.emit_multiply, [self.emit_power(variable, k) for variable, k in operands])

    def emit_power(self, variable: str, exponent: float) -> str:
        """Emit `variable ** exponent`."""
        if exponent == 1:
            return variable
        if exponent < 0:
            return self.emit_power(self.emit_instruction("1.0 / {}", variable), -exponent)
        if exponent == 0.5:
            return self.emit_instruction("sqrt({})", variable)
        if exponent % 1 != 0 or exponent > _MAX_UNROLLED_EXPONENT:
            return self.emit_instruction(f"pow({{}}, {exponent!r})", variable)
        return self.emit_multiply(
            self.emit_power(variable, exponent // 2), self.emit_power(variable, exponent - exponent // 2)
        )


@lru_cache(maxsize=2048)
def compile_expressions(
    outputs: tuple[Expr, ...], *arguments: tuple[str, ...], is_scalar: bool = False
) -> Callable[..., tuple[Any, ...]]:
    """Return a function that evaluates `outputs`, given one sequence of values for each tuple of names."""
    program = ExpressionProgram()
    inputs = [[program.declare_input(name) for name in names] for names in arguments]
    return program.compile_function(inputs, [program.emit_expression(output) for output in outputs], is_scalar)


def evaluate_expression(expr: Expr, values: Mapping[str, Numeric]) -> Numeric:
    """Return the value of `expr` at `values`, which broadcast against each other."""
    names = tuple(sorted(expr.free_names))
    return compile_expressions((expr,), names)([np.asarray(values[name], dtype=float)[()] for name in names])[0]
