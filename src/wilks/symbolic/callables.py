"""Convert a user's Python function to an expression, by tracing or else as a black box with numerical derivatives."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from wilks.errors import DataError, format_list
from wilks.numerics.arrays import Array, Numeric, ignore_float_errors
from wilks.numerics.tracer import UntraceableError
from wilks.symbolic.emit import evaluate_expression
from wilks.symbolic.finite_differences import AdaptiveScale, BlackBoxFunction
from wilks.symbolic.graph import Expr, make_symbol
from wilks.symbolic.trace import trace_function

_MATCH_RELATIVE_TOLERANCE, _MATCH_LOG_TOLERANCE = 1e-7, 1e-9
"""Reordering a formula changes its rounding. The absolute tolerance applies only to logarithms, which can be 0."""


@dataclass
class PositionalAdapter:
    """Calls `function` with positional values, passing the last ones as the keyword arguments `keywords`."""

    function: Callable[..., Any]
    keywords: Sequence[str]

    def __call__(self, *values: Any) -> Any:
        split = len(values) - len(self.keywords)
        return self.function(*values[:split], **dict(zip(self.keywords, values[split:], strict=True)))


def get_signature_parameters(function: Callable[..., Any]) -> dict[str, inspect.Parameter]:
    """Return the parameters of `function` by name, or none if it has no signature."""
    try:
        return dict(inspect.signature(function).parameters)
    except (TypeError, ValueError):
        return {}


def adapt_signature(
    function: Callable[..., Any], names: Sequence[str], leading_count: int = 0, leading_name: str = "x"
) -> PositionalAdapter:
    """Adapt `function` to take `leading_count` values and then `names`, passed by keyword if possible."""
    arguments = get_signature_parameters(function)
    kinds = {argument.kind for argument in arguments.values()}
    keyword_names = {name for name, argument in arguments.items() if argument.kind != argument.POSITIONAL_ONLY}
    adapter = PositionalAdapter(
        function, names if {*names} <= keyword_names or inspect.Parameter.VAR_KEYWORD in kinds else ()
    )
    try:
        if arguments:
            PositionalAdapter(inspect.signature(function).bind, adapter.keywords)(*range(leading_count + len(names)))
        positional_names = list(arguments)[leading_count:]
        if not adapter.keywords and any(a in names and a != b for a, b in zip(positional_names, names, strict=False)):
            raise TypeError
    except TypeError:
        expected_signature = format_list([*[leading_name] * leading_count, *names], 20)
        raise DataError(
            f"The function must take ({expected_signature}), but it takes ({format_list(arguments, 20)})."
        ) from None
    return adapter


@dataclass
class ElementwiseFunction:
    """Applies `function` to broadcast arguments: in one call if `is_vectorized`, otherwise element by element."""

    function: Callable[..., Any]
    is_vectorized: bool

    @ignore_float_errors
    def __call__(self, *values: Numeric) -> Numeric:
        arrays = np.broadcast_arrays(*values)
        points = np.array(arrays, dtype=float).reshape(len(arrays), -1)
        return self._evaluate_columns(points).reshape(arrays[0].shape)[()]

    def _evaluate_columns(self, points: Array) -> Array:
        """Return the value at each column. If a vectorized call raises, bisect to isolate the columns that cause it."""
        if not self.is_vectorized or points.shape[1] < 2:
            return np.array([self.evaluate_element(*point) for point in points.T])
        with suppress(ArithmeticError, TypeError, ValueError):
            return np.asarray(self.function(*points.copy()), dtype=float).reshape(points.shape[1])
        return np.concatenate([self._evaluate_columns(half) for half in np.array_split(points, 2, axis=1)])

    def evaluate_element(self, *values: float) -> float:
        """Return the function's value at one point, or NaN if the point is outside its domain."""
        try:
            result = self.function(*values)
        except (ArithmeticError, ValueError):
            # math.log and matrix factorizations raise these at points outside the model.
            return np.nan
        if isinstance(result, float):
            return float(result)
        if result is None or np.size(result) != 1 or np.iscomplexobj(result):
            actual = f"{np.size(result)} values" if np.ndim(result) else repr(result)
            raise DataError(f"The function must return one real number, but it returned {actual}.")
        return float(np.ravel(result)[0])


@ignore_float_errors
def convert_to_expression(
    function: Callable[..., Any],
    ranges: Mapping[str, tuple[float, float]],
    test_points: Array,
    is_logarithmic: bool = True,
    traceable_function: Callable[..., Any] | None = None,
) -> tuple[Expr, str | None]:
    """Return `function` as an expression in the names of `ranges`, and why it could not be traced, or None.

    The trace is validated at `test_points`, of shape (arguments, points). `traceable_function`, if given, is an
    equivalent function to trace instead.
    """
    names = list(ranges)
    expected = ElementwiseFunction(function, is_vectorized=False)(*test_points)
    if np.isnan(expected).all():
        function(*test_points[:, 0])  # If the function raises at every point, let the user see its traceback.

    def matches_expected(actual: Numeric) -> bool:
        is_close = np.isclose(actual, expected, _MATCH_RELATIVE_TOLERANCE, _MATCH_LOG_TOLERANCE * is_logarithmic)
        return bool(np.all(is_close | ~np.isfinite(expected)))

    try:
        expr = trace_function(traceable_function or function, names)
        if matches_expected(evaluate_expression(expr, dict(zip(names, test_points, strict=True)))):
            return expr, None
        reason = "its traced expression gives different values"
    except UntraceableError as error:
        reason = str(error)
    elementwise = ElementwiseFunction(function, is_vectorized=True)
    try:
        accepts_arrays = test_points.shape[1] > 1 and np.shape(function(*test_points.copy())) == expected.shape
        elementwise.is_vectorized = accepts_arrays and matches_expected(elementwise(*test_points))
    except Exception:  # The function works on scalars but not on arrays.
        elementwise.is_vectorized = False
    scale = AdaptiveScale(elementwise, list(ranges.values()), is_logarithmic)
    return BlackBoxFunction("f", len(names), elementwise, scale)(*map(make_symbol, names)), reason


def format_numerical_derivative_note(description: str, reason: str | None) -> tuple[str, ...]:
    """Return the note that derivatives are numerical, or no note if `reason` is None."""
    return (f"The {description} could not be traced ({reason}), so its derivatives are numerical.",) if reason else ()
