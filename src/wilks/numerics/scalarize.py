"""Specialize batched array functions to Python float arithmetic for a few small problems.

A NumPy call costs about 30 float operations, so call overhead dominates a single small fit. A function written once for
arrays is traced into straight-line code for that case.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, wraps
from itertools import chain
from operator import attrgetter
from typing import Any, TypeVar, cast

import numpy as np

from wilks.numerics.arrays import Array
from wilks.numerics.program import Program
from wilks.numerics.tracer import Tape, Tracer

MAX_SCALAR_BATCH_SIZE = 8
"""The largest batch for which a loop over floats is faster than NumPy."""
MAX_SCALAR_DIMENSION = 4
"""The largest dimension for which straight-line code is faster than LAPACK."""

_get_shape = attrgetter("shape")
_Layout = list[tuple[int | slice, tuple[int, ...] | None]]
_ArrayFunction = TypeVar("_ArrayFunction", bound=Callable[..., tuple[Array, ...]])


_OPERATORS = {"add": "{} + {}", "subtract": "{} - {}", "multiply": "{} * {}", "divide": "{} / {}", "negative": "-{}"}
_SUPPORTED_FUNCTIONS = {*_OPERATORS, "absolute", "sqrt", "log"}


def scalarize_small_batches(array_function: _ArrayFunction) -> _ArrayFunction:
    """Decorate `array_function` so that small batches run as float arithmetic.

    Every argument has the batch on its last axis, and the first has the coordinates on its first axis. The function may
    use arithmetic, abs, sqrt, log and other decorated functions, and must not branch on values.
    """

    @wraps(array_function)
    def dispatch_call(*arrays: Array) -> Any:
        batch_size = arrays[0].shape[-1]
        if (
            not 0 < batch_size <= MAX_SCALAR_BATCH_SIZE
            or not 0 < len(arrays[0]) <= MAX_SCALAR_DIMENSION
            or arrays[0].dtype.hasobject
        ):
            return array_function(*arrays)
        kernel, layout = _compile_problem_kernel(array_function, *map(_get_shape, arrays))
        problems = np.concatenate(arrays, None).reshape(-1, batch_size).T.tolist()
        try:
            packed = np.array([*map(kernel, problems)], float, order="F").T  # NumPy is fastest on C-ordered operands.
        except (ArithmeticError, ValueError):
            return array_function(*arrays)  # Floats raise where arrays return NaN.
        return [packed[rows].reshape(shape) if shape else packed[rows] for rows, shape in layout]

    return cast(_ArrayFunction, dispatch_call)


@cache
def compile_scalar_kernel(array_function: Callable[..., Any], *shapes: tuple[int, ...]) -> Callable[..., Any]:
    """Return `array_function` for one problem as a function of floats.

    The kernel takes a flat list for each argument and returns one flat tuple. It raises ArithmeticError or ValueError
    where NumPy would return NaN.
    """
    program, inputs, outputs, _ = _trace_program(array_function, shapes)
    return program.compile_function(inputs, outputs, is_scalar=True)


@cache
def _compile_problem_kernel(
    array_function: Callable[..., Any], *shapes: tuple[int, ...]
) -> tuple[Callable[..., Any], _Layout]:
    """Return the scalar kernel that takes all arguments as one list, and the layout of its results."""
    program, inputs, outputs, layout = _trace_program(array_function, shapes)
    return program.compile_function([list(chain(*inputs))], outputs, is_scalar=True), layout


def _trace_program(
    array_function: Callable[..., Any], shapes: tuple[tuple[int, ...], ...]
) -> tuple[Program, list[list[str]], list[str], _Layout]:
    """Return the program of one problem, its variables for each argument, its outputs, and their layout."""
    tape, program = Tape(_SUPPORTED_FUNCTIONS), Program()
    names = [[f"{k} {index}" for index in np.ndindex(shape[:-1])] for k, shape in enumerate(shapes)]
    arrays = (np.fromiter((Tracer(tape, name) for name in group), object) for group in names)
    results = array_function(*(array.reshape(*shape[:-1], 1) for array, shape in zip(arrays, shapes, strict=True)))

    def emit_operation(function: Callable[..., Any], *operands: str) -> str:
        template = _OPERATORS.get(function.__name__)
        return program.emit_instruction(template, *operands) if template else program.emit_call(function, *operands)

    variables = {name: program.declare_input(name) for group in names for name in group}
    tape.replay(variables, "({!r})".format, emit_operation)
    inputs = [[variables[name] for name in group] for group in names]
    layout, offset = [], 0
    for result in results:
        rows = offset if result.ndim == 1 else slice(offset, offset + result.size)
        layout.append((rows, (*result.shape[:-1], -1) if result.ndim > 2 else None))
        offset += result.size
    outputs = [variables[element._name] for result in results for element in result.flat]
    return program, inputs, outputs, layout
