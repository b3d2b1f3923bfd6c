"""Interning and simplification of expressions."""

import pickle

from wilks.symbolic.emit import evaluate_expression
from wilks.symbolic.parse import parse_expression

NAMES = ("x", "a", "b")


def test_equal_expressions_are_one_object_even_after_pickling():
    expr = parse_expression("a * (x + 1) / a + log(x * exp(b))", NAMES)
    assert expr is parse_expression("b + 1 + log(x) + x", NAMES)
    assert pickle.loads(pickle.dumps(expr)) is expr


def test_square_root_is_not_distributed_over_negative_factors():
    assert evaluate_expression(parse_expression("sqrt(x**2) + sqrt(x * a)", NAMES), {"x": -3.0, "a": -12.0}) == 9
