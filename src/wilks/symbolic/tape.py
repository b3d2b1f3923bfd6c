"""Record one call of a function that combines its scalar arguments with data arrays of its own."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from wilks.numerics.tracer import Operand, Tape, Tracer, unwrap_tracers

_MAX_OPERATIONS = 60
"""A longer tape usually comes from a loop over rows, and costs more to differentiate than exact derivatives save."""
_MAX_LITERAL = 4
"""Multiples of 1/2 up to this size, such as exponents, stay literals. Other scalars may depend on the data."""
_REDUCTIONS = (np.dot, np.matmul, np.sum, np.mean)


class DataTape(Tape):
    """A tape whose tracers carry values, so that the function runs normally even after the tape is invalid.

    Data are stored by name in `columns` and `constants`, so the operations are equal from one dataset to the next.
    """

    def __init__(self) -> None:
        super().__init__()
        self.columns: dict[str, Any] = {}
        self.constants: dict[str, float] = {}
        self._source_arrays: dict[int, tuple[str, Any]] = {}  # Holding each array keeps its id unique.

    def invalidate(self, reason: str) -> None:
        self.failure_reason = self.failure_reason or reason

    def apply_function(self, function: Callable[..., Any], operands: Sequence[Any], options: dict[str, Any]) -> Any:
        value = function(*map(unwrap_tracers, operands), **{key: unwrap_tracers(v) for key, v in options.items()})
        if options or len(self.operations) > _MAX_OPERATIONS or type(value) not in (np.ndarray, np.float64):
            self.invalidate("a call has options or a non-numeric result, or the tape is full")
        name = "" if self.failure_reason else self._record_call(function, operands)
        return value if self.failure_reason else Tracer(self, name, value)

    def _record_call(self, function: Callable[..., Any], operands: Sequence[Any]) -> str:
        """Record an elementwise function as it is, and a reduction over rows in terms of `np.sum`."""
        names = tuple(map(self.convert_operand, operands))
        if function not in _REDUCTIONS:
            if not isinstance(function, np.ufunc) and function is not np.where:
                self.invalidate("it calls a function that is not elementwise")
            return self.append_operation(function, *names)
        if not self.columns or any(np.ndim(unwrap_tracers(operand)) != 1 for operand in operands):
            self.invalidate("it reduces something other than a column")
            return ""
        summand = names[0] if len(names) == 1 else self.append_operation(np.multiply, *names)
        total = self.append_operation(np.sum, summand)
        if function is np.mean:
            return self.append_operation(np.divide, total, self.convert_operand(len(operands[0])))
        return total

    def convert_operand(self, operand: Any) -> Operand:
        """Return the name of a tracer, or register a scalar as a constant or an array as a column."""
        if isinstance(operand, Tracer):
            return super().convert_operand(operand)
        if isinstance(operand, int | float | np.integer):
            if abs(number := float(operand)) <= _MAX_LITERAL and number % 0.5 == 0:
                return number
            self.constants[name := f"constant{len(self.constants)}"] = number
            return name
        is_vector = type(operand) is np.ndarray and operand.ndim == 1 and operand.dtype.kind in "biuf"
        if not is_vector or not 2 <= len(operand) == len(self.columns.get("x", operand)):
            self.invalidate("an operand is neither a scalar nor a column")
            return ""
        if id(operand) not in self._source_arrays:
            self.columns[name := f"x{len(self.columns) or ''}"] = operand.astype(float)
            self._source_arrays[id(operand)] = name, operand
        return self._source_arrays[id(operand)][0]


def record_tape(function: Callable[..., Any], arguments: dict[str, float]) -> DataTape | None:
    """Return the tape of `function(*arguments.values())`, whose last operation is the scalar result, or None."""
    tape = DataTape()
    try:
        result = function(*(Tracer(tape, name, np.float64(value)) for name, value in arguments.items()))
    except Exception:  # An error in the function itself is raised again when it is called with floats.
        return None
    is_valid = not tape.failure_reason and tape.columns and isinstance(result, Tracer)
    tape.invalidate("the call has returned")  # A tracer that the function has stored now acts as a plain value.
    is_last_result = is_valid and tape.operations[-1].result == result._name
    return tape if is_last_result and type(result._value) is np.float64 else None
