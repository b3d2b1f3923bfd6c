"""Straight-line code with common-subexpression and dead-code elimination, compiled to Python functions.

The generated source contains only numbered variables and float literals, never a user's text.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from wilks.numerics import special

CONSTANT, ROW, STEP, MIXED = 0, 1, 2, 3
"""Bit flags for what a variable depends on: nothing, the data row, the solver's step, or both."""

_ARITHMETIC_TEMPLATES = ("{} + {}", "{} * {}", "{} - {}", "{} / {}")
"""The first two commute."""
_MAX_INLINED_LENGTH = 200
"""A longer expression is assigned to a variable, which keeps the nesting far below the parser's limit."""
_SCALAR_IMPLEMENTATIONS: dict[Any, Any] = {
    np.sqrt: math.sqrt,
    np.log: math.log,
    np.exp: math.exp,
    np.log1p: math.log1p,
    np.power: math.pow,
    np.expm1: math.expm1,
    np.sin: math.sin,
    np.cos: math.cos,
    np.absolute: abs,
    special.less: lambda a, b: 1.0 if a < b else 0.0,
    special.where: lambda condition, chosen, other: chosen if condition else other,
}


def _get_scalar_implementation(function: Any) -> Any:
    """Return a version of `function` that returns Python floats, which are 3 times faster than NumPy scalars."""
    if getattr(function, "returns_array", False):
        return function
    return _SCALAR_IMPLEMENTATIONS.get(function) or (lambda *arguments: float(function(*arguments)))


class _Instruction(NamedTuple):
    template: str
    operands: tuple[str, ...]
    dependency: int


