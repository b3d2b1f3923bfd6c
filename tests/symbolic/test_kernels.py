"""Compiled kernels and their derivatives, compared with mpmath."""

import mpmath
import numpy as np
import pytest
from pytest import approx

from wilks.symbolic.calculus import build_derivatives
from wilks.symbolic.emit import evaluate_expression
from wilks.symbolic.kernels import WEIGHT, build_rows_kernel, build_totals_kernel
from wilks.symbolic.parse import parse_expression

NAMES = ("x", "a", "b")
X = np.array([0.4, 1.3, 2.2, 0.9, 3.1])
WEIGHTS = np.array([1.0, 2.0, 0.5, 3.0, 1.0])

# (text, whether data and parameters separate)
DENSITIES = [
    ("-((x - a) / exp(b))**2 / 2 - b", True),
    ("exp(a) * log(x / exp(b)) - x / exp(b)", True),
    ("exp(b) * cos(x - a) + sin(x + a)**2", True),
    ("exp(a - x) + sqrt(x * exp(b)) - (x * exp(a))**-1.5", True),
    ("exp(a) * (log(x) - b) - exp(exp(a) * (log(x) - b))", False),
    ("-(exp(a) + 1) * log1p((x - b)**2 / exp(a))", False),
    ("sqrt((x - a)**2 + exp(b)) * tanh(a * x) + x**a", False),
]


def compute_reference(text, x, a, b):
    """Value, gradient and negative Hessian, by mpmath's numerical differentiation."""

    def evaluate_text(a, b):
        return eval(text, {**vars(mpmath), "x": mpmath.mpf(x), "a": a, "b": b})  # noqa: S307

    orders = [(0, 0), (1, 0), (0, 1), (2, 0), (1, 1), (1, 1), (0, 2)]
    with mpmath.workdps(30):
        return np.array(
            [float(mpmath.diff(evaluate_text, (a, b), order)) * (-1 if sum(order) == 2 else 1) for order in orders]
        )


@pytest.mark.parametrize(("text", "is_separable"), DENSITIES)
def test_kernels_agree_with_mpmath(text, is_separable):
    density, steps = parse_expression(text, NAMES), (0.3, -0.2)
    expected = np.array([compute_reference(text, x, *steps) for x in X]).T
    assert [
        evaluate_expression(output, {"x": X[0], "a": 0.3, "b": -0.2})
        for output in build_derivatives(density, NAMES[1:])
    ] == approx(expected[:, 0])

    rows_kernel = build_rows_kernel(density, ("x",), (), NAMES[1:], 2)
    assert np.array(np.broadcast_arrays(*rows_kernel.evaluate(rows_kernel.prepare([X], ()), (), steps))) == approx(
        expected
    )

    kernel, reduction_args = build_totals_kernel(density, ("x", WEIGHT), (), NAMES[1:]), (np.dot, np.ones(len(X)))
    assert (kernel.accumulate is None) == is_separable
    prepared = kernel.prepare([X, WEIGHTS], (), reduction_args)
    varying = (
        kernel.accumulate(prepared[: kernel.row_invariant_count], (), steps, reduction_args)
        if kernel.accumulate
        else ()
    )
    assert kernel.assemble(prepared[kernel.row_invariant_count :], varying, (), steps) == approx(expected @ WEIGHTS)
