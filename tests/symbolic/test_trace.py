"""Tracing Python functions to expressions, and recording functions that hold their own data."""

import contextlib
import math

import numpy as np
import pytest

from wilks.numerics.tracer import UntraceableError
from wilks.symbolic.emit import evaluate_expression
from wilks.symbolic.tape import record_tape
from wilks.symbolic.trace import trace_function

DATA = np.array([0.5, 1.5, 4.0])


def compute_piecewise(x):
    if x < 0:
        raise ValueError(f"x must be non-negative, got {x:.2f}")
    x += 1
    return np.log(x) if x > 2 else x**2


def compute_with_suppressed_error(x):
    with contextlib.suppress(TypeError):
        return math.exp(x)
    return x


def compute_by_halving(x):
    while x > 1:
        x = x / 2
    return x


def test_every_branch_is_traced_and_a_raising_branch_is_nan():
    actual = evaluate_expression(trace_function(compute_piecewise, ["x"]), {"x": np.array([-0.5, 0.5, 3.0])})
    np.testing.assert_allclose(actual, [np.nan, 2.25, math.log(4)])


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (compute_with_suppressed_error, "Python float"),
        (compute_by_halving, "branches"),
        (lambda x: x * DATA, "array"),
        (np.cbrt, "cbrt"),
        (np.where, "unsupported arguments"),
    ],
)
def test_untraceable_function_reports_the_reason(function, reason):
    with pytest.raises(UntraceableError, match=reason):
        trace_function(function, ["x"])


def test_recorded_operations_do_not_depend_on_the_data():
    first, second = (record_tape(lambda a, x=x: np.mean(x * a) + x.sum(), {"a": 2.0}) for x in (DATA, DATA + 1))
    assert first.operations == second.operations
    assert second.columns["x"].tolist() == [1.5, 2.5, 5.0]


def test_unrecordable_function_still_runs_with_its_values():
    results = []
    assert record_tape(lambda a: results.append(math.sqrt(a) * np.sum(a * DATA)), {"a": 4.0}) is None
    assert results == [48.0]