class Program:
    """A list of instructions in single-assignment form, from which several functions can be compiled."""

    def __init__(self, rows: Collection[str] = (), steps: Collection[str] = (), in_place: bool = False) -> None:
        """With `in_place`, dead temporaries are overwritten; `rows` must then be arrays, and `steps` of one shape."""
        self._rows, self._steps, self._in_place = rows, steps, in_place
        self.max_live_arrays = 0
        """The peak number of row-length temporaries in any function compiled so far."""
        self._instructions: dict[str, _Instruction] = {}
        self._variable_by_instruction: dict[tuple[str, tuple[str, ...]], str] = {}
        self._inputs: dict[str, str] = {}
        self._globals: dict[str, Any] = {"sqrt": np.sqrt, "pow": np.power, "inf": math.inf, "nan": math.nan}

    def get_dependency(self, variable: str) -> int:
        return self._instructions[variable].dependency if variable in self._instructions else CONSTANT

    def declare_input(self, name: str) -> str:
        """Return the variable that holds the input `name`."""
        if name not in self._inputs:
            self._inputs[name] = variable = f"v{len(self._instructions)}"
            self._instructions[variable] = _Instruction(
                "", (), ROW * (name in self._rows) | STEP * (name in self._steps)
            )
        return self._inputs[name]

    def emit_instruction(self, template: str, *operands: str) -> str:
        """Return the variable that holds `template.format(*operands)`, adding the instruction if it is new."""
        if (template, operands) not in self._variable_by_instruction:
            self._variable_by_instruction[template, operands] = variable = f"v{len(self._instructions)}"
            self._instructions[variable] = _Instruction(
                template, operands, reduce(int.__or__, map(self.get_dependency, operands), 0)
            )
        return self._variable_by_instruction[template, operands]

    def emit_multiply(self, a: str, b: str) -> str:
        return self.emit_instruction("{} * {}", *sorted((a, b)))

    def emit_call(self, function: Callable[..., Any], *operands: str) -> str:
        """Return the variable that holds `function(*operands)`."""
        name = f"f{id(function)}"
        self._globals[name] = function
        return self.emit_instruction(f"{name}({', '.join('{}' for _ in operands)})", *operands)

    def _find_required_variables(self, outputs: Iterable[str], is_leaf: Callable[[str], bool]) -> list[str]:
        """Return the variables that `outputs` depend on, in program order, without descending below leaves."""
        required = set(outputs)
        for variable in reversed(self._instructions):
            if variable in required and not is_leaf(variable):
                required.update(self._instructions[variable].operands)
        return [variable for variable in self._instructions if variable in required]

    def find_row_invariants(self, outputs: Iterable[str]) -> list[str]:
        """Return the data-only variables that `outputs` read, which can be computed once for all steps."""

        def is_row_invariant(variable: str) -> bool:
            return self.get_dependency(variable) == ROW

        return list(filter(is_row_invariant, self._find_required_variables(outputs, is_row_invariant)))

    def _is_ufunc(self, template: str) -> bool:
        return isinstance(self._globals.get(template.removesuffix("({})")), np.ufunc)

    def _format_statement(self, variable: str, dead_variables: set[str]) -> str:
        """Return the statement that assigns `variable`, overwriting one of `dead_variables` where that is safe."""
        template, operands, dependency = self._instructions[variable]
        for index, operand in enumerate(operands if self._in_place else ()):
            # Only arithmetic and ufuncs are known to return a new array rather than an argument.
            is_reusable = operand in dead_variables and self.get_dependency(operand) == dependency
            operand_template = self._instructions[operand].template if is_reusable else ""
            if operand_template not in _ARITHMETIC_TEMPLATES and not self._is_ufunc(operand_template):
                continue
            if self._is_ufunc(template):
                return f"{variable} = {template.format(f'{operand}, {operand}')}"
            if template in _ARITHMETIC_TEMPLATES[: 2 if index else 4]:
                return f"{operand} {template[3]}= {operands[1 - index]}; {variable} = {operand}"
        return f"{variable} = {template.format(*operands)}"

    def compile_function(
        self, arguments: Sequence[Sequence[str]], outputs: Sequence[str], is_scalar: bool = False
    ) -> Callable[..., tuple[Any, ...]]:
        """Return a function that takes one sequence of values for each of `arguments` and returns `outputs`.

        With `is_scalar`, all values but the rows are Python floats, and it raises ArithmeticError or ValueError where
        NumPy would return NaN.
        """
        input_variables = {variable for group in arguments for variable in group}
        required = self._find_required_variables(outputs, input_variables.__contains__)
        body = [variable for variable in required if variable not in input_variables]
        last_use = {operand: variable for variable in body for operand in self._instructions[variable].operands}
        source = [f"def kernel({', '.join(f'a{i}' for i in range(len(arguments)))}):"]
        source += [f"{', '.join(group)}, = a{i}" for i, group in enumerate(arguments) if group]
        use_counts = Counter(operand for variable in body for operand in self._instructions[variable].operands)
        live_variables: set[str] = set()
        inlined: dict[str, str] = {}
        for variable in body:
            template, operands, dependency = self._instructions[variable]
            if is_scalar and not dependency & ROW:
                # Storing and loading a float costs as much as the arithmetic on it.
                prefix = "scalar_" * (template.partition("(")[0] in self._globals)
                text = prefix + template.format(*(inlined.pop(operand, operand) for operand in operands))
                is_used_once = use_counts[variable] == 1 and variable not in outputs
                if (
                    is_used_once
                    and not self.get_dependency(last_use[variable]) & ROW
                    and len(text) < _MAX_INLINED_LENGTH
                ):
                    inlined[variable] = f"({text})"
                else:
                    source.append(f"{variable} = {text}")
                continue
            # Freeing a temporary early lets the allocator reuse it while it is in the CPU cache.
            dead_variables = {
                v for v in operands if self.get_dependency(v) & ROW and last_use[v] == variable and v not in outputs
            }
            source += [
                self._format_statement(variable, dead_variables - input_variables),
                *(f"del {v}" for v in sorted(dead_variables)),
            ]
            if self.get_dependency(variable) & ROW and variable not in outputs:
                self.max_live_arrays = max(self.max_live_arrays, len(live_variables := live_variables | {variable}))
            live_variables -= dead_variables
        source.append(f"return ({''.join(f'{output}, ' for output in outputs)})")
        namespace = self._globals | {
            f"scalar_{name}": _get_scalar_implementation(value) for name, value in self._globals.items() if is_scalar
        }
        exec(compile("\n    ".join(source), "<wilks kernel>", "exec"), namespace)  # noqa: S102
        kernel: Callable[..., tuple[Any, ...]] = namespace["kernel"]
        return kernel
