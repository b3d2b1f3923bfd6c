"""The tracer: a proxy that records on a tape the NumPy operations that a function applies to it.

`numerics.scalarize` compiles a tape to float arithmetic, and `symbolic.trace` converts one to an expression.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

Operand = str | float
"""The name of an input or of an earlier result, or a literal."""


class UntraceableError(TypeError):
    """The traced function did something that the tape cannot record."""


class Operation(NamedTuple):
    """The assignment `result = function(*operands)`."""

    result: str
    function: Callable[..., Any]
    operands: tuple[Operand, ...]


class Tape:
    """The operations of one call, in execution order and without duplicates.

    The tracers of this base class have no values, so an operation that cannot be recorded raises UntraceableError.
    """

    def __init__(self, supported_functions: Collection[str] = ()) -> None:
        self.supported_functions = supported_functions
        self.operations: list[Operation] = []
        self.failure_reason: str | None = None
        self._results: dict[tuple[Any, ...], str] = {}

    def invalidate(self, reason: str) -> None:
        """Raise UntraceableError, and store `reason` in case the traced function catches the exception."""
        self.failure_reason = self.failure_reason or reason
        raise UntraceableError(reason)

    def append_operation(self, function: Callable[..., Any], *operands: Operand) -> str:
        """Record `function(*operands)` unless it is already on the tape, and return the name of its result."""
        if (key := (function, *operands)) not in self._results:
            self._results[key] = f"@result{len(self.operations)}"
            self.operations.append(Operation(self._results[key], function, operands))
        return self._results[key]

    def convert_operand(self, operand: Any) -> Operand:
        """Return the name of a tracer, or the value of a real scalar."""
        if isinstance(operand, Tracer):
            if operand._tape is not self:
                self.invalidate("it reuses a value from an earlier call")
            return operand._name
        if np.ndim(operand) or np.asarray(operand).dtype.kind not in "biuf":
            self.invalidate("it uses an array that is not one of its arguments")
        return float(operand)

    def apply_function(self, function: Callable[..., Any], operands: Sequence[Any], options: dict[str, Any]) -> Any:
        """Record a call of a NumPy function, and return the tracer of its result."""
        if function.__name__ not in self.supported_functions or options:
            self.invalidate(f"it calls {function.__name__}()")
        return Tracer(self, self.append_operation(function, *map(self.convert_operand, operands)))

    def choose_branch(self, condition: Tracer) -> bool:
        """Return the truth value of `condition`."""
        self.invalidate("it branches on a value")
        return bool(condition._value)

    def replay(self, variables: dict[str, Any], convert_literal: Callable[[float], Any], apply: Any) -> None:
        """Add each operation's result, `apply(function, *operands)`, to `variables`, which holds the inputs."""
        for result, function, operands in self.operations:
            values = (variables[each] if isinstance(each, str) else convert_literal(each) for each in operands)
            variables[result] = apply(function, *values)


def unwrap_tracers(operand: Any) -> Any:
    """Return `operand` with each tracer replaced by its value, also inside lists and tuples."""
    if isinstance(operand, Tracer):
        return operand._value
    return type(operand)(map(unwrap_tracers, operand)) if type(operand) in (list, tuple) else operand


def _make_unrecordable_method(function: Any, reason: str) -> Callable[..., Any]:
    """Return a method that invalidates the tape and then applies `function` to the tracer's value."""

    def method(self: Tracer, *arguments: Any, **options: Any) -> Any:
        self._tape.invalidate(reason)
        return function(self._value, *arguments, **options)

    return method


class Tracer(NDArrayOperatorsMixin):
    """A proxy for the variable `name` of `tape`. `value` is None unless the tape evaluates its operations."""

    __slots__ = ("_name", "_tape", "_value")

    def __init__(self, tape: Tape, name: str, value: Any = None) -> None:
        self._tape, self._name, self._value = tape, name, value

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **options: Any) -> Any:
        if "out" in options and not isinstance(unwrap_tracers(options["out"][0]), np.ndarray):
            del options["out"]  # On a scalar, `a += b` rebinds `a`.
        return self._tape.apply_function(ufunc if method == "__call__" else getattr(ufunc, method), operands, options)

    def __array_function__(self, function: Any, types: Any, operands: Any, options: dict[str, Any]) -> Any:
        return self._tape.apply_function(function, operands, options)

    def __bool__(self) -> bool:
        return self._tape.choose_branch(self)

    def __len__(self) -> int:
        return len(self._value)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") and self._value is None:
            raise AttributeError(name)
        self._tape.invalidate(f"it uses the array attribute .{name}")
        return getattr(self._value, name)

    def __format__(self, specification: str) -> str:
        if self._value is None:
            return self._name  # A branch that raises may format its argument into the message.
        self._tape.invalidate("it formats a value")
        return format(self._value, specification)

    def __repr__(self) -> str:
        return f"{self}"

    def sum(self, *arguments: Any, **options: Any) -> Any:
        return self._tape.apply_function(np.sum, (self, *arguments), options)

    # A ufunc on an object array calls the method of the same name on each element.
    def sqrt(self) -> Any:
        return np.sqrt(self)

    def log(self) -> Any:
        return np.log(self)

    __array__ = _make_unrecordable_method(np.asarray, "it converts a value to an array")
    __float__ = _make_unrecordable_method(float, "it converts a value to a Python float, as math functions do")
    __int__ = _make_unrecordable_method(int, "it converts a value to an integer")
    __hash__ = _make_unrecordable_method(hash, "it hashes a value")
    __getitem__ = _make_unrecordable_method(operator.getitem, "it indexes a value")
    __reduce__ = _make_unrecordable_method(operator.methodcaller("__reduce__"), "it copies a value")
